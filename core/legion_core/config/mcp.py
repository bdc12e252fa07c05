"""The servers that `mcp.json` declares."""

import os
from pathlib import Path
from typing import Any, Literal

from msgspec import field
from msgspec.structs import replace

from legion_core.config.files import convert, read_json
from legion_core.config.settings import Amount, Count, Section
from legion_core.config.spelling import address_problem, plain_key, tidied
from legion_core.protocol.errors import BadSetup

Exposure = Literal["direct", "hidden", "codemode", "codemode-deferred", "deferred"]  # all but `hidden` mean `direct`


class OAuth(Section, frozen=True):
    """For a server that needs more than its url to be signed in to."""

    client_id: str | None = None
    client_secret: str | None = None  # as written, like a header
    client_name: str = "Legion"
    scope: str = ""
    callback_port: Count = 0
    callback_url: str | None = None
    auth_server_metadata_url: str = ""


class McpServer(Section, frozen=True):
    """It has a `command` or a `url`. Values of `env` and `headers` are as written: see `Secrets.resolve`."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    oauth: OAuth = OAuth()
    type: str | None = None
    timeout: Amount = 60  # seconds, for each request
    description: str = ""
    enabled: bool = True
    exposure: Exposure | None = None
    tool_exposure: dict[str, Exposure] = field(default_factory=dict)


class _File(Section, frozen=True):
    mcp_servers: dict[str, Any] = field(default_factory=dict)
    servers: Any = None  # where VS Code keeps them


def load_servers(files: list[Path], warnings: list[str]) -> dict[str, McpServer]:
    """The enabled servers, by name. A later file replaces, or switches, an earlier one's."""
    servers: dict[str, McpServer] = {}
    for file in files:
        try:
            written = convert(read_json(file), _File, file)
            if written.servers and not written.mcp_servers:
                raise BadSetup(f"{file}: they belong under `mcpServers`, not `servers`")
        except BadSetup as error:
            warnings.append(f"Skipped its MCP servers: {error}")
            continue
        for name, raw in written.mcp_servers.items():
            try:
                servers[name] = _server(name, tidied(raw, McpServer), servers, file)
            except BadSetup as error:
                warnings.append(f"Skipped the MCP server {name}: {error}")
    return {name: server for name, server in servers.items() if server.enabled}


def _server(name: str, raw: Any, earlier: dict[str, McpServer], file: Path) -> McpServer:
    server = convert(raw, McpServer, file, f"mcpServers.{name}")
    if name in earlier and not (server.command or server.url or server.type):
        switches = {"enabled": "enabled", "exposure": "exposure", "toolExposure": "tool_exposure"}
        return replace(earlier[name], **{own: getattr(server, own) for key, own in switches.items() if key in raw})
    if not (server.enabled or server.command or server.url):  # a project may switch off what only some users have
        return server
    if raw.get("auth"):
        raise BadSetup(f"{file}: `auth` is not supported. Give the token in an Authorization header.")
    if problem := _problem(name, server, earlier):
        raise BadSetup(f"{file}: {problem}")
    command, cwd = server.command and _at_home(server.command), server.cwd and _at_home(server.cwd)
    return replace(server, command=command, cwd=cwd, args=tuple(map(_at_home, server.args)))


def _problem(name: str, server: McpServer, earlier: dict[str, McpServer]) -> str | None:
    if not (name.isascii() and name.replace("-", "_").replace("_", "x").isalnum()):
        return "a name may hold only letters, digits, _ and -"
    if any(other != name and other.replace("-", "_") == name.replace("-", "_") for other in earlier):
        return "another server's name differs from it only in - and _"
    if plain_key(server.type or "http") not in ("stdio", "http", "streamablehttp"):
        return "its type must be stdio or http (a server that documents /sse often has /mcp too)"
    if bool(server.command) == bool(server.url):
        return "it needs either a command or a url"
    if server.url and (problem := address_problem(server.url)):
        return f"its url {problem}"
    return None


def _at_home(path: str) -> str:
    return os.path.expanduser(path) if path.startswith("~/") else path
