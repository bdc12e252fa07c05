"""What an MCP server answered, as a model is shown it."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import mcp_types as types

from legion_core.protocol.messages import Image, Text
from legion_core.protocol.tools import ToolResult
from legion_core.system.capture import SPILL_LIMIT
from legion_core.system.masking import mask
from legion_core.tools.images import MAX_IMAGE
from legion_core.tools.tool import cut, fitting

Contents = types.TextResourceContents | types.BlobResourceContents

MOST_IMAGES = 8
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def result_of(answer: types.CallToolResult, secrets: Iterable[str], spill_dir: str) -> ToolResult:
    blocks = list(map(_block, answer.content))
    if answer.structured_content is not None and not _repeats(answer.structured_content, blocks):
        blocks.append(Text(json.dumps(answer.structured_content, ensure_ascii=False)))
    images = [block for block in blocks if isinstance(block, Image)]
    texts = [block.text for block in blocks if isinstance(block, Text)]
    if len(images) > MOST_IMAGES:
        texts.append(f"[{len(images) - MOST_IMAGES} more images are left out]")
    text = _capped(mask("\n".join(texts), secrets), spill_dir)
    return ToolResult([*([Text(text)] if text else []), *images[:MOST_IMAGES]], is_error=bool(answer.is_error))


def _repeats(structured: Any, blocks: list[Text | Image]) -> bool:
    """Most servers send the same value twice, and some wrap it as `result`. The model would pay for both."""
    texts = [block.text for block in blocks if isinstance(block, Text)]
    values = list(map(_value, texts))
    said = [values, texts, *values, *texts] if texts else []
    return any(structured in (one, {"result": one}) for one in said)


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _block(block: types.ContentBlock | Contents) -> Text | Image:
    match block:
        case types.TextContent() | types.TextResourceContents():
            return Text(block.text)
        case types.EmbeddedResource():
            return _block(block.resource)
        case types.ResourceLink():
            return Text(f"[Resource {block.name}: {block.uri}]")
    data = block.blob if isinstance(block, types.BlobResourceContents) else block.data
    size = len(data) * 3 // 4
    if block.mime_type in _IMAGE_TYPES and 0 < size <= MAX_IMAGE:
        return Image(data, block.mime_type)
    return Text(f"[{size:,} bytes of {block.mime_type or 'binary data'}, not shown]")


def _capped(text: str, spill_dir: str) -> str:
    """As much as `read` would give. The whole goes to a file, since the call may not be one to repeat."""
    lines = text.split("\n")
    if len(shown := fitting(lines)) == len(lines):
        return text
    whole = text.encode(errors="replace")
    where = ""
    with suppress(OSError):  # a full disk loses the rest of the output, not the call
        os.makedirs(spill_dir, 0o700, exist_ok=True)
        path = os.path.join(spill_dir, f"mcp-{os.urandom(4).hex()}.txt")
        with open(path, "wb") as file:
            file.write(whole[:SPILL_LIMIT])
        where = f" {'All of it is' if len(whole) <= SPILL_LIMIT else 'More is'} in {path}"
    return ("\n".join(shown) or cut(text)) + f"\n\n[Cut from {len(whole):,} bytes.{where}]"
