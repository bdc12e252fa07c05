"""Printing. Text from a model, a tool or a file never reaches a terminal as an escape."""

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TextIO

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def _write(text: str, stream: TextIO) -> None:
    """A pipe or a file gets the text as it is, so that a patch still applies."""
    if stream.isatty():
        text = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
    stream.buffer.write(text.encode(stream.encoding, "replace") + (b"" if text.endswith("\n") else b"\n"))
    stream.flush()


def say(text: str) -> None:
    if text and sys.stdout:
        _write(text, sys.stdout)


def complain(text: str) -> None:
    """Progress and warnings. The work goes on if nobody is there to read them."""
    if sys.stderr:
        with suppress(OSError):
            _write(text, sys.stderr)


def say_json(value: object) -> None:
    import msgspec

    say(msgspec.json.format(msgspec.json.encode(value)).decode())


def say_table(rows: Iterable[Sequence[object]], empty: str) -> None:
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    say("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells) or empty)
