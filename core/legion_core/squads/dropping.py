"""The user takes part of a change out of a merge request, or puts it back. Either is an edit, checked as any other."""

from contextlib import suppress
from pathlib import Path

from legion_core.git import reading, reverting
from legion_core.git.program import LEGION, naming_disk_faults
from legion_core.merging import keepsakes
from legion_core.merging.edits import users_edits
from legion_core.merging.records import Drop, Job
from legion_core.protocol.commands import DropFromMr
from legion_core.protocol.describe import names
from legion_core.protocol.describe_mr import assurance, edits_notice
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import MergeRequest, NodeName
from legion_core.squads.pipeline import Pipeline

_LEFT_OUT = "\nLeft out in review: {}.\n"  # where the author's commit message may describe it
_EXCERPT = 1500  # characters
_REWORD = "To change its commit message too: w in /mr, or `legion mr reword`."


@naming_disk_faults
async def drop(pipeline: Pipeline, command: DropFromMr) -> str:
    jobs = pipeline.jobs
    job, _ = pipeline.consent.as_seen(command.name, command.commit)
    with pipeline.merging.claim(job):
        await _check_editable(pipeline, job)
        assert job.change
        drafts = await jobs.drafts()
        whole = job.change.commit.tree
        tree = await reverting.without(drafts, job.change.base.tree, whole, command.cuts)
        if tree == whole:
            raise Refusal("INVALID_PARAMS", "It changes nothing in those lines.")
        if tree == job.change.base.tree:
            raise Refusal("INVALID_PARAMS", "That is the whole change. Reject the merge request instead.")
        what = names(f"part of {cut.path}" if cut.added or cut.removed else cut.path for cut in command.cuts)
        file = keepsakes.new_folder(f"{jobs.supervisor.session.key}-{job.name}") / "dropped.patch"
        await reverting.save_patch(drafts, tree, whole, file)
        mr = await _offer(pipeline, job, tree, "Nothing is dropped, since the rest does not pass without it.")
        is_partial = any(cut.added or cut.removed for cut in command.cuts)
        excerpt = await reading.patch(drafts, tree, whole) if is_partial else ""
        job.drops.append(Drop(jobs.masked(what), str(file), jobs.masked(excerpt)[:_EXCERPT]))
        if is_partial or any(Path(cut.path).stem.lower() in job.message.lower() for cut in command.cuts):
            job.message += _LEFT_OUT.format(job.drops[-1].what)
        if job.delivered and job.delivered.commit.id in job.edit_commits:
            job.drop_commits.append(job.delivered.commit.id)
        jobs.ledger.save(job)
    pipeline.requests.tell_parent(job, f"The user dropped {what} from {mr.id}.")
    kept = f"Its patch is kept for {keepsakes.DAYS} days.\n{file}"
    return f"Dropped {what} from {mr.id}. {assurance(mr)}\n{_REWORD}\n{kept}"


async def restore(pipeline: Pipeline, name: NodeName | None) -> str:
    job = pipeline.requests.find(name)
    with pipeline.merging.claim(job):
        await _check_editable(pipeline, job)
        if not job.drops:
            raise Refusal("NOT_FOUND", "Nothing has been dropped from it.")
        assert job.change
        last = job.drops[-1]
        tree = await reverting.with_patch(await pipeline.jobs.drafts(), job.change.commit.tree, Path(last.file))
        if tree is None:
            raise Refusal("CONFLICT", f"What you dropped no longer fits, or has expired. It was kept in {last.file}.")
        mr = await _offer(pipeline, job, tree, "Nothing is put back, since the change does not pass with it.")
        job.drops.pop()
        job.message = job.message.removesuffix(_LEFT_OUT.format(last.what))
        pipeline.jobs.ledger.save(job)
    pipeline.requests.tell_parent(job, f"The user put {last.what} back into {mr.id}.")
    return f"Put {last.what} back into {mr.id}. {assurance(mr)}"


@naming_disk_faults
async def discard_edits(pipeline: Pipeline, name: NodeName | None) -> str:
    job = pipeline.requests.find(name)
    with pipeline.merging.claim(job):
        if not (edited := await users_edits(pipeline.jobs, job)):
            raise Refusal("NOT_FOUND", "Its worktree has no edits.")
        assert job.delivered
        worktree = await pipeline.worktrees.ready(job)
        present = await worktree.snapshot()
        left = job.left or job.delivered.commit.tree
        file = keepsakes.new_folder(f"{pipeline.jobs.supervisor.session.key}-{job.name}") / "edits.patch"
        await reverting.save_patch(worktree.repository.drafts, left, present, file)
        await worktree.move_files(present, left)
        await worktree.git("reset", "--quiet", job.delivered.commit.id, "--", env=LEGION)
    return f"Discarded your edits to {names(edited)}. Their patch is kept for {keepsakes.DAYS} days.\n{file}"


async def _check_editable(pipeline: Pipeline, job: Job) -> None:
    mr = pipeline.requests.pending(job)
    if edited := await users_edits(pipeline.jobs, job):
        raise Refusal("WORKTREE_EDITED", edits_notice(mr, edited))


async def _offer(pipeline: Pipeline, job: Job, tree: str, otherwise: str) -> MergeRequest:
    """Makes it offer `tree`. Its worktree may also hold the user's uncommitted work, so the step is merged in."""
    assert job.change
    offered = job.change.commit
    worktree = await pipeline.worktrees.ready(job)
    drafts = worktree.repository.drafts
    present = await worktree.snapshot()
    onto = await drafts.commit(present, offered.id, "Its files")
    merged = await drafts.merge(onto, offered, await drafts.commit(tree, offered.id, "The user's edit"))
    if merged.conflicts:
        raise Refusal("CONFLICT", f"Its worktree differs there, in {names(merged.conflicts)}. Edit that instead.")
    head = await worktree.head()
    await worktree.move_files(present, merged.tree)
    try:
        return await pipeline.requests.take_edits(job, pipeline.delivery.update)
    except Refusal as refusal:
        with suppress(Refusal):  # the user has edited those files meanwhile, and all of it now counts as their edit
            await worktree.move_files(merged.tree, present)
            await worktree.git("reset", "--quiet", head, "--", env=LEGION)
        raise refusal.under(otherwise, pipeline.jobs.masked) from None
