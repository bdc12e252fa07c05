"""Whether a model runs on a server of the user's own, or on one that somebody charges for."""

import asyncio
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from legion_core.config.model import Model
from legion_core.llm.families import is_proprietary
from legion_core.llm.hosts import is_known_host


class Hosting:
    """Remembers which addresses are public, since finding out may take a DNS query."""

    def __init__(self) -> None:
        self._public: dict[str, bool] = {}  # by base URL

    async def is_hosted(self, model: Model) -> bool:
        """A private address proves nothing by itself: it may be a proxy's."""
        in_ollamas_cloud = model.id.endswith((":cloud", "-cloud"))
        if model.builtin or is_known_host(model.provider) or is_proprietary(model.id) or in_ollamas_cloud:
            return True
        if model.base_url not in self._public:
            self._public[model.base_url] = await _is_public(model.base_url)
        return self._public[model.base_url]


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
