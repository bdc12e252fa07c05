"""Where package tools keep their settings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from legion_core.workspace.dependencies.project_files import matching, read_text
from legion_core.workspace.network.readers import (
    Reader,
    read_gradle,
    read_lines,
    read_maven,
    read_npmrc,
    read_pip,
    read_toml,
    read_yarn,
)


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
    return list(map(str, find_settings(env, None)))


def _pip_files(env: Mapping[str, str]) -> list[Path]:
    home = home_path(env)
    folders = [Path("/etc"), Path("/etc/xdg/pip"), Path("/Library/Application Support/pip"), home / ".pip"]
    folders += [home_path(env, "XDG_CONFIG_HOME", ".config") / "pip", home / "Library/Application Support/pip"]
    if env.get("VIRTUAL_ENV"):
        folders.append(Path(env["VIRTUAL_ENV"]))
    if env.get("PIP_CONFIG_FILE") == os.devnull:
        return []
    return [*(folder / "pip.conf" for folder in folders), home_path(env, "PIP_CONFIG_FILE", ".pip/pip.conf")]


def find_settings(env: Mapping[str, str], project: Path | None) -> dict[Path, Reader]:
    """The files that exist, each with its reader. Of one tool's, a later one overrides an earlier one."""
    home = home_path(env)
    config = home_path(env, "XDG_CONFIG_HOME", ".config")
    mac = home / "Library/Application Support"
    cargo = home_path(env, "CARGO_HOME", ".cargo")
    gradle = home_path(env, "GRADLE_USER_HOME", ".gradle")
    system_npm = [Path(folder, "etc/npmrc") for folder in ("/", "/usr", "/usr/local", "/opt/homebrew")]
    places: dict[Reader, list[Path]] = {
        read_pip: _pip_files(env),
        read_npmrc: [
            *system_npm, home_path(env, "NPM_CONFIG_GLOBALCONFIG", "/etc/npmrc"), config / "pnpm/rc",
            home / "Library/Preferences/pnpm/rc", npmrc_path(env),
        ],
        read_yarn: [home / ".yarnrc.yml"],
        read_toml: [
            Path("/etc/uv/uv.toml"), config / "uv/uv.toml", home_path(env, "UV_CONFIG_FILE", "/etc/uv/uv.toml"),
            cargo / "config.toml", cargo / "config", home / ".bunfig.toml",
        ],
        read_maven: [Path("/etc/maven/settings.xml"), home / ".m2/settings.xml"],
        read_gradle: [gradle / "init.gradle", gradle / "init.gradle.kts", *matching(gradle, "init.d/*.gradle*")],
        read_lines: [
            home_path(env, "GOENV", str(config / "go/env")), mac / "go/env", home / ".yarnrc", home / ".gemrc",
            home / ".bundle/config", Path("/etc/conda/.condarc"), home_path(env, "CONDARC", ".condarc"),
        ],
    }  # fmt: skip
    if project:
        patterns: dict[Reader, tuple[str, ...]] = {
            read_pip: ("*requirements*.txt", "requirements*.in", "requirements/*.txt", ".venv/pip.conf"),
            read_npmrc: (".npmrc",),
            read_yarn: (".yarnrc.yml",),
            read_toml: ("pyproject.toml", "uv.toml", "Pipfile", ".cargo/config.toml", ".cargo/config", "bunfig.toml"),
            read_maven: ("pom.xml", ".mvn/settings.xml"),
            read_gradle: ("settings.gradle*", "build.gradle*"),
            read_lines: (".yarnrc", "Gemfile", ".bundle/config", ".condarc", "pnpm-workspace.yaml"),
        }
        for reader, names in patterns.items():
            places[reader] += matching(project, *names)
    return {path: reader for reader, paths in places.items() for path in paths if os.path.isfile(path)}


def pip_has_proxy(env: Mapping[str, str]) -> bool:
    return "PIP_PROXY" in env or any(re.search(r"(?m)^proxy\s*[=:]", read_text(path)) for path in _pip_files(env))
