"""Text that is added to prompts: Pi's system prompt files, and the parent and child context."""

import os
from pathlib import Path

from legion_core.config.files import read_text, why
from legion_core.config.layers import Layer
from legion_core.config.settings import Context
from legion_core.protocol.errors import BadSetup


def prompt_file(name: str, layers: list[Layer]) -> str:
    """Pi's `SYSTEM.md` or `APPEND_SYSTEM.md`: the project's, or else the user's."""
    files = (layer.file.with_name(name) for layer in reversed(layers))
    return next((_text_of(file, "Cannot", file) for file in files if file.is_file()), "")


def side_context(side: str, layers: list[Layer], team: str | None) -> str:
    """The `parent` or `child` context: the roster team's, or else the nearest layer's."""
    key = f"{side}_context"
    for layer in reversed(layers):
        value = getattr(layer.settings.subagents.teams.get(team or ""), key, None)
        if value not in (None, True):
            return _stated(side, layer.file, value)
    for layer in reversed(layers):
        if (value := getattr(layer.settings.subagents, key)) not in (None, True):
            return _stated(side, layer.file, value)
        if (usual := layer.file.with_name(f"subagents-{side}-context.md")).is_file():
            return _stated(side, layer.file, f"@{usual}")
    return ""


def _stated(side: str, file: Path, value: Context) -> str:
    if not isinstance(value, str):
        return ""
    if not value.startswith("@"):
        return value.strip()
    return _text_of(file.parent / os.path.expanduser(value[1:].strip()), f"{file}: {side}Context: cannot", file)


def _text_of(path: Path, cannot: str, file: Path) -> str:
    try:
        return read_text(path).strip()
    except (OSError, ValueError) as error:
        raise BadSetup(f"{cannot} read {path}: {why(error)}", file) from None
