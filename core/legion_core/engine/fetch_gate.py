"""An address can carry anything out, so `fetch` reaches the hosts that a command may reach, and asks about the rest."""

from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node
from legion_core.protocol.tools import Permit
from legion_core.supervisor.feature import Feature


class FetchGate(Feature):
    async def before_call(self, node: Node, permit: Permit) -> None:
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
