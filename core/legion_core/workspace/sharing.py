"""The view whose servers the user's browser reaches, and which reaches the user's."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from legion_core.workspace.mounted import MountedView
from legion_core.workspace.network.loopback import SharedLoopback
from legion_core.workspace.network.users_proxy import local_proxy_ports


class SharingView(MountedView):
    """Its network is its own, but its loopback and the user's look like one."""

    look_seconds = 0.2  # a server is there by the time that the user has read its address
    shares_loopback = True
    _loopback: SharedLoopback | None = None

    def _forwarded_ports(self) -> list[int]:
        return []

    async def _confine(self) -> None:
        await super()._confine()
        if self.gate:
            # The user's own proxy would be a way round the gate.
            proxies = local_proxy_ports(os.environ)
            self.gate.allows_port = lambda port: port not in proxies
            make_socket = partial(self._namespaces.make_socket, self.machine.fork)
            self._loopback = SharedLoopback(make_socket, self.gate, {self.gate_port, *proxies})
            self._stack.push_async_callback(self._loopback.close)

    async def _catch_up(self) -> None:
        await super()._catch_up()
        await self._share_ports()

    @asynccontextmanager
    async def command(self) -> AsyncIterator[list[str]]:
        async with super().command() as walls:
            yield walls
        if self._has_processes() or self._offers_servers():  # or it has neither started a server nor ended one
            await self._share_ports()

    async def _share_ports(self) -> None:
        if self._loopback:
            with suppress(OSError):  # its namespaces have gone, as the next command will find
                await self._loopback.update()
            if not self._loopback.offers_servers:
                self._namespaces.rest()

    def _is_idle(self) -> bool:
        return super()._is_idle() and not self._offers_servers()

    def _offers_servers(self) -> bool:
        return self._loopback is not None and self._loopback.offers_servers
