"""A set-up manifest, and the files that it stands for."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, Struct

from legion_core.config import card
from legion_core.config.fields import About
from legion_core.config.files import Json, read_text, why
from legion_core.config.role import Role
from legion_core.config.validation import validate
from legion_core.personas.roster import Roster
from legion_core.protocol.describe import names
from legion_core.protocol.errors import BadSetup

NAME = re.compile(r"[a-z][a-z0-9-]{0,31}")
MOST_PERSONAS = 100
LONGEST_MANIFEST = 200_000  # characters
PROSE = (".md", ".txt")
KEYS = ("name", "role", "primary", "description", "model", "docs", "skills", "tools", "prompt")  # as they are written


def _listed(value: object) -> object:
    """As on a card, a list may be written `a, b`."""
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


Names = Annotated[list[str], About(read=_listed)]


# A model is sent each `Meta`'s description, as a parameter of the interview's tool, and no `About`.
class Baseline(Struct, omit_defaults=True, kw_only=True, forbid_unknown_fields=True):
    prompt: Annotated[str, About("Its instructions")] = ""
    docs: Annotated[Names, Meta(description="Files or folders of the project to read first")] = []
    skills: Annotated[Names, About("Skills that it is told about")] = []
    tools: Annotated[
        Names, Meta(description="When consulted. Default: read, grep, find, ls. Also: bash, fetch, edit, write")
    ] = []


class Agent(Baseline, kw_only=True):
    name: Annotated[str, About("Up to 32 of a-z, 0-9 and -")]
    role: Annotated[Literal["generalist", "specialist"], About("A generalist takes any request")]
    description: Annotated[str, Meta(description="When to ask it")]
    primary: Annotated[bool, Meta(description="The main generalist, if there are several")] = False
    model: Annotated[str, Meta(description="Only if the user names one")] = ""


class Docs(Struct, omit_defaults=True, forbid_unknown_fields=True):
    files: Annotated[dict[str, str], About("Starter documents, by path")] = {}


class Manifest(Struct, omit_defaults=True, kw_only=True, forbid_unknown_fields=True):
    baseline: Baseline = msgspec.field(default_factory=Baseline)
    docs: Docs = msgspec.field(default_factory=Docs)
    agents: Annotated[list[Agent], Meta(max_length=MOST_PERSONAS), About("The personas")] = []


class _Loader(yaml.SafeLoader):
    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        """JSON is YAML, but escapes an emoji as two halves, which PyYAML leaves apart."""
        return str(super().construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16")


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        """A prompt of several lines stays several lines."""
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def read_manifest(path: Path) -> Manifest:
    try:
        text = read_text(path)
        if len(text) > LONGEST_MANIFEST:
            raise ValueError(f"it is longer than {LONGEST_MANIFEST:,} characters")
        data = yaml.load(text, _Loader)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise BadSetup(f"Cannot read the manifest {path}: {why(error)}") from None
    data = {str(key).lower(): value for key, value in _given(data).items()} if isinstance(data, dict) else {}
    if "agents" not in data or data.pop("version", 1) not in (1, "1"):
        raise BadSetup(f"{path} is not a persona manifest, which has `version: 1` and a list of `agents`.")
    data.pop("project", None)  # a name for people to read
    try:
        return validate(data, Manifest).value
    except BadSetup as error:
        raise BadSetup(f"{path}: {error}") from None


def _given(values: Any, depth: int = 3) -> Any:
    """`skills:` with nothing after it is as good as left out. `depth` ends a loop of YAML aliases."""
    if depth and isinstance(values, dict):
        return {key: _given(value, depth - 1) for key, value in values.items() if value is not None}
    return [_given(value, depth - 1) for value in values] if depth and isinstance(values, list) else values


def as_yaml(manifest: Manifest) -> str:
    docs = {"files": manifest.docs.files} if manifest.docs.files else {}
    head = {key: part for key, part in {"baseline": _in_order(manifest.baseline), "docs": docs}.items() if part}
    return _dump({"version": 1, **head, "agents": [_in_order(agent) for agent in manifest.agents]})


def _in_order(part: Baseline) -> Json:
    values = msgspec.to_builtins(part)
    return {key: values[key] for key in KEYS if key in values}


def _dump(values: Json) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def _check_whole(manifest: Manifest, roster: Roster) -> None:
    """Whether it makes a sound set of personas, with those that the project has."""
    check(manifest, roster)
    new = [agent for agent in manifest.agents if agent.role == "generalist" and not roster.find(agent.name)]
    if roster.generalists and new:
        raise BadSetup(f"The project has its generalist, {roster.generalists[0].name}. Add only specialists.")
    if not roster.generalists and len(new) != 1 and sum(agent.primary for agent in new) != 1:
        raise BadSetup("There must be a generalist, and of several exactly one must be `primary`.")


def check(manifest: Manifest, roster: Roster) -> None:
    """What must hold even of a draft."""
    listed = [agent.name for agent in manifest.agents]
    for name in listed:
        if not NAME.fullmatch(name):
            raise BadSetup(f"{name[:60]!r} cannot be a persona's name: use up to 32 of a-z, 0-9 and -, a letter first.")
        if listed.count(name) > 1:
            raise BadSetup(f"Two personas are named {name}.")
        if name == "readme" or (not roster.find(name) and roster.is_role(name)):
            raise BadSetup(f"The name {name} is taken by a role that is not a persona. Choose another.")
    parts = [manifest.baseline, *manifest.agents]
    skills = tuple(name for part in parts for name in part.skills)
    asked = card.Card(skills=skills, tools=tuple(name for part in parts for name in part.tools))
    if lacking := roster.lacks(card.apply(Role(name=""), asked)):
        raise BadSetup(f"A persona asks for what it cannot have: {'; '.join(lacking)}.")
    _check_docs(manifest, roster)


def _check_docs(manifest: Manifest, roster: Roster) -> None:
    docs = [*manifest.docs.files, *(doc for part in (manifest.baseline, *manifest.agents) for doc in part.docs)]
    places = {doc: place for doc in docs if (place := roster.place_of(doc))}
    if outside := [doc for doc in docs if doc not in places]:
        raise BadSetup(f"Docs must be inside the project, unlike {names(outside)}.")
    coming = {path for doc in manifest.docs.files for path in (places[doc], *places[doc].parents)}
    if missing := [doc for doc, place in places.items() if place not in coming and not os.path.exists(place)]:
        raise BadSetup(f"These docs do not exist: {names(missing)}. Name files or folders from the project's top.")
    for doc in manifest.docs.files:
        # Anything else could be configuration, or a hook, that would run without having been trusted.
        parts = places[doc].relative_to(roster.home).parts
        if not parts or not parts[-1].lower().endswith(PROSE) or any(part.startswith(".") for part in parts):
            raise BadSetup(f"docs.files cannot create {doc}: only {' and '.join(PROSE)} files outside hidden folders.")


def files_of(manifest: Manifest, roster: Roster, out: Path | None) -> dict[Path, str]:
    """With the manifest itself as `out`. A persona that the project has stands for its own card, wherever that is."""
    _check_whole(manifest, roster)
    folder = roster.home / ".pi/agents"
    files = {}
    if manifest.baseline != Baseline():
        baseline = roster.config.roles.baseline
        files[Path(baseline.path) if baseline else folder / "_baseline.md"] = _card(manifest.baseline)
    for agent in manifest.agents:
        persona = roster.find(agent.name)
        files[Path(persona.path) if persona else folder / f"{agent.name}.md"] = _card(agent)
    files |= {roster.home / doc: text for doc, text in manifest.docs.files.items()}
    if out in files:
        raise BadSetup("The manifest would take the place of a file that it lists. Give another with --out.")
    return files | ({out: as_yaml(manifest)} if out else {})


def _card(part: Baseline) -> str:
    front = {key: value for key, value in _in_order(part).items() if key not in ("description", "prompt")}
    about = f"description: {msgspec.json.encode(part.description).decode()}\n" if isinstance(part, Agent) else ""
    return f"---\n{_dump(front) if front else ''}{about}---\n{part.prompt.strip()}\n"


def preview(files: dict[Path, str], home: Path) -> str:
    """Each new file in full, so that nothing takes effect unseen."""
    new = {os.path.relpath(path, home): text for path, text in files.items() if not os.path.lexists(path)}
    kept = [os.path.relpath(path, home) for path in files if os.path.lexists(path)]
    lines = [f"Create: {', '.join(new) or 'nothing'}", *([f"Keep as they are: {', '.join(kept)}"] if kept else [])]
    return "\n\n".join(["\n".join(lines), *(f"── {path}\n{text.strip()}" for path, text in new.items())])


def create(files: dict[Path, str], home: Path) -> str:
    """Write those that do not exist, and say which."""
    made = list[str]()
    kept = list[str]()
    for path, text in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not (exists := os.path.lexists(path)):
                with open(path, "x", encoding="utf-8") as file:
                    file.write(text)
        except OSError as error:
            raise BadSetup(f"Cannot create {path}: {why(error)}. Created before that: {names(made)}.") from None
        (kept if exists else made).append(os.path.relpath(path, home))
    return f"Created {', '.join(made) or 'nothing'}." + (f" Kept as they were: {', '.join(kept)}." if kept else "")
