"""Every command and tool, small and large, with the longest that the engine's loop was kept from its other work.

python -m tests.bench.scale [repository ledger sessions context resume burst]
"""

import asyncio
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from unittest import mock

from legion_core.engine.client import Client
from legion_core.protocol.commands import Attach, Prompt, Watch
from legion_core.protocol.events import Spent
from tests.support.model import ScriptedModel, call, launch, never, say, verdict
from tests.support.project import Project


@contextmanager
def scratch():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(ScriptedModel()) as model,
        closing(Project(Path(folder).resolve(), model)) as project,
        mock.patch.dict(os.environ, project.env, clear=True),
    ):
        yield project, model


def report(what, seconds, stall=None):
    print(
        f"  {what:<44}{seconds * 1000:>8.0f} ms" + (f"   loop held {stall * 1000:.0f} ms" if stall else ""), flush=True
    )


def command(project, *words, runs=3):
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        project.legion(*words)
        times.append(time.perf_counter() - began)
    report(f"legion {' '.join(words)}"[:43], statistics.median(times))


@asynccontextmanager
async def watching_loop():
    """Gives each hold of the loop. Its own thread time is what counts: the scripted model shares this process."""
    holds = []

    async def watch():
        while True:
            before = time.thread_time()
            await asyncio.sleep(0.002)
            holds.append(time.thread_time() - before)

    watching = asyncio.create_task(watch())
    await asyncio.sleep(0)
    yield holds
    await asyncio.sleep(0.003)  # for the last one
    watching.cancel()


@asynccontextmanager
async def timed(what):
    async with watching_loop() as holds:
        began = time.perf_counter()
        yield
        took = time.perf_counter() - began
    report(what, took, max(holds))


async def use(engine, model, what, answer):
    model.part("root", lambda turn: answer if turn.last.endswith("<<root>>\n") else say("ok"))
    async with timed(what):
        await engine.handle(Prompt("<<root>>"))
        await engine.until_quiet()


async def repository(files):
    """With a diff of `files` * 0.4 lines."""
    with scratch() as (project, model):
        for number in range(files):
            project.write(f"src/p{number // 100}/m{number}.py", f"def f{number}():\n    return {number}\n")
        project.write("long.txt", "".join(f"line {n}\n" for n in range(files * 4)))
        project.git("add", "-A")
        project.git("-c", "gc.auto=0", "commit", "-qm", "Many files")
        model.part("writer", [call("bash", command=f"seq {files * 2 // 5} > big.txt"), verdict()])
        edit = call("edit", path="long.txt", edits=[{"oldText": "line 77\n", "newText": "changed\n"}])
        async with project.engine() as engine:
            await use(engine, model, "a turn with no tool", say("ok"))
            await use(engine, model, "read", call("read", path="long.txt", offset=files * 3))
            await use(engine, model, "edit", edit)
            await use(engine, model, "write", call("write", path="out.txt", content="line\n" * files))
            await use(engine, model, "grep", call("grep", pattern=r"f77\("))
            await use(engine, model, "find", call("find", pattern="**/m77.py"))
            await use(engine, model, "ls", call("ls", path="src"))
            await use(engine, model, "bash", call("bash", command=f"seq {files * 200}"))
            await use(
                engine, model, "worktree, checkpoint, verify, MR", launch("worker", "<<writer>>", verify=["true"])
            )
            await use(engine, model, "legion_mr show", call("legion_mr", action="show"))
        for words in (["diff", "worker-0"], ["mr", "show"], ["mr", "list"]):
            command(project, *words)
        command(project, "mr", "merge", runs=1)


async def longest_commit(ledger, until):
    longest = 0
    while not until():
        began = time.monotonic()
        ledger.log(Spent(0, time.time(), time.time(), 1))
        await ledger.flush()
        longest = max(longest, time.monotonic() - began)
    return longest


async def ledger(messages):
    """Held by one ended child; the root has a short conversation."""
    with scratch() as (project, model):
        model.part("kid", [verdict()])
        await project.play([launch("helper", "<<kid>>"), say("ok")])
        with closing(sqlite3.connect(project.session().ledger)) as db, db:
            numbers = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
            copies = "FROM n, (SELECT * FROM {} LIMIT 1)"
            db.execute(f"{numbers} INSERT INTO messages SELECT 1, i, at, data {copies.format('messages')}", [messages])
            db.execute(
                f"{numbers} INSERT INTO spent SELECT i % 30, began + i, at + i, 9 {copies.format('spent')}",
                [messages // 2],
            )
            db.execute(f"{numbers} INSERT INTO history SELECT at, data {copies.format('history')}", [messages // 50])
        for words in (["status"], ["log"], ["sessions"], ["stop"], ["gc"], ["doctor"], ["-c", "-p", "more"]):
            command(project, *words)
        async with project.engine(again=True) as engine:
            client = await Client.connect(engine.supervisor.folder)
            commits = asyncio.create_task(longest_commit(engine.supervisor.ledger, until=lambda: attached))
            attached = False
            async with timed("attach (the client shares the loop here)"):
                await client.send(Attach())
            attached = True
            print(f"  the longest that a commit took meanwhile: {await commits * 1000:.0f} ms")
            async with timed("open that child's overlay"):
                await client.send(Watch([1]))
            client.close()


async def sessions(count):
    with scratch() as (project, _):
        await project.play([say("ok")])
        folder = project.session().path
        for number in range(count - 1):
            shutil.copytree(folder, folder.with_name(f"270101-{number:06x}"))
        for words in (["--version"], ["status"], ["sessions"], ["gc"], ["agents"], ["models"], ["-p", "<<root>>"]):
            command(project, *words)


async def context(tokens):
    """The engine's CPU for one turn, in a conversation of many small messages."""
    with scratch() as (project, model):
        project.models([{"id": "main", "contextWindow": 2_000_000}])
        project.configure({"scoutGuard": {"enabled": False}})
        project.write("page.txt", "four words a line\n" * 40)
        reads = sum([call("read", path="page.txt")] * 49, call("ls"))
        async with project.engine() as engine:
            await engine.handle(Prompt(model.part("root", [*[reads] * (tokens // 10_000), say("ok")])))
            await engine.until_quiet()
            began = time.thread_time()
            for _ in range(10):
                await engine.handle(Prompt("again"))
                await engine.until_quiet()
            cpu = (time.thread_time() - began) / 10
            async with timed("one turn"):
                await engine.handle(Prompt("again"))
                await engine.until_quiet()
            size = len(str(model.turns[-1].messages)) // 1000
            report(f"a turn's CPU ({size} kB, {len(model.turns[-1].messages)} messages)", cpu)


async def resume(nodes):
    with scratch() as (project, model):
        project.configure(maxActiveNodes=nodes, maxChildrenPerNode=nodes)
        model.part("kid", [call("read", path="notes.txt"), never()])
        tasks = [{"agent": "helper", "task": "<<kid>>"}] * nodes
        for words in (["-p", model.part("root", [call("subagent", tasks=tasks), say("ok")])], ["-c", "-p"]):
            model.forget()
            began, process = time.perf_counter(), project.start(*words, stderr=subprocess.DEVNULL)
            model.wait_for("kid", step=1, times=nodes)
            report(f"legion {words[0]}, until all have asked the model", time.perf_counter() - began)
            process.kill()
            process.communicate()


async def burst(nodes):
    """All launched in one call and allowed to run at once, in a real engine, which a client pings meanwhile."""
    with scratch() as (project, model):
        project.configure(maxActiveNodes=nodes, maxChildrenPerNode=nodes)
        model.part("kid", [call("read", path="notes.txt"), verdict()])
        asking, tasks = threading.Event(), [{"agent": "helper", "task": "<<kid>>"}] * nodes
        model.part("root", [call("subagent", tasks=tasks, **{"async": False}).once(asking), never()])
        process = project.start("-p", "<<root>>", stderr=subprocess.DEVNULL)
        model.wait_for("root")
        command = [sys.executable, "-c", PINGER, project.session().path]
        pinger = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        pinger.stdout.readline()
        began = time.perf_counter()
        asking.set()
        model.wait_for("root", step=1)
        took = time.perf_counter() - began
        process.kill()
        report("launch, two turns each, and the results", took, max(map(float, pinger.stdout)))


PINGER = """
import os, socket, sys, time
os.chdir(sys.argv[1])
link = socket.socket(socket.AF_UNIX)
link.connect("engine.sock")
try:
    while True:
        began = time.perf_counter()
        link.send(b'{"id": 1, "command": {"type": "Watch", "nodes": []}}\\n')
        assert link.recv(100)
        print(time.perf_counter() - began, flush=True)
        time.sleep(0.005)
except (OSError, AssertionError):
    pass
"""

SIZES = {
    repository: ("files", 500, 50_000),
    ledger: ("messages", 1000, 1_000_000),
    sessions: ("past runs", 5, 500),
    context: ("tokens", 10_000, 200_000, 1_000_000),
    resume: ("nodes", 30, 300),
    burst: ("nodes", 30, 300, 1000),
}

if __name__ == "__main__":
    for measure, (unit, *sizes) in SIZES.items():
        for size in sizes if measure.__name__ in (sys.argv[1:] or [measure.__name__]) else ():
            print(f"{measure.__name__}: {size:,} {unit}")
            asyncio.run(measure(size))
