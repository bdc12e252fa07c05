"""What is selected in a transcript, and the text that copying it gives."""

import re
import textwrap
from collections.abc import Iterable

from rich.cells import cell_len
from rich.segment import Segment

from legion_tui.chat.entry import GUTTER
from legion_tui.render.lines import Line, last_mark, plain, width_of

_WORD = re.compile(r"[\w~/@-]+(?:[.:?=&#%+]+[\w~/@-]+)*")  # a path or an address is one


def split(row: Line, start: int, end: int) -> tuple[Line, Line, Line]:
    """Before, within and after those columns. Its margin is never within, and no wide character is cut in two."""
    text = plain(row)
    start = max(start, GUTTER, last_mark(row)[0])
    start, end = _edge(text, start, -1), _edge(text, max(start, end), 1)
    parts = [*Segment.divide(row, [start, end, width_of(row) + 1]), [], [], []]
    return parts[0], parts[1], parts[2]


def _edge(text: str, column: int, side: int) -> int:
    """The column itself; or, if that is the middle of a character, its left (-1) or right (1) edge."""
    at = 0
    for letter in text:
        if at >= column:
            break
        at += cell_len(letter)
    return column + side if at > column else min(at, column)


def copied(rows: Iterable[tuple[Line, int, int]]) -> str:
    """Each row comes with the columns that are selected. Those that were wrapped are joined again."""
    parts: list[str] = []
    for row, start, end in rows:
        before, within, _ = split(row, start, end)
        margin, joint = last_mark(row)
        indent = " " * (width_of(before) - max(margin, GUTTER))  # so that the first line is dedented like the rest
        parts += [joint, (indent + plain(within)).rstrip()]
    return textwrap.dedent("".join(parts[1:])).strip("\n")


def word_at(row: Line, column: int) -> tuple[int, int] | None:
    """Its first and last column."""
    text = plain(row)
    spans = ((cell_len(text[: word.start()]), cell_len(text[: word.end()]) - 1) for word in _WORD.finditer(text))
    return next((span for span in spans if span[0] <= column <= span[1]), None)
