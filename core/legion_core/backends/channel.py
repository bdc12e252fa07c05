"""Calls from the engine to a process that runs an agent's tools, whether it was forked here or runs on a cluster.

Each frame is MessagePack, after its length. Calls run side by side, stream output, and can be cancelled.
"""

import asyncio
import itertools
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from legion_core.protocol.errors import Refusal
from legion_core.system.spawn import GRACE

LARGEST = 64 << 20  # bytes in a request or an answer

OnOutput = Callable[[str], None]


class Lost(Exception):
    """The other side has died, or the way to it has."""


class _Asked(Struct, tag="Asked"):
    number: int
    request: Raw


class _Cancel(Struct, tag="Cancel"):
    number: int


class _Leave(Struct, tag="Leave"):
    force: bool


class _Output(Struct, tag="Output"):
    number: int
    text: str


class _Answer(Struct, tag="Answer"):
    number: int
    value: Raw


class _Refused(Struct, tag="Refused"):
    number: int
    code: str
    message: str


Frame = _Asked | _Cancel | _Leave  # what a callee is sent


def _packed(value: object) -> Raw:
    try:
        data = msgspec.msgpack.encode(value)
    except (UnicodeEncodeError, OverflowError) as error:
        raise Refusal("INVALID_PARAMS", str(error)) from None
    if len(data) > LARGEST:
        raise Refusal("TOO_LARGE", f"A call and its result are each limited to {LARGEST >> 20} MB.")
    return Raw(data)


def _send(writer: asyncio.StreamWriter, frame: Struct) -> None:
    data = msgspec.msgpack.encode(frame)
    if not writer.is_closing():
        writer.write(len(data).to_bytes(4) + data)


async def _frames(reader: asyncio.StreamReader, shape: Any) -> AsyncIterator[Any]:
    """Ends when the other side has gone, or says what cannot be understood."""
    with suppress(asyncio.IncompleteReadError, ConnectionError, msgspec.DecodeError, UnicodeDecodeError):
        while (size := int.from_bytes(await reader.readexactly(4))) <= LARGEST + 1024:
            yield msgspec.msgpack.decode(await reader.readexactly(size), type=shape)


class Caller:
    """The engine's end. All that comes back is outside data. `name` is the other side's, for errors."""

    def __init__(self, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._name = name
        self._writer = writer
        self._numbers = itertools.count()
        self._asked: dict[int, tuple[asyncio.Future[_Answer | _Refused | None], OnOutput | None]] = {}
        self.listening = asyncio.create_task(self._listen(reader))

    @property
    def gone(self) -> bool:
        return self.listening.done()

    async def ask(self, request: Struct, shape: Any = None, on_output: OnOutput | None = None) -> Any:
        """The answer, checked against `shape`. Raises the other side's Refusal, or Lost."""
        reply = None if self.gone else await self._exchange(request, on_output)
        if reply is None:
            raise Lost(f"{self._name} was lost")
        if isinstance(reply, _Refused):
            raise Refusal(reply.code, f"On {self._name}: {reply.message}")
        try:
            return msgspec.msgpack.decode(reply.value, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            self.hang_up()
            await asyncio.wait([self.listening])
            raise Lost(f"{self._name} gave an answer that makes no sense ({error})") from None

    def tell(self, request: Struct) -> None:
        """As `ask`, where the answer does not matter."""
        _send(self._writer, _Asked(next(self._numbers), _packed(request)))

    def dismiss(self, *, force: bool = False) -> None:
        """`listening` ends once the other side has ended its calls."""
        _send(self._writer, _Leave(force))

    def hang_up(self) -> None:
        if not self._writer.is_closing():
            self._writer.transport.abort()

    async def _exchange(self, request: Struct, on_output: OnOutput | None) -> _Answer | _Refused | None:
        number = next(self._numbers)
        _send(self._writer, _Asked(number, _packed(request)))
        reply: asyncio.Future[_Answer | _Refused | None] = asyncio.get_running_loop().create_future()
        self._asked[number] = reply, on_output
        try:
            return await asyncio.shield(reply)
        except asyncio.CancelledError:
            _send(self._writer, _Cancel(number))
            await asyncio.wait([reply], timeout=2 * GRACE)
            raise
        finally:
            del self._asked[number]

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            async for news in _frames(reader, _Output | _Answer | _Refused):
                reply, on_output = self._asked.get(news.number, (None, None))
                if isinstance(news, _Output):
                    if on_output:
                        on_output(news.text)
                elif reply and not reply.done():
                    reply.set_result(news)
        finally:
            self.hang_up()
            for reply, _ in self._asked.values():
                if not reply.done():
                    reply.set_result(None)


class Callee:
    """The other end. `handle` is given each request, which is a `shape`, and returns its answer."""

    def __init__(self, shape: Any, handle: Callable[[Any, OnOutput], Awaitable[object]]) -> None:
        self._decoder = msgspec.msgpack.Decoder(shape)
        self._handle = handle
        self._running: dict[int, asyncio.Task[None]] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        """Until the engine has gone or dismisses it. True if that is to be by force."""
        async for frame in _frames(reader, Frame):
            match frame:
                case _Asked(number):
                    self._running[number] = asyncio.create_task(self._answer(frame, writer))
                    await asyncio.sleep(0)  # a task that is cancelled before its first step would never answer
                case _Cancel(number) if number in self._running:
                    self._running[number].cancel()
                case _Leave(force):
                    return force
        return False

    async def end_calls(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def _answer(self, asked: _Asked, writer: asyncio.StreamWriter) -> None:
        number = asked.number
        news: _Answer | _Refused = _Refused(number, "STOPPED", "It was stopped.")
        try:
            request = self._decoder.decode(asked.request)
            value = await self._handle(request, lambda text: _send(writer, _Output(number, text)))
            news = _Answer(number, _packed(value))
        except Refusal as refusal:
            news = _Refused(number, refusal.code, refusal.message.encode(errors="replace").decode())
        except Exception as error:
            traceback.print_exc()
            news = _Refused(number, "IO_ERROR" if isinstance(error, OSError) else "TOOL_FAILED", ascii(error))
        finally:
            del self._running[number]
            _send(writer, news)
