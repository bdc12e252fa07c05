"""Reading replies, in every dialect."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legion_core.llm.request import ModelError
from legion_core.llm.transport import MAX_EVENT, Splitter
from legion_core.protocol.messages import CompactionSummary, Text, Thinking, ToolCall, text_of
from tests.llm.provider import SILENCE, result, said, stream, user
from tests.llm.streams import DONE, STREAMS, anthropic, candidate, chunk, completions, halves, responses

CALLS = [{"path": "a"}, {"path": "b", "deep": {"x": {}}}, {}]
END = [chunk(finish="tool_calls"), DONE]


def fragment(name=None, arguments=None, **place):
    return chunk({"tool_calls": [place | {"function": {"name": name, "arguments": arguments}}]})


async def test_deltas_add_up_to_the_reply(api, ask, heard):
    reply = await ask(stream(STREAMS[api](["a", "b"], ["c", "d"], CALLS[:2])), api=api)
    joined = ["".join(delta.delta for delta in heard.deltas if delta.content_index == index) for index in range(4)]
    assert joined[:2] == [reply.content[0].thinking, reply.content[1].text] == ["cd", "ab"]
    assert [json.loads(text) for text in joined[2:]] == CALLS[:2]
    assert [(delta.id, delta.tool_name) for delta in heard.deltas if delta.id] == [
        ("call_0", "read"),
        ("call_1", "read"),
    ]


async def test_a_reply_at_the_length_limit_says_so_even_with_calls(api, ask):
    reply = await ask(stream(STREAMS[api](calls=CALLS[:1], cut_short=True)), api=api)
    assert (reply.stop_reason, len(reply.calls)) == ("length", 1)


@pytest.mark.parametrize("index", ["own", "zero", "none"])
@pytest.mark.parametrize("ids", ["first", "every", "none", "same", "blank"])
@pytest.mark.parametrize("name_repeats", [False, True])
async def test_call_fragments_in_every_dialect(ask, index, ids, name_repeats):
    events = []
    for number, arguments in enumerate(CALLS):
        place = {"own": {"index": number}, "zero": {"index": 0}, "none": {}}[index]
        head = {"none": {}, "same": {"id": "x"}, "blank": {"id": ""}}.get(ids, {"id": f"id{number}"})
        first, second = halves(arguments)
        events.append(fragment("read", first, **place, **head))
        events.append(fragment("read" if name_repeats else None, second, **place, **({} if ids == "first" else head)))
    reply = await ask(stream([*events, *END]))
    assert [(call.name, call.arguments) for call in reply.calls] == [("read", arguments) for arguments in CALLS]
    assert len({call.id for call in reply.calls if call.id}) == 3


async def test_interleaved_calls_late_names_and_arguments_as_an_object(ask):
    events = [fragment(None, '{"a"', index=0, id="x"), fragment("ls", {"b": 2}, index=1, id="y")]
    reply = await ask(stream([*events, fragment("read", ":1}", index=0), fragment("now", index=2), *END]))
    assert [(call.name, call.arguments) for call in reply.calls] == [("read", {"a": 1}), ("ls", {"b": 2}), ("now", {})]


@pytest.mark.parametrize("arguments", ['{"path": ', "[1]", '"text"', "null", "[" * 5000, '{"a":' * 5000])
async def test_arguments_that_are_no_object_are_marked(ask, arguments):
    (call,) = (await ask(stream([fragment("read", arguments, id="x"), *END]))).calls
    assert call.arguments == {}
    assert "not a JSON object" in call.malformed


@pytest.mark.parametrize("summarised", [False, True])
async def test_an_id_is_never_used_twice_in_a_conversation(api, ask, provider, summarised):
    earlier = [said(provider.model(api), ToolCall("call_0", "read", {})), result("call_0", "x")]
    history = [user("Go"), *([CompactionSummary("Read it", 1)] if summarised else earlier)]
    (call,) = (await ask(stream(STREAMS[api](calls=[{}])), api=api, history=history)).calls
    assert call.id not in ("", "call_0")


async def test_halves_of_a_character_are_joined_and_lone_ones_replaced(api, ask, heard):
    words = ["a\ud83d", "\ude42b", "\udc00c\ud800d", "\\ud83d"]
    reply = await ask(stream(STREAMS[api](words, calls=[{"path": "x\ud800y"}])), api=api)
    streamed = "".join(delta.delta for delta in heard.deltas if delta.type == "text_delta")
    assert streamed == text_of(reply) == "a🙂b\ufffdc\ufffdd\\ud83d"
    assert reply.calls[0].arguments == {"path": "x\ufffdy"}


async def test_bytes_that_are_not_utf8_are_replaced(ask):
    reply = await ask(stream([b'data: {"choices":[{"delta":{"content":"a\xff"}}]}\n\n', DONE]))
    assert text_of(reply) == "a\ufffd"


@settings(derandomize=True, max_examples=60, database=None)
@given(st.lists(st.integers(0, 90), max_size=12), st.sampled_from([b"\n", b"\r\n"]))
def test_events_do_not_depend_on_how_the_bytes_arrive(cuts, newline):
    data = b"\xef\xbb\xbfdata: 1\n\n: comment\n\nevent: x\nid: 2\ndata:[2,\ndata: 3]\n\ndata:\n\ndata: \xe2\x80\xa8"
    data, splitter, edges = data.replace(b"\n", newline), Splitter(), [0, *sorted(cuts), None]
    events = [event for at, cut in enumerate(edges[1:]) for event in splitter.feed(data[edges[at] : cut])]
    assert events + splitter.flush() == [b"1", b"[2,\n 3]", b"\xe2\x80\xa8"]
    assert not splitter.stray


async def test_an_endless_line_is_refused(ask, heard):
    with pytest.raises(ModelError, match="32 MB"):
        await ask(stream([b"data: " + b"x" * (MAX_EVENT + 1)], then=SILENCE))
    assert heard.attempts == 1


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({"choices": None, "usage": {"prompt_tokens": 9, "completion_tokens": 2}}, (9, 2, 0, 0)),
        ({"usage": {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}}, (5, 2, 4, 0)),
        ({"usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 15}}, (9, 6, 0, 0)),
        ({"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cache_write_tokens": 3}}}, (6, 0, 0, 3)),
        ({"x_groq": {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}}, (9, 2, 0, 0)),
        ({"choices": [{"usage": {"prompt_tokens": 9, "cached_tokens": 1}}]}, (8, 0, 1, 0)),
    ],
)
async def test_usage_is_found_wherever_a_server_puts_it(ask, last, expected):
    usage = (await ask(stream([chunk({"content": "Hi"}, "stop"), last]))).usage
    assert (usage.input, usage.output, usage.cache_read, usage.cache_write) == expected


async def test_usage_is_estimated_when_a_server_gives_none(ask):
    usage = (await ask(stream([chunk({"content": "x" * 400}, "stop")]), history=[user("y" * 4000)])).usage
    assert (usage.input, usage.output) == (pytest.approx(1000, rel=0.1), pytest.approx(100, rel=0.1))


DETAILS = [
    {"type": "reasoning.text", "index": 0, **part} for part in ({"text": "a"}, {"text": "b"}, {"signature": "s"})
]
SEALED = {"type": "reasoning.encrypted", "data": "x"}
THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "ab"}]}


@pytest.mark.parametrize(
    ("deltas", "replayed"),
    [
        ([{"reasoning": "a"}, {"reasoning": "b"}], {"reasoning": "ab"}),
        ([{"reasoning_content": "ab", "reasoning": "ab"}], {"reasoning_content": "ab"}),
        ([{"content": [THOUGHT]}], {"content": [THOUGHT, {"type": "text", "text": "Hi"}]}),
        (
            [{"reasoning": "ab"}, *({"reasoning_details": [detail]} for detail in (*DETAILS, SEALED))],
            {"reasoning_details": [DETAILS[0] | {"text": "ab", "signature": "s"}, SEALED]},
        ),
    ],
)
async def test_reasoning_goes_back_the_way_it_came(ask, provider, deltas, replayed):
    reply = await ask(stream([*map(chunk, deltas), chunk({"content": "Hi"}, "stop")]))
    assert reply.content[0].thinking == "ab"
    await ask(stream(completions()), history=[user("Go"), reply, user("On")])
    assert json.loads(provider.requests[1].body)["messages"][2] == {"role": "assistant", "content": "Hi"} | replayed


async def test_anthropic_cache_writes_redacted_thinking_and_unknown_events(ask):
    start, *rest = anthropic()
    start["message"]["usage"]["cache_creation_input_tokens"] = 7
    sealed = {"type": "content_block_start", "index": 9, "content_block": {"type": "redacted_thinking", "data": "x"}}
    reply = await ask(stream([start, sealed, {"type": "news", "x": 1}, *rest]), api="anthropic-messages")
    assert reply.content == [Thinking("", "x", redacted=True), Text("Hi")]
    assert (reply.usage.input, reply.usage.cache_write, reply.usage.total_tokens) == (40, 7, 127)


@pytest.mark.parametrize("missing", ["output_index", "item_id", "deltas", "items"])
async def test_responses_from_servers_that_leave_things_out(ask, missing):
    whole = responses(["a", "b"], ["c"], CALLS)
    events = [{name: value for name, value in event.items() if name != missing} for event in whole]
    events = {"deltas": [e for e in events if "delta" not in e], "items": events[-1:]}.get(missing, events)
    expected = await ask(stream(whole), api="openai-responses")
    assert (await ask(stream(events), api="openai-responses")).content == expected.content


async def test_a_response_that_ends_exactly_at_the_limit_was_cut_short(ask):
    assert (await ask(stream(responses()), api="openai-responses", max_tokens=20)).stop_reason == "length"


async def test_a_gemini_signature_on_an_empty_last_part_is_kept(ask):
    events = [candidate({"text": "Hi"}), candidate({"text": "", "thoughtSignature": "c2ln"}, finishReason="STOP")]
    assert (await ask(stream(events), api="google-generative-ai")).content == [Text("Hi", "c2ln")]


NO = {"type": "message", "id": "m", "content": [{"type": "refusal", "refusal": "I won't"}]}
FILTERED = {"incomplete_details": {"reason": "content_filter"}}


@pytest.mark.parametrize(
    ("wire", "events", "words"),
    [
        ("openai-completions", [chunk({"content": "Su"}, "content_filter")], "content_filter"),
        ("openai-completions", [chunk({"refusal": "I "}), chunk({"refusal": "won't"}, "stop")], "I won't"),
        ("anthropic-messages", list(anthropic(reason="refusal")), "refusal"),
        ("openai-responses", [{"type": "response.output_item.done", "item": NO}], "I won't"),
        ("openai-responses", [{"type": "response.incomplete", "response": FILTERED}], "content_filter"),
        ("google-generative-ai", [candidate({"text": "Su"}, finishReason="SAFETY")], "SAFETY"),
        ("google-generative-ai", [{"promptFeedback": {"blockReason": "BLOCKLIST"}}], "BLOCKLIST"),
    ],
)
async def test_a_refusal_is_a_failure(ask, heard, wire, events, words):
    with pytest.raises(ModelError, match=words) as caught:
        await ask(stream(events), api=wire)
    assert (caught.value.kind, heard.attempts) == ("refused", 1)
