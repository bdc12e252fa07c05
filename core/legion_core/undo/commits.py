"""Keeps secrets out of the commits that an agent makes on the user's branches."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from legion_core.git.program import Git
from legion_core.git.repository import HEADS, Repository
from legion_core.merging.unwanted import find_unwanted
from legion_core.protocol.errors import Refusal
from legion_core.supervisor.supervisor import Supervisor
from legion_core.workspace.snapshots.git_state import git_folders


@asynccontextmanager
async def without_secrets(supervisor: Supervisor) -> AsyncIterator[None]:
    """Around a local git command. A branch that gains a secret is set back, and the files and the index stay."""
    git = supervisor.shells.git
    before = await _tips(git)
    try:
        yield
    finally:
        tips = (await _tips(git)).items()
        moved = [(ref, tip) for ref, tip in tips if ref.startswith(HEADS) and before.get(ref) != tip]
        faults = [fault for ref, tip in moved for fault in await _set_back(supervisor, ref, tip, before)]
    if faults:
        cure = "Its changes are not lost. Unstage that and commit again, or ask the user by `outside`."
        raise Refusal("UNWANTED_FILES", supervisor.masked("\n".join([*faults, cure])))


async def _tips(git: Git) -> dict[str, str]:
    listing = await git.ask("for-each-ref", "--format=%(refname) %(objectname)") or ""
    return dict(line.split() for line in listing.splitlines())


async def _set_back(supervisor: Supervisor, ref: str, tip: str, before: dict[str, str]) -> list[str]:
    """Says why, if it does. What a merge or a rebase only carries over was committed already."""
    git = supervisor.shells.git
    repository = Repository(git, *git_folders(git.folder), git.env)  # `open` would refuse a git too old for worktrees
    known = "".join(f"^{commit}\n" for commit in before.values())

    async def new_commits(*paths: str) -> list[str]:
        listing = ("--literal-pathspecs", "rev-list", "--topo-order", "--stdin", tip, "--", *paths)
        return (await git(*listing, input=known)).split()

    if not (commits := await new_commits()):
        return []
    old = before.get(ref) or await git.ask("rev-parse", "--verify", "--quiet", f"{commits[-1]}^")
    base = old or await git("mktree", input="")
    found = await find_unwanted(repository, base, tip, tuple(supervisor.config.secret_values))
    faults = [f"- {one.path} {one.fault}." for one in found if one.is_secret and await new_commits(one.path)]
    if not faults:
        return []
    await git("update-ref", "-m", "legion: a secret", *((ref, old) if old else ("-d", ref)), tip)
    return [f"The commit {tip[:8]} was taken off {ref.removeprefix(HEADS)}:", *faults]
