"""Whether a model runs on a server of the user's own, or on one that somebody charges for."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from legion_core.config.model import Model
from legion_core.llm.families import is_proprietary
from legion_core.llm.hosts import is_known_host
from legion_core.llm.reply import Reply

# Gateways add these, and plain proxies pass them on from a provider.
_SELLERS_HEADERS = (
    "x-litellm-",
    "x-portkey-",
    "helicone-",
    "x-ratelimit-",
    "anthropic-",
    "openai-",
    "x-amzn-",
    "cf-ray",
)
# What Ollama's cloud, DeepSeek, Alibaba, Mistral, Moonshot and Fireworks call a model. Its weights go by another name.
_SERVICE_NAMES = (
    r"[:-]cloud$|deepseek-(chat|reasoner)$|qwen[\w.-]*-(max|plus|turbo)\b|stral[\w-]*-latest$|kimi-for-|^accounts/"
)
_QUICKEST_PROVIDER = 0.05  # seconds to the first token


class Hosting:
    """A server's address, its model's name and its answers may each show that it is paid for."""

    def __init__(self) -> None:
        self._public: dict[str, bool] = {}  # by base URL, since finding out may take a DNS query
        self._resold: set[str] = set()  # the models whose answers may come from a provider, through a local proxy
        self.instant: set[str] = set()  # those that have answered sooner than a provider could

    async def is_hosted(self, model: Model) -> bool:
        """As far as that is known before a request. A private address proves nothing by itself: it may be a proxy's."""
        if model.builtin or is_known_host(model.provider) or _is_only_hosted(model.id):
            return True
        if model.base_url not in self._public:
            self._public[model.base_url] = await _is_public(model.base_url)
        return self._public[model.base_url]

    async def is_paid(self, model: Model) -> bool:
        return model.name in self._resold or await self.is_hosted(model)

    def distrust(self, model: Model) -> None:
        self._resold.add(model.name)

    def hear_delay(self, model: Model, seconds: float) -> None:
        if seconds < _QUICKEST_PROVIDER:
            self.instant.add(model.name)

    def hear_headers(self, model: Model, headers: Iterable[str]) -> None:
        if any(name.lower().startswith(_SELLERS_HEADERS) for name in headers):
            self._resold.add(model.name)

    def hear_reply(self, reply: Reply) -> None:
        """A proxy may give a model any name, but the reply names the one that wrote it."""
        if reply.billed or _is_only_hosted(reply.author or ""):
            self._resold.add(reply.request.model.name)


def _is_only_hosted(model_id: str) -> bool:
    return is_proprietary(model_id) or bool(re.search(_SERVICE_NAMES, model_id.lower()))


async def _is_public(url: str) -> bool:
    """A name that does not resolve here is as a rule one that only an HTTP proxy reaches."""
    try:
        host = urlsplit(url).hostname
        if not host:
            return True
        with suppress(ValueError):  # it is a name
            return ip_address(host).is_global
        found = await asyncio.get_running_loop().getaddrinfo(host, None)
    except (OSError, ValueError):
        return True
    return not found or any(ip_address(address[0]).is_global for *_, address in found)
