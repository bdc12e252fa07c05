"""Reading and writing the files that people edit by hand."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISREG
from typing import Any, TypeVar

import msgspec

from legion_core.protocol.errors import BadSetup
from legion_core.system import files
from legion_core.system.lock import folder_lock

T = TypeVar("T")
Json = dict[str, Any]

MAX_FILE_BYTES = 8 << 20


def read_text(path: Path | str, limit: int = MAX_FILE_BYTES) -> str:
    """The text of a UTF-8 file, less any BOM, with `\\n` line ends. Raises OSError or ValueError."""
    stat = os.stat(path)
    if not S_ISREG(stat.st_mode) and not os.path.samefile(path, os.devnull):  # opening a pipe would never return
        raise ValueError("it is not a file")
    if stat.st_size > limit:
        raise ValueError(f"it is larger than {limit >> 20} MB" if limit >> 20 else f"it is larger than {limit:,} bytes")
    try:
        with open(path, encoding="utf-8") as file:
            return file.read().removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None


def why(error: Exception) -> str:
    """The cause of a failure to read a file, without the path that the caller names."""
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)


def read_json(path: Path) -> Json:
    """The object in a file, which may have comments and trailing commas; an empty one if it is missing or blank."""
    try:
        text = read_text(path)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise BadSetup(f"Cannot read {path}: {why(error)}") from None
    try:
        data = msgspec.json.decode(text.strip() or "{}")  # msgspec is loaded already, and most files are plain
    except (msgspec.DecodeError, RecursionError):
        data = _decode_with_comments(path, text)
    if not isinstance(data, dict):
        raise BadSetup(f"{path} must hold a JSON object, in braces")
    return data


def _decode_with_comments(path: Path, text: str) -> object:
    import rapidjson

    try:
        return rapidjson.loads(text, parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS, allow_nan=False)
    except RecursionError:
        raise BadSetup(f"{path} is not valid JSON: it is nested too deeply") from None
    except ValueError as error:
        where, _, cause = str(error).partition(": ")  # "Parse error at offset 8: Missing a comma"
        lines = text.encode()[: int(where.split()[-1])].decode(errors="replace").split("\n")
        raise BadSetup(f"{path} is not valid JSON: line {len(lines)}, column {len(lines[-1]) + 1}: {cause}") from None


def _has_comments(path: Path) -> bool:
    outside_strings = re.sub(r'"(?:\\.|[^"\\])*"', "", read_text(path))
    return "/" in outside_strings


def convert(data: object, kind: type[T], where: Path | str, key: str) -> T:
    """The value of `key` in a file that Legion wrote itself. What users write goes through `validation.py`."""
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadSetup(f"{where}: bad value for {key}: {error}") from None


def merged(base: Json, over: Json) -> Json:
    """`over` laid on `base`, key by key at every depth."""
    result = dict(base)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Replace a file, making its folder. `mode` is for a new one."""
    Path(os.path.realpath(path)).parent.mkdir(parents=True, exist_ok=True)
    files.write_atomic(path, data, mode=mode)


@contextmanager
def editing(path: Path, *, private: bool = False) -> Iterator[Json]:
    """A JSON file's object, written back when the block ends. A file that doesn't parse is refused, untouched."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with folder_lock(str(path.parent)):  # so that two sessions never lose each other's change
            data = read_json(path)
            if path.exists() and _has_comments(path):
                raise BadSetup(f"{path} has comments, which saving would lose. Make the change in it by hand.")
            yield data
            if private and path.exists():
                path.chmod(0o600)
            write_atomically(path, msgspec.json.format(msgspec.json.encode(data)) + b"\n", 0o600 if private else 0o666)
    except OSError as error:
        raise BadSetup(f"Cannot write {path}: {why(error)}") from None


def list_folder(folder: Path | str) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, less hidden entries and `node_modules`; nothing if it can't be listed."""
    return [entry for entry in files.entries(folder) if entry.name[0] != "." and entry.name != "node_modules"]


def subfolders(entries: list[os.DirEntry[str]], seen: set[str]) -> Iterator[str]:
    """The folders among `entries`. `seen` collects the targets of links, so that a loop of them ends."""
    for entry in entries:
        if not entry.is_symlink():
            if entry.is_dir():
                yield entry.path
        elif os.path.isdir(entry.path) and (target := os.path.realpath(entry.path)) not in seen:
            seen.add(target)
            yield entry.path


def markdown_below(entries: list[os.DirEntry[str]], seen: set[str] | None = None) -> Iterator[str]:
    """The Markdown files among `entries`, and in the folders among them."""
    seen = set() if seen is None else seen
    yield from (entry.path for entry in entries if is_markdown(entry.name))
    for folder in subfolders(entries, seen):
        yield from markdown_below(list_folder(folder), seen)


def is_markdown(name: str) -> bool:
    return name.lower().endswith(".md") and name.lower() != "readme.md"
