"""Anthropic's Messages API."""

from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from legion_core.config.model import Model
from legion_core.llm.codec import Json, dumps
from legion_core.llm.failures import Failure, declined, from_error
from legion_core.llm.families import effort_of, family_of, writes_progress_as_thinking
from legion_core.llm.history import Parts, Result, Step, Turn, converted, shown_after
from legion_core.llm.hosts import Compat, affinity, compat_of
from legion_core.llm.reply import Block, Reply
from legion_core.llm.request import HttpRequest, Request
from legion_core.llm.tokens import output_limit
from legion_core.protocol.messages import Text, Thinking
from legion_core.protocol.tools import ToolSpec

_VERSION = "2023-06-01"  # the one that Pi sends these bodies under, and that every gateway knows
_CACHE = {"type": "ephemeral"}
_LEAST_BUDGET = 1024


def post(request: Request, key: str | None) -> HttpRequest:
    model = request.model
    compat = compat_of(model)
    limit = output_limit(request)
    thinking, betas = _thinking(request, compat, limit)
    body: Json = {"model": model.id, "stream": True, **thinking}
    if request.tools:
        body["tools"] = [_tool(tool, compat) for tool in request.tools]
        if compat.get("supportsCacheControlOnTools", True):  # agents of one role share their tools, not their prompt
            body["tools"][-1]["cache_control"] = _CACHE
    if request.system.strip():
        body["system"] = [{"type": "text", "text": request.system, "cache_control": _CACHE}]
    body |= {"messages": _conversation(request, compat), "max_tokens": limit}
    headers = {"anthropic-version": _VERSION} | ({"x-api-key": key} if key else {})
    headers |= affinity(request, {"sessionAffinityFormat": "anthropic"} | compat)
    if betas:
        headers["anthropic-beta"] = ",".join(betas)
    return HttpRequest("/messages" if model.base_url.rstrip("/").endswith("/v1") else "/v1/messages", headers, body)


def _thinking(request: Request, compat: Compat, limit: int) -> tuple[Json, list[str]]:
    """Fields for the body, and the beta features that they need."""
    family = family_of(request.model.id)
    effort = effort_of(request)
    bound = compat.get("supportsMidConvoEffort", family.bound and compat.get("first_party"))
    adaptive = compat.get("forceAdaptiveThinking", "claude" in request.model.id and not family.budgeted)
    if effort and not effort.on:
        return {"thinking": {"type": "disabled"}}, []
    if effort and not adaptive:
        budget = effort.budget(limit)
        enabled = {"thinking": {"type": "enabled", "budget_tokens": budget}}
        return (enabled, ["interleaved-thinking-2025-05-14"]) if budget >= _LEAST_BUDGET else ({}, [])
    if not effort and not bound:
        return {}, []
    fields: Json = {"thinking": {"type": "adaptive", "display": "summarized"}}
    if effort:
        fields["output_config"] = {"effort": "low" if effort.word == "minimal" else effort.word}
    betas = []
    if _shows_only_progress(request.model):
        fields["thinking"]["display"] = "updates"
        betas.append("thinking-display-updates-2026-08-18")
    if bound:  # without this, every request after a compaction or a change of prompt would be refused
        fields["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        betas.append("thinking-binding-controls-2026-08-01")
    return fields, betas


def _shows_only_progress(model: Model) -> bool:
    """Some models' notes between calls come as thinking. Only with reasoning left out can the two be told apart."""
    compat = compat_of(model)
    usual = "updates" if compat.get("first_party") else "summarized"
    return writes_progress_as_thinking(model.id) and compat.get("thinkingDisplay", usual) == "updates"


def _tool(tool: ToolSpec, compat: Compat) -> Json:
    schema = tool.parameters | {"type": "object"}
    described: Json = {"name": tool.name, "description": tool.description, "input_schema": schema}
    if compat.get("supportsEagerToolInputStreaming", compat.get("first_party")):
        described["eager_input_streaming"] = True  # or a long file comes all at once, after minutes of silence
    return described


def _conversation(request: Request, compat: Compat) -> list[Json]:
    settled, recent = converted(request, lambda turns: _messages(turns, compat))
    # The provider looks only 20 blocks back from a mark, so the last request's end is marked again.
    asked_before = [message for message, after in pairwise(recent) if after["role"] == "assistant"][-1:]
    for message in [message for message in asked_before if message["role"] == "user"] + recent[-1:]:
        message["content"][-1]["cache_control"] = _CACHE
    return [*settled, *recent]


def _messages(turns: list[Turn], compat: Compat) -> list[Json]:
    messages: list[Json] = []
    for turn in turns:
        if not isinstance(turn, Step):
            messages.append({"role": "user", "content": _parts(turn)})
            continue
        messages.append({"role": "assistant", "content": _said(turn, compat)})
        if turn.results:
            failed = shown_after([result for result in turn.results if result.is_error])  # an error takes only text
            messages.append({"role": "user", "content": [*map(_result, turn.results), *_parts(failed)]})
    return messages


def _parts(parts: Parts) -> list[Json]:
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}
        for part in parts
    ]


def _result(result: Result) -> Json:
    content = _parts([Text(result.text), *result.images]) if result.images and not result.is_error else result.text
    return {"type": "tool_result", "tool_use_id": result.call.id, "content": content, "is_error": result.is_error}


def _said(step: Step, compat: Compat) -> list[Json]:
    blocks: list[Json] = []
    for block in step.without_last_thoughts():
        if isinstance(block, Text):
            blocks.append({"type": "text", "text": block.text})
        elif not isinstance(block, Thinking):
            blocks.append({"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments})
        elif block.redacted:
            blocks.append({"type": "redacted_thinking", "data": block.thinking_signature})
        elif block.thinking_signature or compat.get("allowEmptySignature"):
            blocks.append({"type": "thinking", "thinking": block.thinking, "signature": block.thinking_signature or ""})
    return blocks


class _Piece(Struct, gc=False):
    """The start of a block, an addition to one, or the reason for stopping."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    data: Any = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    stop_reason: str | None = None
    stop_details: Json | None = None


class _Message(Struct):
    id: str | None = None
    model: str | None = None
    usage: Json | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Piece | None = None
    content_block: _Piece | None = None
    message: _Message | str | None = None
    usage: Json | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class Reader(Reply):
    """A reply that is read from the events of the Messages API."""

    def begin(self) -> None:
        self._open: dict[int, Block] = {}
        self._given_whole: list[tuple[Block, Any]] = []
        self._tokens: dict[str, int] = {}

    def take(self, data: bytes) -> None:
        event = self.decode(_EVENT, data)
        if event.type == "content_block_delta":
            if event.delta and (block := self._open.get(event.index)):
                self._extend(block, event.delta)
        elif event.content_block:
            self._start(event.index, event.content_block)
        elif isinstance(event.message, _Message):
            self.response_id = event.message.id
            self.author = event.message.model
            self._tally(event.message.usage)
        elif event.type == "message_delta":
            self._tally(event.usage)
            if event.delta and event.delta.stop_reason:
                self._finish(event.delta.stop_reason, event.delta.stop_details or {})
        elif event.type == "message_stop":
            self.ended = True
        elif event.error or event.message:
            raise from_error(event.error or self.decode(msgspec.json.Decoder(), data))

    def end(self) -> None:
        for block, arguments in self._given_whole:
            if not block.pieces:
                self.add(block, dumps(arguments).decode())
        if writes_progress_as_thinking(self.request.model.id):
            self._mark_progress()

    def _mark_progress(self) -> None:
        """A note stands right before its call, and after any reasoning."""
        only_progress = _shows_only_progress(self.request.model)
        for block in self.blocks:
            around = [other.kind for other in self.blocks[max(block.index - 1, 0) : block.index + 2]]
            after_reasoning = around == ["thinking_delta", "thinking_delta", "toolcall_delta"]
            block.progress = bool(block.pieces) and (only_progress or after_reasoning)

    def _start(self, index: int, piece: _Piece) -> None:
        if piece.type == "tool_use":
            block = self.open_call(piece.id, piece.name or "")
            if piece.input:  # Anthropic leaves this empty; some servers send nothing else
                self._given_whole.append((block, piece.input))
        elif piece.type in ("text", "thinking"):
            block = self.open("text_delta" if piece.type == "text" else "thinking_delta")
        elif piece.type == "redacted_thinking":
            block = self.open("thinking_delta")
            block.signature = str(piece.data)
            block.redacted = True
        else:
            return
        self._open[index] = block
        self._extend(block, piece)

    def _extend(self, block: Block, piece: _Piece) -> None:
        self.add(block, piece.text or piece.partial_json or piece.thinking)
        if piece.signature:
            block.signature = (block.signature or "") + piece.signature

    def _tally(self, usage: Json | None) -> None:
        """Each count is a running total, and a later event may leave it out."""
        self._tokens |= {name: count for name, count in (usage or {}).items() if count and isinstance(count, int)}
        kinds = ("input", "output", "cache_read_input", "cache_creation_input")
        fresh, output, read, written = (self._tokens.get(f"{kind}_tokens", 0) for kind in kinds)
        self.count(fresh + read + written, output, read, written)

    def _finish(self, reason: str, details: Json) -> None:
        if reason in ("refusal", "sensitive"):
            raise declined(details.get("explanation") or reason)
        if reason == "model_context_window_exceeded":
            raise Failure("overflow", reason)
        if reason not in ("end_turn", "tool_use", "stop_sequence", "max_tokens"):
            raise Failure("useless", f"the provider stopped the reply: {reason}")
        self.stop = "length" if reason == "max_tokens" else "stop"
