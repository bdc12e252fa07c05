from hypothesis import given, settings
from hypothesis import strategies as st

from legion_core.agent.compaction import cut_point
from legion_core.ledger.reader import reading
from legion_core.llm.tokens import tokens_in
from legion_core.protocol.commands import Prompt
from legion_core.protocol.messages import CompactionSummary, Text, ToolResultMessage, UserMessage
from tests.support.model import call, launch, say, verdict


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 400))), st.integers(0, 500))
def test_a_cut_keeps_within_its_budget_and_never_starts_at_a_result(shapes, keep):
    messages = [
        ToolResultMessage("c", "ls", [Text("x" * size)], False) if result else UserMessage([Text("x" * size)])
        for result, size in shapes
    ]
    kept = messages[cut_point(messages, keep) :]
    assert sum(map(tokens_in, kept)) <= keep and not (kept and isinstance(kept[0], ToolResultMessage))


def reader_of(model, reads, overflow_at=None):
    """Reads a page at a time, and reports the size of its request as real providers do."""

    def play(turn):
        size = len(str(turn.messages)) // 4
        if "hand-over note" in turn.system:
            return say("THE NOTE")
        if overflow_at and size > overflow_at:
            return say("This model's maximum context length is exceeded", status=400)
        reads.append(size)
        answer = call("read", path="page.txt") if len(reads) < 25 else verdict()
        answer.tokens_in = size
        return answer

    model.part("", play)
    return model.part("reader", play)


async def test_a_long_job_stays_inside_the_window_with_its_task_whole(project, model):
    project.models([{"id": "main", "contextWindow": 8000}])
    project.write("page.txt", "a line of text\n" * 200)
    sizes = []
    turn = await project.play([launch("helper", f"{reader_of(model, sizes)} THE WHOLE TASK"), say("ok")])
    last = model.of("reader")[-1]
    assert "settled: ok" in turn.last and max(sizes) < 8000
    assert last.told[0].startswith("<<reader>> THE WHOLE TASK") and "THE NOTE" in last.told[0] and last.step > 0
    with reading(project.session().ledger) as reader:
        stored = reader.messages(1)
    assert sum(isinstance(message, ToolResultMessage) for message in stored) == 24
    assert 1 < sum(isinstance(message, CompactionSummary) for message in stored) < 10


async def test_an_overflow_error_is_met_with_a_summary(project, model):
    project.write("page.txt", "a line of text\n" * 200)
    turn = await project.play([launch("helper", reader_of(model, [], overflow_at=6000)), say("ok")])
    assert "settled: ok" in turn.last


async def test_a_task_too_long_for_the_model_fails_with_the_providers_words(project, model):
    turn = await project.play([launch("helper", reader_of(model, [], overflow_at=10)), say("ok")])
    assert "failed" in turn.last and "maximum context length" in turn.last


async def test_compact_on_request_survives_a_restart(project, model):
    def play(turn):
        if "hand-over note" in turn.system:
            return say("THE NOTE" if "the prices" in turn.system else "no focus")
        return call("read", path="page.txt") if len(model.turns) < 6 else say("LAST WORDS")

    project.write("page.txt", "a line of text\n" * 200)
    model.part("", play)
    await project.play(play)
    for line in ("/compact the prices", "And now?"):
        async with project.engine(again=True) as engine:
            await engine.handle(Prompt(line))
            await engine.until_quiet()
    turn = model.turns[-1]
    assert len(model.turns) == 8 and turn.step < 4 and "THE NOTE" in turn.told[0]
    assert turn.messages[-2]["content"] == "LAST WORDS" and turn.last == "And now?\n"


async def test_the_present_request_stays_whole_through_every_summary(project, model):
    project.models([{"id": "main", "contextWindow": 8000}])
    project.write("page.txt", "a line of text\n" * 200)
    await project.play([say("ok")])
    reader_of(model, [])
    model.parts["root"] = model.parts["reader"]
    async with project.engine(again=True) as engine:
        await engine.handle(Prompt("THE EXACT REQUEST"))
        await engine.until_quiet()
    assert sum(not turn.tools for turn in model.turns) > 1
    assert all(turn.everything.count("THE EXACT REQUEST") == 1 for turn in model.turns[1:] if turn.tools)


async def test_results_that_nobody_has_read_are_not_summarised_away(project, model):
    project.models([{"id": "main", "contextWindow": 60_000}])
    model.part("kid", lambda turn: say("filler " * 500 + f"FINDING-{turn.arg}."))
    many = call("subagent", tasks=[{"agent": "helper", "task": f"<<kid {n}>>"} for n in range(24)], **{"async": False})
    many.tokens_in = 45_000
    steps = iter([call("ls"), many, say("ok")])
    turn = await project.play(lambda turn: next(steps) if turn.tools else say("THE NOTE"))
    assert "THE NOTE" in turn.told[0] and all(f"FINDING-{n}." in turn.last for n in range(24))
