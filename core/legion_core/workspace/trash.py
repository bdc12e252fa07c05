"""Deletes folders while nobody waits: a large one can take a busy disk a minute."""

import asyncio
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from legion_core.config.paths import state_dir
from legion_core.git.worktree import delete
from legion_core.protocol.errors import Refusal
from legion_core.system.process import run_program

GATHER_SECONDS = 3  # folders come in bursts, and one process deletes them all
PATIENCE = 0.15  # seconds that an engine's exit waits, so that a script that runs next finds its state folder at rest
_FINISH = 'rm -rf -- "$@" || { chmod -R u+rwx -- "$@"; rm -rf -- "$@"; }'


class Trash:
    """One folder for all sessions, so that what a crash leaves in it, the next session deletes."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._folder = state_dir() / "trash"
        self._emptying: asyncio.Task[dict[Path, str]] | None = None
        self._gathering: asyncio.TimerHandle | None = None

    def put(self, path: Path) -> None:
        """What cannot be moved stays."""
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            path.rename(self._folder / os.urandom(8).hex())
            self._gathering = self._gathering or asyncio.get_running_loop().call_later(GATHER_SECONDS, self.empty)

    async def discard(self, path: Path) -> None:
        """What cannot be moved is deleted in place."""
        self.put(path)
        await delete(path, self._env)

    def empty(self) -> asyncio.Task[dict[Path, str]]:
        if self._gathering:
            self._gathering.cancel()
            self._gathering = None
        if self._emptying is None or self._emptying.done():
            self._emptying = asyncio.create_task(self._empty())
        return self._emptying

    async def _empty(self) -> dict[Path, str]:
        """Returns each folder that it tried, with what went wrong, if anything."""
        tried: dict[Path, str] = {}
        while waiting := set(self._folder.glob("*")) - tried.keys():
            await run_program(["rm", "-rf", *list(waiting)[:1000]], cwd="/", env={**self._env, "PATH": os.defpath})
            for path in waiting:
                tried[path] = ""
                try:
                    await delete(path, self._env)
                except (Refusal, OSError) as error:  # as for files that a container made as root
                    tried[path] = str(error)
        return tried

    async def close(self) -> None:
        """What is left goes to an `rm` that outlives the engine, so that the disk comes back without a next session."""
        if not (self._emptying or self._gathering):
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(self.empty(), PATIENCE)
        if left := list(self._folder.glob("*")):
            quiet = subprocess.DEVNULL
            argv = ["/bin/sh", "-c", f"({_FINISH}) &", "legion-trash", *map(str, left)]
            env = {"PATH": os.defpath}
            subprocess.run(argv, cwd="/", env=env, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
