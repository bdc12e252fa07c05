"""One process of a guest, with its workspace, its session and its way to Legion's tools."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from legion_core.guests.client import Client
from legion_core.guests.program import Program
from legion_core.guests.tool_server import ToolServer
from legion_core.llm.codec import Json
from legion_core.protocol.errors import Refusal
from legion_core.protocol.tools import ToolResult, ToolSpec
from legion_core.supervisor.node_context import NodeContext
from legion_core.tools.toolbox import CHECKOUT_SPECS, SPECS
from legion_core.workspace.guest import settings_kept
from legion_core.workspace.view import View


class Terms(Struct, frozen=True):
    """What a process is started with. For other terms it must be started again."""

    model: str
    is_planning: bool  # so that it can change nothing
    must_ask: bool  # the user has rules, which hold only for the calls that it asks about

    @classmethod
    def of(cls, context: NodeContext) -> "Terms":
        config = context.supervisor.config
        mode = context.supervisor.session.mode
        has_rules = any(rule.effect != "allow" for rule in config.rules) or bool(config.hooks.usable)
        is_planning = mode == "plan" and not context.assignment.read_only
        return cls(context.node.model, is_planning, has_rules or mode == "ask")


def _tools_of(context: NodeContext) -> list[ToolSpec]:
    """It has file and shell tools of its own. In the checkout it needs Legion's to be let past the walls."""
    shells = context.supervisor.shells
    tools = [tool for tool in context.specs() if tool.name not in SPECS]
    if "bash" in context.assignment.tools and shells.confines and not shells.has_workspace(context.node):
        tools.append(CHECKOUT_SPECS["bash"])
    return tools


class Visit:
    """Call `close` even if `open` fails. That ends every process which the guest has started."""

    client: Client
    view: View
    cwd: str  # as the guest knows it

    def __init__(self, context: NodeContext, on_update: Callable[[Json], None], is_in_call: Callable[[], bool]) -> None:
        self.terms = Terms.of(context)
        self._context = context
        self._specs = _tools_of(context)
        self.tools = [tool.name for tool in self._specs]
        self.guest = context.supervisor.config.models.guest(context.model.id)
        self._is_in_call = is_in_call
        self._stack = AsyncExitStack()
        self.program = Program(self.guest, on_update, self._is_watched, self._note_retrying)

    async def open(
        self,
        earlier: str,
        permits: Callable[[Json], Awaitable[bool]],
        run: Callable[[str, Json], Awaitable[ToolResult]],
    ) -> None:
        context = self._context
        workspace = await context.supervisor.workspaces.for_guest(context.node, self.guest)
        workspace.declines = lambda host: host in self.guest.chores and not self._is_in_call()
        workspace.on_asking.add(self._note_asking)
        self.view = await workspace.acquire()
        self._stack.push_async_callback(workspace.release)
        tools = ToolServer(self._specs, run)
        self._stack.callback(tools.close)
        server = await tools.open(self.view.scratch.open)
        with settings_kept(self.guest, Path(context.node.cwd), self.view.folder):
            await self._start_program()
            self.client = Client(self.guest, self.program, permits)
            self._stack.push_async_callback(self.client.close)
            await self.client.initialize()
            await self.client.open(earlier, self.cwd, [server], context.model.id.partition("/")[2])

    def _is_watched(self) -> bool:
        return self._context.key in self._context.supervisor.watched

    def _note_retrying(self, why: str) -> None:
        self._context.show(f"retrying: {why}")
        self._context.supervisor.warn(f"{self._context.node.id}: {why}; {self.program.name} is retrying")

    def _note_asking(self, asking: bool) -> None:
        self._context.held("your answer about a host" if asking else "")
        self.program.is_held = asking

    async def _start_program(self) -> None:
        context = self._context
        supervisor = context.supervisor
        is_confined = self.view.method != "none"
        if not is_confined and (self.terms.is_planning or context.assignment.read_only):
            raise Refusal("NO_SANDBOX", f"Only a sandbox can keep {self.program.name} read-only, and there is none.")
        if not is_confined and supervisor.shells.confines:
            await context.permit_unconfined()
        await supervisor.shells.learn_secrets()
        context.used_shell = True
        tag = supervisor.owner.tag(str(context.key))
        cwd = Path(context.node.cwd)
        scope = self.view.scope(tag, cwd, install=False, access="read_only" if self.terms.is_planning else "confined")
        guest = self.guest
        env = guest.env | scope.shell.env | (guest.trusting_env if is_confined else {})
        env |= guest.asking_env if self.terms.must_ask else {}
        scope.shell = replace(scope.shell, env=env)
        self.cwd = scope.shell.cwd
        argv = tuple(map(os.path.expanduser, self.guest.command))
        await self.program.start(supervisor.shells.forker, self.view, scope, argv)

    async def close(self, *, force: bool = False) -> None:
        try:
            await self.program.stop(force=force)
        finally:
            await self._stack.aclose()
