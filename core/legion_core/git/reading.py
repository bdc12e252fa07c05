"""Diffs and logs: by pygit2, or by the `git` program where it cannot read (partial clones, sha256, reftable)."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from legion_core.git.repository import Commit, Repository

T = TypeVar("T")
MAX_PATCH = 4_000_000  # bytes


class Patch(Struct, frozen=True):
    text: str
    files: tuple[str, ...]
    insertions: int
    deletions: int


class Entry(Struct, frozen=True):
    commit: Commit
    message: str


async def diff(repository: Repository, old: str, new: str) -> Patch:
    """Between two trees."""
    if patch := await _with_pygit2(_diff, repository.common, old, new):
        return patch
    compare = ("diff-tree", "-r", "-M", "--no-ext-diff", "--no-textconv", old, new)
    fields = iter((await repository.git(*compare, "--numstat", "-z")).split("\0")[:-1])
    files, insertions, deletions = [], 0, 0
    for field in fields:
        added, removed, path = field.split("\t", 2)
        files.append(path or (next(fields), next(fields))[1])  # a rename is followed by its two names
        insertions += int(added.strip("-") or 0)
        deletions += int(removed.strip("-") or 0)
    return _patch((await repository.git.attempt(*compare, "--patch")).stdout, files, insertions, deletions)


async def log(repository: Repository, base: str, tip: str) -> list[Entry]:
    """The first-parent commits after `base`, oldest first."""
    if (entries := await _with_pygit2(_log, repository.common, base, tip)) is not None:
        return entries
    listing = ("rev-list", "--first-parent", "--reverse", "--no-commit-header", "--format=%H %T %B%x00")
    found = (
        entry.lstrip("\n").split(" ", 2) for entry in (await repository.git(*listing, tip, f"^{base}")).split("\0")
    )
    return [Entry(Commit(*fields[:2]), fields[2]) for fields in found if len(fields) == 3]


async def _with_pygit2(read: Callable[[Path, str, str], T], folder: Path, old: str, new: str) -> T | None:
    def attempt() -> T | None:
        import pygit2

        try:
            return read(folder, old, new)
        except (pygit2.GitError, KeyError, ValueError):
            return None

    return await asyncio.to_thread(attempt)


def _diff(folder: Path, old: str, new: str) -> Patch:
    import pygit2

    repository = pygit2.Repository(folder)
    changes = repository[old].peel(pygit2.Tree).diff_to_tree(repository[new].peel(pygit2.Tree))
    changes.find_similar(pygit2.enums.DiffFind.FIND_RENAMES)
    text, files, insertions, deletions = bytearray(), [], 0, 0
    for patch in filter(None, changes):  # a file at a time, since pygit2 holds the interpreter's lock during a call
        files.append(patch.delta.new_file.path)
        _, added, removed = patch.line_stats
        insertions, deletions = insertions + added, deletions + removed
        if len(text) <= MAX_PATCH:
            text += patch.data
    return _patch(bytes(text), files, insertions, deletions)


def _log(folder: Path, base: str, tip: str) -> list[Entry]:
    import pygit2

    walker = pygit2.Repository(folder).walk(tip)
    walker.simplify_first_parent()
    walker.hide(base)
    return [Entry(Commit(str(commit.id), str(commit.tree_id)), commit.message) for commit in walker][::-1]


def _patch(data: bytes, files: list[str], insertions: int, deletions: int) -> Patch:
    text = data[:MAX_PATCH].decode(errors="replace")
    if len(data) > MAX_PATCH:
        text += f"\n[The patch is cut here, at {MAX_PATCH // 1_000_000} MB.]\n"
    names = tuple(name.encode(errors="surrogateescape").decode(errors="replace") for name in files)
    return Patch(text, names, insertions, deletions)
