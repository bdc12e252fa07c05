"""Holds every call to the rules, the mode and the user's hooks, and serves `/permissions`."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

from legion_core.config.permissions import THIS_RUN, Rule, parse_rule
from legion_core.config.role import WRITING_TOOLS
from legion_core.permissions.modes import Modes
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.records import Node
from legion_core.protocol.tools import Permit, ToolResult
from legion_core.supervisor.feature import Draft, Feature
from legion_core.supervisor.supervisor import Supervisor
from legion_core.tools.toolbox import arguments_of

if TYPE_CHECKING:
    from legion_core.permissions.asking import Asker


class Permissions(Feature):
    """Most calls meet no rule and want nothing, and for those nothing more is loaded."""

    def __init__(self, supervisor: Supervisor, modes: Modes) -> None:
        super().__init__(supervisor)
        self._modes = modes
        self.slashes = {"permissions": self._slash}

    @cached_property
    def _asker(self) -> "Asker":
        from legion_core.permissions.asking import Asker

        return Asker(self.supervisor, self._modes)

    async def restore(self) -> None:
        for rule in self._flags():
            if rule.problem:
                raise BadSetup(f"--allow {rule.text}: {rule.problem}.")
        self.reconfigured()

    def reconfigured(self) -> None:
        self.config.rules += self._flags()

    def _flags(self) -> list[Rule]:
        return [parse_rule("allow", text, THIS_RUN, self.session.cwd) for text in self.options.allow]

    @property
    def _is_strict(self) -> bool:
        has_limits = any(rule.effect != "allow" for rule in self.config.rules)
        return has_limits or self.session.mode != "auto"

    def _may_want_more(self, node: Node, permit: Permit) -> bool:
        """Whether it may need more than a confined call has."""
        call = permit.call
        if call.name == "fetch":
            return bool(self.config.rules)
        if self.tree.assignments[node.key].workspace != self.session.project:
            return False
        if call.name != "bash":
            return call.name in WRITING_TOOLS
        arguments = arguments_of(call)
        return bool(arguments.get("outside") or re.search(r"\bgit\b", str(arguments.get("command"))))

    async def before_call(self, node: Node, permit: Permit) -> None:
        if self._is_strict or permit.question or self._may_want_more(node, permit):
            await self._asker.permit_call(node, permit)

    async def after_call(self, node: Node, permit: Permit, result: ToolResult) -> None:
        if permit.call.name == "grep" and self._is_strict:
            self._asker.withhold_matches(node, permit, result)

    async def check_launch(self, draft: Draft) -> None:
        if self._is_strict and draft.parent and not draft.launch.silent:
            await self._asker.permit_launch(draft.parent, draft.role.name, draft.launch.task)

    async def _slash(self, rest: str) -> str:
        from legion_core.permissions.editing import carry_out

        return carry_out(self.supervisor, self._modes, rest)


class HookFeature(Feature):
    """Loads what calls the user's hooks, if there are any."""

    async def restore(self) -> None:
        self.reconfigured()

    def reconfigured(self) -> None:
        if self.config.hooks.usable and not self.part:
            from legion_core.permissions.hook_events import HookEvents

            self.part = HookEvents(self.supervisor)
