"""Works out how the base's tests do on the base from a run that costs less, where that leaves no doubt."""

import re
from collections.abc import Iterable, Sequence
from os.path import basename

from msgspec.structs import replace

from legion_core.evidence.reports import COVERAGE, other_failures
from legion_core.evidence.results import Result, beyond
from legion_core.evidence.variants import Facts
from legion_core.protocol.evidence import function_of


def to_run(files: tuple[str, ...], changed: Sequence[Result]) -> tuple[str, ...]:
    """The files, and each test that does not pass on the change: only those can have been silenced. The runner counts
    the rest, even if it is to run none."""
    others = names_of(test for result in changed for test in result.named("skipped", "failed", "unloaded"))
    return (*files, *others) or ("legion-only-counts",)


def widened(narrow: Sequence[Result], changed: Sequence[Result], files: tuple[str, ...] = ()) -> tuple[Result, ...]:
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


def forgiving_coverage(old_tests: Result) -> Result:
    """They cannot be expected to cover new code."""
    if old_tests.ok or other_failures(old_tests.output) != [(COVERAGE, "unloaded")]:
        return old_tests
    tests = {test: status for test, status in old_tests.tests.items() if test != COVERAGE}
    rest = replace(old_tests, tests=tests)
    return rest if rest.failures else replace(rest, code=0)


def silences_none(
    without: Sequence[Result], changed: Sequence[Result], old_tests: Sequence[Result], facts: Facts
) -> bool:
    """Whether as many tests run `without` the change to the source as with it, and the old ones neither skip more nor
    end early. Then they have lost nothing if they pass."""
    if any(result.deselected > whole.deselected for result, whole in zip(without, changed, strict=False)):
        without = widened(without, changed, facts.only)
    for on_base, whole, old in zip(without, changed, old_tests, strict=False):
        if not (on_base.trouble or on_base.tests or on_base.passes or whole.passes):
            continue  # its runner neither names nor counts them
        unloaded = beyond(on_base.named("unloaded"), list(whole.tests))  # tap gives each file a result of its own too
        if on_base.trouble or unloaded or on_base.passes + len(on_base.failures) != whole.passes:
            return False
        # In an edited file, the edit may be what skips it on the base's source.
        untouched = on_base.named("skipped")
        if facts.old_tests:
            untouched = tuple(test for test in untouched if old.narrowable and _is_elsewhere(test, facts.only))
        if not old.passes or old.unnamed_skips or beyond(old.named("skipped"), untouched):
            return False
        if beyond([test for test in on_base.named("passed") if not is_written(test, facts)], list(old.tests)):
            return False
    return len(without) == len(changed) and not facts.removed_files


def is_unmoved(broken: Result, whole: Result) -> bool:
    """Whether every test did just the same."""
    is_same = broken.tests == whole.tests and broken.unnamed == whole.unnamed
    return broken.ok and is_same and not broken.met_break


def name_of(test: str) -> str:
    return re.split("::| > ", function_of(test))[-1]


def is_edited(test: str, facts: Facts) -> bool:
    return any(_is_called(test, name) for name in facts.edited_tests)


def _is_called(test: str, name: str) -> bool:
    if ".py::" in name:  # unittest has dots for its folders and its class, and no suffix
        words = set(re.findall(r"\w+", function_of(test)))
        return words.issuperset(name.replace(".py::", "::").split("::"))
    return f" {name_of(test)}".endswith(f" {name}")  # Mocha puts the titles of a test's suites before its own


def is_written(test: str, facts: Facts) -> bool:
    """Whether the change adds or edits it."""
    file = test.partition("::")[0]
    if file.endswith(".py") and file not in facts.changed_files:
        return file in facts.added_files
    if file.partition(" > ")[0] in facts.added_files:
        return True
    return is_edited(test, facts) or any(_is_called(test, name) for name in facts.added_tests)


def names_of(tests: Iterable[str]) -> tuple[str, ...]:
    """As `Batch.only` takes them."""
    return tuple(dict.fromkeys(basename(name_of(test)) for test in tests))


def _is_elsewhere(test: str, files: tuple[str, ...]) -> bool:
    return bool(files) and _file_of(test) not in files


def _file_of(test: str) -> str:
    return basename(test.partition("::")[0])
