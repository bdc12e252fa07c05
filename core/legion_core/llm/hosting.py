"""Whether a model runs on a server of the user's own, or on one that somebody charges for."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from legion_core.config.model import Model
from legion_core.llm.families import is_proprietary
from legion_core.llm.hosts import is_known_host

# Gateways add these, and plain proxies pass them on from a provider.
_SELLERS_HEADERS = ("x-litellm-", "x-portkey-", "helicone-", "x-ratelimit-", "anthropic-", "openai-", "x-amzn-")


class Hosting:
    """Remembers what each server has shown itself to be, since finding out may take a DNS query or a request."""

    def __init__(self, is_proxy: Callable[[Model], Awaitable[bool]]) -> None:
        self.has_cap: Callable[[], bool] = lambda: False  # without one, no server is asked what it is
        self.sellers: set[str] = set()  # the base URLs whose answers have shown them to be proxies
        self._is_proxy = is_proxy
        self._asked: dict[str, asyncio.Future[bool]] = {}
        self._answered: set[str] = set()
        self._public: dict[str, bool] = {}  # by base URL

    async def is_hosted(self, model: Model) -> bool:
        """A private address proves nothing by itself: it may be a proxy's."""
        in_ollamas_cloud = model.id.endswith((":cloud", "-cloud"))
        if model.builtin or is_known_host(model.provider) or is_proprietary(model.id) or in_ollamas_cloud:
            return True
        if model.base_url not in self._public:
            self._public[model.base_url] = await _is_public(model.base_url)
        return self._public[model.base_url]

    async def is_paid(self, model: Model) -> bool:
        url = model.base_url
        if url in self.sellers or await self.is_hosted(model):
            return True
        if not self.has_cap():
            return False
        if url not in self._asked:
            self._asked[url] = asyncio.ensure_future(self._is_proxy(model))
        return await asyncio.shield(self._asked[url])  # other agents wait for the same answer

    def answered(self, model: Model, headers: Iterable[str]) -> None:
        if any(name.lower().startswith(_SELLERS_HEADERS) for name in headers):
            self.sellers.add(model.base_url)
        if model.base_url not in self._answered:
            self._answered.add(model.base_url)
            self._asked.pop(model.base_url, None)  # it may have been asked before it was up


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
