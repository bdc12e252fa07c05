"""What every client with no screen needs: the session as its events tell it, and a way to wait on that."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from legion_core.protocol.commands import Command, ListSlashes, R, RootState, ShowRoot
from legion_core.protocol.events import Event
from legion_core.protocol.fold import View
from legion_core.protocol.records import ROOT, Node, Question, Session
from legion_core.protocol.slash import Slash


class Sender(Protocol):
    async def __call__(self, command: Command[R]) -> R: ...


class Follower:
    """Keeps a view of one session. A subclass passes the events on in its own terms, in `tell`."""

    def __init__(self, send: Sender) -> None:
        self.send = send
        self.view = View()
        self._news = asyncio.Event()

    @property
    def session(self) -> Session:
        assert self.view.session
        return self.view.session

    @property
    def root(self) -> Node:
        return self.view.nodes[ROOT]

    def hear(self, events: list[Event]) -> None:
        for event in events:
            self.view.apply(event)
        self.tell(events)
        self._news.set()
        self._news = asyncio.Event()

    def tell(self, events: list[Event]) -> None:
        """The view already shows what they did."""

    async def until(self, condition: Callable[[RootState], object]) -> RootState:
        """Looks again after each event."""
        while True:
            news = self._news
            if condition(state := await self.send(ShowRoot())):
                return state
            await news.wait()

    async def slashes(self) -> list[Slash]:
        """Less those that only the app has. Of two with one name, the first is the one that runs."""
        offered: dict[str, Slash] = {}
        for slash in await self.send(ListSlashes()):
            if slash.source != "app":
                offered.setdefault(slash.name, slash)
        return list(offered.values())

    def name_of(self, question: Question) -> str:
        """With the session in it, so that a late answer cannot consent to something else."""
        return f"{self.session.key}-question-{question.key}"
