"""One task of a plan on its way through the merge request pipeline: work, verify, review, merge.

Each step is chosen from the records alone, so it goes on from wherever a stop, a pause or a crash left it.
"""

from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from legion_core.agent.prompt import join
from legion_core.board.records import Plan
from legion_core.board.schedule import route
from legion_core.board.tasks import UNDER_WAY, Tasks
from legion_core.board.text import assignment
from legion_core.merging.errands import VERDICT
from legion_core.merging.jobs import PENDING, binding
from legion_core.merging.queue import Order
from legion_core.merging.records import Job
from legion_core.protocol.board import Task
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node
from legion_core.squads.pipeline import Pipeline
from legion_core.supervisor.feature import Launch, Outcome
from legion_core.supervisor.launch import NAME, RESERVED
from legion_core.supervisor.results import outcome_of
from legion_core.supervisor.tree import ANY

CONTEXT = 20_000  # characters of the plan's own text that each worker is given
ALONE = "Other agents do the plan's other tasks, so do only this one."
LOG = 6000  # characters from the end of a verification's log, where its failure is
SIBLINGS = 30  # other tasks that a worker is told of
REVIEW = (
    "Another agent has done that task; your working directory holds the result, and any checks that it was given "
    "have passed. Review it. It reported:"
)
CONFIRM = (
    "Another agent was given that task, and changed no file. Say ok only if the files in your working directory "
    "already do all that the task asks, so that no change was needed. It reported:"
)
EARLIER = "An earlier review sent it back with these findings. Check that each is put right, and review the whole:"
BREAKS = "Merged with the work of the plan's other tasks, it fails verification:"
REPORT_AGAIN = (
    "Your work is sent back. Put this right. Your next report replaces the last and becomes the commit message, "
    "so make it cover the whole task, not only this fix."
)


class Reconciler:
    def __init__(self, pipeline: Pipeline, plan: Plan, tasks: Tasks) -> None:
        self._pipeline, self._plan, self._tasks = pipeline, plan, tasks
        self._jobs, self._supervisor = pipeline.jobs, pipeline.jobs.supervisor
        self._tree = self._supervisor.tree
        self._node = self._tree.nodes[plan.key]

    def commands(self, task: Task) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._plan.flags.verify, *task.verify)))

    def take_up(self, task: Task) -> None:
        """Starts a pending task. A worker that had begun it goes on, unless its work only awaits review or merging."""
        worker, earlier = self._tree.nodes[task.node] if task.node else None, task.reason
        if worker is None:
            return self._tasks.mark(task, "in_progress")
        self._tasks.give(task, worker)
        if not worker.live and not ((mr := self._jobs.mrs.get(worker.key)) and mr.status in (*PENDING, "merged")):
            self._tree.briefs[worker.key].verify = self.commands(task)
            try:
                self._supervisor.assign(worker, f"Take up your task again. It had ended: {earlier}", self._node)
            except Refusal:
                task.node = None  # it was shut down, so another starts afresh
            else:
                # What it lacked may have merged since. But a second catch-up would hide the first one's markers.
                job = self._jobs.all[worker.key]
                job.behind = job.behind or not job.conflicts
                self._supervisor.ledger.save(job)
        return None

    async def carry(self, task: Task) -> None:
        """Until it has ended."""
        try:
            if task.node is None:
                await self._launch(task)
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
        worker, mr = self._jobs.node(job), self._jobs.mrs.get(job.key)
        if worker.live or job.state == "gone":
            return
        with suppress(Refusal, OSError), self._pipeline.merging.claim(job):
            if mr and mr.status in PENDING:
                self._pipeline.requests.withdraw(job, why)
            await self._supervisor.closed([worker])
            await self._jobs.retire(job, job.base.tree)

    async def _launch(self, task: Task) -> None:
        supervisor, settings = self._supervisor, self._plan.settings
        role = self._tasks.role_for(task)
        cluster = bool(supervisor.config.settings.subagents.cluster.address)
        short = cluster and supervisor.launcher.memory_shortage() is not None
        task.where, task.why_there = route(task, settings.dispatch, cluster, short)
        if role.spawn_mode == "cluster":
            task.where, task.why_there = "cluster", f"the role {role.name} runs there"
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
        ((worker, _),) = await supervisor.launcher.launch(self._node, [launch])
        self._tasks.give(task, worker)
        job = self._jobs.all[worker.key]
        job.goal = join(task.spec, task.acceptance)[:CONTEXT]  # for a mediator, and a commit with no other body
        supervisor.ledger.save(job)

    def _opening(self, task: Task) -> str:
        whole = self._plan.goal or (self._plan.outline.context if self._plan.outline else "")
        others = (other for other in self._tasks.of_plan(self._plan.key) if other is not task)
        titles = [f"{other.key}: {other.title}" for other in islice(others, SIBLINGS)]
        plan = "\n".join(filter(None, [whole[:CONTEXT], *["Its other tasks:"] * bool(titles), *titles]))
        return assignment(task) + f"\n\nIt is one part of this plan:\n<plan>\n{plan}\n</plan>" * bool(plan)

    def conclude(self, task: Task, worker: Node, outcome: Outcome) -> Outcome | str:
        """A worker has had its last word, and its commands have been run."""
        own = outcome_of(outcome.text)
        if own.ok is False:
            return replace(outcome, ok=False, reason=own.reason)
        if worker.phase or outcome.ok or (outcome.ok is None and self._jobs.all[worker.key].state != "ready"):
            return outcome
        findings = outcome.addendum if outcome.ok is False else f"It ended with no verdict. {VERDICT}"
        return self._another_round(task, findings) or outcome

    def _another_round(self, task: Task, findings: str) -> str:
        """What to tell the worker; nothing, if the task has had all its rounds and so has failed."""
        if task.rounds >= self._plan.settings.review.max_review_redispatches:
            self._tasks.mark(task, "failed", findings)
            return ""
        task.rounds += 1
        self._tasks.mark(task, "in_progress", findings)
        return join(REPORT_AGAIN, findings)

    def _send_back(self, task: Task, worker: Node, findings: str) -> None:
        if words := self._another_round(task, findings):
            self._supervisor.assign(worker, words, self._node)

    async def _step(self, task: Task) -> None:
        assert task.node
        worker, job = self._tree.nodes[task.node], self._jobs.all[task.node]
        mr = self._jobs.mrs.get(job.key)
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
        else:
            self._tasks.mark(task, "in_review")
            await (self._merge if self._approved(job) else self._review)(task, worker, job)

    def _approved(self, job: Job) -> bool:
        if job.delivered is None:
            return False
        verdict = job.verdicts.get(binding(job, job.delivered.commit.tree))
        return not self._plan.settings.review.enabled or bool(verdict and verdict.ok)

    async def _review(self, task: Task, worker: Node, job: Job) -> None:
        ended, said = worker.ended, job.message if job.delivered else self._tree.briefs[worker.key].result
        report = f"<report>\n{said[:4000].strip()}\n</report>"
        opening = f"{self._opening(task)}\n\n{REVIEW if job.delivered else CONFIRM}\n{report}"
        if (last := next(reversed(job.verdicts.values()), None)) and not last.ok:
            opening = join(opening, f"{EARLIER}\n<findings>\n{last.in_full}\n</findings>")
        verdict = await self._pipeline.reviews.review(job, opening)
        reviewer = self._tree.children[self._plan.key][verdict.reviewer.rpartition(".")[2]]
        mr = self._jobs.mrs.get(job.key)
        if worker.ended != ended or (job.delivered and mr and mr.status not in PENDING):
            return  # the user has sent it back, merged it or rejected it meanwhile
        if reviewer.status != "settled" or reviewer.ok is None:
            self._tasks.mark(task, "failed", f"It could not be reviewed, so it is not merged: {verdict.reason}")
        elif not verdict.ok:
            what = "The review found:" if job.delivered else "No file was changed, and the review found:"
            self._send_back(task, worker, f"{what}\n{verdict.in_full}")
        elif not job.delivered:
            self._tasks.mark(task, "no_changes", reviewer.reason)

    async def _merge(self, task: Task, worker: Node, job: Job) -> None:
        job.message = commit_message(task, job.message)
        try:
            await self._pipeline.merging.merge(job, Order(tries=self._plan.settings.reconciler.mediator_max_retries))
        except Refusal as refusal:
            if refusal.code == "VERIFY_FAILED":
                self._send_back(task, worker, f"{BREAKS}\n{job.log[-LOG:]}")
            elif refusal.code == "MR_BUSY":  # the user is merging it by hand
                await self._tree.until(lambda: self._idle(job), ANY)
            else:
                raise

    def _idle(self, job: Job) -> bool:
        with suppress(Refusal):
            self._pipeline.merging.check_idle(job)
            return True
        return False


def commit_message(task: Task, report: str) -> str:
    """The task is the subject, and its worker's report the body, less a first line that only says the same."""
    subject = f"{task.key}: {task.title}"
    first, _, rest = report.partition("\n")
    repeats = first.lower().rstrip(".") in (said.lower().rstrip(".") for said in (task.title, subject))
    return join(subject, rest if repeats else report) + "\n"
