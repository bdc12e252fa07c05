"""The rpc backend: an agent's tools run in a forked child."""

from typing import TYPE_CHECKING

from legion_core.agent.link import Driver
from legion_core.engine.backends import Backend
from legion_core.supervisor.link import NodeLink

if TYPE_CHECKING:
    from legion_core.backends.rpc import Forker


class RpcBackend(Backend):
    _forker: "Forker | None" = None

    async def start(self, link: NodeLink) -> Driver:
        from legion_core.backends.rpc import Forker

        self._forker = self._forker or Forker(self.supervisor.owner)
        return link.agent(await self._forker.start(await link.workspace(), link.fail))

    async def close(self) -> None:
        if self._forker:
            await self._forker.close()
