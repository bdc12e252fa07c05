"""Permission rules, in Claude Code's syntax, and the files that hold them."""

import os
import re
from pathlib import Path
from typing import Literal

from msgspec import Struct

from legion_core.config.files import Json, editing, read_json
from legion_core.config.notes import Notes
from legion_core.config.paths import claude_dir, state_dir, user_dir
from legion_core.config.role import READING_TOOLS, WRITING_TOOLS
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.permissions import EFFECTS, Effect

LOCAL_GIT = "LocalGit"
LAUNCH = "agent"  # stands for a tool, in the launch of one child
ANY_TOOL = "*"
THIS_RUN = "this run"  # the source of a rule from a flag, or from an answer that is not kept

Kind = Literal["command", "path", "domain", "agent"]

# By the name in a rule, in lower case: the tools that it covers, and what its brackets hold.
_NAMES: dict[str, tuple[tuple[str, ...], Kind]] = {
    "bash": (("bash",), "command"),
    "read": (READING_TOOLS, "path"),
    "grep": (("grep",), "path"),
    "glob": (("find",), "path"),
    "find": (("find",), "path"),
    "ls": (("ls",), "path"),
    "edit": (tuple(sorted(WRITING_TOOLS)), "path"),
    "multiedit": (("edit",), "path"),
    "write": (("write",), "path"),
    "webfetch": (("fetch",), "domain"),
    "fetch": (("fetch",), "domain"),
    "agent": ((LAUNCH,), "agent"),
    "task": ((LAUNCH,), "agent"),
}
_ONLY_IN_CLAUDE_CODE = ("websearch", "notebookedit", "notebookread", "powershell", "skill", "slashcommand", "cd")


class Rule(Struct, frozen=True):
    """One entry of `allow`, `ask` or `deny`."""

    effect: Effect
    text: str  # as written
    source: str  # the file that holds it, or THIS_RUN
    tools: tuple[str, ...]  # patterns for the names of Legion's tools, in lower case
    kind: Kind | None = None  # None: it covers every call of those tools
    pattern: str = ""
    anchor: str = ""  # the folder that a path with one leading slash starts from
    problem: str = ""  # why it cannot be understood


class SettingsFile(Struct):
    """A file that may hold rules and hooks: Legion's or Claude Code's, the user's or the project's."""

    path: Path
    anchor: Path
    data: Json
    problem: str = ""  # why it cannot be read

    @classmethod
    def read(cls, path: Path, anchor: Path) -> "SettingsFile":
        try:
            return cls(path, anchor, read_json(path))
        except BadSetup as error:
            return cls(path, anchor, {}, error.message)

    @property
    def needs_trust(self) -> bool:
        permissions = self.data.get("permissions")
        allows = isinstance(permissions, dict) and permissions.get("allow")
        return bool(allows or self.data.get("hooks") or self.data.get("enabledPlugins"))


def user_settings() -> list[SettingsFile]:
    return [SettingsFile.read(folder / "settings.json", folder) for folder in (claude_dir(), user_dir())]


def project_settings(folders: list[Path], user_files: list[SettingsFile]) -> list[SettingsFile]:
    """Those of the working directory and of the folders above it. They are read even if the project is not trusted."""
    names = (".pi/settings.json", ".claude/settings.json", ".claude/settings.local.json")
    users = [file.path for file in user_files]  # in the home folder they are the same files
    paths = [(folder / name, folder) for folder in reversed(folders) for name in names]
    return [SettingsFile.read(path, folder) for path, folder in paths if path not in users and os.path.exists(path)]


def parse_rule(effect: Effect, text: str, source: str, anchor: str) -> Rule:
    """Never raises: a rule that cannot be understood has a `problem`, and covers all that it may have meant."""
    text = text.strip()
    found = re.fullmatch(r"([\w*.-]+)\s*(?:\((.*)\))?", text, re.DOTALL)
    name = re.split(r"[^\w*.-]", text)[0].lower()
    tools, kind = _NAMES.get(name, ((_tool_pattern(name),), None))

    def broken(problem: str) -> Rule:
        is_known = kind is not None or name.startswith("mcp__")
        return Rule(effect, text, source, tools if is_known else (ANY_TOOL,), problem=problem)

    if not found:
        return broken("write it as Tool or Tool(pattern), such as Bash(git push:*)")
    if effect == "allow" and "*" in name and not re.match(r"mcp__[^*]+__", name):
        return broken("an allow rule must name its tool, or its MCP server")
    pattern = "*" if found[2] is None else found[2].strip()
    if pattern == "*" or name in _ONLY_IN_CLAUDE_CODE:
        return Rule(effect, text, source, tools)
    if kind is None:
        return broken("only Bash, Read, Edit, Write, Grep, Glob, WebFetch and Agent take a pattern")
    if problem := _pattern_problem(kind, pattern):
        return broken(problem)
    return Rule(effect, text, source, tools, kind, pattern, anchor)


def _tool_pattern(name: str) -> str:
    if not name.startswith("mcp__"):
        return name
    name = re.sub(r"[^\w*]", "_", name)
    return name if name.count("__") > 1 or name.endswith("*") else f"{name}__*"


def _pattern_problem(kind: Kind, pattern: str) -> str:
    if not pattern:
        return "its brackets are empty"
    if kind == "domain" and not re.fullmatch(r"domain:\s*[^\s/]+", pattern):
        return "write it as WebFetch(domain:example.com)"
    if kind == "path" and (pattern.startswith("!") or pattern.endswith("\\")):
        return "a path cannot begin with ! or end with a backslash"
    if re.match(r"(command|file_path|path|run_in_background|model|isolation)\s*:(?!\*$)", pattern):
        return "Legion does not match a call's parameters by name"
    return ""


def rules_in(file: SettingsFile, *, trusted: bool) -> list[Rule]:
    """Only `allow` needs trust. What cannot be read may have held a `deny`, so it stands as a broken one."""
    source = str(file.path)

    def unreadable(effect: Effect, what: str, problem: str) -> Rule:
        return Rule(effect, what, source, (ANY_TOOL,), problem=problem)

    if file.problem:
        return [unreadable("deny", "list", file.problem.replace(source, "the file"))]
    permissions = file.data.get("permissions") or {}
    if not isinstance(permissions, dict):
        return [unreadable("deny", "list", "`permissions` must be an object with allow, ask and deny")]
    rules = []
    for effect in EFFECTS:
        if effect == "allow" and not trusted:
            continue
        for entry in _entries(permissions, effect):
            if isinstance(entry, str):
                rules.append(parse_rule(effect, entry, source, str(file.anchor)))
            else:
                rules.append(unreadable(effect, repr(entry), "a rule is a string"))
    return rules


def load_rules(trusted: list[SettingsFile], untrusted: list[SettingsFile], project: Path, notes: Notes) -> list[Rule]:
    rules = [rule for file in trusted for rule in rules_in(file, trusted=True)]
    rules += [rule for file in untrusted for rule in rules_in(file, trusted=False)]
    rules += saved_rules(project)
    for rule in rules:
        if rule.problem:
            notes.warn(rule.source, complaint(rule))
    return rules


def _entries(permissions: Json, effect: Effect) -> list[object]:
    lists = [value for key, value in permissions.items() if key.strip().lower() == effect and value]
    entries = [entry for value in lists for entry in (value if isinstance(value, list) else [value])]
    return [entry for entry in entries if entry != ""]


def complaint(rule: Rule) -> str:
    """For a rule that has a problem."""
    outcome = "It is ignored" if rule.effect == "allow" else "Until it is fixed, all that it may cover needs your word"
    return f"{rule.source}: the {rule.effect} rule {rule.text} cannot be used: {rule.problem.rstrip('.')}. {outcome}."


def saved_file() -> Path:
    """It is in Legion's state, which no agent can read or write."""
    return state_dir() / "permissions.json"


def saved_rules(project: Path) -> list[Rule]:
    """What the user answered for good, or added with /permissions, in this project."""
    file = SettingsFile.read(saved_file(), project)
    file.data = {"permissions": file.data.get(str(project))}
    return rules_in(file, trusted=True)


def save_rules(project: Path, effect: Effect, texts: tuple[str, ...]) -> None:
    with editing(saved_file(), private=True) as projects:
        permissions = projects.setdefault(str(project), {})
        permissions[effect] = list(dict.fromkeys([*_entries(permissions, effect), *texts]))


def remove_rule(project: Path, rule: Rule) -> None:
    """From the file that holds it."""
    path = Path(rule.source)
    with editing(path, private=path == saved_file()) as data:
        permissions = data.get(str(project) if path == saved_file() else "permissions")
        listed = permissions.get(rule.effect) if isinstance(permissions, dict) else None
        if not isinstance(listed, list):
            raise BadSetup(f"{path} has no list of {rule.effect} rules. Change it in your editor.")
        listed[:] = [entry for entry in listed if str(entry).strip() != rule.text]
