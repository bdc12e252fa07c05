import asyncio
import gc
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
import uvloop

# Their files are begun first, in this order, so that no worker is left alone with a long one at the end.
SLOW = [
    "cluster",
    "evidence",
    "demo",
    "workspace",
    "merging",
    "squads",
    "board",
    "pi",
    "cli",
    "guests",
    "engine",
    "snapshots",
    "undo",
    "tui",
]
# These spend an eighth of their time on the disk. Tests of the sandbox and of undo need a real one.
IN_MEMORY = {"agent", "board", "cli", "demo", "evidence", "git", "merging", "squads", "supervisor"}
MEMORY = "/dev/shm"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Two fifths of a worker's time go in waiting."""
    return min((os.cpu_count() or 1) * 2, 24)


def pytest_asyncio_loop_factories(item):
    """The app runs on asyncio's own loop, and an engine on uvloop."""
    return {"loop": asyncio.new_event_loop if item.path.parent.name == "tui" else uvloop.new_event_loop}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*SLOW, item.path.parent.name].index(item.path.parent.name))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays to the end. Looking for garbage among it took a quarter of the screens' tests' time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_runtest_logfinish():
    """The same for what a test leaves, which is mostly more imports."""
    gc.collect()
    gc.freeze()


@cache
def memory_will_do():
    """It must have room, run programs, and hold the extended attributes that an overlay needs."""
    try:
        with tempfile.TemporaryFile(dir=MEMORY) as file:
            os.setxattr(file.fileno(), "user.test", b"")
    except OSError:
        return False
    about = os.statvfs(MEMORY)
    return about.f_bavail * about.f_frsize > 2**30 and not about.f_flag & os.ST_NOEXEC


@pytest.fixture
def tmp_path(tmp_path, request):
    if request.path.parent.name in IN_MEMORY and memory_will_do():
        with tempfile.TemporaryDirectory(dir=MEMORY, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    else:
        yield tmp_path


@pytest.fixture
def model():
    from tests.support.model import ScriptedModel

    model = ScriptedModel()
    yield model
    model.close()
    assert not model.faults, model.faults[0]


@pytest.fixture
def project(model, tmp_path, monkeypatch):
    from tests.support.project import Project

    project = Project(tmp_path.resolve(), model)
    monkeypatch.setattr(tempfile, "tempdir", None)
    with mock.patch.dict(os.environ, project.env, clear=True):
        yield project
    project.close()


@pytest.fixture
def pi(project, tmp_path_factory):
    """The real one. Tests share what it has compiled, a fifth of its start."""
    if not (program := shutil.which("pi")):
        pytest.skip("needs pi on PATH")
    for name in ("node-compile-cache", "jiti"):
        shared = tmp_path_factory.getbasetemp() / name
        shared.mkdir(exist_ok=True)
        (project.tmp / name).symlink_to(shared)
    return os.path.realpath(program)
