"""Where package and build tools keep their caches, and how a workspace gets its own."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from legion_core.system.files import entries
from legion_core.workspace.dependencies.project_files import make_folder, matching, read_text, read_toml, real, table

PNPM_STORE = ("npm_config_store_dir", "pnpm_config_store_dir")  # up to pnpm 10, and after
_CARGO_OUTPUT = {"target-dir": ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"), "build-dir": ("CARGO_BUILD_BUILD_DIR",)}
_PRIVATE = {
    "XDG_CACHE_HOME": "xdg",
    "XDG_STATE_HOME": "state",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "PDM_CACHE_DIR": "pdm",
    "PIPENV_CACHE_DIR": "pipenv",
    "HATCH_CACHE_DIR": "hatch",
    "HATCH_DATA_DIR": "hatch-data",
    "npm_config_cache": "npm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "COMPOSER_CACHE_DIR": "composer",
    "BUNDLE_USER_CACHE": "bundler",
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-mod",
    "GRADLE_USER_HOME": "gradle",  # which also holds the register of daemons
    "CCACHE_DIR": "ccache",
    "CCACHE_TEMPDIR": "ccache-tmp",
    "pnpm_config_store_dir": "pnpm",  # npm warns about the older name, which only a project with pnpm is given
}
_USUAL_PLACES = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_STATE_HOME": ".local/state",
    "npm_config_cache": ".npm",
    "UV_TOOL_DIR": ".local/share/uv/tools",
    "YARN_GLOBAL_FOLDER": ".yarn/berry",
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache",
    "CARGO_HOME": ".cargo",
    "GOPATH": "go",
    "GRADLE_USER_HOME": ".gradle",
    "BUNDLE_USER_CACHE": ".bundle/cache",
    "NUGET_PACKAGES": ".nuget/packages",
    "PUB_CACHE": ".pub-cache",
}
_OTHER_PLACES = (
    ".local/share/pnpm/store .m2 .ivy2 .sbt .dotnet .local/share/NuGet .composer .hex .cabal .stack .ccache .node-gyp"
    " .pnpm-store .android .konan .matplotlib .config/configstore .config/go/telemetry"
)
# For a tool's folder: the variable that names it, its usual place, and the downloads and settings to link from it.
# They are linked deep enough for the tool to add its own beside them.
_LINKED = {
    "cargo": (
        "CARGO_HOME",
        ".cargo",
        "bin config config.toml credentials.toml registry/cache/*/* registry/src/*/* git/checkouts/*/*"
        " registry/index/*/config.json registry/index/*/.cache",
    ),
    "gradle": ("GRADLE_USER_HOME", ".gradle", "gradle.properties init.gradle init.d jdks/*/ wrapper/dists/*/*/*"),
    "yarn": ("YARN_GLOBAL_FOLDER", ".yarn/berry", "cache/*"),
    "xdg": ("XDG_CACHE_HOME", ".cache", "ms-playwright/* Cypress/* puppeteer/* node/corepack/*/*/* huggingface/hub/*"),
}


def cache_folders(env: Mapping[str, str], project: Path, scratch: Path) -> tuple[list[str], dict[str, str]]:
    """The tools' folders that the user has, and variables that send to `scratch` the tools whose folder they lack."""
    home = Path(env.get("HOME") or "/")
    moved = {}
    for name, usual in _USUAL_PLACES.items():
        if name not in env and name.upper() not in env and not (home / usual).is_dir():
            moved[name] = str(scratch / "caches" / name.lower())
            make_folder(scratch, f"caches/{name.lower()}")
    folders = [home / usual for usual in (*_USUAL_PLACES.values(), *_OTHER_PLACES.split())]
    folders += [Path(env[name]) for name in (*_PRIVATE, *_USUAL_PLACES, "NPM_CONFIG_CACHE") if name in env]
    if (project / "pnpm-lock.yaml").exists() and env.keys().isdisjoint(PNPM_STORE):
        # node_modules records its store, and the user's own pnpm would reject any but this one.
        store = Path(env.get("PNPM_HOME") or Path(env.get("XDG_DATA_HOME") or home / ".local/share", "pnpm"), "store")
        with suppress(OSError):
            store.mkdir(parents=True, exist_ok=True)
        moved |= dict.fromkeys(PNPM_STORE, str(store))
        folders.append(store)
    if not (home / ".m2").is_dir():
        moved |= _maven(env, home, scratch / "caches")
    return [str(folder) for folder in dict.fromkeys(folders) if folder.is_absolute() and folder.is_dir()], moved


def warm_caches(checkout: Path) -> list[str]:
    """The folders that may last from one verification to the next, because their tool tracks its inputs."""
    manifests = matching(checkout, "Cargo.toml", "*/Cargo.toml", "*/*/Cargo.toml")
    targets = [manifest.with_name("target") for manifest in manifests]
    built = [target for target in targets if "cargo" in read_text(target / "CACHEDIR.TAG")]
    return [str(target.relative_to(checkout)) for target in built if not target.is_symlink()]


def cache_variables(project: Path, folders: Iterable[str], env: Mapping[str, str]) -> dict[str, str]:
    """What every workspace of the project needs in its environment."""
    return _pnpm_store(project, folders) | _own_cargo_output(project, env)


def private_caches(env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Variables that send the tools' writes to `scratch`, where HOME is read-only. Links what can still be read."""
    home = Path(env.get("HOME") or "/")
    caches = scratch / "caches"
    private = {name: str(caches / folder) for name, folder in _PRIVATE.items()}
    if env.get("CARGO_HOME") == private["CARGO_HOME"]:
        return {}
    for name, folder in _PRIVATE.items():
        make_folder(scratch, f"caches/{folder}")
        if name.upper() in env:  # npm reads either case
            private[name.upper()] = private[name]
    for folder, (name, usual, patterns) in _LINKED.items():
        _link(Path(env.get(name) or home / usual), caches / folder, patterns.split())
    for name in ("YARN_CACHE_FOLDER", *_CARGO_OUTPUT["target-dir"], *_CARGO_OUTPUT["build-dir"]):
        if os.path.isabs(env.get(name, "")):
            private[name] = str(caches / name.lower())
    return private | _go(env, home) | _gradle(env, home) | _maven(env, home, caches)


def _pnpm_store(project: Path, folders: Iterable[str]) -> dict[str, str]:
    """pnpm picks its store by trying a hard link from the project, which fails across mounts."""
    for folder in folders:
        if not folder.endswith("node_modules"):
            continue
        state = read_text(project / folder / ".modules.yaml")
        if store := re.search(r"""^\s*"?storeDir"?: ['"]?(/[^\n\0]*)/v\d+['"]?,?$""", state, re.M):
            return dict.fromkeys(PNPM_STORE, store[1])
    return {}


def _own_cargo_output(project: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Cargo goes by paths and times, so it would take what the user built for a build of the workspace's files."""
    home = Path(env.get("HOME") or "/")
    folders = [folder / ".cargo" for folder in (project, *project.parents)]
    folders.append(Path(env.get("CARGO_HOME") or home / ".cargo"))
    configs = {folder: read_toml(folder / "config.toml") | read_toml(folder / "config") for folder in folders}
    variables = {}
    for key, names in _CARGO_OUTPUT.items():
        chosen = [project / env[name] for name in names if env.get(name)]
        for folder, config in configs.items():
            if isinstance(value := table(config, "build").get(key), str):
                chosen.append(folder.parent / value.replace("{cargo-cache-home}", str(folders[-1])))
        if chosen and not real(chosen[0]).is_relative_to(project):
            # Only workspaces write here, each in its own view of HOME.
            variables[names[0]] = str(home / f".cache/cargo-workspace-{key}")
    return variables


def _link(source: Path, target: Path, patterns: list[str]) -> None:
    for path in matching(source, *patterns):
        link = target / path.relative_to(source)
        if path.suffix != ".lck" and real(link.parent).is_relative_to(real(target)):
            with suppress(OSError):  # at worst it is downloaded again
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)


def _go(env: Mapping[str, str], home: Path) -> dict[str, str]:
    """A module cache has the layout of a proxy."""
    config = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    saved = read_text(config / "go/env") + read_text(home / "Library/Application Support/go/env")
    settings = dict(re.findall(r"^(\w+)=(.*)$", saved, re.M)) | dict(env)
    path = settings.get("GOPATH", "").split(":")[0] or home / "go"
    downloads = Path(settings.get("GOMODCACHE") or Path(path, "pkg/mod"), "cache/download")
    if not downloads.is_absolute() or not entries(downloads):
        return {}
    return {"GOPROXY": f"{downloads.as_uri()},{settings.get('GOPROXY') or 'https://proxy.golang.org,direct'}"}


def _gradle(env: Mapping[str, str], home: Path) -> dict[str, str]:
    caches = Path(env.get("GRADLE_USER_HOME") or home / ".gradle", "caches")
    if "GRADLE_RO_DEP_CACHE" in env or not os.path.isdir(caches / "modules-2"):
        return {}
    return {"GRADLE_RO_DEP_CACHE": str(caches)}


def _maven(env: Mapping[str, str], home: Path, caches: Path) -> dict[str, str]:
    """Maven reads the tail from version 3.9 on."""
    options = env.get("MAVEN_OPTS", "")
    chosen = re.search(r"-Dmaven\.repo\.local=(\S+)", options)
    downloads = chosen[1] if chosen else home / ".m2/repository"
    added = [f"-Dmaven.repo.local={caches}/maven", f"-Dmaven.repo.local.tail={downloads}"]
    usable = [option for option in added if " " not in option]  # mvn splits the variable at spaces
    return {"MAVEN_OPTS": " ".join([options, *usable]).strip()}
