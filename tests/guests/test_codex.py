"""The real Codex, through its adapter, on a network that has only this test's model."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.cluster.rig import only_loopback
from tests.guests.codex import model_for_codex, tool
from tests.support.model import say

# Beside other tests, a nice agent would hardly get to run.
AT_USUAL_PRIORITY = """
import runpy, legion_core.workspace.view
legion_core.workspace.view.AGENTS_NICENESS = 0
runpy.run_module("legion_tui.cli", run_name="__main__")
"""


def script(step, body):
    """Has it run a command, and then answer. From the user's second message on, it is rate-limited."""
    if "spawn_agent" in json.dumps(body):
        return say("It has agents of its own.")
    if step == 0:
        return tool("exec_command", cmd="echo 2 > notes.txt")
    return say("Changed it.", status=429 if "Once more." in json.dumps(body) else 200)


def test_codex_is_the_root_goes_on_in_its_session_and_fails_when_rate_limited(project, monkeypatch):
    if missing := [name for name in ("codex-acp", "unshare", "ip", "bwrap") if not shutil.which(name)]:
        pytest.skip(f"{missing[0]} is not on PATH")
    if subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("`unshare -n` is not allowed; run the tests as root, or under `unshare -r`")
    monkeypatch.setattr("tests.support.project.LEGION", [sys.executable, "-P", "-c", AT_USUAL_PRIORITY])
    with only_loopback(), model_for_codex(project, script):
        first = project.legion("--agent", "codex", "-p", "Change the notes.")
        second = project.legion("-c", "-p", "Once more.", code=1)
    assert first.stdout == "Changed it.\n"
    assert "github.com" not in first.stderr
    assert project.read("notes.txt") == "2\n"
    assert "Codex failed: exceeded retry limit, last status: 429" in second.stderr
    assert not project.processes()
