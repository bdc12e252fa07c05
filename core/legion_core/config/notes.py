"""Why something that the user has set up is not in use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from legion_core.protocol.errors import BadSetup


class Notes(Struct):
    warnings: list[str] = []  # faults, which are told at each start
    unused: dict[str, str] = {}  # the reason by path, where nothing is wrong: only doctor tells of these

    def skip(self, path: Path | str, reason: str) -> None:
        self.warnings.append(f"Skipped {path}: {reason}")

    def lost_name(self, path: str, winners_place: str) -> None:
        self.unused[path] = f"one of the same name in {winners_place} comes first"


@contextmanager
def skipping(what: str, warnings: list[str]) -> Iterator[None]:
    """Leaves a block whose set-up is bad, with a warning, so that one bad entry spoils no other."""
    try:
        yield
    except BadSetup as error:
        warnings.append(f"Skipped {what}: {error}")
