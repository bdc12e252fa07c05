"""The engine's way to change state and to tell of it.

Everything saved between two awaits is one transaction. Events are published in order, and only once all that was
saved before them is on disk.
"""

import asyncio
import copy
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import aiosqlite
import msgspec
from msgspec.json import encode

from legion_core.ledger import schema
from legion_core.ledger.reader import Aside, R, Reader, Unwritten, damaged, kind_of, reading
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.events import Event, Logged, MessageEnd, Noted, Notice, Removed, Snapshot, Spent
from legion_core.protocol.messages import Message
from legion_core.protocol.records import Record
from legion_core.system.shared import to_the_end

T = TypeVar("T")
Row = tuple[str, Any, Any, float, bytes | int | None]  # of the schema's `intake`

ROWS_A_STATEMENT = 400
RETRY_SECONDS = 1.0


class _Batch:
    def __init__(self) -> None:
        self.records: dict[tuple[str, Any], Record | None] = {}  # None: dropped
        self.rows: list[Row] = []
        self.events: list[Event] = []
        self.done = asyncio.Event()

    def seal(self) -> None:
        """Freeze the records as they are now: the engine goes on changing them while this is written."""
        now = time.time()
        shown = []
        for (kind, key), record in self.records.items():
            if record is None:
                self.rows.append(("drop", kind, key, now, None))
                continue
            self.rows.append(("show" if record.public else "save", kind, key, now, encode(record)))
            if record.public:
                shown.append(cast(Event, copy.copy(record)))
        self.events[:0] = shown


def _connect(path: Path, create: str) -> sqlite3.Connection:
    # The change to WAL goes through a journal. A new file has nothing to lose, and is spared three syncs.
    pragmas = "" if path.exists() else "PRAGMA journal_mode=MEMORY;"
    try:
        db = sqlite3.connect(path, isolation_level=None)
    except sqlite3.Error as error:
        raise BadSetup(f"The ledger {path} cannot be opened: {error}.") from None
    try:
        pragmas += "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA temp_store=MEMORY;"
        pragmas += "PRAGMA cache_size=100;"  # pages: it works only at the ends of its tables
        db.executescript(pragmas + create + schema.INTAKE)
    except sqlite3.Error as error:
        db.close()
        raise BadSetup(f"The ledger {path} cannot be written: {error}.") from None
    return db


class Ledger:
    """A session's one writer. It commits changes in groups, and then tells its subscribers of them."""

    def __init__(self, path: Path) -> None:
        """From the loop's next turn it connects, in its thread, while the caller goes on."""
        self.path = path
        self.lengths: Counter[int] = Counter()  # messages by node
        self.subscribers: list[Callable[[list[Event]], None]] = []
        self.broken: BadSetup | None = None  # why nothing more can be written
        self.stalled: Notice | None = None  # why nothing can be written for now
        self._stored: dict[str, list[bytes]] = {}
        create = schema.CREATE
        with suppress(Unwritten), reading(path) as reader:
            self._stored = reader.raw_records()
            self.lengths.update(reader.lengths())
            create = ""
        self._db = aiosqlite.Connection(partial(_connect, path, create), iter_chunk_size=1)
        self._connecting = asyncio.ensure_future(self._db)
        self._next: _Batch | None = None
        self._writing: _Batch | None = None
        self._between_commits = asyncio.Lock()
        self._work = asyncio.Event()
        self.writer = asyncio.create_task(self._write())

    async def connected(self) -> None:
        """Raises BadSetup if it cannot be written."""
        await asyncio.shield(self._connecting)

    def load(self, shape: type[R]) -> list[R]:
        """The records of one kind as they were at opening. Their owner takes them once, and keeps them current."""
        try:
            return [msgspec.json.decode(data, type=shape) for data in self._stored.pop(kind_of(shape), ())]
        except msgspec.DecodeError as error:
            raise damaged(self.path, error) from None

    def holds(self, kind: str) -> bool:
        """Whether records of this kind are waiting to be loaded."""
        return kind in self._stored

    def save(self, record: Record) -> None:
        self._batch().records[kind_of(type(record)), record.key] = record

    def drop(self, record: Record) -> None:
        kind = kind_of(type(record))
        self._batch().records[kind, record.key] = None
        if record.public:
            self.emit(Removed(kind, record.key))

    def append(self, node: int, message: Message) -> None:
        self._batch().rows.append(("message", node, self.lengths[node], time.time(), encode(message)))
        self.lengths[node] += 1
        self.emit(MessageEnd(node, message))

    def note(self, place: int, text: str, level: str = "info", asked: str = "") -> None:
        """For later apps to show. All who keep the same notice keep it under the same key."""
        key = f"{place} {crc32(f'{asked} {text}'.encode())}"
        self.save(Noted(key=key, place=place, at=time.time(), text=text, level=level, asked=asked))

    def set_aside(self, node: int, start: int) -> int:
        """Takes a node's messages from `start` on out of its conversation, and keeps them under the key returned."""
        aside = Aside(key=-(time.time_ns() // 1000), node=node, start=start)
        self.save(aside)
        self._batch().rows.append(("aside", node, start, time.time(), aside.key))
        self.lengths[node] = start
        return aside.key

    def log(self, event: Logged | Spent) -> None:
        if isinstance(event, Logged):
            self._batch().rows.append(("logged", None, None, event.at, encode(event)))
        else:
            self._batch().rows.append(("spent", event.node, event.began, event.at, event.output))
        self.emit(event)

    def emit(self, event: Event) -> None:
        """Publish without storing."""
        if batch := self._next or self._writing:
            batch.events.append(event)
        else:
            self._publish([event])

    async def flush(self) -> None:
        """Return once all that has been saved so far is on disk. While the disk is full, that is a long wait."""
        if not self.broken and (batch := self._next or self._writing):
            await batch.done.wait()
        if self.broken:
            raise self.broken

    async def read(self, query: Callable[[Reader], T]) -> T:
        """The state after the last event published: subscribe at once, and nothing is missed or doubled.

        That is all that has been saved, unless the disk is full.
        """
        await self.flush_within(0 if self.stalled else 1)
        async with self._between_commits:
            return await asyncio.to_thread(self._ask, query)

    async def snapshot(self) -> Snapshot:
        """As `read` would give it, but commits do not wait while the past is read."""
        past = await asyncio.to_thread(self._ask, Reader.past)
        return await self.read(lambda reader: reader.snapshot(past))

    def _ask(self, query: Callable[[Reader], T]) -> T:
        with reading(self.path) as reader:
            return query(reader)

    async def flush_within(self, seconds: float) -> None:
        """For what a full disk must not bar."""
        with suppress(TimeoutError, BadSetup):
            async with asyncio.timeout(seconds):  # not `wait_for`, which can swallow a cancellation
                await self.flush()

    async def close(self) -> None:
        """Closing the last connection checkpoints the WAL."""
        try:
            await self.flush_within(1)
        finally:
            self.writer.cancel()
            await to_the_end(self._disconnect())

    async def _disconnect(self) -> None:
        """The connection's thread must end before the loop does."""
        with suppress(BadSetup):
            await self._connecting
            await self._db.close()

    def _batch(self) -> _Batch:
        if self._next is None:
            self._next = _Batch()
            self._work.set()
        return self._next

    def _publish(self, events: list[Event]) -> None:
        for subscriber in list(self.subscribers):
            try:
                subscriber(events)
            except Exception:  # one listener's fault must not stop all writing
                logging.getLogger(__name__).exception("a subscriber failed")

    async def _write(self) -> None:
        try:
            await self.connected()
            await self._write_batches()
        except Exception as error:
            self.broken = BadSetup(f"The ledger {self.path} can no longer be written: {error}.")
            for batch in filter(None, [self._writing, self._next]):
                batch.done.set()

    async def _write_batches(self) -> None:
        while await self._work.wait():
            batch = self._writing = self._batch()
            self._work.clear()
            self._next = None
            batch.seal()
            while not await self._commit_and_publish(batch):
                await asyncio.sleep(RETRY_SECONDS)
            batch.done.set()

    async def _commit_and_publish(self, batch: _Batch) -> bool:
        async with self._between_commits:
            try:
                await self._commit(batch.rows)
            except sqlite3.OperationalError as error:
                if not self.stalled:
                    words = f"Cannot write {self.path}: {error}. All work waits, and goes on once that is put right."
                    self.stalled = Notice(words, "error")
                    self._publish([self.stalled])
                await self._db.rollback()
                return False
            if self.stalled:
                self.stalled = None
                self._publish([Notice("The ledger can be written again. Work goes on.")])
            self._writing = None
            self._publish(batch.events)
            return True

    async def _commit(self, rows: list[Row]) -> None:
        several = len(rows) > ROWS_A_STATEMENT
        if several:
            await self._db.execute("BEGIN")
        for start in range(0, len(rows), ROWS_A_STATEMENT):
            chunk = rows[start : start + ROWS_A_STATEMENT]
            statement = "INSERT INTO intake VALUES " + ",".join(["(?,?,?,?,?)"] * len(chunk))
            await self._db.execute_fetchall(statement, [value for row in chunk for value in row])
        if several:
            await self._db.commit()
