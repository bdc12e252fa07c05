"""What is left of a merge request once its pull request has been merged without its latest changes."""

from legion_core.git.program import LEGION
from legion_core.git.repository import Commit, Repository
from legion_core.merging.jobs import Jobs
from legion_core.merging.queue import Merging
from legion_core.merging.records import Change, Job
from legion_core.merging.separating import rests_on_uncommitted
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import CHECKING, MergeRequest

PULL = "`git pull`, with `--rebase` if you have unpushed commits"
CURE = "Pull that, and then `legion mr update` (u in /mr) leaves only those."


async def repeats_merged_work(jobs: Jobs, job: Job) -> bool:
    assert job.change
    return await _lacks_pull(jobs, job, job.change.base.id)


async def _lacks_pull(jobs: Jobs, job: Job, commit: str) -> bool:
    repository = await jobs.repository()
    pulled = job.merged_as and await repository.find(job.merged_as)
    beneath = pulled and await repository.find(f"{job.merged_as}^")
    if not (pulled and beneath and (onto := await repository.find(commit))):
        return False
    return await lacks(repository, onto, Change(beneath, pulled))


async def lacks(repository: Repository, onto: Commit, change: Change) -> bool:
    """By content, since a forge may squash or rebase what it merges."""
    merged = await repository.merge(onto, change.base, change.commit)
    return not merged.conflicts and merged.tree != onto.tree


async def offer_remainder(jobs: Jobs, merging: Merging, job: Job) -> MergeRequest:
    """Its work begins anew from its target's tip, so that a later edit or drop is one of the rest too."""
    repository = await jobs.repository()
    tip = await merging.worktrees.target_tip(job)
    if await _lacks_pull(jobs, job, tip.id):
        raise Refusal("INVALID_PARAMS", f"{job.target} does not have its merged pull request yet. First {PULL}.")
    pulled = await repository.find(job.merged_as)
    assert pulled and job.change
    merged = await repository.merge(tip, pulled, job.change.commit)
    if merged.conflicts or rests_on_uncommitted(job):
        raise Refusal("CONFLICT", f"The rest does not fit {job.target}. Send it back, for its author to fit it.")
    if merged.tree == tip.tree:
        raise Refusal("INVALID_PARAMS", f"{job.target} has all of it. Reject the merge request.")
    commit = await repository.commit(merged.tree, tip.id, job.message)
    with merging.helpers.keeping_evidence(job), jobs.supervisor.showing(jobs.node(job), CHECKING):
        if fault := await merging.verification.verify(job, commit, jobs.commands(job), tip):
            raise Refusal("VERIFY_FAILED", f"The rest fails verification on {job.target}.", fault)
    assert job.delivered
    worktree = await merging.worktrees.ready(job)
    await worktree.move_files(job.delivered.commit.tree, commit.tree)
    await worktree.git("reset", "--quiet", commit.id, "--", env=LEGION)
    job.left = "" if job.left in ("", job.delivered.commit.tree) else await worktree.snapshot()
    job.base = tip
    job.head = job.alone = None
    job.delivered = Change(tip, commit)
    jobs.ledger.save(job)
    mr = await merging.offers.describe(job, Change(tip, commit))
    merging.offers.open(mr)
    return mr
