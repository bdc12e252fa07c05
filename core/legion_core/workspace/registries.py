"""Which package registries a workspace may reach, and which of the user's logins to them it gets."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from legion_core.config.files import read_text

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
_FORGES = ("gitlab.com", "bitbucket.org", "codeberg.org")  # they have registries, but the same login can push
_NPM = "https://registry.npmjs.org"

_URL = r"https?://[^\s\"'<>,|]+"
_REFERENCE = r"\$\{(?:env\.)?(\w+)[^}]*\}"
_URL_VARIABLE = (
    r"(?i)(PIP|UV)_((EXTRA_)?INDEX_URL|FIND_LINKS)|UV_(DEFAULT_)?INDEX|UV_PYTHON_INSTALL_MIRROR|PDM_PYPI_URL"
    r"|POETRY_REPOSITORIES_(?P<poetry>\w+)_URL|CARGO_REGISTRIES_(?P<cargo>\w+)_INDEX|RUSTUP_DIST_SERVER"
    r"|(P?NPM|BUN)_CONFIG_(@.+:)?REGISTRY|YARN_(REGISTRY|NPM_REGISTRY_SERVER)|COREPACK_NPM_REGISTRY"
    r"|GOPROXY|GOSUMDB|CONDA_CHANNEL(S|_ALIAS)|BUNDLE_MIRROR__.+|MVNW_REPOURL|PUB_HOSTED_URL|HEX_MIRROR"
)
_NPM_LOGIN = r"(?i:(?:(//.*):)?(?:_auth|_?authtoken|_password|key|otp))"


class Registries(Struct, frozen=True):
    """The registries that the user's tools use, and what logging in to them takes."""

    hosts: tuple[str, ...] = PUBLIC  # as entries of `sandboxNetwork`
    variables: frozenset[str] = frozenset()  # those that a private registry needs
    install_variables: frozenset[str] = frozenset()  # logins to a public registry, which could also publish
    mentioned: frozenset[str] = frozenset()  # every variable that a login in a file refers to
    private: frozenset[str] = frozenset()  # the hosts that are not public
    private_tools: frozenset[str] = frozenset()  # of "cargo", "poetry" and "uv", those with a named private registry
    npm_registry: str = _NPM  # where a login that names no registry goes
    files: tuple[str, ...] = ()  # the settings that were read, which may hold logins


class _Source(NamedTuple):
    """A registry that a setting names, or with `is_login`, one that a login is for."""

    url: str  # a login's is empty for npm's default registry
    tool: str = ""
    name: str = ""  # the tool's own name for it, of which it makes the names of login variables
    login: str = ""  # text that may refer to variables
    variable: str = ""  # the one that holds this setting
    is_login: bool = False


_Reader = Callable[[str], Iterator[_Source]]


def find_registries(env: Mapping[str, str], project: Path | None) -> Registries:
    """`project` must be the user's own checkout: in a workspace's, an agent could name any host."""
    files = _settings(env, project)
    sources: list[_Source] = []
    for path, reader in files.items():
        with suppress(Exception):  # parsers have many errors, and a setting may have any shape; its tool will complain
            sources.extend(reader(_text(path)))
    sources.extend(_read_variables(env))

    defaults = [source.url for source in sources if source.tool == "npm default"]
    npm_registry = defaults[-1] if defaults else _NPM
    found = [(source, _entry(_expand(source.url or npm_registry, env))) for source in sources]
    private = {entry for source, entry in found if entry and entry not in PUBLIC and not source.is_login}

    mentioned: set[str] = set()
    for_private: set[str] = set()
    for_public: set[str] = set()
    for source, entry in found:
        referred = set(re.findall(_REFERENCE, f"{source.url} {source.login}"))
        if source.is_login:
            mentioned |= referred
        referred.add(source.variable)
        if entry in private:
            for_private |= referred | _login_variables(source, entry)
        elif entry in PUBLIC:
            for_public |= referred
    return Registries(
        hosts=(*PUBLIC, *sorted(private)),
        variables=frozenset(for_private & env.keys()),
        install_variables=frozenset((for_public - for_private) & env.keys()),
        mentioned=frozenset(mentioned & env.keys()),
        private=frozenset(private),
        private_tools=frozenset(source.tool for source, entry in found if source.name and entry in private),
        npm_registry=_expand(npm_registry, env),
        files=tuple(map(str, files)),
    )


def registry_logins(registries: Registries, env: Mapping[str, str], folder: Path, *, install: bool) -> dict[str, str]:
    """Write filtered copies of `.netrc` and `.npmrc` into `folder`, and return the variables that lead tools to them.

    With `install` they hold the logins to public registries too, so no agent should see that folder.
    """
    hosts = set(registries.hosts if install else registries.private)
    prefix = "install-" if install else ""
    # Yarn and pnpm reject a whole file that refers to a variable which is not set.
    added = dict.fromkeys(registries.mentioned - registries.variables, "")
    if install:
        added |= {name: env[name] for name in registries.install_variables if name in env}
    if text := _text(netrc_path(env)):
        machines = {host.partition(":")[0] for host in hosts if install or host not in _FORGES}
        added["NETRC"] = _write(folder / f"{prefix}netrc", _filter_netrc(text, machines))
    if text := _text(npmrc_path(env)):
        copy = _write(folder / f"{prefix}npmrc", _filter_npmrc(text, hosts, registries.npm_registry, env))
        added["NPM_CONFIG_USERCONFIG"] = copy
        added["npm_config_userconfig"] = copy  # `npm run` sets this spelling
    return added


def pip_has_proxy(env: Mapping[str, str]) -> bool:
    return "PIP_PROXY" in env or any(re.search(r"(?m)^proxy\s*[=:]", _text(path)) for path in _pip_files(env))


# Where the settings are


def home_path(env: Mapping[str, str], variable: str = "", usual: str = "") -> Path:
    """The path that a variable holds, or else the `usual` one in the user's home."""
    home = Path(env.get("HOME") or os.path.expanduser("~"))
    return home / (env.get(variable) or usual).removeprefix("~/")


def netrc_path(env: Mapping[str, str]) -> Path:
    return home_path(env, "NETRC", ".netrc")


def npmrc_path(env: Mapping[str, str]) -> Path:
    variable = "npm_config_userconfig" if env.get("npm_config_userconfig") else "NPM_CONFIG_USERCONFIG"
    return home_path(env, variable, ".npmrc")


def settings_files(env: Mapping[str, str]) -> list[str]:
    """The user's and the system's settings of package tools."""
    return list(map(str, _settings(env, None)))


def _pip_files(env: Mapping[str, str]) -> list[Path]:
    home = home_path(env)
    folders = [Path("/etc"), Path("/etc/xdg/pip"), Path("/Library/Application Support/pip"), home / ".pip"]
    folders += [home_path(env, "XDG_CONFIG_HOME", ".config") / "pip", home / "Library/Application Support/pip"]
    if env.get("VIRTUAL_ENV"):
        folders.append(Path(env["VIRTUAL_ENV"]))
    if env.get("PIP_CONFIG_FILE") == os.devnull:
        return []
    return [*(folder / "pip.conf" for folder in folders), home_path(env, "PIP_CONFIG_FILE", ".pip/pip.conf")]


def _settings(env: Mapping[str, str], project: Path | None) -> dict[Path, _Reader]:
    """The files that exist, each with its reader. Of one tool's, a later one overrides an earlier one."""
    home = home_path(env)
    config = home_path(env, "XDG_CONFIG_HOME", ".config")
    mac = home / "Library/Application Support"
    cargo = home_path(env, "CARGO_HOME", ".cargo")
    gradle = home_path(env, "GRADLE_USER_HOME", ".gradle")
    system_npm = [Path(folder, "etc/npmrc") for folder in ("/", "/usr", "/usr/local", "/opt/homebrew")]
    places: dict[_Reader, list[Path]] = {
        _read_pip: _pip_files(env),
        _read_npmrc: [
            *system_npm, home_path(env, "NPM_CONFIG_GLOBALCONFIG", "/etc/npmrc"), config / "pnpm/rc",
            home / "Library/Preferences/pnpm/rc", npmrc_path(env),
        ],
        _read_yarn: [home / ".yarnrc.yml"],
        _read_toml: [
            Path("/etc/uv/uv.toml"), config / "uv/uv.toml", home_path(env, "UV_CONFIG_FILE", "/etc/uv/uv.toml"),
            cargo / "config.toml", cargo / "config", home / ".bunfig.toml",
        ],
        _read_maven: [Path("/etc/maven/settings.xml"), home / ".m2/settings.xml"],
        _read_gradle: [gradle / "init.gradle", gradle / "init.gradle.kts", *_matching(gradle, "init.d/*.gradle*")],
        _read_lines: [
            home_path(env, "GOENV", str(config / "go/env")), mac / "go/env", home / ".yarnrc", home / ".gemrc",
            home / ".bundle/config", Path("/etc/conda/.condarc"), home_path(env, "CONDARC", ".condarc"),
        ],
    }  # fmt: skip
    if project:
        patterns: dict[_Reader, tuple[str, ...]] = {
            _read_pip: ("*requirements*.txt", "requirements*.in", "requirements/*.txt", ".venv/pip.conf"),
            _read_npmrc: (".npmrc",),
            _read_yarn: (".yarnrc.yml",),
            _read_toml: ("pyproject.toml", "uv.toml", "Pipfile", ".cargo/config.toml", ".cargo/config", "bunfig.toml"),
            _read_maven: ("pom.xml", ".mvn/settings.xml"),
            _read_gradle: ("settings.gradle*", "build.gradle*"),
            _read_lines: (".yarnrc", "Gemfile", ".bundle/config", ".condarc", "pnpm-workspace.yaml"),
        }
        for reader, names in patterns.items():
            places[reader] += [path for name in names for path in _matching(project, name)]
    return {path: reader for reader, paths in places.items() for path in paths if os.path.isfile(path)}


def _matching(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]
    except OSError:
        return []


def _text(path: Path) -> str:
    try:
        return read_text(path)
    except (OSError, ValueError):
        return ""


# What they say


def _read_variables(env: Mapping[str, str]) -> Iterator[_Source]:
    for variable, value in env.items():
        if match := re.fullmatch(_URL_VARIABLE, variable):
            for name, url in re.findall(rf"(?:([\w.-]+)=)?({_URL})", value):
                is_default = variable.upper() in ("NPM_CONFIG_REGISTRY", "YARN_NPM_REGISTRY_SERVER")
                tool = "npm default" if is_default else variable.partition("_")[0].lower()
                yield _Source(url, tool, match["poetry"] or match["cargo"] or name, variable=variable)
        elif match := re.fullmatch(rf"(?i)npm_config_{_NPM_LOGIN}|YARN_NPM_AUTH_(?:TOKEN|IDENT)", variable):
            yield _Source(f"https:{match[1]}" if match[1] else "", variable=variable, is_login=True)


def _read_pip(text: str) -> Iterator[_Source]:
    """`pip.conf`, or a requirements file."""
    text = re.sub(r"(?m)(^|\s)[#;].*", "", text).replace("\\\n", " ")
    option = r"(?m)^\s*(?:(?:--)?(?:(?:extra[-_])?index[-_]url|find[-_]links)|-[if])[ \t=:]*(.*(?:\n[ \t]+http.*)*)"
    for value in re.findall(option, text):
        yield from map(_Source, re.findall(_URL, value))


def _npm_settings(text: str) -> Iterator[tuple[str, str]]:
    for line in text.split("\n"):
        key, equals, value = line.strip().partition("=")
        if key and not key.startswith(("#", ";")):
            yield key.strip(), value.strip() if equals else "true"


def _read_npmrc(text: str) -> Iterator[_Source]:
    for key, value in _npm_settings(text):
        if key == "registry" or key.endswith(":registry"):
            yield _Source(value.strip("\"'"), "npm default" if key == "registry" else "")
        elif login := re.fullmatch(_NPM_LOGIN, key):
            yield _Source(f"https:{login[1]}" if login[1] else "", login=value, is_login=True)


def _read_yarn(text: str) -> Iterator[_Source]:
    if "npm" not in text:  # spares importing the parser
        return
    import yaml

    top = yaml.safe_load(text)
    default = top.get("npmRegistryServer", _NPM)
    sections = [(section.get("npmRegistryServer", default), section) for section in top.get("npmScopes", {}).values()]
    for url, section in [(default, top), *sections, *top.get("npmRegistries", {}).items()]:
        url = re.sub("^//", "https://", url)
        yield _Source(url)
        yield _Source(url, login=f"{section.get('npmAuthToken')} {section.get('npmAuthIdent')}", is_login=True)


def _read_toml(text: str) -> Iterator[_Source]:
    """The settings of uv, Poetry, PDM, Pipenv, Cargo or Bun, whose keys do not clash."""
    if not re.search("index|source|registr|find-links|scopes", text):  # spares importing the parser
        return
    import tomllib

    top = tomllib.loads(text)
    tools = top.get("tool", {})
    uv = tools.get("uv", top)
    for table in (uv, uv.get("pip", {})):
        for key in ("index-url", "extra-index-url", "find-links"):
            yield from map(_Source, re.findall(_URL, str(table.get(key))))
    for index in uv.get("index", []):
        yield _Source(str(index.get("url")), "uv", str(index.get("name", "")))
    for source in tools.get("poetry", {}).get("source", []):
        yield _Source(str(source.get("url")), "poetry", str(source.get("name", "")))
    for name, registry in top.get("registries", {}).items():
        yield _Source(str(registry.get("index")), "cargo", name)
    bun = top.get("install", {})
    for setting in (top.get("source"), tools.get("pdm", {}).get("source"), bun.get("registry"), bun.get("scopes")):
        yield from map(_Source, re.findall(_URL, str(setting)))


def _read_maven(text: str) -> Iterator[_Source]:
    from xml.etree import ElementTree

    top = ElementTree.fromstring(text)
    logins = {server.findtext("{*}id"): "".join(server.itertext()) for server in top.iterfind(".//{*}server")}
    for group in ("mirrors", "repositories", "pluginRepositories"):
        for entry in top.iterfind(f".//{{*}}{group}/*"):
            if entry.findtext("{*}blocked") != "true":
                yield _Source(entry.findtext("{*}url", "none"), login=logins.get(entry.findtext("{*}id"), ""))


def _read_gradle(text: str) -> Iterator[_Source]:
    text = re.sub(r"(?m)^\s*//.*", "", text)
    yield from map(_Source, re.findall(rf"\bmaven\s*(?:\{{[^{{}}]*?[uU]rl|\()[^\"'{{}}\n]*[\"']({_URL})", text))


def _read_lines(text: str) -> Iterator[_Source]:
    """The settings of Go, Yarn 1, pnpm, Ruby or conda: a URL in a list, or after a word for a registry."""
    word = r"-|GOPROXY|GOSUMDB|\S*registry|source|channel_alias|BUNDLE_MIRROR__\S*"
    for value in re.findall(rf"(?m)^\s*(?:{word})[\"':= (]+(.*)", text):
        yield from map(_Source, re.findall(_URL, value.partition(" #")[0]))


def _expand(text: str, env: Mapping[str, str]) -> str:
    return re.sub(_REFERENCE, lambda match: env.get(match[1]) or match[0].partition("-")[2][:-1], text)


def _entry(url: str) -> str:
    """A registry's URL as an entry of `sandboxNetwork`; empty if it is no such thing."""
    try:
        parts = urlsplit(url.strip().removeprefix("sparse+"))
        port = parts.port
    except ValueError:
        return ""
    host = _loopback_as_localhost((parts.hostname or "").removesuffix("."))
    if parts.scheme not in ("http", "https") or host in _NOT_REGISTRIES or not re.fullmatch(r"\w[\w.-]*", host):
        return ""
    if host == "localhost":
        return f"localhost:{port or (443 if parts.scheme == 'https' else 80)}"
    return host if port in (None, 80, 443) else f"{host}:{port}"


def _loopback_as_localhost(host: str) -> str:
    return "localhost" if re.fullmatch(r"127[\d.]+|::1|0\.0\.0\.0|.*\.localhost", host) else host


def _login_variables(source: _Source, entry: str) -> set[str]:
    """The variables from which tools take the login to a registry, of their own accord."""
    bundler = entry.partition(":")[0].upper().replace("-", "___").replace(".", "__")
    name = re.sub(r"\W", "_", source.name).upper()
    if not name:
        return {f"BUNDLE_{bundler}"}
    stems = (f"UV_INDEX_{name}", f"POETRY_HTTP_BASIC_{name}", f"CARGO_REGISTRIES_{name}")
    return {f"{stem}_{part}" for stem in stems for part in ("USERNAME", "PASSWORD", "TOKEN")}


# The filtered copies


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
                wanted = _loopback_as_localhost(value.strip('"').lower()) in machines
            if wanted:
                lines.append(f"{word} {value}\n")
    return "".join(lines)


def _filter_npmrc(text: str, hosts: set[str], default: str, env: Mapping[str, str]) -> str:
    lines = []
    for key, value in _npm_settings(text):
        if key.startswith("//"):
            wanted = _entry(_expand(f"https:{key.rpartition(':')[0]}", env)) in hosts
        elif re.fullmatch(_NPM_LOGIN, key):
            wanted = _entry(default) in hosts
        elif key.endswith("registry"):
            wanted = "@" not in value or _entry(_expand(value.strip("\"'"), env)) in hosts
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
