"""What the user's checkout has that a fresh clone lacks, and which of it a workspace gets."""

import asyncio
import filecmp
import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from legion_core.git.program import Git
from legion_core.system.files import entries, modified
from legion_core.system.programs import which
from legion_core.workspace.dependencies import file_kinds, python_envs
from legion_core.workspace.dependencies.project_files import ancestors, files_under, is_under, real
from legion_core.workspace.dependencies.tool_caches import cache_variables
from legion_core.workspace.dependencies.untracked import Untracked, find_included, find_untracked, status
from legion_core.workspace.snapshots.stamps import stamp_at

_NAMES_SHOWN = 4
_NAME_LENGTH = 40
_PYTHON_RECORDS = (".dist-info", ".egg-info", ".egg-link", ".pth", ".json")
_PACKAGE_FOLDERS = file_kinds.any_of("node_modules bower_components vendor Pods deps .yarn/cache")
_INSTALL_RECORDS = (
    ".package-lock.json",
    ".modules.yaml",
    ".yarn-integrity",
    ".yarn-state.yml",
    "composer/installed.json",
    "modules.txt",
    "Manifest.lock",
)


class Dependencies(Struct, frozen=True):
    """What makes the user's checkout ready to run. Paths are relative to its top, but for `outside`."""

    folders: tuple[str, ...] = ()  # each gets an overlay or a copy; none lies in another
    files: tuple[str, ...] = ()  # files, links and small folders to copy
    included: tuple[str, ...] = ()  # those of the above that `.worktreeinclude` names
    outside: tuple[str, ...] = ()  # the prefixes of Python environments
    left_out: tuple[str, ...] = ()  # what else is ignored, less the caches of tools
    env: dict[str, str] = {}
    warnings: tuple[str, ...] = ()  # one for each broken virtualenv
    activated: str = ""  # the prefix of the virtualenv that is
    fault: str = ""  # the warning about the activated one
    environments: tuple[python_envs.Environment, ...] = ()  # those that work, inside the project and outside
    programs: tuple[str, ...] = ()  # the Python installers on the user's PATH

    def holds(self, path: str) -> bool:
        """Whether it lies in one of the folders."""
        return any(is_under(path, folder) for folder in self.folders)


async def survey(git: Git, env: Mapping[str, str]) -> Dependencies:
    """`git` is at the top of the user's checkout. Runs none of the project's code."""
    project = real(git.folder)
    found = await find_untracked(git, project)
    big, named = await find_included(git, project, found.ignored)
    return await asyncio.to_thread(_assemble, project, found, big, named, env)


def describe(dependencies: Dependencies) -> str:
    """The line that tells an agent what is ready and what was left out."""
    idle = {each.prefix for each in dependencies.environments} - {dependencies.activated}
    foreign = {each.prefix for each in dependencies.environments if not each.dedicated}  # merely on PATH
    folders = [f"{folder} (run its bin/python)" if folder in idle else folder for folder in dependencies.folders]
    ready = [*folders, *(prefix for prefix in dependencies.outside if prefix not in foreign), *dependencies.files]
    left_out = _by_ending(sorted(dependencies.left_out, key=lambda path: not file_kinds.is_secret(path)))
    parts = {"Already set up for you": ready, "Ignored files left out": left_out}
    return " ".join(f"{label}: {_some(paths)}." for label, paths in parts.items() if paths)


def _by_ending(paths: Sequence[str]) -> list[str]:
    """Files of one kind are counted, as in `36 *.mo`."""
    counts = Counter(Path(path).suffix for path in paths)
    kinds = {ending: f"{count} *{ending}" for ending, count in counts.items() if ending and count > 2}
    return list(dict.fromkeys(kinds.get(Path(path).suffix, path) for path in paths))


def fingerprints(dependencies: Dependencies, project: Path) -> dict[str, object]:
    """For each folder, a value that an install changes and that running a program does not. None if it is gone."""
    return {path: _fingerprint(project / path) for path in (*dependencies.folders, *dependencies.outside)}


def changed(before: Mapping[str, object], after: Mapping[str, object]) -> str:
    """The cause and the cure, or "" if the folders are as they were."""
    paths = [path for path in before if before[path] != after.get(path)]
    if gone := [path for path in paths if after.get(path) is None]:
        return f"{_some(gone)} was deleted while this workspace was using it. Install it again, then retry."
    if paths:
        return f"{_some(paths)} was changed while this workspace was using it. Let the install finish, then retry."
    return ""


async def keepsakes(git: Git, dependencies: Dependencies, project: Path) -> list[str]:
    """The ignored files and folders in the worktree of `git` that nothing would make again."""
    ignored, _ = await status(git)
    return await asyncio.to_thread(_worth_keeping, git.folder, ignored, dependencies, project)


def _assemble(
    project: Path, found: Untracked, big: list[str], named: list[str], env: Mapping[str, str]
) -> Dependencies:
    folders = {*found.folders, *big}
    folders = {folder for folder in folders if folders.isdisjoint(ancestors(folder))}
    wanted = {*named, *found.links, *file_kinds.installed_among(project, found.ignored)}
    files = {path for path in wanted if folders.isdisjoint(ancestors(path))}
    given = folders | files
    given |= {folder for path in given for folder in ancestors(path)}
    rest = [path for path in found.ignored if path not in given and not is_under(path, ".legion")]

    environments = python_envs.find_environments(project, [*found.folders, *found.links, *found.other_links], env)
    venvs = [project / environment.prefix for environment in environments if environment.kind == "venv"]
    activated = _activated(env)
    if activated and not os.path.isdir(activated / "conda-meta"):
        venvs.append(activated)
    faults = {venv: fault for venv in dict.fromkeys(venvs) if (fault := python_envs.why_broken(project, venv))}
    outside = {environment.variable: environment.prefix for environment in environments if environment.variable}
    return Dependencies(
        folders=tuple(sorted(folders, key=_by_depth)),
        files=tuple(sorted(files, key=_by_depth)),
        included=(*big, *named),
        outside=tuple(outside.values()),
        left_out=tuple(sorted(rest, key=_by_depth)),
        env=cache_variables(project, found.folders, env) | outside,
        warnings=tuple(faults.values()),
        activated=str(activated or "").removeprefix(f"{project}/"),
        fault=faults.get(activated, "") if activated else "",
        environments=tuple(each for each in environments if project / each.prefix not in faults),
        programs=tuple(name for name in python_envs.LOCKS.values() if which(name, path=env.get("PATH", ""))),
    )


def _activated(env: Mapping[str, str]) -> Path | None:
    return real(env["VIRTUAL_ENV"]) if env.get("VIRTUAL_ENV") else None


def _by_depth(path: str) -> tuple[int, str]:
    return path.count("/"), path


def _some(paths: Sequence[str]) -> str:
    names = [path if len(path) <= _NAME_LENGTH else f"…{path[-_NAME_LENGTH:]}" for path in paths[:_NAMES_SHOWN]]
    text = "".join(letter if letter.isprintable() else "?" for letter in ", ".join(names))
    return f"{text} and {len(paths) - len(names)} more" if len(paths) > len(names) else text


def _fingerprint(folder: Path) -> str | None:
    try:
        marks: list[object] = [folder.stat().st_ino]
    except OSError:
        return None
    if _PACKAGE_FOLDERS.search(str(folder)):
        marks.append(_packages(folder, stamp_at([f"{folder}/"]) or object()))
        marks += [modified(folder / name) for name in _INSTALL_RECORDS]
    for records in (*python_envs.site_folders(folder), folder / "conda-meta"):
        marks.append(_python_records(records, stamp_at([f"{records}/"]) or object()))
    return hashlib.sha256(ascii(marks).encode()).hexdigest()


@lru_cache(maxsize=256)
def _packages(folder: Path, stamp: object) -> str:
    """A folder is listed again only once its `stamp` has changed."""
    listing = [(entry.name, entry.inode()) for entry in entries(folder) if not entry.name.startswith(".")]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


@lru_cache(maxsize=256)
def _python_records(folder: Path, stamp: object) -> str:
    """As `_packages`. A record that is made again may get the same inode."""
    records = [entry for entry in entries(folder) if entry.name.endswith(_PYTHON_RECORDS)]
    listing = [(entry.name, entry.inode(), modified(entry.path)) for entry in records]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def _worth_keeping(worktree: Path, ignored: list[str], dependencies: Dependencies, project: Path) -> list[str]:
    folders = set(dependencies.folders)
    copied = set(dependencies.files)
    holders = {folder for path in folders | copied for folder in ancestors(path)}
    installed = file_kinds.installed_among(worktree, ignored) - set(dependencies.included)

    def kept(path: str) -> list[str]:
        if path in folders or file_kinds.CACHES.search(path) or path.endswith(".egg-info"):
            return []
        if path in copied and path not in installed:
            return [] if _is_same(project / path, worktree / path) else [path]
        if path in installed or file_kinds.BUILD_OUTPUT.search(path):
            return []
        if not os.path.isdir(worktree / path) or os.path.islink(worktree / path):
            return [path]
        if path in holders:
            return [found for entry in entries(worktree / path) for found in kept(f"{path}/{entry.name}")]
        is_empty = next(files_under(worktree, path), None) is None
        return [] if is_empty or file_kinds.is_dependencies(worktree, path) else [path]

    return [found for path in ignored if folders.isdisjoint(ancestors(path)) for found in kept(path)]


def _is_same(original: Path, copy: Path) -> bool:
    try:
        if copy.is_symlink():
            return True
        if copy.is_dir():
            return all(_is_same(original / path, copy / path) for path in files_under(copy, "."))
        return filecmp.cmp(original, copy, shallow=False)
    except OSError:
        return False
