"""Notices that someone else has saved a file while the sandbox had its hands on it."""

import os
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress

from legion_core.workspace import linux

CLOSED = 0x8  # inotify's IN_CLOSE_WRITE
REPLACED = 0x80  # IN_MOVED_TO
_OVERFLOW = 0x4000
_DONT_FOLLOW = 0x2000000
_WHILE_NAMED = 0x4000000  # IN_EXCL_UNLINK
_EVENT = struct.Struct("iIII")


class Tally:
    """Each call that the witness lets through may end in one event. An event to spare is someone else's.

    It does without `inotify_simple`, which starts a program to find the C library, while the first command waits.
    """

    def __init__(self) -> None:
        self._inotify = linux.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self._expected: dict[bytes, Counter[int]] = {}
        self._watched: dict[int, bytes] = {}

    def expect(self, path: bytes, event: int) -> None:
        """Raises OSError once the user's allowance of watches is spent."""
        self._expected.setdefault(path, Counter())[event] += 1
        self._watch(os.path.dirname(path))
        self._watch(path)  # or the kernel would make one event of two that are alike and follow each other

    def remove(self, path: bytes) -> None:
        """A file that is still open is closed with no event, once its name has gone."""
        self._expected.get(path, Counter()).pop(CLOSED, None)

    def move(self, source: bytes, target: bytes) -> None:
        """A file that is still open is closed under its new name."""
        self.remove(target)
        below = [path for path in self._expected if path.startswith(source + b"/")] if os.path.isdir(source) else []
        for path in (source, *below):
            if still_open := self._expected.get(path, Counter())[CLOSED]:
                self._expected.setdefault(target + path.removeprefix(source), Counter())[CLOSED] += still_open

    def _watch(self, path: bytes) -> None:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            wanted = CLOSED | REPLACED | _DONT_FOLLOW | _WHILE_NAMED
            self._watched[linux.call("inotify_add_watch", self._inotify, path, wanted)] = path

    def saved_by_others(self) -> Iterator[bytes]:
        for watch, event, name in self._events():
            path = self._watched.get(watch, b"") + b"/" + name
            if event & _OVERFLOW:
                yield from self._expected
            elif (expected := self._expected.get(path)) is None:
                continue
            elif expected[event & (CLOSED | REPLACED)]:
                expected[event & (CLOSED | REPLACED)] -= 1
            else:
                yield path

    def _events(self) -> Iterator[tuple[int, int, bytes]]:
        with suppress(BlockingIOError):
            while data := os.read(self._inotify, 1 << 16):
                start = 0
                while start < len(data):
                    watch, event, _, length = _EVENT.unpack_from(data, start)
                    start += _EVENT.size + length
                    yield watch, event, data[start - length : start].rstrip(b"\0")

    def keep_only(self, paths: Collection[bytes]) -> None:
        self._expected = {path: expected for path, expected in self._expected.items() if path in paths}
        needed = {*self._expected, *map(os.path.dirname, self._expected)}
        for watch, path in list(self._watched.items()):
            if path not in needed:
                del self._watched[watch]
                with suppress(OSError):  # it went with its file
                    linux.call("inotify_rm_watch", self._inotify, watch)
        for path in self._expected:
            with suppress(OSError):
                self._watch(path)  # it may have been made since

    def close(self) -> None:
        os.close(self._inotify)
