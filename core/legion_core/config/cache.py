"""Parsed files, remembered between runs so that hundreds of cards and skills don't slow start-up."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

import msgspec

from legion_core.config.files import read_text, why, write_atomically
from legion_core.config.paths import cache_dir

T = TypeVar("T")

_PARSERS = ("card.py", "frontmatter.py", "model.py", "role.py", "skills.py", "spelling.py", "templates.py")
_TICK_NS = 20_000_000  # a file changed this lately may change again and keep its times


def read_all(paths: list[str], kind: type[T], parse: Callable[[str, str], T], warnings: list[str]) -> list[T]:
    """`parse(text, path)` for each file. One that can't be read or parsed is left out, with a warning."""
    if not paths:
        return []
    # Named after the first file, so that each folder has a cache of its own and projects don't evict each other.
    store = cache_dir() / f"{kind.__name__}-{_digest(os.path.dirname(paths[0]))}.msgpack"
    version = _parsers()
    shape = tuple[list[int], dict[str, tuple[int, kind | str]]]  # type: ignore[valid-type]
    known: dict[str, tuple[int, T | str]] = {}
    with suppress(OSError, msgspec.DecodeError, ValueError):
        written_by, entries = msgspec.msgpack.decode(store.read_bytes(), type=shape)
        known = entries if written_by == version else {}

    results, kept = [], {}
    for path in paths:
        identity, entry = _identity(path), known.get(path)
        if entry is None or entry[0] != identity:
            entry = identity, _parsed(path, parse)
        if identity:
            kept[path] = entry
        if isinstance(entry[1], str):
            warnings.append(f"Skipped {path}: {entry[1]}")
        else:
            results.append(entry[1])
    if kept != known:
        with suppress(OSError, ValueError):
            store.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            write_atomically(store, msgspec.msgpack.encode((version, kept)), 0o600)
    return results


@cache
def _parsers() -> list[int]:
    """What an upgrade of Legion changes, so that no result outlives the code that made it."""
    return [_identity(os.path.join(os.path.dirname(__file__), name)) for name in _PARSERS]


def _parsed(path: str, parse: Callable[[str, str], T]) -> T | str:
    try:
        return parse(read_text(path), path)
    except (OSError, ValueError) as error:
        return why(error)


def _identity(path: str) -> int:
    """What changes whenever the file does; 0 if that can't be told."""
    try:
        stat = os.stat(path)
    except OSError:
        return 0
    fresh = abs(time.time_ns() - stat.st_ctime_ns) < _TICK_NS
    return 0 if fresh else hash((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def _digest(text: str) -> str:
    return format(int.from_bytes(os.fsencode(text)) % (2**61 - 1), "x")
