"""What all the workspaces of one engine, or of one cluster host, have in common."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec import Struct

from legion_core.config.paths import spaceless_dir, state_dir, user_dir
from legion_core.config.settings import LegionSettings
from legion_core.config.trust import Trust
from legion_core.git.private import Origin
from legion_core.git.repository import Repository
from legion_core.system.files import modified
from legion_core.system.process import Shell
from legion_core.system.tags import tagged
from legion_core.workspace import confinement
from legion_core.workspace.confinement import Confinement
from legion_core.workspace.credentials import hidden_paths, login_folders, without_secrets
from legion_core.workspace.denied import Denial, Search
from legion_core.workspace.dependencies.file_kinds import is_secret
from legion_core.workspace.dependencies.survey import Dependencies, survey
from legion_core.workspace.dependencies.untracked import INCLUDE, withheld
from legion_core.workspace.env_files import EnvFiles
from legion_core.workspace.layout import in_accounts_home
from legion_core.workspace.memory import MemoryQueue
from legion_core.workspace.namespaces import Fork
from legion_core.workspace.network.addresses import is_listed, parse_entry
from legion_core.workspace.network.registries import Registries, find_registries
from legion_core.workspace.rules import PathAccess
from legion_core.workspace.secret_values import holds_secrets
from legion_core.workspace.trash import Trash

T = TypeVar("T")
FRESH_SECONDS = 1.0
LOGINS_SECONDS = 10.0  # the user may add a registry during a session


class Recent(Generic[T]):
    """A look at the user's checkout, which workspaces that open together share."""

    def __init__(self, look: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._look = look
        self._task: asyncio.Task[T] | None = None
        self._began = 0.0

    async def get(self) -> T:
        if self._task is None or time.monotonic() - self._began > FRESH_SECONDS:
            self._began = time.monotonic()
            self._task = asyncio.create_task(self._look())
        return await asyncio.shield(self._task)


class Logins(Struct, frozen=True):
    """What a workspace gets of the user's, and what it does not."""

    registries: Registries
    env: dict[str, str]  # with no secret but a private registry's
    credentials: list[str]  # the paths to hide
    identities: dict[str, int]  # their inodes: a file that is replaced loses the mount that hid it


class Machine:
    """The user's settings, environment and checkout, as workspaces need them."""

    def __init__(
        self,
        settings: LegionSettings,
        shell: Shell,
        project: Path | None,
        repository: Callable[[], Awaitable[Repository]],
        fork: Fork,
        trash: Trash,
        memory: MemoryQueue,
    ) -> None:
        """`shell` is the user's own, from which each workspace's is derived. A cluster host has no `project`."""
        self.settings = settings
        self.shell = shell
        self.project = project
        self.repository = repository
        self.fork = fork
        self.trash = trash
        self.memory = memory
        self.env = tagged(shell.env, shell.tag)  # for the programs that Legion runs outside any sandbox
        self.shown: list[str] = []  # Legion's own files that agents are pointed to
        self.worktrees: list[str] = []  # where they are; agents in the checkout may read them
        self.unkept: list[str] = []  # what no snapshot holds of the user's checkout
        self.witness = ""  # where to log what the sandbox changes in it, less the name's ending
        self.env_files: EnvFiles | None = None  # the checkout's
        self._others: dict[str, int] = {}
        self.others_env_files: Callable[[], dict[str, int]] = lambda: self._others  # one object, until it changes
        self._withheld: tuple[object, list[str]] = None, []
        self.more_hidden: list[str] = []
        self.denial: Callable[[], Denial | None] = lambda: None  # the rules may change at any time
        self._searches: dict[Path, Search] = {}
        self.trust: Trust = "nothing"
        self._logins: dict[bool, Logins] = {}
        self._logins_found = 0.0
        self._login_folders: dict[str, float] = {}  # when each was modified
        self.dependencies = Recent(self._survey)
        self.origin = Recent(self._origin)

    async def confinement(self) -> Confinement:
        return await confinement.probe(wanted=self.settings.sandbox == "on")

    async def has_private_ports(self) -> bool:
        return (await self.confinement()).method == "bubblewrap" and self.settings.sandbox_network != "open"

    def logins(self, dependencies: Dependencies) -> Logins:
        """The project's own settings could send any variable to any host. So they count only once the user has trusted
        the project, or has installed from them."""
        installed = bool(dependencies.folders) or any(one.dedicated for one in dependencies.environments)
        believed = self.trust == "trusted" or (installed and self.trust != "declined")
        moved = any(modified(folder) != when for folder, when in self._login_folders.items())
        if moved or not self._login_folders:
            folders = {*login_folders(self.shell.env), str(user_dir())}
            self._login_folders = {folder: modified(folder) for folder in folders}
        others = self.others_env_files()
        if moved or others is not self._others or time.monotonic() - self._logins_found > LOGINS_SECONDS:
            self._others = others
            self._logins.clear()
            self._logins_found = time.monotonic()
        if believed not in self._logins:
            env = self.shell.env
            registries = find_registries(env, self.project if believed else None)
            own = [str(user_dir() / name) for name in ("auth.json", "mcp-auth.json", "models.json", "mcp.json")]
            own += in_accounts_home(".ssh")
            ray = [os.path.expanduser("~/.ray"), os.environ.get("RAY_AUTH_TOKEN_PATH", "")]
            credentials = list(filter(os.path.exists, dict.fromkeys([*hidden_paths(env, registries), *own, *ray])))
            credentials += others
            kept = {*self.settings.pass_env, *registries.variables}
            # Yarn and pnpm reject a whole file that refers to a variable which is not set.
            clean_env = without_secrets(env, kept) | dict.fromkeys(registries.mentioned - kept, "")
            self._logins[believed] = Logins(registries, clean_env, credentials, inodes_of(credentials))
        return self._logins[believed]

    def allows(self, host: str, port: int) -> bool:
        """With no question."""
        entries = [*self.logins(Dependencies()).registries.hosts, *self.settings.sandbox_network]
        return is_listed(filter(None, map(parse_entry, entries)), host, port)

    def hidden(self, dependencies: Dependencies) -> list[str]:
        return [*self.logins(dependencies).credentials, str(state_dir()), str(spaceless_dir()), *self.more_hidden]

    async def withheld(self, dependencies: Dependencies) -> list[str]:
        """The checkout's `.env` files that no workspace sees. One of a package's own stays, if it holds no secret."""
        project = self.project
        if not (project and self.env_files and (found := list(filter(is_secret, await self.env_files.current())))):
            return []
        watched = (*found, f"{project}/{INCLUDE}", f"{project}/.gitignore")
        stamp = (dependencies.folders, {path: modified(path) for path in watched})
        if stamp != self._withheld[0] and (project / ".git").exists():
            names = await withheld((await self.repository()).git, [os.path.relpath(path, project) for path in found])
            kept = [name for name in names if dependencies.holds(name) and not holds_secrets(f"{project}/{name}")]
            self._withheld = stamp, [name for name in names if name not in kept]
        return self._withheld[1]

    def denied(self, top: Path) -> dict[str, PathAccess]:
        """What deny rules leave of the access to files, in that checkout and outside the project."""
        if (denial := self.denial()) is None:
            return {}
        if top not in self._searches or self._searches[top].denial != denial:
            self._searches[top] = Search(denial, str(top))
        return self._searches[top].found()

    def unreadable(self) -> list[str]:
        """What deny rules hide from the file tools in the user's checkout."""
        denied = self.denied(self.project) if self.project else {}
        return [path for path, access in denied.items() if access == "none"]

    async def _survey(self) -> Dependencies:
        if self.project is None or not (self.project / ".git").exists():
            return Dependencies()
        return await survey((await self.repository()).git, self.shell.env)

    async def _origin(self) -> Origin:
        repository = await self.repository()
        return await Origin.of(repository.git, repository.common)


def inodes_of(paths: list[str]) -> dict[str, int]:
    inodes = {}
    for path in paths:
        with suppress(OSError):
            inodes[path] = os.stat(path).st_ino
    return inodes
