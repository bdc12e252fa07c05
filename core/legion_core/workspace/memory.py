"""Shares memory between workspaces' commands. The oldest always runs, so something always ends."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from msgspec import Struct, field

from legion_core.system.memory import available_mb

LOOK_SECONDS = 0.1
YOUNG_SECONDS = 2.0  # a command that has just begun has yet to take its memory, so some is counted as its own
YOUNG_SHARE = 0.25  # of the floor


class _Command(Struct, eq=False):
    suspend: Callable[[bool], None]
    began: float | None = None
    suspended: bool = False
    admitted: asyncio.Event = field(default_factory=asyncio.Event)


class MemoryQueue:
    """Commands wait while memory is below the floor. If those that run take it below, all but one are suspended."""

    def __init__(self, floor_mb: int, available: Callable[[], int] = available_mb) -> None:
        self.floor_mb = floor_mb
        self._available = available
        self._commands: list[_Command] = []  # oldest first
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def turn(self, suspend: Callable[[bool], None]) -> AsyncIterator[None]:
        """`suspend` is told when the command must wait or stop, and when it may go on."""
        command = _Command(suspend)
        self._commands.append(command)
        try:
            self._balance()
            if command.began is None:
                _set(command, suspended=True)
                await command.admitted.wait()
            yield
        finally:
            self._commands.remove(command)
            _set(command, suspended=False)
            self._balance()

    def _balance(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if len(self._commands) < 2 or not self.floor_mb:
            for command in self._commands:
                _run(command)
            return
        self._timer = asyncio.get_running_loop().call_later(LOOK_SECONDS, self._balance)
        oldest, *others = self._commands
        _run(oldest)
        with suppress(OSError):
            self._share(self._available() - self.floor_mb, others)

    def _share(self, spare: float, others: list[_Command]) -> None:
        if spare < 0:
            for command in others:
                _set(command, suspended=True)
            return
        reserve = self.floor_mb * YOUNG_SHARE
        recently = time.monotonic() - YOUNG_SECONDS
        spare -= reserve * sum(not one.suspended and (one.began or 0) > recently for one in self._commands)
        for command in others:
            if spare >= reserve and (command.suspended or command.began is None):
                _run(command)
                spare -= reserve


def _run(command: _Command) -> None:
    if command.suspended or command.began is None:
        command.began = time.monotonic()
        _set(command, suspended=False)
        command.admitted.set()


def _set(command: _Command, *, suspended: bool) -> None:
    if command.suspended != suspended:
        command.suspended = suspended
        command.suspend(suspended)
