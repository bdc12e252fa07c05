"""The message being written: its rows, long pastes, and the lines sent before it."""

import re
from bisect import bisect_right
from functools import lru_cache

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment

from legion_core.protocol.describe import plural
from legion_tui.input.buffer import Buffer
from legion_tui.render.lines import Line
from legion_tui.render.menu import window
from legion_tui.render.palette import Palette
from legion_tui.render.text import visible

_LONGEST_INLINE = (10, 2000)  # lines and characters
_TAG = re.compile(r"\[paste \d+: [\w, ]+\]")


@lru_cache(4096)
def _breaks(line: str, width: int) -> list[int]:
    """Where each of a line's rows begins. They break after a space where they can."""
    starts = [0]
    used = 0
    gap = 0
    for index, letter in enumerate(line):
        used += cell_len(letter)
        if used > width and index > starts[-1]:
            starts.append(gap if gap > starts[-1] else index)
            used = cell_len(line[starts[-1] : index + 1])
        if letter == " ":
            gap = index + 1
    return starts


class Draft(Buffer):
    """A buffer that wraps, holds long pastes behind tags, and steps through the history."""

    def __init__(self) -> None:
        super().__init__()
        self._pastes: dict[str, str] = {}  # by the tag that stands for each
        self._outside: list[str] = []
        self._recalled = 0  # how far back in the history this is
        self._as_recalled = ""
        self._aside: dict[int, str] = {}  # what was typed at other places in the history; 0 is the new message
        self.showing = range(0)  # the rows that were last drawn

    @property
    def recalling(self) -> bool:
        return self._recalled > 0

    def paste(self, text: str) -> None:
        """A long paste shows as a tag, and is sent whole."""
        lines = text.rstrip("\n").count("\n") + 1
        if lines > _LONGEST_INLINE[0] or len(text) > _LONGEST_INLINE[1]:
            known = (tag for tag, pasted in self._pastes.items() if pasted == text)
            size = plural(lines, "line") if lines > 1 else plural(len(text), "character")
            tag = next(known, f"[paste {len(self._pastes) + 1}: {size}]")
            self._pastes[tag] = text
            text = tag
        self.insert(text)

    def typed(self, line: str) -> str | None:
        """A line that was taken, less the long pastes that came from outside. None if it has none."""
        own = line
        for text in self._outside:
            own = own.replace(text, " ")
        return None if own == line else own

    def receive(self, text: str) -> None:
        """A paste from the terminal."""
        self.paste(text)
        if text.strip() and text in self._pastes.values():
            self._outside.append(text.strip())

    def separate(self, word: str) -> None:
        """Inserts a word, with a space on either side."""
        before = self.text[: self.selection.start]
        self.insert(f" {word} " if before[-1:].strip() else f"{word} ")

    def _place(self, where: str) -> int:
        place = super()._place(where)
        return self._beside_tags(place, place > self.cursor)

    def _beside_tags(self, at: int, forwards: bool) -> int:
        """The cursor is never inside a tag, since an edit there would lose the paste."""
        for tag in _TAG.finditer(self.text):
            if tag.start() < at < tag.end() and tag[0] in self._pastes:
                return tag.end() if forwards else tag.start()
        return at

    def take(self) -> list[str]:
        """All that was written, with what shows last, leaving the draft empty."""
        texts = [*self._aside.values(), self.text]
        self.set("")
        self._recalled = 0
        self._as_recalled = ""
        self._aside = {}
        return [self.expanded(text).strip() for text in texts]

    def expanded(self, text: str) -> str:
        """With each paste in the place of its tag."""
        return _TAG.sub(lambda tag: self._pastes.get(tag[0], tag[0]), text)

    def recall(self, history: list[str], step: int) -> None:
        """One line further back (1) or forward (-1). What was typed at a place is there on returning to it."""
        if not 0 <= (place := min(self._recalled, len(history)) + step) <= len(history):
            return
        if self.text not in ("", self._as_recalled):
            self._aside[self._recalled] = self.text
        self._recalled = place
        self._as_recalled = ""
        self.set(self._aside.pop(place, ""))
        if place and not self.text:
            self.paste(history[-place])
            self._as_recalled = self.text

    def starts(self, width: int) -> list[int]:
        """Where each row begins."""
        starts: list[int] = []
        at = 0
        for line in visible(self.text).split("\n"):
            starts += [at + start for start in _breaks(line, width)]
            at += len(line) + 1
        return starts

    def rows(self, palette: Palette, width: int, most: int, invitation: str, idle: bool) -> list[Line]:
        """The rows around the cursor, which is not drawn while the keys go elsewhere."""
        cursor = palette.text if idle else palette.cursor
        if not self.text:
            self.showing = range(1)
            return [[Segment(invitation[0], palette.faint if idle else cursor), Segment(invitation[1:], palette.faint)]]
        text = visible(self.text).replace("\n", " ") + " "
        edges = [*self.starts(width), len(text)]
        self.showing = window(len(edges) - 1, bisect_right(edges, self.cursor) - 1, most)
        return [self.inked(text, edges[row], edges[row + 1], palette, cursor) for row in self.showing]

    def move_row(self, step: int, width: int, selecting: bool = False) -> bool:
        """Whether there was a row above (-1) or below (1) to move to."""
        starts = self.starts(width)
        row = bisect_right(starts, self.cursor) - 1
        if not 0 <= row + step < len(starts):
            return False
        column = cell_len(visible(self.text[starts[row] : self.cursor]))
        self.move(self.place_at(row + step, column, width, step > 0), selecting)
        return True

    def place_at(self, row: int, column: int, width: int, forwards: bool = False) -> int:
        """That of the character that is drawn there, or the end of that row."""
        start, end = [*self.starts(width), len(self.text) + 1][row : row + 2]
        before = set_cell_size(visible(self.text[start : end - 1]), column)
        return self._beside_tags(min(start + len(before), end - 1), forwards)
