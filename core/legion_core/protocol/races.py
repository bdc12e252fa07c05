"""A race's attempts, and how each did on the others' tests."""

from msgspec import Struct

from legion_core.protocol.describe import dollars, duration, table
from legion_core.protocol.evidence import Grade, some

MOST_ATTEMPTS = 8


class Score(Struct, frozen=True, omit_defaults=True):
    """How one attempt's code did on one attempt's new tests."""

    passed: int
    failed: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return f"{self.passed}/{self.passed + len(self.failed)}"


class Attempt(Struct, rename="camel", omit_defaults=True):
    name: str  # a letter, which is also its node's name
    role: str
    model: str | None = None  # None: the role's usual one, until it is launched
    node: int | None = None
    dropped: str = ""  # why it cannot win
    grade: Grade | None = None
    overruled: tuple[str, ...] = ()  # the old tests that it does not pass
    scores: dict[str, Score] = {}  # by the attempt that wrote the tests. Its own are among them.
    insertions: int = 0
    deletions: int = 0
    seconds: float = 0
    cost: float | None = None

    @property
    def author(self) -> str:
        return self.model if self.role == "worker" and self.model else f"{self.role} {self.model or ''}".strip()


class Race(Struct, rename="camel", omit_defaults=True):
    task: str
    attempts: list[Attempt]
    winner: str = ""
    why: str = ""  # it won
    is_choosing: bool = False  # the attempts must stay as they are

    def attempt(self, name: str) -> Attempt:
        return next(attempt for attempt in self.attempts if attempt.name == name)

    @property
    def suites(self) -> list[str]:
        """The attempts whose tests were run on the others."""
        return sorted({name for attempt in self.attempts for name in attempt.scores})


def race_table(race: Race) -> list[list[str]]:
    """A heading, and a row for each attempt."""
    rows = [["", "Author", "Grade", *(f"{name}'s tests" for name in race.suites), "Size", "Time", "Cost"]]
    for attempt in race.attempts:
        scores = [attempt.scores[name].text if name in attempt.scores else "-" for name in race.suites]
        grade = "dropped" if attempt.dropped else attempt.grade or ""
        size = "" if attempt.dropped else f"+{attempt.insertions} -{attempt.deletions}"
        spent = duration(attempt.seconds), dollars(attempt.cost)
        rows.append([attempt.name, attempt.author, grade, *scores, size, *spent])
    return rows


def race_notes(race: Race) -> list[str]:
    """What the table has no room for: why an attempt was dropped, and which tests it fails."""
    notes = []
    for attempt in race.attempts:
        if attempt.dropped:
            notes.append(f"{attempt.name} was dropped: {attempt.dropped}")
        for author, score in attempt.scores.items():
            if score.failed:
                notes.append(f"{attempt.name} fails {author}'s {some(score.failed, 5)}")
    return notes


def race_text(race: Race) -> str:
    chosen = [f"{race.winner} won: {race.why}"] if race.winner else []
    return "\n".join([*chosen, *table(race_table(race)), *race_notes(race)])
