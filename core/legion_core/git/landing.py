"""How work reaches a branch: the one fast-forward."""

from functools import partial
from pathlib import Path

from legion_core.git import updating
from legion_core.git.program import Git, naming_disk_faults, output_of
from legion_core.git.reading import ABSENT, changed_paths, file_changes
from legion_core.git.repository import HEADS, Repository, read_line, rebasing
from legion_core.git.status import status_of
from legion_core.protocol.errors import Refusal
from legion_core.system.shared import to_the_end

_UNFINISHED = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "BISECT_START": "a bisection",
}
_UNFINISHED_REFS = {"CHERRY_PICK_HEAD": "a cherry-pick", "REVERT_HEAD": "a revert"}  # not files, in a reftable


class Locked(Refusal):
    """Another git has the checkout's index, so nothing at all can land there."""


async def holder_of(repository: Repository, branch: str | None) -> Git | None:
    """The checkout that has the user's branch, or detached HEAD. Refused if that is in the middle of something."""
    places = {repository.common, repository.git_dir, *repository.checkouts().values()}
    if branch and any(branch in (rebasing(place), read_line(place / "BISECT_START")) for place in places):
        raise Refusal("MERGE_REFUSED", f"A rebase or bisection of {branch} is in progress. Finish or abort it first.")
    current = await repository.git.ask("symbolic-ref", "--quiet", "HEAD")
    if current == (branch and HEADS + branch):
        git = repository.git
        git_dir = repository.git_dir
    elif branch is None:
        cure = "Run `git switch --detach` to merge it here."
        raise Refusal("MERGE_REFUSED", f"This work began on a detached HEAD. {cure}")
    else:
        folders = await repository.holders(branch)
        if not folders or not folders[0].is_dir():
            return None
        git = repository.git.at(folders[0])
        git_dir = Path(await git("rev-parse", "--absolute-git-dir"))
    await check_finished(git, git_dir)
    for lock in (git_dir / "HEAD.lock", repository.common / f"{HEADS}{branch or 'HEAD'}.lock"):
        if lock.exists():  # git would change the files first, and only then find that it cannot move the branch
            raise Refusal("MERGE_REFUSED", f"{lock} is in the way. If no git is running there, delete it.")
    return git


async def check_finished(git: Git, git_dir: Path) -> None:
    """Refuses a checkout that is in the middle of something."""
    found = [what for name, what in _UNFINISHED.items() if (git_dir / name).exists()]
    types = await git("cat-file", "--batch-check=%(objecttype)", input="\n".join(_UNFINISHED_REFS))
    found += [what for what, kind in zip(_UNFINISHED_REFS.values(), types.split("\n"), strict=True) if kind == "commit"]
    if found:
        raise Refusal("MERGE_REFUSED", f"There is {found[0]} in progress in {git.folder}. Finish or abort it first.")


async def _spare_submodules(git: Git, old: str, new: str) -> None:
    """To put a file where the user has a submodule, git deletes all that it holds, without a look."""
    changes = await file_changes(git, old, new, "--ignore-submodules=none", "--diff-filter=ADT")
    added = [f"{change.path}/" for change in changes if change.mode != ABSENT]
    for path in (change.path for change in changes if change.old_mode == "160000"):
        replaced = any(other.startswith(f"{path}/") or f"{path}/".startswith(other) for other in added)
        if replaced and any((git.folder / path).glob("*")):
            raise Refusal("MERGE_REFUSED", f"This replaces the submodule {path}. Move your copy of it away first.")


async def _overlaps(repository: Repository, git: Git, old: str, new: str) -> bool:
    """Whether the user has uncommitted edits to a file that changes."""
    edited = (await status_of(git, untracked=False)).paths
    return bool(edited) and not (await changed_paths(repository, old, new)).isdisjoint(edited)


@naming_disk_faults
async def fast_forward(repository: Repository, holder: Git | None, branch: str | None, old: str, new: str) -> bool:
    """Moves the branch, and the files of the checkout that holds it. False if it is no longer at `old`.

    Cut off, this would leave a checkout half-way between two commits, so it is spared and cannot be cancelled.
    """
    git = (holder or repository.git).using(repository.spared.env)
    ref = HEADS + branch if branch else "HEAD"
    moves = "HEAD" if holder else ref  # the user may have switched branches since `holder` was found
    found = await git.ask("rev-parse", moves, "--symbolic-full-name", moves, "--absolute-git-dir") or ""
    if not found.startswith(f"{old}\n{ref}\n"):
        return False
    git_dir = Path(found.split("\n", 2)[2])
    is_users = holder is not None and holder.git_dir is None
    if is_users:
        await _spare_submodules(git, old, new)
    if holder is None:
        done = await to_the_end(git.attempt("update-ref", "-m", "legion: merge", ref, new, old))
    elif is_users and await _overlaps(repository, git, old, new):
        done = await updating.land(repository, git, git_dir, ref, old, new)
    else:
        keep_theirs = ("--no-overwrite-ignore", "--no-autostash", "--no-squash", "--no-verify-signatures")
        args = ("merge", "--quiet", "--ff-only", *keep_theirs, new)
        merge = partial(git.attempt, *args, env={"GIT_REFLOG_ACTION": "legion"})
        done = await updating.all_or_nothing(git, git, git_dir, old, new, merge)
    tip = await git.ask("rev-parse", "--verify", "--quiet", ref) if is_users or done.code else new
    if done.code and tip == old:
        kind = Locked if "index.lock" in output_of(done) else Refusal
        raise kind("MERGE_REFUSED", f"{branch or 'HEAD'} was not moved in {git.folder}. Git says:\n{output_of(done)}")
    if tip == old != new:
        await to_the_end(_take_back(repository, git, git_dir, new))
        return False
    return done.code == 0


async def _take_back(repository: Repository, git: Git, git_dir: Path, new: str) -> None:
    """Git moves whichever branch is checked out, and the user switched to another in that very instant."""
    head, before, other = (await git("rev-parse", "HEAD", "ORIG_HEAD", "--symbolic-full-name", "HEAD")).split("\n")
    if head == new and (await updating.land(repository, git, git_dir, other, new, before)).code:
        what = f"You switched branches as it landed, so {other.removeprefix(HEADS)} got it as {new[:7]}."
        raise Refusal("MERGE_REFUSED", f"{what} `git reset --keep {before[:7]}` there takes it off.")
