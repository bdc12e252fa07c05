"""`legion -p`: the engine in the foreground, with the answer on stdout and progress on stderr."""

import asyncio
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from legion_core.engine.runtime import run
from legion_core.protocol.commands import Command, MergeAgreed, ShowEnding, ShowRoot
from legion_core.protocol.describe_mr import mr_summary
from legion_core.protocol.errors import PAUSED
from legion_core.protocol.events import Event, Logged, Notice
from legion_core.protocol.options import Options
from legion_core.protocol.records import ROOT
from legion_core.servers.follower import Follower
from legion_tui.cli.output import complain, say

if TYPE_CHECKING:
    from legion_core.engine.local import Local

FAILED = 1


class Printer(Follower):
    """What a run with no screen shows. `--mode json` and `legion plan` show other things."""

    again = "legion -c"  # the command that goes on from a pause
    tells_history = True

    def __init__(self, engine: "Local") -> None:
        super().__init__(engine.send)
        self.engine = engine

    async def open(self) -> None:
        self.engine.attach(self.hear)

    def show(self, text: str) -> None:
        """What the command was answered with."""
        say(text)

    def tell(self, events: list[Event]) -> None:
        lines = [line for event in events if (line := self.line_for(event))]
        if lines:
            complain("\n".join(lines))

    def line_for(self, event: Event) -> str | None:
        if isinstance(event, Notice):
            return event.text if event.level == "info" else f"{event.level}: {event.text}"
        if isinstance(event, Logged) and self.tells_history and event.kind not in ("pause", "resume"):
            node = self.view.nodes[event.node]
            if event.status == node.status == "failed" and node.reason:
                return f"[{node.id}] failed: {node.reason}"  # whole, since it ends with the cure
            label = "" if event.kind in ("end", "merge") else f"{event.kind} "  # their lines say it themselves
            is_not_ok = event.kind == "end" and node.status == "settled" and node.ok is False
            words = " ".join((f"settled, not ok: {node.reason}" if is_not_ok else event.line).split())
            return f"[{node.id}] {label}{words if len(words) <= 120 else f'{words[:119]}…'}"
        return None

    async def finish(self, answer: str) -> None:
        """`answer` is the root's last word, if it has had one in this run."""
        say(answer)


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        complain(f"warning: {warning}")


def run_headless(options: Options, command: Command[Any] | None, printer: Callable[["Local"], Printer]) -> int:
    return run(headless(options, command, printer))


async def headless(options: Options, command: Command[Any] | None, make_printer: Callable[["Local"], Printer]) -> int:
    from legion_core.engine.local import open_local, pause_on

    async with open_local(options) as engine:
        printer = make_printer(engine)
        await printer.open()
        warn(engine.warnings)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: None)
        signals = pause_on([signal.SIGINT, signal.SIGTERM], engine.pause)
        work = engine.spawn(_work(engine, printer, command))
        await asyncio.wait([work, engine.spawn(engine.until_ending())], return_when=asyncio.FIRST_COMPLETED)
        if not work.cancel():
            work.result()
        engine.check_ledger()
        code = await _conclude(printer)
        return 128 + signals[0] if signals else code


async def _work(engine: "Local", printer: Printer, command: Command[Any] | None) -> None:
    turns = printer.root.turns
    await engine.start()
    if command and (text := await engine.send(command)):
        printer.show(text)
    await engine.until_quiet()
    for line in await engine.send(MergeAgreed()):
        complain(line)
    await engine.until_quiet()
    root = await engine.send(ShowRoot())
    spoke = root.node.status == "settled" and (root.node.turns > turns or command is None)
    await printer.finish(root.result if spoke else "")


async def _conclude(printer: Printer) -> int:
    """Say what is left for the user to do, and choose the exit code."""
    ending = await printer.send(ShowEnding(printer.again))
    for mr in printer.view.mrs.values():
        if mr.status == "open" and mr.into == ROOT:
            which = f"{mr.id} --session {printer.session.key}"  # a later session may have an agent of the same name
            complain(f"Open merge request {mr_summary(mr)}\n  legion mr show {which}\n  legion mr merge {which}")
            if mr.needs_uncommitted:
                cures = "Commit that work before you merge, or put the change into your files with"
                complain(f"It needs your uncommitted work. {cures}\n  legion mr apply {which}")
    failed = ending.root.status == "failed"
    if failed or ending.paused:
        why = {"cost": f": {ending.spent}", "timeout": " at the time limit"}.get(ending.paused or "", "")
        complain(f"legion: {ending.root.reason}" if failed else f"Paused{why}.")
        if ending.way_on:
            complain(f"To go on: {ending.way_on}")
        return FAILED if failed else PAUSED
    for line in ending.failures:
        complain(line)
    return FAILED if ending.failures else 0
