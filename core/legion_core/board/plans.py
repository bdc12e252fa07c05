"""A session's plans: starting one, going on with one, and following its node and its workers."""

import asyncio
import os
import re
from pathlib import Path

from msgspec.structs import replace

from legion_core.board import drafting
from legion_core.board.dispatch import Dispatcher
from legion_core.board.drafting import Plan
from legion_core.board.entry import invalid
from legion_core.board.reconcile import Reconciler
from legion_core.board.settings import PlanSettings, load_settings
from legion_core.board.tasks import UNDER_WAY, Tasks
from legion_core.config.role import Role
from legion_core.merging.jobs import PENDING
from legion_core.merging.queue import Order
from legion_core.merging.records import Job
from legion_core.protocol.board import DONE, StartPlan, Task
from legion_core.protocol.describe import names
from legion_core.protocol.describe_task import listing
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.events import PlanNote
from legion_core.protocol.messages import FROM_LEGION
from legion_core.protocol.records import ACCEPTED, Node
from legion_core.squads.pipeline import Pipeline
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.node_context import NodeContext
from legion_core.supervisor.supervisor import NO_MODEL, Launch, Outcome

ROLE = Role(name="plan", tools=(), nests=True, max_depth=1000)  # as deep as the user's own limit allows
RETRIED = {"failed", "blocked"}  # by -c, once the plan has ended
_FILE_NAME = re.compile(r"(?!\w+://)\S{0,999}(/\S{0,255}|\.(json|md|markdown|txt|ya?ml|toml))", re.IGNORECASE)


class Plans(Feature):
    """A session's plans: starts each, and follows its node and its workers to their ends."""

    def __init__(self, pipeline: Pipeline, tasks: Tasks) -> None:
        super().__init__(pipeline.supervisor)
        self._pipeline = pipeline
        self._tasks = tasks
        self.all = {plan.key: plan for plan in sorted(self.ledger.load(Plan), key=lambda plan: plan.key)}
        self.approver = drafting.Approver(self.supervisor)
        self._file = drafting.TaskFile(tasks)
        self._dispatchers: dict[int, Dispatcher] = {}
        self._faults: dict[int, str] = {}  # of the plans that have ended since the engine opened
        self._found: dict[int, str] = {}  # against each one's branch as a whole
        pipeline.vetting.on_review.append(self._under_review)
        pipeline.vetting.on_rework.append(self._sent_back)

    @property
    def latest(self) -> Plan | None:
        return next(reversed(self.all.values()), None)

    async def drive(self, context: NodeContext) -> Dispatcher:
        self._dispatchers[context.key] = Dispatcher(context, self.all[context.key], self._tasks, self._pipeline)
        return self._dispatchers[context.key]

    # Starting

    async def start(self, order: StartPlan, piped: str = "") -> str:
        """`piped` is more of the goal, and never the name of a file."""
        if order.max_workers is not None and order.max_workers < 1:
            raise BadSetup("--max-workers must be 1 or more.")
        if not all(command.strip() for command in order.verify):
            raise BadSetup("--verify needs a command.")
        cwd = Path(self.session.cwd)
        goal = self.supervisor.masked(f"{order.goal}\n\n{piped}".strip())
        settings, warnings = load_settings(self.config, cwd)
        if not goal:
            return await self._go_on(order, settings)
        path = cwd / os.path.expanduser(goal)
        names_a_file = not piped and (os.path.isfile(path) or _FILE_NAME.fullmatch(goal))
        file = os.path.realpath(path) if names_a_file else None
        outline = await self._file.load(path) if file else None
        await self._check_ready()
        settings = _with_flags(settings or PlanSettings(), order)
        launch = Launch(
            role=ROLE,
            task=(outline.title or f"Carry out {path.name}") if outline else goal,
            worktree=True,
            exempt=True,
            silent=True,
            driver="plan",
            max_children=settings.swarm.max_workers,
        )
        if outline and file != str(self._file.path):
            self._file.save(outline)
        self.supervisor.go_on()
        ((node, notes),) = await self.supervisor.launch(self.tree.root, [launch])
        self.all[node.key] = Plan(
            key=node.key,
            goal="" if outline else goal,
            outline=outline,
            settings=settings,
            flags=replace(order, goal=""),
            warnings=(*warnings, *notes),
        )
        self.ledger.save(self.all[node.key])
        return "" if outline else "The planner is breaking that into tasks."

    async def _check_ready(self) -> None:
        try:
            repository = await self._pipeline.jobs.repository()
            await repository.head()
        except Refusal as refusal:
            raise BadSetup(refusal.message) from None
        if not self.tree.root.model:
            raise BadSetup(NO_MODEL)
        for plan in self.all.values():
            if not plan.dispatched and (node := self.tree.nodes[plan.key]).live:
                raise BadSetup(f"{node.id} is still being drawn up, in {drafting.FILE}. Answer it, or stop it.")

    async def _go_on(self, order: StartPlan, settings: PlanSettings | None) -> str:
        if (plan := self.latest) is None:
            raise BadSetup("This session has no plan to go on with. Give a goal, or a file of tasks.")
        node = self.tree.nodes[plan.key]
        if not plan.dispatched and not node.live:
            await self._check_ready()
        flags = _both(plan.flags, order)
        more_commands = not set(order.verify) <= set(plan.flags.verify)
        settings = _with_flags(settings or plan.settings, flags)
        if not plan.dispatched:
            await self._file.reread(plan, unseen=not settings.swarm.human_checkpoint_after_decompose)
        self.supervisor.go_on()
        plan.flags = flags
        plan.settings = settings
        self.tree.set_max_children(node, plan.settings.swarm.max_workers)
        self.ledger.save(plan)
        if node.live:
            self.tree.ring(plan.key)
            return f"{node.id} goes on."
        mr = self._pipeline.jobs.mrs.get(plan.key)
        if node.ok and not (mr and mr.status not in ACCEPTED and (more_commands or mr.status == "rejected")):
            return f"{node.id} has nothing left to do."
        if plan.outline is None:
            plan.planner = None
            plan.redrafts = 0
            plan.malformed = False
        had_finished = node.status == "settled"  # after a stop it only goes on from where it was
        self._reopen(plan)
        for task in self._tasks.of_plan(plan.key):
            if had_finished and task.status in RETRIED:
                self._put_back(task)
        return f"{node.id} goes on."

    def _put_back(self, task: Task) -> None:
        task.rounds = 0
        self._tasks.mark(task, "pending", task.reason)

    def _reopen(self, plan: Plan) -> None:
        if not (node := self.tree.nodes[plan.key]).live:
            self.supervisor.assign(node, "Go on.", kind="reminder")

    def run_again(self, task: Task) -> str:
        assert task.plan
        self._reopen(self.all[task.plan])
        self._put_back(task)
        return f"{task.key} goes back to {self.tree.nodes[task.plan].id}, which starts it when it has room."

    async def stop_task(self, task: Task, why: str) -> None:
        assert task.plan
        dispatcher = self._dispatchers.get(task.plan)
        if flight := dispatcher.flights.get(task.key) if dispatcher else None:
            flight.cancel()
        if task.node:
            job = self._pipeline.jobs.all[task.node]
            self._pipeline.helpers.dismiss(job)
            await self.supervisor.stop([self.tree.nodes[task.node]], why)
            if flight:
                await asyncio.wait([flight])
            await Reconciler(self._pipeline, self.all[task.plan], self._tasks).put_away(job, why)
        await self.ledger.flush()  # a merge that could not be called off has now completed it

    async def merge_when_done(self, plan: Plan) -> str:
        """For `/plan --merge`. Waiting through a pause would keep an abandoned engine from exiting."""
        node = self.tree.nodes[plan.key]
        jobs = self._pipeline.jobs
        await self.tree.until(lambda: not node.live or node.status == "paused", plan.key)
        if node.live:
            return f"{node.id} is paused, which ends --merge. `{self.approver.command} -c --merge` gives it again."
        if not (node.ok and (mr := jobs.mrs.get(plan.key)) and mr.status in PENDING):
            return ""
        await self._pipeline.clear_to_land(jobs.all[plan.key])
        return await self._pipeline.consent.merge_for_user(jobs.all[plan.key], Order(beforehand=True))

    # Following

    def _task_of(self, node: Node) -> Task | None:
        return next(iter(self._tasks.of_node(node.key)), None) if node.parent in self.all else None

    def _mediated_by(self, node: Node) -> Task | None:
        """The task whose conflict it is resolving."""
        if node.parent not in self.all or node.role == "reviewer":
            return None
        job = next((job for job in self._pipeline.jobs.all.values() if node.key in job.helpers.values()), None)
        return self._task_of(self.tree.nodes[job.key]) if job else None

    def check_continue(self, node: Node, by: Node | None) -> None:
        if node.parent not in self.all or not self.tree.assignments[node.key].worktree:
            return
        task = self._task_of(node)
        if task is None or task.status in (*DONE, "cancelled"):
            raise invalid(f"The task of {node.id} is over, so its plan would not take more work from it.")
        self._pipeline.merging.check_idle(self._pipeline.jobs.all[node.parent or 0])

    def continued(self, node: Node) -> None:
        """A message from the user puts a worker back to work, and with it its task and its plan."""
        if (task := self._task_of(node)) and task.plan and task.status != "in_progress":
            task.rounds = task.rounds if task.status == "in_review" else 0
            self._tasks.give(task, node)
            self._reopen(self.all[task.plan])

    async def prepare(self, node: Node) -> None:
        if self.options.for_plan and not node.turns and (conflicted := self._mediated_by(node)):
            self.ledger.emit(PlanNote(f"{node.name} mediates", conflicted.key))
        if (task := self._task_of(node)) and task.plan:
            Reconciler(self._pipeline, self.all[task.plan], self._tasks).set_rules(task)

    def _under_review(self, job: Job) -> None:
        if task := self._task_of(self.tree.nodes[job.key]):
            self._tasks.mark(task, "in_review")

    def _sent_back(self, job: Job, findings: str) -> None:
        if task := self._task_of(self.tree.nodes[job.key]):
            task.rounds = job.reworks
            self._tasks.mark(task, "in_progress", findings)

    async def conclude(self, node: Node, outcome: Outcome) -> Outcome | str:
        if (task := self._task_of(node)) and task.plan:
            return Reconciler(self._pipeline, self.all[task.plan], self._tasks).conclude(task, node, outcome)
        if node.key not in self.all:
            return outcome
        overruled = outcome.reason != self._dispatchers[node.key].outcome.reason
        self._found[node.key] = outcome.addendum if overruled else ""
        return "Go on." if self._dispatchers[node.key].has_more() else outcome

    def ended(self, node: Node, outcome: Outcome) -> Outcome:
        if (plan := self.all.get(node.key)) is None:
            return outcome
        if dispatcher := self._dispatchers.pop(plan.key, None):
            dispatcher.halt()
        for task in self._tasks.of_plan(plan.key):
            if task.status in UNDER_WAY:
                self._tasks.mark(task, "pending", outcome.reason)
                if task.node:
                    self._pipeline.helpers.dismiss(self._pipeline.jobs.all[task.node])
        was_cut_off = node.status != "settled" and not (dispatcher and dispatcher.is_cancelled)
        self._faults[plan.key] = "" if outcome.ok else self._fault(plan, outcome, was_cut_off)
        self.approver.report(report := self.report(plan), self._faults[plan.key])
        if plan.dispatched:
            news = f"The user's plan has ended. {report[:4000]}"
            self.supervisor.send(self.tree.root, "mail", news, "quiet", envelope=FROM_LEGION)
        return outcome

    def _fault(self, plan: Plan, outcome: Outcome, was_cut_off: bool) -> str:
        again = f"`{self.approver.command} -c`"
        if was_cut_off:
            return f"{self.tree.nodes[plan.key].id}: {outcome.reason.rstrip('.')}. {again} goes on."
        if not plan.dispatched:
            return outcome.reason
        left = {task.key: task.status for task in self._tasks.of_plan(plan.key) if task.status not in DONE}
        advice = f" {again} tries the failed and the blocked again." if RETRIED & set(left.values()) else ""
        own = f"Not completed: {names(left)}.{advice}" if left else ""
        found = self._found.get(plan.key)
        return "\n".join(filter(None, [own, found and f"With all of its tasks together: {found}"]))

    def report(self, plan: Plan) -> str:
        """Each task's status, and why any did not complete."""
        if not (tasks := self._tasks.of_plan(plan.key)):
            return ""
        return f"{self.tree.nodes[plan.key].task}\n{listing(tasks, self._tasks.all, whole_reasons=True)}"

    async def report_latest(self) -> str:
        plan = self.latest
        if plan and plan.malformed:
            raise BadSetup(self.tree.nodes[plan.key].reason)
        return self.report(plan) if plan else ""

    def failures(self) -> list[str]:
        return [fault for key, fault in self._faults.items() if fault and not self.tree.nodes[key].live]


def _with_flags(settings: PlanSettings, flags: StartPlan) -> PlanSettings:
    swarm = settings.swarm
    if flags.max_workers:
        swarm = replace(swarm, max_workers=flags.max_workers, ramp_first_run=False)
    if flags.yes:
        swarm = replace(swarm, human_checkpoint_after_decompose=False)
    review = replace(settings.review, enabled=False) if flags.no_review else settings.review
    return replace(settings, swarm=swarm, review=review)


def _both(old: StartPlan, new: StartPlan) -> StartPlan:
    """A plan keeps its flags; `-c` adds to them."""
    return StartPlan(
        yes=old.yes or new.yes,
        max_workers=new.max_workers or old.max_workers,
        verify=tuple(dict.fromkeys((*old.verify, *new.verify))),
        no_review=old.no_review or new.no_review,
    )
