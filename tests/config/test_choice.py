import socket

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from legion_core.config import presets
from legion_core.config.choice import choose_model
from legion_core.config.teams import PeerSettings, Preset, Target
from legion_core.protocol.errors import BadSetup, Refusal


def choose(home, card="", asked=None, preset=None, **subagents):
    home.models()
    home.card("r", card)
    home.subagents(**subagents)
    config = home.load(team="t")
    return choose_model(config, config.roles.get("r"), asked, ("mock/big", "medium"), preset)


MEMBER = {"teams": {"t": {"members": [{"agent": "r", "model": "mock/tiny-2"}]}}}
OVERRIDE = {"agentOverrides": {"r": {"model": "mock/tiny"}}}


@pytest.mark.parametrize(
    ("given", "model", "level"),
    [
        ({}, "big", "medium"),
        ({"defaultModel": "mock/tiny", "defaultThinking": "low"}, "tiny", "low"),
        ({"defaultModel": "mock/tiny:low", "card": "thinking: high"}, "tiny", "high"),
        ({"defaultModel": "mock/tiny", "card": "model: inherit"}, "big", "medium"),
        ({"defaultModel": "mock/tiny", "card": "model: small:max"}, "small", "max"),
        ({"card": "model: mock/small", **OVERRIDE}, "tiny", "medium"),
        ({"card": "model: mock/small", **OVERRIDE, **MEMBER}, "tiny-2", "medium"),
        ({"card": "thinking: high", "asked": "mock/small:off", **MEMBER}, "small", "off"),
        ({"card": "thinking: high", "asked": "mock/plain"}, "plain", "off"),
        ({"preset": Preset("p", "mock/tiny", "low", {"r": Target("mock/small")}), **MEMBER}, "small", "low"),
    ],
)
def test_precedence(home, given, model, level):
    choice = choose(home, **given)
    assert (choice.model.id, choice.thinking, choice.notes) == (model, level, [])


def test_a_preset_says_when_it_overrode_the_call(home):
    choice = choose(home, "fallbackModels: mock/big", asked="no/such", preset=Preset("thrift", "mock/tiny"))
    assert (choice.model.id, choice.fallbacks) == ("tiny", [])
    assert "thrift" in choice.notes[0]
    assert "no/such" in choice.notes[0]


def test_only_a_cards_bare_name_falls_back_to_the_parent(home):
    choice = choose(home, "model: sonnet")
    assert choice.model.id == "big"
    assert "sonnet" in choice.notes[0]
    others = [{"asked": "sonnet"}, {"card": "model: anthropic/sonnet"}, {"card": "model: tin"}]
    for given in [*others, {"agentOverrides": {"r": {"model": "sonnet"}}}]:
        with pytest.raises(Refusal, match="MODEL_NOT_FOUND"):
            choose(home, **given)


def test_the_scope_binds_models_and_fallbacks(home):
    scope = {"enforce": True, "allow": ["MOCK/tin*", "inherit"]}
    choice = choose(home, "fallbackModels: mock/small, no/such, mock/tiny, mock/big", modelScope=scope)
    assert [model.id for model in choice.fallbacks] == ["tiny"]
    assert len(choice.notes) == 2
    with pytest.raises(Refusal, match="modelScope"):
        choose(home, asked="mock/small", modelScope=scope)
    with pytest.raises(Refusal, match=r"modelScope\.agents\.r"):
        choose(home, asked="mock/tiny", modelScope=scope | {"agents": {"r": {"allow": ["inherit"]}}})
    assert choose(home, asked="mock/small", modelScope=scope | {"enforce": False}).model.id == "small"


@pytest.fixture
def config(home):
    home.models()
    good = {"aliases": ["Go cheap"], "model": "mock/tiny", "thinking": "low", "agents": {"Scout": "mock/plain:high"}}
    bad = {"bare": {"model": "tiny"}, "level": {"model": "a/b", "thinking": "hard"}, "empty": {}, "normal": good}
    home.put("teams.json", {"teams": {"thrift": good, "lost": {"model": "mock/none"}, **bad}})
    return home.load()


def test_bad_presets_are_skipped(config):
    assert list(config.teams.presets) == ["thrift", "lost"]
    assert len(config.warnings) == 4
    preset = presets.find_preset(config, "Thrift")
    assert (preset.target("scout"), preset.target("worker")) == (("mock/plain", "high"), ("mock/tiny", "low"))
    assert msgspec.json.decode(msgspec.json.encode(preset), type=Preset) == preset
    assert "off, not high" in presets.validate_preset(config, preset)[0]


@pytest.mark.parametrize(
    ("text", "match"),
    [
        ("  go   CHEAP ", ("thrift", "")),
        ("Go cheap: fix it: now", ("thrift", "fix it: now")),
        ("Go cheap\r\nfix it", ("thrift", "fix it")),
        ("Use my normal team", ("normal", "")),
        ("Please go cheap: fix it", None),
        ("Go cheap on this", None),
        ("", None),
    ],
)
def test_aliases(config, text, match):
    assert config.teams.match_alias(text) == match


async def test_the_saved_default_is_restored_or_cleared(home, config):
    assert await presets.restore_preset(config) == (None, [])
    home.put("teams-state.json", "{damaged")
    presets.save_default_preset("thrift")
    assert (await presets.restore_preset(config))[0].name == "thrift"
    for name in ("lost", "gone"):
        presets.save_default_preset(name)
        preset, (warning,) = await presets.restore_preset(config)
        assert preset is None
        assert name in warning
        assert presets.read_default_preset() is None


async def test_a_saved_preset_whose_local_server_is_down_is_cleared(home):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        provider = {"baseUrl": f"http://127.0.0.1:{deaf.getsockname()[1]}", "api": "openai-completions"}
        home.put("models.json", {"providers": {"localllm-a": provider | {"models": [{"id": "m"}]}}})
        home.put("teams.json", {"teams": {"local": {"model": "localllm-a/m"}}})
        presets.save_default_preset("local")
        preset, (warning,) = await presets.restore_preset(home.load())
    assert preset is None
    assert "doesn't answer" in warning


async def test_a_local_presets_server_is_probed(home):
    async def models(request):
        return web.Response(status=200 if request.headers["Authorization"] == "Bearer right" else 401)

    async def probe(key):
        provider = {"baseUrl": url, "api": "openai-completions", "apiKey": key, "models": [{"id": "m"}]}
        home.put("models.json", {"providers": {"localllm-a": provider}})
        await presets.check_preset(home.load(), Preset("p", "localllm-a/m"))

    app = web.Application()
    app.router.add_get("/v1/models", models)
    async with TestServer(app) as server:
        url = str(server.make_url("/v1"))
        await probe("right")
        with pytest.raises(Refusal, match="401"):
            await probe("wrong")
    with pytest.raises(Refusal, match="doesn't answer"):
        await probe("right")


def test_a_project_can_tighten_peers_but_not_loosen_them(home):
    home.project(
        ".pi/teams.json", {"peers": {"enabled": True, "scope": "all", "policy": "accept"}, "defaultTimeout": 5}
    )
    config = home.load(approve=True)
    assert (config.teams.peers, config.teams.default_timeout, len(config.warnings)) == (PeerSettings(), 5, 1)
    home.put("teams.json", {"peers": {"enabled": True, "scope": "all"}})
    home.project(".pi/teams.json", {"peers": {"policy": "refuse"}})
    assert home.load(approve=True).teams.peers == PeerSettings(True, "all", "refuse")


def test_a_bad_limit_in_teams_json_stops_the_run(home):
    home.put("teams.json", {"maxConcurrent": "four"})
    with pytest.raises(BadSetup, match=r"teams\.json.*maxConcurrent"):
        home.load()


def test_an_alias_that_two_presets_share_is_named(home):
    home.put("teams.json", {"teams": {name: {"model": "a/b", "aliases": ["Go cheap"]} for name in "xy"}})
    config = home.load()
    assert config.teams.match_alias("go cheap") == ("y", "")
    assert "picks y" in config.warnings[0]
