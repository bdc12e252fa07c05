"""Works out how the base's tests do on the base from a run that costs less, where that leaves no doubt."""

import re
from collections.abc import Iterable, Sequence
from os.path import basename

from msgspec.structs import replace

from legion_core.evidence.results import Result
from legion_core.evidence.variants import Facts
from legion_core.protocol.evidence import function_of


def to_run(files: tuple[str, ...], changed: Sequence[Result]) -> tuple[str, ...]:
    """The files, and each test that does not pass on the change: only those can have been silenced. The runner counts
    the rest, even if it is to run none."""
    others = names_of(test for result in changed for test in result.named("skipped", "failed", "unloaded"))
    return (*files, *others) or ("legion-only-counts",)


def widened(narrow: Sequence[Result], changed: Sequence[Result], files: tuple[str, ...]) -> tuple[Result, ...]:
    """The tests that were left out count as they did on the change, where they all pass. Nothing, unless the change
    has just as many of them, since source can do away with tests that are made from it."""
    results = []
    for on_base, whole in zip(narrow, changed, strict=False):
        rest = [test for test in whole.tests if test not in on_base.tests and _file_of(test) not in files]
        is_complete = on_base.deselected == len(rest) + whole.deselected and all(map(whole.passed, rest))
        if on_base.trouble or (whole.narrowable and not (on_base.narrowable and is_complete)):
            return ()
        results.append(_with(on_base, whole, rest) if whole.narrowable else on_base)
    return tuple(results)


def with_other_files(narrow: Result, whole: Result, files: tuple[str, ...]) -> Result:
    """A run of some files, with the results of the others taken from the run of them all."""
    if not files or not narrow.narrowable:
        return narrow
    return _with(narrow, whole, [test for test in whole.tests if _file_of(test) not in files])


def _with(narrow: Result, whole: Result, rest: list[str]) -> Result:
    # It may have failed only for running no test, or too few for the required coverage.
    code = narrow.code if narrow.failures else 0
    tests = {test: whole.tests[test] for test in rest} | narrow.tests
    return replace(narrow, code=code, tests=tests, deselected=whole.deselected)


def without_new_tests(
    results: Sequence[Result], changed: Sequence[Result], facts: Facts, only: tuple[str, ...]
) -> tuple[Result, ...]:
    """From a run of the base with tests added, and none edited. Nothing, if those may have silenced an old one."""

    def is_new(test: str) -> bool:
        file = test.partition("::")[0]
        if file.endswith(".py") and file not in facts.changed_files:
            return file in facts.added_files
        return name_of(test) in facts.edited_tests

    bases = []
    for result, whole in zip(results, changed, strict=False):
        tests = {test: status for test, status in result.tests.items() if not is_new(test)}
        is_named = whole.tests and not whole.unnamed and (whole.narrowable or not facts.added_files)
        all_pass = all(whole.passed(test) or is_new(test) for test in whole.tests)
        if not is_named or not all_pass or result.trouble or "unloaded" in tests.values():
            return ()
        # A new test that crashes the runner takes the later ones with it.
        if not only and not all(test in tests or is_new(test) for test in whole.tests):
            return ()
        bases.append(replace(result, tests=tests))
    return widened(bases, changed, facts.only) if only else tuple(bases)


def name_of(test: str) -> str:
    return re.split("::| > ", function_of(test))[-1]


def names_of(tests: Iterable[str]) -> tuple[str, ...]:
    """As `Batch.only` takes them."""
    return tuple(dict.fromkeys(basename(name_of(test)) for test in tests))


def _file_of(test: str) -> str:
    return basename(test.partition("::")[0])
