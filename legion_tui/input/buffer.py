"""Text being typed, with a cursor, a selection, undo, and the keys that shells have taught everyone."""

import re
from collections import deque
from itertools import pairwise

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from legion_tui.render.lines import Line
from legion_tui.render.palette import Palette
from legion_tui.widgets.keys import REDO, UNDO

_WORD = re.compile(r"\W*\w*")
_REACH = 500  # how far from the cursor a word is looked for

_MOVES = {
    "left": "left", "ctrl+b": "left", "right": "right", "ctrl+f": "right",
    "ctrl+left": "word_left", "alt+left": "word_left", "alt+b": "word_left",
    "ctrl+right": "word_right", "alt+right": "word_right", "alt+f": "word_right",
    "home": "start", "ctrl+a": "start", "end": "end", "ctrl+e": "end",
}  # fmt: skip
_DELETES = {
    "backspace": "left", "shift+backspace": "left", "delete": "right", "ctrl+d": "right",
    "ctrl+w": "word_left", "alt+backspace": "word_left", "ctrl+backspace": "word_left", "alt+d": "word_right",
    "ctrl+u": "start", "ctrl+k": "end",
}  # fmt: skip
_SELECTS = {
    "shift+left": "left", "shift+right": "right", "shift+home": "start", "shift+end": "end",
    "ctrl+shift+left": "word_left", "alt+shift+left": "word_left",
    "ctrl+shift+right": "word_right", "alt+shift+right": "word_right",
}  # fmt: skip
_MOST_UNDONE = 200


class Buffer:
    """The editing of text of many lines. Textual's `TextArea` takes twice as long for a key, and is slow to open."""

    def __init__(self) -> None:
        self.text = ""
        self.cursor = 0
        self.anchor: int | None = None  # the other end of the selection
        self._killed = ""
        self._earlier: deque[tuple[str, int]] = deque(maxlen=_MOST_UNDONE)  # each a text, and its cursor
        self._undone: deque[tuple[str, int]] = deque()
        self._run = ""  # the kind of key that the last edit was. Several of a kind are undone together

    @property
    def selection(self) -> range:
        """Empty, at the cursor, if nothing is selected."""
        other = self.cursor if self.anchor is None else self.anchor
        return range(min(self.cursor, other), max(self.cursor, other))

    def set(self, text: str) -> None:
        self.replace(0, len(self.text), text)

    def insert(self, text: str, run: str = "") -> None:
        self.replace(self.selection.start, self.selection.stop, text, run)

    def replace(self, start: int, end: int, text: str, run: str = "") -> None:
        if self.text[start:end] != text:
            if not run or run != self._run:
                self._earlier.append((self.text, self.cursor))
            self._undone.clear()
        self.text = self.text[:start] + text + self.text[end:]
        self.move(start + len(text))
        self._run = run

    def move(self, place: int, selecting: bool = False) -> None:
        if not selecting:
            self.anchor = None
        elif self.anchor is None:
            self.anchor = self.cursor
        self.cursor = place
        self._run = ""

    def press(self, key: str, character: str = "") -> bool:
        """Whether the key was one that edits or moves."""
        if key in ("left", "right") and self.selection:
            self.move(self.selection.start if key == "left" else self.selection.stop)
        elif key in _MOVES:
            self.move(self._place(_MOVES[key]))
        elif key in _SELECTS:
            self.move(self._place(_SELECTS[key]), selecting=True)
        elif key == "alt+a":
            self.move(0)
            self.move(len(self.text), selecting=True)
        elif key in _DELETES:
            self._delete(_DELETES[key])
        elif key in UNDO:
            self._go_back(self._earlier, self._undone)
        elif key == REDO:
            self._go_back(self._undone, self._earlier)
        elif key == "ctrl+y":
            self.insert(self._killed)
        elif character:
            self.insert(character, run="typing")
            if character == " ":
                self._run = ""
        else:
            return False
        return True

    def _delete(self, where: str) -> None:
        ends = (self.selection.start, self.selection.stop) if self.selection else (self.cursor, self._place(where))
        start, end = sorted(ends)
        if end - start > 1:
            self._killed = self.text[start:end]
        self.replace(start, end, "", run=where if end - start == 1 else "")

    def _go_back(self, states: deque[tuple[str, int]], others: deque[tuple[str, int]]) -> None:
        if states:
            others.append((self.text, self.cursor))
            self.text, cursor = states.pop()
            self.move(cursor)

    def _place(self, where: str) -> int:
        text = self.text
        at = self.cursor
        if where in ("left", "right"):
            return self._step(-1 if where == "left" else 1)
        if where == "start":
            return text.rfind("\n", 0, at) + 1
        if where == "end":
            return end if (end := text.find("\n", at)) >= 0 else len(text)
        step, ahead = (1, text[at : at + _REACH]) if where == "word_right" else (-1, text[:at][: -_REACH - 1 : -1])
        return at + step * len(_WORD.findall(ahead)[0])

    def _step(self, step: int) -> int:
        """One character along, taking its combining marks with it."""
        at = min(len(self.text), max(0, self.cursor + step))
        while 0 < at < len(self.text) and self.text[at] >= " " and not cell_len(self.text[at]):
            at += step
        return at

    def inked(self, text: str, start: int, end: int, palette: Palette, cursor: Style) -> Line:
        """Part of `text`, which stands for its own character for character, with the cursor and the selection."""
        selection = self.selection
        under = range(self.cursor, max(self._step(1), self.cursor + 1))  # after the text, it is on a blank
        edges = (selection.start, selection.stop, under.start, under.stop)
        line = []
        for left, right in pairwise(sorted({start, end, *(edge for edge in edges if start < edge < end)})):
            ink = palette.text + palette.selected if left in selection else palette.text
            line.append(Segment(text[left:right], cursor if left in under else ink))
        return line
