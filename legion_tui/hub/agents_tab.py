"""The Hub's Agents tab: every agent, beside the selected one's live transcript."""

from typing import Literal

from rich.segment import Segment
from textual.app import ComposeResult
from textual.containers import Container, Vertical
from textual.content import Content
from textual.timer import Timer

from legion_core.protocol.commands import Dismiss
from legion_core.protocol.records import ROOT, Node
from legion_tui.chat.overlay import AgentHeader, SteeringPage, nothing_yet
from legion_tui.chat.transcript import Transcript
from legion_tui.hub.screen import HubPage
from legion_tui.render.lines import Hints, Line, cut, join, pad, space, spread
from legion_tui.render.palette import Palette
from legion_tui.render.text import money, one_line
from legion_tui.state.agents import occupation, state
from legion_tui.tree.outline import OutlinePage, Roster

_SETTLING = 0.08  # seconds on an agent before its transcript is asked for, so that a held key asks for none
_MEMBERSHIP = {
    "released": ("○ released", "faint"),
    "recovery": ("! needs recovery", "warning"),
    "gone": ("■ shut down", "faint"),
}


def _columns(width: int, status: Line, work: Line, cost: Line) -> Line:
    return spread(pad(status, 19) + work if width >= 44 else status, cost if width >= 25 else [], width)


class Team(Roster):
    """The roster, in fewer columns, and with each teammate's membership."""

    TITLE = "Team"
    nothing = ("No agents yet", "Ask the root to delegate, and they show here.")

    def corner(self) -> Line:
        return super().corner() if self.sought else []

    def foot(self, width: int) -> Line:
        teammate = self.node and self.node.teammate == "member"
        return [Segment("teammate: it keeps its context", self.palette.faint)] if teammate else []

    def _names_width(self, width: int) -> int:
        return min(max(self._widest + 5, 14), max(width - 18, width // 2))

    def headings(self, width: int) -> Line:
        return _columns(width, *([Segment(word, self.palette.faint)] for word in ("state", "doing", "cost")))

    def columns(self, node: Node, width: int) -> Line:
        palette = self.palette
        status = state(self.view, self.palette, node)
        if node.teammate in _MEMBERSHIP and (not node.live or node.teammate == "recovery"):
            words, style = _MEMBERSHIP[node.teammate]
            status = [Segment(words, getattr(palette, style))]
        work = occupation(self.view, palette, node, palette.muted if node.live else palette.faint)
        return _columns(width, status, work, [Segment(money(node.cost), palette.faint)])


class AgentsTab(HubPage, OutlinePage, SteeringPage):
    """The transcript follows the team's cursor."""

    DEFAULT_CSS = """
    AgentsTab #reading { border: round $border; border-title-color: $foreground 60%; width: 1fr; height: 1fr; }
    """
    BINDINGS = [
        ("enter", "open"),
        ("space", "fold"),
        ("r", "dismiss_agent('release')"),
        ("X", "dismiss_agent('shutdown')"),
        ("slash", "search"),
        ("pageup", "pages(-1)"),
        ("pagedown", "pages(1)"),
    ]
    tab = "Agents"

    def __init__(self) -> None:
        super().__init__()
        self.pane = self.team = Team(self._moved)
        self.header = AgentHeader(ROOT)
        self.transcript = Transcript(ROOT, self._backdrop)
        self._reading = Vertical(self.header, self.transcript, id="reading")
        self._both = Container(self.team, self._reading)
        self._settling: Timer | None = None
        self._title = ""

    def panes(self) -> ComposeResult:
        yield from (*super().panes(), self._both)

    def _backdrop(self, palette: Palette, width: int, height: int) -> list[Line]:
        return nothing_yet(palette, width, height) if self.transcript.node in self.view.conversations else []

    def fit_panes(self) -> None:
        width, height = self.app.size
        alone = len(self.view.nodes) < 2
        beside = width >= 100
        self._reading.display = not alone
        self.header.display = height >= (20 if beside else 30)
        self._both.styles.layout = "horizontal" if beside else "vertical"
        self.team.styles.width = min(54, width * 2 // 5) if beside and not alone else "1fr"
        rows = min(len(self.view.nodes) + 3, max(6, (height - 3) * 2 // 5))
        self.team.styles.height = "1fr" if beside or alone else rows
        self._follow_cursor()
        node = self.agent()
        if (title := one_line(node.name) if node and not self.header.display else "Transcript") != self._title:
            self._reading.border_title = Content(title)
            self._title = title

    def _follow_cursor(self) -> None:
        if (node := self.agent()) and node.key != self.transcript.node:
            self.transcript.node = self.header.node = node.key
            self.transcript.reset()
            if self._settling:
                self._settling.stop()
            self._settling = self.set_timer(_SETTLING, self._watch)

    def _watch(self) -> None:
        self.watched = self.transcript.node
        self.app.update_watch()

    def view_changed(self) -> None:
        self.team.take_in()
        self._moved()

    def _moved(self) -> None:
        super().view_changed()

    def summary(self, width: int) -> Line:
        palette = self.palette
        nodes = [node for node in self.view.nodes.values() if node.key != ROOT]
        counts = (
            ("running", "at work", sum(node.live for node in nodes)),
            ("settled", "done", sum(node.status == "settled" and not node.has_failed for node in nodes)),
            ("failed", "failed", sum(node.has_failed for node in nodes)),
        )
        signs = ((palette.status(status), f" {n:,}" + f" {word}" * (width > 40)) for status, word, n in counts if n)
        return cut(join(([Segment(sign.text + text, sign.style)] for sign, text in signs), space(2)), width)

    def keys(self) -> Hints:
        if len(self.view.nodes) < 2:
            return []
        node = self.agent()
        acts = [*self.steering_hints()]
        if node and node.teammate == "member" and not node.live:
            acts.append(("r", "release"))
        if node and node.teammate and node.teammate != "gone":
            acts.append(("X", "shut down"))
        looks = [("/", "search"), ("pgup pgdn", "scroll"), ("ctrl+o", "unfold")]
        return [("↑↓", "move"), ("o", "open"), *acts, *self.pane_hint, *looks]

    def action_dismiss_agent(self, action: Literal["release", "shutdown"]) -> None:
        if not (node := self.agent()):
            return
        if not node.teammate:
            self.say(f"{node.name} is no teammate: it was launched without a name.")
        elif node.teammate == "gone":
            self.say(f"{node.name} is shut down already.")
        elif node.live and action == "release":
            self.say(f"{node.name} is at work. Stop it, or wait for it, and then release it.")
        else:
            asks = {"release": "Release {}, clearing its context?", "shutdown": "Shut {} down, and free its name?"}
            self.confirm_command(asks[action].format(node.name), Dismiss(node.key, action))
