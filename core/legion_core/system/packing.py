"""Structs as bytes, between Legion's own processes on one machine."""

import marshal
from typing import TypeVar

import msgspec

T = TypeVar("T")


def pack(value: msgspec.Struct) -> bytes:
    """Paths and the environment need not be valid Unicode, which msgspec's own formats insist on."""
    return marshal.dumps(msgspec.to_builtins(value))


def framed(value: msgspec.Struct) -> bytes:
    """After its length, for a stream that goes on."""
    data = pack(value)
    return len(data).to_bytes(4) + data


def unpack(data: bytes, shape: type[T]) -> T:
    return msgspec.convert(marshal.loads(data), shape)
