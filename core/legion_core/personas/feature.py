"""Personas, as the engine sees them. A project without any loads nothing but this file."""

import re
from functools import partial
from typing import TYPE_CHECKING

from legion_core.protocol.describe import title_of
from legion_core.protocol.messages import ToolResultMessage
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.slash import ALIASES, SLASHES, Slash
from legion_core.supervisor.feature import Draft, Feature

if TYPE_CHECKING:
    from legion_core.personas.desk import Desk

COMMANDS = ("persona", "persona-list", "persona-roundtable", "generalist")


class Personas(Feature):
    _desk: "Desk | None" = None

    @property
    def desk(self) -> "Desk":
        from legion_core.personas.desk import Desk

        self._desk = self._desk or Desk(self)
        return self._desk

    async def restore(self) -> None:
        self.reconfigured()
        if self.supervisor.config.roles.personas() or self.ledger.holds("onboarding"):
            self.desk.check_environment()

    def reconfigured(self) -> None:
        self.slashes = {name: partial(self._command, name) for name in COMMANDS}
        self.slashes |= {slash.name: partial(self._use, slash.name) for slash in self.more_slashes()}

    def more_slashes(self) -> list[Slash]:
        config = self.supervisor.config
        taken = {*ALIASES, *(slash.name for slash in SLASHES), *(prompt.name.lower() for prompt in config.templates)}
        return [
            Slash(name, "[REQUEST]", title_of(persona.description))
            for persona in config.roles.personas()
            if (name := persona.name.lower()) not in taken and re.fullmatch(r"[\w.-]+", name)
        ]

    async def slash(self, name: str, rest: str, piped: str) -> str:
        takes_request = re.match(r"(?i)use\s+\S", rest) if name == "persona" else name != "persona-list"
        if takes_request:
            return await self.slashes[name](f"{rest}\n\n{piped}".strip())
        return await super().slash(name, rest, piped)

    async def _command(self, name: str, rest: str) -> str:
        return await self.desk.command(name, rest)

    async def _use(self, name: str, request: str) -> str:
        return self.desk.use(name, request)

    def offer(self, draft: Draft) -> list[str]:
        if draft.parent is None:
            return self.desk.dress_root(draft) if self._desk or self.supervisor.session.persona else []
        if draft.role.persona and not draft.launch.bare:  # launched like any other role
            self.desk.dress_child(draft)
        return []

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        if self._desk and node.key == ROOT:
            self._desk.leaves.answered(result.tool_call_id)
        elif self._desk:
            self._desk.consults.tally(node, result)
