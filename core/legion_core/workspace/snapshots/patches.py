"""Recorded changes as a patch, in git's form."""

import stat
from collections.abc import Iterable, Iterator

import pygit2

from legion_core.workspace.snapshots.objects import Objects
from legion_core.workspace.snapshots.planning import Overlap, joined, merge
from legion_core.workspace.snapshots.records import Change, Entry, Key

MAX_PATCH = 8 << 20


def patch_of(objects: Objects, changes: Iterable[Change]) -> str:
    """Only these changes: whatever else was edited between them is in neither side."""
    parts = []
    size = 0
    for _, run in sorted(by_file(changes).items()):
        for change in _combined(objects, run):
            parts.append(_file_patch(objects, change, brief=size > MAX_PATCH))
            size += len(parts[-1])
    return "".join(parts)


def by_file(changes: Iterable[Change]) -> dict[Key, list[Change]]:
    """Less folders, and git's own files."""
    return joined(change for change in changes if _is_shown(change))


def _is_shown(change: Change) -> bool:
    if change.kind != "file" or b".git" in change.path.split(b"/")[:-1]:
        return False
    return any(entry and not entry.is_folder for entry in (change.before, change.after))


def _combined(objects: Objects, run: list[Change]) -> Iterator[Change]:
    """One change, unless a later one builds on lines that someone else wrote."""
    whole = run[0]
    for change in run[1:]:
        try:
            whole = Change("file", change.path, whole.before, merge(objects, change, whole.after))
        except Overlap:
            yield whole
            whole = change
    yield whole


def _file_patch(objects: Objects, change: Change, *, brief: bool) -> str:
    before = change.before if change.before and not change.before.is_folder else None
    after = change.after if change.after and not change.after.is_folder else None
    if before == after:
        return ""
    lines = [f"diff --git a/{change.name} b/{change.name}"]
    if before and after:
        if before.mode != after.mode:
            lines += [f"old mode {before.mode:o}", f"new mode {after.mode:o}"]
    elif before:
        lines.append(f"deleted file mode {before.mode:o}")
    elif after:
        lines.append(f"new file mode {after.mode:o}")
    old_name = f"a/{change.name}" if before else "/dev/null"
    new_name = f"b/{change.name}" if after else "/dev/null"
    old = None if brief else _text(objects, before)
    new = None if brief else _text(objects, after)
    if old is None or new is None:
        lines.append(f"Binary files {old_name} and {new_name} differ")
    elif old != new:
        _, mark, hunks = pygit2.Patch.create_from(old, new).data.partition(b"\n@@")
        lines += [f"--- {old_name}", f"+++ {new_name}" + (mark + hunks).decode(errors="replace").removesuffix("\n")]
    return "\n".join(lines) + "\n"


def _text(objects: Objects, entry: Entry | None) -> bytes | None:
    if entry is None:
        return b""
    if stat.S_ISLNK(entry.mode):
        return entry.content
    return objects.text(entry.content) if entry.is_kept_file else None
