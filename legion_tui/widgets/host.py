"""All that a screen or a widget may ask of the app that shows it."""

from asyncio import Future
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from textual import events
from textual.app import ComposeResult

from legion_core.protocol.commands import Command, ListSlashes, R
from legion_core.protocol.describe import find_node
from legion_core.protocol.errors import Refusal
from legion_core.protocol.fold import View
from legion_core.protocol.options import Options
from legion_core.protocol.records import Node, NodeName
from legion_core.protocol.slash import SLASHES, Slash
from legion_tui.render.palette import Palette
from legion_tui.state.connection import EngineConnection
from legion_tui.widgets.internals import TextualApp


class Host(TextualApp):
    """The type of `self.app` in every screen: something to draw from, an engine to ask, and a user to tell.

    It names no screen, so none can reach another except by its route. `LegionApp` supplies the rest.
    """

    view: View
    palette: Palette
    options: Options
    now: Callable[[], float]  # the clock of every screen
    connection: EngineConnection
    put_off: set[int]  # the questions that the user will answer later
    checks: dict[str, Future[bool]]  # by an MR's branch: whether the user's change to it will have passed
    marks: dict[str, set[int]]  # by an MR's commit: the rows of its patch whose drop is being checked
    handed_back_at = 0.0  # when another program last gave up the terminal
    is_visiting = False  # it has been to another project than the one that it was started in
    slashes: Sequence[Slash] = SLASHES

    async def send(self, command: Command[R]) -> R:
        """Waits for the engine if need be. Raises Refusal."""
        return await self.connection.send(command)

    def do(self, command: Command[R], then: Callable[[R], object] | None = None, words: str = "") -> None:
        """Sends in the background. The page that shows says the answer, unless `then` takes it; or the refusal."""

        async def ask() -> None:
            try:
                answer = await self.send(command)
            except Refusal as refusal:
                self.refused(refusal, words)
                return
            if then:
                then(answer)
            elif answer and isinstance(answer, str):
                self.say(answer)

        self.spawn(ask)

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        """Runs in the background for as long as the app does, whichever page closes meanwhile."""
        self.run_worker(cast(Any, work), description="work")  # the default is its repr, which may hold a whole patch

    def learn_slashes(self) -> None:
        def learn(slashes: Sequence[Slash]) -> None:
            self.slashes = slashes or self.slashes

        self.do(ListSlashes(), learn)

    @contextmanager
    def saying_refusals(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.say(refusal.message, error=True)

    def open_agent(self, name: NodeName) -> None:
        with self.saying_refusals():
            self.open_overlay(find_node(self.view.nodes.values(), name).key)

    def open_overlay(self, node: int) -> None:
        """Shows one agent's live transcript. Esc returns to the present page."""
        raise NotImplementedError

    def open_diff(self, node: Node) -> None:
        raise NotImplementedError

    def follow(self, name: str, argument: str = "") -> bool:
        """Opens whatever a slash command such as `/mr` leads to. Whether it has a route."""
        raise NotImplementedError

    def say(self, text: str, error: bool = False) -> None:
        """Shows an outcome on the page that shows, until the next key."""
        raise NotImplementedError

    def report(self, text: str) -> None:
        """Says an outcome that must outlast the page, so it goes into the root's transcript too."""
        raise NotImplementedError

    def refused(self, refusal: Refusal, words: str = "") -> None:
        """Says why, and keeps any words that the user had typed for it."""
        raise NotImplementedError

    def type_message(self, event: events.Key | events.Paste) -> None:
        """Passes a key on to the message that is being written on the home screen."""
        raise NotImplementedError

    def use_theme(self, name: str) -> None:
        """Shows a theme, without saving it. Raises BadSetup."""
        raise NotImplementedError

    def changed(self) -> None:
        """Has the page that shows draw itself again, soon."""
        raise NotImplementedError

    def update_watch(self) -> None:
        """Subscribes to the conversations of the open pages, and no others."""
        raise NotImplementedError

    def docked(self) -> ComposeResult:
        """What every page but a dialog has at its foot."""
        return ()
