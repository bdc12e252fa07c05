"""What a reviewer is shown, and what its verdict is bound to."""

import asyncio
import re
from pathlib import Path

from legion_core.git.program import naming_disk_faults
from legion_core.git.reading import patch, size
from legion_core.merging.comments import Comments
from legion_core.merging.errands import VERDICT, Errands
from legion_core.merging.jobs import Jobs, binding
from legion_core.merging.offers import evidence_for
from legion_core.merging.records import Change, Job, Reading, Verdict
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.describe import names
from legion_core.protocol.evidence import Evidence, evidence_lines, function_of, some
from legion_core.protocol.records import Node
from legion_core.protocol.verdicts import split_verdict
from legion_core.supervisor.supervisor import Outcome

INLINE = 100_000  # characters of a diff that go into a message
REPORT = 8000  # characters of an author's report that its reviewer is given
DONE = "Another agent has done that task, and your working directory holds the result."
UNCHANGED = (
    "Another agent was given that task, and changed no file. Say ok only if the files in your working directory "
    "already do all that the task asks, so that no change was needed."
)
EARLIER = "An earlier review sent it back with these findings. Check that each is put right, and review the whole:"
RULE = (
    "The checks pass because tests were edited, skipped or removed. Rule on each of those old tests, by its name as "
    "listed: is that what the task calls for, or does it hide a break? If any does, your verdict is not ok."
)


def changed_tests(evidence: Evidence | None) -> tuple[str, ...]:
    """Those that a reviewer must rule on."""
    if evidence is None or evidence.grade != "tests-changed":
        return ()
    return evidence.overruled or (evidence.sentence,)


def approves(verdict: Verdict | None, evidence: Evidence | None) -> bool:
    """An ok from a reviewer that was not shown the changed tests is not enough."""
    return verdict is not None and verdict.ok and set(changed_tests(evidence)) <= set(verdict.ruled_on)


def _unnamed(tests: tuple[str, ...], review: str) -> tuple[str, ...]:
    """A test's own name will do, without its file or its parameters."""
    return tuple(test for test in tests if re.split("::| > ", function_of(test))[-1] not in review)


def evidence_text(evidence: Evidence) -> str:
    """For a reviewer."""
    if evidence.grade == "unchecked":
        opening = "Legion could not check it, so run what you can."
    elif evidence.checks:
        opening = "Legion has run the checks, so you need not."
    else:
        opening = "Legion found no checks."
    lines = [f"{opening} Its grade:", *evidence_lines(evidence)]
    if changed_tests(evidence):
        lines += ["", RULE]
    return "\n".join(lines)


class Reviews:
    """The reviewers that a lead launches, and those that Legion does."""

    def __init__(self, jobs: Jobs, worktrees: Worktrees, comments: Comments) -> None:
        self._jobs = jobs
        self._supervisor = jobs.supervisor
        self._ledger = jobs.ledger
        self._worktrees = worktrees
        self._comments = comments
        self._readings = {reading.key: reading for reading in jobs.ledger.load(Reading)}
        self._errands = Errands(jobs)

    async def review(self, job: Job, change: Change, evidence: Evidence | None, report: str) -> Verdict:
        """A fresh review of a job's change, which may be empty."""
        parts = [f"<task>\n{job.rules.task or job.goal}\n</task>"]
        if job.contract:
            parts.append(f"<contract>\n{job.contract.strip()}\n</contract>")
        if orders := self._jobs.tree.assignments[job.key].orders:
            parts += ["Its author was told since:", *orders]
        parts.append(UNCHANGED if change.base.tree == change.commit.tree else DONE)
        if report := report[:REPORT].strip():
            parts.append(f"It reported:\n<report>\n{report}\n</report>")
        if answers := "\n".join(self._comments.answers_by(self._jobs.node(job)))[:REPORT]:
            parts.append(f"It answered the comments. Check each against the change:\n<answers>\n{answers}\n</answers>")
        if evidence:
            parts.append(evidence_text(evidence))
        if job.objection:
            parts.append(f"{EARLIER}\n<findings>\n{job.objection}\n</findings>")
        folder = (await self._worktrees.ready(job)).path
        verdict = await self.judge(job, "review", "\n\n".join(parts), change, folder, changed_tests(evidence))
        self.dismiss(job)
        return verdict

    async def review_offer(self, job: Job) -> Verdict:
        """Of what its merge request holds."""
        assert job.change
        mr = self._jobs.mrs[job.key]
        verdict = await self.review(job, job.change, evidence_for(job, job.change), job.report or job.message)
        mr.reviewed = verdict.ok
        self._jobs.ledger.save(mr)
        return verdict

    def dismiss(self, job: Job) -> None:
        if job.helpers:
            self._errands.dismiss(job)

    async def judge(
        self, job: Job, purpose: str, opening: str, change: Change, folder: Path, tests: tuple[str, ...] = ()
    ) -> Verdict:
        """By a reviewer whose first message is `opening` and the diff. Until the job's helpers are dismissed, asking
        again gives the same verdict. A reviewer that gave none has not approved, and nothing is recorded."""
        purpose = f"{purpose} {change.commit.tree}"
        if purpose not in job.helpers:
            diff = await self.diff_text(change.base.tree, change.commit.tree)
            title = f"Review the work of {self._jobs.node(job).id}"
            task = f"{opening}\n\n{diff}"
            reviewer = await self._errands.launch(job, purpose, "reviewer", task, folder, title=title)
            self.assign(reviewer, None, tests)
        reviewer = await self._errands.wait(job, purpose)
        if (verdict := self.verdict_of(reviewer, tests)) is None:
            return Verdict(False, reviewer.reason or "It gave no verdict.", reviewer.id)
        job.verdicts[binding(job, change.commit.tree)] = verdict
        self._jobs.ledger.save(job)
        return verdict

    def verdict_of(self, reviewer: Node, tests: tuple[str, ...]) -> Verdict | None:
        if reviewer.status != "settled" or reviewer.ok is None:
            return None
        findings = self._findings(self._jobs.tree.assignments[reviewer.key].result)
        return Verdict(reviewer.ok, self._jobs.masked(reviewer.reason), reviewer.id, findings, tests)

    def _findings(self, said: str) -> str:
        return self._jobs.masked(split_verdict(said)[0].strip())

    def assign(self, reviewer: Node, squad: Job | None, tests: tuple[str, ...] = ()) -> None:
        self._readings[reviewer.key] = Reading(key=reviewer.key, squad=squad.key if squad else None, tests=tests)
        self._ledger.save(self._readings[reviewer.key])

    def is_reviewer(self, node: Node) -> bool:
        return node.key in self._readings

    async def show_files(self, reviewer: Node) -> None:
        """Before each run of a squad's reviewer, if the files are not those that it has seen."""
        reading = self._readings.get(reviewer.key)
        if reading is None or reading.squad is None:
            return
        job = self._jobs.all[reading.squad]
        tree = await (await self._worktrees.ready(job)).snapshot()
        if reading.binding != (bound := binding(job, tree)):
            shown = await self.diff_text(job.base.tree, tree)
            self._supervisor.send(reviewer, "reminder", f"The whole change under review, as it is now.\n{shown}")
            reading.binding = bound
            reading.reminded = False
            self._ledger.save(reading)

    @naming_disk_faults
    async def diff_text(self, old: str, new: str) -> str:
        repository = await self._jobs.drafts()
        text = self._jobs.masked(await patch(repository, old, new))
        if len(text) <= INLINE:
            return f"<diff>\n{text}</diff>" if text else "No file has changed."
        whole = self._supervisor.folder.spill / f"{old[:12]}-{new[:12]}.diff"
        whole.parent.mkdir(mode=0o700, exist_ok=True)
        await asyncio.to_thread(whole.write_text, text, encoding="utf-8")
        files = (await size(repository, old, new)).files
        rest = f"The diff is cut here. Read the rest in {whole}. Its files: {names(files)}."
        return f"<diff>\n{text[:INLINE]}\n</diff>\n{rest}"

    def reminder(self, reviewer: Node, outcome: Outcome) -> str | None:
        reading = self._readings.get(reviewer.key)
        if reading and outcome.ok and (missed := _unnamed(reading.tests, outcome.text)):
            reading.tests = ()
            self._ledger.save(reading)
            return f"You have not ruled on {some(missed, 200)}. Give your whole review again, with that. {VERDICT}"
        if reading is None or reading.reminded or outcome.ok is not None:
            return None
        reading.reminded = True
        self._ledger.save(reading)
        return f"Your review has no verdict, so it does not count. Give your findings again. {VERDICT}"

    def ended(self, reviewer: Node, outcome: Outcome) -> None:
        reading = self._readings.get(reviewer.key)
        if reading and reading.squad is not None and reviewer.status == "settled" and outcome.ok is not None:
            job = self._jobs.all[reading.squad]
            verdict = Verdict(outcome.ok, outcome.reason[:2000], reviewer.id, self._findings(outcome.text))
            if reading.binding not in job.verdicts or job.verdicts[reading.binding].ok:
                job.verdicts[reading.binding] = verdict  # an objection stands, whatever a second opinion says
                self._ledger.save(job)
