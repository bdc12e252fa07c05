"""The executor that works in a workspace, from a forked process that has entered it."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from legion_core.backends.inprocess import STOPPED, LocalExecutor
from legion_core.backends.orders import Whose
from legion_core.backends.rpc import ForkedExecutor, Forker
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Text, ToolCall
from legion_core.protocol.tools import Access, ToolResult, failure
from legion_core.system.files import within
from legion_core.system.process import Finished
from legion_core.tools.tool import resolve
from legion_core.workspace.rules import NONE
from legion_core.workspace.scope import Scope
from legion_core.workspace.view import View
from legion_core.workspace.walls import Wall, at_the_gate
from legion_core.workspace.workspace import Workspace

CHORE_SECONDS = 30


class User(Protocol):
    """Whom the executor works for."""

    async def permit_unconfined(self) -> None:
        """Before a command, where there should be a sandbox and is none. Raises Refusal."""

    def held(self, why: str) -> None:
        """Its command waits for this; or, with nothing, no longer."""

    def fail(self, why: str) -> None:
        """Its process has died."""


class Entry(Struct, eq=False):
    """A process that has entered a workspace, from its first use. The workspace stays open until it is closed."""

    workspace: Workspace
    _forker: Forker
    _tag: str
    _cwd: Path
    _on_death: Callable[[str], None]
    _install: bool = False
    view: View | None = None
    # The last is in use; the others read background processes' output.
    _processes: list[ForkedExecutor] = field(default_factory=list)
    _edition: int = 0
    _stack: ExitStack = field(default_factory=ExitStack)
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _closed: bool = False

    async def open(self) -> View:
        async with self._lock:
            if self._closed:
                raise Refusal("STOPPED", STOPPED)
            if self.view is None or not self.view.alive:
                await self._leave(force=True)
                self.workspace.on_closing.add(self._dismiss)
                self._forker.warm_up()  # while the workspace is surveyed
                self.view = await self.workspace.acquire()
                self._stack.enter_context(self.workspace.machine.memory.background(self._hold, self.workspace))
            return self.view

    @asynccontextmanager
    async def process(self, view: View, access: Access = "confined") -> AsyncIterator[ForkedExecutor]:
        """The lasting one; or, for another access, one with walls of its own, for one call."""
        if access in ("git", "read_only") and not view.purpose.read_only:
            single = await self._start(view, access, lambda why: None)
            try:
                yield single
            finally:
                await asyncio.shield(single.close())
            return
        async with self._lock:
            if self._closed:
                raise Refusal("STOPPED", STOPPED)
            if not self._processes or self._processes[-1].listening.done() or self._edition != view.edition:
                self._edition = view.edition
                self._processes.append(await self._start(view, "confined", self._on_death))
        yield self._processes[-1]

    async def _start(self, view: View, access: Access, on_death: Callable[[str], None]) -> ForkedExecutor:
        scope = view.scope(self._tag, self._cwd, install=self._install, access=access)
        return await self._forker.start(scope, on_death, waiting=view.waiting_process())

    def has_left_nothing(self) -> bool:
        """Between commands. If a process of its own has died, what that was running may not count as left yet."""
        if any(process.listening.done() for process in self._processes):
            return False
        return self.view is not None and self.view.is_deserted()

    def _hold(self, suspended: bool) -> None:
        for process in self._processes:
            process.hold_background(suspended)

    async def _dismiss(self) -> None:
        await self.close(force=True)

    async def close(self, *, force: bool = False) -> None:
        self._closed = True
        async with self._lock:
            self.workspace.on_closing.discard(self._dismiss)
            await self._leave(force=force)

    async def _leave(self, *, force: bool) -> None:
        self._stack.close()
        view = self.view
        processes = self._processes
        self.view = None
        self._processes = []
        if view is None:
            return
        try:
            await asyncio.gather(*(process.close(force=force) for process in processes))
        finally:
            await asyncio.shield(self.workspace.release())


class WorkspaceExecutor:
    """One agent's tools in a workspace, which is opened and entered at the first call that needs that."""

    def __init__(
        self,
        workspace: Workspace,
        forker: Forker,
        user: User,
        tag: str,
        cwd: Path,
        *,
        install: bool = False,
        shared: Entry | None = None,
    ) -> None:
        """With a `shared` entry, it has no process of its own."""
        self.pid: int | None = None
        self.workspace = workspace
        self._user = user
        self._tag = tag
        self._cwd = cwd
        self._entry = shared or Entry(workspace, forker, tag, cwd, user.fail, install)
        self._is_shared = shared is not None
        self._inside: ForkedExecutor | None = None  # where its command runs
        self._asking = self._suspended = self._told_of_change = False

    async def enter(self) -> None:
        async with self._process(await self._entry.open()):
            pass

    @asynccontextmanager
    async def _process(self, view: View, access: Access = "confined") -> AsyncIterator[ForkedExecutor]:
        async with self._entry.process(view, access) as inside:
            if access == "confined" and not self._is_shared:
                self.pid = inside.pid
            yield inside

    async def run(self, call: ToolCall, on_output: Callable[[str], None], *, access: Access = "confined") -> ToolResult:
        command = str(call.arguments.get("command", ""))
        walls: list[str] = []
        try:
            if self._entry.view is None and (scope := await self._scope_outside(call)):
                return await LocalExecutor(scope).run(call, on_output, access=access)
            view = await self._entry.open()
            whose = Whose(self._tag, view.place(self._cwd))
            if call.name == "bash":
                async with self._turn(view, access) as (inside, walls):
                    result = await inside.run(call, on_output, access=access, whose=whose)
            else:
                await view.refresh()
                async with self._process(view) as inside:
                    result = await inside.run(call, on_output, access=access, whose=whose)
        except Refusal as refusal:
            return failure(refusal)
        output = result.content[0]
        assert isinstance(output, Text)
        if result.is_error and await view.admit_latecomers(output.text):
            walls.append("A file outside the project was too new to be read. Now it can be: try again.")
        elif call.name != "bash" and (result.details or {}).get("refusal") != "NOT_FOUND":
            return result
        wall, _ = _wall_met(view, command, output.text, failed=result.is_error, access=access)
        if wall := Wall(" ".join(walls)) if walls else wall:
            output.text += f"\n[Sandbox: {wall}]"
            result.details = {**(result.details or {}), "wall": wall.for_user()}
        elif result.is_error and not self._told_of_change and (change := view.disturbed()):
            output.text += f"\n[{change}]"
            self._told_of_change = True
        return result

    async def _scope_outside(self, call: ToolCall) -> Scope | None:
        """Reading the user's own checkout needs no sandbox, and many a scout does nothing else."""
        machine = self.workspace.machine
        shell = replace(machine.shell, cwd=str(self._cwd), tag=self._tag)
        project = str(machine.project)
        path = call.arguments.get("path", ".")
        if call.name == "fetch":
            return Scope(shell, project)
        if self.workspace.worktree or call.name == "bash" or not isinstance(path, str):
            return None
        if not self.workspace.purpose.read_only:
            return None
        if not (path.isprintable() and within(resolve(path, shell.cwd), project)) or machine.settings.sandbox_readable:
            return None
        found = await machine.dependencies.get()
        env_files = [f"{project}/{name}" for name in await machine.withheld(found)]
        hidden = [*machine.hidden(found), *machine.unreadable(), *env_files]
        return Scope(shell, project, rules=dict.fromkeys(map(os.path.realpath, hidden), NONE))

    async def execute(self, command: str, seconds: float) -> Finished:
        """One of Legion's own commands. Raises Refusal if it cannot be run."""
        view = await self._entry.open()
        async with self._turn(view, "confined") as (inside, _):
            done = await inside.execute(command, seconds)
        wall, is_the_cause = _wall_met(view, command, done.output, failed=done.code != 0)
        if not (wall and done.code):
            return done
        output = f"{done.output.rstrip()}\n[Sandbox: {wall}]"
        return replace(done, output=output, wall=str(wall) if is_the_cause else "")

    @asynccontextmanager
    async def _turn(self, view: View, access: Access) -> AsyncIterator[tuple[ForkedExecutor, list[str]]]:
        """Gives the process for a command, and the list of `View.command`."""
        workspace = self.workspace
        if view.method == "none" and workspace.machine.settings.sandbox == "on":
            if workspace.purpose.read_only or access == "read_only":
                problem = (await workspace.machine.confinement()).problem
                raise Refusal("NO_SANDBOX", f"A read-only shell needs a sandbox. {problem}")
            await self._user.permit_unconfined()
        workspace.on_asking.add(self._note_asking)
        try:
            async with (
                workspace.machine.memory.turn(self._note_suspended, workspace),
                view.command() as walls,
                self._process(view, access) as self._inside,
            ):
                if chore := view.chore():
                    await self._inside.execute(chore, CHORE_SECONDS)
                yield self._inside, walls
        finally:
            workspace.on_asking.remove(self._note_asking)
            self._note_asking(False)

    def has_left_nothing(self) -> bool:
        return self._entry.has_left_nothing()

    def _note_asking(self, asking: bool) -> None:
        if asking != self._asking:
            self._asking = asking
            self._hold()

    def _note_suspended(self, suspended: bool) -> None:
        self._suspended = suspended
        self._hold()

    def _hold(self) -> None:
        self._user.held("free memory" if self._suspended else "your answer about a host" if self._asking else "")
        if self._inside:
            self._inside.hold(self._tag, clocks=self._asking or self._suspended, processes=self._suspended)

    async def close(self, *, force: bool = False) -> None:
        if not self._is_shared:
            await self._entry.close(force=force)


def _wall_met(
    view: View, command: str, output: str, *, failed: bool, access: Access = "confined"
) -> tuple[Wall | None, bool]:
    """What stood in the way of a command that has just ended, with the cure, and whether that is why it failed."""
    at_gate, is_the_cause = at_the_gate(view.gate, output, failed=failed) if view.gate else (None, False)
    if failed and view.rules and not is_the_cause:
        walls = view.walls()
        walls.read_only |= access == "read_only"
        if wall := walls.met(command, output):
            return wall, True
    return at_gate, is_the_cause
