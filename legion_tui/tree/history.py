"""What has happened, oldest first, as `git log --graph` would show it."""

import asyncio
from collections.abc import Callable

from rich.segment import Segment
from rich.style import Style

from legion_core.protocol.describe import plural
from legion_core.protocol.events import Logged
from legion_core.protocol.records import ENDS
from legion_tui.render.lines import Line, chosen
from legion_tui.render.text import clip, fit, one_line
from legion_tui.state.agents import ink, stopwatch
from legion_tui.tree.history_lanes import Lanes, graph
from legion_tui.widgets.busy_pane import BusyPane
from legion_tui.widgets.pane import Move, ScrollPane

_MARKS = {
    "launch": "●", "continue": "●", "phase": "◇", "mail": "○", "mr": "◆", "merge": "◉",
    "task": "□", "pause": "‖", "resume": "▸",
}  # fmt: skip
_WORDS = {"continue": "continued", "mr": "MR", "pause": "paused", "resume": "resumed"}
_PAUSES = {
    "update": "for an update of Legion",
    "move": "as the project had moved",
    "user": "by you",
    "cost": "at the cost cap",
    "timeout": "at the time limit",
    "failure": "because the root failed",
}


class History(BusyPane, ScrollPane):
    """A row for each event. It follows the end until the user scrolls away, or selects an agent."""

    TITLE = "History"
    INTERVAL = 1.0
    WHEEL = 3

    def __init__(self, turns: asyncio.Lock, choose: Callable[[int], object]) -> None:
        """`choose` is given the agent whose row is clicked."""
        super().__init__(turns)
        self.following = True
        self._taken_away = False  # from the end, by a selection
        self._choose = choose
        self._lanes = Lanes(0, [])

    async def prepare(self, width: int, height: int) -> None:
        lanes = self._lanes
        most = max(3, min(12, (width + 4) // 8))
        if most != lanes.most or lanes.history is not self.view.history:
            lanes = Lanes(most, self.view.history)
        news = len(lanes.history) - lanes.count
        self.INTERVAL = 2.0 if lanes.count and news > 2 else 1.0  # each new row scrolls, and so rewrites, the others
        while lanes.read(self.view.nodes):
            await self.turn()
        self._lanes = lanes

    def corner(self) -> Line:
        return [Segment(plural(len(self.view.history), "event"), self.palette.faint)]

    def foot(self, width: int) -> Line:
        newer = self.count() - self.top - self.room
        return [Segment(f"↓ {newer:,} newer", self.palette.accent)] if newer > 0 else []

    def empty(self) -> tuple[str, str]:
        if self.view.history:
            return "", ""
        return "Nothing has happened yet", "Launches, phases, mail and merges go here."

    def count(self) -> int:
        return self._lanes.count

    def body(self, width: int, height: int) -> list[Line]:
        if self.following:
            self.top = self.count()
        return super().body(width, height)

    def move(self, move: Move) -> None:
        self.following = self.stepped(self.top, move) >= self.count() - self.room
        self._taken_away = False
        super().move(move)

    def select(self, key: int | None) -> None:
        """Brings the agent's latest row into view; and with no selection, goes back to following the end."""
        lanes = self._lanes
        self.selected = key
        if key is None:
            self.following = self.following or self._taken_away
            self._taken_away = False
        elif key in lanes.last_rows and all(row.node != key for row in lanes.history[self.top : self.top + self.room]):
            self.top = max(0, lanes.last_rows[key] - self.room // 2)
            self._taken_away |= self.following
            self.following = False

    def picked(self, index: int) -> None:
        self._choose(self._lanes.history[index].node)

    def row(self, index: int, width: int) -> Line:
        view = self.view
        entry = self._lanes.entry(index, view.nodes)
        event = entry.event
        start = view.session.created if view.session else 0
        node = view.nodes.get(event.node)
        mark = self._mark(event)
        clock = stopwatch(event.at - start).rjust(len(stopwatch(self._lanes.history[-1].at - start)))
        cells = [Segment(text, self._ink(key, 0.6)) for text, key in graph(entry, mark.text, self._lanes.widest)]
        cells[entry.lane * 2] = mark
        name = Segment(fit(node.name if node else "?", 10 if width < 70 else 12) + " ", self._ink(event.node, 1))
        row = [Segment(clock + " ", self.palette.faint), *cells, name]
        if node and node.depth > 1 and event.node not in entry.lanes:  # no lane says whose it is
            row.append(Segment(f"in {clip(node.id.split('.')[-2], 12)} · ", self.palette.faint))
        row += self._words(event, mark)
        return chosen(self.palette, row, width) if self.selected == event.node else row

    def _ink(self, key: int | None, strength: float) -> Style | None:
        node = None if key is None else self.view.nodes.get(key)
        return ink(self.palette, node.role, strength) if node else None

    def _mark(self, event: Logged) -> Segment:
        node = self.view.nodes.get(event.node)
        if event.kind == "end":
            # A record holds only its latest outcome, so an earlier one is read from the event.
            if node and not node.live and self._lanes.latest.get(event.node) is event:
                return self.palette.mark(node)
            status = event.status
            if status == "settled" and event.ok is False:
                return self.palette.status("objects" if node and node.role == "reviewer" else "failed")
            return self.palette.status(status if status in ENDS else "waiting")
        styles = {"mr": self.palette.accent, "merge": self.palette.ok, "pause": self.palette.warning}
        return Segment(_MARKS[event.kind], styles.get(event.kind) or self._ink(event.node, 1))

    def _words(self, event: Logged, mark: Segment) -> Line:
        palette = self.palette
        text = one_line(event.text if event.kind in ("end", "merge") else event.line, 300)
        if event.kind == "pause":
            text = _PAUSES.get(text, text)
        if event.kind == "mail" and event.other is not None and (reader := self.view.nodes.get(event.other)):
            return [Segment(f"→ {clip(reader.name, 16)} ", self._ink(reader.key, 1)), Segment(text, palette.muted)]
        if word := event.status if event.kind == "merge" else _WORDS.get(event.kind):
            return [Segment(f"{word} ", mark.style), Segment(text, palette.text)]
        if event.kind == "end":
            return [Segment(text or "ended", mark.style if mark.text == "✗" else palette.muted)]
        return [Segment(text, palette.text if event.kind == "launch" else palette.muted)]
