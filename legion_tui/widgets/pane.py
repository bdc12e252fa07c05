"""Framed panes, and the row above them, from which the full-screen views are put together."""

import time
from collections.abc import Callable, Sequence

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.timer import Timer

from legion_tui.render.lines import Line, centre, pad, paragraph, rule, space, styled, width_of
from legion_tui.render.menu import thumb
from legion_tui.render.palette import Palette
from legion_tui.state.agents import quiet
from legion_tui.widgets.canvas import Canvas
from legion_tui.widgets.scroll import Move as Move
from legion_tui.widgets.scroll import stepped

_TURN = 0.03  # seconds


class Paced(Canvas):
    """Redraws for events at a pace of its own. Those that keys cause are never held back."""

    INTERVAL = 0.5  # seconds

    _followed = 0.0
    _painted: Palette | None = None
    _trailing: Timer | None = None

    def take_in(self) -> None:
        """Reads the view, which may have changed."""

    def follow(self, turn: int = 0) -> None:
        """Takes in the view and redraws. Each `turn` comes a little later than the last, so keys get in between."""
        if self._painted is not self.palette or self.app.is_headless:
            self._catch_up()
        elif not self._trailing:
            wait = max(0, self._followed + self.INTERVAL - time.monotonic())
            self._trailing = self.set_timer(wait + _TURN * (turn + 1), self._catch_up)

    def hurry(self) -> None:
        """The next `follow` acts at once."""
        self._painted = None

    def _catch_up(self) -> None:
        self._trailing = None
        if self.screen.is_current:
            self._followed = time.monotonic()
            self._painted = self.palette
            self.take_in()
            self.redraw()


class Pane(Paced):
    """Implement `body`. Given fewer than three rows, a pane folds into its title."""

    TITLE = ""  # unless it works one out
    WHEEL = 1  # moves for a notch; three suits a pane that scrolls and has no cursor
    active = True  # whether the arrows are its own

    def title(self) -> Line:
        return self.named(self.TITLE) if self.TITLE else []

    def corner(self) -> Line:
        return []

    def foot(self, width: int) -> Line:
        return []

    def body(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def thumb(self) -> range:
        """The rows of the right edge that stand for what shows."""
        return range(0)

    def move(self, move: Move) -> None:
        pass

    def named(self, name: str) -> Line:
        return [Segment(name, self.palette.title if self.active else self.palette.muted)]

    def draw(self, width: int, height: int) -> list[Line]:
        palette = self.palette
        if height < 3 or width < 8:
            return [rule(palette, width, self.title(), self.corner())]
        body = self.body(width - 4, height - 2)[: height - 2]
        body += [[]] * (height - 2 - len(body))
        edge = palette.focus if self.active else quiet(palette)
        left = Segment("│ ", edge)
        right = Segment(" │", edge)
        bar = Segment(" ┃", palette.muted)
        showing = self.thumb()
        top = rule(palette, width, self.title(), self.corner(), "╭╮", edge)
        bottom = rule(palette, width, self.foot(width - 6), ends="╰╯", edge=edge)
        rows = [[left, *pad(row, width - 4), bar if y in showing else right] for y, row in enumerate(body)]
        return [_in_runs(row) for row in (top, *rows, bottom)]

    def notice(self, width: int, height: int, headline: str, detail: str) -> list[Line]:
        """What an empty pane says, in its middle."""
        rows = paragraph(headline, self.palette.muted + self.palette.bold, width)
        rows += paragraph(detail[:1000], self.palette.faint, min(width, 48))
        return [[]] * ((height - len(rows)) // 2) + [centre(row, width) for row in rows]

    def wheel(self, step: int) -> None:
        for _ in range(self.WHEEL):
            self.move("down" if step > 0 else "up")

    def on_mouse_scroll_down(self) -> None:
        self.wheel(1)

    def on_mouse_scroll_up(self) -> None:
        self.wheel(-1)


def _in_runs(row: Line) -> Line:
    """Blanks take the colour before them, since each change of colour costs the terminal some 40 bytes."""
    runs: Line = []
    for segment in row:
        text, style, _ = segment
        if runs and (runs[-1].style is style or (text.isspace() and _blank(runs[-1].style) == _blank(style))):
            runs[-1] = Segment(runs[-1].text + text, runs[-1].style)
        elif text:
            runs.append(segment)
    return runs


def _blank(style: Style | None) -> object:
    """All that shows of a style on a blank."""
    return None if style is None else style if style.reverse or style.underline or style.strike else style.bgcolor


class ScrollPane(Pane):
    """Set `lines`; or implement `count` and `row`, so that only the rows that show are ever drawn."""

    lines: Sequence[Line] = ()
    nothing = ("", "")  # the headline and the detail that it shows while it is empty
    top = 0
    room = 1  # how many rows show

    def count(self) -> int:
        return len(self.lines)

    def row(self, index: int, width: int) -> Line:
        return self.lines[index]

    def empty(self) -> tuple[str, str]:
        return self.nothing

    def body(self, width: int, height: int) -> list[Line]:
        self.room = height
        count = self.count()
        self.top = max(0, min(self.top, count - height))
        rows = [self.row(index, width) for index in range(self.top, min(count, self.top + height))]
        return rows or self.notice(width, height, *self.empty())

    def thumb(self) -> range:
        return thumb(self.count(), self.top, self.room)

    def stepped(self, index: int, move: Move) -> int:
        return stepped(index, move, self.count(), self.room)

    def move(self, move: Move) -> None:
        self.top = self.stepped(self.top, move)
        self.redraw()

    def reveal(self, index: int, height: int) -> None:
        self.top = max(min(self.top, index), index - height + 1)

    def picked(self, index: int) -> None:
        """A row was clicked."""

    def row_at(self, y: int) -> int | None:
        return self.top + y - 1 if 0 <= y - 1 < min(self.room, self.count() - self.top) else None

    def on_click(self, event: events.Click) -> None:
        if (index := self.row_at(event.y)) is not None:
            self.picked(index)


class Rows(Paced):
    """As many rows as a function of the width gives."""

    FITS = True

    def __init__(self, rows: Callable[[int], list[Line]], raised: bool = False) -> None:
        super().__init__()
        self._make = rows
        self._raised = raised
        self.INTERVAL = 1.0 if raised else 0.1

    def draw(self, width: int, height: int) -> list[Line]:
        rows = [[space(1), *row, space(1)] for row in self._make(max(1, width - 2))]
        return [styled(row, self.palette.surface) for row in rows] if self._raised else rows


def flow(items: list[Line], width: int) -> list[Line]:
    """Fills rows with whole items."""
    rows: list[Line] = []
    for item in items:
        if rows and width_of(rows[-1]) + 2 + width_of(item) <= width:
            rows[-1] += [space(2), *item]
        else:
            rows.append(list(item))
    return rows
