"""Runs the user's own shell or command in a workspace, and ends as that does. It is a program of its own, since
entering takes a fork.

At a terminal the command gets a new one, and bytes are relayed. So job control works inside the namespaces, and nothing
there can type into the user's real terminal.
"""

import os
import select
import signal
import sys
import termios
import tty
from contextlib import suppress

from msgspec import Struct

from legion_core.system import packing
from legion_core.workspace import linux
from legion_core.workspace.entering import enter
from legion_core.workspace.scope import Scope

PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP)  # it starts with these blocked


class Visit(Struct):
    scope: Scope
    argv: list[str]


def main() -> int:
    with open(int(sys.argv[1]), "rb") as orders:
        visit = packing.unpack(orders.read(), Visit)
    if sys.platform == "linux":
        linux.adopt_orphans()  # one that enters namespaces is the child of one that has left
    outer, inner = os.openpty() if os.isatty(0) and os.isatty(1) else (None, None)
    if inner is not None:
        termios.tcsetattr(inner, termios.TCSANOW, termios.tcgetattr(0))
        termios.tcsetwinsize(inner, termios.tcgetwinsize(0))
    told, telling = os.pipe()
    if not (child := os.fork()):
        _become(visit, inner, telling)
    os.close(telling)
    with open(told, "rb") as stream:
        pid = int(stream.read() or child)
    if pid != child:
        os.waitpid(child, 0)
    for number in PASSED_ON:
        signal.signal(number, lambda number, _: _pass_on(pid, number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
    status = os.waitpid(pid, 0)[1] if outer is None else _relay(outer, pid)
    return _code_of(status)


def _code_of(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _become(visit: Visit, terminal: int | None, telling: int) -> None:
    shell = visit.scope.shell
    try:
        os.write(telling, b"%d" % enter(visit.scope))
        os.close(telling)  # the parent reads to its end, and no exec may come to close it
        with suppress(PermissionError):  # it leads a session already
            os.setsid()
        if terminal is not None:
            os.login_tty(terminal)
        if visit.scope.removable and (child := os.fork()):  # its thread for unmounting would not outlast an exec
            os._exit(_code_of(os.waitpid(child, 0)[1]))
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):  # which Python has taken
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
        os.chdir(shell.cwd)
        argv = [*shell.wrapper, *visit.argv]
        os.execvpe(argv[0], argv, shell.env)
    except OSError as error:
        print(f"legion: {visit.argv[0]} could not be run: {error.strerror}.", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _pass_on(group: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, number)


def _relay(terminal: int, pid: int) -> int:
    """Until that process ends, and all that it wrote has been passed on. Returns its status."""
    signalled, signalling = os.pipe()
    for descriptor in (signalling, terminal):
        os.set_blocking(descriptor, False)
    signal.set_wakeup_fd(signalling)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGWINCH, lambda *_: termios.tcsetwinsize(terminal, termios.tcgetwinsize(0)))
    mode = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    typed = b""
    try:
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            readable, writable, _ = select.select([0, terminal, signalled], [terminal] if typed else [], [])
            if signalled in readable:
                os.read(signalled, 1024)
            if 0 in readable:
                typed += os.read(0, 4096) or sys.exit(128 + signal.SIGHUP)
            with suppress(BlockingIOError):
                typed = typed[os.write(terminal, typed) :] if writable else typed
            _show(terminal)
        for _ in range(64):  # what it left in the background may write for ever
            _show(terminal)
        return ended[1]
    finally:
        with suppress(termios.error):  # it has hung up
            termios.tcsetattr(0, termios.TCSADRAIN, mode)


def _show(terminal: int) -> None:
    with suppress(OSError):
        sys.stdout.buffer.write(os.read(terminal, 1 << 16))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    sys.exit(main())
