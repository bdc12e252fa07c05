"""Signing in with ChatGPT, against a server on loopback that holds Legion to OpenAI's documented flow."""

import asyncio
import base64
import hashlib
import json
import os
import sys
import time
from functools import cache
from urllib.parse import parse_qsl, urlencode

import aiohttp
import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from cryptography.hazmat.primitives.asymmetric import rsa

from legion_core.config.chatgpt import read_sign_in, save_sign_in, sign_in_file
from legion_core.config.load import load_config
from legion_core.engine.login import Login, sign_out
from legion_core.llm.accounts import chatgpt
from legion_core.llm.gateway import Gateway
from legion_core.llm.request import ModelError
from legion_core.protocol.errors import Refusal
from snapshots.stage import perform, sees, until
from tests.llm.provider import Heard, request, sse
from tests.llm.streams import responses
from tests.support.model import say
from tests.tui.keys import enter, paste, press
from tests.tui.test_real_engine import opened


@cache
def signing_key():
    return rsa.generate_private_key(65537, 2048)


class OpenAi:
    """Each refresh token works once, and only the newest access token is taken."""

    def __init__(self):
        self.generation = 0
        self.claims = {}  # to put in the ID token, over the right ones
        self.scope = None
        self.outage = False
        self.revoked = []
        self.bodies = []
        app = web.Application()
        app.router.add_post("/api/accounts/oauth/token", self._token)
        app.router.add_post("/api/accounts/oauth/revoke", self._revoke)
        app.router.add_get("/.well-known/jwks.json", self._keys)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/responses", self._respond)
        self.server = Server(app)

    def approve(self, page):
        """Returns the address at which the user's browser ends."""
        assert page.startswith(f"{self.url}/api/accounts/authorize?")
        self.asked = dict(parse_qsl(page.partition("?")[2]))
        answer = {"code": "the-code", "state": self.asked["state"], "client_id": "oaiapp_1"}
        return f"{self.asked['redirect_uri']}?{urlencode(answer)}"

    async def _token(self, asked):
        form = await asked.post()
        assert (form["client_id"], form["resource"]) == ("oaiapp_1", f"{self.url}/v1")
        if self.outage:
            return web.json_response({"error": "temporarily_unavailable"}, status=400)
        if form["grant_type"] == "authorization_code":
            challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            assert challenge.decode().rstrip("=") == self.asked["code_challenge"]
            assert (form["code"], form["redirect_uri"]) == ("the-code", self.asked["redirect_uri"])
        elif form["refresh_token"] != f"refresh-token-{self.generation}":
            return web.json_response({"error": {"message": "Used.", "code": "refresh_token_reused"}}, status=401)
        self.generation += 1
        claims = {"iss": self.url, "aud": "oaiapp_1", "nonce": self.asked["nonce"], "exp": time.time() + 60}
        claims |= {"email": "user@example.com"} | self.claims
        grant = {f"{kind}_token": f"{kind}-token-{self.generation}" for kind in ("access", "refresh")}
        grant["id_token"] = jwt.encode(claims, signing_key(), "RS256", {"kid": "k"})
        return web.json_response(grant | {"expires_in": 3600, "scope": self.scope or self.asked["scope"]})

    async def _revoke(self, asked):
        self.revoked.append((await asked.post())["token"])
        return web.Response()

    async def _keys(self, asked):
        key = jwt.algorithms.RSAAlgorithm.to_jwk(signing_key().public_key(), as_dict=True)
        return web.json_response({"keys": [key | {"kid": "k"}]})

    async def _models(self, asked):
        listed = {"slug": "gpt-5.4", "visibility": "list", "context_window": 272_000}
        return web.json_response({"models": [{"slug": "inner", "visibility": "hide"}, listed]})

    async def _respond(self, asked):
        if asked.headers["authorization"] != f"Bearer access-token-{self.generation}":
            return web.json_response({"detail": "Unauthorized"}, status=401)
        self.bodies.append(await asked.json())
        return web.Response(body=b"".join(sse(responses(["On the plan."]))))


@pytest.fixture
async def openai(project, monkeypatch):
    fake = OpenAi()
    async with fake.server:
        fake.url = str(fake.server.make_url("")).rstrip("/")
        monkeypatch.setattr(chatgpt, "ISSUER", fake.url)
        monkeypatch.setattr(chatgpt, "RESOURCE", f"{fake.url}/v1")
        providers = json.loads((project.user / "models.json").read_text())["providers"]
        providers["chatgpt"] = {"baseUrl": f"{fake.url}/v1"}
        project.write(project.user / "models.json", {"providers": providers})
        yield fake


async def sign_in(openai, **options):
    login = Login(**options)
    return await login.run(lambda page: login.came_back(openai.approve(page)))


async def ask_at_once(project, engines=1, agents=1):
    config = load_config(project.repo)
    gateways = [Gateway(config.settings.retry, config.models.credentials) for _ in range(engines)]
    asked = request(config.models.find("chatgpt/gpt-5.4"))
    try:
        replies = await asyncio.gather(*(gateway.complete(asked, Heard()) for gateway in gateways * agents))
    finally:
        for gateway in gateways:
            await gateway.aclose()
    return config, replies[0]


def alter_sign_in(**fields):
    stored = read_sign_in()
    for name, value in fields.items():
        setattr(stored, name, value)
    save_sign_in(stored)


async def test_the_browser_comes_back_and_the_plan_is_used_within_its_limits(project, openai):
    pages = asyncio.Queue()
    attempt = asyncio.create_task(Login().run(pages.put_nowait))
    address = openai.approve(await pages.get())
    async with aiohttp.ClientSession() as browser:
        assert (await browser.get(address.replace("state=", "state=x"))).status == 400
        assert (await browser.get(address)).status == 200
    assert (await attempt).models == {"gpt-5.4": 272_000}
    assert (openai.asked["client_id"], openai.asked["agent_name_hint"]) == ("dynamic_agent_client", "Legion")
    assert sign_in_file().stat().st_mode & 0o077 == 0

    _, reply = await ask_at_once(project)
    (body,) = openai.bodies
    assert (body["store"], body["input"][0]["role"], body["tools"][0]["type"]) == (False, "developer", "namespace")
    assert "max_output_tokens" not in body
    assert not reply.usage.priced

    host = openai.asked["ext_agent_host_id"]
    assert await sign_out() == "Signed out of ChatGPT."
    assert openai.revoked == ["refresh-token-1"]
    assert "token-1" not in sign_in_file().read_text()
    with pytest.raises(Refusal, match="Sign in with ChatGPT first"):
        await ask_at_once(project)
    await sign_in(openai)
    assert (openai.asked["client_id"], openai.asked["ext_agent_host_id"]) == ("oaiapp_1", host)
    await sign_in(openai, other_account=True)
    assert (openai.asked["client_id"], openai.asked["ext_agent_host_id"]) == ("dynamic_agent_client", host)


@pytest.mark.parametrize("change", [{"expires_at": 0}, {"access_token": "withdrawn-token"}])
async def test_a_token_is_refreshed_once_for_every_agent_of_every_engine(project, openai, change):
    await sign_in(openai)
    alter_sign_in(**change)
    config, _ = await ask_at_once(project, engines=2, agents=4)
    assert (openai.generation, len(openai.bodies)) == (2, 8)
    assert {"refresh-token-1", "access-token-2", "refresh-token-2"} <= config.secret_values


async def test_only_a_dead_refresh_token_ends_the_sign_in(project, openai):
    await sign_in(openai)
    alter_sign_in(expires_at=0)
    openai.outage = True
    with pytest.raises(ModelError, match="temporarily_unavailable"):
        await ask_at_once(project)
    assert read_sign_in().refresh_token == "refresh-token-1"
    openai.outage = False
    openai.generation += 1
    with pytest.raises(ModelError, match="has ended"):
        await ask_at_once(project)


@pytest.mark.parametrize("claims", [{"nonce": "other"}, {"aud": "other"}, {"iss": "other"}, {"exp": 1}])
async def test_a_wrong_id_token_signs_nobody_in(openai, claims):
    openai.claims = claims
    with pytest.raises(Refusal, match="ID token"):
        await sign_in(openai)
    assert read_sign_in().tokens == []


async def test_one_who_declined_the_use_of_the_plan_is_asked_again(openai):
    openai.scope = "openid"
    with pytest.raises(Refusal, match="was not allowed"):
        await sign_in(openai)
    assert "prompt" not in openai.asked
    openai.scope = None
    await sign_in(openai)
    assert openai.asked["prompt"] == "consent"


async def test_over_ssh_the_command_takes_the_pasted_address(project, openai):
    (project.user / "settings.json").unlink()
    code = (
        "from legion_core.llm.accounts import chatgpt; from legion_tui.cli.main import main; "
        f"chatgpt.ISSUER = '{openai.url}'; chatgpt.RESOURCE = '{openai.url}/v1'; main()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    command = await asyncio.create_subprocess_exec(sys.executable, "-c", code, "login", env=project.env, **pipes)
    page = (await command.stdout.readuntil(b"=Legion")).split()[-1].decode()
    command.stdin.write(f"nonsense\n{openai.approve(page)}\n".encode())
    assert await command.wait() == os.EX_OK  # although its input is still open
    out, err = await command.communicate()
    assert b"Sessions start with chatgpt/gpt-5.4." in out
    assert err.startswith(b"That is not the address")


async def test_in_the_app(project, openai):
    async with opened(project, [say("Ready.")]) as pilot:
        await sees(pilot, "Ready.")
        await perform(pilot, "/login")
        await press(pilot, "enter")
        await until(pilot, lambda: pilot.app.clipboard)
        await sees(pilot, "`legion login` prints it")
        await paste(pilot, openai.approve(pilot.app.clipboard))
        await press(pilot, "enter")
        await sees(pilot, "plan of user@example.com")
        await enter(pilot, "/model chatgpt/gpt-5.4")
        await sees(pilot, "The model is chatgpt/gpt-5.4")
        await enter(pilot, "Hello")
        await sees(pilot, "On the plan.")
        await perform(pilot, "/logout")
        await sees(pilot, "Signed out of ChatGPT.")


async def test_a_first_run_starts_on_the_plan_even_if_the_settings_cannot_be_saved(project, openai):
    project.write(project.user / "models.json", {"providers": {"chatgpt": {"baseUrl": f"{openai.url}/v1"}}})
    project.write(project.user / "settings.json", "{\n// mine\n}")
    async with opened(project, []) as pilot:
        await sees(pilot, "Set up a model")
        await press(pilot, "ctrl+u")
        await enter(pilot, "ChatGPT")
        await until(pilot, lambda: pilot.app.clipboard)
        await paste(pilot, openai.approve(pilot.app.clipboard))
        await press(pilot, "enter")
        await sees(pilot, "plan of user@example.com", "chatgpt/gpt-5.4")
