"""Legion's own use of a workspace: installing in it, and running checks there. A cluster's hosts do the same."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from legion_core.backends.confined import WorkspaceHands
from legion_core.backends.rpc import Forker
from legion_core.evidence.running import Execute, Report, run_in_order
from legion_core.git.worktree import Worktree
from legion_core.system.owner import Owner
from legion_core.workspace.workspace import Workspace

INSTALL_CURE = "If the project is installed some other way, the user can set worktreeBootstrap."


class Checker:
    """Runs commands for which no model asked. Each batch has a process of its own, and is swept when it ends."""

    def __init__(self, forker: Forker, owner: Owner, permit_unconfined: Callable[[], Awaitable[None]]) -> None:
        self._forker, self._owner, self._permit_unconfined = forker, owner, permit_unconfined

    async def permit_unconfined(self) -> None:
        await self._permit_unconfined()

    def held(self, why: str) -> None:
        """Its only clock is the command's own."""

    def fail(self, why: str) -> None:
        """The command under way says so."""

    @asynccontextmanager
    async def shell(self, workspace: Workspace, cwd: Path, *, install: bool = False) -> AsyncIterator[Execute]:
        name = f"check-{os.urandom(4).hex()}"
        seconds = workspace.machine.settings.verify_command_timeout_ms / 1000
        hands = WorkspaceHands(workspace, self._forker, self, self._owner.tag(name), cwd, install=install)
        try:
            yield lambda command: hands.execute(command, seconds)
        finally:
            await hands.close()
            await self._owner.sweep(name)

    async def install(self, workspace: Workspace, checkout: Worktree, implied: tuple[str, ...]) -> Report:
        """The user's `worktreeBootstrap`, or else the `implied` commands."""
        bootstrap = workspace.machine.settings.worktree_bootstrap
        if not (commands := (bootstrap,) if bootstrap else implied):
            return Report()
        async with self.shell(workspace, checkout.path, install=True) as execute:
            report = await run_in_order(execute, commands)
        if await checkout.edited():  # as a lock file may be, which is nobody's work
            await checkout.reset(await checkout.head(), clean=False)
        if report.fault and bootstrap:
            return Report(f"The user's worktreeBootstrap failed.\n{report.fault}")
        return Report(f"The install failed.\n{report.fault}\n{INSTALL_CURE}") if report.fault else report

    async def verify(
        self, workspace: Workspace, checkout: Worktree, cwd: Path, implied: tuple[str, ...], commands: tuple[str, ...]
    ) -> Report:
        """Installs, and runs the commands. With dependencies that are broken or in flux, nothing passes."""
        async with workspace.opened():
            if workspace.dependencies.fault and not workspace.machine.settings.worktree_bootstrap:
                return Report(workspace.dependencies.fault)
            installed = await self.install(workspace, checkout, implied)
            if installed.fault:
                return installed
            async with self.shell(workspace, cwd) as execute:
                report = await run_in_order(execute, commands, checkout.edited)
            if disturbed := workspace.disturbed():
                return Report(f"The checks do not count. In the user's checkout, {disturbed}")
            if report.fault:
                warnings = workspace.dependencies.warnings
                return Report("\n".join([report.fault, *warnings]), "\n".join([report.log, *warnings]))
            return Report("", f"{installed.log}\n\n{report.log}".strip())
