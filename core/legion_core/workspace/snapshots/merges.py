"""Picks out a merge's own changes by their content. Their times would not do: git goes on after the engine is killed,
and the user may save a file that it has just written."""

from io import BytesIO

from msgspec.structs import replace

from legion_core.workspace.snapshots.git_state import GitState
from legion_core.workspace.snapshots.objects import Objects
from legion_core.workspace.snapshots.records import Change, Entry, Key, parent_of


class Merge:
    """The difference between two commits, on its way into a checkout that may hold uncommitted work."""

    def __init__(self, git: GitState, objects: Objects, old: bytes, new: bytes) -> None:
        self._git = git
        self._objects = objects
        self._old = old
        self._new = new
        self._blobs = git.differences(old, new)
        self._folders: set[bytes] = set()
        for path in self._blobs:
            while (path := parent_of(path)) and path not in self._folders:
                self._folders.add(path)

    def share_of(self, changes: list[Change]) -> dict[Key, Change]:
        """Where a path of the merge holds something else than the merge makes of it, the change is unsure."""
        moves = [move for change in changes if change.kind == "ref" and (move := self._move_in(change))]
        places = self._folders.union(self._blobs)
        met = [change for change in changes if change.kind != "ref" and change.path in places]
        differing = [change for change in met if not self._is_plain(change)]
        filtered = self._git.hashes([change.path for change in differing if change.kind == "file"])
        share = {change.key: change for change in (*moves, *met)}
        for change in differing:
            is_filtered = change.kind == "file" and filtered.get(change.path) in self._blobs.get(change.path, ())[1:]
            if not is_filtered and not self._is_merged(change):
                share[change.key] = replace(change, is_unsure=True)
        return share

    def _move_in(self, change: Change) -> Change | None:
        """Less any commits that the user has put on top."""
        if not (change.before and change.after and change.before.content.startswith(self._old)):
            return None
        branch = change.before.content.removeprefix(self._old)  # which only HEAD's value has
        tip = change.after.content[: len(self._old)]
        if change.after.content != tip + branch or not (tip == self._new or self._git.contains(tip, self._new)):
            return None
        return replace(change, after=Entry(0, self._new + branch))

    def _is_plain(self, change: Change) -> bool:
        """Whether it is the merge's very blob, or nothing in which the user could have work."""
        after = change.after
        if after is None or (change.kind == "file" and not after.is_kept_file):
            return True
        if change.path not in self._blobs:  # a file, where the merge has had a folder
            return False
        blob = after.content.hex().encode() if change.kind == "file" else after.content.split()[1]
        return blob == self._blobs[change.path][1]

    def _is_merged(self, change: Change) -> bool:
        """Whether it is what the merge makes of the user's uncommitted text."""
        if change.path not in self._blobs or change.after is None:
            return False
        base, theirs = map(self._content_of_blob, self._blobs[change.path])
        result = self._content_of(change, change.after)
        if result == theirs or change.before is None or (change.kind == "file" and not change.before.is_kept_file):
            return result == theirs
        return result == self._objects.merge(base, self._content_of(change, change.before), theirs)

    def _content_of(self, change: Change, entry: Entry) -> bytes:
        return entry.content if change.kind == "file" else self._content_of_blob(entry.content.split()[1])

    def _content_of_blob(self, blob: bytes) -> bytes:
        return self._objects.add(BytesIO(self._git.blob(blob)))
