"""What passing checks are worth. A pure rule: it yields each run that it needs, and stops at the first answer."""

from collections.abc import Iterable

from msgspec.structs import replace

from legion_core.evidence import baseline
from legion_core.evidence.breaking import mark_of
from legion_core.evidence.comparing import NO_TEST, Rule, Trial
from legion_core.evidence.reports import is_within
from legion_core.evidence.results import Batch, Finding, Result, beyond
from legion_core.evidence.variants import Facts
from legion_core.protocol.describe import plural, title_of
from legion_core.protocol.evidence import NAMED, CheckLine, Evidence, Grade, folded, some

PATIENCE = 30  # seconds, beyond three times a check's own, for a variant: broken code often hangs
UNNAMED = "unnamed old test"  # where a runner only counts them
MOST_RUNS = 2  # past which none is made to find unreached functions: of broken code, and of the whole suite

Names = tuple[str, ...]
Ran = tuple[Result, ...]  # for each check of a batch
Pairs = list[tuple[Finding, Result]]  # how a check did on the change, and on a variant


def line_of(finding: Finding) -> CheckLine:
    state = "no-answer" if finding.summary == NO_TEST and finding.state == "passed" else finding.state
    check = finding.check
    seconds = round(finding.seconds, 2)
    return CheckLine(check.command, state, finding.summary, seconds, check.project, finding.result.skips, finding.fault)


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
        self._unseen = facts.functions  # those that no test has yet been seen to reach
        self._runs: dict[Trial, Ran] = {}
        self._base: Ran = ()  # of the suites, once it is known of all the tests that may be mended
        self._reaching: Names | None = None  # the names of all the tests that reach the change, once known
        self._helpers: Names = ()  # what old tests were seen to need
        self._broken_runs = 0
        self._whole_runs = 0  # but for the base's, which are kept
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
            named = self._evidence.changed + self._evidence.removed
            changed = self._evidence.changed + tuple(test for test in overruled if test not in named)
            self._evidence = replace(self._evidence, overruled=overruled, changed=changed)
            return self._graded("tests-changed", self._old_tests_fail(overruled))
        if not self._witnesses:
            return self._unnoticed()
        evidence = yield from self._noticed()
        if evidence.verified and len(self._facts.functions) > 1:
            return (yield from self._with_unreached(evidence))
        return evidence

    def _old_tests_fail(self, tests: Names) -> str:
        runs = (results for trial, results in self._runs.items() if trial.variant == "old-tests")
        if unrun := [result for results in runs for result in results if result.code is None]:
            return f"tests were edited, and the old ones could not be run: {title_of(unrun[0].trouble)}"
        if UNNAMED in tests[0]:
            return f"fewer tests run, by {tests[0]}"
        fail, run = ("fails", "runs") if len(tests) == 1 else ("fail", "run")
        are_edited = self._facts.old_tests and not set(tests) & set(self._evidence.removed)
        how = f"{fail} unless edited" if are_edited else f"{fail} or no longer {run}"
        if self._helpers:
            how = f"{fail} without the edit to {some(self._helpers)}, which only tests use"
        named = f": {some(tests)}" if len(folded(tests)) <= NAMED else ""
        return f"{plural(len(tests), 'old test')} {how}{named}"

    def _graded(self, grade: Grade, sentence: str, noticing: Names = ()) -> Evidence:
        return replace(self._evidence, grade=grade, sentence=sentence, noticing=noticing)

    def _batch(self, wanted: tuple[Finding, ...], only: Names = (), fail_fast: bool = False) -> Batch:
        """With the checks before those wanted, which may build what they need."""
        findings = self._findings[: self._findings.index(wanted[-1]) + 1]
        if not all(finding.result.narrowable for finding in findings if finding.result.passes):
            only = ()
        if not any(finding.result.narrowable for finding in findings):
            only = ()
        if self._facts.manifests and any(finding.result.deselected for finding in findings):
            only = ()  # the change may be what deselects them, and they would be taken for those left out
        seconds = PATIENCE + 3 * max(finding.seconds for finding in findings)
        return Batch(tuple(finding.check for finding in findings), only=only, fail_fast=fail_fast, seconds=seconds)

    def _paired(self, wanted: tuple[Finding, ...], results: Ran) -> Pairs:
        return [(one, result) for one, result in zip(self._findings, results, strict=False) if one in wanted]

    # Do the base's own tests pass on the new code?

    def _overruled(self) -> Rule[Names]:
        if not self._suites:
            return ()
        facts = self._facts
        self._base = yield Trial("base", self._base_batch(), known=True)
        after = self._whole()
        if facts.new_tests:
            # All of them, since even a test that is only added may leave behind what makes another pass.
            after = yield from self._old_tests_twice_if_in_doubt()
        if not any(result.named("unloaded") for result in after) and (hidden := self._hidden(after)):
            self._list_tests(self._base or after)
            return hidden
        before = yield from self._on_base(after)
        self._list_tests(before)
        lost = self._lost(before, after)
        if lost and not facts.old_tests:
            # No test was edited, so it may be the machine that has changed since an earlier session ran the base.
            self._base = before = yield from self._once(Trial("base", self._base_batch()))
            lost = self._lost(before, after)
        return lost or self._hidden(after) or (yield from self._lost_without_helpers(before, after))

    def _old_tests_twice_if_in_doubt(self) -> Rule[Ran]:
        """A test that is as it was, and passes on the change, may have failed by chance."""
        first = yield from self._with_old_tests((), self._whole())
        hidden = self._hidden(first)
        passing = _failing(self._paired(self._suites, first))
        files = self._facts.changed_files if self._facts.old_tests else ()
        is_edited = any(test.startswith(files) or baseline.is_edited(test, self._facts) for test in hidden)
        if not hidden or is_edited or not set(hidden) <= set(passing):
            return first
        results = yield Trial("old-tests", self._batch(self._suites), again=True)
        second = tuple(map(baseline.forgiving_coverage, results))
        self._evidence = replace(self._evidence, flaky=self._evidence.flaky + beyond(hidden, self._hidden(second)))
        return second

    def _lost_without_helpers(self, before: Ran, after: Ran) -> Rule[Names]:
        for doubt in self._facts.doubtful:
            without = yield from self._with_old_tests(doubt.only, after, doubt.names)
            lost = self._lost(before, without)
            if not lost and self._hidden(without) and (doubt.is_helper or all(result.ok for result in before)):
                lost = self._hidden((yield from self._with_old_tests((), after, doubt.names)))
            if lost:
                self._helpers = doubt.names
                return lost
        return ()

    def _base_batch(self) -> Batch:
        return replace(self._batch(self._suites), seconds=None)

    def _whole(self) -> Ran:
        """How the whole change did in the checks of that batch."""
        return tuple(finding.result for finding in self._findings[: len(self._base_batch().checks)])

    def _once(self, trial: Trial) -> Rule[Ran]:
        if trial not in self._runs:
            self._runs[trial] = yield trial
            self._whole_runs += trial.variant != "base" and not trial.batch.only
            self._broken_runs += trial.variant == "broken"
        return self._runs[trial]

    def _new_tests(self) -> Trial:
        only = self._facts.only and baseline.to_run(self._facts.only, self._whole())
        return Trial("new-tests", self._batch(self._witnesses, only))

    def _with_old_tests(self, files: Names, others: Ran, put_back: Names = ()) -> Rule[Ran]:
        """Where only those in `files` are run, the rest count as in `others`."""
        batch = self._batch(self._suites, files)
        results = yield from self._once(Trial("old-tests", batch, put_back=put_back))
        pairs = zip(map(baseline.forgiving_coverage, results), others, strict=False)
        return tuple(baseline.with_other_files(result, whole, batch.only) for result, whole in pairs)

    def _on_base(self, after: Ran) -> Rule[Ran]:
        """How the base's tests do on the base, by the cheapest run that tells. `after` is how they do on the change."""
        facts = self._facts
        if self._base:
            return self._base
        whole = self._whole()
        old_ones_pass = facts.new_tests and not facts.doubtful and all(result.ok for result in after)
        if old_ones_pass and self._witnesses == self._suites:
            # The proof needs this run anyway, and it shows what the base's source does to the tests.
            results = yield from self._once(self._new_tests())
            if baseline.silences_none(results, whole, after, facts):
                return after
        narrow = self._batch(self._suites, baseline.to_run((), after))
        if facts.within_functions and not facts.new_tests and not facts.doubtful:
            # Only a test that reaches the change can do otherwise without it, and this run is needed anyway.
            pairs = yield from self._break(self._whole_break())
            if pairs and all(baseline.is_unmoved(result, finding.result) for finding, result in pairs):
                self._base = whole
                return whole
            narrow = self._batch(self._suites, narrow.only + (self._reaching or ()))
        is_enough = facts.new_tests or self._reaching is not None
        if narrow.only and is_enough and (inferred := baseline.widened((yield Trial("base", narrow)), after)):
            self._base = () if self._reaching is None else inferred
            return inferred
        self._base = yield from self._once(Trial("base", self._base_batch()))
        return self._base

    def _lost(self, before: Ran, after: Ran) -> Names:
        """The tests that passed on the base, and now fail, are skipped or are gone."""
        pairs = zip(self._paired(self._suites, before), self._paired(self._suites, after), strict=False)
        lost: list[str] = []
        for (finding, on_base), (_, result) in pairs:
            fails = on_base.ok and not result.ok
            lost += _lost(on_base, result) or (self._unnamed(finding) if fails else ())
        return self._not_flaky(lost)

    def _unnamed(self, finding: Finding) -> Names:
        """What stands for the tests of a check that fails and names none."""
        return self._facts.changed_files + self._facts.removed_files or (finding.check.command,)

    def _hidden(self, after: Ran) -> Names:
        """What fails with the base's tests, and not with the change's. It may have failed on the base too."""
        hidden: list[str] = []
        for finding, result in self._paired(self._suites, after):
            if result is finding.result or result.ok:
                continue
            hidden += beyond(result.failures, finding.result.failures)
            may_lack_tests = result.empty or not (self._facts.old_tests or self._facts.doubtful)  # all may be new
            if not hidden and not may_lack_tests and (finding.result.ok or result.stopped):
                hidden += self._unnamed(finding)
        return self._not_flaky(hidden)

    def _not_flaky(self, tests: Iterable[str]) -> Names:
        return tuple(test for test in dict.fromkeys(tests) if test not in self._evidence.flaky)

    def _list_tests(self, on_base: Ran) -> None:
        """By test, where the runners name them all. Otherwise the lists stay as they are, by file."""
        pairs = [(result, finding.result) for finding, result in self._paired(self._suites, on_base)]
        before = {test: status for result, _ in pairs for test, status in result.tests.items()}
        after = {test: status for _, result in pairs for test, status in result.tests.items()}
        if "passed" not in before.values() or any(result.unnamed for pair in pairs for result in pair):
            return
        changed = []
        for test in before:
            is_edited = baseline.is_edited(test, self._facts)
            is_silenced = after.get(test) == "skipped" and before[test] != "skipped"
            if test in after and (is_edited or is_silenced):
                changed.append(test)
        added = beyond(list(after), list(before))
        removed = beyond(list(before), list(after))
        if added or changed or removed:
            self._evidence = replace(self._evidence, added=added, changed=tuple(changed), removed=removed)

    # Would the checks fail without the change, or with a broken one?

    def _noticed(self) -> Rule[Evidence]:
        facts = self._facts
        narrow = self._batch(self._witnesses, facts.only)
        if facts.new_tests:
            pairs = self._paired(self._witnesses, (yield from self._once(self._new_tests())))
        else:
            pairs = yield from self._witnesses_on_base()
        unloaded = self._added_but_unloaded(pairs)
        # A test in another file may have failed until now. New tests that cannot load are the likelier proof.
        if narrow.only and not _failing(pairs) and (self._base or not unloaded or not facts.breakable):
            pairs += yield from self._witnesses_on_base()
        if not facts.names_only and (tests := (yield from self._confirmed(_failing(pairs)))):
            tests = tuple(dict.fromkeys(tests + unloaded))
            return self._graded("proven", f"{self._these_fail(tests)} without this change", tests)
        failed = [finding for finding, result in pairs if _is_worse(result, finding.result)]
        if failed and not self._only_tests_count and not set(_failing(pairs)) & set(self._evidence.flaky):
            return self._graded("proven", f"`{failed[0].check.command}` fails without this change")
        if not facts.breakable:
            return self._unnoticed()
        return (yield from self._noticed_when_broken(bool(failed and facts.new_tests), unloaded))

    def _confirmed(self, tests: Names) -> Rule[Names]:
        """An old test that failed by chance would prove every change to that base, so it must fail twice."""
        touched = {*self._evidence.added, *self._evidence.changed}
        if not tests or any(test in touched or baseline.is_written(test, self._facts) for test in tests):
            return tests
        batch = self._batch(self._witnesses, baseline.names_of(tests))
        results = yield Trial("new-tests" if self._facts.new_tests else "base", batch, again=True)
        again = _failing(self._paired(self._witnesses, results))
        flaky = beyond(tests, again)
        self._evidence = replace(self._evidence, flaky=self._evidence.flaky + flaky)
        return self._not_flaky(tests)

    def _witnesses_on_base(self) -> Rule[Pairs]:
        if self._base and self._witnesses == self._suites:
            return self._paired(self._witnesses, self._base)
        return self._paired(self._witnesses, (yield Trial("base", self._batch(self._witnesses))))

    def _noticed_when_broken(self, is_new: bool, unloaded: Names) -> Rule[Evidence]:
        """`is_new`: the new tests fail on the base, though perhaps only for a compile error or a missing name. That is
        proof once they are seen to run the change."""
        facts = self._facts
        narrow = self._batch(self._witnesses, facts.only)
        batches = [self._whole_break()]
        if is_new and narrow.only:
            batches.insert(0, narrow)
        for batch in batches:
            pairs = yield from self._break(batch)
            tests = self._not_flaky(_failing(pairs))
            noticing = [finding for finding, result in pairs if self._notices(result, finding.result)]
            # A test file that is one script fails as a whole.
            scripts = [test for _, result in pairs if result.met_break for test in result.named("unloaded")]
            new = tuple(test for test in (*tests, *scripts) if test in self._evidence.added)
            if is_new and new:
                new = tuple(dict.fromkeys(new + unloaded))
                return self._graded("proven", f"{self._these_fail(new)} without this change", new)
            if is_new and not any(one.result.named("passed") for one in self._witnesses):
                new = tuple(test for test in tests if baseline.is_written(test, facts))
                if new or (noticing and not tests):
                    return self._graded("proven", "the new tests fail without this change", new)
            if tests or noticing:
                return self._graded("passed", "the checks pass, and fail when the change is broken on purpose", tests)
        return self._unnoticed()

    def _added_but_unloaded(self, pairs: Pairs) -> Names:
        """The new tests whose files cannot be imported without the change. They prove nothing, but they do fail."""
        files = {file for _, result in pairs for file in result.named("unloaded")}
        passing = {test for finding, _ in pairs for test in finding.result.named("passed")}
        added = [test for test in self._evidence.added if test in passing]
        return tuple(test for test in added if any(is_within(test, file) for file in files))

    def _whole_break(self) -> Batch:
        one_failure_will_do = not self._evidence.already_failing and len(self._facts.functions) <= 1
        return self._batch(self._witnesses, fail_fast=one_failure_will_do)

    def _break(self, batch: Batch, functions: Names = ()) -> Rule[Pairs]:
        results = yield from self._once(Trial("broken", replace(batch, terse=True), functions=functions))
        pairs = self._paired(self._witnesses, results)
        marks = {mark for finding, result in pairs if _is_worse(result, finding.result) for mark in result.marks}
        self._unseen = tuple(function for function in self._unseen if mark_of(function) not in marks)
        is_complete = all(result.ok or (result.failures and not result.stopped) for _, result in pairs)
        if pairs and is_complete and not batch.only and not functions:
            self._reaching = baseline.names_of(test for _, result in pairs for test in result.failures)
        return pairs

    def _with_unreached(self, evidence: Evidence) -> Rule[Evidence]:
        """A function that raises hides those that it calls, so the ones not yet seen are broken again, alone."""
        while self._unseen and max(self._broken_runs, self._whole_runs) < MOST_RUNS:
            functions = self._unseen
            batch = self._batch(self._witnesses, self._reaching or (() if self._broken_runs else self._facts.only))
            pairs = yield from self._break(batch, functions)
            ran = pairs and all(result.code is not None and not result.trouble for _, result in pairs)
            is_all = self._reaching or not batch.only
            if ran and is_all and not any(_is_worse(result, finding.result) for finding, result in pairs):
                which = some(functions) if len(functions) <= NAMED else plural(len(functions), "changed function")
                return replace(evidence, unreached=functions, sentence=f"{evidence.sentence}; no test notices {which}")
            if len(functions) == 1 and _failing(pairs):
                return evidence
            if is_all and self._unseen == functions:  # another run would be the same
                break
        return replace(evidence, unseen=self._unseen)  # no finding, so the sentence leaves it out

    def _notices(self, broken: Result, whole: Result) -> bool:
        """With no failing test to show for it. Then a linter or a compiler must not be what failed."""
        if not _is_worse(broken, whole):
            return False
        if not self._only_tests_count:
            return True
        return broken.met_break if self._facts.raises else not whole.passes

    def _these_fail(self, tests: Names) -> str:
        noun = "new test" if set(tests) <= set(self._evidence.added) else "test"
        return f"{plural(len(tests), noun)} {'fails' if len(tests) == 1 else 'fail'}"

    def _unnoticed(self) -> Evidence:
        self._evidence = replace(self._evidence, needs_test=self._only_tests_count and self._facts.code)
        if all(finding.result.empty for finding in self._findings):
            return self._graded("untested", "the checks ran no test")
        if not self._facts.source and not self._facts.new_tests:
            return self._graded("untested", "it changes no code, and no check depends on it")
        if self._witnesses and self._facts.breakable:
            return self._graded("untested", "no check notices when this change is broken on purpose")
        return self._graded("untested", "no check fails without this change")


def _failing(pairs: Pairs) -> Names:
    """The tests that fail on a variant, and pass on the change."""
    tests = (test for finding, result in pairs for test in result.named("failed") if finding.result.passed(test))
    return tuple(dict.fromkeys(tests))


def _is_worse(variant: Result, whole: Result) -> bool:
    """Whether a check that ran on a variant failed there, for more than what fails on the change."""
    if variant.code is None or variant.ok or (variant.empty and variant.narrowable and not variant.failures):
        return False
    return whole.ok or not variant.failures or not set(variant.failures) <= set(whole.failures)


def _lost(before: Result, after: Result) -> Names:
    failing = tuple(filter(before.passed, after.named("failed")))
    # One that was mended would cover for one that is silenced.
    gone = max(before.unnamed - after.unnamed, min(before.unnamed, after.unnamed_skips - before.unnamed_skips))
    if not failing and gone > 0:
        return beyond(after.failures, before.failures) or (plural(gone, UNNAMED),)
    return failing or beyond(before.named("passed"), after.named("passed"))
