"""Takes the merge requests that wait for one target through checks and onto it, as its `Schedule` decides."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct, field

from legion_core.git.landing import Locked
from legion_core.git.repository import Commit, Merged
from legion_core.merging.committing import Committing
from legion_core.merging.helpers import Helpers
from legion_core.merging.jobs import Jobs
from legion_core.merging.offers import Offers
from legion_core.merging.records import Change, Job
from legion_core.merging.schedule import ROUNDS, Schedule, Turn
from legion_core.merging.separating import Separating
from legion_core.merging.stacks import Checked, Stack, StackChecks, Step
from legion_core.merging.targets import Targets
from legion_core.merging.verification import log_of
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ACCEPTED, ROOT


class Ticket(Struct):
    """One MR's place in a train."""

    job: Job
    tries: int  # at mediating a conflict
    ssh_auth_sock: str | None
    check_consent: Callable[[], None]  # refuses, if the MR is no longer what was agreed to
    notes: list[str] = field(default_factory=list)
    error: Exception | None = None  # why it left unmerged


class Parts(Struct, frozen=True):
    """What every train works with."""

    jobs: Jobs
    worktrees: Worktrees
    offers: Offers
    separating: Separating
    helpers: Helpers
    checks: StackChecks
    committing: Committing
    targets: Targets


class Train:
    """A merge train. It tries one batch at a time, in a task of its own, and `_try` is the whole way of a batch."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._jobs = parts.jobs
        self._schedule = Schedule()
        self._tickets: dict[int, Ticket] = {}
        self._left: dict[int, asyncio.Future[None]] = {}
        self._merged: dict[tuple[str, str], Merged] = {}  # by tree and change, as a split batch has the same start
        self._driver: asyncio.Task[None] | None = None
        self._attempt: asyncio.Task[None] | None = None
        self._trying: tuple[int, ...] = ()

    async def ride(self, ticket: Ticket) -> None:
        """Returns once the MR is merged or applied. If cancelled it may be merged, but will not be later."""
        key = ticket.job.key
        left = asyncio.get_running_loop().create_future()
        self._tickets[key] = ticket
        self._left[key] = left
        self._schedule.join(key)
        if self._driver is None or self._driver.done():
            self._driver = self._jobs.supervisor.spawn(self._drive())
            self._driver.add_done_callback(self._halted)
        try:
            await asyncio.shield(left)
        except asyncio.CancelledError:
            await self._withdraw(ticket)
            raise
        if ticket.error:
            raise ticket.error

    async def _withdraw(self, ticket: Ticket) -> None:
        """The others in its batch are tried again without it."""
        attempt = self._attempt if ticket.job.key in self._trying else None
        if ticket.job.key not in self._tickets:
            return
        self._leave(ticket)
        if attempt:
            if not attempt.cancelling():
                attempt.cancel()
            await asyncio.wait([attempt])

    def _leave(self, ticket: Ticket, error: Exception | None = None) -> None:
        key = ticket.job.key
        if self._tickets.get(key) is not ticket:
            return
        if self._jobs.mrs[key].status in ACCEPTED:
            self._schedule.landed(key)
        else:
            self._schedule.leave(key)
            ticket.error = error
        del self._tickets[key]
        left = self._left.pop(key)
        if not left.cancelled():
            left.set_result(None)

    async def _drive(self) -> None:
        driver = asyncio.current_task()
        assert driver
        while turn := self._schedule.next_turn():
            self._trying = turn.keys
            self._attempt = asyncio.create_task(self._take(turn, [self._tickets[key] for key in turn.keys]))
            try:
                await self._attempt
            except asyncio.CancelledError:
                if driver.cancelling():
                    raise
            finally:
                self._trying = ()
        self._merged.clear()

    def _halted(self, driver: asyncio.Task[None]) -> None:
        """As the engine closes."""
        if driver.cancelled():
            for left in self._left.values():
                left.cancel()

    async def _take(self, turn: Turn, tickets: list[Ticket]) -> None:
        try:
            await self._try(turn, tickets)
        except asyncio.CancelledError:
            with suppress(Refusal):  # with the repository out of reach, the next merge settles them
                await self._settle(tickets)
            raise
        except Exception as error:  # it holds for the whole batch, so splitting would not help
            is_paused = isinstance(error, Refusal) and error.code == "PAUSED"  # any other mediator would be, too
            for ticket in list(self._tickets.values()) if is_paused else tickets:
                self._leave(ticket, error)

    async def _try(self, turn: Turn, tickets: list[Ticket]) -> None:
        """Whenever the batch loses a member it ends here, since what remains is another tree."""
        if await self._settle(tickets):
            return
        first = tickets[0].job
        tip = await self._parts.worktrees.target_tip(first)
        await self._parts.targets.holder(first)  # refuse now rather than after a long check
        stack = await self._stack(tickets, tip)
        if stack is None or not await self._check(turn, tickets, stack):
            return
        if commits := await self._commit(tickets, stack):
            await self._land(turn, tickets, tip, commits)

    async def _settle(self, tickets: list[Ticket]) -> bool:
        """Lets go of those that have landed, seen or unseen. Returns whether there were any."""
        for ticket in tickets:
            await self._parts.targets.settle(ticket.job)
        landed = [ticket for ticket in tickets if self._jobs.mrs[ticket.job.key].status in ACCEPTED]
        for ticket in landed:
            self._leave(ticket)
        return bool(landed)

    async def _stack(self, tickets: list[Ticket], tip: Commit) -> Stack | None:
        stack = Stack(tip, [])
        for ticket in tickets:
            try:
                await self._parts.separating.check_combines(ticket.job, tip)
                merged = await self._merge(ticket.job, Commit(tip.id, stack.tree))
            except Refusal as refusal:
                self._leave(ticket, refusal)
                continue
            if not merged.conflicts:
                stack.steps.append(Step(ticket.job, stack.tree, merged.tree))
            elif len(tickets) == 1:
                stack.steps.append(Step(ticket.job, tip.tree, await self._mediate(ticket, tip, merged)))
            else:
                self._schedule.conflicted(ticket.job.key)
        return stack if len(stack.steps) == len(tickets) else None

    async def _merge(self, job: Job, onto: Commit) -> Merged:
        assert job.change
        key = (onto.tree, job.change.commit.id)
        if key not in self._merged:
            self._merged[key] = await (await self._jobs.repository()).merge(onto, job.change.base, job.change.commit)
        return self._merged[key]

    async def _mediate(self, ticket: Ticket, tip: Commit, merged: Merged) -> str:
        """From now on the MR offers the mediator's commit, with that commit's own grade. Returns its tree."""
        offers = self._parts.offers
        resolved = await self._parts.helpers.mediate(ticket.job, tip, merged, ticket.tries)
        offers.open(await offers.describe(ticket.job, Change(tip, resolved)))
        self._parts.helpers.dismiss(ticket.job)
        return resolved.tree

    async def _check(self, turn: Turn, tickets: list[Ticket], stack: Stack) -> bool:
        """Whether all of them may land."""
        if await self._parts.checks.brings_checks(stack):
            self._schedule.failed(turn.keys)  # which splits it, and blames nobody
            return False
        checked = await self._parts.checks.run(stack, retry=turn.retry)
        if checked.fault or self._hides_a_culprit(turn, checked):
            if self._schedule.failed(turn.keys) is not None:
                self._leave(tickets[0], await self._blame(tickets[0].job, checked))
            return False
        await self._parts.checks.record(stack, checked)
        for ticket in tickets:
            ticket.notes = list(dict.fromkeys([*ticket.notes, *checked.notes]))
            try:
                ticket.check_consent()
            except Refusal as refusal:
                self._leave(ticket, refusal)
        return not any(ticket.error for ticket in tickets)

    def _hides_a_culprit(self, turn: Turn, checked: Checked) -> bool:
        """One member may be why a check gives no answer, and must not lower the grades of the others. Or it may break
        again a test that another mends, which then looks like an old failure."""
        if len(turn.keys) == 1:
            return False
        excused = {test for finding in checked.findings for test in finding.already_failing}
        grades = [self._jobs.all[key].evidence for key in turn.keys]
        if any(evidence and not excused.isdisjoint(evidence.noticing) for evidence in grades):
            return True
        if checked.unanswered is None or checked.unanswered.state == "fails-on-base":
            return False
        return any(self._jobs.mrs[key].evidence != "unchecked" for key in turn.keys)

    async def _blame(self, job: Job, checked: Checked) -> Refusal:
        job.log = log_of(checked.findings)
        self._jobs.ledger.save(job)
        if missing := await self._parts.separating.missing(job):
            return self._parts.separating.refusal(job, missing, checked.fault)
        mr = self._jobs.mrs[job.key]
        what = f"Merged with what {mr.target} has now, {mr.id} fails verification, so it has not landed."
        return Refusal("VERIFY_FAILED", f"{what} Reject it with a message to have it fixed.", checked.fault)

    async def _commit(self, tickets: list[Ticket], stack: Stack) -> list[Commit]:
        """Where the target would stand after each, or nothing if one cannot be committed."""
        repository = await self._jobs.repository()
        committing = self._parts.committing
        is_users = tickets[0].job.into == ROOT
        agents = {ticket.ssh_auth_sock for ticket in tickets if is_users}
        committers = {agent: await committing.committer(agent) for agent in agents}
        commit = stack.onto
        commits = []
        for ticket, step in zip(tickets, stack.steps, strict=True):
            try:
                if step.after != step.before and is_users:
                    commit = await committing.as_user(step.job, commit, step.after, committers[ticket.ssh_auth_sock])
                elif step.after != step.before:
                    commit = await repository.commit(step.after, commit.id, step.job.message)
            except Refusal as refusal:
                self._schedule.failed((step.job.key,))
                self._leave(ticket, refusal)
                return []
            commits.append(commit)
        return commits

    async def _land(self, turn: Turn, tickets: list[Ticket], tip: Commit, commits: list[Commit]) -> None:
        targets = self._parts.targets
        holder = await targets.holder(tickets[0].job)
        try:
            await targets.land(holder, tip, [ticket.job for ticket in tickets], commits)
        except Locked:
            raise
        except Refusal as refusal:  # a file of the user's is in the way of some, perhaps not of all
            if not await self._settle(tickets) and self._schedule.failed(turn.keys) is not None:
                self._leave(tickets[0], refusal)
            return
        if not await self._settle(tickets):
            moved = Refusal("MERGE_REFUSED", f"The target moved {ROUNDS} times during the merge. Try again.")
            for key in self._schedule.moved(turn.keys):
                self._leave(self._tickets[key], moved)
