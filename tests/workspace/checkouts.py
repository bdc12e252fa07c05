"""A user's checkout with real dependencies, and workspaces made from it without mounts."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from legion_core.git.program import Git
from legion_core.workspace.dependencies.cloning import clone
from legion_core.workspace.dependencies.copying import copy_files
from legion_core.workspace.dependencies.install import install_commands
from legion_core.workspace.dependencies.survey import survey
from legion_core.workspace.dependencies.tool_caches import private_caches
from tests.git.scratch import Scratch, put

# A build backend that needs nothing installed. It compiles src/*.c beside the sources, as setuptools does.
BACKEND = """
import glob, os, subprocess, tomllib, zipfile

def build(folder, files):
    project = tomllib.load(open("pyproject.toml", "rb"))["project"]
    needs = list(project.get("dependencies", []))
    metadata = "Metadata-Version: 2.1\\nName: till\\nVersion: 1\\n"
    for extra, names in project.get("optional-dependencies", {}).items():
        metadata += f"Provides-Extra: {extra}\\n"
        needs += [f"{name}; extra == '{extra}'" for name in names]
    files["till-1.dist-info/METADATA"] = metadata + "".join(f"Requires-Dist: {need}\\n" for need in needs)
    files["till-1.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files["till-1.dist-info/entry_points.txt"] = "[console_scripts]\\ntill = till:main\\n"
    files["till-1.dist-info/RECORD"] = "".join(f"{name},,\\n" for name in [*files, "till-1.dist-info/RECORD"])
    with zipfile.ZipFile(f"{folder}/till-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "till-1-py3-none-any.whl"

def build_editable(folder, config_settings=None, metadata_directory=None):
    for source in glob.glob("src/*.c"):
        if not os.path.exists(source[:-2] + ".abi3.so"):
            subprocess.run(["cc", "-shared", "-fPIC", source, "-o", source[:-2] + ".abi3.so"], check=True)
    return build(folder, {"till.pth": os.path.abspath("src")})

def build_wheel(folder, config_settings=None, metadata_directory=None):
    return build(folder, {"till.py": open("src/till.py").read()})
"""


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"{', '.join(missing)} is not installed")


def pyproject(*dependencies, more=""):
    return (
        f'[project]\nname = "till"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {list(dependencies)}\n'
        f'{more}\n[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )


def till(total):
    return f"def main():\n    print({total})\n"


class Checkout(Scratch):
    def __init__(self, folder):
        super().__init__(folder)
        self.wheels = folder / "wheels"
        self.wheels.mkdir()
        self.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.wheels), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        self.env |= {"UV_OFFLINE": "1", "UV_PYTHON": sys.executable, "UV_FIND_LINKS": str(self.wheels)}
        self.env |= {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
        put(folder, {"home/.config/uv/uv.toml": "no-index = true\n"})
        self.commit({".gitignore": ".venv\n__pycache__\nnode_modules\ndist\n*.so\n*.o\n.env*\n*.local\n"})
        self.workspaces = 0

    def put(self, files):
        put(self.top, files)

    def sh(self, command):
        return Workspace(self.top, self.env).sh(command)

    def venv(self, path=".venv"):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.top / path], check=True)
        return next((self.top / path).glob("lib/*/site-packages"))

    def activate(self, path=".venv"):
        self.env |= {"VIRTUAL_ENV": str(self.top / path), "PATH": f"{self.top / path}/bin:{self.env['PATH']}"}

    def wheel(self, name, *requires):
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
        files = {
            f"{name}.py": "",
            f"{name}-1.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
            f"{name}-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{name}-1.dist-info/RECORD": "",
        }
        files[f"{name}-1.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
        with zipfile.ZipFile(self.wheels / f"{name}-1-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)

    def python_project(self, *dependencies, more=""):
        files = {"pyproject.toml": pyproject(*dependencies, more=more), "backend.py": BACKEND, "src/till.py": till(10)}
        self.commit(files)

    async def survey(self):
        return await survey(Git(self.top, self.env), self.env)

    def worktree(self):
        self.workspaces += 1
        path = self.folder / f"work tree {self.workspaces}"
        self.git("worktree", "add", "-q", "--detach", str(path))
        return path

    async def workspace(self, changes=None):
        """`changes` gives each changed file's text, or None to delete it."""
        changes = changes or {}
        path = self.worktree()
        for name, text in changes.items():
            if text is None:
                (path / name).unlink()
            else:
                put(path, {name: text})
        dependencies = await self.survey()
        scratch = self.folder / f"scratch{self.workspaces}"
        await copy_files(dependencies, self.top, path)
        env = await clone(dependencies, self.top, path, scratch, self.env)
        commands = await install_commands(dependencies, self.top, path, changes)
        return Workspace(path, env | private_caches(env, scratch), commands)


class Workspace:
    def __init__(self, path, env, commands=()):
        self.path = path
        self.env = env
        self.commands = commands

    def attempt(self, command):
        return subprocess.run(["bash", "-c", command], cwd=self.path, env=self.env, capture_output=True, text=True)

    def sh(self, command):
        done = self.attempt(command)
        assert done.returncode == 0, command + done.stdout + done.stderr
        return done.stdout.strip()

    def install(self):
        for command in self.commands:
            self.sh(command)

    def imports(self, *modules):
        code = "import importlib.util as u, sys; print(*filter(u.find_spec, sys.argv[1:]))"
        return self.sh(f".venv/bin/python -c '{code}' {' '.join(modules)}").split()
