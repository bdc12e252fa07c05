"""A card's keys, and what they do to a role. Overrides and team members in the settings have the same keys."""

import os
import re
import shlex
from typing import Annotated, Any, Literal

from msgspec import UNSET, UnsetType, field
from msgspec.structs import replace

from legion_core.config import frontmatter
from legion_core.config.fields import About, Amount, Count, Section, plain_key
from legion_core.config.guests import named_by
from legion_core.config.model import split_level
from legion_core.config.role import FILE_AND_SHELL_TOOLS, SHELL_TOOLS, TOOLS, WRITING_TOOLS, OnBlocked, PromptMode, Role
from legion_core.protocol.messages import Level
from legion_core.protocol.records import SpawnMode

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


def _level(value: object) -> object:
    return "off" if value is not None and str(value).lower() in ("false", "no", "none") else value


def _object(value: object) -> object:
    return value if isinstance(value, dict) else {}


Flag = bool | None
Names = str | tuple[str, ...] | bool | None  # `a, b`, a list, or false for none
Tools = str | tuple[str, ...] | dict[str, bool] | bool | None
Permission = str | dict[str, str | dict[str, str]] | None  # as OpenCode has it
Thinking = Annotated[Literal[Level, "inherit"] | None, About(read=_level)]
Access = Literal["read-only", "readonly", "read_only", "writer"] | None


class Acceptance(Section, frozen=True):
    role: Annotated[Access, About("As `acceptanceRole`")] = None


class Card(Section, frozen=True):
    """The front matter of a role's card. A key that it doesn't state leaves the role as it is."""

    name: Annotated[str, About("Unset, the file's name. It matches in any case")] = ""
    aliases: Annotated[Names, About("More names. A name beats another role's alias", "alias")] = None
    description: Annotated[str | None, About("When to choose this role; unset, the prompt's first line")] = None
    tools: Annotated[Tools | UnsetType, About("The tools that it has", "allowedTools")] = UNSET
    disallowed_tools: Annotated[Tools, About("Tools to take away", "excludeTools")] = None
    permission: Annotated[Permission, About("`allow` or `deny`, by tool. Only `allow` leaves it the tool")] = None
    permission_mode: Annotated[str | None, About("`plan` makes it read-only")] = None
    acceptance_role: Annotated[Access, About("`read-only`: even `bash` changes nothing", "acceptance.role")] = None
    acceptance: Annotated[Acceptance, About(read=_object)] = Acceptance()
    model: Annotated[str | bool | None, About("`provider/id`, a bare name or `inherit`")] = None
    thinking: Annotated[Thinking, About("Its thinking level", "effort")] = None
    fallback_models: Annotated[Names, About("These take over, in order, when retries run out")] = None
    system_prompt: Annotated[str | None, About("The prompt, in place of the body")] = None
    system_prompt_mode: Annotated[PromptMode | None, About("`replace` drops Legion's own prompt", "prompt_mode")] = None
    inherit_project_context: Annotated[Flag, About("`false` leaves out `AGENTS.md`")] = None
    skills: Annotated[Names, About("Skills that it is told about", "skill")] = None
    docs: Annotated[Names, About("Files that it is told to read")] = None
    worktree: Annotated[Flag, About("It gets a worktree of its own, and delivers a merge request")] = None
    isolation: Annotated[Literal["worktree", "none", "off"] | None, About("`worktree` means the same")] = None
    background: Annotated[Flag, About("`false` makes a launch wait", "run_in_background")] = field(
        default=None, name="async"
    )
    spawn_mode: Annotated[
        SpawnMode | None, About("`inprocess`, `rpc`, `pi`, `acp` or `cluster`; unset, Legion picks")
    ] = None
    kind: Annotated[str | None, About("Only `pi` can be launched")] = None
    runner: Annotated[str | dict[str, Any], About("`codex`, `claude`, `gemini` or `opencode` does the work")] = "pi"
    command: Annotated[str | tuple[str, ...] | None, About("For `acp`: the agent's program and arguments")] = None
    agent_hosts: Annotated[Names, About("Hosts that this program may reach")] = None
    agent_state: Annotated[Names, About("Files and folders that it may read and write, such as its login")] = None
    allow_nested_subagents: Annotated[Flag, About("It may launch others, if `maxSubagentDepth` is 2 or more")] = None
    max_subagent_depth: Annotated[Count | None, About("Generations, its own included; unset, 1")] = None
    utility: Annotated[Flag, About("Any role that isn't one may call it, with `vexillatio`")] = None
    max_turns: Annotated[Count | None, About("It is then told to wrap up, and fails three turns later")] = None
    timeout: Annotated[Amount | None, About("The same in seconds, with a minute more")] = None
    timeout_ms: Annotated[Count | None, About("How long a `wait` for it lasts by default. It stops nothing")] = None
    disabled: Annotated[Flag, About("It is not offered, but to a squad or plan that needs it", "disable")] = None
    enabled: Annotated[Flag, About("`false` means the same")] = None
    extensions: Annotated[Names, About("Pi extensions to load, which make it a `pi` child")] = None
    subagent_only_extensions: Annotated[Names, About("More of them")] = None
    on_blocked: Annotated[OnBlocked | None, About("For a `pi` child: `forward`, `notify` or `auto-approve`")] = None
    role: Annotated[Any, About("In a project's card, `generalist` or `specialist` makes it a persona")] = None
    primary: Annotated[Flag, About("The main generalist, if there are several")] = None

    def __post_init__(self) -> None:
        if _command(self) == ():
            raise ValueError("has an empty `command`")
        if len(self.name) > 64 or not self.name.isprintable():
            raise ValueError("needs a name of one line and at most 64 characters")


def _command(card: Card) -> tuple[str, ...] | None:
    """Of the agent that does its work, if it names one. Raises ValueError."""
    if card.spawn_mode == "acp" and card.command is not None:
        return tuple(shlex.split(card.command)) if isinstance(card.command, str) else card.command
    runner = card.runner if isinstance(card.runner, dict) else {"type": card.runner}
    if runner.get("type") in ("pi", "native"):
        return None
    program = str(runner.get("command", runner.get("type")))
    if guest := named_by(program):
        return guest.command
    raise ValueError(f"runs another program ({program}). If that speaks ACP, give it `spawnMode: acp` and `command`")


def read_card(content: str, path: str) -> Role:
    """Raises ValueError or BadSetup, saying why the card can't be used."""
    card, body = frontmatter.read(content, Card)
    if card == Card() and not body:
        raise ValueError("it is empty")
    card = replace(card, name=card.name.strip() or os.path.splitext(os.path.basename(path))[0])
    role = apply(Role(name=card.name, prompt=body, path=path), card)
    return replace(role, description=role.description or body.partition("\n")[0].strip("# ")[:120])


def apply(role: Role, card: Card) -> Role:
    """`role` with the keys of a card laid over it."""
    role = replace(role, **{name: value for name, value in _changes(card).items() if value is not None})
    if card.tools is not UNSET:
        _grant(role, _tool_names(card.tools))
    if card.permission:
        _limit(role, card.permission)
    if card.thinking:
        role.thinking = None if card.thinking == "inherit" else card.thinking
    if card.model in (False, "false"):
        role.model = None
    elif card.model and isinstance(card.model, str):
        role.model, level = split_level(card.model)
        role.thinking = level or role.thinking  # a level written on the model is the more particular
    if card.timeout_ms is not None:
        role.wait_ms = card.timeout_ms or None
    denied = {_tool_key(name) for name in role.denied_tools} | (WRITING_TOOLS if role.read_only_stated else set())
    role.tools = tuple(name for name in role.tools if name not in denied)
    role.other_tools = tuple(name for name in role.other_tools if _tool_key(name) not in denied)
    role.read_only = role.read_only_stated or not (WRITING_TOOLS | SHELL_TOOLS) & set(role.tools)
    return role


def override(role: Role, card: Card) -> Role:
    role = apply(role, card)
    return replace(role, model_from_card=False) if card.model else role


def _changes(card: Card) -> dict[str, object]:
    """By field of Role. None is no change."""
    access = card.acceptance_role or card.acceptance.role
    if (card.permission_mode or "").lower() == "plan":
        access = "read-only"
    adapter = card.runner.get("adapter") if isinstance(card.runner, dict) else None
    if adapter and not str(adapter).endswith("-writer"):  # as pi-subagents runs it
        access = "read-only"
    persona = str(card.role).lower()
    return {
        "description": " ".join(card.description.split()) if card.description else None,
        "prompt": card.system_prompt.strip() if card.system_prompt else None,
        "aliases": _names(card.aliases),
        "denied_tools": None if card.disallowed_tools is None else tuple(_tool_names(card.disallowed_tools)),
        "read_only_stated": access and access != "writer",
        "fallback_models": _names(card.fallback_models),
        "prompt_mode": card.system_prompt_mode,
        "inherit_project_context": card.inherit_project_context,
        "skills": _names(card.skills),
        "docs": _names(card.docs),
        "worktree": card.isolation == "worktree" if card.isolation else card.worktree,
        "background": card.background,
        "spawn_mode": card.spawn_mode,
        "command": _command(card),
        "agent_hosts": _names(card.agent_hosts),
        "agent_state": _names(card.agent_state),
        "kind": card.kind.strip().lower() if card.kind else None,
        "nests": card.allow_nested_subagents,
        "max_depth": None if card.max_subagent_depth is None else max(1, card.max_subagent_depth),
        "utility": card.utility,
        "max_turns": card.max_turns,
        "timeout": card.timeout,
        "disabled": card.disabled if card.enabled is None else not card.enabled,
        "extensions": _names(card.extensions, card.subagent_only_extensions),
        "on_blocked": card.on_blocked,
        "persona": persona if persona in ("generalist", "specialist") else None,
        "primary": card.primary,
    }


def _names(*values: Names) -> tuple[str, ...] | None:
    if all(value is None for value in values):
        return None
    names: list[str] = []
    for value in values:
        if isinstance(value, tuple):
            names += value
        elif isinstance(value, str) and value not in ("false", "true"):
            names += value.split(",")
    return tuple(dict.fromkeys(name.strip() for name in names if name.strip()))


def _tool_key(name: str) -> str:
    """Legion's name for a tool, if it has one."""
    key = plain_key(name.partition("(")[0])
    return _TOOLS.get(key, key)


def _tool_names(value: Tools) -> list[str]:
    if isinstance(value, dict):
        granted = [name for name, on in value.items() if on]
        refused = {_tool_key(name) for name, on in value.items() if not on}
        # A map that only switches tools off leaves the rest on.
        usual = granted or (FILE_AND_SHELL_TOOLS if refused else ())
        return [name for name in usual if _tool_key(name) not in refused]
    listed = ",".join(value) if isinstance(value, tuple) else str(value or "")
    return re.findall(r"[^\s,;(\"']+(?: ?\([^)]*\)?)?", listed)


def _limit(role: Role, permission: str | dict[str, str | dict[str, str]]) -> None:
    """Takes away each tool that is not wholly allowed: a card cannot have Legion ask, nor allow part of a tool."""
    rules = {"*": permission} if isinstance(permission, str) else permission
    by_tool = {_tool_key(name): rule for name, rule in rules.items()}
    if "edit" in by_tool:
        by_tool.setdefault("write", by_tool["edit"])
    for name in (*role.tools, *role.other_tools):
        rule = by_tool.get(_tool_key(name), by_tool.get("*", "allow"))
        verdicts = {verdict.strip().lower() for verdict in ([rule] if isinstance(rule, str) else rule.values())}
        if verdicts - {"allow"}:
            role.denied_tools += (name,)
            if verdicts != {"deny"}:
                role.restricted_tools += (f"{name} ({', '.join(sorted(verdicts))})",)


def _grant(role: Role, names: list[str]) -> None:
    own: list[str] = []
    other = []
    restricted = []
    for name in names:
        key = _tool_key(name)
        if "(" in name and not name.endswith("(*)"):
            restricted.append(name)
        elif key in ("*", "all", "inherit"):
            own += FILE_AND_SHELL_TOOLS
        elif key in TOOLS:
            own.append(key)
        elif key not in ("none", "false", "null", "~", *_TREE_TOOLS) and not name.startswith("legion_"):
            other.append(name)
    role.tools = tuple(dict.fromkeys(own))
    role.other_tools = tuple(dict.fromkeys(other))
    role.restricted_tools = tuple(restricted)
    role.tools_stated = True
