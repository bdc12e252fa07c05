"""The full view: the galaxy, the chart and the history."""

import asyncio
from typing import Literal

from textual import events
from textual.app import ComposeResult
from textual.containers import Container

from legion_core.protocol.records import Node
from legion_tui.render.lines import Hints
from legion_tui.tree.chart import Chart
from legion_tui.tree.galaxy import Galaxy
from legion_tui.tree.history import History
from legion_tui.widgets.pane import Pane
from legion_tui.widgets.panes import AgentsPage

Shape = Literal["wide", "stacked", "portrait"]

_ALL_THREE = {"wide": 20, "stacked": 20, "portrait": 36}  # with fewer rows, the panes without the keys fold


def shape_of(width: int, height: int) -> Shape:
    if width >= 140:
        return "wide"
    return "portrait" if width < 80 or (width < 100 and height * 2 > width) else "stacked"


class LegionScreen(AgentsPage):
    """Three panes that share one selected agent. Tab gives the arrows to the next."""

    DEFAULT_CSS = """
    LegionScreen #panes { layout: grid; height: 1fr; }
    LegionScreen #panes Pane { width: 100%; height: 100%; }
    LegionScreen .wide { grid-size: 2 2; grid-columns: 11fr 9fr; grid-rows: 4fr 5fr; }
    LegionScreen .wide Galaxy { row-span: 2; }
    LegionScreen .stacked { grid-size: 2 2; grid-columns: 11fr 9fr; grid-rows: 7fr 3fr; }
    LegionScreen .stacked History { column-span: 2; }
    LegionScreen .portrait { grid-size: 1 3; grid-rows: 9fr 6fr 5fr; }
    LegionScreen .only-galaxy { grid-size: 1 3; grid-rows: 1fr 1 1; }
    LegionScreen .only-chart { grid-size: 1 3; grid-rows: 1 1fr 1; }
    LegionScreen .only-history { grid-size: 1 3; grid-rows: 1 1 1fr; }
    """
    BINDINGS = [
        ("tab", "switch(1)"),
        ("shift+tab", "switch(-1)"),
        ("enter", "select"),
        ("z", "zoom"),
        ("escape", "back"),
    ]
    SAYS_RATE = False  # the chart does
    subject = "full view"

    def __init__(self) -> None:
        super().__init__()
        turns = asyncio.Lock()
        self.galaxy = Galaxy(turns, self._choose)
        self.chart = Chart(turns, self.galaxy.move)
        self.history = History(turns, self._choose)
        self._names: dict[Pane, str] = {self.galaxy: "galaxy", self.chart: "chart", self.history: "history"}
        self.pane = self.galaxy
        self.zoomed = self.chart.active = self.history.active = False
        self._grid = Container(*self._names, id="panes")

    def panes(self) -> ComposeResult:
        yield self._grid

    def agent(self) -> Node | None:
        return self.galaxy.node

    def hints(self) -> Hints:
        keys = [("↑↓", "scroll" if self.pane is self.history else "move"), ("tab", "pane"), ("enter", "select")]
        keys += [*self.agent_hints(), ("z", "unzoom" if self.zoomed else "zoom")]
        if self.pane is not self.history:
            keys.append(("←→", "in, out"))
        return [*keys, ("esc", "back" if self.galaxy.selected is None else "clear")]

    def on_click(self, event: events.Click) -> None:
        if isinstance(event.widget, Pane):
            self._give_keys_to(event.widget)
            self.show_keys()

    def fit_panes(self) -> None:
        shape = shape_of(*self.app.size)
        name = f"only-{self._names[self.pane]}" if self.zoomed or self.app.size.height < _ALL_THREE[shape] else shape
        if not self._grid.has_class(name):
            self._grid.set_classes(name)

    def action_switch(self, step: int) -> None:
        panes = list(self._names)
        self._give_keys_to(panes[(panes.index(self.pane) + step) % len(panes)])

    def _give_keys_to(self, pane: Pane) -> None:
        for each in (self.pane, pane):
            each.active = each is pane
            each.redraw()
        self.pane = pane
        self.fit_panes()

    def action_zoom(self) -> None:
        self.zoomed = not self.zoomed
        self.fit_panes()

    def action_select(self) -> None:
        self._choose(self.galaxy.cursor)

    def action_back(self) -> None:
        if self.galaxy.selected is None:
            self.action_close()
        else:
            self._select(None)

    def _choose(self, key: int) -> None:
        self.galaxy.point_at(key)
        self._select(key)

    def _select(self, key: int | None) -> None:
        self.galaxy.selected = self.chart.selected = key
        self.history.select(key)
        self.chart.rework()
        self.redraw()
