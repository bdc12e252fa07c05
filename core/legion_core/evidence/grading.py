"""What passing checks are worth. A pure rule: it yields each run that it needs, and stops at the first answer."""

from msgspec.structs import replace

from legion_core.evidence import baseline
from legion_core.evidence.comparing import Rule, Trial
from legion_core.evidence.old_tests import how_they_fail, overruled_tests
from legion_core.evidence.reports import is_within
from legion_core.evidence.results import Finding, Result, beyond
from legion_core.evidence.runs import Names, Pairs, Runs, failing, is_worse
from legion_core.evidence.variants import Facts
from legion_core.protocol.describe import plural
from legion_core.protocol.evidence import NAMED, Evidence, Grade, some

MOST_RUNS = 2  # past which none is made to find unreached functions: of broken code, and of the whole suite


def grade(facts: Facts, findings: tuple[Finding, ...]) -> Rule[Evidence]:
    """`findings` are of the whole change, and none of them has failed."""
    runs = Runs(facts, findings)
    if not runs.findings:
        return _graded(runs, "untested", "there are no checks")
    for finding in runs.findings:
        if finding.state != "passed":
            return _graded(runs, "unchecked", f"`{finding.check.command}` gives no answer: {finding.summary}")
    if overruled := (yield from overruled_tests(runs)):
        named = runs.evidence.changed + runs.evidence.removed
        changed = runs.evidence.changed + tuple(test for test in overruled if test not in named)
        runs.evidence = replace(runs.evidence, overruled=overruled, changed=changed)
        return _graded(runs, "tests-changed", how_they_fail(runs, overruled))
    if not runs.witnesses:
        return _unnoticed(runs)
    evidence = yield from _noticed(runs)
    if evidence.verified and len(runs.facts.functions) > 1:
        return (yield from _with_unreached(runs, evidence))
    return evidence


def _graded(runs: Runs, grade: Grade, sentence: str, noticing: Names = ()) -> Evidence:
    return replace(runs.evidence, grade=grade, sentence=sentence, noticing=noticing)


def _noticed(runs: Runs) -> Rule[Evidence]:
    """Would the checks fail without the change, or with a broken one?"""
    facts = runs.facts
    narrow = runs.batch(runs.witnesses, facts.only)
    if facts.new_tests:
        pairs = runs.paired(runs.witnesses, (yield from runs.once(runs.new_tests())))
    else:
        pairs = yield from _witnesses_on_base(runs)
    unloaded = _added_but_unloaded(runs, pairs)
    # A test in another file may have failed until now. New tests that cannot load are the likelier proof.
    if narrow.only and not failing(pairs) and (runs.base or not unloaded or not facts.breakable):
        pairs += yield from _witnesses_on_base(runs)
    if not facts.names_only and (tests := (yield from _confirmed(runs, failing(pairs)))):
        tests = tuple(dict.fromkeys(tests + unloaded))
        return _graded(runs, "proven", f"{_these_fail(runs, tests)} without this change", tests)
    failed = [finding for finding, result in pairs if is_worse(result, finding.result)]
    if failed and not runs.only_tests_count and not set(failing(pairs)) & set(runs.evidence.flaky):
        return _graded(runs, "proven", f"`{failed[0].check.command}` fails without this change")
    if not facts.breakable:
        return _unnoticed(runs)
    return (yield from _noticed_when_broken(runs, bool(failed and facts.new_tests), unloaded))


def _confirmed(runs: Runs, tests: Names) -> Rule[Names]:
    """An old test that failed by chance would prove every change to that base, so it must fail twice."""
    touched = {*runs.evidence.added, *runs.evidence.changed}
    if not tests or any(test in touched or baseline.is_written(test, runs.facts) for test in tests):
        return tests
    batch = runs.batch(runs.witnesses, baseline.names_of(tests))
    results = yield Trial("new-tests" if runs.facts.new_tests else "base", batch, again=True)
    again = failing(runs.paired(runs.witnesses, results))
    flaky = beyond(tests, again)
    runs.evidence = replace(runs.evidence, flaky=runs.evidence.flaky + flaky)
    return runs.not_flaky(tests)


def _witnesses_on_base(runs: Runs) -> Rule[Pairs]:
    if runs.base and runs.witnesses == runs.suites:
        return runs.paired(runs.witnesses, runs.base)
    return runs.paired(runs.witnesses, (yield Trial("base", runs.batch(runs.witnesses))))


def _noticed_when_broken(runs: Runs, is_new: bool, unloaded: Names) -> Rule[Evidence]:
    """`is_new`: the new tests fail on the base, though perhaps only for a compile error or a missing name. That is
    proof once they are seen to run the change."""
    facts = runs.facts
    narrow = runs.batch(runs.witnesses, facts.only)
    batches = [runs.whole_break()]
    if is_new and narrow.only:
        batches.insert(0, narrow)
    for batch in batches:
        pairs = yield from runs.broken(batch)
        tests = runs.not_flaky(failing(pairs))
        noticing = [finding for finding, result in pairs if _notices(runs, result, finding.result)]
        # A test file that is one script fails as a whole.
        scripts = [test for _, result in pairs if result.met_break for test in result.named("unloaded")]
        new = tuple(test for test in (*tests, *scripts) if test in runs.evidence.added)
        if is_new and new:
            new = tuple(dict.fromkeys(new + unloaded))
            return _graded(runs, "proven", f"{_these_fail(runs, new)} without this change", new)
        if is_new and not any(one.result.named("passed") for one in runs.witnesses):
            new = tuple(test for test in tests if baseline.is_written(test, facts))
            if new or (noticing and not tests):
                return _graded(runs, "proven", "the new tests fail without this change", new)
        if tests or noticing:
            return _graded(runs, "passed", "the checks pass, and fail when the change is broken on purpose", tests)
    return _unnoticed(runs)


def _added_but_unloaded(runs: Runs, pairs: Pairs) -> Names:
    """The new tests whose files cannot be imported without the change. They prove nothing, but they do fail."""
    files = {file for _, result in pairs for file in result.named("unloaded")}
    passing = {test for finding, _ in pairs for test in finding.result.named("passed")}
    added = [test for test in runs.evidence.added if test in passing]
    return tuple(test for test in added if any(is_within(test, file) for file in files))


def _with_unreached(runs: Runs, evidence: Evidence) -> Rule[Evidence]:
    """A function that raises hides those that it calls, so the ones not yet seen are broken again, alone."""
    while runs.unseen and max(runs.broken_runs, runs.whole_runs) < MOST_RUNS:
        functions = runs.unseen
        batch = runs.batch(runs.witnesses, runs.reaching or (() if runs.broken_runs else runs.facts.only))
        pairs = yield from runs.broken(batch, functions)
        ran = pairs and all(result.code is not None and not result.trouble for _, result in pairs)
        is_all = runs.reaching or not batch.only
        if ran and is_all and not any(is_worse(result, finding.result) for finding, result in pairs):
            which = some(functions) if len(functions) <= NAMED else plural(len(functions), "changed function")
            return replace(evidence, unreached=functions, sentence=f"{evidence.sentence}; no test notices {which}")
        if len(functions) == 1 and failing(pairs):
            return evidence
        if is_all and runs.unseen == functions:  # another run would be the same
            break
    return replace(evidence, unseen=runs.unseen)  # no finding, so the sentence leaves it out


def _notices(runs: Runs, broken: Result, whole: Result) -> bool:
    """With no failing test to show for it. Then a linter or a compiler must not be what failed."""
    if not is_worse(broken, whole):
        return False
    if not runs.only_tests_count:
        return True
    return broken.met_break if runs.facts.raises else not whole.passes


def _these_fail(runs: Runs, tests: Names) -> str:
    noun = "new test" if set(tests) <= set(runs.evidence.added) else "test"
    return f"{plural(len(tests), noun)} {'fails' if len(tests) == 1 else 'fail'}"


def _unnoticed(runs: Runs) -> Evidence:
    runs.evidence = replace(runs.evidence, needs_test=runs.only_tests_count and runs.facts.code)
    if all(finding.result.empty for finding in runs.findings):
        return _graded(runs, "untested", "the checks ran no test")
    if not runs.facts.source and not runs.facts.new_tests:
        return _graded(runs, "untested", "it changes no code, and no check depends on it")
    if runs.witnesses and runs.facts.breakable:
        return _graded(runs, "untested", "no check notices when this change is broken on purpose")
    return _graded(runs, "untested", "no check fails without this change")
