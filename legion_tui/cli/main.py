"""The `legion` command."""

import gc
import os
import signal
import sys

from legion_tui import __version__
from legion_tui.cli import output
from legion_tui.cli.grammar import Run, parse


def main() -> int:
    if "_ARGCOMPLETE" in os.environ:
        from legion_tui.cli.completion import complete

        complete()
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it is closed, and a socket would take its number
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        # Bytes that are not UTF-8 cannot be stored or sent, so they are replaced at the door.
        code = _run([os.fsencode(word).decode(errors="replace") for word in sys.argv[1:]])
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except SystemExit as stop:  # the parser has printed its help, or a mistake
        code = int(stop.code or 0)
    gc.freeze()  # or the interpreter would collect, as it exits, what is about to go anyway
    output.put(b"")
    if not output.lost:
        return code
    if isinstance(output.lost[0], BrokenPipeError):  # as after `legion log | head`
        return code or 128 + signal.SIGPIPE
    output.complain(f"legion: The output could not be written: {output.lost[0].strerror}.")
    return code or 1


def _run(words: list[str]) -> int:
    name, arguments = parse(words)
    if name is None and arguments.version:
        output.say(f"legion {__version__}")
        return 0

    from legion_core.protocol.errors import Refusal

    try:
        return _function_for(name)(arguments) or 0
    except Refusal as refusal:
        output.complain(f"legion: {refusal.message}")
        return refusal.exit_code
    except OSError as error:
        output.complain(f"legion: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
        return 1


def _function_for(name: str | None) -> Run:
    """Only the module that is asked for is imported."""
    match name:
        case "demo":
            from legion_tui.cli import demo

            return demo.demo
        case "inbox":
            from legion_tui.cli import inbox

            return inbox.show_inbox
        case "sessions" | "status" | "log" | "path" | "stats" | "tasks":
            from legion_tui.cli import show

            return show.RUN[name]
        case "stop" | "pause" | "diff" | "undo" | "redo" | "mr" | "try" | "check" | "gc":
            from legion_tui.cli import act

            return act.RUN[name]
        case "plan":
            from legion_tui.cli import plan

            return plan.plan
        case "agents" | "models" | "doctor":
            from legion_tui.cli import check

            return check.RUN[name]
        case "login" | "logout":
            from legion_tui.cli import login

            return login.RUN[name]
        case "schema":
            from legion_tui.cli import schema

            return schema.schema
        case "export":
            from legion_tui.cli import export

            return export.export
        case "completion":
            from legion_tui.cli import completion

            return completion.completion
    from legion_tui.cli import start

    return start.RUN[name] if name else start.start
