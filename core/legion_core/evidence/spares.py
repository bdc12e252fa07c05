"""Checkouts that are done with, kept so that the next one has only the files that differ to write."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from legion_core.config.paths import cache_dir
from legion_core.git.worktree import LARGE_INDEX, Worktree
from legion_core.protocol.errors import Refusal
from legion_core.workspace.dependencies.tool_caches import warm_caches
from legion_core.workspace.trash import Trash

MOST = 3  # while an engine runs. One of a large repository's outlasts it.
CLEAN = "clean"
USED = "used"  # an agent has worked in it, so no verification takes it


def spares_dir() -> Path:
    return cache_dir() / "checkouts"


class Spares:
    """One project's, shared by its sessions. Whoever renames one has it."""

    def __init__(self, project_key: str, trash: Trash) -> None:
        self._folder = spares_dir() / project_key
        self._trash = trash
        self._making: asyncio.Task[None] | None = None
        self._made_at: Path | None = None

    def _all(self) -> list[Path]:
        """The clean ones first."""
        return sorted(self._folder.glob("*"))

    async def create(self, worktree: Worktree, commit: str, *, clean: bool) -> list[str]:
        """As `Worktree.create`. Only a `clean` checkout keeps the caches that an earlier verification left."""
        if self._making and not self._making.done() and clean:
            await asyncio.wait([self._making])
        claimed = worktree.path.with_name(f"{worktree.path.name}.spare")
        await self._trash.discard(claimed)
        for spare in self._folder.glob(f"{CLEAN}-*") if clean else reversed(self._all()):
            with suppress(OSError, Refusal):  # another has taken it, or it cannot be cleaned
                spare.rename(claimed)
                try:
                    for cache in [] if clean else warm_caches(claimed / "files"):
                        await self._trash.discard(claimed / "files" / cache)
                    return await worktree.create(commit, spare=claimed)
                finally:
                    await self._trash.discard(claimed)
        return await worktree.create(commit)

    async def remove(self, worktree: Worktree, *, clean: bool) -> None:
        """As `Worktree.remove`, with no wait for its files to be deleted."""
        untouched = worktree.unwatch()
        if worktree.exists and len(self._all()) < MOST:
            draft = worktree.path.with_name(f"{worktree.path.name}.spare")
            with suppress(OSError, Refusal):
                if clean or worktree.is_large:
                    await self._keep(worktree, draft, clean=clean, untouched=untouched)
            self._trash.put(draft)
        self._trash.put(worktree.path)
        await worktree.remove()

    async def _keep(self, worktree: Worktree, draft: Path, *, clean: bool, untouched: bool) -> None:
        warm = warm_caches(worktree.path) if clean else []
        for path in set(await worktree.leftovers()) - set(warm):
            await self._trash.discard(worktree.path / path)
        if worktree.vacate(draft, untouched=untouched):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            draft.rename(self._folder / f"{CLEAN if clean else USED}-{os.urandom(4).hex()}")

    def make_ahead(self, scratch: Worktree, commit: str) -> None:
        """For a large repository, while its agents work: the next of them, or a verification, will want one."""

        async def make() -> None:
            with suppress(Refusal):  # whoever needs it will meet the same fault, and report it
                await scratch.create(commit)
                await self.remove(scratch, clean=True)

        if not any(self._folder.glob(f"{CLEAN}-*")) and (self._making is None or self._making.done()):
            self._making = asyncio.create_task(make())
            self._made_at = scratch.path

    def is_making(self, path: Path) -> bool:
        return path == self._made_at and self._making is not None and not self._making.done()

    async def close(self) -> None:
        if self._making:
            self._making.cancel()
            await asyncio.gather(self._making, return_exceptions=True)
        for spare in self._all():
            index = spare / "index"
            is_worth_keeping = spare == self._all()[0] and index.exists() and index.stat().st_size > LARGE_INDEX
            if not is_worth_keeping:
                self._trash.put(spare)
