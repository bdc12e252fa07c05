"""A project with a crew, under each way of confining a shell."""

import os
import shutil
import subprocess
import sys

import pytest

from legion_core.workspace import confinement, landlock
from tests.squads.crew import Crew
from tests.support.model import call


async def confine_with(method, project, monkeypatch):
    if method != "bubblewrap":
        monkeypatch.setattr(confinement, "bubblewrap", lambda: None)
        monkeypatch.setattr(confinement, "_probed", {})
    if method == "none":
        monkeypatch.setattr(landlock, "version", lambda: 0)
    found = await confinement.probe()
    if found.method != method:
        pytest.skip(f"needs {method}. {found.problem}")
    return Crew(project)


@pytest.fixture(params=["bubblewrap", "landlock"])
async def either(request, project, monkeypatch):
    return await confine_with(request.param, project, monkeypatch)


@pytest.fixture
async def mounted(project, monkeypatch):
    return await confine_with("bubblewrap", project, monkeypatch)


@pytest.fixture
async def unmounted(project, monkeypatch):
    return await confine_with("landlock", project, monkeypatch)


@pytest.fixture
async def unconfined(project, monkeypatch):
    return await confine_with("none", project, monkeypatch)


async def sh(puppet, command, **more):
    return (await puppet.do(call("bash", command=command, **more))).removesuffix("\n")


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"needs {program}")


def editable_install(project):
    """An activated virtualenv that imports `till` from the user's checkout, with a script that names its own path."""
    project.commit({".gitignore": ".venv\n__pycache__\n", "src/till.py": "TOTAL = 10\n"})
    venv = project.repo / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    project.write(next(venv.glob("lib/*/site-packages")) / "__editable__.till.pth", f"{project.repo}/src\n")
    project.write(venv / "bin/total", f"#!{venv}/bin/python\nimport till\nprint(till.TOTAL)\n").chmod(0o755)
    os.environ.update(PATH=f"{venv}/bin:{os.environ['PATH']}", VIRTUAL_ENV=str(venv))
    return venv


def node_modules(project):
    project.commit({".gitignore": "node_modules/\ndist/\n.env\n"})
    return project.write("node_modules/left/index.js", "the user's\n")
