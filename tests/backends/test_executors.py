"""What holds for executors wherever they run, and then what is particular to forked ones."""

import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest

from legion_core.backends import channel, rpc
from legion_core.backends.inprocess import LocalExecutor
from legion_core.backends.rpc import Forker
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import ToolCall
from legion_core.system.masking import MASK
from tests.system.support import KEY, alive, pid_in, until, use

SLEEP = "echo $$ > pid; exec sleep 600"


@pytest.fixture
async def forker(owner):
    made = Forker(owner)
    yield made
    await made.close()


@pytest.fixture
def deaths():
    return asyncio.Queue()


@pytest.fixture(params=["inprocess", "rpc"])
async def executor(request, workspace, forker, deaths):
    workspace.shell.env["LATIN"] = os.fsdecode(b"caf\xe9")
    return (
        LocalExecutor(workspace) if request.param == "inprocess" else await forker.start(workspace, deaths.put_nowait)
    )


async def test_calls_are_answered(executor, work):
    assert "+a" in (await use(executor, "write", path="f", content="a")).details["diff"]
    await use(executor, "write", path="f", content="a" * 3_000_000)
    assert (work / "f").stat().st_size == 3_000_000
    assert (await use(executor, "bash", command=f"echo {KEY} $LATIN")).content[0].text == f"{MASK} caf\ufffd\n"
    assert (await use(executor, "write", path="f", content="\ud800")).is_error
    assert "not an http" in (await use(executor, "fetch", url="words")).content[0].text
    outside = ToolCall("1", "write", {"path": "../out", "content": ""})
    assert (await executor.run(outside, print)).is_error
    assert not (await executor.run(outside, print, access="outside")).is_error


async def test_output_streams_and_cancelling_ends_only_that_command(executor, work):
    updates = asyncio.Queue()
    running = asyncio.create_task(
        executor.run(ToolCall("1", "bash", {"command": f"echo hi; {SLEEP}"}), updates.put_nowait)
    )
    assert await updates.get() == "hi\n"
    pid = await pid_in(work / "pid")
    assert not (await use(executor, "read", path="pid")).is_error
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled()
    assert not alive(pid)
    assert not (await use(executor, "bash", command="true")).is_error


@pytest.mark.parametrize("force", [False, True])
async def test_closing_interrupts_calls_and_is_no_death(executor, work, owner, deaths, force):
    running = asyncio.create_task(use(executor, "bash", command=SLEEP))
    pid = await pid_in(work / "pid")
    await executor.close(force=force)
    await executor.close()
    assert "outcome unknown" in (await running).content[0].text
    assert deaths.empty()
    assert force or not alive(pid)
    assert await owner.sweep("agent")
    assert not alive(pid)


async def test_a_death_is_reported_and_the_next_child_starts(forker, workspace, work, deaths):
    executor = await forker.start(workspace, deaths.put_nowait)
    running = asyncio.create_task(use(executor, "bash", command=SLEEP))
    await pid_in(work / "pid")
    warm = psutil.Process(executor.pid).ppid()
    os.kill(warm, signal.SIGKILL)
    await until(lambda: not alive(warm))
    assert not (await use(executor, "read", path="pid")).is_error
    os.kill(executor.pid, signal.SIGKILL)
    assert str(executor.pid) in await deaths.get()
    assert (await running).is_error
    assert (await use(executor, "ls")).is_error
    assert not (await use(await forker.start(workspace, print), "ls")).is_error


async def test_a_child_that_does_not_answer_is_killed(forker, workspace, monkeypatch):
    monkeypatch.setattr(rpc, "PATIENCE", 0.1)
    executor = await forker.start(workspace, print)
    os.kill(executor.pid, signal.SIGSTOP)
    await executor.close()
    await until(lambda: not alive(executor.pid))
    assert executor.listening.done()


async def test_children_share_a_keyless_parent_and_take_turns_at_a_file(forker, workspace, work, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    children = await asyncio.gather(*(forker.start(workspace, print) for _ in range(4)))
    (warm,) = {psutil.Process(executor.pid).parent() for executor in children}
    assert KEY not in warm.environ().values()
    (work / "f").write_text("".join(f"<{number}>\n" for number in range(80)))
    await asyncio.gather(*(use(children[n % 4], "edit", path="f", oldText=f"<{n}>", newText="done") for n in range(80)))
    assert (work / "f").read_text() == "done\n" * 80
    await forker.close()
    await until(lambda: not any(alive(process.pid) for process in [warm, *children]))


async def test_a_call_too_large_to_send_is_an_error_and_no_death(forker, workspace, deaths, monkeypatch):
    executor = await forker.start(workspace, deaths.put_nowait)
    monkeypatch.setattr(channel, "LARGEST", 1000)
    assert "TOO_LARGE" in (await use(executor, "write", path="f", content="a" * 1000)).content[0].text
    assert not (await use(executor, "ls")).is_error
    assert deaths.empty()


async def test_a_start_that_fails_says_why(forker, workspace, monkeypatch):
    monkeypatch.setattr(rpc, "own_python", lambda module: (["/bin/sh", "-c", "echo broken install"], {}))
    with pytest.raises(Refusal, match=r"START_FAILED.*broken install"):
        await forker.start(workspace, print)


ENGINE = """
import os, uvloop
from legion_core.backends.inprocess import LocalExecutor
from legion_core.backends.rpc import Forker
from legion_core.protocol.messages import ToolCall
from legion_core.system.owner import Owner
from legion_core.system.process import Shell
from legion_core.workspace.scope import Scope

async def main():
    owner = Owner()
    owner.start_warden()
    workspace = Scope(Shell(".", dict(os.environ), owner.tag("a"), set(), "."), ".")
    forker = Forker(owner)
    for executor in LocalExecutor(workspace), await forker.start(workspace, print):
        call = ToolCall("1", "bash", {"command": "trap '' TERM; set -m; sleep 600 & echo $!"})
        print((await executor.run(call, print)).content[0].text.splitlines()[0], flush=True)
    input()

uvloop.run(main())
"""


async def test_nothing_outlives_a_killed_engine(shell):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ENGINE], cwd=shell.cwd, env=shell.env, **pipes) as engine:
        pids = {int(engine.stdout.readline()) for _ in range(2)}
        pids |= {process.pid for process in psutil.Process(engine.pid).children(recursive=True)}
        assert len(pids) == 5  # two commands, the warden, the warm process and its child
        assert all(map(alive, pids))
        engine.kill()
    await until(lambda: not any(map(alive, pids)))
