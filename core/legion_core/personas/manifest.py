"""A set-up manifest, and the files that it stands for."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import yaml
from msgspec import Meta, Struct

from legion_core.config.files import Json, convert, read_text, why
from legion_core.personas.cast import Cast
from legion_core.protocol.describe import names
from legion_core.protocol.errors import BadSetup

NAME = re.compile(r"[a-z][a-z0-9-]{0,31}")
MOST_PERSONAS = 100
LONGEST_MANIFEST = 200_000  # characters
PROSE = (".md", ".txt")


class Baseline(Struct, omit_defaults=True, kw_only=True):
    prompt: str = ""
    docs: Annotated[list[str], Meta(description="Files or folders of the project to read first")] = []
    skills: list[str] = []
    tools: Annotated[
        list[str], Meta(description="When consulted. Default: read, grep, find, ls. Also: bash, fetch, edit, write")
    ] = []


class Agent(Baseline, kw_only=True):
    name: str
    role: Literal["generalist", "specialist"]
    description: Annotated[str, Meta(description="When to ask it")]
    primary: Annotated[bool, Meta(description="The main generalist, if there are several")] = False


class Docs(Struct, omit_defaults=True):
    files: dict[str, str] = {}  # starter documents, by path


class Manifest(Struct, omit_defaults=True, kw_only=True):
    baseline: Baseline = msgspec.field(default_factory=Baseline)
    docs: Docs = msgspec.field(default_factory=Docs)
    agents: Annotated[list[Agent], Meta(max_length=MOST_PERSONAS)] = []


class _Loader(yaml.SafeLoader):
    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        """JSON is YAML, but escapes an emoji as two halves, which PyYAML leaves apart."""
        return str(super().construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16")


def read_manifest(path: Path) -> Manifest:
    try:
        text = read_text(path)
        if len(text) > LONGEST_MANIFEST:
            raise ValueError(f"it is longer than {LONGEST_MANIFEST:,} characters")
        data = yaml.load(text, _Loader)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise BadSetup(f"Cannot read the manifest {path}: {why(error)}") from None
    if not isinstance(data, dict) or "agents" not in data or str(data.get("version") or 1) != "1":
        raise BadSetup(f"{path} is not a persona manifest, which has `version: 1` and a list of `agents`.")
    data = _given(data)
    if isinstance(data.get("agents"), list):
        data["agents"] = [_given(agent) if isinstance(agent, dict) else agent for agent in data["agents"]]
    data |= {key: _given(data[key]) for key in ("baseline", "docs") if isinstance(data.get(key), dict)}
    return convert(data, Manifest, path)


def _given(values: Json) -> Json:
    """`skills:` with nothing after it is as good as left out."""
    return {key: value for key, value in values.items() if value is not None}


def as_yaml(manifest: Manifest) -> str:
    return _dump({"version": 1, "agents": []} | msgspec.to_builtins(manifest))


def _dump(values: Json) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=2**30)


def check(manifest: Manifest, cast: Cast) -> None:
    """Whether it makes a sound set of personas, with those that the project has."""
    listed = [agent.name for agent in manifest.agents]
    for name in listed:
        if not NAME.fullmatch(name):
            raise BadSetup(f"{name[:60]!r} cannot be a persona's name: use up to 32 of a-z, 0-9 and -, a letter first.")
        if listed.count(name) > 1:
            raise BadSetup(f"Two personas are named {name}.")
        if name == "readme" or (not cast.find(name) and cast.is_role(name)):
            raise BadSetup(f"The name {name} is taken by a role that is not a persona. Choose another.")
    new = [agent for agent in manifest.agents if agent.role == "generalist" and not cast.find(agent.name)]
    if cast.generalists and new:
        raise BadSetup(f"The project has its generalist, {cast.generalists[0].name}. Add only specialists.")
    if not cast.generalists and len(new) != 1 and sum(agent.primary for agent in new) != 1:
        raise BadSetup("There must be a generalist, and of several exactly one must be `primary`.")
    docs = [*manifest.docs.files, *(doc for part in (manifest.baseline, *manifest.agents) for doc in part.docs)]
    if outside := [doc for doc in docs if not cast.place_of(doc)]:
        raise BadSetup(f"Docs must be inside the project, unlike {names(outside)}.")
    for doc in manifest.docs.files:
        # Anything else could be configuration, or a hook, that would run without having been trusted.
        parts = (cast.place_of(doc) or cast.home).relative_to(cast.home).parts
        if not parts or not parts[-1].lower().endswith(PROSE) or any(part.startswith(".") for part in parts):
            raise BadSetup(f"docs.files cannot create {doc}: only {' and '.join(PROSE)} files outside hidden folders.")


def files_of(manifest: Manifest, cast: Cast) -> dict[Path, str]:
    """A persona that the project has stands for its own card, wherever that is."""
    folder, files = cast.home / ".pi/agents", {}
    if manifest.baseline != Baseline():
        baseline = cast.config.roles.baseline
        files[Path(baseline.path) if baseline else folder / "_baseline.md"] = _card(manifest.baseline)
    for agent in manifest.agents:
        persona = cast.find(agent.name)
        files[Path(persona.path) if persona else folder / f"{agent.name}.md"] = _card(agent)
    return files | {cast.home / doc: text for doc, text in manifest.docs.files.items()}


def _card(part: Baseline) -> str:
    values = msgspec.to_builtins(part)
    front = {key: values[key] for key in ("name", "role", "primary", "docs", "skills", "tools") if key in values}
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
    made, kept = list[str](), list[str]()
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
