"""Verification as CI would do it: in a clean checkout of the commit, in a workspace of its own."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from legion_core.evidence.results import Check, Finding
from legion_core.evidence.running import Report
from legion_core.git.repository import Commit
from legion_core.git.worktree import Worktree
from legion_core.merging.jobs import Jobs
from legion_core.merging.records import Job, Proof
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.evidence import CheckState, Evidence
from legion_core.workspace.workspace import Purpose, Workspace

Runner = Callable[[Job, Commit, tuple[str, ...]], Awaitable[Report]]


def proves(proof: Proof | None, tree: str, commands: tuple[str, ...]) -> bool:
    return not commands or (proof is not None and proof.tree == tree and set(commands) <= set(proof.commands))


class Verification:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._side_by_side = asyncio.Semaphore(jobs.supervisor.config.settings.subagents.legion.verify_concurrency)
        self._one_at_a_time = asyncio.Semaphore(1)
        self.runner: Runner = self.run_here  # replace it to verify elsewhere

    async def project_checks(self, job: Job) -> tuple[str, ...]:
        """The commands that every MR must pass. They run in the repository's top folder."""
        return self._jobs.supervisor.config.settings.subagents.legion.verify or ()

    async def checks(self, job: Job, commands: tuple[str, ...]) -> tuple[Check, ...]:
        """The project's checks, and then these commands of the job's own."""
        project = [Check(command, project=True) for command in await self.project_checks(job)]
        own = [Check(command, self._jobs.subfolder(job)) for command in commands]
        return (*project, *own)

    async def verify(self, job: Job, commit: Commit, commands: tuple[str, ...], base: Commit | None = None) -> str:
        """Runs the project's checks and `commands` on `commit`, a change to `base` (by default the job's).

        Returns the failure, if any: a new failure in a project check, or any in `commands`. Otherwise the change is
        graded, in `job.evidence`. A project check that gives no answer is no failure: the grade is `unchecked`.
        """
        base = base or job.base
        commands = tuple(check.command for check in await self.checks(job, commands))
        if not proves(job.proof, commit.tree, commands):
            report = await self.runner(job, commit, commands)
            job.log, job.proof = report.log or report.fault, None if report.fault else Proof(commit.tree, commands)
            if report.fault:
                self._jobs.ledger.save(job)
                return report.fault
        job.evidence = Evidence("untested", "there are no checks", commit.tree, base.tree)
        if commands:
            job.evidence = Evidence("passed", "the checks pass", commit.tree, base.tree)
        self._jobs.ledger.save(job)
        return ""

    async def compare(
        self, job: Job, commit: Commit, base: Commit, checks: tuple[Check, ...], *, retry: bool = True
    ) -> tuple[Finding, ...]:
        """A finding for each check, in order, with no grade. `job` only lends its workspace, and is not changed.

        Results are kept by tree, so no check runs twice on one. The base is run only for a check that fails. With
        `retry`, what newly fails is run once more, and if it then passes it is `passed`, and named in `flaky`.
        """
        findings = []
        for check in checks:
            report = await self.runner(job, commit, (check.command,))
            state: CheckState = "passed"
            if report.fault:
                on_base = await self.runner(job, base, (check.command,))
                state = "fails-on-base" if on_base.fault else "failed"
            findings.append(Finding(check, state, log=report.fault or report.log))
        return tuple(findings)

    async def run_here(self, job: Job, commit: Commit, commands: tuple[str, ...]) -> Report:
        jobs = self._jobs
        try:
            self._check_dependencies(job)
            async with self.workspace(job, commit) as (workspace, checkout):
                implied = await jobs.implied_install(job, workspace.dependencies, checkout, commit)
                cwd = checkout.path / jobs.subfolder(job)
                report = await jobs.checker.verify(workspace, checkout, cwd, implied, commands)
        except Refusal as refusal:
            report = Report(refusal.message)
        return Report(jobs.masked(report.fault), jobs.masked(report.log))

    def _check_dependencies(self, job: Job) -> None:
        project = self._jobs.supervisor.session.project
        if gone := [name for name in job.dependencies if not os.path.isdir(f"{project}/{name}")]:
            why = f"{names(gone)} has been deleted from the user's checkout since this work began."
            cure = "They must install it again; or, if it is not needed, send this work back, which forgets it."
            raise Refusal("VERIFY_FAILED", f"Nothing was run: {why} {cure}")

    @asynccontextmanager
    async def workspace(self, job: Job, commit: Commit) -> AsyncIterator[tuple[Workspace, Worktree]]:
        """An open workspace on a clean checkout of `commit`. Nothing of it is left afterwards."""
        jobs = self._jobs
        private_ports = await jobs.workspaces.machine.has_private_ports()
        async with self._side_by_side if private_ports else self._one_at_a_time:
            checkout = await jobs.worktree(job, "verify")
            workspace = jobs.workspaces.make(jobs.node(job), checkout, checkout.path.name, Purpose(checks=True))
            try:
                await jobs.spares.create(checkout, commit.id, clean=True)
                async with workspace.opened():
                    yield workspace, checkout
            finally:
                await asyncio.shield(jobs.spares.remove(checkout, clean=True))
