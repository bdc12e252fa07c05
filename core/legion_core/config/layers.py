"""The user's and the project's `settings.json`, checked one by one and then laid over each other."""

import os
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from legion_core.config.files import Json, merged
from legion_core.config.notes import Notes
from legion_core.config.role import FILE_AND_SHELL_TOOLS, TOOLS
from legion_core.config.settings import HARD_MAX_DEPTH, Settings
from legion_core.config.validation import read_valid
from legion_core.protocol.errors import BadSetup
from legion_core.system.programs import which

# They say what a project may do, or where keys travel, so a project has no say in them.
USER_ONLY = (
    ("httpProxy",),
    ("defaultProjectTrust",),
    ("subagents", "legion", "sandbox"),
    ("subagents", "legion", "sandboxWritable"),
    ("subagents", "legion", "sandboxReadable"),
    ("subagents", "legion", "sandboxNetwork"),
    ("subagents", "legion", "passEnv"),
    ("subagents", "cluster"),
)


class Layer(Struct):
    file: Path
    settings: Settings  # from this file alone
    data: Json
    unknown_keys: list[str]


def read_layer(file: Path, notes: Notes) -> Layer:
    written = read_valid(file, Settings, notes)
    return Layer(file, written.value, written.stated, written.unknown)


def read_project_layer(file: Path, notes: Notes) -> Layer:
    layer = read_layer(file, notes)
    for *sections, key in USER_ONLY:
        data = layer.data
        for section in sections:
            data = data.get(section, {})
        if key in data:
            del data[key]
            name = ".".join([*sections, key])
            notes.warn(file, f"{file}: {name} is ignored; only the user's settings may set it")
    return layer


def combine(layers: list[Layer], max_concurrent: int | None, notes: Notes) -> Settings:
    """The settings in force, with every cap on depth and on active nodes applied."""
    top = layers[-1]
    settings = top.settings
    if len(layers) > 1:
        settings = msgspec.convert(merged(layers[0].data, top.data), Settings, strict=False)
    legion = settings.subagents.legion
    scope = settings.subagents.model_scope
    if scope.enforce and not scope.allow and not scope.agents:
        notes.fail(top.file, "subagents.modelScope is enforced, so it needs an `allow` list")
    depth = os.environ.get("PI_SUBAGENT_MAX_DEPTH", "").strip() or str(HARD_MAX_DEPTH)
    if not depth.isdecimal():
        notes.errors.append(BadSetup(f"PI_SUBAGENT_MAX_DEPTH must be a whole number, not {depth!r}"))
        depth = str(HARD_MAX_DEPTH)
    active = legion.max_active_nodes if max_concurrent is None else min(legion.max_active_nodes, max_concurrent)
    legion = replace(legion, max_depth=min(legion.max_depth, int(depth), HARD_MAX_DEPTH), max_active_nodes=active)
    retry = settings.retry
    if (idle := settings.http_idle_timeout_ms) is not None and retry.provider.timeout_ms is None:
        retry = replace(retry, provider=replace(retry.provider, timeout_ms=0 if idle == "disabled" else idle))
    subagents = replace(settings.subagents, legion=legion)
    return replace(settings, retry=retry, subagents=subagents, shell_path=_shell(layers, notes))


def root_tools(layers: list[Layer], notes: Notes) -> tuple[str, ...]:
    """Pi's `defaultTools`: plain names replace the selection, and then `+name` and `-name` change it in order."""
    chosen = list(FILE_AND_SHELL_TOOLS)
    for layer in layers:
        if layer.settings.default_tools is None:
            continue
        entries = [entry.strip().lower() for entry in layer.settings.default_tools]
        plain = [entry for entry in entries if not entry.startswith(("+", "-"))]
        if plain or not entries:
            chosen = plain
        for entry in entries:
            if entry.startswith("+"):
                chosen.append(entry[1:])
            elif entry.startswith("-"):
                chosen = [name for name in chosen if name != entry[1:]]
    notes.unused |= {f"{name} in defaultTools": "Legion has no such tool" for name in chosen if name not in TOOLS}
    return tuple(name for name in TOOLS if name in chosen)


def _shell(layers: list[Layer], notes: Notes) -> str | None:
    layer = next((layer for layer in reversed(layers) if "shellPath" in layer.data), None)
    if layer is None or not (written := layer.settings.shell_path):
        return None
    if not (program := which(os.path.expanduser(written))):
        notes.fail(layer.file, f"bad value for shellPath: {written} is not a program")
        return None
    return os.path.abspath(program)
