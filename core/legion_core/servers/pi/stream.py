"""All that `--mode json` writes: the root's conversation as Pi's events, and the tree's as Legion's own."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from legion_core.protocol.commands import DescribeModels
from legion_core.protocol.events import Event
from legion_core.protocol.pi_events import Narrator, tree_event
from legion_core.protocol.pi_messages import Json, lines
from legion_core.servers.follower import Follower

if TYPE_CHECKING:
    from legion_core.engine.local import Local

Put = Callable[[bytes], bool]  # false once nobody is reading

# One thread, so that records stay in order and a reader who stalls does not stall the engine.
WRITER = ThreadPoolExecutor(1)


class Stream(Follower):
    """Follows a session, and writes what it hears as lines of JSON."""

    def __init__(self, engine: "Local", put: Put) -> None:
        super().__init__(engine.send)
        self.narrator = Narrator(self._model)
        self._engine = engine
        self._put = put
        self._loop = asyncio.get_running_loop()
        self._unwritten: deque[bytes] = deque()
        self._write_due = False
        self._api = ""

    async def open(self) -> None:
        await self.learn_model()
        self._engine.attach(self.hear, watch_root=True)

    async def learn_model(self) -> None:
        """Pi names a reply's API as it starts, and no event of Legion's does."""
        self._api = next((model.api for model in await self.send(DescribeModels())), "")

    def tell(self, events: list[Event]) -> None:
        self.write([*self.tree_events(events), *self.narrator.tell(events)])

    def tree_events(self, events: list[Event]) -> Iterable[Json]:
        return filter(None, (tree_event(event, lambda key: self.view.nodes[key].id) for event in events))

    def write(self, records: list[Json]) -> None:
        if records:
            self._unwritten.append(lines(records))
            if not self._write_due:
                self._write_due = True
                WRITER.submit(self._write)

    def _write(self) -> None:
        self._write_due = False  # first, so that whatever this misses has a write of its own
        data = b"".join([self._unwritten.popleft() for _ in range(len(self._unwritten))])
        if not self._put(data):  # as after `| head`, so nothing more is to be spent
            self._loop.call_soon_threadsafe(self._engine.pause)

    def _model(self) -> tuple[str, str, str]:
        provider, _, model_id = self.root.model.partition("/")
        return self._api, provider, model_id
