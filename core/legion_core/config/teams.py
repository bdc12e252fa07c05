"""`teams.json`: the model presets, and the limits and switches that share the file with them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from legion_core.config.files import Json, convert, merged, read_json
from legion_core.config.model import split_level
from legion_core.config.settings import Amount, Count, Section
from legion_core.config.spelling import tidied
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.messages import Level

NORMAL = "normal"  # the name that stands for no preset


class Target(Struct, frozen=True):
    model: str | None = None  # `provider/id`, with no level; None: the preset's
    thinking: Level | None = None


class Preset(Struct, frozen=True):
    """The models that every child uses. A session keeps a copy, so that editing the file doesn't change it."""

    name: str
    model: str
    thinking: Level | None = None
    agents: dict[str, Target] = field(default_factory=dict)  # by role, in lower case
    aliases: tuple[str, ...] = ()

    def target(self, role: str) -> tuple[str, Level | None]:
        own = self.agents.get(role.lower(), Target())
        return own.model or self.model, own.thinking or self.thinking


class PeerSettings(Section, frozen=True):
    enabled: bool = False
    scope: Literal["project", "all"] = "project"
    policy: Literal["hold", "accept", "refuse"] = "hold"


class TaskSettings(Section, frozen=True):
    enabled: bool = True


class TeamsFile(Section, frozen=True):
    max_concurrent: Count | None = None
    default_timeout: Amount = 0  # seconds; 0: no limit, like `default_max_turns`
    default_max_turns: Count = 0
    worktree_isolation: bool = False
    backend: Literal["auto", "headless"] = "auto"
    tasks: TaskSettings = TaskSettings()
    peers: PeerSettings = PeerSettings()
    presets: dict[str, Preset] = field(default_factory=dict, name="teams")

    def match_alias(self, text: str) -> tuple[str, str] | None:
        """The preset that a message picks (`NORMAL` for none) and the task that follows; None if it picks nothing."""
        named = [(alias, preset.name) for preset in self.presets.values() for alias in preset.aliases]
        named += [(NORMAL, NORMAL), ("use my normal team", NORMAL)]
        names = {_folded(alias): name for alias, name in named}
        text = text.strip()
        line = text.partition("\n")[0]
        # The whole line first, since an alias may hold a colon itself.
        for end in (len(line), *(n for n, letter in enumerate(line[:500]) if letter == ":")):
            if name := names.get(_folded(line[:end])):
                return name, text[end + 1 :].strip()
        return None


def load_teams(user_file: Path, project_file: Path | None, warnings: list[str]) -> TeamsFile:
    data: Json = {}
    presets: dict[str, Preset] = {}
    teams = TeamsFile()
    for file in filter(None, (user_file, project_file)):
        if not (own := tidied(read_json(file), TeamsFile)):
            continue
        for name, raw in convert(own.pop("teams", {}), dict[str, Any], file, "teams").items():
            try:
                presets[name] = _preset(name, raw, file)
            except BadSetup as error:
                warnings.append(f"Skipped the preset {name}: {error}")
        data, allowed = merged(data, own), teams.peers
        teams = convert(data, TeamsFile, file)
        if file is project_file and (peers := _strictest(allowed, teams.peers)) != teams.peers:
            warnings.append(f"{file}: a project can't loosen peers; change them in {user_file}")
            teams = replace(teams, peers=peers)
    warnings += _shared_aliases(presets)
    return replace(teams, presets=presets)


def _shared_aliases(presets: dict[str, Preset]) -> Iterator[str]:
    owners: dict[str, str] = {}
    for preset in presets.values():
        for alias in preset.aliases:
            if (other := owners.get(_folded(alias), preset.name)) != preset.name:
                yield f"The presets {other} and {preset.name} share the alias {alias!r}, which picks {preset.name}."
            owners[_folded(alias)] = preset.name


def _preset(name: str, raw: object, file: Path) -> Preset:
    where = f"teams.{name}"
    written = convert(raw, dict[str, Any], file, where)
    default = _target(written, file, where)
    if default.model is None or name.lower() == NORMAL:
        raise BadSetup(f"{file}: {where} needs a model" if default.model is None else f"{file}: that name is reserved")
    agents = convert(written.get("agents", {}), dict[str, Any], file, f"{where}.agents")
    targets = {role.lower(): _target(own, file, f"{where}.agents.{role}") for role, own in agents.items()}
    aliases = convert(written.get("aliases", ()), tuple[str, ...], file, f"{where}.aliases")
    return Preset(name, default.model, default.thinking, targets, tuple(alias for alias in aliases if alias.strip()))


def _target(raw: object, file: Path, where: str) -> Target:
    target = convert({"model": raw} if isinstance(raw, str) else raw, Target, file, where)
    if target.model is None:
        return target
    model, level = split_level(target.model)
    if "/" not in model.strip("/"):
        raise BadSetup(f"{file}: {where} must name a model as provider/id")
    return Target(model, level or target.thinking)


def _strictest(user: PeerSettings, project: PeerSettings) -> PeerSettings:
    return PeerSettings(
        user.enabled and project.enabled,
        user.scope if user.scope == "project" else project.scope,
        min(user.policy, project.policy, key=("refuse", "hold", "accept").index),
    )


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
