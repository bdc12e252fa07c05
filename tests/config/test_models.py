import asyncio
import json

import pytest

from legion_core.config import secrets
from legion_core.config.model import WIRE_APIS, Price
from legion_core.config.setup import HOSTED, save_default_model, save_key, save_local_server
from legion_core.protocol.errors import BadSetup, Refusal


@pytest.mark.parametrize(
    ("text", "name", "level"),
    [
        ("mock/big:high", "mock/big", "high"),
        ("MOCK/Big", "mock/big", None),
        ("mock/org/x:8b", "mock/org/x:8b", None),
        ("org/x:8b:off", "mock/org/x:8b", "off"),
        ("tiny", "mock/tiny", None),
        ("sma", "mock/small", None),
        ("sonnet", "anthropic/claude-sonnet-5-5", None),
        ("claude-opus-5", "anthropic/claude-opus-5", None),
        ("anthropic/anything", "anthropic/anything", None),
        ("ollama/qwen3:8b", "ollama/qwen3:8b", None),
    ],
)
def test_names(home, monkeypatch, text, name, level):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    home.models()
    model, found = home.load().models.resolve(text)
    assert (model.name, found) == (name, level)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tin", "mock/tiny, mock/tiny-2"),
        ("mock/none", "Usable: mock/big"),
        ("nowhere/big", "Usable"),
        ("openai/gpt", "OPENAI_API_KEY"),
        ("zai/glm", "ZAI_API_KEY"),
        ("", "Usable"),
    ],
)
def test_a_missing_model_says_what_would_work(home, text, said):
    home.models()
    with pytest.raises(Refusal, match=f"MODEL_NOT_FOUND.*{said}"):
        home.load().models.resolve(text)


def test_a_models_fields(home):
    own = {"id": "m", "input": ["text"], "cost": {"input": 1, "cacheRead": 2}, "compat": {"a": 2}, "maxTokens": 9}
    models = [own, {"id": "m", "type": "classifier"}]
    home.models(models=models, compat={"a": 1, "b": 1}, modelOverrides={"m": {"contextWindow": 99}})
    file = home.user / "models.json"
    file.write_text("// mine\n" + file.read_text()[:-1] + ",}")
    (model,) = home.load().models.usable()
    assert (model.base_url, model.compat, model.images) == ("http://127.0.0.1:9/v1", {"a": 2, "b": 1}, False)
    assert (model.price, model.max_tokens, model.context_window) == (Price(input=1, cache_read=2), 9, 99)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"models": [{"id": "m", "contextWindow": "big"}]}, r"mock.models\[0\].contextWindow"),
        ({"models": [{"id": "m", "cost": {"input": -1}}]}, "cost.input"),
        ({"baseUrl": "localhost:1"}, "http://"),
        ({"api": None}, "needs a baseUrl and an api"),
    ],
)
def test_a_bad_provider_is_named(home, keys, named):
    home.models(**keys)
    with pytest.raises(BadSetup, match=f"models.json.*{named}"):
        home.load()


@pytest.mark.parametrize("provider", HOSTED, ids=lambda provider: provider.id)
async def test_one_key_is_enough(home, monkeypatch, provider):
    monkeypatch.setenv(provider.variable, "secret-key\n")
    models = home.load().models
    model, _ = models.default()
    assert (model.provider, model.id, model.builtin) == (provider.id, provider.default_model, True)
    assert model.api in WIRE_APIS
    assert (await models.credentials(model)).key == "secret-key"


def test_a_default_that_cannot_be_used_is_not_swapped(home):
    home.put("settings.json", {"defaultProvider": "openai", "defaultModel": "gpt"})
    assert home.load().models.default() is None
    home.models()
    with pytest.raises(BadSetup, match="OPENAI_API_KEY"):
        home.load().models.default()


def test_what_only_pi_can_reach(home, monkeypatch):
    monkeypatch.setenv("ZAI_API_KEY", "k")
    home.put("auth.json", {"anthropic": {"type": "oauth", "access": "access-token"}, "openai-codex": {"type": "oauth"}})
    home.models(api="bedrock-converse-stream")
    config = home.load()
    for name in ("anthropic/claude", "openai-codex/gpt", "zai/glm", "mock/big"):
        assert config.models.find(name).api not in WIRE_APIS
    assert "access-token" in config.secret_values


async def test_keys_and_headers(home, monkeypatch):
    monkeypatch.setenv("MY_KEY", "from-the-environment")
    monkeypatch.setenv("TEAM", "not-a-secret")
    monkeypatch.setenv("HF_TOKEN", "unused-but-secret")
    home.models(apiKey="${MY_KEY}", authHeader=True, headers={"X-Team": "$TEAM $$5", "X-Api-Key": "literal-secret"})
    config = home.load()
    credentials = await config.models.credentials(config.models.find("big"))
    assert credentials.headers["Authorization"] == "Bearer from-the-environment"
    assert credentials.headers["X-Team"] == "not-a-secret $5"
    assert config.secret_values == {"from-the-environment", "unused-but-secret", "literal-secret"}
    assert "MY_KEY" in config.secret_names
    assert "TEAM" not in config.secret_names
    monkeypatch.delenv("MY_KEY")
    assert home.load().models.usable() == []


@pytest.mark.parametrize("dummy", ["llama-cpp", "LM_Studio", "llama-swap", "password"])
def test_a_dummy_key_is_no_secret(home, dummy):
    """It would be masked in every file, and a PATH that holds the word would be taken from commands."""
    home.models(apiKey=dummy)
    assert dummy not in home.load().secret_values


async def test_a_key_command_runs_once_and_again_only_after_failing(home):
    home.models(apiKey=f"!echo ran >> {home.top}/log; cat {home.top}/key")
    config = home.load()
    model, masked = config.models.find("big"), config.secret_values
    assert not (home.top / "log").exists()
    with pytest.raises(BadSetup, match="key of mock exited with 1"):
        await config.models.credentials(model)
    home.put(home.top / "key", "from-a-command\n")
    results = await asyncio.gather(*(config.models.credentials(model) for _ in range(5)))
    assert {result.key for result in results} == masked == {"from-a-command"}
    assert (home.top / "log").read_text() == "ran\nran\n"


async def test_a_refused_key_is_renewed_once_for_all(home):
    home.models(apiKey=f"!echo ran >> {home.top}/log; cat {home.put('key', 'the-first-token')}")
    config = home.load()
    model = config.models.find("big")
    refused = [await config.models.credentials(model) for _ in range(3)]
    home.put("key", "the-second-token")
    assert all([*await asyncio.gather(refused[0].renew(), refused[1].renew()), await refused[2].renew()])
    assert (home.top / "log").read_text() == "ran\nran\n"
    assert config.secret_values == {"the-first-token", "the-second-token"}
    assert not await (await config.models.credentials(model)).renew()


async def test_a_key_command_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(secrets, "COMMAND_SECONDS", 0.05)
    with pytest.raises(BadSetup, match="no answer"):
        await secrets.Secrets().resolve("!sleep 100", "the key")


async def test_a_saved_key_is_private_literal_and_first(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "other")
    file = home.put("auth.json", {"google": {"type": "oauth", "odd": 1}})
    save_key("openai", " !sk-$HOME\n")
    models = home.load().models
    assert (await models.credentials(models.find("openai/x"))).key == "!sk-$HOME"
    assert file.stat().st_mode & 0o777 == 0o600
    assert json.loads(file.read_text())["google"]["odd"] == 1
    with pytest.raises(BadSetup):
        save_key("openai", "two words")


def test_a_local_server_becomes_the_default(home):
    assert save_local_server("localhost:8080", "a") == "local/a"
    assert save_local_server("http://localhost:8080/v1/", "org/b") == "local/org/b"
    assert save_local_server("localhost:1234", "c") == "local-2/c"
    save_default_model("local/org/b", "low")
    model, level = home.load().models.default()
    assert (model.name, model.base_url, level) == ("local/org/b", "http://localhost:8080/v1", "low")
    with pytest.raises(BadSetup, match="address"):
        save_local_server("localhost:port", "a")
    home.put("models.json", "// keep me\n{}")
    with pytest.raises(BadSetup, match="comments"):
        save_local_server("localhost:1", "a")


@pytest.mark.parametrize(
    ("settings", "stall"),
    [
        ({}, None),
        ({"httpIdleTimeoutMs": 5}, 5),
        ({"httpIdleTimeoutMs": "disabled"}, 0),
        ({"httpIdleTimeoutMs": 5, "retry": {"provider": {"timeoutMs": 7}}}, 7),
    ],
)
def test_pi_s_idle_timeout_budgets_and_sampling_are_read(home, settings, stall):
    home.put("settings.json", settings | {"thinkingBudgets": {"low": 3000}})
    sampling = {"samplingParams": {"top_k": 1}, "samplingParamsByThinkingLevel": {"off": {"top_k": 2}}}
    home.models(modelOverrides={"big": sampling})
    config = home.load()
    big = config.models.find("mock/big")
    assert config.settings.retry.provider.timeout_ms == stall
    assert (big.thinking_budgets, big.sampling, big.sampling_by_level) == ({"low": 3000}, *sampling.values())
