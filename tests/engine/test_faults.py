"""Each fault gives a clear message, and the work goes on once its cause is gone."""

import asyncio
import re
import shutil
import subprocess
import threading

import pytest

from legion_core.protocol.commands import Prompt
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.events import Notice
from tests.support.events import Ear
from tests.support.model import call, launch, say, verdict
from tests.support.sandboxes import need_bubblewrap


@pytest.fixture
def small_disk(project, monkeypatch):
    """Legion's state on a file system of 4 MB."""
    disk = project.folder / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    monkeypatch.setenv("LEGION_HOME", str(disk))
    project.env["LEGION_HOME"] = str(disk)
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


def fill(disk):
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k"], capture_output=True)


async def test_no_tool_runs_while_its_reply_cannot_be_written(project, model, small_disk, monkeypatch):
    monkeypatch.setattr("legion_core.ledger.ledger.RETRY_SECONDS", 0.02)
    full = threading.Event()
    model.part("root", [call("bash", command="echo once >> ran").once(full), say("ok")])
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt("<<root>>"))
        await asyncio.to_thread(model.wait_for, "root")
        fill(small_disk)
        full.set()
        assert "disk is full" in (await ear.next(Notice)).text
        assert not (project.repo / "ran").exists()
        (small_disk / "filler").unlink()
        await engine.until_quiet()
    assert project.read("ran") == "once\n"
    assert project.nodes()["root"].status == "settled"


def test_starting_on_a_full_disk_is_one_message(project, model, small_disk):
    fill(small_disk)
    done = project.legion("-p", model.part("root", [say("ok")]), code=None)
    assert done.returncode
    assert "space" in done.stderr or "full" in done.stderr
    assert not model.turns
    (small_disk / "filler").unlink()
    assert project.legion("-p", "<<root>>").stdout == "ok\n"


async def test_a_worktree_that_does_not_fit_fails_its_agent_and_can_be_tried_again(project, model, small_disk):
    project.commit({"large.txt": "0123456789\n" * 500_000})
    model.part("writer", [call("write", path="new.txt", content="x"), verdict()])
    again = call("subagent", action="continue", name="w", message="Try again") + call("subagent", action="wait")

    def make_room(turn):
        subprocess.run(["mount", "-o", "remount,size=64m", small_disk], check=True)
        return again

    turn = await project.play([launch("worker", "<<writer>>", name="w"), make_room, say("ok")])
    assert "failed" in turn.told[1]
    assert "large.txt" in turn.told[1]
    assert "settled: ok" in turn.told[2]


async def test_the_tree_outlasts_an_outage_and_says_so(project, model):
    project.configure(top={"retry": {"baseDelayMs": 1, "maxAgentDelayMs": 5}})
    model.part("kid", lambda turn: verdict() if len(model.of("kid")) > 40 else say("we are down", status=503))
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", [launch("helper", "<<kid>>"), say("ok")])))
        assert "we are down; retrying" in (await ear.next(Notice)).text
        await engine.until_quiet()
    assert project.nodes()["root.helper-0"].ok
    assert "we are down" not in model.turns[-1].everything


async def test_a_damaged_ledger_stops_only_its_own_session(project, model):
    await project.play([say("ok")])
    ledger = project.session().ledger
    ledger.write_bytes(b"\0" * 100 + ledger.read_bytes()[100:])
    before = ledger.read_bytes()
    for words in (["-c", "-p"], ["status"]):
        assert "left untouched" in project.legion(*words, code=2).stderr
    assert "damaged" in project.legion("sessions").stdout
    assert "left alone" in project.legion("gc").stdout
    assert project.legion("-p", "<<root>>").stdout == "ok\n"
    assert ledger.read_bytes() == before


async def test_a_write_that_the_sandbox_refuses_is_explained_to_the_model_and_the_user(project, model):
    await need_bubblewrap()
    model.part("kid", [call("bash", command="touch $LEGION_PROJECT/stray"), verdict()])
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", [launch("worker", "<<kid>>"), say("ok")])))
        told = (await ear.next(Notice)).text
        await engine.until_quiet()
    assert not (project.repo / "stray").exists()
    assert "root.worker-0" in told
    assert "sandboxWritable" in told
    assert re.search(r"\[Sandbox: .*`sandboxWritable`", model.of("kid")[-1].last)


@pytest.mark.parametrize("resume", [True, False])
async def test_a_tree_that_is_opened_without_its_key_stays_paused(project, model, monkeypatch, resume):
    gate = threading.Event()
    model.part("kid", [verdict().once(gate)])
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [launch("helper", "<<kid>>"), say("ok")])))
        await asyncio.to_thread(model.wait_for, "kid")
    gate.set()
    with monkeypatch.context() as patch, pytest.raises(BadSetup, match="TEST_KEY"):
        patch.delenv("TEST_KEY")
        async with project.engine(again=True, interactive=True, resume=resume) as engine:
            assert not resume
            await engine.handle(Prompt("Go on"))
    assert {node.status for node in project.nodes().values()} == {"paused"}
    async with project.engine(again=True) as engine:
        await engine.until_quiet()
    assert project.nodes()["root.helper-0"].ok
    assert "Go on" not in model.turns[-1].everything
