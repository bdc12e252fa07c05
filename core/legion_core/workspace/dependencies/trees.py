"""The tree under test beside the user's files, from which an install is worked out."""

import os
import shlex
from pathlib import Path

from msgspec import Struct

from legion_core.workspace.dependencies.survey import Dependencies


class Trees(Struct, frozen=True):
    """The user's checkout, which the dependencies were installed for, and the checkout that they must now serve."""

    dependencies: Dependencies
    project: Path
    checkout: Path
    changed: frozenset[str]

    def is_committed(self, path: str) -> bool:
        """Whether a fresh clone would have this file."""
        return os.path.isfile(self.checkout / path) and path not in self.dependencies.files

    @property
    def skipped(self) -> tuple[str, ...]:
        """The folders that hold no sources."""
        return (*self.dependencies.folders, *self.dependencies.left_out)


def as_word(path: str) -> str:
    """A relative path as one word of the shell, which no program takes for an option or a package's name."""
    return "." if path == "." else shlex.quote(f"./{path}")


def in_folder(folder: str, command: str) -> str:
    return command if folder == "." else f"(cd {as_word(folder)} && {command})"
