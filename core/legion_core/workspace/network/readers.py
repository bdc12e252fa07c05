"""Reads the registries and logins out of each package tool's settings."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

NPM = "https://registry.npmjs.org"
_URL = r"https?://[^\s\"'<>,|]+"
_URL_VARIABLE = (
    r"(?i)(PIP|UV)_((EXTRA_)?INDEX_URL|FIND_LINKS)|UV_(DEFAULT_)?INDEX|UV_PYTHON_INSTALL_MIRROR|PDM_PYPI_URL"
    r"|POETRY_REPOSITORIES_(?P<poetry>\w+)_URL|CARGO_REGISTRIES_(?P<cargo>\w+)_INDEX|RUSTUP_DIST_SERVER"
    r"|(P?NPM|BUN)_CONFIG_(@.+:)?REGISTRY|YARN_(REGISTRY|NPM_REGISTRY_SERVER)|COREPACK_NPM_REGISTRY"
    r"|GOPROXY|GOSUMDB|CONDA_CHANNEL(S|_ALIAS)|BUNDLE_MIRROR__.+|MVNW_REPOURL|PUB_HOSTED_URL|HEX_MIRROR"
)
NPM_LOGIN = r"(?i:(?:(//.*):)?(?:_auth|_?authtoken|_password|key|otp))"


class Source(NamedTuple):
    """A registry that a setting names, or with `is_login`, one that a login is for."""

    url: str  # a login's is empty for npm's default registry
    tool: str = ""
    name: str = ""  # the tool's own name for it, of which it makes the names of login variables
    login: str = ""  # text that may refer to variables
    variable: str = ""  # the one that holds this setting
    is_login: bool = False


Reader = Callable[[str], Iterator[Source]]


def read_variables(env: Mapping[str, str]) -> Iterator[Source]:
    for variable, value in env.items():
        if match := re.fullmatch(_URL_VARIABLE, variable):
            for name, url in re.findall(rf"(?:([\w.-]+)=)?({_URL})", value):
                is_default = variable.upper() in ("NPM_CONFIG_REGISTRY", "YARN_NPM_REGISTRY_SERVER")
                tool = "npm default" if is_default else variable.partition("_")[0].lower()
                yield Source(url, tool, match["poetry"] or match["cargo"] or name, variable=variable)
        elif match := re.fullmatch(rf"(?i)npm_config_{NPM_LOGIN}|YARN_NPM_AUTH_(?:TOKEN|IDENT)", variable):
            yield Source(f"https:{match[1]}" if match[1] else "", variable=variable, is_login=True)


def read_pip(text: str) -> Iterator[Source]:
    """`pip.conf`, or a requirements file."""
    text = re.sub(r"(?m)(^|\s)[#;].*", "", text).replace("\\\n", " ")
    option = r"(?m)^\s*(?:(?:--)?(?:(?:extra[-_])?index[-_]url|find[-_]links)|-[if])[ \t=:]*(.*(?:\n[ \t]+http.*)*)"
    for value in re.findall(option, text):
        yield from map(Source, re.findall(_URL, value))


def npm_settings(text: str) -> Iterator[tuple[str, str]]:
    for line in text.split("\n"):
        key, equals, value = line.strip().partition("=")
        if key and not key.startswith(("#", ";")):
            yield key.strip(), value.strip() if equals else "true"


def read_npmrc(text: str) -> Iterator[Source]:
    for key, value in npm_settings(text):
        if key == "registry" or key.endswith(":registry"):
            yield Source(value.strip("\"'"), "npm default" if key == "registry" else "")
        elif login := re.fullmatch(NPM_LOGIN, key):
            yield Source(f"https:{login[1]}" if login[1] else "", login=value, is_login=True)


def read_yarn(text: str) -> Iterator[Source]:
    if "npm" not in text:  # spares importing the parser
        return
    import yaml

    top = yaml.safe_load(text)
    default = top.get("npmRegistryServer", NPM)
    sections = [(section.get("npmRegistryServer", default), section) for section in top.get("npmScopes", {}).values()]
    for url, section in [(default, top), *sections, *top.get("npmRegistries", {}).items()]:
        url = re.sub("^//", "https://", url)
        yield Source(url)
        yield Source(url, login=f"{section.get('npmAuthToken')} {section.get('npmAuthIdent')}", is_login=True)


def read_toml(text: str) -> Iterator[Source]:
    """The settings of uv, Poetry, PDM, Pipenv, Cargo or Bun, whose keys do not clash."""
    if not re.search("index|source|registr|find-links|scopes", text):  # spares importing the parser
        return
    import tomllib

    top = tomllib.loads(text)
    tools = top.get("tool", {})
    uv = tools.get("uv", top)
    for table in (uv, uv.get("pip", {})):
        for key in ("index-url", "extra-index-url", "find-links"):
            yield from map(Source, re.findall(_URL, str(table.get(key))))
    for index in uv.get("index", []):
        yield Source(str(index.get("url")), "uv", str(index.get("name", "")))
    for source in tools.get("poetry", {}).get("source", []):
        yield Source(str(source.get("url")), "poetry", str(source.get("name", "")))
    for name, registry in top.get("registries", {}).items():
        yield Source(str(registry.get("index")), "cargo", name)
    bun = top.get("install", {})
    for setting in (top.get("source"), tools.get("pdm", {}).get("source"), bun.get("registry"), bun.get("scopes")):
        yield from map(Source, re.findall(_URL, str(setting)))


def read_maven(text: str) -> Iterator[Source]:
    from xml.etree import ElementTree

    top = ElementTree.fromstring(text)
    logins = {server.findtext("{*}id"): "".join(server.itertext()) for server in top.iterfind(".//{*}server")}
    for group in ("mirrors", "repositories", "pluginRepositories"):
        for entry in top.iterfind(f".//{{*}}{group}/*"):
            if entry.findtext("{*}blocked") != "true":
                yield Source(entry.findtext("{*}url", "none"), login=logins.get(entry.findtext("{*}id"), ""))


def read_gradle(text: str) -> Iterator[Source]:
    text = re.sub(r"(?m)^\s*//.*", "", text)
    yield from map(Source, re.findall(rf"\bmaven\s*(?:\{{[^{{}}]*?[uU]rl|\()[^\"'{{}}\n]*[\"']({_URL})", text))


def read_lines(text: str) -> Iterator[Source]:
    """The settings of Go, Yarn 1, pnpm, Ruby or conda: a URL in a list, or after a word for a registry."""
    word = r"-|GOPROXY|GOSUMDB|\S*registry|source|channel_alias|BUNDLE_MIRROR__\S*"
    for value in re.findall(rf"(?m)^\s*(?:{word})[\"':= (]+(.*)", text):
        yield from map(Source, re.findall(_URL, value.partition(" #")[0]))
