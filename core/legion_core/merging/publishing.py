"""Offers a merge request as a pull request. It pushes nothing but the work, and commits that the user has named."""

import re
from collections.abc import Mapping, Sequence

from legion_core.agent.prompt import join
from legion_core.git import reading
from legion_core.git.forges.pulls import retarget, rewrite
from legion_core.git.publishing import Unpushed, open_request, push, remote_of, unpushed
from legion_core.git.repository import Commit
from legion_core.merging import remainder
from legion_core.merging.committing import gathered, merged_parts
from legion_core.merging.jobs import PENDING, Jobs
from legion_core.merging.queue import Merging
from legion_core.merging.records import Change, Job
from legion_core.merging.separating import rests_on_uncommitted
from legion_core.merging.stacks import Stack, Step
from legion_core.protocol.describe import plural
from legion_core.protocol.describe_mr import MEANINGS
from legion_core.protocol.errors import Refusal, UnpushedCommits
from legion_core.protocol.records import CHECKING, ROOT, MergeRequest

MOST_NAMED = 20  # commits in a refusal
_CHECKED = re.compile(r"(?m)^Legion's checks of \w+: .*")
_CHECKED_ABOVE = "Legion's checks are of the whole stack, and its last part gives their result."
DIGITS = 7  # of a hash, at least, to name a commit


async def publish(
    jobs: Jobs, merging: Merging, job: Job, ssh_auth_sock: str | None, agreed: Sequence[str] = (), each: bool = False
) -> str:
    """`agreed` names the user's own unpushed commits that may go too, each by at least 7 digits of its hash. Work that
    needs others is refused with UnpushedCommits, which lists them."""
    mr = jobs.mrs[job.key]
    if job.into != ROOT or job.target is None:
        raise Refusal("INVALID_PARAMS", f"{mr.id} does not merge into one of your branches, as a pull request must.")
    if mr.status not in PENDING:
        raise Refusal("INVALID_PARAMS", f"The merge request of {mr.id} is {mr.status_text}.")
    if each and job.squash:
        raise Refusal("INVALID_PARAMS", f"{mr.id} is one change. Only a plan has a pull request for each task.")
    if each and mr.url and not job.pulls:
        raise Refusal("INVALID_PARAMS", f"{mr.id} is published whole, as {mr.url}. Close that and sync, first.")
    before = (mr.url, len(job.pulls))
    with merging.claim(job):
        if await remainder.repeats_merged_work(jobs, job):
            raise Refusal("PUBLISH_FAILED", f"All but the latest changes of {mr.id} are merged. {remainder.CURE}")
        repository = await jobs.repository()
        tip = await merging.worktrees.target_tip(job)
        remote = await remote_of(repository, job.target)
        env = {"SSH_AUTH_SOCK": ssh_auth_sock} if ssh_auth_sock else {}
        assert job.change
        done = merged_parts(job)
        change = await _rest_of_stack(jobs, job, tip, done) if done else job.change
        # Not where it began, if that holds uncommitted work or the user has dropped it, perhaps for a secret in it.
        onto = change.base if not done and await repository.contains(tip.id, change.base.id) else tip
        tree = await _with_history(jobs, merging, job, change, onto)
        own = await unpushed(repository, remote, job.target, onto.id, env)
        is_agreed = all(_is_named(commit, agreed) for commit in own.subjects)
        if not is_agreed:
            onto, tree = await _without_history(jobs, merging, job, change, remote, own)
        committer = await merging.committing.committer(ssh_auth_sock)
        commit = await merging.committing.as_user(job, onto, tree, committer, skip=done)
        if each or job.pulls:
            await _push_each(jobs, job, remote, await reading.log(repository, onto.id, commit.id), env)
        else:
            await _push_whole(jobs, job, remote, commit, env)
    mr.published = mr.commit
    mr.pushed_as = commit.id
    mr.detail = "" if mr.status == "open" else mr.detail
    urls = ", ".join(url for url in job.pulls.values() if url not in job.merged_pulls) or mr.url
    jobs.ledger.save(mr)
    jobs.tree.log(jobs.node(job), "mr", f"published: {mr.url}")
    said = f"Pushed {mr.id} to {urls}" if before == (mr.url, len(job.pulls)) else f"Published {mr.id}: {urls}"
    if not own.subjects:
        return said
    commits = f"{plural(len(own.subjects), 'commit')} of {job.target} that you had not pushed"
    note = f"It builds on {commits}, now pushed with it." if is_agreed else f"It was put on {remote} without {commits}."
    return f"{said}\n{note}"


async def _rest_of_stack(jobs: Jobs, job: Job, tip: Commit, done: int) -> Change:
    """What lies above the pull requests that are merged. It goes on `tip`, which may hold them squashed."""
    assert job.delivered
    repository = await jobs.repository()
    entries = await gathered(repository, job)
    if await remainder.lacks(repository, tip, Change(job.delivered.base, entries[done - 1].commit)):
        raise Refusal("PUBLISH_FAILED", f"{job.target} lacks what was merged there. First {remainder.PULL}.")
    return Change(entries[done - 1].commit, entries[-1].commit)


async def _push(jobs: Jobs, job: Job, remote: str, commit: Commit, branch: str, env: Mapping[str, str]) -> bool:
    """Whether the remote had the branch. A pull request is closed when its branch is deleted."""
    job.pushed.append(commit.id)
    jobs.ledger.save(job)
    await jobs.ledger.flush()
    return await push(await jobs.repository(), remote, commit.id, branch, job.pushed[:-1], env)


async def _push_whole(jobs: Jobs, job: Job, remote: str, commit: Commit, env: Mapping[str, str]) -> None:
    assert job.target
    mr = jobs.mrs[job.key]
    if not await _push(jobs, job, remote, commit, job.branch, env):
        mr.url = None
        jobs.ledger.save(mr)
    words = (job.message, _checked(mr, commit))
    if mr.url:
        await _describe_again(jobs, job, mr.url, *words)
    else:
        mr.url = await _open(jobs, job, remote, job.branch, job.target, join(*words))


async def _open(jobs: Jobs, job: Job, remote: str, branch: str, target: str, text: str) -> str:
    url = await open_request(await jobs.repository(), remote, branch, target, text)
    job.described[url] = text
    jobs.ledger.save(job)
    return url


async def _describe_again(jobs: Jobs, job: Job, url: str, message: str, checked: str) -> None:
    """If someone has edited its text, only the grade in it is brought up to date."""
    text = join(message, checked)

    def change(old: str) -> str:
        return text if old.split() == job.described.get(url, "").split() else _CHECKED.sub(checked, old)

    try:
        await rewrite((await jobs.repository()).git, url, change)
    except Refusal as refusal:
        jobs.supervisor.warn(jobs.masked(f"The text of {url} is as it was. {refusal.message}"))
    else:
        job.described[url] = text
        jobs.ledger.save(job)


def _checked(mr: MergeRequest, commit: Commit) -> str:
    """In fixed words, since a grade's own may quote a command."""
    return f"Legion's checks of {commit.id[:7]}: {mr.evidence}. {MEANINGS[mr.evidence]}" if mr.evidence else ""


async def _push_each(jobs: Jobs, job: Job, remote: str, tasks: list[reading.Entry], env: Mapping[str, str]) -> None:
    """A stack: each pull request is against the one before, so that it shows only its own task."""
    assert job.target
    mr = jobs.mrs[job.key]
    beneath = job.target
    mr.published = mr.base  # until all of them are out, their merging does not close it
    done = merged_parts(job)
    job.parts = count = done + len(tasks)
    assert job.delivered
    for entry in await reading.log(await jobs.repository(), job.delivered.base.id, job.delivered.commit.id):
        job.spread.setdefault(entry.commit.id, done)
    for number, task in enumerate(tasks, done + 1):
        branch = f"{job.branch}-part-{number}"
        if job.pulls.get(branch) in job.merged_pulls:
            continue
        place = f"Part {number} of {count}, on top of {job.pulls.get(beneath, beneath)}."
        words = (join(task.message, place), _checked(mr, task.commit) if number == count else _CHECKED_ABOVE)
        if not await _push(jobs, job, remote, task.commit, branch, env) or branch not in job.pulls:
            job.pulls[branch] = await _open(jobs, job, remote, branch, beneath, join(*words))
        else:
            if done and beneath == job.target:
                await retarget((await jobs.repository()).git, job.pulls[branch], beneath)
            await _describe_again(jobs, job, job.pulls[branch], *words)
        mr.url = job.pulls[branch]
        mr.stack = len(job.pulls)
        jobs.ledger.save(job)
        jobs.ledger.save(mr)
        beneath = branch


def _is_named(commit: str, agreed: Sequence[str]) -> bool:
    return any(len(name) >= DIGITS and commit.startswith(name.lower()) for name in agreed)


async def _with_history(jobs: Jobs, merging: Merging, job: Job, change: Change, onto: Commit) -> str:
    """The tree to push on a commit of the user's branch."""
    if onto == change.base:
        return change.commit.tree
    try:
        await merging.separating.check_combines(job, onto)
        return await _verified_on(jobs, merging, job, change, onto)
    except Refusal as refusal:
        why = f"Nothing was pushed: the work began from a commit that {job.target} no longer has."
        if rests_on_uncommitted(job) or merged_parts(job):
            why = "Nothing was pushed."
        raise Refusal("PUBLISH_FAILED", f"{why} {jobs.masked(refusal.message)}") from None


async def _without_history(
    jobs: Jobs, merging: Merging, job: Job, change: Change, remote: str, own: Unpushed
) -> tuple[Commit, str]:
    """The parent and the tree to push, with the work put on what the remote has."""
    why = f"{remote} has none of the history of {job.target}."
    if own.beneath and (onto := await (await jobs.repository()).find(own.beneath)):
        try:
            return onto, await _verified_on(jobs, merging, job, change, onto)
        except Refusal as refusal:
            why = f"Without them: {refusal.message}"
    name = jobs.mrs[job.key].id
    listed = [f"  {commit[:12]} {subject}" for commit, subject in own.subjects.items()][:MOST_NAMED]
    cure = f"Push {job.target} yourself first"
    subjects = {}
    if len(own.subjects) <= MOST_NAMED:
        subjects = {commit: jobs.masked(subject) for commit, subject in own.subjects.items()}
        hashes = ",".join(commit[:12] for commit in own.subjects)
        cure += f", or agree to them: `legion mr publish {name} --with {hashes}`"
    what = f"Nothing was pushed: {name} builds on {plural(len(own.subjects), 'commit')} that you have not pushed."
    raise UnpushedCommits(jobs.masked("\n".join([what, *listed, why, f"{cure}."])), subjects)


async def _verified_on(jobs: Jobs, merging: Merging, job: Job, change: Change, onto: Commit) -> str:
    """The tree of `onto` with the change in it. No mediator is launched, and the MR stays as it is."""
    merged = await (await jobs.repository()).merge(onto, change.base, change.commit)
    if merged.conflicts:
        raise Refusal("CONFLICT", f"It conflicts.\n{merged.account}")
    if merged.tree == onto.tree:
        raise Refusal("INVALID_PARAMS", "It changes nothing.")
    with jobs.supervisor.showing(jobs.node(job), CHECKING):
        checked = await merging.checks.run(Stack(onto, [Step(job, onto.tree, merged.tree)]), retry=True)
    if checked.fault:
        if missing := await merging.separating.missing(job):
            raise merging.separating.refusal(job, missing, checked.fault)
        raise Refusal("VERIFY_FAILED", "It fails verification.", checked.fault)
    if checked.unanswered and jobs.mrs[job.key].evidence != "unchecked":
        raise Refusal("VERIFY_FAILED", "It cannot be verified.", checked.unanswered.log)
    return merged.tree
