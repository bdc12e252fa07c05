"""Trust covers no configuration that an agent may have written.

A sandbox guards only the settings from its start folder upwards, and a merge brings any. So the times at which the
others lay open are noted, and one that has changed since is shown to the user. No program can set back a file's ctime.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from legion_core.config.files import convert, editing, read_json
from legion_core.config.paths import state_dir
from legion_core.protocol.errors import BadSetup

FILE = "exposure.json"
_TICK = 0.01  # seconds by which the times of files may lag the clock
_NOWHERE = ".."  # the start folder of what guards nothing


class _Opening(Struct):
    """Of a checkout to agents that started in one folder."""

    since: float
    until: float = 0
    under_way: int = 0  # a killed engine's never ends


class _Folder(Struct):
    openings: dict[str, _Opening] = {}  # by start folder, relative to this one
    sound_at: float = 0  # when its own configuration was last known to be the user's
    inode: int = 0  # then


@contextmanager
def exposing(project: str, cwd: str | None = None) -> Iterator[None]:
    """While agents may write all of its configuration, but for that from `cwd` upwards. Raises BadSetup."""
    start = os.path.relpath(os.path.realpath(cwd), os.path.realpath(project)) if cwd else _NOWHERE
    with _editing(project) as folder:
        folder.openings.setdefault(start, _Opening(time.time() - _TICK)).under_way += 1
    try:
        yield
    finally:
        with suppress(BadSetup), _editing(project) as folder:
            if opening := folder.openings.get(start):
                opening.under_way -= 1
                opening.until = time.time()


def vouch_for(folders: Iterable[Path]) -> None:
    for path in folders:
        with _editing(path) as folder:
            folder.sound_at = time.time()
            folder.inode = path.stat().st_ino


def doubtful(places: list[Path]) -> list[Path]:
    """Those that an agent may have changed. Each lies directly in the folder that it configures."""
    file = state_dir() / FILE
    known = {Path(key): convert(value, _Folder, file, key) for key, value in read_json(file).items()} if places else {}
    exposed = {place: since for place in places if (since := _exposed_since(place.parent.resolve(), known))}
    changed = [place for place, since in exposed.items() if any(at > since for at in _change_times(place))]
    if not changed:
        with suppress(BadSetup):
            vouch_for({place.parent for place in exposed})  # so that the user's own next edit raises no doubt
    return changed


def _exposed_since(path: Path, known: dict[Path, _Folder]) -> float | None:
    own = known.get(path)
    sound_at = own.sound_at if own and own.inode == path.stat().st_ino else 0
    times = [
        max(opening.since, sound_at)
        for top in known.keys() & {path, *path.parents}
        for start, opening in known[top].openings.items()
        if start == _NOWHERE or not (top / start).is_relative_to(path)
        if opening.under_way or opening.until > sound_at
    ]
    return min(times, default=None)


def _change_times(place: Path) -> Iterator[float]:
    paths = [str(place)]
    for folder, inner, files in os.walk(place):
        inner[:] = [name for name in inner if name not in ("worktrees", "node_modules")]
        paths += [f"{folder}/{name}" for name in (*inner, *files)]
    for path in paths:
        with suppress(OSError):
            yield os.lstat(path).st_ctime
            yield os.stat(path).st_ctime


@contextmanager
def _editing(path: Path | str) -> Iterator[_Folder]:
    file = state_dir() / FILE
    key = os.path.realpath(path)
    with editing(file) as saved:
        folder = convert(saved.get(key, {}), _Folder, file, key)
        yield folder
        saved[key] = msgspec.to_builtins(folder)
