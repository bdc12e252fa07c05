"""The MCP servers that `mcp.json`, and Claude Code's counterparts of it, declare."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from legion_core.config.fields import About, Amount, Count, Section, address_problem, plain_key
from legion_core.config.files import read_json
from legion_core.config.notes import Notes
from legion_core.config.secrets import Secrets, looks_secret
from legion_core.config.validation import validate
from legion_core.protocol.errors import BadSetup
from legion_core.system.masking import real_secrets

_VARIABLE = r"(?a)\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}"
# The keys with which a later file may change an earlier one's server, and the field that each sets.
_SWITCHES = {"enabled": "enabled", "disabled": "enabled", "exposure": "exposure", "toolExposure": "tool_exposure"}

Exposure = Literal["direct", "hidden", "codemode", "codemode-deferred", "deferred"]  # all but `hidden` mean `direct`


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


Word = Annotated[str, About(read=_as_text)]  # a port or a switch is often written with no quotes


class OAuth(Section, frozen=True):
    """For a server that needs more than its url to be signed in to."""

    client_id: Annotated[str | None, About("For a server that takes only clients that you have registered")] = None
    client_secret: Annotated[str | None, About("That client's secret, which may be `${NAME}` or `!command`")] = None
    client_name: Annotated[str, About("For a server that registers only certain names")] = "Legion"
    scope: Annotated[str, About("For one that doesn't say which scopes it needs")] = ""
    callback_port: Annotated[Count, About("Fixes the redirect at `http://127.0.0.1:PORT/callback`")] = 0
    callback_url: Annotated[str | None, About("Or at another address on loopback")] = None
    auth_server_metadata_url: Annotated[str, About("The right authorization server's `/.well-known/` address")] = ""


class McpServer(Section, frozen=True):
    """It has a `command` or a `url`. Values of `env` and `headers` are as written: see `Secrets.resolve`."""

    command: Annotated[str | None, About("A program, which speaks on its standard input and output")] = None
    args: Annotated[tuple[Word, ...], About("Its arguments")] = ()
    env: Annotated[dict[str, Word], About("Its variables. A value may be `${NAME}` or `!command`")] = {}
    cwd: Annotated[str | None, About("Its working directory")] = None
    url: Annotated[str | None, About("A streamable HTTP server, in place of a program", "serverUrl")] = None
    headers: Annotated[dict[str, str], About("Its headers. A value may be `${NAME}` or `!command`")] = {}
    oauth: OAuth = OAuth()
    type: Annotated[str | None, About("`stdio` or `http`; it is not needed")] = None
    timeout: Annotated[Amount, About("Seconds that a call may go with no answer or progress")] = 60
    description: Annotated[str, About("For the prompt, in place of the server's own instructions")] = ""
    enabled: Annotated[bool, About("A project can switch one of your servers with just this key")] = True
    disabled: Annotated[bool, About("The opposite of `enabled`")] = False
    exposure: Annotated[Exposure | None, About("`hidden` hides the server's tools, and `direct` shows them")] = None
    tool_exposure: Annotated[dict[str, Exposure], About("The same, by a tool's name or a pattern")] = {}


class McpFile(Section, frozen=True):
    """For the schema. Each server is validated by itself, so that a bad one spoils no other."""

    mcp_servers: Annotated[dict[str, McpServer], About("Servers, by name")] = {}


class Declared(Struct):
    """The servers of one file, as they are written."""

    file: Path
    servers: dict[str, Any]
    claude_variables: dict[str, str] | None = None  # those that Claude Code sets, if the file is one of its own


def declared_in(file: Path, notes: Notes) -> dict[str, Any]:
    """Under `mcpServers`, or `servers` as VS Code has them, or with no wrapper."""
    with notes.skipping(file, "its MCP servers"):
        data = read_json(file)
        wrapper = next((key for key in data if plain_key(key) in ("mcpservers", "servers")), None)
        if wrapper is None:
            return {name: entry for name, entry in data.items() if isinstance(entry, dict)}
        if not isinstance(data[wrapper], dict):
            raise BadSetup(f"{file}: {wrapper} should be an object")
        return dict(data[wrapper])
    return {}


def load_servers(files: list[Declared], secrets: Secrets, notes: Notes) -> tuple[dict[str, McpServer], dict[str, Path]]:
    """The enabled servers, and the file of each. A later file replaces, or switches, an earlier one's."""
    servers: dict[str, McpServer] = {}
    sources: dict[str, Path] = {}
    for declared in files:
        for name, raw in declared.servers.items():
            with notes.skipping(declared.file, f"the MCP server {name}"):
                servers[name] = _server(name, raw, servers, declared, secrets)
                if name in sources:
                    notes.unused[f"the MCP server {name} of {sources[name]}"] = f"{declared.file} overrides it"
                sources[name] = declared.file
    for name, server in servers.items():
        if not server.enabled:
            notes.unused[f"the MCP server {name}"] = f"it is switched off in {sources[name]}"
    return {name: server for name, server in servers.items() if server.enabled}, sources


def _server(name: str, raw: Any, earlier: dict[str, McpServer], declared: Declared, secrets: Secrets) -> McpServer:
    written = validate(raw, McpServer, declared.file, f"mcpServers.{name}")
    server = replace(written.value, enabled=written.value.enabled and not written.value.disabled)
    if name in earlier and not (server.command or server.url or server.type):
        stated = {own: getattr(server, own) for key, own in _SWITCHES.items() if key in written.stated}
        return replace(earlier[name], **stated)
    if not (server.enabled or server.command or server.url):  # a project may switch off what only some users have
        return server
    if written.stated.get("auth"):
        raise BadSetup(f"{declared.file}: `auth` is not supported. Give the token in an Authorization header.")
    server = _expanded(server, declared, secrets)
    if server.enabled and (problem := _problem(name, server, earlier)):
        raise BadSetup(f"{declared.file}: {problem}")
    return server


def _expanded(server: McpServer, declared: Declared, secrets: Secrets) -> McpServer:
    """With its variables filled in. Those of `env` and `headers` are left for `Secrets.resolve`, at each start."""
    given = declared.claude_variables or {}

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        found = given.get(name) or os.environ.get(name) or default
        if found is None and server.enabled and name not in server.env:  # the program itself may expand one of its own
            raise BadSetup(f"{declared.file}: it needs the environment variable {name}, which is not set")
        if found and found != default and looks_secret(name):
            secrets.mask_too(set(real_secrets([found])) - secrets.values)
        return match[0] if found is None else found

    def filled(text: str) -> str:
        text = re.sub(_VARIABLE, value, text) if "${" in text else text
        return os.path.expanduser(text) if text.startswith("~/") else text

    def literal(values: dict[str, str]) -> dict[str, str]:
        """To Claude Code, a leading `!` and a bare `$` are plain text."""
        if declared.claude_variables is None:
            return values
        for name, path in given.items():
            values = {key: text.replace(f"${{{name}}}", path) for key, text in values.items()}
        return {key: re.sub(r"^!|\$(?!\{)", r"$\g<0>", text) for key, text in values.items()}

    return replace(
        server,
        command=server.command and filled(server.command),
        args=tuple(map(filled, server.args)),
        cwd=server.cwd and filled(server.cwd),
        url=server.url and filled(server.url),
        env=literal(server.env),
        headers=literal(server.headers),
    )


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
