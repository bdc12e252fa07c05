"""Chores that recur do so on the clock's own beat, so that they share a wake-up, which costs more than most of them."""

import time

_EARLY = 0.005  # by which a timer may fire before its beat


def until_beat(seconds: float) -> float:
    """How long it is until the clock next shows a multiple of `seconds`."""
    return seconds - (time.monotonic() + _EARLY) % seconds + _EARLY
