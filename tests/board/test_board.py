import asyncio
import json

import pytest

from legion_core.protocol.board import ActOnTask, EditTask, NewTask
from legion_core.protocol.commands import MergeMr, Prompt
from legion_core.protocol.errors import Refusal
from tests.board.crew import job, statuses
from tests.support.model import call, launch, never, say, verdict


def board(action, **more):
    return call("legion_task", action=action, **more)


async def test_who_has_the_tool(project, model):
    model.part("child", [verdict()])
    last = await project.play(
        [launch("helper", "<<child a>>"), board("create", title="One"), launch("helper", "<<child b>>"), say("done")]
    )
    assert ["legion_task" in model.of("child", arg)[0].tools for arg in "ab"] == [False, True]
    (tool,) = (tool for tool in last.body["tools"] if tool["function"]["name"] == "legion_task")
    assert len(json.dumps(tool)) < 1000
    project.write(project.user / "teams.json", {"tasks": {"enabled": False}})
    assert "legion_task" not in (await project.play([say("done")])).tools


async def test_of_many_who_claim_a_task_one_gets_it_and_cannot_accept_it(project, model):
    model.part("grab", [board("claim", id="T-001"), board("accept", id="T-001"), verdict()])
    children = [{"agent": "helper", "task": f"<<grab {number}>>"} for number in range(5)]
    last = await project.play(
        [
            board("create", title="One") + board("create", title="Two", deps=["t-001"]),
            call("subagent", tasks=children, **{"async": False}),
            board("claim", id="T-002"),
            board("accept", id="T-001") + board("claim") + board("list"),
            say("done"),
        ]
    )
    assert sum("You have T-001" in turn.last for turn in model.of("grab", step=1)) == 1
    assert all("FORBIDDEN" in turn.last for turn in model.of("grab", step=2))
    assert "T-001 is in_review" in last.told[2]
    assert "TASK_WAITING" in last.told[3]
    assert "You have T-002" in last.last
    assert statuses(project) == {"T-001": "completed", "T-002": "in_progress"}


async def test_a_run_completes_nothing_and_the_merge_does(project, model):
    model.part("job", job)
    await project.play([board("create", title="One", spec="<<job a>>"), board("execute", id="T-001"), say("done")])
    assert statuses(project) == {"T-001": "in_review"}
    async with project.engine(again=True) as engine:
        await engine.handle(MergeMr())
    assert statuses(project) == {"T-001": "completed"}
    assert project.read("a") == "a"


async def test_a_task_kept_for_a_teammate_goes_to_it(project, model):
    model.part("mate", [verdict(), verdict(False, "no password")])
    await project.play(
        [
            launch("helper", "<<mate>>", name="ada"),
            board("create", title="Log in", assignee="ada") + board("claim", id="T-001"),
            board("execute", id="T-001"),
            say("done"),
        ]
    )
    task = project.view().tasks["T-001"]
    assert "kept for ada" in model.of("root", step=2)[0].last
    assert model.of("mate")[1].last.startswith("Log in")
    assert (task.status, task.reason, task.assignee) == ("blocked", "no password", "root.ada")


async def test_the_users_commands(project, model):
    model.part("", [say("seen")])
    model.part("slow", [never()])
    async with project.engine() as engine:
        assert await engine.handle(NewTask({"title": "One", "spec": "<<slow>>", "agent": "helper"})) == "T-001"
        await engine.handle(NewTask({"title": "Two", "deps": ("T-001",)}))
        for command, cause in (
            (NewTask({"title": " "}), "neither a title"),
            (NewTask({"title": "x", "deps": ("T-009",)}), "no task T-009"),
            (NewTask({"title": "x", "agent": "nobody"}), "No role"),
            (EditTask("T-001", {"deps": ("T-002",)}), "wait for each other"),
            (ActOnTask("T-002", "run"), "waits for T-001"),
            (ActOnTask("T-001", "stop"), "nothing to stop"),
        ):
            with pytest.raises(Refusal, match=cause):
                await engine.handle(command)
        both = await asyncio.gather(*(engine.handle(ActOnTask("T-001", "run")) for _ in "ab"), return_exceptions=True)
        assert sum(isinstance(answer, Refusal) for answer in both) == 1
        for command in (EditTask("T-001", {"title": "x"}), ActOnTask("T-001", "accept")):
            with pytest.raises(Refusal, match="being worked on"):
                await engine.handle(command)
        await engine.handle(ActOnTask("T-001", "stop"))
        assert statuses(project)["T-001"] == "pending"
        assert project.nodes()["root.helper-0"].status == "retired"
        await engine.handle(EditTask("T-001", {"title": "First"}))
        assert "T-002" in await engine.handle(ActOnTask("T-001", "accept"))
        await engine.handle(ActOnTask("T-002", "cancel"))
        assert (await engine.handle(Prompt("/tasks"))).splitlines()[0].startswith("T-001  completed    First")
    assert statuses(project) == {"T-001": "completed", "T-002": "cancelled"}


async def test_a_teammate_is_held_to_its_own_commands_and_its_present_tasks(project, model):
    model.part("mate", lambda turn: verdict())
    last = await project.play(
        [
            launch("helper", "<<mate>>", name="ada", verify=["test ! -f broken"]),
            board("create", title="One", assignee="ada", verify=["tpyo"]) + board("execute", id="T-001"),
            call("subagent", action="wait", all=True),
            board("update", id="T-001", verify=["true"]) + board("execute", id="T-001"),
            call("subagent", action="wait", all=True),
            call("write", path="broken", content="") + board("execute", id="T-001"),
            call("subagent", action="wait", all=True),
            say("done"),
        ]
    )
    assert "tpyo" in last.told[3]
    assert "T-001 is in_review" in last.told[5]
    assert "! -f broken" in last.told[7]


async def test_blanks_from_a_model_that_fills_every_field_change_nothing(project, model):
    blanks = {"title": "", "spec": "", "deps": [], "verify": [], "estimated_minutes": 0, "agent": ""}
    await project.play(
        [
            board("create", title="One", spec="Do it", verify=["true"]),
            board("update", id="T-001", **blanks | {"spec": "Do it well"}),
            board("claim", id="T-001") + board("update", id="T-001", status="in_review", **blanks),
            say("done"),
        ]
    )
    task = project.view().tasks["T-001"]
    assert (task.title, task.spec, task.verify, task.status) == ("One", "Do it well", ("true",), "in_review")
