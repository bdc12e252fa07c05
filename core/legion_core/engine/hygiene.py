"""Clearing up after sessions whose engine is gone. Transcripts and unmerged work go only at the user's word."""

import asyncio
import os
import shutil
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from legion_core.config.load import Config, load_config
from legion_core.config.paths import kept_dir
from legion_core.config.settings import Storage
from legion_core.engine.guard import refuse_agents
from legion_core.evidence.spares import spares_dir
from legion_core.git import worktree
from legion_core.git.repository import HEADS, Repository
from legion_core.ledger import sessions
from legion_core.ledger.reader import Reader, Unwritten, reading
from legion_core.ledger.sessions import Folder
from legion_core.merging import keepsakes, obligations
from legion_core.merging.records import Job
from legion_core.protocol.describe import plural
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ACCEPTED, MergeRequest, Node
from legion_core.system import lock
from legion_core.system.process import command_env
from legion_core.workspace.snapshots.places import store_of, unused_stores
from legion_core.workspace.trash import Trash

DAY = 86400
SPARE_DAYS = 3

Tidy = Callable[[Folder, Path], Awaitable[list[str]]]  # `tidy_session`, which needs an engine


class Swept(msgspec.Struct):
    """What a sweep left in a ledger, which then need not be opened again until an engine has been there."""

    events: int
    oldest: float | None
    leftovers: bool  # see `_has_leftovers`


async def collect(cwd: Path, tidy: Tidy, config: Config | None = None, *, only_due: bool = False) -> list[str]:
    """Says what it removed. `only_due` leaves the trash, and worktrees that an earlier sweep found reason to keep."""
    config = config or load_config(cwd)
    storage = config.settings.subagents.legion.storage
    done = []
    for folder in await asyncio.to_thread(_due, cwd, storage, only_due):
        try:
            done += [f"{folder.id}: {line}" for line in await _sweep(folder, cwd, storage, tidy)]
        except (Refusal, OSError, sqlite3.Error) as error:
            done.append(f"{folder.id}: left alone: {error}")
    if storage.event_days and (count := await asyncio.to_thread(_prune_obligations, storage)):
        done.append(f"Forgot the verify commands of {plural(count, 'old merge')}.")
    trash = Trash(_env(config))
    for path in _older(kept_dir().glob("*"), keepsakes.DAYS):
        trash.put(path)
        done.append(f"Deleted the ignored files that were kept in {path}.")
    for path in unused_stores():
        trash.put(path)
    if not only_due and store_of(config.root).exists():
        from legion_core.workspace.snapshots.store import prune_alone

        if freed := await asyncio.to_thread(prune_alone, config.root, _env(config)):
            done.append(f"Freed {freed / 1e6:.1f} MB of old snapshots.")
    spares = spares_dir().glob("*/*")
    for path in _older(spares, SPARE_DAYS) if only_due else list(spares):
        trash.put(path)
    faults = [] if only_due else list((await trash.empty()).values())
    await trash.close()
    if count := faults.count(""):
        done.append(f"Deleted {plural(count, 'folder')} from the trash.")
    return [*done, *filter(None, faults)]


def _older(paths: Iterable[Path], days: float) -> list[Path]:
    with suppress(FileNotFoundError):  # another sweep is at it
        return [path for path in paths if path.lstat().st_mtime < _before(days)]
    return []


def _env(config: Config) -> dict[str, str]:
    return command_env(config.secret_names, config.secret_values, ())


def _due(cwd: Path, storage: Storage, only_due: bool) -> list[Folder]:
    def is_due(folder: Folder) -> bool:
        stamp = folder.path / "swept"
        try:
            # An engine that crashed may not have touched the ledger's main file, but it wrote to the lock.
            if max(folder.ledger.stat().st_mtime, folder.lock.stat().st_mtime) > stamp.stat().st_mtime:
                return True
            swept = msgspec.json.decode(stamp.read_bytes(), type=Swept)
            old = swept.oldest is not None and swept.oldest < _before(storage.event_days)
            many = 0 < storage.max_events < swept.events
            return old or many or (swept.leftovers and not only_due) or bool(_old_spill(folder, storage))
        except (OSError, msgspec.DecodeError):
            return True

    return list(filter(is_due, sessions.folders(cwd)))


def _before(days: float) -> float:
    """What is older than this is past the limit. A limit of 0 is none."""
    return time.time() - days * DAY if days else 0


async def _sweep(folder: Folder, cwd: Path, storage: Storage, tidy: Tidy) -> list[str]:
    lines, leftovers = await asyncio.to_thread(_prune, folder, storage)
    if leftovers:
        lines += await tidy(folder, cwd)
        await asyncio.to_thread(_prune, folder, storage)  # so that this visit does not make it due again
    return lines


def _prune(folder: Folder, storage: Storage) -> tuple[list[str], bool]:
    """What was removed, and whether there are leftovers."""
    abandoned = not folder.last_used() and folder.path.stat().st_mtime < _before(1)
    if not (folder.last_used() or abandoned) or not (held := lock.acquire(folder.lock)):
        return [], False
    with held:
        worked = leftovers = False
        with suppress(Unwritten), reading(folder.ledger) as reader:
            worked = not abandoned or len(reader.records(Node)) > 1 or any(reader.lengths().values())
            leftovers = _has_leftovers(folder, reader)
        if abandoned and not worked:
            shutil.rmtree(folder.path)
            return ["removed; it was never given work"], False
        spilled = _old_spill(folder, storage)
        for file in spilled:
            file.unlink()
        with closing(sqlite3.connect(folder.ledger, isolation_level=None)) as db:
            # Only the record states that replay steps through: the history, the chart and the transcripts stay.
            query = "DELETE FROM changes WHERE at < ? OR (?2 AND rowid <= (SELECT max(rowid) FROM changes) - ?2)"
            removed = db.execute(query, [_before(storage.event_days), storage.max_events]).rowcount
            if removed:
                _give_disk_back(db)
            events, oldest = db.execute("SELECT count(*), min(at) FROM changes").fetchone()
        (folder.path / "swept").write_bytes(msgspec.json.encode(Swept(events, oldest, leftovers)))
    counts = {"spill file": len(spilled), "old event": removed}
    return [f"removed {plural(count, what)}" for what, count in counts.items() if count], leftovers


def _give_disk_back(db: sqlite3.Connection) -> None:
    # VACUUM numbers the rows of a table with no index afresh, and replay tells by the first number that some are gone.
    db.execute("CREATE INDEX IF NOT EXISTS keeps_rowids ON changes (at) WHERE 0")
    db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")


def _has_leftovers(folder: Folder, reader: Reader) -> bool:
    """The worktree or the branch of a merged MR, or a scratch checkout of work that has no MR left to decide."""
    statuses = {mr.key: mr.status for mr in reader.records(MergeRequest)}
    scratched = {path.stem for path in folder.path.glob("worktrees/*.*")}

    def is_left(job: Job) -> bool:
        status = statuses.get(job.key, "rejected")
        return job.name in scratched if status == "rejected" else status in (*ACCEPTED, "merging")

    return any(job.state != "gone" and is_left(job) for job in reader.records(Job))


def _old_spill(folder: Folder, storage: Storage) -> list[Path]:
    return _older(filter(Path.is_file, folder.spill.rglob("*")), storage.spill_days)


def _prune_obligations(storage: Storage) -> int:
    """They bind only work that began before them. No work is older than its session, whose id begins with the date."""
    try:
        if not (old := obligations.older_than(_before(storage.event_days))):
            return 0
        began = [folder.id[:6] for folder in sessions.every_folder() if any(folder.path.glob("worktrees/*"))]
        if began:
            first = time.mktime(time.strptime(min(began), "%y%m%d")) - DAY  # a day, for a change of time zone
            old = [path for path in old if path.stat().st_mtime < first]
        for path in old:
            path.unlink()
    except (OSError, ValueError):
        return 0  # another sweep is at it, or a session's age cannot be told
    return len(old)


async def delete(folder: Folder, cwd: Path) -> list[str]:
    """The whole session, with its worktrees and branches, merged or not."""
    refuse_agents(os.getpid(), "The order to delete a session")
    if not (held := lock.acquire(folder.lock)):
        raise Refusal("FORBIDDEN", f"Session {folder.id} is live. `legion pause --session {folder.id}` first.")
    with held:
        config = load_config(cwd)
        env = _env(config)
        lines = []
        if (config.root / ".git").exists():
            lines = await _delete_work(await Repository.open(config.root, env, env), folder)
        for place in folder.places:
            await worktree.delete(place, env)
    return [*lines, f"Deleted session {folder.id}."]


async def _delete_work(repository: Repository, folder: Folder) -> list[str]:
    """Git names the commit of each branch, from which it can be made again."""
    for path in repository.checkouts():
        if path.is_relative_to(folder.worktrees):
            await worktree.Worktree(repository, path).remove()
    offers = await repository.git("for-each-ref", "--format=delete %(refname)", f"refs/legion/{folder.id}/")
    if offers:
        await repository.git("update-ref", "--stdin", input=f"{offers}\n")
    listed = await repository.git("for-each-ref", "--format=%(refname:strip=2)", f"{HEADS}legion/{folder.id}/")
    return (await repository.git("branch", "-D", "--", *listed.splitlines())).splitlines() if listed else []
