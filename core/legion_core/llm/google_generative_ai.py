"""Google's Gemini API."""

import re
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from legion_core.llm.codec import Json, dumps
from legion_core.llm.failures import Failure, declined, from_error
from legion_core.llm.families import effort_of, family_of
from legion_core.llm.history import Parts, Result, Step, Turn, converted, shown_after
from legion_core.llm.reply import Kind, Reply
from legion_core.llm.request import HttpRequest, Request
from legion_core.llm.tokens import output_limit
from legion_core.protocol.messages import Text, Thinking

# Gemini 3 and later refuse a call that they did not sign, unless it carries this.
_UNSIGNED = "skip_thought_signature_validator"
_WORTH_ANOTHER_TRY = r"MALFORMED_|UNEXPECTED_TOOL_CALL|TOO_MANY_TOOL_CALLS|^OTHER|UNSPECIFIED"


def post(request: Request, key: str | None) -> HttpRequest:
    model = request.model
    family = family_of(request.model.id)
    modern = "gemini" in model.id.lower() and not family.budgeted
    body: Json = {}
    if request.system:
        body["systemInstruction"] = {"parts": [{"text": request.system}]}
    if request.tools:
        declared = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
            for tool in request.tools
        ]
        body["tools"] = [{"functionDeclarations": declared}]
    with_ids = model.compat.get("requiresToolCallId", modern)
    settled, recent = converted(request, lambda turns: _contents(turns, modern, with_ids), unreadable="image/gif")
    body["contents"] = [*settled, *recent]
    config = {"maxOutputTokens": output_limit(request), "thinkingConfig": _thinking(request)}
    body["generationConfig"] = {name: value for name, value in config.items() if value}
    name = model.id if model.id.startswith(("models/", "tunedModels/")) else f"models/{model.id}"
    return HttpRequest(f"/{quote(name)}:streamGenerateContent?alt=sse", {"x-goog-api-key": key} if key else {}, body)


def _thinking(request: Request) -> Json | None:
    effort = effort_of(request)
    family = family_of(request.model.id)
    if effort is None:
        return None
    if not effort.on:
        return {"thinkingBudget": 0}
    usual = "level" if family.levels and not family.budgeted else "budget"
    if request.model.compat.get("thinkingConfig", usual) == "level":
        return {"includeThoughts": True, "thinkingLevel": str(effort.word).upper()}
    return {"includeThoughts": True, "thinkingBudget": effort.budget()}


def _contents(turns: list[Turn], modern: bool, with_ids: bool) -> list[Json]:
    contents: list[Json] = []
    for turn in turns:
        if not isinstance(turn, Step):
            contents.append({"role": "user", "parts": _parts(turn)})
            continue
        contents.append({"role": "model", "parts": _said(turn, modern, with_ids)})
        if turn.results:
            contents.append({"role": "user", "parts": [_result(result, modern, with_ids) for result in turn.results]})
        if not modern and (images := shown_after(turn.results)):
            contents.append({"role": "user", "parts": _parts(images)})
    return contents


def _parts(parts: Parts) -> list[Json]:
    return [
        {"text": part.text}
        if isinstance(part, Text)
        else {"inlineData": {"mimeType": part.mime_type, "data": part.data}}
        for part in parts
    ]


def _said(step: Step, modern: bool, with_ids: bool) -> list[Json]:
    parts: list[Json] = []
    for block in step.blocks:
        part: Json
        if isinstance(block, Text):
            part = {"text": block.text}
            signature = block.text_signature
        elif isinstance(block, Thinking):
            part = {"text": block.thinking, "thought": True}
            signature = block.thinking_signature
        else:
            named = {"id": block.id} if with_ids else {}
            part = {"functionCall": {"name": block.name, "args": block.arguments, **named}}
            first = block is step.results[0].call  # of parallel calls, only the first is signed
            signature = block.thought_signature or (_UNSIGNED if modern and first else None)
        parts.append(part | {"thoughtSignature": signature} if signature else part)
    return parts


def _result(result: Result, modern: bool, with_ids: bool) -> Json:
    response: Json = {"name": result.call.name, "response": {"error" if result.is_error else "output": result.text}}
    if with_ids:
        response["id"] = result.call.id
    if modern and result.images:
        response["parts"] = _parts([*result.images])
    return {"functionResponse": response}


class _Shape(Struct, rename="camel", gc=False):
    pass


class _Call(_Shape):
    name: str = ""
    args: Any = None
    id: str | None = None


class _Part(_Shape):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None


class _Content(_Shape):
    parts: list[_Part] | None = None


class _Candidate(_Shape):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None


class _Usage(_Shape):
    prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0


class _Event(_Shape):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: Json | None = None
    response_id: str | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class Reader(Reply):
    """A reply that is read from the events of the Gemini API."""

    def begin(self) -> None:
        self._token: str | None = None

    def take(self, data: bytes) -> None:
        event = self.decode(_EVENT, data)
        if tokens := event.usage_metadata:
            output = tokens.candidates_token_count + tokens.thoughts_token_count
            self.count(tokens.prompt_token_count, output, tokens.cached_content_token_count)
        if event.error:
            raise from_error(event.error)
        if event.prompt_feedback and (blocked := event.prompt_feedback.get("blockReason")):
            raise declined(f"{blocked} {event.prompt_feedback.get('blockReasonMessage', '')}")
        self.response_id = event.response_id or self.response_id
        if event.candidates:
            candidate = event.candidates[0]
            for part in (candidate.content and candidate.content.parts) or ():
                self._part(part)
            self._token = candidate.continuation_token or self._token
            if candidate.finish_reason == "CONTINUATION" and self._token:
                self.continuation = {"continuationToken": self._token}
                self._token = None
            if candidate.finish_reason:
                self._finish(candidate.finish_reason, candidate.finish_message or "")

    def _part(self, part: _Part) -> None:
        if call := part.function_call:
            block = self.open_call(call.id, call.name)
            self.add(block, dumps({} if call.args is None else call.args).decode())
        elif part.text or part.thought_signature:
            kind: Kind = "thinking_delta" if part.thought else "text_delta"
            last = self.blocks[-1] if self.blocks else None
            if last and last.kind == kind and not (last.signature and part.thought_signature):
                block = last
            else:
                block = self.open(kind)
            self.add(block, part.text)
        else:
            return
        block.signature = part.thought_signature or block.signature

    def _finish(self, reason: str, message: str) -> None:
        if reason in ("STOP", "MAX_TOKENS", "CONTINUATION"):
            self.stop = "stop" if reason == "STOP" else "length"
        elif re.search(_WORTH_ANOTHER_TRY, reason):
            raise Failure("useless", f"the provider stopped the reply: {reason} {message}")
        else:
            raise declined(f"{reason} {message}")
