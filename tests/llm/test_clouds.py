"""Bedrock, Vertex and Azure, with their real credential libraries, against token servers on loopback."""

import asyncio
import hashlib
import hmac
import json
import re
import sys
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from genai_prices import Usage, calc_price

from legion_core.config.load import load_config
from legion_core.llm.gateway import Gateway
from legion_core.llm.request import ModelError
from tests.llm.provider import Heard, Provider, request, status, stream
from tests.llm.streams import STREAMS

SECRET = "dummy-aws-secret-key"
TOKEN = "dummy-cloud-token"


@pytest.fixture
def call(project, provider, monkeypatch):
    """Sets these variables, and asks that model as often, at once. Returns the config and the replies."""

    async def call(name, times=1, answer=None, **variables):
        for variable, value in (variables | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            monkeypatch.setenv(variable, value)
        project.write(project.user / "models.json", {"providers": {name.partition("/")[0]: {"baseUrl": provider.url}}})
        config = load_config(project.repo)
        model = config.models.find(name)
        assert model.base_url.startswith(provider.url)
        provider.answers = [answer or stream(STREAMS[model.api]())]
        gateway = Gateway(config.settings.retry, config.models.credentials)
        try:
            replies = await asyncio.gather(*(gateway.complete(request(model), Heard()) for _ in range(times)))
        finally:
            await gateway.aclose()
        return config, replies[0]

    return call


def listed_cost(seller, reply):
    return pytest.approx(float(calc_price(Usage(output_tokens=20), reply.model, provider_id=seller).output_price))


def signature_of(sent):
    """Signature Version 4, worked out from what arrived."""
    scope, names = re.search(r"Credential=\w+/(\S+), SignedHeaders=(\S+),", sent.headers["authorization"]).groups()
    headers = "".join(f"{name}:{sent.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", sent.path, "", headers, names, hashlib.sha256(sent.body).hexdigest()])
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for step in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{sent.headers['x-amz-date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex()


async def test_bedrock_signs_with_the_profile_s_keys_and_has_its_own_prices(project, provider, call):
    pytest.importorskip("botocore")
    project.write(project.home / ".aws/config", "[profile work]\nregion = eu-west-1\n")
    keys = f"aws_access_key_id = DUMMYID\naws_secret_access_key = {SECRET}\naws_session_token = {TOKEN}\n"
    project.write(project.home / ".aws/credentials", f"[work]\n{keys}")
    config, reply = await call("amazon-bedrock/eu.anthropic.claude-sonnet-4-5-20250929-v1:0", AWS_PROFILE="work")
    (sent,) = provider.requests
    assert (sent.path, sent.headers["x-amz-security-token"]) == ("/anthropic/v1/messages", TOKEN)
    assert "/eu-west-1/bedrock/aws4_request" in sent.headers["authorization"]
    assert sent.headers["authorization"].endswith(f"Signature={signature_of(sent)}")
    assert {SECRET, TOKEN} <= config.secret_values
    assert reply.usage.cost.output == listed_cost("aws", reply)


async def test_bedrock_with_a_key_needs_no_library_and_without_one_names_it(provider, call, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(ModelError, match="`bedrock` extra"):
        await call("amazon-bedrock/openai.gpt-5.4", AWS_REGION="us-east-1")
    await call("amazon-bedrock/openai.gpt-5.4", AWS_BEARER_TOKEN_BEDROCK=TOKEN)
    (sent,) = provider.requests
    assert (sent.path, sent.headers["authorization"]) == ("/openai/v1/responses", f"Bearer {TOKEN}")


async def test_a_cloud_with_no_credentials_says_how_to_sign_in(call):
    pytest.importorskip("botocore")
    with pytest.raises(ModelError, match="aws sso login") as failed:
        await call("amazon-bedrock/anthropic.claude-opus-4-8", AWS_REGION="us-east-1")
    assert failed.value.kind == "exhausted"


@pytest.mark.parametrize("name", ["claude-sonnet-4-5@20250929", "gemini-2.5-pro"])
async def test_vertex_fetches_one_token_for_all_and_asks_as_the_sdk_does(project, provider, call, name, oracles):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    async with Provider() as issuer:
        issuer.answers = [status(200, {"access_token": TOKEN, "expires_in": 3600})]
        account = {"type": "service_account", "project_id": "shop", "client_email": "bot@example.com"}
        file = project.write(
            project.home / "key.json", account | {"private_key": pem.decode(), "token_uri": issuer.url}
        )
        variables = {"GOOGLE_APPLICATION_CREDENTIALS": str(file), "GOOGLE_CLOUD_LOCATION": "europe-west1"}
        config, reply = await call(f"google-vertex/{name}", times=3, **variables)
    await asyncio.to_thread(oracles.ask_vertex, provider.url, name, TOKEN)
    ours, *_, theirs = provider.requests
    assert len(issuer.requests) == 1
    assert (ours.path, ours.headers["authorization"]) == (theirs.path, theirs.headers["authorization"])
    assert "model" not in json.loads(ours.body)
    assert json.loads(ours.body).get("anthropic_version") == ("vertex-2023-10-16" if "claude" in name else None)
    assert TOKEN in config.secret_values
    assert reply.usage.cost.output == listed_cost("google", reply)


async def test_azure_takes_a_key_and_a_deployment_s_name(provider, call, oracles):
    variables = {"AZURE_OPENAI_API_KEY": TOKEN, "AZURE_OPENAI_DEPLOYMENT_NAME_MAP": "o3=x, gpt-4.1=ours"}
    _, reply = await call("azure/gpt-4.1", **variables)
    await call("azure/claude-opus-4-8")
    await asyncio.to_thread(oracles.ask_azure, provider.url, TOKEN)
    gpt, claude, sdk = provider.requests
    assert (gpt.path, gpt.headers["api-key"], json.loads(gpt.body)["model"]) == ("/openai/v1/responses", TOKEN, "ours")
    assert reply.usage.cost.output == listed_cost("azure", reply)
    assert claude.path == sdk.path
    for header in {"api-key", "x-api-key"} & sdk.headers.keys():
        assert claude.headers[header] == TOKEN


async def test_azure_gets_an_entra_token_and_masks_it(project, provider, call):
    pytest.importorskip("azure.identity")
    grant = json.dumps({"accessToken": TOKEN, "expires_on": int(time.time()) + 3600})
    az = project.write(project.home / "bin/az", f"#!/bin/sh\necho \"$@\" >> {project.home}/asked\necho '{grant}'\n")
    az.chmod(0o755)
    variables = {"AZURE_TOKEN_CREDENTIALS": "AzureCliCredential", "PATH": f"{az.parent}:/usr/bin:/bin"}
    await call("azure/gpt-4.1", times=3, **variables)
    assert {sent.headers["authorization"] for sent in provider.requests} == {f"Bearer {TOKEN}"}
    (asked,) = (project.home / "asked").read_text().splitlines()
    assert asked.endswith("--resource https://cognitiveservices.azure.com")
    with pytest.raises(ModelError, match=r"401: \*\*\* is no good"):
        await call("azure/gpt-4.1", answer=status(401, {"error": {"message": f"{TOKEN} is no good"}}))


@pytest.mark.parametrize(
    ("name", "variables", "address"),
    [
        ("google-vertex/gemini-2.5-pro", {}, "https://aiplatform.googleapis.com/v1"),
        ("google-vertex/claude-x", {"CLOUD_ML_REGION": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1"),
        (
            "azure/gpt-5",
            {"AZURE_OPENAI_ENDPOINT": "https://a.openai.azure.com/"},
            "https://a.openai.azure.com/openai/v1",
        ),
        ("azure/claude-x", {"AZURE_OPENAI_RESOURCE_NAME": "a"}, "https://a.services.ai.azure.com/anthropic"),
        ("amazon-bedrock/amazon.nova-pro-v1:0", {}, ""),  # only Pi speaks its API
    ],
)
def test_addresses(project, monkeypatch, name, variables, address):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert load_config(project.repo).models.find(name).base_url == address
