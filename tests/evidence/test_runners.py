"""Whether a run with an old failure in it went on to its end."""

import json

import pytest

from legion_core.evidence import reports
from legion_core.evidence.runners import call_of, one_runner_each

PYTEST = "= 1 failed, 2 passed in 0.1s =\n"
JEST = "Test Suites: 1 failed, 1 skipped, 1 of 2 total\nTests: 1 failed, 1 total\n"
MOCHA = "  1 passing (1ms)\n"
GO = "=== RUN   TestA\n--- FAIL: TestA (0s)\nFAIL\tshop\n"
CARGO = "running 1 test\ntest result: FAILED.\n"


def scripts(**named):
    return {"package.json": json.dumps({"scripts": named})}


def call(tmp_path, command, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return call_of(command, tmp_path, tmp_path, "R")


@pytest.mark.parametrize(
    "command,files,output,cause",
    [
        ("cd . && ruff check && uv run pytest | tail", {}, PYTEST, ""),
        ("pytest", {}, "!!! stopping after 1 failures !!!\n" + PYTEST, "stopped or crashed"),
        ("pytest", {}, "..F", "stopped or crashed"),
        ("make test", {"Makefile": "test: lint\n\t@$(PY) -m pytest\n\techo done\nlint:\n\truff\n"}, PYTEST, ""),
        ("make test", {"Makefile": "test: unit\n\tmypy\nunit:\n\tpytest\n"}, PYTEST, "`mypy` is not reached"),
        ("sh ci.sh", {"ci.sh": "set -e\npytest a\npytest b\n"}, PYTEST, "`pytest b` may not be reached"),
        ("./ci", {"ci": "#!/bin/sh\nfor a in *; do pytest $a || exit; done"}, PYTEST, "may not be reached"),
        ("tox", {}, PYTEST, "cannot tell whether `tox`"),
        ("npm test", scripts(test="tsc && npm run unit", unit="jest"), JEST, ""),
        ("npm test", scripts(test="jest", posttest="eslint --env mocha"), JEST, "`eslint --env mocha` is not reached"),
        ("npx jest", {}, JEST.replace("1 skipped, ", ""), "stopped or crashed"),
        ("vitest run", {}, " Test Files  1 failed (3)\n      Tests  1 failed (1)\n", "stopped or crashed"),
        ("npm test", scripts(test="mocha -b"), MOCHA, ""),
        ("npm test", scripts(test="npm run a", a="mocha") | {".mocharc.yml": "bail: true"}, MOCHA, "is set to stop"),
        ("python -m unittest -f", {}, "Ran 2 tests in 0s", "is set to stop"),
        ("go test ./...", {}, GO, ""),
        ("go test ./...", {}, "panic: nil\n" + GO, "stopped or crashed"),
        ("go test ./...", {}, "=== RUN   TestExits\n" + GO, "stopped or crashed"),
        ("cargo test", {}, CARGO + "error: 1 target failed:\n", ""),
        ("cargo test", {}, CARGO + "running 9 tests\nerror: 2 targets failed:\n", "stopped or crashed"),
        ("make test", {"Makefile": "test:\n\tcargo test\n"}, CARGO, "stopped or crashed"),
        ("mvn test", {}, "[INFO] app ..... SKIPPED\n[INFO] BUILD FAILURE", "stopped or crashed"),
        ("./gradlew test", {}, "BUILD FAILED", ""),
        ("./gradlew test", {"build.gradle": "test { failFast = true }"}, "BUILD FAILED", "is set to stop"),
    ],
)
def test_a_run_is_known_to_have_gone_on_or_the_cause_is_named(tmp_path, command, files, output, cause):
    why = call(tmp_path, command, files).why_stopped(output)
    assert cause in why
    assert bool(why) == bool(cause)


@pytest.mark.parametrize(
    "command,files,run",
    [
        ("pytest -xq 2>&1 | tail", {}, "pytest -xq --maxfail=0 2>&1 | tail"),
        ("cargo test -- --nocapture", {}, "cargo test --no-fail-fast -- --nocapture"),
        ("npm test", scripts(test="tsc && jest"), "npm test -- --bail=0 --json --outputFile=R"),
        ("pnpm test", scripts(test="nyc mocha"), "pnpm run test --no-bail --reporter=tap"),
        ("npm test | grep passing", scripts(test="mocha"), "npm test | grep passing"),
        ("npm test", scripts(test="jest && tsc"), "npm test"),
        ("npm test", scripts(test="jest | tee log"), "npm test"),
    ],
)
def test_a_runner_is_told_to_go_on_where_it_can_be(tmp_path, command, files, run):
    assert call(tmp_path, command, files).command == run


def test_a_chain_is_cut_after_each_runner():
    chain = "cd app && ruff check && pytest && npm test && mypy"
    assert one_runner_each(chain) == ["cd app && ruff check && pytest", "cd app && npm test", "cd app && mypy"]
    for whole in ("make && pytest", "pytest && mypy || true", "serve & pytest && curl"):
        assert one_runner_each(whole) == [whole]


def test_jests_report_names_every_test(tmp_path):
    def case(title, status):
        return {"ancestorTitles": ["sum"], "title": title, "status": status, "failureMessages": ["why"]}

    cases = [case("a", "passed"), case("b", "failed"), case("c", "pending")]
    files = [
        {"name": f"{tmp_path}/a.js", "status": "failed", "assertionResults": cases},
        {"name": "/as/mounted/b.js", "status": "failed", "assertionResults": [], "message": "gone"},
    ]
    for name in ("a.js", "b.js"):
        (tmp_path / name).touch()
    (tmp_path / "report.json").write_text(json.dumps({"testResults": files}))
    messages = {}
    tests = dict(reports.from_report(tmp_path / "report.json", tmp_path, messages))
    assert list(tests.values()) == ["passed", "failed", "skipped", "unloaded"]
    assert messages == {"a.js > sum > b": "why", "b.js": "gone"}
