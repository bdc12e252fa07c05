"""Whether a project's own configuration may be used. Decisions are kept in Pi's `trust.json`."""

import os
from pathlib import Path
from typing import Literal

from legion_core.config.files import convert, read_json
from legion_core.config.paths import user_dir
from legion_core.config.settings import write_setting

Trust = Literal["nothing", "trusted", "declined", "undecided"]  # "nothing": the project has no configuration


def decide_trust(cwd: Path, approve: bool | None, default: Literal["ask", "always", "never"]) -> Trust:
    """The flag, else the decision saved for the nearest folder, else the user's default."""
    if approve is None:
        file = user_dir() / "trust.json"
        saved = {
            folder: convert(value, bool, file, folder) for folder, value in read_json(file).items() if value is not None
        }
        cwd = Path(os.path.realpath(cwd))
        decisions = (saved[str(folder)] for folder in (cwd, *cwd.parents) if str(folder) in saved)
        approve = next(decisions, {"ask": None, "always": True, "never": False}[default])
    return "undecided" if approve is None else "trusted" if approve else "declined"


def save_trust(project: Path, trusted: bool) -> None:
    """Record a decision for a folder and all below it. A project's `.pi` folder stands for the project."""
    folder = project.parent if project.name == ".pi" else project
    write_setting(user_dir() / "trust.json", (os.path.realpath(folder),), trusted)
