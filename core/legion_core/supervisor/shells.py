"""Where each agent's commands run: with the user's own rights, or in a workspace."""

import asyncio
import os
import time
from functools import cached_property
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from legion_core.config.role import WRITING_TOOLS
from legion_core.git.program import Git
from legion_core.protocol.messages import Message, ToolCall
from legion_core.protocol.records import Node
from legion_core.supervisor.services import Services
from legion_core.system.files import modified, within
from legion_core.system.masking import mask
from legion_core.system.process import Shell, command_env
from legion_core.system.shared import Shared
from legion_core.system.tags import tagged
from legion_core.workspace.scope import Scope

if TYPE_CHECKING:
    from legion_core.backends.rpc import Forker
    from legion_core.workspace.confinement import Confinement
    from legion_core.workspace.env_files import EnvFiles

RELEARN_SECONDS = 10.0  # the user may log in somewhere, or write a `.env`, during a session
PATIENCE = 5.0  # seconds of searching the user's other projects, after which they are told


class Shells:
    """The environment, secrets and fork server of all the commands that an engine starts."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.unkept: list[str] = []  # too large for a snapshot of the checkout; changed in place
        self.others_env_files: dict[str, int] = {}  # with their inodes; replaced when one changes
        self.learn_secrets = Shared(self._keep_secrets_known)
        self._probing = asyncio.Lock()
        self._learnt_at = -inf
        self._sources: dict[str, float] = {}  # when each file that may hold a secret was modified
        self._env_files: list[str] = []  # as they were then
        self._named: set[str] = set()  # other projects' `.env` files to which agents' calls have led
        self._judged: set[str] = set()  # so that the repository is searched once for each value

    def reconfigured(self) -> None:
        """For later commands. Workspaces that are open stay as they are."""
        self.__dict__.pop("env", None)
        self._learnt_at = -inf
        self._judged = set()

    @cached_property
    def env(self) -> dict[str, str]:
        """For every command that the engine starts: no provider keys, and no owner tag yet."""
        config = self._services.config
        names = {*config.secret_names, "RAY_AUTH_TOKEN"}  # with which a shell could run anything on a cluster
        keys = config.secret_values - config.secrets.only_masked
        return command_env(names, keys, config.settings.subagents.legion.pass_env)

    @property
    def git(self) -> Git:
        """In the user's checkout."""
        return Git(Path(self._services.session.project), tagged(self.env, self._services.owner.tag("git")))

    @cached_property
    def forker(self) -> "Forker":
        from legion_core.backends.rpc import Forker

        return Forker(self._services.owner)

    @cached_property
    def env_files(self) -> "EnvFiles":
        from legion_core.workspace.env_files import EnvFiles

        return EnvFiles(self.git.folder, self.git.env)

    @cached_property
    def _other_projects(self) -> asyncio.Task[list[str]]:
        from legion_core.workspace.env_files import other_projects

        return asyncio.create_task(other_projects(self.git.folder, self.git.env))

    async def confinement(self) -> "Confinement":
        """The user is told once if there should be a sandbox and is none."""
        from legion_core.workspace.confinement import probe

        session = self._services.session
        async with self._probing:  # or each of the agents that start together would try bubblewrap for itself
            found = await probe(wanted=self.confines)
        if session.confined != (found.method != "none"):
            session.confined = found.method != "none"
            self._services.ledger.save(session)
            if found.problem and not session.confined:
                text = f"No sandbox: read-only roles have no shell, and the others' needs your word. {found.problem}"
                self._services.warn(text)
        return found

    def shell(self, name: str, cwd: str) -> Shell:
        """With the user's rights. Call `owner.start_warden()` before a command, and `owner.sweep(name)` after."""
        settings = self._services.config.settings
        return Shell(
            cwd=cwd,
            env=self.env,
            tag=self._services.owner.tag(name),
            secrets=self._services.config.secret_values,
            spill_dir=str(self._services.folder.output),
            program=settings.shell_path,
            prefix=settings.shell_command_prefix,
        )

    def scope(self, node: Node) -> Scope:
        """Outside any workspace."""
        return Scope(self.shell(str(node.key), node.cwd), self._services.tree.assignments[node.key].workspace)

    @property
    def confines(self) -> bool:
        return self._services.config.settings.subagents.legion.sandbox == "on"

    def has_workspace(self, node: Node) -> bool:
        """A private one: all but the root, and the writers that it lets into the user's checkout."""
        assignment = self._services.tree.assignments[node.key]
        return (assignment.read_only and self.confines) or assignment.workspace != self._services.session.project

    def look_where_it_leads(self, node: Node, call: ToolCall) -> None:
        """Before `learn_secrets`: no search of the whole machine could be quick, or stay true."""
        from legion_core.workspace.secret_values import env_files_named

        own = (self._services.session.project, self._services.tree.assignments[node.key].workspace)
        named = env_files_named(_words_of(call), node.cwd, os.path.expanduser("~"))
        self._named.update(path for path in named if not any(within(path, top) for top in own))

    async def masked_output(self, output: str, transcript: list[Message]) -> str:
        """Also without what only looks like a secret. That is not learnt, so a mistake spoils nothing else."""
        from legion_core.workspace.secret_values import not_in_repository

        output = self._services.masked(output)
        if values := secrets_shown_in(output):
            said = repr(transcript)
            values = await not_in_repository(self.git, {value for value in values if value not in said})
        return mask(output, values) if values else output

    async def _keep_secrets_known(self) -> None:
        """Before any output is shown: finds the user's own secrets, so that they are masked like providers' keys."""
        if not self._other_projects.done():
            await asyncio.gather(self.env_files.current(), asyncio.wait([self._other_projects], timeout=PATIENCE))
        if not self._other_projects.done():
            self._services.warn("Tools wait until your other projects' .env files are found, to mask their secrets.")
        others = await asyncio.shield(self._other_projects)
        env_files = [*await self.env_files.current(), *others, *sorted(self._named)]
        is_old = time.monotonic() - self._learnt_at > RELEARN_SECONDS or env_files != self._env_files
        if is_old or any(modified(path) != when for path, when in self._sources.items()):
            await self._learn_secrets(env_files)

    async def _learn_secrets(self, env_files: list[str]) -> None:
        from legion_core.workspace.credentials import login_files
        from legion_core.workspace.env_files import to_hide
        from legion_core.workspace.secret_values import not_in_repository, projects_login_files, secrets_in

        config = self._services.config
        judged = self._judged
        top = self.git.folder
        near = [*await asyncio.to_thread(projects_login_files, top), *env_files]
        own = [path for path in env_files if within(path, str(top))]
        hidden = to_hide(near, own, [str(top), str(self._services.folder.worktrees)])
        if hidden != self.others_env_files:
            self.others_env_files = hidden
        files = [*login_files(os.environ), *near]
        sources = {path: modified(path) for path in files}
        found = secrets_in(os.environ, files) - config.secret_values - judged
        config.secrets.mask_too(await not_in_repository(self.git, found))
        judged |= found
        self._sources = sources
        self._env_files = env_files
        self._learnt_at = time.monotonic()

    async def close(self) -> None:
        await self.learn_secrets.cancel()
        if "_other_projects" in self.__dict__:
            self._other_projects.cancel()
            await asyncio.wait([self._other_projects])
        if "env_files" in self.__dict__:
            self.env_files.close()
        if "forker" in self.__dict__:
            await self.forker.close()


def secrets_shown_in(output: str) -> set[str]:
    from legion_core.workspace.secret_values import secrets_shown

    return secrets_shown(output) if "=" in output else set()


def _words_of(call: ToolCall) -> str:
    """Its command, or its paths and patterns."""
    given = () if call.name in WRITING_TOOLS else call.arguments.values()
    return " ".join(value for value in given if isinstance(value, str))
