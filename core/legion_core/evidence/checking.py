"""Legion's own use of a workspace: installing in it, and running checks there. A cluster's hosts do the same."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from legion_core.backends.confined import WorkspaceExecutor
from legion_core.backends.rpc import Forker
from legion_core.evidence.measuring import measure
from legion_core.evidence.results import Batch, Check, Result
from legion_core.evidence.running import Execute, Report, run_in_order
from legion_core.git.worktree import Worktree
from legion_core.protocol.describe import names
from legion_core.system.owner import Owner
from legion_core.system.process import Finished
from legion_core.workspace.dependencies.project_files import read_json, table
from legion_core.workspace.dependencies.survey import Dependencies
from legion_core.workspace.workspace import Workspace

INSTALL_CURE = "If the project is installed some other way, the user can set worktreeBootstrap."
# Corepack needs it. In a test it would print warnings, and send a request for `[::1]` to the gate.
_THROUGH_PROXY = "export NODE_USE_ENV_PROXY=1; "

Timed = Callable[..., Awaitable[Finished]]  # takes a command, and optionally fewer `seconds` than the usual limit


class Checker:
    """Runs commands for which no model asked. Each batch has a process of its own, and is swept when it ends."""

    def __init__(self, forker: Forker, owner: Owner, permit_unconfined: Callable[[], Awaitable[None]]) -> None:
        self._forker = forker
        self._owner = owner
        self._permit_unconfined = permit_unconfined

    async def permit_unconfined(self) -> None:
        await self._permit_unconfined()

    def held(self, why: str) -> None:
        """Its only clock is the command's own."""

    def fail(self, why: str) -> None:
        """The command under way says so."""

    @asynccontextmanager
    async def shell(self, workspace: Workspace, cwd: Path, *, install: bool = False) -> AsyncIterator[Timed]:
        name = f"check-{os.urandom(4).hex()}"
        limit = workspace.machine.settings.verify_command_timeout_ms / 1000
        executor = WorkspaceExecutor(workspace, self._forker, self, self._owner.tag(name), cwd, install=install)
        may_have_left_any = True
        try:
            yield lambda command, seconds=None: executor.execute(command, min(seconds or limit, limit))
            may_have_left_any = not executor.has_left_nothing()
        finally:
            await executor.close()
            if may_have_left_any:
                await self._owner.sweep(name)

    async def install(
        self, workspace: Workspace, checkout: Worktree, implied: tuple[str, ...], shell: Timed | None = None
    ) -> Report:
        """The user's `worktreeBootstrap`, or else the `implied` commands."""
        bootstrap = workspace.machine.settings.worktree_bootstrap
        if not (commands := (bootstrap,) if bootstrap else implied):
            return Report()
        async with nullcontext(shell) if shell else self.shell(workspace, checkout.path, install=True) as execute:
            report = await run_in_order(lambda command: execute(_THROUGH_PROXY + command), commands, pipefail=False)
        if await checkout.edited():  # as a lock file may be, which is nobody's work
            await checkout.reset(await checkout.head(), clean=False)
        if not report.fault:
            return report
        if bootstrap:
            return Report(f"The user's worktreeBootstrap failed. They can mend or remove that setting.\n{report.fault}")
        command = report.command.partition("\n")[0]
        return Report(f"The install failed, at `{command}`.\n{report.fault}\n{INSTALL_CURE}")

    async def run(
        self, workspace: Workspace, checkout: Worktree, implied: tuple[str, ...], batch: Batch
    ) -> tuple[Result, ...]:
        """Installs, and runs the checks. With dependencies that are broken or in flux, nothing passes."""
        # Without mounts an install may read the user's checkout, so it cannot share the checks' process.
        has_mounts = (await workspace.machine.confinement()).method == "bubblewrap"
        async with workspace.opened(), self.shell(workspace, checkout.path) as execute:
            if workspace.dependencies.fault and not workspace.machine.settings.worktree_bootstrap:
                return not_run(batch, workspace.dependencies.fault)
            needed = _needed(implied, batch, checkout.path)
            installed = await self.install(workspace, checkout, needed, execute if has_mounts else None)
            if installed.fault:
                return not_run(batch, installed.fault)
            results = await _run_checks(partial(execute, seconds=batch.seconds), workspace, checkout, batch)
            if disturbed := workspace.disturbed():
                return not_run(batch, f"The checks do not count. In the user's checkout, {disturbed}")
            return replace(results[0], install_log=installed.log), *results[1:]


async def _run_checks(execute: Execute, workspace: Workspace, checkout: Worktree, batch: Batch) -> list[Result]:
    results = []
    spill_dir = workspace.machine.shell.spill_dir
    for check in batch.checks:
        result = await measure(execute, check, batch, checkout.path, workspace.scratch.open, spill_dir)
        if edited := await checkout.edited():
            if result.ok:
                result = replace(result, trouble=f"it changed tracked files: {names(edited)}")
            await checkout.reset(await checkout.head(), clean=False)
        if not result.ok:
            result = _blame_virtualenv(result, check, workspace.dependencies)
        results.append(result)
        if not (result.ok or check.project or batch.keep_going):
            break
    return results


def _blame_virtualenv(result: Result, check: Check, dependencies: Dependencies) -> Result:
    """A broken one may be why a check fails. It is the cause if Python had no other, and no test passed."""
    result = replace(result, output="\n".join([result.output, *dependencies.warnings]))
    has_another = any(environment.dedicated for environment in dependencies.environments)
    if dependencies.warnings and "python" in check.command and not (has_another or result.passes or result.trouble):
        return replace(result, trouble=dependencies.warnings[0].removesuffix("."))
    return result


def _needed(install: tuple[str, ...], batch: Batch, top: Path) -> tuple[str, ...]:
    """Less a last step with which the first check begins anyway, as `npm test` does with its `pretest` script."""
    first = batch.checks[0]
    if not install or (first.command, first.folder) != ("npm test", "."):
        return install
    pretest = table(read_json(top / "package.json"), "scripts").get("pretest")
    return install[:-1] if pretest == install[-1] else install


def not_run(batch: Batch, why: str) -> tuple[Result, ...]:
    return tuple(Result(None, trouble=why) for _ in batch.checks)
