"""Tells whether the engine that began a call is alive, and if not, when it died."""

import os
from contextlib import suppress
from pathlib import Path

from legion_core.system import lock

BEAT = 0.1  # seconds between an engine's signs of life, while it has a call under way
AFTERLIFE = 0.4  # seconds past the last of them in which its commands may still have written
WORKTREE_BEAT = 1.0  # where the user seldom writes. Another vendor's agent has a call under way all the time


class Lease:
    """A file that its engine keeps locked, and touches."""

    def __init__(self, folder: Path) -> None:
        self.name = os.urandom(8).hex()
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)
        self._lock = lock.acquire(folder / self.name)

    def renew(self) -> None:
        with suppress(OSError):
            os.utime(f"{self._folder}/{self.name}")

    def ended(self, name: str, in_worktree: bool) -> float | None:
        """When the lease of that name ran out. None while it is held."""
        if name == self.name or lock.holder(self._folder / name) is not None:
            return None
        try:
            return (self._folder / name).stat().st_mtime + AFTERLIFE + (WORKTREE_BEAT if in_worktree else 0)
        except FileNotFoundError:
            return 0

    def release(self) -> None:
        if self._lock:
            self._lock.release()
