"""Finds what a change adds that no merge request should carry. What its base had already is not the change's doing."""

import asyncio
import os
import posixpath
import re
from collections.abc import Iterable

from msgspec import Struct

from legion_core.git.blobs import read_blobs, sizes_of
from legion_core.git.reading import FileChange, file_changes
from legion_core.git.repository import Repository
from legion_core.system.masking import real_secrets
from legion_core.system.spotting import in_base64
from legion_core.workspace.dependencies.file_kinds import is_named_like_dependencies

LARGEST = 10 * 2**20  # bytes. A file that LFS tracks is a small pointer in the tree.
LINK = "120000"
FILES = ("100644", "100755", LINK)

_IN_ENVIRONMENT = re.compile(r"(.+?)/(?:pyvenv\.cfg$|conda-meta/)")
# The header alone is no key: a parser has it too. A line of base64 follows it, or a long one in a quoted string.
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    rb"(?:(?:\\[rn]|\s|[\w-]{1,30}: [^\n]{0,100}\n){1,80}+[A-Za-z0-9+/=]{4,}+(?=[\r\n\\]|$)"
    rb"|(?:\\[rn]|[\s\"'+,]){1,80}+[A-Za-z0-9+/]{40,}+)[A-Za-z0-9+/=\s\\]{0,200}"
)


class Unwanted(Struct, frozen=True):
    """One file or folder, and what is wrong with it."""

    path: str
    fault: str
    cure: str
    blob: str = ""
    is_secret: bool = False
    size: int = 0  # bytes, if that is its fault

    @property
    def label(self) -> str:
        return f"{self.path} ({self.size / 2**20:.1f} MB)" if self.size else self.path

    @property
    def line(self) -> str:
        return f"- {self.path} {self.fault}. {self.cure}"

    @property
    def key(self) -> str:
        """The user's leave holds for these contents only."""
        return f"{self.path} {self.fault} {self.blob}"


async def find_unwanted(repository: Repository, old: str, new: str, secrets: Iterable[str]) -> list[Unwanted]:
    """Between two trees."""
    if old == new:
        return []
    changed = await file_changes(repository.git, old, new)
    written = [entry for entry in changed if entry.mode in FILES]
    folders = await _dependency_folders(repository, old, written)
    found = [Unwanted(f"{folder}/", "is a folder of dependencies", "Add it to .gitignore.") for folder in folders]
    inside = tuple(one.path for one in found)
    written = [entry for entry in written if not entry.path.startswith(inside)]
    old_blobs = {entry.old_blob for entry in changed if entry.old_mode in FILES}
    blobs = old_blobs | {entry.blob for entry in written}
    sizes = dict.fromkeys(blobs, 0) | await sizes_of(repository, blobs)
    for entry in written:
        was_large = entry.blob in old_blobs or (entry.old_mode in FILES and sizes[entry.old_blob] > LARGEST)
        if sizes[entry.blob] > LARGEST and not was_large:
            fault = f"is over 10 MB ({sizes[entry.blob] / 2**20:.1f} MB), and LFS does not track it"
            cure = "Delete it, or add it to .gitignore."
            found.append(Unwanted(entry.path, fault, cure, entry.blob, size=sizes[entry.blob]))
        if entry.mode == LINK and await _leads_out(repository, new, entry):
            cure = "Delete it, or give it a relative path that stays inside."
            found.append(Unwanted(entry.path, "is a symlink out of the repository", cure, entry.blob))
    readable = {blob: size for blob, size in sizes.items() if size <= LARGEST}
    return found + await _secrets(repository, written, old_blobs, readable, real_secrets(secrets))


async def _dependency_folders(repository: Repository, old: str, written: list[FileChange]) -> list[str]:
    folders = {match[1] for entry in written if (match := _IN_ENVIRONMENT.match(entry.path))}
    for folder in {posixpath.dirname(entry.path) for entry in written}:
        while folder:
            if is_named_like_dependencies(folder):
                folders.add(folder)
            folder = posixpath.dirname(folder)
    outermost: list[str] = []
    for folder in sorted(folders):
        if not any(folder.startswith(f"{outer}/") for outer in outermost):
            outermost.append(folder)
    return [folder for folder in outermost if await repository.git.ask("cat-file", "-e", f"{old}:{folder}") is None]


async def _leads_out(repository: Repository, tree: str, link: FileChange) -> bool:
    target = await repository.git("cat-file", "blob", link.blob)
    place = posixpath.normpath(posixpath.join(posixpath.dirname(link.path), target))
    if place.partition("/")[0] in ("", "..", ".git"):
        return True
    if ".." not in target:
        return False
    # It may climb out from wherever another link leads.
    asked = f"{tree}:{link.path}\0"
    followed = await repository.git("cat-file", "--batch-check", "--follow-symlinks", "-z", input=asked)
    return followed.startswith("symlink ")


async def _secrets(
    repository: Repository, written: list[FileChange], old_blobs: set[str], sizes: dict[str, int], secrets: list[str]
) -> list[Unwanted]:
    values = [os.fsencode(secret) for secret in secrets]
    values += [encoded for value in values for encoded in in_base64(value) if len(encoded) >= 12]

    async def held_by(blobs: set[str]) -> dict[str, set[bytes]]:
        held = {}
        async for contents in read_blobs(repository, {blob: sizes[blob] for blob in blobs if sizes.get(blob)}):
            held.update(await asyncio.to_thread(_search, contents, values))
        return held

    held = await held_by({entry.blob for entry in written} - old_blobs)
    known = set().union(*(await held_by(old_blobs)).values()) if held else set()
    found = []
    for entry in written:
        added = held.get(entry.blob, set()) - known
        is_named_so = entry.old_mode not in FILES and any(secret in entry.path for secret in secrets)
        if added & set(values) or is_named_so:
            cure = "Take it out, and read it from the environment."
            fault = "holds the value of one of the user's secrets"
            found.append(Unwanted(entry.path, fault, cure, entry.blob, is_secret=True))
        elif added:
            cure = "Take it out. A test can make a key as it runs."
            found.append(Unwanted(entry.path, "holds a private key", cure, entry.blob, is_secret=True))
    return found


def _search(contents: dict[str, bytes], values: list[bytes]) -> dict[str, set[bytes]]:
    held = {}
    for blob, data in contents.items():
        if hits := {value for value in values if value in data} | set(_PRIVATE_KEY.findall(data)):
            held[blob] = hits
    return held
