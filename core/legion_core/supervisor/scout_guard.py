"""Reminds a root that reads file after file that a scout could do it in a context of its own."""

import time

from legion_core.config.role import READING_TOOLS
from legion_core.protocol.messages import FROM_LEGION, ToolResultMessage
from legion_core.protocol.records import ROOT, Node
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor

RESETS = ("subagent", "vexillatio", "write", "edit")
REMINDER = (
    "That is {count} reads and searches in a row. If there is much more to look through, give it to a scout, "
    "with vexillatio or subagent, and keep your own context small. If you are nearly there, carry on."
)


class ScoutGuard(Feature):
    """Counts the root's reads and searches in a row."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._override: bool | None = None
        self._count = 0
        self._quiet_until = 0.0
        self.slashes = {"scout-guard": lambda _: self._set(True), "no-scout-guard": lambda _: self._set(False)}

    async def _set(self, enabled: bool) -> str:
        self._override = enabled
        return f"The scout guard is {'on' if enabled else 'off'} for this session."

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        if node.key != ROOT:
            return
        settings = self.supervisor.config.settings.subagents.scout_guard
        now = time.monotonic()
        self._count = 0 if result.tool_name in RESETS else self._count + (result.tool_name in READING_TOOLS)
        enabled = settings.enabled if self._override is None else self._override
        due = enabled and self._count >= settings.threshold and now >= self._quiet_until
        if due and "subagent" in self.tree.assignments[ROOT].tools:
            self.supervisor.send(node, "reminder", REMINDER.format(count=self._count), envelope=FROM_LEGION)
            self._count = 0
            self._quiet_until = now + settings.cooldown_ms / 1000
