"""What the engine asks of a forked child."""

from msgspec import Struct

from legion_core.protocol.messages import ToolCall
from legion_core.protocol.tools import Access

# What a child is forked for
SERVE_TOOLS = b"t"
MAKE_MOUNTS = b"m"
BEAR_WITNESS = b"w"


class Begin(Struct, tag=True):
    """Comes first, and is answered with the child's pid."""


class Whose(Struct):
    """Several agents may share a child."""

    tag: str
    cwd: str


class Run(Struct, tag=True):
    call: ToolCall
    access: Access
    whose: Whose | None = None


class HoldBackground(Struct, tag=True):
    """Suspends what its commands have left running, or lets that go on."""

    suspended: bool


class Mask(Struct, tag=True):
    """Secrets that have become known since it was forked."""

    secrets: set[str]


class Execute(Struct, tag=True):
    """A command of Legion's own, answered with how it Finished."""

    command: str
    seconds: float


class Host(Struct, tag=True):
    """Runs a program on the two pipes that the child was forked with. Answered with how it Finished."""

    argv: tuple[str, ...]


class Hold(Struct, tag=True):
    """Holds the timeouts of the commands under way, or lets them run again; and likewise their processes."""

    tag: str
    clocks: bool
    processes: bool
