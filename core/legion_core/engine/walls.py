"""A workspace's walls, where the engine has a part in them: `fetch`, and telling of one that stopped a command."""

import re

from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Text, ToolResultMessage
from legion_core.protocol.records import Node
from legion_core.protocol.tools import Permit, ToolResult
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor

_WRITES_TO_TMP = r"(>|\s-o|\btee|\b(cp|mv) [^;&|]*\s)\s*/tmp/"


class Walls(Feature):
    """Only the user can open a wall, so they hear once of each that stops a writer."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._told: set[str] = set()
        self._know_of_tmp: set[int] = set()

    async def before_call(self, node: Node, permit: Permit) -> None:
        """An address can carry anything out, so `fetch` reaches the hosts that a command may, and asks of the rest."""
        settings = self.config.settings.subagents.legion
        if permit.call.name != "fetch" or permit.access == "outside":
            return
        if settings.sandbox == "off" or settings.sandbox_network == "open":
            return
        from legion_core.tools.web import host_of

        host, port = host_of(str(permit.call.arguments.get("url")))
        workspaces = self.supervisor.workspaces
        if not (workspaces.machine.allows(host, port) or await workspaces.hosts.allows(node.key, node.id, host)):
            raise Refusal("FORBIDDEN", f"The user has not allowed {host}. They can add it to `sandboxNetwork`.")

    async def after_call(self, node: Node, permit: Permit, result: ToolResult) -> None:
        """Or an agent in the checkout would send the user to a file that they cannot see."""
        shells = self.supervisor.shells
        if permit.call.name != "bash" or permit.access == "outside" or node.key in self._know_of_tmp:
            return
        command = str(permit.call.arguments.get("command")).replace(self.session.project, ".")
        if re.search(_WRITES_TO_TMP, command) and not shells.has_workspace(node):
            self._know_of_tmp.add(node.key)
            if (await shells.confinement()).method == "bubblewrap":
                result.content.append(Text("\n[What you write in /tmp stays in the sandbox: the user cannot see it.]"))

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        wall = (result.details or {}).get("wall") if result.tool_name == "bash" else None
        can_ask = not self.supervisor.shells.has_workspace(node)
        if isinstance(wall, str) and not (wall in self._told or can_ask or self.tree.assignments[node.key].read_only):
            self._told.add(wall)
            self.supervisor.warn(f"The sandbox stopped a command of {node.id}. {wall}")
