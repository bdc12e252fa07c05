"""The user's logins to registries, copied with only those that a workspace may have."""

import os
import re
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from legion_core.workspace.dependencies.project_files import read_text
from legion_core.workspace.network.readers import NPM_LOGIN, npm_settings
from legion_core.workspace.network.registries import Registries, entry_for, expand, loopback_as_localhost
from legion_core.workspace.network.tool_settings import netrc_path, npmrc_path

_FORGES = ("gitlab.com", "bitbucket.org", "codeberg.org")  # they have registries, but the same login can push


def registry_logins(
    registries: Registries, env: Mapping[str, str], folder: Path, opened: Collection[str] = ()
) -> dict[str, str]:
    """Writes filtered copies of `.netrc` and `.npmrc` into `folder`, and returns the variables that lead tools to them.

    A public registry's login could publish, and even an install runs an agent's scripts. So only the private ones stay,
    unless the user has `opened` the file.
    """
    hosts = set(registries.private)
    added = {}
    if text := _unless_opened(netrc_path(env), opened):
        machines = {host.partition(":")[0] for host in hosts if host not in _FORGES}
        added["NETRC"] = _write(folder / "netrc", _filter_netrc(text, machines))
    if text := _unless_opened(npmrc_path(env), opened):
        copy = _write(folder / "npmrc", _filter_npmrc(text, hosts, registries.npm_registry, env))
        added["NPM_CONFIG_USERCONFIG"] = copy
        added["npm_config_userconfig"] = copy  # `npm run` sets this spelling
    return added


def _unless_opened(file: Path, opened: Collection[str]) -> str:
    return "" if os.path.realpath(file) in opened else read_text(file)


def _filter_netrc(text: str, machines: set[str]) -> str:
    """Keeps each word as it is written, since tools differ on quoting. `default` would go to any host, so it goes."""
    text = re.sub(r"(?m)^\s*#.*|^\s*macdef\b.*(\n.+)*", "", text)
    words = iter(re.findall(r'"(?:\\.|[^"\\\n])*"(?!\S)|\S+', text))
    lines = []
    wanted = False
    for word in words:
        if word == "default":
            wanted = False
        elif word in ("machine", "login", "user", "account", "password"):
            value = next(words, "")
            if word == "machine":
                wanted = loopback_as_localhost(value.strip('"').lower()) in machines
            if wanted:
                lines.append(f"{word} {value}\n")
    return "".join(lines)


def _filter_npmrc(text: str, hosts: set[str], default: str, env: Mapping[str, str]) -> str:
    lines = []
    for key, value in npm_settings(text):
        if key.startswith("//"):
            wanted = entry_for(expand(f"https:{key.rpartition(':')[0]}", env)) in hosts
        elif re.fullmatch(NPM_LOGIN, key):
            wanted = entry_for(default) in hosts
        elif key.endswith("registry"):
            wanted = "@" not in value or entry_for(expand(value.strip("\"'"), env)) in hosts
        else:
            wanted = not re.search(r"(?i)proxy|token|password|secret", key)
        if wanted:
            lines.append(f"{key}={value}\n")
    return "".join(lines)


def _write(path: Path, text: str) -> str:
    """Replaces a link that an agent may have left at `path`, where `write_atomic` would follow it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as draft:
        draft.write(text)
    os.replace(draft.name, path)
    return str(path)
