"""What a host does for one agent: it keeps its checkout, and runs its tools and its verify commands."""

import asyncio
import os
import shlex
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from legion_core.backends.confined import WorkspaceExecutor
from legion_core.backends.rpc import Forker
from legion_core.cluster import places, wire
from legion_core.cluster.notes import read_notes, unpack_included, update_notes
from legion_core.evidence.checking import Checker
from legion_core.evidence.results import Batch, Result
from legion_core.evidence.running import run_in_order
from legion_core.git import bundles
from legion_core.git.reading import changed_paths
from legion_core.git.repository import Repository
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal
from legion_core.system.owner import Owner
from legion_core.system.process import Shell, command_env
from legion_core.system.tags import tagged
from legion_core.tools.leftovers import LocalLeftovers
from legion_core.workspace.confinement import probe
from legion_core.workspace.dependencies.install import install_commands
from legion_core.workspace.layout import Scratch
from legion_core.workspace.machine import Machine
from legion_core.workspace.memory import MemoryQueue
from legion_core.workspace.trash import Trash
from legion_core.workspace.workspace import Purpose, Workspace


class HostCheckout:
    """One agent's checkout and workspace on a host, and its verification's."""

    def __init__(self, order: wire.Open, owner: Owner, folder: Path, cache: Repository, hidden: list[str]) -> None:
        self._order = order
        self._folder = folder
        self._cache = cache
        self._work = Worktree(cache, folder / "work")
        self._checked = Worktree(cache, folder / "verify")
        self._base = Worktree(cache, folder / "base/checkout")  # a workspace sees what lies beside it
        self._has_base: bool | None = None  # whether its dependencies could be installed
        self._bundle = folder / "bundle"
        self._included = folder / "notes.tar"
        self._filled: float | None = None  # when its checkout was, until the index has been refreshed
        self._hosts: asyncio.Queue[str] = asyncio.Queue()
        self._answers: dict[str, asyncio.Future[bool]] = {}
        self._forker = Forker(owner)
        self._checker = Checker(self._forker, owner, self._refuse_unconfined)
        env = command_env(order.secret_names, (), order.settings.pass_env)
        self._shell = Shell("/", env, owner.tag("workspace"), set(), str(folder / "spill"))
        self._leftovers = LocalLeftovers(owner, folder / "spill")
        self._memory = MemoryQueue(order.settings.min_free_mem_mb)
        self._trash = Trash(env)
        self._hidden = [*hidden, wire.PLACES]
        self._installed = self._workspace(self._work, "work", Purpose(lasting=True))
        self._own = self._installed
        if order.read_only:
            self._own = self._workspace(self._work, "reader", Purpose(read_only=True, inherits=self._installed.scratch))
        self._cwd = Path(os.path.normpath(self._work.path / order.subfolder))
        self._executor = WorkspaceExecutor(self._own, self._forker, self._checker, owner.tag("tools"), self._cwd)

    @classmethod
    async def open(cls, order: wire.Open, owner: Owner, folder: Path, hidden: list[str]) -> "HostCheckout":
        # Unconfined, a shell could read Ray's token, and with it run anything on the user's own machine.
        found = await probe(wanted=order.settings.sandbox == "on")
        if found.method == "none" and found.problem:
            raise Refusal("START_FAILED", f"There is no sandbox: {found.problem}")
        env = tagged(command_env(order.secret_names, (), ()), owner.tag("git"))
        return cls(order, owner, folder, await places.open_cache(order, env), hidden)

    def _workspace(self, checkout: Worktree, name: str, purpose: Purpose, project: Worktree | None = None) -> Workspace:
        """A `project` stands in for the user's checkout: its dependencies show through, at its path."""
        shell = replace(self._shell, prefix=self._activation(project or checkout))
        repository = self._cache
        if project and project.git.git_dir:
            repository = Repository(project.git, project.git.git_dir, self._cache.common, self._cache.git.env)

        async def opened() -> Repository:
            return repository

        fork = self._forker.fork_for_mounts
        top = project.path if project else None
        machine = Machine(self._order.settings, shell, top, opened, fork, self._trash, self._memory)
        machine.more_hidden = self._hidden
        machine.denial = lambda: self._order.denial
        return Workspace(lambda: machine, checkout, Scratch(self._folder / "private" / name), purpose, self._ask)

    def _activation(self, checkout: Worktree) -> str | None:
        """Set by the shell, since a folder that a workspace's own variables name would be mounted read-only."""
        if not self._order.virtualenv:
            return None
        prefix = shlex.quote(str(checkout.path / self._order.virtualenv))
        return f'export VIRTUAL_ENV={prefix} PATH={prefix}/bin:"$PATH"'

    async def _refuse_unconfined(self) -> None:
        raise Refusal("NO_SANDBOX", "This machine's sandbox has stopped working.")

    async def _ask(self, host: str) -> bool:
        if host not in self._answers:
            self._answers[host] = asyncio.get_running_loop().create_future()
            self._hosts.put_nowait(host)
        return await asyncio.shield(self._answers[host])

    async def close(self, *, force: bool) -> None:
        await self._executor.close(force=force)
        await self._trash.close()

    async def handle(self, request: wire.Request, on_output: Callable[[str], None]) -> object:
        match request:
            case wire.RunTool(call, access):
                return await self._executor.run(call, on_output, access=access)
            case wire.IsRunning(name):
                return await self._leftovers.is_running(name)
            case wire.AwaitEnd(name):
                await self._leftovers.ended(name)
            case wire.ReadLog(log, most):
                return await self._leftovers.read(log, most)
            case wire.Stop(name):
                return await self._leftovers.stop(name)
            case wire.NextHost():
                return await self._hosts.get()
            case wire.Allow(host, allowed):
                self._answers[host].set_result(allowed)
            case wire.Tips():
                return await places.tips(self._cache)
            case wire.Put(offset, data):
                with self._bundle.open("ab" if offset else "wb") as file:
                    file.write(data)
            case wire.Take(commit):
                await places.take(self._cache, self._bundle, commit)
            case wire.Include():
                self._bundle.rename(self._included)
            case wire.Hold():
                await self._hold(request)
            case wire.Collect():
                return await self._collect(request)
            case wire.Get(offset):
                with self._bundle.open("rb") as file:
                    return os.pread(file.fileno(), wire.CHUNK, offset)
            case wire.Verify(commands):
                async with self._checker.shell(self._own, self._cwd) as execute:
                    return await run_in_order(execute, commands)
            case wire.RunChecks(commit, batch):
                return await self._run_checks(commit, batch)
        return None

    async def _create(self, checkout: Worktree, commit: str) -> None:
        await checkout.create(commit)
        await asyncio.to_thread(unpack_included, self._included, checkout.path)

    async def _run_checks(self, commit: str, batch: Batch) -> tuple[Result, ...]:
        """As on the user's machine, dependencies are installed again only if those of the base do not fit."""
        await self._create(self._checked, commit)
        if self._has_base is None:
            self._has_base = await self._install_base()
        if not self._has_base:
            workspace = self._workspace(self._checked, "verify", Purpose(checks=True))
            return await self._checker.run(workspace, self._checked, self._order.install, batch)
        purpose = Purpose(checks=True, caches_of=Scratch(self._folder / "private/base"))
        workspace = self._workspace(self._checked, "verify", purpose, self._base)
        async with workspace.opened():
            changed = await changed_paths(self._cache, self._order.base, commit)
            implied = await install_commands(workspace.dependencies, self._base.path, self._checked.path, changed)
            return await self._checker.run(workspace, self._checked, implied, batch)

    async def _install_base(self) -> bool:
        """In a checkout that no agent touches. If it fails there, the work may be what mends it."""
        settings = self._order.settings
        has_mounts = (await probe(wanted=settings.sandbox == "on")).method == "bubblewrap"
        if not (has_mounts and (self._order.install or settings.worktree_bootstrap)):
            return False
        self._base.path.parent.mkdir(exist_ok=True)
        await self._create(self._base, self._order.base)
        workspace = self._workspace(self._base, "base", Purpose(checks=True, lasting=True))
        return not (await self._checker.install(workspace, self._base, self._order.install)).fault

    async def _hold(self, order: wire.Hold) -> None:
        work = self._work
        if work.exists:
            await work.checkpoint("Checkpoint")  # or git would not know the new files that are now to go
            await work.reset(order.commit, clean=False)
        else:
            await self._create(work, order.commit)
            self._cwd.mkdir(parents=True, exist_ok=True)
            if fault := (await self._checker.install(self._installed, work, self._order.install)).fault:
                raise Refusal("INSTALL_FAILED", fault)
        self._filled = time.monotonic()
        update_notes(self._cwd, read_notes(self._cwd), order.notes)

    async def _collect(self, order: wire.Collect) -> wire.Work:
        """Its index and HEAD stay as they are, so that `git diff` still shows the agent what it has done."""
        if self._filled and time.monotonic() - self._filled > 1:
            # Git reads anew, every time, each file that was written in the same second as the index.
            await self._work.git.ask("update-index", "-q", "--refresh")
            self._filled = None
        tree = await self._work.snapshot()
        size = 0
        if tree != order.tree:
            commit = await self._cache.commit(tree, order.base, "Checkpoint")
            await bundles.create(self._cache.git, self._bundle, order.ref, commit.id, [order.base])
            size = self._bundle.stat().st_size
        return wire.Work(size, await asyncio.to_thread(read_notes, self._cwd))
