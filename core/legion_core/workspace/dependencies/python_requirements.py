"""The names of the packages that a Python project asks for, and that an environment's packages need."""

import ast
import configparser
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from legion_core.workspace.dependencies.file_kinds import any_of
from legion_core.workspace.dependencies.project_files import (
    matching,
    read_json,
    read_text,
    read_toml,
    real,
    strings,
    table,
)
from legion_core.workspace.dependencies.python_envs import LOCKS, canonical

REQUIREMENTS = any_of("*requirements*.txt requirements/*.txt *constraints*.txt")
_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:$|[\[<>=!~;@(#\\])")


def names_in(requirements: Iterable[str]) -> set[str]:
    return {canonical(found[1]) for line in requirements if (found := _NAME.match(line))}


def requirements_files(folder: Path) -> list[str]:
    found = matching(folder, "*requirements*.txt", "requirements/*.txt")
    return [str(path.relative_to(folder)) for path in found if "constraints" not in path.name]


def requirement_lines(file: Path) -> list[str]:
    """With those of the files that it includes."""
    lines = []
    files = [real(file)]
    for current in files:
        text = read_text(current)
        lines += text.splitlines()
        for name in re.findall(r"^(?:-r|--requirement)[ =]*([^\s\0]+)", text, re.M):
            if real(current.parent / name) not in files:
                files.append(real(current.parent / name))
    return lines


def extras(folder: Path) -> dict[str, list[str]]:
    manifest = read_toml(folder / "pyproject.toml")
    found = table(manifest, "tool", "poetry", "extras") | table(manifest, "project", "optional-dependencies")
    old_style = {name: text.splitlines() for name, text in _setup_cfg(folder, "options.extras_require").items()}
    return old_style | {name: strings(requirements) for name, requirements in found.items()}


def groups(folder: Path) -> dict[str, list[str]]:
    manifest = read_toml(folder / "pyproject.toml")
    standard = table(manifest, "tool", "pdm", "dev-dependencies") | table(manifest, "dependency-groups")
    poetry = table(manifest, "tool", "poetry", "group")
    found = {name: strings(requirements) for name, requirements in standard.items()}
    return found | {name: [*found.get(name, []), *table(poetry, name, "dependencies")] for name in poetry}


def declared(folder: Path) -> set[str]:
    """Every package that a manifest, a lock file or a requirements file in `folder` names."""
    manifest = read_toml(folder / "pyproject.toml")
    lines = strings(table(manifest, "project").get("dependencies"))
    lines += strings(table(manifest, "tool", "uv").get("dev-dependencies"))
    lines += table(manifest, "tool", "poetry", "dependencies")
    lines += table(manifest, "tool", "poetry", "dev-dependencies")
    lines += _setup_cfg(folder, "options").get("install_requires", "").splitlines()
    lines += _setup_py_strings(folder)
    for requirements in (*extras(folder).values(), *groups(folder).values()):
        lines += requirements
    for name in requirements_files(folder):
        lines += requirement_lines(folder / name)
    for lock in LOCKS:
        packages = read_toml(folder / lock).get("package")
        if isinstance(packages, list):
            lines += [str(table(package).get("name")) for package in packages]
    pipenv = read_json(folder / "Pipfile.lock")
    return names_in([*lines, *table(pipenv, "default"), *table(pipenv, "develop")])


def with_needs(names: Iterable[str], installed: Mapping[str, Path]) -> set[str]:
    """Those of `names` that are installed, and all that they need."""
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in installed and name not in found:
            found.add(name)
            headers = read_text(installed[name] / "METADATA").partition("\n\n")[0]
            needs = re.findall(r"^Requires-Dist: (.*)", headers, re.M)
            waiting += names_in(need for need in needs if not re.search(r"\bextra\s*==", need))
    return found


def _setup_cfg(folder: Path, section: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(folder / "setup.cfg"))
        return dict(parser.items(section))
    except configparser.Error:
        return {}


def _setup_py_strings(folder: Path) -> list[str]:
    """It is not run, so any string in a list may be a requirement."""
    try:
        nodes = ast.walk(ast.parse(read_text(folder / "setup.py")))
    except (SyntaxError, ValueError, RecursionError):
        return []
    items = [item for node in nodes if isinstance(node, ast.List | ast.Tuple) for item in node.elts]
    return strings([item.value for item in items if isinstance(item, ast.Constant)])
