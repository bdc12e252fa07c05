"""The session's way to the snapshot store, which works in threads and is loaded when it is first wanted."""

import asyncio
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from legion_core.config.exposure import exposing
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.tools import Access
from legion_core.supervisor.services import Services
from legion_core.supervisor.shells import Shells
from legion_core.supervisor.snapshot_jobs import Jobs
from legion_core.system.beat import until_beat
from legion_core.workspace.snapshots.leases import BEAT, WORKTREE_BEAT
from legion_core.workspace.snapshots.records import Call, Recorded, Rewrites, Turn

if TYPE_CHECKING:
    from legion_core.git.worktree import Worktree
    from legion_core.workspace.snapshots.history import History
    from legion_core.workspace.snapshots.store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")
GRACE = 2.0  # seconds into a call, on a machine without bubblewrap, within which all that changes is its work
THREADS = 3  # of its own, so that a long first snapshot holds up nothing else that needs a thread


class Snapshots:
    """Keeps a checkout's files around whatever may change them, and tells what the session's agents did change."""

    def __init__(self, services: Services, shells: Shells) -> None:
        self._services = services
        self._shells = shells
        self.project = Path(services.session.project)
        self._threads = ThreadPoolExecutor(THREADS, "snapshots")
        self._jobs: dict[Path, Jobs] = {}
        self._opening = threading.Lock()
        self._store: Store | None = None
        self._pristine: tuple[str, Path] | None = None  # a tree, and the journal that holds its files
        self._reading_pristine = asyncio.Lock()
        self._at_work: set[Path] = set()  # the checkouts that are followed, from a call until `rest`
        self._open_calls: Counter[float] = Counter()  # by the beat that each needs, while that has a timer

    def top_of(self, node: Node) -> Path:
        """The user's checkout, or the worktree that it works in."""
        return Path(self._services.tree.assignments[node.key].workspace)

    def turn_of(self, node: Node) -> Turn:
        assignment = self._services.tree.assignments[node.key]
        return Turn(self._services.session.key, node.key, assignment.turn, assignment.turn_title or node.task)

    async def use(self, top: Path, work: Callable[["History"], T]) -> T:
        """Runs `work` in a thread, on the history of that checkout."""
        outcome, done = self._jobs_of(top).add(work)
        await done
        return outcome.result()

    def _jobs_of(self, top: Path) -> Jobs:
        if top not in self._jobs:
            self._jobs[top] = Jobs(self._threads, lambda: self._history(top))
        return self._jobs[top]

    def _history(self, top: Path) -> "History":
        with self._opening:
            if self._store is None:
                from legion_core.workspace.snapshots.store import Store

                self._store = Store(self.project, self._shells.env)
        return self._store.history(top)

    async def adopt(self, worktree: "Worktree", tree: str) -> None:
        """Takes the first snapshot of one that has just been created from `tree`. Git writes the same files each time,
        so a session reads only its first such worktree whole."""
        if not worktree.is_worth_watching:
            return
        with suppress(Refusal):  # its first call will meet the same fault, and report it
            async with self._reading_pristine:
                if not await self._start_from_pristine(worktree, tree):
                    self._pristine = None
                    self._pristine = tree, await self.use(worktree.path, lambda history: history.keep_as_pristine())
            worktree.note_unchanged()

    async def _start_from_pristine(self, worktree: "Worktree", tree: str) -> bool:
        from legion_core.git.reading import changed_paths

        if self._pristine is None:
            return False
        earlier, other = self._pristine
        paths = await changed_paths(worktree.repository, earlier, tree) if earlier != tree else set()
        if any(os.path.basename(path) == ".gitattributes" for path in paths):  # it changes how other files are written
            return False
        return await self.use(worktree.path, lambda history: history.start_from(other, map(os.fsencode, paths)))

    async def touched(self, top: Path) -> list[str] | None:
        """For a worktree's checkpoint: what may have changed since its last. None if that is not known."""
        if top in self._at_work:
            with suppress(Refusal):
                paths = await self.use(top, lambda history: history.touched())
                return None if paths is None else list(map(os.fsdecode, paths))
        return None

    # Around a change

    @asynccontextmanager
    async def keeping(
        self,
        node: Node,
        path: Path | None = None,
        *,
        top: Path | None = None,
        access: Access = "outside",
        rewrites: Rewrites | None = None,
    ) -> AsyncIterator[None]:
        """What changes inside this block is the node's work. Refused, before the block, if files cannot be kept.

        `path`: the one file that will be written. `top`: where, if not in the node's own workspace.
        """
        top = top or self.top_of(node)
        turn = self.turn_of(node)
        step = self.turn_of(self._services.tree.root) if top == self.project else turn
        name = os.fsencode(path.relative_to(top)) if path else None
        has_grace = not path and (await self._shells.confinement()).method != "bubblewrap"
        async with self._keeping(top, Call(turn, step, name, access=access, grace=GRACE if has_grace else 0), rewrites):
            yield

    @asynccontextmanager
    async def merging(self, title: str, step: int, old: str, new: str, paths: Collection[str]) -> AsyncIterator[None]:
        """For Legion's own change to the user's branch or files, which is undone by itself."""
        from legion_core.workspace.protected import configuration_in

        title = self._services.masked(title)
        turn = Turn(self._services.session.key, -1, step, title, is_merge=True)
        with exposing(str(self.project)) if any(map(configuration_in, paths)) else nullcontext():
            async with self._keeping(self.project, Call(turn, turn, merged=(old.encode(), new.encode()))):
                yield

    @asynccontextmanager
    async def _keeping(self, top: Path, call: Call, rewrites: Rewrites | None = None) -> AsyncIterator[None]:
        self._at_work.add(top)
        jobs = self._jobs_of(top)
        begun, done = jobs.add(partial(self._begin, call, time.monotonic(), rewrites))

        def end(asked: float, history: "History") -> None:
            if not begun.exception():
                history.end(begun.result(), asked)

        beat = BEAT if top == self.project else WORKTREE_BEAT
        has_timer = beat in self._open_calls
        self._open_calls[beat] += 1
        if not has_timer:
            self._renew_lease(beat)
        try:
            await done
            begun.result()
            yield
        finally:
            self._open_calls[beat] -= 1
            ended, done = jobs.add(partial(end, time.monotonic()))
            await done
            if not begun.exception():
                self._report(ended.exception())

    def _begin(self, call: Call, asked: float, rewrites: Rewrites | None, history: "History") -> int:
        number = history.begin(call, asked, rewrites)
        if history.top == self.project:
            try:
                self._shells.unkept[:] = map(str, history.unkept(call.turn.session))
            except Refusal:
                history.end(number)
                raise
        return number

    def _report(self, error: BaseException | None) -> None:
        if isinstance(error, Refusal):
            self._services.warn(error.message)
        elif error:
            log.error("a snapshot failed", exc_info=error)

    def _renew_lease(self, beat: float) -> None:
        if not self._open_calls[beat]:
            del self._open_calls[beat]
            return
        if self._store:
            self._store.lease.renew()
        asyncio.get_running_loop().call_later(until_beat(beat), self._renew_lease, beat)

    # What was changed

    async def changes(self, node: Node) -> list[Recorded]:
        """All that the node and those below it changed in its workspace, and is not undone. Oldest first."""
        session = self._services.session
        tree = self._services.tree
        if not self.top_of(node).is_dir():  # a worktree that has been merged
            return []
        if node.key == ROOT:
            return await self.use(
                self.project, lambda history: history.changes(session.forked_from | {session.key: inf})
            )
        keys = {other.key for other in tree.nodes.values() if other is node or node in tree.ancestors(other)}
        changes = await self.use(self.top_of(node), lambda history: history.changes({session.key: inf}))
        return [each for each in changes if each.turn.node in keys]

    async def merges(self) -> dict[int, bool]:
        """Those of this session that are on record, by step, and whether each stands or is undone."""
        merges = await self.use(self.project, lambda history: history.merges())
        return {turn.number: stands for turn, stands in merges.items() if turn.session == self._services.session.key}

    async def patch(self, node: Node, changes: list[Recorded]) -> str:
        """Some of `changes(node)` as a patch, with nobody else's edits in it."""
        if not changes:
            return ""
        await self._shells.learn_secrets()
        patch = await self.use(self.top_of(node), lambda history: history.patch(changes))
        return self._services.masked(patch)

    async def prune_if_due(self) -> None:
        if self._store:
            await asyncio.wrap_future(self._threads.submit(self._store.prune_if_due))

    def rest(self, top: Path) -> None:
        """Nobody works there now, so it needs no watcher."""
        self._at_work.discard(top)
        if self._store:
            self._threads.submit(self._store.rest, top)

    async def close(self) -> None:
        if self._store:
            self._store.closing.set()
        await asyncio.gather(*(jobs.finish() for jobs in self._jobs.values()))
        await asyncio.to_thread(self._threads.shutdown)
        if self._store:
            self._store.close()
