"""One checkout's database: its files as they were last seen, and what agents have changed."""

import sqlite3
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pygit2
from msgspec import msgpack

from legion_core.workspace.snapshots.records import Call, Change, Entry, Keeping, Kind, Recorded, Restore, Turn
from legion_core.workspace.snapshots.stamps import inode_in, inode_mark
from legion_core.workspace.snapshots.testimony import Testimony

FAULTS = (OSError, sqlite3.Error, pygit2.GitError)  # with which anything in the store may fail
_SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 1000000;
BEGIN;
CREATE TABLE IF NOT EXISTS files (folder, name, mode, content, keeping, stamp, PRIMARY KEY (folder, name))
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS pristine (folder, name, mode, content, keeping, stamp);
CREATE INDEX IF NOT EXISTS unkept ON files (keeping) WHERE keeping != 'kept';
CREATE TABLE IF NOT EXISTS git (kind, name, value, PRIMARY KEY (kind, name)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS facts (name PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS calls (id INTEGER PRIMARY KEY AUTOINCREMENT, lease, call);
CREATE TABLE IF NOT EXISTS turns (id INTEGER PRIMARY KEY, session, turn UNIQUE);
CREATE TABLE IF NOT EXISTS changes (id INTEGER PRIMARY KEY, turn, step, at, undo, change);
CREATE TABLE IF NOT EXISTS undos (id INTEGER PRIMARY KEY, at, restore);
COMMIT;
"""
_ADD_CHANGE = "INSERT INTO changes VALUES (NULL, ?, ?, ?, NULL, ?)"


class Seen(NamedTuple):
    """A path as it was last seen. While `stamp` matches its status, it need not be read again."""

    mode: int
    content: bytes
    keeping: Keeping
    stamp: bytes

    @property
    def entry(self) -> Entry:
        return Entry(self.mode, self.content, self.keeping)


class Journal:
    """Its caller holds the checkout's lock."""

    def __init__(self, path: Path) -> None:
        path.touch(0o600)
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._db.executescript(_SCHEMA)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN")
        with self._db:
            yield

    def close(self) -> None:
        self._db.close()

    def fact(self, name: str) -> Any:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def set_fact(self, name: str, value: bytes | float | None) -> None:
        self._db.execute("REPLACE INTO facts VALUES (?, ?)", [name, value])

    # The files

    def seen(self, path: bytes) -> Seen | None:
        folder, _, name = path.rpartition(b"/")
        query = "SELECT mode, content, keeping, stamp FROM files WHERE folder = ? AND name = ?"
        row = self._db.execute(query, [folder, name]).fetchone()
        return Seen(*row) if row else None

    def children(self, folder: bytes) -> dict[bytes, Seen]:
        rows = self._db.execute("SELECT name, mode, content, keeping, stamp FROM files WHERE folder = ?", [folder])
        return {row[0]: Seen(*row[1:]) for row in rows}

    def see(self, path: bytes, seen: Seen) -> None:
        folder, _, name = path.rpartition(b"/")
        self._db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", [folder, name, *seen])

    def forget(self, path: bytes) -> None:
        folder, _, name = path.rpartition(b"/")
        self._db.execute("DELETE FROM files WHERE folder = ? AND name = ?", [folder, name])

    def folders(self) -> list[bytes]:
        """Those whose files are kept, less the top."""
        query = "SELECT folder, name FROM files WHERE keeping = 'kept' AND mode & 0xF000 = ?"
        return [(folder + b"/" + name).lstrip(b"/") for folder, name in self._db.execute(query, [stat.S_IFDIR])]

    def files_by_inode(self, inodes: Collection[int]) -> dict[bytes, int]:
        """Those that were last seen with one of these."""
        if not inodes:
            return {}
        marks = set(map(inode_mark, inodes))
        self._db.create_function("is_wanted", 1, marks.__contains__)
        rows = self._db.execute("SELECT folder, name, stamp FROM files WHERE is_wanted(substr(stamp, 1, 8))")
        return {(folder + b"/" + name).lstrip(b"/"): inode_in(stamp) for folder, name, stamp in rows}

    def keep_as_pristine(self) -> None:
        """Sets the files aside as they are now, for the journals of other checkouts of the same tree."""
        with self.transaction():
            self._db.execute("DELETE FROM pristine")
            self._db.execute("INSERT INTO pristine SELECT * FROM files")

    def copy_pristine(self, other: Path) -> bool:
        """In place of its files. False if there were none: pruning deletes a journal along with its contents."""
        if not other.exists():
            return False
        self._db.execute("ATTACH ? AS other", [str(other)])
        try:
            with self.transaction():
                self._db.execute("DELETE FROM files")
                return self._db.execute("INSERT INTO files SELECT * FROM other.pristine").rowcount > 0
        finally:
            self._db.execute("DETACH other")

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM files").fetchone()[0])

    def unkept(self, keeping: Keeping) -> list[bytes]:
        rows = self._db.execute("SELECT folder, name FROM files WHERE keeping != 'kept' AND keeping = ?", [keeping])
        return [(folder + b"/" + name).lstrip(b"/") for folder, name in rows]

    # Git's refs and index

    def git_values(self, kind: Kind) -> dict[bytes, bytes]:
        return dict(self._db.execute("SELECT name, value FROM git WHERE kind = ?", [kind]))

    def set_git_value(self, kind: Kind, name: bytes, value: bytes | None) -> None:
        if value is None:
            self._db.execute("DELETE FROM git WHERE kind = ? AND name = ?", [kind, name])
        else:
            self._db.execute("REPLACE INTO git VALUES (?, ?, ?)", [kind, name, value])

    def entry(self, kind: Kind, path: bytes) -> Entry | None:
        if kind == "file":
            seen = self.seen(path)
            return seen.entry if seen else None
        row = self._db.execute("SELECT value FROM git WHERE kind = ? AND name = ?", [kind, path]).fetchone()
        return Entry(0, row[0]) if row else None

    # Calls that are under way

    def open_call(self, lease: str, call: Call) -> int:
        if call.path is None and not call.turn.is_merge:
            self.set_fact(f"command {call.turn.session}", msgpack.encode(call))
        return self._db.execute("INSERT INTO calls VALUES (NULL, ?, ?)", [lease, msgpack.encode(call)]).lastrowid or 0

    def close_call(self, number: int) -> None:
        self._db.execute("DELETE FROM calls WHERE id = ?", [number])

    def calls(self) -> list[tuple[int, str, Call]]:
        """Each with its number and its engine's lease, latest first."""
        rows = self._db.execute("SELECT id, lease, call FROM calls ORDER BY id DESC")
        return [(number, lease, msgpack.decode(call, type=Call)) for number, lease, call in rows]

    def testimony(self) -> Testimony:
        packed = self.fact("testimony")
        return msgpack.decode(packed, type=Testimony) if packed else Testimony()

    def set_testimony(self, testimony: Testimony) -> None:
        self.set_fact("testimony", msgpack.encode(testimony))

    def background_call(self, session: str) -> Call | None:
        """That to which a background process's work is put down: the session's last command. Once its step is undone,
        the step before has it, or a server's log would stand between undo and all that is older."""
        packed = self.fact(f"command {session}")
        call = msgpack.decode(packed, type=Call) if packed else None
        query = "SELECT max(undo IS NULL) FROM changes JOIN turns ON turns.id = step WHERE turns.turn = ?"
        if call and self._db.execute(query, [msgpack.encode(call.step)]).fetchone()[0] == 0:
            call = next((Call(one.turn, one.step, began=one.at) for one in self.latest_step()), call)
        return call

    # What agents changed

    def record(self, call: Call, changes: list[Change]) -> None:
        turn = self._turn_id(call.turn)
        step = self._turn_id(call.step)
        rows = ([turn, step, call.began, msgpack.encode(change)] for change in changes)
        self._db.executemany(_ADD_CHANGE, rows)

    def rebuilt(self) -> dict[bytes, float]:
        """The dependency and build folders that agents have changed, and when each last was."""
        return msgpack.decode(self.fact("rebuilt") or b"\x80", type=dict[bytes, float])

    def note_rebuilt(self, folders: Collection[bytes]) -> None:
        self.set_fact("rebuilt", msgpack.encode(self.rebuilt() | dict.fromkeys(folders, time.time())))

    def _turn_id(self, turn: Turn) -> int:
        packed = msgpack.encode(turn)
        self._db.execute("INSERT OR IGNORE INTO turns VALUES (NULL, ?, ?)", [turn.session, packed])
        return int(self._db.execute("SELECT id FROM turns WHERE turn = ?", [packed]).fetchone()[0])

    def of_session(self, session: str) -> list[Recorded]:
        return self._recorded("own.session = ?", [session])

    def turns(self) -> list[tuple[Turn, bool]]:
        """Each with whether any of its changes stands."""
        query = """
            SELECT turns.turn, max(undo IS NULL) FROM turns JOIN changes ON changes.turn = turns.id
            GROUP BY turns.id"""
        return [(msgpack.decode(turn, type=Turn), bool(stands)) for turn, stands in self._db.execute(query)]

    def latest_step(self) -> list[Recorded]:
        return self._recorded("step = (SELECT step FROM changes WHERE undo IS NULL ORDER BY id DESC LIMIT 1)", [])

    def _recorded(self, condition: str, values: list[str]) -> list[Recorded]:
        """Oldest first, and less those that are undone."""
        query = f"""
            SELECT changes.id, own.turn, whole.turn, at, change FROM changes
            JOIN turns AS own ON own.id = changes.turn JOIN turns AS whole ON whole.id = changes.step
            WHERE undo IS NULL AND {condition} ORDER BY changes.id"""
        turn_in = msgpack.Decoder(Turn).decode
        change_in = msgpack.Decoder(Change).decode
        rows = self._db.execute(query, values)
        return [Recorded(key, turn_in(turn), turn_in(step), at, change_in(what)) for key, turn, step, at, what in rows]

    # Undoing

    def pending(self) -> Restore | None:
        packed = self.fact("pending")
        return msgpack.decode(packed, type=Restore) if packed else None

    def set_pending(self, restore: Restore | None) -> None:
        self.set_fact("pending", msgpack.encode(restore) if restore else None)

    def finish(self, restore: Restore) -> None:
        self.set_pending(None)
        if restore.redoes:
            self._record_again(restore)
            return
        undo = self._db.execute("INSERT INTO undos VALUES (NULL, ?, ?)", [time.time(), msgpack.encode(restore)])
        rows = ([undo.lastrowid, number] for number in restore.undoes)
        self._db.executemany("UPDATE changes SET undo = ? WHERE id = ?", rows)

    def _record_again(self, redo: Restore) -> None:
        """The undone changes become the latest, so that the next undo takes them back again.

        Where the files had moved on, the redo wrote something else, and that is what is recorded.
        """
        query = "SELECT turn, step, at, change FROM changes WHERE undo = ? ORDER BY id"
        stored = self._db.execute(query, [redo.redoes])
        rows = [(origin, msgpack.decode(packed, type=Change)) for *origin, packed in stored]
        before = {change.key: change.before for _, change in reversed(rows)}
        latest = {change.key: change for _, change in rows}
        written = {change.key: change for change in redo.changes}
        again = []
        for origin, change in rows:
            key = change.key
            made = written.get(key, Change(*key, latest[key].after, latest[key].after))
            if (made.before, made.after) == (before[key], latest[key].after):
                again.append((origin, change))
            elif key in written and change is latest[key]:
                again.append((origin, made))
        again += [(rows[-1][0], folder) for key, folder in written.items() if key not in latest]
        self._db.execute("DELETE FROM changes WHERE undo = ?", [redo.redoes])
        self._db.execute("DELETE FROM undos WHERE id = ?", [redo.redoes])
        self._db.executemany(_ADD_CHANGE, ([*origin, msgpack.encode(change)] for origin, change in again))

    def undone_at(self) -> float:
        return float(self._db.execute("SELECT coalesce(max(at), 0) FROM undos").fetchone()[0])

    def latest_undo(self) -> tuple[int, Restore] | None:
        row = self._db.execute("SELECT id, restore FROM undos ORDER BY id DESC LIMIT 1").fetchone()
        return (row[0], msgpack.decode(row[1], type=Restore)) if row else None

    # Pruning

    def step_times(self) -> list[float]:
        """When each step last changed anything, or was undone."""
        query = "SELECT max(at) FROM changes WHERE undo IS NULL GROUP BY step UNION ALL SELECT at FROM undos"
        return [at for (at,) in self._db.execute(query)]

    def drop_before(self, moment: float) -> None:
        """Whole steps only."""
        with self.transaction():
            old = "SELECT step FROM changes GROUP BY step HAVING max(at) < ?"
            self._db.execute(f"DELETE FROM changes WHERE undo IS NULL AND step IN ({old})", [moment])
            self._db.execute("DELETE FROM changes WHERE undo IN (SELECT id FROM undos WHERE at < ?)", [moment])
            self._db.execute("DELETE FROM undos WHERE at < ?", [moment])
            in_use = "SELECT turn FROM changes UNION SELECT step FROM changes"
            self._db.execute(f"DELETE FROM turns WHERE id NOT IN ({in_use})")
        self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def entries(self) -> Iterator[Entry]:
        """All that it refers to."""
        for table in ("files", "pristine"):
            yield from (Entry(*row) for row in self._db.execute(f"SELECT mode, content, keeping FROM {table}"))
        changes = [msgpack.decode(row[0], type=Change) for row in self._db.execute("SELECT change FROM changes")]
        for (restore,) in self._db.execute("SELECT restore FROM undos"):
            changes += msgpack.decode(restore, type=Restore).changes
        if pending := self.pending():
            changes += pending.changes
        yield from (entry for change in changes for entry in (change.before, change.after) if entry)
