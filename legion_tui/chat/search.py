"""Searching a transcript: in the text of its entries, so that folded ones count and none need be laid out."""

import re

from legion_tui.chat.entry import Entry
from legion_tui.render.lines import Line, plain, restyled
from legion_tui.render.palette import Palette


class Search:
    """What is looked for, in any letter case, and which match is the present one. Its entry is unfolded meanwhile."""

    _opened: tuple[Entry, bool] | None = None  # and how it was flipped before
    sought: tuple[Entry, int] | None = None  # an entry, and which of its matches, until that is in sight

    def look(self, query: str, entries: list[Entry], unfolded: bool) -> None:
        self.query = query = query.lower()
        counts = ((entry, entry.lowered().count(query)) for entry in reversed(entries)) if query.strip() else ()
        self._counts = [(entry, count) for entry, count in counts if count]  # the newest first
        self.total = sum(count for _, count in self._counts)
        self.at = 0  # how many matches are newer than the present one
        self.step(0, unfolded)

    def step(self, older: int, unfolded: bool) -> None:
        if self._opened:
            opened, was_flipped = self._opened
            opened.flipped = was_flipped
        self._opened = self.sought = None
        self.at = newer = (self.at + older) % max(1, self.total)
        for entry, count in self._counts:
            if newer < count:
                self._opened = entry, entry.flipped
                entry.flipped = not unfolded
                self.sought = entry, count - 1 - newer
                return
            newer -= count

    def row_of(self, rows: list[Line], which: int) -> int:
        """The row of that match, or of the last before it: one that was wrapped, or cut, is on no row."""
        found = 0
        for index, row in enumerate(rows):
            if count := plain(row).lower().count(self.query):
                found = index
                which -= count
            if which < 0:
                break
        return found

    def lit(self, row: Line, palette: Palette, is_present: bool) -> Line:
        style = palette.found + palette.bold if is_present else palette.warning + palette.selected
        for match in re.finditer(re.escape(self.query), plain(row), re.IGNORECASE) if self.total else ():
            row = restyled(row, *match.span(), style)
        return row
