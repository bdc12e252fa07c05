"""The contents of kept files, in a git object database of the store's own."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import pygit2
from pygit2.enums import FileMode, MergeFlag, ObjectType

# pygit2 holds the interpreter's lock, so it is given a file in pieces. Those that an edit leaves alone are shared.
PIECE = 256 << 10
MAX_TEXT = 4 << 20  # for a merge or a diff, which take a file whole
_ID = 20


def ids_in(content: bytes) -> Iterator[bytes]:
    return (content[start : start + _ID] for start in range(0, len(content), _ID))


def content_of(data: bytes) -> bytes:
    """As `Objects.add` gives it."""
    return b"".join(_id_of(data[start : start + PIECE]) for start in range(0, len(data), PIECE))


def _id_of(piece: bytes) -> bytes:
    return hashlib.sha1(b"blob %d\0" % len(piece) + piece).digest()


class Objects:
    """Blobs, stored as they are on disk, with no filter.

    What the user's repository has already is taken by hard link. That costs no room, and outlasts their `git gc`.
    """

    def __init__(self, folder: Path, lender: Path | None) -> None:
        self._folder = folder
        self._lender = lender
        for name in ("pack", "large"):
            (folder / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        self._odb = pygit2.Odb(str(folder))

    def borrow_packs(self) -> None:
        for index in self._lender.glob("pack/pack-*.idx") if self._lender else ():
            with suppress(OSError):  # it is linked already, or on another file system
                for file in (index.with_suffix(".pack"), index):
                    with suppress(FileExistsError):
                        os.link(file, self._folder / "pack" / file.name)

    def add(self, file: BinaryIO) -> bytes:
        """Returns the content of an entry."""
        ids = []
        while piece := file.read(PIECE):
            ids.append(self._add_piece(piece))
        return b"".join(ids)

    def _add_piece(self, piece: bytes) -> bytes:
        blob = _id_of(piece)
        name = blob.hex()
        if not self._odb.exists(name) and not self._borrow(name):
            try:
                self._odb.write(ObjectType.BLOB, piece)
            except (OSError, pygit2.GitError):  # libgit2 gives the words of some earlier fault
                raise OSError("a copy could not be written") from None
        return blob

    def _borrow(self, name: str) -> bool:
        loose = f"{name[:2]}/{name[2:]}"
        if not self._lender or not os.path.isfile(f"{self._lender}/{loose}"):
            return False
        try:
            with suppress(FileExistsError):
                os.mkdir(f"{self._folder}/{name[:2]}", 0o700)
            os.link(f"{self._lender}/{loose}", f"{self._folder}/{loose}")
        except OSError:
            return False
        return True

    def pieces(self, content: bytes) -> Iterator[bytes]:
        for blob in ids_in(content):
            try:
                yield self._odb.read(blob.hex())[1]
            except (KeyError, pygit2.GitError):
                raise OSError(f"the kept copy {blob.hex()} is missing from {self._folder}, or damaged") from None

    def text(self, content: bytes) -> bytes | None:
        """None for a file that is binary, or too long to compare."""
        if len(content) // _ID * PIECE > MAX_TEXT:
            return None
        data = b"".join(self.pieces(content))
        return None if b"\0" in data else data

    def merge(self, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
        """The content with both sides' changes, or None if they overlap."""
        repository = pygit2.Repository()
        repository.set_odb(self._odb)
        trees = []
        for content in (base, ours, theirs):
            text = self.text(content)
            if text is None:
                return None
            builder = repository.TreeBuilder()
            builder.insert("file", self._odb.write(ObjectType.BLOB, text), FileMode.BLOB)
            trees.append(builder.write())
        merged = repository.merge_trees(trees[0], trees[1], trees[2], flags=MergeFlag(0))
        if merged.conflicts:
            return None
        return self.add(BytesIO(self._odb.read(merged["file"].id)[1]))

    # A file that is too large to copy is held by a hard link, which outlasts its deletion but not a write to it.

    def hold(self, path: bytes, found: os.stat_result) -> bytes:
        content = _version(found)
        with suppress(OSError):
            os.link(path, self._folder / "large" / content.decode())
        return content

    def held(self, content: bytes) -> Path | None:
        link = self._folder / "large" / content.decode()
        with suppress(OSError):
            if _version(link.stat()) == content:
                return link
        return None

    # Giving room back

    def size(self) -> int:
        """What deleting it would free. A file that the user has too counts for nothing."""
        sizes = (file.lstat() for file in self._folder.glob("*/*"))
        return sum(found.st_blocks * 512 for found in sizes if found.st_nlink == 1)

    def keep_only(self, blobs: set[bytes], large: set[bytes]) -> None:
        names = {blob.hex() for blob in blobs}
        self._return_packs(names)
        for file in self._folder.glob("??/*"):
            if file.parent.name + file.name not in names:
                file.unlink()
        for file in self._folder.glob("tmp_object_*"):  # left by a crash
            file.unlink()
        for file in self._folder.glob("large/*"):
            if file.name.encode() not in large:
                file.unlink()

    def _return_packs(self, names: set[str]) -> None:
        """Deletes the packs that the user's repository has dropped, once all that is needed of them is elsewhere."""
        dropped = [pack for pack in self._folder.glob("pack/*.pack") if pack.stat().st_nlink == 1]
        if not dropped:
            return
        self.borrow_packs()
        rest = pygit2.Odb()
        rest.add_backend(pygit2.OdbBackendLoose(str(self._folder), -1, False), 1)
        if self._lender:
            rest.add_backend(pygit2.OdbBackendPack(str(self._lender)), 0)
        for name in names:
            if not rest.exists(name) and self._odb.exists(name):
                rest.write(ObjectType.BLOB, self._odb.read(name)[1])
        for pack in dropped:
            pack.with_suffix(".idx").unlink(missing_ok=True)
            pack.unlink()
        self._odb = pygit2.Odb(str(self._folder))


def _version(found: os.stat_result) -> bytes:
    return b"%d-%d-%d" % (found.st_ino, found.st_size, found.st_mtime_ns)
