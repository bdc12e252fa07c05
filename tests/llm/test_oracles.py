"""Each wire API against its official SDK."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from legion_core.llm.codec import dumps
from legion_core.llm.wires import wire_for
from legion_core.protocol.messages import CompactionSummary, CustomMessage, Image, Text, Thinking, ToolCall, text_of
from tests.llm.provider import KEY, request, result, said, stream, user
from tests.llm.streams import SIGNATURE, STREAMS

PNG = Image("aGVsbG8=", "image/png")
WHOLE = {"thoughts": ["Let me ", "see."], "words": ["Two ", "files: é 🙂"], "calls": [{"path": "a"}, {"path": 'b "c"'}]}
MODELS = {
    "openai-completions": [("openai", "gpt-5.4"), ("openai", "gpt-4o"), ("local", "m")],
    "anthropic-messages": [("anthropic", f"claude-{name}") for name in ("haiku-4-5", "opus-4-6", "opus-5-5")],
    "openai-responses": [("openai", "gpt-5.6-sol"), ("openai", "gpt-4.1"), ("xai", "grok-4.5")],
    "google-generative-ai": [("google", "gemini-2.5-pro"), ("google", "gemini-3.5-flash")],
}


async def test_a_stream_reads_as_the_sdk_reads_it(api, ask, provider, oracles):
    reply = await ask(stream(STREAMS[api](**WHOLE)), api=api)
    calls, usage = [(call.id, call.name, call.arguments) for call in reply.calls], reply.usage
    tokens = (usage.input + usage.cache_read, usage.cache_read, usage.output)
    expected = await asyncio.to_thread(oracles.READERS[api], provider.url)
    assert (reply.content[0].thinking, text_of(reply), calls, tokens) == expected
    assert (reply.stop_reason, reply.response_id, usage.total_tokens) == ("toolUse", "r1", 120)
    ours, theirs = provider.requests
    assert theirs.path.endswith(ours.path)
    if api == "anthropic-messages":  # its SDK sends a bearer token; Pi sends these, and every gateway takes them
        own = wire_for(api).post(request(replace(provider.model(api), base_url="https://api.anthropic.com")), KEY)
        for headers in (ours.headers, own.headers):
            assert (headers["x-api-key"], headers["anthropic-version"]) == (KEY, "2023-06-01")
        del theirs.headers["authorization"]
    for name in ("authorization", "x-goog-api-key", "content-type"):
        assert ours.headers.get(name, "").replace(KEY, "key") == theirs.headers.get(name, "")


@pytest.mark.parametrize("level", [None, "off", "minimal", "max"])
async def test_the_sdk_allows_a_conversation_with_everything_in_it(api, level, ask, provider, oracles):
    for name, model_id in MODELS[api]:
        # OpenAI's types insist on `strict`, which xAI is not sent.
        model = provider.model(api, model_id, name, max_tokens=8000, compat={"supportsStrictMode": True})
        # `reasoning_content` is not OpenAI's own.
        whole = WHOLE | {"thoughts": []} if api == "openai-completions" else WHOLE
        reply = await ask(stream(STREAMS[api](**whole)), api=api, id=model_id, provider=name)
        foreign = said(provider.model(id="other"), Thinking("hm", "sig"), Text("So"), ToolCall("a|b", "read", {}))
        history = [CompactionSummary("Earlier", 9), user("Look", PNG), foreign, result("a|b"), reply]
        history += [result("call_1", "Broken", PNG, error=True), result("call_0", PNG)]
        history += [CustomMessage("mail", [Text("News")], True)]
        body = dumps(wire_for(api).post(request(model, *history, thinking=level), KEY).body)
        assert oracles.allowed(api, body), body
        assert body.count(PNG.data.encode()) == 3
        assert (SIGNATURE.encode() in body) == (api != "openai-completions")


def test_the_oracle_notices_a_wrong_field(api, provider, oracles):
    body = wire_for(api).post(request(provider.model(api)), KEY).body
    body[next(name for name in ("messages", "input", "contents") if name in body)][-1]["wrong"] = 1
    if api == "google-generative-ai":
        with pytest.raises(ValueError, match="wrong"):
            oracles.allowed(api, json.dumps(body))
    else:
        assert not oracles.allowed(api, json.dumps(body))
