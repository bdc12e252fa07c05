"""Where undo, races, the cap and plan mode meet."""

import asyncio
import json
import threading

import psutil
import pytest

from legion_core.ledger.reader import reading
from legion_core.protocol.commands import ListTurns, MergeAgreed, MergeMr, Prompt, Rewind, SetCap, SetMode, ShowMr
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.records import MergeRequest, Question
from tests.support.events import Ear
from tests.support.model import call, launch, say, verdict
from tests.support.project import eventually, running, still
from tests.support.sandboxes import need_bubblewrap
from tests.undo.test_in_a_session import prompt, sh, until, write


def racer(turn):
    if "write" not in turn.tools:
        return say(json.dumps({"ok": True, "reason": "plainest", "pick": "A"}))
    return write("two\n") if turn.step == 0 else verdict()


@pytest.mark.parametrize(("cap", "again"), [(1.5, False), (4, True)])
async def test_a_race_at_the_cap_goes_on_with_a_higher_one(project, model, cap, again):
    cue = model.part("racer", racer)
    async with project.engine(interactive=True, max_cost=cap) as engine:
        ear = Ear(engine)
        await engine.handle(Prompt("/model test/priced"))
        await engine.handle(Prompt(f"/race test/priced,test/priced {cue}"))
        await ear.next(Question)
        assert project.view().cost <= cap + 1
        if not again:
            await engine.handle(SetCap(50))
            await engine.until_quiet()
    async with project.engine(again=True, max_cost=50) as engine:
        await engine.until_quiet()
        assert (await engine.handle(ShowMr())).mr.reviewed
    assert project.view().cost == pytest.approx(5)


async def test_plan_mode_refuses_a_race_and_holds_one_under_way(project, model):
    go = threading.Event()
    cue = model.part("racer", lambda turn: racer(turn).once(go))
    async with project.engine(interactive=True) as engine:
        ear = Ear(engine)
        await engine.handle(SetMode("plan"))
        with pytest.raises(Refusal, match="Plan mode"):
            await engine.handle(Prompt(f"/race 2 {cue}"))
        await engine.handle(SetMode("auto"))
        await engine.handle(Prompt(f"/race 2 {cue}"))
        await asyncio.to_thread(model.wait_for, "racer", times=2)
        await engine.handle(SetMode("plan"))
        go.set()
        await ear.next(Notice, lambda notice: "leave plan mode" in notice.text)
        await engine.handle(SetMode("auto"))
        await engine.until_quiet()
        assert (await engine.handle(ShowMr())).mr.status == "open"


async def test_plan_mode_leaves_an_open_merge_request_alone(project, model):
    worker = launch("worker", model.part("kid", [write("two\n"), verdict()]), name="kid")
    again = call("subagent", action="continue", name="kid", message="More.")
    mail = call("legion_mail", to="kid", subject="More", body="More.", urgency="action-needed")
    async with project.engine(merge=True) as engine:
        await engine.handle(Prompt(model.part("root", [worker, say("ok"), again, mail, say("ok")])))
        await engine.until_quiet()
        await engine.handle(SetMode("plan"))
        await engine.handle(Prompt("Go on."))
        await engine.until_quiet()
        assert "Plan mode is on" in model.of("root", step=3)[0].last
        assert "Plan mode is on" in model.of("root", step=4)[0].last
        assert "Plan mode is on" in (await engine.handle(MergeAgreed()))[0]
        assert (await engine.handle(ShowMr())).mr.status == "open"


@pytest.mark.parametrize("mode", ["inprocess", "rpc"])
async def test_plan_mode_pauses_what_runs_in_the_background(project, model, mode):
    await need_bubblewrap()

    def states():
        found = running(["sleep", "777"], psutil.Process().children(recursive=True))
        return list(still(psutil.Process.status, found).values())

    go = threading.Event()
    daemon = "setsid sleep 777 > /dev/null 2>&1 &"
    project.role("forked", f"spawnMode: {mode}")
    child = model.part("child", [sh(f"touch began; {until('go')}; {daemon}"), verdict().once(go)])
    script = [sh(daemon), launch("forked", child), sh("echo $((6 * 7))").once(go), say("ok")]
    async with project.engine(interactive=True) as engine:
        await engine.handle(Prompt(model.part("root", script)))
        await asyncio.to_thread(eventually, (project.repo / "began").exists)
        await engine.handle(SetMode("plan"))
        project.write("go", "")
        await asyncio.to_thread(eventually, lambda: states() == ["stopped"] * 2)
        await engine.handle(SetMode("auto"))
        assert "stopped" not in states()
        await engine.handle(SetMode("plan"))
        go.set()
        await engine.until_quiet()
        assert any("42" in turn.last for turn in model.of("root"))


async def test_an_undo_waits_for_a_merge_to_land_and_spares_what_was_saved_meanwhile(project, model):
    project.commit({".gitattributes": "notes.txt filter=slow\n"})
    child = model.part("child", [write("two\n"), verdict()])
    async with project.engine() as engine:
        await prompt(engine, model.part("root", [launch("helper", child, worktree=True, name="kid"), say("ok")]))
        slow = f"if [ $PWD = {project.repo} ]; then touch ../landing; {until('../go')}; fi; cat"
        project.git("config", "filter.slow.smudge", slow)
        merging = asyncio.create_task(engine.handle(MergeMr("kid")))
        await asyncio.to_thread(eventually, (project.repo.parent / "landing").exists)
        project.write("saved", "the user's\n")
        with pytest.raises(Refusal, match="right now"):
            await engine.handle(Prompt("/undo"))
        project.write("../go", "")
        await merging
        with pytest.raises(Refusal, match="you may have changed saved"):
            await prompt(engine, "/undo")
        assert "is open again" in await prompt(engine, "/undo --skip-overlaps")
    assert project.git("status", "--porcelain") == "?? saved"


async def test_a_child_at_work_hears_of_an_undo(project, model):
    go = threading.Event()
    child = model.part("child", [write("a\n", "a"), write("b\n", "b").once(go), verdict()])
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [launch("helper", child), say("ok")])))
        await asyncio.to_thread(model.wait_for, "child", step=1)
        await engine.handle(Prompt("/undo"))
        go.set()
        await engine.until_quiet()
    assert "Removed: a" in model.of("child")[-1].last


async def test_another_session_open_or_closed_hears_what_became_of_its_merge(project, model):
    child = model.part("child", [write("two\n"), verdict()])
    script = [launch("helper", child, worktree=True, name="kid"), say("ok"), say("ok"), say("ok")]
    async with project.engine() as other:
        async with project.engine() as engine:
            await prompt(engine, model.part("root", script))
            await engine.handle(MergeMr("kid"))
            await other.handle(Prompt("/undo"))
            await prompt(engine, "Go on")
        await other.handle(Prompt("/redo"))
    with reading(engine.supervisor.folder.ledger) as reader:
        assert [mr.status for mr in reader.records(MergeRequest)] == ["merged"]
    assert "root.kid is open again" in str(model.of("root")[-1].messages)


async def test_a_turn_that_only_commits_can_be_rewound(project, model):
    script = [sh("git commit -q --allow-empty -m empty"), say("ok")]
    async with project.engine(allow=["LocalGit"]) as engine:
        await prompt(engine, model.part("root", script))
        (turn,) = await engine.handle(ListTurns())
        assert (turn.files, turn.has_changes) == (0, True)


async def test_a_rewound_workers_request_is_not_merged_unawares(project, model):
    child = model.part("child", [write("two\n"), verdict()])
    async with project.engine() as engine:
        await prompt(engine, model.part("root", [launch("helper", child, worktree=True, name="kid"), say("ok")]))
        await engine.handle(Rewind("kid", 0))
        with pytest.raises(Refusal, match="WORKTREE_EDITED"):
            await engine.handle(MergeMr("kid"))
        assert "the files and conversation of root.kid" in await prompt(engine, "/redo")
        await engine.handle(MergeMr("kid"))
    assert project.read("notes.txt") == "two\n"
