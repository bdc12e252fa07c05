"""`legion inbox`: all that waits, each with the command that deals with it."""

import os
import shlex
import sys
import textwrap
import time
from argparse import Namespace

from legion_core.config.paths import project_root
from legion_core.ledger.inbox import Summary, dismiss, inbox, summarise, total
from legion_core.protocol.describe import dollars, duration, plural
from legion_core.protocol.waiting import Waiting
from legion_tui.cli.options import folder_named, working_directory
from legion_tui.cli.output import say, say_json


def show_inbox(arguments: Namespace) -> None:
    if arguments.dismiss:
        return _dismiss(arguments.dismiss)
    cwd = working_directory()
    found = inbox(cwd, arguments.all)
    if arguments.json:
        return say_json(found)
    if not found:
        return say("Nothing waits for you." if arguments.all else "Nothing waits in this project. --all looks in all.")
    here = str(project_root(cwd))
    blocks = [_block(summary, here) for summary in reversed(found)]  # the latest ends up beside the prompt
    last = f"In {plural(len(found), 'session')}: {total(found)}"
    if any(one.is_published for summary in found if not summary.live for one in summary.waiting):
        last += "\n`legion mr sync` reads what has happened to the pull requests since."
    return say("\n\n".join([*blocks, last]))


def _dismiss(session: str) -> None:
    folder = folder_named(session)
    if summary := summarise(folder):
        dismiss(folder.id, summary.waiting)
    say(f"Of session {folder.id}, the inbox now shows only what needs a decision.")


def _block(summary: Summary, here: str) -> str:
    age = "live" if summary.live else f"{duration(time.time() - summary.updated)} ago"
    lines = [f"{summary.id} · {age} · {dollars(summary.cost)} · {_one_line(summary.title)[:70]}"]
    if summary.project not in ("", here):
        lines.append(f"  cd {shlex.quote(summary.project)}")
    for one in summary.waiting:
        title = f"{one.short_name}: {one.title}" if one.name else one.title
        lines.append(f"  {one.label:<9}{_one_line(title)}")
        lines += [f"{'':11}{text}" for text in (*_wrapped(_one_line(one.detail)), _command(summary, one)) if text]
    return "\n".join(lines)


def _wrapped(text: str) -> list[str]:
    """For a terminal, which would break it within a word."""
    if not sys.stdout.isatty():
        return [text]
    room = max(40, os.get_terminal_size().columns - 11)
    return textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _command(summary: Summary, one: Waiting) -> str:
    match one.kind:
        case "mr":
            return f"legion mr show {one.short_name} --session {summary.id}"
        case "failure":
            return f"legion attach {summary.id} --agent {one.short_name}"
        case "paused":
            return f"legion -r {summary.id}"
        case "damaged":
            return f"legion inbox --dismiss {summary.id}"
    return f"legion attach {summary.id}"
