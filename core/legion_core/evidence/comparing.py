"""Who is to blame when a check fails. A pure rule: it yields each run that it needs, and is sent the results."""

from collections.abc import Generator
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from legion_core.evidence.results import Batch, Check, Finding, Result, beyond
from legion_core.evidence.running import TAIL
from legion_core.evidence.variants import Variant
from legion_core.protocol.describe import plural
from legion_core.protocol.evidence import NAMED, CheckState, function_of, some

T = TypeVar("T")
NO_TEST = "it ran no test"
MOST_EXPLAINED = 3  # failing tests, which share the room that the output would have


class Trial(Struct, frozen=True):
    """A run that a rule asks for."""

    variant: Variant
    batch: Batch
    again: bool = False  # an earlier result will not do
    functions: tuple[str, ...] = ()  # for `broken`: only these
    put_back: tuple[str, ...] = ()  # for `old-tests`: more files and definitions to take from the base
    known: bool = False  # nothing is to be run: the results that are kept will do, or none


Rule = Generator[Trial, tuple[Result, ...], T]


def compare(variant: Variant, batch: Batch, *, retry: bool) -> Rule[tuple[Finding, ...]]:
    """A finding for each check that ran. Unless the batch keeps going, a model's command has no excuse for failing."""
    results = yield Trial(variant, batch)
    findings = []
    for index, result in enumerate(results):
        check = batch.checks[index]
        if result.code is None:
            findings.append(_finding(check, result, "failed", result.trouble))
        elif check.project or batch.keep_going:
            findings.append((yield from _blame(variant, batch.checks[: index + 1], result, retry)))
        elif result.ok and not result.empty:
            findings.append(_finding(check, result, "passed", _tally(result)))
        else:
            findings.append(_finding(check, result, "failed", _fault(result), result.failures))
    return tuple(findings)


def _blame(variant: Variant, checks: tuple[Check, ...], result: Result, retry: bool) -> Rule[Finding]:
    """For the last of `checks`."""
    check = checks[-1]
    if result.ok:
        return judge(check, result, result)
    on_base = (yield Trial("base", Batch(checks)))[-1]
    finding = judge(check, result, on_base)
    if finding.state != "failed" or not retry or result.trouble:
        return finding
    if result.narrowable and finding.new_failures and not result.named("unloaded"):
        names = tuple(dict.fromkeys(function_of(test).rpartition("::")[2] for test in finding.new_failures))
        alone = (yield Trial(variant, Batch(checks, only=names), again=True))[-1]
        if set(alone.failures) & set(finding.new_failures):
            return finding
    # Passing alone is not enough: the change may leave something behind that fails a later test every time.
    second = judge(check, (yield Trial(variant, Batch(checks), again=True))[-1], on_base)
    if second.state != "passed":
        return finding
    flaky = finding.new_failures or (check.command,)
    return replace(second, flaky=flaky, log=f"{second.log}\n[flaky: {some(flaky)} failed at the first try]")


def judge(check: Check, result: Result, on_base: Result) -> Finding:
    if result.ok:
        return _finding(check, result, "passed", NO_TEST if result.empty else _tally(result))
    new = _new_failures(result, on_base)
    regressed = any(map(on_base.passed, new))
    if result.wall and not regressed and (result.failures or not (on_base.ok or on_base.passes)):
        return _finding(check, result, "no-answer", f"it fails on a wall of the workspace. {result.wall}")
    if on_base.ok or regressed:
        return _finding(check, result, "failed", _fault(result, new), new)
    if result.trouble:
        state: CheckState = "failed" if on_base.passes and not on_base.trouble else "no-answer"
        return _finding(check, result, state, result.trouble)
    if not result.failures and (result.passes < on_base.passes or (on_base.passes and on_base.failures)):
        return _finding(check, result, "failed", _fault(result))
    if new and (on_base.tests or result.passes):
        return _finding(check, result, "failed", _fault(result, new), new)
    if not result.failures or not (result.passes or result.stopped):
        finding = _finding(check, result, "fails-on-base", f"{_fault(result)}, and it fails without the change too")
        return replace(finding, fault=_fault(result))
    if result.stopped and not on_base.stopped and result.passes < on_base.passes:
        return _finding(check, result, "failed", f"{_fault(result)}, and it no longer runs to its end")
    if result.stopped:
        why = f"{some(result.failures, NAMED)} already failed, and may hide a new failure: {result.stopped}"
        return _finding(check, result, "fails-on-base" if on_base.stopped else "no-answer", why)
    already = f"{len(result.failures)} already failing"
    return _finding(check, result, "passed", f"{_tally(result)}, {already}")


def _new_failures(result: Result, on_base: Result) -> tuple[str, ...]:
    """One that the base knows by no name may be a failure of the base's under another, as with a random parameter."""
    already = set(on_base.failures)
    new = [test for test in result.failures if test not in already]
    gone = [test for test in already if test not in result.tests]
    unknown = [test for test in new if test not in on_base.tests and not on_base.unnamed]
    renamed = set(unknown).difference(beyond(unknown, gone))
    return tuple(test for test in new if test not in renamed)


def _tally(result: Result) -> str:
    tally = f"{result.passes:,} passed" if result.passes else "exit code 0"
    return f"{tally}, {result.skips:,} skipped" if result.skips else tally


def _fault(result: Result, failures: tuple[str, ...] = ()) -> str:
    if result.trouble:
        return result.trouble
    if failures:
        return f"{plural(len(failures), 'new failure')}: {some(failures)}"
    return NO_TEST if result.empty and not result.failures else f"exit code {result.code}"


def _explained(result: Result, failures: tuple[str, ...]) -> str:
    """The tests' own messages, where the output is cut: its end may be anything, such as a table of timings."""
    if len(result.output) <= TAIL:
        return ""
    tests = [test for test in failures if result.messages.get(test)][:MOST_EXPLAINED]
    return "\n\n".join(_shortened(f"{test}\n{result.messages[test]}", TAIL // len(tests)) for test in tests)


def _shortened(text: str, room: int) -> str:
    """Java gives the error first, and pytest last."""
    return text if len(text) <= room else f"{text[: room // 3]}\n…\n{text[-room * 2 // 3 :]}"


def _finding(check: Check, result: Result, state: CheckState, summary: str, new: tuple[str, ...] = ()) -> Finding:
    already = tuple(test for test in result.failures if test not in new) if state != "no-answer" else ()
    if result.code is None:
        return Finding(check, state, summary.partition("\n")[0], summary, result=result)
    lines = [f"$ {check.command}", _explained(result, new) or result.output]
    if result.whole_output and state != "passed":
        lines.append(f"[the whole output is in {result.whole_output}]")
    lines.append("[passed]" if state == "passed" else f"[failed: {summary}]")
    if already:
        lines.append(f"[these fail without the change too, and blame nobody: {some(already)}]")
    log = "\n".join(filter(None, lines))
    return Finding(check, state, summary, log, new, already, (), result.wall, result.seconds, result)
