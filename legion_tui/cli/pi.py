"""Legion in Pi's place: `--mode json` and `--mode rpc`."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from legion_core.engine.runtime import run
from legion_core.protocol.commands import Command
from legion_core.protocol.events import Event
from legion_core.protocol.options import Options
from legion_core.protocol.pi_events import Narrator, tree_event
from legion_core.protocol.pi_messages import Json, header, lines
from legion_core.protocol.records import ROOT
from legion_tui.cli import output
from legion_tui.cli.headless import Printer, run_headless

if TYPE_CHECKING:
    from legion_core.engine.engine import Engine

# One thread, so that records stay in order and a reader who stalls does not stall the engine.
_WRITER = ThreadPoolExecutor(1)


class JsonPrinter(Printer):
    def __init__(self, engine: "Engine") -> None:
        import asyncio

        super().__init__(engine)
        self.narrator = Narrator(self._model)
        self._loop = asyncio.get_running_loop()
        self._unwritten: deque[bytes] = deque()
        self._write_due = False
        self.supervisor.watched[ROOT] += 1
        self.open()

    def open(self) -> None:
        self.write([header(self.supervisor.session, self.supervisor.tree.root)])

    async def begin(self, command: Command[Any] | None) -> None:
        if command and (text := await self.engine.handle(command)):
            self.write([{"type": "legion_output", "text": text}])

    def hear(self, events: list[Event]) -> None:
        self.write([*self.tree_events(events), *self.narrator.tell(events)])

    def finish(self, answer: str) -> None:
        """The answer was in the stream."""

    def tree_events(self, events: list[Event]) -> Iterable[Json]:
        nodes = self.supervisor.tree.nodes
        return filter(None, (tree_event(event, lambda key: nodes[key].id) for event in events))

    def write(self, records: list[Json]) -> None:
        if records:
            self._unwritten.append(lines(records))
            if not self._write_due:
                self._write_due = True
                _WRITER.submit(self._write)

    def _write(self) -> None:
        self._write_due = False  # first, so that whatever this misses has a write of its own
        data = b"".join([self._unwritten.popleft() for _ in range(len(self._unwritten))])
        output.put(data)
        if output.lost:  # nobody is reading, as after `| head`, so nothing more is to be spent
            self._loop.call_soon_threadsafe(self.engine.end, "user")

    def _model(self) -> tuple[str, str, str]:
        name = self.supervisor.tree.root.model
        provider, _, model_id = name.partition("/")
        return next((model.api for model in self.supervisor.config.models.matches(name)), ""), provider, model_id


def json_mode(options: Options, command: Command[Any] | None) -> int:
    with _WRITER:
        return run_headless(options, command, JsonPrinter)


def rpc_mode(options: Options) -> int:
    async def main() -> int:
        from legion_tui.cli.pi_rpc import Server

        return await Server().serve(options)

    with _WRITER:
        return run(main())
