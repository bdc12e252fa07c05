"""The files of the user's checkout by which an agent could get more rights: git's, and those that configure agents."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct

from legion_core.config.paths import user_dir
from legion_core.git.program import Git, GitError
from legion_core.system.files import within
from legion_core.workspace.rules import READ, WRITE, Rules

_CONFIGURATION = (
    *(".pi", ".claude", ".agents", ".mcp.json", "legion.toml"),
    *(".codex", ".gemini", ".opencode", "opencode.json", "opencode.jsonc"),
)
_IN_HOME = (".gitconfig", ".config/git")
# In a git folder, these name programs to run, or another folder whose settings would.
_RUNS_CODE = ("config", "config.worktree", "hooks", "commondir", "gitdir")


@cache
def configuration(project: str, cwd: str) -> tuple[str, ...]:
    """Whether or not they exist. Agents look for them from `cwd` up to the project's top."""
    folders = [folder for folder in (Path(cwd), *Path(cwd).parents) if folder.is_relative_to(project)]
    paths = [str(folder / name) for folder in folders for name in _CONFIGURATION]
    users = [user_dir(), *(Path.home() / name for name in _IN_HOME)]
    return *paths, *(path for path in map(os.path.realpath, users) if within(path, project))


def configuration_in(relative: str) -> str:
    """The name of the configuration that this path is part of, in whatever folder."""
    return next((name for name in relative.split("/") if name in _CONFIGURATION), "")


def protected_name(resolved: str, project: str, cwd: str) -> str:
    """The configuration that this path is part of, if any. A write to it needs the user's word."""
    if within(resolved, project) and (name := configuration_in(os.path.relpath(resolved, project))):
        return name
    for place in configuration(project, cwd):
        if within(resolved, os.path.realpath(place) if os.path.islink(place) else place):
            return os.path.basename(place)
    return ""


class Protected(Struct, frozen=True):
    """Those of one checkout."""

    project: str
    settings: list[str]  # read-only to every command
    git_folders: list[str]  # read-only, but to a command with "git" access

    @classmethod
    async def find(cls, git: Git, cwd: str) -> "Protected":
        project = str(git.folder)
        settings = list(configuration(project, cwd))
        dot_git = f"{project}/.git"
        if not os.path.isdir(dot_git):
            settings.append(dot_git)
        if not os.path.exists(dot_git):
            return cls(project, settings, [])
        try:
            places = ("--git-dir", "--git-common-dir", "--git-path", "hooks")
            said = await git("rev-parse", "--path-format=absolute", *places)
        except GitError:
            return cls(project, [*settings, dot_git], [])
        git_dir, common, hooks = map(os.path.realpath, said.split("\n"))
        if within(hooks, project) and hooks != project:
            settings.append(hooks.removesuffix("/_"))  # husky's own hooks run the scripts beside their folder
        folders = list(dict.fromkeys([common, git_dir]))
        modules = [module for folder in folders for module in _modules(Path(folder, "modules"))]
        settings += [f"{folder}/{name}" for folder in (*folders, *modules) for name in _RUNS_CODE]
        settings += _submodule_pointers(Path(project))
        return cls(project, settings, [*folders, *modules])

    def rules(self) -> Rules:
        """For those that exist."""
        paths = [os.path.realpath(path) for path in (*self.settings, *self.git_folders) if os.path.exists(path)]
        rules = dict.fromkeys(paths, READ)
        # A folder that is a mount cannot be renamed, with what is protected in it.
        above = {str(folder) for path in paths for folder in Path(path).parents}
        pinned = [folder for folder in above if within(folder, self.project)]
        return {folder: WRITE for folder in pinned if not any(within(folder, path) for path in paths)} | rules

    def rules_for_git(self) -> Rules:
        """What changes for a command with "git" access."""
        rules = {path: rule for path, rule in self.rules().items() if rule == READ}
        for folder in self.git_folders:
            # Git would prune the records of the worktrees that it cannot see from the sandbox.
            if os.path.isdir(f"{folder}/worktrees"):
                rules[f"{folder}/worktrees"] = READ
        return rules | dict.fromkeys(self.git_folders, WRITE)

    def replaceable(self) -> dict[str, str]:
        """What no mount can protect: each path that is absent, and each link, with where it leads."""
        found = {}
        for path in self.settings:
            try:
                found[path] = os.readlink(path)
            except OSError as error:
                if error.errno != errno.EINVAL:  # which says that it is there, and is no link
                    found[path] = ""
        return found


def _modules(folder: Path) -> Iterator[str]:
    """The git folders of submodules, whose names may have slashes."""
    with suppress(OSError):
        for entry in folder.iterdir():
            if (entry / "HEAD").is_file():
                yield str(entry)
                yield from _modules(entry / "modules")
            elif not entry.is_symlink():
                yield from _modules(entry)


def _submodule_pointers(checkout: Path) -> Iterator[str]:
    with suppress(OSError):
        for line in (checkout / ".gitmodules").read_text(errors="replace").splitlines():
            key, _, value = line.partition("=")
            inner = (checkout / value.strip().strip('"')).resolve()
            if key.strip() == "path" and checkout in inner.parents and (inner / ".git").exists():
                yield str(inner / ".git")
                yield from _submodule_pointers(inner)
