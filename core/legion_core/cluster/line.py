"""The engine's end of its talk with one process on one host. All that comes back is outside data."""

import asyncio
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from legion_core.backends.link import Cancel, Output
from legion_core.cluster import wire
from legion_core.cluster.connection import Host, Lost
from legion_core.git.bundles import BadBundle
from legion_core.protocol.errors import Refusal
from legion_core.system.spawn import GRACE

LEAVE_SECONDS = 8
LARGEST_BUNDLE = 1 << 30  # that comes back

_Reply = asyncio.Future[wire.Answer | wire.Refused | None]


class Line:
    def __init__(self, host: Host, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.host, self._writer = host, writer
        self._numbers = itertools.count()
        self._asked: dict[int, tuple[_Reply, Callable[[str], None] | None]] = {}
        self._listening = asyncio.create_task(self._listen(reader))

    @property
    def gone(self) -> bool:
        return self._listening.done()

    async def ask(
        self, request: wire.Request, shape: Any = None, on_output: Callable[[str], None] | None = None
    ) -> Any:
        """The answer, checked against `shape`. Raises the host's Refusal, or Lost."""
        reply = None if self.gone else await self._exchange(request, on_output)
        if reply is None:
            raise Lost(f"{self.host.name} was lost")
        if isinstance(reply, wire.Refused):
            raise Refusal(reply.code, f"On {self.host.name}: {reply.message}")
        try:
            return msgspec.msgpack.decode(reply.value, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            await self.close(force=True)
            raise Lost(f"{self.host.name} gave an answer that makes no sense ({error})") from None

    async def _exchange(
        self, request: wire.Request, on_output: Callable[[str], None] | None
    ) -> wire.Answer | wire.Refused | None:
        number = next(self._numbers)
        try:
            wire.send(self._writer, wire.Asked(number, request))
        except (UnicodeEncodeError, OverflowError) as error:
            raise Refusal("INVALID_PARAMS", str(error)) from None
        reply: _Reply = asyncio.get_running_loop().create_future()
        self._asked[number] = reply, on_output
        try:
            return await asyncio.shield(reply)
        except asyncio.CancelledError:
            wire.send(self._writer, Cancel(number))
            await asyncio.wait([reply], timeout=2 * GRACE)
            raise
        finally:
            del self._asked[number]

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
        wire.send(self._writer, wire.Leave(force))
        try:
            await asyncio.wait([self._listening], timeout=LEAVE_SECONDS)
        finally:
            self._writer.transport.abort()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            async for news in wire.messages(reader, wire.ToEngine):
                reply, on_output = self._asked.get(news.number, (None, None))
                if isinstance(news, Output):
                    if on_output:
                        on_output(news.text)
                elif reply and not reply.done():
                    reply.set_result(news)
        finally:
            self._writer.close()
            for reply, _ in self._asked.values():
                if not reply.done():
                    reply.set_result(None)
