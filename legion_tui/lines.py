"""A row of the screen is a list of Rich segments, which are never parsed as markup. These functions lay rows out.

Text from outside goes through `text.safe`, `one_line`, `clip` or `fit` before it becomes a segment.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style

from legion_tui.palette import Palette
from legion_tui.text import safe

Line = list[Segment]
Hints = Sequence[tuple[str, str]]  # (key, what it does), the most useful first

NONE: Line = []
_WORDS = re.compile(r" +|[^ ]+")


def width_of(line: Line) -> int:
    return sum([cell_len(text) for text, _, _ in line])


def plain(line: Line) -> str:
    return "".join(segment.text for segment in line)


def space(width: int) -> Segment:
    return Segment(" " * width)


def styled(line: Line, style: Style) -> Line:
    """`style` goes under the segments' own, so it suits a background."""
    return list(Segment.apply_style(line, style))


def cut(line: Line, width: int) -> Line:
    """At most `width` cells, ending in … if it was longer."""
    if width_of(line) <= width:
        return line
    kept = Segment.adjust_line_length(line, max(0, width - 1))
    return [*kept, Segment("…", kept[-1].style if kept else None)] if width > 0 else []


def pad(line: Line, width: int) -> Line:
    """Exactly `width` cells."""
    line = cut(line, width)
    return [*line, space(width - width_of(line))]


def centre(line: Line, width: int) -> Line:
    return [space((width - width_of(line)) // 2), *cut(line, width)]


def join(parts: Iterable[Line], separator: Segment) -> Line:
    """The parts that aren't empty, with the separator between them."""
    return [segment for part in parts if part for segment in (separator, *part)][1:]


def spread(left: Line, right: Line, width: int) -> Line:
    """One at each end. The left is cut to make room."""
    right = cut(right, width)
    room = width - width_of(right)
    return [*pad(cut(left, room - 2 if right else room), room), *right]


def rule(
    palette: Palette, width: int, left: Line = NONE, right: Line = NONE, ends: str = "──", edge: Style | None = None
) -> Line:
    """As in `── left ──────── right ──`. With `ends` of `╭╮` or `╰╯` it is the edge of a box."""
    gap, edge = [space(1)], edge or palette.border
    left = gap + cut(left, width - 6) + gap if left and width > 6 else []
    right = gap + right + gap if right and width_of(left + right) + 7 <= width else []
    middle = Segment("─" * (width - 4 - width_of(left + right)), edge)
    return [Segment(ends[0] + "─", edge), *left, middle, *right, Segment("─" + ends[1], edge)]


def box(
    palette: Palette, width: int, body: list[Line], title: Line, corner: Line, foot: Line, edge: Style
) -> list[Line]:
    """A rounded frame. Each row of `body` has `width - 4` cells."""
    rows = [[Segment("│ ", edge), *pad(row, width - 4), Segment(" │", edge)] for row in body]
    return [rule(palette, width, title, corner, "╭╮", edge), *rows, rule(palette, width, foot, NONE, "╰╯", edge)]


def key_hints(palette: Palette, hints: Hints, width: int) -> Line:
    """As in `enter send · f1 help`. The last hint, which is the way out or to help, stays when others don't fit."""
    parts = [[Segment(key, palette.key), Segment(f" {label}", palette.faint)] for key, label in hints]
    while width_of(line := join(parts, Segment(" · ", palette.border))) > width and len(parts) > 1:
        del parts[-2]
    return cut(line, width)


def wrap(line: Line, width: int) -> list[Line]:
    """Breaks at spaces, and inside a word only if it is longer than a row."""
    width = max(2, width)
    if width_of(line) <= width:
        return [line]
    rows: list[Line] = [[]]
    used = 0
    for word in _words(line, width):
        size = width_of(word)
        if used + size > width:
            if word[0].text[0] == " ":
                used = width
                continue
            rows.append([])
            used = 0
        rows[-1] += word
        used += size
    return [list(Segment.simplify(row)) for row in rows]


def wrap_indented(line: Line, width: int) -> list[Line]:
    """What doesn't fit goes on further in than its line, so that it is not taken for a line of its own."""
    if (length := width_of(line)) <= width or width < 12:
        return wrap(line, width)
    text = plain(line)
    indent = min(len(text) - len(text.lstrip(" ")), width // 3)
    _, code = Segment.divide(line, [indent, length])
    return hang([space(indent)], wrap(code, width - indent - 2), [space(indent + 2)])


def _words(line: Line, width: int) -> Iterator[Line]:
    """Words, whatever styles they mix, and the spaces between them. None is wider than `width`."""
    parts = (Segment(part, style) for text, style, _ in line for part in _WORDS.findall(text))
    for _, run in groupby(parts, lambda part: part.text[0] == " "):
        if width_of(word := list(run)) <= width:
            yield word
        else:
            yield from (
                [Segment(piece, style)] for text, style, _ in word for piece in chop_cells(text, width) if piece
            )


def paragraph(text: str, style: Style, width: int) -> list[Line]:
    """Outside text, made safe and wrapped, with its own line breaks and indents kept."""
    lines = ((wrap_indented if line.startswith(" ") else wrap, line) for line in safe(text).split("\n"))
    return [row for fold, line in lines for row in fold([Segment(line, style)], width)]


def hang(first: Line, rows: Iterable[Line], rest: Line | None = None) -> list[Line]:
    """Puts `first` before the first row, and `rest` (or as many spaces) before the others."""
    rest = [space(width_of(first))] if rest is None else rest
    return [(rest if index else first) + row for index, row in enumerate(rows)]
