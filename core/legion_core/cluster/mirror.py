"""Keeps a host's checkout and a worktree here in step. The worktree is the one that counts."""

import asyncio
import shutil
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec import Struct, field

from legion_core.cluster import wire
from legion_core.cluster.host_channel import HostChannel
from legion_core.cluster.notes import pack_included, read_notes, update_notes
from legion_core.git import bundles
from legion_core.git.repository import Commit, Repository
from legion_core.git.worktree import Worktree
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal

CONFLICT = "[Another agent changed the same lines meanwhile. Resolve the conflict markers in {}.]"
SECRET = "A secret must be taken out of {}, in {}, before those files can go to the cluster."

FindSecrets = Callable[[str], Awaitable[list[str]]]  # the files of a tree that the gate would stop for one


class Courier:
    """Carries commits to hosts and back."""

    def __init__(self, repository: Repository, scratch: Path) -> None:
        self._repository = repository
        self._scratch = scratch
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send(self, channel: HostChannel, commit: str) -> None:
        """One at a time for each host, so that agents who reach a cold one together do not each bring everything."""
        async with self._turns[channel.host.node]:
            held = await channel.ask(wire.Tips(), list[wire.Hash])
            async with self._file() as path:
                if await bundles.create(self._repository.git, path, bundles.new_ref(), commit, held):
                    await channel.upload(path)
                    await channel.ask(wire.Take(commit))

    async def include(self, channel: HostChannel, paths: tuple[str, ...]) -> None:
        async with self._file() as path:
            await asyncio.to_thread(pack_included, self._repository.top, paths, path)
            await channel.upload(path)
            await channel.ask(wire.Include())

    async def fetch(self, channel: HostChannel, base: Commit) -> tuple[Commit, wire.Notes]:
        """What the host's checkout holds now: `base`, or a commit on it, among the drafts."""
        ref = bundles.new_ref()
        work = await channel.ask(wire.Collect(base.id, base.tree, ref), wire.Work)
        if not work.size:
            return base, work.notes
        async with self._file() as path:
            await channel.download(path, work.size)
            return await bundles.accept(self._repository.drafts, path, ref, base.id), work.notes

    @asynccontextmanager
    async def _file(self) -> AsyncIterator[Path]:
        """In the session's folder, where no sandboxed command can swap it."""
        try:
            folder = tempfile.mkdtemp(prefix="bundle-", dir=self._scratch)
            try:
                yield Path(folder, "bundle")
            finally:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        except OSError as error:
            raise Refusal("IO_ERROR", f"A bundle could not be stored: {error}") from None


class Mirror(Struct, kw_only=True):
    """Files that hold a secret reach the worktree, where the gate will find them, but no commit and no host."""

    courier: Courier
    channel: HostChannel
    worktree: Worktree
    cwd: Path  # which holds its notes
    message: str  # of each checkpoint
    news: list[str]  # what the agent must be told is added to it
    find_secrets: FindSecrets
    writes: bool
    behind: bool = False  # a pull has found changes here that the host lacks
    _agreed: Commit | None = None  # the last commit that both sides had
    _notes: wire.Notes = field(default_factory=dict)

    async def push(self) -> None:
        """Gives the host what has changed here: a child's edits, or a merged MR."""
        commit, private = await self._own()
        if self._agreed is None:
            await bundles.check_portable(self.worktree.git, commit.id)
        elif (commit.tree, private) == (self._agreed.tree, self._notes):
            return
        elif self.writes:
            await self.pull()  # what a background process has written there would be lost
            commit, private = await self._own()
        await self.courier.send(self.channel, commit.id)
        await self.channel.ask(wire.Hold(commit.id, private))
        self._agreed = commit
        self._notes = private
        self.behind = False

    async def _own(self) -> tuple[Commit, wire.Notes]:
        tree = await self.worktree.snapshot()
        if paths := await self.find_secrets(tree):
            raise Refusal("CHECKPOINT_REFUSED", SECRET.format(names(paths), self.worktree.path))
        commit = await self.worktree.checkpoint(self.message, tree)
        return commit, await asyncio.to_thread(read_notes, self.cwd)

    async def pull(self) -> None:
        """Brings back what has changed there."""
        if not self.writes or self._agreed is None:
            return
        theirs, private = await self.courier.fetch(self.channel, self._agreed)
        if theirs != self._agreed:
            await self._adopt(self._agreed, theirs)
        self._agreed = theirs
        if private != self._notes:
            try:
                await asyncio.to_thread(update_notes, self.cwd, self._notes, private)
            except OSError as error:
                raise Refusal("CHECKPOINT_REFUSED", str(error)) from None
            self._notes = private

    async def _adopt(self, base: Commit, theirs: Commit) -> None:
        """Only the host's files are taken. The commit on the branch is Legion's own."""
        worktree = self.worktree
        ours = await worktree.snapshot()
        merged = await worktree.repository.drafts.merge(Commit(base.id, ours), base, theirs)
        await worktree.move_files(ours, merged.tree)
        if not await self.find_secrets(merged.tree):
            await worktree.checkpoint(self.message, merged.tree)
        self.behind = merged.tree != theirs.tree
        if merged.conflicts:
            self.news.append(CONFLICT.format(names(merged.conflicts)))
