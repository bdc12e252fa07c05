"""A framed box over the dimmed page, and the three kinds of it: choose, pick from many, and type."""

from collections.abc import Callable, Sequence

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult

from legion_core.protocol.errors import Refusal
from legion_tui.buffer import Buffer
from legion_tui.chat.entry import bounded
from legion_tui.completion import Item
from legion_tui.fuzzy import rank
from legion_tui.lines import Hints, Line, box, hang, key_hints, paragraph, space
from legion_tui.screens.page import Page
from legion_tui.text import one_line
from legion_tui.widgets.canvas import Canvas
from legion_tui.widgets.menu import menu, window

_STEPS = {"up": -1, "shift+tab": -1, "ctrl+p": -1, "down": 1, "tab": 1, "ctrl+n": 1}
_PAGES = {"pageup": -1, "pagedown": 1}


class Frame(Canvas):
    FITS = True
    _margin = 0

    def draw(self, width: int, height: int) -> list[Line]:
        dialog, palette = self.screen, self.palette
        assert isinstance(dialog, Dialog)
        width = max(8, min(dialog.WIDTH, self.app.size.width - 2))
        spare = max(0, self.app.size.width - width)
        self._margin = spare // 2 if spare < 24 else 2  # slivers of the page beside it would read as noise
        self.styles.width = width + (spare if spare < 24 else 4)
        air: list[Line] = [[]] if height >= 20 else []
        body = air + dialog.body(width - 4, max(1, height - 2 - 4 * len(air))) + air
        dialog.first_row = 1 + len(air)
        title = [Segment(one_line(dialog.heading), palette.title)]
        keys = key_hints(palette, dialog.hints(), width - 6)
        return hang([space(self._margin)], box(palette, width, body, title, dialog.corner(), keys, palette.focus))

    def on_click(self, event: events.Click) -> None:
        if isinstance(dialog := self.screen, Dialog):
            dialog.clicked(event.y - dialog.first_row, event.x - 2 - self._margin)


class Scroll:
    """Which of a dialog's rows show, when there are more than fit."""

    def __init__(self) -> None:
        self.top, self.room, self.length = 0, 1, 0

    def showing(self, length: int, room: int) -> range:
        self.top, self.room, self.length = max(0, min(self.top, length - room)), room, length
        return range(self.top, min(length, self.top + room))

    def press(self, key: str) -> bool:
        """Whether the key was one that scrolls."""
        page = max(1, self.room - 1)
        steps = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -page, "pagedown": page, "space": page}
        step = (steps | {"home": -self.length, "end": self.length}).get(key, 0)
        self.top += step
        return step != 0

    @property
    def place(self) -> str:
        """Empty if all of them show."""
        return f"{self.top + 1}–{self.top + self.room} of {self.length:,}" if self.length > self.room else ""


class Dialog(Page):
    """Implement `body` and `press`. It takes every key but ctrl+q."""

    WIDTH = 72
    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 65%; }
    Dialog:ansi { background: transparent; }
    """

    def __init__(self, heading: str) -> None:
        super().__init__()
        self.heading, self.first_row, self._modal = heading, 0, True
        self.scroll = Scroll()

    def compose(self) -> ComposeResult:
        yield Frame()

    def on_resize(self) -> None:
        self.redraw()

    def body(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def corner(self) -> Line:
        return []

    def press(self, key: str, character: str | None) -> None:
        raise NotImplementedError

    def pasted(self, text: str) -> None:
        pass

    def clicked(self, row: int, column: int) -> None:
        pass

    def passage(self, text: str, width: int, room: int) -> list[Line]:
        """Text with a blank row after it; or, if it is too long, with its place there."""
        if not text.strip() or room < 2:
            return []
        rows = paragraph(bounded(text.strip()), self.palette.text, width)
        shown = [rows[index] for index in self.scroll.showing(len(rows), room - 1)]
        place = self.scroll.place
        return [*shown, [Segment(f"{place} · pgup pgdn".rjust(width), self.palette.faint)] if place else []]

    def on_mouse_scroll_up(self) -> None:
        self.scroll.top -= 3
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self.scroll.top += 3
        self.redraw()

    def cancel(self) -> None:
        self.action_close()

    def intercept(self, event: events.Key | events.Paste) -> bool:
        if isinstance(event, events.Paste):
            self.pasted(event.text)
        elif event.key in ("escape", "ctrl+c"):
            self.cancel()
        else:
            self.press(event.key, event.character)
        self.redraw()
        return True

    def action_close(self) -> None:
        super().action_close()
        self.app.call_later(self.app.changed)  # another question may be waiting


class Choices(Dialog):
    """A few choices. `keys` has a letter for each, and by default they are numbered."""

    def __init__(
        self, heading: str, text: str, items: Sequence[Item], done: Callable[[int], object], keys: str = "", at: int = 0
    ) -> None:
        super().__init__(heading)
        self.text, self.items, self.done, self.at = text, items, done, at
        self.keys = keys or "123456789"[: len(items)]
        self._rows: dict[int, int] = {}

    def hints(self) -> Hints:
        return [("↑↓", "move"), ("enter", "choose"), ("esc", "cancel")]

    def body(self, width: int, height: int) -> list[Line]:
        keys = self.keys.ljust(len(self.items))
        items = [Item(f"{key}  {item.value}", item.detail) for key, item in zip(keys, self.items, strict=True)]
        room = min(len(items), max(1, height - 3))
        rows = self.passage(self.text, width, height - room)
        self._rows = dict(enumerate(window(len(items), self.at, room), len(rows)))
        return rows + menu(self.palette, items, self.at, "", width, room)

    def press(self, key: str, character: str | None) -> None:
        if key in _PAGES:
            self.scroll.press(key)
        self.at = (self.at + _STEPS.get(key, 0)) % len(self.items)
        if key == "enter":
            self.choose(self.at)
        elif character and character.lower() in self.keys:
            self.choose(self.keys.index(character.lower()))

    def clicked(self, row: int, column: int) -> None:
        if row in self._rows:
            self.choose(self._rows[row])

    def choose(self, index: int) -> None:
        self.action_close()
        self.done(index)


class Field(Dialog):
    """One line to type. If `done` raises a Refusal, that shows, and the line stays to be put right."""

    def __init__(
        self,
        heading: str,
        text: str,
        done: Callable[[str], object],
        value: str = "",
        secret: bool = False,
        suggestion: str = "",
    ):
        super().__init__(heading)
        self.suggestion = suggestion  # the answer while nothing is typed
        self.text, self.done, self.buffer, self.secret, self.error = text, done, Buffer(value), secret, ""

    def hints(self) -> Hints:
        return [("enter", "ok"), ("esc", "cancel")]

    def line(self, width: int) -> Line:
        if self.suggestion and not self.buffer.text:
            offered = [
                Segment(self.suggestion[0], self.palette.cursor),
                Segment(self.suggestion[1:], self.palette.muted),
            ]
            return [Segment("❯ ", self.palette.title), *offered]
        return [Segment("❯ ", self.palette.title), *self.buffer.row(self.palette, width - 2, self.secret)]

    def body(self, width: int, height: int) -> list[Line]:
        error = paragraph(self.error[:500], self.palette.error, width)[:3] if self.error else []
        return [*self.passage(self.text, width, height - 1 - len(error)), self.line(width), *error]

    def pasted(self, text: str) -> None:
        self.buffer.insert(text.strip())

    def press(self, key: str, character: str | None) -> None:
        if key in _PAGES:
            self.scroll.press(key)
        if key == "enter":
            self.finish(self.buffer.text.strip() or self.suggestion)
        elif self.buffer.press(key, character):
            self.error = ""

    def finish(self, value: str) -> None:
        """`done` may return the dialog that comes next."""
        try:
            following = self.done(value)
        except Refusal as refusal:
            self.error = refusal.message
            return
        self.action_close()
        if isinstance(following, Dialog):
            self.app.push_screen(following)


class Picker(Field):
    """Many choices, narrowed by typing. `moved` hears of the one under the cursor, and of `at` again on Esc."""

    WIDTH = 84
    MOST_ROWS = 12

    def __init__(
        self,
        heading: str,
        items: Sequence[Item],
        done: Callable[[str], object],
        at: str = "",
        text: str = "",
        empty: str = "Nothing matches.",
        moved: Callable[[str], object] = str,
    ) -> None:
        super().__init__(heading, text, done)
        self.items, self.found, self.empty, self.moved, self._first = items, list(items), empty, moved, at
        self.at = next((index for index, item in enumerate(items) if item.value == at), 0)
        self._rows: dict[int, int] = {}

    def hints(self) -> Hints:
        return [("↑↓", "move"), ("enter", "choose"), ("esc", "cancel")]

    def corner(self) -> Line:
        return [Segment(f"{len(self.found)} of {len(self.items)}", self.palette.faint)] if self.buffer.text else []

    def matches(self, query: str) -> list[Item]:
        """By name first, and then by what is said of them."""
        named = rank(query, [item.value for item in self.items], len(self.items))
        told = [index for index, item in enumerate(self.items) if query.lower() in item.detail.lower()]
        return [self.items[index] for index in dict.fromkeys(named + told)]

    def body(self, width: int, height: int) -> list[Line]:
        palette = self.palette
        rows = [*super().body(width, height - 5), [Segment("─" * width, palette.border)]]
        if not self.buffer.text and not self.error:
            rows[-2] = [rows[-2][0], Segment("T", palette.cursor), Segment("ype to filter", palette.faint)]
        room = max(1, min(height - len(rows), self.MOST_ROWS, max(2, len(self.items))))
        self._rows = dict(enumerate(window(len(self.found), self.at, room), len(rows)))
        listed = menu(palette, self.found, self.at, self.buffer.text.strip(), width, room)
        return rows + ((listed or paragraph(self.empty, palette.faint, width)) + [[]] * room)[:room]

    def pasted(self, text: str) -> None:
        super().pasted(text[:200])
        self._narrow()

    def press(self, key: str, character: str | None) -> None:
        before = self.buffer.text
        if key in _STEPS:
            self.at = (self.at + _STEPS[key]) % max(1, len(self.found))
        elif key in _PAGES:
            self.at = max(0, min(len(self.found) - 1, self.at + _PAGES[key] * len(self._rows)))
        elif key == "enter":
            if self.found:
                self.finish(self.found[self.at].value)
            return
        elif self.buffer.press(key, character) and self.buffer.text != before:
            self._narrow()
        if self.found:
            self.moved(self.found[self.at].value)

    def _narrow(self) -> None:
        self.found, self.at, self.error = self.matches(self.buffer.text.strip()), 0, ""

    def clicked(self, row: int, column: int) -> None:
        if row in self._rows:
            self.finish(self.found[self._rows[row]].value)
            self.redraw()

    def cancel(self) -> None:
        self.moved(self._first)
        super().cancel()
