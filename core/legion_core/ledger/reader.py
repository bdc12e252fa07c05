"""Reading a ledger, from any process, whether or not its engine is live."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar, get_args
from urllib.parse import quote

import msgspec

from legion_core.ledger import schema
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.events import Event, Logged, MessageEnd, Noted, Public, Snapshot, Spent, Transcript
from legion_core.protocol.messages import CustomMessage, Message, ToolResultMessage, UserMessage
from legion_core.protocol.records import ROOT, Record, Session

R = TypeVar("R", bound=Record)

HISTORY_SENT = 20_000  # entries in a snapshot; older ones stay in the ledger
REPLIES_SENT = 20_000
SPANS = 400
CROWD = 200  # nodes
SPANS_IN_A_CROWD = 80
TRANSCRIPT_MESSAGES = 10_000  # more would hold both loops, and a slow link
TRANSCRIPT_BYTES = 8 << 20


class Aside(Record, tag="aside", kw_only=True):
    """The end of a conversation, which a rewind left. Its messages are filed under `key`."""

    key: int
    node: int
    start: int


class Past(msgspec.Struct):
    """The slow part of a snapshot, which later commits only add to."""

    history: list[Logged]
    spent: list[Spent]
    entries: int  # how many of each the ledger held
    replies: int


def kind_of(shape: type[Record]) -> str:
    return str(shape.__struct_config__.tag)


class Reader:
    """Queries on a connection to a session's ledger. None of them writes."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def records(self, shape: type[R]) -> list[R]:
        """In the order in which they were first saved."""
        rows = self._db.execute("SELECT data FROM records WHERE kind = ? ORDER BY rowid", [kind_of(shape)])
        return [msgspec.json.decode(data, type=shape) for (data,) in rows]

    def raw_records(self) -> dict[str, list[bytes]]:
        if self._db.execute("PRAGMA quick_check(records)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("its records fail SQLite's own check")
        kinds: dict[str, list[bytes]] = {}
        for kind, data in self._db.execute("SELECT kind, data FROM records ORDER BY rowid"):
            kinds.setdefault(kind, []).append(data)
        return kinds

    def lengths(self) -> dict[int, int]:
        """How many messages each node has."""
        query = "SELECT key, (SELECT max(seq) + 1 FROM messages WHERE node = key) FROM records WHERE kind = 'node'"
        return {key: length or 0 for key, length in self._db.execute(query)}

    def messages(self, node: int, start: int = 0, end: int = sys.maxsize) -> list[Message]:
        decode = msgspec.json.Decoder(Message).decode
        query = "SELECT data FROM messages WHERE node = ? AND seq >= ? AND seq < ? ORDER BY seq"
        return [decode(data) for (data,) in self._db.execute(query, [node, start, end])]

    def context_from(self, node: int) -> int:
        """The first of its messages that its last summary left whole."""
        query = "SELECT json_extract(CAST(data AS TEXT), '$.contextFrom') FROM records WHERE kind = 'brief' AND key = ?"
        return self._db.execute(query, [node]).fetchone()[0] or 0

    def requests(self, node: int) -> dict[int, Message]:
        """The messages that begin its turns, by position: those that the user or its parent gave it."""
        query = """
            SELECT seq, data FROM messages WHERE node = ? AND (instr(data, ?) = 1 OR instr(data, ?)) ORDER BY seq"""
        rows = self._db.execute(query, [node, b'{"role":"user"', b'"customType":"steer"'])
        decode = msgspec.json.Decoder(Message).decode
        found = ((seq, decode(data)) for seq, data in rows)
        return {seq: message for seq, message in found if isinstance(message, UserMessage | CustomMessage)}

    def before_rewind(self, node: int) -> list[Message]:
        """Its conversation as it was before it was last rewound. Empty if it never was."""
        asides = [aside for aside in self.records(Aside) if aside.node == node]
        return self.messages(node, end=asides[-1].start) + self.messages(asides[-1].key) if asides else []

    def transcript(self, node: int, end: int = sys.maxsize) -> Transcript:
        """The end of a conversation, for a screen."""
        query = "SELECT seq, length(data) FROM messages WHERE node = ? AND seq < ? ORDER BY seq DESC LIMIT ?"
        start = size = 0
        for start, length in self._db.execute(query, [node, end, TRANSCRIPT_MESSAGES]):  # noqa: B007 (used below)
            if (size := size + length) > TRANSCRIPT_BYTES:
                break
        return Transcript(node, self.messages(node, start, end), start, self._notes(start) if node == ROOT else [])

    def _notes(self, start: int) -> list[Noted]:
        """One that is older than the message before it went with a rewind."""
        query = "SELECT 1 FROM messages WHERE node = ? AND seq = ? AND at <= ?"
        notes = (note for note in self.records(Noted) if note.place >= start)
        kept = (n for n in notes if not n.place or self._db.execute(query, [ROOT, n.place - 1, n.at]).fetchone())
        return sorted(kept, key=lambda note: note.place)

    def failed_calls(self) -> list[tuple[int, ToolResultMessage]]:
        """Each with its node, oldest first."""
        query = "SELECT node, data FROM messages WHERE node >= 0 AND instr(data, ?) ORDER BY rowid"
        rows = self._db.execute(query, [b'"isError":true'])
        decode = msgspec.json.Decoder(Message).decode
        found = ((node, decode(data)) for node, data in rows)
        return [(node, result) for node, result in found if isinstance(result, ToolResultMessage) and result.is_error]

    def history(self, last: int = -1) -> list[Logged]:
        rows = self._db.execute("SELECT data FROM history ORDER BY rowid DESC LIMIT ?", [last])
        return [msgspec.json.decode(data, type=Logged) for (data,) in rows][::-1]

    def public_records(self) -> list[Public]:
        return [record for shape in get_args(Public) for record in self.records(shape)]

    def spent(self) -> list[Spent]:
        """The latest replies one by one. A node's older ones are added up over spans about as fine as a chart shows."""
        cut = self._count("spent") - REPLIES_SENT
        (nodes,) = self._db.execute("SELECT count(*) FROM records WHERE kind = 'node'").fetchone()
        spans = SPANS if nodes <= CROWD else SPANS_IN_A_CROWD
        older = """
            WITH span AS (SELECT (max(at) - min(at)) / :spans + 1e-3 AS seconds FROM spent WHERE rowid IN (1, :cut))
            SELECT node, min(began), max(at), sum(output) FROM spent, span WHERE spent.rowid <= :cut
            GROUP BY node, CAST(at / seconds AS INTEGER) ORDER BY 3"""
        return [Spent(*row) for row in self._db.execute(older, {"cut": cut, "spans": spans})] + self._spent_after(cut)

    def _spent_after(self, count: int) -> list[Spent]:
        return [Spent(*row) for row in self._db.execute("SELECT * FROM spent WHERE rowid > ? ORDER BY rowid", [count])]

    def _count(self, table: str) -> int:
        """Of a table that only grows."""
        return int(self._db.execute(f"SELECT coalesce(max(rowid), 0) FROM {table}").fetchone()[0])

    def past(self) -> Past:
        return Past(self.history(HISTORY_SENT), self.spent(), self._count("history"), self._count("spent"))

    def snapshot(self, past: Past) -> Snapshot:
        """Quick, however long the session, if `past` was read a moment ago."""
        history = past.history + self.history(self._count("history") - past.entries)
        return Snapshot(self.public_records(), history, past.spent + self._spent_after(past.replies))

    def timeline(self) -> list[tuple[float, Event]]:
        """All that happened, in order, for replay."""
        decode_event = msgspec.json.Decoder(Event).decode
        decode_message = msgspec.json.Decoder(Message).decode
        timeline: list[tuple[float, Event]] = [
            (at, decode_event(data))
            for table in ("changes", "history")
            for at, data in self._db.execute(f"SELECT at, data FROM {table} ORDER BY rowid")
        ]
        timeline += [(reply.at, reply) for reply in self.spent()]
        # Where hygiene has removed the early changes, what they were about starts out in its final state.
        (kept_from,) = self._db.execute("SELECT coalesce(min(at), 1e99) FROM changes").fetchone()
        records = self.public_records()
        began = min((record.created for record in records if isinstance(record, Session)), default=0)
        if self._db.execute("SELECT coalesce(min(rowid), 0) != 1 FROM changes").fetchone()[0]:
            timeline[:0] = [(at, record) for record in records if (at := getattr(record, "created", began)) < kept_from]
        rows = self._db.execute("SELECT at, node, data FROM messages WHERE node >= 0 ORDER BY rowid")
        timeline += [(at, MessageEnd(node, decode_message(data))) for at, node, data in rows]
        # Merely opening a session, days later, changes a record or two. That should not stretch the replay.
        end = max((at for at, event in timeline if not isinstance(event, Record)), default=began)
        return sorted(((min(at, end + 1), event) for at, event in timeline), key=lambda entry: entry[0])


class Unwritten(BadSetup):
    """Its engine has yet to create the tables, or died first. It holds nothing."""


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    """One consistent state of the ledger. One that is damaged or too new is refused, and never written to."""
    try:
        uri = f"file:{quote(bytes(path))}?mode=ro"  # from Python 3.14, `as_uri` takes 10 ms of imports
        with closing(sqlite3.connect(uri, uri=True, timeout=10)) as db:
            db.execute("BEGIN")
            _check_version(db, path)
            yield Reader(db)
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        if not path.exists():
            raise Unwritten(f"There is no ledger at {path}.") from None
        raise damaged(path, error) from None


def damaged(path: Path, error: Exception) -> BadSetup:
    return BadSetup(
        f"The ledger {path} cannot be read: {error}. It was left untouched, and the session's work is still on its "
        "legion/* branches and in the worktrees beside it. Restore the file from a backup, or start a new session."
    )


def _check_version(db: sqlite3.Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    (application,) = db.execute("PRAGMA application_id").fetchone()
    if not version and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise Unwritten(f"The ledger {path} is empty.")
    if application != schema.APPLICATION_ID:
        raise sqlite3.DatabaseError("it is not Legion's")
    if version > schema.VERSION:
        why = f"The ledger {path} has schema version {version}, and this Legion knows only {schema.VERSION}."
        raise BadSetup(f"{why} It was left untouched. Upgrade Legion to open it.")
