"""Finds a project's checks in the files of a commit. Runs none of them."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from legion_core.evidence.kinds import kind_of
from legion_core.evidence.trees import paths_in
from legion_core.git.repository import Repository
from legion_core.system.programs import which
from legion_core.workspace.dependencies.python_envs import LOCKS
from legion_core.workspace.dependencies.survey import Dependencies

MOST_PROJECTS = 30  # folders beneath the top
_NODE_TOOLS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun run", "bun.lockb": "bun run"}
_PYTHON_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini", "requirements.txt")
_MANIFESTS = (*_PYTHON_MARKS, "package.json", "Cargo.toml", "go.mod", "pom.xml", "build.gradle", "build.gradle.kts")
_NOT_PROJECTS = re.compile(r"(^|/)(\..*|docs?|examples?|vendor|third_party|templates?|fixtures|bench\w*|fuzz)/")


async def find_checks(
    repository: Repository, tree: str, found: Dependencies, env: Mapping[str, str]
) -> tuple[str, ...]:
    """Commands for the top folder: for the project there, and for each further down whose tests those leave out."""
    paths = await paths_in(repository, tree)
    homes = {os.path.dirname(path) for path in paths if os.path.basename(path) in _MANIFESTS} - {""}
    homes = {home for home in homes if not _NOT_PROJECTS.search(f"{home}/") and kind_of(f"{home}/a") != "support"}
    top = Project(repository, tree, ".", paths, found, env)
    is_top_a_project = not homes or any(name in paths for name in (*_MANIFESTS, "Makefile"))
    checks = {"": await top.checks() if is_top_a_project else {}}
    for home in sorted(homes, key=lambda home: (home.count("/"), home))[:MOST_PROJECTS]:
        inside = [path.removeprefix(f"{home}/") for path in paths if path.startswith(f"{home}/")]
        above = {tool for folder in checks if not folder or home.startswith(f"{folder}/") for tool in checks[folder]}
        # Go leaves out the modules beneath it. A Makefile may run anything.
        covered = above - {"go"}
        if checks[""] and f"{home}/node_modules" not in found.folders:  # as a web site that the user never builds
            covered.add("node")
        own = {} if "make" in above else await Project(repository, tree, home, inside, found, env).checks()
        checks[home] = {tool: command for tool, command in own.items() if tool not in covered}
    commands = [
        f"cd {shlex.quote('./' + folder)} && {command}" if folder else command
        for folder, own in checks.items()
        for command in own.values()
    ]
    return tuple(commands or (await top.checks()).values())


class Project:
    """One folder of a commit, and the tools that the user has for it."""

    def __init__(
        self,
        repository: Repository,
        tree: str,
        folder: str,
        paths: list[str],
        found: Dependencies,
        env: Mapping[str, str],
    ) -> None:
        self._git = repository.git
        self._tree = tree if folder == "." else f"{tree}:{folder}"
        self._folder = folder
        self._paths = set(paths)
        self._found = found
        self._env = env

    async def checks(self) -> dict[str, str]:
        """By the kind of tool."""
        commands = {"python": await self._python(), "node": await self._node(), "java": self._java()}
        if "Cargo.toml" in self._paths:
            workspace = " --workspace" if "[workspace]" in await self._read("Cargo.toml") else ""
            commands["cargo"] = f"cargo test{workspace} --no-fail-fast"
        if "go.mod" in self._paths:
            commands["go"] = "go test ./..."
        if not any(commands.values()):  # beside another runner, a `test` target mostly calls that one
            commands["make"] = await self._make()
        return {tool: command for tool, command in commands.items() if command}

    async def _read(self, path: str) -> str:
        if path not in self._paths:
            return ""
        where = f"{self._tree}:{path}" if self._folder == "." else f"{self._tree}/{path}"
        return await self._git.ask("cat-file", "blob", where) or ""

    async def _mention(self, word: str, *patterns: str) -> bool:
        return await self._git.ask("grep", "-qw", word, self._tree, "--", *patterns) is not None

    async def _python(self) -> str:
        tests = [path for path in self._paths if path.endswith(".py") and kind_of(path) == "test"]
        tests = [path for path in tests if not _NOT_PROJECTS.search(path)]
        is_other = self._paths.intersection(_MANIFESTS) and not self._paths.intersection(_PYTHON_MARKS)
        if not tests or (is_other and all(path.count("/") > 1 for path in tests)):
            return ""
        configured = any(path.endswith(("conftest.py", "pytest.ini")) for path in self._paths)
        uses_pytest = configured or await self._mention("pytest", "*test*.py", "*.toml", "*.cfg", "*.ini", "*req*.txt")
        if uses_pytest or not await self._mention("unittest", "*test*.py"):
            return f"{self._interpreter()} -m pytest"
        folder = os.path.commonpath([os.path.dirname(path) for path in tests])
        if not folder or f"{folder}/__init__.py" in self._paths:
            return f"{self._interpreter()} -m unittest -v"
        return f"{self._interpreter()} -m unittest discover -v -s {shlex.quote('./' + folder)}"

    def _interpreter(self) -> str:
        own = [one for one in self._found.environments if one.dedicated and one.home in (self._folder, ".")]
        own.sort(key=lambda one: (one.home != self._folder, os.path.basename(one.prefix) not in (".venv", "venv")))
        tools = [tool for lock, tool in LOCKS.items() if lock in self._paths and tool in self._found.programs]
        if own and not own[0].variable:
            return shlex.quote(os.path.relpath(f"{own[0].prefix}/bin/python", self._folder))
        if tools:
            return f"{tools[0]} run python"
        if own and own[0].kind != "system":
            return f'"${own[0].variable}/bin/python"'
        return "python3"

    async def _node(self) -> str:
        try:
            script = json.loads(await self._read("package.json"))["scripts"]["test"]
        except (ValueError, LookupError, TypeError):
            return ""
        if not isinstance(script, str) or "no test specified" in script:
            return ""
        tool = next((tool for lock, tool in _NODE_TOOLS.items() if lock in self._paths), "npm")
        return f"{tool} test"

    def _java(self) -> str:
        has_gradle = self._paths & {"build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"}
        gradle = self._program("gradle", "gradlew", ".gradle") if has_gradle else ""
        maven = self._program("mvn", "mvnw", ".m2") if "pom.xml" in self._paths else ""
        if gradle and (not maven or self._has("gradle")):
            return f"{gradle} test --continue"
        return f"{maven} --batch-mode --fail-at-end test" if maven else ""

    def _program(self, name: str, wrapper: str, home: str) -> str:
        """A wrapper that the user has never run would have to download its tool."""
        has_run = Path(self._env.get("HOME", "/"), home, "wrapper/dists").is_dir()
        return f"./{wrapper}" if wrapper in self._paths and (has_run or not self._has(name)) else name

    def _has(self, program: str) -> bool:
        return which(program, path=self._env.get("PATH", "")) is not None

    async def _make(self) -> str:
        makefile = await self._read("GNUmakefile") or await self._read("Makefile") or await self._read("makefile")
        targets = [name for name in ("test", "check") if re.search(rf"^{name}\s*:(?!=)", makefile, re.M)]
        return f"make {targets[0]}" if targets else ""
