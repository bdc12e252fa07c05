"""The two backends of this machine: tools in the engine's process, or in a forked child."""

from typing import TYPE_CHECKING

from legion_core.agent.link import Driver
from legion_core.backends.inprocess import LocalHands
from legion_core.protocol.describe import title_of
from legion_core.protocol.events import Notice
from legion_core.protocol.messages import ToolResultMessage, text_of
from legion_core.protocol.records import Node
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.link import NodeLink
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.sandbox import BLOCKED, is_blocked_write

if TYPE_CHECKING:
    from legion_core.backends.rpc import Forker


class LocalBackends(Feature):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._forker: Forker | None = None
        self._told_of_block = False
        supervisor.backends |= {"inprocess": self._inprocess, "rpc": self._rpc}

    async def _inprocess(self, link: NodeLink) -> Driver:
        return link.agent(LocalHands(await link.workspace()))

    async def _rpc(self, link: NodeLink) -> Driver:
        from legion_core.backends.rpc import Forker

        self._forker = self._forker or Forker(self.supervisor.owner)
        return link.agent(await self._forker.start(await link.workspace(), link.fail))

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        """Only the user can open a path, so they hear of the first write that the sandbox refuses to a writer."""
        if result.tool_name != "bash" or self._told_of_block or self.tree.briefs[node.key].read_only:
            return
        output, blocked, _ = text_of(result).partition(BLOCKED)
        if blocked:
            self._told_of_block = True
            cure = "If it needs that path, add it to subagents.legion.sandboxWritable in your settings."
            said = title_of(next((line for line in output.splitlines() if is_blocked_write(line)), ""))
            self.ledger.emit(Notice(f"The sandbox refused {node.id} a write ({said}). {cure}", "warning"))

    async def close(self) -> None:
        if self._forker:
            await self._forker.close()
