"""MCP servers' tools, offered to agents. Nothing more is loaded unless a server is configured."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import msgspec

from legion_core.agent.history import INTERRUPTED
from legion_core.config.mcp import McpServer
from legion_core.protocol.describe import names, plural
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.tools import Reach, ToolResult, failure
from legion_core.supervisor.feature import Call, Draft, Feature, TreeTool
from legion_core.supervisor.supervisor import Supervisor
from legion_core.tools.mcp.names import EVERYTHING, concerns, full_name, patterns_in, selects

if TYPE_CHECKING:
    from legion_core.tools.mcp.server import Offer, Server

MOST_TOOLS = 100  # for one agent; OpenAI refuses a request with more than 128 in all


class McpTools(Feature):
    """Starts the configured MCP servers, and makes a tree tool of each tool that they offer."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._servers: dict[str, Server] = {}
        self._retired: list[asyncio.Task[None]] = []
        self._signing_in: asyncio.Task[None] | None = None
        self._root_wants: list[str] = []
        self._root_has: list[str] = []  # every tool that there was when the root was last briefed
        self._warned: set[str] = set()
        self.slashes = {"mcp": self._slash}

    async def servers(self, patterns: Sequence[str] = (EVERYTHING,)) -> "list[Server]":
        """The servers that these patterns concern, each started, failed or given up waiting for."""
        servers = [self._server(name) for name in self.config.mcp_servers if concerns(patterns, name)]
        if servers:
            await self._start(*servers)
        return servers

    async def _start(self, *servers: "Server") -> None:
        await asyncio.gather(*(server.ready() for server in servers))
        self._publish()

    def _server(self, name: str, *, afresh: bool = False) -> "Server":
        from legion_core.tools.mcp.server import Host, Server

        if name not in self.config.mcp_servers:
            raise Refusal("NOT_FOUND", f"No MCP server is named {name}. Servers: {names(self.config.mcp_servers)}.")
        if afresh or name not in self._servers:
            env = self.supervisor.shells.env
            host = Host(self.session.cwd, env, self.config.secrets, self.supervisor.owner, self._warn)
            self._servers[name] = Server(name, self.config.mcp_servers[name], host, self._servers.get(name))
        return self._servers[name]

    async def _slash(self, rest: str) -> str:
        match rest.split():
            case []:
                return "\n".join(map(_state, await self.servers())) or "No server is configured in mcp.json."
            case ["login" | "logout" | "reconnect" as action, name]:
                if action == "login" and not await self._sign_in(self._server(name)):
                    return ""
                if action == "logout":
                    await self._server(name).sign_out()
                await self._start(server := self._server(name, afresh=True))
                return _state(server)
        configured = names(self.config.mcp_servers)
        raise Refusal("INVALID_PARAMS", f"Use /mcp [login | logout | reconnect NAME]. Servers: {configured}.")

    async def _sign_in(self, server: "Server") -> bool:
        """False if a later sign-in took its place. One whose page was closed would hold its port for minutes."""
        if (earlier := self._signing_in) and earlier.cancel():
            await asyncio.wait([earlier])

        def show(page: str) -> None:
            self.ledger.emit(Notice(f"Sign in within five minutes, at {page}", is_passing=True))

        signing_in = server.sign_in(show)
        task = self._signing_in = asyncio.create_task(signing_in)
        try:
            await task
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
        return not task.cancelled()

    def _publish(self) -> None:
        offers = ((name, offer) for name, server in self._servers.items() for offer in server.offers)
        self.tools = {offer.spec.name: self._tool(name, offer) for name, offer in offers}

    def _tool(self, name: str, offer: "Offer") -> TreeTool:
        async def run(call: Call, arguments: dict[str, Any]) -> ToolResult:
            if call.memo is not None:
                return failure(INTERRUPTED)
            server = self._server(name)
            await server.connected()
            call.remember("sent")
            await self.ledger.flush()
            spill = str(self.supervisor.folder.spill)
            snapshots = self.supervisor.snapshots  # a server works in the user's checkout, whoever calls it
            async with nullcontext() if offer.read_only else snapshots.keeping(call.node, top=snapshots.project):
                return await server.call(offer.own_name, arguments, lambda text: call.show(text, None), spill)

        reach: Reach = "reads" if offer.read_only else "changes"
        return TreeTool(offer.spec, run, lambda call: offer.read_only, INTERRUPTED, reach)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.supervisor.warn(text)

    def _wanted(self, draft: Draft) -> list[str]:
        if draft.parent is None and (only := self.options.tools) is not None:
            return patterns_in(only)
        if draft.parent is None and not draft.role.tools_stated:  # a persona may state them
            return [EVERYTHING]
        return patterns_in(draft.role.other_tools)

    # Hooks

    async def check_launch(self, draft: Draft) -> None:
        for server in await self.servers(self._wanted(draft)):
            if server.problem:
                draft.notes.append(f"It lacks the tools of the MCP server {server.name}: {server.problem}")

    def offer(self, draft: Draft) -> list[str]:
        wanted = self._wanted(draft)
        given = list[str]()
        if draft.parent is None:
            self._root_wants = wanted
            self._root_has = list(self.tools)
        # A writer's card was not written for a read-only parent, whose children must change nothing.
        only_reading = draft.read_only and not draft.role.read_only
        denied = patterns_in(draft.role.denied_tools)
        for server in self._servers.values():
            before = len(given)
            for offer in server.offers:
                called = offer.spec.name, full_name(server.name, offer.own_name)
                allowed = offer.spec.name in self.tools and (offer.read_only or not only_reading)
                if allowed and selects(wanted, *called) and not selects(denied, *called):
                    given.append(offer.spec.name)
            if server.about and len(given) > before:
                draft.instructions.append(f"About the tools {full_name(server.name, '')}*: {server.about}")
        if len(given) > MOST_TOOLS:
            self._warn(f"An agent gets only the first {MOST_TOOLS} MCP tools. `toolExposure` in mcp.json hides others.")
        return list(dict.fromkeys(given))[:MOST_TOOLS]

    async def prepare(self, node: Node) -> None:
        if not self.config.mcp_servers:
            return
        await self.servers(self._root_wants if node.key == ROOT else patterns_in(self.tree.assignments[node.key].tools))
        if node.key == ROOT and list(self.tools) != self._root_has:
            self.supervisor.refresh_root()

    async def restore(self) -> None:
        self.reconfigured()

    def reconfigured(self) -> None:
        """A server that has changed, or had failed, starts afresh."""
        configured = self.config.mcp_servers
        for name, written in (self.options.mcp_servers or {}).items():
            configured.setdefault(name, msgspec.convert(written, McpServer))  # the user's own beats an editor's
        for name, server in list(self._servers.items()):
            if name not in configured:
                self._retired.append(asyncio.create_task(self._servers.pop(name).close()))
            elif server.failed or server.written != configured[name]:
                successor = self._server(name, afresh=True)
                if successor.offers:  # live agents may have them
                    self.supervisor.spawn(self._start(successor))
        self._warned.clear()
        self._publish()

    async def close(self) -> None:
        await asyncio.gather(*self._retired, *(server.close() for server in self._servers.values()))


def _state(server: "Server") -> str:
    return f"{server.name}: {server.problem or plural(len(server.offers), 'tool')}"
