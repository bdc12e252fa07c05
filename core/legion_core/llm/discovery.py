"""Asks a server of the user's own which models it has, and what context each is really loaded with."""

import asyncio
from collections.abc import Awaitable, Callable
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from legion_core.config.model import Credentials, Model
from legion_core.llm.failures import Failure
from legion_core.llm.request import Outgoing, bearer
from legion_core.llm.transport import Transport
from legion_core.protocol.errors import Refusal

NO_TOOLS = (
    "{model} cannot use tools: its chat template has no place for them, so its server drops them. "
    "Choose another model, or give llama.cpp a template with --chat-template-file."
)

SECONDS = 2  # for each request
# As servers that run a model themselves name its owner. The last is LM Studio.
_OWNERS = ("llamacpp", "llama-swap", "vllm", "sglang", "koboldcpp", "tabbyAPI", "organization_owner")


class _Settings(Struct):
    n_ctx: int | None = None


class _Template(Struct):
    supports_tools: bool = True


class Served(Struct):
    """What a server says of one model."""

    window: int | None = None
    takes_tools: bool = True


class _Entry(Struct):
    id: str = ""
    name: str = ""  # Ollama
    owned_by: str | None = None
    max_model_len: int | None = None  # vLLM
    loaded_context_length: int | None = None  # LM Studio
    context_length: int | None = None  # Ollama

    @property
    def window(self) -> int | None:
        return self.max_model_len or self.loaded_context_length or self.context_length


class _Answer(Struct):
    data: list[_Entry] | None = None
    models: list[_Entry] | None = None
    default_generation_settings: _Settings | None = None  # llama.cpp
    chat_template_caps: _Template = field(default_factory=_Template)  # llama.cpp


class Discovery:
    """A server that does not answer, or answers otherwise, has nothing to tell: a call to its model will say why."""

    def __init__(self, transport: Transport, credentials: Callable[[Model], Awaitable[Credentials]]) -> None:
        self._transport = transport
        self._credentials = credentials

    async def models_of(self, server: Model) -> list[str]:
        entries = (await self._ask(server, f"{server.base_url}/models")).data or ()
        return [entry.id for entry in entries if entry.id.isprintable() and "embed" not in entry.id.lower()]

    async def runs_models(self, model: Model) -> bool:
        """Whether its server is of a kind that is known to run them itself, and so is no proxy."""
        root = model.base_url.removesuffix("/v1")
        listed, ollama = await asyncio.gather(self._ask(model, f"{root}/v1/models"), self._ask(model, f"{root}/api/ps"))
        return ollama.models is not None or any(entry.owned_by in _OWNERS for entry in listed.data or ())

    async def served(self, model: Model) -> Served:
        """The window is not the one it was trained for, which may be far more. Some servers know it once it runs."""
        root = model.base_url.removesuffix("/v1")
        for path in ("/v1/models", f"/props?model={quote(model.id)}", "/api/ps", "/api/v0/models"):
            answer = await self._ask(model, root + path)
            if answer.default_generation_settings and answer.default_generation_settings.n_ctx:
                return Served(answer.default_generation_settings.n_ctx, answer.chat_template_caps.supports_tools)
            for entry in answer.data or answer.models or ():
                if entry.window and (entry.id or entry.name) in (model.id, f"{model.id}:latest"):
                    return Served(entry.window)
        return Served()

    async def _ask(self, model: Model, url: str) -> _Answer:
        try:
            credentials = await self._credentials(model)
            outgoing = Outgoing(url, bearer(credentials.key) | credentials.headers)
            return msgspec.convert(await self._transport.json("GET", outgoing, SECONDS), _Answer)
        except (Failure, Refusal, msgspec.ValidationError):
            return _Answer()
