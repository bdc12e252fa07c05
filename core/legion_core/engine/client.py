"""The client's end of the socket. It imports nothing of the engine."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count
from typing import Self, cast

import msgspec

from legion_core.engine.frames import LONGEST_ASK, LONGEST_TOLD, OPENED, Ask, Reply, answer_type, encoded
from legion_core.ledger.sessions import Folder
from legion_core.protocol.commands import Command, Ping, R
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Event
from legion_core.system import installation
from legion_core.system.sockets import at_path

PATIENCE = 15  # seconds for an engine that holds the lock to listen, or to finish exiting
FROZEN_SECONDS = 8
FROZEN = "The engine does not answer. `legion pause` ends it, and `legion -c` then goes on from where it was."


def _gone() -> Refusal:
    why = "Legion was updated, so its" if installation.is_replaced() else "The"
    return Refusal("ENGINE_GONE", f"{why} engine has ended. `legion -c` opens the session again.")


class Client:
    """A connection to an engine, which matches answers to commands and passes events on."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self.started_pid: int | None = None  # over a pair of sockets, the system names their maker as the peer
        self._ids = count(OPENED + 1)
        self._greeting: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()
        self._asked = {OPENED: self._greeting}
        self._arrived: list[Event] = []
        self._news = asyncio.Event()
        self._listening = asyncio.create_task(self._listen())

    @classmethod
    async def over(cls, sock: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=sock, limit=LONGEST_TOLD))

    @classmethod
    async def connect(cls, folder: Folder) -> Self | None:
        """None if the session has no engine."""
        for _ in range(PATIENCE * 20):
            if folder.engine_pid is None:
                return None
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return await cls.over(at_path(folder.socket, socket.socket.connect))
            await asyncio.sleep(0.05)
        raise Refusal("ENGINE_GONE", f"The engine (pid {folder.engine_pid}) does not answer. See {folder.log}.")

    async def opened(self) -> None:
        """For the client that started the engine: raises whatever kept the session from opening."""
        if (reply := await self._greeting) is None:
            raise _gone()
        reply.unwrap(None)

    async def send(self, command: Command[R]) -> R:
        if self._listening.done():
            raise _gone()
        id = next(self._ids)
        text = encoded(Ask(id, msgspec.Raw(msgspec.json.encode(command))))
        if len(text) > LONGEST_ASK:
            why = f"That is over the limit of {LONGEST_ASK >> 20} MB. Put it in a file, and name that."
            raise Refusal("TOO_LARGE", why)
        future = self._asked[id] = asyncio.get_running_loop().create_future()
        self._writer.write(text)
        if (reply := await future) is None:
            raise _gone()
        return cast(R, reply.unwrap(answer_type(command)))

    async def events(self) -> AsyncIterator[list[Event]]:
        while self._arrived or not self._listening.done():
            await self._news.wait()
            self._news.clear()
            events = self._arrived
            self._arrived = []
            if events:
                yield events

    async def is_frozen(self, seconds: float | None = None) -> bool:
        """Whether the engine leaves a trivial command unanswered for that long."""
        try:
            with suppress(Refusal):
                await asyncio.wait_for(self.send(Ping()), seconds or FROZEN_SECONDS)
        except TimeoutError:
            return True
        return False

    async def until_frozen(self) -> None:
        while not await self.is_frozen():
            await asyncio.sleep(1)

    async def refuse_if_frozen(self) -> None:
        if await self.is_frozen():
            raise Refusal("ENGINE_FROZEN", FROZEN)

    def kill_engine(self) -> None:
        """That loses nothing, and its warden ends what it had started."""
        from legion_core.system.owner import peer_pid

        if self._listening.done():
            return
        pid = self.started_pid or peer_pid(self._writer.get_extra_info("socket"))
        if pid and pid != os.getpid():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def close(self) -> None:
        self._writer.close()

    async def _listen(self) -> None:
        decode = msgspec.json.Decoder(list[Event] | Reply).decode
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError, msgspec.DecodeError):
                while True:
                    told = decode(await self._reader.readuntil(b"\n"))
                    if isinstance(told, list):
                        self._arrived += told
                        self._news.set()
                    elif (future := self._asked.pop(told.id, None)) and not future.done():
                        future.set_result(told)
        finally:
            self._writer.close()
            self._news.set()
            for future in self._asked.values():
                if not future.done():
                    future.set_result(None)
