"""All that a process must know to run one agent's tools, or one verification's commands."""

from msgspec import Struct, field
from msgspec.structs import replace

from legion_core.system.process import Shell
from legion_core.workspace.rules import Rules


class Scope(Struct):
    """Where tools work, and what they may reach. With the defaults they are as free as the user."""

    shell: Shell
    root: str  # the file tools write only here; relative paths start at `shell.cwd`
    alias: str = ""  # another path of the same files, which the file tools take for `root`
    rules: Rules = field(default_factory=dict)
    namespaces_of: int = 0  # the process whose namespaces are joined
    amendments: Rules = field(default_factory=dict)  # those of `rules` that the mounts there do not enforce
    removable: tuple[str, ...] = ()  # the mounts that a command may remove or rename
    read_only: bool = False  # a sandbox keeps its commands from changing `root`
    landlock: bool = False  # whether Landlock enforces the rules
    niceness: int = 0
    witness: str = ""  # the start of the name of a log, for what its processes change in `root`

    def of(self, tag: str, cwd: str) -> "Scope":
        """For another agent in the same place."""
        return replace(self, shell=replace(self.shell, tag=tag, cwd=cwd, env=self.shell.env | {"PWD": cwd}))


class WitnessedSandbox(Struct, frozen=True):
    """What one witness watches: all the tools processes of a sandbox."""

    namespaces_of: int
    root: str
    log: str  # the start of its name
