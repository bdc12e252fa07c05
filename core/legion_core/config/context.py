"""Text that is added to prompts: `AGENTS.md` files, and the parent and child context."""

import os
from pathlib import Path

from legion_core.config.files import read_text, why
from legion_core.config.settings import Context
from legion_core.protocol.errors import BadSetup

_NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "agents.md", "CLAUDE.md", "CLAUDE.MD", "claude.md")


def load_context_files(user: Path, cwd: Path, warnings: list[str]) -> list[tuple[Path, str]]:
    """One file from each folder: the user's, then from the top of the disk down to `cwd`."""
    found: dict[str, tuple[Path, str]] = {}
    for folder in (user, *reversed(cwd.parents), cwd):
        path = next((path for name in _NAMES if os.path.isfile(path := os.path.join(folder, name))), None)
        if path is None:
            continue
        target = os.path.realpath(path)
        inside = target.startswith(os.path.realpath(folder) + os.sep)
        # These load even from an untrusted project, whose link could send the user's keys to a model.
        if folder != user and not inside and not target.lower().endswith(".md"):
            warnings.append(f"Skipped {path}: it links to a file outside its folder that isn't Markdown")
            continue
        try:
            found.setdefault(target, (Path(path), read_text(path)))
        except (OSError, ValueError) as error:
            warnings.append(f"Skipped {path}: {why(error)}")
    return list(found.values())


def appended_prompt(settings_files: list[Path]) -> str:
    """Pi's `APPEND_SYSTEM.md`: the project's, or else the user's."""
    files = (file.with_name("APPEND_SYSTEM.md") for file in reversed(settings_files))
    return next((_text_of(file, "Cannot") for file in files if file.is_file()), "")


def side_context(side: str, layers: list[tuple[Path, Context]], team: list[tuple[Path, Context]]) -> str:
    """The `parent` or `child` context. Each list pairs a settings file with what it says, the user's first."""
    for file, value in reversed(team):
        if value is not None and value is not True:
            return _stated(side, file, value)
    for file, value in reversed(layers):
        if value is not None and value is not True:
            return _stated(side, file, value)
        if (usual := file.with_name(f"subagents-{side}-context.md")).is_file():
            return _stated(side, file, f"@{usual}")
    return ""


def _stated(side: str, file: Path, value: str | bool) -> str:
    if not isinstance(value, str):
        return ""
    if not value.startswith("@"):
        return value.strip()
    return _text_of(file.parent / os.path.expanduser(value[1:].strip()), f"{file}: {side}Context: cannot")


def _text_of(path: Path, cannot: str) -> str:
    try:
        return read_text(path).strip()
    except (OSError, ValueError) as error:
        raise BadSetup(f"{cannot} read {path}: {why(error)}") from None
