"""Only the user can open a workspace's wall, so they hear once of each that stops a writer."""

from legion_core.protocol.events import Notice
from legion_core.protocol.messages import ToolResultMessage
from legion_core.protocol.records import Node
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor


class WallNotices(Feature):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._told: set[str] = set()

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        wall = (result.details or {}).get("wall") if result.tool_name == "bash" else None
        if isinstance(wall, str) and wall not in self._told and not self.tree.briefs[node.key].read_only:
            self._told.add(wall)
            self.ledger.emit(Notice(f"The sandbox stopped a command of {node.id}. {wall}", "warning"))
