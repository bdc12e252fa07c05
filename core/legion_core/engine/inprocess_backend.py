"""The inprocess backend: an agent's tools run in the engine's process."""

from legion_core.agent.link import Driver
from legion_core.engine.backends import Backend
from legion_core.supervisor.link import NodeLink


class InprocessBackend(Backend):
    async def start(self, link: NodeLink) -> Driver:
        return link.agent(await self.supervisor.shells.hands(link))
