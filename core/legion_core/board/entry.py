"""A task as it is written down, and what must hold of a graph of them, before any is on the board."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Any

from msgspec import Meta, Struct

from legion_core.config.fields import About, plain_key, spellings
from legion_core.config.validation import validate
from legion_core.protocol.describe import names, title_of
from legion_core.protocol.errors import BadSetup, Refusal

MOST_TASKS = 5000  # in a plan
LONGEST_ID = 40
LONGEST_SPEC = 200_000
MOST_MINUTES = 100_000

_NOTHING = ("", "-", "–", "—", "none", "nothing", "n/a", "[]")
_WORDS_FOR_DEPS = "dep dependencies dependency depends depends_on after blocked_by requires"
_LITTER = r"\x1b\[[0-9;]{0,64}m|\0"
_DURATION = (  # of a range, its end
    r"(?i)[~≈]?\s*(?:[\d.]+ ?[-–] ?)?(?:([\d.]+)\s*h(?:ours?|rs?)?)?\s*(?:([\d.]+)\s*(?:m|mins?|minutes?)?)?\.?"
)


def _text(value: object) -> object:
    """Text may be written as its lines, as a number, or as null."""
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value) if type(value) in (int, float) else value


def _items(value: object) -> object:
    return value if isinstance(value, list | tuple) else _text(value)


def _minutes(value: object) -> float:
    text = " ".join(str(_text(value))[:100].split())
    if match := re.fullmatch(_DURATION, "" if text.lower() in _NOTHING else text):
        with suppress(ValueError):
            return 60 * float(match[1] or 0) + float(match[2] or 0)
    raise ValueError(f"should be a number of minutes, such as 15, not {text[:60]!r}")


Text = Annotated[str, About(read=_text)]
Items = Annotated[str | tuple[Text, ...], About(read=_items)]
Minutes = Annotated[float, Meta(ge=0, le=MOST_MINUTES), About(read=_minutes)]


class WrittenTask(Struct, frozen=True):
    """A task of a plan, as people and models write it."""

    id: Annotated[Text, About("Unset, T-001 and so on", "task_id")] = ""
    title: Annotated[Text, About("Unset, the first line of the spec", "name task")] = ""
    spec: Annotated[Text, About("What its worker is told", "specification description details prompt")] = ""
    deps: Annotated[Items, About("The tasks that it waits for", _WORDS_FOR_DEPS)] = ()
    estimated_minutes: Annotated[Minutes, About("How long it should take", "minutes estimate estimated_time")] = 0
    files_touched: Annotated[Items, About("The files that it changes", "files file")] = ()
    acceptance: Annotated[Text, About("When it is done", "acceptance_criteria")] = ""
    verify: Annotated[Items, About("Commands that must pass")] = ()
    agent: Annotated[Text, About("The role that runs it; unset, `worker`")] = ""
    assignee: Annotated[Text, About("The agent for which it is kept")] = ""


class Entry(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A task that has been checked and tidied."""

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
    return re.sub(_LITTER, "", text).encode(errors="replace").decode()


def check_count(count: int, what: str = "tasks") -> None:
    if count > MOST_TASKS:
        raise invalid(f"It has too many {what}: a plan takes at most {MOST_TASKS:,}. Split it.")


def id_for(number: int) -> str:
    return f"T-{number:03}"


def field_named(spelling: str) -> str | None:
    return spellings(WrittenTask).get(plain_key(spelling))


def entry_of(given: Mapping[str, Any], default_id: str) -> Entry:
    try:
        task = validate(dict(given), WrittenTask, key=f"{given.get('id') or default_id!s:.{LONGEST_ID}}").value
    except BadSetup as error:
        raise invalid(f"{error.message}.") from None
    key, title, spec = (plain(text).strip() for text in (task.id, task.title, task.spec))
    key = key or default_id
    if len(key) > LONGEST_ID or not key.isprintable():
        raise invalid(f"{key[:60]!r} cannot be an id: give one line of at most {LONGEST_ID} characters.")
    if not title and not spec:
        raise invalid(f"{key} has neither a title nor a spec.")
    if len(spec) > LONGEST_SPEC:
        raise invalid(f"The spec of {key} is over {LONGEST_SPEC:,} characters. Commit it as a file, and name the file.")
    minutes = task.estimated_minutes
    return Entry(
        id=key,
        title=title_of(title or spec.partition("\n")[0]),
        spec=spec or title,
        deps=_listed(task.deps, r"[,;\n]"),
        estimated_minutes=int(minutes) if minutes % 1 == 0 else minutes,  # so that the saved file says 10, not 10.0
        files_touched=_listed(task.files_touched, r"[,;\n]"),
        acceptance=plain(task.acceptance).strip(),
        verify=tuple(map(_strict, _listed(task.verify, r"\0"))),
        agent=plain(task.agent).strip(),
        assignee=plain(task.assignee).strip(),
    )


def _listed(items: Items, separator: str) -> tuple[str, ...]:
    parts = re.split(separator, plain(items)) if isinstance(items, str) else map(plain, items)
    return tuple(dict.fromkeys(part.strip() for part in parts if part.strip().lower() not in _NOTHING))


def _strict(command: str) -> str:
    """Otherwise only the last line of a script could fail it."""
    return f"set -e\n{command}" if "\n" in command and not command.startswith("set -e") else command


def check_graph(deps: Mapping[str, Sequence[str]]) -> list[str]:
    """Refuses an unknown dep or a cycle, by name. Returns the ids, each after its deps."""
    from graphlib import CycleError

    from legion_core.protocol.graph import layers

    if unknown := [f"{key} depends on {dep[:60]}" for key, needs in deps.items() for dep in needs if dep not in deps]:
        raise invalid(f"{names(unknown)}, and there is no such task. The ids are: {names(deps)}.")
    try:
        return [key for layer in layers(deps) for key in layer]
    except CycleError as error:
        cycle = error.args[1]
        shown = cycle if len(cycle) <= 40 else [*cycle[:20], "…", *cycle[-20:]]
        raise invalid(f"These tasks wait for each other: {' → '.join(shown)}. Take out one of those deps.") from None


def check_plan(entries: Sequence[Entry]) -> list[str]:
    """Also refuses a duplicate id. Returns a warning for each file that tasks may change at the same time."""
    counts = Counter(entry.id.lower() for entry in entries)
    if doubled := dict.fromkeys(entry.id for entry in entries if counts[entry.id.lower()] > 1):
        raise invalid(f"More than one task has the id {names(doubled)}. Give each an id, or a number, of its own.")
    by_id = {entry.id: entry for entry in entries}
    order = check_graph({entry.id: entry.deps for entry in entries})
    bit = {key: 1 << place for place, key in enumerate(order)}
    before: dict[str, int] = {}  # all that each waits for, directly or not, as a set of bits
    touching = defaultdict(list)
    for key in order:
        before[key] = 0
        for dep in by_id[key].deps:
            before[key] |= before[dep] | bit[dep]
        for path in dict.fromkeys(posixpath.normpath(path.replace("\\", "/")) for path in by_id[key].files_touched):
            touching[path].append(key)
    warnings = []
    for path, keys in touching.items():
        pairs = (pair for pair in pairwise(keys) if not before[pair[1]] & bit[pair[0]])
        if loose := dict.fromkeys(key for pair in pairs for key in pair):
            warnings.append(f"{names(loose)} change {path} in no fixed order, and may conflict.")
    return warnings
