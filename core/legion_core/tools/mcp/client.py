"""One connection to an MCP server, through the official package. Importing this takes most of a second."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, TextIO

import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError, PreRegistrationRequiredError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from legion_core.config.mcp import McpServer
from legion_core.protocol.errors import Refusal
from legion_core.system.masking import mask
from legion_core.tools.mcp import oauth
from legion_core.tools.mcp.results import result_of as result_of

# The package logs a traceback for each stray line that a server prints. What matters comes back as an exception.
logging.getLogger("mcp").addHandler(logging.NullHandler())
logging.getLogger("mcp").propagate = False

MOST_PAGES = 100
LONGEST_EVENT = 64 << 20
LAST_WORDS = 600  # characters of a server's standard error that explain its failure

# Offered as one more tool, for a server that has resources.
READ_RESOURCE = types.Tool(
    name="read_resource",
    description="Read one of this server's resources. With no uri, list them.",
    input_schema={"type": "object", "properties": {"uri": {"type": "string"}}},
    annotations=types.ToolAnnotations(read_only_hint=True),
)


class Connection:
    """A session with one MCP server.

    `server` has its values as they are to be used. `root` is the project's. `tokens` collects what to mask.
    """

    def __init__(self, name: str, server: McpServer, root: str, tokens: set[str]) -> None:
        self._name = name
        self._server = server
        self._root = root
        self._tokens = tokens
        self.challenge: Challenge | None = None  # how the server last asked for a sign-in
        self.tools: dict[str, types.Tool] = {}
        self.instructions = ""
        self._stderr = b""
        self._status = 0
        self._broken = False
        self._has_exited: Callable[[], bool] = lambda: False

    @property
    def lost(self) -> bool:
        return self._broken or self._has_exited()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(setattr, self, "_broken", True)
            # The handshake comes first, since older servers hang on the request with which the newer protocol begins.
            try:
                self._client = await stack.enter_async_context(self._client_for("legacy"))
            except* MCPError as refused:
                if refused.subgroup(ConnectionClosedError):
                    raise
                self._client = await stack.enter_async_context(self._client_for("auto"))
            await self._survey()
            yield

    def _client_for(self, mode: str) -> Client:
        transport = self._http() if self._server.url else self._stdio()
        return Client(transport, mode=mode, cache=None, validate_tool_results=False, list_roots_callback=self._roots)

    async def _roots(self, context: object) -> types.ListRootsResult:
        return types.ListRootsResult.model_validate({"roots": [{"uri": Path(self._root).as_uri()}]})

    async def _survey(self) -> None:
        client = self._client
        cursor = None
        self.instructions = client.instructions or ""
        for _ in range(MOST_PAGES if client.server_capabilities.tools else 0):
            page = await client.list_tools(cursor=cursor)
            self.tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                break
        if client.server_capabilities.resources and await self._resources():
            self.tools.setdefault(READ_RESOURCE.name, READ_RESOURCE)

    async def _resources(self) -> list[str]:
        """A server that says it has resources need not answer either question."""
        lists = self._client.list_resources(), self._client.list_resource_templates()
        plain, templates = await asyncio.gather(*lists, return_exceptions=True)
        found: list[tuple[str, types.Resource | types.ResourceTemplate]] = []
        if not isinstance(plain, BaseException):
            found += [(each.uri, each) for each in plain.resources]
        if not isinstance(templates, BaseException):
            found += [(each.uri_template, each) for each in templates.resource_templates]
        return [f"{uri}: {each.description or each.name}" for uri, each in found if not uri.startswith("ui://")]

    async def call(
        self, tool: str, arguments: dict[str, Any], show: Callable[[str], None]
    ) -> types.CallToolResult | None:
        """None if the server had forgotten the session, and so did nothing."""
        seconds = self._server.timeout or None

        async def progress(progress: float, total: float | None, message: str | None) -> None:
            if seconds and waiting and not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)
            show(message or f"{progress:g}" + (f" of {total:g}" if total else ""))

        waiting = True
        try:
            async with asyncio.timeout(seconds) as deadline:
                if self.tools.get(tool) is READ_RESOURCE:
                    return await self._read(arguments.get("uri"))
                return await self._client.call_tool(tool, arguments, progress_callback=progress)
        except SessionNotFoundError:
            self._broken = True
            return None
        except TimeoutError:
            raise Refusal("MCP_TIMEOUT", f"No answer came in {seconds:g} s, so its outcome is unknown.") from None
        except ConnectionClosedError as error:
            self._broken = True
            raise Refusal("MCP_LOST", f"The call's outcome is unknown: {self.explain(error)}") from None
        except Exception as error:  # whatever a server sends, it fails this call and no more
            raise Refusal("MCP_FAILED", self.explain(error)) from None
        finally:
            waiting = False

    async def _read(self, uri: object) -> types.CallToolResult:
        if not uri:
            return types.CallToolResult(content=[types.TextContent(text="\n".join(await self._resources()))])
        contents = (await self._client.read_resource(str(uri))).contents
        return types.CallToolResult(content=[types.EmbeddedResource(resource=each) for each in contents])

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, AuthorizationRequiredError):
            self.challenge = error.challenge
            return f"it needs a sign-in. Run `/mcp login {self._name}`, or put a token in its `headers`."
        if isinstance(error, PreRegistrationRequiredError):
            return "it takes only registered clients. Give its `oauth` a clientId and a callbackPort."
        if isinstance(error, OAuthError):
            return str(error)
        if self._status in (401, 403):
            return f"it answers {self._status}. Check the token in its `headers`."
        if isinstance(error, OSError) and not self._server.url:
            if not os.path.isdir(self._server.cwd or "."):
                return f"{self._server.cwd}: {error.strerror}"
            hint = ". Its arguments go in `args`." if " " in (self._server.command or "") else ""
            return f"{self._server.command}: {error.strerror}{hint}"
        if isinstance(error, ConnectionClosedError) and not self._server.url:
            said = " ".join(mask(self._stderr.decode(errors="replace"), self._tokens).split())[-LAST_WORDS:]
            return f"its process ended, saying: {said}" if said else "its process ended"
        if isinstance(error, ConnectionClosedError):
            host = httpx2.URL(self._server.url or "").netloc.decode()  # the rest of a url may hold a token
            return f"the connection to {host} failed: {error.__cause__ or error}"
        if self._status in (404, 405) and not self.tools:
            return f"it answers {self._status}. Its url must be that of streamable HTTP, often /mcp and never /sse."
        said = mask(str(error), self._tokens)[:2000] or type(error).__name__
        return said + (f" (HTTP {self._status})" if self._status >= 400 else "")

    @asynccontextmanager
    async def _stdio(self) -> AsyncIterator[Any]:
        server = self._server
        launch = StdioServerParameters(
            command=server.command or "", args=list(server.args), env=server.env, cwd=server.cwd
        )
        with self._listening_to_stderr() as stderr:
            async with stdio_client(launch, stderr) as streams:
                received: Any = streams[0]
                self._has_exited = lambda: not received.statistics().open_send_streams
                yield streams

    @contextmanager
    def _listening_to_stderr(self) -> Iterator[TextIO]:
        """Only its end is kept: a server may log for ever, and may log its token."""
        loop = asyncio.get_running_loop()
        (ours, theirs) = os.pipe()

        def hear() -> None:
            self._stderr = (self._stderr + os.read(ours, 1 << 16))[-(1 << 16) :]  # cut shorter once it is masked

        with open(ours, "rb"), open(theirs, "w") as stderr:
            loop.add_reader(ours, hear)
            try:
                yield stderr
            finally:
                loop.remove_reader(ours)

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[Any]:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._status = response.status_code
            self._tokens.add(response.request.headers.get("Authorization", "").removeprefix("Bearer "))

        url = self._server.url or ""
        has_token = "authorization" in map(str.lower, self._server.headers) or httpx2.URL(url).userinfo
        http = await asyncio.to_thread(  # it loads the certificates
            httpx2.AsyncClient,
            headers=self._server.headers,
            auth=None if has_token else oauth.account(self._name, self._server),
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [note]},
        )
        client = streamable_http_client(
            url, http_client=http, max_sse_event_size=LONGEST_EVENT, keep_open_on_network_error=True
        )
        async with http, client as streams:
            yield streams
