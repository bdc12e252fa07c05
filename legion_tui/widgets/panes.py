"""The base of the screens that are made of panes."""

from pathlib import PurePath

from rich.segment import Segment
from textual.app import ComposeResult

from legion_core.protocol.describe import plural
from legion_core.protocol.records import Node
from legion_core.protocol.waiting import awaiting_user
from legion_tui.render.lines import Hints, Line, join, space, spread
from legion_tui.render.text import one_line, tokens
from legion_tui.state.status import current_rates, spending
from legion_tui.state.troubles import troubles
from legion_tui.widgets.page import KeyBar, Page
from legion_tui.widgets.pane import Move, Paced, Pane, Rows

_MOVES = {
    "up": "up,k", "down": "down,j", "left": "left,h", "right": "right,l",
    "pageup": "pageup,ctrl+b", "pagedown": "pagedown,ctrl+f", "home": "home,g", "end": "end,G",
}  # fmt: skip


class PanesPage(Page):
    """A heading, the `panes` and a key bar. The arrows go to `pane`."""

    DEFAULT_CSS = "PanesPage Pane { width: 1fr; height: 1fr; }"
    BINDINGS = [(keys, f"move('{move}')") for move, keys in _MOVES.items()]
    SAYS_RATE = True
    pane: Pane
    subject = ""  # what the heading calls the screen

    def compose(self) -> ComposeResult:
        self.fit_panes()
        yield from (Rows(self._heading, raised=True), *self.panes(), KeyBar(), *self.app.docked())

    def panes(self) -> ComposeResult:
        yield self.pane

    def fit_panes(self) -> None:
        """Chooses which panes show, and where."""

    def on_resize(self) -> None:
        self.fit_panes()

    def facts(self, width: int) -> list[Line]:
        """The right of the heading."""
        palette = self.palette
        view = self.view
        live = len(view.live)
        waiting = len(awaiting_user(view))
        rate = sum(current_rates(view, self.app.now()).values()) if live and width > 70 and self.SAYS_RATE else None
        return [
            [Segment("‖ paused", palette.warning)] if view.session and view.session.paused else [],
            [Segment(f"{live} live", palette.text if live else palette.faint)],
            [] if rate is None else [Segment(f"{tokens(rate)} tok/s", palette.muted)],
            spending(view, palette),
            [Segment(plural(waiting, "MR"), palette.title)] if waiting else [],
            [Segment(wrong, palette.error)] if (wrong := troubles(view)) else [],
        ]

    def _heading(self, width: int) -> list[Line]:
        palette = self.palette
        view = self.view
        facts = self.facts(width)
        left = [Segment("⚔ legion  ", palette.title), Segment(one_line(self.subject), palette.text)]
        if view.session and self.app.is_visiting and facts:
            left.append(Segment(f" in {one_line(PurePath(view.session.project).name)}", palette.strong))
        if banner := self.app.options.banner:
            left.append(Segment(f" · {one_line(banner)}", palette.warning))
        elif view.session and view.session.title and width > 90 and facts:
            left.append(Segment(f" · {one_line(view.session.title)}", palette.muted))
        return [spread(left, join(facts, space(3 if width > 70 else 2)), width)]

    def view_changed(self) -> None:
        for turn, part in enumerate(self.walk_children(Paced)):
            part.follow(turn)
        self.show_keys()

    def on_screen_resume(self) -> None:
        for part in self.walk_children(Paced):
            part.hurry()

    def action_move(self, move: Move) -> None:
        self.pane.move(move)


class AgentsPage(PanesPage):
    """A screen with a cursor on an agent."""

    BINDINGS = [("o", "open"), ("x", "stop")]

    def agent(self) -> Node | None:
        raise NotImplementedError

    def agent_hints(self) -> Hints:
        return [("o", "open"), ("x", "stop")] if self.app.options.interactive else [("o", "open")]

    def action_open(self) -> None:
        if node := self.agent():
            self.app.open_overlay(node.key)

    def action_stop(self) -> None:
        if node := self.agent():
            self.confirm_stop(node)
