"""A project's snapshot store, which all of its sessions and checkouts share."""

import fcntl
import os
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from legion_core.system import lock
from legion_core.workspace.snapshots.git_state import GitState, git_folders
from legion_core.workspace.snapshots.history import History, locked, not_kept
from legion_core.workspace.snapshots.journal import FAULTS, Journal
from legion_core.workspace.snapshots.leases import Lease
from legion_core.workspace.snapshots.objects import Objects, ids_in
from legion_core.workspace.snapshots.places import DAY, KEEP_DAYS, journal_name, store_of

PRUNE_EVERY = 3600  # seconds
MAX_BYTES = 2 << 30


class Store:
    """One object database, and a journal for each checkout. Every method blocks."""

    def __init__(self, project: Path, env: Mapping[str, str]) -> None:
        self.folder = store_of(project)
        self._project = project
        self._env = dict(env)
        self._histories: dict[Path, History] = {}
        self._mutex = threading.Lock()
        self.closing = threading.Event()
        try:
            for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lender = git_folders(project)[1] / "objects"
            self._objects = Objects(self.folder / "objects", lender if _has_sha1_objects(lender) else None)
            self.lease = Lease(self.folder / "leases")
        except FAULTS as error:
            raise not_kept(self.folder, error) from None

    def history(self, top: Path) -> History:
        """Of the user's checkout, or of a worktree."""
        with self._mutex:
            file = f"{self.folder}/{journal_name(top)}"
            if top not in self._histories or not os.path.exists(file):  # a worktree's is pruned while that is away
                git = GitState(top, self._env)
                with_git = top == self._project
                history = History(top, Path(file), self._objects, self.lease, git, self.closing, with_git=with_git)
                self._histories[top] = history
            return self._histories[top]

    def rest(self, top: Path) -> None:
        if history := self._histories.get(top):
            history.rest()

    def close(self) -> None:
        for history in self._histories.values():
            history.close()
        self._histories.clear()
        self.lease.release()

    def prune_if_due(self) -> None:
        stamp = self.folder / "pruned"
        with suppress(*FAULTS):  # the next snapshot names a fault that matters
            if not stamp.exists():
                stamp.touch(0o600)
            elif stamp.stat().st_mtime < time.time() - PRUNE_EVERY:
                self.prune()

    def prune(self, days: float = KEEP_DAYS, most: int = MAX_BYTES) -> int:
        """Drops old steps, and then the oldest while there is too much, but never the latest. Returns bytes freed."""
        with locked(self.folder / "lock", fcntl.LOCK_EX), ExitStack() as stack:
            size = self._objects.size()
            journals = []
            for file in self.folder.glob("*.db"):
                journal = stack.enter_context(closing(Journal(file)))
                if os.path.isdir(journal.fact("top") or b""):
                    journals.append(journal)
                else:  # a worktree that has been merged
                    for part in self.folder.glob(f"{file.stem}.*"):
                        part.unlink()
            self._drop(journals, time.time() - days * DAY)
            times = sorted(at for journal in journals for at in journal.step_times())
            while len(times) > 1 and self._objects.size() > most:
                times = times[len(times) // 2 :]
                self._drop(journals, times[0])
            self._drop_leases(journals)
            (self.folder / "pruned").touch(0o600)
            return max(size - self._objects.size(), 0)

    def _drop(self, journals: list[Journal], moment: float) -> None:
        blobs: set[bytes] = set()
        large: set[bytes] = set()
        for journal in journals:
            journal.drop_before(moment)
            for entry in journal.entries():
                if entry.is_kept_file:
                    blobs.update(ids_in(entry.content))
                elif entry.keeping == "large":
                    large.add(entry.content)
        self._objects.keep_only(blobs, large)

    def _drop_leases(self, journals: list[Journal]) -> None:
        needed = {lease for journal in journals for _, lease, _ in journal.calls()}
        for file in self.folder.glob("leases/*"):
            if file.name not in needed and lock.holder(file) is None:
                file.unlink()


def prune_alone(project: Path, env: Mapping[str, str]) -> int:
    with closing(Store(project, env)) as store:
        return store.prune()


def _has_sha1_objects(objects: Path) -> bool:
    """pygit2 cannot read the packs of a SHA-256 repository."""
    try:
        return b"objectformat = sha256" not in objects.with_name("config").read_bytes().lower()
    except OSError:
        return False
