"""What the user and agents can do with a task. `by` is the agent that asks, or None for the user."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import asdict

from legion_core.agent.prompt import join
from legion_core.board.entry import invalid
from legion_core.board.tasks import UNDER_WAY, Tasks
from legion_core.protocol.board import DONE, ActOnTask, EditTask, NewTask, Task
from legion_core.protocol.describe import names
from legion_core.protocol.describe_task import assignment, commands_text, listing, row, waits_for
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.supervisor.arguments import refuse_idle_commands, refuse_ignored
from legion_core.supervisor.feature import Call, Draft, Feature, tree_tool
from legion_core.supervisor.launch import NAME
from legion_core.supervisor.supervisor import Launch, Supervisor

if TYPE_CHECKING:
    from legion_core.board.plans import Plans

ABOUT = "Task board. claim takes a ready task; execute gives it to a child. Only accept or a merged MR completes one."
SHOWN = 200  # tasks in a list for a model
FIELDS = ("title", "spec", "deps", "estimated_minutes", "files_touched", "acceptance", "verify", "agent", "assignee")
ARGUMENTS = {"create": FIELDS, "update": ("id", *FIELDS, "status", "reason"), "execute": ("id", *FIELDS)}  # else `id`


class TaskArguments(Arguments):
    action: Literal["create", "update", "list", "claim", "execute", "accept", "cancel"]
    id: str | None = None
    title: Annotated[str, Meta(description="Needed to create")] | None = None
    spec: str | None = None
    deps: list[str] | None = None
    estimated_minutes: float | None = field(default=None, name="estimated_minutes")
    files_touched: list[str] | None = field(default=None, name="files_touched")
    acceptance: Annotated[str, Meta(description="In words")] | None = None
    verify: Annotated[list[str], Meta(description="Shell commands")] | None = None
    agent: str | None = None
    assignee: str | None = None
    status: Literal["pending", "in_review", "blocked"] | None = None
    reason: str | None = None


class Actions(Feature):
    """What an agent or the user can do to a task, and who may."""

    def __init__(self, supervisor: Supervisor, tasks: Tasks, plans: Callable[[], "Plans"]) -> None:
        super().__init__(supervisor)
        self._tasks = tasks
        self._plans = plans
        self.tools = {"legion_task": tree_tool("legion_task", ABOUT, TaskArguments, self._call)}
        self.commands = {
            NewTask: self._new,
            EditTask: self._edit,
            ActOnTask: lambda command: self._act(tasks.find(command.id), command.action, None),
        }
        self.slashes = {"tasks": self._slash}

    def offer(self, draft: Draft) -> list[str]:
        if draft.launch.bare or not self.config.teams.tasks.enabled:
            return []
        if draft.parent is None:
            return list(self.tools)
        leads = (draft.parent, *self.tree.ancestors(draft.parent))
        in_plan = any(self.tree.assignments[node.key].driver for node in leads)
        return list(self.tools) if self._tasks.all and not in_plan else []

    async def _new(self, command: NewTask) -> str:
        return self._tasks.create(command.fields).key

    async def _edit(self, command: EditTask) -> str:
        task = self._tasks.find(command.id)
        self._tasks.edit(task, command.fields)
        return f"Saved {task.key}."

    async def _slash(self, rest: str) -> str:
        return self._describe(rest) if rest else listing(self._tasks.all.values(), self._tasks.all)

    async def _call(self, call: Call, given: TaskArguments) -> ToolResult:
        return answer(await self._use(given, call.node))

    async def _use(self, given: TaskArguments, by: Node) -> str:
        padded = given.title == ""  # some models fill every field, with a blank for what they mean to leave out
        fields = {name: value for name, value in asdict(given).items() if (value if padded else value is not None)}
        if not padded:
            refuse_ignored(given, given.action, ARGUMENTS.get(given.action, ("id",)))
        refuse_idle_commands(given.verify or ())
        match given.action:
            case "create":
                return f"Created {self._tasks.create(fields).key}."
            case "list":
                return self._describe(given.id) if given.id else self._list()
            case "claim":
                return self._claim(given.id, by)
        task = self._tasks.find(given.id)
        self._check_allowed(task, by, given.action)
        if given.action in ("accept", "cancel"):
            return await self._act(task, given.action, by)
        changes = {name: value for name, value in fields.items() if name not in ("action", "id", "status", "reason")}
        if changes:
            self._tasks.edit(task, changes)
        if given.action == "execute":
            return await self._run(task, by)
        if given.status:
            self._hand_back(task, given, by)
        return f"{task.key} is {task.status}."

    async def _act(self, task: Task, action: str, by: Node | None) -> str:
        if action == "accept":
            return self._accept(task, by)
        return await (self._run(task, by) if action == "run" else self._stop(task, by, cancel=action == "cancel"))

    def _check_allowed(self, task: Task, by: Node, action: str) -> None:
        if task.plan and (by.key != ROOT or action == "accept"):
            raise Refusal("FORBIDDEN", f"{task.key} is a plan's, which runs it, and completes it when its work merges.")
        if by.key == ROOT:
            return
        holder = self.tree.nodes[task.node] if task.node is not None and task.status in UNDER_WAY else None
        leads = "subagent" in self.tree.assignments[by.key].tools
        if holder and by not in self.tree.ancestors(holder) and (holder is not by or action != "update"):
            who = "Your lead" if holder is by else f"The lead of {holder.id}"
            raise Refusal("FORBIDDEN", f"{who}, or the user, decides on {task.key}.")
        if action != "update" and not leads:
            raise Refusal("FORBIDDEN", f"Only a lead, or the user, can {action} a task. You can claim one.")

    def _list(self) -> str:
        board = self._tasks.all
        shown = list(board.values()) if len(board) <= SHOWN else [t for t in board.values() if t.status not in DONE]
        left_out = len(board) - len(shown[:SHOWN])
        rest = f"\n{left_out} more are left out; `id` shows one." if left_out else ""
        return listing(shown[:SHOWN], board) + rest

    def _describe(self, key: str) -> str:
        task = self._tasks.find(key)
        return join(row(task, self._tasks.all, whole_reason=True), assignment(task), commands_text(task.verify))

    def _claim(self, key: str | None, by: Node) -> str:
        """Nothing here awaits, so of two who claim one task, one is refused."""

        def mine(task: Task) -> bool:
            return not task.plan and task.status == "pending" and task.assignee.lower() in ("", by.id, by.name)

        board = self._tasks.all
        free = (t for t in board.values() if mine(t) and not waits_for(t, board) and t.key not in self._tasks.starting)
        if (task := self._tasks.find(key) if key else next(free, None)) is None:
            raise Refusal("NOT_FOUND", "No task can be claimed now.")
        self._tasks.check_free(task)
        if not mine(task):
            why = "a plan's" if task.plan else f"kept for {task.assignee}" if task.status == "pending" else task.status
            raise Refusal("TASK_TAKEN", f"{task.key} is {why}.")
        self._tasks.give(task, by)
        return join(f"You have {task.key}.", assignment(task), commands_text(task.verify))

    def _hand_back(self, task: Task, given: TaskArguments, by: Node) -> None:
        assert given.status
        running = task.status == "in_progress" and task.node != by.key
        if task.plan or running or task.status in DONE:
            raise invalid(f"{task.key} is {task.status}, and its status is not yours to set. `cancel` gives it up.")
        self._tasks.mark(task, given.status, given.reason or "")

    async def _run(self, task: Task, by: Node | None) -> str:
        if by is None:
            self.supervisor.go_on()
        self._tasks.check_free(task)
        if task.plan:
            return self._plans().run_again(task)
        parent = by or self.tree.root
        notes = list[str]()
        text = join(assignment(task), commands_text(task.verify))
        self._tasks.starting.add(task.key)
        try:
            if agent := self._agent_for(task, parent):
                self.supervisor.check_continue(agent, by)
                self._tasks.hand_over(task, agent, self.tree.assignments[agent.key].verify)
                self.supervisor.assign(agent, text, by)
            else:
                role = self._tasks.role_for(task)
                name = task.assignee.lower()
                free = NAME.fullmatch(name) and name not in self.tree.children[parent.key]
                launch = Launch(role=role, task=text, verify=task.verify, name=name if free else None)
                ((agent, notes),) = await self.supervisor.launch(parent, [launch])
                self._tasks.hand_over(task, agent, ())
        finally:
            self._tasks.starting.discard(task.key)
        then = ["Its result will come to you."] if by else []
        return " ".join([f"{agent.id} has {task.key}.", *notes, *then])

    def _agent_for(self, task: Task, parent: Node) -> Node | None:
        """The teammate for which it is kept, or the agent that began it, if that is a child of `parent`."""
        children = self.tree.children[parent.key]
        name = task.assignee.lower().removeprefix(f"{parent.id}.")
        began = self.tree.nodes[task.node] if task.node and not name else None
        agent = began or children.get(name)
        if agent is None or agent.parent != parent.key or agent.teammate == "gone":
            return None
        if task.node != agent.key and not agent.teammate and task.assignee == agent.id:
            return None  # the task has been rewritten since this agent had it
        if self.tree.assignments[agent.key].silent or (agent.live and not began):
            busy = f"{agent.id}, for which {task.key} is kept, is busy."
            raise Refusal("TASK_TAKEN", f"{busy} Wait, or change `assignee`.")
        return None if agent.live else agent

    def _accept(self, task: Task, by: Node | None) -> str:
        if task.status in DONE:
            return f"{task.key} is {task.status} already."
        own = task.status == "in_progress" and task.node == (by.key if by else ROOT)
        if self._tasks.taken(task) and not own:
            raise Refusal("TASK_TAKEN", f"{task.key} is being worked on. Wait for that to end, or stop it.")
        if deps := waits_for(task, self._tasks.all):
            raise Refusal("TASK_WAITING", f"{task.key} waits for {names(deps)}. Accept that first.")
        unmerged = ", with none of its work merged" if task.plan else ""
        self._tasks.mark(task, "completed", f"accepted by {by.id if by else 'the user'}{unmerged}")
        waiting = (other for other in self._tasks.all.values() if task.key in other.deps and other.status == "pending")
        freed = [other.key for other in waiting if not waits_for(other, self._tasks.all)]
        said = f"Accepted {task.key}{unmerged}." + (f" Now free to start: {names(freed)}." if freed else "")
        ended = task.plan and not self.tree.nodes[task.plan].live
        return f"{said} Its plan has ended; /plan -c goes on." if ended else said

    async def _stop(self, task: Task, by: Node | None, *, cancel: bool) -> str:
        if task.status in DONE or (not cancel and task.status not in UNDER_WAY):
            raise invalid(f"{task.key} is {task.status}, so there is nothing to {'cancel' if cancel else 'stop'}.")
        if task.key in self._tasks.starting:
            raise Refusal("TASK_TAKEN", f"{task.key} is being started. Try again in a moment.")
        if task.status == "cancelled":
            return f"{task.key} is cancelled."
        why = f"{'cancelled' if cancel else 'stopped'} by {by.id if by else 'the user'}"
        agent = self.tree.nodes[task.node] if task.node and task.status == "in_progress" else None
        # A plan would at once start a pending task again.
        self._tasks.mark(task, "cancelled" if cancel else "blocked" if task.plan else "pending", why)
        if task.plan:
            await self._plans().stop_task(task, why)
        elif agent and agent is not by:
            await self.supervisor.stop([agent], why)
        return f"{task.key} is {task.status}."
