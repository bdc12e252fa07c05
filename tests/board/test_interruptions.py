"""A plan is cut off at one git command after another. LEGION_LONG_TESTS=1 tries many more of them."""

import asyncio
import os
from itertools import count

import pytest

from legion_core.git.program import Git
from legion_core.protocol.board import StartPlan
from legion_core.protocol.commands import Stop
from tests.board.crew import is_worker, planning, statuses, task
from tests.support.model import call, verdict

MOMENTS = range(5, 125, 3) if os.environ.get("LEGION_LONG_TESTS") else (62,)


def job(turn):
    """It writes again if its write was cut off."""
    written = not is_worker(turn) or (
        turn.step and "Take up your task" not in turn.last and "Interrupted" not in turn.last
    )
    return verdict() if written else call("write", path=turn.arg, content=turn.arg)


@pytest.mark.parametrize("how", ["pause", "stop"])
@pytest.mark.parametrize("moment", MOMENTS)
async def test_a_plan_goes_on_to_the_same_end(project, monkeypatch, moment, how):
    project.configure(sandbox="off")
    project.model.part("job", job)
    tasks = task("a", verify=["test -f a"]), task("b", verify=["test -f b"]), task("c", "a", "b")
    calls, attempt = count(), Git.attempt

    def cut():
        supervisor.suspend("user") if how == "pause" else supervisor.spawn(engine.handle(Stop(None)))

    def counted(*arguments, **options):
        if next(calls) == moment:
            asyncio.get_running_loop().call_soon(cut)
        return attempt(*arguments, **options)

    async with planning(project, *tasks, max_workers=2, options={"merge": True}) as engine:
        supervisor = engine.supervisor
        supervisor.backends["rpc"] = supervisor.backends["inprocess"]
        monkeypatch.setattr(Git, "attempt", counted)
        await engine.until_quiet()
        monkeypatch.setattr(Git, "attempt", attempt)
    async with project.engine(again=True, merge=True) as engine:
        engine.supervisor.backends["rpc"] = engine.supervisor.backends["inprocess"]
        await engine.handle(StartPlan())
        await engine.until_quiet()
        await engine.squads.merge_open()
    assert statuses(project) == dict.fromkeys("abc", "completed")
    assert sorted(project.git("log", "-3", "--format=", "--name-only").split()) == ["a", "b", "c"]
    assert project.git("rev-list", "--count", "HEAD") == "4"
    assert project.git("branch") == "* main"
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert not list(project.repo.glob(".git/**/*.lock"))
