"""The app: it connects to an engine, folds its events into the view, and tells the page that shows."""

import os
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

from textual import events
from textual.app import App

from legion_core.protocol.commands import Attach, Command, R, Watch
from legion_core.protocol.connection import Connection
from legion_core.protocol.errors import Refusal
from legion_core.protocol.fold import View
from legion_core.protocol.options import Options
from legion_core.protocol.records import ROOT
from legion_tui.palette import Palette
from legion_tui.routes import ROUTES, screen
from legion_tui.screens.page import Page
from legion_tui.theme import DEFAULT, PLAIN, load_theme


class Opener(Protocol):
    """Where a connection comes from: an engine that is starting, a replay, or a test."""

    hint: str | None

    def connect(self) -> Awaitable[Connection]: ...


class LegionApp(App[int], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self,
        options: Options,
        opening: Opener,
        prompt: str | None = None,
        agent: str | None = None,
        now: Callable[[], float] = time.time,
    ) -> None:
        """`now` is the clock of every screen. A subclass may add BINDINGS, as a replay does."""
        self._colourless = bool(os.environ.get("NO_COLOR"))
        super().__init__(ansi_color=self._colourless or None)
        self.options, self.opening, self.now = options, opening, now
        self.view = View()
        self.use_theme(DEFAULT)

    def use_theme(self, name: str) -> None:
        """Shows a theme, without saving it. Raises BadSetup."""
        self.palette = Palette(load_theme(PLAIN if self._colourless else name))
        self.register_theme(self.palette.for_textual(name))
        self.theme = name

    def get_default_screen(self) -> Page:
        return Page()

    def on_mount(self) -> None:
        self.run_worker(self._listen())

    async def _listen(self) -> None:
        self._connection = await self.opening.connect()
        await self.send(Attach())
        await self.send(Watch([ROOT]))
        async for batch in self._connection.events():
            for event in batch:
                self.view.apply(event)
            self.changed()

    def changed(self) -> None:
        """Has the page that shows draw itself again, soon."""
        if isinstance(self.screen, Page):
            self.screen.view_changed()

    async def send(self, command: Command[R]) -> R:
        """Waits for the engine if need be. Raises Refusal."""
        return await self._connection.send(command)

    def do(self, command: Command[R], then: Callable[[R], object] | None = None) -> None:
        """Sends in the background. The page that shows says the refusal; or the answer, unless `then` takes it."""

        async def ask() -> None:
            try:
                answer = await self.send(command)
            except Refusal as refusal:
                self.say(refusal.message, error=True)
                return
            if then:
                then(answer)
            elif answer and isinstance(answer, str):
                self.say(answer)

        self.run_worker(ask())

    def say(self, text: str, error: bool = False) -> None:
        if isinstance(self.screen, Page):
            self.screen.say(text, error)

    def open_overlay(self, node: int) -> None:
        """Shows one agent's live transcript. Esc returns to the present page."""
        screen("overlay.OverlayScreen", node)(self)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            if isinstance(self.screen, Page) and self.screen.intercept(event):
                return
            if isinstance(event, events.Key) and event.key in ROUTES:
                ROUTES[event.key](self)
                return
        await super().on_event(event)
