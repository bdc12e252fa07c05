"""JSON in and out, for text that may hold half of a surrogate pair, which UTF-8 cannot carry."""

import re
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
Json = dict[str, Any]

_ESCAPES = rb'(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89ab]..)(?=("?))|(\\ud[c-f]..)'
_REPLACEMENT = rb"\ufffd"


def dumps(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_encodable(value))


def _encodable(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, msgspec.Struct):
        value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    return list(map(_encodable, value)) if isinstance(value, list | tuple) else value


class Mender:
    """Decodes one stream's events. Servers that count in UTF-16 may send a character's halves in two of them."""

    def __init__(self) -> None:
        self._first_half = b""

    def decode(self, decoder: msgspec.json.Decoder[T], data: bytes) -> T:
        try:
            return decoder.decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return decoder.decode(re.sub(_ESCAPES, self._mend, data.decode(errors="replace").encode()))

    def _mend(self, escape: re.Match[bytes]) -> bytes:
        first, ends_string, second = escape.groups()
        if first and ends_string:
            self._first_half = first
            return b""
        if second and self._first_half:
            whole = self._first_half + second
            self._first_half = b""
            return whole
        return _REPLACEMENT if first or second else escape[0]
