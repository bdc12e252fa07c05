"""One checkout's history, as threads and sessions share it."""

import fcntl
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from pathlib import Path

from msgspec.structs import replace

from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.workspace.snapshots.git_state import GitState
from legion_core.workspace.snapshots.journal import FAULTS, Journal
from legion_core.workspace.snapshots.leases import Lease
from legion_core.workspace.snapshots.objects import Objects
from legion_core.workspace.snapshots.patches import patch_of
from legion_core.workspace.snapshots.places import WITNESSES
from legion_core.workspace.snapshots.planning import joined
from legion_core.workspace.snapshots.recorder import Recorder
from legion_core.workspace.snapshots.records import Call, Keeping, Recorded, Restore, Rewrites, Turn, printable
from legion_core.workspace.snapshots.restorer import Restorer
from legion_core.workspace.snapshots.scanner import Scanner
from legion_core.workspace.witness import linked_inode

_UNSEEN: tuple[Keeping, ...] = ("left out", "large", "unreadable")


@contextmanager
def locked(path: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child between fork and exec holds a copy
        os.close(descriptor)


class History:
    """Every method blocks, and may be called from any thread. Sessions take turns by a lock. Callers that wait
    together share one snapshot: each says when it `asked`, by the monotonic clock, and any begun later will do.
    """

    def __init__(
        self,
        top: Path,
        file: Path,
        objects: Objects,
        lease: Lease,
        git: GitState,
        closing: threading.Event,
        *,
        with_git: bool,
    ) -> None:
        """`with_git`: refs and the index are kept too. A worktree's are Legion's own."""
        self.top = top
        self._file = file
        self._store_lock = file.with_name("lock")
        self._own_lock = file.with_suffix(".lock")
        self._witnesses = file.with_name(WITNESSES)
        self._objects = objects
        self._lease = lease
        self._mutex = threading.RLock()
        self._is_locked = False
        self._is_worktree = not with_git
        self._unwitnessed: set[int] = set()  # calls outside the sandbox, which may write through any hard link
        with self.alone():
            self._journal = Journal(file)
            self._journal.set_fact("top", os.fsencode(top))
        self._scanner = Scanner(top, self._journal, objects, git, closing)
        witnesses = self._witnesses if with_git else None
        self._recorder = Recorder(top, self._journal, self._scanner, objects, lease, git, witnesses)
        self._restorer = Restorer(top, self._journal, objects, git, self._recorder)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Around several calls, it saves taking the locks for each."""
        try:
            with self._mutex, ExitStack() as stack:
                if not self._is_locked:
                    stack.enter_context(locked(self._store_lock, fcntl.LOCK_SH))
                    stack.enter_context(locked(self._own_lock))
                    stack.callback(setattr, self, "_is_locked", False)
                    self._is_locked = True
                yield
        except FAULTS as error:
            raise not_kept(self._file.parent, error) from None

    def keep_as_pristine(self) -> Path:
        """For a checkout that holds a commit's files and nothing else. Returns what others may `start_from`."""
        with self.alone():
            self._recorder.snapshot(everything=True)
            self._journal.keep_as_pristine()
            self._scanner.touched = set()
        return self._file

    def start_from(self, journal: Path, differing: Iterable[bytes]) -> bool:
        """For another such checkout: it reads only the files in which the commits differ. False if it cannot."""
        with self.alone():
            self._scanner.in_step = False
            if not self._journal.copy_pristine(journal):
                return False
            with self._journal.transaction():
                self._scanner.assume(differing)
            self._scanner.in_step = True
            self._scanner.touched = set()
            return True

    def rest(self) -> None:
        """Gives back its watcher. The next snapshot looks everywhere."""
        with self._mutex:
            with suppress(Refusal), self.alone():  # the next call will meet the same fault, and report it
                if self._scanner.is_watching:
                    self._recorder.sweep()
            self._scanner.close()
            self._scanner.touched = None

    def close(self) -> None:
        with self._mutex:
            self._scanner.close()
            self._journal.close()

    # Snapshots

    def snapshot(self, *, everything: bool = False) -> None:
        with self.alone():
            self._recorder.snapshot(everything=everything)

    def touched(self) -> set[bytes] | None:
        """All that may have changed since it was last asked, with the folders that it does not look into."""
        with self.alone():
            self._recorder.sweep()
            touched = self._scanner.touched
            self._scanner.touched = set()
            return None if touched is None else touched.union(*map(self._journal.unkept, _UNSEEN))

    def begin(self, call: Call, asked: float = inf, rewrites: Rewrites | None = None) -> int:
        """Before a call. Returns the number to `end` it with. Refused if the files cannot be kept."""
        with self.alone():
            if asked >= self._recorder.true_since:
                self._recorder.snapshot()
            self._restorer.resume()
            if unreadable := self._journal.unkept("unreadable"):
                what = f"{names(map(printable, unreadable))} cannot be read, so a change could not be undone"
                raise Refusal("NO_SNAPSHOT", f"Nothing was run: {what}. The user must make it readable, or move it.")
            self._lease.renew()
            if call.path:
                call = replace(call, inode=linked_inode(os.fsencode(self.top) + b"/" + call.path))
            number = self._journal.open_call(self._lease.name, call)
            if call.path is None and not call.turn.is_merge:
                self._recorder.last_command = call
                if call.access == "outside" and not (call.grace or self._is_worktree):
                    self._unwitnessed.add(number)
            if rewrites is not None:
                self._recorder.rewrites[number] = rewrites
            return number

    def end(self, number: int, asked: float = inf) -> None:
        """After it. If this fails, the next snapshot tells the call's changes from later ones by their times."""
        self._recorder.over[number] = time.time()
        with self.alone():
            if number in self._unwitnessed:
                self._unwitnessed.remove(number)
                self._recorder.snapshot(ending=number, suspects=self._scanner.sweep())
            elif asked >= self._recorder.true_since:
                self._recorder.snapshot(ending=number)
            else:
                self._journal.close_call(number)
                self._recorder.forget(number)

    def unkept(self, session: str, asked: float | None = None) -> list[Path]:
        """What was too large to keep, when `asked` or else at the last snapshot; less what the session made."""
        with self.alone():
            if asked is not None and asked >= self._recorder.true_since:
                self._recorder.snapshot()
            large = self._journal.unkept("large")
            own = self._made_by(session, large) if large else set()
            return [self.top / os.fsdecode(path) for path in large if path not in own]

    # What agents did

    def changes(self, sessions: Mapping[str, float]) -> list[Recorded]:
        """All that these sessions' agents changed here, each before its time, and is not undone. Oldest first."""
        with self.alone():
            if self._is_worktree and self._scanner.is_watching:
                self._recorder.sweep()
            elif self._journal.calls() or any(self._witnesses.glob("*.log")):  # or a snapshot finds nothing of theirs
                self._recorder.snapshot()
            found = (each for key, end in sessions.items() for each in self._journal.of_session(key) if each.at < end)
            return sorted(found, key=lambda each: each.id)

    def merges(self) -> dict[Turn, bool]:
        """Those of every session, each with whether it stands or is undone."""
        with self.alone():
            return {turn: stands for turn, stands in self._journal.turns() if turn.is_merge}

    def undone_at(self) -> float:
        """The time of the undo that a redo would take back, or 0."""
        with self.alone():
            return self._journal.undone_at()

    def is_made_by(self, session: str, path: bytes) -> bool:
        """Whether that session's agents made this file, and nobody else has written to it."""
        with self.alone():
            self._recorder.snapshot()
            return path in self._made_by(session, [path])

    def _made_by(self, session: str, paths: list[bytes]) -> set[bytes]:
        """Those files that its agents made and nobody else has written to. A file that they renamed is not one."""
        changes = [each.change for each in self._journal.of_session(session)]
        moved = {change.before.content for change in changes if change.before and change.after is None}
        wanted = set(paths)
        made = set()
        for (kind, path), run in joined(change for change in changes if change.path in wanted).items():
            now = self._journal.entry(kind, path)
            is_own = now and not now.is_folder and run[-1].before is None and run[-1].after == now
            if kind == "file" and now and is_own and now.content not in moved:
                made.add(path)
        return made

    def patch(self, recorded: list[Recorded]) -> str:
        with self.alone():
            return patch_of(self._objects, (each.change for each in recorded))

    # Undoing

    def undo(
        self, recorded: list[Recorded] | None = None, *, skip_overlaps: bool = False, unsure_too: bool = False
    ) -> Restore:
        with self.alone():
            return self._restorer.undo(recorded, skip_overlaps=skip_overlaps, unsure_too=unsure_too)

    def check_undo(self, recorded: list[Recorded], *, skip_overlaps: bool = False, unsure_too: bool = False) -> None:
        with self.alone():
            self._restorer.check_undo(recorded, skip_overlaps=skip_overlaps, unsure_too=unsure_too)

    def redo(self, *, skip_overlaps: bool = False) -> Restore:
        with self.alone():
            return self._restorer.redo(skip_overlaps=skip_overlaps)


def not_kept(store: Path, error: Exception) -> Refusal:
    cure = f"If the disk that holds {store} is full, free some room."
    what = f"The files could not be kept for undo, so no change is made to them: {error}."
    return Refusal("NO_SNAPSHOT", f"{what} {cure}")
