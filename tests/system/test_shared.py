import asyncio

import pytest

from legion_core.system.shared import Shared


class Work:
    def __init__(self):
        self.begun = asyncio.Queue()
        self.ended = 0

    async def __call__(self):
        go_on = asyncio.get_running_loop().create_future()
        self.begun.put_nowait(go_on)
        await go_on
        self.ended += 1


async def test_those_who_ask_during_a_run_share_the_next():
    work = Work()
    shared = Shared(work)
    early = asyncio.gather(shared(), shared())
    first = await work.begun.get()
    late = asyncio.gather(shared(), shared())
    first.set_result(None)
    await early
    second = await work.begun.get()
    assert not late.done()
    second.set_result(None)
    await late
    assert work.ended == 2


async def test_a_run_outlives_a_cancelled_caller_and_its_failure_reaches_only_its_own():
    work = Work()
    shared = Shared(work)
    leaving = shared()
    staying = shared()
    running = await work.begun.get()
    leaving.cancel()
    later = shared()
    running.set_exception(OSError("full"))
    with pytest.raises(OSError, match="full"):
        await staying
    (await work.begun.get()).set_result(None)
    await later
    assert work.ended == 1
