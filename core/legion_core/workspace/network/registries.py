"""Which package registries a workspace may reach, and which of the user's variables log in to them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from legion_core.workspace.dependencies.project_files import read_text
from legion_core.workspace.network.readers import NPM, Source, read_variables
from legion_core.workspace.network.tool_settings import find_settings

# Code forges and the clouds' general storage are left out: they serve far more than packages.
PUBLIC = (
    "pypi.org", "pypi.python.org", "files.pythonhosted.org", "download.pytorch.org",
    "conda.anaconda.org", "repo.anaconda.com",
    "registry.npmjs.org", "registry.npmjs.com", "registry.yarnpkg.com", "repo.yarnpkg.com", "nodejs.org",
    "jsr.io", "npm.jsr.io",
    "crates.io", "index.crates.io", "static.crates.io", "static.rust-lang.org",
    "proxy.golang.org", "sum.golang.org",
    "repo.maven.apache.org", "repo1.maven.org", "maven.google.com", "dl.google.com", "repo.clojars.org",
    "plugins.gradle.org", "plugins-artifacts.gradle.org", "services.gradle.org", "downloads.gradle.org",
    "rubygems.org", "index.rubygems.org", "packagist.org", "repo.packagist.org",
    "api.nuget.org", "globalcdn.nuget.org", "repo.hex.pm", "builds.hex.pm", "pub.dev",
    "hackage.haskell.org", "cdn.cocoapods.org", "cran.r-project.org", "cloud.r-project.org", "www.cpan.org",
)  # fmt: skip
_NOT_REGISTRIES = ("github.com", "api.github.com", "upload.pypi.org")

_REFERENCE = r"\$\{(?:env\.)?(\w+)[^}]*\}"


class Registries(Struct, frozen=True):
    """The registries that the user's tools use, and what logging in to them takes."""

    hosts: tuple[str, ...] = PUBLIC  # as entries of `sandboxNetwork`
    variables: frozenset[str] = frozenset()  # those that a private registry needs
    mentioned: frozenset[str] = frozenset()  # every variable that a login in a file refers to
    private: frozenset[str] = frozenset()  # the hosts that are not public
    private_tools: frozenset[str] = frozenset()  # of "cargo", "poetry" and "uv", those with a named private registry
    npm_registry: str = NPM  # where a login that names no registry goes
    files: tuple[str, ...] = ()  # the settings that were read, which may hold logins


def find_registries(env: Mapping[str, str], project: Path | None) -> Registries:
    """`project` must be the user's own checkout: in a workspace's, an agent could name any host."""
    files = find_settings(env, project)
    sources: list[Source] = []
    for path, reader in files.items():
        with suppress(Exception):  # parsers have many errors, and a setting may have any shape; its tool will complain
            sources.extend(reader(read_text(path)))
    sources.extend(read_variables(env))

    defaults = [source.url for source in sources if source.tool == "npm default"]
    npm_registry = defaults[-1] if defaults else NPM
    found = [(source, entry_for(expand(source.url or npm_registry, env))) for source in sources]
    private = {entry for source, entry in found if entry and entry not in PUBLIC and not source.is_login}

    mentioned: set[str] = set()
    for_private: set[str] = set()
    for source, entry in found:
        referred = set(re.findall(_REFERENCE, f"{source.url} {source.login}"))
        if source.is_login:
            mentioned |= referred
        referred.add(source.variable)
        if entry in private:
            for_private |= referred | _login_variables(source, entry)
    return Registries(
        hosts=(*PUBLIC, *sorted(private)),
        variables=frozenset(for_private & env.keys()),
        mentioned=frozenset(mentioned & env.keys()),
        private=frozenset(private),
        private_tools=frozenset(source.tool for source, entry in found if source.name and entry in private),
        npm_registry=expand(npm_registry, env),
        files=tuple(map(str, files)),
    )


def expand(text: str, env: Mapping[str, str]) -> str:
    return re.sub(_REFERENCE, lambda match: env.get(match[1]) or match[0].partition("-")[2][:-1], text)


def entry_for(url: str) -> str:
    """A registry's URL as an entry of `sandboxNetwork`; empty if it is no such thing."""
    try:
        parts = urlsplit(url.strip().removeprefix("sparse+"))
        port = parts.port
    except ValueError:
        return ""
    host = loopback_as_localhost((parts.hostname or "").removesuffix("."))
    if parts.scheme not in ("http", "https") or host in _NOT_REGISTRIES or not re.fullmatch(r"\w[\w.-]*", host):
        return ""
    if host == "localhost":
        return f"localhost:{port or (443 if parts.scheme == 'https' else 80)}"
    return host if port in (None, 80, 443) else f"{host}:{port}"


def loopback_as_localhost(host: str) -> str:
    return "localhost" if re.fullmatch(r"127[\d.]+|::1|0\.0\.0\.0|.*\.localhost", host) else host


def _login_variables(source: Source, entry: str) -> set[str]:
    """The variables from which tools take the login to a registry, of their own accord."""
    bundler = entry.partition(":")[0].upper().replace("-", "___").replace(".", "__")
    name = re.sub(r"\W", "_", source.name).upper()
    if not name:
        return {f"BUNDLE_{bundler}"}
    stems = (f"UV_INDEX_{name}", f"POETRY_HTTP_BASIC_{name}", f"CARGO_REGISTRIES_{name}")
    return {f"{stem}_{part}" for stem in stems for part in ("USERNAME", "PASSWORD", "TOKEN")}
