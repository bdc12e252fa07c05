"""The app: it puts the parts together, hands each key to the page that shows, and paces the redraws."""

import asyncio
import gc
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar, cast

from textual import events
from textual.app import App
from textual.binding import Binding
from textual.timer import Timer
from textual.widget import AwaitMount

from legion_core.protocol.commands import Watch
from legion_core.protocol.errors import Refusal
from legion_core.protocol.fold import View
from legion_core.protocol.options import Options
from legion_core.protocol.records import Node
from legion_core.system import installation
from legion_tui.home.screen import HomeScreen
from legion_tui.lifecycle import Lifecycle
from legion_tui.render.palette import Palette
from legion_tui.render.text import uncoloured
from legion_tui.render.theme import PLAIN, load_theme, saved_theme
from legion_tui.routes import KEYS, Routes
from legion_tui.state.connection import EngineConnection, Opener
from legion_tui.state.status import is_at_work
from legion_tui.widgets.host import Host
from legion_tui.widgets.keys import Keystroke, name_of, typed_by
from legion_tui.widgets.page import Page
from legion_tui.widgets.terminal import Terminal

if TYPE_CHECKING:
    from legion_tui.widgets.line_input import LineInput

FRAME = 0.1  # the fewest seconds between two redraws that events cause
LULL = 0.5  # seconds without a key
LONG_RUN = 20_000  # replies. Past that they are added up as they come, so that the chart opens at once.
_POINTING = (events.MouseDown, events.MouseScrollUp, events.MouseScrollDown)


class LegionApp(Host):
    """A stack of pages over the home screen, all drawn from one view of one session."""

    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False  # a transcript does its own selecting
    AUTO_FOCUS = None
    BINDINGS = [Binding(key, f"follow('{key}')", priority=key == "ctrl+q") for key in KEYS]
    HOME: ClassVar[type[HomeScreen]] = HomeScreen

    def __init__(
        self,
        options: Options,
        opener: Opener,
        opener_for: Callable[[Options], Opener],
        prompt: str | None = None,
        agent: str | None = None,
        now: Callable[[], float] = time.time,
    ) -> None:
        """`opener` reaches the first session, and `opener_for` any later one."""
        self._colourless = bool(os.environ.get("NO_COLOR"))
        super().__init__(driver_class=Terminal, ansi_color=self._colourless or None)
        self.drop_extras()
        self.options = options
        self.now = now
        self.view = View()
        self.checks = {}
        self.marks = {}
        self.connection = EngineConnection(opener)
        self.home = self.HOME()
        self.lifecycle = Lifecycle(self, self.home, opener_for, agent)
        self._routes = Routes(self, self.home, self.lifecycle)
        self._prompt = prompt
        self._typed_at = self._drawn_at = self._due = 0.0
        self._timer: Timer | None = None
        self.use_theme(saved_theme())

    def get_default_screen(self) -> Page:
        return self.home

    def on_mount(self) -> None:
        self.lifecycle.connect(self.connection)
        if self._prompt:
            self.home.submit(self._prompt)
        if not self.is_headless:
            self.set_timer(LULL, self._load_dialogs)

    def _load_dialogs(self) -> None:
        """They are too slow to load before the first frame, or once one is asked for. So it is done between keys."""
        if time.monotonic() - self._typed_at < LULL:
            self.set_timer(LULL, self._load_dialogs)
            return
        from legion_tui.dialogs.pickers import ModelPicker

        self.learn_styles(*ModelPicker("", [], str).every_part())

    def on_unmount(self) -> None:
        self.lifecycle.leaving = True
        self.connection.close()

    def is_explained(self) -> bool:
        if not installation.is_replaced():
            return False
        self.lifecycle.leave_for_update()
        return True

    def use_theme(self, name: str) -> None:
        theme = load_theme(name)
        name = name.lower()
        theme = load_theme(PLAIN) if self._colourless else theme
        if self.is_running and (name, theme) == (self.theme, self.palette.theme):
            return
        self.palette = Palette(theme, self._roles)
        self.register_theme(self.palette.for_textual(name))
        self.set_reactive(App.theme, name)
        if not self.is_running:
            self.adopt_theme()
            return
        self.mutate_reactive(App.theme)  # even under the same name, since its file may have been edited
        for page in self.screen_stack:
            if isinstance(page, Page):
                page.view_changed()
                page.refresh()

    def _roles(self) -> list[str]:
        return [node.role for node in list(self.view.nodes.values())]  # copied at once, since a thread may be asking

    def changed(self) -> None:
        wait = self._drawn_at + FRAME - time.monotonic()
        if wait <= 0 or self.is_headless:
            self._draw()
        else:
            self._draw_in(wait)

    def _draw_in(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        if not self._timer or due < self._due - 0.01:
            if self._timer:
                self._timer.stop()
            self._timer = self.set_timer(seconds, self._draw)
            self._due = due

    def _draw(self) -> None:
        if self._timer:
            self._timer.stop()
        self._timer = None
        self._drawn_at = time.monotonic()
        if self.lifecycle.leaving or not self.screen_stack:
            return
        top = self.screen
        if top.is_modal and (behind := self.page):
            behind.view_changed()
        if isinstance(top, Page):
            top.view_changed()
        if len(self.view.spent) > LONG_RUN:
            from legion_tui.tree.chart_tally import tally_of

            tally_of(self.view, self.now()).count(self.view.nodes)
        self._drawn_at += 4 * (time.monotonic() - self._drawn_at)  # a slow frame leaves time for keys
        self.update_watch()
        if self.alert():
            self._draw_in(0.25)
        elif self.connection.up and is_at_work(self.view):
            self._draw_in(1)

    def alert(self) -> bool:
        """Whether something still waits for the user to stop typing."""
        return self.lifecycle.alerts.update(self._typed_at)

    def update_watch(self) -> None:
        wanted = {page.watched for page in self.screen_stack if isinstance(page, Page)}
        if wanted != self.connection.watched and self.connection.up and not self.lifecycle.leaving:
            self.connection.watched = wanted
            for key in self.view.conversations.keys() - wanted:
                del self.view.conversations[key]
            self.do(Watch(sorted(wanted)))

    def refused(self, refusal: Refusal, words: str = "") -> None:
        if words:
            self.home.prompt.remember(words)
            self.say(f"{refusal.message} ↑ on the home screen brings back what you wrote.", error=True)
        elif refusal.code != "ENGINE_GONE":  # which has a dialog of its own
            self.say(refusal.message, error=True)

    @property
    def page(self) -> Page | None:
        """The one that shows, under any dialogs."""
        pages = (page for page in reversed(self.screen_stack) if isinstance(page, Page) and not page.is_modal)
        return next(pages, None)

    def say(self, text: str, error: bool = False) -> None:
        if page := self.page:
            page.say(text, error)

    def report(self, text: str) -> None:
        self.home.said = None
        self.home.note(text)
        self.home.show_keys()
        if self.page is not self.home:
            self.say(text)

    def open_overlay(self, node: int) -> None:
        self._routes.open_overlay(node)

    def open_diff(self, node: Node) -> None:
        self._routes.open_diff(node.key, node.id)

    def follow(self, name: str, argument: str = "") -> bool:
        return self._routes.follow(name, argument)

    def type_message(self, event: events.Key | events.Paste) -> None:
        self.home.prompt.take_key(event)

    def action_follow(self, name: str) -> None:
        self.follow(name)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, Keystroke) and not event.is_forwarded:
            await self._take(event)
        elif not isinstance(event, events.AppBlur):  # which would take the keys from a line that is being typed
            if isinstance(event, _POINTING) and not event.is_forwarded and self.page:
                self.page.unconfirm()
            await super().on_event(event)

    async def _take(self, event: Keystroke) -> None:
        """Keys are taken here, in order, and not through a widget's queue, where `y` could overtake `x`."""
        key = name_of(event)
        if isinstance(event, events.Paste):
            event.text = uncoloured(event.text).replace("\r", "\n").replace("\0", "")
        elif key.rpartition("+")[2].startswith(("left_", "right_")) and not event.character:
            return  # shift or ctrl alone, which some terminals report
        page = self.screen
        opening = [part for part in (page, *page.children) if not part.is_mounted]
        if opening and (page is not self.home or page.is_mounted):  # the home screen takes keys before its first frame
            await AwaitMount(page, opening)  # the key was typed ahead, and is for them
        self._typed_at = 0 if key in ("enter", "escape") or page.is_modal else time.monotonic()
        if self.lifecycle.leaving or not isinstance(page, Page) or (key != "ctrl+q" and page.intercept(event)):
            return
        if page.focused and (text := typed_by(event)):
            cast("LineInput", page.focused).type_text(text)
        else:
            await self.run_binding(key)
        if page.is_active:
            page.after_key()


def _refuse_import() -> None:
    raise RuntimeError("Legion was installed anew")  # which `LegionApp.is_explained` hears of


def show(app: LegionApp) -> int:
    """Returns the exit code once the terminal is restored. Raises Refusal if the engine could not be reached."""

    lifecycle = app.lifecycle

    def signalled(number: int) -> None:
        was_for_another_program = number == signal.SIGINT and time.monotonic() - app.handed_back_at < 1
        if not was_for_another_program:
            app.call_later(lifecycle.pause_and_quit, 128 + number)

    async def main() -> int | None:
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # a hang-up ends this process, and the engine works on
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signalled, number)
        return await app.run_async()

    gc.freeze()  # what was imported is here to stay, and walking it would delay keys
    gc.set_threshold(20_000)
    gc.enable()
    with installation.guarded(_refuse_import):
        code = asyncio.run(main())
    if app.failure:
        raise app.failure
    with suppress(OSError):
        print(lifecycle.farewell, end="\n" if lifecycle.farewell else "")
    if lifecycle.way_on is not None and app.options.keep and app.options.interactive:
        _offer_new_version(lifecycle.way_on)
    return code or app.return_code or 0


def _offer_new_version(arguments: list[str]) -> None:
    """It asks, since the installer may not have finished."""
    with suppress(EOFError, KeyboardInterrupt, OSError):
        input("Press enter to go on now, or ctrl+c to stay paused. ")
        os.execv(sys.executable, [sys.executable, "-P", "-m", "legion_tui.cli", *arguments])
    print()
