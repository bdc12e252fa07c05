"""One task of a plan: its worker is launched, takes the same way to an MR as any other, and that MR is merged.

Each step is chosen from the records alone, so it goes on from wherever a stop, a pause or a crash left it.
"""

from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from legion_core.agent.prompt import join
from legion_core.board.drafting import Plan
from legion_core.board.schedule import route
from legion_core.board.tasks import UNDER_WAY, Tasks
from legion_core.merging.jobs import PENDING, binding
from legion_core.merging.queue import Order
from legion_core.merging.records import Job, Rules
from legion_core.protocol.board import Task
from legion_core.protocol.describe_task import assignment
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node
from legion_core.squads.pipeline import Pipeline
from legion_core.squads.vetting import REPORT_AGAIN
from legion_core.supervisor.launch import NAME, RESERVED, memory_shortage
from legion_core.supervisor.results import outcome_of
from legion_core.supervisor.supervisor import Launch, Outcome
from legion_core.supervisor.tree import ANY

CONTEXT = 20_000  # characters of the plan's own text that each worker is given
ALONE = "Other agents do the plan's other tasks, so do only this one."
LOG = 6000  # characters from the end of a refusal, where the failure is
SIBLINGS = 30  # other tasks that a worker is told of
REVIEW_FIRST = "Your work is to be reviewed before it merges. Give your whole report again, with your verdict."
BREAKS = "Merged with the work of the plan's other tasks, it fails verification:"


class Reconciler:
    """Carries a plan's tasks to their ends."""

    def __init__(self, pipeline: Pipeline, plan: Plan, tasks: Tasks) -> None:
        self._pipeline = pipeline
        self._plan = plan
        self._tasks = tasks
        self._jobs = pipeline.jobs
        self._supervisor = pipeline.jobs.supervisor
        self._tree = self._supervisor.tree
        self._node = self._tree.nodes[plan.key]

    def commands(self, task: Task) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._plan.flags.verify, *task.verify)))

    def take_up(self, task: Task) -> None:
        """Starts a pending task. A worker that had begun it goes on, unless its work only awaits review or merging."""
        if not task.node:
            self._tasks.mark(task, "in_progress")
            return
        worker = self._tree.nodes[task.node]
        earlier = task.reason
        self._tasks.give(task, worker)
        mr = self._jobs.mrs.get(worker.key)
        if worker.live or (mr and mr.status in (*PENDING, "merged")):
            return
        self._tree.set_verify(worker, self.commands(task))
        try:
            self._supervisor.assign(worker, f"Take up your task again. It had ended: {earlier}", self._node)
        except Refusal:
            task.node = None  # it was shut down, so another starts afresh
            return
        # What it lacked may have merged since. But a second catch-up would hide the first one's markers.
        job = self._jobs.all[worker.key]
        job.behind = job.behind or not job.conflicts
        self._supervisor.ledger.save(job)

    async def carry(self, task: Task) -> None:
        """Until it has ended."""
        try:
            if task.node is None:
                await self._launch(task)
            self.set_rules(task)
            while task.status in UNDER_WAY:
                await self._step(task)
        except Refusal as refusal:
            if refusal.code == "PAUSED":
                return  # with its plan, which takes it up again
            self._tasks.mark(task, "failed", refusal.message)
        if task.node:
            await self.put_away(self._jobs.all[task.node], task.reason)

    async def put_away(self, job: Job, why: str) -> None:
        """A task that ended unmerged keeps its worktree if there is work in it, and has no open merge request."""
        worker = self._jobs.node(job)
        mr = self._jobs.mrs.get(job.key)
        if worker.live or job.state == "gone":
            return
        with suppress(Refusal, OSError), self._pipeline.merging.claim(job):
            if mr and mr.status in PENDING:
                self._pipeline.requests.withdraw(job, why)
            await self._supervisor.closed([worker])
            await self._pipeline.worktrees.retire(job, job.base.tree)

    async def _launch(self, task: Task) -> None:
        supervisor = self._supervisor
        settings = self._plan.settings
        role = self._tasks.role_for(task)
        cluster = bool(supervisor.config.settings.subagents.cluster.address)
        short = cluster and memory_shortage(supervisor.config) is not None
        task.where, task.why_there = route(task, settings.dispatch, cluster, short)
        if role.spawn_mode == "cluster":
            task.where = "cluster"
            task.why_there = f"the role {role.name} runs there"
        limits = filter(None, [role.timeout, 60 * settings.budget.worker_timeout_minutes])
        mode = "cluster" if task.where == "cluster" else role.spawn_mode
        name = task.key.lower()
        usable = NAME.fullmatch(name) and name not in (*RESERVED, *self._tree.children[self._plan.key])
        launch = Launch(
            role=replace(role, spawn_mode=mode, timeout=min(limits, default=None)),
            task=f"{self._opening(task)}\n\n{ALONE}",
            name=name if usable else None,
            teammate=False,
            worktree=True,
            verify=self.commands(task),
            silent=True,
        )
        ((worker, _),) = await supervisor.launch(self._node, [launch])
        self._tasks.give(task, worker)
        job = self._jobs.all[worker.key]
        job.goal = join(task.spec, task.acceptance)[:CONTEXT]  # for a mediator, and a commit with no other body
        supervisor.ledger.save(job)

    def _opening(self, task: Task) -> str:
        whole = self._plan.goal or (self._plan.outline.context if self._plan.outline else "")
        changes = [f"The user then changed the plan: {words[:CONTEXT]}" for words in self._plan.changes]
        others = (other for other in self._tasks.of_plan(self._plan.key) if other is not task)
        titles = [f"{other.key}: {other.title}" for other in islice(others, SIBLINGS)]
        heading = "Its other tasks:" if titles else ""
        plan = "\n".join(filter(None, [whole[:CONTEXT], *changes, heading, *titles]))
        if not plan:
            return assignment(task)
        return f"{assignment(task)}\n\nIt is one part of this plan:\n<plan>\n{plan}\n</plan>"

    def set_rules(self, task: Task) -> None:
        """Before each run of its worker, since `-c` can change the plan's settings, and a task outlasts a run."""
        assert task.node
        job = self._jobs.all[task.node]
        review = self._plan.settings.review
        limit = review.max_review_redispatches
        if not self._tree.nodes[task.node].phase:  # a squad has its own
            job.rules = Rules(review=review.enabled, max_reworks=limit, appeals=True, task=self._opening(task))
            job.reworks = task.rounds
            self._supervisor.ledger.save(job)

    def conclude(self, task: Task, worker: Node, outcome: Outcome) -> Outcome:
        """A worker that gives up is blocked. One whose work Legion has given up on has failed."""
        own = outcome_of(outcome.text)
        if own.ok is False:
            return replace(outcome, ok=False, reason=own.reason)
        is_undelivered = outcome.ok is None and self._jobs.all[worker.key].state == "ready"
        if not worker.phase and (outcome.ok is False or is_undelivered):
            self._tasks.mark(task, "failed", outcome.addendum or "It ended with no verdict.")
        return outcome

    async def _step(self, task: Task) -> None:
        assert task.node
        worker = self._tree.nodes[task.node]
        job = self._jobs.all[task.node]
        mr = self._jobs.mrs.get(job.key)
        verdict = job.verdicts.get(binding(job, (job.delivered.commit if job.delivered else job.base).tree))
        if worker.live:
            await self._supervisor.outcome(worker)
        elif mr and mr.status == "merged":
            self._tasks.mark(task, "completed")
        elif worker.status == "failed":
            self._tasks.mark(task, "failed", worker.reason)
        elif worker.ok is False:
            self._tasks.mark(task, "blocked", worker.reason or "Its worker gave up, and gave no reason.")
        elif job.delivered and mr and mr.status == "rejected":
            self._tasks.mark(task, "failed", mr.detail)
        elif not job.delivered and not self._plan.settings.review.enabled:
            self._tasks.mark(task, "failed", "It changed no file, and no reviewer confirmed that no change was needed.")
        elif self._plan.settings.review.enabled and not (verdict and verdict.ok):
            self._supervisor.assign(worker, REVIEW_FIRST, self._node)  # it ended while the plan had no reviews
        elif job.delivered:
            self._tasks.mark(task, "in_review")
            await self._merge(task, job)
        else:
            self._tasks.mark(task, "no_changes", verdict.reason if verdict else "")

    async def _merge(self, task: Task, job: Job) -> None:
        job.message = self._jobs.masked(commit_message(task, job.message))
        try:
            await self._pipeline.merging.merge(job, Order(tries=self._plan.settings.reconciler.mediator_max_retries))
        except Refusal as refusal:
            if refusal.code == "VERIFY_FAILED":
                fault = refusal.detail or refusal.message
                self._send_back(task, job, f"{BREAKS}\n{fault[-LOG:]}")
            elif refusal.code == "MR_BUSY":  # the user is merging it by hand
                await self._tree.until(lambda: self._idle(job), ANY)
            else:
                raise

    def _send_back(self, task: Task, job: Job, findings: str) -> None:
        if task.rounds < self._plan.settings.review.max_review_redispatches:
            task.rounds += 1
            self._tasks.mark(task, "in_progress", findings)
            self._supervisor.assign(self._jobs.node(job), join(REPORT_AGAIN, findings), self._node)
        else:
            self._tasks.mark(task, "failed", findings)

    def _idle(self, job: Job) -> bool:
        with suppress(Refusal):
            self._pipeline.merging.check_idle(job)
            return True
        return False


def commit_message(task: Task, report: str) -> str:
    """The task is the subject, and its worker's report the body, less a first line that only says the same."""
    trailer = f"Task: {task.key}"
    report = report.strip().removesuffix(trailer)  # after a crash, it is this function's own
    first, _, rest = report.partition("\n")
    repeats = first.lower().rstrip(".").removeprefix(f"{task.key.lower()}: ") == task.title.lower().rstrip(".")
    return join(task.title, rest if repeats else report, trailer) + "\n"
