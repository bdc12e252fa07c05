"""What is sent: history, thinking levels, caching and each provider's ways."""

import json
import re
from itertools import pairwise

import pytest
from msgspec.structs import replace

from legion_core.config.model import Model
from legion_core.llm.codec import dumps
from legion_core.llm.history import Step, converted
from legion_core.llm.request import Past, Refused
from legion_core.llm.wires import wire_for
from legion_core.protocol.messages import CompactionSummary, Image, Text, Thinking, ToolCall
from tests.llm.provider import KEY, request, result, said, user

CHAT, CLAUDE, RESPONSES, GEMINI = "openai-completions", "anthropic-messages", "openai-responses", "google-generative-ai"
PNG = Image("aGVsbG8=", "image/png")


def model(api=CHAT, name="local/m", base_url="http://127.0.0.1:1", **fields):
    provider, _, model_id = name.partition("/")
    return Model(provider=provider, id=model_id, api=api, base_url=base_url, **fields)


def post(model, *messages, **fields):
    sent = wire_for(model.api).post(request(model, *messages, **fields), KEY)
    sent.body = json.loads(dumps(sent.body))
    return sent


def prepare(asked):
    turns = []
    converted(asked, lambda run: turns.extend(run) or [])
    return turns


def call(call_id, name="read"):
    return ToolCall(call_id, name, {"path": "a"})


def test_results_follow_their_calls_in_order_whatever_was_recorded():
    m = model()
    history = [user("Go"), said(m, call("a"), call("b"), call("c")), result("b", "B"), user("Wait"), result("a", " ")]
    first, step, last = prepare(request(m, *history, result("orphan", "?")))
    assert [(r.call.id, r.text, r.is_error) for r in step.results] == [
        ("a", "(no output)", False),
        ("b", "B", False),
        ("c", "No result was recorded for this call.", True),
    ]
    assert (first, last) == ([Text("Go")], [Text("Wait")])


def test_broken_and_empty_messages_are_left_out():
    m = model()
    history = [said(m, Text("Hal"), stop="aborted"), said(m, Text("x"), stop="error"), said(m), said(m, Text(" "))]
    history += [said(m, Thinking("hm", "s"), stop="length"), user(" "), CompactionSummary("So far", 1)]
    ((summary,),) = prepare(request(m, *history))
    assert summary.text.endswith("So far")


def test_reasoning_goes_only_to_the_model_that_made_it(api):
    signature = {CHAT: "reasoning_content", RESPONSES: '{"type":"reasoning","summary":"SECRET"}'}.get(api, "SECRET")
    blocks = [Thinking("SECRET", signature), Text("So", '{"id":"SECRET"}'), ToolCall("a", "read", {}, "SECRET")]
    history = [user("Go"), said(model(api), *blocks), result("a", "x")]
    assert b"SECRET" in dumps(post(model(api), *history).body)
    for other in ("local/n", "elsewhere/m"):
        assert b"SECRET" not in dumps(post(model(api, other), *history).body)


def test_foreign_ids_and_made_up_names_are_made_acceptable():
    ids = ["functions.read:0", "call_1|" + "x" * 400, "", "toolu_1", "toolu_1"]
    history = [m for i in ids for m in (said(model(name="other/m"), call(i, "no such.tool")), result(i, i or "-"))]
    results = [step.results[0] for step in prepare(request(model(), *history)) if isinstance(step, Step)]
    assert [r.text for r in results] == [i or "-" for i in ids]
    assert len({r.call.id for r in results if re.fullmatch(r"[\w-]{1,40}", r.call.id)}) == 5
    assert results[0].call.name == "no_such_tool"


def test_mistral_gets_short_ids_and_no_user_message_straight_after_a_result():
    history = [user("Go"), said(model(), call("toolu_0123456789")), result("toolu_0123456789", "x"), user("On")]
    body = post(model(name="mistral/mistral-large-latest"), *history).body
    assert [m["role"] for m in body["messages"]] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert re.fullmatch(r"[A-Za-z0-9]{9}", body["messages"][3]["tool_call_id"])
    assert body["messages"][2]["tool_calls"][0]["id"] == body["messages"][3]["tool_call_id"]
    assert body.keys() == {"model", "stream", "prompt_cache_key", "tools", "messages", "max_tokens"}


def test_gemini_is_told_not_to_check_calls_that_it_did_not_sign():
    history = [user("Go"), said(model(), call("a"), call("b")), result("a", "x"), result("b", "y")]
    new, old = (post(model(GEMINI, f"google/gemini-{v}-flash"), *history).body["contents"] for v in ("3.5", "2.5"))
    assert [part.get("thoughtSignature") for part in new[1]["parts"]] == ["skip_thought_signature_validator", None]
    assert [part["functionResponse"]["id"] for part in new[2]["parts"]] == ["a", "b"]
    assert old[1]["parts"][0] == {"functionCall": {"name": "read", "args": {"path": "a"}}}


@pytest.mark.parametrize("blind", [{"images": False}, {"name": "groq/openai/gpt-oss-120b"}])
def test_a_model_that_cannot_see_gets_a_note_for_each_image(api, blind):
    m = model(api, **blind)
    body = dumps(post(m, user(PNG), said(m, call("a")), result("a", PNG)).body).decode()
    assert (body.count("image was left out"), PNG.data in body) == (2, False)


def test_a_lone_surrogate_in_the_history_is_sent_as_valid_json(api):
    m = model(api)
    body = dumps(post(m, user("é\udc80"), said(m, ToolCall("a", "read", {"path": "\udc80"}))).body)
    assert "é?" in json.dumps(json.loads(body.decode()), ensure_ascii=False)


def test_each_request_extends_the_one_before(api):
    m = model(api, reasoning=True)
    history = [user("Go", PNG), said(m, Text("So"), call("a"), call("b")), result("b", PNG), result("a", "A")]
    history += [user("Also"), said(model(name="other/m"), call("x|y")), result("x|y", "X"), said(m, Text("Done"))]
    history += [user("More")]
    bodies = [dumps(post(m, *history[:end], thinking="high").body) for end in (1, 4, 5, 7, 9)]
    bodies = [body.replace(b',"cache_control":{"type":"ephemeral"}', b"") for body in bodies]  # marks must move
    for earlier, later in pairwise(bodies):
        assert later.startswith(earlier[: earlier.rindex(b"]")])


def test_anthropic_is_asked_to_cache_at_no_more_than_four_places():
    m = model(CLAUDE)
    body = post(m, *[x for i in "abc" for x in (user("Go"), said(m, call(i)), result(i, "x"))]).body
    marked = [at for at, message in enumerate(body["messages"]) if "cache_control" in message["content"][-1]]
    assert (marked, dumps(body).count(b"cache_control")) == ([6, 8], 4)


def test_other_providers_are_asked_to_cache_in_their_own_way():
    routed = post(model(name="mine/anthropic/claude-opus-4.8", base_url="https://openrouter.ai/api/v1"))
    assert (dumps(routed.body).count(b"cache_control"), routed.headers["x-session-id"]) == (2, "conversation-1")
    assert post(model(name="openai/gpt-5")).body["prompt_cache_key"] == "conversation-1"
    assert post(model(RESPONSES)).body["prompt_cache_key"] == "conversation-1"
    assert post(model()).body.keys() == {
        "model",
        "stream",
        "stream_options",
        "tools",
        "messages",
        "max_completion_tokens",
    }


ADAPTIVE = {"type": "adaptive", "display": "summarized"}
BOUND = ADAPTIVE | {"display": "updates", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def gemini(**config):
    return {"generationConfig": {"thinkingConfig": config, "maxOutputTokens": 64_000}}


@pytest.mark.parametrize(
    ("wire", "name", "level", "expected"),
    [
        (CLAUDE, "anthropic/claude-haiku-4-5", "medium", {"thinking": {"type": "enabled", "budget_tokens": 8192}}),
        (CLAUDE, "anthropic/claude-opus-4-20250514", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (CLAUDE, "anthropic/claude-opus-4-6", "xhigh", {"thinking": ADAPTIVE, "output_config": {"effort": "max"}}),
        (CLAUDE, "anthropic/claude-sonnet-5", "off", {"thinking": {"type": "disabled"}}),
        (CLAUDE, "anthropic/claude-opus-5-5", "off", {"thinking": BOUND, "output_config": {"effort": "low"}}),
        (CLAUDE, "anthropic/claude-opus-4-8", None, {"thinking": None}),
        (CLAUDE, "local/m", "high", {"thinking": None}),
        (RESPONSES, "openai/gpt-5", "off", {"reasoning": {"effort": "minimal", "summary": "auto"}}),
        (RESPONSES, "openai/gpt-5.4", "off", {"reasoning": {"effort": "none"}}),
        (RESPONSES, "openai/gpt-5.4", "max", {"reasoning": {"effort": "xhigh", "summary": "auto"}}),
        (RESPONSES, "openai/gpt-4o", "high", {"reasoning": None, "include": None}),
        (GEMINI, "google/gemini-2.5-flash", "off", gemini(thinkingBudget=0)),
        (GEMINI, "google/gemini-2.5-pro", "off", gemini(includeThoughts=True, thinkingBudget=1024)),
        (GEMINI, "google/gemini-3.1-pro-preview", "minimal", gemini(includeThoughts=True, thinkingLevel="LOW")),
        (CHAT, "groq/openai/gpt-oss-120b", "max", {"reasoning_effort": "high"}),
        (CHAT, "openrouter/some/model", "low", {"reasoning": {"effort": "low"}}),
        (CHAT, "openrouter/some/model", "off", {"reasoning": None}),
        (CHAT, "deepseek/deepseek-v4-pro", "low", {"thinking": {"type": "enabled"}, "reasoning_effort": "high"}),
        (CHAT, "deepseek/deepseek-flash", "off", {"thinking": {"type": "disabled"}, "reasoning_effort": None}),
        (CHAT, "together/moonshotai/Kimi-K3", "low", {"reasoning": {"enabled": True}, "reasoning_effort": None}),
        (CHAT, "ollama/llama3.2", "high", {"reasoning_effort": None}),
    ],
)
def test_thinking_levels_by_family(wire, name, level, expected):
    body = post(model(wire, name), thinking=level).body
    assert {field: body.get(field) for field in expected} == expected


def test_what_is_stated_overrides_the_family():
    mapped = model(reasoning=True, thinking_level_map={"off": "none", "low": None, "max": "ultra"})
    sent = [post(mapped, thinking=level).body["reasoning_effort"] for level in ("off", "low", "xhigh")]
    assert sent == ["none", "medium", "ultra"]
    assert "reasoning_effort" not in post(model(name="openai/gpt-5", reasoning=False), thinking="high").body
    small = post(model(CLAUDE, reasoning=True, max_tokens=4096), thinking="high").body
    assert (small["max_tokens"], small["thinking"]["budget_tokens"]) == (4096, 3072)


KWARGS = {"on": {"$var": "thinking.enabled"}, "level": {"$var": "thinking.effort"}, "fixed": 1}


@pytest.mark.parametrize(
    ("compat", "field", "expected"),
    [
        ({"maxTokensField": "max_tokens"}, "max_tokens", 9000),
        ({"supportsUsageInStreaming": False}, "stream_options", None),
        ({"supportsReasoningEffort": False}, "reasoning_effort", None),
        ({"thinkingFormat": "qwen"}, "enable_thinking", True),
        ({"thinkingFormat": "zai"}, "thinking", {"type": "enabled", "clear_thinking": False}),
        ({"thinkingFormat": "string-thinking"}, "thinking", "low"),
        (
            {"thinkingFormat": "chat-template", "chatTemplateKwargs": KWARGS},
            "chat_template_kwargs",
            {"on": True, "level": "low", "fixed": 1},
        ),
        ({"thinkingTokenBudgetField": "thinking_budget"}, "thinking_budget", 2048),
        ({"openRouterRouting": {"only": ["x"]}}, "provider", {"only": ["x"]}),
        ({"promptCacheKeyMode": "enabled"}, "prompt_cache_key", "conversation-1"),
    ],
)
def test_compat_keys(compat, field, expected):
    assert post(model(reasoning=True, max_tokens=9000, compat=compat), thinking="low").body.get(field) == expected


def test_the_output_limit_leaves_room_for_the_prompt():
    m = model(max_tokens=32_000, context_window=40_000)
    assert post(m).body["max_completion_tokens"] == 32_000
    assert 5000 <= post(m, user("x" * 80_000)).body["max_completion_tokens"] <= 20_000


@pytest.mark.parametrize("api", [CHAT, RESPONSES])
def test_sampling_parameters_follow_the_level_that_the_model_takes(api):
    by_level = {"high": {"temperature": 0.6}, "off": {"top_k": 20}}
    m = model(api, reasoning=True, sampling={"temperature": 1, "top_p": 0.9}, sampling_by_level=by_level)
    sent = [post(m, thinking=level).body for level in ("max", "low", None)]
    assert [(body["temperature"], body["top_p"], body.get("top_k")) for body in sent] == [
        (0.6, 0.9, None),
        (1, 0.9, None),
        (1, 0.9, 20),
    ]


def test_stated_thinking_budgets_are_used():
    m = model(CLAUDE, "anthropic/claude-sonnet-4-5", thinking_budgets={"high": 5000})
    assert [post(m, thinking=level).body["thinking"]["budget_tokens"] for level in ("low", "max")] == [2048, 5000]


@pytest.mark.parametrize(("api", "name"), [(RESPONSES, "xai/grok-4.7"), (CHAT, "mistral/mistral-small-latest")])
def test_a_request_outside_a_conversation_has_no_cache_key_and_xai_no_strict(api, name):
    asked = request(model(api, name))
    asked.cache_key = ""
    sent = wire_for(api).post(asked, KEY)
    assert "prompt_cache_key" not in sent.body
    assert all(sent.headers.values())
    assert "strict" not in sent.body["tools"][0]


@pytest.mark.parametrize("change", ["nothing", "summary", "model", "images"])
def test_a_remembered_past_gives_the_bytes_that_a_fresh_one_would(api, change):
    m = model(api, compat={"cacheControlFormat": "anthropic", "requiresAssistantAfterToolResult": True})
    asked = request(m, user("Go", PNG))

    def check():
        remembered, fresh = (dumps(wire_for(api).post(one, KEY).body) for one in (asked, replace(asked, past=Past())))
        assert remembered == fresh

    for turn in range(8):
        speaker = model(api, "other/m") if turn % 3 == 0 else m
        asked.messages += [said(speaker, Thinking("hm", "s"), call(f"a.{turn % 2}")), result(f"a.{turn % 2}", "x", PNG)]
        asked.messages += [said(m, Text("Hal"), stop="aborted"), user("Half a pair: \ud83d")] * (turn % 2)
        check()
    assert asked.past.count > 15
    if change == "summary":
        asked.messages[:1] = [CompactionSummary("So far", 1)]
    asked.model = model(api, "other/m") if change == "model" else m
    asked.refused = Refused(frozenset([hash(PNG.data)] * (change == "images")))
    check()


def test_a_turn_converts_only_what_is_new():
    asked, sizes = request(model()), []
    for turn in range(200):
        asked.messages += [said(model(), call(f"c{turn}")), result(f"c{turn}", "x")]
        converted(asked, lambda turns: sizes.append(len(turns)) or [{}])
    assert max(sizes) <= 3
