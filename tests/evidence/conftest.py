import sys

import pytest

from tests.evidence.shop import FILES


@pytest.fixture
def shop(project, monkeypatch):
    """A project whose `python3` has pytest. Plugins would take most of each run's time."""
    path = f"{sys.prefix}/bin:{project.env['PATH']}"
    for name, value in {"PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}.items():
        project.env[name] = value
        monkeypatch.setenv(name, value)
    project.commit(FILES)
    return project
