"""A row of the screen is a list of Rich segments, which are never parsed as markup. These functions lay rows out.

Text from outside goes through `text.safe`, `one_line`, `clip` or `fit` before it becomes a segment.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich.cells import cell_len, chop_cells
from rich.segment import ControlType, Segment
from rich.style import Style
from rich.text import Text

from legion_tui.render.palette import Palette
from legion_tui.render.text import safe

Line = list[Segment]
Hints = Sequence[tuple[str, str]]  # (key, what it does), the most useful first

NONE: Line = []
_WORDS = re.compile(r" +|[^ ]+")
_WIDE = "\u3040-\u30ff\u3400-\u9fff"  # kana and ideographs, which are written without spaces
# Compiling such ranges takes 3 ms, so it is left until a text needs them.
_SYLLABLES = f"[^{_WIDE}]*[{_WIDE}][ー、。，．：；！？）」』】》”’,.:;!?)]*|.+"

# Two marks that take no room and are never drawn. They let a selection be copied as the text that it was made from.
MARGIN = Segment("", None, [(ControlType.CARRIAGE_RETURN,)])  # what is before it on its row is decoration


def _continuation(spaces: int) -> Segment:
    """Its row goes on from the one above, with that many spaces between them."""
    return Segment("", None, [(ControlType.CURSOR_FORWARD, spaces)])


def last_mark(line: Line) -> tuple[int, str]:
    """The column at which a row's text begins, and what joins it to the row above."""
    column = 0
    joint = "\n"
    for index, (_, _, control) in enumerate(line):
        for _, *spaces in control or ():
            column = width_of(line[:index])
            joint = " " * int(spaces[0]) if spaces else joint
    return column, joint


def unmarked(line: Line) -> Line:
    """For a row that shares its line with others, as in a table."""
    return [segment for segment in line if not segment.control]


def width_of(line: Line) -> int:
    return sum([cell_len(text) for text, _, _ in line])


def plain(line: Line) -> str:
    return "".join(segment.text for segment in line)


def as_text(line: Line) -> Text:
    """For Textual's own widgets, which would read a string as markup."""
    return Text.assemble(*((text, style or "") for text, style, _ in line), no_wrap=True, end="")


def space(width: int) -> Segment:
    return Segment(" " * width)


def styled(line: Line, style: Style) -> Line:
    """`style` goes under the segments' own, so it suits a background."""
    return list(Segment.apply_style(line, style))


def restyled(line: Line, start: int, end: int, style: Style) -> Line:
    """With `style` over those characters."""
    result = []
    at = 0
    for text, own, control in line:
        left = max(0, start - at)
        right = min(len(text), end - at)
        at += len(text)
        if left >= right:
            result.append(Segment(text, own, control))
            continue
        within = Segment(text[left:right], own + style if own else style)
        result += [part for part in (Segment(text[:left], own), within, Segment(text[right:], own)) if part.text]
    return result


def chosen(palette: Palette, line: Line, width: int) -> Line:
    """The row under a cursor. In reverse video each ink would be a patch of background, so there it has only one."""
    ink = palette.text if palette.selected.reverse else None
    return list(Segment.apply_style(pad(line, width), palette.selected, ink))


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


def spaced(blocks: Iterable[list[Line]]) -> list[Line]:
    """The blocks that aren't empty, with a blank row between them."""
    return [row for block in blocks if block for row in (NONE, *block)][1:]


def spread(left: Line, right: Line, width: int) -> Line:
    """One at each end. The left is cut to make room."""
    right = cut(right, width)
    room = width - width_of(right)
    return [*pad(cut(left, room - 2 if right else room), room), *right]


def rule(
    palette: Palette, width: int, left: Line = NONE, right: Line = NONE, ends: str = "──", edge: Style | None = None
) -> Line:
    """As in `── left ──────── right ──`. With `ends` of `╭╮` or `╰╯` it is the edge of a box."""
    gap = [space(1)]
    edge = edge or palette.border
    left = gap + cut(left, width - 6) + gap if left and width > 6 else []
    right = gap + right + gap if right and width_of(left + right) + 7 <= width else []
    middle = Segment("─" * (width - 4 - width_of(left + right)), edge)
    return [Segment(ends[0] + "─", edge), *left, middle, *right, Segment("─" + ends[1], edge)]


def box(
    palette: Palette, width: int, body: list[Line], title: Line, corner: Line, foot: Line, edge: Style
) -> list[Line]:
    """A rounded frame. Each row of `body` has `width - 4` cells."""
    rows = [[Segment("│ ", edge), *pad(unmarked(row), width - 4), Segment(" │", edge)] for row in body]
    return [rule(palette, width, title, corner, "╭╮", edge), *rows, rule(palette, width, foot, NONE, "╰╯", edge)]


def key_hints(palette: Palette, hints: Hints, width: int) -> Line:
    """As in `enter send · f1 help`. The last hint, which is the way out or to help, stays when others don't fit."""
    parts = [[Segment(key, palette.key), Segment(f" {label}", palette.faint)] for key, label in hints]
    while width_of(line := join(parts, Segment(" · ", palette.border))) > width and len(parts) > 1:
        del parts[-2]
    return cut(line, width)


def wrap(line: Line, width: int) -> list[Line]:
    """Breaks at spaces and between ideographs, and inside a word only if it is longer than a row."""
    width = max(2, width)
    if width_of(line) <= width:
        return [line]
    rows: list[Line] = [[]]
    marks: list[Line] = [[]]
    used = gap = 0
    for word, size in _words(line, width):
        blank = word[0].text[0] == " "
        if used + size > width and not blank:
            rows.append([])
            marks.append([_continuation(gap)])
            used = 0
        rows[-1] += word if used + size <= width or not blank else ()
        used = used + size
        gap = gap + size if blank else 0
    return [[*mark, *Segment.simplify(row)] for mark, row in zip(marks, rows, strict=True)]


def wrap_indented(line: Line, width: int) -> list[Line]:
    """What doesn't fit goes on further in than its line, so that it is not taken for a line of its own."""
    if (length := width_of(line)) <= width or width < 12:
        return wrap(line, width)
    text = plain(line)
    indent = min(len(text) - len(text.lstrip(" ")), width // 3)
    _, code = Segment.divide(line, [indent, length])
    return hang([space(indent)], wrap(code, width - indent - 2), [space(indent + 2)])


def _words(line: Line, width: int) -> Iterator[tuple[Line, int]]:
    """Words, whatever styles they mix, and the spaces between them; each with its width, which is at most `width`."""
    parts = (Segment(part, style) for text, style, _ in line for part in _WORDS.findall(text))
    for _, run in groupby(parts, lambda part: part.text[0] == " "):
        word = list(run)
        size = width_of(word)
        if size <= width and not _has_wide(plain(word)):
            yield word, size
            continue
        for text, style, _ in word:
            for syllable in re.findall(_SYLLABLES, text):
                pieces = chop_cells(syllable, width) if cell_len(syllable) > width else [syllable]
                yield from (([Segment(piece, style)], cell_len(piece)) for piece in pieces if piece)


def paragraph(text: str, style: Style, width: int) -> list[Line]:
    """Outside text, made safe and wrapped, with its own line breaks and indents kept."""
    lines = ((wrap_indented if line.startswith(" ") else wrap, line) for line in safe(text).split("\n"))
    return [row for fold, line in lines for row in fold([Segment(line, style)], width)]


def hang(first: Line, rows: Iterable[Line], rest: Line | None = None) -> list[Line]:
    """Puts `first` before the first row, and `rest` (or as many spaces) before the others."""
    rest = [space(width_of(first))] if rest is None else rest
    return [(rest if index else first) + row for index, row in enumerate(rows)]


def _has_wide(text: str) -> bool:
    return max(text, default="") >= _WIDE[0] and re.search(f"[{_WIDE}]", text) is not None
