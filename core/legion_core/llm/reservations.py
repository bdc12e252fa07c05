"""Money that is set aside for the calls in flight, so that many at once cannot run far past the cost cap."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from legion_core.llm.request import Listener, Request


class Reservations:
    """A call starts only while those in flight are sure to leave some of the cap, so only the last can pass it.

    One that is alone is priced only when another comes, so a run's first request never waits for the price list.
    """

    def __init__(self, quote: Callable[[Request], Awaitable[float]]) -> None:
        # Dollars below the cap. At 0, `Listener.permitted` must wait or raise.
        self.room: Callable[[], float] = lambda: float("inf")
        self._quote = quote
        self._held: dict[object, float] = {}
        self._unpriced: dict[object, Request] = {}
        self._released = asyncio.Event()

    @asynccontextmanager
    async def holding(self, request: Request, listener: Listener) -> AsyncIterator[None]:
        """The reply must be charged before its caller next awaits anything."""
        key = object()
        if self._held or self._unpriced or self.room() <= 0:
            dollars = await self._quote(request)
            while dollars and await self._in_flight() >= self.room():
                if self._held:
                    await self._released.wait()
                await listener.permitted()
            self._held[key] = dollars
        else:
            self._unpriced[key] = request
        try:
            yield
        finally:
            self._held.pop(key, None)
            self._unpriced.pop(key, None)
            self.reconsider()

    async def _in_flight(self) -> float:
        while self._unpriced:
            key, request = next(iter(self._unpriced.items()))
            dollars = await self._quote(request)
            if self._unpriced.pop(key, None):
                self._held[key] = dollars
        return sum(self._held.values())

    def reconsider(self) -> None:
        """Has the calls that wait look again."""
        self._released.set()
        self._released.clear()
