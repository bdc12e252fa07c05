"""Reads a plan as people and models write it: JSON, bare or amid other text, or numbered Markdown."""

import json
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from legion_core.board.entry import Entry, check_count, entry_of, field_named, id_for, invalid, plain
from legion_core.board.markdown import read_markdown
from legion_core.config.files import read_text, why
from legion_core.config.validation import MOST_PROBLEMS
from legion_core.protocol.describe import names, title_of
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.system.masking import mask

MOST_LINES = 200_000
CANDIDATES = 200  # openings tried, so that a file of a million brackets costs nothing

_OPENING = re.compile(r'\[\s{0,200}\{|\{\s{0,200}"')
_ONLY_IN_PLANS = re.compile(r'"(?:spec|deps|depends_?on|estimated_?minutes|files_?touched)"\s*:', re.I)
_TITLE = re.compile(r"^# +(.+)", re.M)


class Outline(Struct, frozen=True):
    entries: tuple[Entry, ...]
    title: str = ""
    context: str = ""  # what the file says outside its tasks, which every worker is given
    warnings: tuple[str, ...] = ()


def read_file(path: Path, secrets: Iterable[str] = ()) -> Outline:
    try:
        return read_plan(mask(read_text(path), secrets))
    except (OSError, ValueError) as error:
        raise BadSetup(f"Cannot read {path}: {why(error)}.") from None
    except Refusal as refusal:
        raise BadSetup(f"{path}: {refusal.message}") from None


def read_plan(text: str, *, json_only: bool = False) -> Outline:
    text = plain(text)
    if text.count("\n") > MOST_LINES:
        raise invalid(f"It has over {MOST_LINES:,} lines. Split it.")
    written, title, context = read_markdown("" if json_only else text)
    if found := _find_json(text, numbered=bool(written)):
        heading = _TITLE.search(text)
        written = _tasks_in(found)
        title = _beside(found, "title", "name", "goal") or (heading[1] if heading else "")
        context = _beside(found, "context")
    if not written and (stray := _ONLY_IN_PLANS.search(text)):
        line = text.count("\n", 0, stray.start()) + 1
        raise invalid(f"The task at line {line} is in no list of tasks. Put all of them between one [ and ].")
    if not written:
        raise invalid(
            'There are no tasks in it. Give a JSON list, as in [{"id": "T-001", "title": "…", "spec": "…", "deps": []}]'
            + ("." if json_only else ", or a numbered Markdown list. To have it broken into tasks, name it in a goal.")
        )
    check_count(len(written))
    unknown: dict[str, None] = {}
    entries = list[Entry]()
    errors = list[str]()
    for number, task in enumerate(written, 1):
        try:
            entries.append(_entry(task, number, unknown))
        except Refusal as refusal:
            errors.append(refusal.message)
    if errors:
        raise invalid("\n".join(errors[:MOST_PROBLEMS]))
    warnings = [f"These keys mean nothing to Legion, and are left out: {names(unknown)}."] if unknown else []
    return Outline(_resolved(entries), title_of(title), context, tuple(warnings))


def _find_json(text: str, *, numbered: bool) -> object:
    """The list of tasks, if the text has one. Beside numbered tasks, other JSON is an example in one of them."""
    decoder = json.JSONDecoder(strict=False)
    found = []
    end = 0
    whole = re.match(r'\s*(\[\s*[{\]"\d/]|\{)', text) is not None
    for opening in islice(_OPENING.finditer(text), CANDIDATES):
        if (start := opening.start()) < end:
            continue
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            if whole or _ONLY_IN_PLANS.search(text, start, error.pos + 200):
                where = f"line {error.lineno}, column {error.colno}"
                raise invalid(f"It is not valid JSON: {where}: {error.msg}.") from None
        except (ValueError, RecursionError) as error:
            raise invalid(f"It is not valid JSON: {error}.") from None
        else:
            if _tasks_in(value) and (_ONLY_IN_PLANS.search(text, start, end) or whole or not numbered):
                found.append(value)
    if len(found) > 1:
        raise invalid(f"It holds {len(found)} lists of tasks. Keep one.")
    return found[0] if found else None


def _tasks_in(value: object) -> list[Any]:
    if isinstance(value, dict):
        lists = (_tasks_in(inner) for key, inner in value.items() if key.lower() in ("tasks", "plan", "steps"))
        return next(filter(None, lists), [])
    return value if isinstance(value, list) else []


def _beside(found: object, *keys: str) -> str:
    given = {key.lower(): value for key, value in found.items()} if isinstance(found, dict) else {}
    return plain(next((given[key] for key in keys if isinstance(given.get(key), str)), ""))


def _entry(task: object, number: int, unknown: dict[str, None]) -> Entry:
    if not isinstance(task, dict):
        raise invalid(f"Task number {number} must be an object, in braces, not {str(task)[:60]!r}.")
    given: dict[str, Any] = {}
    for spelling, value in task.items():
        if (name := field_named(spelling)) is None:
            unknown[ascii(spelling[:40])] = None
        elif name not in given:
            given[name] = value
        elif given[name] != value:
            raise invalid(f"Task number {number} gives its {name} twice, once as {spelling!r}. Keep one.")
    return entry_of(given, id_for(number))


def _resolved(entries: list[Entry]) -> tuple[Entry, ...]:
    """A dep may be spelled in another case, be the number in an id, or be a title."""
    by_number: dict[int | None, list[str]] = {}
    by_name: dict[str, list[str]] = {}
    for entry in entries:
        by_number.setdefault(_number_in(entry.id), []).append(entry.id)
        by_name.setdefault(entry.title.lower(), []).append(entry.id)
    by_name |= {entry.id.lower(): [entry.id] for entry in entries}
    by_number.pop(None, None)

    def meant(dep: str) -> str:
        matches = by_name.get(dep.lower()) or by_number.get(_number_in(dep), [])
        return matches[0] if len(matches) == 1 else dep

    return tuple(replace(entry, deps=tuple(dict.fromkeys(map(meant, entry.deps)))) for entry in entries)


def _number_in(key: str) -> int | None:
    match = re.fullmatch(r"(?:t|tasks?|steps?)?[ #_-]*(\d{1,9})", key, re.I)
    return int(match[1]) if match else None
