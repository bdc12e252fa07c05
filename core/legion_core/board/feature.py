"""The task board and plans, as the engine sees them. Plans need the merge pipeline, and load with the first."""

from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from legion_core.board.actions import Actions, TaskArguments
from legion_core.board.tasks import Tasks
from legion_core.protocol.board import ActOnTask, EditTask, NewTask, ReportPlan, StartPlan
from legion_core.protocol.describe_task import listing
from legion_core.protocol.records import Node
from legion_core.protocol.tools import ToolResult, answer
from legion_core.squads.feature import Squads
from legion_core.supervisor.feature import Call, Draft, Feature, tree_tool
from legion_core.supervisor.supervisor import Outcome, Supervisor

if TYPE_CHECKING:
    from legion_core.board.plans import Plans

TASK = "Task board. claim takes a ready task; execute gives it to a child. Only accept or a merged MR completes one."


class Board(Feature):
    """Passes the supervisor's hooks, the tool and the commands on to the tasks. Its part is the `Plans`."""

    def __init__(self, supervisor: Supervisor, squads: Squads) -> None:
        super().__init__(supervisor)
        self._squads = squads
        self.tasks = Tasks(supervisor)
        self.actions = Actions(supervisor, self.tasks, lambda: self.plans)
        self.tools = {"legion_task": tree_tool("legion_task", TASK, TaskArguments, self._use)}
        self.commands = {
            NewTask: self._new,
            EditTask: self._edit,
            ActOnTask: self._act,
            ReportPlan: lambda command: self.plans.report_latest(),
            StartPlan: lambda command: self.plans.start(command),
        }
        self.slashes = {"tasks": self._slash_tasks, "plan": self._slash_plan}

    @cached_property
    def plans(self) -> "Plans":
        from legion_core.board.plans import Plans

        plans = self.part = Plans(self._squads.pipeline, self.tasks)
        return plans

    # Hooks

    async def restore(self) -> None:
        if self.ledger.holds("plan"):
            _ = self.plans
        if self.part or self.tasks.all:
            self.tasks.follow_merges(self._squads.pipeline.jobs.mrs.values())

    def offer(self, draft: Draft) -> list[str]:
        if draft.launch.bare or not self.config.teams.tasks.enabled:
            return []
        if draft.parent is None:
            return list(self.tools)
        leads = (draft.parent, *self.tree.ancestors(draft.parent))
        in_plan = any(self.tree.assignments[node.key].driver for node in leads)
        return list(self.tools) if self.tasks.all and not in_plan else []

    def continued(self, node: Node) -> None:
        if not (self.part and node.parent in self.plans.all):
            self.tasks.continued(node)

    def verify_replaced(self, node: Node) -> None:
        self.tasks.verify_replaced(node)

    def ended(self, node: Node, outcome: Outcome) -> Outcome:
        if self.part:
            self.plans.wind_up(node, outcome)
        if not (held := self.tasks.ended(node, outcome)):
            return outcome
        states = " ".join(f"{task.key} is {task.status}." for task in held)
        if any(task.status == "in_review" for task in held):
            states += " Accept it, or merge its MR, to complete it."
        return replace(outcome, addendum=f"{outcome.addendum}\n{states}".strip())

    # The tool and the commands

    async def _use(self, call: Call, given: TaskArguments) -> ToolResult:
        return answer(await self.actions.use(given, call.node))

    async def _new(self, command: NewTask) -> str:
        return self.tasks.create(command.fields).key

    async def _edit(self, command: EditTask) -> str:
        task = self.tasks.find(command.id)
        self.tasks.edit(task, command.fields)
        return f"Saved {task.key}."

    async def _act(self, command: ActOnTask) -> str:
        return await self.actions.act(self.tasks.find(command.id), command.action, None)

    async def _slash_tasks(self, rest: str) -> str:
        if rest:
            return self.actions.describe(self.tasks.find(rest))
        return listing(self.tasks.all.values(), self.tasks.all)

    async def slash(self, name: str, rest: str, piped: str) -> str:
        return await (self._slash_plan(rest, piped) if name == "plan" else super().slash(name, rest, piped))

    async def _slash_plan(self, rest: str, piped: str = "") -> str:
        from legion_core.board.slash import parse

        order, merge = parse(rest, has_piped_goal=bool(piped))
        said = await self.plans.start(order, piped)
        # With no screen, --merge is acted on as the run ends.
        if (merge or (self.options.merge and self.options.interactive)) and self.plans.latest:
            return await self.plans.merge_when_done(self.plans.latest)
        return said
