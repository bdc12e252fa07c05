"""How a node with a worktree ends: its work becomes a merge request, or its parent is told why not."""

from copy import copy

from msgspec import Struct, field
from msgspec.structs import replace

from legion_core.evidence.running import adding, failing
from legion_core.git.repository import Commit
from legion_core.merging.errands import VERDICT
from legion_core.merging.gate import UNWANTED, forget_refusals
from legion_core.merging.jobs import Jobs
from legion_core.merging.offers import Offers
from legion_core.merging.records import Change, Job, LastWord
from legion_core.merging.separating import Separating
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.describe import names, plural, title_of
from legion_core.protocol.describe_mr import checks_and_review
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, MergeRequest
from legion_core.protocol.verdicts import split_verdict
from legion_core.squads.commit_messages import commit_message
from legion_core.squads.leading import Leading
from legion_core.squads.vetting import NOT_REVIEWED, UNTESTED, Setback, Vetting
from legion_core.supervisor.supervisor import Outcome

SAID = 2000  # characters


class Delivery(Struct):
    """Takes an author's last word and its files to a merge request."""

    _jobs: Jobs
    _worktrees: Worktrees
    _vetting: Vetting
    _leading: Leading
    _separating: Separating
    _offers: Offers
    _drafts: dict[int, MergeRequest] = field(default_factory=dict)  # each opens in the transaction that ends its author

    async def conclude(self, job: Job, outcome: Outcome) -> Outcome | str:
        """How it ends, or the words that send it back to work."""
        self._drafts.pop(job.key, None)
        try:
            if self._jobs.node(job).phase:
                return await self._conclude_squad(job, outcome)
            return await (self._conclude_alone if job.squash else self._conclude_gathered)(job, outcome)
        except Refusal as refusal:
            return failing(outcome, "Its work could not be delivered.", self._jobs.masked(refusal.message))

    async def _conclude_squad(self, job: Job, outcome: Outcome) -> Outcome | str:
        if outcome.ok is not False and (words := await self._leading.before_ending(job)):
            return words
        if self._jobs.node(job).phase != "done" or outcome.ok is False:
            return outcome
        verified = job.verifying or job.base  # without it, the worktree was cut afresh
        return await self._deliver(job, verified, replace(outcome, ok=True))

    async def _conclude_alone(self, job: Job, outcome: Outcome) -> Outcome | str:
        try:
            commit = await self._vetting.checkpoint(job, "never" if outcome.ok is False else "if insisted")
        except Setback as setback:
            return self._set_back(job, outcome, setback)
        outcome = self._keep_last_word(job, commit, outcome)
        try:
            if outcome.ok or (outcome.ok is None and commit.tree == job.base.tree):
                await self._vetting.vet(job, commit, split_verdict(outcome.text)[0])
                return await self._deliver(job, commit, outcome)
            await self._vetting.check(job, commit)
        except Setback as setback:
            if setback.code != UNTESTED:
                return self._set_back(job, outcome, setback)
            job.last_word = LastWord(commit.tree, outcome.reason, outcome.text)
            assert job.evidence
            self._jobs.tree.log(self._jobs.node(job), "mr", job.evidence.sentence, status="asked for a test")
            return f"{setback.message} If you add one, report the whole change again."
        if outcome.ok is None and job.rules.sends_back:
            return self._vetting.send_back(job, f"It ended with no verdict. {VERDICT}") or outcome
        return outcome

    def _keep_last_word(self, job: Job, commit: Commit, outcome: Outcome) -> Outcome:
        """An author that was asked for a test, and has changed nothing, is only answering that."""
        if job.last_word is None or job.last_word.tree != commit.tree:
            return outcome
        said = (split_verdict(outcome.text)[0].strip() or outcome.reason)[:SAID]
        earlier = Outcome(True, job.last_word.reason, job.last_word.text)
        return adding(earlier, f"Asked for a test, it changed nothing, and said: {said}")

    def _set_back(self, job: Job, outcome: Outcome, setback: Setback) -> Outcome | str:
        is_authors_to_mend = setback.code == UNWANTED or (job.rules.sends_back and setback.code != NOT_REVIEWED)
        if is_authors_to_mend and outcome.ok is not False:
            if words := self._vetting.send_back(job, setback.message):
                return words
            outcome = adding(outcome, f"It was sent back {plural(job.reworks, 'time')}, which is the limit.")
        return failing(outcome, setback.words.rstrip(":"), setback.detail)

    async def _conclude_gathered(self, job: Job, outcome: Outcome) -> Outcome:
        """There is no author to send it back to. What fails its checks is still offered, for the user to decide on."""
        commit = await self._vetting.checkpoint(job, "at once")
        try:
            await self._vetting.check(job, commit)
        except Setback as setback:
            outcome = failing(outcome, setback.words, setback.detail)
        return await self._deliver(job, commit, outcome)

    async def update(self, job: Job) -> MergeRequest:
        """Offers its present files in place of what it delivered. After a refusal its MR is as it was."""
        forget_refusals(job)
        commit = await self._vetting.checkpoint(job, "at once", "Make the changes that review called for")
        is_new = job.delivered and commit != job.delivered.commit
        if is_new and not (job.squash or job.pulls):  # pull requests in a stack are known by their places
            job.edit_commits.append(commit.id)
        if commit.tree == job.base.tree:
            raise Refusal("INVALID_PARAMS", "The edits undo the whole change. Reject the merge request instead.")
        before = copy(job)
        try:
            await self._vetting.check(job, commit)
        except BaseException:
            job.alone = before.alone
            job.evidence = before.evidence
            job.proof = before.proof
            job.log = before.log
            self._jobs.ledger.save(job)
            raise
        mr = await self._offer(job, commit)
        self._offers.open(mr)
        return mr

    async def _deliver(self, job: Job, commit: Commit, outcome: Outcome) -> Outcome:
        if left := self._jobs.waiting_for(job):
            outcome = adding(outcome, f"It did not merge the work of {', '.join(mr.id for mr in left)}.")
        if ignored := await self._worktrees.ignored_work(await self._worktrees.ready(job)):
            note = f"It made {names(ignored)}, which git ignores, so no merge would deliver that."
            outcome = adding(outcome, self._jobs.masked(note))
        if commit.tree == job.base.tree:
            job.delivered = job.change = None
            await self._worktrees.retire(job, commit.tree)
            return adding(outcome, f"It changed no file, so there is no merge request. {job.kept}")
        worktree = await self._worktrees.ready(job)
        report = split_verdict(outcome.text)[0].strip()
        if not job.race:  # which has its winner's
            job.report = self._jobs.masked(f"{report}\n\n{outcome.addendum}".strip())
        if not (job.race or job.is_reworded):
            job.message = commit_message(self._jobs.masked(report), self._jobs.masked(outcome.reason), job.goal)
        self._drafts[job.key] = await self._offer(job, commit)
        if self._jobs.node(job).phase and not await worktree.holds(commit.tree):
            note = f"What it changed after verification is not delivered. It stays in {worktree.path}."
            outcome = adding(outcome, note)
        return outcome

    async def _offer(self, job: Job, commit: Commit) -> MergeRequest:
        """Squashing also leaves behind whatever an earlier checkpoint held."""
        if job.squash:
            repository = await self._jobs.repository()
            commit = await repository.commit(commit.tree, job.base.id, job.message)
            await repository.set_branch(job.branch, commit.id)
        job.delivered = Change(job.base, commit)
        job.landing = None
        job.left = ""
        return await self._offers.describe(job, await self._separating.offer(job))

    def ended(self, job: Job, outcome: Outcome) -> Outcome:
        node = self._jobs.node(job)
        mr = self._drafts.pop(job.key, None)
        if node.phase and not (node.status == "settled" and node.phase == "done" and outcome.ok):
            outcome = self._end_squad(job, outcome)
        if job.is_attempt:
            return outcome
        if mr and node.status == "settled" and (outcome.ok or not job.squash):
            self._offers.open(mr)
            needs_user = mr.needs_uncommitted or mr.evidence == "unchecked"
            mine = job.into != ROOT or (self._jobs.supervisor.options.merge and not needs_user)
            then = "You merge or reject it, with legion_mr." if mine else "The user reviews and merges it with /mr."
            then = "The user pushes it to its pull request, with /mr." if mr.url else then
            opened = f"Its merge request into {mr.target} is open ({checks_and_review(mr)}). {then}"
            return adding(outcome, _checks_run(job, mr) + opened)
        if job.state != "ready":
            return outcome
        why = "It gave no verdict, so no merge request is open. " if outcome.ok is None else ""
        kept = f"Its work is kept in {self._jobs.folder / job.name}; `continue` takes it up again"
        has_failed = outcome.ok is False and node.status != "retired"
        give_up = ". To do without it, `stop` it, or the run counts as failed" if has_failed else ""
        return adding(outcome, f"{why}{kept}{give_up if job.into == ROOT and job.squash else ''}.")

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


def _checks_run(job: Job, mr: MergeRequest) -> str:
    """The author's report tells only of its own runs, which may be few or stale."""
    if not (mr.evidence and job.evidence and job.evidence.checks):
        return ""
    ran = (f"`{title_of(check.command)}` {check.state} ({check.summary})" for check in job.evidence.checks)
    return f"Legion's own checks since: {names(ran)}.\n"
