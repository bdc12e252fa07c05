"""Writes down which of the checkout's files the sandbox changes, so that undo can tell those from the user's edits.

Neither inotify nor fanotify tells an unprivileged user who wrote. So a seccomp filter holds each call that opens a file
to write, or changes a name or a mode, until this process has noted the path. It is a record, and no wall.
"""

import errno
import fcntl
import os
import re
import select
import socket
import stat
import struct
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct, msgpack

from legion_core.workspace import seccomp
from legion_core.workspace.tally import CLOSED, REPLACED, Tally

TOOLS_NAME = b"legion-tools"


class Held(Struct, array_like=True, tag=0):
    """From now on the sandbox may change this path."""

    path: bytes
    written: int  # when it had last been written, in nanoseconds
    source: bytes | None  # what is being moved there, or from there. All below such a path is held too.
    inode: int = 0  # of a file with hard links, which is changed under all of its names


class Freed(Struct, array_like=True, tag=1):
    path: bytes
    at: int
    written: int


class Shared(Struct, array_like=True, tag=3):
    """Someone else has saved a path that is held."""

    path: bytes


class Blind(Struct, array_like=True, tag=2):
    """The sandbox has changed something, and there is no telling what."""

    for_good: bool = False


Observation = Held | Freed | Shared | Blind


class _Call(NamedTuple):
    """Where a system call has its arguments."""

    x86_64: int
    aarch64: int | None
    paths: tuple[tuple[int | None, int | None], ...]  # each as a descriptor to start from, and a name
    follows: bool = False  # a link at the end
    flags: int | None = None  # of an `open`
    opens: int = 0  # the flags that it implies
    moves: bool = False
    removes: bool = False


_PLAIN = ((None, 0),)
_AT = ((0, 1),)
_FCHMOD = _Call(91, 52, ((0, None),), follows=True)
_OPENAT2 = _Call(437, 437, _AT, follows=True)
_RENAMEAT2 = _Call(316, 276, ((0, 1), (2, 3)), moves=True)
_CALLS = (
    _Call(2, None, _PLAIN, follows=True, flags=1),  # open
    _Call(257, 56, _AT, follows=True, flags=2),  # openat
    _OPENAT2,
    _Call(85, None, _PLAIN, follows=True, opens=os.O_WRONLY),  # creat
    _Call(76, 45, _PLAIN, follows=True),  # truncate
    _Call(90, None, _PLAIN, follows=True),  # chmod
    _FCHMOD,
    _Call(268, 53, _AT, follows=True),  # fchmodat
    _Call(452, 452, _AT, follows=True),  # fchmodat2
    _Call(188, 5, _PLAIN, follows=True),  # setxattr, by which `cp -a` sets a mode
    _Call(190, 7, ((0, None),), follows=True),  # fsetxattr
    _Call(83, None, _PLAIN),  # mkdir
    _Call(258, 34, _AT),  # mkdirat
    _Call(133, None, _PLAIN),  # mknod
    _Call(259, 33, _AT),  # mknodat
    _Call(84, None, _PLAIN),  # rmdir
    _Call(87, None, _PLAIN, removes=True),  # unlink
    _Call(263, 35, _AT, removes=True),  # unlinkat
    _Call(86, None, ((None, 1),)),  # link
    _Call(265, 37, ((2, 3),)),  # linkat
    _Call(88, None, ((None, 1),)),  # symlink
    _Call(266, 36, ((1, 2),)),  # symlinkat
    _Call(82, None, ((None, 0), (None, 1)), moves=True),  # rename
    _Call(264, 38, ((0, 1), (2, 3)), moves=True),  # renameat
    _RENAMEAT2,
)
_BY_NUMBER = {number: call for call in _CALLS if (number := getattr(call, seccomp.MACHINE, None))}
_IO_URING_SETUP = 425
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NO_REPLACE = 1
_OWN_FILES = {b"/dev/stdout": b"/dev/fd/1", b"/dev/stderr": b"/dev/fd/2"}

_SOONEST = 0.02  # seconds until it looks which files are still open
_LATEST = 0.5
_UNDER_WAY = 1.0  # seconds for which a call that was let through may still be waiting for the processor


def install() -> int:
    """For this process and all that it starts. Returns the listener's descriptor. Raises OSError before Linux 5.19."""
    # What io_uring does passes no filter. Programs do without it, as they must in Docker.
    steps = seccomp.on_call(_IO_URING_SETUP, seccomp.FAIL | errno.ENOSYS)
    for number, call in _BY_NUMBER.items():
        steps += seccomp.on_flags(number, call.flags, _WRITES) if call.flags else seccomp.on_call(number)
    return seccomp.install(steps, foreign=seccomp.HOLD)


def settle() -> None:
    """After a command: returns once the witness has noted which files it has let go of."""
    with suppress(OSError):
        os.fchmod(-1, 0)


class Witness:
    """It shares the sandbox's mounts, so its `/proc` lists only the sandbox's processes. They cannot see it."""

    def __init__(self, log: str, top: str) -> None:
        """Before the sandbox is joined. The log is locked for as long as it may grow."""
        os.makedirs(os.path.dirname(log), 0o700, exist_ok=True)
        self._log = os.open(f"{log}.new", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.flock(self._log, fcntl.LOCK_EX)
        os.rename(f"{log}.new", f"{log}.log")
        self._proc = os.open("/proc", os.O_PATH)  # the machine's
        self._top = os.fsencode(top).rstrip(b"/") + b"/"
        self._listeners: set[int] = set()
        self._held: dict[bytes, tuple[int, float]] = {}  # by which thread, and since when
        self._pause = _SOONEST
        self._next_look = 0.0
        self._tally: Tally | None = None

    def close(self) -> None:
        for descriptor in (self._log, self._proc, *self._listeners):
            os.close(descriptor)
        if self._tally:
            self._tally.close()

    def note(self, entry: Observation) -> None:
        with suppress(OSError):  # on a full disk no snapshot is taken either
            os.write(self._log, framed(entry))

    def listen(self, listener: int) -> None:
        self._listeners.add(listener)

    def work_until(self, sockets: Collection[socket.socket]) -> socket.socket | None:
        """Until one of these can be read. With none, until the last process under a filter has gone."""
        by_number = {each.fileno(): each for each in sockets}
        poller = select.poll()
        for descriptor in (*by_number, *self._listeners):
            poller.register(descriptor, select.POLLIN)
        while sockets or self._listeners:
            ready = dict(poller.poll(max(self._next_look - time.monotonic(), 0) * 1000 if self._held else None))
            for listener in self._listeners.intersection(ready):
                if ready[listener] & select.POLLHUP:
                    poller.unregister(listener)
                    self._listeners.remove(listener)
                    os.close(listener)
                    self._free()
                else:
                    with suppress(OSError):  # the caller has been killed
                        self._answer(listener)
            if self._held and time.monotonic() >= self._next_look:
                self._free()
            if readable := by_number.keys() & ready:
                return by_number[readable.pop()]
        return None

    def _answer(self, listener: int) -> None:
        notice = seccomp.receive(listener)
        try:
            if notice.arch != seccomp.ARCH:
                raise PermissionError
            self._hear(notice.thread, _BY_NUMBER[notice.number], notice.arguments)
        except PermissionError:  # a program that guards its memory, as Legion's own does, or a 32-bit one
            if self._read(notice.thread, "comm").strip() != TOOLS_NAME:
                self.note(Blind())
        except (OSError, OverflowError):
            pass  # the call will fail too
        finally:
            seccomp.answer(listener, notice)

    def _hear(self, thread: int, call: _Call, arguments: list[int]) -> None:
        if call is _FCHMOD and seccomp.as_descriptor(arguments[0]) == -1:
            self._free()
            return
        flags = arguments[call.flags] if call.flags else call.opens
        if call is _OPENAT2:
            flags = struct.unpack("Q", self._read(thread, "mem", arguments[2])[:8])[0]
            if not flags & _WRITES:
                return
        paths = []
        for start, name in call.paths:
            folder = seccomp.AT_FDCWD if start is None else seccomp.as_descriptor(arguments[start])
            text = b"" if name is None else self._read(thread, "mem", arguments[name]).partition(b"\0")[0]
            paths.append(self._resolve(thread, folder, text, follows=call.follows))
        spares_existing = flags & os.O_EXCL or (call is _RENAMEAT2 and arguments[4] & _NO_REPLACE)
        if spares_existing and os.path.lexists(paths[-1]):
            return  # the call will fail
        self._note_saves()
        for path in paths:
            inode = linked_inode(path) if call.follows else 0
            if inode or (path.startswith(self._top) and not path.startswith(self._top + b".git/")):
                is_target = call.moves and path is paths[-1]
                self._expect(path, REPLACED if is_target else CLOSED if flags & os.O_ACCMODE else 0)
                self._hold(thread, path, paths[0].removeprefix(self._top) if call.moves else None, inode)
        if call.moves and self._tally:
            self._tally.move(*paths)
        if call.removes and self._tally:
            self._tally.remove(*paths)

    def _expect(self, path: bytes, event: int) -> None:
        try:
            self._tally = self._tally or Tally()
            self._tally.expect(path, event)
        except OSError:
            self.note(Blind())

    def _note_saves(self) -> None:
        for path in self._tally.saved_by_others() if self._tally else ():
            self.note(Shared(path.removeprefix(self._top)))

    def _read(self, thread: int, name: str, offset: int = 0) -> bytes:
        descriptor = os.open(f"{thread}/{name}", os.O_RDONLY, dir_fd=self._proc)
        try:
            return os.pread(descriptor, 4096, offset)
        finally:
            os.close(descriptor)

    def _resolve(self, thread: int, folder: int, name: bytes, *, follows: bool) -> bytes:
        name = re.sub(b"^/dev/fd/", b"/proc/self/fd/", _OWN_FILES.get(name, name))
        if name.startswith(b"/proc/self/"):
            name = os.readlink(b"%d/%s" % (thread, name.removeprefix(b"/proc/self/")), dir_fd=self._proc)
        elif not name.startswith(b"/"):
            start = b"cwd" if folder == seccomp.AT_FDCWD else b"fd/%d" % folder
            name = os.readlink(b"%d/%s" % (thread, start), dir_fd=self._proc) + b"/" + name
        above, last = os.path.split(name.rstrip(b"/") or b"/")
        if last in (b".", b"..") or (follows and os.path.islink(name)):
            return os.path.realpath(name)
        try:
            descriptor = os.open(above, os.O_PATH)
        except PermissionError:
            return b""
        try:
            return os.path.join(os.readlink(b"self/fd/%d" % descriptor, dir_fd=self._proc), last)
        finally:
            os.close(descriptor)

    def _hold(self, thread: int, path: bytes, source: bytes | None, inode: int) -> None:
        now = time.monotonic()
        if path not in self._held or source is not None or inode:
            self.note(Held(path.removeprefix(self._top), written_at(path), source, inode))
        self._next_look = min(self._next_look, now + _SOONEST) if self._held else now + _SOONEST
        self._pause = _SOONEST
        self._held[path] = thread, now

    def _free(self) -> None:
        if not self._held:
            return
        now = time.monotonic()
        running = {thread for thread in {thread for thread, _ in self._held.values()} if self._is_running(thread)}
        still_open = _open_to_write()
        for path, (thread, since) in list(self._held.items()):
            if path not in still_open and not (thread in running and now - since < _UNDER_WAY):
                del self._held[path]
                self.note(Freed(path.removeprefix(self._top), time.time_ns(), written_at(path)))
        self._note_saves()
        if self._tally:
            self._tally.keep_only(still_open.union(self._held))
        self._pause = min(2 * self._pause, _LATEST)
        self._next_look = time.monotonic() + max(self._pause, 10 * (time.monotonic() - now))

    def _is_running(self, thread: int) -> bool:
        try:
            return self._read(thread, "stat").rpartition(b") ")[2][:1] in (b"R", b"D")
        except OSError:
            return False


def framed(entry: Observation) -> bytes:
    packed = msgpack.encode(entry)
    return len(packed).to_bytes(2) + packed


def written_at(path: bytes) -> int:
    """When a file's content last changed, or 0. A program can set only the first of its two times."""
    try:
        found = os.lstat(path)
    except OSError:
        return 0
    return 0 if stat.S_ISDIR(found.st_mode) else min(found.st_mtime_ns, found.st_ctime_ns)


def linked_inode(path: bytes) -> int:
    """That of a file with hard links, or 0."""
    try:
        found = os.lstat(path)
    except OSError:
        return 0
    return found.st_ino if found.st_nlink > 1 and stat.S_ISREG(found.st_mode) else 0


def _open_to_write() -> set[bytes]:
    paths = set()
    for process in filter(bytes.isdigit, os.listdir(b"/proc")):
        with suppress(OSError):
            for entry in list(os.scandir(b"/proc/%s/fd" % process)):
                with suppress(OSError):
                    if entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        paths.add(os.readlink(entry.path))
    return paths
