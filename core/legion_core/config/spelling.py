"""Keys and keywords as people type them: `baseURL` for `baseUrl`, `"High"` for `"high"`, `4.0` for `4`."""

from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from msgspec import inspect

_shape = cache(inspect.type_info)


def plain_key(key: str) -> str:
    """One spelling for `maxTurns`, `max_turns` and `max-turns`."""
    return key.lower().replace("_", "").replace("-", "")


def address_problem(url: str) -> str | None:
    """It quotes nothing, as the HTTP clients' errors would: an address may hold a password."""
    if not url.lower().startswith(("http://", "https://")):
        return "must begin with http:// or https://"
    with suppress(ValueError):
        if (parts := urlsplit(url)).hostname and parts.port != 0:
            return None
    return "has a bad host or port. In a password, write / # ? as %2F %23 %3F"


def tidied(data: Any, kind: Any, missed: dict[str, str] | None = None) -> Any:
    """A copy of `data`, spelt as the type `kind` spells it. `missed` collects wrong keywords, and the right ones."""
    return _tidied(data, _shape(kind), {} if missed is None else missed)


def _tidied(data: Any, shape: inspect.Type, missed: dict[str, str]) -> Any:
    match shape, data:
        case inspect.UnionType(types=options), _:
            for option in options:
                data = _tidied(data, option, missed)
        case inspect.StructType(fields=fields), dict():
            known, tidy = {plain_key(field.encode_name): field for field in fields}, {}
            for key, value in data.items():
                if (field := known.get(plain_key(str(key)))) is None:
                    tidy[key] = value
                elif key == field.encode_name or field.encode_name not in data:  # the proper spelling wins
                    tidy[field.encode_name] = _tidied(value, field.type, missed)
            return tidy
        case inspect.DictType(value_type=inner), dict():
            return {key: _tidied(value, inner, missed) for key, value in data.items()}
        case inspect.ListType(item_type=inner) | inspect.VarTupleType(item_type=inner), list():
            return [_tidied(value, inner, missed) for value in data]
        case inspect.LiteralType(values=words), str():
            if data.strip().lower() in words:
                return data.strip().lower()
            missed.setdefault(data, ", ".join(map(str, words)))
        case inspect.IntType(), float() if data.is_integer():
            return int(data)
    return data
