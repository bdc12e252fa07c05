"""Two kinds of pane: a list with a cursor that stays on its item as the list changes, and a sheet of text."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from rich.segment import Segment

from legion_tui.render.lines import Line, chosen
from legion_tui.widgets.pane import Move, ScrollPane

T = TypeVar("T")


class Listing(ScrollPane, Generic[T]):
    """Implement `find` and `describe`. `moved` hears when the user moves the cursor."""

    def __init__(self, moved: Callable[[], object]) -> None:
        super().__init__()
        self.items: Mapping[str, T] = {}
        self.keys: list[str] = []
        self.cursor: str | None = None
        self._moved = moved

    def find(self) -> Mapping[str, T]:
        """The items by key, in order. Without this, they are whatever `items` was set to."""
        return self.items

    def describe(self, item: T, width: int) -> Line:
        raise NotImplementedError

    def first(self) -> str:
        """Where the cursor starts, when there are keys."""
        return self.keys[0]

    @property
    def chosen(self) -> T | None:
        return self.items.get(self.cursor or "")

    def take_in(self) -> None:
        place = self.index
        self.items = self.find()
        self.keys = list(self.items)
        if not self.keys:
            self.cursor = None
        elif self.cursor not in self.keys:
            self.cursor = self.keys[min(place, len(self.keys) - 1)] if self.cursor else self.first()

    @property
    def index(self) -> int:
        return self.keys.index(self.cursor) if self.cursor and self.cursor in self.keys else 0

    def count(self) -> int:
        return len(self.keys)

    def body(self, width: int, height: int) -> list[Line]:
        self.take_in()
        if not self.top - 1 <= self.index <= self.top + height:  # after a jump, its neighbours show too
            self.top = self.index - height // 2
        self.reveal(self.index, height)
        return super().body(width, height)

    def row(self, index: int, width: int) -> Line:
        row = self.describe(self.items[self.keys[index]], width)
        return chosen(self.palette, row, width) if self.keys[index] == self.cursor else row

    def move(self, move: Move) -> None:
        if self.keys:
            self.picked(self.stepped(self.index, move))

    def picked(self, index: int) -> None:
        self.cursor = self.keys[index]
        self._moved()


class Sheet(ScrollPane, Generic[T]):
    """A listing's chosen item in full. Implement `write`, which is called again only when the subject changes."""

    WHEEL = 3
    active = False
    _for: object = None

    def __init__(self, listing: Listing[T]) -> None:
        super().__init__()
        self.listing = listing

    def subject(self, item: T) -> object:
        """All that `write` depends on."""
        return item

    def write(self, item: T, width: int) -> list[Line]:
        raise NotImplementedError

    def body(self, width: int, height: int) -> list[Line]:
        item = self.listing.chosen
        if (wanted := (item and self.subject(item), self.palette, width)) != self._for:
            self._for = wanted
            self.lines = self.write(item, width) if item else []
        return super().body(width, height)

    def foot(self, width: int) -> Line:
        hidden = self.count() - self.top - self.room
        return [Segment(f"{hidden:,} more · enter", self.palette.faint)] if hidden > 0 and not self.active else []
