"""Tells from a failed command which of a workspace's walls it met, and the one thing that would open it.

A wall excuses a failing check, so a mention is not enough: one line must name the thing and complain of it.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from legion_core.protocol.describe import names
from legion_core.system.files import within
from legion_core.workspace.confinement import Method
from legion_core.workspace.network.gate import Gate
from legion_core.workspace.rules import Rules, access_to

_DENIED = {
    "bubblewrap": "read-only file system|erofs:",
    "landlock": "permission denied|eacces:",
    "seatbelt": "operation not permitted|eperm:",
}
_ABSENT = (
    r"no such file|not found|not exist|doesn't exist|enoent|missing|permission denied|eacces|not permitted"
    r"|not accessible|(cannot|can't|could not|couldn't|unable to|failed to) (open|read|load|find|access)"
)
_UNSET = (
    r"keyerror|not (set|defined|found|present|provided|configured)|unset|undefined|unbound|missing|required|is empty"
    r"|must be|please set|\bset the\b"
)
_NO_LOGIN = (
    r"could not read (username|password)|permission denied \(publickey|host key verification failed|failed to sign"
    r"|gh auth login|unable to locate credentials|eneedauth|load key|load public key"
)
_PRIVATE_PACKAGE = r"(?=.*(\b|_)40[14]\b).*https://registry\.\S+/@"  # npm's own registry answers as if there were none
_NO_ROUTE = (
    r"could not resolve host|name resolution|name or service not known|network is unreachable|eai_again|unknownhost"
)
_NO_SERVER = r"connection refused|econnrefused|connect call failed|(failed to|could not|couldn't|can't|cannot) connect"
_SERVICES = r"docker\.sock|docker daemon|podman\.sock|authentication agent|/tmux-\d+/|\.s\.pgsql\.|mysqld?\.sock"
_NO_SERVICE = rf"{_ABSENT}|{_NO_SERVER}|error connecting|no server running|connection to server"
_GATE = r"legion's sandbox|proxy ?(error|connect|response)|tunnel|403 forbidden|\be403\b|(status|code|error):? 403"
# A test's title, its source or what it expected, none of which is a program's own complaint.
_QUOTED = r"^\W*(?:[✓✔√✗✕✖×●]|(?:not )?ok \d|# Subtest|def |raise |throw )|\bPASS(?:ED)?\b|\bassert\b|\b[eE]xpect"
_LISTENING = "0A"
ASK = "To ask the user to let this command out, run it again with `outside`."


class Wall(Struct):
    """One that a command met. As a string, it is worded for the agent."""

    what: str
    cure: str = ""  # what the user can do, as in "name it in `.worktreeinclude`"
    advice: str = ""  # what the agent should do
    yours: str = ""  # `what` as it is said to the user, if it speaks of them
    is_setting: bool = True  # the cure is

    def __str__(self) -> str:
        return " ".join(filter(None, [self.what, self.cure and f"The user can {self.cure}.", self.advice]))

    def for_user(self) -> str:
        cure = self.cure and f" You can {self.cure}."
        where = " That setting is under subagents.legion, in settings.json." if cure and self.is_setting else ""
        return (self.yours or self.what) + cure + where


class Walls(Struct):
    """Those of one workspace."""

    method: Method
    rules: Rules
    root: str
    read_only: bool
    home: str
    hidden: Collection[str]  # credentials
    env_files: Collection[str]  # relative to the project
    dropped: Collection[str]  # variables
    in_checkout: bool = False  # its agents can ask to run a command outside
    own_network: bool = False
    own_loopback: bool = False
    mounted: Collection[str] = ()  # dependency folders
    unkept: Collection[str] = ()  # too large for a snapshot
    checkout: str = ""  # the user's, if it is out of reach

    def met(self, command: str, output: str) -> Wall | None:
        """The likeliest."""
        lines = [line for line in output.splitlines() if not re.search(_QUOTED, line)]
        found = (*self._secrets(command, lines), *self._files(lines), *self._servers(command, lines))
        if found and self.in_checkout and not self.read_only:
            found[0].advice = found[0].advice or ASK
        return found[0] if found else None

    def _secrets(self, command: str, lines: list[str]) -> Iterator[Wall]:
        absent = _saying(lines, _ABSENT)
        for path, rule in self.rules.items():
            if rule.sealed and os.path.basename(path) in _saying(lines, "permission denied|eacces"):
                what = f"forbids reading {path}."
                advice = "Leave it out, and try no other way round."
                yield Wall(f"A rule of the user's {what}", advice=advice, yours=f"A rule of yours {what}")
        for path in self.hidden:
            if _names(absent, path) or _names(absent, path.replace(self.home, "~", 1)):
                yield Wall(f"{path} is hidden, as credentials are.", "add it to `sandboxReadable`")
            elif path.endswith("/.npmrc") and _saying(lines, _PRIVATE_PACKAGE):
                yield Wall(f"A private package needs the login in {path}.", "add that to `sandboxReadable`")
        for path in self.env_files:
            if any(f"{self.root}/{path}".endswith(ending) for ending in _paths_to(os.path.basename(path), absent)):
                what = f"{path} is left out, as it may hold secrets."
                yield Wall(
                    f"The user's {what}", "name it in `.worktreeinclude`", yours=f"Your {what}", is_setting=False
                )
        if self.in_checkout and _saying(lines, _NO_LOGIN):
            yield Wall("The user's logins and keys are hidden.")
        unset = _saying(lines, _UNSET)
        for name in sorted(self.dropped):
            if _names(unset, name) or name in re.findall(r"\$\{?(\w+)", command):
                yield Wall(f"${name} is dropped, as it looks private.", "add it to `passEnv`")

    def _files(self, lines: list[str]) -> Iterator[Wall]:
        denied = _saying(lines, _DENIED[self.method]) if self.method in _DENIED else ""
        paths = _absolute_paths(denied)
        if self.checkout and any(within(path, self.checkout) for path in paths):
            yours = f"{self.checkout} is your own checkout, and out of reach."
            what = f"{self.checkout} is the user's own checkout, and out of reach."
            yield Wall(what, advice="Use your own files.", yours=yours)
        if denied and self.read_only:
            yield Wall("This shell is read-only. It can write in $TMPDIR.")
        busy = _saying(lines, "resource busy|ebusy")
        if large := [
            os.path.relpath(path, self.root) for path in self.unkept if _names(denied + busy, Path(path).name)
        ]:
            yield Wall(f"{names(large)} is too large to keep for undo, or another user's, so it is read-only.")
        # Without mounts, the sandbox's refusal reads like any other.
        if self.in_checkout and (denied or busy or _saying(lines, "no new privileges")):
            yield Wall("Only the checkout and $TMPDIR can be written, and not git's files or agents' settings.")
        if denied and (self.method == "bubblewrap" or any(map(self._is_only_the_users, paths))):
            yield Wall("Only the workspace and $TMPDIR can be written.", "add a path to `sandboxWritable`")
        if mounts := [folder for folder in self.mounted if _names(busy, Path(folder).name)]:
            yield Wall(f"{names(mounts)} is a mount, which cannot be removed or renamed here. Delete what is in it.")

    def _is_only_the_users(self, path: str) -> bool:
        """Whether they could write it, and the workspace cannot."""
        existing = next(folder for folder in (Path(path), *Path(path).parents) if os.path.exists(folder))
        return access_to(os.path.realpath(path), self.rules) != "write" and os.access(existing, os.W_OK)

    def _servers(self, command: str, lines: list[str]) -> Iterator[Wall]:
        if self.method != "none" and _saying(_saying(lines, _SERVICES).splitlines(), _NO_SERVICE):
            cure = "add one's path to `sandboxWritable`"
            yield Wall("The user's sockets are out of reach.", cure, yours="Your sockets are out of reach.")
        if self.own_loopback and (refusals := _saying(lines, _NO_SERVER)):
            named = re.findall(r"(?:localhost|127\.0\.0\.1|::1)\W{1,4}(?:port\W)?(\d+)", "\n".join([command, *lines]))
            named += re.findall(r"\bport\W(\d+)", refusals)
            for port in sorted(_users_ports() & set(named)):
                what = "The workspace has its own loopback, without {} server on port {}."
                cure = f"add `localhost:{port}` to `sandboxNetwork`"
                yield Wall(what.format("the user's", port), cure, yours=what.format("your", port))
        if self.own_network and _saying(lines, _NO_ROUTE):
            way = "Other hosts are reached only through $https_proxy, which Node heeds with NODE_USE_ENV_PROXY=1."
            yield Wall(way, 'set `sandboxNetwork` to "open"')


def at_the_gate(gate: Gate, output: str, *, failed: bool) -> tuple[Wall | None, bool]:
    """What the gate has held back since it was last asked, and whether the output shows that as the command's fault.

    Many a tool calls home, and carries on when it cannot.
    """
    if hosts := gate.take_refused():
        wall = Wall(f"The network gate refused {names(hosts)}.", "add that to `sandboxNetwork`")
    elif failed and (hosts := gate.undecided()):
        what = f"yet to say whether {names(hosts)} may be reached."
        wall = Wall(f"The user has {what}", advice="Try again later.", yours=f"You have {what}")
    else:
        return None, False
    shown = any(_names(output, host) for host in hosts) or re.search(_GATE, output, re.IGNORECASE)
    return wall, failed and bool(shown)


def _saying(lines: list[str], pattern: str) -> str:
    return "\n".join(filter(re.compile(pattern, re.IGNORECASE).search, lines))


def _names(text: str, word: str) -> bool:
    return word in text and re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) is not None


def _paths_to(name: str, text: str) -> list[str]:
    """Each path in `text` to a file of that name, as the end of an absolute path."""
    words = [word.rstrip(".") for word in re.findall(r"[\w./@+~-]+", text)]
    return ["/" + re.sub(r"^(\.*/)+", "", word) for word in words if os.path.basename(word) == name]


def _absolute_paths(text: str) -> list[str]:
    """But for the program that opens a line, as in `/bin/sh: 1: ./run: Permission denied`."""
    text = re.sub(r"(?m)^/\S+: (?=.*: )", "", text)
    return list(dict.fromkeys(map("".join, re.findall(r"""['"‘](/[^'"’\n\0]+)|(?<!\S)(/[^\s:\0]+)""", text))))


def _users_ports() -> set[str]:
    ports = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError):
            rows = (line.split() for line in Path(table).read_text().splitlines()[1:])
            ports |= {str(int(row[1].rpartition(":")[2], 16)) for row in rows if row[3] == _LISTENING}
    return ports
