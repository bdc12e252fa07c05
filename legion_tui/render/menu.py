"""A list with one row chosen, as completions and pickers draw it."""

from collections.abc import Sequence

from msgspec import Struct
from rich.cells import cell_len
from rich.segment import Segment

from legion_tui.render.fuzzy import lit
from legion_tui.render.lines import Line, chosen, pad
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip, one_line


class Item(Struct, frozen=True):
    value: str
    detail: str = ""
    usage: str = ""

    @property
    def needs_argument(self) -> bool:
        return bool(self.usage) and not self.usage.startswith("[")


def window(count: int, at: int, height: int) -> range:
    """The rows to show, with the chosen one near their middle."""
    first = max(0, min(at - height // 2, count - height))
    return range(first, min(count, first + height))


def thumb(count: int, top: int, room: int) -> range:
    """The rows beside which a scroll bar is drawn; none if all of them show."""
    if count <= room:
        return range(0)
    size = max(1, room * room // count)
    start = round((room - size) * top / (count - room))
    return range(start, start + size)


def names_width(items: Sequence[Item], width: int) -> int:
    room = width * 3 // 5 if any(item.detail for item in items) else width - 2
    return min(room, max((cell_len(item.value[:room]) for item in items), default=0))


def menu_row(palette: Palette, item: Item, here: bool, query: str, names: int, width: int) -> Line:
    value = lit(clip(item.value, width), query, palette.strong if here else palette.text, palette.title)
    row = [Segment("▌ " if here and not palette.selected.reverse else "  ", palette.accent), *pad(value, names)]
    if item.detail:
        row.append(Segment(f"  {one_line(item.detail)}", palette.muted if here else palette.faint))
    if here and item.usage:
        row.append(Segment(f"  {one_line(item.usage)}", palette.muted + palette.italic))
    return chosen(palette, row, width) if here else pad(row, width)


def menu(palette: Palette, items: Sequence[Item], at: int, query: str, width: int, height: int) -> list[Line]:
    names = names_width(items, width)
    showing = window(len(items), at, height)
    bar = thumb(len(items), showing.start, len(showing))
    rows = [menu_row(palette, items[n], n == at, query, names, width - 2 if bar else width) for n in showing]
    return [[*row, Segment(" ┃", palette.faint)] if y in bar else row for y, row in enumerate(rows)]
