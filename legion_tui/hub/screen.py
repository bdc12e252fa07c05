"""The Team Hub: what its tabs have in common, and how it opens."""

from typing import ClassVar

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult

from legion_tui.render.lines import Hints, Line, space, spread, width_of
from legion_tui.state.status import held_messages
from legion_tui.widgets.pane import Rows
from legion_tui.widgets.panes import PanesPage

AIRY = 36  # rows, from which the tabs have a blank one on each side
TABS = {"Agents": "/agents", "Tasks": "/tasks", "Inbox": "/peer-inbox"}  # with the route to each
_ACTS = set("aenrsxX")  # the keys of any tab that change something, and that a replay therefore does not list


class HubPage(PanesPage):
    """A tab of the Hub, under the row of all three. Add to `panes`; implement `fit_panes`, `keys`, `action_back`."""

    BINDINGS = [
        ("tab", "turn(1)"),
        ("shift+tab", "turn(-1)"),
        ("S", "app.follow('/teams-settings')"),
        ("escape", "back"),
    ]
    subject = "team hub"
    tab: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self._tabs = Rows(self._tab_row)
        self._edges: list[int] = []

    def panes(self) -> ComposeResult:
        yield self._tabs

    def keys(self) -> Hints:
        raise NotImplementedError

    def summary(self, width: int) -> Line:
        """What stands opposite the tabs."""
        return []

    def hints(self) -> Hints:
        keys = self.keys()
        settings = [("S", "settings")]
        if not self.app.options.interactive:
            keys = [hint for hint in keys if hint[0] not in _ACTS]
            settings = []
        onward = self._beside(1).lower()
        return [*keys[:3], ("tab", onward), *keys[3:], *settings, ("esc", "back")]

    def _beside(self, step: int) -> str:
        tabs = list(TABS)
        return tabs[(tabs.index(self.tab) + step) % len(tabs)]

    def _tab_row(self, width: int) -> list[Line]:
        palette = self.palette
        held = len(held_messages(self.view))
        row: Line = []
        self._edges = []
        for tab, count in zip(TABS, (len(self.view.nodes) - 1, len(self.view.tasks), held), strict=True):
            here = tab == self.tab
            number = f"{count:,} " if count > 0 else ""
            quiet = palette.title if tab == "Inbox" else palette.faint
            row += [Segment(f" {tab} ", palette.cursor + palette.bold if here else palette.muted)]
            row += [Segment(number, palette.cursor if here else quiet), space(1)]
            self._edges.append(width_of(row))
        air: list[Line] = [[]] if self.app.size.height >= AIRY else []
        return [*air, spread(row, self.summary(width - width_of(row) - 2), width), *air]

    def on_click(self, event: events.Click) -> None:
        if event.widget is self._tabs and (passed := sum(event.screen_x > edge for edge in self._edges)) < len(TABS):
            self.app.follow(list(TABS.values())[passed])

    def on_resize(self) -> None:
        self._tabs.redraw()

    def view_changed(self) -> None:
        """All panes at once, so that they never disagree."""
        self.fit_panes()
        self.redraw()

    def action_turn(self, step: int) -> None:
        self.app.follow(TABS[self._beside(step)])
