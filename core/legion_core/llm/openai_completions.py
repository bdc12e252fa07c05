"""OpenAI's Chat Completions API, and the many servers that speak it with an accent."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from legion_core.llm.codec import Json, dumps
from legion_core.llm.completions_thinking import thinking_fields
from legion_core.llm.failures import Failure, declined, from_error
from legion_core.llm.families import effort_of, reasons, sampling
from legion_core.llm.history import PLAIN_ID, Parts, Step, Turn, converted, data_url, shown_after
from legion_core.llm.hosts import Compat, affinity, cache_key, compat_of
from legion_core.llm.reply import Block, CachedTokens, Reply, parse_object
from legion_core.llm.request import HttpRequest, Request, bearer
from legion_core.llm.tags import THINKING_TAGS
from legion_core.llm.tokens import output_limit
from legion_core.protocol.messages import Text, Thinking, ToolCall

_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
# A thinking block's signature says how it came, and so how it goes back: one of these fields, Mistral's chunk of
# content, or the JSON of OpenRouter's `reasoning_details`.
_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_CHUNK = "content"


def post(request: Request, key: str | None) -> HttpRequest:
    model = request.model
    compat = compat_of(model)
    body: Json = {"model": model.id, "stream": True}
    if compat.get("supportsUsageInStreaming", True):
        body["stream_options"] = {"include_usage": True}
    if compat.get("supportsStore"):
        body["store"] = False
    mode = compat.get("promptCacheKeyMode", "auto")
    if request.cache_key and (mode == "enabled" or (mode == "auto" and compat.get("wants_cache_key"))):
        body["prompt_cache_key"] = cache_key(request)
    if effort := effort_of(request, compat.get("any_model_may_think", False)):
        body |= thinking_fields(effort, compat, model.max_tokens)
    for name, field in (("openRouterRouting", "provider"), ("vllmPriority", "priority")):
        if name in compat:
            body[field] = compat[name]
    if routing := compat.get("vercelGatewayRouting"):
        body["providerOptions"] = {"gateway": routing}
    if request.tools or compat.get("requiresToolsWithToolHistory"):
        functions = ({"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools)
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        if compat.get("zaiToolStream"):
            body["tool_stream"] = True
    body["messages"] = _conversation(request, compat)
    body[compat.get("maxTokensField", "max_completion_tokens")] = output_limit(request)
    return HttpRequest("/chat/completions", bearer(key) | affinity(request, compat), body | sampling(model, effort))


def _conversation(request: Request, compat: Compat) -> list[Json]:
    role = "developer" if compat.get("supportsDeveloperRole") and reasons(request.model) else "system"
    system: list[Json] = [{"role": role, "content": request.system}] if request.system else []
    ids = _SHORT_ID if compat.get("short_ids") else PLAIN_ID
    settled, recent = converted(request, lambda turns: _messages(turns, compat), ids)
    claude = compat.get("marks_claude_cache") and "anthropic/" in request.model.id
    if claude or compat.get("cacheControlFormat") == "anthropic":
        for message in (*system, *recent[-1:]):
            _mark_for_cache(message)
    return [*system, *settled, *recent]


def _messages(turns: list[Turn], compat: Compat) -> list[Json]:
    messages: list[Json] = []
    for turn in turns:
        if isinstance(turn, Step):
            messages.append(_assistant(turn, compat))
            for result in turn.results:
                messages.append({"role": "tool", "tool_call_id": result.call.id, "content": result.text})
                if compat.get("requiresToolResultName"):
                    messages[-1]["name"] = result.call.name
        if parts := shown_after(turn.results) if isinstance(turn, Step) else turn:
            if compat.get("requiresAssistantAfterToolResult") and messages and messages[-1]["role"] == "tool":
                messages.append({"role": "assistant", "content": "I have the results."})
            messages.append({"role": "user", "content": _content(parts)})
    return messages


def _content(parts: Parts) -> str | list[Json]:
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):
        return "\n\n".join(texts)  # the form that every server takes
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in parts
    ]


def _mark_for_cache(message: Json) -> None:
    if isinstance(message["content"], str):
        message["content"] = [{"type": "text", "text": message["content"]}]
    if message["content"]:
        message["content"][-1]["cache_control"] = {"type": "ephemeral"}


def _assistant(step: Step, compat: Compat) -> Json:
    text = "".join([block.text for block in step.blocks if isinstance(block, Text)])
    never_null = compat.get("requiresNonNullAssistantContent") or compat.get("requiresAssistantAfterToolResult")
    message: Json = {"role": "assistant", "content": text if text or never_null else None}
    if compat.get("requiresReasoningContentOnAssistantMessages"):
        message["reasoning_content"] = ""
    for block in step.blocks:
        if isinstance(block, Thinking):
            message |= _reasoning(block, text, compat)
    if step.results:
        message["tool_calls"] = [_call(result.call) for result in step.results]
    return message


def _reasoning(block: Thinking, text: str, compat: Compat) -> Json:
    signature = block.thinking_signature or ""
    if compat.get("requiresThinkingAsText"):
        return {"content": f"{block.thinking}\n\n{text}".strip()}
    if signature in _FIELDS:
        return {signature: block.thinking}
    if signature == _CHUNK:
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": block.thinking}]}
        return {"content": [thought, {"type": "text", "text": text}] if text else [thought]}
    return {"reasoning_details": msgspec.json.decode(signature)} if signature.startswith("[") else {}


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": dumps(call.arguments).decode()}
    extra = {"extra_content": {"google": {"thought_signature": call.thought_signature}}}
    return {"id": call.id, "type": "function", "function": function} | (extra if call.thought_signature else {})


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Fragment(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: dict[str, Json] | None = None


class _Chunk(Struct):
    text: str | None = None
    thinking: "list[_Chunk] | None" = None


class _Delta(Struct, gc=False):
    content: str | list[_Chunk] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_text: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_Fragment] | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: CachedTokens | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    cached_tokens: int | None = None  # Moonshot, Together
    cost: Any = None  # OpenRouter
    is_byok: bool | None = None  # then `cost` is only its fee


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    x_groq: "_Event | None" = None


_EVENT = msgspec.json.Decoder(_Event)


class Reader(Reply):
    """A reply that is read from the events of the Chat Completions API."""

    def begin(self) -> None:
        self._text: Block | None = None
        self._thinking: Block | None = None
        self._closing_tag = ""  # that which will end the thinking, while there is some in the text
        self._refusal = ""
        self._details: list[Json] = []
        self._calls: list[tuple[_Fragment, Block]] = []  # each with the fragment that began it

    def take(self, data: bytes) -> None:
        event = self.decode(_EVENT, data)
        self.response_id = event.id or self.response_id
        self.author = event.model or self.author
        if event.error or event.usage or event.x_groq:
            self._note(event.x_groq or event)
            self._note(event)
        if event.choices:
            choice = event.choices[0]
            if choice.delta:
                self._delta(choice.delta)
            if choice.error or choice.usage:
                self._note(choice)
            if choice.finish_reason:
                self._finish(choice.finish_reason)

    def end(self) -> None:
        if self._refusal:
            raise declined(self._refusal)
        if self._thinking and self._details:
            self._thinking.signature = dumps(self._details).decode()
        if self.ended or not self.request.model.compat.get("supportsFinishReason", True):
            self.stop = self.stop or "stop"

    def _delta(self, delta: _Delta) -> None:
        if delta.reasoning_content or delta.reasoning or delta.reasoning_text:
            field = next(name for name in _FIELDS if getattr(delta, name))  # some servers fill two alike
            self._think(getattr(delta, field), field)
        if delta.reasoning_details:
            self._think("", "")
            for detail in delta.reasoning_details:
                _merge_detail(self._details, detail)
        if isinstance(delta.content, list):
            for chunk in delta.content:
                for thought in chunk.thinking or ():
                    self._think(thought.text, _CHUNK)
                self._delta(_Delta(chunk.text))
        elif delta.content:
            self._say(delta.content)
        if delta.refusal:
            self._refusal += delta.refusal
        for fragment in delta.tool_calls or ():
            self._fragment(fragment)

    def _say(self, piece: str) -> None:
        """Thinking in tags is shown as thinking while it streams. `Reply` finds what this misses, at the end."""
        if self._text is None and not self._closing_tag and piece.strip() in THINKING_TAGS:
            self._closing_tag = THINKING_TAGS[piece.strip()]
            self._think("", "")
        elif self._closing_tag and self._thinking:
            self._think_until_tag(self._thinking, piece)
        else:
            self._text = self._text or self.open("text_delta")
            self.add(self._text, piece.lstrip("\n") if self._thinking and not self._text.pieces else piece)

    def _think_until_tag(self, thinking: Block, piece: str) -> None:
        tag = self._closing_tag
        if tag not in "".join(thinking.pieces[-len(tag) :]) + piece:
            self.add(thinking, piece)
            return
        thought, _, said = ("".join(thinking.pieces) + piece).partition(tag)
        thinking.pieces = [thought.strip()]
        self._closing_tag = ""
        self._say(said)

    def _think(self, piece: str | None, how: str) -> None:
        self._thinking = self._thinking or self.open("thinking_delta")
        self._thinking.signature = self._thinking.signature or how
        self.add(self._thinking, piece)

    def _fragment(self, fragment: _Fragment) -> None:
        function = fragment.function or _Function()
        name = function.name or ""
        arguments = function.arguments
        block = self._continued(fragment, name, bool(arguments))
        if block is None:
            block = self.open_call(fragment.id, name)
            self._calls.append((fragment, block))
        elif name != block.name:
            block.name += name
        if fragment.extra_content:
            block.signature = fragment.extra_content.get("google", {}).get("thought_signature") or block.signature
        self.add(block, arguments if arguments is None or isinstance(arguments, str) else dumps(arguments).decode())

    def _continued(self, fragment: _Fragment, name: str, has_arguments: bool) -> Block | None:
        """The call that a fragment belongs to. Its index may be missing or always 0, and its id missing or reused."""
        same_index = [call for call in self._calls if fragment.index is None or call[0].index == fragment.index]
        if not same_index:
            return self._calls[-1][1] if self._calls and not name and not fragment.id and has_arguments else None
        same_id = [call for call in same_index if fragment.id and call[0].id == fragment.id]
        first, block = (same_id or same_index)[-1]
        if not name or not block.name or (same_id and not has_arguments):
            return block
        if fragment.id and not same_id:
            return None
        if not first.id and name != block.name:
            return None
        whole = block.pieces and block.pieces[-1].rstrip().endswith("}") and not parse_object("".join(block.pieces))[1]
        return None if whole else block

    def _note(self, part: _Event | _Choice) -> None:
        if usage := part.usage:
            prompt = usage.prompt_tokens or 0
            details = usage.prompt_tokens_details or CachedTokens()
            # xAI and Google leave reasoning out of `completion_tokens`, and charge for it.
            output = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt)
            read = details.cached_tokens or usage.prompt_cache_hit_tokens or usage.cached_tokens
            self.count(prompt, output, read, details.cache_write_tokens)
            self.billed = usage.cost if isinstance(usage.cost, int | float) and not usage.is_byok else None
        if part.error:
            raise from_error(part.error)

    def _finish(self, reason: str) -> None:
        if reason in ("content_filter", "sensitive", "refusal", "safety"):
            raise declined(self._refusal or reason)
        if reason == "model_context_window_exceeded":
            raise Failure("overflow", reason)
        if "error" in reason or reason in ("insufficient_system_resource", "abort", "aborted"):
            raise Failure("transient", f"the provider stopped the reply: {reason}")
        self.stop = "length" if reason in ("length", "model_length", "max_tokens") else self.stop or "stop"


def _merge_detail(details: list[Json], detail: Json) -> None:
    """OpenRouter streams an entry in pieces, and wants it back whole."""
    last = details[-1] if details else {}
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(detail.get("type")))
    if field and all(last.get(key) == detail.get(key, last.get(key)) for key in ("type", "index")):
        text = f"{last.get(field) or ''}{detail.get(field) or ''}"
        last |= {key: value for key, value in detail.items() if value} | {field: text}
    else:
        details.append(detail)
