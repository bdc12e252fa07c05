"""The app's end of one connection. A command that is sent before the engine is up waits for it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

from legion_core.protocol.commands import Attach, Command, R, Watch
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Event
from legion_core.protocol.fold import Connection
from legion_core.protocol.options import Options
from legion_core.protocol.records import ROOT

PULSE_SECONDS = 2.5


class Opener(Protocol):
    """Where a connection comes from: an engine that is starting, a replay, or a test."""

    @property
    def hint(self) -> str | None: ...

    def connect(self) -> Awaitable[Connection]: ...


class EngineConnection:
    """A connection that may not be up yet, or any more, and the conversations that it is sent."""

    def __init__(self, opener: Opener, hint: str | None = None) -> None:
        self.hint = hint  # about another session; without one, the opener is asked
        self.opener = opener
        self.options: Options | None = None  # the app's from then on, if they are others
        self.arrived: Callable[[], object] | None = None  # called once the session shows
        self.watched = {ROOT}
        self.is_frozen = False
        self._connection: Connection | None = None
        self._settled = asyncio.Event()

    @property
    def up(self) -> bool:
        return self._connection is not None

    async def open(self) -> AsyncIterator[list[Event]]:
        """Raises Refusal."""
        try:
            self._connection = await self.opener.connect()
            await self._connection.send(Attach())
            await self._connection.send(Watch([ROOT]))
        finally:
            self._settled.set()
        return self._connection.events()

    async def send(self, command: Command[R]) -> R:
        await self._settled.wait()
        if not self._connection:
            raise Refusal("ENGINE_GONE", "The engine is not running.")
        return await self._connection.send(command)

    async def mind_pulse(self, changed: Callable[[], object]) -> None:
        """Keeps `is_frozen` true to an engine in another process, until the connection closes."""
        await asyncio.sleep(PULSE_SECONDS)
        from legion_core.engine.client import Client

        while isinstance(client := self._connection, Client):
            if await client.is_frozen(2 * PULSE_SECONDS) != self.is_frozen:
                self.is_frozen = not self.is_frozen
                changed()
            if not self.is_frozen:  # or it would be taken for frozen a while after it has woken
                await asyncio.sleep(PULSE_SECONDS)

    def kill_engine(self) -> None:
        from legion_core.engine.client import Client

        if isinstance(self._connection, Client):
            self._connection.kill_engine()

    def close(self) -> None:
        self.is_frozen = False
        connection = self._connection
        self._connection = None
        self._settled.set()
        if connection:
            connection.close()
