"""Tries unmerged work against other work for the same target, to warn of conflicts while they are cheap to avoid."""

import asyncio
import time
from collections.abc import Iterable

from msgspec import Struct

from legion_core.git.reading import changed_paths
from legion_core.git.repository import Commit
from legion_core.merging.jobs import PENDING, Jobs
from legion_core.merging.records import Job
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Event
from legion_core.protocol.messages import FROM_LEGION
from legion_core.protocol.records import ForeseenConflict, MergeRequest, Node

PAUSE = 2.0  # seconds, at least, before each look
REST = 9  # times as long as a look took, so that looking takes a tenth of one core at most
MOST_FILES = 50  # kept for one conflict

WARNING = (
    "Your changes will conflict with the unmerged work of {other}, in {files}. Keep your edits there small, and "
    "leave alone the lines that your task does not need. If you do need them, go on: the merge will be mediated."
)


class Work(Struct, frozen=True):
    """What a job had changed when it was last looked at."""

    base: Commit
    commit: Commit
    paths: frozenset[str]


class Foresight:
    """Keeps `Node.conflicts` true. It looks only at work that may have changed, and only if that has a rival."""

    def __init__(self, jobs: Jobs, worktrees: Worktrees) -> None:
        self._jobs = jobs
        self._worktrees = worktrees
        self._work: dict[int, Work] = {}
        self._stale: set[int] = set()
        self._looking: asyncio.Task[None] | None = None
        jobs.ledger.subscribers.append(self._follow_requests)

    def answered(self, node: Node) -> None:
        """A writer has used a tool. It is warned beside that tool's result, so a warning costs no model call."""
        job = self._jobs.home(node)
        if job is None:
            return
        for conflict in self._jobs.node(job).conflicts:
            if (node.key, conflict.other) not in job.warned:
                job.warned.append((node.key, conflict.other))
                self._jobs.ledger.save(job)
                warning = WARNING.format(other=conflict.other, files=names(conflict.files))
                self._jobs.supervisor.send(node, "reminder", warning, envelope=FROM_LEGION)
        self.changed(job.key)

    def changed(self, key: int) -> None:
        if key not in self._jobs.all:
            return
        self._stale.add(key)
        if self._looking is None or self._looking.done():
            self._looking = self._jobs.supervisor.spawn(self._keep_looking())

    def _follow_requests(self, events: Iterable[Event]) -> None:
        for mr in events:
            if isinstance(mr, MergeRequest) and not self._is_unmerged(job := self._jobs.all[mr.key]):
                self._forget(job)
            elif isinstance(mr, MergeRequest) and mr.status == "open":
                self.changed(mr.key)

    def _is_unmerged(self, job: Job) -> bool:
        mr = self._jobs.mrs.get(job.key)
        is_at_work = self._jobs.node(job).live and not job.is_attempt  # only one of a race's attempts will land
        return is_at_work or (mr is not None and mr.status in PENDING)

    async def _keep_looking(self) -> None:
        spent = 0.0
        while self._stale:
            await asyncio.sleep(max(PAUSE, REST * spent))
            began = time.monotonic()
            await self.look()
            spent = time.monotonic() - began

    async def look(self) -> None:
        """At most once at each job, so that one that keeps writing cannot keep this busy."""
        seen: set[int] = set()
        while unseen := self._stale - seen:
            key = min(unseen)
            seen.add(key)
            self._stale.remove(key)
            try:
                await self._look_at(self._jobs.all[key])
            except Refusal:  # as for a nested repository, of which its delivery will tell
                base = self._jobs.all[key].base
                self._work[key] = Work(base, base, frozenset())

    async def _look_at(self, job: Job) -> None:
        if not self._is_unmerged(job):
            self._forget(job)
            return
        same_target = (one for one in self._jobs.all.values() if (one.into, one.target) == (job.into, job.target))
        rivals = [one for one in same_target if one is not job and self._is_unmerged(one)]
        earlier = self._work.pop(job.key, None)
        if not rivals:
            return
        work = await self._read(job, earlier)
        self._work[job.key] = work
        for rival in rivals:
            theirs = self._work.get(rival.key)
            if theirs is None:
                self._stale.add(rival.key)  # it has had no rival until now, or the session was opened again
            elif work is not earlier:
                self._note(job, rival, await self._conflicts(work, theirs))

    async def _read(self, job: Job, earlier: Work | None) -> Work:
        repository = await self._jobs.drafts()
        if job.change and not self._jobs.node(job).live:
            base = job.change.base
            tree = job.change.commit.tree
        else:
            base = job.base
            tree = await self._worktrees.snapshot(job)
        if earlier and (earlier.base, earlier.commit.tree) == (base, tree):
            return earlier
        paths = frozenset(await changed_paths(repository, base.tree, tree))
        return Work(base, await repository.commit(tree, base.id, "Work so far"), paths)

    async def _conflicts(self, one: Work, other: Work) -> tuple[str, ...]:
        """Only files that both changed count: the two may have begun from different commits."""
        shared = one.paths & other.paths
        if not shared:
            return ()
        merged = await (await self._jobs.drafts()).merge(other.commit, one.base, one.commit)
        return tuple(map(self._jobs.masked, sorted(shared.intersection(merged.conflicts))[:MOST_FILES]))

    def _forget(self, job: Job) -> None:
        self._work.pop(job.key, None)
        others = {conflict.other for conflict in self._jobs.node(job).conflicts}
        for rival in self._jobs.all.values() if others else ():
            if self._jobs.node(rival).id in others:
                self._note(job, rival, ())

    def _note(self, one: Job, other: Job, files: tuple[str, ...]) -> None:
        if not (self._is_unmerged(one) and self._is_unmerged(other)):  # it was decided during the trial
            files = ()
        self._set(self._jobs.node(one), self._jobs.node(other).id, files)
        self._set(self._jobs.node(other), self._jobs.node(one).id, files)

    def _set(self, node: Node, other: str, files: tuple[str, ...]) -> None:
        conflicts = [conflict for conflict in node.conflicts if conflict.other != other]
        if files:
            conflicts.append(ForeseenConflict(other, files))
        conflicts.sort(key=lambda conflict: conflict.other)
        if tuple(conflicts) != node.conflicts:
            node.conflicts = tuple(conflicts)
            self._jobs.ledger.save(node)
