"""Moves a merge request's target or the user's files, and keeps the ledger true to them through a crash."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from legion_core.git import updating
from legion_core.git.landing import check_finished, fast_forward, holder_of
from legion_core.git.program import Git
from legion_core.git.reading import changed_paths
from legion_core.git.repository import Commit
from legion_core.merging import obligations
from legion_core.merging.jobs import Jobs, terms
from legion_core.merging.obligations import Obligation
from legion_core.merging.records import Accepted, Job, Landed
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ACCEPTED, DECIDED, ROOT


class Targets:
    """The user's branches and files, and the worktrees of parents."""

    def __init__(self, jobs: Jobs, worktrees: Worktrees) -> None:
        self._jobs = jobs
        self._ledger = jobs.ledger
        self._worktrees = worktrees

    async def holder(self, job: Job) -> Git | None:
        """The checkout whose files move with the target. Refused if the target cannot move now."""
        if job.into == ROOT:
            return await holder_of(await self._jobs.repository(), job.target)
        target = self._jobs.all[job.into]
        owner = self._jobs.node(target)
        if not owner.live or owner.phase not in (None, "implementing"):
            state = owner.phase if owner.live else owner.status
            raise Refusal("TARGET_BUSY", f"{owner.id} is {state}, and takes merges only while it is implementing.")
        if writers := self._jobs.writers(target):
            who = ", ".join(writer.name for writer in writers)
            raise Refusal("TARGET_BUSY", f"Still writing in the worktree of {owner.id}: {who}. Wait, then merge.")
        return (await self._worktrees.ready(target)).git

    async def land(self, holder: Git | None, tip: Commit, batch: list[Job], commits: list[Commit]) -> None:
        """Moves the target once, to the last of `commits`, of which each MR has one. One that adds nothing repeats the
        commit before it. Afterwards all are merged, or else need to `settle` because the target had left `tip`."""
        async with self._keeping_undone(batch):
            await self._land(holder, tip, batch, commits)

    @asynccontextmanager
    async def _keeping_undone(self, batch: list[Job]) -> AsyncIterator[None]:
        """After a try that is refused, a merge or an apply that was undone can still be redone."""
        undone = [(job, job.accepted, job.landing, job.landing_on) for job in batch if job.accepted]
        try:
            yield
        except Refusal:
            for job, accepted, landing, landing_on in undone:
                if not self._receipt(job).exists() and not await self._tip_with_landing(job):
                    job.accepted = accepted
                    job.landing = landing
                    job.landing_on = landing_on
                    self._ledger.save(job)
            raise

    async def _land(self, holder: Git | None, tip: Commit, batch: list[Job], commits: list[Commit]) -> None:
        first = batch[0]
        for job, onto, commit in zip(batch, [tip, *commits], commits, strict=False):
            job.landing = commit.id if commit != onto else None
            job.landing_on = onto.id if commit != onto else ""
            self._ledger.save(job)
        if commits[-1] == tip:
            for job in batch:
                job.accepted = None  # of a merge that was undone; this one has nothing to undo
            has_landed = await self._worktrees.target_tip(first) == tip
        else:
            has_landed = await self._move(holder, tip, batch, commits[-1])
        if has_landed:
            for job in batch:
                self._record(job, commits[-1])

    async def _move(self, holder: Git | None, tip: Commit, batch: list[Job], commit: Commit) -> bool:
        """The ledger knows every MR's commit first, so that after a crash the target tells which have landed."""
        for job in batch:
            if job.into == ROOT and job.landing:
                commands = tuple(map(self._jobs.masked, self._jobs.commands(job)))
                author = self._jobs.node(job).id
                subfolder = self._jobs.subfolder(job)
                await obligations.share(Obligation(commands, job.landing_on, job.landing, subfolder, author))
        step = self._begin(batch)
        await self._ledger.flush()
        repository = await self._jobs.repository()
        parent = self._jobs.all.get(batch[0].into)
        move = partial(fast_forward, repository, holder, batch[0].target, tip.id, commit.id)
        if parent:
            async with (await self._jobs.worktree(parent)).lock:
                return await move()
        title = f"the merge of {names(self._jobs.node(job).name for job in batch)}"
        async with self._merging(title, step, tip, commit):
            return await move()

    @asynccontextmanager
    async def _merging(self, title: str, step: int, old: Commit, new: Commit) -> AsyncIterator[None]:
        """Around a change to the user's branch or files, so that it can be undone."""
        repository = await self._jobs.repository()
        paths = await changed_paths(repository, old.tree, new.tree)
        async with repository.alone(), self._jobs.supervisor.snapshots.merging(title, step, old.id, new.id, paths):
            yield

    async def apply(self, job: Job) -> None:
        """Afterwards the user's files have the change, or it is refused and the MR is as it was."""
        async with self._keeping_undone([job]):
            await self._apply(job)

    async def _apply(self, job: Job) -> None:
        assert job.change
        repository = await self._jobs.repository()
        await check_finished(repository.git, repository.git_dir)
        mr = self._jobs.mrs[job.key]
        status = mr.status
        detail = mr.detail
        job.landing = None  # of a merge that was undone
        step = self._begin([job])
        try:
            await self._ledger.flush()
            title = f"the applied change of {self._jobs.node(job).name}"
            async with self._merging(title, step, job.change.base, job.change.commit):
                await updating.apply(repository, job.change.base, job.change.commit, self._receipt(job))
        finally:
            if self._receipt(job).exists():
                self._record_applied(job)
            else:
                self._jobs.mark(mr, status, detail)

    def _begin(self, batch: list[Job]) -> int:
        """Returns the number by which the checkout's history will know it."""
        step = int.from_bytes(os.urandom(6))
        for job in batch:
            mr = self._jobs.mrs[job.key]
            job.accepted = Accepted(step, job.base, job.head, mr.needs_uncommitted, mr.commit)
            self._ledger.save(job)
            self._jobs.mark(mr, "merging")
        return step

    async def follow_undo(self) -> list[str]:
        """Opens the MRs whose merge or apply is undone, and closes them when it is redone. Says which."""
        mrs = self._jobs.mrs
        jobs = [job for job in self._jobs.all.values() if job.accepted and job.into == ROOT]
        merges = await self._jobs.supervisor.snapshots.merges() if jobs else {}
        lines = []
        for job in jobs:
            assert job.accepted
            mr = mrs[job.key]
            stands = merges.get(job.accepted.step)
            if self._jobs.node(job).live or job.delivered is None or mr.commit != job.accepted.commit:
                continue  # its author has gone on from there
            if stands is False and mr.status in ACCEPTED and not await self._tip_with_landing(job):
                await self._reopen(job, job.accepted, job.delivered.commit)
                lines.append(f"The merge request of {mr.id} is open again.")
            elif stands and mr.status == "open":
                if not job.landing:
                    self._receipt(job).touch()
                await self.settle(job)
                if mr.status in ACCEPTED:
                    await self._worktrees.retire(job, job.base.tree)
                    lines.append(f"The merge request of {mr.id} is {mr.status} again.")
        return lines

    async def _reopen(self, job: Job, before: Accepted, delivered: Commit) -> None:
        mr = self._jobs.mrs[job.key]
        await self._worktrees.bring_back(job, delivered)
        self._receipt(job).unlink(missing_ok=True)
        for landed in self._jobs.landed:
            if landed.commit == job.landing:
                landed.commands = ()  # later merges owe it nothing
                self._ledger.save(landed)
        job.base = before.base
        job.head = before.head
        mr.needs_uncommitted = before.needs_uncommitted
        self._ledger.save(job)
        self._jobs.mark(mr, "open")
        self._jobs.tree.log(self._jobs.node(job), "mr", mr.title, mr.into, "open again, after an undo")

    def _receipt(self, job: Job) -> Path:
        """Made by the process that applies it. The files cannot tell, as the user may have edited them since."""
        return self._jobs.supervisor.folder.path.resolve() / f"applied-{job.key}-{self._jobs.mrs[job.key].commit}"

    async def settle(self, job: Job) -> None:
        """After a fast-forward or an apply whose end was not seen: the MR says that it happened, or else is open."""
        mr = self._jobs.mrs[job.key]
        if mr.status in DECIDED:
            return
        if self._receipt(job).exists():
            self._record_applied(job)
        elif tip := await self._tip_with_landing(job):
            self._record(job, tip)
        elif mr.status == "merging":
            self._jobs.mark(mr, "open")

    async def _tip_with_landing(self, job: Job) -> Commit | None:
        if job.landing is None:
            return None
        repository = await self._jobs.repository()
        tip = await self._jobs.find_target(job)
        return tip if tip and await repository.contains(tip.id, job.landing) else None

    def _record_applied(self, job: Job) -> None:
        """Should its worktree stay, what it delivered is from now on part of the uncommitted work beneath it."""
        assert job.delivered
        job.head = job.head or job.base
        job.base = job.delivered.commit
        job.shown = ""
        self._ledger.save(job)
        self._jobs.mark(self._jobs.mrs[job.key], "applied")

    def _record(self, job: Job, tip: Commit) -> None:
        assert job.delivered
        landed = Landed(
            key=len(self._jobs.landed),
            into=job.into,
            target=job.target,
            commands=self._jobs.commands(job),
            subfolder=self._jobs.subfolder(job),
            terms=terms(job),
            author=self._jobs.node(job).id,
            onto=job.landing_on,
            commit=job.landing or "",
        )
        self._jobs.landed.append(landed)
        job.base = job.delivered.commit  # should its worktree stay, only what it adds from now on is new
        if job.head:
            job.head = tip
        self._jobs.mrs[job.key].needs_uncommitted = False
        job.shown = ""
        self._ledger.save(landed)
        self._ledger.save(job)
        self._jobs.mark(self._jobs.mrs[job.key], "merged", landed_as=job.landing or tip.id)
