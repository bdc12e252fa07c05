"""The user's files as they stand, as a tree. It is made in a copy of their index, so nothing of theirs changes."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from msgspec import Struct

from legion_core.git.program import Git, naming_disk_faults
from legion_core.git.repository import Commit, Repository
from legion_core.git.staging import copy_index, stage, tree_without
from legion_core.git.status import Status, read_status
from legion_core.protocol.describe import names

# Limits on untracked files, each of which is copied into the user's repository and into every worktree.
LARGEST_FILE = 10_000_000  # bytes
MOST_FILES = 10_000
MOST_BYTES = 200_000_000

_LEGIONS = (".legion", ".pi-legion")
_GENERATED = ("node_modules", "__pycache__")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class Start(Struct, frozen=True):
    """What work is cut from."""

    base: Commit
    head: Commit | None = None  # the user's commit beneath `base`, if that also holds their uncommitted work
    note: str = ""  # names what was left out


class Snapshot(Struct, frozen=True):
    tree: str
    left_out: dict[str, list[str]]  # paths, by the reason


@naming_disk_faults
async def start_from(
    repository: Repository, head: Commit, secret_files: Callable[[str], Awaitable[list[str]]] | None = None
) -> Start:
    """The files of the user's checkout, whose commit is `head`. `secret_files` names those of a tree to leave out."""
    with TemporaryDirectory(prefix="legion-") as folder:
        index = Path(folder, "index")
        git = repository.drafts.git
        found = await snapshot(git, repository.git_dir, head, index)
        if secret_files and found.tree != head.tree and (paths := await secret_files(found.tree)):
            found = Snapshot(await tree_without(git, index, head.id, paths), found.left_out | {"a secret": paths})
    reasons = [f"{names(paths)} ({reason})" for reason, paths in found.left_out.items() if paths]
    note = f"Of the user's uncommitted work, the worktree lacks: {'; '.join(reasons)}." if reasons else ""
    if found.tree == head.tree:
        return Start(head, None, note)
    return Start(await repository.commit_draft(found.tree, head.id, "Your uncommitted work"), head, note)


async def snapshot(git: Git, git_dir: Path, head: Commit, index: Path) -> Snapshot:
    """Unless the tree is that of `head`, it is also left in the new file `index`."""
    status = await read_status(git, "-unormal")  # as the user would see it
    if not status.paths:
        return Snapshot(head.tree, {})
    untracked = {path.rstrip("/") for path in status.untracked}
    submodules = [path for path in status.repositories if path not in untracked]
    new, left_out = await _untracked_files(git, status)
    left_out["changes in a submodule"] = submodules
    written = _without_legions(path for path in status.written if path not in untracked) + new
    deleted = _without_legions(status.deleted)
    if not (written or deleted or status.staged):
        return Snapshot(head.tree, left_out)

    await copy_index(git_dir, index)
    await stage(git, index, deleted, written, new=new)
    unwanted = submodules + [path for path in status.paths if _is_legions(path) and path not in untracked]
    return Snapshot(await tree_without(git, index, head.id, unwanted), left_out)


def _is_legions(path: str) -> bool:
    return path.partition("/")[0] in _LEGIONS


def _without_legions(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not _is_legions(path)]


async def _untracked_files(git: Git, status: Status) -> tuple[list[str], dict[str, list[str]]]:
    """Those to take, and those left out. Git is kept out of dependency folders, which a workspace has another way."""
    entries = _without_legions(status.untracked)
    if not entries and not status.deleted:  # a status omits a folder that has taken the place of a file
        return [], {}
    environments = await asyncio.to_thread(_environments, git.folder, entries)
    anchored = ["/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in (*_LEGIONS, *environments)]
    excluded = [f"--exclude={pattern}" for pattern in (*_GENERATED, *anchored)]
    listing = await git("ls-files", "-z", "--others", "--exclude-standard", *excluded)
    return await asyncio.to_thread(_choose, git.folder, listing.split("\0")[:-1], set(entries))


def _environments(top: Path, entries: list[str]) -> list[str]:
    """The virtualenvs and conda environments among these untracked files and folders, or around them."""
    around = {str(parent) for entry in entries for parent in PurePosixPath(entry).parents[:-1]}
    found = [folder for folder in around if _is_environment(top / folder)]
    waiting = [top / entry for entry in entries]
    while waiting:
        path = waiting.pop()
        if path.name in _GENERATED or not os.path.isdir(path):
            continue
        if _is_environment(path):
            found.append(str(path.relative_to(top)))
        elif not path.is_symlink() and not os.path.lexists(path / ".git"):
            with suppress(OSError), os.scandir(path) as inside:
                waiting += [Path(entry) for entry in inside if entry.is_dir()]
    return found


def _is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _choose(top: Path, paths: list[str], entries: set[str]) -> tuple[list[str], dict[str, list[str]]]:
    """An untracked folder is taken whole or not at all, the smallest first, so that data never crowds out code."""
    left_out: defaultdict[str, list[str]] = defaultdict(list)
    groups: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for path in paths:
        try:
            size = os.lstat(top / path).st_size
        except OSError:
            continue  # deleted since it was listed
        if path.endswith("/"):
            left_out["a nested repository"].append(path)
        elif size > LARGEST_FILE:
            left_out[f"untracked, and over {LARGEST_FILE // 1_000_000} MB"].append(path)
        elif not os.access(top / path, os.R_OK) and not os.path.islink(top / path):
            left_out["unreadable"].append(path)
        else:
            groups[_entry_of(path, entries)][path] = size

    taken: list[str] = []
    room = MOST_BYTES
    for entry, sizes in sorted(groups.items(), key=lambda group: sum(group[1].values()) + 4096 * len(group[1])):
        if len(taken) + len(sizes) > MOST_FILES or sum(sizes.values()) > room:
            left_out[f"past {MOST_FILES:,} untracked files or {MOST_BYTES // 1_000_000} MB"].append(entry)
        else:
            taken += sizes
            room -= sum(sizes.values())
    return taken, left_out


def _entry_of(path: str, entries: set[str]) -> str:
    """The untracked folder that holds the file, or else the file itself."""
    folders = (path[: slash.end()] for slash in re.finditer("/", path))
    return next((folder for folder in folders if folder in entries), path)
