import asyncio
import os
import time

import psutil
import pytest

from legion_core.protocol.errors import Refusal
from legion_core.system import process, spawn
from legion_core.system.masking import MASK
from legion_core.system.process import Completed, Finished, command_env, run_program, run_shell
from tests.system.support import KEY, alive, pid_in, until


def test_keys_leave_the_environment_by_name_and_by_value(monkeypatch):
    given = {"NAMED": "x", "COPY": f"Bearer {KEY}", "PASSED": KEY, "PLAIN": "none", "GIT_DIR": "/x", "PAGER": "less"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    env = command_env(["NAMED", "PASSED"], [KEY, "", "none"], ["PASSED"])
    assert {name: env[name] for name in given if name in env} == {"PASSED": KEY, "PLAIN": "none", "PAGER": "cat"}


async def test_a_relative_folder_on_the_path_leads_to_no_program_of_an_agents(tmp_path):
    (tmp_path / "echo").write_text("#!/bin/sh\necho planted\n")
    (tmp_path / "echo").chmod(0o755)
    done = await run_program(["echo", "real"], cwd=tmp_path, env={"PATH": f".::{os.defpath}"})
    assert done.stdout == b"real\n"


@pytest.mark.parametrize("pidfd", [True, False])
async def test_a_shell_gives_both_streams_in_order_and_has_no_input(shell, pidfd, monkeypatch):
    if not pidfd:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    finished = await run_shell("echo a; echo b >&2; cat; pwd; exit 3", shell, 20)
    assert finished == Finished(3, f"a\nb\n{shell.cwd}\n", size=len(f"a\nb\n{shell.cwd}\n".encode()))


async def test_a_fatal_signal_reads_as_in_a_shell(shell):
    assert (await run_shell("kill -9 $$", shell, 20)).code == 137


async def test_a_background_process_neither_holds_the_call_nor_dies_of_writing(shell, work):
    os.mkfifo(work / "go")
    finished = await run_shell("(cat go; seq 100000 && echo 1 > wrote) & echo started", shell, 20)
    assert finished.background
    assert finished == Finished(0, "started\n", size=8, background=finished.background)
    (work / "go").write_text("")
    assert await pid_in(work / "wrote") == 1


async def test_a_timeout_ends_the_group_even_if_it_ignores_term(shell, monkeypatch):
    monkeypatch.setattr(spawn, "GRACE", 0.2)
    finished = await run_shell("trap '' TERM; sleep 600 & echo $!; wait", shell, 0.7)
    assert finished.timed_out
    assert finished.code == 124
    await until(lambda: not alive(int(finished.output)))


async def test_cancelling_gives_a_command_time_to_clean_up(shell, work):
    command = "trap 'echo done > cleaned; exit' TERM; echo $$ > pid; while :; do sleep 0.01; done"
    running = asyncio.create_task(run_shell(command, shell, 600))
    pid = await pid_in(work / "pid")
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled()
    assert not alive(pid)
    assert (work / "cleaned").exists()


async def test_cancelling_ends_a_part_that_made_a_process_group_of_its_own(shell, work):
    """As `timeout 600 pytest | tail` does."""
    running = asyncio.create_task(run_shell("set -m; sleep 600 & echo $! > pid; wait", shell, 600))
    pid = await pid_in(work / "pid")
    running.cancel()
    await asyncio.wait([running])
    assert not alive(pid)


async def test_updates_are_the_masked_tail(shell):
    updates = asyncio.Queue()
    running = asyncio.create_task(
        run_shell(f"seq 9999; printf '{KEY} {KEY[:12]}'; exec sleep 600", shell, 600, updates.put_nowait)
    )
    while MASK not in (tail := await updates.get()):
        pass
    running.cancel()
    await asyncio.wait([running])
    assert tail.endswith(f"9999\n{MASK} ")
    assert len(tail) <= 4000


async def test_what_cannot_start_says_why_and_leaks_nothing(shell, work):
    await run_shell("true", shell, 20)
    before = psutil.Process().num_fds()
    for command, why in [("a\0b", "NUL"), ("#" * 3_000_000, "too long")]:
        with pytest.raises(Refusal, match=why):
            await run_shell(command, shell, 20)
    work.rmdir()
    with pytest.raises(Refusal, match="no longer exists"):
        await run_shell("true", shell, 20)
    with pytest.raises(FileNotFoundError):
        await run_program(["/no/such/program"], cwd=None, env={}, input=b"x")
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize("data", [b"", b"\0\xff" * 1_000_000], ids=["empty", "large"])
async def test_a_program_gets_its_input_while_its_output_is_read(shell, data):
    done = await run_program(["sh", "-c", "cat; echo e >&2; exit 2"], cwd=shell.cwd, env=shell.env, input=data)
    assert done == Completed(2, data, b"e\n")


async def test_a_program_may_ignore_its_input(shell):
    assert (await run_program(["true"], cwd=shell.cwd, env=shell.env, input=b"x" * 1_000_000)).code == 0


async def test_a_slow_program_is_ended(shell):
    with pytest.raises(TimeoutError):
        await run_program(["sleep", "600"], cwd=shell.cwd, env=shell.env, timeout=0.05)


async def start(command, shell, seconds):
    """Returns once the clock runs, with the task that waits and the child that it waits for."""
    waiting = asyncio.create_task(run_shell(command, shell, seconds))
    await asyncio.sleep(0)
    (child,) = process.running
    return waiting, child


async def test_a_held_clock_does_not_run_and_then_goes_on_from_where_it_was(shell):
    waiting, child = await start("sleep 600", shell, 0.2)
    child.hold_clock(True)
    child.hold_clock(True)
    await asyncio.wait([waiting], timeout=0.4)
    assert not waiting.done()
    released = time.monotonic()
    child.hold_clock(False)
    assert (await waiting).timed_out
    assert time.monotonic() - released > 0.1


async def test_suspending_stops_every_group_of_a_command_until_it_may_go_on(shell, work):
    os.mkfifo(work / "go")
    waiting, child = await start("set -m; cat go & echo $! > pid; set +m; wait", shell, 600)
    parts = [psutil.Process(child.pid), psutil.Process(await pid_in(work / "pid"))]
    child.suspend(True)
    await until(lambda: all(part.status() == psutil.STATUS_STOPPED for part in parts))
    child.suspend(False)
    await until(lambda: all(part.status() != psutil.STATUS_STOPPED for part in parts))
    await asyncio.to_thread((work / "go").write_text, "went on")
    assert (await waiting).output.startswith("went on")


async def test_a_suspended_command_that_is_cancelled_still_cleans_up(shell, work):
    command = "trap 'echo done > cleaned; exit' TERM; echo $$ > pid; while :; do sleep 0.01; done"
    waiting, child = await start(command, shell, 600)
    await pid_in(work / "pid")
    child.hold_clock(True)
    child.suspend(True)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert (work / "cleaned").exists()
    child.hold_clock(False)  # too late, and no fault
