"""Printing. Text from a model, a tool or a file never reaches a terminal as an escape."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


lost: list[OSError] = []  # why standard output takes no more


def _encoded(text: str, stream: TextIO) -> bytes:
    """A pipe or a file gets the text as it is, so that a patch still applies."""
    if stream.isatty():
        text = re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
    return text.encode(stream.encoding, "replace") + (b"" if text.endswith("\n") else b"\n")


def _write(data: bytes, stream: TextIO) -> OSError | None:
    """After a failure the stream takes all and keeps nothing, so that no work is cut off half done."""
    try:
        stream.buffer.write(data)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None


def put(data: bytes) -> bool:
    """Whether anyone is still reading."""
    if error := _write(data, sys.stdout):
        lost.append(error)
    return not lost


def say(text: str) -> None:
    if text:
        put(_encoded(text, sys.stdout))


def complain(text: str) -> None:
    """Progress and warnings."""
    _write(_encoded(text, sys.stderr), sys.stderr)


def at_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def say_json(value: object) -> None:
    import msgspec

    say(msgspec.json.format(msgspec.json.encode(value)).decode())


def say_table(rows: Iterable[Sequence[object]], empty: str) -> None:
    from legion_core.protocol.describe import table

    say("\n".join(table(rows)) or empty)
