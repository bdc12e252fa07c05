"""Grading's first question: do the base's own tests pass on the new code?"""

from msgspec.structs import replace

from legion_core.evidence import baseline
from legion_core.evidence.comparing import Rule, Trial
from legion_core.evidence.results import Finding, Result, beyond
from legion_core.evidence.runs import Names, Ran, Runs, failing
from legion_core.protocol.describe import plural, title_of
from legion_core.protocol.evidence import NAMED, folded, some


def overruled_tests(runs: Runs) -> Rule[Names]:
    if not runs.suites:
        return ()
    facts = runs.facts
    runs.base = yield Trial("base", runs.base_batch(), known=True)
    after = runs.whole()
    if facts.new_tests:
        # All of them, since even a test that is only added may leave behind what makes another pass.
        after = yield from _old_tests_twice_if_in_doubt(runs)
    if not any(result.named("unloaded") for result in after) and (hidden := _hidden(runs, after)):
        _list_tests(runs, runs.base or after)
        return hidden
    before = yield from _on_base(runs, after)
    _list_tests(runs, before)
    lost = _lost(runs, before, after)
    if lost and not facts.old_tests:
        # No test was edited, so it may be the machine that has changed since an earlier session ran the base.
        runs.base = before = yield from runs.once(Trial("base", runs.base_batch()))
        lost = _lost(runs, before, after)
    return lost or _hidden(runs, after) or (yield from _lost_without_helpers(runs, before, after))


def _old_tests_twice_if_in_doubt(runs: Runs) -> Rule[Ran]:
    """A test that is as it was, and passes on the change, may have failed by chance."""
    first = yield from _with_old_tests(runs, (), runs.whole())
    hidden = _hidden(runs, first)
    passing = failing(runs.paired(runs.suites, first))
    files = runs.facts.changed_files if runs.facts.old_tests else ()
    is_edited = any(test.startswith(files) or baseline.is_edited(test, runs.facts) for test in hidden)
    if not hidden or is_edited or not set(hidden) <= set(passing):
        return first
    results = yield Trial("old-tests", runs.batch(runs.suites), again=True)
    second = tuple(map(baseline.forgiving_coverage, results))
    runs.evidence = replace(runs.evidence, flaky=runs.evidence.flaky + beyond(hidden, _hidden(runs, second)))
    return second


def _lost_without_helpers(runs: Runs, before: Ran, after: Ran) -> Rule[Names]:
    for doubt in runs.facts.doubtful:
        without = yield from _with_old_tests(runs, doubt.only, after, doubt.names)
        lost = _lost(runs, before, without)
        if not lost and _hidden(runs, without) and (doubt.is_helper or all(result.ok for result in before)):
            lost = _hidden(runs, (yield from _with_old_tests(runs, (), after, doubt.names)))
        if lost:
            runs.helpers = doubt.names
            return lost
    return ()


def _with_old_tests(runs: Runs, files: Names, others: Ran, put_back: Names = ()) -> Rule[Ran]:
    """Where only those in `files` are run, the rest count as in `others`."""
    batch = runs.batch(runs.suites, files)
    results = yield from runs.once(Trial("old-tests", batch, put_back=put_back))
    pairs = zip(map(baseline.forgiving_coverage, results), others, strict=False)
    return tuple(baseline.with_other_files(result, whole, batch.only) for result, whole in pairs)


def _on_base(runs: Runs, after: Ran) -> Rule[Ran]:
    """How the base's tests do on the base, by the cheapest run that tells. `after` is how they do on the change."""
    facts = runs.facts
    if runs.base:
        return runs.base
    whole = runs.whole()
    old_ones_pass = facts.new_tests and not facts.doubtful and all(result.ok for result in after)
    if old_ones_pass and runs.witnesses == runs.suites:
        # The proof needs this run anyway, and it shows what the base's source does to the tests.
        results = yield from runs.once(runs.new_tests())
        if baseline.silences_none(results, whole, after, facts):
            return after
    narrow = runs.batch(runs.suites, baseline.to_run((), after))
    if facts.within_functions and not facts.new_tests and not facts.doubtful:
        # Only a test that reaches the change can do otherwise without it, and this run is needed anyway.
        pairs = yield from runs.broken(runs.whole_break())
        if pairs and all(baseline.is_unmoved(result, finding.result) for finding, result in pairs):
            runs.base = whole
            return whole
        narrow = runs.batch(runs.suites, narrow.only + (runs.reaching or ()))
    is_enough = facts.new_tests or runs.reaching is not None
    if narrow.only and is_enough and (inferred := baseline.widened((yield Trial("base", narrow)), after)):
        runs.base = () if runs.reaching is None else inferred
        return inferred
    runs.base = yield from runs.once(Trial("base", runs.base_batch()))
    return runs.base


def _lost(runs: Runs, before: Ran, after: Ran) -> Names:
    """The tests that passed on the base, and now fail, are skipped or are gone."""
    pairs = zip(runs.paired(runs.suites, before), runs.paired(runs.suites, after), strict=False)
    lost: list[str] = []
    for (finding, on_base), (_, result) in pairs:
        fails = on_base.ok and not result.ok
        lost += _lost_in_check(runs, on_base, result) or (_unnamed(runs, finding) if fails else ())
    return runs.not_flaky(lost)


def _unnamed(runs: Runs, finding: Finding) -> Names:
    """What stands for the tests of a check that fails and names none."""
    return runs.facts.changed_files + runs.facts.removed_files or (finding.check.command,)


def _hidden(runs: Runs, after: Ran) -> Names:
    """What fails with the base's tests, and not with the change's. It may have failed on the base too."""
    hidden: list[str] = []
    for finding, result in runs.paired(runs.suites, after):
        if result is finding.result or result.ok:
            continue
        hidden += beyond(result.failures, finding.result.failures)
        may_lack_tests = result.empty or not (runs.facts.old_tests or runs.facts.doubtful)  # all may be new
        if not hidden and not may_lack_tests and (finding.result.ok or result.stopped):
            hidden += _unnamed(runs, finding)
    return runs.not_flaky(hidden)


def _list_tests(runs: Runs, on_base: Ran) -> None:
    """By test, where the runners name them all. Otherwise the lists stay as they are, by file."""
    pairs = [(result, finding.result) for finding, result in runs.paired(runs.suites, on_base)]
    before = {test: status for result, _ in pairs for test, status in result.tests.items()}
    after = {test: status for _, result in pairs for test, status in result.tests.items()}
    if "passed" not in before.values() or any(result.unnamed for pair in pairs for result in pair):
        return
    changed = []
    for test in before:
        is_edited = baseline.is_edited(test, runs.facts)
        is_silenced = after.get(test) == "skipped" and before[test] != "skipped"
        if test in after and (is_edited or is_silenced):
            changed.append(test)
    added = beyond(list(after), list(before))
    removed = beyond(list(before), list(after))
    if added or changed or removed:
        runs.evidence = replace(runs.evidence, added=added, changed=tuple(changed), removed=removed)


def how_they_fail(runs: Runs, tests: Names) -> str:
    made = (results for trial, results in runs.made.items() if trial.variant == "old-tests")
    if unrun := [result for results in made for result in results if result.code is None]:
        return f"tests were edited, and the old ones could not be run: {title_of(unrun[0].trouble)}"
    if tests[0] in runs.counts:
        return f"fewer tests run, by {tests[0]}"
    fail, run = ("fails", "runs") if len(tests) == 1 else ("fail", "run")
    are_edited = runs.facts.old_tests and not set(tests) & set(runs.evidence.removed)
    how = f"{fail} unless edited" if are_edited else f"{fail} or no longer {run}"
    if runs.helpers:
        how = f"{fail} without the edit to {some(runs.helpers)}, which only tests use"
    named = f": {some(tests)}" if len(folded(tests)) <= NAMED else ""
    return f"{plural(len(tests), 'old test')} {how}{named}"


def _lost_in_check(runs: Runs, before: Result, after: Result) -> Names:
    failing = tuple(filter(before.passed, after.named("failed")))
    # One that was mended would cover for one that is silenced.
    gone = max(before.unnamed - after.unnamed, min(before.unnamed, after.unnamed_skips - before.unnamed_skips))
    if not failing and gone > 0:
        runs.counts.add(count := plural(gone, "unnamed old test"))
        return beyond(after.failures, before.failures) or (count,)
    return failing or beyond(before.named("passed"), after.named("passed"))
