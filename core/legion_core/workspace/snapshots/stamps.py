"""Telling from a file's status that it has not changed."""

import os
import struct
import time
from collections.abc import Iterable

_STAMP = struct.Struct("QQqqI")
_SECOND = 10**9
_TICK = _SECOND // 50  # a file's times advance with the kernel's tick, and on some file systems by the second or two


def stamp_of(found: os.stat_result) -> bytes:
    return _STAMP.pack(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_mode)


def inode_in(stamp: bytes) -> int:
    return int(_STAMP.unpack(stamp[: _STAMP.size])[0])


def written_in(stamp: bytes) -> int:
    """As `witness.written_at`."""
    return int(min(_STAMP.unpack(stamp[: _STAMP.size])[2:4]))


def inode_mark(inode: int) -> bytes:
    """How each stamp of that file begins."""
    return struct.pack("Q", inode)


def is_recent(found: os.stat_result, moment: int = 0) -> bool:
    """Whether another write, now or at that moment, could still leave its status the same."""
    tick = _TICK if found.st_ctime_ns % _SECOND else 2 * _SECOND
    return (moment or time.time_ns()) - found.st_ctime_ns < tick


def stamp_at(paths: Iterable[str]) -> bytes:
    """Empty if it could not be relied on."""
    stamps = [b"@"]
    for path in paths:
        try:
            found = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        if is_recent(found):
            return b""
        stamps.append(stamp_of(found))
    return b"".join(stamps)
