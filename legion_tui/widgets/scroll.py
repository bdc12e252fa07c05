"""Which rows show, when there are more than fit."""

from collections.abc import Sequence
from typing import Literal, TypeVar

T = TypeVar("T")
Move = Literal["up", "down", "left", "right", "pageup", "pagedown", "home", "end"]


def stepped(index: int, move: Move, count: int, room: int) -> int:
    page = max(1, room - 1)
    steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page, "home": -count, "end": count}
    return max(0, min(count - 1, index + steps.get(move, 0)))


class Scroll:
    """A place in a dialog's text."""

    top = 0
    room = 1
    count = 0

    def window(self, rows: Sequence[T], room: int) -> Sequence[T]:
        self.room = room
        self.count = len(rows)
        self.top = max(0, min(self.top, self.count - room))
        return rows[self.top : self.top + room]

    def move(self, move: Move) -> None:
        self.top = stepped(self.top, move, self.count, self.room)

    @property
    def place(self) -> str:
        """Empty if all of them show."""
        return f"{self.top + 1}–{self.top + self.room} of {self.count:,}" if self.count > self.room else ""
