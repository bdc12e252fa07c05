"""Rewinding, forking, and the diff of what agents did."""

import asyncio
import re
import threading

import pytest

from legion_core.protocol.commands import Changes, Compact, Diff, Fork, ListTurns, Prompt, Rewind
from legion_core.protocol.errors import EditsOverlap, Refusal
from legion_core.protocol.messages import text_of
from legion_core.protocol.records import ROOT
from tests.support.model import launch, never, say, verdict
from tests.support.project import eventually
from tests.undo.test_in_a_session import prompt, sh


def obeying(turn):
    """Runs what follows `$ ` in what it was last told."""
    order = re.search(r"(?m)^\$ (.*)", turn.last)
    return sh(order[1]) if order else verdict()


async def test_the_root_goes_back_with_its_files_its_conversation_or_both(project, model):
    model.part("", obeying)
    async with project.engine() as engine:
        for text in ("$ echo a > a", "$ echo b > b; echo two > notes.txt", "$ echo c > c"):
            await prompt(engine, text)
            project.write("mine", text)
        first, second, third = await engine.handle(ListTurns())
        assert [turn.files for turn in (first, second, third)] == [1, 2, 1]
        assert "-one\n+two\n" in await engine.handle(Changes(ROOT, second.position))
        assert (await engine.handle(Changes(ROOT, "latest"))).count("diff --git") == 1
        assert "mine" not in await prompt(engine, "/diff")

        project.write("notes.txt", "three\n")
        with pytest.raises(EditsOverlap, match="overlap in notes"):
            await engine.handle(Rewind(ROOT, second.position))
        assert len(await engine.handle(ListTurns())) == 3
        assert project.read("c") == "c\n"

        await engine.handle(Rewind(ROOT, third.position, conversation=False))
        assert not (project.repo / "c").exists()
        await prompt(engine, "Still there?")
        assert "echo c" in model.turns[-1].everything
        assert "The user ran /rewind" in model.turns[-1].last

        rewound = await engine.handle(Rewind(ROOT, second.position, skip_overlaps=True))
        assert rewound.text == "$ echo b > b; echo two > notes.txt"
        assert project.git("status", "--porcelain").split() == ["M", "notes.txt", "??", "a", "??", "mine"]
        with pytest.raises(Refusal, match="No turn of root begins"):
            await engine.handle(Rewind(ROOT, third.position))
        before = await engine.supervisor.ledger.read(lambda reader: reader.before_rewind(ROOT))
        assert "Still there?" in map(text_of, before)

    async with project.engine(again=True) as engine:
        await prompt(engine, "Go on")
        assert "echo a" in model.turns[-1].everything
        assert "echo b" not in model.turns[-1].everything
        await engine.handle(Rewind(ROOT, first.position, files=False))
        await prompt(engine, "Afresh")
        assert model.turns[-1].step == 0
        assert "kept the later changes to: a" in model.turns[-1].last
        (afresh,) = await engine.handle(ListTurns())
        await engine.handle(Rewind(ROOT, afresh.position, files=False))
        await prompt(engine, "With no file changed since")
        assert "changes to: none" not in model.turns[-1].last
    assert project.read("a") == "a\n"


async def test_a_rewind_leaves_no_news_of_a_turn_that_is_gone(project, model):
    model.part("", obeying)
    async with project.engine() as engine:
        for text in ("$ echo a > a", "$ echo b > b", "/undo", "/redo"):
            await prompt(engine, text)
        for _ in range(2):  # unread, and then read in the turn that goes
            await engine.handle(Rewind(ROOT, (await engine.handle(ListTurns()))[1].position))
            await prompt(engine, "And now?")
            assert "echo b" not in model.turns[-1].everything
            assert "The user ran" not in model.turns[-1].everything
            assert model.turns[-1].everything.count("The user rewound") == 1


async def test_a_rewind_past_a_summary_brings_back_what_that_replaced(project, model):
    project.configure(top={"compaction": {"keepRecentTokens": 1}})
    model.part("", lambda turn: say("SUMMARY" if "[told]" in turn.everything else "ok"))
    async with project.engine() as engine:
        for text in ("FIRST", "SECOND"):
            await prompt(engine, text)
        await engine.handle(Compact())
        await engine.until_quiet()
        await prompt(engine, "THIRD")
        _, second, third = await engine.handle(ListTurns())
        await engine.handle(Rewind(ROOT, third.position))
        await prompt(engine, "After it")
        assert "SUMMARY" in model.turns[-1].everything
        assert "FIRST" not in model.turns[-1].everything
        await engine.handle(Rewind(ROOT, second.position))
        await prompt(engine, "Before it")
        assert model.turns[-1].told == ["FIRST\n", "Before it\n"]


async def test_later_children_are_stopped_unheard_and_an_earlier_ones_result_comes_again(project, model):
    go = threading.Event()
    early = model.part("early", [verdict(True, "EARLY-RESULT").once(go)])
    late = model.part("late", [never()])
    script = [launch("helper", early, wait=False), say("ok"), launch("helper", late, wait=False), say("ok")]
    async with project.engine() as engine:
        tree = engine.supervisor.tree

        async def waits_after(step):
            await asyncio.to_thread(model.wait_for, "root", step)
            await tree.until(lambda: tree.root.status == "waiting", ROOT)

        await engine.handle(Prompt(model.part("root", script)))
        await waits_after(1)
        await engine.handle(Prompt("And another"))
        await waits_after(3)
        go.set()
        await waits_after(4)
        asked = len(model.of("root"))
        rewound = await engine.handle(Rewind(ROOT, (await engine.handle(ListTurns()))[1].position))
        await engine.until_quiet()
        assert "Stopped root.helper-1." in rewound.report
        assert len(model.of("root")) == asked
        script[2] = say("ok")
        await prompt(engine, "And?")
    assert "EARLY-RESULT" in model.of("root")[-1].last
    assert "helper-1" not in model.of("root")[-1].everything


async def test_a_child_goes_back_in_its_worktree_and_goes_on_from_there(project, model):
    task = model.part("kid", obeying) + " Begin"
    script = [launch("helper", task, worktree=True, name="kid"), say("ok")]
    async with project.engine() as engine:
        await prompt(engine, model.part("root", script))
        for text in ("@kid $ echo good > good", "@kid $ echo bad > bad"):
            await prompt(engine, text)
        last = (await engine.handle(ListTurns("kid")))[-1]
        rewound = await engine.handle(Rewind("kid", last.position))
        assert rewound.text == "@root.kid $ echo bad > bad"
        await prompt(engine, "@root.kid $ echo better > better")
        assert "echo bad" not in model.of("kid")[-1].everything
        patch = await engine.handle(Diff("kid"))
    assert [line for line in patch.splitlines() if line.startswith("+++")] == ["+++ b/better", "+++ b/good"]


async def test_a_fork_in_the_middle_of_a_command_does_not_run_it_again(project, model):
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [sh("echo ran >> log; sleep 60"), say("ok")])))
        await asyncio.to_thread(eventually, (project.repo / "log").exists)
        with pytest.raises(Refusal, match="root is at work"):
            await engine.handle(Rewind(ROOT, 0))
        await engine.handle(Fork())
    async with project.engine(again=True) as engine:
        await prompt(engine, "Go on")
    assert "Interrupted, outcome unknown" in model.turns[-1].last
    assert project.read("log") == "ran\n"


async def test_a_fork_has_the_conversation_and_its_changes_but_none_of_the_spending(project, model):
    model.part("", obeying)
    async with project.engine(model="test/priced") as engine:
        with pytest.raises(Refusal, match="no conversation"):
            await engine.handle(Fork())
        for text in ("$ echo a > a", "SECOND"):
            await prompt(engine, text)
        forked = await engine.handle(Fork((await engine.handle(ListTurns()))[1].position))
    assert forked.text == "SECOND"
    assert project.session().id == forked.session
    async with project.engine(again=True) as engine:
        assert "b/a" in await engine.handle(Changes())
        await prompt(engine, "OTHER")
        assert engine.supervisor.tree.root.cost == 1
    assert "echo a" in model.turns[-1].everything
    assert "SECOND" not in model.turns[-1].everything


async def test_a_redo_takes_back_each_rewind_with_its_conversation(project, model):
    model.part("", obeying)
    async with project.engine() as engine:
        for text in ("$ echo a > a", "$ echo b > b", "Only talk"):
            await prompt(engine, text)
        turns = await engine.handle(ListTurns())
        await engine.handle(Rewind(ROOT, turns[2].position))
        await engine.handle(Rewind(ROOT, turns[1].position))
        await prompt(engine, "/undo")
    async with project.engine(again=True) as engine:
        assert "Put back: a" in await prompt(engine, "/redo")
        assert "the files and conversation" in await prompt(engine, "/redo")
        assert "Brought back the conversation" in await prompt(engine, "/redo")
        assert await engine.handle(ListTurns()) == turns
        await prompt(engine, "Go on")
        assert "Only talk" in model.turns[-1].everything

        await engine.handle(Rewind(ROOT, turns[1].position))
        await prompt(engine, "Another way")
        assert "The conversation has gone on since" in await prompt(engine, "/redo")
        with pytest.raises(Refusal, match="nothing to redo"):
            await prompt(engine, "/redo")
    assert project.read("b") == "b\n"
