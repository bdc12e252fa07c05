import asyncio
import json
import socket
import stat
import sys
import threading

import pytest

from legion_core.engine.client import Client
from legion_core.protocol.commands import Attach, Prompt, Stop, Watch
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Closed, Delta, MessageEnd, MessageStart, Notice, Snapshot, Transcript
from legion_core.protocol.fold import View
from legion_core.protocol.messages import Text, UserMessage, text_of
from legion_core.protocol.records import ROOT
from legion_core.system.sockets import at_path
from tests.support.events import Ear
from tests.support.model import call, launch, say, verdict


async def attach(engine, *watched):
    client = await Client.connect(engine.supervisor.folder)
    ear = Ear(client)
    await client.send(Attach())
    await client.send(Watch(list(watched)))
    return client, ear


def folded(events):
    view = View()
    for event in events:
        view.apply(event)
    return view


async def test_clients_that_came_early_and_late_see_the_same(project, model):
    gate = threading.Event()
    model.part("kid", [say("Looking. ") + call("ls"), verdict().once(gate)])
    async with project.engine() as engine:
        client, early = await attach(engine, ROOT)
        await client.send(Prompt(model.part("root", [launch("helper", "<<kid>>"), say("All done")])))
        await asyncio.to_thread(model.wait_for, "kid", 1)
        _, late = await attach(engine, ROOT, 1)
        gate.set()
        await engine.until_quiet()
    await asyncio.gather(early.listening, late.listening)
    first, second = folded(early.heard), folded(late.heard)
    assert (first.nodes, first.history, first.spent) == (second.nodes, second.history, second.spent)
    assert first.conversations[ROOT].messages == second.conversations[ROOT].messages
    assert text_of(first.conversations[ROOT].messages[-1]) == "All done"
    assert len(second.conversations[1].messages) == 4
    assert not any(isinstance(event, MessageEnd) and event.node == 1 for event in early.heard)
    assert isinstance(early.heard[-1], Closed)
    with pytest.raises(Refusal, match="ENGINE_GONE"):
        await client.send(Stop())


async def test_a_late_watcher_is_given_the_reply_so_far(project, model):
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [say("x").once(threading.Event())])))
        await asyncio.to_thread(model.wait_for, "root")
        for word in ("half ", "a reply"):
            engine.supervisor.runs[ROOT].context.listener.streamed(Delta("text_delta", 0, word))
        _, ear = await attach(engine, ROOT)
        assert (await ear.next(MessageStart)).so_far == (Delta("text_delta", 0, "half a reply"),)


async def test_a_client_that_stops_reading_slows_nobody_and_gets_a_fresh_snapshot(project, monkeypatch):
    monkeypatch.setattr("legion_core.engine.server.LAG_BYTES", 100_000)
    async with project.engine() as engine:
        client, ear = await attach(engine, ROOT)
        await ear.next(Transcript)
        client._writer.transport.pause_reading()
        for _ in range(500):
            engine.supervisor.ledger.emit(Notice("x" * 50_000))
            await engine.supervisor.ledger.flush()
        (served,) = engine.server.clients
        assert served.writer.transport.get_write_buffer_size() < 300_000
        client._writer.transport.resume_reading()
        await ear.next(Snapshot)
        await ear.next(Transcript)
        assert sum(isinstance(event, Notice) for event in ear.heard) < 100


@pytest.mark.parametrize(
    "rubbish",
    [b"\xff\x00\n", b"[]\n", b'{"id": 1, "command": {"type": "Explode"}}\n', b"[" * 10**6 + b"\n", b"x" * 3 * 2**20],
    ids=["bytes", "list", "unknown", "deep", "endless"],
)
async def test_rubbish_is_refused_and_the_engine_goes_on(project, rubbish, monkeypatch):
    monkeypatch.setattr("legion_core.engine.server.LONGEST_ASK", 2**21)
    async with project.engine() as engine:
        sock = at_path(engine.supervisor.folder.socket, socket.socket.connect)
        reader, writer = await asyncio.open_unix_connection(sock=sock)
        writer.write(rubbish)
        assert json.loads(await reader.readline())["refusal"][0] == "INVALID_PARAMS"
        writer.close()
        client, _ = await attach(engine)
        assert await client.send(Stop()) == "Nothing is running."


async def test_a_session_is_private_however_long_its_path(project, monkeypatch):
    monkeypatch.setenv("LEGION_HOME", str(project.folder / ("deep" * 50)))
    async with project.engine() as engine:
        await attach(engine)
        assert stat.S_IMODE(engine.supervisor.folder.path.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    "order", ["stop all", "mr merge", "--merge -p hi", "--approve -p hi", "--max-cost 99 -p hi", "-p /trust", "-c -p"]
)
async def test_an_agents_shell_cannot_give_the_users_orders(project, order):
    project.configure(sandbox="off")  # which would hide the session
    legion = f"env -i HOME=$HOME {sys.executable} -m legion_tui.cli"
    turn = await project.play([call("bash", command=f"{legion} status; {legion} {order}"), say("ok")])
    assert "1 running" in turn.last
    assert "started by an agent" in turn.last


async def test_a_heavy_transcript_is_sent_from_its_end(project, model, monkeypatch):
    monkeypatch.setattr("legion_core.ledger.reader.TRANSCRIPT_BYTES", 25_000)
    async with project.engine() as engine:
        for letter in "abcde":
            await engine.handle(Prompt(letter * 10_000 + model.part("root", lambda turn: say("ok"))))
            await engine.until_quiet()
        _, ear = await attach(engine, ROOT)
    await ear.listening
    seen = folded(ear.heard).conversations[ROOT]
    assert [text_of(message)[0] for message in seen.messages if isinstance(message, UserMessage)] == ["c", "d", "e"]
    assert (seen.skipped, len(seen.messages)) == (4, 6)


async def test_a_client_that_attaches_while_the_disk_is_full_is_told_so(project, monkeypatch):
    monkeypatch.setattr("legion_core.ledger.ledger.RETRY_SECONDS", 0.01)
    async with project.engine() as engine:
        ledger, inside = engine.supervisor.ledger, Ear(engine)
        await ledger.flush()
        await ledger._db.execute("PRAGMA max_page_count = 1")
        ledger.append(ROOT, UserMessage([Text("x" * 100_000)]))
        await inside.next(Notice)
        _, ear = await attach(engine, ROOT)
        assert "disk is full" in (await ear.next(Notice)).text
        await ledger._db.execute("PRAGMA max_page_count = 100000")
        await ear.next(MessageEnd)
    assert len(folded(ear.heard).conversations[ROOT].messages) == 1
