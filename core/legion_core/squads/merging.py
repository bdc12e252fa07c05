"""The merge queue: one MR at a time for each target, and only ever a verified tree."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from legion_core.git import reading
from legion_core.git.landing import Committer, fast_forward, holder_of
from legion_core.git.program import Git
from legion_core.git.repository import Commit
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, MergeRequest, MrStatus
from legion_core.squads import obligations
from legion_core.squads.delivery import Delivery
from legion_core.squads.helpers import Helpers
from legion_core.squads.jobs import Jobs, terms
from legion_core.squads.obligations import Obligation
from legion_core.squads.records import Change, Job, Landed
from legion_core.squads.verification import Verification

ROUNDS = 10  # of starting again because the target moved
STATUS_AFTER: dict[str, MrStatus] = {"CONFLICT": "conflict", "VERIFY_FAILED": "failed", "COMMIT_FAILED": "failed"}


class Order(Struct, frozen=True, kw_only=True):
    """How to merge one MR."""

    consent: bool = False  # the user's, to the MR's present commit
    beforehand: bool = False  # the user's, as with `--merge`: also to what a mediator makes of it
    subject: str | None = None  # in place of its message's first line
    tries: int = 2  # at mediating a conflict
    ssh_auth_sock: str | None = None


class Merging:
    def __init__(self, jobs: Jobs, delivery: Delivery, verification: Verification, helpers: Helpers) -> None:
        self._jobs, self._delivery, self._verification, self._helpers = jobs, delivery, verification, helpers
        self._supervisor, self._ledger = jobs.supervisor, jobs.ledger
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

    async def merge(self, job: Job, order: Order) -> str:
        """Refuses with CONFLICT, VERIFY_FAILED or COMMIT_FAILED, which the MR's status then says too; after any other
        refusal it is open. A node that calls this must be blocked first, since the queue may wait for a mediator."""
        mr = self._jobs.mrs[job.key]
        if mr.status == "rejected":
            raise Refusal("INVALID_PARAMS", f"The merge request of {mr.id} was rejected. `continue` it for a new one.")
        if mr.status != "merged" and not (order.consent or self._allowed(job, order)):
            how = f"They can with /mr, or `legion mr merge {mr.id}`. Tell them that it is ready; it stays open."
            raise Refusal("CONSENT_REQUIRED", f"Only the user merges into {mr.target}. {how}")
        with self.claim(job):
            if mr.status != "merged":  # or its author, back at work, could put another in its place in the queue
                await self._merge_in_turn(job, order)
            kept = await self.clean_up(job)
        landed = f", as the new commit {job.landing[:7]}" if job.landing else ""
        return f"Merged {mr.id} into {mr.target}{landed}. {kept}".strip()

    def _allowed(self, job: Job, order: Order) -> bool:
        """Whether it may merge unseen. A gathering node delivers even when it ends not ok, and then it may not."""
        beforehand = self._supervisor.options.merge or order.beforehand
        return job.into != ROOT or (beforehand and bool(job.squash or self._jobs.node(job).ok))

    async def _merge_in_turn(self, job: Job, order: Order) -> None:
        async with self._queues[job.into, job.target]:
            try:
                await self.settle(job)
                await self._merge(job, order)
            except Refusal as refusal:
                mr = self._jobs.mrs[job.key]
                self._jobs.mark(mr, STATUS_AFTER.get(refusal.code, "open"), refusal.message)
                raise Refusal(refusal.code, mr.detail) from None
            except asyncio.CancelledError:
                await self.settle(job)
                raise

    async def _merge(self, job: Job, order: Order) -> None:
        repository, offered = await self._jobs.repository(), job.change
        for _ in range(ROUNDS):
            if self._jobs.mrs[job.key].status == "merged":
                return
            await self._holder(job)  # refuse now rather than after a long verification
            tip, change = await self._jobs.target_tip(job), job.change
            assert change
            merged = await repository.merge(tip, change.base, change.commit)
            if merged.conflicts:
                resolved = await self._helpers.mediate(job, tip, merged, order.tries)
                self._delivery.open(await self._delivery.describe(job, Change(tip, resolved)))
                continue
            commit = await repository.commit(merged.tree, tip.id, _with_subject(job.message, order.subject))
            await self._verify(job, tip, commit)
            mr = self._jobs.mrs[job.key]
            if change is not offered and not self._allowed(job, order):
                again = "That is not what was agreed to, so look at it and merge it again."
                raise Refusal("CONSENT_REQUIRED", f"{mr.id} conflicted, and a mediator has resolved it. {again}")
            if commit.tree == tip.tree:  # the target has all of it already
                job.landing, job.landing_on = None, ""
                self._record_landing(job, mr)
                return
            if job.into == ROOT:
                commit = await self.commit_as_user(job, tip, commit.tree, order)
            await self._land(job, mr, tip, commit)
        if self._jobs.mrs[job.key].status != "merged":
            raise Refusal("MERGE_REFUSED", f"The target moved {ROUNDS} times during the merge. Try again.")

    async def _verify(self, job: Job, tip: Commit, commit: Commit) -> None:
        repository, mr = await self._jobs.repository(), self._jobs.mrs[job.key]
        owed = [Obligation(landed.commands, landed.onto, landed.commit) for landed in self._jobs.landed_since(job)]
        if job.into == ROOT:
            cut = await repository.find(job.cut or job.base.id) or job.base  # it may have been rewritten, and pruned
            owed = list(dict.fromkeys(owed + await obligations.between(repository, cut.id, tip.id)))

        async def fault_under(owed: list[Obligation]) -> str:
            theirs = (command for obligation in owed for command in obligation.commands)
            commands = tuple(dict.fromkeys([*self._jobs.commands(job), *theirs]))
            return await self._verification.verify(job, commit, commands)

        if (fault := await fault_under(owed)) and job.into == ROOT:
            standing = [one for one in owed if not await obligations.undone(repository, one, tip.id)]
            fault = fault if standing == owed else await fault_under(standing)
        if fault:
            what = f"Merged with what {mr.target} has now, {mr.id} fails verification, so {mr.target} is untouched."
            raise Refusal("VERIFY_FAILED", f"{what} Reject it with a message to have it fixed.\n{fault}")
        mr.verified = bool(self._jobs.commands(job))

    async def _holder(self, job: Job) -> Git | None:
        """The checkout whose files move with the target."""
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
        return (await self._jobs.ready(target)).git

    async def commit_as_user(self, job: Job, onto: Commit, tree: str, order: Order) -> Commit:
        """The commit, or for a gathering node the commits, that take `onto` to `tree`."""
        repository = await self._jobs.repository()
        seconds = self._supervisor.config.settings.subagents.legion.verify_command_timeout_ms / 1000
        committer = await Committer.of(repository, order.ssh_auth_sock, seconds)
        steps = (
            [(tree, _with_subject(job.message, order.subject))] if job.squash else await self._replay(job, onto, tree)
        )
        checkout = await self._jobs.worktree(job, "verify")
        for step, message in steps:
            if committer.hooks:
                await self._verification.checkout(job, await repository.commit(step, onto.id, message))
            onto = await committer.commit(step, onto.id, message, checkout)
        return onto

    async def _replay(self, job: Job, onto: Commit, tree: str) -> list[tuple[str, str]]:
        """Each gathered commit's tree and message. From the first that conflicts on, they become one."""
        assert job.delivered
        repository, base = await self._jobs.repository(), job.delivered.base
        entries, steps = await reading.log(repository, base.id, job.delivered.commit.id), []
        while len(entries) > 1 and not (merged := await repository.merge(onto, base, entries[0].commit)).conflicts:
            entry = entries.pop(0)
            steps.append((merged.tree, entry.message))
            onto, base = Commit(onto.id, merged.tree), entry.commit
        return [*steps, (tree, "\n".join(entry.message for entry in entries))]

    async def _land(self, job: Job, mr: MergeRequest, tip: Commit, commit: Commit) -> None:
        repository = await self._jobs.repository()
        if job.into == ROOT:
            commands = tuple(map(self._jobs.masked, self._jobs.commands(job)))
            await obligations.share(Obligation(commands, tip.id, commit.id))
        holder = await self._holder(job)
        job.landing, job.landing_on = commit.id, tip.id
        self._ledger.save(job)
        self._jobs.mark(mr, "merging")
        await self._ledger.flush()
        target = self._jobs.all.get(job.into)
        async with (await self._jobs.worktree(target)).lock if target else repository.alone():
            moved = await fast_forward(repository, holder, job.target, tip.id, commit.id)
        if moved:
            self._record_landing(job, mr)
        else:
            await self.settle(job)

    async def settle(self, job: Job) -> None:
        """After a fast-forward whose end was not seen: merged if the target has the commit, and otherwise open."""
        mr = self._jobs.mrs[job.key]
        if job.landing is None or mr.status in ("merged", "rejected"):
            return
        repository = await self._jobs.repository()
        tip = await repository.tip(job.target)
        if tip and await repository.contains(tip.id, job.landing):
            self._record_landing(job, mr)
        elif mr.status == "merging":
            self._jobs.mark(mr, "open")

    def _record_landing(self, job: Job, mr: MergeRequest) -> None:
        commands, number = self._jobs.commands(job), len(self._jobs.landed)
        self._jobs.landed.append(
            Landed(
                key=number,
                into=job.into,
                target=job.target,
                commands=commands,
                terms=terms(job),
                onto=job.landing_on,
                commit=job.landing or "",
            )
        )
        assert job.delivered
        job.base = job.delivered.commit  # should its worktree stay, only what it adds from now on is new
        self._ledger.save(self._jobs.landed[-1])
        self._ledger.save(job)
        self._jobs.mark(mr, "merged")

    async def clean_up(self, job: Job) -> str:
        """After a merge. Says why the worktree stays, if it does."""
        path = self._jobs.folder / job.name
        if job.state == "gone" or self._jobs.node(job).live:
            return ""
        try:
            await self._supervisor.closed([self._jobs.node(job)])
            removed = await self._jobs.retire(job, job.base.tree)
        except (Refusal, OSError) as error:
            return f"{path} could not be removed: {error}"
        return "" if removed else f"{path} is kept, since it or a child's worktree holds work that is not merged."


def _with_subject(message: str, subject: str | None) -> str:
    return f"{subject}\n\n{message}" if subject else message
