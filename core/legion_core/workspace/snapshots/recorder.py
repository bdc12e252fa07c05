"""Takes snapshots of a checkout, and tells whose each change was."""

import os
import time
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from math import inf
from pathlib import Path

from msgspec.structs import replace

from legion_core.workspace.snapshots.git_state import GitState
from legion_core.workspace.snapshots.journal import Journal
from legion_core.workspace.snapshots.leases import Lease
from legion_core.workspace.snapshots.objects import Objects, content_of
from legion_core.workspace.snapshots.records import Call, Change, Key, Rewrites, parent_of
from legion_core.workspace.snapshots.scanner import Scanner
from legion_core.workspace.snapshots.selection import is_cache
from legion_core.workspace.snapshots.testimony import Claim, Testimony, ended_logs
from legion_core.workspace.witness import written_at

Links = dict[bytes, tuple[str, Claim]]  # for a file, a witness's log and its claim on another of the file's names


class Recorder:
    """What a sandbox's witness saw it change is an agent's. What appears during a call that has no witness is recorded
    as unsure. Any other change is the user's, and is not recorded. Its caller holds the checkout's lock."""

    def __init__(
        self,
        top: Path,
        journal: Journal,
        scanner: Scanner,
        objects: Objects,
        lease: Lease,
        git: GitState,
        witnesses: Path | None,
    ) -> None:
        """`witnesses`: the folder of their logs. A worktree has none, and its refs and index are Legion's own."""
        self._top = top
        self._journal = journal
        self._scanner = scanner
        self._objects = objects
        self._lease = lease
        self._git = git
        self._witnesses = witnesses
        self.over: dict[int, float] = {}  # calls that have ended, and when, which no snapshot has yet followed
        self.rewrites: dict[int, Rewrites] = {}  # of the calls whose tool keeps such a list
        self.last_command: Call | None = None
        self.seen_at = 0  # when the latest snapshot began, in nanoseconds
        self.true_since = -inf  # the same, by the monotonic clock

    def snapshot(
        self,
        *,
        everything: bool = False,
        ending: int = 0,
        restored: Collection[Change] = (),
        suspects: Collection[bytes] = (),
    ) -> None:
        """`restored`: what an undo has just written. `suspects`: files to look at, whatever the watcher says."""
        began = time.monotonic()
        self.seen_at = time.time_ns()
        ended = ended_logs(self._witnesses) if self._witnesses else []
        with self._journal.transaction():
            changes = self._scanner.scan(everything=everything)
            changes += self._scanner.look_at(suspects)
            if self._witnesses:
                changes += self._git.refresh(self._journal)
            own = {(change.key, entry) for change in restored for entry in (change.before, change.after)}
            changes = [change for change in changes if (change.key, change.after) not in own]
            testimony = self._journal.testimony()
            watched = testimony.read(self._witnesses, self._scanner.stale) if self._witnesses else set()
            calls = self._journal.calls()
            claims = testimony.by_inode()
            linked = self._journal.files_by_inode({*claims, *(call.inode for _, _, call in calls)} - {0})
            changes += self._scanner.look_at(linked)
            links = {path: claims[inode] for path, inode in linked.items() if inode in claims}
            self._note_rebuilt([call for _, _, call in calls], testimony)
            closed = self._attribute(changes, calls, ending, testimony, watched, links)
            testimony.move_on(self._top, self.seen_at, self._scanner.read)
            self._journal.set_testimony(testimony)
        for log in ended:
            log.unlink()
        self._scanner.in_step = True
        self.true_since = began
        for number in closed:
            self.forget(number)

    def sweep(self) -> None:
        """For a worktree, which has no witness: what was written through a hard link is its last command's work."""
        files = self._scanner.sweep()
        self.snapshot()
        self._scanner.in_step = False
        with self._journal.transaction():
            changes = self._scanner.look_at(files)
            if changes and self.last_command:
                self._journal.record(self.last_command, changes)
        self._scanner.in_step = True

    def _note_rebuilt(self, calls: list[Call], testimony: Testimony) -> None:
        """So that an undo can say what it leaves."""

        @cache
        def left_out(path: bytes) -> bytes:
            """The folder of that kind which it is, or lies in."""
            if above := path and left_out(parent_of(path)):
                return above
            seen = self._journal.seen(path)
            return path if path in self._scanner.left_out or (seen and seen.keeping == "left out") else b""

        paths = [path for log in testimony.logs.values() for path in log.claims]
        paths += [parent_of(call.path) for call in calls if call.path]
        if any(call.path is None and call.access == "outside" for call in calls):
            paths += self._scanner.left_out
        if folders := {left_out(path) for path in paths if left_out(path) and not is_cache(path)}:
            self._journal.note_rebuilt(folders)

    def forget(self, number: int) -> None:
        self.over.pop(number, None)
        self.rewrites.pop(number, None)

    def _attribute(
        self,
        changes: list[Change],
        calls: list[tuple[int, str, Call]],
        ending: int,
        testimony: Testimony,
        watched: set[str],
        links: Links,
    ) -> list[int]:
        """Records each change for the call that most likely made it. Returns the calls that are over."""
        ends = {number: self._end_of(number, lease, call) for number, lease, call in calls}
        shares = {number: self._share_of(call, changes, ends[number]) for number, _, call in calls}
        calls.sort(key=lambda each: (each[2].path is None, each[0] != ending))
        made: defaultdict[Call, list[Change]] = defaultdict(list)
        background = cache(self._journal.background_call)
        for change in changes:
            author = testimony.author(self._top, change, links.get(change.path)) if change.is_working_file else None
            for number, _, call in calls:
                end = ends[number]
                session = call.turn.session
                is_in_time = end is None or number == ending or self._is_before(change, end)
                if change.key in shares[number]:
                    made[call].append(shares[number][change.key])
                    break
                if author and call.path is None:
                    if session == author[0]:
                        made[call].append(_doubted(change, author[1] or not is_in_time))
                        break
                elif session in watched and _would_be_seen(change, call):
                    continue
                elif call.may_change(change) and is_in_time:
                    made[call].append(_doubted(change, self._may_be_users(change, number, call)))
                    break
            else:
                if author and (last := background(author[0])):
                    made[last].append(_doubted(change, author[1]))
        for call, own in made.items():
            self._journal.record(call, own)
        over = [number for number, end in ends.items() if end is not None]
        for number in over:
            self._journal.close_call(number)
        return over

    def _end_of(self, number: int, lease: str, call: Call) -> float | None:
        """None while it is under way, as a dead engine's merge is for as long as its git has the index."""
        if number in self.over:
            return self.over[number]
        if call.turn.is_merge and self._git.is_locked():
            return None
        return self._lease.ended(lease, in_worktree=self._witnesses is None)

    def _share_of(self, call: Call, changes: list[Change], end: float | None) -> dict[Key, Change]:
        """A merge's own changes. One that ended with nothing to show for it has none."""
        if not call.turn.is_merge or len(call.merged) != 2 or not changes:
            return {}
        from legion_core.workspace.snapshots.merges import Merge

        share = Merge(self._git, self._objects, *call.merged).share_of(changes)
        return share if end is None or not all(change.is_unsure for change in share.values()) else {}

    def _may_be_users(self, change: Change, number: int, call: Call) -> bool:
        """Of a change that no witness has seen."""
        if not self._witnesses:
            return False
        if call.path:
            is_its_file = change.path == call.path or bool(change.inode)
            return number in self.rewrites and is_its_file and not _is_among(change, self.rewrites[number])
        if call.turn.is_merge:
            return True
        if not change.is_working_file:
            return call.access != "git" and not call.grace
        return not call.grace or written_at(os.fsencode(self._top) + b"/" + change.path) / 1e9 > call.began + call.grace

    def _is_before(self, change: Change, moment: float) -> bool:
        """A deletion has no time. It counts as the agent's, since putting a file back costs nobody any work."""
        if change.kind != "file":
            return self._git.written_at(change.kind) <= moment
        if change.after is None or change.after.is_folder:
            return True
        try:
            return os.lstat(self._top / os.fsdecode(change.path)).st_ctime <= moment
        except OSError:
            return False


def _would_be_seen(change: Change, call: Call) -> bool:
    """Whether a witness's silence clears the call. It does not see git's own files."""
    if call.access == "outside":
        return False
    return change.is_working_file or call.access != "git"


def _is_among(change: Change, rewrites: Rewrites) -> bool:
    if any(entry and entry.keeping == "large" for entry in (change.before, change.after)):
        return True
    made = [entry.content if entry else b"" for entry in (change.before, change.after)]
    return any(made == list(map(content_of, rewrite)) for rewrite in rewrites)


def _doubted(change: Change, is_unsure: bool) -> Change:
    """Putting back what has gone costs nobody any work."""
    holds_work = not change.is_working_file or (change.after and not change.after.is_folder)
    return replace(change, is_unsure=True) if is_unsure and holds_work else change
