"""The warm process from which children are forked, and what each of those then does.

Its standard input is one end of a socket pair. For each socket that it is sent there, it forks a child to serve it.
In the checkout's sandbox that child is the witness, which forks the tools processes in the same way.
Nothing listens, so no other process can ask it for anything.
"""

import sys

if __name__ == "__main__":  # asyncio does without. OpenSSL would slow this start, and every fork.
    sys.modules["ssl"] = None  # type: ignore[assignment]

import asyncio
import concurrent.futures.thread  # noqa: F401  (what is imported before the fork is shared by all the children)
import difflib  # noqa: F401
import encodings.utf_8_sig  # noqa: F401
import gc
import os
import shlex
import signal
import socket
import traceback
from contextlib import ExitStack, suppress

import msgspec
from msgspec.structs import replace

from legion_core.backends.channel import Callee, Frame, OnOutput
from legion_core.backends.orders import BEAR_WITNESS, MAKE_MOUNTS, Begin, Execute, Hold, HoldBackground, Host, Mask, Run
from legion_core.system import census, masking, packing, process
from legion_core.tools.bash import Bash
from legion_core.tools.toolbox import run_tool
from legion_core.workspace import linux, mounts, witness
from legion_core.workspace.entering import amend_mounts, bearing_witness, enter, enter_witnessed
from legion_core.workspace.scope import Scope, WitnessedSandbox

Order = Begin | Run | Execute | Host | Hold | HoldBackground | Mask


def main() -> None:
    engine = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, lambda *_: _reap(os.WNOHANG))
    if sys.platform == "linux":
        linux.adopt_orphans()  # a child that enters namespaces is the child of one that has left
    _warm_up()
    gc.freeze()  # or each child's first collection would copy every page that it shares
    while (received := socket.recv_fds(engine, 1, 3))[1]:
        descriptor, *pipes = received[1]
        with socket.socket(fileno=descriptor) as channel, ExitStack() as stack:
            for pipe in pipes:
                stack.callback(os.close, pipe)
            try:
                child = os.fork() == 0
            except OSError:
                continue  # the engine sees the channel close
            if child:
                engine.close()
                _be_child(received[0], channel, pipes)
    _reap(os.WNOHANG)


def _warm_up() -> None:
    """What every child would otherwise work out for itself: a third of the cost of a short-lived one."""
    for shape in (Order, Scope, mounts.Plan, Frame, Bash):
        msgspec.msgpack.Decoder(shape)
    process.bash()
    masking.StreamMask(["any-secret-will-do"]).feed(b"which compiles its patterns")
    asyncio.run(asyncio.sleep(0))


def _reap(options: int) -> None:
    """If the kernel reaped them, their CPU time would be missing from Legion's own."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _be_child(purpose: bytes, channel: socket.socket, pipes: list[int]) -> None:
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        first = _first_frame(channel)
        if first and purpose == MAKE_MOUNTS:
            _make_mounts(packing.unpack(first, mounts.Plan), channel)
        elif first and purpose == BEAR_WITNESS:
            _be_witness(packing.unpack(first, WitnessedSandbox), channel)
        elif first:
            _serve_tools(packing.unpack(first, Scope), channel, pipes)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _first_frame(channel: socket.socket) -> bytes:
    channel.set_inheritable(False)
    channel.setblocking(True)
    return channel.recv(int.from_bytes(channel.recv(4, socket.MSG_WAITALL)), socket.MSG_WAITALL)


def _make_mounts(plan: mounts.Plan, channel: socket.socket) -> None:
    """It then stays to be the sandbox's first tools process, which saves a fork."""
    joined = ExitStack()
    made, listeners = mounts.make(plan, joined)
    socket.send_fds(channel, [packing.pack(made)], [listener.fileno() for listener in listeners])
    for listener in listeners:
        listener.close()
    if made.error:
        return
    if plan.amending:
        joined.close()
        mounts.make_sockets(channel)
    elif descriptors := socket.recv_fds(channel, 1, 3)[1]:
        channel.close()
        channel = socket.socket(fileno=descriptors[0])
        if first := _first_frame(channel):
            _serve_tools(packing.unpack(first, Scope), channel, descriptors[1:], joined)


def _serve_tools(scope: Scope, channel: socket.socket, pipes: list[int], joined: ExitStack | None = None) -> None:
    pid = enter(scope, joined)  # before there is an event loop, which a fork would not survive
    asyncio.run(_serve(channel, scope, pid, pipes))


def _be_witness(sandbox: WitnessedSandbox, requests: socket.socket) -> None:
    with bearing_witness(sandbox, requests) as born:  # from here on, this is one of its children
        descriptor, *pipes = born.descriptors
        channel = socket.socket(fileno=descriptor)
        if not (first := _first_frame(channel)):
            return
        scope = packing.unpack(first, Scope)
        amend_mounts(scope)
    pid = enter_witnessed(scope, born.link)
    asyncio.run(_serve(channel, scope, pid, pipes))


async def _serve(channel: socket.socket, scope: Scope, pid: int, pipes: list[int]) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=channel)
    tags = {scope.shell.tag}

    async def handle(order: Order, on_output: OnOutput) -> object:
        match order:
            case Run(call, access, whose):
                theirs = scope.of(whose.tag, whose.cwd) if whose else scope
                tags.add(theirs.shell.tag)
                result = await run_tool(call, theirs, on_output, access=access)
                if scope.witness:
                    witness.settle()
                return result
            case HoldBackground(suspended):
                _hold_background(tags, suspended)
            case Mask(secrets):
                scope.shell.secrets |= secrets
            case Execute(command, seconds):
                return await process.run_shell(command, scope.shell, seconds)
            case Host(argv):
                source, sink = pipes
                command = f"exec {shlex.join(argv)} <&{source} >&{sink} {source}<&- {sink}>&-"
                shell = replace(scope.shell, program=None, prefix=None)
                return await process.run_shell(command, shell, None, on_output, (source, sink))
            case Hold(tag, clocks, processes):
                for child in [child for child, owner in process.running.items() if owner == tag]:
                    child.hold_clock(clocks)
                    child.suspend(processes)
        return pid

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, writer.transport.abort)
    callee = Callee(Order, handle)
    await callee.serve(reader, writer)
    await callee.end_calls()


def _hold_background(tags: set[str], suspended: bool) -> None:
    in_foreground = {child.pid for child in process.running}
    for other in census.everyone(0):
        if other.session not in in_foreground and not tags.isdisjoint(other.tags):
            census.send_signal(other, signal.SIGSTOP if suspended else signal.SIGCONT)


if __name__ == "__main__":
    main()
