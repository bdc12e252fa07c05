"""`legion demo`: a scripted model drives the real engine, in the app or with no screen."""

import subprocess
from argparse import Namespace
from pathlib import Path

from legion_core.demo import story, tally
from legion_core.demo.root import GOAL
from legion_core.demo.stage import staged
from legion_core.protocol.commands import Prompt
from legion_core.protocol.describe_mr import grade_text
from legion_core.protocol.events import Event, Logged, MessageEnd, Notice
from legion_core.protocol.fold import View
from legion_core.protocol.options import Options
from legion_tui.cli.output import at_terminal, complain, say

BANNER = "Demo: the model is scripted. Everything else is real."
FAREWELL = "That was the demo, and its scratch folder is gone.\nRun `legion` in your own repository to start."


def demo(arguments: Namespace) -> int:
    watched = not arguments.headless and at_terminal()
    with staged(paced=watched) as project:
        if not watched:
            return _headless(project)
        from legion_tui.cli.start import open_app

        # With `keep` off, the app offers no way back to a session that is about to be removed.
        code = open_app(Options(cwd=str(project), interactive=True, keep=False, banner=BANNER), GOAL)
    say(FAREWELL)
    return code


def _headless(project: Path) -> int:
    from legion_tui.cli.headless import Printer, run_headless

    class Narrator(Printer):
        def tell(self, events: list[Event]) -> None:
            say("\n".join(line for event in events if (line := _account(self.view, event))))

        async def finish(self, answer: str) -> None:
            """The root's last words are about the app's keys."""

    say(f"{BANNER}\n\nGoal: {GOAL}\n")
    if code := run_headless(Options(cwd=str(project), merge=True, banner=BANNER), Prompt(GOAL), Narrator):
        return code
    for command in ("git log --oneline", f"python -m tally {tally.TRY_IT}", story.TESTS):
        done = subprocess.run(command.split(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        say(f"\n$ {command}\n{done.stdout}")
        if done.returncode:
            complain(f"legion: the demo failed, at `{command}`.")
            return 1
    say("\nThe work is merged, and its tests pass. Run `legion demo` in a terminal to watch it happen.")
    return 0


def _account(view: View, event: Event) -> str | None:
    """A line for each turn in the story."""
    if isinstance(event, Notice):
        return event.text
    if not isinstance(event, Logged | MessageEnd):
        return None
    node = view.nodes[event.node]
    text = None
    match event:
        case Logged(kind="launch") if node.role in ("centurion", "worker"):
            text = f"starts, as a {node.role}"
        case Logged(kind="mail", other=int(reader)):
            text = f"mails {view.nodes[reader].name}: {event.text}"
        case Logged(kind="end") if node.role == "reviewer":
            text = f"{'approves' if node.ok else 'asks for rework'}: {node.reason}"
        case Logged(kind="phase", status="done"):
            text = "verification passed"
        case Logged(kind="phase") if event.text:
            text = f"back to {event.line}"
        case Logged(kind="mr", status="asked for a test"):
            text = f"is {event.line}"
        case Logged(kind="mr", status="open"):
            text = f"MR {event.line}\n{'':<27}  {grade_text(view.mrs[event.node])}"
        case Logged(kind="mr" | "merge"):
            text = f"MR {event.line}"
    return text and f"{node.id.removeprefix('root.'):<27}{text}"
