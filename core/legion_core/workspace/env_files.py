"""Finds the user's `.env` files, to be hidden from workspaces and to have their secrets masked."""

import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR

from legion_core.git.program import naming_disk_faults
from legion_core.system.files import within
from legion_core.system.process import run_program
from legion_core.system.programs import which
from legion_core.workspace.dependencies.file_kinds import is_secret
from legion_core.workspace.secret_values import holds_secrets

_LIKELY = ("-name", "*env*", "-o", "-name", ".dev.vars*", "-o", "-name", ".npmrc")
_HOLD_NO_PROJECT = ("node_modules", "site-packages", "__pycache__", "*@v[0-9]*", "Library", "*.app", "*.photoslibrary")
_DEEPEST = 5  # folders between a home and a file, as in `code/company/shop/apps/web/.env`
_AT_ONCE = 200  # folders
_TICK = 2 * 10**7  # nanoseconds, by which a file's times advance; on some disks it is two seconds


class EnvFiles:
    """All of a checkout's, at any depth. It is searched once, and after that only where it has changed.

    Linux tells where. The folders for which there are no watches to spare have their stamps compared.
    """

    def __init__(self, top: Path, env: Mapping[str, str]) -> None:
        self._env = env
        self._files: set[str] = set()
        self._stamps: dict[str, tuple[int, int]] = {}  # each folder's inode, and when it had last changed
        self._unwatched: set[str] = set()
        self._is_deep = not Path.home().resolve().is_relative_to(top)  # a home is left to `other_projects`
        self._new = {str(top)} if self._is_deep else set()  # to be searched to any depth
        self._changed = set() if self._is_deep else {str(top)}  # to be listed
        self._next_poll = 0.0
        self._lock = asyncio.Lock()
        self._watcher = None
        self._most_watches = 0
        if sys.platform == "linux":
            from legion_core.system.watcher import Watcher

            with suppress(OSError):  # the user's editor and build tools draw on the same allowance
                self._watcher = Watcher()
                self._most_watches = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 4

    @naming_disk_faults
    async def current(self) -> list[str]:
        """By absolute path."""
        async with self._lock:
            await self._hear()
            if self._new or self._changed:
                await self._search()
            return sorted(filter(os.path.isfile, self._files))

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    async def _hear(self) -> None:
        told = self._watcher.changed() if self._watcher else {}
        paths = list(map(os.fsdecode, told or ()))
        self._files.update(filter(_holds_logins, paths))
        self._new.update(path for path in paths if self._is_new_folder(path, unless_known=False))
        if told is None:  # the kernel has lost count
            self._changed.update(self._stamps)
        if (began := time.monotonic()) >= self._next_poll:
            async for folder in _in_slices(self._unwatched):
                if self._stamps[folder] != _stamp(folder):
                    self._changed.add(folder)
            ended = time.monotonic()
            self._next_poll = ended + 2 * (ended - began)  # one command asks several times

    async def _search(self) -> None:
        began = time.time_ns()
        listed = await self._find(self._changed, "-maxdepth", "1")
        self._new.update(path for path in listed if self._is_new_folder(path, unless_known=True))
        found = await self._find(self._new)
        self._files.update(filter(_holds_logins, [*listed, *found]))
        unsettled = set()
        async for folder in _in_slices(sorted({*self._changed, *found}, key=lambda path: path.count("/"))):
            if self._note(folder, began):
                unsettled.add(folder)
        self._new = set()
        self._changed = unsettled

    def _is_new_folder(self, path: str, *, unless_known: bool) -> bool:
        if not self._is_deep or path.endswith("/.git") or not (stamp := _stamp(path)):
            return False
        return not (unless_known and self._stamps.get(path, (0, 0))[0] == stamp[0])

    def _note(self, folder: str, listed_at: int) -> bool:
        """Says whether it may have changed since it was listed."""
        self._unwatched.add(folder)
        if self._watcher and len(self._stamps) - len(self._unwatched) < self._most_watches:
            with suppress(OSError):
                self._watcher.watch(os.fsencode(folder), os.fsencode(folder))
                self._unwatched.remove(folder)
        if not (stamp := _stamp(folder)):
            self._stamps.pop(folder, None)
            self._unwatched.discard(folder)
            return False
        self._stamps[folder] = stamp
        return stamp[1] > listed_at - (_TICK if stamp[1] % 10**9 else 100 * _TICK)

    async def _find(self, folders: Collection[str], *options: str) -> list[str]:
        wanted = (*options, "-name", ".git", "-prune", "-o", "(", "-type", "d", "-o", *_LIKELY, ")", "-print0")
        starts = sorted(folders)
        found = []
        for first in range(0, len(starts), _AT_ONCE):
            found += await _find(starts[first : first + _AT_ONCE], wanted, self._env)
        return found


async def other_projects(top: Path, env: Mapping[str, str]) -> list[str]:
    """The `.env` files in the user's home, and around the checkout. The first tool call waits for this."""
    starts = {str(Path.home().resolve()), str(top.parent)} - {"/"}
    others = [word for name in _HOLD_NO_PROJECT for word in ("-o", "-name", name)]
    skipped = ("-type", "d", "(", "-name", ".*", *others, ")", "-prune")
    wanted = ("-xdev", "-mindepth", "1", "-maxdepth", str(_DEEPEST + 1), *skipped, "-o", "(", *_LIKELY, ")", "-print0")
    with suppress(OSError):
        return list(filter(is_secret, await _find(starts, wanted, env)))
    return []


def to_hide(files: Iterable[str], own: Iterable[str], checkouts: Collection[str]) -> dict[str, int]:
    """The inodes of those outside the `checkouts`, by real path, less any to which one of the project's `own` links."""
    linked = set(map(os.path.realpath, own))
    hidden = {}
    for path in filter(is_secret, files):
        real = os.path.realpath(path)
        if real in linked or any(within(real, top) for top in checkouts) or not os.path.isfile(real):
            continue
        if os.path.basename(path).startswith(".") or holds_secrets(path):  # Go needs its `go.env`
            with suppress(OSError):
                hidden[real] = os.stat(real).st_ino
    return hidden


async def _find(starts: Collection[str], expression: tuple[str, ...], env: Mapping[str, str]) -> list[str]:
    """Not in a thread, which would wait for the interpreter's lock at every file."""
    done = await run_program([which("find", path=os.defpath) or "find", *starts, *expression], cwd="/", env=env)
    if done.code not in (0, 1):  # 1 is for a folder that has gone, or that no agent could list either
        raise OSError(f"the search for .env files ended with code {done.code}")
    return os.fsdecode(done.stdout).split("\0")[:-1]


def _holds_logins(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name == ".npmrc" or is_secret(name)


def _stamp(folder: str) -> tuple[int, int] | None:
    with suppress(OSError):
        if S_ISDIR((found := os.lstat(folder)).st_mode):
            return found.st_ino, found.st_ctime_ns
    return None


async def _in_slices(folders: Collection[str]) -> AsyncIterator[str]:
    for number, folder in enumerate(folders, 1):
        yield folder
        if not number % _AT_ONCE:
            await asyncio.sleep(0)
