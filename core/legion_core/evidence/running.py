"""Runs installs, and the verify commands of a child with no worktree: in order, up to the first failure."""

from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from legion_core.evidence.syntax import Edit, edited, parse, walk
from legion_core.protocol.errors import Refusal
from legion_core.supervisor.supervisor import Outcome
from legion_core.system.process import Finished

TAIL = 3000  # characters of a command's output that are kept
TIMED_OUT = "it ran out of time (verifyCommandTimeoutMs)"

Execute = Callable[[str], Awaitable[Finished]]
_PIPEFAIL = "(set -o pipefail) 2>/dev/null && set -o pipefail\n"
# Once the reader has left, the writer may still finish and give its real answer. An endless one ends by SIGPIPE.
_RELAY = b" { cat 2>/dev/null; head -c 16000000 >/dev/null; } |"
_FORGIVE_SIGPIPE = b" || [ $? = 141 ]; } "
_JOINED = ("list", "pipeline", "negated_command")


class Report(Struct, frozen=True):
    fault: str = ""  # the failing command, with the end of its output
    log: str = ""
    command: str = ""  # the one that failed


def adding(outcome: Outcome, text: str) -> Outcome:
    return replace(outcome, addendum=f"{outcome.addendum}\n{text}".strip())


def failing(outcome: Outcome, reason: str, detail: str = "") -> Outcome:
    return adding(replace(outcome, ok=False, reason=reason), f"{reason}\n{detail}")


def tail(output: str) -> str:
    output = output.strip()
    return output if len(output) <= TAIL else f"…{output[-TAIL:]}"


async def run_in_order(execute: Execute, commands: tuple[str, ...], *, pipefail: bool = True) -> Report:
    log: list[str] = []
    for command in commands:
        output, fault = await _run_one(execute, strict(command) if pipefail else command)
        log.append("\n".join(filter(None, [f"$ {command}", output, f"[failed: {fault}]" if fault else "[passed]"])))
        if fault:
            return Report(log[-1], "\n\n".join(log), command)
    return Report("", "\n\n".join(log))


async def _run_one(execute: Execute, command: str) -> tuple[str, str]:
    try:
        done = await execute(command)
    except Refusal as refusal:
        return "", refusal.message
    if done.timed_out:
        return tail(done.output), TIMED_OUT
    return tail(done.output), f"exit code {done.code}" if done.code else ""


def strict(command: str) -> str:
    if "|" not in command.replace("||", ""):
        return command
    source = command.encode(errors="surrogateescape")
    root = parse("bash", source)
    edits: list[Edit] = []
    for pipe in walk(root):
        writer = pipe.prev_named_sibling
        if root.has_error or writer is None or pipe.type not in ("|", "|&"):
            continue
        if pipe.parent is None or pipe.parent.type != "pipeline":
            continue
        # The grammar reads `a && b 2>&1 | c` as if `a` wrote to the pipe too.
        while writer.type in _JOINED or (writer.type == "redirected_statement" and writer.children[0].type in _JOINED):
            writer = writer.named_children[-1 if writer.type in _JOINED else 0]
        edits.append(Edit(writer.start_byte, writer.start_byte, b"{ "))
        edits.append(Edit(pipe.start_byte, pipe.end_byte, _FORGIVE_SIGPIPE + pipe.type.encode() + _RELAY))
    return _PIPEFAIL + edited(source, edits).decode(errors="surrogateescape")
