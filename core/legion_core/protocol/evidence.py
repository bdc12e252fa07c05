"""What a change's checks are worth, as every screen and command is told it."""

from typing import Literal

from msgspec import Struct

Grade = Literal["proven", "passed", "tests-changed", "untested", "unchecked"]
VERIFIED: tuple[Grade, ...] = ("proven", "passed")

# passed: nothing fails that passed on the base. failed: something does, and the change is to blame.
# fails-on-base: it fails with and without the change, and gives no results for each test.
# no-answer: it hung, could not start, ran no test, wrote a damaged report, or met one of the workspace's walls.
CheckState = Literal["passed", "failed", "fails-on-base", "no-answer"]


class CheckLine(Struct, frozen=True, rename="camel", omit_defaults=True):
    """How one check did on the change."""

    command: str
    state: CheckState
    summary: str = ""  # as in "212 tests pass, 1 already fails"
    seconds: float = 0
    project: bool = False  # one of the project's own checks, and not a model's command


class Evidence(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The grade of one tree against one base, and what it rests on. Tests are named as their runner names them."""

    grade: Grade
    sentence: str  # as in "3 new tests fail without this change"
    tree: str = ""
    base: str = ""  # a tree too
    checks: tuple[CheckLine, ...] = ()
    noticing: tuple[str, ...] = ()  # the tests that fail without the change, or when it is broken
    overruled: tuple[str, ...] = ()  # for `tests-changed`: the base's tests that the new code does not pass
    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()  # edited, or now skipped
    removed: tuple[str, ...] = ()
    already_failing: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()  # tests, or whole commands, that failed and then passed
    walls: tuple[str, ...] = ()  # each with its cure
    needs_test: bool = False  # `untested`, and source has changed in a project that has tests: one could be added
    grading_seconds: float = 0  # beyond those of `checks`

    @property
    def verified(self) -> bool:
        return self.grade in VERIFIED


class CheckReport(Struct, rename="camel", kw_only=True):
    """What `legion check` found."""

    subject: str  # what was checked, as in "your uncommitted work"
    ok: bool  # no check failed or gave no answer, and no reviewer objected
    evidence: Grade | None = None  # None: a check failed, or nothing has changed
    verified: bool = False
    details: Evidence | None = None
    checks: tuple[CheckLine, ...] = ()
    already_failing: tuple[str, ...] = ()  # where there are no `details` to name them
    failure: str = ""  # the output of the checks that did not pass
    note: str = ""  # names the uncommitted files that were left out
    review: str = ""
    approved: bool | None = None


def report_text(report: CheckReport) -> str:
    lines = [f"Checked {report.subject}.", report.note, report.failure]
    if report.details:
        lines += evidence_lines(report.details)
    else:
        lines += map(_check_text, report.checks)
        if not report.checks:
            lines.append("The project has no checks. subagents.legion.verify sets them.")
        if report.already_failing:
            lines.append(f"Already failing: {some(report.already_failing)}")
    if report.approved is not None:
        lines += [f"The reviewer {'approves' if report.approved else 'does not approve'}:", report.review]
    return "\n".join(filter(None, lines))


def _check_text(check: CheckLine) -> str:
    return f"  {check.state}: {check.command} ({check.summary}; {check.seconds:.1f} s)"


def evidence_lines(evidence: Evidence) -> list[str]:
    """All of it as plain text, the grade first."""
    lines = [f"{evidence.grade}: {evidence.sentence}"]
    lines += map(_check_text, evidence.checks)
    lists = {
        "Tests that notice the change": evidence.noticing,
        "The base's tests that the change does not pass": evidence.overruled,
        "Tests added": evidence.added,
        "Tests changed": evidence.changed,
        "Tests removed": evidence.removed,
        "Already failing": evidence.already_failing,
        "Flaky": evidence.flaky,
    }
    for title, tests in lists.items():
        if tests:
            lines.append(f"{title}: {some(tests)}")
    return [*lines, *(f"Sandbox: {wall}" for wall in evidence.walls)]


def some(tests: tuple[str, ...], most: int = 20) -> str:
    rest = f" and {len(tests) - most} more" if len(tests) > most else ""
    return ", ".join(tests[:most]) + rest
