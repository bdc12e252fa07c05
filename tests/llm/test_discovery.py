"""Finding a provider's address, and asking a server of the user's own what it has."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from msgspec.structs import replace

from legion_core.config.clouds import CLOUDS
from legion_core.config.load import load_config
from legion_core.config.model import Model
from legion_core.engine.alone import doctor
from legion_core.engine.served import discover_models, models_at
from legion_core.llm.gateway import Gateway
from legion_core.protocol.commands import Prompt
from legion_core.protocol.events import Notice
from snapshots.stage import perform, sees
from tests.llm.provider import request, sse, stream
from tests.llm.streams import STREAMS, completions
from tests.support.events import Ear
from tests.support.model import say
from tests.tui.keys import enter
from tests.tui.test_real_engine import opened

LISTED = {"data": [{"id": "qwen", "meta": {"n_ctx_train": 262144}}, {"id": "nomic-embed-text"}]}
SERVERS = {
    "vLLM": {"/v1/models": {"data": [{"id": "other", "max_model_len": 9}, {"id": "qwen", "max_model_len": 4096}]}},
    "llama.cpp": {"/v1/models": LISTED, "/props": {"default_generation_settings": {"n_ctx": 4096}}},
    "Ollama": {"/v1/models": LISTED, "/api/ps": {"models": [{"name": "qwen:latest", "context_length": 4096}]}},
    "LM Studio": {
        "/v1/models": LISTED,
        "/props": {"error": "Unexpected endpoint or method."},
        "/api/v0/models": {"data": [{"id": "qwen", "max_context_length": 262144, "loaded_context_length": 4096}]},
    },
}


def serving(pages):
    async def answer(asked):
        return web.json_response(pages[asked.path]) if asked.path in pages else web.Response(status=404)

    async def complete(asked):
        return web.Response(body=b"".join(sse(completions())))

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_get("/{path:.*}", answer)
    return Server(app)


@pytest.mark.parametrize(
    ("pages", "window"), [*((pages, 4096) for pages in SERVERS.values()), ({"/props": [1]}, 128_000)]
)
async def test_the_window_is_the_one_that_the_model_is_loaded_with(gateway, pages, window):
    async with serving(pages) as server:
        model = Model(provider="mine", id="qwen", api="openai-completions", base_url=str(server.make_url("/v1")))
        assert await gateway.limits(model) == window


@pytest.mark.parametrize(
    ("pages", "is_free"),
    [
        ({"/v1/models": {"data": [{"id": "qwen", "owned_by": "llamacpp"}]}}, True),
        ({"/api/ps": {"models": []}}, True),
        ({"/v1/models": {"data": [{"id": "qwen", "owned_by": "openai", "context_length": 4096}]}}, False),
    ],
)
async def test_only_a_server_of_a_known_kind_stays_free(gateway, pages, is_free):
    async with serving(pages) as server:
        model = Model(provider="mine", id="qwen", api="openai-completions", base_url=str(server.make_url("/v1")))
        await gateway.identify_server(model)
    assert (await gateway.prices.price(model, 0) is None) == is_free


async def test_servers_whose_models_no_file_lists_are_asked_for_them(project, monkeypatch):
    async with serving(SERVERS["Ollama"]) as server:
        address = str(server.make_url("/v1"))
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.port}")
        mine = {"baseUrl": address, "api": "openai-completions"}
        project.write(project.user / "models.json", {"providers": {"mine": mine}})
        config = load_config(project.repo)
        await discover_models(config)
        assert [model.name for model in config.models.usable()] == ["mine/qwen", "ollama/qwen"]
        assert await models_at(address) == ["qwen"]
    assert await models_at(address) == []


@pytest.mark.parametrize(
    ("name", "variables", "path", "header"),
    [
        ("anthropic/m", {"ANTHROPIC_API_KEY": "own-key"}, "/v1/messages", "x-api-key"),
        ("anthropic/m", {"ANTHROPIC_AUTH_TOKEN": "own-key"}, "/v1/messages", "authorization"),
        ("openai/m", {"OPENAI_API_KEY": "own-key"}, "/responses", "authorization"),
    ],
)
async def test_a_gateway_s_key_goes_to_the_gateway(
    project, provider, heard, monkeypatch, name, variables, path, header
):
    monkeypatch.setenv(f"{name.partition('/')[0].upper()}_BASE_URL", f"{provider.url}/gate/")
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    config = load_config(project.repo)
    model = config.models.find(name)
    assert model.base_url == f"{provider.url}/gate"
    provider.answers = [stream(STREAMS[model.api]())]
    gateway = Gateway(config.settings.retry, config.models.credentials)
    await gateway.complete(request(model), heard)
    await gateway.aclose()
    (sent,) = provider.requests
    assert (sent.path, sent.headers[header].removeprefix("Bearer ")) == (f"/gate{path}", "own-key")


async def test_the_user_hears_that_a_server_drops_the_tools_and_so_does_doctor(project):
    props = SERVERS["llama.cpp"]["/props"] | {"chat_template_caps": {"supports_tools": False}}
    async with serving({"/v1/models": LISTED, "/props": props}) as server:
        mine = {"baseUrl": str(server.make_url("/v1")), "api": "openai-completions"}
        project.write(project.user / "models.json", {"providers": {"mine": mine}})
        project.write(project.user / "settings.json", {})
        async with project.engine(model="qwen") as engine:
            ear = Ear(engine)
            await engine.handle(Prompt("Hello"))
            await engine.until_quiet()
        _, report, _ = await doctor(project.repo, None, "models")
    assert sum(isinstance(event, Notice) and "cannot use tools" in event.text for event in ear.heard) == 1
    assert "mine/qwen is loaded with a context of 4,096 tokens.\n  Issue: mine/qwen cannot use tools" in report


async def test_doctor_names_an_assumed_price_and_a_missing_library(project, monkeypatch):
    project.configure(top={"defaultProvider": "amazon-bedrock", "defaultModel": "anthropic.claude-unheard-of"})
    monkeypatch.setitem(CLOUDS, "amazon-bedrock", replace(CLOUDS["amazon-bedrock"], library="not-installed"))
    _, report, fatal = await doctor(project.repo, None, "models")
    assert "counts as $15 for a million tokens in and $75 out" in report
    assert "pip install '.[bedrock]'" in report
    assert fatal


async def test_the_app_offers_the_models_of_a_server_that_is_being_added(project):
    async with serving(SERVERS["vLLM"]) as server, opened(project, [say("Ready.")]) as pilot:
        await sees(pilot, "Ready.")
        await perform(pilot, "/login")
        await enter(pilot, "A local server")
        await enter(pilot, f"127.0.0.1:{server.port}")
        await sees(pilot, "has these", "other", "qwen")
        await enter(pilot, "qwen")
        await sees(pilot, "The model is local/qwen")


async def test_a_server_that_was_too_small_is_asked_again_at_the_next_message(project):
    props = {"default_generation_settings": {"n_ctx": 1024}}
    async with serving({"/v1/models": LISTED, "/props": props}) as server:
        mine = {"baseUrl": str(server.make_url("/v1")), "api": "openai-completions"}
        project.write(project.user / "models.json", {"providers": {"mine": mine}})
        async with project.engine(model="mine/qwen") as engine:
            for text in ("Hello", "Word. " * 1000):
                await engine.handle(Prompt(text))
                await engine.until_quiet()
            assert "of the 1,024 tokens" in project.nodes()["root"].reason
            props["default_generation_settings"]["n_ctx"] = 32768
            await engine.handle(Prompt("Again"))
            await engine.until_quiet()
    assert project.nodes()["root"].status == "settled"
