"""What no commit holds, and so travels beside the bundles: an agent's private folder, and included files."""

import os
import tarfile
from collections.abc import Iterable
from pathlib import Path

from legion_core.cluster.wire import Notes
from legion_core.git.worktree import PRIVATE
from legion_core.protocol.errors import Refusal
from legion_core.system.files import write_atomic

MOST_BYTES = 8 << 20


def read_notes(checkout: Path) -> Notes:
    """The private folder's regular files. No link is followed: the reader is not confined, and the writer is."""
    folder = checkout / PRIVATE
    notes = {}
    size = 0
    for parent, _, names in () if folder.resolve() != folder else os.walk(folder):
        for path in (Path(parent, name) for name in names):
            name = str(path.relative_to(folder))
            if path.is_symlink() or not path.is_file() or not _plain(name):
                continue
            if (size := size + len(name) + path.stat().st_size) > MOST_BYTES:
                raise Refusal("CHECKPOINT_REFUSED", f"{PRIVATE} holds over {MOST_BYTES >> 20} MB. Delete some of it.")
            notes[name] = path.read_bytes()
    return notes


def update_notes(checkout: Path, old: Notes, new: Notes) -> None:
    """Makes the changes that lead from `old` to `new`, and leaves all other files alone."""
    for name in [*(old.keys() - new.keys()), *(name for name in new if new[name] != old.get(name))]:
        path = checkout / PRIVATE / name
        if not _plain(name) or os.path.realpath(path) != str(path):
            raise Refusal("CHECKPOINT_REFUSED", f"{name[:200]!r} is not a plain file in {PRIVATE}.")
        if name in new:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, new[name])
        else:
            path.unlink(missing_ok=True)


def _plain(name: str) -> bool:
    return name.isprintable() and not {"", ".", "..", ".git"} & set(name.lower().split("/"))


def pack_included(project: Path, paths: Iterable[str], archive: Path) -> None:
    """What a link leads to goes in its place, since the host lacks it."""
    with tarfile.open(archive, "w", dereference=True) as packed:
        for path in paths:
            if os.access(project / path, os.R_OK):
                packed.add(project / path, path)


def unpack_included(archive: Path, checkout: Path) -> None:
    """Replaces no file of the commit's, and follows no link out of the checkout."""
    if not archive.exists():
        return
    try:
        with tarfile.open(archive) as packed:
            new = [member for member in packed if not os.path.lexists(checkout / member.name)]
            packed.extractall(checkout, new, filter="data")
    except tarfile.TarError as error:
        raise Refusal("START_FAILED", f"A file that .worktreeinclude names could not be copied: {error}") from None
