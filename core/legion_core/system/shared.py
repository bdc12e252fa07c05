"""Work that outlasts a caller: done once for many who want it, or finished before a cancellation goes on."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


class Shared:
    """Each caller waits for a run that begins after it asked, so none is given a stale result. Runs never overlap."""

    def __init__(self, work: Callable[[], Awaitable[None]]) -> None:
        self._work = work
        self._turn = asyncio.Lock()
        self._next: asyncio.Task[None] | None = None
        self._runs: set[asyncio.Task[None]] = set()

    def __call__(self) -> Awaitable[None]:
        """The run goes on even if those who wait for it are cancelled."""
        if self._next is None or self._next.done():
            self._next = asyncio.create_task(self._run())
            self._runs.add(self._next)
            self._next.add_done_callback(self._ended)
        return asyncio.shield(self._next)

    async def _run(self) -> None:
        async with self._turn:
            self._next = None
            await self._work()

    def _ended(self, run: asyncio.Task[None]) -> None:
        self._runs.remove(run)
        if not run.cancelled():
            run.exception()  # it is for those who still wait, and not for the log

    async def finish(self) -> None:
        await asyncio.gather(*self._runs, return_exceptions=True)

    async def cancel(self) -> None:
        for run in self._runs:
            run.cancel()
        await self.finish()


async def to_the_end(work: Awaitable[T]) -> T:
    """For what would be left half-way if it were cut off."""
    running = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.wait([running])
        raise
