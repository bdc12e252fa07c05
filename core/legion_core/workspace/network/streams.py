"""Moves bytes between two connections."""

import asyncio
from asyncio import StreamReader, StreamWriter
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

BUFFER = 256 << 10  # also the limit on a request's headers
WAIT_SECONDS = 60
# uvloop raises RuntimeError for a write to a connection that has just gone.
BROKEN = (OSError, EOFError, RuntimeError, asyncio.LimitOverrunError)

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


async def copy(reader: StreamReader, writer: StreamWriter, first: bytes = b"") -> None:
    writer.transport.set_write_buffer_limits(0)  # so that nothing read is still unsent if the other side breaks off
    writer.write(first)
    while data := await reader.read(BUFFER):
        writer.write(data)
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
