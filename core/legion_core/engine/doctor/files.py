"""Accounts for every file that is set up for a coding agent: it is used, or it is named with the reason."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from legion_core.config import frontmatter
from legion_core.config.card import Card
from legion_core.config.files import read_text
from legion_core.config.instructions import DEEPER_NAMES, LOCAL
from legion_core.config.load import BUNDLED, Config
from legion_core.config.paths import claude_dir, claude_state_file, project_folders, user_dir
from legion_core.config.skills import SkillKeys
from legion_core.config.templates import TemplateKeys
from legion_core.engine.doctor.findings import Section, Subject, edit
from legion_core.protocol.describe import plural
from legion_core.system.files import entries
from legion_core.system.process import run_program

_CLAUDE_KEYS = ("permissions", "hooks", "disableAllHooks", "enabledPlugins", "disabledMcpjsonServers", "$schema")
_KINDS = ("skills", "commands", "prompts", "agents", "rules")
_RECORDS = "the program's own records, not a set-up"
_UNKNOWN = "not a file that Legion loads; agents can read it if they are told to"

# What else a folder may hold. Each is a pattern of names at its top, and a reason that is empty for what is used.
_PI_PROJECT = {
    "settings.json mcp.json teams.json persona.json SYSTEM.md APPEND_SYSTEM.md subagents-*-context.md": "",
    "extensions": "Pi's extensions run only in a role that lists them under `extensions`",
    "themes keybindings.json": "for Pi's own screen",
    "npm git": "installed packages, of which those in `packages` give their skills and templates",
    "sessions bin tools *.log *cache* mcp-auth.json": _RECORDS,
}
_PI_USER = {"models.json auth.json trust.json teams-state.json": ""} | _PI_PROJECT
_CLAUDE_PROJECT = {
    "settings.json settings.local.json": "",
    "hooks": "scripts, which run only as the `hooks` of the settings say",
    "output-styles": "Legion has no output styles; put the text in APPEND_SYSTEM.md",
    "keybindings.json statusline* themes": "for Claude Code's own screen",
    "worktrees agent-memory* plans todos tasks teams": _RECORDS,
}
_CLAUDE_USER = {
    "settings.local.json": "Claude Code reads this only in a project",
    **_CLAUDE_PROJECT,
    ".mcp.json .claude.json": "",
    "plugins": "of an enabled plugin, the skills, commands, agents and .mcp.json are used, and no hooks",
    ".credentials.json": "Anthropic allows no other program to use this login",
    "projects sessions session-env history.jsonl file-history shell-snapshots backups *cache* debug ide": _RECORDS,
    "statsig telemetry logs downloads local chrome": _RECORDS,
}
_OTHERS = (
    ".cursorrules", ".cursor", ".windsurfrules", ".windsurf", ".clinerules", ".codex", ".gemini", "GEMINI.md",
    ".opencode", "opencode.json", ".config/opencode", ".vscode/mcp.json", ".github/copilot-instructions.md",
    ".github/instructions", ".github/agents", ".github/prompts", ".github/skills", ".claude-plugin",
)  # fmt: skip


class _Inventory:
    """Sorts files into those that are used, by kind, and the rest, by reason."""

    def __init__(self, config: Config) -> None:
        self.unused: defaultdict[str, list[str]] = defaultdict(list)
        self.used = {
            **{str(file): "instructions" for file, _ in config.context_files},
            **{str(file): "instructions for some files" for rule in config.scoped_rules for file, _ in rule.texts},
            **{role.path: "roles" for role in (*config.roles.every(), config.roles.baseline) if role},
            **{skill.path: "skills" for skill in config.skills},
            **{template.path: "commands" for template in config.templates},
        }
        self._config = config
        self._named = {*self.used, *config.notes.unused, *map(str, (*config.notes.files.values(), *config.untrusted))}
        for what, reason in config.notes.unused.items():
            self.unused[reason].append(what)
        self._targets = set(map(os.path.realpath, self.used))
        self._above = {str(folder) for path in self._named for folder in Path(path).parents}

    def add_folder(self, folder: Path, table: dict[str, str]) -> None:
        if folder in self._config.untrusted:
            return
        for path in _inside(str(folder)):
            name = os.path.basename(path)
            fitting = (why for names, why in table.items() if any(fnmatchcase(name, one) for one in names.split()))
            reason = next(fitting, None)
            if reason is None or path in self.used or Path(path) in self._config.untrusted:
                self._add(path)
            elif reason:
                self.unused[reason].append(path)
            else:
                self.used[path] = "settings"

    def _add(self, path: str) -> None:
        if {path, f"{path}/SKILL.md"} & self._named:  # a skill's other files are read when it says so
            return
        if path in self._above or os.path.basename(path) in _KINDS:
            for inner in _inside(path):
                self._add(inner)
        elif os.path.realpath(path) in self._targets:
            self.unused["a link to a file that is used"].append(path)
        elif not os.path.exists(path):
            self.unused["a link to nothing"].append(path)
        elif not os.path.isdir(path) or _inside(path):
            self.unused[_UNKNOWN].append(path)


async def files(subject: Subject, section: Section) -> None:
    config = subject.config
    inventory = _Inventory(config)
    home = Path.home()
    folders = [folder for folder in project_folders(subject.cwd) if folder != home]
    inventory.add_folder(user_dir(), _PI_USER)
    inventory.add_folder(claude_dir(), _CLAUDE_USER)
    inventory.add_folder(home / ".agents", {})
    for folder in folders:
        inventory.add_folder(folder / ".pi", _PI_PROJECT if folder / ".pi" == config.project_dir else {})
        inventory.add_folder(folder / ".claude", _CLAUDE_PROJECT)
        inventory.add_folder(folder / ".agents", {"skills": "the project is not trusted"} if config.untrusted else {})
    lone = [claude_state_file(), *(folder / ".mcp.json" for folder in (home, *folders))]
    inventory.used |= {str(file): "settings" for file in lone if file.exists() and file not in config.untrusted}
    inventory.unused["the project is not trusted"] += map(str, config.untrusted)
    others = (str(folder / name) for folder in (home, *folders) for name in _OTHERS if (folder / name).exists())
    inventory.unused["set up for another program; AGENTS.md can import a text with @path"] += others
    await _add_deeper(inventory, config, folders)

    def short(text: str) -> str:
        return text.replace(f"{config.root}/", "").replace(f"{home}/", "~/")

    for line in list(_used(inventory.used)) or ["Used: none"]:
        section.say(short(line))
    for reason, paths in inventory.unused.items():
        if paths:
            section.say(short(f"Not used: {', '.join(paths)} ({reason})"))
    for line in _idle_keys(config):
        section.say(short(line))
    for warning in config.warnings:
        if warning in config.notes.skips:
            section.flag(warning, edit(config.notes.files[warning]))


async def _add_deeper(inventory: _Inventory, config: Config, folders: list[Path]) -> None:
    """What lies below the project's top, away from the working directory."""
    names = (*DEEPER_NAMES, LOCAL, ".mcp.json", ".claude/**", ".pi/**", ".agents/**")
    patterns = [f":(glob)*/**/{name}" for name in names]
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *patterns]
    done = await run_program(command, cwd=str(config.root), env=os.environ)
    elsewhere = set()
    for name in filter(None, os.fsdecode(done.stdout).split("\0")):
        path = config.root / name
        top = next((one for one in (path, *path.parents) if one.name in (".claude", ".pi", ".agents")), path)
        if top.parent in folders:
            continue
        first = next((one for one in DEEPER_NAMES if os.path.lexists(path.with_name(one))), LOCAL)
        if top != path or path.name == ".mcp.json":
            elsewhere.add(str(top))
        elif path.name in (first, LOCAL):
            inventory.used[str(path)] = "instructions for their folder"
        else:
            inventory.unused[f"{first} beside it is read in its place"].append(str(path))
    inventory.unused["used only when Legion is started in its folder"] += sorted(elsewhere)


def _inside(folder: str) -> list[str]:
    return [entry.path for entry in entries(folder) if entry.name not in (".git", ".DS_Store")]


def _used(used: dict[str, str]) -> Iterator[str]:
    """Skills, commands and roles are counted by folder; the other files are listed."""
    by_kind = defaultdict(list)
    for path, kind in used.items():
        if not path.startswith(str(BUNDLED)):
            by_kind[kind].append(path)
    for kind, paths in by_kind.items():
        if kind in ("skills", "commands", "roles"):
            places = Counter(map(_place_of, paths))
            paths = [f"{number} in {place}" for place, number in places.items()]
        yield f"Used as {kind}: {', '.join(paths)}"


def _place_of(path: str) -> str:
    folders = Path(path).parents
    return str(next((one for one in folders if one.name in _KINDS), folders[0]))


def _idle_keys(config: Config) -> Iterator[str]:
    """The keys, in files that are used, that do nothing here."""
    for file in config.claude_settings:
        if keys := [key for key in file.data if key not in _CLAUDE_KEYS]:
            yield f"Keys with no effect in {file.path}: {', '.join(keys)}"
    if keys := [key for key in config.unknown_keys if key != "$schema" and not key.startswith("subagents.")]:
        yield f"Keys with no effect in Pi's settings: {', '.join(keys)}"
    for noun, kind, paths in (
        ("role", Card, [role.path for role in config.roles.every()]),
        ("skill", SkillKeys, [skill.path for skill in config.skills]),
        ("command", TemplateKeys, [template.path for template in config.templates]),
    ):
        counts: Counter[str] = Counter()
        for path in paths:
            with suppress(OSError, ValueError):
                counts.update(frontmatter.other_keys(read_text(path), kind))
        if counts:
            yield "Keys with no effect: " + ", ".join(f"{key} in {plural(n, noun)}" for key, n in counts.most_common())
