"""What passing checks are worth. A pure rule: it yields each run that it needs, and stops at the first answer."""

import re
from collections import Counter

from msgspec.structs import replace

from legion_core.evidence.comparing import NO_TEST, Rule, Trial, compare
from legion_core.evidence.results import Batch, Finding, Result, function_of
from legion_core.evidence.variants import Facts
from legion_core.protocol.describe import plural
from legion_core.protocol.evidence import CheckLine, Evidence, Grade, some

PATIENCE = 30  # seconds, beyond three times a check's own, for a variant: broken code often hangs


def line_of(finding: Finding) -> CheckLine:
    state = "no-answer" if finding.summary == NO_TEST and finding.state == "passed" else finding.state
    return CheckLine(finding.check.command, state, finding.summary, round(finding.seconds, 2), finding.check.project)


def grade(facts: Facts, findings: tuple[Finding, ...]) -> Rule[Evidence]:
    """`findings` are of the whole change, and none of them has failed."""
    return Grading(facts, findings).decide()


class Grading:
    """The steps of the rule, and what they have found so far."""

    def __init__(self, facts: Facts, findings: tuple[Finding, ...]) -> None:
        self._facts = facts
        self._findings = findings
        self._project = tuple(finding for finding in findings if finding.check.project)
        # With no checks of the project's, a model's command that runs its tests stands in for them.
        self._suites = self._project or tuple(finding for finding in findings if finding.result.passes)
        has_tests = facts.has_tests or any(finding.result.passes for finding in self._project)
        self._only_tests_count = has_tests and facts.source
        self._witnesses = self._suites if self._only_tests_count else findings
        self._evidence = Evidence(
            "untested",
            "",
            checks=tuple(map(line_of, findings)),
            added=facts.added_files,
            changed=facts.changed_files,
            removed=facts.removed_files,
            already_failing=tuple(test for finding in findings for test in finding.already_failing),
            flaky=tuple(test for finding in findings for test in finding.flaky),
            walls=tuple(dict.fromkeys(finding.wall for finding in findings if finding.wall)),
        )

    def decide(self) -> Rule[Evidence]:
        if not self._findings:
            return self._graded("untested", "there are no checks")
        for finding in self._findings:
            if finding.state != "passed":
                return self._graded("unchecked", f"`{finding.check.command}` gives no answer: {finding.summary}")
        if overruled := (yield from self._overruled()):
            changed = self._evidence.changed + tuple(
                test for test in overruled if test not in self._evidence.changed + self._evidence.removed
            )
            self._evidence = replace(self._evidence, overruled=overruled, changed=changed)
            return self._graded("tests-changed", f"it passes only because tests changed: {some(overruled, 3)}")
        if not self._witnesses:
            return self._unnoticed()
        return (yield from self._noticed())

    def _graded(self, grade: Grade, sentence: str, noticing: tuple[str, ...] = ()) -> Evidence:
        return replace(self._evidence, grade=grade, sentence=sentence, noticing=noticing)

    def _batch(self, wanted: tuple[Finding, ...], only: tuple[str, ...] = (), fail_fast: bool = False) -> Batch:
        """With the checks before those wanted, which may build what they need."""
        findings = self._findings[: self._findings.index(wanted[-1]) + 1]
        if not all(finding.result.narrowable for finding in findings if finding.result.passes):
            only = ()
        if not any(finding.result.narrowable for finding in findings):
            only = ()
            fail_fast = False
        seconds = PATIENCE + 3 * max(finding.seconds for finding in findings)
        return Batch(tuple(finding.check for finding in findings), only=only, fail_fast=fail_fast, seconds=seconds)

    def _paired(self, wanted: tuple[Finding, ...], results: tuple[Result, ...]) -> list[tuple[Finding, Result]]:
        return [(one, result) for one, result in zip(self._findings, results, strict=False) if one in wanted]

    # Do the base's own tests pass on the new code?

    def _overruled(self) -> Rule[tuple[str, ...]]:
        if not self._suites:
            return ()
        before: dict[int, Result] = {}
        if self._project or any(finding.result.passes for finding in self._suites):
            results = yield Trial("base", replace(self._batch(self._suites), seconds=None))
            before = {index: result for index, result in enumerate(results) if self._findings[index] in self._suites}
            self._list_tests([(result, self._findings[index].result) for index, result in before.items()])
        batch = self._batch(self._suites, self._facts.only)
        old = self._findings
        if self._facts.old_tests:
            old = yield from compare("old-tests", batch, retry=False)
        overruled: list[str] = []
        for index, on_base in before.items():
            result = old[index].result if index < len(old) else Result(None)
            if self._facts.old_tests and batch.only and result.narrowable:
                result = _widened(result, self._findings[index].result, batch.only)
            lost = _lost(on_base, result)
            if not lost and on_base.ok and not result.ok and not result.narrowable:
                lost = result.failures or self._facts.changed_files + self._facts.removed_files
                lost = lost or (self._findings[index].check.command,)
            overruled += [test for test in lost if test not in self._evidence.flaky]
        return tuple(dict.fromkeys(overruled))

    def _list_tests(self, pairs: list[tuple[Result, Result]]) -> None:
        """By test, where the runners name them all. Otherwise the lists stay as they are, by file."""
        before = {test: status for result, _ in pairs for test, status in result.tests.items()}
        after = {test: status for _, result in pairs for test, status in result.tests.items()}
        if "passed" not in before.values() or any(result.unnamed for pair in pairs for result in pair):
            return
        changed = []
        for test in before:
            is_edited = re.split("::| > ", function_of(test))[-1] in self._facts.edited_tests
            is_silenced = after.get(test) == "skipped" and before[test] != "skipped"
            if test in after and (is_edited or is_silenced):
                changed.append(test)
        added = _beyond(list(after), list(before))
        removed = _beyond(list(before), list(after))
        if added or changed or removed:
            self._evidence = replace(self._evidence, added=added, changed=tuple(changed), removed=removed)

    # Would the checks fail without the change, or with a broken one?

    def _noticed(self) -> Rule[Evidence]:
        facts = self._facts
        narrow = self._batch(self._witnesses, facts.only)
        without = Trial("new-tests", narrow) if facts.new_tests else Trial("base", self._batch(self._witnesses))
        pairs = self._paired(self._witnesses, (yield without))
        if narrow.only and not _failing(pairs):  # a test in another file may have failed until now
            pairs += self._paired(self._witnesses, (yield Trial("base", self._batch(self._witnesses))))
        if tests := _failing(pairs):
            return self._graded("proven", f"{self._these_fail(tests)} without this change", tests)
        failed = [finding for finding, result in pairs if _is_worse(result, finding.result)]
        if failed and not self._only_tests_count:
            return self._graded("proven", f"`{failed[0].check.command}` fails without this change")
        if not facts.breakable:
            return self._unnoticed()

        # That failure may be a compile error or a missing name. It is proof once the tests are seen to run the change.
        is_new = bool(failed and facts.new_tests)
        batches = [self._batch(self._witnesses, fail_fast=not self._evidence.already_failing)]
        if is_new and narrow.only:
            batches.insert(0, narrow)
        for batch in batches:
            pairs = self._paired(self._witnesses, (yield Trial("broken", batch)))
            tests = tuple(test for test in _failing(pairs) if test not in self._evidence.flaky)
            noticing = [finding for finding, result in pairs if self._notices(result, finding.result)]
            # A test file that is one script fails as a whole.
            scripts = [test for _, result in pairs if result.met_break for test in result.named("unloaded")]
            new = tuple(test for test in (*tests, *scripts) if test in self._evidence.added)
            if is_new and new:
                return self._graded("proven", f"{self._these_fail(new)} without this change", new)
            if is_new and (tests or noticing) and not any(one.result.named("passed") for one in self._witnesses):
                return self._graded("proven", "the new tests fail without this change", tests)
            if tests or noticing:
                return self._graded("passed", "the checks pass, and fail when the change is broken on purpose", tests)
        return self._unnoticed()

    def _notices(self, broken: Result, whole: Result) -> bool:
        """With no failing test to show for it. Then a linter or a compiler must not be what failed."""
        if not _is_worse(broken, whole):
            return False
        if not self._only_tests_count:
            return True
        return broken.met_break if self._facts.raises else not whole.passes

    def _these_fail(self, tests: tuple[str, ...]) -> str:
        noun = "new test" if set(tests) <= set(self._evidence.added) else "test"
        return f"{plural(len(tests), noun)} {'fails' if len(tests) == 1 else 'fail'}"

    def _unnoticed(self) -> Evidence:
        self._evidence = replace(self._evidence, needs_test=self._only_tests_count and self._facts.code)
        if all(finding.result.empty for finding in self._findings):
            return self._graded("untested", "the checks ran no test")
        if self._witnesses and self._facts.breakable:
            return self._graded("untested", "no check notices when this change is broken on purpose")
        return self._graded("untested", "no check fails without this change")


def _failing(pairs: list[tuple[Finding, Result]]) -> tuple[str, ...]:
    """The tests that fail on a variant, and pass on the change."""
    tests = (test for finding, result in pairs for test in result.named("failed") if finding.result.passed(test))
    return tuple(dict.fromkeys(tests))


def _is_worse(variant: Result, whole: Result) -> bool:
    """Whether a check that ran on a variant failed there, for more than what fails on the change."""
    if variant.code is None or variant.ok or (variant.empty and variant.narrowable and not variant.failures):
        return False
    return whole.ok or not variant.failures or not set(variant.failures) <= set(whole.failures)


def _widened(narrow: Result, whole: Result, files: tuple[str, ...]) -> Result:
    """A run of some files, with the results of the others taken from the run of them all."""
    rest = {test: status for test, status in whole.tests.items() if re.split("::", test)[0].split("/")[-1] not in files}
    return replace(narrow, tests=rest | narrow.tests)


def _lost(before: Result, after: Result) -> tuple[str, ...]:
    """The tests that passed, and now fail, are skipped or are gone."""
    failing = tuple(test for test in after.named("failed") if before.passed(test))
    if not failing and after.unnamed < before.unnamed:
        return after.failures or (f"{plural(before.unnamed - after.unnamed, 'test')} no longer run",)
    return failing or _beyond(list(before.named("passed")), list(after.named("passed")))


def _beyond(tests: list[str], others: list[str]) -> tuple[str, ...]:
    """Those that `others` lacks, unless it has as many cases of their function under other names."""
    surplus = Counter(map(function_of, tests)) - Counter(map(function_of, others))
    known = set(others)
    return tuple(test for test in tests if test not in known and function_of(test) in surplus)
