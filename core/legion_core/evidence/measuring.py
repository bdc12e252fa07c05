"""Runs one check in a workspace, and reads what it did."""

import asyncio
import os
import re
import shlex
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from legion_core.evidence import breaking, reports
from legion_core.evidence.results import Batch, Check, Result
from legion_core.evidence.runners import PYTEST, Call, call_of
from legion_core.evidence.running import TAIL, TIMED_OUT, strict, tail
from legion_core.protocol.errors import Refusal
from legion_core.system.capture import SPILL_LIMIT
from legion_core.system.process import Finished

_CANNOT_START = (126, 127)  # a shell's exit codes
_SHELLS_REASON = re.compile(r"[^\s:]{1,80}: (command not found|not found|Permission denied)$", re.M)


async def measure(
    execute: Callable[[str], Awaitable[Finished]],
    check: Check,
    batch: Batch,
    checkout: Path,
    scratch: Path,
    spill_dir: str,
) -> Result:
    """`execute` begins in the checkout's top folder. Commands can write in `scratch`; agents can read `spill_dir`."""
    report = scratch / f"report-{os.urandom(4).hex()}.xml"
    folder = checkout / check.folder
    place = shlex.quote(f"./{check.folder}")
    enter = "" if check.folder == "." else f"mkdir -p {place} && cd {place} || exit\n"
    earlier = await asyncio.to_thread(reports.build_reports, folder)
    as_json = report.with_suffix(".json")
    call = await asyncio.to_thread(call_of, check.command, folder, checkout, as_json, fail_fast=batch.fail_fast)
    script = enter + reports.asking_for_reports(batch, report) + strict(call.command)
    began = time.monotonic()
    try:
        done = await execute(script)
    except Refusal as refusal:
        return Result(None, trouble=f"$ {check.command}\n[failed: {refusal.message}]")
    seconds = time.monotonic() - began
    result = replace(await asyncio.to_thread(_read, done, call, report, folder, earlier), seconds=seconds)
    if batch.terse:
        return replace(result, messages={})
    return await asyncio.to_thread(_with_whole_output, result, done, spill_dir)


def _with_whole_output(result: Result, done: Finished, folder: str) -> Result:
    """Only very long output is in a file already."""
    if result.ok or done.size <= TAIL:
        return result
    if done.spill:
        return replace(result, whole_output=done.spill)
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        descriptor, path = tempfile.mkstemp(".log", "output-", folder)
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(done.output)
        return replace(result, whole_output=path)
    return result


def _read(done: Finished, call: Call, report: Path, folder: Path, earlier: dict[Path, int]) -> Result:
    output = done.output
    if done.spill and done.size <= SPILL_LIMIT:
        with suppress(OSError):
            output = reports.read_file(Path(done.spill)).decode(errors="replace")
    output = output.replace(f"{folder}/", "")  # without mounts, each checkout has a path of its own
    files = [path for path, written in reports.build_reports(folder).items() if earlier.get(path) != written]
    by_pytest = os.path.lexists(report)
    if by_pytest:
        files.append(report)
    if os.path.lexists(report.with_suffix(".json")):
        files.append(report.with_suffix(".json"))
    trouble = _trouble(done)
    tests = []
    messages: dict[str, str] = {}
    try:
        for file in files:
            tests += reports.from_report(file, folder, messages)
    except reports.Damaged as damage:
        trouble = trouble or str(damage)
    # Beside a lone runner's report, such lines are only what the tests printed.
    printed = "" if files and call.is_alone else output
    in_output = reports.from_output(printed, messages, has_report=bool(files))
    unnamed = reports.unnamed_passes(printed, in_output, tests)
    tests += in_output
    if done.code == 0:  # a failure that the command forgives could not have failed it
        tests = [(name, status if status == "passed" else "skipped") for name, status in tests]
    elif any(status == "failed" for _, status in tests) and not reports.deselected(output):
        tests += reports.other_failures(output)
    ran = unnamed or any(status != "skipped" for _, status in tests)
    shown = [line for line in done.output.splitlines() if report.stem not in line]
    return Result(
        code=done.code,
        output=tail("\n".join(shown)),
        tests=reports.numbered(tests),
        messages=messages,
        unnamed=unnamed,
        unnamed_skips=0 if files else reports.unnamed_skips(output),
        deselected=reports.deselected(output) if by_pytest else 0,
        empty=not ran and bool(files or tests or reports.NO_TESTS.search(output)),
        narrowable=by_pytest and call.runner is PYTEST and call.is_alone,
        trouble=trouble,
        stopped=call.why_stopped(output) if done.code else "",
        wall=done.wall,
        met_break=breaking.MESSAGE in output or done.code == breaking.EXIT_CODE,
        marks=breaking.marks_in("\n".join([output, *messages.values()])),
    )


def _trouble(done: Finished) -> str:
    if done.size > SPILL_LIMIT:
        return f"it flooded its output, with {done.size >> 20:,} MB"
    if done.timed_out:
        return TIMED_OUT
    if done.code not in _CANNOT_START:
        return ""
    cause = _SHELLS_REASON.search(done.output)
    return f"it could not start ({cause[0] if cause else f'exit code {done.code}'})"
