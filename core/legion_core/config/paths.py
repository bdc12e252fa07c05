"""Where Legion's files are. Every command imports this, so it imports next to nothing."""

import os
import sys
from pathlib import Path


def user_dir() -> Path:
    """The folder of the user's configuration, which is Pi's."""
    return _from_environment("PI_CODING_AGENT_DIR") or Path.home() / ".pi" / "agent"


def state_dir() -> Path:
    return _from_environment("LEGION_HOME") or _platform_dir("XDG_STATE_HOME", ".local/state", "Application Support")


def cache_dir() -> Path:
    """For what may be deleted at any time."""
    home = _from_environment("LEGION_HOME")
    return home / "cache" if home else _platform_dir("XDG_CACHE_HOME", ".cache", "Caches")


def project_root(cwd: Path) -> Path:
    """The nearest folder that holds `.git`, or else `cwd` itself."""
    return next((folder for folder in (cwd, *cwd.parents) if os.path.exists(folder / ".git")), cwd)


def project_folders(cwd: Path) -> list[Path]:
    """`cwd` and its parents, nearest first, as far as the project's root."""
    folders = [cwd, *cwd.parents]
    return folders[: folders.index(project_root(cwd)) + 1]


def _from_environment(name: str) -> Path | None:
    value = os.environ.get(name)
    return Path(os.path.abspath(os.path.expanduser(value))) if value else None


def _platform_dir(variable: str, linux: str, macos: str) -> Path:
    # Importing platformdirs for these two lines would take longer than loading all of the configuration.
    default = Path.home() / (f"Library/{macos}" if sys.platform == "darwin" else linux)
    return (_from_environment(variable) or default) / "legion"
