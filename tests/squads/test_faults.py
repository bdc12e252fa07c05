"""Other sessions, races, pauses and a failing disk."""

import asyncio
import errno
import shutil
from contextlib import nullcontext
from unittest import mock

import pytest

from legion_core.config.paths import state_dir
from legion_core.engine.engine import tidy_session
from legion_core.engine.hygiene import collect
from legion_core.git.worktree import delete
from legion_core.merging.queue import Order
from legion_core.protocol.commands import RejectMr, Steer
from legion_core.protocol.errors import Refusal
from legion_core.workspace import trash
from tests.squads.crew import Crew, Puppet, mediator_of
from tests.support.model import call, launch, verdict


async def test_asking_to_merge_what_is_merged_is_no_consent_to_its_authors_next_mr(crew, project):
    author = await crew.puppet("worker", "w")
    await author.write("a", "")
    author.say(verdict())
    await crew.result("w")
    await crew.work("slow", "s=1", "true")
    await crew.merge("w")
    await crew.engine.handle(Steer("w", "More."))
    await author.hear()
    began, go, run_here = asyncio.Event(), asyncio.Event(), crew.pipeline.verification.run_here

    async def runner(*arguments):
        began.set()
        await go.wait()
        return await run_here(*arguments)

    crew.pipeline.verification.run_here = runner
    users = asyncio.create_task(crew.merge("slow"))
    await began.wait()
    models = asyncio.create_task(crew.pipeline.merging.merge(crew.job("w"), Order()))
    await author.write("b", "")
    author.say(verdict())
    await crew.result("w")
    go.set()
    await asyncio.gather(users, models)
    assert crew.mr("w").status == "open"
    assert not (project.repo / "b").exists()


async def test_changes_from_two_sessions_that_break_each_other_never_both_land(crew, project):
    second = await crew.puppet("worker", "second")
    async with Crew(project).open() as other:
        await other.work("first", "a=1", "test ! -f b || grep fixed b")
        await other.merge("first")
    shutil.rmtree(other.supervisor.folder.path)
    for text in ("broken", "broken on top of the first"):
        await second.write("b", text)
        second.say(verdict())
        await crew.result("second")
        with pytest.raises(Refusal, match=r"(?s)VERIFY_FAILED.*grep fixed b"):
            await crew.merge("second")
        await crew.engine.handle(RejectMr("second", "Fix it."))
        await second.hear()
    await second.write("b", "fixed")
    second.say(verdict())
    await crew.result("second")
    await crew.merge("second")
    await crew.work("later", "b=free")  # cut after both, so their commands do not bind it
    await crew.merge("later")
    assert project.read("b") == "free\n"
    assert crew.is_tidy()


async def test_two_sessions_that_merge_at_once_take_turns(crew, project):
    project.git("config", "filter.slow.smudge", "sleep 0.1; cat")
    project.commit({".gitattributes": "? filter=slow\n"})
    async with Crew(project).open() as other:
        await asyncio.gather(crew.work("w", "a=1"), other.work("w", "b=1"))
        await asyncio.gather(crew.merge("w"), other.merge("w"))
    assert project.git("rev-list", "--count", "HEAD") == "4"
    assert crew.is_tidy()


async def test_the_cost_cap_during_a_mediation_ends_the_merge_which_goes_on_later(closed, project, model):
    project.configure(top={"defaultModel": "priced"})
    async with closed.open(merge=True, max_cost=3) as crew:
        await crew.work("w", "notes.txt=theirs")
        project.commit({"notes.txt": "mine\n"})
        mediator = mediator_of(model)
        mediator.say(call("write", path="notes.txt", content="both\n"))
        (line,) = await asyncio.wait_for(crew.engine.squads.merge_open(), 10)
        assert "paused" in line
        assert crew.mr("w").status == "open"
        assert not crew.engine.squads.pipeline.failures()
        crew.supervisor.budget.set_cap(0)
        mediator.say(verdict())
        await crew.merge("w")
        assert project.read("notes.txt") == "both\n"
        assert crew.is_tidy()


async def test_stopping_a_mediations_reviewer_starts_no_other_mediator(crew, project, model):
    await crew.work("w", "notes.txt=theirs")
    project.commit({"notes.txt": "mine\n"})
    reviewer, edit = Puppet(model, "write"), call("write", path="notes.txt", content="both\n")
    play = model.parts["write"]
    model.part("write", lambda turn: (verdict() if turn.step else edit) if "write" in turn.tools else play(turn))
    merge = asyncio.create_task(crew.merge("w"))
    await reviewer.turn()
    await crew.supervisor.stop([crew.node("reviewer-0")], "stopped by the user")
    with pytest.raises(Refusal, match=r"(?s)CONFLICT.*stopped by the user"):
        await asyncio.wait_for(merge, 10)


async def test_a_full_disk_is_named_and_the_work_goes_on_later(crew, project, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    author = await crew.puppet("worker", "w")
    await author.write("a", "1")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copy2", full)
        author.say(verdict())
        result = await crew.result("w")
    assert "No space left on device" in result
    assert "internal error" not in result
    await crew.engine.handle(Steer("w", "There is room now."))
    await author.hear()
    author.say(verdict())
    await crew.result("w")
    await crew.merge("w")
    assert project.read("a") == "1"


async def test_a_contract_that_cannot_be_read_is_refused(crew):
    lead = await crew.puppet("centurion", "lead")
    await lead.do(call("bash", command="mkdir -p .pi-legion; ln -s contract.md .pi-legion/contract.md"))
    assert "PHASE_REFUSED" in await lead.move("implementing")


async def test_a_branch_called_legion_is_refused_at_launch_with_the_cure(crew, project):
    project.git("branch", "legion")
    with pytest.raises(Refusal, match="git branch -m legion"):
        await crew.work("w", "a=1")


async def test_no_verification_checkout_outlasts_its_run_and_gc_removes_one_that_a_crash_left(closed, project):
    async with closed.open() as crew:
        await crew.work("failed", "a=1", "false")
        await crew.work("rejected", "a=1", "true")
        await crew.engine.handle(RejectMr())
    worktrees = crew.pipeline.jobs.folder
    assert sorted(path.name for path in worktrees.iterdir()) == ["failed-1", "rejected-2"]
    project.git("worktree", "add", "--detach", str(worktrees / "rejected-2.verify"))
    assert "Removed 1 scratch checkout of root.rejected" in (await collect(project.repo, tidy_session))[0]
    assert sorted(path.name for path in worktrees.iterdir()) == ["failed-1", "rejected-2"]


async def test_a_file_name_that_is_not_utf8_does_not_spoil_a_refusal(crew, project, model):
    model.part("odd", [call("bash", command=r"echo theirs > $'caf\xe9'"), verdict()])
    await crew.launch("worker", "<<odd>>", "w")
    await crew.result("w")
    try:
        project.write("caf\udce9", "mine\n")
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    project.git("add", "-A")
    project.git("commit", "-qm", "Mine")
    with pytest.raises(Refusal) as refused:
        await crew.pipeline.merging.merge(crew.job("w"), Order(beforehand=True, tries=0))
    assert b"conflict in caf" in refused.value.message.encode()


@pytest.mark.parametrize("undo", ["reset -q --hard HEAD^", "revert --no-edit HEAD", "commit --amend -qm Mine"])
async def test_a_merge_binds_later_ones_until_the_user_undoes_it(crew, project, undo):
    await crew.work("first", "a=1", "test -f a -a ! -f b")
    await crew.work("second", "b=1", "test -f b")
    await crew.merge("first")
    project.git(*undo.split())
    with pytest.raises(Refusal, match="VERIFY_FAILED") if "amend" in undo else nullcontext():
        await crew.merge("second")
    assert (project.repo / "a").exists() != (project.repo / "b").exists()


async def test_files_that_git_would_normalise_are_not_taken_for_anyones_edits(crew, project):
    project.commit({"run.bat": "old\r\n"})
    project.commit({".gitattributes": "*.bat text eol=crlf\n"})
    await crew.work("w", "a=1", "true")
    assert crew.mr("w").files == 1
    project.commit({"b": ""})
    await crew.merge("w")
    assert len(project.git("worktree", "list").splitlines()) == 1


async def test_neither_a_merge_nor_an_exit_waits_for_a_slow_deletion_which_gc_finishes(closed, project, monkeypatch):
    def in_the_trash(instead):
        return lambda path, env: instead() if path.parent.name == "trash" else delete(path, env)

    with monkeypatch.context() as patch:
        patch.setattr(trash, "delete", in_the_trash(lambda: asyncio.Event().wait()))
        patch.setattr(trash, "run_program", mock.AsyncMock())
        patch.setattr(trash, "PATIENCE", 0)
        patch.setattr(trash, "_FINISH", ":")
        async with closed.open() as crew:
            await crew.work("w", "a=1", "true")
            await crew.merge("w")
            assert crew.is_tidy()
        left = len(list(state_dir().glob("trash/*")))
        patch.setattr(trash, "delete", in_the_trash(mock.AsyncMock(side_effect=PermissionError("root owns it"))))
        assert await collect(project.repo, tidy_session) == ["root owns it"] * left
    assert len(list(state_dir().glob("trash/**/a"))) == 2
    assert await collect(project.repo, tidy_session) == [f"Deleted {left} folders from the trash."]
    assert not list(state_dir().glob("trash/*"))


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not on PATH")
async def test_an_agent_can_diff_files_that_lfs_holds(crew, project):
    project.git("lfs", "install", "--local")
    project.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "big\n"})
    author = await crew.puppet("worker", "w")
    assert "+size 7" in await author.do(call("bash", command="echo bigger > old.bin; git diff"))


async def test_a_branch_that_the_user_is_trying_out_is_not_deleted_under_them(crew, project):
    await crew.work("w", "a=1")
    project.git("worktree", "remove", "--force", crew.node("w").cwd)
    project.git("switch", "-q", crew.mr("w").branch)
    assert "is kept" in await crew.merge("w")
    assert not project.git("status", "-s")
    project.git("switch", "-q", "main")
    assert await crew.engine.squads.tidy()
    assert crew.is_tidy()


async def test_a_mediator_is_stopped_when_the_merge_goes_through_without_it(crew, project, model):
    await crew.work("w", "notes.txt=theirs")
    project.commit({"notes.txt": "mine\n"})
    mediator, merge = mediator_of(model), asyncio.create_task(crew.merge("w"))
    await mediator.turn()
    merge.cancel()
    await asyncio.wait([merge])
    project.git("reset", "-q", "--hard", "HEAD^")
    await crew.merge("w")
    assert not crew.node("mediator-0").live
    assert crew.is_tidy()


async def test_a_name_is_not_given_again_while_a_merge_request_goes_by_it(crew):
    root = await crew.root()
    await root.do(launch("worker", "<<write a=1>>", name="w"))
    await root.do(call("subagent", action="shutdown", name="w"))
    assert "NAME_TAKEN" in await root.do(launch("worker", "<<write b=1>>", name="w"))
    await crew.merge("w")
    assert "is open" in await root.do(launch("worker", "<<write b=1>>", name="w"))


async def test_written_files_that_git_ignores_are_named_and_kept_if_they_are_all_the_work(crew, project):
    project.commit({".gitignore": "lib/\n"})
    result = await crew.work("w", "src/lib/util.ts=1")
    (kept,) = state_dir().glob("kept/*")
    assert "It made src/lib, which git ignores" in result
    assert str(kept) in result
    assert (kept / "src/lib/util.ts").read_text() == "1\n"
    assert crew.is_tidy()
