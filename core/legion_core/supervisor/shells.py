"""Which environment and confinement a command gets."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from legion_core.config.paths import state_dir, user_dir
from legion_core.protocol.events import Notice
from legion_core.protocol.records import Node
from legion_core.system.process import Shell, command_env
from legion_core.system.sandbox import Confinement, sandbox_problem
from legion_core.tools.toolbox import Workspace

if TYPE_CHECKING:
    from legion_core.supervisor.supervisor import Supervisor


class Shells:
    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor, self._config = supervisor, supervisor.config
        self._settings = supervisor.config.settings.subagents.legion

    @cached_property
    def env(self) -> dict[str, str]:
        """For every command that the engine starts: no provider keys, and no owner tag yet."""
        names = {*self._config.secret_names, "RAY_AUTH_TOKEN"}  # with which a shell could run anything on a cluster
        return command_env(names, self._config.secret_values, self._settings.pass_env)

    async def problem(self) -> str | None:
        """Why shells that should be sandboxed cannot be. The user is told once."""
        problem = await sandbox_problem() if self._settings.sandbox == "on" else None
        session, confined = self._supervisor.session, self._settings.sandbox == "on" and not problem
        if session.confined != confined:
            session.confined = confined
            self._supervisor.ledger.save(session)
            if problem:
                text = f"No sandbox: shells in worktrees are unconfined, and read-only roles have none. {problem}"
                self._supervisor.ledger.emit(Notice(text, "warning"))
        return problem

    async def shell(self, name: str, cwd: str, workspace: str, *, read_only: bool = False) -> Shell:
        """For commands in `workspace`. Call `owner.start_warden()` before running one, and `owner.sweep(name)` after.

        A read-only shell keeps its confinement even with no sandbox, so that its commands fail rather than run free.
        """
        supervisor, env, confinement = self._supervisor, self.env, None
        wanted = self._settings.sandbox == "on" and (read_only or workspace != supervisor.session.project)
        if wanted and (read_only or not await self.problem()):
            env, confinement = env | self._lfs_env, self._confinement(workspace, read_only)
        settings, spill = self._config.settings, str(supervisor.folder.spill)
        tag, secrets = supervisor.owner.tag(name), tuple(self._config.secret_values)
        return Shell(cwd, env, tag, confinement, secrets, spill, settings.shell_path, settings.shell_command_prefix)

    async def workspace(self, node: Node) -> Workspace:
        brief = self._supervisor.tree.briefs[node.key]
        shell = await self.shell(str(node.key), node.cwd, brief.workspace, read_only=brief.read_only)
        return Workspace(shell, brief.workspace)

    def _confinement(self, workspace: str, read_only: bool) -> Confinement:
        extra = tuple(os.path.expanduser(path) for path in self._settings.sandbox_writable)
        # These are named because any of them may lie in a folder that stays open, such as TMPDIR.
        kept = (*self._repository, str(user_dir()))
        logins = (user_dir() / "auth.json", user_dir() / "mcp-auth.json")
        tokens = (*logins, Path.home() / ".ray", os.environ.get("RAY_AUTH_TOKEN_PATH"))
        hidden = (str(state_dir()), *(str(path) for path in tokens if path))
        if read_only:
            return Confinement(extra, (*kept, workspace), hidden)
        return Confinement((*extra, workspace), (*kept, f"{workspace}/.git"), hidden)

    @cached_property
    def _lfs_env(self) -> dict[str, str]:
        """LFS stores each file that git compares, so with its own store read-only even `git status` would fail."""
        if not any(Path(folder, store).is_dir() for folder in self._repository for store in ("lfs", ".git/lfs")):
            return {}
        count = int(self.env.get("GIT_CONFIG_COUNT") or 0)
        return {
            "GIT_CONFIG_COUNT": str(count + 1),
            f"GIT_CONFIG_KEY_{count}": "lfs.storage",
            f"GIT_CONFIG_VALUE_{count}": f"{self.env.get('TMPDIR') or '/tmp'}/legion-lfs-{self._supervisor.folder.id}",
        }

    @cached_property
    def _repository(self) -> tuple[str, ...]:
        """The user's checkout and, if that is a linked worktree, the repository behind it."""
        project = Path(self._supervisor.session.project)
        if not (project / ".git").is_file():
            return (str(project),)
        own = project / os.fsdecode((project / ".git").read_bytes()).removeprefix("gitdir:").strip()
        return str(project), os.path.realpath(own / "../.." if (own / "commondir").exists() else own)
