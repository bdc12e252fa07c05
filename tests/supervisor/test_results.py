import pytest

from legion_core.protocol.describe import node_report
from legion_core.protocol.records import Node
from legion_core.supervisor.results import outcome_of
from tests.support.model import call, launch, say, verdict


@pytest.mark.parametrize(
    "text,ok,reason",
    [
        ('Done.\n```json\n{"ok": true, "reason": "it works"}\n```', True, "it works"),
        ('{"ok": true, "reason": "early"} but then {\n "reason": "a {brace}", "ok": false}', False, "a {brace}"),
        ('{"ok": true}', True, ""),
        ('{"verdict": "pass", "ok": true, "reason": "extra keys"}', True, "extra keys"),
        ('{"ok": false, "reason": "outer", "checks": [{"ok": true, "reason": "inner"}]}', False, "outer"),
        ('{"ok": false, "reason": "two\nlines"} {"ok": "true"}', False, "two\nlines"),
        ('{"ok": true, "reason": "cut sho', None, ""),
        ("No verdict here: {ok}", None, ""),
        ('{"ok": ' * 50_000, None, ""),
    ],
    ids=range(9),
)
def test_the_verdict_is_the_last_such_object(text, ok, reason):
    outcome = outcome_of(text)
    assert (outcome.ok, outcome.reason, outcome.text) == (ok, reason, text)


@pytest.mark.parametrize(
    "text,ok,answer",
    [
        ('<think>\n{"ok": true}\n</think>\nDo not merge.', None, "Do not merge."),
        ('I could say {"ok": true}</think>No.', None, "No."),
        ('{"ok": false}\n<think>Or else {"ok": true}', False, '{"ok": false}'),
        ('<thinking>{"ok": false}</thinking>{"ok": true}', True, '{"ok": true}'),
        ('It strips `</think>` and <think>. {"ok": true}', True, 'It strips `</think>` and <think>. {"ok": true}'),
    ],
)
def test_thinking_holds_no_verdict(text, ok, answer):
    outcome = outcome_of(text)
    assert (outcome.ok, outcome.text) == (ok, answer)


async def test_a_long_result_is_cut_and_can_be_collected(project, model):
    model.part("wordy", [say("word " * 2000 + "THE-END ") + verdict()])
    turn = await project.play(
        [launch("helper", "<<wordy>>", name="w"), call("subagent", action="collect", name="w"), say("ok")]
    )
    assert "THE-END" not in turn.told[1]
    assert '"collect"' in turn.told[1]
    assert len(turn.told[1]) < 4400
    assert "THE-END" in turn.told[2]


async def test_a_leaf_gets_its_scouts_whole_reports(project, model):
    model.part("scout", lambda turn: say("word " * 2000 + f"FOUND-{turn.arg}"))
    model.part("leaf", [call("vexillatio", tasks=["<<scout a>>", "<<scout b>>"]), verdict()])
    project.configure(maxDepth=1, maxChildrenPerNode=1, maxActiveNodes=1)
    await project.play([launch("helper", "<<leaf>>"), say("ok")])
    heard = model.of("leaf")[-1].last
    assert heard.count("FOUND-a") == heard.count("FOUND-b") == 1
    assert "vexillatio" not in model.of("scout")[0].tools
    assert project.nodes()["root.helper-0.scout-1"].ok is None


async def test_a_result_that_a_wait_gave_is_not_sent_again(project, model):
    model.part("child", [say("THE-RESULT ") + verdict()])
    wait = call("subagent", action="wait", name="c")
    turn = await project.play([launch("helper", "<<child>>", name="c"), wait, say("ok")])
    assert turn.everything.count("THE-RESULT") == 1
    assert "collect" in turn.last


async def test_a_continued_child_is_shown_the_check_that_it_failed_and_can_be_waited_for(project, model):
    model.part("kid", [verdict(), call("write", path="made", content=""), verdict()])
    first = launch("helper", "<<kid>>", name="bob", verify=["ls made"])
    again = call("subagent", action="continue", name="bob", message="Fix it.", **{"async": False})
    turn = await project.play([first, again, say("ok")])
    assert all(words in model.of("kid")[1].last for words in ("Fix it.", "Verification failed", "No such file"))
    assert turn.last.startswith("[root.bob settled: ok]")


def test_a_quiet_agent_is_said_to_be_alive():
    place = {"parent": 0, "depth": 1, "spawn_mode": "rpc", "cwd": "."}
    node = Node(key=1, id="root.a", role="worker", status="running", model="m", created=0, active=100, **place)
    assert "alive · quiet 5s\n" in node_report(node, 105)
    assert "alive · quiet 100s (a model can think for minutes)\n" in node_report(node, 200)
