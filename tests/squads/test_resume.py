"""The engine stops, or is killed, in the middle of a verification or a merge."""

import asyncio
import sys
from contextlib import suppress
from unittest import mock

import psutil
import pytest

from legion_core.merging import targets
from legion_core.merging.offers import Offers
from legion_core.protocol.commands import MergeAll, MergeMr
from legion_core.protocol.errors import Refusal
from legion_tui.cli import act
from tests.squads.crew import mediation, mediator_of
from tests.support.model import call, launch, say, verdict
from tests.support.project import eventually


async def test_a_verification_that_was_cut_off_runs_again_and_is_no_rerun(closed, project):
    began = project.folder / "shared/began"
    began.parent.mkdir()
    project.configure(sandboxWritable=[str(began.parent)])
    async with closed.open() as crew:
        lead = await crew.puppet("centurion", "lead")
        await lead.freeze(f"test -f {began} || {{ touch {began}; sleep 600; }}")
        await lead.move("reviewing")
        await lead.do(launch("reviewer", "<<approve>>"))
        lead.say(call("legion_phase", to="verifying"))
        await asyncio.to_thread(eventually, began.exists)
    async with closed.open(again=True) as crew:
        assert "now done" in await lead.hear()
        assert crew.job("lead").reruns == 0


async def test_a_merge_waits_for_the_same_mediator_in_a_session_that_stays_paused(closed, project, model):
    async with closed.open(merge=True) as crew:
        await crew.work("w", "notes.txt=theirs")
        await crew.puppet("helper", "bystander")
        project.commit({"notes.txt": "mine\n"})
        mediator = mediator_of(model)
        merge = crew.supervisor.spawn(crew.merge("w"))
        await mediator.write("notes.txt", "both\n")
    assert merge.cancelled()
    async with closed.open(again=True, resume=False, merge=True) as crew:
        mediator.say(verdict())
        await crew.merge("w")
        assert project.read("notes.txt") == "both\n"
        assert crew.node("bystander").status == "paused"
        assert [node.role for node in crew.supervisor.tree.nodes.values()].count("worker") == 2


async def test_a_resolution_is_not_paid_for_twice_if_the_merge_is_cut_off_just_after_it(crew, project, model):
    await crew.work("w", "notes.txt=theirs")
    project.commit({"notes.txt": "mine\n"})
    left = mediation(model, "both\n", "again\n")
    with mock.patch.object(Offers, "describe", side_effect=EOFError), pytest.raises(EOFError):
        await crew.merge("w")
    with pytest.raises(Refusal, match="a mediator has resolved it"):
        await crew.merge("w")
    assert left == ["again\n"]


@pytest.mark.parametrize("moved", [False, True])
async def test_a_merge_whose_end_was_not_seen_is_settled_by_the_target(closed, project, monkeypatch, moved):
    real = targets.fast_forward

    async def die(*arguments):
        if moved:
            await real(*arguments)
        raise ZeroDivisionError

    async with closed.open() as crew:
        await crew.work("w", "a=1", "true")
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(targets, "fast_forward", die)
            await crew.merge("w")
        assert crew.mr("w").status == "merging"
    async with closed.open(again=True, resume=False) as crew:
        assert crew.mr("w").status == ("merged" if moved else "open")
        assert len(await crew.engine.squads.tidy()) == moved
        await crew.merge("w")
        assert project.git("rev-list", "--count", "HEAD") == "2"
        assert crew.is_tidy()


@pytest.mark.parametrize("moved", [False, True])
async def test_a_batch_whose_end_was_not_seen_is_settled_for_all_its_members(closed, project, monkeypatch, moved):
    real = targets.fast_forward

    async def die(*arguments):
        if moved:
            await real(*arguments)
        raise ZeroDivisionError

    async with closed.open() as crew:
        await asyncio.gather(*(crew.work(name, f"{name}=1") for name in "abc"))
        with monkeypatch.context() as patch, pytest.raises(ExceptionGroup):
            patch.setattr(targets, "fast_forward", die)
            await crew.engine.handle(MergeAll())
        assert [crew.mr(name).status for name in "abc"] == ["merging"] * 3
    project.git("branch", "-m", "trunk")
    async with closed.open(again=True, resume=False) as crew:
        assert [crew.mr(name).status for name in "abc"] == ["merged" if moved else "open"] * 3
        await asyncio.gather(*map(crew.merge, "abc"))
        assert project.git("rev-list", "--count", "trunk") == "4"
        assert len(crew.pipeline.jobs.landed) == 3


def is_legion(process):
    """The engine, its warden or an agent."""
    with suppress(psutil.Error):
        return any("legion_core" in word or "legion_tui" in word for word in process.cmdline())
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="the filter finds its checkout by its path")
def test_the_fast_forward_outlives_a_killed_engine(closed, project, model):
    began, go = project.tmp / "began", project.tmp / "go"
    stall = f'if test "$PWD" = {project.repo}; then touch {began}; until test -f {go}; do sleep 0.02; done; fi; cat'
    project.git("config", "filter.slow.smudge", stall)
    project.commit({".gitattributes": "a filter=slow\n"})
    script = [launch("worker", "<<write a=1>>", name="w"), call("legion_mr", action="merge"), say("Over.")]
    legion = project.start("--merge", "-p", model.part("root", script))
    eventually(began.exists)
    legion.kill()
    legion.communicate()
    eventually(lambda: not any(map(is_legion, project.processes())))
    go.touch()
    eventually(lambda: not project.processes())
    assert project.read("a") == "1\n"
    assert not project.git("status", "-s")
    project.legion("--merge", "-c", "-p")
    assert "Merged root.w" in model.of("root")[-1].last
    assert project.git("rev-list", "--count", "HEAD") == "3"
    assert closed.is_tidy()


async def test_two_terminals_merge_at_once_in_a_session_that_is_not_running(closed, project, monkeypatch):
    async with closed.open() as crew:
        await asyncio.gather(crew.work("x", "a=1", "true"), crew.work("y", "b=1", "true"))
    project.commit({"c": ""})
    monkeypatch.chdir(project.repo)
    await asyncio.gather(*(act._send(project.session(), MergeMr(name)) for name in "xy"))
    assert project.git("rev-list", "--count", "HEAD") == "4"
    assert closed.is_tidy()
