import asyncio
import threading

import pytest

from legion_core.agent.history import READ_ALREADY, unless_read_already
from legion_core.ledger.reader import reading
from legion_core.protocol.commands import Answer, Interrupt, Prompt
from legion_core.protocol.events import Activity, MessageEnd
from legion_core.protocol.messages import AssistantMessage, Text, ToolCall, ToolResultMessage, Usage
from legion_core.protocol.records import Question
from legion_core.supervisor.feature import Feature
from tests.support.events import Ear
from tests.support.model import call, launch, never, say, verdict
from tests.support.project import KEY


async def test_calls_run_in_order_and_bad_ones_are_answered(project):
    calls = (
        call("write", path="a", content="A") + call("levitate") + call("bash", command="cat a") + call("fetch", url="x")
    )
    turn = await project.play([calls, say("ok")])
    results = [message["content"] for message in turn.messages if message["role"] == "tool"]
    assert results[1].startswith("UNKNOWN_TOOL")
    assert results[2].strip() == "A"
    assert results[3].startswith("UNKNOWN_TOOL")


async def test_a_file_is_sent_again_only_once_it_has_changed(project):
    text = "a line of the file\n" * 100
    project.write("one", text)
    project.write("copy", text)
    read = call("read", path="one")
    script = [read, read, call("read", path="copy"), call("bash", command="echo more >> one"), read, say("ok")]
    turn = await project.play(script)
    results = [message["content"] for message in turn.messages if message["role"] == "tool"]
    assert results == [text, READ_ALREADY, text, "(no output)", f"{text}more\n"]


async def test_a_file_is_sent_again_if_the_model_has_seen_another_version_since(project):
    text = "it takes 5s\n" + "a line of the file\n" * 100
    project.write("one", text)
    read = call("read", path="one")
    slower = call("bash", command="sed -i s/5s/9s/ one")
    back = call("edit", path="one", edits=[{"oldText": "9s", "newText": "5s"}])
    turn = await project.play([read, slower, read, back, read, say("ok")])
    results = [message["content"] for message in turn.messages if message["role"] == "tool"]
    assert results[::2] == [text, text.replace("5s", "9s"), text]


def test_a_file_is_sent_again_once_a_summary_has_replaced_its_text():
    read = ToolCall("c", "read", {"path": "one"})
    reply = AssistantMessage([read], "", "", "", Usage(), "toolUse")
    whole = ToolResultMessage("c", "read", [Text("a line of the file\n" * 100)], False)
    note = unless_read_already(read, whole, [reply, whole, reply])
    assert unless_read_already(read, whole, [reply, whole, reply, note, reply]).content == [Text(READ_ALREADY)]
    assert unless_read_already(read, whole, [reply, note, reply]) is whole


async def test_a_page_that_is_read_twice_is_not_taken_for_the_whole_file(project):
    text = "a line of the user's\n" * 3000
    project.write("notes", text)
    read = call("read", path="notes")
    turn = await project.play([read, read, call("write", path="notes", content="mine"), say("ok")])
    assert turn.told[-2].strip() == f"{READ_ALREADY}\n\n[Lines 1-2000 of 3000. Use offset=2001 to continue]"
    assert turn.last.startswith("UNREAD_FILE")
    assert (project.repo / "notes").read_text() == text


async def test_a_reply_is_on_disk_before_its_tools_run(project):
    project.configure(sandbox="off")  # which would hide the ledger
    query = "SELECT count(*) FROM messages"
    script = f"import sqlite3,sys; print('rows', *sqlite3.connect(sys.argv[1]).execute({query!r}).fetchone())"
    command = f'python3 -c "{script}" ~/.local/state/legion/sessions/*/*/legion.db'
    assert "rows 2" in (await project.play([call("bash", command=command), say("ok")])).last


async def test_calls_in_a_reply_that_was_cut_short_are_not_run(project):
    cut = call("write", path="a", content="A")
    cut.finish = "length"
    assert "output limit" in (await project.play([cut, say("ok")])).last
    assert not (project.repo / "a").exists()


async def test_a_key_reaches_neither_the_model_nor_the_ledger(project, model):
    project.write(".env", f"KEY={KEY}")
    model.part("root", [call("read", path=".env") + call("bash", command="env; cat .env"), say("ok")])
    async with project.engine() as engine:
        await engine.handle(Prompt(f"<<root>> my key is {KEY}"))
        await engine.until_quiet()
    assert KEY not in model.turns[-1].everything
    assert "KEY=" in model.turns[-1].last
    assert KEY.encode() not in project.session().ledger.read_bytes()


@pytest.mark.parametrize("answer,written", [("yes", True), ("no", False)])
async def test_the_root_writes_outside_the_project_only_if_the_user_says_so(project, model, answer, written):
    async with project.engine(interactive=True) as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", [call("write", path="~/out", content="x"), say("ok")])))
        await engine.handle(Answer((await ear.next(Question)).key, answer))
        await engine.until_quiet()
    assert (project.home / "out").exists() == written
    assert ("refused" in model.turns[-1].last) != written


async def test_typing_steers_and_a_follow_up_waits_for_the_end_of_the_turn(project, model):
    model.part("root", [call("bash", command="while [ ! -e go ]; do sleep 0.01; done"), call("ls"), say("ok")])
    async with project.engine() as engine:
        await engine.handle(Prompt("<<root>>"))
        await asyncio.to_thread(model.wait_for, "root")
        await engine.handle(Prompt("AFTERWARDS", follow_up=True))
        await engine.handle(Prompt("AT ONCE"))
        project.write("go", "")
        await engine.until_quiet()
    told = model.turns[-1].told
    assert "AT ONCE" in told[1]
    assert "AFTERWARDS" in told[3]


@pytest.mark.parametrize("slow", [call("bash", command="sleep 600"), call("subagent", action="wait")])
async def test_escape_ends_the_roots_turn_and_stops_no_child(project, model, slow):
    model.part("stuck", [never()])
    model.part(
        "root", [launch("helper", "<<stuck>>", wait=False), slow + call("write", path="a", content=""), say("ok")]
    )
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt("<<root>>"))
        await ear.next(Activity, lambda doing: doing.text in ("bash sleep 600", "subagent wait"))
        await engine.handle(Interrupt())
        await engine.handle(Prompt("STILL THERE?"))
        turn = await asyncio.to_thread(model.wait_for, "root", 2)
        assert engine.supervisor.tree.find("helper-0").live
    assert turn.last.startswith("The user broke it off. Interrupted")
    assert "Not run" in turn.last
    assert "STILL THERE?" in turn.last
    assert not (project.repo / "a").exists()


async def test_escape_while_the_model_answers_leaves_the_root_idle(project, model):
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [never()])))
        await asyncio.to_thread(model.wait_for, "root")
        await engine.handle(Interrupt())
        await engine.until_quiet()
    assert (len(model.turns), project.nodes()["root"].status) == (1, "settled")


async def test_a_root_that_fails_pauses_the_tree_and_a_message_resumes_it(project, model):
    model.part("kid", lambda turn: verdict() if len(model.of("kid")) > 1 else never())
    broke = say("no credit", status=402).once(model.reached("kid"))
    model.part(
        "root", [launch("helper", "<<kid>>", wait=False), lambda t: say("ok") if "PAID" in t.last else broke, say("ok")]
    )
    async with project.engine() as engine:
        await engine.handle(Prompt("<<root>>"))
        await engine.until_quiet()
        assert [node.status for node in project.nodes().values()] == ["failed", "paused"]
        await engine.handle(Prompt("PAID"))
        await engine.until_quiet()
    assert [node.status for node in project.nodes().values()] == ["settled", "settled"]


async def test_the_scout_guard_speaks_once_and_a_write_resets_it(project):
    project.configure({"scoutGuard": {"threshold": 3}})
    read = call("read", path="notes.txt")
    turn = await project.play([read, read, call("write", path="a", content=""), *[read] * 7, say("ok")])
    assert [step for step, told in enumerate(turn.told) if "vexillatio" in told] == [6]


async def test_half_a_reply_is_never_taken_for_the_answer(project, model):
    model.part("wordy", [say("and then, and", finish="length")])
    model.part("learns", [say("and then, and", finish="length"), verdict()])
    turn = await project.play([launch("helper", "<<wordy>>"), launch("helper", "<<learns>>"), say("ok")])
    assert "failed] 4 replies in a row" in turn.told[1]
    assert "settled: ok" in turn.told[2]


async def test_a_reminder_does_not_undo_escape(project, model):
    project.configure({"scoutGuard": {"threshold": 1}})
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", [call("ls") + call("bash", command="sleep 600"), say("ok")])))
        await ear.next(Activity, lambda doing: doing.text.startswith("bash"))
        await engine.handle(Interrupt())
        await engine.until_quiet()
    assert len(model.turns) == 1


async def test_a_failure_stands_in_the_transcript_for_people_and_never_reaches_the_model(project, model):
    model.part("root", lambda turn: say("ok") if len(model.turns) > 1 else say("bad key", status=401))
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt("<<root>>"))
        shown = (await ear.next(MessageEnd, lambda end: hasattr(end.message, "stop_reason"))).message
        assert shown.stop_reason == "error"
        assert "bad key" in shown.error_message
        await engine.handle(Prompt("/resume"))
        await engine.until_quiet()
    assert model.turns[1].messages == model.turns[0].messages
    assert project.view().cost is None


async def test_after_a_pause_a_call_that_had_not_begun_is_run(project, model):
    gate = threading.Event()
    model.part("kid", [verdict().once(gate)])
    model.part("root", [launch("helper", "<<kid>>") + call("write", path="x", content="written"), say("ok")])
    async with project.engine() as engine:
        await engine.handle(Prompt("<<root>>"))
        await asyncio.to_thread(model.wait_for, "kid")
    gate.set()
    async with project.engine(again=True) as engine:
        await engine.until_quiet()
    assert (project.repo / "x").read_text() == "written"


async def test_after_a_pause_nothing_follows_a_command_that_was_cut_off(project, model):
    model.part("root", [call("bash", command="sleep 600; echo > spec.md") + launch("helper", "build it"), say("ok")])
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt("<<root>>"))
        await ear.next(Activity, lambda activity: "bash" in activity.text)
    async with project.engine(again=True) as engine:
        await engine.until_quiet()
    told = model.turns[-1].last
    assert told.index("outcome unknown") < told.index("Not run")
    assert list(project.nodes()) == ["root"]


async def test_escape_withdraws_a_prompt_that_the_root_has_yet_to_read(project, model):
    model.part("", [say("ok")])
    async with project.engine() as engine:
        await asyncio.gather(engine.handle(Prompt("Delete it all")), engine.handle(Interrupt()))
        await engine.until_quiet()
        assert not model.turns
        await asyncio.gather(*map(engine.handle, (Prompt("Again"), Interrupt(), Prompt("No, THIS"))))
        await engine.until_quiet()
    assert len(model.turns) == 1
    assert "THIS" in model.turns[0].last


async def test_a_write_begins_only_once_the_result_before_it_is_on_disk(project, model):
    on_disk = []

    class Witness(Feature):
        def check_write(self, node, path):
            with reading(self.ledger.path) as reader:
                on_disk.append(reader.messages(node.key)[-1])

    model.part("root", [call("ls") + call("write", path="x", content=""), say("ok")])
    async with project.engine() as engine:
        engine.supervisor.features.append(Witness(engine.supervisor))
        await engine.handle(Prompt("<<root>>"))
        await engine.until_quiet()
    assert [message.tool_name for message in on_disk] == ["ls"]


async def test_a_call_that_has_begun_carries_on_though_its_tool_is_withdrawn(project, model):
    gate = threading.Event()
    model.part("kid", [verdict().once(gate)])
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [launch("helper", "<<kid>>"), say("ok")])))
        await asyncio.to_thread(model.wait_for, "kid")
    gate.set()
    async with project.engine(again=True, tools=["read"]) as engine:
        await engine.until_quiet()
    assert model.of("root", step=1)[0].last.startswith("[root.helper-0 settled: ok]")
