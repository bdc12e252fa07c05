"""The message being written: its rows, long pastes, and the lines sent before it."""

from bisect import bisect_right

from rich.cells import cell_len
from rich.segment import Segment

from legion_tui.buffer import Buffer
from legion_tui.lines import Line
from legion_tui.palette import Palette
from legion_tui.text import plural, visible
from legion_tui.widgets.menu import window

_LONGEST_INLINE = (10, 2000)  # lines and characters


class Draft(Buffer):
    def __init__(self) -> None:
        super().__init__()
        self._pastes: dict[str, str] = {}  # by the tag that stands for each
        self._recalled = 0  # how far back in the history this is
        self._unsent = ""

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
            self._pastes[tag], text = text, tag
        self.insert(text)

    def press(self, key: str, character: str | None) -> bool:
        before = self.text[: self.cursor]
        if key == "backspace" and (tag := next(filter(before.endswith, self._pastes), None)):
            self.replace(self.cursor - len(tag), self.cursor, "")
            return True
        return super().press(key, character)

    def take(self) -> str:
        """All that was written, leaving the draft empty."""
        text = self.text
        for tag, pasted in reversed(self._pastes.items()):
            text = text.replace(tag, pasted)
        self.set("")
        self._recalled = 0
        return text.strip()

    def recall(self, history: list[str], step: int) -> None:
        """One line further back (1) or forward (-1). What was being typed is kept at the near end."""
        if not 0 <= (place := min(self._recalled, len(history)) + step) <= len(history):
            return
        if not self._recalled:
            self._unsent = self.text
        self._recalled = place
        self.set("" if place else self._unsent)
        if place:
            self.paste(history[-place])

    def starts(self, width: int) -> list[int]:
        """Where each row begins. Rows break after a space where they can."""
        starts, used, gap = [0], 0, 0
        shown = visible(self.text)
        for index, letter in enumerate(shown):
            if letter == "\n":
                starts.append(index + 1)
                used = 0
                continue
            used += cell_len(letter)
            if used > width and index > starts[-1]:
                starts.append(gap if gap > starts[-1] else index)
                used = cell_len(shown[starts[-1] : index + 1])
            if letter == " ":
                gap = index + 1
        return starts

    def rows(self, palette: Palette, width: int, most: int, invitation: str, idle: bool) -> list[Line]:
        """The rows around the cursor, which is not drawn while the keys go elsewhere."""
        cursor = palette.text if idle else palette.cursor
        if not self.text:
            return [[Segment(invitation[0], palette.faint if idle else cursor), Segment(invitation[1:], palette.faint)]]
        text, starts = visible(self.text) + " ", self.starts(width)
        ends, here = [*starts[1:], len(text)], bisect_right(starts, self.cursor) - 1
        rows = []
        for row in window(len(starts), here, most):
            cuts = [starts[row], self.cursor, self.after_cursor, ends[row]]
            if row != here:
                cuts[1:3] = ends[row], ends[row]
            styles = (palette.text, cursor, palette.text)
            rows.append([Segment(text[cuts[n] : cuts[n + 1]].replace("\n", " "), styles[n]) for n in range(3)])
        return rows

    def move_row(self, step: int, width: int) -> bool:
        """Whether there was a row above (-1) or below (1) to move to."""
        starts = self.starts(width)
        row = bisect_right(starts, self.cursor) - 1
        if not 0 <= row + step < len(starts):
            return False
        end = [*starts, len(self.text) + 1][row + step + 1] - 1
        self.cursor = min(starts[row + step] + self.cursor - starts[row], end)
        return True
