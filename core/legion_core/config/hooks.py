"""Hooks, in Claude Code's format."""

import re
import shlex
from typing import Any, Literal, get_args

from msgspec import Struct, field

from legion_core.config.notes import Notes
from legion_core.config.permissions import Rule, SettingsFile, parse_rule
from legion_core.config.validation import validate
from legion_core.protocol.errors import BadSetup

HookEvent = Literal["PreToolUse", "PostToolUse", "UserPromptSubmit", "Stop", "SubagentStop", "SessionStart"]
EVENTS: tuple[HookEvent, ...] = get_args(HookEvent)

DEFAULT_SECONDS = 60
_NAMES_ONLY = r"[\w\s,|-]*"


class Hook(Struct, frozen=True):
    """A command to run at an event."""

    event: HookEvent
    matcher: str
    command: str
    seconds: float
    source: str  # the file that holds it
    only_if: Rule | None = None

    def matches(self, names: tuple[str, ...]) -> bool:
        """A matcher is a list of exact names, or else a regular expression. An event with no names ignores it."""
        if not names or self.matcher in ("", "*"):
            return True
        if re.fullmatch(_NAMES_ONLY, self.matcher):
            listed = {name.strip() for name in re.split("[|,]", self.matcher)}
            return not listed.isdisjoint(names)
        return any(re.search(self.matcher, name) for name in names)


class Hooks(Struct):
    usable: list[Hook] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)  # what is valid for Claude Code, and is not run here


class _Group(Struct):
    hooks: list[Any]
    matcher: str | None = None


class _Handler(Struct, rename="camel"):
    type: str = "command"
    command: str = ""
    args: list[str] | None = None
    timeout: float | None = None
    only_if: str | None = field(default=None, name="if")


def load_hooks(files: list[SettingsFile], notes: Notes) -> Hooks:
    """`files` are the trusted ones, the user's first. One hook that is wrong leaves the others working."""
    hooks = Hooks()
    switches = [file.data["disableAllHooks"] for file in files if "disableAllHooks" in file.data]
    if switches and switches[-1] is True:
        return hooks
    for file in files:
        events = file.data.get("hooks") or {}
        if not isinstance(events, dict):
            notes.skip(file.path, "`hooks` must be an object, with a list for each event", f"the hooks of {file.path}")
            continue
        for name, groups in events.items():
            event = next((known for known in EVENTS if known.lower() == name.lower()), None)
            if event is None:
                hooks.unsupported.append(f"{file.path}: hooks for {name}")
                continue
            for group in groups if isinstance(groups, list) else [groups]:
                _add_group(hooks, event, group, file, notes)
    return hooks


def _add_group(hooks: Hooks, event: HookEvent, written: object, file: SettingsFile, notes: Notes) -> None:
    with notes.skipping(file.path, "a hook"):
        group = validate(written, _Group, file.path, f"hooks.{event}").value
        for entry in group.hooks:
            with notes.skipping(file.path, "a hook"):
                handler = validate(entry, _Handler, file.path, f"hooks.{event}.hooks").value
                if handler.type == "command":
                    hooks.usable.append(_hook(event, (group.matcher or "").strip(), handler, file))
                else:
                    hooks.unsupported.append(f"{file.path}: a {event} hook of the type {handler.type}")


def _hook(event: HookEvent, matcher: str, handler: _Handler, file: SettingsFile) -> Hook:
    where = f"{file.path}: a {event} hook"
    if not handler.command.strip():
        raise BadSetup(f"{where} has no command")
    try:
        re.compile("" if matcher == "*" else matcher)
    except re.error as error:
        raise BadSetup(f"{where} has the matcher {matcher}, which is no regular expression: {error}") from None
    only_if = parse_rule("ask", handler.only_if, str(file.path), str(file.anchor)) if handler.only_if else None
    if only_if and only_if.problem:
        raise BadSetup(f"{where} has the condition {only_if.text}: {only_if.problem}")
    command = handler.command
    if handler.args is not None:
        command = shlex.join([command, *handler.args]).replace("${CLAUDE_PROJECT_DIR}", "'\"$CLAUDE_PROJECT_DIR\"'")
    seconds = handler.timeout if handler.timeout and handler.timeout > 0 else DEFAULT_SECONDS
    return Hook(event, matcher, command, seconds, str(file.path), only_if)
