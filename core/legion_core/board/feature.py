"""The task board and plans, as the engine sees them. Plans need the merge pipeline, and load with the first."""

from functools import cached_property
from typing import TYPE_CHECKING

from legion_core.board.actions import Actions
from legion_core.board.tasks import Tasks
from legion_core.protocol.board import ReportPlan, StartPlan
from legion_core.squads.feature import Squads
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor

if TYPE_CHECKING:
    from legion_core.board.plans import Plans


class Board(Feature):
    """Holds the tasks and what can be done with them, and starts plans. Its part is the `Plans`."""

    def __init__(self, supervisor: Supervisor, squads: Squads) -> None:
        super().__init__(supervisor)
        self._squads = squads
        self.tasks = Tasks(supervisor)
        self.actions = Actions(supervisor, self.tasks, lambda: self.plans)
        self.commands = {ReportPlan: lambda _: self.plans.report_latest(), StartPlan: lambda one: self.plans.start(one)}
        self.slashes = {"plan": lambda rest: self.slash("plan", rest, "")}

    @cached_property
    def plans(self) -> "Plans":
        from legion_core.board.plans import Plans

        plans = self.part = Plans(self._squads.pipeline, self.tasks)
        return plans

    async def restore(self) -> None:
        if self.ledger.holds("plan"):
            _ = self.plans
        if self.part or self.tasks.all:
            self.tasks.follow_merges(self._squads.pipeline.jobs.mrs.values())

    async def slash(self, name: str, rest: str, piped: str) -> str:
        from legion_core.board.slash import parse

        order, merge = parse(rest, has_piped_goal=bool(piped))
        said = await self.plans.start(order, piped)
        # With no screen, --merge is acted on as the run ends.
        if (merge or (self.options.merge and self.options.interactive)) and self.plans.latest:
            return await self.plans.merge_when_done(self.plans.latest)
        return said
