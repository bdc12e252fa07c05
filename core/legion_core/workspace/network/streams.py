"""Moves bytes between two connections."""

import asyncio
import os
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, cast

from legion_core.system.beat import until_beat

BUFFER = 256 << 10  # also the limit on a request's headers
WAIT_SECONDS = 60
# uvloop raises RuntimeError for a write to a connection that has just gone.
BROKEN = (OSError, EOFError, RuntimeError, asyncio.LimitOverrunError)
_SMALL = 16 << 10  # bytes
_TRICKLE = 2  # small pieces in a row
_SHORTEST_REST = 0.002
_LONGEST_REST = 0.125

Stream = tuple[StreamReader, StreamWriter]


async def connect(addresses: list[str], port: int) -> Stream:
    errors = []
    for address in addresses:
        try:
            async with asyncio.timeout(WAIT_SECONDS / len(addresses)):
                return await asyncio.open_connection(address, port, limit=BUFFER)
        except OSError as error:
            errors.append(error)
    raise errors[0]


async def exchange(server: Stream, upload: Coroutine[Any, Any, None], download: Coroutine[Any, Any, None]) -> None:
    """Run both directions to their ends, and close `server`."""
    uploading = asyncio.create_task(upload)
    downloading = asyncio.create_task(download)
    try:
        await asyncio.gather(uploading, downloading)
        server[1].close()
        await server[1].wait_closed()
    finally:
        uploading.cancel()
        downloading.cancel()
        drop(server[1])


def drop(writer: StreamWriter) -> None:
    with suppress(*BROKEN):
        writer.transport.abort()


class Pace:
    """Lets a reply that trickles, as a model's does, gather between reads: waking for each token is most of the cost.

    A rest is a tenth of the time since the client last spoke, and ends when it speaks again.
    """

    def __init__(self, server: Stream, client: StreamWriter) -> None:
        self._reader = server[0]
        self._server = cast(asyncio.ReadTransport, server[1].transport)
        self._client = client.transport
        self._loop = asyncio.get_running_loop()
        self._descriptor = -1
        self._pieces = 0  # small ones in a row
        self._began = time.monotonic()
        self._resting: asyncio.TimerHandle | None = None

    def hear_server(self, size: int) -> None:
        self._pieces = self._pieces + 1 if size < _SMALL else 0
        if self._pieces > _TRICKLE and not self._server.is_closing():  # after a small read, the reader holds nothing
            self._descriptor = self._server.get_extra_info("socket").fileno()
            self._server.pause_reading()
            self._rest()

    def hear_client(self, size: int) -> None:
        self._pieces = 0
        self._began = time.monotonic()
        self._wake()

    def _rest(self) -> None:
        seconds = max((time.monotonic() - self._began) / 10, _SHORTEST_REST)
        if seconds > _LONGEST_REST / 2:  # which is the mean wait for a beat
            seconds = until_beat(_LONGEST_REST)
        self._resting = self._loop.call_later(seconds, self._pass_on)

    def _pass_on(self) -> None:
        """Straight from the socket, at half the cost of the way through the reader."""
        data = b""
        if not (self._server.is_closing() or self._client.is_closing() or self._client.get_write_buffer_size()):
            try:
                if data := os.read(self._descriptor, _SMALL):
                    self._client.write(data)
            except BlockingIOError:
                pass
            except OSError as error:
                self._reader.set_exception(error)
        if 0 < len(data) < _SMALL:
            self._rest()
        else:
            self._wake()

    def _wake(self) -> None:
        if self._resting and not self._server.is_closing():
            self._resting.cancel()
            self._server.resume_reading()
        self._resting = None


async def join(client: Stream, server: Stream, first: bytes = b"") -> None:
    """Passes on all that each says, to the end. The client is sent `first` before it."""
    pace = Pace(server, client[1])
    upload = copy(client[0], server[1], pace.hear_client)
    download = copy(server[0], client[1], pace.hear_server, first)
    await exchange(server, upload, download)


async def copy(reader: StreamReader, writer: StreamWriter, on_read: Callable[[int], None], first: bytes = b"") -> None:
    writer.transport.set_write_buffer_limits(0)  # so that nothing read is still unsent if the other side breaks off
    writer.write(first)
    while data := await reader.read(BUFFER):
        writer.write(data)
        on_read(len(data))
        await writer.drain()
    writer.write_eof()


async def copy_exactly(reader: StreamReader, writer: StreamWriter, size: int) -> None:
    while size:
        data = await reader.read(min(size, BUFFER))
        if not data:
            raise EOFError
        size -= len(data)
        writer.write(data)
        await writer.drain()


async def discard(reader: StreamReader) -> None:
    while await reader.read(BUFFER):
        pass
