"""A card's keys, applied to a role. Overrides and team members in the settings have the same keys."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, get_args

from msgspec.structs import replace

from legion_core.config import frontmatter
from legion_core.config.frontmatter import flag, text
from legion_core.config.model import LEVELS, split_level
from legion_core.config.role import FILE_AND_SHELL_TOOLS, SHELL_TOOLS, TOOLS, WRITING_TOOLS, Role
from legion_core.config.spelling import plain_key
from legion_core.protocol.records import SpawnMode

Changes = dict[str, Any]  # by field of Role
Reader = Callable[[object], Changes]

_TOOLS = {plain_key(name): name for name in TOOLS} | {
    "glob": "find",
    "list": "ls",
    "multiedit": "edit",
    "shell": "bash",
    "webfetch": "fetch",
    "fetchcontent": "fetch",
}
# The engine gives these to whoever may use them, whatever a card lists.
_TREE_TOOLS = ("subagent", "vexillatio", "contactsupervisor")


def read_card(content: str, path: str) -> Role:
    """Raises ValueError, saying why the card can't be used."""
    values, body = frontmatter.parse(content, _CARD_KEYS)
    if not values and not body:
        raise ValueError("it is empty")
    name = _read("name", values.pop("name", ""), text) or os.path.splitext(os.path.basename(path))[0]
    if len(name) > 64 or not name.isprintable():
        raise ValueError("its name must be one line of at most 64 characters")
    role = apply(Role(name=name, prompt=body, path=path), values)
    return replace(role, description=role.description or body.partition("\n")[0].strip("# ")[:120])


def apply(role: Role, values: Mapping[str, object]) -> Role:
    """`role` with the keys of a card laid over it. Raises ValueError, naming the key."""
    changes: Changes = {}
    # A level written on the model is the more particular, so the model is read last.
    for key in sorted(values, key=lambda key: plain_key(key) == "model"):
        reader, value = _READERS.get(plain_key(key)), values[key]
        if reader and (value not in ("", "~", "null", None) or reader is _tools):
            read = _read(key, value, reader)
            if "extensions" in read:  # two keys give them
                read["extensions"] = changes.get("extensions", ()) + read["extensions"]
            changes |= read
    role = replace(role, **changes)
    denied = {_tool_key(name) for name in role.denied_tools} | (WRITING_TOOLS if role.read_only_stated else set())
    role.tools = tuple(name for name in role.tools if name not in denied)
    role.other_tools = tuple(name for name in role.other_tools if _tool_key(name) not in denied)
    role.read_only = role.read_only_stated or not (WRITING_TOOLS | SHELL_TOOLS) & set(role.tools)
    return role


def override(role: Role, values: Mapping[str, object]) -> Role:
    role = apply(role, values)
    return replace(role, model_from_card=False) if values.get("model") else role


def is_key(key: str) -> bool:
    return plain_key(key) in _READERS


def _read(key: str, value: object, reader: Callable[[object], Any]) -> Any:
    try:
        return reader(value)
    except ValueError as error:
        raise ValueError(f"`{key}`: {error}") from None


def _names(value: object) -> tuple[str, ...]:
    if isinstance(value, list):
        items = [text(item) for item in value]
    else:
        items = [] if value in (False, "false", "true") else text(value).split(",")
    return tuple(dict.fromkeys(item.strip() for item in items if item.strip()))


def _number(value: object) -> float:
    if isinstance(value, list | dict) or not re.fullmatch(r"\d{1,15}(\.\d+)?", str(value)):
        raise ValueError("expected a number, 0 or more")
    return float(str(value))


def _whole(value: object) -> int:
    if not (number := _number(value)).is_integer():
        raise ValueError("expected a whole number")
    return int(number)


def _one_of(*words: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if (word := text(value).lower()) not in words:
            raise ValueError(f"expected one of {', '.join(words)}")
        return word

    return read


def _tool_key(name: str) -> str:
    """Legion's name for a tool, if it has one."""
    key = plain_key(name.partition("(")[0])
    return _TOOLS.get(key, key)


def _tool_names(value: object) -> list[str]:
    if isinstance(value, dict):
        granted = [name for name, on in value.items() if flag(on)]
        refused = {_tool_key(name) for name in value if name not in granted}
        # A map that only switches tools off leaves the rest on.
        usual = granted or (FILE_AND_SHELL_TOOLS if refused else ())
        return [name for name in usual if _tool_key(name) not in refused]
    listed = ",".join(map(text, value)) if isinstance(value, list) else text(value or "")
    return re.findall(r"[^\s,;(\"']+(?: ?\([^)]*\)?)?", listed)


def _tools(value: object) -> Changes:
    own, other, restricted = list[str](), list[str](), list[str]()
    for name in _tool_names(value):
        key = _tool_key(name.replace(" ", ""))
        if "(" in name and not name.endswith("(*)"):
            restricted.append(name)
        elif key in ("*", "all", "inherit"):
            own += FILE_AND_SHELL_TOOLS
        elif key in TOOLS:
            own.append(key)
        elif key not in ("none", "false", "null", "~", *_TREE_TOOLS) and not name.startswith("legion_"):
            other.append(name)
    return {
        "tools": tuple(dict.fromkeys(own)),
        "other_tools": tuple(dict.fromkeys(other)),
        "restricted_tools": tuple(restricted),
        "tools_stated": True,
    }


def _model(value: object) -> Changes:
    if value is False:
        return {"model": None}
    name, level = split_level(text(value))
    return {"model": name, "thinking": level} if level else {"model": name}


def _thinking(value: object) -> Changes:
    word = "off" if value is False else text(value).lower()
    word = "off" if word in ("false", "no", "none") else word
    return {"thinking": None if word == "inherit" else _one_of(*LEVELS)(word)}


def _access(value: object) -> Changes:
    return {"read_only_stated": plain_key(_one_of("read-only", "readonly", "read_only", "writer")(value)) != "writer"}


def _acceptance(value: object) -> Changes:
    return _access(value["role"]) if isinstance(value, dict) and "role" in value else {}


def _runner(value: object) -> Changes:
    runner = value if isinstance(value, dict) else {"type": value}
    if (kind := text(runner.get("type", ""))) in ("pi", "native"):
        return {}
    raise ValueError(f"it runs another program ({text(runner.get('command', kind))}), which Legion doesn't do")


def _persona(value: object) -> Changes:
    word = value.lower() if isinstance(value, str) else ""
    return {"persona": word} if word in ("generalist", "specialist") else {}


def _sets(field: str, read: Callable[[object], object]) -> Reader:
    return lambda value: {field: read(value)}


_SPELLINGS: dict[str, Reader] = {
    "description": _sets("description", lambda value: " ".join(text(value).split())),
    "systemPrompt": _sets("prompt", text),
    "aliases alias": _sets("aliases", _names),
    "tools allowedTools": _tools,
    "disallowedTools excludeTools": _sets("denied_tools", lambda value: tuple(_tool_names(value))),
    "model": _model,
    "thinking": _thinking,
    "fallbackModels": _sets("fallback_models", _names),
    "systemPromptMode promptMode": _sets("prompt_mode", _one_of("append", "replace")),
    "inheritProjectContext": _sets("inherit_project_context", flag),
    "skills skill": _sets("skills", _names),
    "docs": _sets("docs", _names),
    "spawnMode": _sets("spawn_mode", _one_of(*get_args(SpawnMode))),
    "kind": _sets("kind", lambda value: text(value).lower()),
    "worktree": _sets("worktree", flag),
    "isolation": _sets("worktree", lambda value: _one_of("worktree", "none", "off")(value) == "worktree"),
    "async runInBackground": _sets("background", flag),
    "allowNestedSubagents": _sets("nests", flag),
    "maxSubagentDepth": _sets("max_depth", lambda value: max(1, _whole(value))),
    "utility": _sets("utility", flag),
    "disabled": _sets("disabled", flag),
    "enabled": _sets("disabled", lambda value: not flag(value)),
    "timeoutMs": _sets("wait_ms", lambda value: _whole(value) or None),
    "maxTurns": _sets("max_turns", _whole),
    "timeout": _sets("timeout", _number),
    "acceptance": _acceptance,
    "acceptanceRole acceptance.role": _access,
    "onBlocked": _sets("on_blocked", _one_of("forward", "notify", "auto-approve")),
    "extensions subagentOnlyExtensions": _sets("extensions", _names),
    "runner": _runner,
    "role": _persona,
    "primary": _sets("primary", flag),
}
_READERS = {plain_key(key): reader for keys, reader in _SPELLINGS.items() for key in keys.split()}
_CARD_KEYS = {"name", *_READERS}
