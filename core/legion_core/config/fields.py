"""What the files that users write are declared with.

A kind of file is declared once, as a struct, which costs start-up next to nothing. `schema.py` makes the pydantic
model from that declaration, and from the model come the errors, the JSON Schema and the tables in the docs.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import FieldInfo, fields

LARGEST = 1e15  # so that `"inf"` is no amount

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0, le=LARGEST)]


class Section(Struct, rename="camel", frozen=True):
    """An object whose keys are the fields' names in camel case. `__post_init__` may refuse it with a ValueError."""


class About(Struct, frozen=True):
    """Annotates a field with what it means, and with the other ways in which people write it."""

    text: str = ""
    also: str = ""  # other names of its key, separated by spaces
    # Turns a loose form into the field's type, or raises ValueError. A value that has the type may never come here.
    read: Callable[[Any], Any] | None = None


def plain_key(key: str) -> str:
    """One spelling for `maxTurns`, `max_turns` and `max-turns`."""
    return key.lower().replace("_", "").replace("-", "").replace(" ", "")


def other_names(field: FieldInfo) -> list[str]:
    abouts = [note for note in getattr(field.type, "__metadata__", ()) if isinstance(note, About)]
    return [name for about in abouts for name in about.also.split()]


def names_of(field: FieldInfo) -> list[str]:
    """The key of a field, and then every plain key that means it."""
    return [field.encode_name, *map(plain_key, [field.encode_name, *other_names(field)])]


@cache
def spellings(kind: type[Struct]) -> dict[str, str]:
    """The name of the field that each plain key means."""
    return {plain: field.name for field in fields(kind) for plain in names_of(field)[1:]}


def address_problem(url: str) -> str | None:
    """It quotes nothing, as the HTTP clients' errors would: an address may hold a password."""
    if not url.lower().startswith(("http://", "https://")):
        return "must begin with http:// or https://"
    with suppress(ValueError):
        if (parts := urlsplit(url)).hostname and parts.port != 0:
            return None
    return "has a bad host or port. In a password, write / # ? as %2F %23 %3F"
