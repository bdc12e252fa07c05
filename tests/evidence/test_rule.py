"""The pure rules, given results by hand and at random."""

import random

import pytest

from legion_core.evidence.breaking import mark_of
from legion_core.evidence.comparing import compare, judge
from legion_core.evidence.grading import grade
from legion_core.evidence.results import Batch, Check, Result
from legion_core.evidence.variants import Facts
from legion_core.protocol.evidence import evidence_lines

SUITE = Check("suite", project=True)
SOURCE = {"has_tests": True, "source": True, "code": True, "breakable": True, "raises": True}
EDITED = {"new_tests": True, "old_tests": True, "edited_tests": ("b",)}


def ran(**tests):
    return Result(int(bool({"failed", "unloaded"} & set(tests.values()))), tests=tests)


def follow(rule, results, asked):
    try:
        trial = next(rule)
        while True:
            if trial.known:
                trial = rule.send(results.get("known", ()))
                continue
            asked.append(trial.variant + " in part" if trial.batch.only else trial.variant)
            name = "again" if trial.again and "again" in results else trial.variant
            trial = rule.send(results[name][: len(trial.batch.checks)])
    except StopIteration as end:
        return end.value


def graded(facts, results, checks=(SUITE,)):
    results = {name.replace("_", "-"): one if isinstance(one, tuple) else (one,) for name, one in results.items()}
    results.setdefault("old-tests", results.get("base"))
    findings = follow(compare("change", Batch(checks, keep_going=False), retry=True), results, [])
    if any(finding.state == "failed" for finding in findings):
        return None, []
    asked = []
    return follow(grade(Facts(**facts), findings), results, asked), asked


@pytest.mark.parametrize(
    ("failing", "expected"),
    [
        (["a.spec.ts > old", "a.spec.ts > new"], ("proven", ("a.spec.ts > new",))),
        (["a.spec.ts > old", "b.spec.ts > any"], ("proven", ("b.spec.ts > any",))),
        (["a.spec.ts > old"], ("passed", ("a.spec.ts > old",))),
    ],
)
def test_where_new_tests_do_not_compile_on_the_base_no_old_one_is_taken_for_proof(failing, expected):
    facts = SOURCE | {"new_tests": True, "added_tests": ("new",), "added_files": ("b.spec.ts",)}
    broken = Result(1, tests=dict.fromkeys(failing, "failed"), met_break=True)
    results = {"change": Result(0, unnamed=3), "base": Result(0, unnamed=1), "new_tests": Result(2), "broken": broken}
    evidence, _ = graded(facts, results)
    assert (evidence.grade, evidence.noticing) == expected


@pytest.mark.parametrize(
    "change,base,state",
    [
        (ran(a="passed", b="failed"), ran(a="passed", b="failed"), "passed"),
        (ran(a="failed", b="failed"), ran(a="passed", b="failed"), "failed"),
        (ran(a="passed", b="failed", new="failed"), ran(a="passed", b="failed"), "failed"),
        (Result(2), ran(a="passed", b="failed"), "failed"),
        (Result(1, tests={"a": "passed"}), Result(1, tests={"a": "passed"}), "fails-on-base"),
        (Result(1, tests={"a": "passed", "b": "failed"}, stopped="s"), ran(a="passed", b="failed"), "no-answer"),
        (
            Result(1, tests={"a": "passed", "b": "failed"}, stopped="s"),
            ran(a="passed", b="failed", c="passed"),
            "failed",
        ),
        (Result(1), Result(1), "fails-on-base"),
        (ran(all="unloaded"), ran(all="unloaded"), "fails-on-base"),
        (Result(124, trouble="hung"), Result(0), "failed"),
        (Result(124, trouble="hung"), Result(124, trouble="hung"), "no-answer"),
        (Result(1, tests={"a": "passed", "b": "failed"}, wall="w"), ran(a="passed", b="failed"), "no-answer"),
        (Result(1, tests={"a": "failed"}, wall="w"), ran(a="passed"), "failed"),
    ],
)
def test_who_is_to_blame(change, base, state):
    assert judge(SUITE, change, base).state == state


def test_proof_ends_the_search():
    results = {"change": ran(a="passed", b="passed"), "base": ran(a="passed"), "new_tests": ran(b="failed")}
    evidence, asked = graded(SOURCE | {"new_tests": True}, results)
    assert evidence.grade == "proven"
    assert asked == ["old-tests", "new-tests", "base"]


@pytest.mark.parametrize(
    "old_tests,again,grade,runs",
    [
        (ran(a="passed"), None, "proven", ["new-tests"]),
        (ran(a="failed"), ran(a="failed"), "tests-changed", ["old-tests"]),
        (ran(a="failed"), ran(a="passed"), "proven", ["old-tests", "new-tests"]),
        (Result(1, "ERROR: Coverage failure: total of 90", tests={"a": "passed"}), None, "proven", ["new-tests"]),
        (Result(1, "--|--\n# { total: 1, pass: 1 }", tests={"a": "passed"}), None, "proven", ["new-tests"]),
        (Result(1, tests={"a": "passed"}), None, "tests-changed", ["base"]),
    ],
)
def test_the_old_tests_must_pass_without_a_new_one(old_tests, again, grade, runs):
    results = {"change": ran(a="passed", b="passed"), "new_tests": ran(a="passed", b="failed"), "base": ran(a="passed")}
    results |= {"old_tests": old_tests, "again": again}
    evidence, asked = graded(SOURCE | {"new_tests": True, "added_tests": ("b",)}, results)
    assert evidence.grade == grade
    assert asked == ["old-tests", *runs]


@pytest.mark.parametrize("left_out,expected,runs", [(1, "proven", 2), (2, "tests-changed", 4)])
def test_the_tests_that_a_narrow_run_leaves_out_are_counted(left_out, expected, runs):
    results = {
        "change": Result(0, tests={"old.py::a": "passed", "new.py::b": "passed"}, narrowable=True),
        "old_tests": Result(0, tests={"old.py::a": "passed"}, narrowable=True),
        "new_tests": Result(1, tests={"new.py::b": "failed"}, deselected=left_out, narrowable=True),
        "base": Result(0, tests={"old.py::a": "passed", "old.py::gone": "passed"}, deselected=2, narrowable=True),
    }
    evidence, asked = graded(SOURCE | {"new_tests": True, "only": ("new.py",), "added_files": ("new.py",)}, results)
    assert evidence.grade == expected
    assert asked == ["old-tests", "new-tests in part", "base in part", "base"][:runs]


def test_an_earlier_sessions_base_is_run_again_before_source_is_blamed_for_a_skip():
    now = ran(a="passed", b="skipped")
    results = {"change": now, "base": now, "known": ran(a="passed", b="passed"), "broken": ran(a="failed")}
    assert graded(SOURCE, results)[0].grade == "passed"


@pytest.mark.parametrize("broken,expected", [(Result(2), "untested"), (Result(2, met_break=True), "passed")])
def test_a_linter_that_dislikes_the_broken_form_notices_nothing(broken, expected):
    assert graded(SOURCE, {"change": Result(0), "base": Result(0), "broken": broken})[0].grade == expected


@pytest.mark.parametrize("broken,expected", [("failed", "proven"), ("passed", "untested")])
def test_a_new_test_that_cannot_load_on_the_base_must_notice_the_break(broken, expected):
    results = {"change": ran(a="passed", b="passed"), "base": ran(a="passed"), "new_tests": ran(file="unloaded")}
    results["broken"] = ran(a="passed", b=broken)
    assert graded(SOURCE | {"new_tests": True}, results)[0].grade == expected


@pytest.mark.parametrize("source,expected", [(True, "untested"), (False, "proven")])
def test_a_models_command_proves_no_change_to_tested_source(source, expected):
    suite = ran(a="passed")
    results = {"change": (suite, Result(0)), "base": (suite, Result(1)), "broken": (suite, Result(1))}
    assert graded(SOURCE | {"source": source}, results, (SUITE, Check("grep")))[0].grade == expected


@pytest.mark.parametrize("change", [ran(a="passed", b="skipped"), ran(a="passed"), Result(0)])
def test_source_that_silences_a_test_has_changed_it(change):
    evidence, _ = graded(SOURCE, {"change": change, "base": ran(a="passed", b="passed")})
    assert evidence.grade == "tests-changed"
    assert "b" in evidence.overruled


def test_a_run_of_no_tests_is_no_pass():
    nothing = Result(0, empty=True)
    evidence, _ = graded(SOURCE, dict.fromkeys(("change", "base", "broken"), nothing))
    assert (evidence.sentence, evidence.checks[0].state) == ("the checks ran no test", "no-answer")
    assert graded(SOURCE, {"change": nothing}, (Check("own"),))[0] is None


def test_whatever_the_results_a_verified_change_keeps_the_bases_tests_and_is_noticed():
    chance = random.Random(1)

    def result():
        if chance.random() < 0.1:
            return chance.choice([Result(0), Result(1), Result(None, trouble="t"), Result(0, trouble="t")])
        return ran(**{name: chance.choice(["passed"] * 6 + ["failed", "skipped"]) for name in "abc"})

    grades = set()
    for _ in range(3000):
        results = {name: result() for name in ("change", "base", "new_tests", "old_tests", "broken")}
        edits_tests = chance.random() < 0.5
        evidence, _ = graded(SOURCE | {"new_tests": edits_tests, "old_tests": edits_tests}, results)
        grades.add(evidence and evidence.grade)
        if evidence and evidence.verified:
            kept = results["old_tests" if edits_tests else "change"]
            assert all(map(kept.passed, results["base"].named("passed")))
            assert set(kept.failures) <= set(results["change"].failures)
            assert not results["change"].trouble
            assert any(results[name].failures for name in ("base", "new_tests", "broken"))
    assert grades == {None, "proven", "passed", "tests-changed", "untested", "unchecked"}


def test_new_tests_that_cannot_be_imported_on_the_base_are_counted_beside_a_proof():
    change = Result(0, tests=dict.fromkeys(("a", "b", "new.py::c", "new.py::d"), "passed"))
    without = Result(1, tests={"b": "failed", "new.py": "unloaded"})
    evidence, _ = graded(
        SOURCE | {"new_tests": True}, {"change": change, "base": ran(a="passed"), "new_tests": without}
    )
    assert evidence.sentence == "3 new tests fail without this change"


def test_the_search_for_unreached_functions_stops_at_its_cost_limit():
    broken = Result(1, tests={"a": "failed"}, marks=(mark_of("f"),))
    results = {"change": ran(a="passed"), "base": ran(a="passed"), "broken": broken}
    evidence, asked = graded(SOURCE | {"functions": ("f", "g", "h")}, results)
    assert asked.count("broken") == 2
    assert (evidence.grade, evidence.unreached, evidence.unseen) == ("passed", (), ("g", "h"))
    assert "no test" not in evidence.sentence


@pytest.mark.parametrize("functions", [1, 5])
def test_edited_tests_are_named_once_with_their_cases_folded(functions):
    tests = [f"test_{function}[{case}]" for function in range(functions) for case in "ab"]
    passing = ran(**dict.fromkeys(tests, "passed"))
    results = {"change": passing, "base": passing, "old_tests": ran(**dict.fromkeys(tests, "failed"))}
    text = "\n".join(evidence_lines(graded(SOURCE | EDITED, results)[0]))
    assert text.startswith(f"tests-changed: {len(tests)} old tests fail unless edited")
    assert text.count("test_0") == text.count("test_0 (2 cases)") == 1


@pytest.mark.parametrize("name", ["test_a[{}]", "shop::TestA/{}", "is due at {}", "is due at 04T11:03:27.{}Z"])
@pytest.mark.parametrize("status", ["passed", "failed"])
def test_a_name_that_differs_in_each_run_is_one_test(name, status):
    base = ran(a="passed", **{name.format("1f0"): status})
    change = ran(a="passed", **{name.format("27b"): status})
    assert graded(SOURCE, {"change": change, "base": base, "broken": ran(a="failed")})[0].grade == "passed"


def test_a_case_that_is_mended_does_not_cover_for_one_that_is_broken():
    base = ran(**{"a[1]": "failed", "a[2]": "passed"})
    assert judge(SUITE, ran(**{"a[2]": "failed", "b": "passed"}), base).new_failures == ("a[2]",)


@pytest.mark.parametrize("broken,expected", [("failed", "proven"), ("passed", "untested")])
def test_a_new_test_that_only_names_a_function_must_notice_the_break(broken, expected):
    results = {"change": ran(a="passed", b="passed"), "base": ran(a="passed"), "new_tests": ran(b="failed")}
    results["broken"] = ran(a="passed", b=broken)
    assert graded(SOURCE | {"new_tests": True, "names_only": True}, results)[0].grade == expected


def test_editing_a_failing_test_until_it_passes_proves_nothing():
    failing = ran(a="passed", b="failed")
    evidence, asked = graded(SOURCE | EDITED, {"change": ran(a="passed", b="passed"), "old_tests": failing})
    assert (evidence.grade, evidence.overruled) == ("tests-changed", ("b",))
    assert asked == ["old-tests"]


@pytest.mark.parametrize("old_tests", [Result(0, unnamed=4), Result(0, unnamed=5, unnamed_skips=1)])
def test_where_tests_are_only_counted_a_new_or_mended_one_covers_for_no_other(old_tests):
    results = {"change": Result(0, unnamed=6), "base": Result(0, unnamed=5), "old_tests": old_tests}
    results["new_tests"] = Result(0, unnamed=7)
    evidence, _ = graded(SOURCE | {"new_tests": True}, results)
    assert (evidence.grade, evidence.sentence) == ("tests-changed", "fewer tests run, by 1 unnamed old test")


@pytest.mark.parametrize(
    "tests,grade,runs",
    [({}, "untested", ["broken"]), ({"a.py::a": "failed"}, "passed", ["broken", "base in part"])],
)
def test_the_base_runs_only_the_tests_that_reach_a_change(tests, grade, runs):
    whole = Result(0, tests={"a.py::a": "passed", "a.py::b": "passed"}, narrowable=True)
    broken = Result(len(tests), tests=whole.tests | tests, narrowable=True)
    base = Result(0, tests={"a.py::a": "passed"}, deselected=1, narrowable=True)
    facts = SOURCE | {"functions": ("f",), "within_functions": True}
    evidence, asked = graded(facts, {"change": whole, "broken": broken, "base": base})
    assert (evidence.grade, asked) == (grade, runs)


@pytest.mark.parametrize(
    "old_tests,without,grade",
    [
        (ran(a="passed", b="passed"), ran(a="passed", b="failed"), "proven"),
        (ran(a="passed", b="skipped"), ran(a="passed", b="failed"), "tests-changed"),
        (ran(b="passed"), ran(a="passed", b="failed"), "tests-changed"),
        (ran(a="passed"), ran(a="passed", b="failed", c="passed"), "tests-changed"),
    ],
)
def test_an_edited_test_needs_no_run_of_the_base_unless_one_may_be_silenced(old_tests, without, grade):
    passing = ran(a="passed", b="passed")
    results = {"change": passing, "base": passing, "old_tests": old_tests, "new_tests": without}
    evidence, asked = graded(SOURCE | EDITED, results)
    assert evidence.grade == grade
    assert ("base" in asked) == (grade != "proven")


@pytest.mark.parametrize("again,grade", [("failed", "proven"), ("passed", "untested")])
def test_an_old_test_that_failed_by_chance_proves_nothing(again, grade):
    passing = ran(a="passed")
    results = {"change": passing, "base": ran(a="failed"), "again": ran(a=again), "broken": passing}
    assert graded(SOURCE, results)[0].grade == grade
