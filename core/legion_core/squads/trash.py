"""Deletes checkouts while nobody waits: a large one can take a busy disk a minute."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from legion_core.config.paths import state_dir
from legion_core.git.worktree import delete
from legion_core.protocol.errors import Refusal

PATIENCE = 0.25  # seconds that an engine's exit waits


class Trash:
    """One folder for all sessions, so that what one leaves in it, the next deletes."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env, self._folder = env, state_dir() / "trash"
        self._emptying: asyncio.Task[dict[Path, str]] | None = None

    def put(self, path: Path) -> None:
        """What cannot be moved stays, for the caller to delete in place."""
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            path.rename(self._folder / os.urandom(8).hex())
            self.empty()

    def empty(self) -> asyncio.Task[dict[Path, str]]:
        if self._emptying is None or self._emptying.done():
            self._emptying = asyncio.create_task(self._empty())
        return self._emptying

    async def _empty(self) -> dict[Path, str]:
        """Returns each checkout that it tried, with what went wrong, if anything."""
        tried: dict[Path, str] = {}
        while waiting := set(self._folder.glob("*")) - tried.keys():
            for path in waiting:
                tried[path] = ""
                try:
                    await delete(path, self._env)
                except (Refusal, OSError) as error:  # as for files that a container made as root
                    tried[path] = str(error)
        return tried

    async def close(self) -> None:
        if self._emptying:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._emptying, PATIENCE)
