"""The board: its tasks, the rules for changing them, and how they follow their agents and merge requests."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from msgspec.structs import asdict, replace

from legion_core.board.entry import Entry, check_graph, entry_of, id_for, invalid
from legion_core.config.role import Role
from legion_core.protocol.board import DONE, Task, TaskStatus
from legion_core.protocol.describe import names
from legion_core.protocol.describe_task import waits_for
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Event
from legion_core.protocol.records import ACCEPTED, ROOT, MergeRequest, Node, Record
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Outcome, Supervisor

MOST_TASKS = 20_000
LONGEST_REASON = 4000
UNDER_WAY = ("in_progress", "in_review")
# An agent that began before one of these changed cannot go on with the task.
_WORK = ("spec", "deps", "acceptance", "verify", "agent")


class OwnCommands(Record, tag="own_commands", kw_only=True):
    """An agent's verify commands, less those that came with its tasks. Keyed like its node."""

    key: int
    verify: tuple[str, ...]


def _fields(entry: Entry) -> dict[str, Any]:
    return {name: value for name, value in asdict(entry).items() if name != "id"}


class Tasks(Feature):
    """The tasks on a session's board, and their changes of status."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self.all = {task.key: task for task in sorted(self.ledger.load(Task), key=lambda task: task.number)}
        self.edits = 0  # how often the graph has changed
        self.starting: set[str] = set()  # their agents are being launched
        self._own = {own.key: own for own in self.ledger.load(OwnCommands)}
        self._given: defaultdict[int | None, list[Task]] = defaultdict(list)
        for task in self.all.values():
            self._given[task.node].append(task)
        self.ledger.subscribers.append(self.follow_merges)

    def find(self, key: str | None) -> Task:
        wanted = (key or "").strip().lower()
        wanted = id_for(int(wanted)).lower() if wanted.isdecimal() and len(wanted) < 7 else wanted
        task = self.all.get(key or "") or next((task for task in self.all.values() if task.key.lower() == wanted), None)
        if task is None:
            what = f"There is no task {key[:60]}." if key else "Give the task's `id`."
            raise Refusal("NOT_FOUND", f"{what} The tasks are: {names(self.all)}.")
        return task

    def of_plan(self, plan: int) -> list[Task]:
        return [task for task in self.all.values() if task.plan == plan]

    def of_node(self, node: int) -> list[Task]:
        return [task for task in self._given.get(node, ()) if task.node == node]

    def role_for(self, task: Task | Entry) -> Role:
        return self.config.roles.get(task.agent or "worker", any_roster=not task.agent)

    def taken(self, task: Task) -> bool:
        """Whether someone is at work on it. A plan's task is reviewed and merged with no word from anyone."""
        return task.key in self.starting or task.status in (UNDER_WAY if task.plan else ("in_progress",))

    # Writing

    def create(self, given: Mapping[str, Any], plan: int | None = None) -> Task:
        if len(self.all) >= MOST_TASKS:
            raise Refusal("TOO_LARGE", f"A board holds {MOST_TASKS:,} tasks. Start a new session.")
        taken = {key.lower() for key in self.all}
        key = next(key for key in map(id_for, count(len(self.all) + 1)) if key.lower() not in taken)
        return self.add(self._checked(given, key), plan)

    def add(self, entry: Entry, plan: int | None) -> Task:
        task = Task(key=entry.id, status="pending", number=len(self.all), plan=plan, **_fields(entry))
        self.all[task.key] = task
        self._changed(task)
        return task

    def edit(self, task: Task, changes: Mapping[str, Any]) -> None:
        if task.status in DONE:
            raise invalid(f"{task.key} is {task.status}. Make a new task for more work.")
        if self.taken(task):
            raise Refusal("TASK_TAKEN", f"{task.key} is being worked on. Steer its agent, or stop it first.")
        entry = self._checked(asdict(task) | dict(changes), task.key)
        if entry.deps != task.deps:
            check_graph({key: other.deps for key, other in self.all.items()} | {task.key: entry.deps})
        if task.plan and (outside := [dep for dep in entry.deps if self.all[dep].plan != task.plan]):
            raise invalid(f"A plan's task can wait only for its own plan's, and not for {names(outside)}.")
        for name, value in _fields(entry).items():
            if name in _WORK and value != getattr(task, name) and task.status != "in_review":
                task.node = None
                task.rounds = 0
            setattr(task, name, value)
        self._changed(task)

    def _checked(self, given: Mapping[str, Any], key: str) -> Entry:
        entry = entry_of({**given, "id": key}, key)
        if entry.agent:
            self.role_for(entry)
        return replace(
            entry,
            title=self.supervisor.masked(entry.title),
            spec=self.supervisor.masked(entry.spec),
            acceptance=self.supervisor.masked(entry.acceptance),
            verify=tuple(map(self.supervisor.masked, entry.verify)),
            deps=tuple(dict.fromkeys(self.find(dep).key for dep in entry.deps)),
        )

    def _changed(self, task: Task) -> None:
        self.edits += 1
        self.ledger.save(task)
        self.tree.ring(task.plan or ROOT)

    def mark(self, task: Task, status: TaskStatus, reason: str = "") -> None:
        if len(reason := self.supervisor.masked(reason.strip())) > LONGEST_REASON:
            reason = f"{reason[: LONGEST_REASON // 2]}\n…\n{reason[-LONGEST_REASON // 2 :]}"
        if (status, reason) != (task.status, task.reason):
            where = self.tree.nodes[task.plan or task.node or ROOT]
            self.tree.log(where, "task", f"{task.key} {status}: {task.title}")
        if status == "pending" and task.node is not None and task.assignee == self.tree.nodes[task.node].id:
            task.assignee = ""
        task.status = status
        task.reason = reason
        self.ledger.save(task)
        self.tree.ring(task.plan or ROOT)

    # Who has it

    def check_free(self, task: Task) -> None:
        """Whether it could be started now."""
        if self.taken(task):
            raise Refusal("TASK_TAKEN", f"{task.key} is taken{f' by {task.assignee}' if task.assignee else ''}.")
        if task.status in DONE:
            raise invalid(f"{task.key} is {task.status} already.")
        if deps := waits_for(task, self.all):
            listed = names(f"{dep} ({self.all[dep].status})" for dep in deps)
            why = f"{task.key} waits for {listed}. A task counts once it is accepted or merged."
            raise Refusal("TASK_WAITING", why)

    def give(self, task: Task, node: Node) -> None:
        task.node = node.key
        task.assignee = node.id
        self._given[node.key] = [*(other for other in self._given[node.key] if other is not task), task]
        self.mark(task, "in_progress")

    def hand_over(self, task: Task, node: Node, launched_with: tuple[str, ...]) -> None:
        """It must then pass its own commands and its open tasks', but none that were corrected or given up."""
        self.give(task, node)
        self._bind(node, self._own.setdefault(node.key, OwnCommands(key=node.key, verify=launched_with)))

    def verify_replaced(self, node: Node) -> None:
        """Its open tasks' commands still hold."""
        if own := self._own.get(node.key):
            own.verify = self.tree.assignments[node.key].verify
            self._bind(node, own)

    def _bind(self, node: Node, own: OwnCommands) -> None:
        held = (command for task in self.of_node(node.key) if task.status in UNDER_WAY for command in task.verify)
        self.tree.set_verify(node, tuple(dict.fromkeys((*own.verify, *held))))
        self.ledger.save(own)

    # A plan follows its own tasks' agents; these follow the others'.

    def ended(self, node: Node, outcome: Outcome) -> Outcome:
        """A finished run never completes a task."""
        held = [task for task in self.of_node(node.key) if task.status == "in_progress" and not task.plan]
        for task in held:
            if node.status == "retired":
                self.mark(task, "pending", outcome.reason)
            elif node.status == "failed":
                self.mark(task, "failed", outcome.reason)
            elif outcome.ok is False and node.role != "reviewer":
                self.mark(task, "blocked", outcome.reason)
            else:
                self.mark(task, "in_review")
        if not held:
            return outcome
        states = " ".join(f"{task.key} is {task.status}." for task in held)
        if any(task.status == "in_review" for task in held):
            states += " Accept it, or merge its MR, to complete it."
        return replace(outcome, addendum=f"{outcome.addendum}\n{states}".strip())

    def continued(self, node: Node) -> None:
        """More work for an agent is more work on its latest task, unless it has just been given another."""
        if node.parent is not None and self.tree.assignments[node.parent].driver == "plan":
            return
        for task in self.of_node(node.key)[-1:]:
            if task.status in ("pending", "in_review", "blocked", "failed") and task.key not in self.starting:
                self.give(task, node)

    def follow_merges(self, events: Iterable[Event]) -> None:
        for mr in events:
            if isinstance(mr, MergeRequest) and mr.status in ACCEPTED and (tasks := self.of_node(mr.key)):
                if mr.created < (self.tree.nodes[mr.key].started or mr.created + 1):
                    continue  # it is from before its author's present task
                for task in tasks:
                    if task.status in UNDER_WAY or (task.plan and task.status not in DONE):
                        self.mark(task, "completed")
