"""The cluster backend, as the supervisor sees it. The rest loads when a first agent goes there."""

from functools import cached_property
from typing import TYPE_CHECKING

from legion_core.squads.feature import Squads
from legion_core.supervisor.feature import Draft, Feature

if TYPE_CHECKING:
    from legion_core.cluster.cluster import Cluster


class ClusterBackend(Feature):
    """Runs an agent's tools, and the checks of its work, on a Ray cluster. Its part is the `Cluster`."""

    def __init__(self, squads: Squads) -> None:
        super().__init__(squads.supervisor)
        self._squads = squads

    @cached_property
    def cluster(self) -> "Cluster":
        from legion_core.cluster.cluster import Cluster

        cluster = self.part = Cluster(self._squads.pipeline)
        return cluster

    async def check_launch(self, draft: Draft) -> None:
        if draft.spawn_mode == "cluster":
            await self.cluster.admit(draft)
