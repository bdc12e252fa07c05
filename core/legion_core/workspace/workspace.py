"""A workspace: what one worktree's agents, one read-only agent or one verification see of the machine."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from legion_core.git.program import naming_disk_faults
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal
from legion_core.workspace.confinement import Method
from legion_core.workspace.dependencies.survey import Dependencies
from legion_core.workspace.layout import Scratch
from legion_core.workspace.machine import Machine
from legion_core.workspace.mounted import MountedView
from legion_core.workspace.sharing import SharingView
from legion_core.workspace.unmounted import UnmountedView
from legion_core.workspace.view import Ask, View
from legion_core.workspace.view import Purpose as Purpose


class Workspace:
    """It is open while anyone uses it, with a new view each time. Closing leaves its files."""

    def __init__(
        self, machine: Callable[[], Machine], worktree: Worktree | None, scratch: Scratch, purpose: Purpose, ask: Ask
    ) -> None:
        """With no `worktree` it is on the user's own checkout."""
        self._current_machine = machine  # the settings may be reloaded between one opening and the next
        self.machine = machine()
        self.worktree = worktree
        self.scratch = scratch
        self.purpose = purpose
        self.dependencies = Dependencies()
        self.on_asking: set[Callable[[bool], None]] = set()  # told while the user is being asked about a host
        self.on_closing: set[Callable[[], Awaitable[None]]] = set()  # each makes one of its users leave
        self.declines: Callable[[str], bool] = lambda host: False  # with no question
        self._ask = ask
        self._users = 0
        self._asking = 0
        self._lock = asyncio.Lock()
        self.view: View | None = None  # while it is open

    async def acquire(self) -> View:
        """Call `release` once for each call that returns."""
        async with self._lock:
            if self.view and not self.view.alive:
                await self._close()
            if self.view is None:
                self.view = await self._open()
            self._users += 1
            return self.view

    async def release(self, *, after: float = 0) -> None:
        """`after` some seconds, it has stayed open for someone who was about to use it."""
        if after:
            await asyncio.sleep(after)
        self._users -= 1
        async with self._lock:
            if not self._users:
                await self._close()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        await self.acquire()
        try:
            yield
        finally:
            await asyncio.shield(self.release())

    async def close(self) -> None:
        """Whoever still uses it is dismissed first, so that none takes the end of its process for a crash."""
        await asyncio.gather(*(dismiss() for dismiss in self.on_closing))
        async with self._lock:
            await self._close()

    async def _close(self) -> None:
        view = self.view
        self.view = None
        if view:
            await view.close()

    @naming_disk_faults
    async def _open(self) -> View:
        machine = self.machine = self._current_machine()
        method = (await machine.confinement()).method
        self.dependencies = await machine.dependencies.get()
        view = self._new_view(method)
        try:
            await view.open()
        except BaseException:
            await asyncio.shield(view.close())
            raise
        return view

    def _new_view(self, method: Method) -> View:
        mounted = SharingView if self.purpose.shares_ports else MountedView
        kind = mounted if method == "bubblewrap" else UnmountedView
        ask = self._ask_and_tell
        return kind(self.machine, method, self.dependencies, self.worktree, self.scratch, self.purpose, ask)

    async def _ask_and_tell(self, host: str) -> bool:
        if self.declines(host):
            return False
        self._count_question(+1)
        try:
            return await self._ask(host)
        finally:
            self._count_question(-1)

    def _count_question(self, change: int) -> None:
        self._asking += change
        for listener in self.on_asking:
            listener(self._asking > 0)

    def _open_view(self) -> View:
        if self.view is None:
            raise Refusal("STOPPED", "The workspace has been closed.")
        return self.view

    def seen(self, path: str) -> str:
        """Where a shell finds one of the user's own files."""
        return self._open_view().seen(path)

    def disturbed(self) -> str:
        """Says so if the user has changed dependencies that show through here."""
        return self._open_view().disturbed()
