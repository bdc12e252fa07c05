"""`legion replay`: the same screens, fed by a recording, with a bar to pause, speed up and seek."""

import os

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult

from legion_core.protocol.options import Options
from legion_tui.app import LegionApp, show
from legion_tui.home.screen import HomeScreen
from legion_tui.render.lines import Hints, Line, key_hints, space, styled, width_of
from legion_tui.replay.player import READ_ONLY, Player, Reviews
from legion_tui.replay.timeline import Timeline
from legion_tui.state.agents import stopwatch
from legion_tui.widgets.canvas import Canvas
from legion_tui.widgets.page import Page

_KEYS = [(", .", "seek"), ("- +", "speed"), ("0-9", "jump")]
_LEAVING = ("ctrl+q", "/quit", "/detach")
_CHANGING = ("/new", "/resume", "/model", "/thinking", "/teams-settings")  # they act without asking the engine


class ReplayBar(Canvas):
    DEFAULT_CSS = "ReplayBar { dock: bottom; height: 1; }"

    def __init__(self, player: Player) -> None:
        super().__init__()
        self._player = player
        self._track = range(0)

    def draw(self, width: int, height: int) -> list[Line]:
        palette = self.palette
        player = self._player
        length = player.end - player.start
        played = player.position - player.start
        glyph, verb = ("▶", "pause") if player.playing else ("■", "again") if played >= length else ("‖", "play")
        whole = stopwatch(length)
        left = [Segment(f" {glyph} replay ", palette.title), Segment(f"{player.speed:g}× ".ljust(5), palette.muted)]
        left.append(Segment(f"{stopwatch(played):>{len(whole)}} ", palette.text))
        keys = key_hints(palette, [*_KEYS, ("space", verb.ljust(5))], width * 9 // 20)
        right = [Segment(f" {whole}  ", palette.faint), *keys, space(1)]
        self._track = range(width_of(left), width - width_of(right))
        done = round(max(0, len(self._track) - 1) * player.progress)
        ahead = len(self._track) - done - 1
        track = [Segment("━" * done + "●", palette.accent), Segment("─" * ahead, palette.border)]
        return [styled(left + track + right, palette.surface)]

    def on_click(self, event: events.Click) -> None:
        if event.x in self._track:
            self._player.jump(self._track.index(event.x) / max(1, len(self._track) - 1))


class ReplayHome(HomeScreen):
    def invitation(self) -> str:
        return "This is a replay. Type / for its screens"

    def hints(self) -> Hints:
        keys = [("f2", "legion"), ("ctrl+r", "review"), ("ctrl+o", "unfold"), ("ctrl+q", "quit")]
        return super().hints() if self.prompt.completion else keys

    def action_escape(self) -> None:
        self.transcript.to_end()

    def action_cancel(self) -> None:
        self.app.exit(0)


class ReplayApp(LegionApp):
    """The app on a Player instead of an engine."""

    HOME = ReplayHome

    def __init__(self, player: Player) -> None:
        # Since it is not interactive, the screens offer nothing that would act on an agent.
        options = Options(cwd=os.getcwd(), keep=False, interactive=False)
        super().__init__(options, player, lambda _: player, now=lambda: player.position)
        self.player = player

    def alert(self) -> bool:
        """Nothing in a recording needs the user."""
        return False

    def follow(self, name: str, argument: str = "") -> bool:
        if name in _LEAVING:
            self.exit(0)
        elif name in _CHANGING:
            self.say(READ_ONLY, error=True)
        else:
            return super().follow(name, argument)
        return True

    def docked(self) -> ComposeResult:
        yield ReplayBar(self.player)

    def changed(self) -> None:
        super().changed()
        for bar in self.screen.query(ReplayBar) if self.screen_stack else ():
            bar.redraw()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded and not self._typing() and self._steer(event):
            self.changed()
        else:
            await super().on_event(event)

    def _typing(self) -> bool:
        page = self.screen
        busy = not isinstance(page, Page) or page.is_modal or page.has_keys
        return bool(busy or (page is self.home and self.home.prompt.draft.text))

    def _steer(self, event: events.Key) -> bool:
        player = self.player
        key = event.character or ""
        if key == " ":
            player.toggle()
        elif key in ("-", "+", "="):
            player.change_speed(-1 if key == "-" else 1)
        elif key in (",", "."):
            player.skip(-1 if key == "," else 1)
        elif key.isascii() and key.isdigit():
            player.jump(int(key) / 9)
        else:
            return False
        return True


def run(timeline: Timeline, reviews: Reviews | None = None) -> int:
    """Plays time-ordered events until the user leaves. `reviews` is given a merge request's id. Raises Refusal."""
    return show(ReplayApp(Player(timeline, reviews)))
