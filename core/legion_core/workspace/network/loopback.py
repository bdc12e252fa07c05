"""Makes a sandbox's loopback and the user's look like one, while the sandbox reaches no other host but by the gate."""

import asyncio
import ipaddress
import socket
import struct
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import cache, partial

from legion_core.system.shared import Shared
from legion_core.workspace.network.addresses import LOOPBACK
from legion_core.workspace.network.gate import Gate
from legion_core.workspace.network.streams import BUFFER, Stream, connect

# Linux's sock_diag lists the listening sockets in 15 µs, where reading /proc/net/tcp takes 5 ms.
_SOCK_DIAG = 4
_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_LISTENING = 1 << 10
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBxxI48x")
_FAMILIES = dict(zip((socket.AF_INET, socket.AF_INET6), LOOPBACK, strict=True))

MakeSocket = Callable[[int, int, int], Awaitable[socket.socket]]  # of a family, a type and a protocol


async def _users_socket(family: int, kind: int, protocol: int) -> socket.socket:
    return socket.socket(family, kind, protocol)


class _Side:
    """One loopback, with the ports on which Legion stands in for the other's servers."""

    def __init__(self, make_socket: MakeSocket, gate: Gate) -> None:
        self._make_socket = make_socket
        self._gate = gate
        self._diagnosis: socket.socket | None = None
        self.stand_ins: dict[int, list[asyncio.Server]] = {}

    async def own_ports(self) -> set[int]:
        if self._diagnosis is None:
            self._diagnosis = await self._make_socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG)
        ports = {port for family in _FAMILIES for port in _listening(self._diagnosis, family)}
        return ports - self.stand_ins.keys()

    async def stand_in_for(self, ports: set[int], reach: Callable[[int], Awaitable[Stream]]) -> None:
        for port in self.stand_ins.keys() - ports:
            for server in self.stand_ins.pop(port):
                self._gate.stop(server)
        for port in ports - self.stand_ins.keys():
            if listeners := await self._listeners(port):
                servers = self.stand_ins[port] = []
                for listener in listeners:
                    servers.append(await self._gate.forward(listener, partial(reach, port)))

    async def _listeners(self, port: int) -> list[socket.socket]:
        listeners = []
        for family, address in _FAMILIES.items():
            with suppress(OSError):  # there is no IPv6, or the port is taken
                listener = await self._make_socket(family, socket.SOCK_STREAM, 0)
                try:
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    listener.bind((address, port))
                    listener.listen()
                except OSError:
                    listener.close()
                    raise
                listeners.append(listener)
        return listeners

    def close(self) -> None:
        if self._diagnosis:
            self._diagnosis.close()


class SharedLoopback:
    """Each TCP server on one side is offered on the other. `withheld` ports are left out, on both."""

    def __init__(self, sandbox_socket: MakeSocket, gate: Gate, withheld: Collection[int]) -> None:
        self._sandbox_socket = sandbox_socket
        self._withheld = withheld
        self._users = _Side(_users_socket, gate)
        self._sandbox = _Side(sandbox_socket, gate)
        self.update = Shared(self._update)

    @property
    def offers_servers(self) -> bool:
        """Of the sandbox's, to the user."""
        return bool(self._users.stand_ins)

    async def _update(self) -> None:
        users = (await self._users.own_ports()).difference(self._withheld)
        inside = (await self._sandbox.own_ports()).difference(self._withheld)
        await self._sandbox.stand_in_for(users - inside, partial(connect, LOOPBACK))
        await self._users.stand_in_for(inside - users, self._connect_inside)

    async def _connect_inside(self, port: int) -> Stream:
        for family, address in _FAMILIES.items():
            inside = await self._sandbox_socket(family, socket.SOCK_STREAM, 0)
            try:
                inside.setblocking(False)
                await asyncio.get_running_loop().sock_connect(inside, (address, port))
            except BaseException as error:
                inside.close()
                if isinstance(error, OSError):
                    continue
                raise
            return await asyncio.open_connection(sock=inside, limit=BUFFER)
        raise ConnectionRefusedError

    async def close(self) -> None:
        await self.update.cancel()
        self._users.close()
        self._sandbox.close()


def _listening(diagnosis: socket.socket, family: int) -> set[int]:
    """The TCP ports that `localhost` reaches. The kernel answers at once."""
    header = _HEADER.pack(_HEADER.size + _REQUEST.size, _BY_FAMILY, _DUMP_REQUEST, 0, 0)
    diagnosis.send(header + _REQUEST.pack(family, socket.IPPROTO_TCP, _LISTENING))
    ports: set[int] = set()
    data = b""
    while True:
        data = data or diagnosis.recv(1 << 16)
        length, kind, *_ = _HEADER.unpack_from(data)
        if kind != _BY_FAMILY:
            return ports
        port, packed = struct.unpack_from("!4xH2x16s", data, _HEADER.size)
        if _is_local(packed[:4] if family == socket.AF_INET else packed):
            ports.add(port)
        data = data[length:]


@cache
def _is_local(packed: bytes) -> bool:
    address = ipaddress.ip_address(packed)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_unspecified or str(address) in LOOPBACK
