"""OpenAI's Responses API, used without server-side state: each request carries the whole conversation."""

from typing import Any

import msgspec
from msgspec import Struct

from legion_core.llm.codec import Json, dumps
from legion_core.llm.failures import declined, from_error
from legion_core.llm.families import effort_of, reasons, sampling
from legion_core.llm.history import Parts, Step, Turn, converted, data_url
from legion_core.llm.hosts import affinity, cache_key, compat_of
from legion_core.llm.reply import Block, CachedTokens, Reply, parse_object
from legion_core.llm.request import HttpRequest, Request, bearer
from legion_core.llm.tokens import longest_reply, output_limit
from legion_core.protocol.messages import Text, Thinking, ToolCall

_LEAST_LIMIT = 16


def post(request: Request, key: str | None) -> HttpRequest:
    model = request.model
    compat = compat_of(model)
    body: Json = {"model": model.id, "stream": True, "store": False}
    if request.cache_key and compat.get("promptCacheKeyMode") != "disabled":
        body["prompt_cache_key"] = cache_key(request)
    if reasons(model):
        body["include"] = ["reasoning.encrypted_content"]
    if (effort := effort_of(request)) and effort.word:
        body["reasoning"] = {"effort": effort.word}
        if effort.on and compat.get("supportsReasoningSummary", True):
            body["reasoning"]["summary"] = "auto"
    if request.tools:  # strict is the default here, and would make every parameter a required one
        body["tools"] = [
            {"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters}
            | ({"strict": False} if compat.get("supportsStrictMode", True) else {})
            for t in request.tools
        ]
    namespace = compat.get("tool_namespace")
    if namespace and request.tools:
        body["tools"] = [{"type": "namespace", "name": namespace, "description": "Your tools.", "tools": body["tools"]}]
    developer = compat.get("developer_role_only") or (reasons(model) and compat.get("supportsDeveloperRole", True))
    role = "developer" if developer else "system"
    system = [{"role": role, "content": request.system}] if request.system else []
    settled, recent = converted(request, lambda turns: [item for turn in turns for item in _items(turn, namespace)])
    body["input"] = [*system, *settled, *recent]
    if compat.get("supportsMaxOutputTokens", True):
        body["max_output_tokens"] = max(output_limit(request), _LEAST_LIMIT)
    return HttpRequest("/responses", bearer(key) | affinity(request, compat), body | sampling(model, effort))


def _parts(parts: Parts) -> list[Json]:
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "detail": "auto", "image_url": data_url(part)}
        for part in parts
    ]


def _items(turn: Turn, namespace: str | None) -> list[Json]:
    if not isinstance(turn, Step):
        return [{"role": "user", "content": _parts(turn)}]
    items = [item for block in turn.without_last_thoughts() if (item := _item(block))]
    for item in items:
        if namespace and item.get("type") == "function_call":
            item["namespace"] = namespace
    for result in turn.results:
        output = _parts([Text(result.text), *result.images]) if result.images else result.text
        items.append({"type": "function_call_output", "call_id": result.call.id, "output": output})
    return items


def _item(block: Text | Thinking | ToolCall) -> Json:
    """Signatures hold a reasoning item whole, and the ids that tie the items after it to it."""
    if isinstance(block, Thinking):
        return parse_object(block.thinking_signature or "")[0]
    if isinstance(block, ToolCall):
        item: Json = {"type": "function_call", "call_id": block.id, "name": block.name, "status": "completed"}
        item["arguments"] = dumps(block.arguments).decode()
        return item | ({"id": block.thought_signature} if block.thought_signature else {})
    signed = parse_object(block.text_signature or "")[0]
    if not signed.get("id"):
        return {"type": "message", "role": "assistant", "content": block.text}
    content = [{"type": "output_text", "text": block.text, "annotations": []}]
    item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
    return item | {name: signed[name] for name in ("id", "phase") if signed.get(name)}


class _Part(Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    phase: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: CachedTokens | None = None


class _Response(Struct):
    id: str | None = None
    model: str | None = None
    usage: _Usage | None = None
    output: list[msgspec.Raw] | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    output_index: int | None = None
    item_id: str | None = None
    delta: Any = None
    summary_index: int | None = None
    item: msgspec.Raw = msgspec.Raw()
    response: _Response | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)
_ITEM = msgspec.json.Decoder(_Item)
_WHOLE = msgspec.json.Decoder(Json)
_DELTAS = {
    "response.output_text.delta": "text_delta",
    "response.reasoning_summary_text.delta": "thinking_delta",
    "response.reasoning_text.delta": "thinking_delta",
    "response.function_call_arguments.delta": "toolcall_delta",
}


class Reader(Reply):
    """A reply that is read from the events of the Responses API."""

    def begin(self) -> None:
        self._open: dict[int | str | None, Block] = {}  # by place and by id: servers leave out one or the other

    def take(self, data: bytes) -> None:
        event = self.decode(_EVENT, data)
        if kind := _DELTAS.get(event.type):
            block = self._open.get(event.output_index) or self._open.get(event.item_id)
            if block and block.kind == kind and isinstance(event.delta, str):
                self.add(block, event.delta)
        elif event.type in ("response.output_item.added", "response.output_item.done"):
            self._item(event.output_index, bytes(event.item), done=event.type.endswith("done"))
        elif event.type == "response.reasoning_summary_part.added":
            if event.summary_index and (block := self._open.get(event.output_index)):
                self.add(block, "\n\n")
        elif event.response and event.type in ("response.completed", "response.incomplete", "response.failed"):
            self._finish(event.type, event.response)
        elif event.error or event.type == "error":
            raise from_error(event.error or self.decode(_WHOLE, data))

    def _item(self, index: int | None, raw: bytes, done: bool) -> None:
        item = self.decode(_ITEM, raw)
        if refusal := "".join(part.refusal or "" for part in item.content or ()):
            raise declined(refusal)
        names = [name for name in (item.id, item.call_id) if name]
        keys: list[int | str] = [*names] if index is None else [index, *names]
        block = next((self._open[key] for key in keys if key in self._open), None) if done else None
        block = block or self._begin(item)
        if block:
            self._open |= dict.fromkeys(keys, block)
            if done:
                self._close(block, item, raw)

    def _begin(self, item: _Item) -> Block | None:
        if item.type == "function_call":
            return self.open_call(item.call_id, item.name or "")
        if item.type in ("message", "reasoning"):
            return self.open("text_delta" if item.type == "message" else "thinking_delta")
        return None

    def _close(self, block: Block, item: _Item, raw: bytes) -> None:
        """The finished item is the truth, whatever was or was not streamed."""
        if block.kind == "toolcall_delta":
            whole = item.arguments if isinstance(item.arguments, str | None) else dumps(item.arguments).decode()
            block.signature = item.id
            block.name = item.name or block.name
        elif block.kind == "text_delta":
            whole = "".join(part.text or "" for part in item.content or ())
            block.signature = dumps({"v": 1, "id": item.id, "phase": item.phase}).decode()
        else:
            whole = "\n\n".join(part.text or "" for part in item.summary or item.content or ())
            kept = {name: value for name, value in self.decode(_WHOLE, raw).items() if value is not None}
            block.signature = dumps(kept).decode()
        if not block.pieces:
            self.add(block, whole)
        elif whole:
            block.pieces = [whole]

    def _finish(self, kind: str, response: _Response) -> None:
        if usage := response.usage:
            cached = usage.input_tokens_details or CachedTokens()
            prompt = usage.input_tokens or 0
            self.count(prompt, usage.output_tokens or 0, cached.cached_tokens, cached.cache_write_tokens)
        if response.error or kind == "response.failed":
            raise from_error(response.error or "the response failed")
        reason = (response.incomplete_details or {}).get("reason")
        if reason == "content_filter":
            raise declined(reason)
        streamed = bool(self.blocks)
        for raw in map(bytes, response.output or ()):
            item = self.decode(_ITEM, raw)
            block = self._open.get(item.id)
            # Some servers stream no items, and Azure gives encrypted reasoning only here.
            lacks_reasoning = block and item.encrypted_content and "encrypted_content" not in (block.signature or "")
            if not streamed or lacks_reasoning:
                self._item(None, raw, done=True)
        self.response_id = response.id
        self.author = response.model
        self.ended = True
        at_limit = self.usage.output == longest_reply(self.request.model)  # llama.cpp calls such a reply complete
        self.stop = "length" if at_limit or kind == "response.incomplete" else "stop"
