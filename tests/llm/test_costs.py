"""What is paid for and could go uncounted."""

import asyncio
import json

import pytest

from legion_core.config.load import load_config
from legion_core.config.model import Model, Price
from legion_core.llm.prices import Prices
from legion_core.llm.request import ModelError
from legion_core.protocol.messages import Usage
from tests.llm.provider import HANG_UP, SILENCE, request, status, stream, user
from tests.llm.streams import STREAMS, anthropic, candidate, chunk
from tests.support.model import say

PRICE = Price(1e6, 1e6, 1e6, 1e6)  # a dollar a token
HALF = list(anthropic(["word"] * 50))[:-3]
FAILED = {"error": {"message": "Broken", "code": 500}}
BROKEN = {
    "anthropic-messages": HALF[:1],
    "openai-completions": [chunk(usage={"prompt_tokens": 100, "completion_tokens": 1}) | FAILED],
    "openai-responses": [
        {"type": "response.failed", "response": FAILED | {"usage": {"input_tokens": 100, "output_tokens": 1}}}
    ],
    "google-generative-ai": [candidate() | {"usageMetadata": {"promptTokenCount": 100, "thoughtsTokenCount": 1}}],
}


async def test_each_failed_attempt_is_charged_once_for_what_was_reported(api, ask, heard):
    fine, empty = stream(STREAMS[api]()), stream(STREAMS[api](words=()))
    reply = await ask(status(500), stream(BROKEN[api], HANG_UP), empty, fine, api=api, price=PRICE)
    assert [(usage.total_tokens, usage.cost.total) for usage in heard.spent] == [(101, 101), (120, 120)]
    assert reply.usage.cost.total == 120


async def test_a_reply_cut_off_before_any_usage_is_charged_by_estimate(ask, heard):
    half = list(STREAMS["openai-completions"](["word"] * 50))[:30]
    await ask(stream(half, HANG_UP), stream(STREAMS["openai-completions"]()), price=PRICE)
    (usage,) = heard.spent
    assert 25 <= usage.output <= 31
    assert usage.input > 0
    assert usage.cost.total == usage.total_tokens


async def test_a_refusal_is_charged(ask, heard):
    with pytest.raises(ModelError):
        await ask(stream(anthropic(reason="refusal")), api="anthropic-messages", price=PRICE)
    assert [usage.cost.total for usage in heard.spent] == [120]


async def test_a_cancelled_reply_is_charged_with_what_had_streamed(ask, heard):
    asking = asyncio.create_task(ask(stream(HALF, SILENCE), api="anthropic-messages", price=PRICE))
    await heard.streaming.wait()
    asking.cancel()
    await asyncio.wait([asking])
    assert asking.cancelled()
    assert [(usage.output, usage.cost.total) for usage in heard.spent] == [(51, 151)]


async def test_a_failed_attempt_counts_towards_the_tree_s_cost(project, model):
    answers = iter([say(""), say("Done.")])
    await project.play(lambda turn: next(answers), model="test/priced")
    assert project.nodes()["root"].cost == 2


TIERS = [{"inputTokensAbove": above, "input": rate} for above, rate in ((2e6, 7), (1e6, 5))]


@pytest.mark.parametrize(
    ("provider", "cost", "usage", "dollars"),
    [
        ("mine", {"input": 3, "output": 15}, Usage(cache_read=10**6, cache_write=10**6), 6),
        ("mine", {"input": 3, "cacheRead": 0}, Usage(cache_read=10**6), 0),
        ("openai", {"input": 1}, Usage(input=10**6, output=10**6), 11),
        ("mine", {"input": 3, "tiers": TIERS}, Usage(input=10**6), 3),
        ("mine", {"input": 3, "tiers": TIERS}, Usage(input=2 * 10**6), 10),
        ("mine", {"input": 3, "output": 1, "tiers": TIERS}, Usage(input=3 * 10**6, output=10**6), 22),
    ],
)
async def test_a_rate_that_is_left_out_is_not_free_and_tiers_apply(project, provider, cost, usage, dollars):
    server = {"baseUrl": "http://127.0.0.1:1", "api": "openai-completions", "apiKey": "none"}
    model = "gpt-4o" if provider == "openai" else "m"
    entry = server | {"models": [{"id": model, "cost": cost}]}
    project.write(project.user / "models.json", json.dumps({"providers": {provider: entry}}))
    await Prices(print).charge(load_config(project.repo).models.find(f"{provider}/{model}"), usage, None)
    assert usage.cost.total == pytest.approx(dollars)


async def test_openai_s_window_ends_where_its_rates_double(gateway, provider):
    assert await gateway.limits(provider.model(provider="openai", id="gpt-5.4", builtin=True)) == 272_000


@pytest.mark.parametrize(
    ("fields", "dollars"),
    [
        ({"provider": "openai", "builtin": True}, 75),  # behind a proxy, and in no list
        ({"provider": "zai"}, 75),
        ({"id": "claude-unheard-of"}, 75),
        ({"id": "anthropic/claude-sonnet-4-5"}, 15),
        ({"provider": "ollama", "id": "big:cloud"}, 75),
        ({"base_url": "http://8.8.8.8/v1"}, 75),  # nothing is sent
        ({"base_url": "http://192.168.1.9/v1"}, None),
        ({"base_url": "http://[::1]/v1", "id": "gpt-oss-20b"}, None),
        ({"provider": "ollama"}, None),
    ],
)
async def test_only_the_user_s_own_server_is_free(fields, dollars):
    own = {"provider": "mine", "id": "m", "api": "openai-completions", "base_url": "http://127.0.0.1:1"}
    warnings = []
    prices = Prices(warnings.append)
    for usage in (Usage(output=10**6), Usage(output=10**6)):
        await prices.charge(Model(**own | fields), usage, None)
        assert (usage.priced, usage.cost.total) == (dollars is not None, dollars or 0)
    assert len(warnings) == (dollars == 75)


async def test_a_reply_that_runs_away_is_cut_off(api, ask):
    endless = list(STREAMS[api](["ten chars."] * 200))[:150]
    assert (await ask(stream(endless, SILENCE), api=api, max_tokens=100)).stop_reason == "length"


@pytest.mark.parametrize(
    ("header", "cost", "author", "dollars"),
    [
        (b"X-LiteLLM-Call-Id", None, "m", 75),
        (b"X-Id", 2, "m", 2),
        (b"X-Id", None, "deepseek-chat", 75),
        (b"X-Id", None, "claude-sonnet-4-5", 75),
        (b"X-Id", 0, "mlx-community/Qwen3-Coder-30B", 0),
    ],
)
async def test_only_its_answer_can_show_that_a_local_server_is_a_proxy(provider, ask, header, cost, author, dollars):
    usage = {"prompt_tokens": 0, "completion_tokens": 10**6, "cost": cost}
    head, end = stream([*list(STREAMS["openai-completions"](["hi"]))[:-1], {"model": author, "usage": usage}])
    reply = await ask([head.replace(b"OK\r\n", b"OK\r\n%s: 1\r\n" % header, 1), end])
    assert reply.usage.cost.total == dollars
    assert len(provider.requests) == 1


async def test_the_reservation_covers_a_prompt_with_a_token_for_each_byte(provider, gateway):
    model = provider.model(price=Price(1e6, 0, 0, 0))
    assert await gateway.prices.quote(request(model, user("9f" * 5000))) > 10_000
