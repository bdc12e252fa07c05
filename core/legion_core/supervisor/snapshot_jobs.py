"""The blocking work on one checkout's history, done in order and in batches."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future, wait
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from legion_core.system.shared import Shared

if TYPE_CHECKING:
    from legion_core.workspace.snapshots.history import History

T = TypeVar("T")
Job = tuple[Callable[["History"], Any], Future[Any]]
# Seconds for which the loop stands still when several agents wait. Most batches take less alone, and far longer
# beside a busy loop, with which they trade the interpreter's lock at every system call.
HEAD_START = 0.005


class Jobs:
    """All that waits goes to one thread together: a thread for each would fight for the interpreter's lock."""

    def __init__(self, threads: Executor, history: Callable[[], "History"]) -> None:
        self._threads = threads
        self._history = history
        self._waiting: list[Job] = []
        self._batches = Shared(self._hand_over)
        self.finish = self._batches.finish

    def add(self, work: Callable[["History"], T]) -> tuple[Future[T], Awaitable[None]]:
        """Gives its outcome, and what to await for that. It is done even if nobody waits."""
        outcome: Future[T] = Future()
        self._waiting.append((work, outcome))
        return outcome, self._batches()

    async def _hand_over(self) -> None:
        batch = self._waiting
        self._waiting = []
        work = self._threads.submit(self._work_through, batch)
        if len(batch) > 1:
            wait([work], HEAD_START)
        await asyncio.wrap_future(work)

    def _work_through(self, batch: list[Job]) -> None:
        with ExitStack() as stack:
            with suppress(Exception):  # each job will meet the same fault, and report it
                stack.enter_context(self._history().alone())
            for work, outcome in batch:
                try:
                    outcome.set_result(work(self._history()))
                except Exception as error:
                    outcome.set_exception(error)
