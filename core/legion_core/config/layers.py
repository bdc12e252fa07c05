"""The user's and the project's `settings.json`, checked one by one and then laid over each other."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from legion_core.config import card
from legion_core.config.files import Json, convert, merged, read_json
from legion_core.config.role import Role
from legion_core.config.settings import HARD_MAX_DEPTH, Settings, SubagentSettings
from legion_core.config.spelling import address_problem, tidied
from legion_core.protocol.errors import BadSetup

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
    data: Json
    settings: Settings  # from this file alone


def read_layer(file: Path) -> Layer:
    data = tidied(read_json(file), Settings)
    layer = Layer(file, data, convert(data, Settings, file))
    for key, values in _role_changes(layer.settings.subagents):
        if ".members[" in key and not isinstance(values.get("agent"), str):
            raise BadSetup(f"{file}: {key} needs `agent`, the name of a role")
        try:
            card.apply(Role(name=""), values)
        except ValueError as error:
            raise BadSetup(f"{file}: bad value in {key}: {error}") from None
    return layer


def read_project_layer(file: Path, warnings: list[str]) -> Layer:
    layer = read_layer(file)
    for *sections, key in USER_ONLY:
        data = layer.data
        for section in sections:
            data = data.get(section, {})
        if key in data:
            del data[key]
            warnings.append(f"{file}: {'.'.join([*sections, key])} is ignored; only the user's settings may set it")
    return layer


def combine(layers: list[Layer], max_concurrent: int | None) -> Settings:
    """The settings in force, with every cap on depth and on active nodes applied."""
    top = layers[-1]
    settings = top.settings if len(layers) == 1 else convert(merged(layers[0].data, top.data), Settings, top.file)
    legion, scope = settings.subagents.legion, settings.subagents.model_scope
    if scope.enforce and not scope.allow and not scope.agents:
        raise BadSetup(f"{top.file}: subagents.modelScope is enforced, so it needs an `allow` list")
    proxy = (settings.http_proxy or "").strip()
    if proxy and (problem := address_problem(proxy if "://" in proxy else f"http://{proxy}")):
        raise BadSetup(f"{layers[0].file}: httpProxy {problem}")
    depth = os.environ.get("PI_SUBAGENT_MAX_DEPTH", "").strip() or str(HARD_MAX_DEPTH)
    if not depth.isdecimal():
        raise BadSetup(f"PI_SUBAGENT_MAX_DEPTH must be a whole number, not {depth!r}")
    active = legion.max_active_nodes if max_concurrent is None else min(legion.max_active_nodes, max_concurrent)
    legion = replace(legion, max_depth=min(legion.max_depth, int(depth), HARD_MAX_DEPTH), max_active_nodes=active)
    retry, idle = settings.retry, settings.http_idle_timeout_ms
    if idle is not None and retry.provider.timeout_ms is None:
        retry = replace(retry, provider=replace(retry.provider, timeout_ms=0 if idle == "disabled" else idle))
    subagents = replace(settings.subagents, legion=legion)
    return replace(settings, retry=retry, subagents=subagents, shell_path=_shell(layers))


def _shell(layers: list[Layer]) -> str | None:
    layer = next((layer for layer in reversed(layers) if "shellPath" in layer.data), None)
    if layer is None or not (written := layer.settings.shell_path):
        return None
    if not (program := shutil.which(os.path.expanduser(written))):
        raise BadSetup(f"{layer.file}: bad value for shellPath: {written} is not a program")
    return os.path.abspath(program)


def unknown_keys(layer: Layer) -> list[str]:
    """The keys under `subagents` that mean nothing to Legion."""
    subagents = layer.settings.subagents
    keys = list(_unknown(layer.data.get("subagents", {}), subagents, "subagents"))
    for where, values in _role_changes(subagents):
        keys += [f"{where}.{key}" for key in values if key != "agent" and not card.is_key(key)]
    return keys


def _unknown(data: object, parsed: object, where: str) -> Iterator[str]:
    if not isinstance(data, dict):
        return
    if isinstance(parsed, Struct):
        names = zip(parsed.__struct_encode_fields__, parsed.__struct_fields__, strict=True)
        parsed = {key: getattr(parsed, name) for key, name in names}
    for key, value in data.items():
        if isinstance(parsed, dict) and key in parsed:
            yield from _unknown(value, parsed[key], f"{where}.{key}")
        else:
            yield f"{where}.{key}"


def _role_changes(subagents: SubagentSettings) -> Iterator[tuple[str, Json]]:
    """Each object in the settings that holds a card's keys, with the key that leads to it."""
    for name, values in subagents.agent_overrides.items():
        yield f"subagents.agentOverrides.{name}", values
    for name, team in subagents.teams.items():
        for n, member in enumerate(team.members or ()):
            if isinstance(member, dict):
                yield f"subagents.teams.{name}.members[{n}]", member
