"""What is wrong with the user's set-up, and why anything in it is not in use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from legion_core.protocol.errors import BadSetup


class Notes(Struct):
    """Collects all that loading finds, so that the user hears of everything at once."""

    errors: list[BadSetup] = []  # which stop a start
    warnings: list[str] = []  # which are told at each start
    files: dict[str, Path] = {}  # the one to correct, by warning
    skips: set[str] = set()  # the warnings that tell of something left out
    unused: dict[str, str] = {}  # the reason by path, where nothing is wrong: only doctor tells of these

    def fail(self, file: Path, reason: str) -> None:
        self.errors.append(BadSetup(f"{file}: {reason}", file))

    def warn(self, file: Path | str, warning: str) -> None:
        if warning not in self.files:
            self.warnings.append(warning)
            self.files[warning] = Path(file)

    def skip(self, file: Path | str, reason: str, what: str = "") -> None:
        self.warn(file, warning := f"Skipped {what or file}: {reason}")
        self.skips.add(warning)

    def lost_name(self, path: str, winners_place: str) -> None:
        self.unused[path] = f"one of the same name in {winners_place} comes first"

    @contextmanager
    def checking(self, file: Path) -> Iterator[None]:
        """An error ends the block, and is kept for `raise_errors`, so that the next file is checked too."""
        try:
            yield
        except BadSetup as error:
            self.errors.append(BadSetup(error.message, file))

    @contextmanager
    def skipping(self, file: Path, what: str) -> Iterator[None]:
        """An error ends the block, and is only a warning, so that one bad entry spoils no other."""
        try:
            yield
        except BadSetup as error:
            self.skip(file, error.message, what)

    def raise_errors(self) -> None:
        if self.errors:
            file = next((error.file for error in self.errors if error.file), None)
            raise BadSetup("\n".join(error.message for error in self.errors), file)
