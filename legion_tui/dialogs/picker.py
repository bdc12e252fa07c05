"""A dialog of many choices, narrowed by typing."""

from collections.abc import Callable, Sequence

from rich.segment import Segment
from textual.containers import VerticalGroup
from textual.widget import Widget
from textual.widgets import Static

from legion_tui.dialogs.choices import ListDialog
from legion_tui.dialogs.field import Field
from legion_tui.render.fuzzy import rank
from legion_tui.render.lines import Line
from legion_tui.render.menu import Item, menu_row, names_width
from legion_tui.widgets.line_input import LineInput


class Picker(ListDialog, Field):
    """`done` is given the value of the item that is chosen. The cursor starts on `at`."""

    WIDTH = 84
    MOST_ROWS = 12
    DEFAULT_CSS = "Picker Menu.-textual-compact { border-top: solid $border !important; }"
    BINDINGS = [("pageup", "page(-1)"), ("pagedown", "page(1)")]
    empty = "Nothing matches."

    def __init__(
        self, heading: str, items: Sequence[Item], done: Callable[[str], object], at: str = "", text: str = ""
    ) -> None:
        super().__init__(heading, text, done, LineInput(placeholder="Type to filter", longest=200))
        self.items = items
        self._show(list(items), next((index for index, item in enumerate(items) if item.value == at), 0))

    def every_part(self) -> list[Widget]:
        """One widget of each class that it mounts, before it has."""
        return [self, VerticalGroup(), Static(), self.line, *self.parts()]

    def corner(self) -> Line:
        return [Segment(f"{len(self.found)} of {len(self.items)}", self.palette.faint)] if self.line.value else []

    def body(self, width: int, height: int) -> list[Line]:
        rows = super().body(width, height - 5)
        room = height - len(rows) - len(self.error_rows(width, height)) - 2
        self.menu.styles.height = 1 + max(1, min(room, self.MOST_ROWS, max(2, len(self.items))))
        return rows

    def row(self, index: int, width: int) -> Line:
        if not self.found:
            return [Segment(self.empty, self.palette.faint)]
        gap = 2 if len(self.found) > self.menu.size.height else 0  # for the scroll bar
        is_chosen = index == self.menu.highlighted
        return menu_row(self.palette, self.found[index], is_chosen, self.line.text.strip(), self._names, width - gap)

    def matches(self, query: str) -> list[Item]:
        """By name first, and then by what is said of them."""
        named = rank(query, [item.value for item in self.items], len(self.items))
        told = [index for index, item in enumerate(self.items) if query.lower() in item.detail.lower()]
        return [self.items[index] for index in dict.fromkeys(named + told)]

    def edited(self) -> None:
        super().edited()
        self._show(self.matches(self.line.text.strip()), 0)

    def _show(self, found: list[Item], at: int) -> None:
        self.found = found
        self._names = names_width(found, self.room.width)
        self.fill(max(1, len(found)), at)  # with none, one row says so

    def wheeled(self, step: int) -> None:
        self.step(step)

    def action_page(self, step: int) -> None:
        self.step(step * max(1, self.menu.size.height))

    def choose(self, index: int) -> None:
        if self.found:
            self.finish(self.found[index].value)
