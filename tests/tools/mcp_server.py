"""A real MCP server for the tests: over stdio, or over HTTP on the listening socket whose descriptor it is given."""

import asyncio
import os
import socket
import subprocess
import sys

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("sample", instructions="Adds numbers.", log_level="CRITICAL")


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
def flood() -> str:
    return "\n".join(f"line {number}" for number in range(50_000))


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


@server.tool()
def die() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool()
async def hang() -> str:
    subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL)
    note("hang")
    await asyncio.Event().wait()


@server.tool()
async def plod(context: Context) -> str:
    for step in range(12):
        await context.report_progress(step, 12)
        await asyncio.sleep(0.1)
    return "arrived"


@server.resource("notes://today")
def today() -> str:
    return "Buy milk."


if __name__ == "__main__":
    note(f"start {os.getpid()}")
    if len(sys.argv) == 1:
        print("a banner that is not JSON", flush=True)
        server.run()
    else:
        import uvicorn

        app = server.streamable_http_app()

        async def guarded(scope, receive, send):
            if scope["type"] == "http" and (b"authorization", b"Bearer open-sesame") not in scope["headers"]:
                await send({"type": "http.response.start", "status": 401, "headers": []})
                await send({"type": "http.response.body"})
            else:
                await app(scope, receive, send)

        uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([socket.socket(fileno=int(sys.argv[1]))])
