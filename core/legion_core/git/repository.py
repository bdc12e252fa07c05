"""A repository's commits and refs. Nothing here writes to a working tree."""

import asyncio
import fcntl
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

from msgspec import Struct

from legion_core.git.program import LEGION, MINIMUM, Git, GitError, naming_disk_faults, output_of
from legion_core.protocol.errors import Refusal
from legion_core.system.files import StrPath

HEADS = "refs/heads/"


class NoGit(Refusal):
    def __init__(self, lack: str) -> None:
        super().__init__("NO_GIT", f"A worktree needs {lack}")
        self.lack = lack  # for a caller that needs it for something else


class Commit(Struct, frozen=True):
    id: str
    tree: str


class Merged(Struct, frozen=True):
    tree: str  # with conflict markers in it, if there are conflicts
    conflicts: tuple[str, ...] = ()
    account: str = ""  # git's words on each conflict


class Repository:
    """`spared` is for git processes that take a lock which the user's own git needs: they outlive a crash. Any change
    to a branch can take one, in `packed-refs` or in a reftable.

    `drafts` is where files that may hold a secret are written and read. Only `commit_draft` brings them from there.
    """

    def __init__(self, git: Git, git_dir: Path, common: Path, spared_env: Mapping[str, str]) -> None:
        self.git = git
        self.top = git.folder
        self.git_dir = git_dir
        self.common = common
        self.spared = git.using(spared_env)
        self.objects = Path(git.env.get("GIT_OBJECT_DIRECTORY", common / "objects"))
        self.drafts = self
        self._lock = asyncio.Lock()

    @classmethod
    async def open(cls, folder: Path, env: Mapping[str, str], spared_env: Mapping[str, str]) -> "Repository":
        git = Git(folder, env)
        try:
            version = await git("version")
        except GitError as error:
            raise NoGit(f"git. {error.message}") from None
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < MINIMUM:
            raise NoGit(f"git {MINIMUM[0]}.{MINIMUM[1]} or newer, and this is {version}.")
        places = ("--show-toplevel", "--git-dir", "--git-common-dir")
        done = await git.attempt("rev-parse", "--path-format=absolute", *places)
        if done.code:
            raise NoGit(f"a git repository, and {folder} is not in one: {output_of(done)}")
        top, git_dir, common = (Path(os.fsdecode(line)) for line in done.stdout.splitlines())
        return cls(git.at(top), git_dir, common, spared_env)

    def writing_to(self, objects: Path) -> "Repository":
        """The same, but new objects go to a folder that this one cannot see. No ref may be pointed at them."""
        objects.mkdir(0o700, parents=True, exist_ok=True)
        for name in ("info", "pack"):
            (objects / name).mkdir(exist_ok=True)
        (objects / "info/alternates").write_bytes(os.fsencode(self.objects) + b"\n")
        git = self.git.using(self.git.env | {"GIT_OBJECT_DIRECTORY": str(objects)})
        return Repository(git, self.git_dir, self.common, self.spared.env)

    @naming_disk_faults
    async def take(self, other: "Repository", commit: str, parent: str) -> None:
        """Copies what `commit` adds to `parent`, from a repository that `writing_to` gave."""
        with TemporaryFile(dir=other.objects) as pack:
            options = ("--quiet", "--revs", "--stdout", "--window=0")
            done = await other.git.attempt("pack-objects", *options, input=f"{commit}\n^{parent}\n", into=pack)
            if done.code:
                raise GitError(f"git pack-objects failed: {output_of(done)}")
            pack.seek(0)
            await self.git.feed(pack, "unpack-objects", "-q")

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Git fails when it meets a half-made worktree, and two fast-forwards at once mix their files in a checkout.
        So sessions take turns, by a lock that leaves no file."""
        async with self._lock:
            folder = os.open(self.common, os.O_RDONLY)
            try:
                await asyncio.to_thread(_lock_folder, os.dup(folder))
                yield
            finally:
                os.close(folder)

    async def head(self) -> tuple[Commit, str | None]:
        """The user's commit, and their branch: None if detached, and during a rebase the one being rebased."""
        found = await self.git.ask("rev-parse", "HEAD", "HEAD^{tree}", "--symbolic-full-name", "HEAD", "--")
        if found is None:
            raise NoGit("a commit to start from, and this branch has none. Make one.")
        commit, tree, ref = found.split("\n")[:3]
        return Commit(commit, tree), ref.removeprefix(HEADS) if ref != "HEAD" else rebasing(self.git_dir)

    async def find(self, revision: str) -> Commit | None:
        """`revision` is a hash, `HEAD` or a full ref name."""
        found = await self.git.ask("rev-parse", f"{revision}^{{commit}}", f"{revision}^{{tree}}", "--")
        return Commit(*found.split("\n")[:2]) if found else None

    async def tip(self, branch: str | None) -> Commit | None:
        return await self.find(HEADS + branch if branch else "HEAD")

    async def renamed(self, branch: str, since: float) -> str | None:
        """The present name of a branch that `git branch -m` has renamed since then, however often. Its reflog tells."""
        form = ("--date=unix", "--format=%gD %gs", "--no-show-signature")
        log = await self.git.ask("log", "--walk-reflogs", "--branches", "--grep-reflog=^Branch: renamed ", *form, "--")
        entry = rf"^(?:{HEADS})?(\S+)@\{{(\d+)\}} Branch: renamed {HEADS}(\S+) to {HEADS}(\S+)$"
        renames = re.findall(entry, log or "", re.MULTILINE)
        originals = {name for name, _, _, new in renames if name == new}  # a copy of a branch has its reflog too
        found = (name for name, when, old, _ in renames if old == branch and int(when) >= int(since))
        return next((name for name in found if name in originals), None)

    async def contains(self, tip: str, commit: str) -> bool:
        return await self.git.ask("merge-base", "--is-ancestor", commit, tip) is not None

    async def commit(self, tree: str, parent: str, message: str) -> Commit:
        """One of Legion's own commits: no hooks, no signature and no identity needed."""
        text = message.replace("\0", "")
        return Commit(await self.git("commit-tree", "--no-gpg-sign", "-p", parent, tree, input=text, env=LEGION), tree)

    async def commit_draft(self, tree: str, parent: str, message: str) -> Commit:
        """As `commit`, for a tree among the drafts that has been found fit to keep."""
        commit = await self.drafts.commit(tree, parent, message)
        if self.drafts is not self:
            await self.take(self.drafts, commit.id, parent)
        return commit

    async def set_branch(self, branch: str, commit: str) -> None:
        await self.spared("update-ref", HEADS + branch, commit, env=LEGION)

    async def delete_branch(self, branch: str, at: str) -> None:
        await self.spared("update-ref", "-d", HEADS + branch, at)

    async def merge(self, onto: Commit, base: Commit, change: Commit) -> Merged:
        """What differs from `base` to `change`, done to `onto`. Only their trees count."""
        if onto.tree == base.tree:
            return Merged(change.tree)
        # Git looks for the base itself. It finds an older one unless both sides descend from this very commit, which
        # they don't after an amend, or once the user's uncommitted work has been kept in a new one.
        ours, theirs = await asyncio.gather(
            self.commit(onto.tree, base.id, "The target"), self.commit(change.tree, base.id, "The change")
        )
        done = await self.git.attempt("merge-tree", "--write-tree", "--name-only", "-z", ours.id, theirs.id)
        if done.code > 1 or not done.stdout:
            raise GitError(f"git merge-tree failed: {output_of(done)}")
        names, _, notes = os.fsdecode(done.stdout).partition("\0\0")
        tree, *conflicts = names.rstrip("\0").split("\0")
        if done.code == 0:
            return Merged(tree)
        account = "".join(note for note in notes.split("\0") if note.startswith("CONFLICT") and note.endswith("\n"))
        return Merged(tree, tuple(conflicts) or (".",), account.strip())

    async def unresolved(self, tree: str, conflicts: tuple[str, ...]) -> list[str]:
        """Those of these files that still hold the markers that `merge` put in them."""
        if not conflicts:
            return []
        paths = [f":(literal){path}" for path in conflicts]
        found = await self.git.ask("grep", "--no-color", "-lzE", "^(<{7}|>{7}) [0-9a-f]{40}", tree, "--", *paths) or ""
        return [name.removeprefix(f"{tree}:") for name in found.split("\0") if name]

    async def holders(self, branch: str) -> list[Path]:
        """The folders in which a branch is checked out."""
        async with self.alone():
            listing = await self.git("worktree", "list", "--porcelain", "-z")
        entries = (entry.split("\0") for entry in listing.split("\0\0"))
        return [Path(lines[0].removeprefix("worktree ")) for lines in entries if f"branch {HEADS}{branch}" in lines]

    def checkouts(self) -> dict[Path, Path]:
        """The folder of each linked worktree, and its git directory."""
        return {Path(folder): Path(git_dir) for git_dir in self._git_dirs() if (folder := checkout_of(git_dir))}

    def git_dir_of(self, checkout: Path) -> Path | None:
        return next((Path(git_dir) for git_dir in self._git_dirs() if checkout_of(git_dir) == str(checkout)), None)

    def _git_dirs(self) -> list[str]:
        with suppress(FileNotFoundError):
            return [f"{self.common}/worktrees/{name}" for name in os.listdir(f"{self.common}/worktrees")]
        return []


def checkout_of(git_dir: StrPath) -> str:
    """The folder of the linked worktree that has this git directory, if any. It is asked too often to use pathlib."""
    dot_git = read_line(f"{git_dir}/gitdir")
    return dot_git and os.path.dirname(os.path.normpath(os.path.join(git_dir, dot_git)))


def _lock_folder(copy: int) -> None:
    """Closes its copy of the descriptor, so that a waiter who was cancelled ends up holding nothing."""
    try:
        fcntl.flock(copy, fcntl.LOCK_EX)
    except OSError:
        pass  # some network file systems cannot lock a folder; this session's own turns still hold
    finally:
        os.close(copy)


def read_line(path: StrPath) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read()).removesuffix("\n")
    except (FileNotFoundError, NotADirectoryError):
        return ""


def rebasing(git_dir: Path) -> str | None:
    """The branch that a checkout is rebasing."""
    ref = read_line(git_dir / "rebase-merge/head-name") or read_line(git_dir / "rebase-apply/head-name")
    return ref.removeprefix(HEADS) if ref.startswith(HEADS) else None
