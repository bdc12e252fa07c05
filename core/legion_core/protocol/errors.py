"""The two ways in which Legion says no. Anything else that is raised is a bug."""

from collections.abc import Callable
from os import PathLike

PAUSED = 3  # the exit code of a run that has stopped short, and can go on


class Refusal(Exception):
    """Something was asked that cannot be done now. The message says why, and what would work."""

    exit_code = 1

    def __init__(self, code: str, message: str, detail: str = "") -> None:
        self.code = code
        self.words = message
        self.message = f"{message}\n{detail}" if detail else message
        self.detail = detail  # such as a failed check's output, for whoever passes it on in other words
        super().__init__(code, self.message)

    def under(self, heading: str, mask: Callable[[str], str]) -> "Refusal":
        """The same refusal, after a line on what came of it."""
        return Refusal(self.code, mask(f"{heading}\n{self.words}"), mask(self.detail))

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class UnpushedCommits(Refusal):
    """A merge request cannot be published without commits of the user's own, to which they may agree."""

    def __init__(self, message: str, subjects: dict[str, str]) -> None:
        super().__init__("UNPUSHED_COMMITS", message)
        self.subjects = subjects  # by hash; empty if there are too many to agree to


class EditsOverlap(Refusal):
    """An undo would take back lines that were edited again since. The user may agree to leave those files."""

    def __init__(self, message: str, files: list[str], *, is_unsure: bool = False) -> None:
        """`is_unsure`: it is not known who wrote them, so the user may also have them taken back."""
        super().__init__("WRITER_UNKNOWN" if is_unsure else "EDITS_OVERLAP", message)
        self.files = files


class BadSetup(Refusal):
    """Wrong usage or configuration. The message names the cause and the cure."""

    exit_code = 2

    def __init__(self, message: str, file: PathLike[str] | None = None) -> None:
        super().__init__("BAD_SETUP", message)
        self.file = file  # the one to correct

    def __str__(self) -> str:
        return self.message
