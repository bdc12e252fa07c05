"""Reads a change from git, and writes its variants back as commits that no ref names."""

import asyncio
import os
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from legion_core.evidence.baseline import name_of
from legion_core.evidence.kinds import is_test_code, kind_of
from legion_core.evidence.oracles import find_oracles, with_old_definition
from legion_core.evidence.results import Check
from legion_core.evidence.strays import find_strays
from legion_core.evidence.tidying import cleared_functions
from legion_core.evidence.usage import LARGEST
from legion_core.evidence.variants import Doubt, Edited, Files, Variant, Variants, variants_of, with_raising
from legion_core.git.blobs import small_blobs
from legion_core.git.program import naming_disk_faults
from legion_core.git.reading import ABSENT, FileChange, file_changes
from legion_core.git.repository import Commit, Repository

_REGULAR = ("100644", "100755")
_SHELL = r"&&|\|\||;|(ba)?sh"  # as in `./check` or `sh ci/check.sh`, which belong to the tests
_INTERPRETER = r"\S*(python[\d.]*|node|tsx|ruby|perl)|run"  # whose script may also be the product


_tested: dict[str, bool] = {}  # by tree: many changes have one base, and it may have a great many files


async def paths_in(repository: Repository, tree: str) -> list[str]:
    return (await repository.git("ls-tree", "-r", "-z", "--name-only", tree)).split("\0")[:-1]


async def _has_tests(repository: Repository, tree: str) -> bool:
    if tree not in _tested:
        _tested[tree] = await asyncio.to_thread(any, map(is_test_code, await paths_in(repository, tree)))
    return _tested[tree]


class ChangeTrees:
    """One change, and the commits of its variants."""

    def __init__(self, repository: Repository, base: Commit, commit: Commit) -> None:
        self._repository = repository
        self._commits: dict[Variant, Commit] = {"base": base, "change": commit}
        self._entries: dict[str, FileChange] = {}
        self._changed: dict[str, Edited] = {}
        self._variants: Variants | None = None

    async def read(self, checks: tuple[Check, ...], tests: Collection[str] = ()) -> Variants:
        """`tests` are those that the checks ran on the change."""
        base = self._commits["base"]
        commit = self._commits["change"]
        changes = await file_changes(self._repository.git, base.tree, commit.tree)
        self._entries = {one.path: one for one in changes}
        blobs = {one.old_blob for one in changes if one.old_mode in _REGULAR}
        texts = await self._texts(blobs | {one.blob for one in changes if one.mode in _REGULAR})

        def content(mode: str, blob: str) -> bytes | None:
            # In place of what is not read: unlike any other version, and with nothing in it to garble.
            unread = bytes(byte | 0x80 for byte in blob.encode())
            return None if mode == ABSENT else texts.get(blob, unread)

        changed = [
            Edited(one.path, content(one.old_mode, one.old_blob), content(one.mode, one.blob)) for one in changes
        ]
        self._changed = {file.path: file for file in changed}
        has_tests = await _has_tests(self._repository, base.tree)
        tidied = {file.path for file in changed if await self._is_tidied(file)}
        strays = await find_strays(self._repository, (base.tree, commit.tree), changed)
        support = _after(checks, _SHELL) | strays.support
        run = _after(checks, _INTERPRETER) | _collected(changed, tests)
        doubtful = [file.path for file in changed if file.old and file.path in run and kind_of(file.path) == "source"]
        doubtful = list(dict.fromkeys(doubtful + strays.doubtful))
        sources = [file for file in changed if file.path not in support and file.path not in strays.doubtful]
        oracles = await find_oracles(self._repository, base.tree, sources)
        self._variants = await asyncio.to_thread(
            variants_of,
            changed,
            has_tests=has_tests,
            support=support,
            doubtful=[*(Doubt((path,)) for path in doubtful), *oracles],
            tidied=tidied,
        )
        return self._variants

    async def _is_tidied(self, file: Edited) -> bool:
        """The checks would not notice the loss of a function that only untested code calls, so none may name it."""
        if kind_of(file.path) != "source" or not file.old or not file.new:
            return False
        names = await asyncio.to_thread(cleared_functions, file.path, file.old, file.new)
        if not names:
            return names is not None
        words = [word for name in names for word in ("-e", name)]
        found = await self._repository.git.attempt("grep", "-qwF", *words, self._commits["change"].tree, "--", ":!*.md")
        return found.code == 1

    async def _texts(self, ids: set[str]) -> dict[str, bytes]:
        """A large file is not read: it is swapped whole, and never broken."""
        texts = await small_blobs(self._repository, ids, LARGEST)
        return {id: text for id, text in texts.items() if not text.startswith(b"version https://git-lfs")}

    async def commit(self, variant: Variant, functions: tuple[str, ...] = (), put_back: tuple[str, ...] = ()) -> Commit:
        """With `functions`, only those are broken. The files and definitions in `put_back` are as the base has them."""
        if put_back:
            assert self._variants
            files = dict(self._variants.files[variant])
            for path, _, definition in (name.partition("::") for name in put_back):
                file = self._changed[path]
                content = files.get(path, file.new)
                files[path] = with_old_definition(file, content, definition) if definition else file.old
            return await self._commit_with(files, variant)
        if functions:
            assert self._variants
            files = await asyncio.to_thread(with_raising, self._variants.rewritten, functions)
            return await self._commit_with(files, variant)
        if variant not in self._commits:
            assert self._variants
            self._commits[variant] = await self._commit_with(self._variants.files[variant], variant)
        return self._commits[variant]

    @naming_disk_faults
    async def _commit_with(self, files: Files, variant: Variant) -> Commit:
        git = self._repository.git
        change = self._commits["change"]
        lines = []
        for path, text in files.items():
            entry = self._entries[path]
            if text == self._changed[path].old:
                lines.append(f"{entry.old_mode} {entry.old_blob}\t{path}\0")
            else:
                written = await git("hash-object", "-w", "--no-filters", "--stdin", input=os.fsdecode(text or b""))
                lines.append(f"{entry.mode} {written}\t{path}\0")
        with TemporaryDirectory(prefix="legion-") as folder:
            env = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
            await git("read-tree", change.tree, env=env)
            await git("update-index", "--replace", "-z", "--index-info", input="".join(lines), env=env)
            tree = await git("write-tree", env=env)
        return await self._repository.commit(tree, change.id, f"To be checked: {variant}")


def _after(checks: tuple[Check, ...], starter: str) -> set[str]:
    """The files that the project's checks run as programs, by the pattern of the word before them."""
    scripts = set()
    for check in checks:
        with suppress(ValueError):
            words = [word for word in shlex.split(check.command) if check.project and not word.startswith("-")]
            folder = "."
            for before, word in zip(["&&", *words], words, strict=False):
                if before == "cd":
                    folder = os.path.join(folder, word)
                elif re.fullmatch(starter, before) and kind_of(word) != "manifest":
                    scripts.add(os.path.normpath(os.path.join(folder, word)))
    return scripts


def _collected(changed: list[Edited], tests: Collection[str]) -> set[str]:
    """The files in which pytest found test functions, whatever their names."""
    texts = {file.path: file.old for file in changed if file.old}
    found = ((test.partition("::")[0], name_of(test)) for test in tests)
    return {path for path, name in found if f"def {name}(".encode(errors="replace") in texts.get(path, b"")}
