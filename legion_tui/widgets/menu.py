"""A list with one row chosen, as completions and pickers draw it."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.segment import Segment

from legion_tui.completion import Item
from legion_tui.fuzzy import lit
from legion_tui.lines import Line, pad, space, styled
from legion_tui.palette import Palette
from legion_tui.text import clip, one_line


def window(count: int, chosen: int, height: int) -> range:
    """The rows to show, with the chosen one near their middle."""
    first = max(0, min(chosen - height // 2, count - height))
    return range(first, min(count, first + height))


def menu(palette: Palette, items: Sequence[Item], chosen: int, query: str, width: int, height: int) -> list[Line]:
    room = width * 3 // 5 if any(item.detail for item in items) else width - 2
    column = max((cell_len(clip(item.value, room)) for item in items), default=0)
    rows = []
    for index in window(len(items), chosen, height):
        item, here = items[index], index == chosen
        value = lit(clip(item.value, room), query, palette.strong if here else palette.text, palette.title)
        row = [Segment("▌ " if here else "  ", palette.accent), *pad(value, column), space(2)]
        row += [Segment(one_line(item.detail), palette.muted if here else palette.faint)]
        row += [Segment(f"  {one_line(item.usage)}", palette.muted + palette.italic)] if here and item.usage else []
        row = pad(row if item.detail else row[:-2], width)
        rows.append(styled(row, palette.selected) if here else row)
    return rows
