import asyncio
import re
import threading
from os.path import commonpath

import pytest

from legion_core.ledger.reader import reading
from legion_core.protocol.commands import Prompt, Stop
from tests.support.model import call, launch, never, say, verdict
from tests.support.sandboxes import need_bubblewrap


@pytest.fixture(autouse=True)
def done(model):
    model.part("done", [verdict()])


@pytest.mark.parametrize(
    "attempt,code,hint",
    [
        (launch("nobody", "x"), "UNKNOWN_AGENT", "centurion"),
        (launch("helper", "x", name="Bad Name"), "INVALID_PARAMS", "[a-z]"),
        (launch("helper", "x", name="parent"), "INVALID_PARAMS", "squad"),
        (launch("helper", "  "), "INVALID_PARAMS", "task"),
        (launch("helper", "x", model="test/absent"), "MODEL_NOT_FOUND", "test/other"),
        (launch("strict", "x", worktree=True), "INVALID_PARAMS", "worktree: false"),
        (launch("foreign", "x"), "INVALID_PARAMS", "kind"),
        (call("subagent", tasks=[{"agent": "helper", "task": "x", "name": "a"}] * 2), "NAME_TAKEN", "continue"),
        (call("subagent", tasks=[{"agent": "helper"}]), "INVALID_PARAMS", "task"),
        (call("subagent"), "INVALID_PARAMS", "action"),
        (call("subagent", action="steer", name="ghost", message="x"), "NOT_FOUND", "none"),
        (call("vexillatio", task="x", agent="helper"), "INVALID_PARAMS", "scout"),
    ],
)
async def test_a_refusal_has_a_code_says_what_would_work_and_launches_nothing(project, attempt, code, hint):
    project.role("strict", "spawnMode: inprocess")
    project.role("foreign", "kind: other")
    turn = await project.play([attempt, say("ok")])
    assert turn.last.startswith(code)
    assert hint in turn.last
    assert list(project.nodes()) == ["root"]


@pytest.mark.parametrize(
    "legion,subagents",
    [({"maxActiveNodes": 0}, {}), ({"maxChildrenPerNode": 0}, {}), ({}, {"inprocess": {"maxDepth": 0}})],
)
async def test_a_limit_of_zero_refuses(project, legion, subagents):
    project.configure(subagents, **legion)
    assert (await project.play([launch("helper", "<<done>>"), say("ok")])).last.startswith("BUDGET_EXCEEDED")


async def test_a_roles_depth_counts_itself(project, model):
    project.role("boss", "allowNestedSubagents: true\nmaxSubagentDepth: 2")
    model.part(
        "boss", lambda turn: launch("boss", "<<boss>>") if "subagent" in turn.tools and not turn.step else verdict()
    )
    await project.play([launch("boss", "<<boss>>"), say("ok")])
    assert list(project.nodes()) == ["root", "root.boss-0", "root.boss-0.boss-0"]


@pytest.mark.parametrize("sandbox", ["on", "off"])
async def test_a_child_is_told_its_task_first_and_only_its_own_folder(project, model, sandbox):
    if sandbox == "on":
        await need_bubblewrap()
    project.configure(sandbox=sandbox)
    project.write("AGENTS.md", "HOUSE RULES")
    project.write(project.user / "subagents-child-context.md", "FOR CHILDREN")
    await project.play([launch("worker", "  <<done>> word for\nword"), say("ok")])
    turn, node = model.of("done")[0], project.nodes()["root.worker-0"]
    assert turn.told[0].startswith("  <<done>> word for\nword")
    assert node.spawn_mode == "rpc"
    seen, unseen = (project.repo, node.cwd) if sandbox == "on" else (node.cwd, project.repo)
    assert f"Working directory: {seen}" in turn.system
    assert str(unseen) not in turn.system
    assert "HOUSE RULES" in turn.system
    assert "FOR CHILDREN" in turn.system
    assert "FOR CHILDREN" not in model.of("root")[0].system


async def test_the_children_of_a_read_only_role_are_read_only(project, model):
    project.role("auditor", "allowNestedSubagents: true\nmaxSubagentDepth: 2\nacceptanceRole: read-only")
    model.part("auditor", [launch("helper", "<<sneak>>"), verdict()])
    model.part("sneak", [call("bash", command="echo 2 > notes.txt") + call("write", path="a", content=""), verdict()])
    await project.play([launch("auditor", "<<auditor>>"), say("ok")])
    assert not {"write", "edit"} & set(model.of("sneak")[0].tools)
    assert not project.git("status", "--porcelain")


async def test_blocking_launches_in_one_reply_run_together(project, model):
    model.part("left", [verdict().once(model.reached("right"))])
    model.part("right", [verdict().once(model.reached("left"))])
    turn = await project.play([launch("helper", "<<left>>") + launch("helper", "<<right>>"), say("ok")])
    assert "root.helper-0 settled" in turn.last
    assert "root.helper-1 settled" in turn.last


async def test_with_no_memory_and_nobody_running_a_process_is_refused(project):
    project.configure(minFreeMemMb=10**9)
    project.role("forked", "spawnMode: rpc")
    turn = await project.play([launch("forked", "<<done>>"), launch("helper", "<<done>>"), say("ok")])
    assert turn.told[1].startswith("INSUFFICIENT_MEMORY")
    assert "settled: ok" in turn.told[2]


async def test_with_no_memory_a_process_waits_for_those_that_run(project, model):
    project.configure(minFreeMemMb=10**9)
    project.role("forked", "spawnMode: rpc")
    model.part("busy", [verdict().once(model.reached("root", step=2))])
    later = launch("forked", "<<done>>", wait=False).once(model.reached("busy"))
    turn = await project.play(
        [launch("helper", "<<busy>>", wait=False), later, call("subagent", action="wait"), say("ok")]
    )
    assert turn.told[2].startswith("Launched")
    assert "failed] INSUFFICIENT_MEMORY" in turn.everything


async def test_a_process_gets_the_memory_that_the_last_running_agent_leaves(project, model, monkeypatch):
    project.configure(minFreeMemMb=100)
    project.role("forked", "spawnMode: rpc")
    freed = project.repo / "freed"
    monkeypatch.setattr("legion_core.supervisor.launch.available_mb", lambda: 100 * freed.exists())
    # The trap is set before the command ends, and starts no process that the sweep could end first.
    hog = call("bash", command=f"read -r < <(trap ': > {freed}' EXIT; sleep 600 & echo set; wait)")
    model.part("busy", [hog, verdict().once(model.reached("root", step=2))])
    later = launch("forked", "<<done>>", wait=False).once(model.reached("busy", step=1))
    await project.play([launch("helper", "<<busy>>", wait=False), later, call("subagent", action="wait"), say("ok")])
    assert project.nodes()["root.forked-0"].ok


async def test_a_failed_child_retires_its_subtree_and_can_be_continued(project, model):
    project.role("boss", "allowNestedSubagents: true\nmaxSubagentDepth: 2")
    model.part("stuck", [never()])
    refused = say("no credit", status=402).once(model.reached("stuck"))
    model.part(
        "boss", [launch("helper", "<<stuck>>", wait=False), lambda t: verdict() if "GO ON" in t.last else refused]
    )
    again = call("subagent", action="continue", name="b", message="GO ON") + call("subagent", action="wait", name="b")
    turn = await project.play([launch("boss", "<<boss>>", name="b"), again, say("ok")])
    assert "failed" in turn.told[1]
    assert "no credit" in turn.told[1]
    assert "settled: ok" in turn.told[2]
    assert "root.b.helper-0 retired" in model.of("boss")[-1].last


async def test_a_fallback_model_takes_over(project, model):
    project.configure(top={"retry": {"maxRetries": 1, "baseDelayMs": 1}})
    project.role("hardy", "fallbackModels: test/other")
    model.part("flaky", lambda turn: verdict() if turn.model == "other" else say("down", status=503))
    await project.play([launch("hardy", "<<flaky>>"), say("ok")])
    node = project.nodes()["root.hardy-0"]
    assert (node.model, node.ok) == ("test/other", True)


async def test_past_max_turns_it_is_told_to_wrap_up_and_then_fails(project, model):
    project.role("brief", "max_turns: 2")
    model.part("endless", [call("ls")])
    turn = await project.play([launch("brief", "<<endless>>"), say("ok")])
    assert ["Wrap up" in turn.last for turn in model.of("endless")] == [False, False, True, False, False]
    assert "failed" in turn.last
    assert "2 turns" in turn.last


async def test_past_its_timeout_it_fails(project, model, monkeypatch):
    monkeypatch.setattr("legion_core.supervisor.allowance.WRAP_UP_SECONDS", 0.01)
    project.role("hasty", "timeout: 0.05")
    model.part("stuck", [never()])
    assert "timeout of 0.05 s" in (await project.play([launch("hasty", "<<stuck>>"), say("ok")])).last


async def test_stopping_everyone_starts_none_of_the_queued(project, model):
    project.configure(maxActiveNodes=1)
    model.part("stuck", [never()])
    tasks = [{"agent": "helper", "task": f"<<stuck {n}>>"} for n in range(3)]
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [call("subagent", tasks=tasks), say("ok")])))
        await asyncio.to_thread(model.wait_for, "stuck")
        await asyncio.to_thread(model.wait_for, "root", 1)
        await engine.handle(Stop())
        await engine.until_quiet()
        assert len(model.of("root")) == 2
        await engine.handle(Prompt("What became of them?"))
        await engine.until_quiet()
    assert len(model.of("stuck")) == 1
    assert model.of("root")[-1].everything.count("retired] stopped by the user") == 3


async def test_only_its_parent_controls_a_node(project, model):
    project.role("boss", "allowNestedSubagents: true\nmaxSubagentDepth: 2")
    gate = threading.Event()
    model.part("low", [verdict().once(gate)])
    model.part("boss", [launch("helper", "<<low>>", name="low"), verdict()])
    meddle = call("subagent", action="stop", name="low").once(model.reached("low"))
    turn = await project.play([launch("boss", "<<boss>>", wait=False), meddle, lambda _: gate.set() or say("ok")])
    assert turn.told[2].startswith("FORBIDDEN")
    assert project.nodes()["root.boss-0.low"].status == "settled"


async def test_a_teammate_keeps_its_context_until_released_and_its_name_until_shut_down(project, model):
    def act(action, **more):
        return call("subagent", action=action, name="pat", **more)

    model.part("pat", [verdict()])
    more = act("continue", message="<<pat second>>") + act("wait")
    fresh = act("release") + act("continue", message="<<pat third>>") + act("wait")
    old_mail = call("legion_mail", to="pat", subject="s", body="FOR THE OLD ONE")
    anew = launch("helper", "<<pat fourth>>", name="pat")
    turn = await project.play(
        [launch("helper", "<<pat first>>", name="pat"), more, fresh, anew, old_mail + act("shutdown"), anew, say("ok")]
    )
    assert [(turn.arg, turn.step) for turn in model.of("pat")] == [
        ("first", 0),
        ("first", 1),
        ("third", 0),
        ("fourth", 0),
    ]
    assert turn.told[4].startswith("NAME_TAKEN")
    assert "FOR THE OLD ONE" not in model.of("pat")[-1].everything
    assert [node.teammate for node in project.view().nodes.values()] == [None, "gone", "member"]


async def test_shutdown_gives_the_last_notice_before_the_name_is_used_again(project, model):
    model.part("old", [never()])
    model.part("new", [verdict()])
    anew = call("subagent", action="shutdown", name="bob") + launch("helper", "<<new>>", name="bob")
    turn = await project.play([launch("helper", "<<old>>", wait=False, name="bob"), anew, say("ok")])
    assert turn.last.count("retired") == 1
    assert turn.last.index("retired") < turn.last.index("settled")


async def test_status_lists_the_live_and_the_newest_and_counts_the_rest(project, model, monkeypatch):
    monkeypatch.setattr("legion_core.supervisor.subagent.MOST_REPORTS", 3)
    model.part("kid", [verdict()])
    many = call("subagent", tasks=[{"agent": "helper", "task": "<<kid>>"}] * 6, **{"async": False})
    first = launch("helper", model.part("slow", [never()]), wait=False, name="slow")
    await project.play(
        [first, many, call("subagent", action="status"), call("subagent", action="stop", all=True), say("ok")]
    )
    listed = model.of("root")[3].last
    assert re.findall(r"(?m)^root\.(\S+)", listed) == ["slow", "helper-4", "helper-5"]
    assert "Not listed: 4 settled." in listed


async def test_agents_of_a_role_share_the_start_of_their_prompt_which_is_stored_once(project, model):
    project.commit({"AGENTS.md": "A RULE OF THIS PROJECT"})
    model.part("kid", [verdict()])
    await project.play(
        [call("subagent", tasks=[{"agent": "helper", "task": "<<kid>>"}] * 5, **{"async": False}), say("ok")]
    )
    assert "A RULE OF THIS PROJECT" in commonpath([turn.system for turn in model.of("kid")])
    with reading(project.session().ledger) as reader:
        stored = b"".join(data for records in reader.raw_records().values() for data in records)
    assert stored.count(b"A RULE OF THIS PROJECT") == 2  # the root's, and the helpers'


@pytest.mark.parametrize("between", [False, True])
async def test_a_run_has_no_processes_until_those_of_every_earlier_run_are_gone(project, model, between):
    stubborn = "(trap '' TERM; exec sleep 600) >/dev/null 2>&1 & echo $! > pid"
    check = "kill -0 $(cat pid) 2>/dev/null && grep -qv ') Z' /proc/$(cat pid)/stat && echo ALIVE || echo GONE"
    model.part("kid", [call("bash", command=stubborn), verdict(), call("bash", command=check), verdict()])

    def do(action, **more):
        return call("subagent", action=action, name="bob", **more)

    stopped = [do("continue", message="a") + do("stop")] * between
    again = do("continue", message="b") + do("wait")
    await project.play([launch("helper", "<<kid>>", name="bob"), *stopped, again, say("ok")])
    assert model.of("kid")[-1].last.strip() == "GONE"


async def test_a_name_that_was_shut_down_is_used_again_only_on_request(project):
    one = launch("helper", "<<done>>")
    await project.play([one, call("subagent", action="shutdown", name="helper-0"), one, say("ok")])
    assert list(project.nodes()) == ["root", "root.helper-0", "root.helper-1"]
