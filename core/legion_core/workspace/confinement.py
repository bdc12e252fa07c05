"""Finds out how this machine can confine a shell."""

import os
import sys
from typing import Literal

from msgspec import Struct

from legion_core.system.process import run_program
from legion_core.system.programs import which
from legion_core.workspace import landlock, namespaces, seatbelt

Method = Literal["bubblewrap", "landlock", "seatbelt", "none"]

INSTALL = "bubblewrap is not installed. Install it, with `apt install bubblewrap` or `dnf install bubblewrap`."
USER_NAMESPACES = (
    "It needs user namespaces: on Ubuntu, give bwrap an AppArmor profile that allows `userns`; in a container, use a "
    "seccomp profile that allows them."
)


class Confinement(Struct, frozen=True):
    """The best method that works here."""

    method: Method
    problem: str = ""  # why there is no better one, and the cure

    def lacking(self) -> list[str]:
        """What bubblewrap would give, and this does not."""
        if self.method in ("bubblewrap", "none"):
            return []
        lacks = ["ports are shared, so verifications run one at a time and your local servers can be reached"]
        lacks.append("dependencies are copied into each workspace")
        lacks.append("your files in /tmp can be changed, unless the project or your home lies there")
        lacks.append("your processes, and the names of hidden files, can be seen")
        lacks.append("a background process can make a settings file, or read a login made since it began")
        if self.method == "landlock":
            lacks.append("a command in your checkout can change .git, existing settings, and files too large to keep")
            lacks.append("a program that ignores the proxy variables reaches any host")
            lacks.append("the modes and dates of your files can be changed, and /dev/shm is shared")
            lacks.append("where Linux shares the processor by session, commands get as much as your terminal")
            if landlock.version() < landlock.SIGNALS:
                lacks.append("your processes can be signalled (Linux 6.12 prevents that)")
            if landlock.version() < landlock.SOCKETS:
                lacks.append("sockets such as tmux's and Docker's can be reached")
        return lacks


_probed: dict[str | None, Confinement] = {}  # by PATH


def bubblewrap() -> str | None:
    return which("bwrap")


async def probe(*, wanted: bool = True) -> Confinement:
    if not wanted:
        return Confinement("none")
    path = os.environ.get("PATH")
    if path not in _probed:
        _probed[path] = await (_probe_macos() if sys.platform == "darwin" else _probe_linux(bubblewrap()))
    return _probed[path]


async def _probe_linux(program: str | None) -> Confinement:
    if program is None:
        problem = INSTALL
    elif why := await _fault_of(namespaces.command(program, open_network=False, script=":")):
        problem = f"bubblewrap does not work here ({why}). {USER_NAMESPACES}"
    else:
        return Confinement("bubblewrap")
    return Confinement("landlock" if landlock.version() >= landlock.OLDEST else "none", problem)


async def _probe_macos() -> Confinement:
    if why := await _fault_of([*seatbelt.wrapper({}, open_network=False), "/bin/sh", "-c", ":"]):
        return Confinement("none", f"sandbox-exec does not work here ({why}). Start Legion outside any other sandbox.")
    return Confinement("seatbelt")


async def _fault_of(argv: list[str]) -> str:
    try:
        done = await run_program(argv, cwd="/", env={"PATH": os.defpath}, timeout=10)
    except OSError as error:
        return repr(error)
    return (done.stderr.decode(errors="replace").strip() or f"exit code {done.code}") if done.code else ""
