"""Only the user can open a path, so they hear of the first write that the sandbox refuses to a writer."""

from legion_core.protocol.describe import title_of
from legion_core.protocol.events import Notice
from legion_core.protocol.messages import ToolResultMessage, text_of
from legion_core.protocol.records import Node
from legion_core.supervisor.feature import Feature
from legion_core.system.sandbox import BLOCKED, is_blocked_write


class BlockedWrites(Feature):
    _told = False

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        if result.tool_name != "bash" or self._told or self.tree.briefs[node.key].read_only:
            return
        output, blocked, _ = text_of(result).partition(BLOCKED)
        said = next((line for line in output.splitlines() if is_blocked_write(line)), "")
        if blocked and "/.git/" not in said:  # opening git's own files would let an agent plant a hook
            self._told = True
            cure = "If it needs that path, add it to subagents.legion.sandboxWritable in your settings."
            self.ledger.emit(Notice(f"The sandbox refused {node.id} a write ({title_of(said)}). {cure}", "warning"))
