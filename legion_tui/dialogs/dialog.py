"""A framed box over the dimmed page."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from rich.console import RenderableType
from rich.segment import Segment
from rich.styled import Styled
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalGroup
from textual.geometry import Offset, Size
from textual.renderables.background_screen import BackgroundScreen

from legion_tui.render.lines import Line, as_text, cut, key_hints, paragraph, width_of
from legion_tui.render.text import bounded, one_line
from legion_tui.widgets.canvas import Canvas
from legion_tui.widgets.page import Page
from legion_tui.widgets.scroll import Move, Scroll

REACTION = 0.7  # seconds in which nobody can have read a dialog; longer than a held key takes to repeat
# For a dialog that has no other use for the arrows.
SCROLLING = [
    ("up,k", "scroll('up')"),
    ("down,j", "scroll('down')"),
    ("space", "scroll('pagedown')"),
    ("home", "scroll('home')"),
    ("end", "scroll('end')"),
]
_paragraph = lru_cache(4)(paragraph)  # a dialog is drawn again at every key


class Clickable:
    """A part of a dialog, which tells the dialog of each click that was meant.

    Textual takes for a click any button, a drag, and the second half of the double click that opened the dialog.
    """

    screen: Any  # its Dialog
    _pressed: Offset | None = None

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._pressed = event.offset if event.button == 1 and not self.screen.unread else None

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        in_place = self._pressed is not None and self._pressed.y == event.y and abs(self._pressed.x - event.x) <= 1
        if in_place and self.screen.is_active:
            self.screen.clicked(event)


class Words(Clickable, Canvas):
    """As many rows as a function of the dialog's room gives."""

    FITS = True

    def __init__(self, rows: Callable[[int, int], list[Line]]) -> None:
        super().__init__()
        self._make = rows

    def draw(self, width: int, height: int) -> list[Line]:
        return self._make(*self.screen.room)


class Dialog(Page, inherit_bindings=False):
    """A heading and a text, then the widgets that `parts` adds. It takes every key but ctrl+q."""

    WIDTH = 72
    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 65%; }
    Dialog:ansi { background: transparent; }
    Dialog > VerticalGroup { background: $background; align-horizontal: center; }
    Dialog #box { border: round $focus; max-height: 100vh; border-subtitle-align: left; }
    """
    BINDINGS = [
        Binding("enter", "accept", priority=True),
        Binding("escape,ctrl+c", "cancel", priority=True),
        ("pageup", "scroll('pageup')"),
        ("pagedown", "scroll('pagedown')"),
    ]

    def __init__(self, heading: str, text: str = "") -> None:
        super().__init__()
        self.heading = heading
        self.text = text
        self.error = ""
        self.scroll = Scroll()
        self.opened = time.monotonic()
        self._box = VerticalGroup(id="box")
        self._ground = VerticalGroup()
        self._edges: tuple[Line, Line] = [], []  # as they were last drawn

    @property
    def is_modal(self) -> bool:
        return True

    @property
    def unread(self) -> bool:
        return time.monotonic() - self.opened < REACTION

    @property
    def room(self) -> Size:
        """Inside the frame. On a tall screen there is air above and below, both inside it and outside."""
        width, height = self.app.size
        return Size(max(8, min(self.WIDTH, width - 2)) - 4, max(1, height - (6 if height >= 20 else 2)))

    def compose(self) -> ComposeResult:
        with self._ground, self._box:
            yield from self.parts()

    def parts(self) -> ComposeResult:
        yield Words(self.body)

    def body(self, width: int, height: int) -> list[Line]:
        """The rows above the widgets."""
        return self.passage(width, height)

    def passage(self, width: int, room: int) -> list[Line]:
        """The text with a blank row after it; or, if it is too long, with its place there."""
        if not self.text.strip() or room < 2:
            return []
        rows = self.scroll.window(_paragraph(bounded(self.text.strip()), self.palette.text, width), room - 1)
        place = self.scroll.place
        return [*rows, [Segment(f"{place} · pgup pgdn".rjust(width), self.palette.faint)] if place else []]

    def error_rows(self, width: int, height: int) -> list[Line]:
        return paragraph(self.error[:500], self.palette.error, width)[:3] if self.error else []

    def corner(self) -> Line:
        return []

    def render(self) -> RenderableType:
        """The page behind it. A terminal's own colours can't be blended, but they can be dimmed."""
        behind = super().render()
        return Styled(behind, "dim") if self.palette.ansi and isinstance(behind, BackgroundScreen) else behind

    def redraw(self) -> None:
        super().redraw()
        width = self.room.width + 4
        spare = max(0, self.app.size.width - width)
        self._ground.styles.width = width + (spare if spare < 24 else 4)  # slivers of the page would read as noise
        self._box.styles.width = width
        self._box.styles.padding = (int(self.app.size.height >= 20), 1)
        title = cut([Segment(one_line(self.heading), self.palette.title)], width - 6)
        if (corner := self.corner()) and (gap := width - 8 - width_of(title + corner)) > 0:
            title += [Segment(f" {'─' * gap} ", self.palette.focus), *corner]
        if (edges := (title, key_hints(self.palette, self.hints(), width - 6))) != self._edges:
            self._edges = edges
            self._box.border_title, self._box.border_subtitle = map(as_text, edges)

    def show_keys(self) -> None:
        self.redraw()

    def on_mount(self) -> None:
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def on_screen_resume(self, event: events.ScreenResume) -> None:  # type: ignore[override]
        event.refresh_styles &= self.stack_updates > 0  # at first, they have only just been worked out
        self.opened = time.monotonic()

    def on_mouse_scroll_up(self) -> None:
        self.wheeled(-1)
        self.after_key()

    def on_mouse_scroll_down(self) -> None:
        self.wheeled(1)
        self.after_key()

    def wheeled(self, step: int) -> None:
        self.scroll.top += 3 * step

    def clicked(self, event: events.Click) -> None:
        pass

    def action_scroll(self, move: Move) -> None:
        self.scroll.move(move)

    def action_accept(self) -> None:
        self.action_close()

    def action_cancel(self) -> None:
        self.action_close()

    def action_close(self) -> None:
        super().action_close()
        self.app.call_later(self.app.changed)  # another question may be waiting
