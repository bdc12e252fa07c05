"""Diffs and logs. A diff is the `git` program's work: pygit2 holds the interpreter's lock, and so the engine, for as
long as a file takes."""

import asyncio
from pathlib import Path

from msgspec import Struct

from legion_core.git.program import Git, GitError, output_of
from legion_core.git.repository import Commit, Repository

MAX_PATCH = 4_000_000  # bytes
ABSENT = "000000"


class Size(Struct, frozen=True):
    files: tuple[str, ...]
    insertions: int
    deletions: int


class FileChange(Struct, frozen=True):
    """One path that differs between two trees. Where it is not there, its mode is `ABSENT`."""

    path: str
    old_mode: str
    mode: str
    old_blob: str
    blob: str


class Entry(Struct, frozen=True):
    commit: Commit
    message: str


async def size(repository: Repository, old: str, new: str) -> Size:
    """Of the change between two trees."""
    return await asyncio.to_thread(_size, await _compare(repository.git, "--numstat", "-z", old, new))


def _size(numstat: bytes) -> Size:
    fields = iter(numstat.decode(errors="replace").split("\0")[:-1])
    files = []
    insertions = 0
    deletions = 0
    for field in fields:
        added, removed, path = field.split("\t", 2)
        files.append(path or (next(fields), next(fields))[1])  # a rename is followed by its two names
        insertions += int(added.strip("-") or 0)
        deletions += int(removed.strip("-") or 0)
    return Size(tuple(files), insertions, deletions)


async def changed_paths(repository: Repository, old: str, new: str, only: str = "ADMT") -> set[str]:
    """Between two trees. A rename is a deletion and an addition, and `only` picks kinds as `--diff-filter` does."""
    listing = await repository.git("diff-tree", "-r", "-z", "--name-only", f"--diff-filter={only}", old, new)
    return set(listing.split("\0")[:-1])


async def file_changes(git: Git, old: str, new: str, *options: str) -> list[FileChange]:
    fields = (await git("diff-tree", "-r", "-z", *options, old, new)).split("\0")
    pairs = zip(fields[::2], fields[1::2], strict=False)
    return [FileChange(path, *about.removeprefix(":").split()[:4]) for about, path in pairs]


async def patch(repository: Repository, old: str, new: str) -> str:
    """Between two trees."""
    data = await _compare(repository.git, "--patch", old, new, keep=MAX_PATCH)
    cut = f"\n[The patch is cut here, at {MAX_PATCH // 1_000_000} MB.]\n" if len(data) > MAX_PATCH else ""
    return data[:MAX_PATCH].decode(errors="replace") + cut


async def blob(repository: Repository, name: str) -> bytes | None:
    """By its hash, or as `COMMIT:PATH`."""
    done = await repository.git.attempt("cat-file", "blob", "--end-of-options", name)
    return None if done.code else done.stdout


async def _compare(git: Git, *args: str, keep: int | None = None) -> bytes:
    """A file that would fill a patch by itself counts as binary, so that it does not crowd out those after it."""
    plain = ("--no-ext-diff", "--no-textconv", "--")
    settings = (f"core.bigFileThreshold={MAX_PATCH}",)
    done = await git.attempt("diff-tree", "-r", "-M", *args, *plain, settings=settings, keep=keep)
    if done.code:
        raise GitError(f"git diff-tree failed in {git.folder}: {output_of(done)[-1000:]}")
    return done.stdout


async def log(repository: Repository, base: str, tip: str) -> list[Entry]:
    """The first-parent commits after `base`, oldest first."""
    if (entries := await asyncio.to_thread(_log, repository.common, base, tip)) is not None:
        return entries
    form = ("--first-parent", "--reverse", "--no-commit-header", "--format=%H %T %B%x00")
    listing = await repository.git("rev-list", *form, tip, f"^{base}")
    found = (entry.lstrip("\n").split(" ", 2) for entry in listing.split("\0"))
    return [Entry(Commit(*fields[:2]), fields[2]) for fields in found if len(fields) == 3]


def _log(folder: Path, base: str, tip: str) -> list[Entry] | None:
    """None where pygit2 cannot read: partial clones, sha256, reftable."""
    import pygit2

    try:
        walker = pygit2.Repository(folder).walk(tip)
        walker.simplify_first_parent()
        walker.hide(base)
        return [Entry(Commit(str(commit.id), str(commit.tree_id)), commit.message) for commit in walker][::-1]
    except (pygit2.GitError, KeyError, ValueError):
        return None
