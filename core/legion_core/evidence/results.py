"""A check, what one run of it gave, and what that says beside a run on the base."""

from msgspec import Struct

from legion_core.protocol.evidence import CheckState


class Check(Struct, frozen=True):
    """A shell command that a tree must pass."""

    command: str
    folder: str = "."  # where it runs, from the repository's top
    project: bool = False  # the project's own, and not a model's


class Finding(Struct, frozen=True):
    """How one check did on a commit, beside its base."""

    check: Check
    state: CheckState
    summary: str = ""  # in a few words
    log: str = ""  # the command, the end of its output, and its summary
    new_failures: tuple[str, ...] = ()
    already_failing: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()
    wall: str = ""
    seconds: float = 0
