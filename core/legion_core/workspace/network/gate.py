"""A workspace's only way to the network: an HTTP proxy that checks each host, and forwards of listed local ports."""

import asyncio
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress

from legion_core.config.files import why
from legion_core.workspace.network.addresses import (
    Address,
    any_own,
    is_listed,
    names_this_machine,
    parse_entry,
    resolve,
)
from legion_core.workspace.network.messages import Failure, Request, encode, relay_response
from legion_core.workspace.network.streams import (
    BROKEN,
    BUFFER,
    WAIT_SECONDS,
    Stream,
    connect,
    discard,
    drop,
    exchange,
    join,
)
from legion_core.workspace.network.users_proxy import Proxy, proxy_for, through

_MAX_CONNECTIONS = 512  # the engine's file descriptors serve every workspace
_LOOKUP_SECONDS = 2


class Gate:
    """One workspace's proxy. `env` is the user's own, and `ask` decides on each host that `allowed` lacks."""

    def __init__(self, allowed: Iterable[str], env: Mapping[str, str], ask: Callable[[str], Awaitable[bool]]) -> None:
        self._allowed = {address for address in map(parse_entry, allowed) if address}
        self.allows_port: Callable[[int], bool] = lambda port: False  # of this machine, besides those listed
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

    async def forward(self, listener: socket.socket, reach: Callable[[], Awaitable[Stream]]) -> asyncio.Server:
        """Start piping each connection to one that `reach` makes. The gate owns `listener` from now on."""

        async def pipe(client: Stream) -> None:
            await join(client, await reach())

        return await self._listen(listener, pipe)

    def stop(self, server: asyncio.Server) -> None:
        """The connections that it has accepted go on."""
        server.close()
        self._servers.remove(server)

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

    async def _listen(self, listener: socket.socket, handle: Callable[[Stream], Awaitable[None]]) -> asyncio.Server:
        async def attend(reader: StreamReader, writer: StreamWriter) -> None:
            with suppress(*BROKEN):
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
            connection.add_done_callback(lambda _: drop(writer))

        server = await asyncio.start_server(
            accept, sock=listener, limit=BUFFER, backlog=_MAX_CONNECTIONS, start_serving=False
        )
        self._servers.append(server)
        await server.start_serving()
        return server

    async def _proxy(self, client: Stream) -> None:
        reader, writer = client
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                request = await Request.read(reader)
            server, proxy = await self._open(request)
        except Failure as failure:
            writer.write(failure.response)
            writer.write_eof()
            async with asyncio.timeout(WAIT_SECONDS):
                await discard(reader)  # closing on an unread upload would reset the connection, and lose the answer
            return
        if request.method == "CONNECT":
            await join(client, server, first=encode(["HTTP/1.1 200 Connection established"]))
        else:
            upload = request.send(reader, server[1], proxy.login if proxy else None)
            await exchange(server, upload, relay_response(server, writer))

    async def _open(self, request: Request) -> tuple[Stream, Proxy | None]:
        """A connection for a request, if it is allowed, and the proxy that it goes through."""
        target = request.target
        port = target.port or 80
        # No name is looked up before it is allowed: a DNS query carries data out as well as a request does.
        local = await asyncio.to_thread(names_this_machine, target.host)
        if local:
            self._check_local(port)
        else:
            await self._check(target.host, port)
        proxy = None if local else proxy_for(self._env, request.scheme, target.host, port)
        try:
            addresses = await self._look_up(target.host, optional=proxy is not None)
            if await asyncio.to_thread(any_own, addresses):
                self._check_local(port)
                proxy = None
            if proxy is None:
                return await connect(addresses, port), None  # to the very addresses that were checked
            return await through(proxy, request), proxy
        except BROKEN as error:
            via = f" through your proxy {proxy.address}" if proxy else ""
            raise Failure(502, f"Legion could not reach {target}{via}: {why(error) or 'no answer'}") from None

    def _check_local(self, port: int) -> None:
        if Address("localhost", port) not in self._allowed and not self.allows_port(port):
            raise self._refuse(f"localhost:{port}")

    async def _check(self, host: str, port: int) -> None:
        if is_listed(self._allowed, host, port):
            return
        self._asking.append(host)
        try:
            if not await self._ask(host):
                raise self._refuse(host)
        finally:
            self._asking.remove(host)

    def _refuse(self, entry: str) -> Failure:
        if entry not in self._refused:
            self._refused.append(entry)
        return Failure(403, f"Legion's sandbox blocked {entry}. The user can allow it by adding it to sandboxNetwork.")

    async def _look_up(self, host: str, optional: bool) -> list[str]:
        """Behind a proxy the lookup is `optional`: there it often fails, or hangs."""
        if not optional:
            return await resolve(host)
        if host not in self._unresolved:
            try:
                return await asyncio.wait_for(resolve(host), _LOOKUP_SECONDS)
            except OSError:
                self._unresolved.add(host)
        return []
