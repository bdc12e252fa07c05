"""Getting a page's text from the public web, and from nowhere else."""

import asyncio
import ipaddress
import re
import socket
import ssl
import sys
from contextlib import suppress
from functools import cache
from html.parser import HTMLParser
from urllib.parse import urljoin

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from legion_core.protocol.errors import Refusal

MAX_DOWNLOAD = 5 << 20
MAX_REDIRECTS = 10
TIMEOUT = 30
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_UNSEEN = {"script", "style", "template", "svg", "noscript"}
_BLOCKS = {"p", "div", "br", "tr", "ul", "ol", "dt", "dd", "table", "section", "article", "blockquote", "title", "pre"}
_LEADS = {"li": "- "} | {f"h{level}": "#" * level + " " for level in range(1, 7)}


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if inner is None and ip.is_site_local:
            return False
        ip = inner or ip
    return ip.is_global and not ip.is_multicast and not ip.is_reserved


class _PublicOnly(aiohttp.ThreadedResolver):
    """The connection uses the very addresses that were checked, so a name cannot change its answer in between."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if not found or not all(is_public(each["host"]) for each in found):
            raise Refusal("PRIVATE_ADDRESS", f"{host} is not a public address, and fetch reaches no others.")
        return found

    async def check(self, url: URL) -> None:
        await self.resolve(*host_of(url), socket.AF_UNSPEC)  # aiohttp would not ask about a numeric host


def host_of(address: str | URL) -> tuple[str, int]:
    """With its port."""
    with suppress(ValueError):
        url = URL(address.strip()) if isinstance(address, str) else address
        if url.scheme in ("http", "https") and url.raw_host and url.port is not None:
            return url.raw_host, url.port
    raise Refusal("INVALID_PARAMS", f"{address} is not an http or https address.")


async def page_text(address: str) -> str:
    resolver = _PublicOnly()
    try:
        url = URL(address.strip())
        connector = aiohttp.TCPConnector(resolver=resolver, ssl=system_trust())
        async with asyncio.timeout(TIMEOUT), aiohttp.ClientSession(connector=connector, trust_env=False) as session:
            for _ in range(MAX_REDIRECTS + 1):
                await resolver.check(url)
                async with session.get(url, allow_redirects=False, headers={"User-Agent": "Legion"}) as response:
                    if response.status // 100 != 3 or "Location" not in response.headers:
                        return await _text_of(response)
                    site = host_of(url)[0]
                    url = url.join(URL(response.headers["Location"]))
                    if host_of(url)[0] != site:  # each host must pass the rules and the gate
                        return f"[That redirects to another host. Fetch it there: {url}]"
    except TimeoutError:
        raise Refusal("FETCH_FAILED", f"{address} did not answer within {TIMEOUT} seconds.") from None
    except (aiohttp.ClientError, OSError, ValueError, LookupError) as error:
        raise Refusal("FETCH_FAILED", f"{address}: {error}") from None
    raise Refusal("FETCH_FAILED", f"{address} redirects more than {MAX_REDIRECTS} times.")


async def _text_of(response: aiohttp.ClientResponse) -> str:
    if response.status >= 400:
        raise Refusal("FETCH_FAILED", f"{response.url} answered {response.status} {response.reason}.")
    body = bytearray()
    while len(body) < MAX_DOWNLOAD and (chunk := await response.content.read(1 << 16)):
        body += chunk
    if b"\0" in body[:8000] or response.content_type == "application/pdf":
        return f"{response.url} is a binary file ({response.content_type}), not text."
    text = body.decode(response.charset or "utf-8", errors="replace").removeprefix("\ufeff")
    return await asyncio.to_thread(html_text, text, str(response.url)) if "html" in response.content_type else text


def html_text(html: str, base: str) -> str:
    """What a reader sees, with headings, list items and the addresses of links."""
    page = _Page(base)
    page.feed(html)
    page.close()
    lines = (line.rstrip() for line in "".join(page.parts).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


class _Page(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self.parts = ["\n"]
        self._base = base
        self._link = ""
        self._unseen = 0
        self._preformatted = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen += tag in _UNSEEN
        self._preformatted |= tag == "pre"
        if tag == "a":
            self._link = dict(attrs).get("href") or ""
        elif tag in _BLOCKS or tag in _LEADS:
            self.parts.append("\n" + _LEADS.get(tag, ""))
        elif tag in ("td", "th"):
            self.parts.append("| ")

    def handle_endtag(self, tag: str) -> None:
        self._unseen -= tag in _UNSEEN and self._unseen > 0
        self._preformatted &= tag != "pre"
        if tag == "a" and re.match(r"https?://[^\[\]]+$|[^#:\[\]]+(#|$)", self._link):
            self.handle_data(f" ({urljoin(self._base, self._link)})")
        elif tag in _BLOCKS or (tag in _LEADS and tag != "li"):
            self.parts.append("\n")
        elif tag in ("td", "th"):
            self.parts.append(" ")

    def handle_data(self, data: str) -> None:
        if not self._preformatted:
            data = re.sub(r"\s+", " ", data)
            data = data.lstrip() if self.parts[-1][-1] in " \n" else data
        if data and not self._unseen:
            self.parts.append(data)


@cache
def system_trust() -> ssl.SSLContext | bool:
    """For aiohttp's `ssl`, where True stands for the bundle that it has loaded already."""
    if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        return True  # truststore would use that same bundle, and parse it again for each connection
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()  # so that SSL_CERT_FILE counts too
    return context
