"""What a reviewer is shown, and what its verdict is bound to."""

import asyncio
from pathlib import Path

from legion_core.git.program import naming_disk_faults
from legion_core.git.reading import patch, size
from legion_core.merging.errands import VERDICT, Errands
from legion_core.merging.jobs import Jobs, binding
from legion_core.merging.records import Change, Job, Reading, Verdict
from legion_core.protocol.describe import names
from legion_core.protocol.records import Node
from legion_core.protocol.verdicts import split_verdict
from legion_core.supervisor.feature import Outcome

INLINE = 100_000  # characters of a diff that go into a message


class Reviews:
    """The reviewers that a lead launches, and those that Legion does."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._supervisor, self._ledger = jobs, jobs.supervisor, jobs.ledger
        self._readings = {reading.key: reading for reading in jobs.ledger.load(Reading)}
        self._errands = Errands(jobs)

    async def review(self, job: Job, opening: str) -> Verdict:
        change = job.delivered or Change(job.base, job.base)
        place = job if job.delivered or job.into not in self._jobs.all else self._jobs.all[job.into]
        verdict = await self.judge(job, "review", opening, change, (await self._jobs.ready(place)).path)
        self._errands.dismiss(job)
        if (mr := self._jobs.mrs.get(job.key)) and mr.commit == change.commit.id:
            mr.reviewed = verdict.ok
            self._jobs.ledger.save(mr)
        return verdict

    async def judge(
        self, job: Job, purpose: str, opening: str, change: Change, folder: Path, tests: tuple[str, ...] = ()
    ) -> Verdict:
        """By a reviewer whose first message is `opening` and the diff. Until the job's helpers are dismissed, asking
        again gives the same verdict. A reviewer that gave none has not approved, and nothing is recorded."""
        purpose = f"{purpose} {change.commit.tree}"
        if purpose not in job.helpers:
            diff = await self.diff_text(change.base.tree, change.commit.tree)
            self.assign(await self._errands.launch(job, purpose, "reviewer", f"{opening}\n\n{diff}", folder), None)
        reviewer = await self._errands.wait(job, purpose)
        if reviewer.status != "settled" or reviewer.ok is None:
            return Verdict(False, reviewer.reason or "It gave no verdict.", reviewer.id)
        findings = self._findings(self._jobs.tree.briefs[reviewer.key].result)
        verdict = Verdict(reviewer.ok, self._jobs.masked(reviewer.reason), reviewer.id, findings, tests)
        job.verdicts[binding(job, change.commit.tree)] = verdict
        self._jobs.ledger.save(job)
        return verdict

    def _findings(self, said: str) -> str:
        return self._jobs.masked(split_verdict(said)[0].strip())

    def assign(self, reviewer: Node, squad: Job | None) -> None:
        self._readings[reviewer.key] = Reading(key=reviewer.key, squad=squad.key if squad else None)
        self._ledger.save(self._readings[reviewer.key])

    def is_reviewer(self, node: Node) -> bool:
        return node.key in self._readings

    async def show_files(self, reviewer: Node) -> None:
        """Before each run of a squad's reviewer, if the files are not those that it has seen."""
        reading = self._readings.get(reviewer.key)
        if reading is None or reading.squad is None:
            return
        job = self._jobs.all[reading.squad]
        tree = await (await self._jobs.ready(job)).snapshot()
        if reading.binding != (bound := binding(job, tree)):
            shown = await self.diff_text(job.base.tree, tree)
            self._supervisor.send(reviewer, "reminder", f"The whole change under review, as it is now.\n{shown}")
            reading.binding, reading.reminded = bound, False
            self._ledger.save(reading)

    @naming_disk_faults
    async def diff_text(self, old: str, new: str) -> str:
        repository = await self._jobs.repository()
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
