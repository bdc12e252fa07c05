"""The last step of a checkpoint, or of a copy of the user's work: git's filters, in a copy of an index."""

import asyncio
import shutil
from contextlib import suppress
from pathlib import Path

from legion_core.git.program import Git, GitError, output_of


async def copy_index(git_dir: Path, copy: Path) -> None:
    with suppress(FileNotFoundError):
        await asyncio.to_thread(shutil.copy2, git_dir / "index", copy)  # git trusts an index by its date


async def stage(git: Git, index: Path, deleted: list[str], written: list[str]) -> None:
    """Not by `git add`, which runs git inside each submodule and skips what is outside a sparse checkout."""
    await _for_paths(git, index, deleted, "update-index", "--force-remove", "-z", "--stdin")
    await _for_paths(git, index, written, "update-index", "--add", "--remove", "--replace", "-z", "--stdin")


async def tree_without(git: Git, index: Path, head: str, paths: list[str]) -> str:
    """That of `index`, with these paths as `head` has them."""
    await _for_paths(git, index, paths, "reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", head)
    return await git("write-tree", env={"GIT_INDEX_FILE": str(index)})


async def _for_paths(git: Git, index: Path, paths: list[str], *args: str) -> None:
    if not paths:
        return
    env = {"GIT_INDEX_FILE": str(index), "GIT_LITERAL_PATHSPECS": "1"}
    done = await git.attempt(*args, input="\0".join(paths) + "\0", env=env, settings=("core.safecrlf=false",))
    if done.code:
        raise GitError(f"The uncommitted work in {git.folder} could not be read: {output_of(done)}")
