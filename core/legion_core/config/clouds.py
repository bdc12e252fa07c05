"""Where Bedrock, Vertex and Azure serve a model, and over which wire API, going by their usual variables."""

import os
from collections.abc import Mapping

from msgspec import Struct


class Cloud(Struct, frozen=True):
    extra: str  # Legion's, which installs the library
    library: str  # that finds its credentials
    key_variable: str  # of a key, which takes the place of the cloud's own sign-in
    variables: tuple[str, ...]  # the others that it is set up with


CLOUDS = {
    "amazon-bedrock": Cloud(
        "bedrock",
        "botocore",
        "AWS_BEARER_TOKEN_BEDROCK",
        ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    ),
    "google-vertex": Cloud(
        "vertex",
        "google-auth",
        "GOOGLE_CLOUD_API_KEY",
        ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"),
    ),
    "azure": Cloud(
        "azure",
        "azure-identity",
        "AZURE_OPENAI_API_KEY",
        (
            "AZURE_OPENAI_BASE_URL",
            "AZURE_OPENAI_ENDPOINT",
            "AZURE_OPENAI_RESOURCE_NAME",
            "AZURE_OPENAI_DEPLOYMENT_NAME_MAP",
        ),
    ),
}


def cloud_variables(name: str) -> dict[str, str]:
    return {variable: os.environ[variable] for variable in CLOUDS[name].variables if os.environ.get(variable)}


def vertex_location(env: Mapping[str, str]) -> str:
    return env.get("GOOGLE_CLOUD_LOCATION") or env.get("CLOUD_ML_REGION") or "global"


def azure_resource(env: Mapping[str, str]) -> str | None:
    name = env.get("AZURE_OPENAI_RESOURCE_NAME")
    named = f"https://{name}.openai.azure.com" if name else None
    return env.get("AZURE_OPENAI_BASE_URL") or env.get("AZURE_OPENAI_ENDPOINT") or named


def cloud_route(name: str, model_id: str, base_url: str | None, env: Mapping[str, str]) -> tuple[str, str] | None:
    """The wire API and the base URL. None for a model that the cloud serves over an API of its own only."""
    claude = "claude" in model_id.lower()
    if name == "amazon-bedrock":
        # The region may be an AWS profile's, so it is filled in when the model is called.
        usual = "https://bedrock-runtime.{region}.amazonaws.com"
        root = (base_url or env.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME") or usual).rstrip("/")
        if claude:
            return "anthropic-messages", f"{root}/anthropic"
        if "openai." in model_id:
            api = "openai-completions" if "gpt-oss" in model_id else "openai-responses"
            return api, f"{root}/openai/v1"
    elif name == "google-vertex":
        if claude or model_id.startswith("gemini"):
            api = "anthropic-messages" if claude else "google-generative-ai"
            return api, base_url or f"https://{_vertex_host(vertex_location(env))}/v1"
    elif resource := base_url or azure_resource(env):
        root = resource.rstrip("/").removesuffix("/responses").removesuffix("/v1").removesuffix("/openai")
        if claude:
            return "anthropic-messages", root.replace(".openai.azure.com", ".services.ai.azure.com") + "/anthropic"
        return "openai-responses", f"{root}/openai/v1"
    return None


def _vertex_host(location: str) -> str:
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"
