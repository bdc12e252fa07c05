"""Panes that take longer to work out than a key should wait."""

import asyncio

from legion_tui.widgets.pane import Pane

_BREATH = 0.001  # seconds; a key needs several passes of the loop, and `sleep(0)` would allow it one


class BusyPane(Pane):
    """Implement `prepare`, and have `body` show the last result meanwhile."""

    selected: int | None = None  # the agent that it picks out

    def __init__(self, turns: asyncio.Lock) -> None:
        """Panes that share `turns` never work in the same pass of the loop."""
        super().__init__()
        self._turns = turns
        self._stale = self._preparing = False

    async def prepare(self, width: int, height: int) -> None:
        """Works out a body of this size, awaiting `turn` after every few milliseconds. The view may change there."""
        raise NotImplementedError

    async def turn(self) -> None:
        async with self._turns:
            await asyncio.sleep(_BREATH)

    def take_in(self) -> None:
        self.rework()

    def resized(self) -> None:
        self.rework()

    def rework(self) -> None:
        """Prepares and redraws in the background; once more, if that has already begun."""
        self._stale = True
        if not self._preparing and self.size.width:
            self._preparing = True
            self.run_worker(self._work)  # type: ignore[arg-type]

    async def _work(self) -> None:
        while self._stale:
            await self.turn()
            self._stale = False
            await self.prepare(max(1, self.size.width - 4), self.size.height - 2)
            await self.turn()
            self.redraw()
        self._preparing = False
