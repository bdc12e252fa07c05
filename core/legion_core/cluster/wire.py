"""What the engine asks of a host."""

from typing import Annotated

from msgspec import Meta, Struct

from legion_core.config.settings import LegionSettings
from legion_core.evidence.results import Batch
from legion_core.protocol.messages import ToolCall
from legion_core.protocol.tools import Access
from legion_core.workspace.denied import Denial

# The same on every host, whoever runs Ray there, so that the folder in an agent's prompt stays valid when it moves.
PLACES = "/var/tmp/legion-cluster"
CHUNK = 1 << 20  # of a bundle

Hash = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]
Notes = dict[str, bytes]  # the files of an agent's private folder, which no commit holds


def workdir(place: str) -> str:
    return f"{PLACES}/{place}/work"


class Open(Struct, tag=True, kw_only=True):
    """Comes first. It is all that a host learns of the engine's settings, and holds no value of any variable."""

    place: str
    cache: str  # names the repository
    object_format: str
    shallow: str  # the repository's file of that name
    ignored: bytes  # the user's ignore rules that no commit holds
    settings: LegionSettings
    subfolder: str  # where in the checkout it works
    read_only: bool
    secret_names: tuple[str, ...]
    base: Hash  # the commit that the work is to be merged onto
    install: tuple[str, ...]  # what makes the dependencies that the user has, if there is no worktreeBootstrap
    denial: Denial | None = None
    virtualenv: str = ""  # where in the checkout that puts the one that the user has activated


class NextHost(Struct, tag=True):
    """Answered, when the time comes, with a host that a command wants and that the user must decide on."""


class Allow(Struct, tag=True):
    host: str
    allowed: bool


class Tips(Struct, tag=True):
    """Answered with the latest commits in the host's cache."""


class Put(Struct, tag=True):
    offset: int
    data: bytes


class Take(Struct, tag=True):
    """The bundle is whole, and brings this commit."""

    commit: Hash


class Include(Struct, tag=True):
    """What was put is whole, and is the archive of the files that `.worktreeinclude` names."""


class Hold(Struct, tag=True):
    """Make the agent's checkout hold this."""

    commit: Hash
    notes: Notes


class RunTool(Struct, tag=True):
    call: ToolCall
    access: Access = "confined"


class IsRunning(Struct, tag=True):
    """Asks of what a command has left in the background, as do the next three."""

    name: str


class AwaitEnd(Struct, tag=True):
    name: str


class ReadLog(Struct, tag=True):
    log: str
    most: int


class Stop(Struct, tag=True):
    name: str


class Collect(Struct, tag=True):
    """Answered with Work: what has changed since `base`, in a bundle that offers `ref`."""

    base: Hash
    tree: Hash  # of `base`
    ref: str


class Work(Struct):
    size: int  # of the bundle; 0 if nothing has changed
    notes: Notes


class Get(Struct, tag=True):
    offset: int


class Verify(Struct, tag=True):
    """Answered with a Report. They run in the agent's own checkout."""

    commands: tuple[str, ...]


class RunChecks(Struct, tag=True):
    """Answered with a Result for each. They run in a clean checkout."""

    commit: Hash
    batch: Batch


_Background = IsRunning | AwaitEnd | ReadLog | Stop
_Files = Tips | Put | Take | Include | Hold | Collect | Get
Request = Open | NextHost | Allow | RunTool | Verify | RunChecks | _Files | _Background
