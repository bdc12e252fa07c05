"""Messages to and from Pi, and its session files. Legion's messages have Pi's shapes, so they go out as they are."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import CompactionSummary, CustomMessage, Image, Message, Text, UserMessage
from legion_core.protocol.records import Node, Session
from legion_core.protocol.tools import ToolResult

Json = dict[str, Any]

SESSION_VERSION = 3


def lines(records: Iterable[object]) -> bytes:
    return b"".join(msgspec.json.encode(record) + b"\n" for record in records)


def message_from(raw: Json) -> Message:
    """Raises msgspec.ValidationError for a role or a block that Legion has no place for."""
    message: Message = msgspec.convert({"display": False} | raw | _body(raw), Message, strict=False)
    return message


def for_pi(message: Message) -> Message:
    """Pi sends its model only the content."""
    return UserMessage(message.for_model, timestamp=message.timestamp) if isinstance(message, UserMessage) else message


def result_from(raw: Json, is_error: bool) -> ToolResult:
    body = _body(raw)
    return ToolResult(msgspec.convert(body["content"], list[Text | Image]), is_error, body["details"])


def result_for(result: ToolResult) -> Json:
    return {"content": result.content, "details": result.details or {}, "isError": result.is_error}


def _body(raw: Json) -> Json:
    """Pi also takes a bare string as content, and any value as details."""
    content = raw.get("content") or []
    details = raw.get("details")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {"content": blocks, "details": details if details and isinstance(details, dict) else None}


def header(session: Session, node: Node) -> Json:
    name = session.key if node.parent is None else f"{session.key}-{node.key}"
    return {"type": "session", "version": SESSION_VERSION, "id": name, "timestamp": _iso(node.created), "cwd": node.cwd}


def entry_id(seq: int) -> str:
    return f"{seq:08x}"


def position_of(entry: str) -> int:
    if not re.fullmatch("[0-9a-f]{8}", entry):
        raise Refusal("NOT_FOUND", f"Entry not found: {entry}")
    return int(entry, 16)


def entries(messages: list[Message], context_from: int) -> Iterator[Json]:
    """A whole transcript, as one branch. `context_from` is the first message that its last summary left whole."""
    for seq, message in enumerate(messages):
        if isinstance(message, CompactionSummary):
            kept = entry_id(min(context_from, seq))
            entry = {"type": "compaction", "firstKeptEntryId": kept, **msgspec.to_builtins(message)}
        elif isinstance(message, CustomMessage):
            entry = {"type": "custom_message", **msgspec.to_builtins(message)}
        else:
            entry = {"type": "message", "message": message}
        entry.pop("role", None)
        yield entry | _place(entry_id(seq), entry_id(seq - 1) if seq else None, message.timestamp / 1000)


def session_file(session: Session, node: Node, messages: list[Message], context_from: int) -> bytes:
    chain = list(entries(messages, context_from))
    leaf = _place("name", chain[-1]["id"] if chain else None, node.active or node.created)
    name = session.title if node.parent is None else f"{node.id}: {node.task}"
    return lines([header(session, node), *chain, {"type": "session_info", "name": name} | leaf])


def _place(own: str, parent: str | None, seconds: float) -> Json:
    return {"id": own, "parentId": parent, "timestamp": _iso(seconds)}


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
