"""Tells from a failed command which of a workspace's walls it met, and the one thing that would open it."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from legion_core.protocol.describe import names
from legion_core.workspace.confinement import Method

_DENIED = {
    "bubblewrap": "read-only file system|erofs:",
    "landlock": "permission denied|eacces:",
    "seatbelt": "operation not permitted|eperm:",
}
_NO_ROUTE = r"could not resolve|name resolution|name or service not known|network is unreachable|eai_again|unknownhost"
_NO_SERVER = r"refused|(failed to|could not|couldn't|can't|cannot) connect"
_SERVICES = r"docker\.sock|docker daemon|podman\.sock|authentication agent|/tmux-\d+/|\.s\.pgsql\.|mysqld?\.sock"
_LISTENING = "0A"


class Walls(Struct):
    """Those of one workspace."""

    method: Method
    read_only: bool
    own_network: bool
    home: str
    hidden: Collection[str]  # credentials
    env_files: Collection[str]  # relative to the project
    dropped: Collection[str]  # variables
    mounted: Collection[str]  # dependency folders
    checkout: str  # the user's, if it is out of reach

    def met(self, command: str, output: str) -> str:
        """The likeliest, or nothing."""
        return next(self._candidates(f"{command}\n{output}", output), "")

    def _candidates(self, text: str, output: str) -> Iterator[str]:
        denied = self.method in _DENIED and _says(output, _DENIED[self.method])
        for path in self.hidden:
            if _names(text, path) or _names(text, path.replace(self.home, "~", 1)):
                yield f"{path} is hidden, as credentials are. The user can add it to `sandboxReadable`."
        for path in self.env_files:
            if _names(text, os.path.basename(path)):
                yield f"The user's {path} is left out, as it may hold secrets. They can name it in `.worktreeinclude`."
        for name in self.dropped:
            if _names(text, name):
                yield f"${name} is dropped, as it looks secret. The user can add it to `passEnv`."
        if denied and self.checkout and f"{self.checkout}/" in output:
            yield f"{self.checkout} is the user's own checkout, and out of reach. Use your own files."
        if denied and self.read_only:
            yield "This shell is read-only. It can write in $TMPDIR."
        if denied:
            yield "Only the workspace and $TMPDIR can be written. The user can add a path to `sandboxWritable`."
        if _says(output, "resource busy|ebusy") and (busy := [one for one in self.mounted if Path(one).name in output]):
            yield f"{names(busy)} is a mount, which cannot be renamed. `rm -r` removes it."
        if self.method != "none" and _says(output, _SERVICES):
            yield "The user's sockets are out of reach. They can add one's path to `sandboxWritable`."
        if self.own_network and _says(output, _NO_SERVER):
            for port in sorted(_users_ports()):
                if _names(text, str(port)):
                    cure = f"They can add `localhost:{port}` to `sandboxNetwork`."
                    yield f"The workspace has its own loopback, without the user's server on port {port}. {cure}"
        if self.own_network and _says(output, _NO_ROUTE):
            yield 'Other hosts are reached only through $https_proxy. The user can set `sandboxNetwork` to "open".'


def refused_hosts(hosts: Collection[str]) -> str:
    return f"The network gate refused {names(hosts)}. The user can add that to `sandboxNetwork`."


def _says(output: str, pattern: str) -> bool:
    return re.search(pattern, output, re.IGNORECASE) is not None


def _names(text: str, word: str) -> bool:
    return word in text and re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) is not None


def _users_ports() -> set[int]:
    ports = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError):
            rows = (line.split() for line in Path(table).read_text().splitlines()[1:])
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}
    return ports
