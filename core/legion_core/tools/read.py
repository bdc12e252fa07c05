"""The `read` tool."""

import asyncio
import os
import re
from collections.abc import Collection
from typing import Annotated, BinaryIO

from msgspec import Meta

from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Text
from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.system.masking import StreamMask
from legion_core.tools.images import fitted
from legion_core.tools.tool import MAX_BYTES, MAX_LINES, Context, Tool, cut, fitting, open_file

MAX_SKIP = 1 << 30
_BLOCK = 1 << 16
_IMAGE = rb"(?s)\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP"


class Read(Arguments):
    path: str
    offset: Annotated[int, Meta(description="First line, from 1")] = 1
    limit: Annotated[int, Meta(ge=0)] = 0


async def read(arguments: Read, context: Context) -> ToolResult:
    path = context.visible(arguments.path)
    if os.path.getsize(path) > 1 << 20:  # to scale, or to skip through
        return await asyncio.to_thread(_read, path, arguments, context.shell.secrets)
    return _read(path, arguments, context.shell.secrets)


def _read(path: str, arguments: Read, secrets: Collection[str]) -> ToolResult:
    if arguments.offset < 0:
        raise Refusal("INVALID_PARAMS", "offset counts lines from the start of the file, from 1.")
    with open_file(path) as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(8000)
        file.seek(0)
        if re.match(_IMAGE, start):
            image, shown_at = fitted(file)
            return ToolResult([Text(f"{arguments.path} (shown at {shown_at})"), image])
        if b"\0" in start:
            return answer(f"{arguments.path} is a binary file of {size:,} bytes, not an image or UTF-8 text.")
        first = max(arguments.offset, 1)
        skipped = skip_lines(file, first - 1)
        data = file.read(2 * _BLOCK)
        more = bool(file.read(1))
    if not data and first > 1:
        raise Refusal("INVALID_PARAMS", f"offset {first} is past the end of the file, which has {skipped} lines.")
    if not data:
        return answer("[The file is empty]")
    masking = StreamMask(secrets)
    data = masking.feed(data) if more else masking.flush(data)
    text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    return _page(text, first, arguments.limit or MAX_LINES, more)


def _page(text: str, first: int, limit: int, more: bool) -> ToolResult:
    lines = text.removesuffix("\n").split("\n")
    whole = lines[:-1] if more and not text.endswith("\n") else lines
    shown = fitting(whole[:limit])
    if not shown:
        note = f"[Line {first} is cut at {MAX_BYTES:,} bytes. The next is at offset={first + 1}]"
        return answer(f"{cut(lines[0])}\n\n{note}", last_line=first, page_note=note)
    if len(shown) == len(lines) and not more:
        return answer(text)
    last = first + len(shown) - 1
    total = "" if more else f" of {first + len(lines) - 1}"
    note = f"[Lines {first}-{last}{total}. Use offset={last + 1} to continue]"
    return answer("\n".join([*shown, "", note]), last_line=last, page_note=note)


def skip_lines(file: BinaryIO, count: int) -> int:
    """Moves past `count` lines, or to the end, and says how many that was."""
    skipped = 0
    unended = False
    while skipped < count and (block := file.read(_BLOCK)):
        if file.tell() > MAX_SKIP:
            raise Refusal("TOO_LARGE", "That line is more than 1 GB into the file. Use `tail` or `sed` in the shell.")
        wanted = count - skipped
        if (ends := block.count(b"\n")) >= wanted:
            file.seek(-len(block.split(b"\n", wanted)[-1]), os.SEEK_CUR)
            return count
        skipped = skipped + ends
        unended = not block.endswith(b"\n")
    return skipped + unended


TOOL = Tool("read", "Read a text file (up to 2000 lines or 50 KB a call) or an image.", Read, read)
