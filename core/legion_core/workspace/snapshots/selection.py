"""Which of a checkout's files are kept."""

import os
from bisect import bisect_left
from functools import cached_property
from pathlib import Path

from legion_core.config.paths import state_dir
from legion_core.workspace.dependencies import file_kinds
from legion_core.workspace.snapshots.git_state import GitState
from legion_core.workspace.snapshots.records import Keeping

MAX_FILE = 100 << 20
MAX_FOLDER = 1 << 30  # for one in which git tracks nothing, like the next
MAX_FOLDER_FILES = 100_000
MAX_AT_ONCE = 2 << 30  # of untracked files in one snapshot, as when Legion is started in a home folder
_TOOL_CACHES = file_kinds.any_of("__pycache__ .pytest_cache .mypy_cache .ruff_cache")


class Selection:
    """Judges the paths that are new in one snapshot. Whatever git tracks is a source, whatever its folder is called."""

    def __init__(self, top: Path, git: GitState) -> None:
        self._top = top
        self._git = git
        self._room = MAX_AT_ONCE
        self._measured = b"/"  # the folder that was last found small enough, and so is all that it holds

    @cached_property
    def tracked(self) -> list[bytes]:
        """In order. Each ends with a slash, so that a folder's name begins those of its files."""
        return sorted(path + b"/" for path in self._git.tracked())

    def is_tracked(self, path: bytes) -> bool:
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
        if self.is_tracked(path):
            return "kept"
        if self._is_generated(path, name):
            return "left out"
        if path.startswith(self._measured):
            return "kept"
        size = self._size_of(self._top / name)
        if size is None:
            return "large"
        self._room -= size
        self._measured = path + b"/"
        return "kept"

    def keeps_file(self, path: bytes, size: int, *, is_new: bool) -> bool:
        if size > MAX_FILE:
            return False
        if not is_new or path.startswith(self._measured):
            return True
        if size <= self._room:
            self._room -= size
            return True
        return self.is_tracked(path)

    def _is_generated(self, path: bytes, name: str) -> bool:
        if b".git" in path.split(b"/"):  # a nested repository may have a branch called `build/x`
            return False
        if self._is_dependencies(str(self._top), name):
            return True
        looks_built = file_kinds.BUILD_OUTPUT.search(name) or file_kinds.CACHES.search(name)
        if not (looks_built or file_kinds.is_dependencies(self._top, name)):
            return False
        return file_kinds.is_made_by_a_tool(self._top / name) and self._git.ignores(path)

    def _size_of(self, top: Path) -> int | None:
        """Of what would be copied. None as soon as that is too much."""
        size = count = 0
        for folder, inner, files in os.walk(top):
            inner[:] = [name for name in inner if not self._is_dependencies(folder, name)]
            count += len(inner) + len(files)
            if count > MAX_FOLDER_FILES:
                return None
            size += sum(_copied_size(f"{folder}/{name}") for name in files)
            if size > min(MAX_FOLDER, max(self._room, 1 << 20)):
                return None
        return size

    def _is_dependencies(self, folder: str, name: str) -> bool:
        marks = (f"{folder}/{name}/{mark}" for mark in ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"))
        return file_kinds.is_named_like_dependencies(name) or any(map(os.path.exists, marks))


def is_cache(path: bytes) -> bool:
    """Whether nobody would miss it."""
    return any(file_kinds.CACHES.search(name) for name in os.fsdecode(path).split("/"))


def _copied_size(path: str) -> int:
    try:
        size = os.lstat(path).st_size
    except OSError:
        return 0
    return size if size <= MAX_FILE else 0
