import gc
import os
import tempfile
from unittest import mock

import pytest


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A third of the time goes in waiting for other processes."""
    return min((os.cpu_count() or 1) * 3 // 2, 24)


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
