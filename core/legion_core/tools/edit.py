"""The `edit` tool."""

import re
import unicodedata
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from legion_core.protocol.errors import Refusal
from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.tools.change import BOM, change
from legion_core.tools.tool import Context, Tool

_SPELLINGS = {"old_string": "oldText", "new_string": "newText", "old_text": "oldText", "new_text": "newText"}
_SPELLINGS |= {"oldString": "oldText", "newString": "newText", "old_str": "oldText", "new_str": "newText"}
_LOOKALIKES = str.maketrans("‘’‚ʼ′“”„‐‒–—−", "'''''\"\"\"-----", "\u200b\u200c\u200d\u00ad\ufeff")


class Replacement(Arguments):
    old_text: str
    new_text: str


class Edit(Arguments):
    path: str
    edits: Annotated[list[Replacement], Meta(min_length=1)]


async def edit(arguments: Edit, context: Context) -> ToolResult:
    edits = arguments.edits
    size = sum(len(each.new_text) for each in edits)
    diff = await change(arguments.path, context, lambda old: apply_edits(old, edits), size=size, create=False)
    return answer(f"Edited {arguments.path}" if diff else "Nothing changed: newText equals oldText.", diff=diff)


def apply_edits(text: str, edits: list[Replacement]) -> str:
    """All of them or none. Each is matched against `text` as it is, whichever line endings either has."""
    plain = text.replace("\r\n", "\n")
    labels = ["oldText"] if len(edits) == 1 else [f"edits[{index}].oldText" for index in range(len(edits))]
    found = sorted(
        (*_locate(plain, _plain(each.old_text), label), label, _plain(each.new_text))
        for each, label in zip(edits, labels, strict=True)
    )
    for (_, end, label, _), (start, _, other, _) in pairwise(found):
        if start < end:
            raise Refusal("INVALID_PARAMS", f"{label} and {other} overlap. Make them one edit.")
    parts = []
    done = 0
    plain_done = 0
    for plain_start, plain_end, _, new in found:
        start = _advance(text, done, plain_start - plain_done)
        end = _advance(text, start, plain_end - plain_start)
        parts += [text[done:start], _with_endings(new, text, start, end)]
        done = end
        plain_done = plain_end
    return "".join(parts) + text[done:]


def _plain(typed: str) -> str:
    return typed.removeprefix(BOM).replace("\r\n", "\n")


def _locate(text: str, old: str, label: str) -> tuple[int, int]:
    if not old:
        raise Refusal("INVALID_PARAMS", f"{label} is empty. Give the text to replace, or use write.")
    start = text.find(old)
    if start < 0:
        hint = _near_miss(text, old)
        raise Refusal("NOT_FOUND", f"{label} is not in the file, so nothing was changed.{hint} Read the file again.")
    if (again := text.find(old, start + 1)) >= 0:
        places = f"{max(text.count(old), 2)} times, first at lines {_line(text, start)} and {_line(text, again)}"
        raise Refusal("INVALID_PARAMS", f"{label} matches {places}. Add the lines around it, to make it unique.")
    return start, start + len(old)


def _near_miss(text: str, old: str) -> str:
    """Where the file has `old` but for characters that look alike, as a hint."""
    if not old.strip():
        return ""
    if found := _spaced_anyhow(old, text):
        return f" Line {_line(text, found.start())} is like it: check the whitespace."
    plain = _alike(text)
    if found := _spaced_anyhow(_alike(old), plain):
        return f" Line {_line(plain, found.start())} is like it: check the quotes, dashes and accents."
    return ""


def _spaced_anyhow(old: str, text: str) -> re.Match[str] | None:
    return re.search(r"\s+".join(map(re.escape, old.split()[:200])), text)


def _alike(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_LOOKALIKES)


def _line(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1


def _advance(text: str, at: int, length: int) -> int:
    """The place in `text` that is `length` characters after `at`, counting each CRLF as one."""
    while length:
        to = at + length
        to += text.startswith("\r\n", to - 1)
        length -= to - at - text.count("\r\n", at, to)
        at = to
    return at


def _with_endings(new: str, text: str, start: int, end: int) -> str:
    """A line that stays keeps its own ending, and a new one gets that of the line where the edit is."""
    near = text.find("\n", start)
    near = near if near >= 0 else text.rfind("\n")
    usual = "\r\n" if near > 0 and text[near - 1] == "\r" else "\n"
    own = {line.removesuffix("\r"): line + "\n" for line in text[start:end].split("\n")[:-1]}
    *ended, last = new.split("\n")
    return "".join(own.get(line, line + usual) for line in ended) + last


def _repair(arguments: dict[str, Any]) -> dict[str, Any]:
    """Models also send the list as JSON text, or one edit without a list, or other tools' names for its parts."""
    edits = arguments.get("edits") or []
    if isinstance(edits, str):
        with suppress(msgspec.DecodeError):
            edits = msgspec.json.decode(edits)
    if isinstance(edits, dict):
        edits = [edits]
    if not isinstance(edits, list):
        return arguments
    edits = [_respelled(each) if isinstance(each, dict) else each for each in edits]
    beside = _respelled(arguments)
    single = {name: beside.get(name) for name in ("oldText", "newText")}
    return arguments | {"edits": [*edits, single] if single["oldText"] and single not in edits else edits}


def _respelled(fields: dict[str, Any]) -> dict[str, Any]:
    return {_SPELLINGS.get(name, name): value for name, value in fields.items()}


TOOL = Tool(
    "edit",
    "Replace exact text in a file. Each oldText must occur once in the file as it is before this call, and edits must "
    "not overlap. Keep oldText short.",
    Edit,
    edit,
    _repair,
)
