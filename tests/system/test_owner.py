import asyncio
import os
import socket
import subprocess
import sys

import psutil
import pytest
from msgspec.structs import replace

from legion_core.system import census
from legion_core.system.census import Process
from legion_core.system.owner import Owner, family, peer_pid, started_by_agent, tagged
from legion_core.system.process import run_shell
from tests.system.support import alive, pid_in, until

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


async def linger(shell, how=""):
    return int((await run_shell(f"{how} sleep 600 & echo $!", shell, 20)).output)


@pytest.mark.parametrize(
    "how", ["", *(pytest.param(how, marks=linux) for how in ("setsid", "env -i", "env -i setsid"))]
)
async def test_a_sweep_ends_one_agents_processes_however_they_detach(owner, shell, how):
    mine = await linger(shell, how)
    await until(lambda: psutil.Process(mine).name() == "sleep")
    others = [await linger(replace(shell, tag=owner.tag(name))) for name in ("agent2", "agent two")]
    assert started_by_agent(mine, owner.token)
    assert started_by_agent(mine)
    assert not started_by_agent(mine, "another")
    assert await Owner().sweep()
    assert alive(mine)
    assert await owner.sweep("agent")
    assert not alive(mine)
    assert all(map(alive, others))
    assert await owner.sweep()
    assert not any(map(alive, others))


@pytest.mark.parametrize("force", [False, True])
async def test_term_comes_before_kill_unless_forced(owner, shell, work, force):
    await run_shell(
        """bash -c 'trap "echo >> termed" TERM; echo $$ > pid; while :; do sleep 9 & wait; done' &""", shell, 20
    )
    pid = await pid_in(work / "pid")
    assert await owner.sweep("agent", force=force)
    assert not alive(pid)
    assert (work / "termed").exists() != force


async def test_an_outer_legion_sweeps_what_an_inner_one_started(owner, shell):
    pid = await linger(replace(shell, env=tagged(shell.env, shell.tag), tag=Owner().tag("inner")))
    await until(lambda: psutil.Process(pid).name() == "sleep")
    assert await owner.sweep("agent")
    assert not alive(pid)


async def test_a_tag_in_the_environment_is_enough_and_spares_the_engines_session(owner, shell):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=tagged(shell.env, shell.tag)) as child:
            await until(lambda: census.from_psutil(child.pid).tags == [shell.tag])
            assert await owner.sweep()
            assert not alive(child.pid)
        assert alive(bystander.pid)
        assert census.from_psutil(child.pid) is None


async def test_concurrent_sweeps_share_a_scan(owner, monkeypatch):
    scans, everyone = [], census.everyone
    monkeypatch.setattr(census, "everyone", lambda since: scans.append(since) or everyone(since))
    assert all(await asyncio.gather(*(owner.sweep(f"agent{number}") for number in range(30))))
    assert len(scans) == 1


async def test_a_reused_pid_is_not_signalled(shell):
    process = census.look_up(await linger(shell))
    earlier = replace(process, started=process.started - 1)
    census.send_signal(earlier, 9)
    assert not census.is_running(earlier)
    assert census.is_running(process)


def test_a_family_is_descendants_and_session_mates_but_never_the_users_processes():
    rows = {  # pid: started, parent, session
        -10: (5, 1, -10),  # tagged, and leads its session
        -11: (5, 1, -10),  # an orphan in that session
        -12: (5, -11, -12),  # its child, which left
        -20: (5, 1, -99),  # tagged, in the engine's session
        -21: (5, 1, -99),
        -30: (5, 1, -31),  # tagged, in a session that somebody else leads
        -31: (5, 1, -31),
        -40: (1, -10, -10),  # older than the engine
    }
    processes = [Process(pid, *row) for pid, row in rows.items()]
    found = family(processes, lambda process: process.pid in (-10, -20, -30), since=2, spared_session=-99)
    assert {process.pid for process in found} == {-10, -11, -12, -20, -30}


async def test_the_warden_is_started_once_and_dismissed(owner):
    before = set(psutil.Process().children())
    owner.start_warden()
    owner.start_warden()
    (warden,) = set(psutil.Process().children()) - before
    assert os.getsid(warden.pid) == warden.pid
    await owner.close()
    assert not warden.is_running()


def test_the_peer_of_a_socket_is_known():
    one, other = socket.socketpair()
    with one, other:
        assert peer_pid(one) == os.getpid()
    assert peer_pid(one) is None
