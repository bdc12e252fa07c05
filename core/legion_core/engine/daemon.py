"""The engine in the background. It is given a socket to the app that started it, and a session folder."""

import asyncio
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from legion_core.engine.frames import OPENED, Reply, encoded, refusing
from legion_core.engine.runtime import run
from legion_core.ledger.sessions import Folder
from legion_core.protocol.errors import Refusal
from legion_core.protocol.options import Options


async def serve(first: socket.socket, folder: Folder, options: Options) -> int:
    from legion_core.engine.engine import open_engine

    try:
        async with open_engine(folder, options) as engine:
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, engine.end, "user")
            with suppress(BrokenPipeError):
                first.sendall(encoded(Reply(OPENED)))
            await engine.server.adopt(first)
            await engine.start()
            await engine.until_abandoned()
    except Refusal as refusal:
        with suppress(OSError):
            first.sendall(refusing(OPENED, refusal))
        return refusal.exit_code
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, lambda number, frame: None)  # not SIG_IGN, which every command would inherit
    told = msgspec.json.decode(sys.stdin.buffer.read(), type=Options)
    sys.exit(run(serve(socket.socket(fileno=int(sys.argv[1])), Folder(Path(sys.argv[2])), told)))
