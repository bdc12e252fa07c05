"""What `models.json` and `auth.json` hold."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from legion_core.config.fields import About, Amount, Positive, Section, address_problem
from legion_core.config.files import Json, merged, read_json
from legion_core.config.model import Price
from legion_core.config.notes import Notes
from legion_core.config.validation import read_valid, validate
from legion_core.protocol.messages import Level


class Endpoint(Section, frozen=True, kw_only=True):
    """What a provider states for all of its models, and a model for itself."""

    api: Annotated[str | None, About("The wire API, such as `openai-completions`")] = None
    base_url: Annotated[str | None, About("The server's address; on a built-in provider, a proxy's")] = None
    headers: Annotated[dict[str, str], About("More headers. A value is a literal, `$NAME` or `!command`")] = {}
    compat: Annotated[dict[str, Any], About("Pi's switches for servers that depart from their API")] = {}

    def __post_init__(self) -> None:
        if self.base_url is not None and (problem := address_problem(self.base_url)):
            raise ValueError(f"has a baseUrl that {problem}")


class Rates(Section, frozen=True):
    input: Annotated[Amount | None, About("Dollars for a million tokens sent")] = None
    output: Annotated[Amount | None, About("The same, for those received")] = None
    cache_read: Annotated[Amount | None, About("The same, for those read from the cache")] = None
    cache_write: Annotated[Amount | None, About("The same, for those written to it")] = None

    def stated(self) -> dict[str, float]:
        return {name: rate for name in Price.__struct_fields__ if (rate := getattr(self, name)) is not None}


class Tier(Rates, frozen=True):
    input_tokens_above: Annotated[Amount, About("These rates hold for prompts that are longer than this")] = 0


class Cost(Rates, frozen=True):
    tiers: Annotated[tuple[Tier, ...], About("Those rates again, each with `inputTokensAbove`")] = ()


class ModelKeys(Endpoint, frozen=True, kw_only=True):
    """All that can be said of a model."""

    type: Annotated[str, About("Only `chat` models are used")] = "chat"
    input: Annotated[tuple[str, ...], About('`["text"]` if it takes no images')] = ("text", "image")
    cost: Cost | None = None
    reasoning: Annotated[bool | None, About("Whether it thinks; unset, its name decides")] = None
    thinking_level_map: Annotated[dict[Level, str | None], About("The server's word for each level")] = {}
    context_window: Annotated[Positive | None, About("The tokens that it can hold")] = None
    max_tokens: Annotated[Positive | None, About("The tokens that a reply may have")] = None
    sampling_params: Annotated[Json, About("More request fields, on the two OpenAI APIs")] = {}
    sampling_params_by_thinking_level: Annotated[dict[Level, Json], About("The same, by level")] = {}


class ModelEntry(ModelKeys, frozen=True, kw_only=True):
    id: Annotated[str, About("The server's name for it")]


class ProviderEntry(Endpoint, frozen=True, kw_only=True):
    api_key: Annotated[str | None, About("A literal, `$NAME` or `!command`")] = None
    auth_header: Annotated[bool, About("Also send the key as `Authorization: Bearer`")] = False
    models: Annotated[tuple[ModelEntry, ...], About("Its models")] = ()
    model_overrides: Annotated[dict[str, ModelKeys], About("A model's keys, by id, if it is listed or built in")] = {}


class ModelsFile(Section, frozen=True):
    providers: Annotated[dict[str, ProviderEntry], About("Servers, by the name that goes before a model's id")] = {}


class Login(Section, frozen=True):
    """An entry of `auth.json`."""

    type: str = "api_key"
    key: str | None = None
    access: str | None = None
    refresh: str | None = None
    env: dict[str, str] = {}


def read_providers(file: Path, notes: Notes) -> dict[str, ProviderEntry]:
    """Each of their `model_overrides` is whole: it is laid over the model that it changes."""
    written = read_valid(file, ModelsFile, notes)
    for name, provider in written.stated.get("providers", {}).items():
        listed = {model["id"]: model for model in provider.get("models", ()) if model.get("type", "chat") == "chat"}
        for model_id, changes in provider.get("modelOverrides", {}).items():
            whole = msgspec.convert(merged(listed.get(model_id, {}), changes), ModelKeys, strict=False)
            written.value.providers[name].model_overrides[model_id] = whole
    return written.value.providers


def read_logins(file: Path, notes: Notes) -> dict[str, Login]:
    with notes.checking(file):
        entries = read_json(file).items()
        return {name: validate(entry, Login, file, name).value for name, entry in entries if name[:1] != "$"}
    return {}
