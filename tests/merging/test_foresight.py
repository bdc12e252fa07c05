import asyncio

from legion_core.merging import foresight
from legion_core.protocol.commands import RejectMr
from legion_core.protocol.records import ForeseenConflict
from tests.support.project import eventually


async def until(condition):
    await asyncio.to_thread(eventually, condition)


async def test_those_who_will_conflict_are_told_once_and_it_shows_while_it_holds(crew, project, monkeypatch):
    monkeypatch.setattr(foresight, "PAUSE", 0)
    monkeypatch.setattr(foresight, "REST", 0)
    project.commit({"long": "".join(f"{n}\n" for n in range(20))})
    await crew.work("done", "notes.txt=done")
    x = await crew.puppet("worker", "x")
    y = await crew.puppet("worker", "y")
    await y.run("sed -i 1d long")
    await x.run("sed -i '$d' long; echo x > notes.txt")
    await until(lambda: crew.node("x").conflicts)
    assert crew.node("x").conflicts == (ForeseenConflict("root.done", ("notes.txt",)),)
    assert crew.node("done").conflicts == (ForeseenConflict("root.x", ("notes.txt",)),)
    assert "conflict with the unmerged work of root.done, in notes.txt" in await x.run("true")
    assert "conflict" not in await x.write("notes.txt", "one\n")
    await until(lambda: not crew.node("done").conflicts)

    await x.write("notes.txt", "x\n")
    await until(lambda: crew.node("done").conflicts)
    assert "conflict" not in await x.run("true")
    await crew.engine.handle(RejectMr("done"))
    await until(lambda: not crew.node("x").conflicts)
    assert "conflict" not in await y.run("true")
