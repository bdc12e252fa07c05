"""What a screen needs of its engine. The socket client and a replay both provide it."""

from collections.abc import AsyncIterator
from typing import Protocol

from legion_core.protocol.commands import Command, R
from legion_core.protocol.events import Event


class Connection(Protocol):
    async def send(self, command: Command[R]) -> R:
        """Raises Refusal; its code is ENGINE_GONE once the connection has ended."""

    def events(self) -> AsyncIterator[list[Event]]:
        """Events in order, as many at a time as have arrived, until the connection ends."""

    def close(self) -> None: ...
