"""A real MCP server for the tests: over stdio, or over HTTP on the listening socket whose descriptor it is given."""

import os
import socket
import sys
from urllib.parse import parse_qsl

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp_types import ToolAnnotations
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

server = MCPServer("sample", instructions="Adds numbers.", log_level="CRITICAL")
accepted = {"Bearer open-sesame"}


def note(text):
    with open(os.environ["NOTES"], "a") as file:
        file.write(f"{text}\n")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def environment() -> str:
    return "\n".join(f"{name}={value}" for name, value in os.environ.items())


@server.tool()
async def roots(context: Context) -> str:
    return str((await context.session.list_roots()).roots[0].uri)


@server.tool()
def flood() -> str:
    return "\n".join(f"line {number}" for number in range(50_000))


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


@server.tool()
def token(context: Context) -> str:
    """Gives the caller's token, and withdraws it."""
    accepted.remove(sent := context.request_context.request.headers["authorization"])
    return sent


@server.resource("notes://today")
def today() -> str:
    return "Buy milk."


async def gate(request):
    """A small authorization server. None lets a request through."""
    base, query = str(request.base_url).rstrip("/"), request.query_params
    match request.url.path:
        case "/mcp" if request.headers.get("authorization") in accepted:
            return None
        case "/mcp":
            return Response(status_code=401, headers={"WWW-Authenticate": f'Bearer resource_metadata="{base}/about"'})
        case "/about":
            return JSONResponse({"resource": f"{base}/mcp", "authorization_servers": [base]})
        case "/.well-known/oauth-authorization-server":
            ends = {f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "registration")}
            offers = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            offers["token_endpoint_auth_methods_supported"] = ["none", "client_secret_post"]
            return JSONResponse({"issuer": base, **ends, **offers})
        case "/registration":
            return JSONResponse(await request.json() | {"client_id": "registered"}, 201)
        case "/authorization":
            return RedirectResponse(f"{query['redirect_uri']}?code=granted&state={query['state']}")
        case "/token":
            form, issued = dict(parse_qsl((await request.body()).decode())), os.urandom(8).hex()
            note(f"{form['grant_type']} {form['client_id']} {form.get('client_secret')}")
            accepted.add(f"Bearer {issued}")
            return JSONResponse({"access_token": issued, "token_type": "Bearer", "refresh_token": "again"})
    return Response(status_code=404)


if __name__ == "__main__":
    note(f"start {os.getpid()}")
    if len(sys.argv) == 1:
        print("a banner that is not JSON", flush=True)
        server.run()
    else:
        import uvicorn

        app = server.streamable_http_app()

        async def guarded(scope, receive, send):
            answer = scope["type"] == "http" and await gate(Request(scope, receive))
            await (answer or app)(scope, receive, send)

        uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([socket.socket(fileno=int(sys.argv[1]))])
