"""Carries out an undo or a redo, and says what it did."""

import os
from pathlib import Path

from legion_core.protocol.commands import Undo
from legion_core.protocol.describe import names
from legion_core.workspace.dependencies.file_kinds import PINS
from legion_core.workspace.snapshots.history import History
from legion_core.workspace.snapshots.records import Change, Restore
from legion_core.workspace.snapshots.store import Store

TITLE_LENGTH = 60


def carry_out(history: History, command: Undo) -> str:
    if command.redo:
        return describe(history.redo(skip_overlaps=command.skip_overlaps))
    return describe(history.undo(skip_overlaps=command.skip_overlaps, unsure_too=command.unsure_too))


def carry_out_alone(project: Path, command: Undo) -> str:
    """Where there is no session to tell, as after `--no-session`."""
    store = Store(project, os.environ)
    try:
        return carry_out(store.history(project), command)
    finally:
        store.close()


def describe(restore: Restore) -> str:
    what = _brief(restore.step.title) if restore.step.is_merge else turn_name(restore.step.title)
    return "\n".join([f"{'Redid' if restore.redoes else 'Undid'} {what}.", *what_changed(restore)])


def turn_name(title: str) -> str:
    return f'the turn "{_brief(title)}"' if title else "a turn"


def _brief(title: str) -> str:
    title = "".join(letter if letter.isprintable() else "?" for letter in title)
    return title if len(title) <= TITLE_LENGTH else title[: TITLE_LENGTH - 1] + "…"


def what_changed(restore: Restore) -> list[str]:
    files = [change for change in restore.changes if change.kind == "file" and _is_worth_naming(change, restore)]
    refs = [change for change in restore.changes if change.kind == "ref"]
    groups = {
        "Changed": [change.name for change in files if change.before and change.after],
        "Put back": [change.name for change in files if not change.before],
        "Removed": [change.name for change in files if not change.after],
        "In git": [words for change in refs if (words := _ref_words(change))],
    }
    if any(change.kind == "staged" for change in restore.changes):
        groups["In git"].append("the index")
    lines = [f"  {label}: {names(items)}" for label, items in groups.items() if items]
    if pins := [change.name for change in files if PINS.search(change.name)]:
        lines.append(f"Installed packages are left as they are. Install again, to match {names(pins)}.")
    if not restore.changes and not restore.notes:
        lines.append("The files were like that already.")
    return [*lines, *restore.notes]


def _is_worth_naming(change: Change, restore: Restore) -> bool:
    """Git's own files are not, nor is a folder, unless there is nothing else."""
    if b".git" in change.path.split(b"/"):
        return False
    return not _is_folder(change) or all(map(_is_folder, restore.changes))


def _is_folder(change: Change) -> bool:
    return all(entry is None or entry.is_folder for entry in (change.before, change.after))


def _ref_words(change: Change) -> str:
    name = change.name.removeprefix("refs/").removeprefix("heads/")
    if change.path == b"refs/stash":
        return "the stash"
    if change.after is None:
        return f"{name} is deleted"
    commit, _, branch = change.after.content.decode(errors="replace").partition(" ")
    if change.path != b"HEAD" or not branch:
        return f"{name} is at {commit[:8]}"
    if change.before and change.before.content.partition(b" ")[2] != change.after.content.partition(b" ")[2]:
        return f"you are on {branch.removeprefix('refs/heads/')}"
    return ""
