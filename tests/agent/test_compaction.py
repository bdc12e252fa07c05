import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legion_core.agent.compaction import cut_point
from legion_core.ledger.reader import reading
from legion_core.llm.tokens import tokens_in
from legion_core.protocol.commands import Interrupt, Prompt
from legion_core.protocol.events import Notice
from legion_core.protocol.messages import CompactionSummary, Text, ToolResultMessage, UserMessage
from tests.support.events import Ear
from tests.support.model import call, launch, never, say, verdict


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 400))), st.integers(0, 500))
def test_a_cut_keeps_within_its_budget_and_never_starts_at_a_result(shapes, keep):
    messages = [
        ToolResultMessage("c", "ls", [Text("x" * size)], False) if result else UserMessage([Text("x" * size)])
        for result, size in shapes
    ]
    kept = messages[cut_point(messages, keep) :]
    assert sum(map(tokens_in, kept)) <= keep
    assert not (kept and isinstance(kept[0], ToolResultMessage))


def reader_of(model, reads, overflow_at=None):
    """Reads a page at a time, and reports the size of its request as real providers do."""

    def play(turn):
        size = len(str(turn.messages)) // 4
        if "hand-over note" in turn.system:
            return say("THE NOTE")
        if overflow_at and size > overflow_at:
            return say("This model's maximum context length is exceeded", status=400)
        reads.append(size)
        answer = call("read", path="page.txt", limit=500 + len(reads)) if len(reads) < 25 else verdict()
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
    assert "settled: ok" in turn.last
    assert max(sizes) < 8000
    assert last.told[0].startswith("<<reader>> THE WHOLE TASK")
    assert "THE NOTE" in last.told[0]
    assert last.step > 0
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
    assert "failed" in turn.last
    assert "maximum context length" in turn.last


async def test_compact_on_request_survives_a_restart(project, model):
    def play(turn):
        if "hand-over note" in turn.system:
            return say("THE NOTE" if "the prices" in turn.system else "no focus")
        return (
            call("read", path="page.txt", limit=500 + len(model.turns)) if len(model.turns) < 6 else say("LAST WORDS")
        )

    project.write("page.txt", "a line of text\n" * 200)
    model.part("", play)
    await project.play(play)
    for line in ("/compact the prices", "And now?"):
        async with project.engine(again=True) as engine:
            await engine.handle(Prompt(line))
            await engine.until_quiet()
    turn = model.turns[-1]
    assert len(model.turns) == 8
    assert turn.step < 4
    assert "THE NOTE" in turn.told[0]
    assert turn.messages[-2]["content"] == "LAST WORDS"
    assert turn.last == "And now?\n"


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
    assert "THE NOTE" in turn.told[0]
    assert all(f"FINDING-{n}." in turn.last for n in range(24))


def is_summary(turn):
    return "hand-over note" in turn.system


async def tell(engine, *lines):
    for line in lines:
        await engine.handle(Prompt(line))
        await engine.until_quiet()


def reads_pages(project, model, pages, summary):
    project.write("page.txt", "a line of text\n" * 200)
    answers = iter([call("read", path="page.txt", limit=500 + page) for page in range(pages)])

    def play(turn):
        answer = summary if is_summary(turn) else next(answers, say("DONE"))
        answer.tokens_in = len(str(turn.messages)) // 4
        return answer

    model.part("", play)


async def test_one_oversized_paste_does_not_end_the_session(project, model):
    project.models([{"id": "main", "contextWindow": 32000}])
    overflow = say("maximum context length exceeded", status=400)
    model.part("", lambda turn: overflow if len(str(turn.messages)) // 4 > 32000 else say("fine"))
    async with project.engine() as engine:
        await tell(engine, "hello", "again", "This log:\n" + "error line\n" * 15000, "Never mind. Say hi.")
        assert engine.supervisor.tree.root.status == "settled"
        assert "Say hi." in model.turns[-1].last


async def test_a_large_request_that_fits_is_not_summarised_at_every_turn(project, model):
    project.models([{"id": "main", "contextWindow": 32000}])
    reads_pages(project, model, 30, say("NOTE"))
    async with project.engine() as engine:
        await tell(engine, "Fix these:\n" + "error line\n" * 5600)
    assert 0 < sum(map(is_summary, model.turns)) < 8


@pytest.mark.parametrize("summary", [say("## What the user as", finish="length"), say("flagged", status=400)])
async def test_a_summary_that_is_cut_short_or_refused_changes_nothing(project, model, summary):
    reads_pages(project, model, 5, summary)
    async with project.engine() as engine:
        ear = Ear(engine)
        await tell(engine, "go")
        before = list(engine.supervisor.runs[0].context.messages)
        await tell(engine, "/compact")
        assert engine.supervisor.runs[0].context.messages == before
        assert engine.supervisor.tree.root.status == "settled"
        await ear.next(Notice, lambda notice: "was not summarised" in notice.text)


async def test_the_context_gauge_falls_after_a_summary(project, model):
    reads_pages(project, model, 12, say("NOTE"))
    async with project.engine() as engine:
        await tell(engine, "go")
        before = engine.supervisor.tree.root.context
        await tell(engine, "/compact")
        assert 0 < engine.supervisor.tree.root.context < before * 0.7


async def test_unread_results_survive_escape_during_a_summary(project, model):
    project.models([{"id": "main", "contextWindow": 60_000}])
    model.part("kid", lambda turn: say("filler " * 250 + f"FINDING-{turn.arg}." + " filler" * 250))
    many = call("subagent", tasks=[{"agent": "helper", "task": f"<<kid {n}>>"} for n in range(24)], **{"async": False})
    many.tokens_in = 45_000
    steps, summaries, summarising = iter([call("ls"), many, say("ok")]), iter([never()]), threading.Event()

    def play(turn):
        if not is_summary(turn):
            return next(steps)
        summarising.set()
        return next(summaries, say("<<root>> NOTE"))

    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", play)))
        await asyncio.to_thread(summarising.wait)
        await engine.handle(Interrupt())
        await engine.until_quiet()
        before = len(model.turns)
        await tell(engine, "go on")
    seen = "".join(turn.everything for turn in model.turns[before:])
    assert all(f"FINDING-{n}." in seen for n in range(24))


async def test_a_fallback_takes_over_a_summary_too(project, model):
    project.configure(top={"retry": {"baseDelayMs": 1, "maxRetries": 1}})
    project.write("page.txt", "a line of text\n" * 200)
    project.role("backed", "model: test/priced\nfallbackModels: test/other")

    def play(turn):
        if turn.model == "other":
            return verdict()
        if is_summary(turn):
            return say("down", status=503)
        return call("bash", command="cat page.txt") if turn.step < 4 else say("maximum context length", status=400)

    assert "settled: ok" in (await project.play([launch("backed", model.part("kid", play)), say("ok")])).last


async def test_the_chart_is_told_of_a_summarys_tokens(project, model):
    model.part("", lambda turn: say("THE NOTE" if "hand-over note" in turn.system else "word " * 2000))
    async with project.engine() as engine:
        for line in ("One", "Two", "/compact"):
            await engine.handle(Prompt(line))
            await engine.until_quiet()
        spent = await engine.supervisor.ledger.read(lambda reader: reader.spent())
    assert sum(reply.output for reply in spent) == project.nodes()["root"].output == 150
