"""What a plan's node does in place of calling a model: it starts each task that is ready, until none is."""

import asyncio
import time
from functools import partial
from itertools import islice

from legion_core.board import schedule
from legion_core.board.drafting import Drafting, Plan
from legion_core.board.reconcile import CONTEXT, Reconciler
from legion_core.board.tasks import UNDER_WAY, Tasks
from legion_core.git import reading
from legion_core.git.repository import Commit
from legion_core.merging.jobs import binding
from legion_core.merging.records import Job, Rules, Verdict
from legion_core.protocol.board import DONE, TASK_ENDS, Task
from legion_core.protocol.describe import plural, title_of
from legion_core.protocol.describe_task import assignment, listing, tally, waits_for
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import SENT_BACK
from legion_core.squads.commit_messages import WIDTH
from legion_core.squads.pipeline import Pipeline
from legion_core.supervisor.node_context import NodeContext
from legion_core.supervisor.supervisor import Outcome


class Dispatcher:
    """A Driver, made anew for each run of the plan's node."""

    pid: int | None = None
    outcome: Outcome  # its own, once it has had a turn
    is_cancelled = False  # by the user, before dispatch, which is no failure

    def __init__(self, context: NodeContext, plan: Plan, tasks: Tasks, pipeline: Pipeline) -> None:
        self._context = context
        self._plan = plan
        self._tasks = tasks
        self._jobs = pipeline.jobs
        self._pipeline = pipeline
        self._supervisor = context.supervisor
        self._node = context.node
        self._reconciler = Reconciler(pipeline, plan, tasks)
        self.flights: dict[str, asyncio.Task[None]] = {}  # by task id
        self._ranked: tuple[int, list[Task]] = -1, []

    async def turn(self) -> None:
        self._supervisor.block(self._node)
        if not self._plan.dispatched and not await self._draft():
            return
        self._supervisor.gateway.on_throttle.append(self._throttle)
        try:
            await self._dispatch()
        finally:
            self._supervisor.gateway.on_throttle.remove(self._throttle)
        await self._deliver()

    async def _draft(self) -> bool:
        """False if its turn is over, with no task on the board."""
        checks = await self._pipeline.verification.project_checks(self._jobs.all[self._plan.key])
        try:
            await Drafting(self._plan, self._tasks).settle(checks)
        except Refusal as refusal:
            self._read_letters()  # one that is left unread would give it another turn
            if refusal.code == "CANCELLED":
                self.is_cancelled = True
                self._supervisor.spawn(self._supervisor.stop([self._node], refusal.message))
                await asyncio.Future()  # the stop ends this turn
            self._say(refusal.message, False, refusal.message)
        return self._plan.dispatched

    async def close(self, *, force: bool = False) -> None:
        """Its agents are nodes, which the supervisor ends."""

    def halt(self) -> None:
        """At once, so that no task takes the plan's stop for its own worker's."""
        for flight in self.flights.values():
            flight.cancel()

    def _read_letters(self) -> None:
        """It has no model to read why its work was sent back, so that becomes one more task."""
        for letter in self._supervisor.inboxes.take(self._node, lambda letter: True):
            if letter.kind == "steer":
                words = letter.text.removeprefix(letter.envelope.heading if letter.envelope else "")
                try:
                    self._tasks.create({"spec": words}, self._plan.key)
                except Refusal as refusal:
                    self._supervisor.warn(f'{self._node.name} did not take "{title_of(words)}". {refusal.message}')

    async def _dispatch(self) -> None:
        async with asyncio.TaskGroup() as group:

            def idle() -> bool:
                self._read_letters()
                for task in self._due():
                    if task.status == "pending":
                        self._reconciler.take_up(task)
                    self.flights[task.key] = flight = group.create_task(self._reconciler.carry(task))
                    flight.add_done_callback(lambda _, key=task.key: self._landed(key))  # type: ignore[misc]
                self._context.show(tally(self._mine()))
                return not self.flights

            def is_over(throttled_until: float) -> bool:
                return idle() or self._plan.throttled_until != throttled_until

            while not idle():
                until = self._plan.throttled_until
                seconds = until - time.time() if until > time.time() else None
                await self._supervisor.tree.until_within(seconds, partial(is_over, until), self._plan.key)

    def _landed(self, key: str) -> None:
        del self.flights[key]
        self._supervisor.tree.ring(self._plan.key)

    def _mine(self) -> list[Task]:
        """The longest remaining path first."""
        if self._ranked[0] != self._tasks.edits:
            tasks = {task.key: task for task in self._tasks.of_plan(self._plan.key)}
            left = schedule.remaining(tasks)
            self._ranked = self._tasks.edits, sorted(tasks.values(), key=lambda task: -left[task.key])
        return self._ranked[1]

    def _due(self) -> list[Task]:
        """Those that were under way when it last ran, and as many more as there is room for."""
        mine = self._mine()
        finished = sum(task.status in TASK_ENDS for task in mine)
        under_way = [t for t in mine if t.status in UNDER_WAY]
        is_throttled = time.time() < self._plan.throttled_until
        room = schedule.cap(self._plan.settings.swarm, finished, is_throttled) - len(under_way)
        ready = (task for task in mine if task.status == "pending" and not waits_for(task, self._tasks.all))
        return [task for task in (*under_way, *islice(ready, max(0, room))) if task.key not in self.flights]

    def _throttle(self, provider: str) -> None:
        if time.time() >= self._plan.throttled_until:
            what = f"{self._node.name} runs half as many tasks at once for {schedule.THROTTLE_SECONDS // 60} minutes"
            self._supervisor.warn(f"{provider} is limiting requests, so {what}.")
        self._plan.throttled_until = time.time() + schedule.THROTTLE_SECONDS
        self._supervisor.ledger.save(self._plan)
        self._supervisor.tree.ring(self._plan.key)

    async def _deliver(self) -> None:
        """Its last word. The pipeline then verifies its branch, and opens the merge request."""
        job = self._jobs.all[self._plan.key]
        for other in [other for other in self._jobs.all.values() if other.into == job.key]:
            await self._reconciler.put_away(other, "Its task ended without it.")
        tip = await self._pipeline.worktrees.latest(job)
        tasks = self._tasks.of_plan(self._plan.key)
        merged = [mr for mr in self._jobs.mrs.values() if mr.into == job.key and mr.status == "merged"]
        if merged and all(mr.reviewed for mr in merged) and await self._holds_only_tasks(job, tip):
            job.verdicts[binding(job, tip.tree)] = self._joint_verdict([self._jobs.all[mr.key] for mr in merged])
        specs = "\n\n".join(assignment(task) for task in tasks if task.status in DONE)
        job.rules = Rules(task=self._jobs.masked(specs[:CONTEXT]))  # for a reviewer who must rule on changed tests
        job.unfinished = tuple(f"{task.key} ({task.status}): {task.title}" for task in tasks if task.status not in DONE)
        self._supervisor.ledger.save(job)
        landed = {mr.key for mr in merged}  # a task that the user accepted has none of its work here
        ran = (task for task in tasks if task.status == "no_changes" or task.node in landed)
        commands = dict.fromkeys(command for task in ran for command in self._reconciler.commands(task))
        self._supervisor.tree.set_verify(self._context.node, tuple(commands))
        done = all(task.status in DONE for task in tasks)
        held = [task for task in tasks if task.status in DONE] or tasks
        title = _title_for(held) if self._plan.changes else self._node.task  # the goal may no longer be true
        if (offered := self._jobs.mrs.get(job.key)) and offered.detail == SENT_BACK:
            title = offered.title  # what its review asked for is no new goal
        self._say(f"{title}\n\n{listing(tasks, self._tasks.all)}", done, tally(tasks))

    async def _holds_only_tasks(self, job: Job, tip: Commit) -> bool:
        """No reviewer has seen what the user edited or dropped."""
        landings = {landed.commit for landed in self._jobs.landed if landed.into == job.key}
        entries = await reading.log(await self._jobs.repository(), job.base.id, tip.id)
        return all(entry.commit.id in landings for entry in entries)

    def _joint_verdict(self, merged: list[Job]) -> Verdict:
        """What each task's reviewer said, and the changed tests that they ruled on."""
        findings = []
        ruled_on: list[str] = []
        for job in merged:
            if job.delivered and (verdict := job.verdicts.get(binding(job, job.delivered.commit.tree))):
                findings.append(f"On {self._jobs.node(job).name}: {verdict.in_full}")
                ruled_on += verdict.ruled_on
        reason = "Each task had a review of its own."
        return Verdict(True, reason, self._node.id, "\n\n".join(findings), tuple(ruled_on))

    def has_more(self) -> bool:
        """Whether a task was put back while it was delivering."""
        return self._plan.dispatched and bool(self._due())

    def _say(self, words: str, ok: bool, reason: str) -> None:
        self.outcome = Outcome(ok, reason, words)
        self._context.answer(self.outcome)


def _title_for(tasks: list[Task]) -> str:
    whole = "; ".join(task.title for task in tasks)
    if len(whole) <= WIDTH or len(tasks) == 1:
        return whole
    return f"{tasks[0].title}, and {plural(len(tasks) - 1, 'more task')}"
