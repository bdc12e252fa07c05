"""Looking at the machine's processes. Linux is read from /proc, several times faster than through psutil."""

import os
import sys
from contextlib import suppress

from msgspec import Struct

from legion_core.system.tags import VARIABLE, mark_of


class Process(Struct, gc=False):
    pid: int
    started: float  # with the pid, this names one process for ever; it is good only for comparing
    parent: int
    session: int
    tags: list[str] = []
    mark: int = 0

    @property
    def identity(self) -> tuple[int, float]:
        return self.pid, self.started


def from_proc(pid: int, since: float = 0) -> Process | None:
    """None if it has ended. One that started before `since` is not searched for tags."""
    try:
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        if fields[0] in b"ZX" and fields[17] == b"1":  # a zombie with more threads than one is still running
            return None
        process = Process(pid, int(fields[19]), parent=int(fields[1]), session=int(fields[3]))
    except (OSError, IndexError):
        return None
    if process.started >= since:
        process.mark = mark_of(pid)
        with suppress(OSError):
            value = (b"\0" + _read(f"/proc/{pid}/environ")).partition(f"\0{VARIABLE}=".encode())[2]
            process.tags = value.partition(b"\0")[0].decode(errors="replace").split()
    return process


def from_psutil(pid: int, since: float = 0) -> Process | None:
    import psutil

    try:
        found = psutil.Process(pid)
        with found.oneshot():
            if found.status() == psutil.STATUS_ZOMBIE:
                return None
            process = Process(pid, found.create_time(), found.ppid(), os.getsid(pid))
    except (psutil.Error, OSError):
        return None
    if process.started >= since:
        with suppress(psutil.Error, OSError):
            process.tags = found.environ().get(VARIABLE, "").split()
    return process


look_up = from_proc if sys.platform == "linux" else from_psutil


def everyone(since: float) -> list[Process]:
    return [process for pid in _pids() if (process := look_up(pid, since))]


def groups_in(session: int) -> set[int]:
    groups = set()
    for pid in _pids():
        with suppress(OSError):
            if os.getsid(pid) == session:
                groups.add(os.getpgid(pid))
    return groups


def _pids() -> list[int]:
    if sys.platform == "linux":
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import psutil

    return psutil.pids()


def is_running(process: Process) -> bool:
    now = look_up(process.pid, since=float("inf"))
    return now is not None and now.started == process.started


def send_signal(process: Process, number: int) -> None:
    """Does nothing if it has ended, or its pid has gone to another."""
    if is_running(process):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 65536), b""))
    finally:
        os.close(descriptor)
