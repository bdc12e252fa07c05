"""The user's own proxy, which the gate goes through."""

import asyncio
import ipaddress
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from legion_core.workspace.network import addresses, streams
from legion_core.workspace.network.messages import Failure, Request, encode, status_of


class Proxy(NamedTuple):
    """The user's own proxy, and the header lines that log in to it."""

    address: addresses.Address
    login: list[str]


def proxy_for(env: Mapping[str, str], scheme: str, host: str, port: int) -> Proxy | None:
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    name = next((name for name in names if env.get(name, "").strip()), None)
    exempt = env.get("no_proxy") or env.get("NO_PROXY") or ""
    if name is None or any(_exempts(entry, host, port) for entry in exempt.replace(",", " ").split()):
        return None
    written = re.fullmatch(r"(?s)(?:(\w+)://)?(?:(.*)@)?(.*?)/?", env[name].strip())
    assert written
    cure = 'Set it to an http:// proxy, or set sandboxNetwork to "open".'
    if written[1] and written[1].lower() != "http":
        raise Failure(502, f"Legion's sandbox can't go through the {written[1]}:// proxy in {name}. {cure}")
    try:
        address = addresses.parse_address(written[3])
    except ValueError:
        raise Failure(502, f"Legion's sandbox can't read the proxy address in {name}. {cure}") from None
    if not written[2]:
        return Proxy(address, [])
    login = written[2] if ":" in written[2] else f"{written[2]}:"
    return Proxy(address, [f"Proxy-Authorization: Basic {b64encode(unquote_to_bytes(login)).decode()}"])


def local_proxy_ports(env: Mapping[str, str]) -> set[int]:
    """The ports of the user's proxies on this machine."""
    written = [value for name, value in env.items() if name.lower() in ("http_proxy", "https_proxy", "all_proxy")]
    return set(addresses.local_ports(re.sub("//.*@", "//", url) for url in written))


def _exempts(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY covers a host."""
    if ip := addresses.as_ip(host):
        with suppress(ValueError):
            return ip in ipaddress.ip_network(entry, strict=False)
    exempt = addresses.parse_entry(entry)
    if exempt is None:
        return entry == "*"
    return f".{host}".endswith(f".{exempt.host.removeprefix('*.')}") and exempt.port in (None, port)


async def through(proxy: Proxy, request: Request) -> streams.Stream:
    reader, writer = await streams.connect(await addresses.resolve(proxy.address.host), proxy.address.port or 80)
    if request.method == "CONNECT":
        try:
            writer.write(encode([f"CONNECT {request.target} HTTP/1.1", f"Host: {request.target}", *proxy.login]))
            status = status_of(await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), streams.WAIT_SECONDS))
            if status // 100 != 2:
                raise OSError("it refused the login" if status == 407 else f"it answered {status}")
        except BaseException:
            streams.drop(writer)
            raise
    return reader, writer
