"""Brings what Legion keeps by a project's path to its new one. Every step can be repeated after a crash."""

import os
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from legion_core.config.files import editing, read_json
from legion_core.config.paths import state_dir, user_dir
from legion_core.git import submodules
from legion_core.git.program import Git
from legion_core.git.repository import checkout_of
from legion_core.protocol.errors import BadSetup
from legion_core.system.files import within
from legion_core.workspace.snapshots.journal import Journal
from legion_core.workspace.snapshots.places import journal_name, store_of

ANSWERS = ("permissions.json", "hosts.json", "checks.json", "exposure.json")  # in the state folder, keyed by project


def move_belongings(old: Path, new: Path, shelf: Path) -> None:
    """All but the ledgers, each of which waits for its session's lock."""
    for file in (user_dir() / "trust.json", *(state_dir() / name for name in ANSWERS)):
        with suppress(BadSetup):  # whoever needs a damaged file says so
            _move_keys(file, str(old), str(new))
    _move_snapshots(old, new)
    _relink_worktrees(new, shelf)


def _move_keys(file: Path, old: str, new: str) -> None:
    if keys := [key for key in read_json(file) if within(key, old)]:
        with editing(file) as saved:
            for key in keys:
                saved.setdefault(new + key.removeprefix(old), saved.pop(key))


def _move_snapshots(old: Path, new: Path) -> None:
    store = store_of(new)
    if store_of(old).exists() and not store.exists():
        store_of(old).rename(store)
    journal = store / journal_name(old)
    if journal.exists():
        with suppress(sqlite3.Error), closing(Journal(journal)) as opened:
            opened.set_fact("top", os.fsencode(new))
    for part in store.glob(f"{journal.stem}.*"):
        part.rename(store / part.name.replace(journal.stem, Path(journal_name(new)).stem))


def _relink_worktrees(new: Path, shelf: Path) -> None:
    """As `git worktree repair` would, but with their submodules, and for none of the user's own worktrees."""
    sessions = {session.name for session in shelf.iterdir()}
    for record in new.glob(".git/worktrees/*/gitdir"):
        checkout = Path(checkout_of(record.parent))
        if sessions.intersection(checkout.parts) and checkout.is_dir():
            _relink(Git(checkout, {}).at(checkout, record.parent))


def _relink(git: Git) -> None:
    assert git.git_dir
    submodules.point(git.folder, git.git_dir)
    for submodule in submodules.checked_out(git):
        assert submodule.git_dir
        submodules.point(submodule.folder, submodule.git_dir)


def move_records(ledger: Path, old: str, new: str) -> None:
    """The present state: working directories, prompts and commands. Transcripts stay as they were said."""
    before = msgspec.json.encode(old)[1:-1]
    after = msgspec.json.encode(new)[1:-1]
    whole_path = re.compile(rb"(?:(?<![\w./-])|(?<=\\n))" + re.escape(before) + rb"(?=[\"'`/\\]|[.,:;)]?[ \"\\])")
    with closing(sqlite3.connect(ledger)) as db, db:
        db.create_function("moved", 1, lambda data: whole_path.sub(lambda _: after, data))
        db.execute("UPDATE records SET data = moved(data) WHERE instr(data, ?)", [before])
