"""The cluster backend."""

from legion_core.squads.feature import Squads
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor


class ClusterBackend(Feature):
    def __init__(self, supervisor: Supervisor, squads: Squads) -> None:
        super().__init__(supervisor)
        self.squads = squads
