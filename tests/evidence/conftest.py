import sys

import pytest

from tests.evidence.shop import FILES

UNUSED_PLUGINS = ("unraisableexception", "threadexception", "doctest", "pastebin", "faulthandler", "logging")


@pytest.fixture
def shop(project, monkeypatch):
    """A project whose `python3` has pytest. Plugins would take most of each run's time."""
    path = f"{sys.prefix}/bin:{project.env['PATH']}"
    options = " ".join(f"-p no:{plugin}" for plugin in UNUSED_PLUGINS)
    for name, value in {"PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": options}.items():
        project.env[name] = value
        monkeypatch.setenv(name, value)
    project.commit(FILES)
    return project
