"""The workspace of the agents that write in the user's own checkout. It is the real thing, with walls around it."""

import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from glob import glob
from pathlib import Path

from msgspec.structs import replace

from legion_core.config.exposure import exposing
from legion_core.git.program import Git
from legion_core.protocol.tools import Access
from legion_core.system.files import within
from legion_core.system.shared import Shared
from legion_core.workspace import layout
from legion_core.workspace.confinement import Method
from legion_core.workspace.dependencies.survey import Dependencies
from legion_core.workspace.dependencies.tool_caches import cache_folders
from legion_core.workspace.layout import Scratch, resolved
from legion_core.workspace.machine import Machine
from legion_core.workspace.protected import Protected
from legion_core.workspace.rules import NONE, READ, WRITE, Rule, Rules
from legion_core.workspace.scope import Scope
from legion_core.workspace.set_aside import Watch, take_away
from legion_core.workspace.sharing import SharingView
from legion_core.workspace.unmounted import UnmountedView
from legion_core.workspace.view import Ask, Purpose, View
from legion_core.workspace.walls import Walls
from legion_core.workspace.workspace import Workspace

_DATABASE_SOCKETS = ("/run/postgresql", "/run/mysqld", "/run/redis", "/tmp/.s.PGSQL.*", "/tmp/mysql.sock")
_SOCKETS_SECONDS = 1.0

OnSetAside = Callable[[Path, Path], None]  # told where a file was, and where it is now


class CheckoutView(View):
    """What a view of the checkout adds, with mounts or without."""

    on_set_aside: OnSetAside
    _protected: Protected
    _replaceable: dict[str, str]
    _unkept: Sequence[str] = ()  # read-only, since a change to them could not be undone
    _taken: tuple[Path, ...] = ()  # all that has been set aside
    _watch: Watch | None = None
    _users_changes = 0  # under way outside it, with the user's word
    _lingering = False  # at the last look, something that a command started was still running

    async def open(self) -> None:
        self._stack.enter_context(exposing(str(self.folder), self.machine.shell.cwd))
        await self._find_protected()
        if self.purpose.guest:
            self.purpose.guest.furnish(self._protected)
        await super().open()

    async def close(self) -> None:
        await super().close()
        if self._lingering:
            self._set_aside()
        if self._watch:
            self._watch.end()
            self._watch = None

    async def _find_protected(self) -> None:
        self._protected = await Protected.find(Git(self.folder, self.machine.env), self.machine.shell.cwd)
        self._replaceable = self._protected.replaceable()

    async def _find_withheld(self) -> list[str]:
        return []  # the project's own programs need them

    def _needs_env_file(self, path: str) -> bool:
        """Also that of a checkout which holds this one, as a linked worktree or a submodule: dotenv looks upwards."""
        folder = os.path.dirname(path)
        encloses = within(self.root, folder) and not within(resolved("~"), folder) and os.path.exists(f"{folder}/.git")
        return encloses or super()._needs_env_file(path)

    def _add_project(self) -> None:
        super()._add_project()
        self.rules[self.root] = WRITE
        self.rules |= self._protection()
        self.rules |= {resolved(path): READ for path in self.machine.worktrees if os.path.isdir(path)}

    def _protection(self) -> Rules:
        """A path that the user has opened stays open."""
        opened = [resolved(path) for path in self.machine.settings.sandbox_writable]
        unkept = [path for path in self.machine.unkept if not any(within(path, folder) for folder in opened)]
        freed = dict.fromkeys(self._unkept, WRITE)
        self._unkept = unkept
        rules = {path: rule for path, rule in self._protected.rules().items() if path not in opened}
        return freed | rules | dict.fromkeys(unkept, READ)

    def _changing_rules(self) -> Rules:
        return self._protection() | super()._changing_rules()

    def _stamp(self) -> object:
        return super()._stamp(), {path: _inode(path) for path in (*self._protected.settings, *self.machine.unkept)}

    def _rules_for(self, access: Access) -> Rules:
        return self._protected.rules_for_git() if access == "git" else super()._rules_for(access)

    async def _catch_up(self) -> None:
        self._set_aside()
        if not self._protected.git_folders and os.path.isdir(f"{self.root}/.git"):
            await self._find_protected()
        await super()._catch_up()

    @asynccontextmanager
    async def command(self) -> AsyncIterator[list[str]]:
        async with super().command() as walls:
            self._keep_watch()
            earlier = len(self._taken)
            try:
                yield walls
                await self._look_after_commands()
            except BaseException:
                self._set_aside()
                raise
            walls += map(_was_set_aside, self._taken[earlier:])

    @cached_property
    def _look_after_commands(self) -> Shared:
        async def look() -> None:
            self._set_aside()

        return Shared(look)

    @asynccontextmanager
    async def users_change(self) -> AsyncIterator[None]:
        """Around a call that the user has let outside. What it makes is theirs."""
        self._set_aside()
        self._users_changes += 1
        self._keep_watch()
        try:
            yield
        finally:
            self._replaceable = self._protected.replaceable()
            self._users_changes -= 1
            self._keep_watch()

    def _set_aside(self) -> None:
        """A file that does not exist cannot be made read-only. So one that a command may have made is taken away."""
        could_be_an_agents = self._could_be_an_agents()
        self._lingering = self.alive and self._has_processes()
        before = self._replaceable
        now = self._replaceable = self._protected.replaceable()
        taken = {}
        if now != before and could_be_an_agents:
            taken = take_away(before, os.urandom(4).hex())
            self._replaceable = self._protected.replaceable()
        for path, kept in taken.items():
            self.on_set_aside(path, kept)
        self._keep_watch()
        self._taken += tuple(taken)

    def _could_be_an_agents(self) -> bool:
        return bool(self._commands or self._lingering) and not self._users_changes

    def _keep_watch(self) -> None:
        earlier = self._watch
        if earlier and self._could_be_an_agents() and earlier.replaceable == self._replaceable:
            earlier.renew()
            return
        self._watch = None
        if self._could_be_an_agents():
            with suppress(OSError):  # on a full disk, a command may be what makes room
                self._watch = Watch(self._replaceable)
        if earlier:
            earlier.end()

    def walls(self) -> Walls:
        return replace(super().walls(), in_checkout=True, unkept=self._unkept)


class MountedCheckout(CheckoutView, SharingView):
    """The home is the user's own, read-only, so that no change to it seems to work and is then lost."""

    _rules_before_sockets: Rules
    _found_sockets: dict[str, object]
    _sockets_seen = 0.0

    async def _private_machine(self) -> Rules:
        scratch = self.scratch
        home = resolved(self.env.get("HOME") or "/")
        rules = layout.temporary_folders(self.env, scratch, await self._needed(), showing=True)
        if home != "/" and os.path.isdir(home):
            rules[home] = READ
        caches, moved = cache_folders(self.env, self.folder, scratch.open)
        self.env |= moved
        rules |= {folder: scratch.copy(folder) for folder in map(resolved, caches) if not within(folder, self.root)}
        installs = [*self.dependencies.outside, *(f"{folder}/bin" for folder in caches)]
        rules |= {path: READ for path in map(resolved, installs) if os.path.isdir(path) and not within(path, self.root)}
        layout.hide(rules, glob("/tmp/krb5cc_*"))
        return rules | {path: Rule("read", path) for path in _database_sockets()}

    def _hide_sockets(self) -> None:
        self._rules_before_sockets = dict(self.rules)
        layout.hide(self.rules, self._sockets())

    def _sockets(self) -> dict[str, object]:
        """Those to hide, which may come and go. None is reached through an overlay."""
        if time.monotonic() - self._sockets_seen > _SOCKETS_SECONDS:
            spared = [*_database_sockets(), *self._opened()]
            found = layout.sockets_in_sight(self._rules_before_sockets, ["read"])
            self._found_sockets = {path: _inode(path) for path in found if not any(within(path, one) for one in spared)}
            self._sockets_seen = time.monotonic()
        return self._found_sockets

    def _stamp(self) -> object:
        return super()._stamp(), self._sockets()

    def _changing_rules(self) -> Rules:
        return super()._changing_rules() | dict.fromkeys(self._sockets(), NONE)

    def scope(self, tag: str, cwd: Path, *, install: bool, access: Access = "confined") -> Scope:
        return replace(super().scope(tag, cwd, install=install, access=access), witness=self.machine.witness)

    def _is_idle(self) -> bool:
        return super()._is_idle() and not self._lingering


class UnmountedCheckout(CheckoutView, UnmountedView):
    """Landlock can only grant, so with it nothing in a writable checkout can be read-only."""

    def _protection(self) -> Rules:
        return {} if self.method == "landlock" else super()._protection()

    def _rules_for(self, access: Access) -> Rules:
        if access == "git" and self.method == "landlock":
            return dict.fromkeys(self._protected.git_folders, WRITE)
        return super()._rules_for(access)

    async def _confine(self) -> None:
        await super()._confine()
        if self.gate:
            self.gate.allows_port = lambda port: True


class CheckoutWorkspace(Workspace):
    def __init__(
        self, machine: Callable[[], Machine], scratch: Scratch, purpose: Purpose, ask: Ask, on_set_aside: OnSetAside
    ) -> None:
        super().__init__(machine, None, scratch, purpose, ask)
        self._on_set_aside = on_set_aside

    def _new_view(self, method: Method) -> View:
        kind = MountedCheckout if method == "bubblewrap" else UnmountedCheckout
        view = kind(self.machine, method, self.dependencies, None, self.scratch, self.purpose, self._ask_and_tell)
        view.on_set_aside = self._on_set_aside
        return view


def checkout_rules(machine: Machine, protected: Protected) -> Rules:
    """For the file tools, which check these themselves."""
    rules = {protected.project: WRITE} | dict.fromkeys(map(resolved, protected.settings), READ)
    layout.hide(rules, [*machine.hidden(Dependencies()), "/proc"])
    rules |= dict.fromkeys(map(resolved, [*machine.shown, *machine.worktrees, machine.shell.spill_dir]), READ)
    layout.open_up(rules, machine.settings.sandbox_readable, machine.settings.sandbox_writable)
    return rules


def _database_sockets() -> list[str]:
    return [resolved(path) for pattern in _DATABASE_SOCKETS for path in glob(pattern)]


def _inode(path: str) -> tuple[int, int] | None:
    """A file that the user saves under its name anew is no longer the one that was mounted."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns


def _was_set_aside(path: Path) -> str:
    return f"{path} configures agents or git, so it was taken away again. To make it, use `outside`."
