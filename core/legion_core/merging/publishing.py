"""Offers a merge request as a pull request. It pushes nothing that the user's branch does not have, but the work."""

from collections.abc import Sequence

from legion_core.git.publishing import open_request, push, remote_of, unpushed
from legion_core.git.repository import Commit
from legion_core.merging.jobs import PENDING, Jobs
from legion_core.merging.queue import Merging
from legion_core.merging.records import Job
from legion_core.merging.separating import rests_on_uncommitted
from legion_core.protocol.describe import plural
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT


UNPUSHED = "UNPUSHED_COMMITS"


async def publish(jobs: Jobs, merging: Merging, job: Job, ssh_auth_sock: str | None, agreed: Sequence[str] = ()) -> str:
    """`agreed` names the user's own unpushed commits that may go too, each by at least 7 digits of its hash. Work that
    needs others is refused with UNPUSHED, which lists them and ends with `legion mr publish NAME --with A,B`."""
    mr = jobs.mrs[job.key]
    if job.into != ROOT or job.target is None:
        raise Refusal("INVALID_PARAMS", f"{mr.id} does not merge into one of your branches, as a pull request must.")
    if mr.status not in PENDING:
        raise Refusal("INVALID_PARAMS", f"The merge request of {mr.id} is {mr.status}.")
    with merging.claim(job):
        repository = await jobs.repository()
        remote = await remote_of(repository, job.target)
        onto, tree = await _footing(jobs, merging, job)
        own = await unpushed(repository, onto.id)
        commit = await merging.committing.as_user(job, onto, tree, ssh_auth_sock)
        job.pushed.append(commit.id)
        jobs.ledger.save(job)
        await jobs.ledger.flush()
        env = {"SSH_AUTH_SOCK": ssh_auth_sock} if ssh_auth_sock else {}
        if not await push(repository, remote, commit.id, job.branch, job.pushed[:-1], env):
            mr.url = None  # a pull request is closed when its branch is deleted
            jobs.ledger.save(mr)
        mr.url = mr.url or await open_request(repository, remote, job.branch, job.target, job.message)
    jobs.ledger.save(mr)
    jobs.tree.log(jobs.node(job), "mr", f"published: {mr.url}")
    beneath = f"\nIt builds on {plural(own, 'commit')} of {job.target} that you had not pushed, now pushed with it."
    return f"Published {mr.id}: {mr.url}{beneath * bool(own)}"


async def _footing(jobs: Jobs, merging: Merging, job: Job) -> tuple[Commit, str]:
    """The parent and the tree of the commit to push. The parent is where the work began, unless the user has since
    dropped or rewritten that commit, perhaps for a secret in it, or that commit holds their uncommitted work."""
    assert job.change
    tip = await jobs.target_tip(job)
    if await (await jobs.repository()).contains(tip.id, job.change.base.id):
        return job.change.base, job.change.commit.tree
    try:
        return tip, (await merging.build(job, tip, tries=0)).tree
    except Refusal as refusal:
        why = f"Nothing was pushed: the work began from a commit that {job.target} no longer has."
        if rests_on_uncommitted(job):
            why = "Nothing was pushed."
        raise Refusal("PUBLISH_FAILED", f"{why} {jobs.masked(refusal.message)}") from None
