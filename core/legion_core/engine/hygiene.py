"""Clearing up after sessions whose engine is gone. Transcripts and unmerged work go only at the user's word."""

import asyncio
import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from legion_core.config.load import Config, load_config
from legion_core.config.settings import Storage
from legion_core.engine.engine import open_engine
from legion_core.engine.guard import refuse_agents
from legion_core.ledger import sessions
from legion_core.ledger.reader import Unwritten, reading
from legion_core.ledger.sessions import Folder
from legion_core.protocol.errors import Refusal
from legion_core.protocol.options import Options
from legion_core.protocol.records import MergeRequest, Node
from legion_core.system import lock
from legion_core.system.process import command_env, run_program

DAY = 86400


async def collect(cwd: Path, config: Config | None = None, *, only_due: bool = False) -> list[str]:
    """Says what it removed. `only_due` passes over sessions that were swept today and have not been used since."""
    storage = (config or load_config(cwd)).settings.subagents.legion.storage
    done = []
    for folder in await asyncio.to_thread(sessions.folders, cwd):
        try:
            lines, leftovers = await asyncio.to_thread(_prune, folder, storage, only_due)
            if leftovers:
                async with open_engine(folder, Options(cwd=str(cwd), session=folder.id, resume=False)) as engine:
                    lines += await engine.squads.tidy()
        except (Refusal, OSError, sqlite3.Error) as error:
            lines = [f"left alone: {error}"]
        done += [f"{folder.id}: {line}" for line in lines]
    return done


def _prune(folder: Folder, storage: Storage, only_due: bool) -> tuple[list[str], bool]:
    """What was removed, and whether the worktree of a merged MR is still there."""
    now, stamp = time.time(), folder.path / "swept"
    if only_due and stamp.exists() and stamp.stat().st_mtime > max(now - DAY, folder.last_used()):
        return [], False
    abandoned = not folder.last_used() and folder.path.stat().st_mtime < now - DAY
    if not (folder.last_used() or abandoned) or not (held := lock.acquire(folder.lock)):
        return [], False
    with held:
        nodes, mrs, spoke = {}, [], False
        with suppress(Unwritten), reading(folder.ledger) as reader:
            nodes, mrs = {node.key: node for node in reader.records(Node)}, reader.records(MergeRequest)
            spoke = any(reader.lengths().values())
        if abandoned and not spoke and len(nodes) < 2:
            shutil.rmtree(folder.path)
            return ["removed; it was never given work"], False
        counts = {"spill files": _prune_spill(folder, storage, now), "old events": _prune_events(folder, storage, now)}
        stamp.touch()
    merged = [Path(nodes[mr.key].cwd) for mr in mrs if mr.status in ("merged", "merging")]
    leftovers = any(cwd.is_relative_to(folder.path) and cwd.exists() for cwd in merged) or (
        bool(merged) and not only_due
    )
    return [f"removed {count} {what}" for what, count in counts.items() if count], leftovers


def _prune_spill(folder: Folder, storage: Storage, now: float) -> int:
    files = folder.spill.glob("*") if storage.spill_days else ()
    old = [file for file in files if file.stat().st_mtime < now - storage.spill_days * DAY]
    for file in old:
        file.unlink()
    return len(old)


def _prune_events(folder: Folder, storage: Storage, now: float) -> int:
    """Only the record states that replay steps through: the history, the chart and the transcripts stay."""
    before = now - storage.event_days * DAY if storage.event_days else 0
    query = "DELETE FROM changes WHERE at < ? OR (?2 AND rowid <= (SELECT max(rowid) FROM changes) - ?2)"
    with closing(sqlite3.connect(folder.ledger, isolation_level=None)) as db:
        return db.execute(query, [before, storage.max_events]).rowcount


async def delete(folder: Folder, cwd: Path) -> list[str]:
    """The whole session, with its worktrees and branches, merged or not."""
    refuse_agents(os.getpid(), "The order to delete a session")
    if not (held := lock.acquire(folder.lock)):
        raise Refusal("FORBIDDEN", f"Session {folder.id} is live. `legion pause --session {folder.id}` first.")
    config = load_config(cwd)

    async def git(*arguments: str) -> list[str]:
        env = command_env(config.secret_names, config.secret_values, ())
        return os.fsdecode((await run_program(["git", *arguments], cwd=cwd, env=env)).stdout).splitlines()

    with held:
        branches = []
        if (config.root / ".git").exists():
            listed = [line.removeprefix("worktree ") for line in await git("worktree", "list", "--porcelain")]
            for path in (path for path in listed if Path(path).is_relative_to(folder.path.resolve())):
                await git("worktree", "remove", "--force", "--force", "--", path)
            branches = await git("for-each-ref", "--format=%(refname:strip=2)", f"refs/heads/legion/{folder.id}/")
        lines = await git("branch", "-D", "--", *branches) if branches else []
        shutil.rmtree(folder.path)
    return [*lines, f"Deleted session {folder.id}."]
