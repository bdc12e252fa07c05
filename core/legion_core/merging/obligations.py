"""The verify commands that a merge leaves behind, for work that began before it to keep passing.

Those on the user's branches are shared by all of their sessions, through their own state folder, which a sandboxed
shell cannot see. In the commit, or elsewhere in the repository, whoever they pull from could write commands.
"""

import asyncio
from pathlib import Path

import msgspec

from legion_core.config.files import write_atomically
from legion_core.config.paths import state_dir
from legion_core.git.program import naming_disk_faults
from legion_core.git.repository import Repository
from legion_core.protocol.errors import Refusal


class Obligation(msgspec.Struct, frozen=True):
    """The commands of one merged MR."""

    commands: tuple[str, ...]
    onto: str  # the target's commit before the merge; empty if it did not move
    commit: str  # and after
    subfolder: str = "."  # where they run
    author: str = ""  # the id of the agent whose MR it was


def _folder() -> Path:
    return state_dir() / "merged"


def older_than(moment: float) -> list[Path]:
    return [path for path in _folder().glob("*") if path.stat().st_mtime < moment]


@naming_disk_faults
async def share(obligation: Obligation) -> None:
    """Before the branch moves, so that no session meets the commit without it."""
    if obligation.commands:
        await asyncio.to_thread(write_atomically, _folder() / obligation.commit, msgspec.json.encode(obligation), 0o600)


@naming_disk_faults
async def between(repository: Repository, base: str, tip: str) -> list[Obligation]:
    """Those of the commits that `tip` has and `base` has not, oldest first."""
    if base == tip or not _folder().is_dir():
        return []
    return await asyncio.to_thread(_read, await repository.git("rev-list", "--reverse", tip, f"^{base}", "--"))


def _read(commits: str) -> list[Obligation]:
    known = {path.name: path for path in _folder().iterdir()}
    found = []
    for path in filter(None, map(known.get, commits.split())):
        try:
            found.append(msgspec.json.decode(path.read_bytes(), type=Obligation))
        except msgspec.DecodeError:
            raise Refusal("MERGE_REFUSED", f"{path} is damaged. Delete it to merge without its commands.") from None
    return found


async def undone(repository: Repository, obligation: Obligation, tip: str) -> bool:
    """Whether every file that the merge changed is as it was before, as after a reset or a revert."""
    if not obligation.onto:
        return False
    compare = ("diff-tree", "-r", "-z", "--name-only", obligation.onto)
    then, now = [await repository.git.ask(*compare, new) for new in (obligation.commit, tip)]
    if then is None or now is None:
        return False  # pruned, so there is no telling
    return set(then.split("\0")[:-1]).isdisjoint(now.split("\0"))
