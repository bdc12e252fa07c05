"""How a freshly forked process becomes one of a workspace's. It does so once, and its commands then cost no more."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from legion_core.system.files import within
from legion_core.workspace import landlock, linux, mounts, unmounting, witness
from legion_core.workspace.scope import Scope, WitnessedSandbox
from legion_core.workspace.witness import Blind, Witness

FIRST_TO_GO = "500"  # when memory runs out, the kernel ends a build before any program of the user's


class Witnessed(NamedTuple):
    """What a witness's child is born with."""

    descriptors: list[int]  # those that were sent for it
    link: socket.socket  # to the witness


def enter(scope: Scope, joined: ExitStack | None = None) -> int:
    """Returns the pid by which the machine knows the process that goes on, which in namespaces is a new one.

    The process that made their mounts has `joined` them already.
    """
    pid = os.getpid()
    if scope.namespaces_of:
        with joined or linux.joining(scope.namespaces_of):
            amend_mounts(scope)
        pid = _fork_into_namespace()
    _restrict(scope)
    if scope.removable:
        unmounting.stand_by(scope.removable)
    return pid


def amend_mounts(scope: Scope) -> None:
    """For this process alone, while it may still mount."""
    if scope.amendments:
        linux.call("unshare", linux.CLONE_NEWNS)
        mounts.amend(scope.amendments)


@contextmanager
def bearing_witness(sandbox: WitnessedSandbox, requests: socket.socket) -> Iterator[Witnessed]:
    """Makes this process a sandbox's witness, which forks a child into it for each request.

    Only the children reach the block, in which they may still mount. Each then calls `enter_witnessed`.
    """
    seer = Witness(f"{sandbox.log}.{os.urandom(4).hex()}", sandbox.root)
    _distrust(sandbox.root)
    with linux.joining(sandbox.namespaces_of):
        yield _fork_on_request(seer, requests)


def enter_witnessed(scope: Scope, link: socket.socket) -> int:
    """As `enter`."""
    pid = _begin_in_namespace(link)
    _restrict(scope)
    linux.die_with_parent()  # with no witness, every write would fail
    listeners = []
    with suppress(OSError):  # the witness then notes that it sees nothing
        listeners.append(witness.install())
    socket.send_fds(link, [b"l"], listeners)
    for listener in listeners:
        os.close(listener)
    link.detach()  # its closing tells the witness that this process has ended
    return pid


def _restrict(scope: Scope) -> None:
    if scope.niceness:
        os.nice(scope.niceness)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text(FIRST_TO_GO)
    if scope.namespaces_of or scope.landlock:
        linux.guard_memory()
        linux.drop_privileges()
        _distrust(scope.root)
    if scope.landlock:
        landlock.restrict(scope.rules)


def _distrust(root: str) -> None:
    """What is there is an agent's code now."""
    sys.path[:] = [path for path in sys.path if not within(path, root)]


def _fork_into_namespace() -> int:
    """Only a child is born in a pid namespace that its parent has joined. The parent tells it its pid, and leaves."""
    parents, childs = socket.socketpair()
    if child := os.fork():
        try:
            parents.send(b"%d" % child)
        finally:
            os._exit(0)
    parents.close()
    with childs:
        return _begin_in_namespace(childs)


def _begin_in_namespace(link: socket.socket) -> int:
    pid = int(link.recv(32))
    os.setsid()
    linux.rename_process(witness.TOOLS_NAME)  # or a command's `pkill python` would end its own agent
    return pid


def _fork_on_request(seer: Witness, requests: socket.socket) -> Witnessed:
    """Returns in each child. The witness exits once the requests have ended, and all that it watches has gone."""
    sockets = {requests: 0}  # and each child's link, with its pid
    while readable := seer.work_until(sockets):
        message, descriptors = _receive(readable)
        if not message:
            readable.close()
            if child := sockets.pop(readable):
                os.waitpid(child, 0)  # not on SIGCHLD, which could interrupt the answer to a call
        elif readable is requests:
            if link := _fork_linked(sockets):
                seer.close()
                return Witnessed(descriptors, link)
            for descriptor in descriptors:
                os.close(descriptor)
        elif descriptors:
            seer.listen(descriptors[0])
        else:
            seer.note(Blind(for_good=True))
    os._exit(0)


def _fork_linked(sockets: dict[socket.socket, int]) -> socket.socket | None:
    """The child gets its end of a link, and keeps none of `sockets`. The other end is added to the parent's."""
    try:
        parents, childs = socket.socketpair()
        child = os.fork()
    except OSError:
        return None  # the engine sees its channel close
    sockets[parents] = child
    if not child:
        for inherited in sockets:
            inherited.close()
        return childs
    with childs:
        parents.send(b"%d" % child)
    return None


def _receive(source: socket.socket) -> tuple[bytes, list[int]]:
    try:
        return socket.recv_fds(source, 1, 3)[:2]
    except ConnectionError:  # it has gone, and left something unread
        return b"", []
