"""What a plan keeps, and what it takes up anew, when it goes on."""

import asyncio
import json
import threading

import pytest

from legion_core.board.drafting import TaskFile
from legion_core.protocol.board import ActOnTask, EditTask, StartPlan
from legion_core.protocol.commands import Prompt, RejectMr, Stop
from legion_core.protocol.errors import BadSetup, Refusal
from tests.board.crew import go_on, is_worker, job, plan_file, plan_mr, planning, reached, run_plan, statuses, task
from tests.support.model import call, never, say, verdict


async def test_the_planners_tasks_are_kept_with_the_users_edits(project, model, monkeypatch):
    check = TaskFile.check

    async def slower_than_the_disk(self, outline):
        await engine.supervisor.ledger.flush()
        return await check(self, outline)

    monkeypatch.setattr(TaskFile, "check", slower_than_the_disk)
    model.part("job", job)
    model.part("goal", lambda turn: say(json.dumps([task("a"), task("b")])))
    async with project.engine() as engine:
        await engine.handle(StartPlan("<<goal>>"))
        await engine.until_quiet()
    project.write(".legion/tasks.json", [task("a")])
    assert list(await go_on(project, yes=True)) == ["a"]
    assert len(model.of("goal")) == 1


async def test_a_task_that_gains_a_dep_runs_on_its_work(project, model):
    async with planning(project, task("a", verify=["test -f b"]), task("b"), max_workers=1) as engine:
        await engine.until_quiet()
        assert statuses(project) == {"a": "failed", "b": "completed"}
        await engine.handle(EditTask("a", {"deps": ("b",)}))
        await engine.handle(ActOnTask("a", "run"))
        await engine.until_quiet()
    assert statuses(project) == {"a": "completed", "b": "completed"}


async def test_a_task_that_is_tried_again_has_what_was_merged_meanwhile(project, model):
    tasks = await run_plan(project, task("a", verify=["test -f b"]), task("b"), max_workers=1, no_review=True)
    again = await go_on(project)
    assert (tasks["a"].status, again["a"].status, again["a"].node) == ("failed", "completed", tasks["a"].node)


async def test_a_command_that_is_added_to_a_finished_plan_is_run_before_it_merges(project, model):
    await run_plan(project, task("a"))
    async with project.engine(again=True, merge=True) as engine:
        await engine.handle(StartPlan(verify=("false",)))
        await engine.until_quiet()
        await engine.squads.merge_open()
    assert plan_mr(project).status == "open"
    assert not plan_mr(project).verified


async def test_c_offers_a_rejected_plan_again_and_retries_a_merge_that_failed(project, model):
    hook = project.write(".git/hooks/pre-commit", "#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    async with planning(project, task("a"), no_review=True) as engine:
        await engine.until_quiet()
        await engine.handle(RejectMr("plan-0", ""))
        with pytest.raises(Refusal, match="refused by a hook"):
            await engine.handle(Prompt("/plan -c --merge"))
        hook.unlink()
        assert "Merged" in await engine.handle(Prompt("/plan -c --merge"))


@pytest.mark.parametrize("held", ["worker", "reviewer"])
async def test_a_stop_ends_dispatch_and_c_goes_on(project, model, held):
    gate = threading.Event()
    model.part("held", lambda turn: job(turn).once(gate) if is_worker(turn) == (held == "worker") else job(turn))
    async with planning(project, task("a", part="held"), task("b", "a")) as engine:
        await reached(model, "held", times=1 if held == "worker" else 2)
        await engine.handle(Stop())
        await engine.until_quiet()
    assert statuses(project) == {"a": "pending", "b": "pending"}
    assert not model.of("job")
    gate.set()
    tasks = await go_on(project)
    assert set(statuses(project).values()) == {"completed"}
    assert tasks["a"].rounds == 0
    assert sum(node.role == "worker" for node in project.nodes().values()) == 2


async def test_a_word_to_a_blocked_worker_takes_the_plan_up_again(project, model):
    model.part("stuck", [verdict(False, "no password"), call("write", path="x", content="x"), verdict()])
    model.part("asks", lambda turn: model.parts["stuck"][turn.step] if is_worker(turn) else verdict())
    async with planning(project, task("a", part="asks"), task("b", "a")) as engine:
        await engine.until_quiet()
        await engine.handle(Prompt("@a It is swordfish"))
        await engine.until_quiet()
    assert statuses(project) == {"a": "completed", "b": "completed"}


async def test_accepting_a_task_of_an_ended_plan_says_how_to_go_on(project, model):
    model.part("stuck", [verdict(False, "no")])
    async with planning(project, task("a", part="stuck"), task("b", "a")) as engine:
        await engine.until_quiet()
        assert "/plan -c" in await engine.handle(ActOnTask("a", "accept"))


async def test_c_never_dispatches_another_plans_tasks_unasked(project, model):
    await run_plan(project, task("a"), yes=False)
    saved = project.write(".legion/tasks.json", [task("b")])
    with pytest.raises(BadSetup, match="none of this plan's tasks"):
        await go_on(project, yes=True)
    saved.unlink()
    assert list(await go_on(project, yes=True)) == ["a"]


async def test_the_user_is_told_that_a_pause_ends_their_consent(project, model):
    model.part("held", [never()])
    path = plan_file(project, task("a", part="held"))
    async with project.engine(interactive=True) as engine:
        said = asyncio.create_task(engine.handle(Prompt(f"/plan --yes --merge {path}")))
        await reached(model, "held")
        engine.supervisor.suspend("user")
        assert "/plan -c --merge" in await said
