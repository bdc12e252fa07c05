"""A checkout that Legion owns: an agent's, or a scratch one."""

import asyncio
import os
import re
import shutil
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path

from legion_core.git import submodules
from legion_core.git.additions import Additions
from legion_core.git.program import LEGION, Git, GitError, naming_disk_faults, output_of
from legion_core.git.repository import HEADS, Commit, Repository, checkout_of, read_line
from legion_core.git.staging import copy_index, stage, tree_without
from legion_core.git.status import Status, status_of
from legion_core.protocol.errors import Refusal
from legion_core.system.process import Completed, run_program
from legion_core.system.programs import which

PRIVATE = ".pi-legion"  # an agent's notes and its contract, which no commit holds
BYTECODE = "__pycache__"  # running the tests makes it, and a project may leave ignoring it to each user's own settings
SMALL_INDEX = 30_000  # bytes: about 300 files
LARGE_INDEX = 500_000  # bytes: about 5,000 files
MOST_SUSPECTS = 100  # git matches each against every file, so past this it is quicker to look at them all

Touched = Callable[[Path], Awaitable[list[str] | None]]


class Worktree:
    """With no branch it is detached. Making this object touches nothing."""

    def __init__(
        self, repository: Repository, path: Path, branch: str | None = None, touched: Touched | None = None
    ) -> None:
        """`touched` asks its undo snapshots what has changed since it last asked. Without them, git has to scan."""
        self.repository = repository
        self.path = path.parent.resolve() / path.name
        self.branch = branch
        self._git: Git | None = None
        self._staged: tuple[Status, str, tuple[int, int]] | None = None  # the last snapshot, and the index beneath it
        self._touched = touched
        self._differing: dict[tuple[int, int], list[str]] = {}  # from the index of that version, at the last look
        self._additions: Additions | None = None  # while it is watched
        self.lock = asyncio.Lock()  # over its index

    @property
    def exists(self) -> bool:
        """False, too, for one whose making or removal was cut off."""
        git = self._find()
        return bool(git and git.git_dir and (git.git_dir / "legion-ready").exists() and self.path.is_dir())

    @property
    def git(self) -> Git:
        git = self._find()
        if git is None or not self.path.is_dir():
            raise Refusal("WORKTREE_GONE", f"The worktree {self.path} has been deleted.")
        return git

    @property
    def _drafting(self) -> Git:
        """Git that writes to the drafts, and to a copy of the index: it never meets the lock of an agent's own git."""
        git = self.git.using(self.repository.drafts.git.env)
        git.env["GIT_INDEX_FILE"] = str(self.git_dir / "legion-index")
        return git

    @property
    def is_large(self) -> bool:
        """Whether another checkout like it is slow to make."""
        return (self.git_dir / "index").stat().st_size > LARGE_INDEX

    @property
    def is_worth_watching(self) -> bool:
        """Whether a watcher saves much, and its files are just its commit's: none is left out, or a submodule's."""
        if sys.platform != "linux" or (self.git_dir / "index").stat().st_size < SMALL_INDEX:
            return False
        return not ((self.path / ".gitmodules").exists() or (self.git_dir / "info/sparse-checkout").exists())

    @property
    def git_dir(self) -> Path:
        git_dir = self.git.git_dir
        assert git_dir
        return git_dir

    def _find(self) -> Git | None:
        if self._git and self._git.git_dir and checkout_of(self._git.git_dir) != str(self.path):
            self._git = None  # pruned, and its record's name may be another worktree's by now
        if self._git is None and (git_dir := self.repository.git_dir_of(self.path)):
            self._git = self.repository.git.at(self.path, git_dir)
        return self._git

    def forget_locks(self) -> None:
        """After a crash. These are Legion's own worktree and branch, and the processes that held them are gone."""
        if self.exists:
            for name in ("index.lock", "HEAD.lock", "ORIG_HEAD.lock", "legion-index.lock"):
                (self.git_dir / name).unlink(missing_ok=True)
        if self.branch:
            with suppress(FileNotFoundError, NotADirectoryError):
                (self.repository.common / f"{HEADS}{self.branch}.lock").unlink()

    @naming_disk_faults
    async def create(self, commit: str, *, spare: Path | None = None) -> list[str]:
        """Replaces whatever is at the path, and moves the branch. Returns the submodules that were left empty.

        It starts from the files that `vacate` put in `spare`.
        """
        await self.remove()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        where = ("--no-track", "-B", self.branch) if self.branch else ("--detach",)
        try:
            async with self.repository.alone():
                add = ("worktree", "add", "--quiet", "--no-checkout", *where, "--", str(self.path), commit)
                await self.repository.spared(*add, env=LEGION)
            if spare:
                (self.path / ".git").rename(spare / "files/.git")
                (spare / "files").rename(self.path)
                await asyncio.to_thread(shutil.move, spare / "index", self.git_dir / "index")
            await self.git("read-tree", "--reset", "-u", commit)
            missing = await submodules.populate(self.git, self.repository.top)
            (self.git_dir / "legion-ready").touch()
        except BaseException:
            await asyncio.shield(self.remove())
            raise
        return missing

    def note_unchanged(self) -> None:
        """Its files are just its index's, and from now on `touched` hears of every change."""
        self._differing = {self.index_version(): []}

    async def watch(self) -> None:
        """For one that has just been created. Until `unwatch`, it is not scanned while files are only added."""
        if self.is_worth_watching:
            with suppress(OSError):
                self._additions = await asyncio.to_thread(Additions, self.path)

    def unwatch(self) -> bool:
        """Returns whether it is certain that nothing at all has happened in it."""
        additions = self._additions
        self._additions = None
        if additions is None:
            return False
        is_untouched = additions.paths() == set()
        asyncio.get_running_loop().run_in_executor(None, additions.close)
        return is_untouched

    def _added_files(self) -> list[Path] | None:
        """None unless it is known that its own files are as they were checked out."""
        return self._additions.files() if self._additions else None

    async def leftovers(self) -> list[str]:
        """All that its index does not hold, ignored or not. A folder is named whole."""
        listed = await self.git("ls-files", "-z", "--others", "--directory")
        return [path.rstrip("/") for path in listed.split("\0")[:-1]]

    def vacate(self, spare: Path, *, untouched: bool) -> bool:
        """Moves its files and its index into the new folder `spare`, if another could start from them."""
        if (self.path / ".gitmodules").exists() or not (self.path / ".git").is_file():
            return False
        (self.git_dir / "legion-ready").unlink()
        spare.mkdir()
        shutil.move(self.git_dir / "index", spare / "index")
        if untouched:  # or git would read every file that was written in the same second as the index
            os.utime(spare / "index", (time.time(), time.time() + 1))
        self.path.rename(spare / "files")
        return True

    async def head(self) -> str:
        return await head_of(self.git)

    @naming_disk_faults
    async def reset(self, commit: str, *, clean: bool = True) -> None:
        """Makes it hold `commit`. Ignored files stay."""
        submodules.point(self.path, self.git_dir)
        await self.git("reset", "--quiet", "--hard", commit, "--", env=LEGION)
        if clean:
            await self.git("clean", "-ffdq")
        await submodules.populate(self.git, self.repository.top)

    async def edited(self) -> list[str]:
        """The tracked files that differ from the commit."""
        if self._added_files() is not None:
            return []
        refreshing = {"GIT_OPTIONAL_LOCKS": "1"}  # or files as new as the index are read again every time
        status = await status_of(self.git, untracked=False, env=refreshing)
        return status.paths + await submodules.dirty(self.git, untracked=False)

    async def untracked(self) -> list[str]:
        """The new files and folders that a checkpoint would take."""
        if self._added_files() == []:
            return []
        options = ("--others", "--exclude-standard", "--directory", "--no-empty-directory", f"--exclude={BYTECODE}")
        return _public([path for path in (await self.git("ls-files", "-z", *options)).split("\0") if path])

    async def snapshot(self) -> str:
        """The tree that a checkpoint would commit now, among the drafts. Neither the index nor the branch changes."""
        async with self.lock:
            return (await self._stage())[1]

    async def holds(self, tree: str) -> bool:
        """Whether it holds exactly this, and nothing that a commit could not."""
        self._differing = {}  # it is about to be deleted, so no watcher is taken at its word
        try:
            return await self.snapshot() == tree
        except Refusal:
            return False

    @naming_disk_faults
    async def checkpoint(self, message: str, snapshot: str | None = None) -> Commit:
        """Commits every file that is not ignored, or else an earlier `snapshot`, unless the branch holds just that."""
        async with self.lock:
            status, staged = await self._use_staged(snapshot)
            tree = snapshot or staged
            if tree != staged:
                await self._drafting("read-tree", "-m", "-i", tree)
            commit = await self.repository.find(status.head) if status.paths else Commit(status.head, staged)
            if commit is None or commit.tree != tree:
                commit = await self.repository.commit_draft(tree, status.head, message)
            strayed = self.branch is not None and status.branch != self.branch  # an unconfined shell can switch
            if strayed:
                await self.git("symbolic-ref", "HEAD", f"{HEADS}{self.branch}", env=LEGION)
            if strayed or commit.id != status.head:
                await self.git.using(self.repository.spared.env)("update-ref", "HEAD", commit.id, env=LEGION)
            os.replace(self.git_dir / "legion-index", self.git_dir / "index")
            self._differing = {self.index_version(): status.paths} if tree == staged else {}
            return commit

    async def move_files(self, snapshot: str, tree: str) -> None:
        """From an earlier `snapshot` to another draft. It never overwrites a newer edit, and commits nothing."""
        async with self.lock:
            await self._use_staged(snapshot)
            await self._drafting("read-tree", "-m", "-u", snapshot, tree)

    async def _use_staged(self, snapshot: str | None) -> tuple[Status, str]:
        """The files are read again, unless the copy of the index still holds this `snapshot`."""
        is_staged = self._staged and self._staged[1:] == (snapshot, self.index_version())
        found = self._staged[:2] if self._staged and is_staged else await self._stage()
        self._staged = None
        return found

    @naming_disk_faults
    async def _stage(self) -> tuple[Status, str]:
        git = self._drafting
        index = Path(git.env["GIT_INDEX_FILE"])
        self._staged = None
        version = self.index_version()
        suspects = await self._suspects(version)
        await copy_index(self.git_dir, index)
        status = await status_of(git, *suspects, env={"GIT_OPTIONAL_LOCKS": "0" if suspects else "1"})
        if stuck := _public(status.repositories) + await submodules.dirty(self.git):
            raise Refusal(
                "CHECKPOINT_REFUSED",
                f"A commit cannot hold the work in {', '.join(sorted(set(stuck)))}. Undo changes to a submodule; "
                "of a nested repository, delete its .git folder or add it to .gitignore.",
            )
        written = [path for path in status.written if BYTECODE not in path.split("/")]
        await stage(git, index, _public(status.deleted), _public(written), new=status.untracked)
        private = [path for path in status.staged if PRIVATE in path.split("/")]
        self._staged = status, await tree_without(git, index, status.head, private), version
        self._differing = {version: status.paths}
        return self._staged[:2]

    async def _suspects(self, version: tuple[int, int]) -> set[str]:
        """The only paths that can differ from the index, for git to filter. Empty if it must look at them all."""
        earlier = self._differing.get(version)
        self._differing = {}
        if sys.platform != "linux" or (self.path / ".gitmodules").exists():  # a name may have two spellings on a Mac
            return set()
        touched = await self._touched(self.path) if self._touched else None
        if earlier is None or touched is None:
            return set()
        paths = {".git", *earlier, *touched}  # which matches nothing
        changes_the_rules = any(re.search(r"(^|/)\.git(ignore|attributes|/|$)", path) for path in touched)
        return set() if changes_the_rules or len(paths) > MOST_SUSPECTS else paths

    def index_version(self) -> tuple[int, int]:
        """Changes whenever git writes the index, as it does with any commit, merge or reset."""
        found = (self.git_dir / "index").stat()
        return found.st_ino, found.st_ctime_ns

    @naming_disk_faults
    async def remove(self) -> None:
        """Deletes the folder, whatever it holds, and git's record of it. The branch stays."""
        git = self._find()
        self._git = None
        if git and git.git_dir:
            (git.git_dir / "legion-ready").unlink(missing_ok=True)
        await delete(self.path, self.repository.git.env)
        if git and git.git_dir:
            async with self.repository.alone():  # not `worktree prune`, which would take the user's own as well
                await asyncio.to_thread(shutil.rmtree, git.git_dir, ignore_errors=True)  # a dozen files, as a rule
                await delete(git.git_dir, self.repository.git.env)


async def head_of(git: Git) -> str:
    assert git.git_dir
    head = read_line(git.git_dir / "HEAD")
    if head.startswith(f"ref: {HEADS}"):  # git is asked only about a packed branch, or one in a reftable
        head = read_line(git.git_dir / read_line(git.git_dir / "commondir") / head.removeprefix("ref: "))
    return head if head.isalnum() else await git("rev-parse", "HEAD")


async def delete(folder: Path, env: Mapping[str, str]) -> None:
    """Not in a thread, which would wait for the interpreter's lock at every file, and go on when cancelled."""

    async def run(program: str, *options: str) -> Completed:
        found = which(program, path=os.defpath) or program
        return await run_program([found, *options, folder], cwd="/", env=env)

    if os.path.lexists(folder) and (await run("rm", "-rf")).code:
        await run("chmod", "-R", "u+rwx")  # build tools leave read-only folders
        if (done := await run("rm", "-rf")).code:
            raise GitError(f"{folder} could not be deleted: {output_of(done)[:1000]}")


def _public(paths: list[str]) -> list[str]:
    return [path for path in paths if PRIVATE not in path.split("/")]
