"""Gives a worktree the submodules that the user has checked out, from their copies: no network, and no URL that an
agent could have written into `.gitmodules`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from legion_core.git.program import Git, GitError
from legion_core.git.status import status_of


def _store(git: Git) -> Path:
    """Holds a folder for each submodule: its git directory, or nothing if it is not checked out."""
    assert git.git_dir
    return git.git_dir / "legion-modules"


def point(folder: Path, git_dir: Path) -> None:
    """Writes the `.git` file, whatever has taken its place. A folder there is left, since git is told the way."""
    dot_git = folder / ".git"
    pointer = b"gitdir: " + os.fsencode(git_dir) + b"\n"
    if not dot_git.is_symlink() and (dot_git.is_dir() or (dot_git.is_file() and dot_git.read_bytes() == pointer)):
        return  # replacing the file would also take away what a workspace has mounted on it
    dot_git.unlink(missing_ok=True)
    dot_git.write_bytes(pointer)


async def populate(git: Git, source: Path) -> list[str]:
    """Puts each submodule at its recorded commit. Returns those left empty, since `source` lacks that commit."""
    if not (git.folder / ".gitmodules").exists():
        return []
    missing = []
    for entry in (await git("ls-files", "--stage", "-z")).split("\0"):
        if not entry.startswith("160000 "):
            continue
        commit = entry.split(" ")[1]
        path = entry.partition("\t")[2]
        folder = git.folder / path
        git_dir = _store(git) / quote(os.fsencode(path), safe="")
        if not folder.is_dir() or folder.resolve() != folder:
            continue  # outside a sparse checkout, or behind a link
        git_dir.mkdir(parents=True, exist_ok=True)
        theirs = git.at(source / path)
        ours = git.at(folder, git_dir)
        if not (git_dir / "HEAD").exists():
            if not (theirs.folder / ".git").exists() or await theirs.ask("cat-file", "-e", commit) is None:
                missing.append(path)
                continue
            git_dir.rmdir()
            options = ("--quiet", "--shared", "--no-checkout", "--template=", f"--separate-git-dir={git_dir}")
            await theirs("clone", *options, "--", str(theirs.folder), str(folder))
            _borrow_by_relative_path(git_dir / "objects")
        point(folder, git_dir)
        try:
            await ours("checkout", "--quiet", "--force", "--detach", commit)
        except GitError as error:
            raise GitError(f"The submodule {path} could not be checked out. {error.message}") from None
        await ours("clean", "-ffdq")
        missing += [f"{path}/{inner}" for inner in await populate(ours, theirs.folder)]
    return missing


def _borrow_by_relative_path(objects: Path) -> None:
    """A workspace sees the user's repository at another path, and git complains at every command of one not there."""
    alternates = objects / "info/alternates"
    with suppress(FileNotFoundError):  # the clone of a shallow repository borrows nothing
        lenders = [(objects / os.fsdecode(line)).resolve() for line in alternates.read_bytes().splitlines()]
        lines = [os.path.relpath(lender, objects.resolve()) + "\n" for lender in lenders]
        alternates.write_bytes(os.fsencode("".join(lines)))


def checked_out(git: Git) -> Iterator[Git]:
    """At any depth."""
    for git_dir in sorted(_store(git).glob("*")):
        inner = git.at(git.folder / unquote(git_dir.name, errors="surrogateescape"), git_dir)
        if (git_dir / "HEAD").exists() and inner.folder.is_dir() and inner.folder.resolve() == inner.folder:
            yield inner
            yield from checked_out(inner)


async def dirty(git: Git, *, untracked: bool = True) -> list[str]:
    """The submodules that hold work."""
    found = []
    for git_dir in sorted(_store(git).glob("*")):
        path = unquote(git_dir.name, errors="surrogateescape")
        inner = git.at(git.folder / path, git_dir)
        if not inner.folder.is_dir() or inner.folder.is_symlink():
            continue
        if not (git_dir / "HEAD").exists():
            if untracked and any(inner.folder.iterdir()):
                found.append(path)
        elif (await status_of(inner, untracked=untracked)).paths or await dirty(inner, untracked=untracked):
            found.append(path)
    return found
