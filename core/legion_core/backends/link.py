"""What the engine and a forked child say to each other: JSON, each message after its length."""

import asyncio
import marshal
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from legion_core.protocol.messages import ToolCall
from legion_core.protocol.tools import ToolResult
from legion_core.tools.toolbox import Workspace


class Begin(Struct, tag=True):
    workspace: bytes  # see `pack`


class Run(Struct, tag=True):
    number: int
    call: ToolCall
    anywhere: bool


class Cancel(Struct, tag=True):
    number: int


class Ready(Struct, tag=True):
    pid: int


class Output(Struct, tag=True):
    number: int
    text: str


class Done(Struct, tag=True):
    number: int
    result: ToolResult


Frame = Begin | Run | Cancel | Ready | Output | Done
_decoder: msgspec.json.Decoder[Frame] = msgspec.json.Decoder(Frame)


def pack(workspace: Workspace) -> bytes:
    """Paths and the environment need not be valid Unicode, which msgspec's formats insist on."""
    return marshal.dumps(msgspec.to_builtins(workspace))


def unpack(data: bytes) -> Workspace:
    return msgspec.convert(marshal.loads(data), Workspace)


def send(writer: asyncio.StreamWriter, frame: Frame) -> None:
    data = msgspec.json.encode(frame)
    if not writer.is_closing():
        writer.write(len(data).to_bytes(4) + data)


async def frames(reader: asyncio.StreamReader) -> AsyncIterator[Frame]:
    """Ends when the other side has gone."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            size = int.from_bytes(await reader.readexactly(4))
            yield _decoder.decode(await reader.readexactly(size))
