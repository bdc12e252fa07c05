"""The engine as the app starts it: in the background, outliving its clients."""

import asyncio
import os
import signal
import threading

import pytest

from legion_core.engine.opening import Opening
from legion_core.protocol.commands import Answer, Attach, Pause, Prompt
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.events import Closed, Snapshot
from legion_core.protocol.options import Options
from legion_core.protocol.records import Question
from tests.support.events import Ear
from tests.support.model import call, launch, never, say, verdict
from tests.support.project import eventually


async def open_app(project, session=None):
    opening = Opening(Options(cwd=str(project.repo), session=session, interactive=True))
    client = await opening.connect()
    ear = Ear(client)
    await client.send(Attach())
    return opening, client, ear


async def test_work_and_questions_outlive_a_hang_up_and_the_engine_exits_when_idle(project, model):
    gate = threading.Event()
    model.part("kid", [verdict().once(gate)])
    model.part("root", [launch("helper", "<<kid>>"), call("write", path="~/out", content="x"), say("ok")])
    opening, client, _ = await open_app(project)
    await client.send(Prompt("<<root>>"))
    client.close()
    await asyncio.to_thread(eventually, opening.folder.detached.exists)
    gate.set()
    await asyncio.to_thread(eventually, lambda: project.view().questions)

    _, client, ear = await open_app(project, opening.folder.id)
    (question,) = [record for record in (await ear.next(Snapshot)).records if isinstance(record, Question)]
    await client.send(Answer(question.key, "yes"))
    client.close()
    await asyncio.to_thread(eventually, lambda: not project.processes())
    assert (project.home / "out").exists()
    assert project.nodes()["root"].status == "settled"
    assert project.view().session.last_seen


async def test_quitting_pauses_and_the_next_app_points_it_out(project, model):
    opening, client, ear = await open_app(project)
    await client.send(Prompt(model.part("root", [never()])))
    await client.send(Pause())
    await ear.next(Closed)
    await asyncio.to_thread(eventually, lambda: not project.processes())

    other, client, _ = await open_app(project)
    assert "Waiting in other sessions: 1 paused session" in other.hint
    client.close()
    await asyncio.to_thread(eventually, lambda: not project.processes())
    assert not other.folder.path.exists()
    assert project.session() == opening.folder


async def test_a_bad_setting_reaches_the_app_and_a_projects_module_is_never_imported(project, monkeypatch):
    project.write("msgspec.py", "raise SystemExit(9)")
    monkeypatch.chdir(project.repo)
    project.configure(maxDepth="deep")
    with pytest.raises(BadSetup, match="maxDepth"):
        await open_app(project)


async def test_two_terminals_that_open_a_session_at_once_share_one_engine(project):
    await project.play([say("ok")])
    options = Options(cwd=str(project.repo), session=project.session().id, interactive=True)
    clients = await asyncio.gather(*[opening.connect() for opening in (Opening(options), Opening(options))])
    ears = [Ear(client) for client in clients]
    for client in clients:
        await client.send(Attach())
    os.kill(project.session().engine_pid, signal.SIGTERM)
    assert [(await ear.next(Closed)).reason for ear in ears] == ["done", "done"]
