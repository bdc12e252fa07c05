"""Takes files or lines back out of a change, and puts them in again. It makes trees, and touches no checkout."""

import os
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from legion_core.git import reading
from legion_core.git.program import Git, output_of
from legion_core.git.repository import Repository
from legion_core.protocol.comments import Cut
from legion_core.protocol.errors import Refusal
from legion_core.protocol.patch_lines import Row, read_patch

_PLAIN_MODES = {"000000", "100644", "100755"}  # of a file that is absent, or has lines


class _Entry(Struct, frozen=True):
    """Of a tree. One that is absent has a mode of zeros."""

    mode: str
    id: str
    path: str

    def __str__(self) -> str:
        return f"{self.mode} {self.id}\t{self.path}\0"


async def without(repository: Repository, old: str, new: str, cuts: Sequence[Cut]) -> str:
    """The tree `new`, but as `old` has it in these places."""
    changed = await _changed(repository.git, old, new)
    patch = read_patch(await reading.patch(repository, old, new))
    rows = {file.path: patch.rows_of(index) for index, file in enumerate(patch.files)}
    entries = []
    for cut in cuts:
        if cut.path not in changed:
            raise Refusal("NOT_FOUND", f"It does not change {cut.path}. Name a file from the repository's top.")
        before, after = changed[cut.path]
        if _is_whole(cut, before, after, rows.get(cut.path, [])):
            entries += [_Entry("0", after.id, after.path), before]
            continue
        contents = [await reading.blob(repository, entry.id) or b"" for entry in (before, after)]
        content = os.fsdecode(reverted(contents[0], contents[1], rows.get(cut.path, []), cut))
        blob = await repository.git("hash-object", "-w", "--no-filters", "--stdin", input=content)
        entries.append(_Entry(after.mode if int(after.mode) else before.mode, blob, after.path))
    async with _index(repository, new) as git:
        await git("update-index", "--replace", "-z", "--index-info", input="".join(map(str, entries)))
        return await git("write-tree")


async def with_files(repository: Repository, tree: str, source: str, paths: Collection[str]) -> str:
    """`tree`, but with these files as `source` has or lacks them."""
    changes = await reading.file_changes(repository.git, tree, source)
    entries = (_Entry(one.mode, one.blob, one.path) for one in changes if one.path in paths)
    async with _index(repository, tree) as git:
        await git("update-index", "--replace", "-z", "--index-info", input="".join(map(str, entries)))
        return await git("write-tree")


def _is_whole(cut: Cut, before: _Entry, after: _Entry, rows: list[Row]) -> bool:
    """A new file with every line taken out is no empty file."""
    if not (cut.added or cut.removed) or not {before.mode, after.mode} <= _PLAIN_MODES:
        return True
    comes_or_goes = not (int(before.mode) and int(after.mode))
    return comes_or_goes and len({*cut.added, *cut.removed}) == sum(row.kind in "+-" for row in rows)


def reverted(old: bytes, new: bytes, rows: list[Row], cut: Cut) -> bytes:
    """`rows` are those of the patch between them."""
    before = BytesIO(old).readlines()
    after = BytesIO(new).readlines()
    added = set(cut.added)
    removed = set(cut.removed)
    lines: list[bytes] = []
    copied = 0  # lines of `after`
    for row in rows:
        if row.kind == "-" and row.old in removed:
            lines.append(before[row.old - 1])
        elif row.new:
            is_cut = row.kind == "+" and row.new in added
            lines += after[copied : row.new - 1 if is_cut else row.new]
            copied = row.new
    lines += after[copied:]
    ended = [line if line.endswith(b"\n") else line + b"\n" for line in lines[:-1]]
    return b"".join([*ended, *lines[-1:]])


async def _changed(git: Git, old: str, new: str) -> dict[str, tuple[_Entry, _Entry]]:
    """Each file before and after, by the name that a patch gives it."""
    fields = iter((await git("diff-tree", "-r", "-M", "-z", "--raw", old, new)).split("\0")[:-1])
    changed = {}
    for field in fields:
        old_mode, new_mode, old_id, new_id, status = field.removeprefix(":").split()
        old_path = next(fields)
        path = next(fields) if status.startswith("R") else old_path
        name = os.fsencode(path).decode(errors="replace")
        changed[name] = _Entry(old_mode, old_id, old_path), _Entry(new_mode, new_id, path)
    return changed


async def save_patch(repository: Repository, old: str, new: str, file: Path) -> None:
    """One that `git apply` takes, whatever the files hold."""
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with file.open("wb") as stream:
        options = ("--patch", "--binary", "--full-index", "-M", "--no-ext-diff", "--no-textconv")
        done = await repository.git.attempt("diff-tree", *options, old, new, into=stream)
    if done.code:
        raise Refusal("GIT_FAILED", f"{file} could not be written: {output_of(done)}")


async def with_patch(repository: Repository, tree: str, file: Path, *options: str) -> str | None:
    """None if it does not fit."""
    async with _index(repository, tree) as git:
        done = await git.attempt("apply", "--cached", "--3way", "--whitespace=nowarn", *options, "--", str(file))
        return None if done.code else await git("write-tree")


@asynccontextmanager
async def _index(repository: Repository, tree: str) -> AsyncIterator[Git]:
    with TemporaryDirectory(prefix="legion-") as folder:
        git = repository.git.using(repository.git.env)
        git.env["GIT_INDEX_FILE"] = f"{folder}/index"
        await git("read-tree", tree)
        yield git
