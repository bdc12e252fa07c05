"""A transcript as a web page: one file, with no script and nothing to fetch. All text is shown as it was written."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from legion_core.protocol import messages as m
from legion_core.protocol.describe import call_title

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
h1, p, pre, summary { overflow-wrap: anywhere }
p, pre { white-space: pre-wrap; margin: .4em 0 }
pre { background: #8881; padding: .4em .6em }
summary { cursor: pointer; font-family: monospace; opacity: .8 }
img { max-width: 100% }
</style>
"""
_FENCED = re.compile(r"\n?^(```.*?(?:\n```$|\Z))\n?", re.MULTILINE | re.DOTALL)


def page(title: str, messages: list[m.Message], mrs: Sequence[str] = ()) -> bytes:
    calls: dict[str, m.ToolCall] = {}
    lines = [f"{_HEAD}<title>{escape(title)}</title>\n<h1>{escape(title)}</h1>"]
    for message in messages:
        if isinstance(message, m.AssistantMessage):
            calls = {call.id: call for call in message.calls}
        lines.append(_section(message, calls))
    lines += (f"<section><h2>Merge request</h2><p>{escape(mr)}</p></section>" for mr in mrs)
    return "\n".join([*lines, ""]).encode()


def _section(message: m.Message, calls: dict[str, m.ToolCall]) -> str:
    """`calls` are those of the latest reply."""
    style = ""
    match message:
        case m.UserMessage():
            style = "user"
            body = f"<h2>User</h2>{_blocks(message.content)}"
        case m.AssistantMessage():
            why = message.error_message or ("Interrupted." if message.stop_reason == "aborted" else "")
            style = "failed" if why else ""
            heading = f"<h2>{escape(message.provider)}/{escape(message.model)}</h2>"
            body = heading + _blocks(message.content) + _prose(why)
        case m.ToolResultMessage():
            call = calls.get(message.tool_call_id)
            title = f"{'Failed' if message.is_error else 'Result'}: {call_title(call) if call else message.tool_name}"
            style = "failed" if message.is_error else ""
            body = _folded(title, _blocks(message.content, code=True))
        case m.CustomMessage():
            body = f"<h2>{escape(message.custom_type.title())}</h2>{_blocks(message.content)}"
        case m.CompactionSummary():
            body = _folded("The turns so far were summarised", _prose(message.summary))
    return f'<section class="{style}">{body}</section>'


def _blocks(content: Sequence[m.Text | m.Thinking | m.ToolCall | m.Image], *, code: bool = False) -> str:
    html = []
    for block in content:
        match block:
            case m.Text():
                html.append(_code(block.text) if code else _prose(block.text))
            case m.Thinking(progress=True):
                html.append(_prose(block.thinking))
            case m.Thinking() if block.thinking:
                html.append(_folded("Thinking", _prose(block.thinking)))
            case m.ToolCall():
                html.append(_folded(call_title(block), "".join(_arguments(block.arguments))))
            case m.Image() if re.fullmatch(r"image/\w+", block.mime_type):
                html.append(f'<img alt="An image" src="data:{block.mime_type};base64,{escape(block.data)}">')
    return "".join(html)


def _arguments(value: object, name: str = "") -> Iterator[str]:
    """Each by itself, since a file or a script cannot be read as one line of JSON."""
    if value and isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _arguments(inner, f"{name} {key}".strip())
    else:
        yield f"<h2>{escape(name)}</h2>{_code(value if isinstance(value, str) else json.dumps(value))}"


def _prose(text: str) -> str:
    pieces = enumerate(_FENCED.split(text))
    return "".join(_code(piece) if place % 2 else f"<p>{escape(piece)}</p>" for place, piece in pieces if piece)


def _code(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def _folded(title: str, html: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{html}</details>"


def save(path: Path, data: bytes) -> None:
    """A new file is private, as the ledger is."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
