"""Runs verify commands and installs: in order, with no model, up to the first failure."""

from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.supervisor.feature import Outcome
from legion_core.system.process import Finished

TAIL = 3000  # characters of a command's output that are kept

Execute = Callable[[str], Awaitable[Finished]]


class Report(Struct, frozen=True):
    fault: str = ""  # the failing command, with the end of its output
    log: str = ""


def adding(outcome: Outcome, text: str) -> Outcome:
    return replace(outcome, addendum=f"{outcome.addendum}\n{text}".strip())


def failing(outcome: Outcome, reason: str, detail: str = "") -> Outcome:
    return adding(replace(outcome, ok=False, reason=reason), f"{reason}\n{detail}")


async def run_in_order(
    execute: Execute, commands: tuple[str, ...], edited: Callable[[], Awaitable[list[str]]] | None = None
) -> Report:
    """`edited` lists the tracked files that have changed, which fails the command that did it."""
    log: list[str] = []
    for command in commands:
        output, fault = await _run_one(execute, command)
        if not fault and edited and (paths := await edited()):
            fault = f"it changed tracked files: {names(paths)}".encode(errors="replace").decode()
        log.append("\n".join(filter(None, [f"$ {command}", output, f"[failed: {fault}]" if fault else "[passed]"])))
        if fault:
            return Report(log[-1], "\n\n".join(log))
    return Report("", "\n\n".join(log))


async def _run_one(execute: Execute, command: str) -> tuple[str, str]:
    try:
        done = await execute(command)
    except Refusal as refusal:
        return "", refusal.message
    output = done.output.strip()
    output = output if len(output) <= TAIL else f"…{output[-TAIL:]}"
    if done.timed_out:
        return output, "it ran out of time (verifyCommandTimeoutMs)"
    return output, f"exit code {done.code}" if done.code else ""
