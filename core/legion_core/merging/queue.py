"""The merge queue's door: who may merge what, and what they are told. Each target has a `Train` that does the rest."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy

from msgspec import Struct

from legion_core.merging.committing import Committing
from legion_core.merging.helpers import Helpers
from legion_core.merging.jobs import Jobs, binding
from legion_core.merging.offers import Offers, evidence_for
from legion_core.merging.records import Job
from legion_core.merging.reviews import approves
from legion_core.merging.separating import NEEDS_UNCOMMITTED, Separating
from legion_core.merging.stacks import StackChecks
from legion_core.merging.targets import Targets
from legion_core.merging.train import Parts, Ticket, Train
from legion_core.merging.verification import Verification
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, MergeRequest, MrStatus

CLEAN_UPS = 4  # at once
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
    """Merges and applies merge requests. Merges that are asked for together, or during another, go as one batch."""

    def __init__(
        self, jobs: Jobs, worktrees: Worktrees, offers: Offers, verification: Verification, helpers: Helpers
    ) -> None:
        self._jobs = jobs
        self.worktrees = worktrees
        self.helpers = helpers
        self.offers = offers
        self.verification = verification
        self.targets = Targets(jobs, worktrees)
        self.committing = Committing(jobs, verification)
        self.checks = StackChecks(jobs, verification)
        self.separating = Separating(jobs, verification)
        parts = Parts(jobs, worktrees, offers, self.separating, helpers, self.checks, self.committing, self.targets)
        self._trains: defaultdict[tuple[int, str | None], Train] = defaultdict(lambda: Train(parts))
        self._busy: set[int] = set()
        self._cleaning = asyncio.Semaphore(CLEAN_UPS)

    def check_idle(self, job: Job) -> None:
        if job.key in self._busy:
            raise Refusal("MR_BUSY", f"The work of {self._jobs.node(job).id} is being checked, merged or published.")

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
        async with asyncio.TaskGroup() as group:
            merges = [group.create_task(self._result(job, order)) for job, order in orders]
        return [merge.result() for merge in merges]

    async def _result(self, job: Job, order: Order) -> MergeResult:
        try:
            return MergeResult(job, await self.merge(job, order))
        except Refusal as refusal:
            return MergeResult(job, f"{self._jobs.mrs[job.key].id} is not merged. {refusal}", refusal)

    async def merge(self, job: Job, order: Order) -> str:
        """Refuses with CONFLICT, VERIFY_FAILED or COMMIT_FAILED, which the MR's status then says too; after any other
        refusal it is open. A node that calls this must be blocked first, since the queue may wait for a mediator."""
        mr = self._jobs.mrs[job.key]
        self._check_not_rejected(job)
        self._check_not_applied(job)
        if mr.status != "merged" and not self._allowed(job, order):
            how = f"They can with /mr, or `legion mr merge {mr.id}`. Tell them that it is ready; it stays open."
            raise Refusal("CONSENT_REQUIRED", f"Only the user merges into {mr.target}. {how}")
        notes = []
        with self.claim(job):
            if mr.status != "merged":  # or its author, back at work, could put another in its place in the queue
                notes = await self._merge_in_turn(job, order)
                self._check_not_applied(job)
            mediated = _is_mediated(job)
            kept = await self._clean_up(job)
        made = "the new commit" if job.squash else "new commits up to"
        how = f"as {made} {job.landing[:7]}" if job.landing else "which had all of it already"
        note = "It conflicted: a mediator resolved that, and a reviewer approved." if mediated else ""
        return " ".join(filter(None, [f"Merged {mr.id} into {mr.target}, {how}.", note, *notes, kept]))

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

    async def _merge_in_turn(self, job: Job, order: Order) -> list[str]:
        """Returns the notes on its checks."""
        before = copy(self._jobs.mrs[job.key])
        ticket = Ticket(job, order.tries, order.ssh_auth_sock, lambda: self._check_still_agreed(job, order, before))
        try:
            await self._trains[job.into, job.target].ride(ticket)
        except Refusal as refusal:
            mr = self._jobs.mrs[job.key]
            said_already = refusal.code == NEEDS_UNCOMMITTED and mr.needs_uncommitted
            self._jobs.mark(mr, STATUS_AFTER.get(refusal.code, "open"), "" if said_already else refusal.message)
            raise Refusal(refusal.code, self._jobs.masked(refusal.message)) from None
        if _is_lowered(before, mr := self._jobs.mrs[job.key]):
            ticket.notes.append(f"It is now {mr.evidence}: {mr.evidence_sentence}.")
        return [self._jobs.masked(note) for note in ticket.notes]

    def _check_still_agreed(self, job: Job, order: Order, before: MergeRequest) -> None:
        """A mediation gives it another commit, and a target that has moved may lower its grade."""
        mr = self._jobs.mrs[job.key]
        is_lowered = _is_lowered(before, mr)
        if mr.commit == order.consent:
            is_agreed = not is_lowered
        else:
            is_agreed = self._allowed(job, order) and _may_land_unseen(job, mr)
        if is_agreed or job.into != ROOT:
            return
        what = f"{mr.id} is {'now ' if is_lowered else ''}{mr.evidence}: {mr.evidence_sentence}."
        if _is_mediated(job):
            what = f"{mr.id} conflicted, and a mediator has resolved it. {what if is_lowered else ''}".strip()
        again = f"Look at the result with /mr or `legion mr show {mr.id}`, and merge it again."
        raise Refusal("CONSENT_REQUIRED", f"{what} {again}")

    async def _clean_up(self, job: Job) -> str:
        """Says why the worktree stays, if it does."""
        path = self._jobs.folder / job.name
        helpers = self.helpers.dismiss(job)  # as after a merge that was cut off, and whose conflict has since gone
        if job.state == "gone" or self._jobs.node(job).live:
            return ""
        try:
            await self._jobs.supervisor.closed([self._jobs.node(job), *helpers])
            async with self._cleaning:
                removed = await self.worktrees.retire(job, job.base.tree)
        except (Refusal, OSError) as error:
            return f"{path} could not be removed: {error}"
        why = "it or a child's worktree holds work that is not merged, or its branch is checked out elsewhere"
        return job.kept if removed else f"{path} is kept: {why}."


def _is_lowered(before: MergeRequest, now: MergeRequest) -> bool:
    if now.verified or now.evidence == before.evidence:
        return False
    return before.verified or now.evidence != "untested"


def _is_mediated(job: Job) -> bool:
    return job.delivered is not None and job.change not in (job.delivered, job.alone)


def _may_land_unseen(job: Job, mr: MergeRequest) -> bool:
    """With the grade that it has at the last moment, which `clear_to_land` could not know."""
    assert job.change
    if mr.evidence == "tests-changed":
        return approves(job.verdicts.get(binding(job, job.change.commit.tree)), evidence_for(job, job.change))
    return mr.evidence != "unchecked"
