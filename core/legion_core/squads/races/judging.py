"""Which attempts the tests leave, and the one review of a race, which chooses among those."""

from legion_core.merging.errands import Errands
from legion_core.merging.jobs import Jobs, binding
from legion_core.merging.records import Job, Verdict
from legion_core.merging.reviews import DONE, REPORT, Reviews, changed_tests, evidence_text
from legion_core.protocol.evidence import VERIFIED
from legion_core.protocol.races import Attempt, race_notes
from legion_core.protocol.verdicts import split_verdict

MOST_FINALISTS = 3
_GRADES = ("proven", "passed", "tests-changed", "untested", "unchecked")
CHOOSE = """\
Several agents did that task separately, and each passes the project's checks. Legion ran each one's new tests on the \
others. A test may be wrong too, or rest on names that the task does not give. Your working directory holds attempt \
{first}."""
PICK = """\
Choose the attempt that does the task best, and review it. Add its letter to your verdict, as "pick": "LETTER". Your \
verdict is not ok only if the one that you pick must be mended."""


def finalists(attempts: list[Attempt]) -> list[Attempt]:
    """The best first. An attempt's tests may be wrong too, so failing one puts it out only if another attempt fails
    nothing that it does not. Where the tests contradict each other, the reviewer decides."""
    running = [attempt for attempt in attempts if not attempt.dropped]
    unbeaten = [attempt for attempt in running if not any(_beats(other, attempt) for other in running)]
    return sorted(unbeaten, key=_rank)[:MOST_FINALISTS]


def _beats(one: Attempt, other: Attempt) -> bool:
    met_the_same_tests = one.scores.keys() >= other.scores.keys()
    is_trusted = one.grade != "unchecked" and (one.grade in VERIFIED or other.grade not in VERIFIED)
    return met_the_same_tests and is_trusted and _failures(one) < _failures(other)


def _failures(attempt: Attempt) -> set[str]:
    """Two authors may give different tests one name."""
    new = {f"{author} {test}" for author, score in attempt.scores.items() for test in score.failed}
    return new | set(attempt.overruled)


def _rank(attempt: Attempt) -> tuple[int, int, int, int]:
    suites_failed = sum(bool(score.failed) for score in attempt.scores.values())
    grade = _GRADES.index(attempt.grade or "unchecked")
    return suites_failed, grade, len(_failures(attempt)), attempt.insertions + attempt.deletions


class Judging:
    """Puts a race's finalists to one reviewer, and keeps its verdict as the winner's."""

    def __init__(self, jobs: Jobs, reviews: Reviews) -> None:
        self._jobs = jobs
        self._reviews = reviews
        self._errands = Errands(jobs)

    async def choose(self, job: Job, best: list[Attempt]) -> tuple[Attempt, Verdict | None]:
        """The race's worktree must hold the first. With no verdict, that one wins, and counts as not reviewed."""
        authors = {attempt.name: self._jobs.all[attempt.node or 0] for attempt in best}
        if "race" not in job.helpers:
            title = f"Choose among the attempts of {self._jobs.node(job).id}"
            task = await self._task(job, authors)
            folder = self._jobs.folder / job.name
            reviewer = await self._errands.launch(job, "race", "reviewer", task, folder, title=title)
            self._reviews.assign(reviewer, None)
        reviewer = await self._errands.wait(job, "race")
        said = split_verdict(self._jobs.tree.assignments[reviewer.key].result)[1]
        winner = next((attempt for attempt in best if said and attempt.name == said.pick.lower()), best[0])
        author = authors[winner.name]
        verdict = self._reviews.verdict_of(reviewer, changed_tests(author.evidence))
        is_of_another = said is not None and said.pick.lower() not in ("", winner.name)
        if verdict is None or is_of_another:
            return winner, None
        assert author.delivered
        author.verdicts[binding(author, author.delivered.commit.tree)] = verdict
        self._jobs.ledger.save(author)
        return winner, verdict

    async def _task(self, job: Job, authors: dict[str, Job]) -> str:
        assert job.race
        parts = [f"<task>\n{job.race.task}\n</task>"]
        if orders := self._jobs.tree.assignments[job.key].orders:
            parts += ["Its authors were told since:", *orders]
        if len(authors) == 1:
            return "\n\n".join([*parts, DONE, *[await self._shown(author) for author in authors.values()]])
        failures = "\n".join(race_notes(job.race)) or "None fails another's tests."
        parts += [CHOOSE.format(first=next(iter(authors))), failures]
        for name, author in authors.items():
            parts.append(f'<attempt name="{name}">\n{await self._shown(author)}\n</attempt>')
        return "\n\n".join([*parts, PICK])

    async def _shown(self, author: Job) -> str:
        assert author.delivered
        report = f"It reported:\n<report>\n{author.report[:REPORT]}\n</report>" if author.report else ""
        evidence = evidence_text(author.evidence) if author.evidence else ""
        diff = await self._reviews.diff_text(author.base.tree, author.delivered.commit.tree)
        return "\n\n".join(filter(None, [report, evidence, diff]))
