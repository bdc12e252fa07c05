"""The persona commands, and what the active persona does to the root."""

import os
import re
import shlex
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from legion_core.agent.prompt import join, template
from legion_core.config.role import Role
from legion_core.personas.roster import BACKEND_VARIABLE, SET_ASIDE, Roster, backend_named, describe_personas
from legion_core.protocol.describe import title_of
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.records import ROOT
from legion_core.protocol.slash import ALIASES, SLASHES, Slash
from legion_core.supervisor.feature import Draft, Feature
from legion_core.supervisor.supervisor import Supervisor

if TYPE_CHECKING:
    from legion_core.personas.onboarding import Onboarding

USAGE = """Use one of:
  /persona onboard [--out FILE]                  set personas up by interview, or go on with that
  /persona quick-start                           create a baseline and a generalist
  /persona init [--from FILE] [--plan | --yes]   create, or only show, a manifest's or the draft's files
  /persona use NAME [REQUEST]                    talk to a persona
  /persona status | clear | doctor"""


class Personas(Feature):
    """Gives the root its persona, and the tools by which that asks the others."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        if self.ledger.holds("onboarding"):
            _ = self.onboarding

    @property
    def roster(self) -> Roster:
        return Roster(self.config, self.session.cwd)

    @cached_property
    def onboarding(self) -> "Onboarding":
        """Its part. It needs `yaml`, so it loads when it is first wanted."""
        from legion_core.personas.onboarding import Onboarding

        onboarding = self.part = Onboarding(self.supervisor)
        return onboarding

    @property
    def _interviewing(self) -> bool:
        return self.part is not None and self.onboarding.under_way

    # Hooks

    async def restore(self) -> None:
        self.reconfigured()
        if self.config.roles.personas() or self.part:
            backend_named(os.environ.get(BACKEND_VARIABLE) or "native", BACKEND_VARIABLE)

    def reconfigured(self) -> None:
        self.slashes = {
            "persona": self._persona,
            "persona-list": self._list,
            "persona-roundtable": self._roundtable,
            "generalist": lambda request: self._use(self.roster.primary().name, request),
        }
        self.slashes |= {slash.name: partial(self._use, slash.name) for slash in self.more_slashes()}

    def more_slashes(self) -> list[Slash]:
        templates = (prompt.name.lower() for prompt in self.config.templates)
        taken = {*ALIASES, *(slash.name for slash in SLASHES), *templates}
        return [
            Slash(name, "[REQUEST]", title_of(persona.description))
            for persona in self.config.roles.personas()
            if (name := persona.name.lower()) not in taken and re.fullmatch(r"[\w.-]+", name)
        ]

    async def slash(self, name: str, rest: str, piped: str) -> str:
        takes_request = re.match(r"(?i)use\s+\S", rest) if name == "persona" else name != "persona-list"
        if takes_request:
            return await self.slashes[name](f"{rest}\n\n{piped}".strip())
        return await super().slash(name, rest, piped)

    def offer(self, draft: Draft) -> list[str]:
        if draft.parent is None:
            return self._equip_root(draft)
        if draft.role.persona and not draft.launch.bare:  # launched like any other role
            self._equip_child(draft)
        return []

    def _equip_root(self, draft: Draft) -> list[str]:
        """The root keeps its own model and tools. Returns the tools that it gains."""
        if self._interviewing:
            draft.instructions.append(template("persona-onboarding"))
            return ["persona_setup"]
        roster = self.roster
        if not (persona := roster.find(self.session.persona or "")):
            # An untrusted project may yet be trusted, and then the persona is back.
            if self.session.persona and not roster.config.untrusted:
                self.ledger.emit(Notice(f"The persona {self.session.persona} is gone.", "warning"))
                self.session.persona = None
                self.ledger.save(self.session)
            return []
        role = roster.whole(persona)
        others = describe_personas([other for other in roster.personas if other is not persona])
        own = {name: getattr(role, name) for name in ("prompt", "prompt_mode", "docs", "skills")}
        draft.launch.role = replace(draft.role, **own)
        draft.instructions.append(template("persona-direct").format(name=role.name, others=others))
        moderates = persona.persona == "generalist" and persona.primary and roster.specialists
        return ["persona_consult", *(["persona_roundtable"] if moderates else [])]

    def _equip_child(self, draft: Draft) -> None:
        """Its docs are named from where it works, which in a worktree is not where the user does."""
        cwd = os.path.join(self.session.project, os.path.relpath(draft.cwd, draft.workspace))
        draft.launch.role = Roster(self.config, cwd).whole(draft.role)

    # Commands

    async def _persona(self, rest: str) -> str:
        action, *more = rest.split(maxsplit=1) or ["status"]
        match [action.lower(), *more]:
            case ["use", words]:
                return await self._use(*words.split(maxsplit=1))
            case ["status"]:
                return self._status()
            case ["clear"]:
                said = SET_ASIDE if self._interviewing else "No persona is active."
                self._switch(None, "")
                return said
            case ["doctor"]:
                return self._doctor()
            case ["quick-start"]:
                return await self.onboarding.quick_start()
            case ["onboard" | "init", *_]:
                return await self._onboard("".join(more))
        raise BadSetup(USAGE)

    async def _onboard(self, flags: str) -> str:
        given = _parse(flags)
        plan = "--plan" in given or "status" in given
        yes = "--yes" in given
        if not (plan or yes or "--from" in given):
            return await self.onboarding.begin(given.get("--out"))
        if "--out" in given:
            raise BadSetup(USAGE)
        return await self.onboarding.apply(given.get("--from"), plan=plan, yes=yes)

    async def _use(self, name: str, request: str = "") -> str:
        return self._switch(self.roster.get(name), request)

    def _switch(self, persona: Role | None, request: str) -> str:
        if self.part:
            self.onboarding.leave()
        self.session.persona = persona.name if persona else None
        self.ledger.save(self.session)
        self.supervisor.refresh_root()
        if not request:
            return self._status()
        self.supervisor.tell_root(request)
        return ""

    async def _roundtable(self, query: str) -> str:
        roster = self.roster
        moderator = roster.primary()
        if not query:
            raise BadSetup("Use /persona-roundtable QUESTION.")
        if not roster.specialists:
            raise BadSetup("A round-table needs a persona with `role: specialist`. /persona onboard adds some.")
        return self._switch(moderator, join(query, template("persona-roundtable")))

    def _status(self) -> str:
        if self._interviewing:
            return "Onboarding is under way. /persona clear sets it aside."
        if persona := self.roster.find(self.session.persona or ""):
            return f"The active persona is {persona.name} ({persona.persona}): {title_of(persona.description)}"
        return "No persona is active. " + ("/persona-list shows them." if self.roster.personas else self.roster.absence)

    def _slash_of_each(self) -> dict[str, str]:
        """By the persona's name in lower case."""
        commands = {slash.name: f"/{slash.name}" for slash in self.more_slashes()}
        with suppress(Refusal):
            commands.setdefault(self.roster.primary().name.lower(), "/generalist")
        return commands

    async def _list(self, rest: str) -> str:
        roster = self.roster
        commands = self._slash_of_each()
        lines = []
        for role in roster.personas:
            facts: list[str] = [role.persona or ""]
            if role.primary and role in roster.generalists:
                facts.append("primary")
            if role.name == self.session.persona:
                facts.append("active")
            command = commands.get(role.name.lower(), f"/persona use {role.name}")
            lines.append(f"{command} ({', '.join(facts)}): {title_of(role.description)}")
        return "\n".join(lines) or roster.absence

    def _doctor(self) -> str:
        from legion_core.personas.doctor import examine

        self.supervisor.reload()  # the user has probably just edited a card
        return examine(self.supervisor, self.roster, self._slash_of_each())


class Panels(Feature):
    """Its parts are consults and round-tables, which load once there are personas, or calls left to carry on."""

    async def restore(self) -> None:
        self.reconfigured()

    def reconfigured(self) -> None:
        if self.part or not (self.config.roles.personas() or self.tree.assignments[ROOT].memos):
            return
        from legion_core.personas.consult import Consults
        from legion_core.personas.participants import Participants
        from legion_core.personas.roundtable import Roundtables

        participants = self.part = Participants(self.supervisor)
        consults = participants.part = Consults(participants)
        consults.part = Roundtables(participants)


def _parse(flags: str) -> dict[str, str]:
    try:
        words = iter(shlex.split(flags))
    except ValueError as error:
        raise BadSetup(f"{error}.\n{USAGE}") from None
    given = {}
    for word in words:
        flag, _, value = word.partition("=")
        takes_file = flag in ("--out", "--from")
        given[flag] = value or (next(words, "") if takes_file else "")
        if not (given[flag] if takes_file else word in ("--plan", "--yes", "status")):
            raise BadSetup(USAGE)
    return given
