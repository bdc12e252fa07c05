"""The warm process from which `rpc` children are forked, and what each of those then does.

Its standard input is one end of a socket pair. For each socket that it is sent there, it forks a child to serve it.
Nothing listens, so no other process can ask it for anything.
"""

import asyncio
import concurrent.futures.thread  # noqa: F401  (what is imported before the fork is shared by all the children)
import difflib  # noqa: F401
import encodings.utf_8_sig  # noqa: F401
import gc
import os
import signal
import socket
import traceback
from contextlib import suppress

from legion_core.backends.link import Callee, OnOutput
from legion_core.backends.orders import Begin, Run
from legion_core.tools.toolbox import Workspace, run_tool


def main() -> None:
    engine = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, lambda *_: _reap(os.WNOHANG))
    gc.freeze()  # or each child's first collection would copy every page that it shares
    while descriptors := socket.recv_fds(engine, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as link:
            try:
                child = os.fork() == 0
            except OSError:
                continue  # the engine sees the link close
            if child:
                engine.close()
                _be_child(link)
    _reap(0)


def _reap(options: int) -> None:
    """If the kernel reaped them, their CPU time would be missing from Legion's own."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _be_child(link: socket.socket) -> None:
    try:
        os.setsid()
        link.set_inheritable(False)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        asyncio.run(_serve(link))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


async def _serve(link: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=link)
    workspace: Workspace

    async def handle(order: Begin | Run, on_output: OnOutput) -> object:
        nonlocal workspace
        if isinstance(order, Begin):
            workspace = order.workspace()
            return os.getpid()
        return await run_tool(order.call, workspace, on_output, anywhere=order.anywhere)

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, writer.transport.abort)
    callee = Callee(Begin | Run, handle)
    await callee.serve(reader, writer)
    await callee.end_calls()


if __name__ == "__main__":
    main()
