"""Gives the rules the runs that they ask for, and keeps the results so that none is made twice."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from msgspec.structs import replace

from legion_core.evidence import comparing, grading
from legion_core.evidence.comparing import Rule, Trial
from legion_core.evidence.memory import Memory
from legion_core.evidence.results import Batch, Check, Finding, Result
from legion_core.evidence.trees import ChangeTrees
from legion_core.git.repository import Commit, Repository
from legion_core.protocol.evidence import Evidence

T = TypeVar("T")
Run = Callable[[Commit, Batch], Awaitable[tuple[Result, ...]]]
KEPT = 200  # results
DOUBTED = 60  # seconds for which a failure with no test to its name is kept: its cause may lie outside the tree


class Results:
    """The latest results of whole runs, by tree and check."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, Check], tuple[Result, float]] = {}  # each with the time when it expires
        self._running: WeakValueDictionary[tuple[str, tuple[Check, ...]], asyncio.Lock] = WeakValueDictionary()

    def kept(self, commit: Commit, checks: tuple[Check, ...]) -> tuple[Result, ...]:
        """For all of them, or none."""
        now = time.monotonic()
        entries = [self._kept.get((commit.tree, check)) for check in checks]
        results = tuple(entry[0] for entry in entries if entry and entry[1] > now)
        return results if len(results) == len(checks) else ()

    async def get(self, run: Run, commit: Commit, batch: Batch, *, again: bool) -> tuple[Result, ...]:
        """Those who want the same run at once, as of a common base, wait for the first."""
        async with self._running.setdefault((commit.tree, batch.checks), asyncio.Lock()):
            keys = [(commit.tree, check) for check in batch.checks]
            kept = self.kept(commit, batch.checks)
            # Work that comes back unchanged after a failure is run afresh, since the cure may have been elsewhere.
            if not again and kept and (batch.keep_going or all(result.ok for result in kept)):
                return kept
            results = await run(commit, batch)
            if not batch.only and not batch.fail_fast:
                self._keep(keys, results)
            return results

    def forget_doubted(self) -> None:
        self._kept = {key: entry for key, entry in self._kept.items() if entry[1] == math.inf}

    def _keep(self, keys: list[tuple[str, Check]], results: tuple[Result, ...]) -> None:
        for key, result in zip(keys, results, strict=False):
            self._kept.pop(key, None)
            is_lasting = result.ok or (result.passes and not result.wall)
            if not result.trouble:
                self._kept[key] = result, math.inf if is_lasting else time.monotonic() + DOUBTED
        for key in list(self._kept)[:-KEPT]:
            del self._kept[key]


class Trials:
    """The runs for one change."""

    def __init__(
        self, repository: Repository, base: Commit, commit: Commit, run: Run, results: Results, memory: Memory
    ) -> None:
        self._trees = ChangeTrees(repository, base, commit)
        self._base = base
        self._commit = commit
        self._run = run
        self._results = results
        self._memory = memory
        self._seconds = 0.0  # that checks have run for, less set-up

    async def compare(self, batch: Batch, *, retry: bool) -> tuple[Finding, ...]:
        if not batch.checks:
            return ()
        return await self._follow(comparing.compare("change", batch, retry=retry))

    async def grade(self, findings: tuple[Finding, ...]) -> Evidence:
        before = self._seconds
        tests = [test for finding in findings for test in finding.result.tests]
        variants = await self._trees.read(tuple(finding.check for finding in findings), tests)
        evidence = await self._follow(grading.grade(variants.facts, findings))
        seconds = round(self._seconds - before, 2)
        return replace(evidence, tree=self._commit.tree, base=self._base.tree, grading_seconds=seconds)

    async def _follow(self, rule: Rule[T]) -> T:
        try:
            trial = next(rule)
            while True:
                trial = rule.send(await self._try(trial))
        except StopIteration as end:
            answer: T = end.value
            return answer

    async def _try(self, trial: Trial) -> tuple[Result, ...]:
        commit = await self._trees.commit(trial.variant, trial.functions, trial.put_back)
        batch = trial.batch
        if trial.known:
            kept = self._results.kept(commit, batch.checks)
            return kept or await asyncio.to_thread(self._memory.recall, commit.tree, batch.checks)
        return await self._results.get(self._timed, commit, batch, again=trial.again)

    async def _timed(self, commit: Commit, batch: Batch) -> tuple[Result, ...]:
        results = await self._run(commit, batch)
        self._seconds += sum(result.seconds for result in results)
        if commit in (self._base, self._commit) and not batch.only:  # once it has landed, a change is the next base
            await asyncio.to_thread(self._memory.keep, commit.tree, batch.checks, results)
        return results
