"""A workspace's only way to the network: an HTTP proxy that checks each host, and forwards of listed local ports."""

import asyncio
import ipaddress
import re
import socket
from asyncio import StreamReader, StreamWriter
from base64 import b64encode
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from legion_core.config.files import read_text, why
from legion_core.workspace.registries import pip_has_proxy

_BUFFER = 256 << 10  # also the limit on a request's headers
_MAX_CONNECTIONS = 512  # the engine's file descriptors serve every workspace
_WAIT_SECONDS = 60
_LOOKUP_SECONDS = 2
_LOOPBACK = ["127.0.0.1", "::1"]
_NAME = r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}"
_HOP_HEADERS = ("connection", "keep-alive", "proxy-connection", "proxy-authorization", "upgrade", "host")
# uvloop raises RuntimeError for a write to a connection that has just gone.
_BROKEN = (OSError, EOFError, RuntimeError, asyncio.LimitOverrunError)

_Stream = tuple[StreamReader, StreamWriter]


class Address(NamedTuple):
    """A host in its one spelling, in which all of loopback is `localhost`, and a port if one was given."""

    host: str
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


class _Proxy(NamedTuple):
    """The user's own proxy, and the header lines that log in to it."""

    address: Address
    login: list[str]


class _Failure(Exception):
    """A request that the gate answers itself."""

    def __init__(self, status: int, message: str) -> None:
        # Of a failed CONNECT, clients show the status line at most, so it holds the message too.
        body = f"{message}\n"
        head = [f"HTTP/1.1 {status} {message}", "Content-Type: text/plain", f"Content-Length: {len(body)}"]
        self.response = _encode([*head, "Connection: close"]) + body.encode("latin-1", "replace")


class Gate:
    """One workspace's proxy. `env` is the user's own, and `ask` decides on each host that `allowed` lacks."""

    def __init__(self, allowed: Iterable[str], env: Mapping[str, str], ask: Callable[[str], Awaitable[bool]]) -> None:
        self._allowed = {address for address in map(parse_entry, allowed) if address}
        self._env = env
        self._ask = ask
        self._refused: list[str] = []
        self._asking: list[str] = []
        self._unresolved: set[str] = set()
        self._servers: list[asyncio.Server] = []
        self._connections: set[asyncio.Task[None]] = set()

    async def serve(self, listener: socket.socket) -> None:
        """Start serving as an HTTP proxy. The gate owns `listener` from now on."""
        await self._listen(listener, self._proxy)

    async def forward(self, listener: socket.socket, port: int) -> None:
        """Start piping connections to the user's `localhost:port`. The gate owns `listener` from now on."""

        async def pipe(client: _Stream) -> None:
            server = await _connect(_LOOPBACK, port)
            await _exchange(server, _copy(client[0], server[1]), _copy(server[0], client[1]))

        await self._listen(listener, pipe)

    def take_refused(self) -> list[str]:
        """What was refused since the last call, each as the `sandboxNetwork` entry that would allow it."""
        refused = self._refused
        self._refused = []
        return refused

    def undecided(self) -> list[str]:
        """The hosts that wait for an answer. A question outlasts a client that gives up, to serve its next try."""
        return list(dict.fromkeys(self._asking))

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        self._servers.clear()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _listen(self, listener: socket.socket, handle: Callable[[_Stream], Awaitable[None]]) -> None:
        async def attend(reader: StreamReader, writer: StreamWriter) -> None:
            with suppress(*_BROKEN):
                await handle((reader, writer))
                writer.close()
                await writer.wait_closed()

        def accept(reader: StreamReader, writer: StreamWriter) -> None:
            if not self._servers or len(self._connections) >= _MAX_CONNECTIONS:
                writer.transport.abort()
                return
            connection = asyncio.create_task(attend(reader, writer))
            self._connections.add(connection)
            connection.add_done_callback(self._connections.discard)
            connection.add_done_callback(lambda _: _drop(writer))

        server = await asyncio.start_server(
            accept, sock=listener, limit=_BUFFER, backlog=_MAX_CONNECTIONS, start_serving=False
        )
        self._servers.append(server)
        await server.start_serving()

    async def _proxy(self, client: _Stream) -> None:
        reader, writer = client
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                request = await _Request.read(reader)
            server, proxy = await self._open(request)
        except _Failure as failure:
            writer.write(failure.response)
            writer.write_eof()
            async with asyncio.timeout(_WAIT_SECONDS):
                await _discard(reader)  # closing on an unread upload would reset the connection, and lose the answer
            return
        if request.method == "CONNECT":
            upload = _copy(reader, server[1])
            download = _copy(server[0], writer, first=_encode(["HTTP/1.1 200 Connection established"]))
        else:
            upload = request.send(reader, server[1], proxy)
            download = _relay_response(server[0], writer)
        await _exchange(server, upload, download)

    async def _open(self, request: "_Request") -> tuple[_Stream, _Proxy | None]:
        """A connection for a request, if it is allowed, and the proxy that it goes through."""
        target = request.target
        port = target.port or 80
        # No name is looked up before it is allowed: a DNS query carries data out as well as a request does.
        local = await asyncio.to_thread(_names_this_machine, target.host)
        if local:
            self._check_local(port)
        else:
            await self._check(target.host, port)
        proxy = None if local else _proxy_for(self._env, request.scheme, target.host, port)
        try:
            addresses = await self._look_up(target.host, optional=proxy is not None)
            if await asyncio.to_thread(_any_own, addresses):
                self._check_local(port)
                proxy = None
            if proxy is None:
                return await _connect(addresses, port), None  # to the very addresses that were checked
            return await _through(proxy, request), proxy
        except _BROKEN as error:
            through = f" through your proxy {proxy.address}" if proxy else ""
            raise _Failure(502, f"Legion could not reach {target}{through}: {why(error) or 'no answer'}") from None

    def _check_local(self, port: int) -> None:
        if Address("localhost", port) not in self._allowed:
            raise self._refuse(f"localhost:{port}")

    async def _check(self, host: str, port: int) -> None:
        for entry in self._allowed:
            matches = host.endswith(entry.host[1:]) if entry.host.startswith("*.") else host == entry.host
            if matches and entry.port in (None, port):
                return
        self._asking.append(host)
        try:
            if not await self._ask(host):
                raise self._refuse(host)
        finally:
            self._asking.remove(host)

    def _refuse(self, entry: str) -> _Failure:
        if entry not in self._refused:
            self._refused.append(entry)
        return _Failure(403, f"Legion's sandbox blocked {entry}. The user can allow it by adding it to sandboxNetwork.")

    async def _look_up(self, host: str, optional: bool) -> list[str]:
        """Behind a proxy the lookup is `optional`: there it often fails, or hangs."""
        if not optional:
            return await _resolve(host)
        if host not in self._unresolved:
            try:
                return await asyncio.wait_for(_resolve(host), _LOOKUP_SECONDS)
            except OSError:
                self._unresolved.add(host)
        return []


class _Request:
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
        self.target = _parse_address(line[3])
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
    async def read(cls, reader: StreamReader) -> "_Request":
        try:
            return cls(await reader.readuntil(b"\r\n\r\n"))
        except asyncio.LimitOverrunError:
            raise _Failure(431, "The request's headers are too large for Legion's proxy.") from None
        except ValueError as error:
            raise _Failure(400, f"Legion's proxy can't pass this request on: {error}.") from None

    async def send(self, client: StreamReader, server: StreamWriter, proxy: _Proxy | None) -> None:
        """Pass on this request and not a byte more: the user's proxy would take a second one to any host."""
        url = f"http://{self.target}{self._path}" if proxy else self._path
        head = [f"{self.method} {url} {self._version}", f"Host: {self._authority}", *_closing(self._headers)]
        server.write(_encode([*head, *proxy.login] if proxy else head))
        await _copy_exactly(client, server, self._length)
        if self._chunked:
            while size := await _chunk_size(client):
                server.write(b"%x\r\n" % size)
                await _copy_exactly(client, server, size)
                await client.readexactly(2)
                server.write(b"\r\n")
            server.write(b"0\r\n\r\n")
        await _discard(client)
        server.write_eof()


def parse_entry(written: str) -> Address | None:
    """An entry of `sandboxNetwork`, or None if it could match nothing."""
    url = re.match(r"(?:([\w+]+)://)?([^/?#]*)", written.strip().lower())
    assert url
    scheme, authority = url.groups()
    domain = re.sub(r"^\*?\.", "", authority)
    if domain.count(":") > 1 and "[" not in domain and "@" not in domain:
        domain = f"[{domain}]"
    try:
        host, port = _parse_address(domain)
    except ValueError:
        return None
    if host == "localhost":
        port = port or {"http": 80, "https": 443}.get(scheme)
        return Address(host, port) if port else None
    return Address(f"*.{host}" if authority.startswith(("*.", ".")) else host, port)


def local_ports(allowed: Iterable[str]) -> list[int]:
    """The ports of the user's loopback that `allowed` lists."""
    entries = filter(None, map(parse_entry, allowed))
    return sorted({port for host, port in entries if host == "localhost" and port})


def proxy_env(env: Mapping[str, str], port: int) -> dict[str, str]:
    """What to add to a workspace's variables, `env`, to send its tools to the gate for all but its own loopback."""
    url = f"http://127.0.0.1:{port}"
    direct = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"
    added = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy", "npm_config_proxy", "npm_config_https_proxy"), url)
    added |= dict.fromkeys(("no_proxy", "npm_config_noproxy"), direct)
    added |= {name.upper(): value for name, value in added.items()}
    added |= dict.fromkeys(("CARGO_HTTP_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), url)
    added["NODE_USE_ENV_PROXY"] = "1"  # for `fetch`, which Corepack downloads with
    if pip_has_proxy(env):  # only then, because with a proxy setting of its own pip ignores `no_proxy`
        added["PIP_PROXY"] = url

    count = env.get("GIT_CONFIG_COUNT", "")
    index = int(count) if count.isdecimal() else 0
    added["GIT_CONFIG_COUNT"] = str(index + 1)
    added[f"GIT_CONFIG_KEY_{index}"] = "http.proxy"
    added[f"GIT_CONFIG_VALUE_{index}"] = url

    java = [f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https")]
    java.append("-Dhttp.nonProxyHosts=localhost")  # Java adds the other spellings of loopback
    for name in ("GRADLE_OPTS", "MAVEN_OPTS"):
        own = re.sub(r"-Dhttps?\.proxy(User|Password)=\S*", "", env.get(name, ""))
        added[name] = " ".join([own, *java]).strip()
    added["MAVEN_OPTS"] += " -Daether.connector.http.useSystemProperties=true"  # or Maven 3.9 ignores the rest
    return added


# Hosts


def _parse_address(authority: str) -> Address:
    """Raises ValueError, with a message that quotes nothing of `authority`."""
    with suppress(ValueError):
        parts = urlsplit(f"//{authority}")
        host = (parts.hostname or "").removesuffix(".").encode("idna").decode()
        if ip := _as_ip(host):
            return Address("localhost" if ip.is_loopback or ip.is_unspecified else str(ip), parts.port)
        if len(host) <= 253 and re.fullmatch(_NAME, host):
            return Address("localhost" if host.endswith(".localhost") else host, parts.port)
    raise ValueError("its host or port is not valid")


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError, OSError):
        if ":" in host:
            ip = ipaddress.IPv6Address(host.partition("%")[0])
            return ip.ipv4_mapped or ip
        if re.fullmatch(r"[0-9a-fx.]+", host):
            return ipaddress.IPv4Address(socket.inet_aton(host))  # as resolvers do, it reads 127.1 and 0x7f000001
    return None


def _any_own(addresses: list[str]) -> bool:
    ips = [ip for ip in map(_as_ip, addresses) if ip]
    if not ips:
        return False
    import psutil

    own = {_as_ip(found.address) for interface in psutil.net_if_addrs().values() for found in interface}
    return any(ip.is_loopback or ip.is_unspecified or ip in own for ip in ips)


def _names_this_machine(host: str) -> bool:
    """As far as can be told without DNS."""
    if host in ("localhost", socket.gethostname().lower()):
        return True
    addresses = [host]
    with suppress(OSError, ValueError):
        rows = [line.partition("#")[0].split() for line in read_text("/etc/hosts").lower().split("\n") if host in line]
        addresses += [row[0] for row in rows if host in row[1:]]
    return _any_own(addresses)


async def _resolve(host: str) -> list[str]:
    if host == "localhost":
        return _LOOPBACK
    found = await asyncio.to_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    # IPv4 first: where IPv6 is broken it hangs, where IPv4 is missing it fails at once.
    return sorted((str(entry[4][0]) for entry in found), key=lambda address: ":" in address)


# The user's own proxy


def _proxy_for(env: Mapping[str, str], scheme: str, host: str, port: int) -> _Proxy | None:
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    name = next((name for name in names if env.get(name, "").strip()), None)
    exempt = env.get("no_proxy") or env.get("NO_PROXY") or ""
    if name is None or any(_exempts(entry, host, port) for entry in exempt.replace(",", " ").split()):
        return None
    written = re.fullmatch(r"(?s)(?:(\w+)://)?(?:(.*)@)?(.*?)/?", env[name].strip())
    assert written
    cure = 'Set it to an http:// proxy, or set sandboxNetwork to "open".'
    if written[1] and written[1].lower() != "http":
        raise _Failure(502, f"Legion's sandbox can't go through the {written[1]}:// proxy in {name}. {cure}")
    try:
        address = _parse_address(written[3])
    except ValueError:
        raise _Failure(502, f"Legion's sandbox can't read the proxy address in {name}. {cure}") from None
    if not written[2]:
        return _Proxy(address, [])
    login = written[2] if ":" in written[2] else f"{written[2]}:"
    return _Proxy(address, [f"Proxy-Authorization: Basic {b64encode(unquote_to_bytes(login)).decode()}"])


def _exempts(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY covers a host."""
    if ip := _as_ip(host):
        with suppress(ValueError):
            return ip in ipaddress.ip_network(entry, strict=False)
    exempt = parse_entry(entry)
    if exempt is None:
        return entry == "*"
    return f".{host}".endswith(f".{exempt.host.removeprefix('*.')}") and exempt.port in (None, port)


async def _through(proxy: _Proxy, request: _Request) -> _Stream:
    reader, writer = await _connect(await _resolve(proxy.address.host), proxy.address.port or 80)
    if request.method == "CONNECT":
        try:
            writer.write(_encode([f"CONNECT {request.target} HTTP/1.1", f"Host: {request.target}", *proxy.login]))
            status = _status(await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _WAIT_SECONDS))
            if status // 100 != 2:
                raise OSError("it refused the login" if status == 407 else f"it answered {status}")
        except BaseException:
            _drop(writer)
            raise
    return reader, writer


# Moving bytes


async def _connect(addresses: list[str], port: int) -> _Stream:
    errors = []
    for address in addresses:
        try:
            async with asyncio.timeout(_WAIT_SECONDS / len(addresses)):
                return await asyncio.open_connection(address, port, limit=_BUFFER)
        except OSError as error:
            errors.append(error)
    raise errors[0]


async def _exchange(server: _Stream, upload: Coroutine[Any, Any, None], download: Coroutine[Any, Any, None]) -> None:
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
        _drop(server[1])


def _drop(writer: StreamWriter) -> None:
    with suppress(*_BROKEN):
        writer.transport.abort()


async def _copy(reader: StreamReader, writer: StreamWriter, first: bytes = b"") -> None:
    writer.transport.set_write_buffer_limits(0)  # so that nothing read is still unsent if the other side breaks off
    writer.write(first)
    while data := await reader.read(_BUFFER):
        writer.write(data)
        await writer.drain()
    writer.write_eof()


async def _copy_exactly(reader: StreamReader, writer: StreamWriter, size: int) -> None:
    while size:
        data = await reader.read(min(size, _BUFFER))
        if not data:
            raise EOFError
        size -= len(data)
        writer.write(data)
        await writer.drain()


async def _discard(reader: StreamReader) -> None:
    while await reader.read(_BUFFER):
        pass


async def _chunk_size(reader: StreamReader) -> int:
    size = re.match(rb"[0-9a-fA-F]+", await reader.readuntil(b"\r\n"))
    if not size:
        raise EOFError
    return int(size[0], 16)


async def _relay_response(server: StreamReader, client: StreamWriter) -> None:
    """Pass a response on, telling the client that its next request needs a new connection."""
    head = await server.readuntil(b"\r\n\r\n")
    while _status(head) // 100 == 1:
        client.write(head)
        await client.drain()
        head = await server.readuntil(b"\r\n\r\n")
    first, *headers = head.decode("latin-1").split("\r\n")[:-2]
    await _copy(server, client, first=_encode([first, *_closing(headers)]))


def _status(head: bytes) -> int:
    status = re.match(rb"HTTP/\S+ (\d{3})", head)
    if not status:
        raise OSError("its answer was not HTTP")
    return int(status[1])


def _name(header: str) -> str:
    return header.partition(":")[0].lower()


def _closing(headers: list[str]) -> list[str]:
    return [*(header for header in headers if _name(header) not in _HOP_HEADERS), "Connection: close"]


def _encode(lines: list[str]) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1", "replace")
