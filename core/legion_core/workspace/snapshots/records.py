"""What the snapshot store records. Paths are bytes, since a file's name need not be text."""

import os
import stat
import time
from typing import Literal

from msgspec import Struct, field

from legion_core.protocol.tools import Access

Kind = Literal["file", "ref", "staged"]
Keeping = Literal["kept", "large", "unreadable", "left out"]  # left out: a dependency or build folder
Key = tuple[Kind, bytes]
Rewrites = list[tuple[bytes, bytes]]  # what a file tool read, and what it wrote in its place


class Entry(Struct, frozen=True, array_like=True):
    """A file, link or folder at one moment; or, with no mode, a ref or a path in git's index."""

    mode: int
    content: bytes = b""  # the ids of a file's blobs, a link's target, or git's value
    keeping: Keeping = "kept"

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_kept_folder(self) -> bool:
        return self.is_folder and self.keeping == "kept"

    @property
    def is_kept_file(self) -> bool:
        return stat.S_ISREG(self.mode) and self.keeping == "kept"


class Change(Struct, frozen=True, array_like=True):
    """One path or ref, before and after. None is nothing there."""

    kind: Kind
    path: bytes
    before: Entry | None
    after: Entry | None
    inode: int = 0  # of a file with hard links that was written in place, and so must be put back in place
    is_unsure: bool = False  # some or all of it may be the user's

    @property
    def key(self) -> Key:
        return self.kind, self.path

    @property
    def name(self) -> str:
        return printable(self.path)

    @property
    def is_working_file(self) -> bool:
        return self.kind == "file" and not self.path.startswith(b".git/")

    def reversed(self) -> "Change":
        return Change(self.kind, self.path, self.after, self.before, self.inode)


class Turn(Struct, frozen=True, array_like=True):
    """An agent's work from one message that it was given to the next; or one merge."""

    session: str
    node: int
    number: int
    title: str
    is_merge: bool = False


class Call(Struct, frozen=True, array_like=True):
    """A tool call that may change files."""

    turn: Turn
    step: Turn  # what one undo takes back: in the user's checkout, the root's turn, with all that its children do
    path: bytes | None = None  # the one file that it writes, if that is known
    began: float = field(default_factory=time.time)
    access: Access = "outside"  # with any other it is a command in a sandbox, which may have a witness
    merged: tuple[bytes, ...] = ()  # the two commits whose difference a merge brings
    grace: float = 0  # seconds for which all that changes is taken for its work, on a machine that has no witnesses
    inode: int = 0  # of `path`, if the file has other names

    def may_change(self, change: Change) -> bool:
        if self.path is None or (self.inode and change.inode == self.inode):
            return True
        return change.kind == "file" and (self.path + b"/").startswith(change.path + b"/")


class Recorded(Struct, frozen=True):
    """A change that an agent made."""

    id: int  # later ones have greater ids
    turn: Turn
    step: Turn
    at: float  # when the call began
    change: Change


class Restore(Struct, array_like=True):
    """An undo or a redo, as it is written down before the first file changes."""

    step: Turn
    changes: list[Change]
    undoes: list[int] = []  # the ids of recorded changes
    redoes: int = 0  # the id of an earlier undo
    notes: list[str] = []  # on what it leaves as it is
    has_merge: bool = False


def printable(path: bytes) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in os.fsdecode(path))


def parent_of(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]
