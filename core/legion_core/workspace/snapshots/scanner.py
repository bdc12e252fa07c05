"""Takes snapshots of a checkout's files: brings the journal up to date with the disk, and says what differed."""

import os
import stat
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from legion_core.workspace.snapshots.git_state import GitState
from legion_core.workspace.snapshots.journal import Journal, Seen
from legion_core.workspace.snapshots.objects import Objects
from legion_core.workspace.snapshots.records import Change, Keeping, parent_of
from legion_core.workspace.snapshots.selection import Selection
from legion_core.workspace.snapshots.stamps import inode_in, is_recent, stamp_of, written_in

if TYPE_CHECKING:
    from legion_core.system.watcher import Watcher

WORTH_WATCHING = 300  # paths. Fewer are scanned in a millisecond or two, and a user may have only 128 watchers.
DRAFT = b".legion-undo.tmp"
# Of the checkout's own `.git`, only what says that an operation is unfinished is kept as files.
_UNFINISHED = frozenset(
    b"""MERGE_HEAD MERGE_MODE MERGE_MSG SQUASH_MSG CHERRY_PICK_HEAD REVERT_HEAD rebase-merge rebase-apply sequencer
    BISECT_START BISECT_LOG BISECT_NAMES BISECT_TERMS BISECT_EXPECTED_REV BISECT_ANCESTORS_OK""".split()
)


class Scanner:
    """Looks only where its watcher points, if it has one, and otherwise everywhere."""

    def __init__(self, top: Path, journal: Journal, objects: Objects, git: GitState, closing: threading.Event) -> None:
        """Once `closing` is set, a first snapshot is given up: it may take long, and nothing has been changed yet."""
        self._closing = closing
        self._top = top
        self._prefix = os.fsencode(top).rstrip(b"/") + b"/"
        self._journal = journal
        self._objects = objects
        self._git = git
        self._watcher: Watcher | None = None
        self._can_watch = sys.platform == "linux"
        self._linked: set[bytes] = set()  # files with hard links: a write by another name is not reported
        self._selection = Selection(top, git)
        self._changes: list[Change] = []
        self.read: dict[bytes, int] = {}  # the files that the latest scan read, and when each had been written
        self.stale: dict[bytes, int] = {}  # the same for the versions that they replaced
        self._swept_at = 0  # when all files were last looked at, in nanoseconds
        self.touched: set[bytes] | None = None  # the paths that scans have met changed, once someone collects them
        self._is_first = True
        self._judges_again = True
        self.left_out: list[bytes] = []  # the dependency and build folders that the latest scan found made or gone
        self.in_step = False  # whether the journal holds all that the watcher has reported so far

    def scan(self, *, everything: bool = False) -> list[Change]:
        """The caller sets `in_step` once it has committed the journal."""
        self._selection = Selection(self._top, self._git)
        self._changes = []
        self.read = {}
        self.stale = {}
        self.left_out = []
        self._judges_again = everything
        reported = self._watcher.changed() if self._watcher else None
        trusted = self.in_step and not everything
        self.in_step = False
        if reported is None or not trusted:
            self._scan_all()
        else:
            self._scan_some(set(reported))
        if os.path.isdir(self._prefix + b".git"):
            known = self._journal.children(b".git")
            for name in sorted(_UNFINISHED.intersection([*known, *os.listdir(self._prefix + b".git")])):
                self._visit(b".git/" + name, known.get(name))
        return self._changes

    def look_at(self, files: Iterable[bytes]) -> list[Change]:
        """After a scan: no watcher hears of a write through a hard link that has been made since its last."""
        self._changes = []
        for path in files:
            if (seen := self._journal.seen(path)) and not seen.entry.is_folder:
                self._visit(path, seen)
        return self._changes

    def sweep(self) -> list[bytes]:
        """The files that may have changed since all were last looked at, whatever the watcher says. None is read."""
        if not self._watcher:
            return []
        since = self._swept_at
        self._swept_at = time.time_ns()
        files = []
        for folder in (b"", *self._journal.folders()):
            with suppress(OSError):  # it has just changed, as the watcher will say
                for entry in list(os.scandir(self._prefix + folder)):
                    if is_recent(entry.stat(follow_symlinks=False), since):
                        files.append(entry.path.removeprefix(self._prefix))
        return files

    def assume(self, differing: Iterable[bytes]) -> None:
        """Takes the journal to be right about all but these files, and only watches its folders."""
        self.close()
        self._swept_at = time.time_ns()
        self._start_watcher()
        self._selection = Selection(self._top, self._git)
        self._linked.clear()
        self._is_first = False
        held = self._journal.unkept("large")  # by links to another checkout's files
        self._scan_some({self._outermost_change(path) for path in (*differing, *held)})
        for folder in (b"", *self._journal.folders()):
            self._watch(folder)

    def _outermost_change(self, path: bytes) -> bytes:
        """A file may have come or gone with its folder."""
        while (folder := parent_of(path)) and not self._is_still_folder(folder):
            path = folder
        return path

    def _is_still_folder(self, path: bytes) -> bool:
        seen = self._journal.seen(path)
        absolute = self._prefix + path
        if seen is None or not seen.entry.is_kept_folder:
            return False
        return os.path.isdir(absolute) and os.path.realpath(absolute) == absolute

    @property
    def is_watching(self) -> bool:
        return self._watcher is not None

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _scan_all(self) -> None:
        self._swept_at = time.time_ns()
        known = self._journal.count()
        if not known:
            self._objects.borrow_packs()
        if self._can_watch and not self._watcher and (known or len(self._selection.tracked)) >= WORTH_WATCHING:
            self._start_watcher()
        self._linked.clear()
        self._visit_children(b"", self._list(b""))
        self._is_first = False

    def _start_watcher(self) -> None:
        from legion_core.system.watcher import Watcher

        with suppress(OSError):
            self._watcher = Watcher()

    def _scan_some(self, reported: set[bytes]) -> None:
        linked = set(self._linked)
        for path in sorted(reported | linked | set(self._journal.unkept("unreadable"))):  # a folder before its files
            folder = parent_of(path)
            parent = self._journal.seen(folder)
            if not folder or (parent and parent.entry.is_kept_folder):
                self._visit(path, self._journal.seen(path))
        if self._linked - linked:  # it may have been written by its new name, and the old one is not known
            self._scan_all()

    def _list(self, folder: bytes) -> list[bytes]:
        """The watch comes first, so that what the listing misses is reported."""
        if self._is_first and self._closing.is_set():
            raise InterruptedError("Legion is closing")
        self._watch(folder)
        return os.listdir(self._prefix + folder)

    def _watch(self, folder: bytes) -> None:
        if self._watcher:
            try:
                self._watcher.watch(self._prefix + folder, folder)
            except OSError:
                self._can_watch = False
                self.close()

    def _visit_children(self, folder: bytes, names: list[bytes]) -> None:
        known = self._journal.children(folder)
        start = folder + b"/" if folder else b""
        for name in names:
            self._visit(start + name, known.pop(name, None))
        for name, seen in known.items():
            self._note(start + name, seen, None)

    def _visit(self, path: bytes, seen: Seen | None) -> None:
        if path == b".git" or path.endswith(DRAFT):
            return
        try:
            found = os.lstat(self._prefix + path)
            if stat.S_ISDIR(found.st_mode):
                self._visit_folder(path, found, seen)
                return
            if found.st_nlink > 1 and not (seen and seen.keeping == "large"):
                self._linked.add(path)
            if seen is None or seen.stamp != stamp_of(found):
                self._note(path, seen, self._read(path, found, seen), linked=found.st_nlink > 1)
        except (FileNotFoundError, NotADirectoryError):
            if os.path.lexists(self._prefix + path):
                raise  # it is the store that has gone
            self._note(path, self._journal.seen(path), None)

    def _visit_folder(self, path: bytes, found: os.stat_result, seen: Seen | None) -> None:
        was = seen.keeping if seen and seen.entry.is_folder else None
        keeping = self._keeping(path, was)
        if keeping == "kept" and not os.access(self._prefix + path, os.R_OK | os.X_OK):
            # Another user's, such as a container's data, is as far out of an agent's reach as of Legion's.
            keeping = "unreadable" if found.st_uid == os.getuid() else "left out"
        earlier = len(self._changes)
        self._note(path, seen, Seen(found.st_mode, b"", keeping, b""))
        if keeping == "kept":
            self._visit_children(path, self._list(path))
        if was and was != keeping and "unreadable" not in (was, keeping):
            del self._changes[earlier:]  # only the judgement has changed

    def _keeping(self, path: bytes, was: Keeping | None) -> Keeping:
        """A kept folder stays so. The others are judged again in each session, and one that git has come to track
        at the next turn. A judgement may take a process, and a monorepo has hundreds of build folders."""
        if was in ("kept", "unreadable"):
            return "kept"
        is_tracked_now = was == "left out" and self._judges_again and self._selection.is_tracked(path)
        if was and not (self._is_first or is_tracked_now):
            return was
        return self._selection.of_folder(path)

    def _read(self, path: bytes, found: os.stat_result, seen: Seen | None) -> Seen | None:
        absolute = self._prefix + path
        stamp = stamp_of(found) + (b"?" if is_recent(found) else b"")  # a doubtful one matches nothing
        if seen and seen.stamp and path not in self.read:
            self.stale[path] = written_in(seen.stamp)
        self.read[path] = min(found.st_mtime_ns, found.st_ctime_ns)
        if stat.S_ISLNK(found.st_mode):
            return Seen(found.st_mode, os.readlink(absolute), "kept", stamp)
        if not stat.S_ISREG(found.st_mode):
            return None
        if not self._selection.keeps_file(path, found.st_size, is_new=seen is None or seen.keeping == "large"):
            return Seen(found.st_mode, self._objects.hold(absolute, found), "large", stamp)
        try:
            descriptor = os.open(absolute, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except PermissionError:
            if found.st_uid != os.getuid():  # such as a container's. Like a large one, it is guarded instead.
                return Seen(found.st_mode, self._objects.hold(absolute, found), "large", stamp)
            return Seen(found.st_mode, b"%d" % found.st_mtime_ns, "unreadable", stamp)
        with open(descriptor, "rb", buffering=0) as file:
            return Seen(found.st_mode, self._objects.add(file), "kept", stamp)

    def _note(self, path: bytes, old: Seen | None, new: Seen | None, *, linked: bool = False) -> None:
        if self.touched is not None and (old != new or new is None):
            self.touched.add(path)
        if old == new:
            return
        before = old.entry if old else None
        after = new.entry if new else None
        if before and before.is_folder and not (after and after.is_folder):
            self._visit_children(path, [])
        if new:
            self._journal.see(path, new)
        else:
            self._journal.forget(path)
            self._linked.discard(path)
        if before == after:
            return
        if all(entry is None or entry.keeping == "left out" for entry in (before, after)):
            self.left_out.append(path)
            return
        in_place = linked and old and new and old.stamp and inode_in(old.stamp) == inode_in(new.stamp)
        self._changes.append(Change("file", path, before, after, inode_in(new.stamp) if new and in_place else 0))
