"""Verification as CI would do it: in a separate checkout of the commit."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from legion_core.git.repository import Commit
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal
from legion_core.squads.jobs import Jobs
from legion_core.squads.records import Job, Proof
from legion_core.squads.running import Report, bootstrap, run_commands, shell_in

Runner = Callable[[Job, Commit, tuple[str, ...]], Awaitable[Report]]


def proves(proof: Proof | None, tree: str, commands: tuple[str, ...]) -> bool:
    return not commands or (proof is not None and proof.tree == tree and set(commands) <= set(proof.commands))


class Verification:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._supervisor = jobs, jobs.supervisor
        self._turns = asyncio.Semaphore(jobs.supervisor.config.settings.subagents.legion.verify_concurrency)
        self.runner: Runner = self.run_here  # replace it to verify elsewhere

    async def verify(self, job: Job, commit: Commit, commands: tuple[str, ...]) -> str:
        """Returns the failure, if any. Commands that have passed on this very tree are not run again."""
        if proves(job.proof, commit.tree, commands):
            return ""
        report = await self.runner(job, commit, commands)
        job.log, job.proof = report.log or report.fault, None if report.fault else Proof(commit.tree, commands)
        self._jobs.ledger.save(job)
        return report.fault

    async def run_here(self, job: Job, commit: Commit, commands: tuple[str, ...]) -> Report:
        async with self._turns:
            try:
                checkout = await self.checkout(job, commit)
                shell = await shell_in(self._supervisor, checkout.path)
                return await run_commands(self._supervisor, shell, commands, checkout.edited)
            except Refusal as refusal:
                return Report(self._jobs.masked(refusal.message))

    async def prepare(self, job: Job) -> None:
        """In a large repository, makes the checkout while the agent works. Later only its changes are written."""
        wanted = self._jobs.node(job).phase or self._jobs.commands(job)
        if not wanted or self._jobs.tree.briefs[job.key].read_only or self.runner != self.run_here:
            return
        own, checkout = await self._jobs.worktree(job), await self._jobs.worktree(job, "verify")

        async def make() -> None:
            with suppress(Refusal):  # verification will meet the same fault, and report it
                await checkout.create(job.base.id)

        if job.key not in self._jobs.preparing and own.is_large and not checkout.exists:
            self._jobs.preparing[job.key] = asyncio.create_task(make())

    async def checkout(self, job: Job, commit: Commit) -> Worktree:
        """The job's verification checkout, prepared and holding `commit`."""
        if preparing := self._jobs.preparing.get(job.key):
            await asyncio.wait([preparing])
        checkout = await self._jobs.worktree(job, "verify")
        try:
            if checkout.exists:
                await checkout.reset(commit.id)
                return await self._bootstrap(checkout, commit)
        except Refusal:
            pass  # what an earlier run left may be the cause, so start afresh
        await checkout.create(commit.id)
        return await self._bootstrap(checkout, commit)

    async def _bootstrap(self, checkout: Worktree, commit: Commit) -> Worktree:
        if fault := await bootstrap(self._supervisor, checkout, commit):
            raise Refusal("VERIFY_FAILED", fault)
        return checkout
