import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from legion_core.config.paths import state_dir
from legion_core.engine import hygiene
from legion_core.engine.engine import tidy_session
from legion_core.ledger import sessions
from legion_core.ledger.inbox import summaries
from legion_core.ledger.reader import reading
from legion_core.protocol.commands import MergeMr, Prompt
from legion_core.protocol.errors import Refusal
from legion_core.protocol.fold import View
from tests.support.model import call, launch, say, verdict

LONG_AGO = (time.time() - 40 * hygiene.DAY,) * 2


@pytest.fixture
async def session(project, model):
    """With an unmerged worktree, and old and new spill files."""
    model.part("writer", [call("write", path="new.txt", content="work"), verdict()])
    await project.play([launch("worker", "<<writer>>"), say("ok")])
    folder = project.session()
    for place in (folder.spill, folder.output):
        os.utime(project.write(place / "old", ""), LONG_AGO)
        project.write(place / "new", "")
    return folder


async def test_gc_removes_only_what_is_past_its_limit_and_replay_still_works(project, session):
    project.configure(storage={"maxEvents": 2})
    assert len(await hygiene.collect(project.repo, tidy_session)) == 2
    assert set(session.spill.rglob("*")) == {session.spill / "new", session.output, session.output / "new"}
    assert project.read(f"{project.nodes()['root.worker-0'].cwd}/new.txt") == "work"
    replayed = View()
    with reading(session.ledger) as reader:
        for _, event in reader.timeline():
            replayed.apply(event)
        assert len(reader.messages(1)) == 4
    assert (replayed.nodes, replayed.mrs) == (project.view().nodes, project.view().mrs)


async def test_pruning_gives_the_disk_back(project, session):
    with closing(sqlite3.connect(session.ledger)) as db, db:
        db.executemany("INSERT INTO changes VALUES (1, zeroblob(10000))", [()] * 500)
    assert session.ledger.stat().st_size > 5_000_000
    await hygiene.collect(project.repo, tidy_session)
    assert sum(file.stat().st_size for file in session.path.glob("legion.db*")) < 500_000


async def test_a_limit_of_zero_turns_its_step_off(project, session):
    project.configure(storage={"spillDays": 0, "eventDays": 0, "maxEvents": 0})
    assert await hygiene.collect(project.repo, tidy_session) == []


async def test_a_swept_ledger_is_not_opened_again_until_something_in_it_is_due(project, session, monkeypatch):
    await hygiene.collect(project.repo, tidy_session)
    with monkeypatch.context() as patch:
        patch.setattr(hygiene, "reading", None)
        assert await hygiene.collect(project.repo, tidy_session) == []
    os.utime(session.spill / "new", LONG_AGO)
    assert await hygiene.collect(project.repo, tidy_session) == [f"{session.id}: removed 1 spill file"]
    project.configure(storage={"maxEvents": 2})
    assert "old events" in (await hygiene.collect(project.repo, tidy_session, only_due=True))[0]


async def test_a_merged_worktree_that_had_to_stay_goes_once_it_holds_nothing_more(project, session):
    extra = project.write(f"{project.nodes()['root.worker-0'].cwd}/extra", "")
    (commit,) = (mr.commit for mr in project.view().mrs.values())
    await hygiene.collect(project.repo, tidy_session)
    async with project.engine(again=True) as engine:
        assert "is kept" in await engine.handle(MergeMr(f"worker-0@{commit}"))
    assert await hygiene.collect(project.repo, tidy_session) == []
    extra.unlink()
    assert await hygiene.collect(project.repo, tidy_session, only_due=True) == []
    assert "Removed the worktree" in (await hygiene.collect(project.repo, tidy_session))[0]
    assert not extra.parent.exists()


async def test_a_merges_commands_are_forgotten_when_no_older_work_is_left(project, session):
    old, new = (project.write(state_dir() / "merged" / name, "") for name in "ab")
    os.utime(old, LONG_AGO)
    older = project.write(state_dir() / "sessions/other/200101-000000/worktrees/w-1/file", "").parent
    await hygiene.collect(project.repo, tidy_session)
    assert old.exists()
    shutil.rmtree(older)
    await hygiene.collect(project.repo, tidy_session)
    assert new.exists()
    assert not old.exists()


async def test_a_session_is_not_called_deleted_while_its_branch_stays(project, session):
    project.write(f".git/refs/heads/legion/{session.id}/worker-0-1.lock", "")
    with pytest.raises(Refusal, match="lock"):
        await hygiene.delete(session, project.repo)
    assert session.ledger.exists()


async def test_a_live_session_is_not_touched(project, session):
    async with project.engine(again=True):
        assert await hygiene.collect(project.repo, tidy_session) == []
        with pytest.raises(Refusal, match="is live"):
            await hygiene.delete(session, project.repo)


async def test_a_session_is_deleted_whole_at_the_users_word(project, session):
    await hygiene.delete(session, project.repo)
    assert not session.path.exists()
    assert project.git("branch") == "* main"
    assert len(project.git("worktree", "list").splitlines()) == 1


@pytest.mark.parametrize("role,kept", [("helper", False), ("worker", True)])
async def test_no_session_keeps_nothing_but_unmerged_work(project, model, role, kept):
    model.part("writer", [call("write", path="new.txt", content="work"), verdict()])
    async with project.engine(keep=False) as engine:
        await engine.handle(Prompt(model.part("root", [launch(role, "<<writer>>"), say("ok")])))
        await engine.until_quiet()
    assert len(summaries(project.repo)) == len(sessions.folders(project.repo)) == kept
