"""`teams.json`: the model presets, and the limits and switches that share the file with them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from legion_core.config.fields import About, Amount, Count, Section
from legion_core.config.files import Json, merged
from legion_core.config.model import split_level
from legion_core.config.notes import Notes
from legion_core.config.validation import read_valid, validate
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.messages import Level

NORMAL = "normal"  # the name that stands for no preset


def _target(written: object) -> object:
    return {"model": written} if isinstance(written, str) else written


def _check_model(model: str | None) -> None:
    if model is not None and "/" not in split_level(model)[0].strip("/"):
        raise ValueError("must name a model as provider/id")


class Target(Struct, frozen=True):
    model: Annotated[str | None, About("`provider/id`; unset, the preset's")] = None
    thinking: Annotated[Level | None, About("Its level; unset, the preset's")] = None

    def __post_init__(self) -> None:
        _check_model(self.model)


class Preset(Struct, frozen=True):
    """The models that every child uses. A session keeps a copy, so that editing the file doesn't change it."""

    name: Annotated[str, About("Taken from its key")] = ""
    model: Annotated[str, About("`provider/id`, for every role that `agents` doesn't name")] = ""
    thinking: Annotated[Level | None, About("Its level; unset, the parent's")] = None
    agents: Annotated[dict[str, Annotated[Target, About(read=_target)]], About("Other models, by role")] = {}
    aliases: Annotated[tuple[str, ...], About("A message that begins with one of these picks it")] = ()

    def __post_init__(self) -> None:
        _check_model(self.model)

    def target(self, role: str) -> tuple[str, Level | None]:
        own = self.agents.get(role.lower(), Target())
        return own.model or self.model, own.thinking or self.thinking


class PeerSettings(Section, frozen=True):
    enabled: Annotated[bool, About("Lets your sessions write to each other")] = False
    scope: Annotated[Literal["project", "all"], About("Peers are this `project`'s sessions, or `all`")] = "project"
    policy: Annotated[Literal["hold", "accept", "refuse"], About("`hold` asks you; or `accept`, `refuse`")] = "hold"


class TaskSettings(Section, frozen=True):
    enabled: Annotated[bool, About("Offers agents the task board")] = True


class _Limits(Section, frozen=True):
    max_concurrent: Annotated[Count | None, About("A further cap on active agents")] = None
    default_timeout: Annotated[Amount, About("Seconds for a role that states none; 0 is no limit")] = 0
    default_max_turns: Annotated[Count, About("Turns for a role that states none; 0 is no limit")] = 0
    worktree_isolation: Annotated[bool, About("A worktree for each writer whose card doesn't say")] = False
    backend: Annotated[Literal["auto", "headless"], About("`headless` never opens tmux panes")] = "auto"
    tasks: TaskSettings = TaskSettings()
    peers: PeerSettings = PeerSettings()


class _Written(_Limits, frozen=True):
    teams: dict[str, Any] = {}  # each is validated by itself, so that a bad one spoils no other


class TeamsFile(_Limits, frozen=True):
    """The user's or a project's `teams.json`."""

    presets: Annotated[dict[str, Preset], About("Model presets, by name")] = field(default_factory=dict, name="teams")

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


def load_teams(user_file: Path, project_file: Path | None, notes: Notes) -> TeamsFile:
    data: Json = {}
    presets: dict[str, Preset] = {}
    teams = TeamsFile()
    for file in filter(None, (user_file, project_file)):
        own = read_valid(file, _Written, notes).stated
        for name, raw in own.pop("teams", {}).items():
            with notes.skipping(file, f"the preset {name}"):
                presets[name] = _preset(name, raw, file)
        allowed = teams.peers
        data = merged(data, own)
        teams = msgspec.convert(data, TeamsFile, strict=False)
        if file is project_file and (peers := _strictest(allowed, teams.peers)) != teams.peers:
            notes.warn(file, f"{file}: a project can't loosen peers; change them in {user_file}")
            teams = replace(teams, peers=peers)
    notes.warnings += _shared_aliases(presets)
    return replace(teams, presets=presets)


def _shared_aliases(presets: dict[str, Preset]) -> Iterator[str]:
    owners: dict[str, str] = {}
    for preset in presets.values():
        for alias in preset.aliases:
            if (other := owners.get(_folded(alias), preset.name)) != preset.name:
                yield f"The presets {other} and {preset.name} share the alias {alias!r}, which picks {preset.name}."
            owners[_folded(alias)] = preset.name


def _preset(name: str, raw: object, file: Path) -> Preset:
    if name.lower() == NORMAL:
        raise BadSetup(f"{file}: that name is reserved")
    written = validate(raw, Preset, file, f"teams.{name}").value
    model, level = split_level(written.model)
    targets = {role.lower(): _with_level_apart(target) for role, target in written.agents.items()}
    aliases = tuple(alias for alias in written.aliases if alias.strip())
    return Preset(name, model, level or written.thinking, targets, aliases)


def _with_level_apart(target: Target) -> Target:
    model, level = split_level(target.model or "")
    return Target(model or None, level or target.thinking)


def _strictest(user: PeerSettings, project: PeerSettings) -> PeerSettings:
    scope = user.scope if user.scope == "project" else project.scope
    policy = min(user.policy, project.policy, key=("refuse", "hold", "accept").index)
    return PeerSettings(user.enabled and project.enabled, scope, policy)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
