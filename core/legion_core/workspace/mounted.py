"""The view with bubblewrap: the worktree lies at the project's path, and dependencies and the home are overlays."""

import os
import socket
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from legion_core.protocol.errors import Refusal
from legion_core.protocol.tools import Access
from legion_core.system.spawn import bare
from legion_core.workspace import confinement, layout, namespaces, programs, unmounting
from legion_core.workspace.dependencies.copying import copy_folder
from legion_core.workspace.dependencies.project_files import is_under
from legion_core.workspace.dependencies.tool_caches import private_caches
from legion_core.workspace.layout import resolved
from legion_core.workspace.namespaces import Namespaces
from legion_core.workspace.network.addresses import local_ports
from legion_core.workspace.rules import DELETED, WRITE, Rule, Rules, access_to
from legion_core.workspace.scope import Scope
from legion_core.workspace.view import View
from legion_core.workspace.walls import Walls


class MountedView(View):
    """It has namespaces of its own, and closing it ends every process in them."""

    shares_loopback = False
    _namespaces: Namespaces

    @cached_property
    def _mounted(self) -> dict[str, int]:
        """The dependency folders that are overlays, each with the inode of its mount point."""
        return {}

    @property
    def alive(self) -> bool:
        return self._namespaces.alive

    async def _confine(self) -> None:
        gated = self.machine.settings.sandbox_network != "open"
        await self._lay_out(gated=gated)
        self._laid_out()
        await self._start_namespaces(gated=gated)
        ports = self._forwarded_ports() if gated else []
        to_mount = {path: rule for path, rule in self.rules.items() if path != "/"}
        not_copied, listeners = await self._namespaces.mount(self.machine.fork, to_mount, [*ports, 0] if gated else [])
        if gated:
            await self._open_gate(listeners.pop(), dict(zip(ports, listeners, strict=True)))
        await self._make_up_for(not_copied)

    async def _lay_out(self, *, gated: bool) -> None:
        settings = self.machine.settings
        rules = self.rules = await self._private_machine()
        if os.path.exists(programs.SSH_CONFIG):
            ssh_config = programs.write_ssh_config(self.scratch.shown, gated=gated)
            rules[resolved(programs.SSH_CONFIG)] = Rule("read", str(ssh_config))
        self._add_project()
        self._add_dependencies()
        if os.path.isfile(netrc := self.env.get("NETRC", "")) and os.path.getsize(netrc):
            rules[resolved("~/.netrc")] = Rule("read", netrc)  # curl and git look nowhere else
        self._hide_sockets()
        layout.open_up(rules, settings.sandbox_readable, settings.sandbox_writable)

    async def _private_machine(self) -> Rules:
        earlier = self.purpose.inherits or self.purpose.caches_of
        rules = layout.private_machine(self.env, self.scratch, await self._needed(), earlier)
        for prefix in map(resolved, self.dependencies.outside):
            if access_to(prefix, rules) != "copy":
                rules[prefix] = self.scratch.copy(prefix, inherited=self.purpose.inherits)
        return rules

    def _changing_rules(self) -> Rules:
        shown = [name for name in self.withheld if any(is_under(name, folder) for folder in self._mounted)]
        return super()._changing_rules() | {f"{self.root}/{name}": DELETED for name in shown}

    def _hide_sockets(self) -> None:
        layout.hide(self.rules, layout.sockets_in_sight(self.rules, ("read", "copy")))

    def _forwarded_ports(self) -> list[int]:
        return local_ports(self._allowed())

    def is_deserted(self) -> bool:
        return not self._has_processes()

    def _has_processes(self) -> bool:
        return self._namespaces.has_orphans()

    async def _enforce(self, rules: Rules) -> None:
        await self._namespaces.amend(self.machine.fork, rules)

    async def _start_namespaces(self, *, gated: bool) -> None:
        program = confinement.bubblewrap() or "bwrap"
        argv = namespaces.command(program, open_network=not gated, writable_root=self.rules.get("/") == WRITE)
        try:
            self._namespaces = Namespaces(argv, bare(self.machine.env))  # every command can read process 1's
            self._stack.push_async_callback(self._namespaces.close)
            await self._namespaces.open()
        except OSError as error:
            raise Refusal("START_FAILED", f"bubblewrap could not start: {error}. Run `legion doctor spawn`.") from None

    async def _needed(self) -> list[str]:
        """What must be in sight although it lies in a temporary folder."""
        needed = layout.python_installation()
        if self.purpose.guest:
            needed += self.purpose.guest.program_files()
        if project := self.machine.project:
            needed.append(str(project.parent))  # its siblings may be its dependencies
            needed += [path for environment in self.dependencies.environments for path in environment.import_paths]
            venvs = [project / folder for folder in (*self.dependencies.folders, *self.dependencies.outside)]
            needed += [str(python.resolve().parents[1]) for venv in venvs if (python := venv / "bin/python").exists()]
            if (project / ".git").is_file():  # a linked worktree, whose repository is elsewhere
                needed.append(str((await self.machine.repository()).common))
        return needed

    def _add_dependencies(self) -> None:
        """Over each empty mount point. A folder that the agent has made afresh is its own, and is left alone."""
        project = self.machine.project
        if not (project and self.worktree):
            return
        for name in self.dependencies.folders:
            point = self.folder / name
            if point.resolve() == point and _is_vacant(point, self.folder):
                point.mkdir(parents=True, exist_ok=True)
                self.rules[f"{self.root}/{name}"] = self.scratch.copy(name, f"{project}/{name}", self.purpose.inherits)
                self._mounted[name] = point.stat().st_ino
        if self._mounted and not self.purpose.read_only:
            pipe = self.scratch.shown / "unmount"
            self._stack.callback(unmounting.Unmounter(pipe, self._unmount).close)
            self.rules[unmounting.PIPE] = Rule("read", str(pipe))

    def _unmount(self, seen: str) -> None:
        """It is known by its mount point, since a folder above may have been renamed."""
        point = self.folder / os.path.relpath(seen, self.root)
        names = {inode: name for name, inode in self._mounted.items()}
        if point.resolve() == point and (name := names.get(point.stat().st_ino)):
            point.rmdir()
            point.mkdir()
            del self._mounted[name]
            self.machine.trash.put(Path(self.scratch.changes(name)))

    async def _make_up_for(self, not_copied: list[str]) -> None:
        """Where the kernel or the disk allows no overlay, dependencies are copied and caches are moved."""
        for name in [name for name in self._mounted if f"{self.root}/{name}" in not_copied]:
            assert self.machine.project
            del self._mounted[name]
            secrets = [self.machine.project / path for path in self.withheld]
            await copy_folder(self.machine.project / name, self.folder / name, self.machine.env, secrets)
        if resolved(self.env.get("HOME") or "/") in not_copied:
            self.env |= private_caches(self.env, self.scratch.open)

    def scope(self, tag: str, cwd: Path, *, install: bool, access: Access = "confined") -> Scope:
        scope = super().scope(tag, cwd, install=install, access=access)
        scope.namespaces_of = self._namespaces.pid
        scope.removable = () if scope.read_only else tuple(self._mounted)
        return scope

    def waiting_process(self) -> socket.socket | None:
        return self._namespaces.take_mounter()

    def walls(self) -> Walls:
        gated = self.gate is not None
        own_loopback = gated and not self.shares_loopback
        return replace(super().walls(), own_network=gated, own_loopback=own_loopback, mounted=self._mounted)


def _is_vacant(point: Path, checkout: Path) -> bool:
    """Whether nothing is there, and the package that the folder belongs to has not been deleted."""
    if point.is_dir():
        return not any(point.iterdir())
    owner = point.parent.parent if point.parent.name.startswith(".") or point.parent.name == "vendor" else point.parent
    return not point.exists() and (owner.is_dir() or not owner.is_relative_to(checkout))
