"""Consults and round-tables."""

import asyncio
import re
import threading

import pytest

from legion_core.personas import consult
from legion_core.personas.participants import leaf
from legion_core.personas.roster import BACKENDS, Roster
from legion_core.protocol.commands import Interrupt, Prompt
from legion_core.protocol.messages import ToolResultMessage
from legion_core.protocol.personas import box_of
from tests.support.model import call, never, say

pytestmark = pytest.mark.usefixtures("cards")


def ask(consultant="banker", **more):
    return call("persona_consult", consultant=consultant, question="<<advice>>", **more)


def table(*names):
    return call("persona_roundtable", query="<<panel>>", selections=[{"name": name, "reason": "why"} for name in names])


def who(turn):
    return re.search(r"You are the (chief|lawyer|banker)", turn.system)[1]


async def start(engine, model, *script):
    await engine.handle(Prompt("/generalist " + model.part("root", [*script, say("done")])))


async def results(engine):
    await engine.until_quiet()
    messages = await engine.supervisor.ledger.read(lambda reader: reader.messages(0, 0))
    return [message for message in messages if isinstance(message, ToolResultMessage)]


async def play(project, model, *script):
    async with project.engine() as engine:
        await start(engine, model, *script)
        return await results(engine)


def statuses(project):
    return [node.status for node in project.nodes().values() if node.key]


async def test_a_consult_is_a_reading_leaf_and_its_box_tells_what_it_did(project, model):
    model.part("advice", [call("read", path="notes.txt") + call("read", path="gone"), say("BORROW")])
    (result,) = await play(project, model, ask(summary="SUM", constraints="CON", expectedOutput="OUT"))
    turn, box = model.of("advice")[0], box_of(result.details)
    assert turn.tools == ["read", "grep", "find", "ls"]
    assert "SHARED-BASELINE" in turn.system
    assert all(word in turn.last for word in ("SUM", "CON", "OUT"))
    assert "<<root>>" not in turn.everything
    assert (box.state, box.tools, box.tool_errors, box.sources) == ("done", {"read": 2}, 1, ["notes.txt"])
    assert result.content[0].text == "BORROW"
    assert project.view().nodes[box.node].role == "banker"


@pytest.mark.parametrize("backend", ["native", "legacy"])
async def test_a_fork_has_the_conversation_less_the_calls_in_flight(project, model, backend, request):
    if backend == "legacy":
        request.getfixturevalue("pi")
    project.write(".pi/persona.json", {"backend": backend})

    def script(turn):
        if who(turn) == "chief":
            return [call("ls"), say("ASIDE") + ask(context="fork") + ask("lawyer", context="fork"), say("")][turn.step]
        return say(f"{who(turn)} saw {'notes.txt' in turn.everything} {'persona_consult' in str(turn.messages)}")

    async with project.engine() as engine:
        await engine.handle(Prompt("/chief " + model.part("root", script)))
        answers = {result.content[0].text for result in (await results(engine))[1:]}
    assert answers == {"banker saw True False", "lawyer saw True False"}
    assert {node.spawn_mode for node in project.nodes().values() if node.key} == {BACKENDS[backend]}


async def test_bad_calls_launch_nothing(project, model, cards):
    project.role("pilot", "role: specialist\nskills: flying", cards)
    calls = [ask("chief"), ask("worker"), ask("pilot"), table(), table("chief"), table("banker", "Banker")]
    assert all(result.is_error for result in await play(project, model, *calls, table("banker", "pilot")))
    assert not statuses(project)


async def test_tools_and_backend(project, cards, monkeypatch):
    project.write(cards / "_baseline.md", "---\ntools: fetch\n---\n")
    project.role("lawyer", "role: specialist\ntools: read, edit", cards)
    project.write(".pi/persona.json", {"backend": "legacy"})
    async with project.engine() as engine:
        found = Roster(engine.supervisor.config, str(project.repo))
    banker, lawyer = (leaf(found, found.get(name), "task").role for name in ("banker", "lawyer"))
    assert (banker.tools, banker.read_only) == (("read", "grep", "find", "ls", "fetch"), True)
    assert (lawyer.tools, lawyer.read_only, lawyer.spawn_mode) == (("read", "edit", "fetch"), False, "pi")
    monkeypatch.setenv("PI_PERSONA_BACKEND", "native")
    assert leaf(found, lawyer, "task").role.spawn_mode == "inprocess"


async def test_a_silent_consult_is_cancelled(project, model, monkeypatch):
    monkeypatch.setattr(consult, "QUIET_SECONDS", 0.2)
    model.part("advice", [never()])
    (result,) = await play(project, model, ask())
    assert "no activity" in box_of(result.details).error
    assert statuses(project) == ["retired"]


async def test_a_round_table(project, model):
    project.configure(maxActiveNodes=1)
    model.part("panel", lambda turn: say(f"{who(turn)}-{turn.step}"))
    (result,) = await play(project, model, table("lawyer", "banker"))
    heard = {(who(turn), turn.step): re.findall(r"\w+-\d", turn.last) for turn in model.of("panel")}
    assert heard == {
        ("lawyer", 0): [],
        ("banker", 0): [],
        ("lawyer", 1): ["banker-0"],
        ("banker", 1): ["lawyer-0"],
        ("chief", 0): ["lawyer-1", "banker-1"],
    }
    assert all(turn.everything.startswith("<<panel>>") for turn in model.of("panel"))
    box = box_of(result.details)
    assert (result.content[0].text, box.state, box.round, box.synthesis) == ("chief-0", "done", "synthesis", 3)


@pytest.mark.parametrize("step", [0, 1])
async def test_one_failure_ends_the_round_table(project, model, step):
    fails = {"lawyer": say("broken", status=400), "banker": never()}
    model.part("panel", lambda turn: fails[who(turn)] if turn.step == step else say("view"))
    (result,) = await play(project, model, table("lawyer", "banker"))
    assert result.is_error
    assert "lawyer failed" in result.content[0].text
    assert statuses(project) == ["failed", "retired"]


@pytest.mark.parametrize(("first", "part"), [(ask() + ask("lawyer"), "advice"), (table("lawyer", "banker"), "panel")])
async def test_esc_stops_them(project, model, first, part):
    model.part(part, [never()])
    async with project.engine() as engine:
        await start(engine, model, first)
        await asyncio.to_thread(model.wait_for, part, times=2)
        await engine.handle(Interrupt())
        assert all("goes on" not in result.content[0].text for result in await results(engine))
    assert statuses(project) == ["retired", "retired"]


async def test_esc_stops_one_whose_call_has_yet_to_be_taken_up_again(project, model):
    model.part("advice", [never()])
    async with project.engine() as engine:
        await start(engine, model, ask())
        await asyncio.to_thread(model.wait_for, "advice")
    async with project.engine(again=True) as engine:
        engine.supervisor.interrupt()
        await asyncio.wait_for(engine.until_quiet(), 30)
    assert statuses(project) == ["retired"]


async def test_a_consult_carries_on_after_a_pause(project, model):
    gate = threading.Event()
    model.part("advice", [say("BORROW").once(gate)])
    async with project.engine() as engine:
        await start(engine, model, ask())
        await asyncio.to_thread(model.wait_for, "advice")
    gate.set()
    async with project.engine(again=True) as engine:
        assert [result.content[0].text for result in await results(engine)] == ["BORROW"]
    assert statuses(project) == ["settled"]


def test_a_round_table_carries_on_after_a_crash(project, model):
    gate = threading.Event()
    model.part("panel", [lambda turn: say(f"{who(turn)} speaks"), say("revised").once(gate)])
    cue = model.part("root", [table("lawyer", "banker"), lambda turn: say(turn.last)])
    process = project.start("-p", f"/persona-roundtable {cue}")
    model.wait_for("panel", step=1, times=2)
    process.kill()
    process.communicate()
    gate.set()
    assert "chief speaks" in project.legion("-c", "-p").stdout
    assert len(model.of("panel", step=0)) == 3
    assert statuses(project) == ["settled"] * 3
