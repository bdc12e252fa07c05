"""A workspace: what one worktree's agents, one read-only agent or one verification see of the machine."""

import asyncio
import os
import shutil
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from legion_core.git.private import object_folders
from legion_core.git.program import naming_disk_faults
from legion_core.git.worktree import Worktree
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.system.files import within
from legion_core.workspace import confinement, layout, namespaces, programs, seatbelt
from legion_core.workspace.confinement import Method
from legion_core.workspace.dependencies import cloning
from legion_core.workspace.dependencies.survey import Dependencies, changed, copy_files, fingerprints
from legion_core.workspace.layout import USERS_CHECKOUT, Scratch, resolved
from legion_core.workspace.machine import Logins, Machine
from legion_core.workspace.namespaces import Namespaces
from legion_core.workspace.network.addresses import local_ports
from legion_core.workspace.network.gate import Gate
from legion_core.workspace.network.logins import registry_logins
from legion_core.workspace.network.variables import proxy_env
from legion_core.workspace.repositories import Repositories
from legion_core.workspace.rules import NONE, READ, WRITE, Rule, Rules, access_to
from legion_core.workspace.scope import Scope
from legion_core.workspace.walls import Walls, refused_hosts

AGENTS_NICENESS, CHECKS_NICENESS = 10, 5


class Purpose(Struct, frozen=True):
    """What a workspace is for."""

    read_only: bool = False
    checks: bool = False  # it gets the processor ahead of agents, and a fresh look at the user's dependencies
    lasting: bool = False  # what was installed in it is kept when it closes, until its worktree goes
    inherits: Scratch | None = None  # the workspace whose installs it sees


def root_of(folder: Path, project: Path | None, method: Method) -> str:
    """Where a shell sees the files in `folder`. A project that holds the user's home cannot be covered."""
    covers = method == "bubblewrap" and project and not Path.home().resolve().is_relative_to(project)
    return str(project if covers else folder)


class Workspace:
    """It is open while anyone uses it. Closing ends its processes, and leaves its files."""

    def __init__(
        self,
        machine: Callable[[], Machine],
        worktree: Worktree | None,
        scratch: Scratch,
        purpose: Purpose,
        ask: Callable[[str], Awaitable[bool]],
    ) -> None:
        """With no `worktree` it is on the user's own checkout. `ask` decides on a host that is not allowed already."""
        self._current_machine = machine  # the settings may be reloaded between one opening and the next
        self.machine, self.scratch, self.purpose = machine(), scratch, purpose
        self.folder = worktree.path if worktree else self.machine.project or Path("/")
        self.dependencies = Dependencies()
        self.method: Method = "none"
        self.on_asking: set[Callable[[bool], None]] = set()  # told while the user is being asked about a host
        self._worktree, self._ask = worktree, ask
        self._users = self._asking = 0
        self._lock = asyncio.Lock()
        self._stack: AsyncExitStack | None = None
        self._reset()

    def _reset(self) -> None:
        self._root = str(self.folder)
        self._rules: Rules = {}
        self._env: dict[str, str] = {}
        self._mounted: list[str] = []
        self._fingerprints: dict[str, object] = {}
        self._namespaces: Namespaces | None = None
        self._repositories: Repositories | None = None
        self._gate: Gate | None = None

    # Its life

    async def acquire(self) -> None:
        """Call `release` once for each call that returns."""
        async with self._lock:
            if self._namespaces and not self._namespaces.alive:
                await self._close()
            if self._stack is None:
                self._stack = AsyncExitStack()
                try:
                    await self._open(self._stack)
                except BaseException:
                    await asyncio.shield(self._close())
                    raise
            self._users += 1

    async def release(self, *, after: float = 0) -> None:
        """`after` some seconds, it has stayed open for someone who was about to use it."""
        if after:
            await asyncio.sleep(after)
        self._users -= 1
        async with self._lock:
            if not self._users:
                await self._close()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        await self.acquire()
        try:
            yield
        finally:
            await asyncio.shield(self.release())

    async def close(self) -> None:
        """Whoever still uses it."""
        async with self._lock:
            await self._close()

    async def _close(self) -> None:
        stack, self._stack = self._stack, None
        if stack:
            await stack.aclose()
            self._reset()

    @naming_disk_faults
    async def _open(self, stack: AsyncExitStack) -> None:
        self.machine = self._current_machine()
        machine, scratch = self.machine, self.scratch
        self.method = (await machine.confinement()).method
        self._root = root_of(self.folder, machine.project, self.method)
        self.dependencies = await (machine.dependencies.get(0) if self.purpose.checks else machine.dependencies.get())
        if machine.project:
            self._fingerprints = fingerprints(self.dependencies, machine.project)
        if not self.purpose.lasting:
            await machine.trash.discard(scratch.path)  # a crash may have left it
            stack.push_async_callback(machine.trash.discard, scratch.path)
        shutil.rmtree(scratch.shown, ignore_errors=True)
        for folder in (scratch.open, scratch.shown):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        os.makedirs(machine.shell.spill_dir, 0o700, exist_ok=True)
        self._env = dict(self._logins.env if machine.settings.sandbox == "on" else machine.shell.env)
        self._env |= self.dependencies.env
        await self._furnish(stack)
        await (self._open_with_mounts(stack) if self.method == "bubblewrap" else self._open_without_mounts(stack))

    async def _furnish(self, stack: AsyncExitStack) -> None:
        """Gives the worktree what an install left among the user's sources, and a repository of its own."""
        machine, worktree = self.machine, self._worktree
        if worktree is None:
            return
        if machine.project:
            await copy_files(self.dependencies, machine.project, worktree.path, machine.env)
        joins = self.purpose.inherits is not None and self.purpose.inherits.git.exists()
        folder = (self.purpose.inherits if joins and self.purpose.inherits else self.scratch).git
        self._repositories = Repositories(worktree, folder, mounted=self.method == "bubblewrap")
        await self._repositories.open(await machine.origin.get(), self.seen)
        if not joins:
            stack.callback(self._repositories.close)

    def seen(self, path: str) -> str:
        """Where a shell finds one of the user's own files."""
        project = str(self.machine.project)
        covered = self._worktree is not None and self._root == project and within(path, project)
        return USERS_CHECKOUT + path.removeprefix(project) if covered else path

    # With mounts

    async def _open_with_mounts(self, stack: AsyncExitStack) -> None:
        machine, scratch, settings = self.machine, self.scratch, self.machine.settings
        gated = settings.sandbox_network != "open"
        rules = layout.private_machine(self._env, scratch, self._needed(), self.purpose.inherits)
        for prefix in map(resolved, self.dependencies.outside):
            if access_to(prefix, rules) != "copy":
                rules[prefix] = scratch.copy(prefix, inherited=self.purpose.inherits)
        if os.path.exists(programs.SSH_CONFIG):
            rules[resolved(programs.SSH_CONFIG)] = Rule(
                "read", str(programs.write_ssh_config(scratch.shown, gated=gated))
            )
        self._rules = await self._with_project(rules)
        self._mount_dependencies(stack)
        if os.path.isfile(netrc := self._env.get("NETRC", "")) and os.path.getsize(netrc):
            self._rules[resolved("~/.netrc")] = Rule("read", netrc)  # curl and git look nowhere else
        layout.hide_sockets(self._rules)
        layout.open_up(self._rules, settings.sandbox_readable, settings.sandbox_writable)
        everywhere = self._rules.get("/") == WRITE
        argv = namespaces.command(confinement.bubblewrap() or "bwrap", open_network=not gated, writable_root=everywhere)
        try:
            self._namespaces = Namespaces(argv, machine.env | {"BASH_ENV": ""})
            stack.push_async_callback(self._namespaces.close)
            await self._namespaces.open()
        except OSError as error:
            raise Refusal("START_FAILED", f"bubblewrap could not start: {error}. Run `legion doctor spawn`.") from None
        ports = local_ports(self._allowed()) if gated else []
        to_mount = {path: rule for path, rule in self._rules.items() if path != "/"}
        not_copied, listeners = await self._namespaces.mount(machine.fork, to_mount, [*ports, 0] if gated else [])
        if gated:
            await self._open_gate(stack, listeners.pop(), dict(zip(ports, listeners, strict=True)))
        await self._make_up_for(not_copied)

    def _needed(self) -> list[str]:
        """What must be in sight although it lies in a temporary folder."""
        machine = self.machine
        needed = layout.python_installation()
        if machine.project:
            needed.append(str(machine.project.parent))  # its siblings may be its dependencies
            venvs = [machine.project / folder for folder in (*self.dependencies.folders, *self.dependencies.outside)]
            needed += [str(python.resolve().parents[1]) for venv in venvs if (python := venv / "bin/python").exists()]
        return needed

    def _mount_dependencies(self, stack: AsyncExitStack) -> None:
        """Over each empty mount point. A folder that the agent has made afresh is its own, and is left alone."""
        project, removers = self.machine.project, {}
        for name in self.dependencies.folders if project and self._worktree else ():
            point = self.folder / name
            if point.resolve() != point or not _is_vacant(point, self.folder):
                continue
            point.mkdir(parents=True, exist_ok=True)
            self._rules[f"{self._root}/{name}"] = self.scratch.copy(name, f"{project}/{name}", self.purpose.inherits)
            self._mounted.append(name)
            removers[f"{self._root}/{name}"] = partial(self._unmount, name)
        if removers and not self.purpose.read_only:
            unmounter = programs.Unmounter(self.scratch.shown, removers, self._env)
            stack.callback(unmounter.close)
            self._env["PATH"] = f"{unmounter.bin}{os.pathsep}{self._env.get('PATH', os.defpath)}"

    def _unmount(self, name: str) -> None:
        point = self.folder / name
        if point.resolve() == point:
            point.rmdir()
            point.mkdir()
            self._mounted.remove(name)
            self.machine.trash.put(Path(self.scratch.changes(name)))

    async def _make_up_for(self, not_copied: list[str]) -> None:
        """Where the kernel or the disk allows no overlay, dependencies are copied and caches are moved."""
        for name in [name for name in self._mounted if f"{self._root}/{name}" in not_copied]:
            assert self.machine.project
            self._mounted.remove(name)
            await cloning.copy_folder(self.machine.project / name, self.folder / name, self.machine.env)
        if resolved(self._env.get("HOME") or "/") in not_copied:
            self._env |= cloning.private_caches(self._env, self.scratch.open)

    # Without mounts

    async def _open_without_mounts(self, stack: AsyncExitStack) -> None:
        machine, scratch, settings = self.machine, self.scratch, self.machine.settings
        if machine.project and self._worktree:
            outside = (self.purpose.inherits or scratch).open
            self._env = await cloning.clone(self.dependencies, machine.project, self.folder, outside, self._env)
        await machine.trash.discard(scratch.short_temporary)
        scratch.short_temporary.mkdir(0o700)
        stack.push_async_callback(machine.trash.discard, scratch.short_temporary)
        self._env["TMPDIR"] = str(scratch.short_temporary)
        if settings.sandbox == "off":
            self._env["LEGION_PROJECT"] = str(machine.project or self.folder)
            return
        self._env |= cloning.private_caches(self._env, scratch.open)
        self._rules = await self._with_project({str(scratch.short_temporary): WRITE})
        if self.purpose.inherits:
            self._rules[str(self.purpose.inherits.open)] = READ
        layout.open_up(self._rules, settings.sandbox_readable, settings.sandbox_writable)
        if settings.sandbox_network != "open":
            await self._open_gate(stack, socket.create_server(("127.0.0.1", 0), backlog=512), {})

    # Either way

    async def _with_project(self, rules: Rules) -> Rules:
        """Adds what is hidden, Legion's own folders, and the project."""
        machine, project, folder = self.machine, self.machine.project, str(self.folder)
        layout.hide(rules, machine.hidden(self.dependencies))
        rules |= dict.fromkeys(map(resolved, [*machine.shown, str(self.scratch.shown)]), READ)
        rules |= dict.fromkeys(map(resolved, [machine.shell.spill_dir, str(self.scratch.open)]), WRITE)
        self._env |= registry_logins(self._logins.registries, machine.shell.env, self.scratch.shown, install=False)
        self._env["LEGION_PROJECT"] = self.seen(str(project or folder))
        if project:
            rules[self.seen(str(project))] = Rule("read", str(project))
            rules |= {self.seen(f"{project}/{name}"): NONE for name in self.dependencies.hidden}
        if self._worktree is None or self._repositories is None:
            self._env |= _lfs_storage(self._env, self.scratch.open / "lfs")
            return rules
        common = self._worktree.repository.common
        for objects in (common, *object_folders(common / "objects")[1:]):
            rules[self.seen(str(objects))] = Rule("read", str(objects))
        rules[self.seen(str(common / "config"))] = NONE  # a remote's address may hold a token
        own = Rule("read" if self.purpose.read_only else "write", folder)
        rules |= {self._root: own} if within(folder, self._root) else {self._root: own, folder: own}
        if self.purpose.read_only:
            self._env |= _lfs_storage(self._env, self.scratch.open / "lfs")
        return rules | self._repositories.rules(self._root, writable=not self.purpose.read_only)

    @property
    def _logins(self) -> Logins:
        return self.machine.logins(self.dependencies)

    def _allowed(self) -> list[str]:
        return [*self._logins.registries.hosts, *self.machine.settings.sandbox_network]

    async def _open_gate(
        self, stack: AsyncExitStack, proxy: socket.socket, forwarded: dict[int, socket.socket]
    ) -> None:
        self._gate = Gate(self._allowed(), os.environ, self._ask_with_clocks_held)
        stack.push_async_callback(self._gate.close)
        self._env |= proxy_env(self._env, proxy.getsockname()[1])
        await self._gate.serve(proxy)
        for port, listener in forwarded.items():
            await self._gate.forward(listener, port)

    async def _ask_with_clocks_held(self, host: str) -> bool:
        self._count_question(+1)
        try:
            return await self._ask(host)
        finally:
            self._count_question(-1)

    def _count_question(self, change: int) -> None:
        self._asking += change
        for listener in self.on_asking:
            listener(self._asking > 0)

    # For those who use it

    def scope(self, tag: str, cwd: Path, *, install: bool = False) -> Scope:
        """`cwd` is as the machine knows it. An `install`, or a hook, may also read the user's checkout."""
        machine, rules, env = self.machine, self._rules, self._env
        if self._worktree:
            with suppress(OSError):  # git keeps no empty folder, and Legion may have been started in one
                cwd.mkdir(parents=True, exist_ok=True)
        if install and rules:
            self._install_logins.mkdir(exist_ok=True)
            env = env | registry_logins(self._logins.registries, machine.shell.env, self._install_logins, install=True)
        elif out_of_reach := self._out_of_reach():
            rules = rules | {out_of_reach: NONE}
        seen = os.path.normpath(Path(self._root, cwd.relative_to(self.folder)))
        shell = replace(machine.shell, cwd=seen, env=env | {"PWD": seen}, tag=tag)
        if self.method == "seatbelt":
            shell.wrapper = seatbelt.wrapper(rules, open_network=self._gate is None)
        return Scope(
            shell=shell,
            root=self._root,
            alias=str(self.folder if self._root != str(self.folder) else machine.project or ""),
            rules=rules,
            namespaces_of=self._namespaces.pid if self._namespaces else 0,
            landlock=self.method == "landlock",
            niceness=CHECKS_NICENESS if self.purpose.checks else AGENTS_NICENESS,
        )

    @property
    def _install_logins(self) -> Path:
        return self.scratch.shown / "install"

    def forget_install_logins(self) -> None:
        shutil.rmtree(self._install_logins, ignore_errors=True)

    def _out_of_reach(self) -> str:
        """Without mounts, an import from the user's checkout must fail rather than pass."""
        project = self.machine.project
        if not (project and self._worktree and self.method in ("landlock", "seatbelt")):
            return ""
        return "" if Path.home().resolve().is_relative_to(project) else str(project)

    async def refresh(self) -> None:
        """Before a command."""
        if self._repositories:
            with suppress(Refusal, OSError):  # the worktree has been deleted, as the command will find
                await self._repositories.follow()

    def disturbed(self) -> str:
        """Says so if the user has changed dependencies that show through here."""
        if not (self.machine.project and self._worktree):
            return ""
        return changed(self._fingerprints, fingerprints(self.dependencies, self.machine.project))

    def wall_met(self, command: str, output: str, *, failed: bool) -> str:
        """What stopped a command that has just ended, if the workspace did, and what would open it."""
        if self._gate and (hosts := self._gate.take_refused()):
            return refused_hosts(hosts)
        if failed and self._gate and (hosts := self._gate.undecided()):
            return f"The user has yet to say whether {names(hosts)} may be reached. Try again later."
        if not failed or not self._rules:
            return ""
        walls = Walls(
            method=self.method,
            read_only=self.purpose.read_only,
            own_network=bool(self._namespaces and self._gate),
            home=self._env.get("HOME") or "~",
            hidden=[path for path in self._logins.credentials if access_to(resolved(path), self._rules) == "none"],
            env_files=self.dependencies.hidden,
            dropped=self.machine.shell.env.keys() - self._env.keys(),
            mounted=self._mounted,
            checkout=self._out_of_reach(),
        )
        return walls.met(command, output)


def _is_vacant(point: Path, checkout: Path) -> bool:
    """Whether nothing is there, and the package that the folder belongs to has not been deleted."""
    if point.is_dir():
        return not any(point.iterdir())
    owner = point.parent.parent if point.parent.name.startswith(".") or point.parent.name == "vendor" else point.parent
    return not point.exists() and (owner.is_dir() or not owner.is_relative_to(checkout))


def _lfs_storage(env: dict[str, str], folder: Path) -> dict[str, str]:
    """LFS stores each file that git compares, so in a read-only repository even `git status` would fail."""
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    setting = {f"GIT_CONFIG_KEY_{count}": "lfs.storage", f"GIT_CONFIG_VALUE_{count}": str(folder)}
    return setting | {"GIT_CONFIG_COUNT": str(count + 1)}
