"""As much of HTTP as a proxy must read and write."""

import asyncio
import re
from asyncio import StreamReader, StreamWriter

from legion_core.workspace.network import addresses, streams

_HOP_HEADERS = ("connection", "keep-alive", "proxy-connection", "proxy-authorization", "upgrade", "host")


class Failure(Exception):
    """A request that the gate answers itself."""

    def __init__(self, status: int, message: str) -> None:
        # Of a failed CONNECT, clients show the status line at most, so it holds the message too.
        body = f"{message}\n"
        head = [f"HTTP/1.1 {status} {message}", "Content-Type: text/plain", f"Content-Length: {len(body)}"]
        self.response = encode([*head, "Connection: close"]) + body.encode("latin-1", "replace")


class Request:
    """The head of a request to a proxy: a CONNECT, or plain HTTP with a whole URL."""

    def __init__(self, head: bytes) -> None:
        """Raises ValueError for whatever the next server might read differently."""
        first, *self._headers = head.decode("latin-1").split("\r\n")[:-2]
        line = re.fullmatch(r"([A-Z-]+) (?i:(http://))?([^\s/?#]+)([^\x00- ]*) (HTTP/1\.[01])", first)
        if not line or bool(line[2]) == (line[1] == "CONNECT"):
            raise ValueError("it is neither a CONNECT nor for an http:// URL")
        if not all(re.fullmatch(r"[!-9;-~]+:[^\r\n\0]*", header) for header in self._headers):
            raise ValueError("a header is malformed")
        self.method = line[1]
        self.scheme = "http" if line[2] else "https"
        self.target = addresses.parse_address(line[3])
        if self.method == "CONNECT" and (line[4] or self.target.port is None):
            raise ValueError("CONNECT takes host:port")
        self._authority = line[3].rpartition("@")[2]
        self._path = line[4] if line[4].startswith("/") else f"/{line[4]}"
        self._version = line[5]
        framing = [header for header in self._headers if _name(header) in ("content-length", "transfer-encoding")]
        body = re.fullmatch(r"(?ai)content-length:\s*(\d+)\s*|(transfer-encoding:\s*chunked)\s*|", "\0".join(framing))
        if not body:
            raise ValueError("the length of its body is unclear")
        self._length = int(body[1] or 0)
        self._chunked = bool(body[2])

    @classmethod
    async def read(cls, reader: StreamReader) -> "Request":
        try:
            return cls(await reader.readuntil(b"\r\n\r\n"))
        except asyncio.LimitOverrunError:
            raise Failure(431, "The request's headers are too large for Legion's proxy.") from None
        except ValueError as error:
            raise Failure(400, f"Legion's proxy can't pass this request on: {error}.") from None

    async def send(self, client: StreamReader, server: StreamWriter, proxy_login: list[str] | None) -> None:
        """Pass on this request and not a byte more: the user's proxy would take a second one to any host."""
        url = self._path if proxy_login is None else f"http://{self.target}{self._path}"
        head = [f"{self.method} {url} {self._version}", f"Host: {self._authority}", *_closing(self._headers)]
        server.write(encode([*head, *(proxy_login or ())]))
        await streams.copy_exactly(client, server, self._length)
        if self._chunked:
            while size := await _chunk_size(client):
                server.write(b"%x\r\n" % size)
                await streams.copy_exactly(client, server, size)
                await client.readexactly(2)
                server.write(b"\r\n")
            server.write(b"0\r\n\r\n")
        await streams.discard(client)
        server.write_eof()


async def _chunk_size(reader: StreamReader) -> int:
    size = re.match(rb"[0-9a-fA-F]+", await reader.readuntil(b"\r\n"))
    if not size:
        raise EOFError
    return int(size[0], 16)


async def relay_response(server: streams.Stream, client: StreamWriter) -> None:
    """Pass a response on, telling the client that its next request needs a new connection."""
    head = await server[0].readuntil(b"\r\n\r\n")
    while status_of(head) // 100 == 1:
        client.write(head)
        await client.drain()
        head = await server[0].readuntil(b"\r\n\r\n")
    first, *headers = head.decode("latin-1").split("\r\n")[:-2]
    pace = streams.Pace(server, client)
    await streams.copy(server[0], client, pace.hear_server, first=encode([first, *_closing(headers)]))


def status_of(head: bytes) -> int:
    status = re.match(rb"HTTP/\S+ (\d{3})", head)
    if not status:
        raise OSError("its answer was not HTTP")
    return int(status[1])


def _name(header: str) -> str:
    return header.partition(":")[0].lower()


def _closing(headers: list[str]) -> list[str]:
    return [*(header for header in headers if _name(header) not in _HOP_HEADERS), "Connection: close"]


def encode(lines: list[str]) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1", "replace")
