"""The commands that bring Python environments in line with the tree under test."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping

from legion_core.system.files import modified
from legion_core.workspace.dependencies.file_kinds import EXTENSIONS, any_of
from legion_core.workspace.dependencies.project_files import (
    files_under,
    holds,
    is_newer,
    is_under,
    joined,
    nearest,
    parent,
    read_toml,
    relative,
    strings,
    table,
)
from legion_core.workspace.dependencies.python_envs import (
    LOCKS,
    MANIFESTS,
    Environment,
    LocalPackage,
    distributions,
    site_folders,
)
from legion_core.workspace.dependencies.python_requirements import (
    REQUIREMENTS,
    declared,
    extras,
    groups,
    names_in,
    requirement_lines,
    requirements_files,
    with_needs,
)
from legion_core.workspace.dependencies.survey import Dependencies
from legion_core.workspace.dependencies.trees import Trees, as_word, in_folder

_NATIVE = any_of(
    "*.c *.h *.cc *.cpp *.cxx *.hh *.hpp *.hxx *.inc *.cu *.cuh *.m *.mm *.S *.f *.f90 *.i *.pyx *.pxd *.pxi *.pyx.in"
    " *.pxi.in *.h.in *.rs *.zig *.cmake Cargo.toml Cargo.lock CMakeLists.txt meson.build"
)


def python_commands(trees: Trees) -> list[str]:
    installs = [PythonInstall(trees, environment) for environment in _served(trees.dependencies)]
    stale = {package.source for install in installs for package in install.stale}
    sources = {package.source for install in installs for package in install.environment.packages if package.editable}
    removed = []
    builds = []
    for module in _extensions(trees.dependencies):
        source = nearest(trees.project, module, MANIFESTS) or "."
        if source in stale:
            removed.append(module)
        elif source not in sources and _is_outdated(trees, module, source):
            removed.append(module)
            if holds(trees.checkout / source, ("setup.py",)):
                python = installs[0].python(source) if installs else "python3"
                builds.append(in_folder(source, f"{python} setup.py build_ext --inplace --force"))
    commands = [f"rm -f {' '.join(map(as_word, removed))}"] if removed else []
    for install in installs:
        if install.is_needed():
            commands += install.removals() + install.additions()
    return [*commands, *dict.fromkeys(builds)]


def fresh_python_commands(trees: Trees) -> list[str]:
    commands = []
    for environment in _served(trees.dependencies):
        install = PythonInstall(trees, environment, fresh=True)
        if not (additions := install.additions()):
            continue
        if install.tool != "uv":
            create = "python3 -m venv" if install.installer == "pip" else "uv venv --allow-existing"
            commands.append(f"{create} {install.prefix('.')}")
        commands += additions
    return commands


class PythonInstall:
    """The install into one environment, by the tool whose lock file the project has, or else by pip."""

    def __init__(self, trees: Trees, environment: Environment, fresh: bool = False) -> None:
        self.trees = trees
        self.environment = environment
        self.fresh = fresh
        self.home = environment.home
        self.installed = distributions(trees.project / environment.prefix)
        self.packages = [each for each in environment.packages if holds(trees.checkout / each.source, MANIFESTS)]
        self.stale = [] if fresh else [each for each in environment.packages if self._is_stale(each)]
        programs = trees.dependencies.programs
        locked = [tool for lock, tool in LOCKS.items() if holds(trees.checkout / self.home, (lock,))]
        self.tool = next((tool for tool in locked if tool in programs), "pip")
        self.installer = "uv" if "pip" not in self.installed and "uv" in programs else "pip"

    def prefix(self, start: str) -> str:
        """The environment's absolute path, for a command that runs in the folder `start`."""
        if self.environment.variable and not self.fresh:
            return f'"${self.environment.variable}"'
        path = joined(self.home, ".venv") if self.environment.variable else self.environment.prefix
        return f'"$PWD"/{shlex.quote(relative(path, start))}'

    def python(self, start: str) -> str:
        return "python3" if self.environment.kind == "system" else f"{self.prefix(start)}/bin/python"

    def is_needed(self) -> bool:
        if self.stale or any(map(self._describes, self.trees.changed)):
            return True
        project = self.trees.project
        installed_at = max(map(modified, site_folders(project / self.environment.prefix)), default=0)
        locks = [project / self.home / name for name in (*LOCKS, *self._requirements())]
        return self.environment.dedicated and any(is_newer(lock, installed_at) for lock in locks)

    def removals(self) -> list[str]:
        """They come first, so that the install puts back whatever is still needed."""
        folders = {self.home, *(package.source for package in self.environment.packages)}
        local = {package.name for package in self.environment.packages}
        others = {name: path for name, path in self.installed.items() if name not in local}
        before = with_needs((name for folder in folders for name in declared(self.trees.project / folder)), others)
        after = {name for folder in folders for name in declared(self.trees.checkout / folder)}
        users_own = others.keys() - before
        names = before - with_needs({*after, *users_own, "pip"}, others)
        names |= local - {package.name for package in self.packages}
        if self.tool in ("poetry", "pdm", "pipenv"):  # they would take the same version for the same code
            names |= {package.name for package in self.stale if package.source != self.home}
        if not names:
            return []
        action = "uninstall" if self.installer == "uv" else "uninstall --yes"
        return [f"{self._pip(action, '.')} -- {shlex.join(sorted(names))}"]

    def additions(self) -> list[str]:
        by_tool = {
            "uv": self._uv,
            "poetry": self._poetry,
            "pdm": self._pdm,
            "pipenv": self._pipenv,
            "pip": self._by_pip,
        }
        return [in_folder(self.home, command) for command in by_tool[self.tool]()]

    def _uv(self) -> list[str]:
        options = ["--inexact", "--locked"] if self._is_locked() else ["--inexact"]
        sources = {self.home}
        if table(read_toml(self.trees.checkout / self.home / "pyproject.toml"), "tool", "uv", "workspace"):
            members = {package.source for package in self.packages if is_under(package.source, self.home)}
            if members - sources:
                options.append("--all-packages")
                sources |= members
        if self.packages and not any(package.editable for package in self.packages):
            options.append("--no-editable")
        options += sorted({f"--extra={name}" for source in sources for name in self._extras(source)})
        options += [f"--group={name}" for name in self._groups()]
        options += [f"--no-group={name}" for name in self._declined_groups()]
        options += [f"--reinstall-package={package.name}" for package in self.stale]
        return [f"UV_PROJECT_ENVIRONMENT={self.prefix(self.home)} uv sync {shlex.join(options)}"]

    def _poetry(self) -> list[str]:
        options = ["--no-interaction"]
        if not any(package.source == self.home for package in self.packages) and not self.environment.import_paths:
            options.append("--no-root")
        options += [f"--extras={name}" for name in self._extras(self.home)]
        options += [f"--with={name}" for name in self._groups()]
        install = self._activated(f"poetry install {shlex.join(options)}")
        return [install] if self._is_locked() else [self._activated("poetry lock"), install]

    def _pdm(self) -> list[str]:
        chosen = [f"--group={name}" for name in (*self._extras(self.home), *self._groups())]
        check = ["--check"] if self._is_locked() else []
        return [self._activated(shlex.join(["pdm", "install", *check, *chosen]))]

    def _pipenv(self) -> list[str]:
        return [self._activated("pipenv install --dev --deploy" if self._is_locked() else "pipenv install --dev")]

    def _by_pip(self) -> list[str]:
        install = self._pip("install", self.home)
        # One file at a time, since pip refuses to mix requirements that have hashes with those that have none.
        commands = [f"{install} -r {as_word(name)}" for name in self._requirements()]
        folder = self.trees.checkout / self.home
        loose = [line for name in self._groups() for line in groups(folder)[name]]
        if not self.packages and not commands:
            dependencies = table(read_toml(folder / "pyproject.toml"), "project").get("dependencies")
            loose += strings(dependencies)
        if loose := [line for line in loose if names_in([line])]:
            commands.append(f"{install} {shlex.join(loose)}")
        words = []
        for package in self.packages if self.fresh else [each for each in self.stale if each in self.packages]:
            if self.installer == "uv":
                words.append(f"--reinstall-package={package.name}")
            if package.editable:
                words.append("-e")
            chosen = ",".join(self._extras(package.source))
            path = relative(package.source, self.home)
            path = "." if path == "." else f"./{path}"
            words.append(f"{path}[{chosen}]" if chosen else path)
        if words:
            commands.append(f"{install} {shlex.join(words)}")
        return commands

    def _pip(self, action: str, start: str) -> str:
        python = self.python(start)
        if self.installer == "uv":
            return f"uv pip {action} --python {python}"
        if "pip" in self.installed or self.fresh or self.environment.kind == "system":
            return f"{python} -m pip {action}"
        return f"pip --python {python} {action}"

    def _is_locked(self) -> bool:
        return any(self.trees.is_committed(joined(self.home, lock)) for lock in LOCKS if LOCKS[lock] == self.tool)

    def _activated(self, command: str) -> str:
        return command if self.environment.kind == "system" else f"VIRTUAL_ENV={self.prefix(self.home)} {command}"

    def _describes(self, path: str) -> bool:
        if parent(path) == self.home and os.path.basename(path) in (*MANIFESTS, *LOCKS, "Pipfile"):
            return True
        return bool(REQUIREMENTS.search(path)) and parent(path) in (self.home, joined(self.home, "requirements"))

    def _is_stale(self, package: LocalPackage) -> bool:
        trees = self.trees
        if package.elsewhere or any(joined(package.source, name) in trees.changed for name in MANIFESTS):
            return True
        if not package.editable:
            if any(is_under(path, package.source) for path in trees.changed):
                return True
            sources = files_under(trees.checkout, package.source, trees.skipped)
            return any(is_newer(trees.project / path, package.installed_at) for path in sources)
        if package.compiled and _has_newer_native(trees, package.installed_at):
            return True
        modules = _extensions(trees.dependencies)
        own = [module for module in modules if (nearest(trees.project, module, MANIFESTS) or ".") == package.source]
        if any(_python_source(module) in trees.changed for module in own):
            return True
        return bool(own) and _has_newer_native(trees, max(modified(trees.project / module) for module in own))

    def _requirements(self) -> list[str]:
        """The requirements files that the user installed from, as far as the environment tells."""
        used = []
        for name in requirements_files(self.trees.checkout / self.home):
            old = self.trees.project / self.home / name
            is_main = name == "requirements.txt" and not self.packages
            is_new = not os.path.exists(old) and re.search(r"^requirements\.txt|dev|test", name)
            if is_main or is_new or self._has(requirement_lines(old)):
                used.append(name)
        return used

    def _extras(self, source: str) -> list[str]:
        return self._chosen(extras(self.trees.project / source), extras(self.trees.checkout / source))

    def _groups(self) -> list[str]:
        return self._chosen(groups(self.trees.project / self.home), groups(self.trees.checkout / self.home))

    def _declined_groups(self) -> list[str]:
        """Those that the user does without and the change leaves alone, although they may be among the defaults."""
        before = groups(self.trees.project / self.home)
        after = groups(self.trees.checkout / self.home)
        return [name for name in after if before.get(name) == after[name] and self._share(after[name]) < 0.5]

    def _chosen(self, before: Mapping[str, list[str]], after: Mapping[str, list[str]]) -> list[str]:
        """No tool records the extras and groups that it installed. Of those that exclude each other, none is taken."""
        manifest = read_toml(self.trees.checkout / self.home / "pyproject.toml")
        conflicts = str(table(manifest, "tool", "uv").get("conflicts"))
        return [name for name in after if name in before and self._has(before[name]) and repr(name) not in conflicts]

    def _has(self, requirements: Iterable[str]) -> bool:
        """Most of them are enough, since the user's install may be behind."""
        return self._share(requirements) > 0.5

    def _share(self, requirements: Iterable[str]) -> float:
        """How much of them is installed. A half, if they name nothing to judge by."""
        names = names_in(line for line in requirements if ";" not in line)
        names -= {package.name for package in self.environment.packages}
        return len(names & self.installed.keys()) / len(names) if names else 0.5


def _served(dependencies: Dependencies) -> list[Environment]:
    """An environment that is merely on PATH is installed into only if the project has none of its own."""
    dedicated = [environment for environment in dependencies.environments if environment.dedicated]
    return dedicated or list(dependencies.environments[:1])


def _extensions(dependencies: Dependencies) -> list[str]:
    return [path for path in dependencies.files if EXTENSIONS.search(path)]


def _python_source(module: str) -> str:
    """Cython and mypyc also compile plain Python."""
    return joined(parent(module), os.path.basename(module).partition(".")[0] + ".py")


def _is_outdated(trees: Trees, module: str, source: str) -> bool:
    inputs = [_python_source(module), *(joined(source, name) for name in MANIFESTS)]
    return not trees.changed.isdisjoint(inputs) or _has_newer_native(trees, modified(trees.project / module))


def _has_newer_native(trees: Trees, built_at: float) -> bool:
    """A source anywhere counts, since a build may take headers and crates from outside its package."""
    if any(map(_NATIVE.search, trees.changed)):
        return True
    sources = filter(_NATIVE.search, files_under(trees.checkout, ".", trees.skipped))
    return any(is_newer(trees.project / path, built_at) for path in sources)
