"""One agent's live transcript, under what it was asked and what it has cost."""

from functools import partial

from rich.segment import Segment
from textual.app import ComposeResult

from legion_core.protocol.commands import Steer
from legion_core.protocol.describe import conflict_notes
from legion_core.protocol.records import Node
from legion_tui.chat.reading import ReadingPage
from legion_tui.chat.transcript import Transcript
from legion_tui.render.lines import Hints, Line, centre, cut, join, pad, space, spread, styled, width_of
from legion_tui.render.palette import Palette
from legion_tui.render.text import duration, money, one_line, tokens
from legion_tui.state import tmux
from legion_tui.state.status import context_use, doing, grade_line, model_of
from legion_tui.widgets.canvas import Canvas
from legion_tui.widgets.host import Host
from legion_tui.widgets.page import KeyBar


class AgentHeader(Canvas):
    """Who an agent is, its task, what it has cost, and what came of it."""

    FITS = True

    def __init__(self, node: int) -> None:
        super().__init__()
        self.node = node

    def draw(self, width: int, height: int) -> list[Line]:
        palette = self.palette
        width = width - 2
        if not (node := self.view.nodes.get(self.node)):
            return []
        colour = palette.role(node.role)
        above = node.id.split(".")[1:-1]
        path = [Segment(one_line(" › ".join([*above, ""])) + " ", palette.faint)] if above and width > 70 else []
        who = [*path, Segment(one_line(node.name), colour + palette.bold), Segment(f"  {one_line(node.role)}", colour)]
        rows = [
            spread(who, cut(doing(self.view, palette, node), width // 2), width - 2),
            [Segment(one_line(node.task), palette.text)],
            self._facts(node, width - 2),
        ]
        if node.reason and not node.live:
            rows.append([Segment(one_line(node.reason), palette.mark(node).style)])
        if mr := self.view.mrs.get(node.key):
            rows.append([Segment(f"MR {mr.status_label}  ", palette.status(mr.status).style), *grade_line(palette, mr)])
        rows += [[Segment(f"! {one_line(note)}", palette.warning)] for note in conflict_notes(node.conflicts[:2])]
        bar = [space(1), Segment("┃ ", colour)]
        return [styled([*bar, *pad(row, width - 2), space(1)], palette.surface) for row in rows]

    def _facts(self, node: Node, width: int) -> Line:
        palette = self.palette
        dot = Segment(" · ", self.palette.faint)
        backend = node.spawn_mode + (f" on {node.host}" if node.host else "")
        age = duration((self.app.now() if node.live else node.ended or node.created) - node.created)
        spent = [context_use(palette, node), [Segment(money(node.cost), palette.text)]]
        if width > 70:
            spent[:0] = [[Segment(age, palette.muted)], [Segment(f"{tokens(node.tokens)} tokens", palette.muted)]]
        right = join(spent, dot)
        model = model_of(node)
        if len(backend) + len(model) + width_of(right) + 5 > width:
            model = model.partition("/")[2]
        left = join(([Segment(one_line(fact), palette.muted)] for fact in (backend, model) if fact), dot)
        return spread(left, right, width)


def nothing_yet(palette: Palette, width: int, height: int) -> list[Line]:
    return [[]] * (height // 2) + [centre([Segment("Nothing has been said yet.", palette.faint)], width)]


class SteeringPage(ReadingPage):
    """A page with one agent's transcript: `s` steers the agent, and `O` opens a tmux pane for it."""

    BINDINGS = [("s", "steer"), ("O", "pane")]
    pane_hint: Hints = ()  # listed only where it would work

    def agent(self) -> Node | None:
        return self.view.nodes.get(self.transcript.node)

    def steering_hints(self) -> Hints:
        return [("s", "steer"), ("x", "stop")] if (node := self.agent()) and node.live else [("s", "continue")]

    def on_screen_resume(self) -> None:
        self.run_worker(self._offer_pane())

    async def _offer_pane(self) -> None:
        self.pane_hint = [] if await tmux.obstacle(self.app.options, self.view.session) else [("O", "own pane")]
        self.show_keys()

    def action_steer(self) -> None:
        if not (node := self.agent()):
            return

        def send(text: str) -> None:
            if text:
                self.app.do(Steer(node.key, text), words=text)

        self.ask(f"{'steer' if node.live else 'continue'} {node.name}", send)

    def action_pane(self, then_close: bool = False) -> None:
        if node := self.agent():
            self.app.spawn(partial(self._open_pane, self.app, node, then_close))

    async def _open_pane(self, app: Host, node: Node, then_close: bool) -> None:
        if fault := await tmux.open_pane(app.options, app.view.session, node, *app.size):
            app.say(fault, error=True)
        elif then_close:
            self.action_close()


class OverlayScreen(SteeringPage):
    """One agent, over whichever page opened it."""

    DEFAULT_CSS = "OverlayScreen Transcript { margin-bottom: 1; }"
    BINDINGS = [
        ("up,k", "rows(-1)"),
        ("down,j", "rows(1)"),
        ("home,g", "start"),
        ("end,G", "end"),
        ("slash", "find"),
        ("x", "stop"),
        ("d", "diff"),
        ("O", "pane(True)"),
    ]

    def __init__(self, node: int) -> None:
        super().__init__()
        self.transcript = Transcript(node, nothing_yet)
        self.watched = node

    def compose(self) -> ComposeResult:
        yield from (AgentHeader(self.watched), self.transcript, KeyBar(), *self.app.docked())

    def hints(self) -> Hints:
        if self.transcript.search:
            return []
        return [
            *(self.steering_hints() if self.app.options.interactive else ()),
            ("d", "diff"),
            ("↑↓", "scroll"),
            ("ctrl+o", "unfold"),
            *self.pane_hint,
            ("/", "find"),
            ("ctrl+x", "copy"),
            ("esc", "back"),
        ]

    def action_stop(self) -> None:
        if node := self.agent():
            self.confirm_stop(node)

    def action_diff(self) -> None:
        if node := self.agent():
            self.app.open_diff(node)
