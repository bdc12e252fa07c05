"""Whether a project's own configuration may be used. Decisions are kept in Pi's `trust.json`."""

import os
from pathlib import Path
from typing import Literal

from legion_core.config.exposure import vouch_for
from legion_core.config.files import convert, editing, read_json
from legion_core.config.paths import user_dir

Trust = Literal["nothing", "trusted", "declined", "undecided"]  # "nothing": the project has no configuration


def decide_trust(cwd: Path, approve: bool | None, default: Literal["ask", "always", "never"]) -> Trust:
    """The flag, else the decision saved for the nearest folder, else the user's default."""
    if approve is None:
        file = user_dir() / "trust.json"
        stated = {folder: value for folder, value in read_json(file).items() if value is not None}
        saved = {folder: convert(value, bool, file, folder) for folder, value in stated.items()}
        cwd = Path(os.path.realpath(cwd))
        decisions = (saved[str(folder)] for folder in (cwd, *cwd.parents) if str(folder) in saved)
        approve = next(decisions, {"ask": None, "always": True, "never": False}[default])
    return "undecided" if approve is None else "trusted" if approve else "declined"


def save_trust(project: Path, trusted: bool, cwd: Path | None = None) -> None:
    """Record a decision for a folder and all below it, in place of any that lies nearer to `cwd`."""
    project = Path(os.path.realpath(project))
    cwd = Path(os.path.realpath(cwd or project))
    with editing(user_dir() / "trust.json") as saved:
        for folder in (cwd, *cwd.parents):
            if folder.is_relative_to(project):
                saved.pop(str(folder), None)
        saved[str(project)] = trusted
    if trusted:
        vouch_for(folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(project))
