"""The install that a verification needs, when the user's dependencies do not fit the tree under test."""

import asyncio
import os
import re
from collections.abc import Collection
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from msgspec import Struct

from legion_core.system.files import modified
from legion_core.workspace.dependencies.file_kinds import any_of
from legion_core.workspace.dependencies.project_files import (
    ancestors,
    files_under,
    holds,
    is_newer,
    is_under,
    joined,
    nearest,
    parent,
    read_json,
    read_text,
    real,
    table,
)
from legion_core.workspace.dependencies.python_install import fresh_python_commands, python_commands
from legion_core.workspace.dependencies.survey import Dependencies
from legion_core.workspace.dependencies.trees import Trees, as_word, in_folder


class Installer(Struct, frozen=True):
    """A package manager that fills a folder of the project."""

    program: str
    manifest: str
    locks: tuple[str, ...]
    record: str  # a file that its install writes
    frozen: str  # fails if the manifest and the lock file disagree
    unlocked: str  # for a project that commits no lock file


_NPM_INSTALL = "npm install --no-save --prefer-offline --no-audit --no-fund"
_PNPM_INSTALL = "CI=true pnpm install --prefer-offline --config.optimistic-repeat-install=false"
_NPM = Installer(
    program="npm",
    manifest="package.json",
    locks=("package-lock.json", "npm-shrinkwrap.json"),
    record="node_modules/.package-lock.json",
    # `npm ci` would start from an empty folder, so it only checks the lock file.
    frozen=f"npm ci --dry-run --ignore-scripts --prefer-offline --no-audit >/dev/null && {_NPM_INSTALL}",
    unlocked=_NPM_INSTALL,
)
_PNPM = Installer(
    program="pnpm",
    manifest="package.json",
    locks=("pnpm-lock.yaml",),
    record="node_modules/.modules.yaml",
    frozen=f"{_PNPM_INSTALL} --frozen-lockfile",
    unlocked=f"{_PNPM_INSTALL} --no-frozen-lockfile",
)
_YARN = Installer(
    program="yarn",
    manifest="package.json",
    locks=("yarn.lock",),
    record=".yarn/install-state.gz",
    frozen="yarn install --immutable",
    unlocked="yarn install --no-immutable",
)
_YARN_1 = Installer(
    program="yarn",
    manifest="package.json",
    locks=("yarn.lock",),
    record="node_modules/.yarn-integrity",
    frozen="yarn install --check-files --prefer-offline --non-interactive --frozen-lockfile",
    unlocked="yarn install --check-files --prefer-offline --non-interactive --pure-lockfile",
)
_BUN = Installer(
    program="bun",
    manifest="package.json",
    locks=("bun.lock", "bun.lockb"),
    record="node_modules/.bun",
    frozen="bun install --frozen-lockfile",
    unlocked="bun install --no-save",
)
_COMPOSER = Installer(
    program="composer",
    manifest="composer.json",
    locks=("composer.lock",),
    record="vendor/composer/installed.json",
    frozen="composer validate --no-check-all --no-check-publish && composer install --no-interaction",
    unlocked="composer update --no-interaction",
)
_BUNDLER = Installer(
    program="bundle",
    manifest="Gemfile",
    locks=("Gemfile.lock",),
    record="vendor/bundle",
    frozen="BUNDLE_FROZEN=true bundle install",
    unlocked="bundle install",
)
_GO = Installer(
    program="go",
    manifest="go.mod",
    locks=("go.sum",),
    record="vendor/modules.txt",
    frozen="go mod vendor",
    unlocked="go mod vendor",
)
_NODE = (_PNPM, _YARN, _YARN_1, _BUN, _NPM)
_VENDORS = (_COMPOSER, _BUNDLER, _GO)
_NODE_LOCKS = tuple(lock for installer in _NODE for lock in installer.locks)
_NODE_FOLDERS = re.compile(r"(?:^|/)(?:node_modules|\.yarn(?:/cache)?|\.pnp\.c?js)$")
_SETTINGS = any_of(".npmrc .yarnrc .yarnrc.yml pnpm-workspace.yaml .pnpmfile.cjs bunfig.toml patches/* *.gemspec")
_FIXTURES = re.compile(r"(?:^|/)_*(?:tests?|testdata|fixtures?|examples?|templates?)_*(?:/|$)")
_INSTALL_SCRIPTS = ("install", "postinstall", "prepare")
_BUILDS_NOTHING = re.compile(r"husky|simple-git-hooks|lefthook|patch-package|is-ci|^\s*(?:git|echo|exit|true)\b|^\s*$")
# Dependency folders that Legion cannot install into, and whose tools would not notice a changed manifest.
_MANIFESTS_OF = {
    "bower_components": any_of("bower.json"),
    "Pods": any_of("Podfile Podfile.lock"),
    "Carthage": any_of("Cartfile Cartfile.resolved"),
    "lua_modules": any_of("*.rockspec"),
    "renv/library": any_of("renv.lock"),
    "_opam": any_of("*.opam"),
}
_CONDA_MANIFESTS = any_of("environment*.yml environment*.yaml conda-lock.yml")
_DEPENDENCY_KEYS = ("dependencies", "devDependencies", "optionalDependencies")


async def install_commands(
    dependencies: Dependencies, project: Path, checkout: Path, changed: Collection[str]
) -> tuple[str, ...]:
    """Shell commands to run at the top of the workspace, after `copy_files`. `changed` are the paths that differ
    between the user's files and `checkout`."""
    return await asyncio.to_thread(_commands, Trees(dependencies, project, checkout, frozenset(changed)))


def fresh_install(dependencies: Dependencies, project: Path) -> tuple[str, ...]:
    """The commands that make the user's dependency folders on a machine that has none of them."""
    trees = Trees(dependencies, project, project, frozenset())
    commands = [_install(trees, home, installer) for home, installer in _installers(trees)]
    return (*commands, *fresh_python_commands(trees))


def _commands(trees: Trees) -> tuple[str, ...]:
    if manifest := _changed_with_no_installer(trees):  # checks on the old dependencies would prove nothing
        return (f"echo {as_word(manifest)} has changed, and Legion knows no install for it. >&2; false",)
    commands = []
    for home, installer in _installers(trees):
        is_node = installer in _NODE
        copies = _outdated_copies(trees, home) if is_node else []
        if copies:
            commands.append(f"rm -rf {' '.join(map(as_word, copies))}")
        if copies or _is_outdated(trees, home, installer):
            commands.append(_install(trees, home, installer))
        if is_node:
            commands += _builds(trees, home, installer)
    return (*commands, *python_commands(trees))  # a Python package may ship what a JavaScript build made


def _changed_with_no_installer(trees: Trees) -> str:
    conda_homes = [each.home for each in trees.dependencies.environments if each.kind == "conda"]
    for path in sorted(trees.changed):
        if parent(path) in conda_homes and _CONDA_MANIFESTS.search(path):
            return path
        for folder, manifests in _MANIFESTS_OF.items():
            if manifests.search(path) and joined(parent(path), folder) in trees.dependencies.folders:
                return path
    return ""


def _installers(trees: Trees) -> list[tuple[str, Installer]]:
    """Each folder that the user installed in, or that the change gives a lock file, with its package manager."""
    homes = set()
    for path in (*trees.dependencies.folders, *trees.dependencies.files):
        if found := _NODE_FOLDERS.search(path):
            homes.add(_node_home(trees.checkout, joined(path[: found.start()], "package.json")))
    for path in trees.changed:
        is_new_lock = os.path.basename(path) in _NODE_LOCKS and not os.path.exists(trees.project / path)
        if is_new_lock and not _FIXTURES.search(path):
            homes.add(parent(path))
    chosen = [(home, _node_installer(trees, home)) for home in sorted(homes)]
    for folder in trees.dependencies.folders:
        home = parent(folder.removesuffix("/bundle"))
        for installer in _VENDORS:
            if is_under(joined(home, installer.record), folder) and holds(trees.project / home, (installer.record,)):
                chosen.append((home, installer))
    return [(home, installer) for home, installer in chosen if holds(trees.checkout / home, (installer.manifest,))]


def _node_home(checkout: Path, path: str) -> str:
    """The folder whose install covers `path`."""
    for folder in ancestors(path):
        if holds(checkout / folder, _NODE_LOCKS) or "workspaces" in read_json(checkout / folder / "package.json"):
            return folder
    return nearest(checkout, path, ("package.json",)) or "."


def _node_installer(trees: Trees, home: str) -> Installer:
    locked = [installer for installer in _NODE if holds(trees.checkout / home, installer.locks)]
    if _YARN in locked and "__metadata:" not in read_text(trees.checkout / home / "yarn.lock"):
        locked.remove(_YARN)
    used = [installer for installer in locked or _NODE if holds(trees.project / home, (installer.record,))]
    return (*used, *locked, _NPM)[0]


def _install(trees: Trees, home: str, installer: Installer) -> str:
    is_locked = any(trees.is_committed(joined(home, lock)) for lock in installer.locks)
    return in_folder(home, installer.frozen if is_locked else installer.unlocked)


def _is_outdated(trees: Trees, home: str, installer: Installer) -> bool:
    for path in trees.changed:
        name = os.path.basename(path)
        if name not in (installer.manifest, *installer.locks) and not _SETTINGS.search(path):
            continue
        if parent(path) in (home, joined(home, "patches")):
            return True
        if name == "package.json" and _node_home(trees.checkout, path) == home:
            return True
    if installer == _GO and any(path.endswith(".go") and is_under(path, home) for path in trees.changed):
        return True  # only the packages that are imported get vendored
    installed_at = modified(trees.project / home / installer.record)
    return any(is_newer(trees.project / home / lock, installed_at) for lock in installer.locks)


def _outdated_copies(trees: Trees, home: str) -> list[str]:
    """The `file:` dependencies that were copied rather than linked, and whose sources have changed since."""
    holders = [parent(folder) for folder in trees.dependencies.folders if folder.endswith("node_modules")]
    copies = []
    for holder in holders:
        for name, wanted in _needs(trees.checkout / holder).items():
            if not wanted.startswith("file:") or ".." in name or name.startswith("/"):
                continue
            source = joined(holder, wanted.removeprefix("file:"))
            places = [joined(folder, f"node_modules/{name}") for folder in (holder, home)]
            copy = next((place for place in places if os.path.exists(trees.project / place)), None)
            if not copy or real(trees.project / copy) == real(trees.project / source):
                continue
            if _node_home(trees.checkout, joined(holder, "package.json")) == home and _differs(trees, source, copy):
                copies.append(copy)
    return copies


def _differs(trees: Trees, source: str, copy: str) -> bool:
    if any(is_under(path, source) for path in trees.changed):
        return True
    if source.startswith(("..", "/")):
        return False
    copied_at = modified(trees.project / copy)
    return any(is_newer(trees.project / path, copied_at) for path in files_under(trees.checkout, source, trees.skipped))


def _builds(trees: Trees, home: str, installer: Installer) -> list[str]:
    """Runs the install scripts whose output the user has and a clean checkout lacks, dependencies first."""
    outputs = [path for path in trees.dependencies.left_out if os.path.isdir(trees.project / path)]
    outputs += [path for path in trees.changed if path.endswith(".prisma")]  # its client is made in node_modules
    scripts = {}
    for folder in sorted({folder for path in outputs for folder in ancestors(path)}):
        found = _building_scripts(trees.checkout / folder)
        if found and _node_home(trees.checkout, joined(folder, "package.json")) == home:
            scripts[folder] = found
    order = _dependencies_first(trees.checkout, list(scripts))
    return [in_folder(folder, f"{installer.program} run {name}") for folder in order for name in scripts[folder]]


def _building_scripts(folder: Path) -> list[str]:
    scripts = table(read_json(folder / "package.json"), "scripts")
    steps = {name: re.split(r"&&|\|\||;", str(scripts.get(name, ""))) for name in _INSTALL_SCRIPTS}
    return [name for name in steps if not all(map(_BUILDS_NOTHING.search, steps[name]))]


def _dependencies_first(checkout: Path, folders: list[str]) -> list[str]:
    by_name = {str(read_json(checkout / folder / "package.json").get("name")): folder for folder in folders}
    graph = {folder: [by_name[name] for name in _needs(checkout / folder) if name in by_name] for folder in folders}
    with suppress(CycleError):
        return list(TopologicalSorter(graph).static_order())
    return folders


def _needs(folder: Path) -> dict[str, str]:
    manifest = read_json(folder / "package.json")
    return {name: str(wanted) for key in _DEPENDENCY_KEYS for name, wanted in table(manifest, key).items()}
