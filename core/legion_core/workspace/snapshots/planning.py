"""Works out what to write so that some changes are made to files that others may have edited since."""

import stat
from collections.abc import Iterable

from msgspec import Struct

from legion_core.workspace.snapshots.journal import Journal
from legion_core.workspace.snapshots.objects import Objects
from legion_core.workspace.snapshots.records import Change, Entry, Key, parent_of

_NEW_FOLDER = Entry(stat.S_IFDIR | 0o755)


class Overlap(Exception):
    """Both sides changed the same thing."""


class Plan(Struct):
    changes: list[Change]  # each from what is there now
    overlaps: list[Key]
    unkept: list[bytes]  # paths of which there is no copy to put back, or would be none afterwards


def merge(objects: Objects, change: Change, ours: Entry | None) -> Entry | None:
    """`ours`, with the change made to it. Raises Overlap."""
    base = change.before
    theirs = change.after
    if ours in (base, theirs):
        return theirs
    if ours and ours.is_folder and (theirs is None or theirs.is_folder) and (base is None or base.is_folder):
        return ours if base and theirs else theirs
    if ours is None and base and theirs and base.is_folder and theirs.is_folder:
        return None
    if not (base and ours and theirs and base.is_kept_file and ours.is_kept_file and theirs.is_kept_file):
        raise Overlap
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    if base.content == theirs.content:
        return Entry(mode, ours.content)
    if ours.content in (base.content, theirs.content):
        return Entry(mode, theirs.content)
    content = objects.merge(base.content, ours.content, theirs.content)
    if content is None:
        raise Overlap
    return Entry(mode, content)


def joined(changes: Iterable[Change]) -> dict[Key, list[Change]]:
    """By path. Those with no other edit between them become one."""
    runs: dict[Key, list[Change]] = {}
    for change in changes:
        run = runs.setdefault(change.key, [])
        if run and run[-1].after == change.before:
            last = run.pop()
            inode = change.inode if change.inode == last.inode else 0
            change = Change(change.kind, change.path, last.before, change.after, inode)
        if change.before != change.after:
            run.append(change)
    return {key: run for key, run in runs.items() if run}


def plan(journal: Journal, objects: Objects, changes: Iterable[Change], *, resuming: bool = False) -> Plan:
    """`resuming`: these were being written when the process died, so one may be half made."""
    result = Plan([], [], [])
    planned: dict[Key, Change] = {}
    for key, run in sorted(joined(changes).items()):
        now = journal.entry(*key)
        target = now
        try:
            for change in run:
                target = change.after if resuming and _is_half_made(change, now) else merge(objects, change, target)
        except Overlap:
            result.overlaps.append(key)
            continue
        if target == now:
            continue
        if not _can_replace(objects, now, target):
            result.unkept.append(key[1])
            continue
        inode = run[0].inode if all(change.inode == run[0].inode for change in run) else 0
        planned[key] = Change(*key, now, target, inode)
    result.overlaps += _fit_folders(journal, planned)
    result.changes = sorted(planned.values(), key=lambda change: change.key)
    return result


def _is_half_made(change: Change, now: Entry | None) -> bool:
    """These take more than one step to write."""
    if change.inode or change.key == ("ref", b"refs/stash") or change.key == ("ref", b"HEAD"):
        return True
    sides = [entry for entry in (change.before, change.after) if entry]
    if change.kind == "staged":  # an entry gets its marks only once it is written
        return now is None or any(entry.content.startswith(now.content.rstrip()) for entry in sides)
    return now is None and any(entry.is_folder for entry in sides)


def _can_replace(objects: Objects, now: Entry | None, target: Entry | None) -> bool:
    if now and target and now.is_folder and target.is_folder:
        return True
    if target and target.keeping == "unreadable":
        return False
    unkept = [entry for entry in (now, target) if entry and entry.keeping in ("large", "left out")]
    return all(not entry.is_folder and objects.held(entry.content) for entry in unkept)


def _fit_folders(journal: Journal, planned: dict[Key, Change]) -> list[Key]:
    """A folder stays while anything in it does, and whatever is written needs its folders. Returns what cannot fit."""

    def final(path: bytes) -> Entry | None:
        change = planned.get(("file", path))
        return change.after if change else journal.entry("file", path)

    def has_room(folder: bytes) -> bool:
        if not folder or folder == b".git":
            return True
        if entry := final(folder):
            return entry.is_folder
        if not has_room(parent_of(folder)):
            return False
        planned["file", folder] = Change("file", folder, None, _NEW_FOLDER)
        return True

    overlaps = []
    files = sorted((change for change in planned.values() if change.kind == "file"), key=lambda change: change.path)
    for change in reversed(files):
        if change.before and change.before.is_folder and not (change.after and change.after.is_folder):
            names = journal.children(change.path).keys() - {b"__pycache__"}
            if any(final(change.path + b"/" + name) for name in names):
                del planned[change.key]
                if change.after:
                    overlaps.append(change.key)
    for change in files:
        if change.key in planned and change.after and not has_room(parent_of(change.path)):
            del planned[change.key]
            overlaps.append(change.key)
    return overlaps
