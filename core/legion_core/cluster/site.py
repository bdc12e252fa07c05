"""What a host does for one agent: it keeps its checkout, and runs its tools and its verify commands."""

import asyncio
import os
import time
from collections.abc import Callable
from pathlib import Path

from legion_core.cluster import notes, places, wire
from legion_core.config.paths import state_dir, user_dir
from legion_core.git import bundles
from legion_core.git.repository import Repository
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal
from legion_core.squads.running import Report, run_in_order
from legion_core.system.owner import Owner
from legion_core.system.process import Shell, command_env
from legion_core.system.sandbox import Confinement, sandbox_problem
from legion_core.system.tags import tagged
from legion_core.tools.toolbox import Workspace, run_tool


class Site:
    def __init__(self, order: wire.Open, owner: Owner, folder: Path, cache: Repository, hidden: list[str]) -> None:
        self._order, self._owner, self._folder, self._cache = order, owner, folder, cache
        self._hidden = (*hidden, "~/.ray", wire.PLACES, str(state_dir()), str(user_dir() / "auth.json"))
        self._env = command_env(order.secret_names, (), order.pass_env)
        self._work, self._checked = Worktree(cache, folder / "work"), Worktree(cache, folder / "verify")
        self._bundle = folder / "bundle"
        self._filled: float | None = None  # when its checkout was, until the index has been refreshed
        self._workspace = Workspace(self._shell("tools", self._work, order.read_only), str(self._work.path))

    @classmethod
    async def open(cls, order: wire.Open, owner: Owner, folder: Path, hidden: list[str]) -> "Site":
        # Unconfined, a shell could read Ray's token, and with it run anything on the user's own machine.
        if order.sandbox and (problem := await sandbox_problem()):
            raise Refusal("START_FAILED", f"There is no sandbox: {problem}")
        env = tagged(command_env(order.secret_names, (), ()), owner.tag("git"))
        return cls(order, owner, folder, await places.open_cache(order, env), hidden)

    async def handle(self, request: wire.Request, on_output: Callable[[str], None]) -> object:
        match request:
            case wire.Use(call):
                return await run_tool(call, self._workspace, on_output)
            case wire.Tips():
                return await places.tips(self._cache)
            case wire.Put(offset, data):
                with self._bundle.open("ab" if offset else "wb") as file:
                    file.write(data)
            case wire.Take(commit):
                await places.take(self._cache, self._bundle, commit)
            case wire.Hold():
                await self._hold(request)
            case wire.Collect():
                return await self._collect(request)
            case wire.Get(offset):
                with self._bundle.open("rb") as file:
                    return os.pread(file.fileno(), wire.CHUNK, offset)
            case wire.Verify(commit, commands):
                return await self._verify(commit, commands)
        return None

    async def _hold(self, order: wire.Hold) -> None:
        work = self._work
        if work.exists:
            await work.checkpoint("Checkpoint")  # or git would not know the new files that are now to go
            await work.reset(order.commit, clean=False)
        else:
            await work.create(order.commit)
            if fault := await self._bootstrap(work, order.commit):
                raise Refusal("START_FAILED", fault)
        self._filled = time.monotonic()
        notes.update(work.path, notes.read(work.path), order.notes)

    async def _collect(self, order: wire.Collect) -> wire.Work:
        """Its index and HEAD stay as they are, so that `git diff` still shows the agent what it has done."""
        if self._filled and time.monotonic() - self._filled > 1:
            # Git reads anew, every time, each file that was written in the same second as the index.
            await self._work.git.ask("update-index", "-q", "--refresh")
            self._filled = None
        tree, size = await self._work.snapshot(), 0
        if tree != order.tree:
            commit = await self._cache.commit(tree, order.base, "Checkpoint")
            await bundles.create(self._cache.git, self._bundle, order.ref, commit.id, [order.base])
            size = self._bundle.stat().st_size
        return wire.Work(size, await asyncio.to_thread(notes.read, self._work.path))

    async def _verify(self, commit: str | None, commands: tuple[str, ...]) -> Report:
        order, checked = self._order, self._checked
        if commit is None:
            return await run_in_order(
                self._owner, order.seconds, self._shell("verify", self._work, order.read_only), commands
            )
        await (checked.reset(commit) if checked.exists else checked.create(commit))
        if fault := await self._bootstrap(checked, commit):
            return Report(fault)
        return await run_in_order(self._owner, order.seconds, self._shell("verify", checked), commands, checked.edited)

    async def _bootstrap(self, checkout: Worktree, commit: str) -> str:
        if not (command := self._order.bootstrap):
            return ""
        report = await run_in_order(self._owner, self._order.seconds, self._shell("verify", checkout), (command,))
        await checkout.reset(commit, clean=False)  # it may have rewritten a lock file, which is nobody's work
        return report.fault and f"The user's worktreeBootstrap failed.\n{report.fault}"

    def _shell(self, name: str, checkout: Worktree, read_only: bool = False) -> Shell:
        path, confinement = str(checkout.path), None
        if self._order.sandbox:
            kept = (str(self._cache.common), str(user_dir()), path if read_only else f"{path}/.git")
            confinement = Confinement(self._order.writable + (() if read_only else (path,)), kept, self._hidden)
        env = self._env | {"LEGION_PROJECT": path}  # the user's own checkout is not on this machine
        return Shell(path, env, self._owner.tag(name), confinement, (), str(self._folder / "spill"))
