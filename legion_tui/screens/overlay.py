"""One agent's live transcript, under what it was asked and what it has cost."""

import asyncio
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from rich.segment import Segment
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from legion_core.protocol.commands import Steer
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node
from legion_tui.lines import Hints, Line, centre, cut, join, pad, space, spread, styled, width_of
from legion_tui.palette import Palette
from legion_tui.routes import ROUTES
from legion_tui.screens.page import KeyBar
from legion_tui.screens.reading import ReadingPage
from legion_tui.standing import context_use, doing, model_of
from legion_tui.text import duration, money, one_line, tokens
from legion_tui.widgets.canvas import Canvas
from legion_tui.widgets.transcript import Transcript

if TYPE_CHECKING:
    from legion_tui.app import LegionApp


_PLACES = ("LEGION_HOME", "PI_CODING_AGENT_DIR", "XDG_STATE_HOME")


def open_overlay(app: "LegionApp", node: int) -> None:
    shown = app.screen
    if node in app.view.nodes and not (isinstance(shown, OverlayScreen) and shown.watched == node):
        app.push_screen(OverlayScreen(node))
        app.update_watch()


class Dossier(Canvas):
    FITS = True

    def __init__(self, node: int) -> None:
        super().__init__()
        self._key = node

    def draw(self, width: int, height: int) -> list[Line]:
        palette, width = self.palette, width - 2
        if not (node := self.view.nodes.get(self._key)):
            return []
        colour, above = palette.role(node.role), node.id.split(".")[1:-1]
        path = [Segment(one_line(" › ".join([*above, ""])) + " ", palette.faint)] if above and width > 70 else []
        who = [*path, Segment(one_line(node.name), colour + palette.bold), Segment(f"  {one_line(node.role)}", colour)]
        rows = [
            spread(who, cut(doing(self.view, palette, node), width // 2), width - 2),
            [Segment(one_line(node.task), palette.text)],
            self._facts(node, width - 2),
        ]
        if node.reason and not node.live:
            rows.append([Segment(one_line(node.reason), palette.mark(node).style)])
        return [
            styled([space(1), Segment("┃ ", colour), *pad(row, width - 2), space(1)], palette.surface) for row in rows
        ]

    def _facts(self, node: Node, width: int) -> Line:
        palette, dot = self.palette, Segment(" · ", self.palette.faint)
        backend = node.spawn_mode + (f" on {node.host}" if node.host else "")
        age = duration((self.app.now() if node.live else node.ended or node.created) - node.created)
        spent = [context_use(palette, node), [Segment(money(node.cost), palette.text)]]
        if width > 70:
            spent[:0] = [[Segment(age, palette.muted)], [Segment(f"{tokens(node.tokens)} tokens", palette.muted)]]
        right, model = join(spent, dot), model_of(node)
        if len(backend) + len(model) + width_of(right) + 5 > width:
            model = model.partition("/")[2]
        return spread(
            join(([Segment(one_line(fact), palette.muted)] for fact in (backend, model) if fact), dot), right, width
        )


def _nothing_yet(palette: Palette, width: int, height: int) -> list[Line]:
    return [[]] * (height // 2) + [centre([Segment("Nothing has been said yet.", palette.faint)], width)]


class OverlayScreen(ReadingPage):
    DEFAULT_CSS = "OverlayScreen Transcript { margin-bottom: 1; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "rows(-1)", id="overlay-up"),
        Binding("down,j", "rows(1)", id="overlay-down"),
        Binding("home,g", "start", id="overlay-start"),
        Binding("end,G", "end", id="overlay-end"),
        Binding("s", "steer", id="steer"),
        Binding("x", "stop", id="stop"),
        Binding("d", "diff", id="diff"),
        Binding("O", "pane", id="pane"),
    ]

    def __init__(self, node: int) -> None:
        super().__init__(Transcript(node, _nothing_yet))

    def compose(self) -> ComposeResult:
        yield from (Dossier(self.watched), self.transcript, KeyBar())

    @property
    def node(self) -> Node | None:
        return self.view.nodes.get(self.watched)

    def hints(self) -> Hints:
        acts = [("s", "steer"), ("x", "stop")] if self.node and self.node.live else [("s", "continue")]
        pane = [("O", "own pane")] if os.environ.get("TMUX") else []
        return [
            *acts,
            ("d", "diff"),
            ("↑↓", "scroll"),
            ("ctrl+o", "unfold"),
            *pane,
            ("ctrl+x", "copy"),
            ("esc", "back"),
        ]

    def action_close(self) -> None:
        super().action_close()
        self.app.update_watch()

    def action_stop(self) -> None:
        if self.node:
            self.confirm_stop(self.node)

    def action_diff(self) -> None:
        if self.node:
            ROUTES["/diff *"](self.app, self.node.id)

    def action_steer(self) -> None:
        if node := self.node:
            label = f"{'steer' if node.live else 'continue'} {node.name}"
            self.ask(label, lambda text: self.app.do(Steer(node.id, text)) if text else None)

    def action_pane(self) -> None:
        self.app.spawn(self._move_to_pane)

    async def _move_to_pane(self) -> None:
        from legion_core.config.load import load_config

        if not (session := self.view.session) or not (node := self.node):
            return
        if not os.environ.get("TMUX"):
            self.say("A pane of its own needs Legion to be running inside tmux.")
            return
        # A new pane has the tmux server's environment, which may not say where Legion's files are.
        places = [f"{name}={os.environ[name]}" for name in _PLACES if name in os.environ]
        legion = ["env", *places, os.path.abspath(sys.argv[0]), "attach", session.key, "--agent", node.id]
        try:
            config = await asyncio.to_thread(load_config, Path(session.cwd), approve=self.app.options.approve)
            if config.teams.backend == "headless":
                raise Refusal("HEADLESS", "Panes are turned off. `/teams-backend auto` turns them on.")
            tmux = await asyncio.create_subprocess_exec(
                "tmux", "split-window", "-dh", *legion, cwd=session.cwd, stderr=asyncio.subprocess.PIPE
            )
            _, complaint = await tmux.communicate()
            if tmux.returncode:
                raise Refusal("TMUX", f"tmux could not open a pane: {complaint.decode(errors='replace')}")
        except (Refusal, OSError) as error:
            self.say(getattr(error, "message", str(error)), error=True)
        else:
            self.action_close()
