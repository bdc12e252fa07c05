"""Models that go round in circles, print their calls, or have too little room."""

import pytest

from legion_core.agent.history import Repeats
from legion_core.llm.tags import prints_a_call
from legion_core.protocol.commands import Prompt
from legion_core.protocol.events import Notice
from legion_core.protocol.messages import AssistantMessage, Text, ToolCall, ToolResultMessage, Usage
from tests.support.events import Ear
from tests.support.model import call, launch, say, verdict

CALL = '{"name": "write", "arguments": {"path": "a"}}'


@pytest.mark.parametrize(
    ("turns", "most"),
    [
        ([("ls", "a")] * 5, 5),
        ([("ls", "a"), ("pwd", "/")] * 5, 5),
        ([("pytest", f"1 failed in 0.{n}s") for n in range(5)], 5),
        ([("tail log", f"step {n}") for n in range(9)], 1),
        ([turn for n in range(9) for turn in ((f"edit {n}", "done"), ("pytest", "1 failed"))], 1),
    ],
)
def test_only_turns_with_nothing_new_between_them_are_repeats(turns, most):
    repeats = Repeats()
    counts = []
    for command, output in turns:
        reply = AssistantMessage([ToolCall("c", "bash", {"command": command})], "", "", "", Usage(), "toolUse")
        counts.append(repeats.count(reply, [reply, ToolResultMessage("c", "bash", [Text(output)], False)]))
    assert max(counts) == most


@pytest.mark.parametrize("tool", ["ls", "read"])
async def test_an_agent_in_a_loop_is_told_at_the_fifth_turn_and_stopped_at_the_twentieth(project, model, tool):
    project.write("page.txt", "a line of text\n" * 200)
    again = call(tool, path="page.txt" if tool == "read" else ".")
    turn = await project.play([launch("helper", model.part("stuck", [again])), say("ok")])
    assert [turn.step for turn in model.of("stuck") if "Try another way" in turn.last] == [5]
    assert len(model.of("stuck")) == 20
    assert "failed] Stopped in a loop" in turn.last


async def test_so_is_one_whose_summaries_make_no_room(project, model):
    def full(turn):
        answer = call("read", path="page.txt", limit=500 + len(model.turns))
        answer.tokens_in = 7900
        return answer

    project.models([{"id": "main", "contextWindow": 8000}])
    project.write("page.txt", "a line of text\n" * 200)
    model.part("", [say("THE NOTE")])
    model.part("full", lambda turn: say("THE NOTE") if "hand-over note" in turn.system else full(turn))
    turn = await project.play([launch("helper", "<<full>>"), say("ok")])
    assert "a summary has made no room 20 times" in turn.last
    assert any("no longer make room" in turn.everything for turn in model.of("full"))


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        (f"I will write it.\n<tool_call>\n{CALL}\n</tool_call>", True),
        (f"```json\n{CALL}\n```", True),
        (f"I will write it.\n\n{CALL}", True),
        ("<function=write>\n<parameter=path>a</parameter>\n</function>", True),
        ('[TOOL_CALLS]write{"path": "a"}', True),
        (f"Qwen calls write like this:\n```\n<tool_call>{CALL}</tool_call>\n```\nYour parser lacks that.", False),
        ('{"name": "write", "version": "1.0"}', False),
        (CALL.replace("write", "bake"), False),
    ],
)
def test_a_printed_call_is_told_from_an_example(text, printed):
    assert prints_a_call(text, ["read", "write"]) is printed


async def test_a_model_that_prints_a_call_is_told_once_and_then_its_user_is(project, model):
    learner = model.part("learner", [say(CALL), call("ls"), verdict()])
    printer = model.part("printer", [say(CALL)])
    turn = await project.play([launch("helper", learner), launch("helper", printer), say("ok")])
    assert "settled: ok" in turn.told[1]
    assert "nothing was run" in model.of("printer")[1].last
    assert len(model.of("printer")) == 2
    assert "its server is not parsing them" in turn.last


@pytest.mark.parametrize(("words", "steps"), [(2000, 4), (4000, 1)])
async def test_rules_that_fill_a_small_window_bring_one_message_and_no_summaries(project, model, words, steps):
    def counted(turn):
        answer = call("ls", path="." + "/." * turn.step) if turn.step < 3 else say("ok")
        answer.tokens_in = len(str(turn.body)) // 4
        return answer

    project.models([{"id": "main", "contextWindow": 8000}])
    project.write(project.user / "AGENTS.md", "Rule. " * words)
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", counted)))
        await engine.until_quiet()
    told = [event.text for event in ear.heard if isinstance(event, Notice)]
    told.append(project.nodes()["root"].reason or "")
    assert sum("Shorten AGENTS.md" in text for text in told) == 1
    assert len(model.turns) == steps
