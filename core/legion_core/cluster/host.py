"""The process that serves one agent on a host. Its standard input is a socket, which an actor joins to the engine.

When that closes, for whatever reason, it ends all that it started and deletes the agent's folder. Its arguments are
the paths of Ray's own files, which no command may see.
"""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from legion_core.backends.channel import Callee, OnOutput
from legion_core.cluster import places, wire
from legion_core.cluster.checkout import HostCheckout
from legion_core.system.owner import Owner


class Server:
    """Answers the engine's requests for one checkout, and removes it when they end."""

    def __init__(self, hidden: list[str]) -> None:
        self._hidden = hidden
        self._owner = Owner()
        self._callee = Callee(wire.Request, self._handle)
        self._checkout: HostCheckout | None = None
        self._folder: Path | None = None

    async def serve(self, sock: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=sock)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, writer.transport.abort)
        self._owner.start_warden()
        force = False
        try:
            force = await self._callee.serve(reader, writer)
        finally:
            await self._leave(writer, force)

    async def _handle(self, request: wire.Request, on_output: OnOutput) -> object:
        if isinstance(request, wire.Open):
            self._folder, _ = await places.claim(request.place)  # its lock lasts as long as this process
            self._checkout = await HostCheckout.open(request, self._owner, self._folder, self._hidden)
            return None
        assert self._checkout
        return await self._checkout.handle(request, on_output)

    async def _leave(self, writer: asyncio.StreamWriter, force: bool) -> None:
        await asyncio.gather(self._callee.end_calls(), self._owner.sweep(force=force), return_exceptions=True)
        if self._checkout:
            await self._checkout.close(force=force)
        await self._owner.close()
        gone = None
        with suppress(OSError):
            gone = self._folder and places.vacate(self._folder)
        writer.close()  # which tells the engine that nothing runs here any more
        if gone:
            await asyncio.to_thread(places.delete, gone)


def main(hidden: list[str]) -> None:
    # Ray kills an actor's children with it. A grandchild is left the time to end its own.
    if os.fork():
        os._exit(0)
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    sock = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    asyncio.run(Server(hidden).serve(sock))


if __name__ == "__main__":
    main(sys.argv[1:])
