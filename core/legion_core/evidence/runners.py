"""The test runners that Legion knows: how each is made to go on after a failure, and how to tell that it did.

An old failure blames nobody only in a run that went on to its end, since a new one may lie behind it.
"""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from legion_core.evidence.steps import Step, steps_of
from legion_core.evidence.syntax import Edit, edited, parse, text_of, walk
from legion_core.protocol.describe import title_of
from legion_core.workspace.dependencies.project_files import matching, read_text, real

_MEND = "Mend or skip the failing tests"
_SPLIT = f"{_MEND}, or give subagents.legion.verify each step as a command of its own"
_MAY_TEST = re.compile(r"(\S+ )?\S*(test|tox|nox)")
_LAUNCHER = (
    r"(\S*(python|coverage|node)\S*|\$\S+|uvx?|poetry|pdm|pipenv|hatch|pixi|conda|npx|pnpm|yarn|bunx|nyc|c8"
    r"|(cross-)?env|dotenv|timeout|time|exec|xvfb-run) (\S+ )*"
)
_NOT_A_RUN = re.compile(r"\b(install|add|eslint|standard|tsc)\b|&&|;")
_SETS_UP = re.compile(r"(cd|pushd|popd|export|source|\.|set|unset|eval|ulimit|umask|nvm|\w+ activate)( |$)|\w+=\S*$")


def _has(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.M).search


def _unpaired(begun: str, ended: str) -> Callable[[str], object]:
    return lambda output: len(re.findall(begun, output, re.M)) > len(re.findall(ended, output, re.M))


def _short_of_total(output: str) -> bool:
    """By Jest's `1 failed, 1 of 3 total`, or Vitest's `1 failed | 2 passed (5)`."""
    lines = re.findall(r"(?:Test Suites:|Test Files|  Tests) +(\d.*?)(?:(?:\d+ of )?(\d+) total|\((\d+)\))", output)
    return any(sum(map(int, re.findall(r"\d+", parts))) < int(jest or vitest) for parts, jest, vitest in lines)


class Runner(NamedTuple):
    """Every text but the flags is a pattern."""

    call: str
    ended: str  # what it prints after a whole run with failures
    gave_up: Callable[[str], object] = _has("(?!)")  # by its output
    flags: tuple[tuple[str, str], ...] = ()  # each is added to a call that matches
    stops: str = "(?!)"  # in a call or its settings, where the output would not tell
    goes_on: str = "(?!)"  # in a call, whatever else it says
    settings: tuple[str, ...] = ()


_NO_REPORT = r"^(?!.*(--json|--outputFile| bench))"
PYTEST = Runner(
    r"(?i:py\.?test)",
    r"\d+ (failed|errors?)\b.* in [\d.]+s|short test summary info",
    _has(r"^!+ .*(stopping after|Interrupt|Exit).* !+$|^INTERNALERROR|maximum crashed workers"),
    flags=((r" -[a-z]*x| --maxfail| --exitfirst", "--maxfail={bail}"),),
)
RUNNERS = (
    PYTEST,
    Runner(r"unittest|manage\.py test", r"^Ran \d+ tests? in ", stops=r" -[a-z]*f\b| --failfast"),
    Runner(
        r"jest|react-scripts test",
        r"Tests: .* total",
        _short_of_total,
        flags=(("", "--bail={bail}"), (_NO_REPORT, "--json --outputFile={report}")),
    ),
    Runner(
        r"vitest",
        r"  Tests  ",
        _short_of_total,
        flags=(
            (r"^(?!.*--bail)", "--bail={bail}"),
            (_NO_REPORT, "--reporter=default --reporter=json --outputFile.json={report}"),
        ),
    ),
    Runner(
        r"_?mocha",
        r"^  \d+ passing|^1\.\.\d+$",
        flags=(("", "--no-bail --reporter=tap"),),
        stops=r" -b\b|\bbail\b",
        goes_on="--no-bail",
        settings=(".mocharc*", "package.json", "test/mocha.opts", "Makefile"),
    ),
    Runner(
        r"node (\S+ )*--test|tape?|bats",
        r"^[#ℹ] (tests|\{ total:) \d+|^1\.\.\d+$",
        _has(r"^ *Bail out!|^(✖|not ok \d+ -) \S+\.[cm]?[jt]s \(|^  (exitCode: [1-9]|signal: SIG)"),
    ),
    Runner(
        r"cargo (\+\S+ )?test",
        r"^error: \d+ targets? failed",
        _unpaired(r"^running \d+ tests?$", r"^test result: "),
        flags=((r"^(?!.*--no-fail-fast)", "--no-fail-fast"),),
    ),
    Runner(
        r"(?i:go\)?) test",
        r"^FAIL\t",
        lambda output: _has("^panic: ")(output) or _unpaired(r"^=== RUN ", r"--- (PASS|FAIL|SKIP): ")(output),
        flags=((r"-failfast", "-failfast=false"),),
        stops=r"-failfast",
        goes_on="-failfast=false",
        settings=("Makefile",),
    ),
    Runner(
        r"mvnw? (\S+ )*test",  # a later phase would not be reached
        r"BUILD FAILURE|There are test failures",
        _has(r"\. SKIPPED$|forked VM terminated"),
        flags=((r"^(?!.* (--fail-|-f[afn]))", "--fail-at-end"),),
        stops=r"skipAfterFailureCount",
        settings=("pom.xml", "*/pom.xml"),
    ),
    Runner(
        r"gradlew?",
        r"BUILD FAILED",
        _has(r"finished with non-zero exit value"),
        flags=((r"^(?!.*--continue)", "--continue"),),
        stops=r"\A(?!.*--continue)|--fail-fast|failFast *[=(] *true",
        settings=("*.gradle*", "*/*.gradle*"),
    ),
)


def runner_of(step: str) -> Runner | None:
    if _NOT_A_RUN.search(step):
        return None
    start = rf"({_LAUNCHER})?(\S*[/(])?"
    return next((runner for runner in RUNNERS if re.match(rf"{start}({runner.call})(\.js|\)|\")?( |$)", step)), None)


class Call(NamedTuple):
    """A check, as it is to be run."""

    command: str
    runner: Runner | None = None  # of its last step
    is_alone: bool = False  # no other step may run tests
    stops: str = ""  # why a failure would end it early, as far as can be told beforehand

    def why_stopped(self, output: str) -> str:
        """For a run that failed: what says that it may not have gone on to its end, and the cure."""
        if self.stops or not self.runner:
            return self.stops
        if self.runner.gave_up(output) or not re.search(self.runner.ended, output, re.M):
            return f"the runner stopped or crashed before its last test. {_MEND}, or have it go on after a failure"
        return ""


def call_of(command: str, folder: Path, top: Path, report: Path, *, fail_fast: bool = False) -> Call:
    """Jest and Vitest are asked to write `report`."""
    *earlier, last = steps_of(command, real(folder), real(top)) or [Step(command, folder)]
    others = [runner_of(step.text) for step in earlier]
    shown = f"`{title_of(last.text)}`"
    if not (runner := runner_of(last.text)):
        if any(others):
            return Call(command, stops=f"{shown} is not reached after a failure. {_SPLIT}")
        return Call(command, stops=f"Legion cannot tell whether {shown} goes on after a failure. {_SPLIT}")
    command, arguments = _with_flags(command, last, runner, report, fail_fast)
    if fail_fast:
        command = command.replace(" --no-fail-fast", "")
    may_test = [step for step, other in zip(earlier, others, strict=True) if not other and _MAY_TEST.match(step.text)]
    if last.repeats or runner in others or may_test:
        return Call(command, runner, stops=f"{shown} may not be reached after a failure. {_SPLIT}")
    settings = "\n".join([arguments, *map(read_text, matching(last.folder, *runner.settings))])
    if re.search(runner.stops, settings) and not re.search(runner.goes_on, arguments):
        return Call(command, runner, not any(others), f"{shown} is set to stop at a failure. {_MEND}, or unset that")
    return Call(command, runner, not any(others))


def _with_flags(command: str, step: Step, runner: Runner, report: Path, fail_fast: bool) -> tuple[str, str]:
    """The command and its last step, with the runner's flags if they can be passed."""
    wanted = [flag for when, flag in runner.flags if re.search(when, step.text)]
    if not step.opening or not wanted:
        return command, step.text
    end, lead = step.opening
    flags = " ".join([lead, *wanted]).format(report=shlex.quote(str(report)), bail=int(fail_fast))
    source = command.encode(errors="surrogateescape")
    if " -- " in step.text:  # what follows that is not for the runner
        end = source.rfind(b" -- ", 0, end)
        if lead or end < 0:
            return command, step.text
    command = edited(source, [Edit(end, end, flags.encode())]).decode(errors="surrogateescape")
    # Before version 10, `pnpm test` took them for its own.
    return re.sub(r"\bpnpm test(?= )", "pnpm run test", command), step.text + flags


def one_runner_each(command: str) -> list[str]:
    """`cd app && pytest && mypy` as two commands, so that an old failure in the first does not hide the second."""
    if "&&" not in command:
        return [command]
    root = parse("bash", command.encode(errors="surrogateescape"))
    parts = [node for node in walk(root, lambda node: node.type == "list") if node.type != "list"]
    if root.has_error or any(joint.type != "&&" for joint in parts[1::2]):
        return [command]
    commands = []
    steps: list[str] = []
    for part in parts[::2]:
        steps.append(text_of(part))
        is_suite = runner_of(steps[-1]) or re.match(r"(npm|pnpm|yarn|make)( run)? test\b", steps[-1])
        if is_suite and part.type == "command" and part != parts[-1]:
            commands.append(" && ".join(steps))
            steps = list(filter(_SETS_UP.match, steps))
    return [*commands, " && ".join(steps)] if commands else [command]
