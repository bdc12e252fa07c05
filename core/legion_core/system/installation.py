"""Notices that Legion has been installed anew under a running process, which must then load no more of it."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def _witnesses() -> list[str]:
    """This file, and the installer's record. The file alone won't do: uv links an unchanged one back from its cache."""
    site = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    names = (name for name in os.listdir(site) if name.startswith("legion_tui-") and name.endswith(".dist-info"))
    return [__file__, *(os.path.join(site, name) for name in names)]


_WITNESSES = _witnesses()


def _identity() -> list[tuple[int, int]] | None:
    try:
        return [(status.st_ino, status.st_mtime_ns) for status in map(os.stat, _WITNESSES)]
    except OSError:
        return None


_AT_START = _identity()


def is_replaced() -> bool:
    return _identity() != _AT_START


class _Guard:
    """First in `sys.meta_path`, where it finds nothing."""

    def __init__(self, leave: Callable[[], object]) -> None:
        self.leave = leave

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.partition(".")[0] not in sys.stdlib_module_names:
            check()


def check() -> None:
    """Before reading any file of Legion's own."""
    guard = next((finder for finder in sys.meta_path if isinstance(finder, _Guard)), None)
    if guard and is_replaced():
        guard.leave()


@contextmanager
def guarded(leave: Callable[[], object]) -> Iterator[None]:
    """`leave` is called in place of an import that would mix two versions. It must not return."""
    guard = _Guard(leave)
    sys.meta_path.insert(0, guard)
    try:
        yield
    finally:
        sys.meta_path.remove(guard)
