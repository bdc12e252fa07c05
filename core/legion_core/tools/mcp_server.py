"""The life of one MCP server: started on first need, started again if it dies, and ended with its engine."""

import asyncio
import os
import re
import time
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from legion_core.config.mcp import McpServer
from legion_core.config.secrets import Secrets, looks_secret
from legion_core.protocol.errors import Refusal
from legion_core.protocol.tools import ToolResult, ToolSpec
from legion_core.system.masking import mask
from legion_core.system.owner import Owner
from legion_core.system.tags import tagged
from legion_core.tools.mcp_names import is_hidden, names_for

if TYPE_CHECKING:
    from legion_core.tools.mcp_client import Connection

PATIENCE = 10.0  # seconds that an agent waits for a server to start, before it goes on without it
CLOSING = 3
LONGEST_DESCRIPTION = 4000


class Host(Struct):
    """What servers need of the engine, or the doctor, that starts them."""

    cwd: str
    env: dict[str, str]  # without provider keys
    secrets: Secrets
    owner: Owner
    warn: Callable[[str], None]


class Offer(Struct):
    spec: ToolSpec
    own_name: str
    read_only: bool


class Server:
    def __init__(self, name: str, written: McpServer, host: Host) -> None:
        self.name, self.written, self._host = name, written, host
        self.offers: list[Offer] = []
        self.about = written.description
        self.problem = ""  # why it is not connected
        self._connection: Connection | None = None
        self._tried: Connection | None = None  # the latest, whether or not it opened
        self._task: asyncio.Task[None] | None = None
        self._settled, self._ending, self._restarting = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._began = 0.0
        self._tag = f"mcp-{name}-{os.urandom(2).hex()}"  # after a reload, its successor starts while it ends
        self._tokens: set[str] = set()

    @property
    def failed(self) -> bool:
        return self._settled.is_set() and bool(self.problem)

    async def ready(self) -> None:
        """Returns once it has started or failed, or has kept everyone waiting for long enough."""
        if self._task is None:
            self._start()
        try:
            await asyncio.wait_for(self._settled.wait(), max(self._began + PATIENCE - time.monotonic(), 0.001))
        except TimeoutError:
            if not self.problem:
                self._fail(f"it has not started in {PATIENCE:g} s")

    def _start(self) -> None:
        self._settled, self._ending, self._began = asyncio.Event(), asyncio.Event(), time.monotonic()
        self._task = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        """The package's contexts must be entered and left by one task."""
        connection = None
        try:
            client = await asyncio.to_thread(import_module, "legion_core.tools.mcp_client")
            connection = self._tried = client.Connection(
                self.name, await self._resolved(), self._host.cwd, self._tokens
            )
            async with asyncio.timeout(max(self.written.timeout, 60)) as deadline, connection.opened():
                deadline.reschedule(None)
                self._adopt(connection)
                await self._ending.wait()
        except TimeoutError:
            self._fail("it never answered")
        except Exception as error:  # whatever a server does, the others go on
            if not self._ending.is_set():
                self._fail(connection.explain(error) if connection else str(error))
        finally:
            self._connection = None
            self._settled.set()

    async def _resolved(self) -> McpServer:
        written, host = self.written, self._host

        async def resolve(values: dict[str, str]) -> dict[str, str]:
            found = {name: await host.secrets.resolve(value, f"its {name}") for name, value in values.items()}
            self._tokens |= {value.removeprefix("Bearer ") for name, value in found.items() if looks_secret(name)}
            return found

        env = tagged(host.env | await resolve(written.env), host.owner.tag(self._tag))
        if written.command:
            host.owner.start_warden()
        cwd = os.path.join(host.cwd, written.cwd or "")
        return replace(written, env=env, headers=await resolve(written.headers), cwd=cwd)

    def _adopt(self, connection: "Connection") -> None:
        self.offers = []
        for own, name in names_for(self.name, connection.tools).items():
            tool = connection.tools[own]
            schema = {"properties": {}, **tool.input_schema, "type": "object"}
            if is_hidden(self.written, own):
                continue
            if not _acceptable(schema["properties"]):
                self._host.warn(f"The MCP tool {name} is skipped: providers refuse the names of its parameters.")
                continue
            spec = ToolSpec(name, (tool.description or tool.title or own)[:LONGEST_DESCRIPTION], schema)
            self.offers.append(Offer(spec, own, bool(tool.annotations and tool.annotations.read_only_hint)))
        self.about = self.written.description or connection.instructions[:LONGEST_DESCRIPTION]
        self._connection, self.problem = connection, ""
        self._settled.set()

    def _fail(self, why: str) -> None:
        self.problem = mask(why, self._secrets())
        self._host.warn(f"The MCP server {self.name} is skipped: {self.problem}")

    def _secrets(self) -> set[str]:
        return self._tokens | self._host.secrets.values

    async def connected(self) -> "Connection":
        """Starts it again if it has died."""
        async with self._restarting:
            if self._settled.is_set() and (self._connection is None or self._connection.lost):
                await self.close()
                self._start()
            await self._settled.wait()
        if self._connection is None:
            raise Refusal("MCP_UNAVAILABLE", f"Not run: the MCP server {self.name} is down, as {self.problem}")
        return self._connection

    async def call(self, tool: str, arguments: dict[str, Any], show: Callable[[str], None], spill: str) -> ToolResult:
        from legion_core.tools.mcp_client import result_of

        for _ in range(2):  # a second time only if the server says that it did nothing
            connection = await self.connected()
            try:
                answer = await connection.call(tool, arguments, lambda text: show(mask(text, self._secrets())[:2000]))
            except Refusal as refusal:
                if connection.lost:
                    self._host.warn(f"The MCP server {self.name} was lost in a call. Its next call starts it again.")
                raise Refusal(refusal.code, mask(refusal.message, self._secrets())) from None
            if answer is not None:
                return await asyncio.to_thread(result_of, answer, self._secrets(), spill)
        raise Refusal("MCP_UNAVAILABLE", f"Not run: the MCP server {self.name} keeps forgetting its session.")

    async def sign_in(self, show: Callable[[str], None]) -> None:
        """Waits for the user's browser."""
        tried = await self._remote()
        from legion_core.tools import mcp_oauth

        oauth = self.written.oauth
        secret = oauth.client_secret and await self._host.secrets.resolve(oauth.client_secret, "its clientSecret")
        server = replace(self.written, oauth=replace(oauth, client_secret=secret))
        try:
            await mcp_oauth.sign_in(self.name, server, tried.challenge, show)
        except Exception as error:  # whatever its authorization server does
            raise Refusal("MCP_FAILED", f"Not signed in to {self.name}: {tried.explain(error)}") from None

    async def sign_out(self) -> None:
        tried = await self._remote()
        from legion_core.tools import mcp_oauth

        try:
            await mcp_oauth.account(self.name, self.written).delete_tokens()
        except Exception as error:
            raise Refusal("MCP_FAILED", f"Not signed out of {self.name}: {tried.explain(error)}") from None

    async def _remote(self) -> "Connection":
        if not self.written.url:
            raise Refusal("INVALID_PARAMS", f"{self.name} is a program, and only a server with a url has a sign-in.")
        await self.ready()
        if self._tried is None:
            raise Refusal("MCP_UNAVAILABLE", f"The MCP server {self.name} is down, as {self.problem}")
        return self._tried

    async def close(self) -> None:
        if self._task is None:
            return
        self._ending.set()
        if not self._settled.is_set():
            self._task.cancel()
        if self.written.command:
            await self._host.owner.sweep(self._tag)
        if (await asyncio.wait([self._task], timeout=CLOSING))[1]:
            self._task.cancel()
            await asyncio.wait([self._task])


def _acceptable(properties: object) -> bool:
    """One bad name would fail every request of every agent that has the tool."""
    return isinstance(properties, dict) and all(re.fullmatch(r"(?a)[\w.-]{1,64}", name) for name in properties)
