"""The last step of a checkpoint, or of a copy of the user's work: git's filters, in a copy of an index."""

import asyncio
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from legion_core.git.program import Git, GitError, output_of
from legion_core.system.files import modified


async def copy_index(git_dir: Path, copy: Path) -> None:
    with suppress(FileNotFoundError):
        await asyncio.to_thread(shutil.copy2, git_dir / "index", copy)  # git trusts an index by its date


async def stage(git: Git, index: Path, deleted: list[str], written: list[str], new: list[str]) -> None:
    """Not by `git add`, which runs git inside each submodule and skips what is outside a sparse checkout."""
    await _for_paths(git, index, deleted, "update-index", "--force-remove", "-z", "--stdin")
    with _doubting_only(index, [git.folder / path for path in set(written).difference(new)]):
        await _for_paths(git, index, written, "update-index", "--add", "--remove", "--replace", "-z", "--stdin")


async def tree_without(git: Git, index: Path, head: str, paths: list[str]) -> str:
    """That of `index`, with these paths as `head` has them."""
    await _for_paths(git, index, paths, "reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", head)
    with _doubting_only(index, []):
        return await git("write-tree", env={"GIT_INDEX_FILE": str(index)})


@contextmanager
def _doubting_only(index: Path, files: list[Path]) -> Iterator[None]:
    """Before git writes an index, it reads every file that is no older than it: in a fresh checkout, all of them.

    So the index is dated as late as the oldest of `files`. Its real date comes back afterwards, and with it the doubt.
    """
    real = modified(index)
    with suppress(OSError):  # a file has gone meanwhile
        lent = max(real, min([time.time() + 1, *(file.lstat().st_mtime for file in files)]))
        os.utime(index, (lent, lent))
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            os.utime(index, (real, real))


async def _for_paths(git: Git, index: Path, paths: list[str], *args: str) -> None:
    if not paths:
        return
    env = {"GIT_INDEX_FILE": str(index), "GIT_LITERAL_PATHSPECS": "1"}
    done = await git.attempt(*args, input="\0".join(paths) + "\0", env=env, settings=("core.safecrlf=false",))
    if done.code:
        raise GitError(f"The uncommitted work in {git.folder} could not be read: {output_of(done)}")
