"""Posts a request over HTTP, and hands the events of its response to a reader."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any

import msgspec
import pycurl

from legion_core.llm.exchange import BodyGone, Exchange, Route
from legion_core.llm.failures import Failure, from_response, from_stray
from legion_core.llm.reply import Reply
from legion_core.llm.request import Outgoing

MAX_EVENT = 32 << 20
MAX_STREAM = 256 << 20
_MAX_STRAY = 64 << 10
_MAX_ERROR = 64 << 10
_MAX_JSON = 8 << 20
_MAX_IDLE = 1000  # connections kept for use again; libcurl's own limit shrinks whenever few requests are in flight
_LINGER = 0.5  # after its last event, how long a response may take to end, so that its connection can be used again


class Splitter:
    """An incremental parser of one stream, which refuses an endless one."""

    def __init__(self) -> None:
        self.stray = b""  # lines that belong to no event: some servers put an error there
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._since_event = 0
        self._total = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        self._total += len(chunk)
        self._since_event += len(chunk)
        if self._since_event > MAX_EVENT or self._total > MAX_STREAM:
            why = f"the reply passed {MAX_EVENT >> 20} MB in one event, or {MAX_STREAM >> 20} in all"
            raise Failure("refused", why)
        cut = chunk.rfind(b"\n") + 1
        if not cut:
            self._unfinished.append(chunk)
            return []
        lines = b"".join([*self._unfinished, chunk[:cut]]).removeprefix(BOM_UTF8).splitlines()
        self._unfinished = [chunk[cut:]]
        events = []
        data = self._data
        for line in lines:
            if not line:
                if event := b"\n".join(data).strip():
                    events.append(event)
                data.clear()
            elif line.startswith(b"data:"):
                data.append(line[5:])
            elif not line.startswith((b"event:", b":", b"id:", b"retry:")) and len(self.stray) < _MAX_STRAY:
                self.stray += line[:_MAX_STRAY] + b"\n"
        if events:
            self._since_event = len(chunk) - cut
        return events

    def flush(self) -> list[bytes]:
        """At the end of the stream: a last event that no blank line followed."""
        return self.feed(b"\n\n")


class Transport:
    """A pool of HTTP connections."""

    def __init__(self) -> None:
        self._pool: pycurl.AsyncCurlMulti | None = None
        self._routes: dict[str, Route] = {}

    async def stream(self, compose: Callable[[], Awaitable[Outgoing]], reply: Reply, stall: float) -> None:
        """The request is not kept once it is sent. It is composed again if its connection turns out to have closed."""
        try:
            await _stream(self._send("POST", await compose(), keeps_body=False), reply, stall)
        except BodyGone:
            await _stream(self._send("POST", await compose()), reply, stall)

    async def json(self, method: str, outgoing: Outgoing, seconds: float) -> Any:
        """One small exchange. None for an answer that is not JSON."""
        try:
            with closing(self._send(method, outgoing)) as response:
                async with asyncio.timeout(seconds):
                    await response.until_answered()
                    body = await _head(response, _MAX_JSON)
        except TimeoutError:
            raise _silence(seconds) from None
        if response.status >= 300:
            raise from_response(response.status, response.headers, body)
        try:
            return msgspec.json.decode(body)
        except (ValueError, RecursionError):
            return None

    def open(self) -> pycurl.AsyncCurlMulti:
        if self._pool is None:
            self._pool = pycurl.AsyncCurlMulti()
            self._pool.setopt(pycurl.M_MAXCONNECTS, _MAX_IDLE)
        return self._pool

    async def close(self) -> None:
        pool = self._pool
        self._pool = None
        if pool:
            await pool.aclose()

    def _send(self, method: str, outgoing: Outgoing, *, keeps_body: bool = True) -> Exchange:
        url = outgoing.url
        try:
            if url not in self._routes:
                self._routes[url] = Route(url)
            return Exchange(self.open(), self._routes[url], method, outgoing, keeps_body=keeps_body)
        except ValueError as error:
            raise Failure("refused", f"cannot send a request to {url}: {error}") from None


async def _stream(response: Exchange, reply: Reply, stall: float) -> None:
    try:
        with closing(response):
            async with asyncio.timeout(stall) as deadline:
                await response.until_answered()
                reply.answered(response.headers)
                if response.status >= 300:
                    raise from_response(response.status, response.headers, await _head(response, _MAX_ERROR))
                await _read(response, reply, deadline, stall)
    except TimeoutError:
        if not reply.ended:
            raise _silence(stall) from None


async def _read(response: Exchange, reply: Reply, deadline: asyncio.Timeout, stall: float) -> None:
    splitter = Splitter()
    clock = asyncio.get_running_loop().time
    renewed = 0.0
    while chunk := await response.read():
        reply.take_all(splitter.feed(chunk))
        if reply.ended:
            deadline.reschedule(clock() + _LINGER)
            with suppress(Failure):
                while await response.read():
                    pass
            return
        if (now := clock()) - renewed > stall / 20:  # a new timer for each chunk would cost as much as reading it
            renewed = now
            deadline.reschedule(now + stall * 1.05)
    try:
        reply.take_all(splitter.flush())
    except Failure as failure:
        if failure.kind != "useless":  # else it was cut in the middle of an event
            raise
    if splitter.stray and not reply.stop and (not reply.blocks or b'"error"' in splitter.stray):
        raise from_stray(splitter.stray)


async def _head(response: Exchange, most: int) -> bytes:
    body = bytearray()
    with suppress(Failure):  # the status says enough
        while len(body) < most and (chunk := await response.read()):
            body += chunk
    return bytes(body[:most])


def _silence(seconds: float) -> Failure:
    return Failure("transient", f"the provider sent nothing for {seconds:g} s")
