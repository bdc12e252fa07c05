"""What a checkout holds beside its tracked files, as git sees it."""

import asyncio
import os
from pathlib import Path

from msgspec import Struct

from legion_core.git.program import Git
from legion_core.system.files import entries
from legion_core.workspace.dependencies.file_kinds import (
    BUILD_OUTPUT,
    CACHES,
    any_of,
    is_dependencies,
    is_environment,
    is_plainly_dependencies,
)
from legion_core.workspace.dependencies.project_files import ancestors, files_under, is_under, joined

INCLUDE = ".worktreeinclude"
_KEEPS_FOLDER = any_of(".gitignore .gitkeep .keep")
_PATHS_AT_ONCE = 500
_FEW_FILES = 200
_FEW_BYTES = 20_000_000
_WIDE = 50  # entries; a folder with more holds data, not environments


class Untracked(Struct):
    """The untracked part of a checkout. An ignored folder stands for all that is in it."""

    folders: list[str]  # of dependencies
    links: list[str]  # ignored links to dependency folders
    other_links: list[str]  # to environments; not ignored, so a worktree has them as it has any untracked file
    ignored: list[str]  # the rest


async def status(git: Git) -> tuple[list[str], list[str]]:
    """The ignored paths, and those that are merely untracked. Git does not enter a folder that a pattern names."""
    options = ("--ignored=matching", "--untracked-files=normal", "--no-renames", "--ignore-submodules=all")
    lines = (await git("status", "--porcelain", "-z", *options)).split("\0")
    ignored = [line[3:].rstrip("/") for line in lines if line.startswith("!!")]
    others = [line[3:].rstrip("/") for line in lines if line.startswith("??")]
    return await asyncio.to_thread(_whole_folders, git.folder, ignored), others


async def find_untracked(git: Git, project: Path) -> Untracked:
    ignored, others = await status(git)
    found, holders = await asyncio.to_thread(_sort, project, ignored, others)
    # A pattern such as `vendor/*` names the contents. The folder is one of dependencies unless it has sources too.
    tracked = [path for path in await _list(git, holders) if not _KEEPS_FOLDER.search(path)]
    found.folders += [folder for folder in holders if not any(is_under(path, folder) for path in tracked)]
    return await asyncio.to_thread(_outermost, found)


async def find_included(git: Git, project: Path, ignored: list[str]) -> tuple[list[str], list[str]]:
    """What `.worktreeinclude` names in `ignored`: the folders that are too big to copy, and the other files."""
    named = await _included(git, ignored)
    return await asyncio.to_thread(_split_by_size, project, set(ignored), named) if named else ([], [])


async def withheld(git: Git, paths: list[str]) -> list[str]:
    """Those of these files that a worktree does not get."""
    given = {*await _list(git, paths, "--cached", "--others", "--exclude-standard"), *await _included(git, paths)}
    if os.path.exists(git.folder / ".gitmodules"):
        given.update(await _list(git, paths, "--recurse-submodules"))
    return [path for path in paths if path not in given]


async def _included(git: Git, paths: list[str]) -> list[str]:
    if not os.path.isfile(git.folder / INCLUDE) or not os.access(git.folder / INCLUDE, os.R_OK):
        return []
    return await _list(git, paths, "--others", "--ignored", f"--exclude-from={INCLUDE}")


async def _list(git: Git, paths: list[str], *options: str) -> list[str]:
    found = []
    for start in range(0, len(paths), _PATHS_AT_ONCE):
        some = paths[start : start + _PATHS_AT_ONCE]
        listed = await git("ls-files", "-z", *options, "--", *some, env={"GIT_LITERAL_PATHSPECS": "1"})
        found += [path.rstrip("/") for path in listed.split("\0") if path]
    return found


def _sort(project: Path, ignored: list[str], others: list[str]) -> tuple[Untracked, list[str]]:
    """Also gives the folders that look like dependencies, but of which git named only the contents."""
    found = Untracked(folders=[], links=[], other_links=[], ignored=[])
    for path in ignored:
        if CACHES.search(path):
            continue
        is_folder = os.path.isdir(project / path)
        if is_folder and is_dependencies(project, path):
            kind = found.links if os.path.islink(project / path) else found.folders
            kind.append(path)
            continue
        found.ignored.append(path)
        if is_folder and not BUILD_OUTPUT.search(path) and len(entries(project / path)) < _WIDE:
            found.folders += _plain_folders(project, path, depth=1)
    for path in others:
        if os.path.islink(project / path) and is_environment(project / path):
            found.other_links.append(path)
        elif os.path.isdir(project / path):
            found.folders += _plain_folders(project, path, depth=4)
    above = {folder for path in found.ignored for folder in ancestors(path)[:-1]}
    mixed = {folder for path in others if not _KEEPS_FOLDER.search(path) for folder in (path, *ancestors(path))}
    holders = [folder for folder in above - mixed if is_dependencies(project, folder)]
    return found, sorted(folder for folder in holders if not folder.endswith((".yarn", ".bundle")))


def _whole_folders(top: Path, ignored: list[str]) -> list[str]:
    """A virtualenv or a cache may ignore itself from within, and git then lists its contents."""
    marked = [os.path.dirname(path) for path in ignored if path.endswith("/.gitignore")]
    whole = {folder for folder in marked if CACHES.search(folder) or is_plainly_dependencies(top, folder)}
    return sorted(whole.union(path for path in ignored if not whole or whole.isdisjoint(ancestors(path))))


def _plain_folders(project: Path, folder: str, depth: int) -> list[str]:
    if os.path.islink(project / folder):
        return []
    if is_plainly_dependencies(project, folder):
        return [folder]
    if not depth:
        return []
    inner = [joined(folder, entry.name) for entry in entries(project / folder) if entry.is_dir(follow_symlinks=False)]
    return [found for path in inner for found in _plain_folders(project, path, depth - 1)]


def _outermost(found: Untracked) -> Untracked:
    folders = set(found.folders)

    def outside(paths: list[str]) -> list[str]:
        return sorted({path for path in paths if folders.isdisjoint(ancestors(path))})

    return Untracked(outside(found.folders), outside(found.links), found.other_links, outside(found.ignored))


def _split_by_size(project: Path, ignored: set[str], named: list[str]) -> tuple[list[str], list[str]]:
    contents: dict[str, list[str]] = {}
    for path in named:
        folder = path
        while folder not in ignored and (folder := folder.rpartition("/")[0]):
            contents.setdefault(folder, []).append(path)
    folders: list[str] = []
    files = set(named)
    for folder, paths in sorted(contents.items()):  # so a folder comes before those in it
        if paths[0] in files and _is_big(project, paths) and files.issuperset(files_under(project, folder)):
            folders.append(folder)
            files.difference_update(paths)
    return folders, sorted(files)


def _is_big(project: Path, paths: list[str]) -> bool:
    try:
        return len(paths) > _FEW_FILES or sum(os.lstat(project / path).st_size for path in paths) > _FEW_BYTES
    except OSError:
        return False
