"""Validated values, remembered between runs, so that neither pydantic nor hundreds of cards slow start-up."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from legion_core.config.files import list_folder, read_text, why, write_atomically
from legion_core.config.notes import Notes
from legion_core.config.paths import cache_dir
from legion_core.protocol.errors import BadSetup

T = TypeVar("T")

_TICK_NS = 20_000_000  # a file changed this lately may change again and keep its times


def read_all(paths: list[str], kind: type[T], parse: Callable[[str, str], T], notes: Notes) -> list[T]:
    """`parse(text, path)` for each file. One that can't be read or parsed is left out, with a warning."""
    if not paths:
        return []
    # Named after the first file, so that each folder has a cache of its own and projects don't evict each other.
    store = _store(kind, os.path.dirname(paths[0]))
    known = _load(store, _version(kind), dict[str, tuple[int, kind | str]]) or {}  # type: ignore[valid-type]
    results = []
    kept = {}
    for path in paths:
        identity = _identity(path)
        if (entry := known.get(path)) is None or entry[0] != identity:
            entry = identity, _parsed(path, parse)
        if identity:
            kept[path] = entry
        if isinstance(entry[1], str):
            notes.skip(path, entry[1])
        else:
            results.append(entry[1])
    if kept != known:
        _save(store, _version(kind), kept)
    return results


def remembered(name: str, kind: type, data: object, work: Callable[[], Any]) -> Any:
    """What `work()` gave when `data` was last the same. No text of `data` is stored, since some of it is secret."""
    from hashlib import sha256

    texts: list[str] = []
    _with_texts(data, texts.append)
    store = _store(kind, name)
    version = [*_version(kind), sha256(repr(data).encode()).hexdigest()]
    if (known := _load(store, version, Any)) is not None:
        return _with_texts(known, {f"\0{number}": text for number, text in enumerate(texts)}.get)
    result = work()
    _save(store, version, _with_texts(result, {text: f"\0{number}" for number, text in enumerate(texts)}.get))
    return result


def _with_texts(value: Any, change: Callable[[str], str | None]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts(inner, change) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_with_texts(inner, change) for inner in value]
    changed = change(value) if isinstance(value, str) else None
    return value if changed is None else changed


def _store(kind: type, name: str) -> Path:
    return cache_dir() / f"{kind.__name__}-{int.from_bytes(os.fsencode(name)) % (2**61 - 1):x}.msgpack"


def _load(store: Path, version: list[Any], shape: Any) -> Any:
    with suppress(OSError, ValueError):
        written_by, value = msgspec.msgpack.decode(store.read_bytes(), type=tuple[list[Any], shape])
        if written_by == version:
            return value
    return None


def _save(store: Path, version: list[Any], value: object) -> None:
    with suppress(OSError, ValueError, OverflowError):
        store.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(store, msgspec.msgpack.encode((version, value)), 0o600)


def _version(kind: type) -> list[int]:
    """What an upgrade of Legion changes, so that no result outlives the code that made it."""
    return [_own_code(), _identity(sys.modules[kind.__module__].__file__ or "")]


@cache
def _own_code() -> int:
    return hash(tuple(_identity(entry.path) for entry in list_folder(os.path.dirname(__file__)) if entry.is_file()))


def _parsed(path: str, parse: Callable[[str, str], T]) -> T | str:
    try:
        return parse(read_text(path), path)
    except (OSError, ValueError, BadSetup) as error:
        return why(error)


def _identity(path: str) -> int:
    """What changes whenever the file does; 0 if that can't be told."""
    try:
        stat = os.stat(path)
    except OSError:
        return 0
    fresh = abs(time.time_ns() - stat.st_ctime_ns) < _TICK_NS
    return 0 if fresh else hash((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
