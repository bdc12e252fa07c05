"""Turns what a user wrote into checked values, and imports pydantic (60 ms, 12 MB) only when it has work to do.

Data that is already as its model would leave it is decoded as it stands. Anything else goes to the model, whose
verdict is remembered for as long as the data is unchanged.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from legion_core.config.cache import remembered
from legion_core.config.fields import plain_key, spellings
from legion_core.config.files import Json, read_json
from legion_core.config.notes import Notes
from legion_core.protocol.errors import BadSetup

S = TypeVar("S", bound=Struct)

MOST_PROBLEMS = 50


class Valid(Struct, Generic[S]):
    value: S
    stated: Json  # what was written, with the declared keys: for laying one file over another
    unknown: list[str]  # the keys that mean nothing


def validate(data: Any, kind: type[S], file: Path | None = None, key: str = "") -> Valid[S]:
    """Raises BadSetup, with a line for each error. `key` is the one that holds `data` in `file`."""
    with suppress(msgspec.ValidationError):
        value = msgspec.convert(data, kind, strict=False)
        strays = list(_strays(data, value, key))
        if not any(plain_key(name) in spellings(section) for _, name, section in strays):
            return Valid(value, data, [_joined(where, name) for where, name, _ in strays])

    def ask_pydantic() -> Any:
        from legion_core.config.schema import corrected

        return corrected(data, kind)

    try:
        stated, problems = remembered(f"{file}:{key}", kind, data, ask_pydantic) if file else ask_pydantic()
    except (RecursionError, ValueError):  # the second is pydantic's word for the first
        problems = [("", "is nested too deeply")]
    if problems:
        lines = [f"{(key + where).lstrip('.')} {complaint}".strip() for where, complaint in problems[:MOST_PROBLEMS]]
        if len(problems) > MOST_PROBLEMS:
            lines.append(f"and {len(problems) - MOST_PROBLEMS} more")
        raise BadSetup("\n".join(f"{file}: {line}" for line in lines) if file else "; ".join(lines))
    value = msgspec.convert(stated, kind, strict=False)
    return Valid(value, stated, [_joined(where, name) for where, name, _ in _strays(stated, value, key)])


def read_valid(file: Path, kind: type[S], notes: Notes) -> Valid[S]:
    """A JSON file. A bad one is noted as an error, and counts as empty."""
    with notes.checking(file):
        return validate(read_json(file), kind, file)
    return validate({}, kind)


def _strays(data: object, value: object, where: str) -> Iterator[tuple[str, str, type[Struct]]]:
    """Each key in `data` that decoding it to `value` passed over: where it is, its name, and in what section."""
    if isinstance(data, dict) and isinstance(value, Struct):
        names = dict(zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True))
        for key, inner in data.items():
            if key in names:
                yield from _strays(inner, getattr(value, names[key]), _joined(where, key))
            else:
                yield where, key, type(value)
    elif isinstance(data, dict) and isinstance(value, dict):
        for key, inner in data.items():
            yield from _strays(inner, value.get(key), _joined(where, key))
    elif isinstance(data, list) and isinstance(value, list | tuple):
        for index, inner in enumerate(data):
            yield from _strays(inner, value[index], f"{where}[{index}]")


def _joined(where: str, key: str) -> str:
    return f"{where}.{key}" if where else key
