"""A task as it is written down, before it is on the board."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from legion_core.protocol.describe import title_of
from legion_core.protocol.errors import Refusal

MOST_TASKS = 5000  # in a plan
LONGEST_ID, LONGEST_SPEC, MOST_MINUTES = 40, 200_000, 100_000

# What people and models call each field, less case, spaces, `_` and `-`.
_SPELLINGS = {
    "id": "id taskid",
    "title": "title name task",
    "spec": "spec specification description details prompt",
    "deps": "deps dep dependencies dependency depends dependson after blockedby requires",
    "estimated_minutes": "estimatedminutes minutes estimate estimatedtime",
    "files_touched": "filestouched files file",
    "acceptance": "acceptance acceptancecriteria",
    "verify": "verify",
    "agent": "agent",
    "assignee": "assignee",
}
_FIELDS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_NOTHING = ("", "-", "–", "—", "none", "nothing", "n/a", "[]")
_LITTER = re.compile(r"\x1b\[[0-9;]{0,64}m|\0")
_DURATION = re.compile(  # of a range, its end
    r"[~≈]?\s*(?:[\d.]+ ?[-–] ?)?(?:([\d.]+)\s*h(?:ours?|rs?)?)?\s*(?:([\d.]+)\s*(?:m|mins?|minutes?)?)?\.?", re.I
)


class Entry(Struct, kw_only=True, frozen=True, omit_defaults=True):
    id: str
    title: str
    spec: str
    deps: tuple[str, ...]
    estimated_minutes: float
    files_touched: tuple[str, ...]
    acceptance: str = ""
    verify: tuple[str, ...] = ()
    agent: str = ""
    assignee: str = ""


def invalid(message: str) -> Refusal:
    return Refusal("INVALID_PARAMS", message)


def plain(text: str) -> str:
    """Less what a copy from a terminal, or a broken escape, leaves in it."""
    return _LITTER.sub("", text).encode(errors="replace").decode()


def check_count(count: int, what: str = "tasks") -> None:
    if count > MOST_TASKS:
        raise invalid(f"It has too many {what}: a plan takes at most {MOST_TASKS:,}. Split it.")


def id_for(number: int) -> str:
    return f"T-{number:03}"


def field_named(spelling: str) -> str | None:
    return _FIELDS.get(re.sub(r"[\s_-]", "", spelling.lower()))


def entry_of(given: Mapping[str, Any], default_id: str) -> Entry:
    """`given` has Entry's field names. A value may be null, a number for text, or text for a list."""
    key = _text(given.get("id"), f"The id of {default_id}") or default_id
    if len(key) > LONGEST_ID or not key.isprintable():
        raise invalid(f"{key[:60]!r} cannot be an id: give one line of at most {LONGEST_ID} characters.")

    def text(name: str) -> str:
        return _text(given.get(name), f"The {name} of {key}")

    def items(name: str, separator: str) -> tuple[str, ...]:
        value = given.get(name)
        parts = value if isinstance(value, list | tuple) else re.split(separator, text(name))
        found = (_text(part, f"Each of the {name} of {key}") for part in parts)
        return tuple(dict.fromkeys(part for part in found if part.lower() not in _NOTHING))

    title, spec = text("title"), text("spec")
    if not title and not spec:
        raise invalid(f"{key} has neither a title nor a spec.")
    if len(spec) > LONGEST_SPEC:
        raise invalid(f"The spec of {key} is over {LONGEST_SPEC:,} characters. Commit it as a file, and name the file.")
    return Entry(
        id=key,
        title=title_of(title or spec.partition("\n")[0]),
        spec=spec or title,
        deps=items("deps", r"[,;\n]"),
        estimated_minutes=_minutes(text("estimated_minutes"), key),
        files_touched=items("files_touched", r"[,;\n]"),
        acceptance=text("acceptance"),
        verify=tuple(map(_strict, items("verify", r"\0"))),
        agent=text("agent"),
        assignee=text("assignee"),
    )


def _strict(command: str) -> str:
    """Otherwise only the last line of a script could fail it."""
    return f"set -e\n{command}" if "\n" in command and not command.startswith("set -e") else command


def _text(value: object, what: str) -> str:
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        value = "\n".join(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise invalid(f"{what} must be text, not {str(value)[:60]}.")
    return "" if value is None else plain(str(value)).strip()


def _minutes(text: str, key: str) -> float:
    match = _DURATION.fullmatch("" if text.lower() in _NOTHING else " ".join(text[:100].split()))
    try:
        minutes = 60 * float(match[1] or 0) + float(match[2] or 0) if match else -1
    except ValueError:
        minutes = -1
    if not 0 <= minutes <= MOST_MINUTES:
        raise invalid(f"The estimate of {key} must be a number of minutes, such as 15, not {text[:60]!r}.")
    return int(minutes) if minutes % 1 == 0 else minutes  # so that the saved file says 10, not 10.0
