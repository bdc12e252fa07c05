"""The view with Landlock, Seatbelt or no sandbox: the worktree is at its own path, and dependencies are copies."""

import socket
import time
from pathlib import Path

from msgspec.structs import replace

from legion_core.config.paths import cache_dir
from legion_core.protocol.tools import Access
from legion_core.system.files import entries, modified, within
from legion_core.system.tags import tagged
from legion_core.workspace import layout, seatbelt
from legion_core.workspace.dependencies.cloning import clone, clone_hooks
from legion_core.workspace.dependencies.tool_caches import private_caches
from legion_core.workspace.rules import NONE, READ, WRITE, Rule, Rules
from legion_core.workspace.scope import Scope
from legion_core.workspace.view import View, can_cover
from legion_core.workspace.walls import Walls

SHARED_TMP = "/tmp"


class UnmountedView(View):
    """No namespace holds its processes, so they carry a tag: that of the machine's shell, and its scratch's name."""

    _cloned_hooks: tuple[str, str] | None = None  # the user's folder, and its copy
    _granted_at = 0.0  # no process of this edition is older

    async def _copy_dependencies(self, project: Path) -> None:
        await super()._copy_dependencies(project)
        assert self.worktree
        scratch = self.purpose.inherits or self.scratch
        self.env = await clone(self.dependencies, project, self.folder, scratch.open, self.env, self.withheld)
        hooks = self.worktree.repository.common / "hooks"
        if clone_hooks(hooks, scratch.hooks, project, self.folder):
            self._cloned_hooks = (str(hooks), str(scratch.hooks))

    def seen(self, path: str) -> str:
        return self._cloned_hooks[1] if self._cloned_hooks and path == self._cloned_hooks[0] else path

    async def _confine(self) -> None:
        machine = self.machine
        scratch = self.scratch
        settings = self.machine.settings
        await machine.trash.discard(scratch.short_temporary)
        scratch.short_temporary.mkdir(0o700)
        self._stack.push_async_callback(machine.trash.discard, scratch.short_temporary)
        self.env = tagged(self.env, f"{machine.shell.tag}-{scratch.path.name}")
        self.env["TMPDIR"] = str(scratch.short_temporary)
        if settings.sandbox == "off":
            self.env["LEGION_PROJECT"] = str(machine.project or self.folder)
            return
        self.env |= private_caches(self.env, scratch.open)
        self.rules[str(scratch.short_temporary)] = WRITE
        self._add_project()
        if self._cloned_hooks:
            self.rules[self._cloned_hooks[1]] = READ
        if self.purpose.inherits:
            self.rules[str(self.purpose.inherits.open)] = READ
        self._share_go_cache()
        self._share_tmp()
        layout.open_up(self.rules, settings.sandbox_readable, settings.sandbox_writable)
        self._laid_out()
        self._granted_at = time.time()
        if settings.sandbox_network != "open":
            await self._open_gate(socket.create_server(("127.0.0.1", 0), backlog=512), {})

    def _share_go_cache(self) -> None:
        """It tracks its inputs, so it may stay warm. Verification has its own, which no agent's shell can write."""
        whose = "checks" if self.purpose.checks else "agents"
        folder = cache_dir() / "go-build" / f"{whose}-{layout.digest(str(self.machine.project))}"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.env["GOCACHE"] = layout.resolved(str(folder))
        self.rules[self.env["GOCACHE"]] = WRITE

    def _share_tmp(self) -> None:
        """Many a suite names it outright. It stays read-only if it holds the home, the project or anything hidden."""
        guarded = [path for path, rule in self.rules.items() if rule.access != "write"]
        guarded += [layout.resolved("~"), str(self.machine.project)]
        if not any(within(path, layout.resolved(SHARED_TMP)) for path in guarded):
            self.rules[layout.resolved(SHARED_TMP)] = Rule("write", sockets=False)

    async def _enforce(self, rules: Rules) -> None:
        self.edition += 1
        self._granted_at = time.time()

    async def admit_latecomers(self, output: str) -> bool:
        """Landlock grants a folder that holds something hidden entry by entry, and so not one that came later."""
        if self.method != "landlock" or "permission denied" not in output.lower():
            return False
        hidden = [Path(path) for path, rule in self.rules.items() if rule.access == "none"]
        folders = {folder for path in hidden for folder in path.parents}
        changed = [folder for folder in folders if modified(folder) > self._granted_at]
        named = [entry.path for folder in changed for entry in entries(folder) if entry.name in output]
        came = [path for path in named if path not in self.rules and Path(path) not in folders]
        if not any(modified(path) > self._granted_at for path in came):
            return False
        await self._enforce({})
        return True

    def scope(self, tag: str, cwd: Path, *, install: bool, access: Access = "confined") -> Scope:
        scope = super().scope(tag, cwd, install=install, access=access)
        scope.landlock = self.method == "landlock"
        if not install and (checkout := self._out_of_reach()):
            scope.rules = scope.rules | {checkout: NONE}
        if self.method == "seatbelt":
            scope.shell.wrapper = seatbelt.wrapper(scope.rules, open_network=self.gate is None)
        return scope

    def _out_of_reach(self) -> str:
        """An import from the user's checkout must fail rather than pass."""
        project = self.machine.project
        return str(project) if self.worktree and self.method != "none" and can_cover(project) else ""

    def walls(self) -> Walls:
        return replace(super().walls(), checkout=self._out_of_reach())
