"""The task board and plans, as the engine sees them."""

from legion_core.squads.feature import Squads
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor


class Board(Feature):
    def __init__(self, supervisor: Supervisor, squads: Squads) -> None:
        super().__init__(supervisor)
        self.squads = squads
