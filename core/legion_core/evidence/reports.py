"""Results for each test, from a runner's JUnit report or from what it prints."""

import json
import os
import re
import shlex
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from legion_core.evidence.results import Batch, Status

LARGEST = 64 << 20  # bytes of a report
LONGEST_NAME = 300
MOST_MESSAGES = 100
LONGEST_MESSAGE = 200  # lines
MOST_NAMES = 200  # to narrow a run to

Named = tuple[str, Status]
Case = tuple[str, Status, str]  # with what it said

_XML_FOLDERS = ("target/surefire-reports", "target/failsafe-reports", "build/test-results/*")
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("ok", "PASS", "passed"), "passed"),
    **dict.fromkeys(("not ok", "FAIL", "FAILED", "ERROR", "failed"), "failed"),
    **dict.fromkeys(("SKIP", "ignored"), "skipped"),
}
_CARGO = re.compile(r"^test (.+?)(?: \(line \d+\))?(?: - [a-z ]+)? \.\.\. (ok|FAILED|ignored)", re.M)
_GO = re.compile(r"^\s*--- (PASS|FAIL|SKIP): (\S+) \(|^(ok|FAIL) *\t(\S+)( \[\w+ failed\])?", re.M)
_TAP = re.compile(
    r"^( *)(ok|not ok) \d+ (?:- )?(.*?)(?: # (?:time=.*|((?i:skip|todo)).*))?$((?:\n\1  (?! *(?:not )?ok ).*)*)", re.M
)
_UNITTEST = re.compile(r"^(\w+) \(([\w.]+)\)(?:\n.*?)?? \.\.\. (skipped|expected failure)?", re.M)
_UNITTEST_FAILURE = re.compile(r"^(?:FAIL|ERROR): ([\w.]+) \(([\w.]+)\)(.*)", re.M)
# Where they cannot be asked for a report, these runners name only the tests that fail, and count the rest.
# pnpm puts a package's name before each line.
_JEST = re.compile(r"(?:^|: )(?:FAIL +(?:\S+ )??(\S+\.\w+)(?: \(.*\))?$|  ● (?!Console$)(.+))", re.M)
_MOCHA = re.compile(r"^  \d+\) ((?:.+\n {7,})*.+):$", re.M)
_FAILURES = (
    re.compile(r" FAIL  (\S.*? > .+|\S+(?= \[ ))"),  # Vitest
    re.compile(r"^ *✖ (.+) \([\d.]+ms\)$", re.M),  # node --test
)
_PASS_COUNTS = re.compile(r"\bTests:? +(?:.*?[|,] )?(\d+) passed|^  (\d+) passing \(|^ℹ pass (\d+)$", re.M)
_SKIP_COUNTS = re.compile(r"\bTests:? +(?:.*?[|,] )?(\d+) skipped|^  (\d+) pending$|^ℹ skipped (\d+)$", re.M)
_UNITTEST_SKIPS = re.compile(r"^(?:OK|FAILED) \(.*skipped=(\d+)", re.M)
NO_TESTS = re.compile(
    r"^Ran 0 tests|^running 0 tests|\[no test files\]|\[no tests to run\]|^[#ℹ] tests 0$|^  0 passing|^1\.\.0\b"
    r"|No tests? (files )?found|No tests to run|:test NO-SOURCE",
    re.M,
)
_DESELECTED = re.compile(r"\b(\d+) deselected\b.* in [\d.]+s\b")
_PYTEST_PASSES = re.compile(r"^(?:=+ )?(?:\d+ \w+, )*(\d+) passed\b.* in [\d.]+s\b", re.M)
COVERAGE = "the required coverage"
# What fails a run and belongs to no test, so that an old failure would cover for it.
_OTHER_FAILURES = {
    COVERAGE: re.compile(
        r"test coverage of .* not reached|overage (failure|.*\bthreshold)|incomplete \w+ coverage"
        r"|\|-+\n# \{ total: \d+, pass: \d+(, (skip|todo): \d+)* \}"  # tap only shows its table
    ),
    "errors outside the tests": re.compile(r"Vitest caught \d+ unhandled error"),
}
_JEST_UNLOADED = "Test suite failed to run"
_WHOLE_FILE = re.compile(rf"\S+\.[cm]?[jt]sx?|{_JEST_UNLOADED}")


class Damaged(Exception):
    """A report that cannot be read."""


def asking_for_reports(batch: Batch, report: Path) -> str:
    """Shell lines that reach a runner wherever it is called from. One failure must not hide the tests after it."""
    pytest = [f"--junitxml={report}", "--continue-on-collection-errors", f"--maxfail={int(batch.fail_fast)}"]
    if batch.terse:
        pytest.append("--tb=native")
    if 0 < len(batch.only) <= MOST_NAMES and all(re.fullmatch(r"[\w.-]+", name) for name in batch.only):
        pytest += ["-k", " or ".join(batch.only)]
    return (
        f'export PYTEST_ADDOPTS="${{PYTEST_ADDOPTS-}} "{shlex.quote(shlex.join(pytest))}\n'
        '[ ! -e go.mod ] || export GOFLAGS="$(go env GOFLAGS 2>/dev/null) -v -failfast=false"\n'
    )


def read_file(path: Path) -> bytes:
    """One that a check wrote, and so may have made a link, a pipe or endless."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST:
            raise OSError("it is not a file of a readable size")
        return file.read(LARGEST)


def build_reports(folder: Path) -> dict[Path, int]:
    """Maven's and Gradle's, each with the time when it was written."""
    if not any(folder.glob("pom.xml")) and not any(folder.glob("*.gradle*")):
        return {}
    patterns = [f"{module}{place}/TEST-*.xml" for module in ("", "*/", "*/*/") for place in _XML_FOLDERS]
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return {path: path.lstat().st_mtime_ns for path in paths if path.resolve().is_relative_to(folder.resolve())}


def from_report(report: Path, folder: Path, messages: dict[str, str]) -> list[Named]:
    """What the failing tests said is added to `messages`."""
    read = _jest_report if report.suffix == ".json" else _junit_report
    try:
        return _noting(read(read_file(report), folder), messages)
    except (OSError, SyntaxError, ValueError, LookupError, TypeError) as error:
        raise Damaged(f"it wrote a damaged report, {report.name}: {error}") from None


def _noting(cases: Iterable[Case], messages: dict[str, str]) -> list[Named]:
    tests = []
    for name, status, said in cases:
        tests.append((name, status))
        if said and status in ("failed", "unloaded") and len(messages) < MOST_MESSAGES:
            messages[name] = _ends_of(said)
    return tests


def _junit_report(text: bytes, folder: Path) -> Iterator[Case]:
    """A test is given once for each failure, as of its subtests, or an old one would cover for the rest."""
    from junitparser import JUnitXml, JUnitXmlError, Skipped

    try:
        cases = [case for suite in JUnitXml.fromstring(text) for case in suite if case.name]
    except JUnitXmlError as error:
        raise ValueError(error) from None
    for case in cases:
        name = f"{_place(case.classname, folder)}::{case.name}" if case.classname else _place(case.name or "", folder)
        faults = [entry.text or entry.message or "" for entry in case.result if not isinstance(entry, Skipped)]
        for fault in faults:
            yield name, "failed" if case.classname else "unloaded", fault.replace(f"{folder}/", "")
        if not faults:
            yield name, "skipped" if case.result else "passed", ""


def _jest_report(text: bytes, folder: Path) -> Iterator[Case]:
    """Vitest writes the same."""
    for file in json.loads(text)["testResults"]:
        path = _inside(file["name"], folder)
        cases = file["assertionResults"]
        for case in cases:
            name = " > ".join(filter(None, [path, *case["ancestorTitles"], case["title"]]))
            said = "\n".join(case["failureMessages"] or [])
            yield name, _STATUSES.get(case["status"], "skipped"), said.replace(f"{folder}/", "")
        if file["status"] == "failed" and all(case["status"] != "failed" for case in cases):
            yield path, "unloaded", file["message"].replace(f"{folder}/", "")


def _inside(path: str, folder: Path) -> str:
    """A check may see `folder` under another path, as the user's own."""
    parts = Path(path).parts
    ends = ("/".join(parts[start:]) for start in range(1, len(parts)))
    return next((end for end in ends if os.path.isfile(folder / end)), path)


def _ends_of(text: str) -> str:
    """Cut between lines, since a part of a secret would not be masked."""
    lines = text.strip().splitlines()
    if len(lines) > LONGEST_MESSAGE:
        lines[LONGEST_MESSAGE // 2 : -LONGEST_MESSAGE // 2] = ["…"]
    return "\n".join(lines)


def _place(dotted: str, folder: Path) -> str:
    """`tests.test_shop.TestPrice` as pytest takes it: `tests/test_shop.py::TestPrice`."""
    parts = dotted.split(".")
    for length in range(len(parts), 0, -1):
        file = "/".join(parts[:length]) + ".py"
        if os.path.isfile(folder / file):
            return "::".join([file, *parts[length:]])
    return dotted


def from_output(output: str, messages: dict[str, str], *, has_report: bool = False) -> list[Named]:
    tests = [(name, _STATUSES[word]) for name, word in _CARGO.findall(output)]
    tests += _go(output)
    tests += _unittest(output)
    tests += _noting(_tap(output), messages)
    if not tests and not has_report:
        repeated = [*_jest(output), *(name for pattern in _FAILURES for name in pattern.findall(output))]
        failures = [*dict.fromkeys(repeated), *_MOCHA.findall(output)]  # only Mocha lists each just once
        tests += [_javascript(" ".join(name.split()), "failed") for name in failures]
    return tests


def _tap(output: str) -> Iterator[Case]:
    for _, word, name, excuse, said in _TAP.findall(output):
        yield *_javascript(name, "skipped" if excuse else _STATUSES[word]), said


def other_failures(output: str) -> list[Named]:
    return [(name, "unloaded") for name, pattern in _OTHER_FAILURES.items() if pattern.search(output)]


def _jest(output: str) -> Iterator[str]:
    """With its file, or a test that already fails would cover for its namesake in another."""
    file = ""
    for heading, name in _JEST.findall(output):
        if heading:
            file = heading
        elif not file:
            yield name
        else:
            yield file if name == _JEST_UNLOADED else f"{file} > {name.replace(' › ', ' > ')}"


def _javascript(name: str, status: Status) -> Named:
    return name, "unloaded" if status == "failed" and _WHOLE_FILE.fullmatch(name) else status


def _go(output: str) -> Iterator[Named]:
    """A package is named after its tests."""
    waiting: list[Named] = []
    for word, name, verdict, package, unbuilt in _GO.findall(output):
        if name:
            waiting.append((name, _STATUSES[word]))
            continue
        yield from ((f"{_package_name(package)}::{test}", status) for test, status in waiting)
        if unbuilt or (verdict == "FAIL" and all(status != "failed" for _, status in waiting)):
            yield package, "unloaded"
        waiting = []


def _package_name(path: str) -> str:
    return re.sub(r"/v\d+$", "", path).rpartition("/")[2]


def _unittest(output: str) -> Iterable[Named]:
    def full(name: str, place: str) -> str:
        return f"{place.removesuffix('.' + name)}::{name}"

    tests: dict[str, Status] = {}
    for name, place, excuse in _UNITTEST.findall(output):
        tests[full(name, place)] = "skipped" if excuse else "passed"
    for name, place, subtest in _UNITTEST_FAILURE.findall(output):
        tests[full(name, place)] = "unloaded" if "_FailedTest" in place else "failed"
        if subtest:
            tests[f"{full(name, place)}[{subtest.strip()}]"] = "failed"
    return tests.items()


def unnamed_passes(output: str, tests: list[Named], reported: Sequence[Named] = ()) -> int:
    """How many more tests passed than are named: `tests` in the output, or in a report, which is of one run only."""
    count = sum(int("".join(numbers)) for numbers in _PASS_COUNTS.findall(output))
    count += sum(map(int, _PYTEST_PASSES.findall(output)))
    count = max(count - sum(status == "passed" for _, status in reported), 0)
    if not _UNITTEST.search(output):
        ran = sum(map(int, re.findall(r"^Ran (\d+) tests? in ", output, re.M)))
        skipped = sum(map(int, _UNITTEST_SKIPS.findall(output)))
        count += max(ran - skipped - len(tests), 0)
    return count


def unnamed_skips(output: str) -> int:
    count = sum(int("".join(numbers)) for numbers in _SKIP_COUNTS.findall(output))
    if not _UNITTEST.search(output):
        count += sum(map(int, _UNITTEST_SKIPS.findall(output)))
    return count


def deselected(output: str) -> int:
    """By pytest's last summary."""
    counts = _DESELECTED.findall(output[-2000:])
    return int(counts[-1]) if counts else 0


def is_within(test: str, unloaded: str) -> bool:
    """Whether it is one of a pytest file, a unittest module or a Go package that could not be loaded."""
    place = unloaded.rpartition("::")[2]
    if not place.endswith(".py"):
        place = _package_name(place)
    return test.startswith((f"{place}::", f"{place}."))


def numbered(tests: list[Named]) -> dict[str, Status]:
    """Tests that share a name are told apart, or one that already fails would cover for another."""
    seen: Counter[str] = Counter()
    unique = {}
    for name, status in tests:
        name = name.replace("\0", "")[:LONGEST_NAME]
        seen[name] += 1
        unique[name if seen[name] == 1 else f"{name} [{seen[name]}]"] = status
    return unique
