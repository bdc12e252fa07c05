"""Pins what a picture would otherwise take from the machine."""

import time

import pytest


@pytest.fixture(autouse=True)
def pinned(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(tmp_path))
        patch.setenv("TZ", "UTC")
        for name in ("NO_COLOR", "TMUX", "PI_LEGION_STRIP", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME"):
            patch.delenv(name, raising=False)
        time.tzset()
        yield
    time.tzset()
