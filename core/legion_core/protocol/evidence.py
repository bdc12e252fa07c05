"""What a change's checks are worth, as every screen and command is told it."""

from collections import Counter
from typing import Literal

from msgspec import Struct

Grade = Literal["proven", "passed", "tests-changed", "untested", "unchecked"]
VERIFIED: tuple[Grade, ...] = ("proven", "passed")
NAMED = 3  # a sentence names up to this many tests or functions, and only counts more

# passed: nothing fails that passed on the base. failed: something does, and the change is to blame.
# fails-on-base: it fails with and without the change, and gives no results for each test, or not for all.
# no-answer: it hung, could not start, ran no test, wrote a damaged report, or met one of the workspace's walls.
CheckState = Literal["passed", "failed", "fails-on-base", "no-answer"]


class CheckLine(Struct, frozen=True, rename="camel", omit_defaults=True):
    """How one check did on the change."""

    command: str
    state: CheckState
    summary: str = ""  # as in "212 passed, 3 skipped, 1 already failing"
    seconds: float = 0
    project: bool = False  # one of the project's own checks, and not a model's command
    skipped: int = 0  # tests
    fault: str = ""  # the summary without its excuse, where the base fails too


class Evidence(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The grade of one tree against one base, and what it rests on. Tests are named as their runner names them."""

    grade: Grade
    sentence: str  # as in "3 new tests fail without this change"
    tree: str = ""
    base: str = ""  # a tree too
    checks: tuple[CheckLine, ...] = ()
    noticing: tuple[str, ...] = ()  # the tests that fail without the change, or when it is broken
    overruled: tuple[str, ...] = ()  # for `tests-changed`: the base's tests that the new code does not pass
    unreached: tuple[str, ...] = ()  # changed functions that can be made to raise, and no test fails
    unseen: tuple[str, ...] = ()  # those that no test had been seen to reach when grading met its cost limit
    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()  # edited, or now skipped
    removed: tuple[str, ...] = ()
    already_failing: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()  # tests, or whole commands, that failed and then passed
    walls: tuple[str, ...] = ()  # each with its cure
    needs_test: bool = False  # `untested`, and source has changed in a project that has tests: one could be added
    grading_seconds: float = 0  # of further runs. Like those of `checks`, they leave out checkouts and installs.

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
    lines.append(skips_note(report.details.checks if report.details else report.checks))
    if report.approved is not None:
        lines += [f"The reviewer {'approves' if report.approved else 'does not approve'}:", report.review]
    return "\n".join(filter(None, lines))


def skips_note(checks: tuple[CheckLine, ...]) -> str:
    """For the user, who alone can cure it."""
    if not any(check.skipped for check in checks):
        return ""
    return "If fewer tests are skipped in your checkout, they may need ignored files: name those in .worktreeinclude."


def _check_text(check: CheckLine) -> str:
    return f"  {check.state}: {check.command} ({check.summary}; {check.seconds:.1f} s)"


def evidence_lines(evidence: Evidence) -> list[str]:
    """All of it as plain text, the grade first. Each name is given once."""
    lines = [f"{evidence.grade}: {evidence.sentence}"]
    lines += map(_check_text, evidence.checks)
    if len(folded(evidence.overruled)) > NAMED:
        lines.append(f"Old tests that now fail: {some(evidence.overruled, 200)}")
    if len(evidence.unreached) > NAMED:
        lines.append(f"Changed functions that no test notices: {some(evidence.unreached)}")
    added = set(evidence.added)
    lists = {
        "Changed functions that grading had no run left for, so tests may or may not reach them": evidence.unseen,
        "New tests that notice the change": tuple(test for test in evidence.noticing if test in added),
        "Tests that notice the change": evidence.noticing,
        "Other tests added" if added.intersection(evidence.noticing) else "Tests added": evidence.added,
        "Tests changed": evidence.changed,
        "Tests removed": evidence.removed,
    }
    named = set(evidence.overruled)
    for title, tests in lists.items():
        if rest := tuple(test for test in tests if test not in named):
            lines.append(f"{title}: {some(rest)}")
        named.update(tests)
    if evidence.already_failing:
        lines.append(f"Already failing: {some(evidence.already_failing)}")
    if evidence.flaky:
        lines.append(f"Flaky (each both failed and passed on the same code): {some(evidence.flaky)}")
    return [*lines, *(f"Sandbox: {wall}" for wall in evidence.walls)]


def function_of(test: str) -> str:
    """Less its parameters, which may differ from run to run."""
    return test.partition("[")[0].strip() or test


def folded(tests: tuple[str, ...]) -> list[str]:
    """With the cases of one function as one, as in `test_list (6 cases)`."""
    cases = Counter(map(function_of, tests))
    first = {function_of(test): test for test in reversed(tests)}
    return [f"{function} ({count} cases)" if count > 1 else first[function] for function, count in cases.items()]


def some(tests: tuple[str, ...], most: int = 20) -> str:
    names = folded(tests)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
