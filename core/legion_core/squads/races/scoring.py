"""Runs each attempt's new tests on the others' code."""

import asyncio

from legion_core.evidence.results import Batch, Finding
from legion_core.evidence.trees import ChangeTrees
from legion_core.git import reading
from legion_core.git.repository import Commit
from legion_core.merging.jobs import Jobs
from legion_core.merging.records import Change, Job
from legion_core.merging.verification import Verification
from legion_core.protocol.describe import title_of
from legion_core.protocol.races import Attempt, Score


class Entry:
    """An attempt that passed its checks, with its change taken apart."""

    code: Commit  # its change, with the base's tests
    tests: Commit | None = None  # the base, with its tests
    only: tuple[str, ...] = ()  # their files, if running those is enough

    def __init__(self, attempt: Attempt, job: Job, change: Change) -> None:
        self.attempt = attempt
        self.job = job
        self.change = change
        self.added = job.evidence.added if job.evidence else ()


class Scoring:
    """Fills in a race's table."""

    def __init__(self, jobs: Jobs, verification: Verification) -> None:
        self._jobs = jobs
        self._verification = verification
        self._findings: dict[tuple[str, Batch], tuple[Finding, ...]] = {}  # by tree

    async def score(self, attempts: list[Attempt]) -> None:
        """It runs nothing again that an earlier call ran."""
        for attempt in attempts:
            await self.measure(attempt)
        jobs = [(attempt, self._jobs.all[attempt.node or 0]) for attempt in attempts if not attempt.dropped]
        entries = [Entry(attempt, job, job.delivered) for attempt, job in jobs if job.delivered]
        for entry in entries:
            await self._take_apart(entry)
        await asyncio.gather(*(self._run_all(entry, entries) for entry in entries))

    async def measure(self, attempt: Attempt) -> None:
        """All of its row but the scores."""
        assert attempt.node is not None
        node = self._jobs.tree.nodes[attempt.node]
        job = self._jobs.all[attempt.node]
        costs = [one.cost for one in self._jobs.tree.subtree(node) if one.cost is not None]
        attempt.cost = sum(costs) if costs else None
        attempt.seconds = node.ended - node.started if node.ended and node.started else 0
        if not node.ok or job.delivered is None:
            attempt.dropped = "it changed no file" if node.ok else node.reason.strip() or "it gave no verdict"
            return
        tree = job.delivered.commit.tree
        size = await reading.size(await self._jobs.repository(), job.base.tree, tree)
        attempt.dropped = ""
        attempt.insertions = size.insertions
        attempt.deletions = size.deletions
        attempt.grade = job.evidence.grade if job.evidence else None
        attempt.overruled = job.evidence.overruled if job.evidence else ()

    async def _take_apart(self, entry: Entry) -> None:
        job = entry.job
        trees = ChangeTrees(await self._jobs.repository(), entry.change.base, entry.change.commit)
        facts = (await trees.read(await self._verification.checks(job, self._jobs.commands(job)))).facts
        entry.code = await trees.commit("old-tests")
        if facts.new_tests:
            entry.tests = await trees.commit("new-tests")
            entry.only = facts.only

    async def _run_all(self, entry: Entry, entries: list[Entry]) -> None:
        entry.attempt.scores = {}
        for author in entries:
            if score := await self._run(entry, author):
                entry.attempt.scores[author.attempt.name] = score

    async def _run(self, entry: Entry, author: Entry) -> Score | None:
        """None if there are no tests, or no answer."""
        if author.tests is None:
            return None
        if author.code.tree == entry.code.tree:  # they have passed on this very code
            return Score(len(author.added) or 1)
        repository = await self._jobs.repository()
        base = entry.change.base
        merged = await repository.merge(entry.code, base, author.tests)
        if merged.conflicts:  # as when tests stand in the source's own file, beside the change
            return None
        checks = await self._verification.checks(entry.job, self._jobs.commands(entry.job))
        batch = Batch(checks, only=author.only, terse=True)
        if (merged.tree, batch) not in self._findings:
            both = await repository.commit(merged.tree, base.id, "One attempt's code with another's tests")
            trials = await self._verification.trials(entry.job, Change(base, both))
            self._findings[merged.tree, batch] = await trials.compare(batch, retry=False)
        return _score(self._findings[merged.tree, batch], author.added)


def _score(findings: tuple[Finding, ...], added: tuple[str, ...]) -> Score | None:
    failing = [finding for finding in findings if finding.state == "failed"]
    if not failing:
        return Score(len(added) or 1) if any(finding.state == "passed" for finding in findings) else None
    passed = [test for test in added if any(finding.result.passed(test) for finding in findings)]
    named = [test for finding in failing for test in finding.new_failures if finding.result.tests[test] == "failed"]
    # Tests that could not even be loaded have no results of their own.
    failed = dict.fromkeys([*named, *(test for test in added if test not in passed)])
    return Score(len(passed), tuple(failed) or tuple(title_of(finding.check.command) for finding in failing))
