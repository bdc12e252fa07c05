"""The two backends of this machine: tools in the engine's process, or in a forked child."""

from typing import TYPE_CHECKING

from legion_core.agent.link import Driver
from legion_core.backends.inprocess import LocalHands
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.link import NodeLink
from legion_core.supervisor.supervisor import Supervisor

if TYPE_CHECKING:
    from legion_core.backends.rpc import Forker


class LocalBackends(Feature):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._forker: Forker | None = None
        supervisor.backends |= {"inprocess": self._inprocess, "rpc": self._rpc}

    async def _inprocess(self, link: NodeLink) -> Driver:
        return link.agent(LocalHands(await link.workspace()))

    async def _rpc(self, link: NodeLink) -> Driver:
        from legion_core.backends.rpc import Forker

        self._forker = self._forker or Forker(self.supervisor.owner)
        return link.agent(await self._forker.start(await link.workspace(), link.fail))

    async def close(self) -> None:
        if self._forker:
            await self._forker.close()
