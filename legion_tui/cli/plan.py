"""`legion plan`: its checkpoint, its progress and its report, on the terminal."""

import asyncio
import os
import sys
from argparse import Namespace
from contextlib import suppress
from typing import TYPE_CHECKING

from legion_core.ledger import sessions
from legion_core.protocol.board import TASK_ENDS, ReportPlan, StartPlan, Task
from legion_core.protocol.commands import Answer
from legion_core.protocol.describe import title_of
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.events import Event, Logged, PlanNote, Removed
from legion_core.protocol.records import Question
from legion_tui.cli.headless import Printer, run_headless
from legion_tui.cli.options import options_from, working_directory
from legion_tui.cli.output import complain, say

if TYPE_CHECKING:
    from legion_core.engine.local import Local


def attended() -> bool:
    """In the background, reading the terminal would stop the process."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return sys.stdin.isatty()


async def _ask(question: Question) -> str:
    (say if sys.stdout.isatty() else complain)(f"\n{question.text}\n\n")
    keys = " / ".join(f"[{word[0]}]{word[1:]}" for word in question.choices)
    if question.plan:
        keys += ", or say what to change"
    while True:
        print(f"{question.title} {keys}: ", end="", file=sys.stderr, flush=True)
        if not (line := await _read_line()) or (typed := line.strip().lower()) in ("n", "no", "q"):
            return question.default
        if chosen := [choice for choice in question.choices if typed and choice.startswith(typed)]:
            return chosen[0]
        if question.plan and " " in typed:  # one word is more likely a slip
            return line.strip()


async def _edit(path: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    # As git does it: the variable may hold arguments, and the file's name is never read by the shell.
    process = await asyncio.create_subprocess_exec("/bin/sh", "-c", f'exec {editor} "$1"', "sh", path)
    try:
        if await process.wait():
            complain(f"{editor} ended with code {process.returncode}. Set $EDITOR, or change {path} elsewhere.")
    except asyncio.CancelledError:
        process.terminate()
        raise
    return "done"


async def _read_line() -> str:
    """Without a thread, which would outlive a signal or a `legion stop`."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    terminal = sys.stdin.fileno()
    loop.add_reader(terminal, ready.set)
    try:
        await ready.wait()
        return os.read(terminal, 4096).decode(errors="replace")
    except OSError:  # it has hung up
        return ""
    finally:
        loop.remove_reader(terminal)
        os.set_blocking(terminal, True)  # the loop changes this, and the shell and the editor share it


class PlanPrinter(Printer):
    """Prints a line as each task moves on, and asks the plan's questions on the terminal."""

    again = "legion plan -c"

    def __init__(self, engine: "Local") -> None:
        super().__init__(engine)
        self._seen: dict[str, tuple[str, int]] = {}
        self._asking: dict[int | str, asyncio.Task[None]] = {}

    async def open(self) -> None:
        await super().open()
        self._seen = {key: (task.status, task.rounds) for key, task in self.view.tasks.items()}

    def tell(self, events: list[Event]) -> None:
        super().tell(events)
        for event in events:
            match event:
                case PlanNote(task=None):
                    say(f"{event.text}\n\n")
                case Question():
                    self._asking[event.key] = self.engine.spawn(self._answer(event))
                case Removed(kind="question") if event.key in self._asking:
                    self._asking.pop(event.key).cancel()

    async def _answer(self, question: Question) -> None:
        answer = await (_edit(question.file) if question.file else _ask(question))
        with suppress(Refusal):  # it has just been withdrawn
            await self.send(Answer(question.key, answer))

    def line_for(self, event: Event) -> str | None:
        match event:
            case Task():
                return self._progress(event)
            case PlanNote(task=str(key)):
                return self._line(self.view.tasks[key], "conflicts", f": {event.text}")
            case Logged():
                return None
        return super().line_for(event)

    def _progress(self, task: Task) -> str | None:
        before = self._seen.get(task.key)
        self._seen[task.key] = (task.status, task.rounds)
        if task.status == "pending" or before == self._seen[task.key] or not task.plan:
            return None
        what = {"in_progress": "sent back" if task.reason else "started", "in_review": "in review"}.get(task.status)
        where = f" (on the cluster: {task.why_there})" if task.where == "cluster" and what == "started" else ""
        why = f": {title_of(task.reason)[:120]}" if task.reason else ""
        return self._line(task, what or task.status, where + why)

    def _line(self, task: Task, what: str, more: str) -> str:
        mine = [self._seen.get(other.key, ("", 0))[0] for other in self.view.tasks.values() if other.plan == task.plan]
        count = f"[{sum(status in TASK_ENDS for status in mine):>{len(str(len(mine)))}}/{len(mine)}]"
        return f"{count} {task.key} {what:<10}  {task.title[:60]}{more}"

    async def finish(self, answer: str) -> None:
        if report := await self.send(ReportPlan()):
            say(f"\n{report}")


def plan(arguments: Namespace) -> int:
    goal = " ".join(arguments.goal).strip()
    options = options_from(arguments, interactive=False)
    if not goal and not options.session:
        raise BadSetup('Give a goal, as in `legion plan "Add CSV export"`, or a file of tasks; or -c to go on.')
    if not goal and not arguments.resume:
        options.session = _latest_with_plan()
    order = StartPlan(goal, arguments.yes, arguments.max_workers, tuple(arguments.verify), arguments.no_review)

    options.for_plan = True
    options.answers = "plans" if attended() else "none"
    return run_headless(options, order, PlanPrinter)


def _latest_with_plan() -> str:
    for folder in sessions.folders(working_directory()):
        if any(node.role == "plan" and not node.model for node in folder.view().nodes.values()):
            return folder.id
    raise BadSetup("This project has no plan to go on with. Give a goal, or a file of tasks.")
