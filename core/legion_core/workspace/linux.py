"""The system calls that confinement needs, and that Python 3.11 has no name for."""

import ctypes
import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

MS_RDONLY = 1
MS_NOSUID = 2
MS_NODEV = 4
MS_REMOUNT = 32
MS_BIND = 4096
MS_REC = 16384
MS_NOEXEC = 8
CLONE_NEWNS = 0x20000
_MNT_DETACH = 2
_NS_GET_USERNS = 0xB701
_PR_SET_DUMPABLE = 4
_PR_SET_NAME = 15
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_PR_SET_PDEATHSIG = 1
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object, about: str | None = None) -> int:
    """A function of the C library. Raises OSError, which names `about`."""
    widened = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, name)(*widened)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}", about)
    return result


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode(), about=target)


def detach(target: str) -> None:
    call("umount2", os.fsencode(target), _MNT_DETACH, about=target)


@contextmanager
def joining(pid: int) -> Iterator[None]:
    """Moves this process, which must have one thread, into the namespaces of another. Its pid stays as it is.

    Within the block it may mount. Bubblewrap may have put the other in a second user namespace, which maps the user's
    own ids but does not own the mounts, so that one is joined last.
    """
    theirs = {name: os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in ("net", "ipc", "pid", "mnt", "user")}
    if os.path.samestat(os.fstat(theirs["net"]), os.stat("/proc/self/ns/net")):
        os.close(theirs.pop("net"))
    user = theirs.pop("user")
    owner = fcntl.ioctl(theirs["mnt"], _NS_GET_USERNS)
    nested = not os.path.sameopenfile(owner, user)
    for namespace in (owner, *theirs.values()):
        call("setns", namespace, 0)
        os.close(namespace)
    yield
    if nested:
        call("setns", user, 0)
    os.close(user)


def drop_privileges() -> None:
    """For good, and for root too."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    with suppress(OSError):  # past the last capability, or there is none to drop
        for capability in range(64):
            call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())


def guard_memory() -> None:
    """No command can then read this process, which knows the secrets in order to mask them."""
    call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def die_with_parent() -> None:
    call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def rename_process(title: bytes) -> None:
    """As `ps` and `pkill` see it."""
    call("prctl", _PR_SET_NAME, title, 0, 0, 0)
    with open("/proc/self/stat", "rb") as stat:
        start, end = map(int, stat.read().rpartition(b")")[2].split()[45:47])
    ctypes.memmove(start, title.ljust(end - start, b"\0"), end - start - 1)
