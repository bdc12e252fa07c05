"""A check, what one run of it gave, and what that says beside a run on the base."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from legion_core.protocol.evidence import CheckState, function_of

Status = Literal["passed", "failed", "skipped", "unloaded"]  # unloaded: a file or package of tests, as a whole
_SUBTEST = re.compile(r"(?<=::)(Test\w*/).*")  # Go's
_NUMBER = re.compile(r"\b[^\W\d]*\d\w*")  # a word with a digit


def beyond(tests: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """Those that `others` lacks, unless it has as many cases of their function under other names."""
    surplus = Counter(map(_family, tests)) - Counter(map(_family, others))
    known = set(others)
    return tuple(test for test in tests if test not in known and _family(test) in surplus)


def _family(test: str) -> str:
    """Less what may differ from run to run: its parameters, or the time or a random id in its title."""
    name = _SUBTEST.sub(r"\1", function_of(test))
    return _NUMBER.sub("0", name) if " " in name else name


class Check(Struct, frozen=True):
    """A shell command that a tree must pass."""

    command: str
    folder: str = "."  # where it runs, from the repository's top
    project: bool = False  # the project's own, and not a model's


class Batch(Struct, frozen=True):
    """Checks to run in order in one workspace, so that each finds what those before it have built."""

    checks: tuple[Check, ...]
    keep_going: bool = True  # otherwise it ends at the first command of a model's that fails
    only: tuple[str, ...] = ()  # names of test files or functions. A runner that cannot be told runs all.
    fail_fast: bool = False  # a runner that can be told stops at the first failing test
    terse: bool = False  # nobody will read its failures, so a runner that can be told spares the time to explain them
    seconds: float | None = None  # for each check, if that is less than the user's limit


class Result(Struct, frozen=True):
    """One run of one check."""

    code: int | None  # None: it was never started
    output: str = ""  # its end
    whole_output: str = ""  # the path of a file, if it failed and `output` is cut
    messages: dict[str, str] = {}  # of the failing tests, where a report gives them
    seconds: float = 0
    tests: dict[str, Status] = {}
    unnamed: int = 0  # tests that passed, and that the runner only counted
    unnamed_skips: int = 0
    deselected: int = 0  # tests that pytest found, and was told not to run
    empty: bool = False  # a test runner started, and ran no test
    narrowable: bool = False  # its runner heeds `Batch.only`
    trouble: str = ""  # why it is no answer, whatever its exit code
    stopped: str = ""  # if it failed: why it is not known to have gone on to its end, with the cure
    wall: str = ""
    install_log: str = ""  # for the first of a batch
    met_break: bool = False  # it ran code that had been broken on purpose
    marks: tuple[int, ...] = ()  # of the broken functions that it was seen to reach

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.trouble

    @property
    def failures(self) -> tuple[str, ...]:
        return self.named("failed", "unloaded")

    @property
    def passes(self) -> int:
        return len(self.named("passed")) + self.unnamed

    @property
    def skips(self) -> int:
        return len(self.named("skipped")) + self.unnamed_skips

    def named(self, *statuses: Status) -> tuple[str, ...]:
        return tuple(name for name, status in self.tests.items() if status in statuses)

    def passed(self, test: str) -> bool:
        return self.tests.get(test) == "passed" or (test not in self.tests and self.unnamed > 0)


class Finding(Struct, frozen=True):
    """How one check did on a commit, beside its base."""

    check: Check
    state: CheckState
    summary: str = ""  # in a few words
    log: str = ""  # the command, the end of its output, and its summary
    new_failures: tuple[str, ...] = ()
    already_failing: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()
    wall: str = ""
    seconds: float = 0
    result: Result = Result(None)
    fault: str = ""  # the summary without its excuse, where the base fails too
