"""Colour themes: JSON files, bundled or the user's own, checked as they are read."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

import legion_themes
from legion_core.config.paths import user_dir
from legion_core.protocol.errors import BadSetup

DEFAULT = "dark"
PLAIN = "16-colour"  # also what NO_COLOR starts from, since it marks a selection without colour
BUNDLED = Path(legion_themes.__file__).parent

_NAMED = "default|(bright_)?(black|red|green|yellow|blue|magenta|cyan|white)"
Colour = Annotated[str, Meta(pattern=rf"^(#[0-9a-fA-F]{{6}}|{_NAMED})\Z")]


class Theme(Struct, forbid_unknown_fields=True):
    description: str
    dark: bool
    background: Colour
    surface: Colour
    selection: Colour
    border: Colour
    text: Colour
    muted: Colour
    faint: Colour
    accent: Colour
    ok: Colour
    warning: Colour
    error: Colour
    info: Colour
    added: Colour
    removed: Colour
    keyword: Colour
    string: Colour
    number: Colour
    function: Colour
    roles: dict[str, Colour]


def theme_files() -> dict[str, Path]:
    """By name. A user's theme replaces a bundled one of the same name."""
    folders = (BUNDLED, user_dir() / "legion-themes")
    return {path.stem.lower(): path for folder in folders for path in sorted(folder.glob("*.json"))}


def load_theme(name: str) -> Theme:
    """A file need only hold what differs from the bundled dark theme, or the light one if it says `"dark": false`."""
    files = theme_files()
    if not (path := files.get(name.lower())):
        raise BadSetup(f"There is no theme called {name}. Choose one of: {', '.join(files)}.")
    try:
        own = _read(path)
        base = _read(BUNDLED / ("dark.json" if own.get("dark", True) else "light.json"))
        theme = msgspec.convert(base | {"description": "Your own"} | own, Theme)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise BadSetup(f"The theme {path} can't be used: {error}") from None
    theme.roles = base["roles"] | theme.roles
    return theme


def _read(path: Path) -> dict[str, Any]:
    return msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
