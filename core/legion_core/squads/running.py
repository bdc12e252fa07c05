"""Runs verify commands and `worktreeBootstrap` in a folder: in order, with no model, up to the first failure."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node
from legion_core.supervisor.feature import Outcome
from legion_core.system.owner import Owner
from legion_core.system.process import Shell, run_shell

if TYPE_CHECKING:
    from legion_core.git.repository import Commit
    from legion_core.git.worktree import Worktree
    from legion_core.supervisor.supervisor import Supervisor

TAIL = 3000  # characters of a command's output that are kept


class Report(Struct, frozen=True):
    fault: str = ""  # the failing command, with the end of its output
    log: str = ""


def adding(outcome: Outcome, text: str) -> Outcome:
    return replace(outcome, addendum=f"{outcome.addendum}\n{text}".strip())


def failing(outcome: Outcome, reason: str, detail: str = "") -> Outcome:
    return adding(replace(outcome, ok=False, reason=reason), f"{reason}\n{detail}")


async def run_commands(
    supervisor: "Supervisor",
    shell: Shell,
    commands: tuple[str, ...],
    edited: Callable[[], Awaitable[list[str]]] | None = None,
) -> Report:
    seconds = supervisor.config.settings.subagents.legion.verify_command_timeout_ms / 1000
    return await run_in_order(supervisor.owner, seconds, shell, commands, edited)


async def run_in_order(
    owner: Owner,
    seconds: float,
    shell: Shell,
    commands: tuple[str, ...],
    edited: Callable[[], Awaitable[list[str]]] | None = None,
) -> Report:
    """`edited` lists the tracked files that have changed, which fails the command that did it."""
    log: list[str] = []
    owner.start_warden()
    try:
        for command in commands:
            output, fault = await _run_one(command, shell, seconds)
            if not fault and edited and (paths := await edited()):
                fault = f"it changed tracked files: {names(paths)}".encode(errors="replace").decode()
            log.append("\n".join(filter(None, [f"$ {command}", output, f"[failed: {fault}]" if fault else "[passed]"])))
            if fault:
                return Report(log[-1], "\n\n".join(log))
    finally:
        await owner.sweep(shell.tag.partition("/")[2])
    return Report("", "\n\n".join(log))


async def _run_one(command: str, shell: Shell, seconds: float) -> tuple[str, str]:
    try:
        done = await run_shell(command, shell, seconds)
    except Refusal as refusal:
        return "", refusal.message
    output = done.output.strip()
    output = output if len(output) <= TAIL else f"…{output[-TAIL:]}"
    if done.timed_out:
        return output, f"it ran for over {seconds:g} s (verifyCommandTimeoutMs)"
    return output, f"exit code {done.code}" if done.code else ""


async def shell_in(supervisor: "Supervisor", checkout: Path) -> Shell:
    shell = await supervisor.shells.shell(f"verify-{os.urandom(4).hex()}", str(checkout), str(checkout))
    shell.env = shell.env | {"LEGION_PROJECT": supervisor.session.project}
    return shell


async def bootstrap(supervisor: "Supervisor", checkout: "Worktree", commit: "Commit") -> str:
    """Prepares a checkout of `commit`. Returns what went wrong, if anything."""
    if not (command := supervisor.config.settings.subagents.legion.worktree_bootstrap):
        return ""
    report = await run_commands(supervisor, await shell_in(supervisor, checkout.path), (command,))
    await checkout.reset(commit.id, clean=False)  # it may have rewritten a lock file, which is nobody's work
    return report.fault and f"The user's worktreeBootstrap failed.\n{report.fault}"


async def verify_in_place(supervisor: "Supervisor", node: Node) -> Report:
    """A child's launch commands, where it worked and under its own confinement."""
    brief = supervisor.tree.briefs[node.key]
    shell = await supervisor.shells.shell(f"verify-{node.key}", node.cwd, brief.workspace, read_only=brief.read_only)
    return await run_commands(supervisor, shell, brief.verify)
