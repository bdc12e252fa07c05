"""The merge queue: one MR at a time for each target, and only ever a verified tree. `_attempt` is the whole way."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct

from legion_core.git.repository import Commit
from legion_core.merging import obligations
from legion_core.merging.committing import Committing
from legion_core.merging.helpers import Helpers
from legion_core.merging.jobs import Jobs
from legion_core.merging.obligations import Obligation
from legion_core.merging.offers import Offers
from legion_core.merging.records import Change, Job
from legion_core.merging.separating import NEEDS_UNCOMMITTED, Separating
from legion_core.merging.targets import Targets
from legion_core.merging.verification import Verification
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ACCEPTED, ROOT, MrStatus

ROUNDS = 10  # of starting again because the target moved
STATUS_AFTER: dict[str, MrStatus] = {"CONFLICT": "conflict", "VERIFY_FAILED": "failed", "COMMIT_FAILED": "failed"}


class Order(Struct, frozen=True, kw_only=True):
    """How to merge one MR."""

    consent: str | None = None  # the one commit that the user agreed to
    beforehand: bool = False  # their consent to whatever it comes to hold, as with `--merge`
    tries: int = 2  # at mediating a conflict
    ssh_auth_sock: str | None = None


class MergeResult(Struct, frozen=True):
    """How the merge of one MR ended."""

    job: Job
    text: str  # a line for the user, whether it merged or not
    refusal: Refusal | None = None  # None: it is merged


class Merging:
    def __init__(self, jobs: Jobs, offers: Offers, verification: Verification, helpers: Helpers) -> None:
        self._jobs, self._offers, self._verification, self._helpers = jobs, offers, verification, helpers
        self.targets, self.committing = Targets(jobs), Committing(jobs, verification)
        self._separating = Separating(jobs, verification)
        self._queues: defaultdict[tuple[int, str | None], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._busy: set[int] = set()

    def check_idle(self, job: Job) -> None:
        if job.key in self._busy:
            raise Refusal("MR_BUSY", f"The work of {self._jobs.node(job).id} is being merged or published right now.")

    @contextmanager
    def claim(self, job: Job) -> Iterator[None]:
        self.check_idle(job)
        self._busy.add(job.key)
        try:
            yield
        finally:
            self._busy.remove(job.key)

    async def merge_all(self, orders: Sequence[tuple[Job, Order]]) -> list[MergeResult]:
        """A result for each, in order. Those with one target are checked together, and land as one commit each."""
        results = []
        for job, order in orders:
            try:
                results.append(MergeResult(job, await self.merge(job, order)))
            except Refusal as refusal:
                results.append(MergeResult(job, f"{self._jobs.mrs[job.key].id} is not merged. {refusal}", refusal))
        return results

    async def merge(self, job: Job, order: Order) -> str:
        """Refuses with CONFLICT, VERIFY_FAILED or COMMIT_FAILED, which the MR's status then says too; after any other
        refusal it is open. A node that calls this must be blocked first, since the queue may wait for a mediator."""
        mr = self._jobs.mrs[job.key]
        self._check_not_rejected(job)
        self._check_not_applied(job)
        if mr.status != "merged" and not self._allowed(job, order):
            how = f"They can with /mr, or `legion mr merge {mr.id}`. Tell them that it is ready; it stays open."
            raise Refusal("CONSENT_REQUIRED", f"Only the user merges into {mr.target}. {how}")
        with self.claim(job):
            if mr.status != "merged":  # or its author, back at work, could put another in its place in the queue
                await self._merge_in_turn(job, order)
                self._check_not_applied(job)
            mediated = job.delivered and job.change not in (job.delivered, job.alone)
            kept = await self._clean_up(job)
        made = "the new commit" if job.squash else "new commits up to"
        how = f"as {made} {job.landing[:7]}" if job.landing else "which had all of it already"
        note = "It conflicted: a mediator resolved that, and a reviewer approved." if mediated else ""
        return " ".join(filter(None, [f"Merged {mr.id} into {mr.target}, {how}.", note, kept]))

    async def apply(self, job: Job) -> str:
        """Puts its change into the user's working files, with no commit. The caller has their consent."""
        mr = self._jobs.mrs[job.key]
        if job.into != ROOT:
            owner = self._jobs.tree.nodes[job.into].id
            raise Refusal("INVALID_PARAMS", f"{mr.id} is a part of the work of {owner}. Apply that, once it is done.")
        self._check_not_rejected(job)
        with self.claim(job):
            await self.targets.settle(job)
            if mr.status == "merged":
                raise Refusal("INVALID_PARAMS", f"The work of {mr.id} is merged already.")
            if mr.status == "applied":
                text = f"{mr.id} has been applied already."
            else:
                await self.targets.apply(job)
                text = f"Applied {mr.id} to your files. Nothing was staged or committed."
            kept = await self._clean_up(job)
        return f"{text} {kept}".strip()

    def _check_not_rejected(self, job: Job) -> None:
        if (mr := self._jobs.mrs[job.key]).status == "rejected":
            raise Refusal("INVALID_PARAMS", f"The merge request of {mr.id} was rejected. `continue` it for a new one.")

    def _check_not_applied(self, job: Job) -> None:
        if (mr := self._jobs.mrs[job.key]).status == "applied":
            raise Refusal("INVALID_PARAMS", f"{mr.id} was applied to the working files. The user commits it with git.")

    def _allowed(self, job: Job, order: Order) -> bool:
        """A gathering node delivers even when it ends not ok, and that is never merged unseen."""
        if job.into != ROOT or (job.change and job.change.commit.id == order.consent):
            return True
        beforehand = self._jobs.supervisor.options.merge or order.beforehand
        return beforehand and bool(job.squash or self._jobs.node(job).ok)

    async def _merge_in_turn(self, job: Job, order: Order) -> None:
        async with self._queues[job.into, job.target]:
            try:
                await self.targets.settle(job)
                rounds = 0
                while self._jobs.mrs[job.key].status not in ACCEPTED:
                    if (rounds := rounds + 1) > ROUNDS:
                        raise Refusal("MERGE_REFUSED", f"The target moved {ROUNDS} times during the merge. Try again.")
                    await self._attempt(job, order)
            except Refusal as refusal:
                mr = self._jobs.mrs[job.key]
                said_already = refusal.code == NEEDS_UNCOMMITTED and mr.needs_uncommitted
                self._jobs.mark(mr, STATUS_AFTER.get(refusal.code, "open"), "" if said_already else refusal.message)
                raise Refusal(refusal.code, self._jobs.masked(refusal.message)) from None
            except asyncio.CancelledError:
                await self.targets.settle(job)
                raise

    async def _attempt(self, job: Job, order: Order) -> None:
        await self.targets.holder(job)  # refuse now rather than after a long verification
        tip = await self._jobs.target_tip(job)
        commit = await self.build(job, tip, order.tries)
        if not self._allowed(job, order):
            name = self._jobs.node(job).id
            again = f"Look at the result with /mr or `legion mr show {name}`, and merge it again."
            raise Refusal("CONSENT_REQUIRED", f"{name} conflicted, and a mediator has resolved it. {again}")
        if job.into == ROOT and commit.tree != tip.tree:
            commit = await self.committing.as_user(job, tip, commit.tree, order.ssh_auth_sock)
        await self.targets.land(job, tip, commit)

    async def build(self, job: Job, tip: Commit, tries: int) -> Commit:
        """A verified commit on `tip` with the change in it."""
        repository = await self._jobs.repository()
        await self._separating.check_combines(job, tip)
        commit = await repository.commit(await self._combine(job, tip, tries), tip.id, job.message)
        await self._verify(job, tip, commit)
        return commit

    async def _combine(self, job: Job, tip: Commit, tries: int) -> str:
        """The tree of `tip` with the change in it. After a conflict, the MR offers the mediator's commit instead."""
        assert job.change
        merged = await (await self._jobs.repository()).merge(tip, job.change.base, job.change.commit)
        if not merged.conflicts:
            return merged.tree
        resolved = await self._helpers.mediate(job, tip, merged, tries)
        self._offers.open(await self._offers.describe(job, Change(tip, resolved)))
        self._helpers.dismiss(job)
        return resolved.tree

    async def _verify(self, job: Job, tip: Commit, commit: Commit) -> None:
        """With its own commands, and those of every MR that the target has gained since it began."""
        repository, mr = await self._jobs.repository(), self._jobs.mrs[job.key]
        owed = [Obligation(one.commands, one.onto, one.commit, one.subfolder) for one in self._jobs.landed_since(job)]
        if job.into == ROOT:
            cut = await repository.find(job.cut or job.base.id) or job.base  # it may have been rewritten, and pruned
            owed = list(dict.fromkeys(owed + await obligations.between(repository, cut.id, tip.id)))

        async def fault_under(owed: list[Obligation]) -> str:
            theirs = (command for obligation in owed for command in obligation.run_from(self._jobs.subfolder(job)))
            commands = tuple(dict.fromkeys([*self._jobs.commands(job), *theirs]))
            return await self._verification.verify(job, commit, commands)

        if (fault := await fault_under(owed)) and job.into == ROOT:
            standing = [one for one in owed if not await obligations.undone(repository, one, tip.id)]
            fault = fault if standing == owed else await fault_under(standing)
        if fault and (missing := await self._separating.missing(job)):
            raise self._separating.refusal(job, missing, fault)
        if fault:
            what = f"Merged with what {mr.target} has now, {mr.id} fails verification, so {mr.target} is untouched."
            raise Refusal("VERIFY_FAILED", f"{what} Reject it with a message to have it fixed.\n{fault}")
        mr.verified = bool(self._jobs.commands(job))

    async def _clean_up(self, job: Job) -> str:
        """Says why the worktree stays, if it does."""
        path = self._jobs.folder / job.name
        helpers = self._helpers.dismiss(job)  # as after a merge that was cut off, and whose conflict has since gone
        if job.state == "gone" or self._jobs.node(job).live:
            return ""
        try:
            await self._jobs.supervisor.closed([self._jobs.node(job), *helpers])
            removed = await self._jobs.retire(job, job.base.tree)
        except (Refusal, OSError) as error:
            return f"{path} could not be removed: {error}"
        why = "it or a child's worktree holds work that is not merged, or its branch is checked out elsewhere"
        return job.kept if removed else f"{path} is kept: {why}."
