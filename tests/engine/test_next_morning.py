"""Coming back: to the inbox, to a project that has moved, to a new version, or to an engine that is frozen."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import pytest

import legion_core
from legion_core.config.permissions import save_rules, saved_rules
from legion_core.config.trust import decide_trust, save_trust
from legion_core.engine.opening import Opening
from legion_core.ledger import inbox, sessions
from legion_core.protocol.commands import MergeMr, Prompt, Stop, Undo
from legion_core.protocol.options import Options
from legion_core.protocol.waiting import tally
from legion_tui.cli.act import send
from legion_tui.cli.show import status
from legion_tui.state.troubles import troubles
from tests.board.crew import run_plan, task
from tests.squads.released import recording
from tests.support.model import call, launch, never, say, verdict
from tests.support.project import eventually


async def deliver(project, *first):
    project.model.part("writer", [call("write", path="new.txt", content="work"), verdict(reason="Add the file")])
    await project.play([*first, launch("worker", "<<writer>>"), say("ok")])
    return project.session()


def counts(project):
    return {summary.id: tally(summary.waiting) for summary in inbox.inbox(project.repo)}


async def test_the_inbox_spans_sessions_and_a_damaged_one_hides_none(project, model, monkeypatch):
    model.part("quitter", [verdict(False, "no password")])
    delivered = await deliver(project, launch("helper", "<<quitter>>"))
    async with project.engine(again=True) as engine:  # to have looked is not to have dealt with it
        engine.supervisor.session.last_seen = time.time()
        engine.supervisor.ledger.save(engine.supervisor.session)
    assert troubles(delivered.view()) == "1 failure"
    await run_plan(project, task("A", part="quitter"))
    planned = project.session()
    await project.play([say("Nothing waits here.")])
    damaged = sessions.Folder.new(project.repo)
    project.write(damaged.ledger, "not a database, " * 100)
    damaged.mark_used()

    expected = {delivered.id: "1 MR, 1 failure", planned.id: "1 blocked task", damaged.id: "1 damaged session"}
    assert counts(project) == expected
    listed = project.legion("inbox", "--all", cwd=project.home).stdout
    assert f"legion mr show worker-0 --session {delivered.id}" in listed
    assert f"cd {project.repo}" in listed
    assert listed.endswith("In 3 sessions: 1 MR, 1 blocked task, 1 failure, 1 damaged session\n")

    shutil.rmtree(damaged.path)
    project.legion("inbox", "--dismiss", delivered.id)
    assert troubles(delivered.view()) == ""
    with monkeypatch.context() as patch:
        patch.setattr(sessions, "reading", None)  # an unchanged ledger is not opened
        assert counts(project) == {delivered.id: "1 MR", planned.id: "1 blocked task"}
    delivered.mark_used()
    async with project.engine(again=True) as engine:
        await engine.handle(MergeMr("worker-0"))
        assert list(counts(project)) == [planned.id]


def test_what_the_release_left_shows_and_follows_a_move(project):
    recording.unpack(project)
    assert list(counts(project).values()) == ["1 MR, 1 paused session"]
    project.repo = project.repo.rename(project.folder / "renamed")
    assert [summary.project for summary in inbox.inbox(project.repo)] == [str(project.repo)]


async def test_all_that_is_kept_follows_a_move_but_not_a_copy(project):
    folder = await deliver(project, call("write", path="notes.txt", content="the root's"))
    old = project.repo
    save_trust(old, True)
    save_rules(old, "deny", ("Bash(rm:*)",))
    assert not sessions.folders(Path(shutil.copytree(old, project.folder / "copy", symlinks=True)))

    for place in (project.folder / "elsewhere", project.folder / 'a "new" place'):
        project.repo = project.repo.rename(place)
        assert sessions.folders(place) == [folder]
    assert decide_trust(project.repo, None, "ask") == "trusted"
    assert [rule.text for rule in saved_rules(project.repo)] == ["Bash(rm:*)"]
    assert project.git("-C", project.nodes()["root.worker-0"].cwd, "log", "-1", "--format=%H")
    async with project.engine(again=True) as engine:
        assert engine.supervisor.tree.root.cwd == str(project.repo)
        await engine.handle(Undo())
        await engine.handle(MergeMr("worker-0"))
    assert project.read("notes.txt") == "one\n"
    assert project.read("new.txt") == "work"

    project.git("init", "-q", str(old))
    assert not sessions.folders(old)
    assert decide_trust(old, None, "ask") == "undecided"


async def test_a_session_with_no_worktree_follows_too_but_a_new_clone_gets_nothing(project):
    await project.play([say("Hello")])
    folder = project.session()
    project.repo = project.repo.rename(project.folder / "renamed")
    assert project.session() == folder
    shutil.rmtree(project.repo)
    project.repo = project.folder / "cloned"
    project.repo.mkdir()
    project.git("init", "-q")
    assert not sessions.folders(project.repo)


@pytest.mark.parametrize("cause", ["update", "move"])
async def test_an_engine_pauses_and_says_why(project, model, monkeypatch, cause):
    monkeypatch.setattr("legion_core.engine.engine.WATCH_SECONDS", 0.01)
    told = []
    async with project.engine() as engine:
        engine.supervisor.ledger.subscribers.append(told.extend)
        await engine.handle(Prompt(model.part("root", [never()])))
        await asyncio.to_thread(eventually, lambda: model.turns)
        with monkeypatch.context() as patch:
            if cause == "move":
                project.repo = project.repo.rename(project.folder / "renamed")
            else:
                patch.setattr("legion_core.engine.engine._leave_at_once", lambda folder: None)
                patch.setattr("legion_core.system.installation._AT_START", None)
            await engine.until_ending()
    assert ("was updated" if cause == "update" else "is gone") in str(told)
    assert list(counts(project).values()) == ["1 paused session"]


def test_nothing_of_a_new_version_is_imported_into_the_old(tmp_path):
    system = tmp_path / "package/system"
    system.mkdir(parents=True)
    shutil.copy(Path(legion_core.__file__).parent / "system/installation.py", system)
    (tmp_path / "legion_tui-1.0.dist-info").mkdir()
    (tmp_path / "early.py").touch()
    (tmp_path / "late.py").write_text("print('mixed')")
    code = """if True:
        import os, sys
        from package.system import installation
        with installation.guarded(lambda: sys.exit("left")):
            import early
            os.rename("legion_tui-1.0.dist-info", "legion_tui-1.1.dist-info")
            import wave
            print("the standard library still loads")
            import late"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env={}, capture_output=True, text=True)
    assert done.stdout == "the standard library still loads\n"
    assert done.stderr == "left\n"


def test_stop_ends_a_frozen_engine_and_then_stops_the_agent(project, model, monkeypatch, capsys):
    monkeypatch.setattr("legion_core.engine.client.FROZEN_SECONDS", 0.2)
    monkeypatch.chdir(project.repo)
    model.part("kid", [never()])
    running = project.start("-p", model.part("root", [launch("helper", "<<kid>>")]))
    eventually(lambda: model.of("kid"))
    os.kill(running.pid, signal.SIGSTOP)
    monkeypatch.setattr("legion_tui.cli.show._PATIENCE", 0.1)
    status(Namespace(session=None, name=None, json=False))
    assert f"not answering (pid {running.pid})" in capsys.readouterr().out
    assert send(project.session(), Stop("helper-0")) == "Stopped root.helper-0."
    assert "did not answer, so it was ended" in capsys.readouterr().err
    project.finish(running, -signal.SIGKILL)
    assert project.nodes()["root.helper-0"].status == "retired"


async def test_stop_holds_for_a_root_that_was_paused(project, model):
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [never()])))
        await asyncio.to_thread(eventually, lambda: model.turns)
    async with project.engine(again=True, resume=False) as engine:
        assert await engine.handle(Stop()) == "Stopped the root."
    assert not any(counts(project).values())
    async with project.engine(again=True) as engine:
        await engine.until_quiet()
    assert len(model.turns) == 1


@pytest.mark.parametrize("is_paused", [False, True])
async def test_stop_holds_for_a_root_that_waits_for_its_children(project, model, is_paused):
    model.part("kid", [never()])
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [launch("helper", "<<kid>>", wait=False), say("Launched.")])))
        await asyncio.to_thread(eventually, lambda: engine.supervisor.tree.root.status == "waiting")
        if is_paused:
            engine.supervisor.suspend("user")
        assert await engine.handle(Stop()) == "Stopped the root, root.helper-0."
        await engine.until_quiet()
    async with project.engine(again=True) as engine:
        await engine.until_quiet()
    assert len(model.of("root")) == 2


async def test_an_update_lets_a_running_command_end(project, model, monkeypatch):
    monkeypatch.setattr("legion_core.engine.engine.WATCH_SECONDS", 0.01)
    monkeypatch.setattr("legion_core.engine.engine._leave_at_once", lambda folder: None)
    waits = call("bash", command="touch began; until [ -e go ]; do sleep 0.01; done; echo whole")
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [waits, say("ok")])))
        await asyncio.to_thread(eventually, (project.repo / "began").exists)
        with monkeypatch.context() as patch:
            patch.setattr("legion_core.system.installation._AT_START", None)
            await asyncio.to_thread(eventually, lambda: engine.supervisor.asleep)
            project.write("go", "")
            await engine.until_ending()
    assert len(model.turns) == 1
    async with project.engine(again=True) as engine:
        await engine.until_quiet()
    assert model.turns[1].last.strip() == "whole"


async def test_a_client_ends_the_frozen_engine_that_it_started(project):
    opening = Opening(Options(cwd=str(project.repo), interactive=True))
    client = await opening.connect()
    assert not await client.is_frozen()
    os.kill(opening.folder.engine_pid, signal.SIGSTOP)
    try:
        assert await client.is_frozen(0.1)
    finally:
        client.kill_engine()
    assert await asyncio.to_thread(opening._engine.wait) == -signal.SIGKILL


async def test_stop_names_another_session_that_is_live(project, model):
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [never()])))
        await asyncio.to_thread(eventually, lambda: model.turns)
        await asyncio.to_thread(project.legion, "-p", model.part("later", [say("ok")]))
        done = await asyncio.to_thread(project.legion, "stop")
        assert f"legion stop --session {engine.supervisor.session.key}" in done.stderr
