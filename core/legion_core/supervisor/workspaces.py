"""An engine's workspaces: whose each is, and the questions that they put to the user."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property, partial
from glob import escape
from pathlib import Path
from weakref import WeakSet

from legion_core.backends.confined import Entry
from legion_core.config.guests import Guest
from legion_core.config.permissions import Rule
from legion_core.config.rule_paths import Place
from legion_core.config.trust import decide_trust
from legion_core.git.program import Git, naming_disk_faults
from legion_core.git.repository import Repository
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, Node
from legion_core.supervisor.hosts import HostQuestions
from legion_core.supervisor.services import Services
from legion_core.supervisor.shells import Shells
from legion_core.system.tags import tagged
from legion_core.workspace.checkout import CheckoutView, CheckoutWorkspace, checkout_rules
from legion_core.workspace.denied import Denial
from legion_core.workspace.dependencies.survey import Dependencies
from legion_core.workspace.guest import GuestHome
from legion_core.workspace.layout import Scratch
from legion_core.workspace.machine import Logins, Machine
from legion_core.workspace.memory import MemoryQueue
from legion_core.workspace.protected import Protected
from legion_core.workspace.rules import NONE, Rules
from legion_core.workspace.snapshots.places import WITNESSES, store_of
from legion_core.workspace.trash import Trash
from legion_core.workspace.view import Purpose, root_of
from legion_core.workspace.workspace import Workspace

UNCONFINED = "Run agents' commands with no sandbox?"
_TAG = "workspace"
UNCONFINED_MEANINGS = ("this session, they can read and change all that you can", "run none of them in this session")


class Workspaces:
    """A worktree's writers share one. Each read-only agent, and each verification, has its own."""

    def __init__(self, services: Services, shells: Shells) -> None:
        self._services = services
        self._shells = shells
        self._project = Path(services.session.project)
        self._env = tagged(shells.env, services.owner.tag("git"))
        self.trash = Trash(self._env)
        self.hosts = HostQuestions(services.questions, services.session.project)
        self._memory = MemoryQueue(0)
        self._repository: Repository | None = None
        self._opening = asyncio.Lock()
        self._shared: dict[Path, Workspace] = {}  # by worktree
        self._checkout: Entry | None = None
        self._guests: WeakSet[Workspace] = WeakSet()
        self._rules_for_files: tuple[Logins | None, Rules] = None, {}
        self._denying: set[Rule] = set()  # in the checkout's sandbox
        self._finding_rules = asyncio.Lock()
        self._earlier: list[Workspace] = []  # of the checkout, from before the settings were reloaded
        self._unconfined: asyncio.Task[str] | None = None

    @cached_property
    def machine(self) -> Machine:
        services = self._services
        shells = self._shells
        settings = services.config.settings.subagents.legion
        self._memory.floor_mb = settings.min_free_mem_mb
        shell = shells.shell(_TAG, services.session.cwd)
        fork = shells.forker.fork_for_mounts
        machine = Machine(settings, shell, self._project, self.repository, fork, self.trash, self._memory)
        machine.shown = [str(services.folder.spill)]
        machine.worktrees = [str(services.folder.worktrees)]
        machine.env_files = shells.env_files
        machine.others_env_files = lambda: shells.others_env_files
        machine.unkept = shells.unkept
        machine.witness = str(store_of(self._project) / WITNESSES / services.session.key)
        machine.denial = self.denial
        options = services.options
        default = services.config.settings.default_project_trust
        machine.trust = decide_trust(Path(options.cwd), options.approve, default)
        return machine

    def denial(self) -> Denial | None:
        session = self._services.session
        return Denial.of(self._services.config.rules, Place(session.project, session.cwd, os.path.expanduser("~")))

    def reconfigured(self) -> None:
        """What runs in the checkout's sandbox goes on, and later commands get a new one."""
        earlier = self.__dict__.pop("machine", None)
        if earlier and self._checkout and _walls_of(earlier) != _walls_of(self.machine):
            self._earlier.append(self._checkout.workspace)
            self._checkout = None

    def checkout(self) -> Entry:
        """The one process in which the commands of all the agents in the user's checkout start."""
        rules = set(denial.rules) if (denial := self.denial()) else set()
        if self._checkout and self._denying - rules:  # what has been hidden cannot be shown again
            self._earlier.append(self._checkout.workspace)
            self._checkout = None
        self._denying = rules
        if self._checkout is None:
            services = self._services
            ask = partial(self.hosts.allows, ROOT, "a command")
            scratch = self.scratch_of(f"checkout-{os.urandom(4).hex()}")
            workspace = CheckoutWorkspace(lambda: self.machine, scratch, Purpose(), ask, self._on_set_aside)
            tag = services.owner.tag(_TAG)
            self._checkout = Entry(workspace, self._shells.forker, tag, Path(services.session.cwd), lambda why: None)
        return self._checkout

    async def rules_for_files(self) -> Rules:
        """What holds for the file tools of the agents in the checkout, with or without its sandbox."""
        machine = self.machine
        logins = machine.logins(Dependencies())  # the same object, for some seconds or until a login changes
        async with self._finding_rules:
            if self._rules_for_files[0] is not logins:
                protected = await Protected.find(Git(self._project, self._env), self._services.session.cwd)
                self._rules_for_files = logins, checkout_rules(machine, protected)
        return self._rules_for_files[1] | dict.fromkeys(machine.unreadable(), NONE)

    def _on_set_aside(self, path: Path, kept: Path) -> None:
        self._services.spawn(self._offer_back(path, kept))

    async def _offer_back(self, path: Path, kept: Path) -> None:
        text = (
            "It appeared while an agent's command was running, and such a file can run programs with your rights. "
            f"So it was moved to {kept}."
        )
        if await self._services.questions.ask(ROOT, f"Put {os.path.relpath(path, self._project)} back?", text) == "yes":
            async with self.users_change():
                if path.is_symlink():
                    path.unlink()
                if not path.exists():
                    shutil.move(kept, path)

    @asynccontextmanager
    async def users_change(self) -> AsyncIterator[None]:
        """Around whatever may make, with the user's word, a file that configures agents or git."""
        async with AsyncExitStack() as stack:
            for workspace in [*self._guests, *([self._checkout.workspace] if self._checkout else [])]:
                if isinstance(workspace.view, CheckoutView):
                    await stack.enter_async_context(workspace.view.users_change())
            yield

    @property
    def _drafts(self) -> Path:
        return self._services.folder.worktrees.with_name("drafts")

    @naming_disk_faults
    async def repository(self) -> Repository:
        async with self._opening:
            if self._repository is None:
                self._services.owner.start_warden()
                repository = await Repository.open(self._project, self._env, self._shells.env)
                repository.drafts = repository.writing_to(self._drafts)
                self._repository = repository
        return self._repository

    async def seen_as(self, cwd: str, folder: str) -> str:
        """The working directory that an agent in the worktree `folder` is told of."""
        root = root_of(Path(folder), self._project, (await self._shells.confinement()).method)
        return root + cwd.removeprefix(folder)

    async def permit_unconfined(self) -> None:
        problem = (await self._shells.confinement()).problem
        if self._unconfined is None or self._unconfined.cancelled():
            text = f"There is no sandbox on this machine. {problem}"
            asking = self._services.questions.ask(ROOT, UNCONFINED, text, meanings=UNCONFINED_MEANINGS)
            self._unconfined = self._services.spawn(asking)
        if await asyncio.shield(self._unconfined) != "yes":
            cure = 'Or set subagents.legion.sandbox to "off".'
            raise Refusal("NO_SANDBOX", f"There is no sandbox, so no command was run. {problem} {cure}")

    def scratch_of(self, name: str) -> Scratch:
        return Scratch(self._services.folder.make_worktrees().with_name("workspaces") / name)

    def make(self, node: Node, worktree: Worktree | None, name: str, purpose: Purpose) -> Workspace:
        """A question about a host is put in the name of `node`."""
        ask = partial(self.hosts.allows, node.key, node.id)
        return Workspace(lambda: self.machine, worktree, self.scratch_of(name), purpose, ask)

    def shared(self, node: Node, worktree: Worktree) -> Workspace:
        if worktree.path not in self._shared:
            self._shared[worktree.path] = self.make(node, worktree, worktree.path.name, Purpose(lasting=True))
        return self._shared[worktree.path]

    async def of(self, node: Node, guest: GuestHome | None = None) -> Workspace:
        """The one where it works. A read-only agent's is new each time."""
        assignment = self._services.tree.assignments[node.key]
        folder = Path(assignment.workspace)
        if folder == self._project and not assignment.read_only and guest:
            ask = partial(self.hosts.allows, node.key, node.id)
            scratch = self.scratch_of(f"checkout-{os.urandom(4).hex()}")
            return CheckoutWorkspace(lambda: self.machine, scratch, Purpose(guest=guest), ask, self._on_set_aside)
        if folder == self._project and not assignment.read_only:
            return self.checkout().workspace
        worktree = Worktree(await self.repository(), folder) if folder != self._project else None
        if worktree and not assignment.read_only and guest:
            shared = self.shared(node, worktree)
            purpose = Purpose(lasting=True, inherits=shared.scratch, guest=guest)
            return self.make(node, shared.worktree, f"{folder.name}.guest-{node.key}", purpose)
        if worktree and not assignment.read_only:
            return self.shared(node, worktree)
        if folder in self._shared:
            worktree = self._shared[folder].worktree  # which knows its branch
        purpose = Purpose(read_only=True, inherits=self.scratch_of(folder.name) if worktree else None, guest=guest)
        return self.make(node, worktree, f"reader-{os.urandom(4).hex()}", purpose)

    async def for_guest(self, node: Node, guest: Guest) -> Workspace:
        """It shares its files with the others there, but not its view, which has its login and its provider."""
        store = self._services.folder.worktrees.with_name("guests") / str(node.key)
        workspace = await self.of(node, GuestHome(guest, store))
        self._guests.add(workspace)
        return workspace

    async def discard(self, worktree: Path) -> None:
        """Before a worktree goes: its processes, and all that was installed or cached for it."""
        for guests in [one for one in self._guests if one.worktree and one.worktree.path == worktree]:
            await guests.close()
        for scratch in self.scratch_of(worktree.name).path.parent.glob(f"{escape(worktree.name)}.guest-*"):
            await self.trash.discard(scratch)
        if workspace := self._shared.pop(worktree, None):
            in_use = bool(workspace.on_closing)
            await workspace.close()
            if in_use:  # without namespaces, what its agents left running could write to the checkout's next user
                await self._services.owner.sweep(f"{_TAG}-{worktree.name}", force=True)
        await self.trash.discard(self.scratch_of(worktree.name).path)

    async def close(self) -> None:
        every = [*self._shared.values(), *self._earlier]
        if self._checkout:
            every.append(self._checkout.workspace)
        await asyncio.gather(*(workspace.close() for workspace in every))
        for pattern in ("reader-*", "checkout-*"):  # after a crash
            for scratch in self._services.folder.worktrees.with_name("workspaces").glob(pattern):
                self.trash.put(scratch)
        if not any(self._services.folder.worktrees.glob("*")):
            self.trash.put(self._drafts)
        self.trash.empty()  # an engine that was killed may have left some
        await self.trash.close()


def _walls_of(machine: Machine) -> object:
    return machine.settings, machine.shell, machine.trust
