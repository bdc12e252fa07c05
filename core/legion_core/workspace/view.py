"""One opening of a workspace: the rules and variables that its commands get, whether or not there are mounts."""

import asyncio
import os
import shlex
import shutil
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from legion_core.git.private import object_folders
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal
from legion_core.protocol.tools import Access
from legion_core.system.beat import until_beat
from legion_core.system.files import within
from legion_core.system.shared import Shared
from legion_core.workspace import layout
from legion_core.workspace.confinement import Method
from legion_core.workspace.dependencies.copying import copy_files
from legion_core.workspace.dependencies.survey import Dependencies, changed, fingerprints
from legion_core.workspace.guest import GuestHome
from legion_core.workspace.layout import USERS_CHECKOUT, Scratch, resolved
from legion_core.workspace.machine import Machine, inodes_of
from legion_core.workspace.network.addresses import LOOPBACK
from legion_core.workspace.network.gate import Gate
from legion_core.workspace.network.logins import registry_logins
from legion_core.workspace.network.streams import connect
from legion_core.workspace.network.variables import git_setting, proxy_env
from legion_core.workspace.repositories import Repositories
from legion_core.workspace.rules import NONE, READ, SEALED, WRITE, Rule, Rules, access_to, outermost_first
from legion_core.workspace.scope import Scope
from legion_core.workspace.walls import Walls

AGENTS_NICENESS = 10
CHECKS_NICENESS = 5

Ask = Callable[[str], Awaitable[bool]]  # decides on a host that is not allowed already


class Purpose(Struct, frozen=True):
    """What a workspace is for."""

    read_only: bool = False
    checks: bool = False  # it gets the processor ahead of agents
    shares_ports: bool = False  # with the user's own loopback
    lasting: bool = False  # what was installed in it is kept when it closes, until its worktree goes
    inherits: Scratch | None = None  # the workspace whose installs and repository it sees
    caches_of: Scratch | None = None  # the one whose home alone it sees
    guest: GuestHome | None = None  # it is for that agent alone


def root_of(folder: Path, project: Path | None, method: Method) -> str:
    """Where a shell sees the files in `folder`."""
    return str(project if method == "bubblewrap" and can_cover(project) else folder)


def can_cover(project: Path | None) -> bool:
    """A project that holds the user's home cannot be put out of sight."""
    return project is not None and not Path.home().resolve().is_relative_to(project)


class View(ABC):
    """What a workspace's commands see, from when it opens until it closes."""

    look_seconds = 1.0  # between refreshes while its commands run

    def __init__(
        self,
        machine: Machine,
        method: Method,
        dependencies: Dependencies,
        worktree: Worktree | None,
        scratch: Scratch,
        purpose: Purpose,
        ask: Ask,
    ) -> None:
        self.machine = machine
        self.method = method
        self.dependencies = dependencies
        self.worktree = worktree
        self.scratch = scratch
        self.purpose = purpose
        self.folder = worktree.path if worktree else machine.project or Path("/")
        self.root = root_of(self.folder, machine.project, method)
        self.logins = machine.logins(dependencies)
        self.env = (self.logins.env if machine.settings.sandbox == "on" else machine.shell.env) | dependencies.env
        self.rules: Rules = {}
        self.withheld: list[str] = []  # the user's `.env` files
        self.gate: Gate | None = None
        self.gate_port = 0
        self.edition = 0  # grows when a process that has entered no longer has the right rules
        self._ask = ask
        self._stamped: object = None
        self._chore_done: object = None
        self.refresh = Shared(self._catch_up)
        self._looking: asyncio.Task[None] | None = None
        self._commands = 0  # under way
        self._stack = AsyncExitStack()
        self._fingerprints = self._fingerprints_now()
        self._repositories = Repositories.of(worktree, (purpose.inherits or scratch).git) if worktree else None

    @property
    def alive(self) -> bool:
        return True

    async def open(self) -> None:
        """Call `close` even if this fails."""
        machine = self.machine
        scratch = self.scratch
        if not self.purpose.lasting:
            await machine.trash.discard(scratch.path)  # a crash may have left it
            self._stack.push_async_callback(machine.trash.discard, scratch.path)
        shutil.rmtree(scratch.shown, ignore_errors=True)
        for folder in (scratch.open, scratch.shown, Path(machine.shell.spill_dir)):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        self.withheld = await self._find_withheld()
        if repositories := self._repositories:
            async with repositories.furnishing:
                if machine.project:
                    await self._copy_dependencies(machine.project)
                self._stack.enter_context(repositories.in_use(mounted=self.method == "bubblewrap"))
                await repositories.open(await machine.origin.get(), self.seen, self.dependencies.folders)
        await self._confine()

    async def close(self) -> None:
        if self._looking:
            self._looking.cancel()
        await self.refresh.cancel()
        await self._stack.aclose()

    async def _find_withheld(self) -> list[str]:
        return await self.machine.withheld(self.dependencies) if self.machine.settings.sandbox == "on" else []

    async def _copy_dependencies(self, project: Path) -> None:
        """Gives the worktree what an install left among the user's sources."""
        await copy_files(self.dependencies, project, self.folder)

    @abstractmethod
    async def _confine(self) -> None:
        """Works out `rules` and `env`, and starts whatever they need."""

    def _add_project(self) -> None:
        """Adds what is hidden, Legion's own folders, and the project."""
        machine = self.machine
        project = self.machine.project
        rules = self.rules
        others = machine.others_env_files()  # they are judged once the rules are whole
        hidden = [path for path in machine.hidden(self.dependencies) if path not in others]
        layout.hide(rules, [path for path in hidden if not self._is_guests(path)])
        if self.purpose.guest:
            rules |= self._guests_rules
            self.env |= self.purpose.guest.variables(self.method)
        rules |= dict.fromkeys(map(resolved, [*machine.shown, str(self.scratch.shown)]), READ)
        rules |= dict.fromkeys(map(resolved, [machine.shell.spill_dir, str(self.scratch.open)]), WRITE)
        self.env |= registry_logins(self.logins.registries, machine.shell.env, self.scratch.shown, self._opened())
        self.env["LEGION_PROJECT"] = self.seen(str(project or self.folder))
        if project:
            rules[self.seen(str(project))] = Rule("read", str(project))
        if machine.denial():  # what stands in for a denied file has only its size and its date
            self.env |= git_setting(self.env, "core.checkStat", "minimal")
            self.env |= git_setting(self.env, "core.trustctime", "false")
        if self.purpose.read_only and (home := self.purpose.guest):
            self.env |= home.guest.reading_env
            if home.guest.project_folder:
                rules[f"{self.root}/{home.guest.project_folder}"] = NONE
        if self.purpose.read_only:
            # LFS stores each file that git compares, so in a read-only repository even `git status` would fail.
            self.env |= git_setting(self.env, "lfs.storage", str(self.scratch.open / "lfs"))
        if self.worktree and self._repositories:
            self._add_worktree(self.worktree.repository.common)
            rules |= self._repositories.rules(self.root, writable=not self.purpose.read_only)

    @cached_property
    def _guests_rules(self) -> Rules:
        home = self.purpose.guest
        return home.rules(self.machine.shell.env, self.method) if home else {}

    def _is_guests(self, path: str) -> bool:
        return any(within(resolved(path), own) for own in self._guests_rules)

    def _add_worktree(self, common: Path) -> None:
        for objects in (common, *object_folders(common / "objects")[1:]):
            self.rules[self.seen(str(objects))] = Rule("read", str(objects))
        self.rules[self.seen(str(common / "config"))] = NONE  # a remote's address may hold a token
        folder = str(self.folder)
        self.rules[self.root] = Rule("read" if self.purpose.read_only else "write", folder)
        if not within(folder, self.root):
            self.rules[folder] = self.rules[self.root]

    def _laid_out(self) -> None:
        """Once `rules` are whole, and before they are enforced."""
        self.logins = self.machine.logins(self.dependencies)
        self.rules |= self._changing_rules()
        self._stamped = self._stamp()

    def _allowed(self) -> list[str]:
        providers = self.purpose.guest.guest.hosts if self.purpose.guest else ()
        return [*self.logins.registries.hosts, *self.machine.settings.sandbox_network, *providers]

    async def _open_gate(self, proxy: socket.socket, forwarded: dict[int, socket.socket]) -> None:
        self.gate = Gate(self._allowed(), os.environ, self._ask)
        self._stack.push_async_callback(self.gate.close)
        self.gate_port = proxy.getsockname()[1]
        self.env |= proxy_env(self.env, self.gate_port)
        await self.gate.serve(proxy)
        for port, listener in forwarded.items():
            await self.gate.forward(listener, partial(connect, LOOPBACK, port))

    def seen(self, path: str) -> str:
        """Where a shell finds one of the user's own files."""
        project = str(self.machine.project)
        covered = self.worktree is not None and self.root == project and within(path, project)
        return USERS_CHECKOUT + path.removeprefix(project) if covered else path

    def place(self, cwd: Path) -> str:
        """Where a shell finds a folder of the workspace's."""
        return os.path.normpath(Path(self.root, cwd.relative_to(self.folder)))

    def scope(self, tag: str, cwd: Path, *, install: bool, access: Access = "confined") -> Scope:
        """`cwd` is as the machine knows it. An `install`, or a hook, may also read the user's checkout."""
        machine = self.machine
        if self.worktree and os.path.realpath(cwd) == str(cwd):
            with suppress(OSError):  # git keeps no empty folder, and Legion may have been started in one
                cwd.mkdir(parents=True, exist_ok=True)
        seen = self.place(cwd)
        amendments = self._rules_for(access) if self.rules else {}
        return Scope(
            shell=replace(machine.shell, cwd=seen, env=self.env | {"PWD": seen}, tag=tag),
            root=self.root,
            alias=str(self.folder if self.root != str(self.folder) else machine.project or ""),
            rules=self.rules | amendments,
            amendments=amendments,
            read_only=self.method != "none" and (self.purpose.read_only or access == "read_only"),
            niceness=CHECKS_NICENESS if self.purpose.checks else AGENTS_NICENESS,
        )

    def waiting_process(self) -> socket.socket | None:
        """The socket to one that is inside already, and needs only a scope. The caller closes it."""
        return None

    def _rules_for(self, access: Access) -> Rules:
        """What is different for a call with that access."""
        if access != "read_only":
            return {}
        places = (self.root, str(self.folder), str(self.scratch.git))
        writable = [path for path, rule in self.rules.items() if rule.access in ("write", "copy")]
        return {path: READ for path in writable if any(within(path, place) for place in places)}

    async def _catch_up(self) -> None:
        """With what the user has done meanwhile, such as logging in somewhere."""
        self.withheld = await self._find_withheld()
        if self.rules and (stamp := self._stamp()) != self._stamped:
            self.logins = self.machine.logins(self.dependencies)
            rules = self._changing_rules()
            self.rules |= rules
            await self._enforce(rules)
            self._stamped = stamp

    def _stamp(self) -> object:
        """It changes when `_changing_rules` must be enforced again."""
        denied = self._denied()
        return (
            self.machine.logins(self.dependencies).identities,
            denied,
            inodes_of([one.source for one in denied.values()]),
            inodes_of([f"{self.machine.project}/{name}" for name in self.withheld]),
        )

    def _opened(self) -> list[str]:
        """The user's own exceptions."""
        settings = self.machine.settings
        return [resolved(path) for path in (*settings.sandbox_readable, *settings.sandbox_writable)]

    def _needs_env_file(self, path: str) -> bool:
        """One outside the project. Without mounts, a command may have made one that lies where it can write, and to
        hide it would close its folder to new files."""
        if self.method == "bubblewrap" or access_to(resolved("~"), self.rules) == "write":
            return False
        return access_to(path, self.rules) == "write"

    def _changing_rules(self) -> Rules:
        opened = self._opened()
        opened += filter(self._needs_env_file, self.machine.others_env_files())
        hidden = [resolved(path) for path in self.logins.credentials if not self._is_guests(path)]
        hidden += [self.seen(resolved(f"{self.machine.project}/{name}")) for name in self.withheld]
        rules = {path: NONE for path in hidden if path not in opened and self.rules.get(path, NONE) == NONE}
        for path, rule in outermost_first(self._denied()).items():
            access = access_to(path, self.rules | rules)
            if self.rules.get(path) == rule or access not in ("none", rule.access):
                rules[path] = rule
        return rules

    def _denied(self) -> Rules:
        """By the user's deny rules. Only mounts can take one file out of a folder that is open."""
        machine = self.machine
        if self.method != "bubblewrap":
            return {}
        rules = {}
        for top in dict.fromkeys(filter(None, [machine.project, self.folder])):
            for path, access in machine.denied(top).items():
                is_own = self.worktree is not None and within(path, str(self.folder))
                for seen in (path, self.place(Path(path))) if is_own else (self.seen(path),):
                    rules[seen] = replace(SEALED if access == "none" else READ, source=path)
        return rules

    def chore(self) -> str:
        """To run inside, before a command. Git would try to read a denied file that is as new as a worktree's index."""
        own = [path for path, rule in self.rules.items() if rule.sealed and within(path, self.root)]
        if not (own and self.worktree) or self._chore_done == (state := (own, self.worktree.index_version())):
            return ""
        self._chore_done = state
        listing = shlex.join(["git", "--literal-pathspecs", "ls-files", "-z", "--", *own])
        return f"{listing} | git update-index -z --assume-unchanged --stdin"

    @abstractmethod
    async def _enforce(self, rules: Rules) -> None:
        """They have been added to `self.rules` since it opened."""

    @asynccontextmanager
    async def command(self) -> AsyncIterator[list[str]]:
        """Around each command. Gives a list, which afterwards holds the walls that it is known to have met."""
        if self._repositories:
            await self._repositories.refresh()
        await self.refresh()
        self._commands += 1
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._keep_looking())
        try:
            yield []
        finally:
            self._commands -= 1

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(until_beat(self.look_seconds))
            with suppress(Refusal, OSError):  # the next command will meet that, and say so
                await self.refresh()
            if self._is_idle():
                return

    def _is_idle(self) -> bool:
        return not (self._commands or self._has_processes())

    async def admit_latecomers(self, output: str) -> bool:
        """Whether a call that failed so was kept from a file only for being new, and would not be again."""
        return False

    def is_deserted(self) -> bool:
        """Whether it is certain that no command has left a process behind."""
        return False

    def _has_processes(self) -> bool:
        """That commands have left behind, as far as is known."""
        return False

    def disturbed(self) -> str:
        """Says so if the user has changed dependencies that show through here."""
        return changed(self._fingerprints, self._fingerprints_now())

    def _fingerprints_now(self) -> dict[str, object]:
        project = self.machine.project
        return fingerprints(self.dependencies, project) if project and self.worktree else {}

    def walls(self) -> Walls:
        return Walls(
            method=self.method,
            rules=self.rules,
            root=self.root,
            read_only=self.purpose.read_only,
            home=self.env.get("HOME") or "~",
            hidden=[path for path in self.logins.credentials if access_to(resolved(path), self.rules) == "none"],
            env_files=self.withheld,
            dropped=self.machine.shell.env.keys() - self.env.keys(),
        )
