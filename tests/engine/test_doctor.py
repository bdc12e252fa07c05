import json
import os
import shutil
import socket
import sys
import venv

import pytest

from legion_core.engine.alone import check_alone
from legion_core.engine.doctor import machine, report
from legion_core.protocol.commands import Prompt
from legion_core.protocol.errors import BadSetup
from legion_core.workspace import confinement, landlock
from legion_tui.cli import grammar
from tests.support.model import call, launch, say
from tests.support.project import KEY
from tests.support.sandboxes import need_bubblewrap


async def examined(project, section=None, approve=None):
    return report.text_of_report(
        await report.examine(report.subject_in(project.repo, approve, check_alone=check_alone), section)
    )


def test_a_sound_set_up_has_every_section_and_leaves_no_session(project):
    project.configure(sandbox="off")
    sections = project.json("doctor")
    assert [section["name"] for section in sections] == list(report.SECTIONS) == list(grammar.SECTIONS)
    assert [issue for section in sections for issue in section["issues"]] == []
    assert project.json("sessions") == []


def test_a_bad_setting_is_reported_and_the_rest_is_still_checked(project):
    project.configure(maxCostUsd="ten")
    told = project.legion("doctor", code=2).stdout
    assert "maxCostUsd" in told
    assert f"vi {project.user}/settings.json" in told
    assert "git version" in told
    assert "maxCostUsd" in project.legion("doctor", "memory", code=2).stdout


def test_only_what_stops_legion_changes_the_exit_code(project):
    project.role("lost", "model: nowhere/none")
    assert "nowhere/none" in project.legion("doctor", "models").stdout
    del project.env["TEST_KEY"]
    assert "No model is configured" in project.legion("doctor", code=2).stdout


async def test_each_fault_is_in_its_section_with_a_fix(project, monkeypatch):
    monkeypatch.setattr(machine, "available_mb", lambda: 700)
    project.configure(minFreeMemMb=1024, maxDepht=2, maxChildrenPerNode=0)
    project.role("odd", "tools: read, lens_hover, Bash(git diff:*), mcp:absent\nskills: juggling\nkind: codex")
    project.write(".pi/settings.json", {})
    project.write(project.user / "teams-state.json", {"team": "gone"})
    servers = {"typo": {"command": "no-such-program"}, "empty": {}}
    servers["leaky"] = {"command": "sh", "args": ["-c", "echo $GIVEN >&2"], "env": {"GIVEN": "$TEST_KEY"}}
    project.write(project.user / "mcp.json", {"mcpServers": servers})
    shutil.rmtree(project.repo / ".git")
    expected = {
        "summary": ["subagents.legion.maxDepht", "not trusted", "3 in tools"],
        "files": ["MCP server empty", ".pi (the project is not trusted)"],
        "extensions": ["no-such-program", "juggling", "[masked key]"],
        "models": ["'gone'"],
        "spawn": ["kind: codex", '{"maxChildrenPerNode": 8}'],
        "memory": ['"subagents": {"legion": {"minFreeMemMb": 256}}'],
        "tools": ["lens_hover", "Bash(git diff:*)", "mcp:absent"],
        "runtime": ["git init"],
        "next": ["Legion can run", "git init"],
    }
    whole = await examined(project)
    sections = {text.partition("\n")[0]: text for text in whole.split("\n\n")}
    for name, phrases in expected.items():
        assert [phrase for phrase in phrases if phrase not in sections[name]] == [], sections[name]
    assert KEY not in whole
    assert (project.user / "teams-state.json").exists()
    assert not project.processes()


async def test_a_local_server_that_is_down(project):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        project.model.url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        project.models([{"id": "main"}])
        assert "Nothing answers at 127.0.0.1" in await examined(project, "models")


async def test_state_that_cannot_be_used(project, monkeypatch):
    await project.play([say("done")])
    project.session().ledger.write_bytes(b"not a database" * 100)
    told = await examined(project)
    assert f"legion gc --delete {project.session().id}" in told
    assert "Legion can run" in told
    monkeypatch.setenv("LEGION_HOME", str(project.repo / "notes.txt/state"))
    assert "Legion cannot run" in await examined(project, "next")


async def test_failed_calls_are_tallied_by_code(project):
    decoy = call("bash", command=f"echo '{json.dumps({'isError': True}, separators=(',', ':'))}'")
    lost = launch("helper", "work", model="nowhere/none")
    await project.play([lost, lost, call("bash", command="echo ERROR: no; false"), decoy, say("done")])
    told = await examined(project, "errors")
    assert "3 failed tool calls" in told
    assert "2 MODEL_NOT_FOUND" in told
    assert "1 bash" in told
    assert "ERROR: no" in told
    assert "legion doctor models" in told


async def test_long_failures_are_shown_in_full_and_as_many_as_there_is_room_for(project):
    failing = [call("bash", command=f"echo {word}-$((1+1)); seq 3000; false") for word in ("old", "mid", "new")]
    turn = await project.play([*failing, call("subagent", action="diagnose"), say("ok")])
    for text in (turn.last, await examined(project, "errors")):
        assert "3 failed tool calls" in text
        assert "old-2" not in text
        assert "mid-2" in text
        assert "new-2" in text
        assert text.count(" 1250\n") == 2


async def test_a_session_gets_the_same_report_and_advice(project):
    assert "The root's model: test/main" in (await project.play([call("subagent", action="diagnose"), say("ok")])).last
    async with project.engine(model="test/other") as engine:
        project.configure(maxDepth="deep")
        assert "keeps the configuration that it has" in await engine.handle(Prompt("/legion doctor Summary"))
        with pytest.raises(BadSetup, match="extensions"):
            await engine.handle(Prompt("/legion doctor nonsense"))
        codes = ("MODEL_NOT_FOUND", "INSUFFICIENT_MEMORY", "START_FAILED", "NAME_TAKEN")
        models, memory, spawn, other = [await report.advice_for(engine.supervisor, code) for code in codes]
    assert "The root's model: test/other" in models
    assert "Available" in memory
    assert "Limits" in spawn
    assert other == ""


async def test_a_role_that_needs_a_cluster_when_there_is_none(project):
    project.role("remote", "spawnMode: cluster")
    assert "Issue: These roles need a cluster, and cannot be launched: remote." in await examined(project, "cluster")


async def test_a_role_whose_extensions_are_not_loaded_needs_no_pi(project, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    project.role("plain", "spawnMode: inprocess\nextensions: lens.ts")
    project.role("guest", "extensions: lens.ts")
    assert "not on PATH: guest." in await examined(project, "spawn")


async def test_a_pi_that_does_not_start_and_extensions_that_are_missing(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.tmp))
    monkeypatch.setenv("PI_LEGION_CHILD_EXTENSIONS", "notes.txt,/no/all.ts")
    project.role("guest", "extensions: guest.md, npm:lens, gone.ts")
    project.write(project.tmp / "pi", "#!/bin/sh\nexit 1\n").chmod(0o755)
    told = await examined(project, "spawn")
    assert "does not start" in told
    assert "do not exist: gone.ts." in told
    assert "do not exist: /no/all.ts." in told
    project.write(project.tmp / "pi", "#!/bin/sh\necho 1.2.3\n")
    assert "Pi 1.2.3 runs" in await examined(project, "spawn")


async def test_odd_characters_in_a_key_or_a_file_name(project, monkeypatch):
    monkeypatch.setenv("TEST_KEY", key := 'sk-"odd"-0123456789')
    project.role("odd", f"kind: {key}")
    project.write(project.user / "agents/caf\udce9.md", "---\ntools: [\n---\n")
    told = await examined(project)
    assert "0123456789" not in told
    assert "[masked key]" in told
    assert "caf?.md" in told


async def test_settings_that_cannot_take_effect_are_named(project):
    project.configure(sandboxWritable=["~/datasets"])
    project.role("lead", "allowNestedSubagents: true")
    told = await examined(project, "spawn")
    assert "lead can launch nobody" in told
    assert "mkdir -p" in told
    assert "datasets, which does not exist" in told


async def test_with_bubblewrap_nothing_is_lacking(project):
    await need_bubblewrap()
    told = await examined(project, "spawn")
    assert "Sandbox: works, with bubblewrap" in told
    assert "Without mounts" not in told
    assert "Issue" not in told
    project.configure(sandboxNetwork="open")
    assert "Network: open, so ports are shared" in await examined(project, "spawn")


@pytest.fixture
def no_bubblewrap(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    monkeypatch.setattr(confinement, "bubblewrap", lambda: None)
    monkeypatch.setattr(confinement, "_probed", {})


@pytest.mark.parametrize("version", [landlock.OLDEST, landlock.SIGNALS])
async def test_with_only_landlock_what_is_lacking_is_named(project, no_bubblewrap, monkeypatch, version):
    monkeypatch.setattr(landlock, "version", lambda: version)
    told = await examined(project, "spawn")
    assert "Sandbox: works, with Landlock" in told
    assert "verifications run one at a time" in told
    assert ("your processes can be signalled" in told) == (version < landlock.SIGNALS)
    assert "Issue: Shells are less confined than they could be: bubblewrap is not installed" in told


async def test_with_no_sandbox_the_cost_and_the_cure_are_named(project, no_bubblewrap, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: landlock.OLDEST - 1)
    told = await examined(project, "spawn")
    assert "Issue: No sandbox: read-only roles have no shell" in told
    assert "install bubblewrap" in told
    assert "Sandbox: works" not in told


async def test_a_network_entry_that_can_match_nothing(project):
    project.configure(sandboxNetwork=["*.example.test", "localhost:5432", "localhost", "two words"])
    told = await examined(project, "spawn")
    assert told.count("can match nothing") == 2
    assert "names 'localhost', which" in told
    assert "names 'two words', which" in told


async def test_a_broken_virtualenv(project):
    project.commit({".gitignore": ".venv\n"})
    venv.create(project.repo / ".venv", symlinks=True)
    assert "virtualenv" not in await examined(project, "runtime")
    (project.repo / ".venv/bin/python").unlink()
    assert "Issue: The virtualenv .venv is broken: it has no bin/python." in await examined(project, "runtime")
