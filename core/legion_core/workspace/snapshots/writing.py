"""Writes a plan's files into a checkout."""

import errno
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from legion_core.system.files import copy_attributes
from legion_core.workspace.snapshots.objects import Objects
from legion_core.workspace.snapshots.records import Change, Entry, parent_of
from legion_core.workspace.snapshots.scanner import DRAFT


class Writer:
    """Each file is replaced in one step, so a crash leaves it either as it was or as it should be."""

    def __init__(self, top: Path, objects: Objects, seen_at: int) -> None:
        """`seen_at`: when the snapshot began from which the plan was made, in nanoseconds."""
        self._prefix = os.fsencode(top).rstrip(b"/") + b"/"
        self._objects = objects
        self._seen_at = seen_at
        self._modes: dict[bytes, int] = {}  # that folders get at the end; until then they are open to their owner

    def write(self, changes: list[Change]) -> list[Change]:
        """`changes` are sorted by path. Returns those left out because the user has just saved the file."""
        saved = []
        try:
            for change in changes:
                self._open(parent_of(change.path))
            for change in reversed(changes):
                if self._is_just_saved(change):
                    saved.append(change)
                else:
                    self._clear(change)
            for change in changes:
                if change in saved:
                    continue
                if self._is_just_saved(change):
                    saved.append(change)
                elif change.after:
                    self._make(change, change.after)
        finally:
            for folder, mode in sorted(self._modes.items(), reverse=True):
                os.chmod(self._prefix + folder, stat.S_IMODE(mode))
        return saved

    def _open(self, folder: bytes) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            mode = os.lstat(self._prefix + folder).st_mode
            if stat.S_ISDIR(mode) and mode & 0o700 != 0o700 and not self._is_beyond_link(folder):
                os.chmod(self._prefix + folder, mode | 0o700)
                self._modes[folder] = mode

    def _is_beyond_link(self, path: bytes) -> bool:
        return bool(path) and (os.path.islink(self._prefix + path) or self._is_beyond_link(parent_of(path)))

    def _is_just_saved(self, change: Change) -> bool:
        if change.inode or self._is_beyond_link(parent_of(change.path)):
            return False
        try:
            found = os.lstat(self._prefix + change.path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return stat.S_ISREG(found.st_mode) and min(found.st_mtime_ns, found.st_ctime_ns) > self._seen_at

    def _clear(self, change: Change) -> None:
        """Removes what a rename cannot replace."""
        path = self._prefix + change.path
        before = change.before
        after = change.after
        if before is None or (after and after.is_folder == before.is_folder):
            return
        if not before.is_folder:
            with suppress(FileNotFoundError):
                os.unlink(path)
            return
        shutil.rmtree(os.fsdecode(path + b"/__pycache__"), ignore_errors=True)
        try:
            os.rmdir(path)
            self._modes.pop(change.path, None)
        except OSError as error:
            if after or error.errno != errno.ENOTEMPTY:  # it may hold a socket, or a file that was just made
                raise

    def _make(self, change: Change, entry: Entry) -> None:
        path = self._prefix + change.path
        if entry.is_folder:
            with suppress(FileExistsError):
                os.mkdir(path, 0o700)
            self._modes[change.path] = entry.mode
            return
        if change.inode and entry.is_kept_file and os.path.lexists(path) and os.lstat(path).st_ino == change.inode:
            os.chmod(path, 0o600)
            self._fill(path, entry, os.O_TRUNC)
            return
        draft = os.path.join(os.path.dirname(path), DRAFT)
        try:
            with suppress(FileNotFoundError):
                os.unlink(draft)
            if stat.S_ISLNK(entry.mode):
                os.symlink(entry.content, draft)
            elif entry.keeping == "large":
                os.link(self._objects.held(entry.content) or "", draft)
                os.chmod(draft, stat.S_IMODE(entry.mode))
            else:
                self._fill(draft, entry, os.O_CREAT | os.O_EXCL, like=path if change.before else None)
            os.replace(draft, path)
        finally:
            with suppress(OSError):
                os.unlink(draft)

    def _fill(self, path: bytes, entry: Entry, flags: int, like: bytes | None = None) -> None:
        with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | flags, 0o600), "wb") as file:
            file.writelines(self._objects.pieces(entry.content))
            file.flush()
            if like and os.path.isfile(like) and not os.path.islink(like):
                copy_attributes(like, file.fileno())
            os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))
