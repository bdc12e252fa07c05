"""Tells clients, twice a second, how much of each reply has come."""

import asyncio
import time
from collections.abc import Callable

from legion_core.ledger.ledger import Ledger
from legion_core.protocol.events import Pulse, Spent
from legion_core.system.beat import until_beat

PULSE_SECONDS = 0.5

Estimate = Callable[[float], Spent]  # a stream's reply so far, given the time


class Pulses:
    """One timer for all streams, which runs only while there are any."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._streams: set[Estimate] = set()
        self._ticking = False
        self._last: list[Spent] = []

    def add(self, stream: Estimate) -> None:
        self._streams.add(stream)
        self._tick_later()

    def discard(self, stream: Estimate) -> None:
        self._streams.discard(stream)

    def _tick_later(self) -> None:
        if not self._ticking:
            self._ticking = True
            asyncio.get_running_loop().call_later(until_beat(PULSE_SECONDS), self._tick)

    def _tick(self) -> None:
        now = time.time()
        self._ticking = False
        replies = [reply for stream in self._streams if (reply := stream(now)).output]
        if replies != self._last:
            self._last = replies
            self._ledger.emit(Pulse(replies))
        if self._streams:
            self._tick_later()
