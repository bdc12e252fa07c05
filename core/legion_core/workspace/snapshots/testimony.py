"""Reads what the sandbox's witnesses wrote down, and tells from it whose a change is."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from legion_core.workspace.snapshots.records import Change, parent_of
from legion_core.workspace.witness import Blind, Freed, Held, Observation, Shared, written_at

_STILL = 1 << 62  # nanoseconds
_TICK = 10_000_000  # by which the times of files may lag the clock
_decode = msgpack.Decoder(Observation).decode


class Claim(Struct, array_like=True):
    """A sandbox has had its hands on a path."""

    until: int = _STILL
    is_tree: bool = False
    is_shared: bool = False  # someone else has written to it too
    written: int = _STILL  # when the path itself had last been written, as it was let go
    inodes: set[int] = set()  # of the files with hard links that it has changed by this name


class Log(Struct, array_like=True):
    """One witness's, as far as it has been read."""

    offset: int = 0
    claims: dict[bytes, Claim] = {}
    is_blind: bool = False  # for good


class Testimony(Struct, array_like=True):
    """What is known for the time since the last snapshot. It is kept in the journal, so every session reads on."""

    since: int = 0
    logs: dict[str, Log] = {}  # by file name, which begins with the session's key
    fresh: dict[bytes, int] = {}  # the files that a snapshot has seen written after `since`, and when

    def read(self, folder: Path, stale: dict[bytes, int]) -> set[str]:
        """After a scan. Returns the sessions whose sandboxes have been fully watched.

        `stale`: the files that it found changed, and when the version that was known had been written.
        """
        self.fresh |= stale  # no snapshot has heard of a save through a new hard link, however long ago it was
        self.logs = {name: self.logs.get(name) or Log() for name in _logs_in(folder)}
        blind = set()
        for name, log in self.logs.items():
            with open(f"{folder}/{name}", "rb", buffering=0) as stream:
                stream.seek(log.offset)
                entries = list(_entries(log, stream.read()))
            for entry in entries:
                self._hear(log, entry)
            if log.is_blind or any(isinstance(entry, Blind) for entry in entries):
                blind.add(_session_of(name))
        return set(map(_session_of, self.logs)) - blind

    def _hear(self, log: Log, entry: Observation) -> None:
        match entry:
            case Held(path, written, source, inode):
                earlier = [claim for _, claim in self._claims_on(path)]
                moved = log.claims.get(source) if source else None
                is_shared = written > max(self.fresh.get(path, self.since), self._last_own_write(path))
                is_shared |= any(claim.is_shared for claim in (*earlier, moved) if claim)
                last = log.claims.get(path) or Claim()
                inodes = {*last.inodes, inode} - {0}
                log.claims[path] = Claim(_STILL, last.is_tree or source is not None, is_shared, inodes=inodes)
            case Freed(path, at, written) if path in log.claims:
                log.claims[path].until = at
                log.claims[path].written = written
            case Shared(path) if path in log.claims:
                log.claims[path].is_shared = True
            case Blind(for_good):
                log.is_blind |= for_good

    def _claims_on(self, path: bytes) -> Iterator[tuple[str, Claim]]:
        above = path
        while above:
            for name, log in self.logs.items():
                if (claim := log.claims.get(above)) and (above == path or claim.is_tree):
                    yield name, claim
            above = parent_of(above)

    def _last_own_write(self, path: bytes) -> int:
        """What was written there later is not a sandbox's work."""
        times = (
            claim.written if self.logs[name].claims.get(path) is claim else claim.until
            for name, claim in self._claims_on(path)
        )
        return max(times, default=0)

    def by_inode(self) -> dict[int, tuple[str, Claim]]:
        """The latest claim on each file that has been changed through a hard link, with its log's name."""
        claims = [(name, claim) for name, log in self.logs.items() for claim in log.claims.values() if claim.inodes]
        claims.sort(key=lambda each: each[1].until)
        return {inode: (name, claim) for name, claim in claims for inode in claim.inodes}

    def author(self, top: Path, change: Change, link: tuple[str, Claim] | None) -> tuple[str, bool] | None:
        """The session whose sandbox made a change, and whether it is unsure that nobody else had a part in it.

        `link`: a claim on another of the file's names.
        """
        claims = list(self._claims_on(change.path))
        last_own_write = self._last_own_write(change.path)
        if link:
            claims.append(link)
            last_own_write = max(last_own_write, link[1].written or link[1].until)  # the link may have gone
        if not claims:
            return None
        name, _ = max(claims, key=lambda each: each[1].until)
        is_shared = any(claim.is_shared for _, claim in claims)
        is_written_since = written_at(os.fsencode(top) + b"/" + change.path) > last_own_write
        return _session_of(name), is_shared or is_written_since

    def move_on(self, top: Path, began: int, read: dict[bytes, int]) -> None:
        """After the snapshot that began then. `read`: the files that it read, and when each had been written."""
        self.since = began - _TICK
        self.fresh = {path: written for path, written in (self.fresh | read).items() if written > self.since}
        for log in self.logs.values():
            log.claims = {path: claim for path, claim in log.claims.items() if claim.until > began}
            for path, claim in log.claims.items():
                if claim.is_shared:  # it stays so if the save came too late for that snapshot
                    claim.is_shared = written_at(os.fsencode(top) + b"/" + path) > self.fresh.get(path, self.since)


def ended_logs(folder: Path) -> list[Path]:
    """Asked before a scan, so that the scan finds all that they tell of."""
    ended = []
    for name in _logs_in(folder):
        with open(f"{folder}/{name}", "rb", buffering=0) as stream, suppress(BlockingIOError):
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
            ended.append(folder / name)
    return ended


def _logs_in(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name.endswith(".log"))
    except FileNotFoundError:
        return []


def _entries(log: Log, data: bytes) -> Iterator[Observation]:
    start = 0
    while (end := start + 2 + int.from_bytes(data[start : start + 2])) <= len(data):
        try:
            yield _decode(data[start + 2 : end])
        except DecodeError:  # cut short by a full disk
            yield Blind(for_good=True)
        start = end
    log.offset += start


def _session_of(name: str) -> str:
    return name.rsplit(".", 2)[0]
