"""Commands share memory."""

import asyncio

from legion_core.workspace.memory import MemoryQueue
from tests.support.project import running
from tests.system.support import until
from tests.workspace.shop import sh


class Build:
    def __init__(self, queue):
        self.running = self.suspended = False
        self.end = asyncio.Event()
        self.task = asyncio.create_task(self._run(queue))

    async def _run(self, queue):
        async with queue.turn(lambda suspended: setattr(self, "suspended", suspended)):
            self.running = True
            await self.end.wait()


async def test_thirty_at_once_start_only_as_far_as_memory_is_likely_to_last():
    queue = MemoryQueue(1000, lambda: 2000)
    builds = [Build(queue) for _ in range(30)]
    await until(lambda: builds[-1].suspended)
    assert [build.running for build in builds] == [True] * 4 + [False] * 26
    for build in builds:
        build.end.set()
    await asyncio.gather(*(build.task for build in builds))
    assert not any(build.suspended for build in builds)


async def test_below_the_floor_only_the_oldest_runs_and_each_ends_in_turn():
    free = [10_000]
    queue = MemoryQueue(1000, lambda: free[0])
    builds = [Build(queue) for _ in range(3)]
    await until(lambda: builds[-1].running)
    free[0] = 10
    await until(lambda: builds[-1].suspended)
    assert [build.suspended for build in builds] == [False, True, True]
    builds[0].task.cancel()
    await until(lambda: not builds[1].suspended)
    assert builds[2].suspended
    free[0] = 10_000
    await until(lambda: not builds[2].suspended)
    for build in builds:
        build.end.set()


async def test_a_suspended_command_is_stopped_and_does_not_time_out(mounted):
    free = [10_000]
    async with mounted.open():
        memory = mounted.supervisor.workspaces.machine.memory
        memory.floor_mb, memory._available = 1000, lambda: free[0]
        worker = await mounted.puppet("worker", "w")
        oldest = Build(memory)
        command = asyncio.create_task(
            sh(worker, "touch began; until test -e go; do sleep 0.01; done; echo built", timeout=1)
        )
        folder = mounted.pipeline.jobs.folder / mounted.job("w").name
        await until((folder / "began").exists)
        free[0] = 10
        context = mounted.supervisor.runs[mounted.node("w").key].context
        await until(lambda: context.doing == "waiting for free memory")
        assert not (await asyncio.wait([command], timeout=0.2))[0]
        (folder / "go").touch()
        assert not (await asyncio.wait([command], timeout=1))[0]
        oldest.end.set()
        assert await command == "built\n"


async def test_what_another_workspace_left_running_is_held_too(either):
    free = [10_000]
    async with either.open():
        memory = either.supervisor.workspaces.machine.memory
        memory.floor_mb = 1000
        memory._available = lambda: free[0]
        worker = await either.puppet("worker", "w")
        await sh(worker, "setsid sleep 98 &")
        (left,) = await until(lambda: running(["sleep", "98"], either.project.processes()))
        oldest = Build(memory)
        free[0] = 10
        await until(lambda: left.status() == "stopped")
        oldest.end.set()
        await until(lambda: left.status() != "stopped")
