"""The roles of a session: found in folders, overridden by the settings, limited by a roster team."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from legion_core.config import card
from legion_core.config.cache import read_all
from legion_core.config.files import is_markdown, list_folder, subfolders
from legion_core.config.guests import roles_of_installed
from legion_core.config.notes import Notes
from legion_core.config.role import Role, Source
from legion_core.config.settings import Member, RosterTeam, SubagentSettings
from legion_core.protocol.errors import Refusal

_NEEDED = ("reviewer", "worker", "planner")  # squads, merges and plans can't do without them


class Roles:
    """Every role of a session, and which of them are on offer."""

    def __init__(self, roles: list[Role], roster: list[Role] | None = None, baseline: Role | None = None) -> None:
        self._all = roles
        self._offered = [role for role in (roles if roster is None else roster) if not role.disabled]
        self.baseline = baseline  # the project's `_baseline.md`

    def every(self) -> list[Role]:
        return list(self._all)

    def offered(self) -> list[Role]:
        return list(self._offered)

    def get(self, name: str, *, any_roster: bool = False) -> Role:
        """The role with this name or alias. `any_roster` also reaches those that the roster team leaves out."""
        role = _named(self._offered, name)
        if any_roster:
            others = [other for other in self._all if not other.disabled or other.name in _NEEDED]
            role = _named(self._offered + others, name)
        if role is None:
            offered = ", ".join(role.name for role in self._offered) or "none"
            raise Refusal("UNKNOWN_AGENT", f"No role named {name!r} is on offer. The roles are: {offered}.")
        return role

    def personas(self) -> list[Role]:
        """The project's personas, as their cards have them: `baseline` is not added."""
        return [role for role in self._all if role.persona and not role.disabled]


def load_roles(
    folders: list[tuple[Source, Path]], settings: SubagentSettings, team: RosterTeam | None, notes: Notes
) -> Roles:
    """`folders` come in rising precedence."""
    found: dict[str, Role] = {}
    baseline = None
    for source, folder in folders:
        for role in read_all(list(_cards(str(folder), set())), Role, card.read_card, notes):
            role.source = source
            if os.path.basename(role.path).lower() == "_baseline.md":
                baseline = role if source == "project" else baseline
                continue
            role.persona = role.persona if source == "project" else None
            if source == "bundled" and settings.disable_builtins:
                found.setdefault(role.name, replace(role, disabled=True))
                continue
            found[role.name.lower()] = _succeeding(role, found.get(role.name.lower()), str(folder), notes)

    if "worker" in found and not settings.disable_builtins:
        for role in roles_of_installed(found["worker"]):
            found.setdefault(role.name, role)
    for name, values in settings.agent_overrides.items():
        if target := _named(list(found.values()), name):
            found[target.name.lower()] = card.override(target, values)
        else:
            notes.warnings.append(f"subagents.agentOverrides.{name} names no role")
    generalists = [role for role in found.values() if role.persona == "generalist" and not role.disabled]
    if len(generalists) == 1:
        generalists[0].primary = True
    roles = list(found.values())
    return Roles(roles, _roster(roles, team, notes.warnings), baseline)


def _succeeding(role: Role, earlier: Role | None, folder: str, notes: Notes) -> Role:
    """What stands when `role` has the name of an `earlier` one."""
    if earlier is None:
        return role
    if earlier.source != "bundled":
        notes.lost_name(earlier.path, "Legion itself" if role.source == "bundled" else folder)
    if role.source == "bundled":
        return role
    # The engine knows some roles by name, and still needs their prompts when a card only switches them off.
    return replace(earlier, disabled=True) if role.disabled else replace(role, name=earlier.name)


def _roster(roles: list[Role], team: RosterTeam | None, warnings: list[str]) -> list[Role] | None:
    if team is None or team.members is None:
        return None
    roster = {}
    for member in team.members:
        if isinstance(member, str):
            member = Member(agent=member)
        if role := _named(roles, member.agent):
            roster[role.name] = card.override(role, member)
        else:
            warnings.append(f"The team's member {member.agent} is not a role")
    return list(roster.values())


def _named(roles: list[Role], name: str) -> Role | None:
    """A role's own name beats another's alias, and a later card's alias beats an earlier one's."""
    name = name.strip().lower()
    by_alias = (role for role in reversed(roles) if name in map(str.lower, role.aliases))
    return next((role for role in roles if role.name.lower() == name), None) or next(by_alias, None)


def _cards(folder: str, seen: set[str]) -> Iterator[str]:
    entries = [entry for entry in list_folder(folder) if entry.name[0] != "_" or entry.name.lower() == "_baseline.md"]
    yield from (entry.path for entry in entries if is_markdown(entry.name) and not entry.name.endswith(".chain.md"))
    for inner in subfolders(entries, seen):
        yield from _cards(inner, seen)
