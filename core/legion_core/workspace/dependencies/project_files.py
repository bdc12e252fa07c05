"""Reading a project's manifests. One that is missing or damaged reads as empty: its own tool says what is wrong."""

import json
import os
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from legion_core.system.files import entries, modified

_CLEARLY = 10  # seconds; an install writes its lock file and its packages in either order


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "surrogateescape") if path.is_file() else ""
    except (OSError, ValueError):
        return ""


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError):
        return {}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return table(json.loads(read_text(path)))
    except (ValueError, RecursionError):
        return {}


def table(data: object, *keys: str) -> dict[str, Any]:
    """The table that `keys` lead to."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def strings(data: object) -> list[str]:
    """The strings of a list."""
    return [item for item in data if isinstance(item, str)] if isinstance(data, list) else []


def matching(folder: Path, *patterns: str) -> list[Path]:
    try:
        return [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    except OSError:
        return []


def is_newer(source: Path, installed: float) -> bool:
    return 0 < installed < modified(source) - _CLEARLY


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def parent(path: str) -> str:
    """Paths here are relative to the top of the project, which is itself "."."""
    return os.path.dirname(path) or "."


def joined(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, name))


def relative(path: str, start: str) -> str:
    return os.path.relpath(f"/{path}", f"/{start}")


def is_under(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def ancestors(path: str) -> list[str]:
    """The folders that hold `path`, the nearest first."""
    return [str(folder) for folder in PurePosixPath(path).parents]


def holds(folder: Path, names: Iterable[str]) -> bool:
    return any(os.path.exists(folder / name) for name in names)


def nearest(top: Path, path: str, names: Iterable[str]) -> str | None:
    """The nearest folder above `path` that has one of `names`."""
    return next((folder for folder in ancestors(path) if holds(top / folder, names)), None)


def files_under(top: Path, folder: str, skipped: Iterable[str] = ()) -> Iterator[str]:
    closed = set(skipped)
    waiting = [folder]
    while waiting:
        current = waiting.pop()
        for entry in entries(top / current):
            path = joined(current, entry.name)
            if not entry.is_dir(follow_symlinks=False):
                yield path
            elif entry.name != ".git" and path not in closed:
                waiting.append(path)


def make_folder(top: Path, path: str) -> None:
    """Takes away any link or file that an agent has left on the way."""
    for name in PurePosixPath(path).parts:
        top /= name
        if top.is_symlink() or top.is_file():
            top.unlink()
        top.mkdir(0o700, parents=True, exist_ok=True)


def is_behind_link(top: Path, path: str) -> bool:
    """Whether a link or a file stands where `path` needs a folder."""
    folders = [top / folder for folder in ancestors(path)[:-1]]
    return any(os.path.islink(folder) or os.path.isfile(folder) for folder in folders)
