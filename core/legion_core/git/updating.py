"""Merges a change into the user's working files, around their uncommitted work.

Every tree is worked out first, so a conflict changes nothing. One process then writes them, and outlives a crash.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from legion_core.git.backup import Backup
from legion_core.git.program import Git, naming_disk_faults, output_of
from legion_core.git.reading import changed_paths
from legion_core.git.repository import Commit, Repository
from legion_core.git.staging import copy_index
from legion_core.git.uncommitted import snapshot
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.system.process import Completed
from legion_core.system.shared import to_the_end

# Git refuses this, before it writes anything, if a file that it would change has been edited since the snapshot.
# With a sparse checkout's patterns it would delete the untracked files outside them, which this index tracks.
_WRITE_FILES = """
GIT_INDEX_FILE=$SCRATCH/files GIT_OBJECT_DIRECTORY=$DRAFTS \\
    git -c index.sparse=false read-tree -m -u --no-sparse-checkout $FILES
"""

# Holds the index's lock as git would, so that the user can neither stage nor commit half-way through.
_LOCK = """
(set -C; : > "$INDEX.lock") 2> /dev/null || {
    echo "$INDEX.lock is in the way. If no git is running there, delete it."
    exit 1
}
trap 'rm -f "$INDEX.lock"' EXIT
"""

_APPLY = f"""{_LOCK}{_WRITE_FILES}
: > "$RECEIPT"
"""

_LAND = f"""{_LOCK}
test "$(git rev-parse HEAD --symbolic-full-name HEAD)" = "$EXPECTED"
cp -p "$INDEX" "$SCRATCH/staged"
GIT_INDEX_FILE=$SCRATCH/staged git read-tree -m -i $STAGED
{_WRITE_FILES}
GIT_INDEX_FILE=$SCRATCH/staged git update-index -q --refresh || true
cp -p "$SCRATCH/staged" "$INDEX.lock"
mv -f "$INDEX.lock" "$INDEX"
trap - EXIT
git update-ref -m "legion: merge" HEAD $NEW $OLD
git update-ref ORIG_HEAD $OLD || true
"""


async def all_or_nothing(
    git: Git, drafts: Git, git_dir: Path, before: str, after: str, write: Callable[[], Awaitable[Completed]]
) -> Completed:
    """`write` takes a checkout's files from one tree to another. If it fails, they and the index are put back."""

    async def guarded() -> Completed:
        with TemporaryDirectory(prefix="legion-") as folder:
            backup = Backup(git, drafts, git_dir, Path(folder))
            head = await git.ask("rev-parse", "HEAD")
            await backup.take(before, after)
            done = await write()
            if done.code and await git.ask("rev-parse", "HEAD") == head:  # or the user's git wrote those files
                await backup.restore()
            return done

    return await to_the_end(guarded())


@naming_disk_faults
async def apply(repository: Repository, base: Commit, change: Commit, receipt: Path) -> None:
    """Changes only the working files. The file `receipt` is made once they have the change."""
    head, _ = await repository.head()
    with TemporaryDirectory(prefix="legion-") as scratch:
        update = _Update(repository, repository.spared, repository.git_dir, Path(scratch), base, change)
        files = await update.merge_files(head)
        done = await update.run(_APPLY, {"FILES": files, "RECEIPT": str(receipt)})
    if done.code:
        raise Refusal("MERGE_REFUSED", f"It was not applied in {repository.top}. Git says:\n{output_of(done)}")


@naming_disk_faults
async def land(repository: Repository, git: Git, git_dir: Path, ref: str, old: str, new: str) -> Completed:
    """Moves the checkout of `git` from `old` to `new`. What was staged stays so, and what was not."""
    old_tree, new_tree = (await git("rev-parse", f"{old}^{{tree}}", f"{new}^{{tree}}")).split()
    head = Commit(old, old_tree)
    with TemporaryDirectory(prefix="legion-") as scratch:
        update = _Update(repository, git, git_dir, Path(scratch), head, Commit(new, new_tree))
        env = {"EXPECTED": f"{old}\n{ref}", "OLD": old, "NEW": new}
        env["STAGED"] = await update.merge_staged()
        env["FILES"] = await update.merge_files(head)
        return await update.run(_LAND, env)


class _Update:
    """One change on its way into one checkout. A merge gives two trees, before and after, as `read-tree` takes them."""

    def __init__(
        self, repository: Repository, git: Git, git_dir: Path, scratch: Path, base: Commit, change: Commit
    ) -> None:
        self._repository = repository
        self._git = git
        self._drafts = repository.drafts  # for the user's files, which may hold a secret
        self._drafting = git.using(git.env | {"GIT_OBJECT_DIRECTORY": str(self._drafts.objects)})
        self._git_dir = git_dir
        self._scratch = scratch
        self._base = base
        self._change = change

    async def merge_staged(self) -> str:
        index = self._scratch / "staged"
        await copy_index(self._git_dir, index)
        done = await self._git.attempt("write-tree", env={"GIT_INDEX_FILE": str(index)})
        if done.code:
            raise Refusal("MERGE_REFUSED", f"There are unresolved conflicts in {self._git.folder}. Resolve them first.")
        before = done.stdout.decode().strip()
        return f"{before} {await self._merge(self._repository, before)}"

    async def merge_files(self, head: Commit) -> str:
        index = self._scratch / "files"
        before = (await snapshot(self._drafting, self._git_dir, head, index)).tree
        after = await self._merge(self._drafts, before)
        if not index.exists():
            await copy_index(self._git_dir, index)
        # Or a file that was only touched would count as edited.
        await self._drafting.attempt("update-index", "-q", "--refresh", env={"GIT_INDEX_FILE": str(index)})
        await self._check_room(before, after)
        return f"{before} {after}"

    async def _merge(self, repository: Repository, tree: str) -> str:
        merged = await repository.merge(Commit(self._base.id, tree), self._base, self._change)
        if merged.conflicts:
            what = f"It conflicts with your own changes to {names(merged.conflicts)}, so nothing was changed."
            cure = "Reject it with a message to have it redone on your files, or commit them and merge it."
            raise Refusal("MERGE_REFUSED", f"{what} {cure}")
        return merged.tree

    async def _check_room(self, before: str, after: str) -> None:
        """`read-tree` would overwrite an ignored file without a word."""
        added = await changed_paths(self._drafts, before, after, only="AT")
        deleted = await changed_paths(self._drafts, before, after, only="DT")
        blocking = await asyncio.to_thread(lambda: set(_occupying(self._git.folder, added)) - deleted)
        if blocking:
            cure = "Move that away, and try again."
            raise Refusal("MERGE_REFUSED", f"It would overwrite your {names(sorted(blocking))}. {cure}")

    async def run(self, steps: str, env: dict[str, str]) -> Completed:
        """As an alias, so that each git in it has Legion's settings. Nothing is printed until the end, since after a
        crash that would kill whichever step printed it."""
        script = f'said=$(exec 2>&1; set -e\n{steps}); code=$?; rm -rf "$SCRATCH"; printf %s "$said"; exit $code'
        env = env | {"SCRATCH": str(self._scratch), "DRAFTS": str(self._drafts.objects), "STEPS": script}
        env["INDEX"] = f"{self._git_dir}/index"
        write = partial(self._git.attempt, "legion-update", env=env, settings=('alias.legion-update=!eval "$STEPS"',))
        before, after = env["FILES"].split()
        return await all_or_nothing(self._git, self._drafting, self._git_dir, before, after, write)


def _occupying(top: Path, paths: set[str]) -> Iterator[str]:
    """The files that would have to go for these to be written."""
    for path in paths:
        parents = reversed(PurePosixPath(path).parents[:-1])
        place = next((top / parent for parent in parents if not _is_folder(top / parent)), top / path)
        yield from (str(file.relative_to(top)) for file in _files_at(place))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _files_at(path: Path) -> Iterator[Path]:
    if _is_folder(path):
        for inner in path.iterdir():
            yield from _files_at(inner)
    elif os.path.lexists(path):
        yield path
