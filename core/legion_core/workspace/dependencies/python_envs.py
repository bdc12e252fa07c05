"""The Python environments that serve a project, and what of the project is installed in them. Runs no Python."""

import base64
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from legion_core.system.files import entries, modified
from legion_core.system.programs import which
from legion_core.workspace.dependencies.file_kinds import is_environment
from legion_core.workspace.dependencies.project_files import (
    matching,
    nearest,
    parent,
    read_json,
    read_text,
    read_toml,
    real,
    table,
)

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
LOCKS = {"uv.lock": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm", "Pipfile.lock": "pipenv"}
HOME_MARKERS = (*MANIFESTS, *LOCKS, "requirements.txt", "requirements")


class LocalPackage(Struct, frozen=True):
    """A package of the project, as an environment has it."""

    name: str
    source: str  # its folder in the project
    editable: bool
    elsewhere: bool  # installed from another checkout
    compiled: bool  # the environment holds an extension module of it
    installed_at: float


class Environment(Struct, frozen=True):
    """A virtualenv, a conda environment or the prefix of a system's Python."""

    prefix: str  # relative if it lies in the project
    kind: Literal["venv", "conda", "system"]
    home: str  # the folder of the project whose manifests describe it
    dedicated: bool  # made for this project, and not merely on PATH
    packages: tuple[LocalPackage, ...] = ()
    import_paths: tuple[str, ...] = ()  # into the project, as the environment spells them
    variable: str = ""  # names an outside one in commands, since it may be copied elsewhere


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def site_folders(prefix: Path) -> list[Path]:
    versions = [entry for entry in entries(prefix / "lib") if entry.name.startswith(("python", "pypy"))]
    sites = [Path(entry, name) for entry in versions for name in ("site-packages", "dist-packages")]
    return list(dict.fromkeys(real(site) for site in sites if os.path.isdir(site)))


def distributions(prefix: Path) -> dict[str, Path]:
    """The metadata folder of everything installed, by name."""
    found = [entry for site in site_folders(prefix) for entry in entries(site) if entry.name.endswith(".dist-info")]
    return {canonical(entry.name.partition("-")[0]): Path(entry) for entry in found}


def path_hash(folder: Path) -> str:
    """What Poetry and Hatch put in the name of a project's environment."""
    return base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(folder)).digest()).decode()[:8]


def find_environments(project: Path, untracked: list[str], env: Mapping[str, str]) -> list[Environment]:
    """`untracked` are the project's dependency folders, and links that may lead to one."""
    homes: dict[Path, str | None] = {}
    for path in untracked:
        if is_environment(project / path):
            homes[real(project / path)] = nearest(project, path, HOME_MARKERS) or parent(path)
    for prefix, home in _managed(project, env):
        homes.setdefault(real(prefix), home)
    for prefix in _in_use(env):
        if not real(prefix).is_relative_to(project):
            homes.setdefault(real(prefix), None)
    found: list[Environment] = []
    for prefix, known_home in homes.items():
        environment = _read(project, prefix, known_home, f"LEGION_PYTHON_ENV_{len(found)}")
        if environment.kind != "system" or environment.dedicated:
            found.append(environment)
    return found


def why_broken(project: Path, prefix: Path) -> str:
    """The cause and the cure, or "" for a virtualenv that works."""
    name = prefix.relative_to(project) if prefix.is_relative_to(project) else prefix
    python = prefix / "bin/python"
    cure = "Delete it, create it again and reinstall the project's dependencies."
    if not os.path.isdir(prefix):
        return f"The activated virtualenv {name} no longer exists. Create it again, or deactivate it and restart."
    if os.path.islink(python) and not os.path.exists(python):
        return f"The virtualenv {name} is broken: its Python, {real(python)}, is gone. {cure}"
    if not os.path.exists(python):
        return f"The virtualenv {name} is broken: it has no bin/python. {cure}"
    script = read_text(prefix / "bin/activate")
    made_at = re.search(r"""^\s*(?:export )?VIRTUAL_ENV=['"]?(/[^'"\n]*)['"]?$""", script, re.M)
    if made_at and real(made_at[1]) != real(prefix):
        return f"The virtualenv {name} is broken: it was made at {made_at[1]}, where its scripts still point. {cure}"
    return ""


def _in_use(env: Mapping[str, str]) -> Iterator[Path]:
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"):
        if os.path.isabs(env.get(name, "")):
            yield Path(env[name])
    for name in ("python", "python3"):
        if python := which(name, path=env.get("PATH", "")):
            prefix = Path(python).parent.parent
            yield prefix
            if Path(python).parent.name == "shims":
                yield from matching(prefix, "versions/*", "installs/python/*")
            elif not is_environment(prefix):
                yield real(python).parent.parent
                yield prefix / "local"  # where Debian's pip installs
    if home := env.get("HOME"):
        yield Path(env.get("PYTHONUSERBASE") or f"{home}/.local")
        yield from matching(Path(home), "Library/Python/*")


def _managed(project: Path, env: Mapping[str, str]) -> Iterator[tuple[Path, str]]:
    """The environments that Poetry, Hatch and Pipenv keep for the project, each with the folder that it serves."""
    home = Path(env.get("HOME") or "/")
    data = Path(env.get("XDG_DATA_HOME") or home / ".local/share")
    for entry in entries(Path(env.get("WORKON_HOME") or data / "virtualenvs")):
        served = Path(read_text(Path(entry, ".project")).strip())
        if served.is_relative_to(project):
            yield Path(entry), str(served.relative_to(project))
    for hatch in (Path(env.get("HATCH_DATA_DIR") or data / "hatch"), home / "Library/Application Support/hatch"):
        for prefix in matching(hatch, f"env/virtual/*/{path_hash(project)}/*"):
            yield prefix, "."
    poetry = [entry for folder in _poetry_folders(home, env) for entry in entries(folder)]
    if not poetry:
        return
    for manifest in matching(project, "pyproject.toml", "*/pyproject.toml", "*/*/pyproject.toml"):
        for entry in poetry:
            if f"-{path_hash(manifest.parent)}-py" in entry.name:
                yield Path(entry), str(manifest.parent.relative_to(project))


def _poetry_folders(home: Path, env: Mapping[str, str]) -> list[Path]:
    config = env.get("POETRY_CONFIG_DIR") or Path(env.get("XDG_CONFIG_HOME") or home / ".config", "pypoetry")
    settings = read_toml(Path(config, "config.toml"))
    settings |= read_toml(home / "Library/Application Support/pypoetry/config.toml")
    usual = Path(env.get("XDG_CACHE_HOME") or home / ".cache", "pypoetry")
    cache = env.get("POETRY_CACHE_DIR") or settings.get("cache-dir") or usual
    folder = env.get("POETRY_VIRTUALENVS_PATH") or table(settings, "virtualenvs").get("path")
    chosen = str(folder or "{cache-dir}/virtualenvs").replace("{cache-dir}", str(cache))
    return [home / chosen.removeprefix("~/"), home / "Library/Caches/pypoetry/virtualenvs"]


def _read(project: Path, prefix: Path, home: str | None, variable: str) -> Environment:
    packages = tuple(_local_packages(project, prefix))
    paths = tuple(path for path in dict.fromkeys(_import_paths(prefix)) if real(path).is_relative_to(project))
    dedicated = bool(home or packages or paths)
    if home is None and packages:
        source = min((package.source for package in packages), key=len)
        home = nearest(project, f"{source}/pyproject.toml", LOCKS) or source
    kind: Literal["venv", "conda", "system"] = "system"
    if is_environment(prefix):
        kind = "conda" if os.path.isdir(prefix / "conda-meta") else "venv"
    if prefix.is_relative_to(project):
        return Environment(str(prefix.relative_to(project)), kind, home or ".", dedicated, packages, paths)
    return Environment(str(prefix), kind, home or ".", dedicated, packages, paths, variable)


def _import_paths(prefix: Path) -> Iterator[str]:
    for site in site_folders(prefix):
        for entry in entries(site):
            if entry.name.endswith(".pth"):
                yield from re.findall(r"^/[^\n\0]*", read_text(Path(entry)), re.M)
            elif "editable" in entry.name and entry.name.endswith(".py"):
                modules = re.findall(r"""['"](/[^'"\n\0]+)['"]""", read_text(Path(entry)))
                yield from (os.path.dirname(module.removesuffix("/__init__.py")) for module in modules)


def _local_packages(project: Path, prefix: Path) -> Iterator[LocalPackage]:
    for name, origin, editable, metadata in _from_folders(prefix):
        elsewhere = not origin.is_relative_to(project)
        source = _counterpart(project, name, origin) if elsewhere else str(origin.relative_to(project))
        is_download = origin.is_relative_to(prefix) and not project.is_relative_to(prefix)  # pip's `src` folder
        if source and not is_download:
            compiled = ".so," in read_text(metadata / "RECORD")
            yield LocalPackage(name, source, editable, elsewhere, compiled, modified(metadata))


def _from_folders(prefix: Path) -> Iterator[tuple[str, Path, bool, Path]]:
    """The name, origin, editability and metadata of each package that was installed from a folder."""
    for name, metadata in distributions(prefix).items():
        record = read_json(metadata / "direct_url.json")
        url = str(record.get("url"))
        if "dir_info" in record and url.startswith("file:///"):
            origin = real(unquote(urlsplit(url).path).replace("\0", "")) / str(record.get("subdirectory", ""))
            yield name, origin, bool(table(record, "dir_info").get("editable")), metadata
    for site in site_folders(prefix):
        for link in matching(site, "*.egg-link"):
            if lines := read_text(link).replace("\0", "").split("\n")[:2]:
                yield canonical(link.stem), real(site.joinpath(*lines)), True, link


def _counterpart(project: Path, name: str, origin: Path) -> str | None:
    """The project's own folder for a package that was installed from outside it."""
    for start in range(1, len(origin.parts) + 1):
        source = Path(*origin.parts[start:])
        manifest = read_toml(project / source / "pyproject.toml")
        declared = table(manifest, "project").get("name") or table(manifest, "tool", "poetry").get("name")
        setup = read_text(project / source / "setup.cfg") + read_text(project / source / "setup.py")
        names = [declared] if declared else re.findall(r"""\bname\s*=\s*['"]?([\w.-]+)""", setup)
        if name in (canonical(str(each)) for each in names):
            return str(source)
    return None
