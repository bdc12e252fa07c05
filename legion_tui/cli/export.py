"""An agent's transcript as a file: a Pi session, or a web page."""

import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from html import escape
from pathlib import Path
from shlex import quote

from legion_core.ledger.reader import reading
from legion_core.protocol import messages as m
from legion_core.protocol.describe import call_title, find_node, plural
from legion_core.protocol.errors import Refusal
from legion_core.protocol.pi_messages import session_file
from legion_core.protocol.records import Node, Session
from legion_core.supervisor.records import Brief
from legion_tui.cli.options import folder_named
from legion_tui.cli.output import complain, put, say

_HEAD = """\
<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.3em }
h2 { font-size: .8em; margin: 0; opacity: .7 }
section { border-left: 3px solid #8884; margin: 1em 0; padding: .2em 1em }
section.user { border-color: #48f; background: #48f1 }
section.failed { border-color: #e44 }
p, pre { white-space: pre-wrap; overflow-wrap: anywhere; margin: .4em 0 }
summary { cursor: pointer; font-family: monospace; opacity: .8 }
img { max-width: 100% }
</style>
"""


def export(arguments: Namespace) -> None:
    with reading(folder_named(arguments.session).ledger) as reader:
        session, node = reader.records(Session)[0], find_node(reader.records(Node), arguments.name)
        brief = next(brief for brief in reader.records(Brief) if brief.key == node.key)
        if not (messages := reader.messages(node.key)):
            raise Refusal("NOT_FOUND", f"{node.id} has no transcript.")
    name, wrote = arguments.output or "-", f"Wrote {plural(len(messages), 'message')} of {node.id}"
    if name.lower().endswith((".html", ".htm")):
        save(Path(name), page(f"{node.id}: {node.task or session.title}", messages))
        return complain(f"{wrote} to {name}.")
    data = session_file(session, node, messages, brief.context_from)
    if name == "-":
        return say(data.decode()) if sys.stdout.isatty() else put(data)
    save(Path(name), data)
    return complain(f"{wrote}. `pi --session {quote(name)}` opens them.")


def save(path: Path, data: bytes) -> None:
    """A new file is private, as the ledger is."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)


def page(title: str, messages: list[m.Message]) -> bytes:
    """One file, with no script and nothing to fetch. All text is shown as it was written."""
    top = f"{_HEAD}<title>{escape(title)}</title>\n<h1>{escape(title)}</h1>"
    return "\n".join([top, *map(_section, messages), ""]).encode()


def _section(message: m.Message) -> str:
    match message:
        case m.UserMessage():
            style, body = "user", f"<h2>User</h2>{''.join(_blocks(message))}"
        case m.AssistantMessage():
            why = message.error_message or "Interrupted." * (message.stop_reason == "aborted")
            heading = f"<h2>{escape(message.provider)}/{escape(message.model)}</h2>"
            style, body = "failed" * bool(why), "".join([heading, *_blocks(message), why and _text(why)])
        case m.ToolResultMessage():
            outcome = f"{message.tool_name} {'failed' if message.is_error else 'answered'}"
            style, body = "failed" * message.is_error, _folded(outcome, "".join(_blocks(message, "pre")))
        case m.CustomMessage():
            style, body = "", f"<h2>{escape(message.custom_type.title())}</h2>{''.join(_blocks(message))}"
        case m.CompactionSummary():
            style, body = "", _folded("The turns so far were summarised", _text(message.summary))
    return f'<section class="{style}">{body}</section>'


def _blocks(
    message: m.UserMessage | m.AssistantMessage | m.ToolResultMessage | m.CustomMessage, tag: str = "p"
) -> Iterator[str]:
    for block in message.content:
        match block:
            case m.Text():
                yield _text(block.text, tag)
            case m.Thinking():
                yield _folded("Thinking", _text(block.thinking))
            case m.ToolCall():
                yield _folded(
                    call_title(block), _text(json.dumps(block.arguments, indent=2, ensure_ascii=False), "pre")
                )
            case m.Image() if re.fullmatch(r"image/\w+", block.mime_type):
                yield f'<img alt="An image" src="data:{block.mime_type};base64,{escape(block.data)}">'


def _text(text: str, tag: str = "p") -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _folded(title: str, html: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{html}</details>"
