"""How a node with a worktree ends: its work becomes a merge request, or its parent is told why not."""

import re
import textwrap

from msgspec.structs import replace

from legion_core.evidence.running import adding, failing
from legion_core.git.repository import Commit
from legion_core.merging.jobs import Jobs
from legion_core.merging.offers import Offers
from legion_core.merging.records import Change, Job
from legion_core.merging.separating import Separating
from legion_core.protocol.describe import names
from legion_core.protocol.describe_mr import standing
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, MergeRequest
from legion_core.protocol.verdicts import split_verdict
from legion_core.squads.leading import Leading
from legion_core.supervisor.feature import Outcome

SUBJECT, BODY = 72, 8000  # characters


def commit_message(text: str, reason: str, goal: str) -> str:
    """From an author's last message. If that says too little, its task says why."""
    text = split_verdict(text)[0]
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text.strip() or reason.strip() or goal.strip())[:BODY]
    first, _, body = text.partition("\n")
    first = first.strip("#*` \t") or "Apply an agent's work"
    if len(first) > SUBJECT:
        first, body = textwrap.shorten(first, SUBJECT, placeholder="…").strip("…") or first[:SUBJECT], text
    return f"{first}\n\n{body.strip() or f'The task: {goal.strip()[:2000]}'}\n"


class Delivery:
    def __init__(self, jobs: Jobs, leading: Leading, separating: Separating, offers: Offers) -> None:
        self._offers = offers
        self._jobs, self._leading, self._separating = jobs, leading, separating
        self._drafts: dict[int, MergeRequest] = {}  # each opens in the transaction that ends its author

    async def conclude(self, job: Job, outcome: Outcome) -> Outcome | str:
        node = self._jobs.node(job)
        self._drafts.pop(job.key, None)
        try:
            if node.phase is None:
                return await self._conclude_alone(job, outcome)
            if reminder := await self._leading.reminder(job, outcome.ok):
                return reminder
            if node.phase != "done" or outcome.ok is False:
                return outcome
            verified = job.verifying if job.verifying and job.proof else job.base  # no proof: it was cut afresh
            return await self._deliver(job, verified, replace(outcome, ok=True))
        except Refusal as refusal:
            return failing(outcome, "Its work could not be delivered.", self._jobs.masked(refusal.message))

    async def _conclude_alone(self, job: Job, outcome: Outcome) -> Outcome:
        commit = await self._jobs.checkpoint(job)
        await self._jobs.check_resolved(job, commit.tree)
        commands = () if self._jobs.tree.briefs[job.key].read_only else self._jobs.commands(job)
        if fault := await self._separating.verify(job, commit, commands):
            outcome = failing(outcome, "Verification failed.", fault)
        if outcome.ok or not job.squash or (outcome.ok is None and commit.tree == job.base.tree):
            return await self._deliver(job, commit, outcome)
        return outcome

    async def _deliver(self, job: Job, commit: Commit, outcome: Outcome) -> Outcome:
        if left := self._jobs.waiting_for(job):
            outcome = adding(outcome, f"It did not merge the work of {', '.join(mr.id for mr in left)}.")
        if ignored := await self._jobs.ignored_work(await self._jobs.ready(job)):
            outcome = adding(
                outcome,
                self._jobs.masked(f"It made {names(ignored)}, which git ignores, so no merge would deliver that."),
            )
        if commit.tree == job.base.tree:
            job.delivered = job.change = None
            await self._jobs.retire(job, commit.tree)
            return adding(outcome, f"It changed no file, so there is no merge request. {job.kept}")
        worktree = await self._jobs.ready(job)
        job.message = self._jobs.masked(commit_message(outcome.text, outcome.reason, job.goal))
        if job.squash:
            commit = await worktree.repository.commit(commit.tree, job.base.id, job.message)
            await worktree.repository.set_branch(job.branch, commit.id)
        if self._jobs.node(job).phase and not await worktree.holds(commit.tree):
            outcome = adding(
                outcome, f"What it changed after verification is not delivered. It stays in {worktree.path}."
            )
        job.delivered, job.landing = Change(job.base, commit), None
        self._drafts[job.key] = await self._offers.describe(job, await self._separating.offer(job))
        return outcome

    def ended(self, job: Job, outcome: Outcome) -> Outcome:
        node, mr = self._jobs.node(job), self._drafts.pop(job.key, None)
        if node.phase and not (node.status == "settled" and node.phase == "done" and outcome.ok):
            outcome = self._end_squad(job, outcome)
        if mr and node.status == "settled" and (outcome.ok or not job.squash):
            self._offers.open(mr)
            mine = job.into != ROOT or (self._jobs.supervisor.options.merge and not mr.needs_uncommitted)
            then = "Use legion_mr to show, merge or reject it." if mine else "The user reviews and merges it with /mr."
            return adding(outcome, f"Its merge request into {mr.target} is open ({standing(mr)}). {then}")
        if job.state != "ready":
            return outcome
        why = "It gave no verdict, so no merge request is open. " if outcome.ok is None else ""
        return adding(
            outcome, f"{why}Its work is kept in {self._jobs.folder / job.name}; `continue` takes it up again."
        )

    def _end_squad(self, job: Job, outcome: Outcome) -> Outcome:
        node = self._jobs.node(job)
        if node.status == "retired":
            self._leading.enter(job, "aborted")
            return outcome
        if node.phase != "failed":
            own = outcome.reason if outcome.ok is False else ""
            self._leading.fail(job, own or f"Its lead ended while {node.phase}, so its work is not verified.")
        reason = outcome.reason if outcome.ok is False and outcome.reason else job.failure
        return adding(replace(outcome, ok=False, reason=reason), f"The squad failed: {job.failure}")
