"""Which of a checkout's files are kept."""

import os
import re
from bisect import bisect_left
from functools import cached_property
from pathlib import Path

from legion_core.config.paths import state_dir
from legion_core.workspace.dependencies import file_kinds
from legion_core.workspace.snapshots.git_state import GitState
from legion_core.workspace.snapshots.records import Keeping, parent_of

MAX_FILE = 100 << 20
MAX_FOLDER = 1 << 30  # for one in which git tracks nothing, like the next
MAX_FOLDER_FILES = 100_000
MAX_AT_ONCE = 2 << 30  # of untracked files in one snapshot, as when Legion is started in a home folder
_TOOL_CACHES = file_kinds.any_of("__pycache__ .pytest_cache .mypy_cache .ruff_cache")
# People keep things in these by hand, beside what a build makes. The rest of their names are tools' own.
_BUILD_FOLDERS = file_kinds.any_of("build _build dist target cmake-build-* zig-out .output vendor .bundle")
_CARGO = r"target/([^/]+/)?(debug|release)"
_INTERMEDIATE = re.compile(
    rf"\.(o|lo|class|pyc|gcda|gcno|rlib|rmeta)\Z|(^|/)({_CARGO}/(deps|build|incremental|examples|\.fingerprint)"
    r"|target/(doc|(test-)?classes)|build/(classes|intermediates|kotlin|_deps|\.transforms))\Z"
)
_COMPILED = (b"\x7fELF", b"!<ar", b"\0asm", b"\xcf\xfa\xed\xfe")


class Selection:
    """Judges the paths that are new in one snapshot. Whatever git tracks is a source, whatever its folder is called."""

    def __init__(self, top: Path, git: GitState, *, keeps_builds: bool) -> None:
        """A worktree does not keep its build folders: nobody has put anything there by hand."""
        self._keeps_builds = keeps_builds
        self._built = {b"": False}
        self._top = top
        self._git = git
        self._room = MAX_AT_ONCE
        self._measured = b"/"  # the folder that was last found small enough, and so is all that it holds

    @cached_property
    def tracked(self) -> list[bytes]:
        """In order. Each ends with a slash, so that a folder's name begins those of its files."""
        return sorted(path + b"/" for path in self._git.tracked())

    def _is_tracked(self, path: bytes) -> bool:
        """Or holds a file that is."""
        at = bisect_left(self.tracked, path + b"/")
        return at < len(self.tracked) and self.tracked[at].startswith(path + b"/")

    @cached_property
    def _state(self) -> Path:
        return state_dir().resolve()

    def of_folder(self, path: bytes) -> Keeping:
        name = os.fsdecode(path)
        if _TOOL_CACHES.search(name) or self._top / name == self._state:
            return "left out"
        if self._is_tracked(path):
            return "kept"
        if self._is_generated(path, name):
            return "left out"
        if path.startswith(self._measured):
            return "kept"
        size = self._size_of(path)
        if size is None:
            return "large"
        self._room -= size
        self._measured = path + b"/"
        return "kept"

    def is_built(self, folder: bytes) -> bool:
        """Whether it is a build folder that git ignores, or lies in one."""
        if folder not in self._built:
            is_named = self._keeps_builds and _BUILD_FOLDERS.search(os.fsdecode(folder)) and not _is_gits(folder)
            self._built[folder] = self.is_built(parent_of(folder)) or bool(is_named and self._git.ignores(folder))
        return self._built[folder]

    def is_intermediate(self, path: bytes) -> bool:
        return bool(_INTERMEDIATE.search(os.fsdecode(path))) and self.is_built(parent_of(path))

    def keeps_file(self, path: bytes, size: int, *, is_new: bool) -> bool:
        if size > MAX_FILE:
            return False
        if not is_new or path.startswith(self._measured):
            return True
        if size <= self._room:
            self._room -= size
            return True
        return self._is_tracked(path)

    def _is_generated(self, path: bytes, name: str) -> bool:
        if _is_gits(path):
            return False
        if file_kinds.is_plainly_dependencies(self._top, name) or self.is_intermediate(path):
            return True
        if _BUILD_FOLDERS.search(name) and self.is_built(path):
            return False
        if os.path.exists(self._top / name / "CACHEDIR.TAG"):
            return True
        looks_built = file_kinds.BUILD_OUTPUT.search(name) or file_kinds.CACHES.search(name)
        if not (looks_built or file_kinds.is_dependencies(self._top, name)):
            return False
        return self.is_built(parent_of(path)) or self._git.ignores(path)

    def _size_of(self, start: bytes) -> int | None:
        """Of what would be copied. None as soon as that is too much."""
        size = count = 0
        top = os.fsencode(self._top).rstrip(b"/") + b"/"
        for absolute, inner, names in os.walk(top + start):
            folder = absolute.removeprefix(top) + b"/"
            inner[:] = [name for name in inner if not self._is_generated(folder + name, os.fsdecode(folder + name))]
            files = [folder + name for name in names if not self.is_intermediate(folder + name)]
            count += len(inner) + len(files)
            if count > MAX_FOLDER_FILES:
                return None
            size += sum(_copied_size(top + path) for path in files)
            if size > min(MAX_FOLDER, max(self._room, 1 << 20)):
                return None
        return size


def _copied_size(path: bytes) -> int:
    try:
        size = os.lstat(path).st_size
    except OSError:
        return 0
    return size if size <= MAX_FILE else 0


def is_program(top: Path, path: bytes) -> bool:
    """Compiled code under a build folder's name. A linker deletes it before it writes, which a hard link outlasts."""
    if not any(_BUILD_FOLDERS.search(os.fsdecode(name)) for name in path.split(b"/")[:-1]):
        return False
    try:
        with open(top / os.fsdecode(path), "rb") as file:
            return file.read(4) in _COMPILED
    except OSError:
        return False


def _is_gits(path: bytes) -> bool:
    """A nested repository may have a branch called `build/x`."""
    return b".git" in path.split(b"/")
