"""The engine's end of its talk with one process on one host."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from legion_core.backends.channel import Caller, Lost
from legion_core.cluster import wire
from legion_core.cluster.connection import Host
from legion_core.git.bundles import BadBundle
from legion_core.protocol.errors import Refusal

T = TypeVar("T")

LEAVE_SECONDS = 8
LARGEST_BUNDLE = 1 << 30  # that comes back


class HostChannel(Caller):
    """Makes calls to a host, and carries files to and from it."""

    def __init__(self, host: Host, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        super().__init__(host.name, reader, writer)
        self.host = host

    async def upload(self, path: Path) -> None:
        with path.open("rb") as file:
            while data := await asyncio.to_thread(file.read, wire.CHUNK):
                await self.ask(wire.Put(file.tell() - len(data), data))

    async def download(self, path: Path, size: int) -> None:
        if size > LARGEST_BUNDLE:
            raise Refusal("CHECKPOINT_REFUSED", "The changes are over 1 GB. Delete or ignore what is not source.")
        with path.open("wb") as file:
            while file.tell() < size:
                if not (data := await self.ask(wire.Get(file.tell()), bytes)):
                    raise BadBundle("it is cut short.")
                await asyncio.to_thread(file.write, data)

    async def close(self, *, force: bool = False) -> None:
        """Returns once the host has ended all that it started, or has had time enough to."""
        self.dismiss(force=force)
        try:
            await asyncio.wait([self.listening], timeout=LEAVE_SECONDS)
        finally:
            self.hang_up()


class HostLeftovers:
    """What commands have left running on a host. All of it ends with the channel."""

    def __init__(self, channel: HostChannel) -> None:
        self._channel = channel

    async def is_running(self, name: str) -> bool:
        return name.startswith("command-") and await self._ask(wire.IsRunning(name), False)

    async def ended(self, name: str) -> None:
        with suppress(Lost, Refusal):
            await self._channel.ask(wire.AwaitEnd(name))

    async def read(self, log: str, most: int) -> str:
        return (await self._ask(wire.ReadLog(log, most), ""))[-most:]

    async def stop(self, name: str) -> bool:
        return await self._ask(wire.Stop(name), True)

    async def _ask(self, request: wire.Request, if_lost: T) -> T:
        try:
            answer: T = await self._channel.ask(request, type(if_lost))
        except Lost:
            return if_lost
        return answer
