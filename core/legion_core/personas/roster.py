"""A project's personas: who they are, what the baseline adds to them, and what is wrong with their cards."""

import os
from pathlib import Path

from msgspec.structs import replace

from legion_core.agent.prompt import join
from legion_core.config import card
from legion_core.config.files import read_json
from legion_core.config.load import Config
from legion_core.config.role import READING_TOOLS, Role
from legion_core.config.skills import skill_named
from legion_core.protocol.describe import names
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.records import SpawnMode

BACKENDS: dict[str, SpawnMode] = {"native": "inprocess", "legacy": "pi"}
BACKEND_VARIABLE = "PI_PERSONA_BACKEND"
SET_ASIDE = "Onboarding is set aside. /persona onboard takes it up again."


def backend_named(name: object, where: object) -> str:
    if not isinstance(name, str) or name.strip().lower() not in BACKENDS:
        raise BadSetup(f"{where}: the persona backend is `native` or `legacy`, not {name!r:.60}.")
    return name.strip().lower()


def untrusted_advice(config: Config) -> str:
    why = f"This project's configuration ({config.untrusted_names}) is not trusted, so it is ignored."
    return f"{why} Look it over; then /trust, or --approve for one run."


class Roster:
    """The personas of one configuration, as they are seen from one working directory."""

    def __init__(self, config: Config, cwd: str) -> None:
        self.config = config
        self._cwd = cwd
        self.personas = sorted(config.roles.personas(), key=lambda role: (role.persona, not role.primary, role.name))
        self.generalists = [role for role in self.personas if role.persona == "generalist"]
        self.specialists = [role for role in self.personas if role.persona == "specialist"]
        self.home = Path(os.path.realpath(config.project_dir.parent if config.project_dir else config.root))

    @property
    def absence(self) -> str:
        """Why there is no persona."""
        advice = untrusted_advice(self.config) if self.config.untrusted else "/persona onboard sets them up."
        return f"No persona setup was found. {advice}"

    def find(self, name: str) -> Role | None:
        name = name.strip().removeprefix("/").lower()
        by_name = (role for role in self.personas if role.name.lower() == name)
        return next(by_name, None) or next((r for r in self.personas if name in map(str.lower, r.aliases)), None)

    def get(self, name: str) -> Role:
        if persona := self.find(name):
            return persona
        known = f"The personas are: {names(role.name for role in self.personas)}." if self.personas else self.absence
        raise Refusal("UNKNOWN_AGENT", f"No persona is named {name[:64]!r}. {known}")

    def is_role(self, name: str) -> bool:
        try:
            return bool(self.config.roles.get(name, any_roster=True))
        except Refusal:
            return False

    def primary(self) -> Role:
        primaries = [role for role in self.generalists if role.primary]
        if len(primaries) == 1:
            return primaries[0]
        if not self.personas:
            raise BadSetup(self.absence)
        if not self.generalists:
            raise BadSetup("No persona has `role: generalist`. /persona quick-start adds one.")
        raise BadSetup(f"Exactly one of {names(role.name for role in self.generalists)} must have `primary: true`.")

    def whole(self, persona: Role) -> Role:
        """With the baseline added, and only the docs that are inside the project."""
        base = self.config.roles.baseline or Role(name="")
        docs = (self.place_of(doc) for doc in (*base.docs, *persona.docs))
        merged = replace(
            persona,
            prompt=join(base.prompt, persona.prompt),
            docs=_once(*(os.path.relpath(doc, os.path.realpath(self._cwd)) for doc in docs if doc)),
            skills=_once(*base.skills, *persona.skills),
            tools=_once(*persona.tools, *(base.tools if base.tools_stated else ())),
            other_tools=_once(*persona.other_tools, *base.other_tools),
            restricted_tools=_once(*persona.restricted_tools, *base.restricted_tools),
        )
        return card.apply(merged, card.Card())  # which takes out denied tools, and sees whether it is read-only

    def consulted(self, persona: Role) -> Role:
        return self.whole(persona if persona.tools_stated else replace(persona, tools=READING_TOOLS))

    def place_of(self, doc: str) -> Path | None:
        """None if it leads out of the project."""
        if doc.startswith("~") or "\0" in doc:
            return None
        path = Path(os.path.realpath(self.home / doc))
        return path if path.is_relative_to(self.home) else None

    def lacks(self, role: Role) -> list[str]:
        """What a card asks for that cannot be given."""
        missing = [f"there is no skill {name}" for name in role.skills if not skill_named(self.config.skills, name)]
        return missing + [f"there is no tool {name}" for name in role.dropped_tools]

    def bad_docs(self, role: Role) -> list[str]:
        places = {doc: self.place_of(doc) for doc in role.docs}
        return [
            f"the doc {doc} " + ("does not exist" if place else "is outside the project, and is left out")
            for doc, place in places.items()
            if not (place and os.path.exists(place))
        ]

    def backend(self) -> tuple[str, str]:
        """Its name, and what chose it."""
        if name := os.environ.get(BACKEND_VARIABLE):
            return backend_named(name, BACKEND_VARIABLE), BACKEND_VARIABLE
        file = self.config.project_dir and self.config.project_dir / "persona.json"
        if file and (written := read_json(file).get("backend")) is not None:
            return backend_named(written, file), ".pi/persona.json"
        return "native", "the default"


def describe_personas(personas: list[Role]) -> str:
    return "\n".join(f"- {role.name} ({role.persona}): {role.description[:300]}" for role in personas) or "(none)"


def _once(*items: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))
