"""The one way from an author's files to a commit that may be offered: the gate, the checks, then the review.

Lone workers, leads and plans' tasks all take it. A step that has passed is kept in the job, by tree, so after a crash
or a pause the whole way is simply taken again.
"""

from collections.abc import Callable

from legion_core.git.repository import Commit
from legion_core.merging.gate import UNWANTED, Asking, Gate
from legion_core.merging.jobs import Jobs, binding
from legion_core.merging.records import Change, Job
from legion_core.merging.reviews import Reviews, approves
from legion_core.merging.separating import Separating
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.errors import Refusal
from legion_core.protocol.evidence import Evidence
from legion_core.protocol.records import CHECKING

UNTESTED = "UNTESTED"
NOT_REVIEWED = "NOT_REVIEWED"
REPORT_AGAIN = (
    "Your work is sent back. Put this right. Your next report replaces the last and becomes the commit message, "
    "so make it cover the whole task, not only this fix."
)


class Setback(Refusal):
    """The step at which work stopped, in a line, and what was found there."""

    def __init__(self, code: str, reason: str, detail: str) -> None:
        first, _, rest = detail.partition("\n")
        if first and reason.endswith(first):
            detail = rest
        super().__init__(code, reason, detail)


class Vetting:
    """Its steps raise a Setback, and leave it to the caller to tell the author."""

    def __init__(self, jobs: Jobs, worktrees: Worktrees, gate: Gate, separating: Separating, reviews: Reviews) -> None:
        self._jobs = jobs
        self._worktrees = worktrees
        self._gate = gate
        self._separating = separating
        self._reviews = reviews
        self.on_review: list[Callable[[Job], None]] = []
        self.on_rework: list[Callable[[Job, str], None]] = []  # given the findings

    async def checkpoint(self, job: Job, asking: Asking = "if insisted", message: str = "") -> Commit:
        """Commits its present files, once they have passed the gate, so that no commit holds what was stopped."""
        if asking == "if insisted" and job.reworks >= self.max_reworks(job):
            asking = "at once"  # it will not get the chance to insist
        worktree = await self._worktrees.ready(job)
        tree = await worktree.snapshot()
        await self._worktrees.check_resolved(job, tree)
        if faults := await self._gate.faults(job, job.base.tree, tree, asking):
            raise Setback(UNWANTED, faults.summary, faults.detail)
        return await self._worktrees.commit(job, tree, message)

    async def check(self, job: Job, commit: Commit) -> None:
        commands = () if self._jobs.tree.assignments[job.key].read_only else self._jobs.commands(job)
        with self._jobs.supervisor.showing(self._jobs.node(job), CHECKING):
            fault = await self._separating.verify(job, commit, commands)
        if fault:
            raise Setback("VERIFY_FAILED", f"Verification failed: {job.fault_summary}", fault)

    async def vet(self, job: Job, commit: Commit, report: str = "") -> None:
        """The checks come first, so that no reviewer is paid to read failing code."""
        await self.check(job, commit)
        evidence = job.evidence if commit.tree != job.base.tree else None
        if evidence and evidence.needs_test and not job.asked_for_test:
            job.asked_for_test = True
            self._jobs.ledger.save(job)
            cure = "Add a test that fails without it. If none makes sense, change no file: the work goes on as it is."
            raise Setback(UNTESTED, f"The checks pass, but do not notice your change: {evidence.sentence}", cure)
        if job.rules.review or self._jobs.node(job).phase:
            await self._review(job, commit, evidence, report)

    async def _review(self, job: Job, commit: Commit, evidence: Evidence | None, report: str) -> None:
        bound = binding(job, commit.tree)
        verdict = job.verdicts.get(bound)
        if approves(verdict, evidence):
            return
        if verdict and not verdict.ok and not job.rules.appeals:
            raise Setback("REVIEW_FAILED", "No file has changed since this review, so it stands:", verdict.in_full)
        for listener in self.on_review:
            listener(job)
        self._jobs.supervisor.block(self._jobs.node(job))
        verdict = await self._reviews.review(job, Change(job.base, commit), evidence, report)
        if job.verdicts.get(bound) is not verdict:
            raise Setback(NOT_REVIEWED, "It could not be reviewed.", f"{verdict.reviewer}: {verdict.reason}")
        job.objection = "" if verdict.ok else verdict.in_full
        if not verdict.ok:
            raise Setback("REVIEW_FAILED", "The review found fault.", verdict.in_full)

    def max_reworks(self, job: Job) -> int:
        own = job.rules.max_reworks
        return self._jobs.supervisor.config.settings.subagents.legion.max_reworks if own is None else own

    def count_rework(self, job: Job, findings: str) -> bool:
        """False if it has had them all. Tell the author in the same transaction."""
        if job.reworks >= self.max_reworks(job):
            return False
        job.reworks += 1
        job.last_word = None
        self._jobs.ledger.save(job)
        for listener in self.on_rework:
            listener(job, findings)
        return True

    def send_back(self, job: Job, findings: str) -> str:
        """What to tell a lone author. Nothing, if it has had all its reworks."""
        if not self.count_rework(job, findings):
            return ""
        first_line = findings.partition("\n")[0]
        self._jobs.tree.log(self._jobs.node(job), "mr", f"sent back: {first_line}")
        return f"{REPORT_AGAIN}\n\n{findings}"
