"""Enforces rules with mounts. This runs in a process that has joined bubblewrap's namespaces.

Bubblewrap's own overlays would need version 0.11, and it would give up on the first that failed.
"""

import os
import shutil
import socket
import stat
from contextlib import ExitStack, suppress
from itertools import count
from tempfile import NamedTemporaryFile

from msgspec import Struct, field

from legion_core.workspace import linux
from legion_core.workspace.linux import MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, MS_REC, MS_REMOUNT
from legion_core.workspace.rules import Rule, Rules, outermost_first

STAGE = "/run/stage"  # has the whole machine, twice, until the mounts are made
WRITABLE = f"{STAGE}/writable"
READABLE = f"{STAGE}/readable"


class Plan(Struct):
    """What to make in the namespaces of the process `pid`."""

    pid: int
    rules: Rules
    ports: list[int]  # to listen on, in its loopback; 0 is any
    amending: bool = False  # the mounts have been made, and these rules are to be laid over them


class Made(Struct):
    """Goes back with the listening sockets."""

    error: str = ""
    not_copied: list[str] = field(default_factory=list)  # the paths at which no overlay could be mounted


def make(plan: Plan, joined: ExitStack) -> tuple[Made, list[socket.socket]]:
    """This process may go on mounting there until `joined` closes."""
    try:
        joined.enter_context(linux.joining(plan.pid))
        if plan.amending:
            amend(plan.rules)
            return Made(), []
        return Made(not_copied=_Mounter().mount_all(plan.rules)), _listeners(plan.ports)
    except OSError as error:
        return Made(error=str(error).replace(WRITABLE, "").replace(READABLE, "")), []


def make_sockets(channel: socket.socket) -> None:
    """Serves the engine with sockets of the namespaces' network, until it hangs up."""
    while asked := channel.recv(3, socket.MSG_WAITALL):
        try:
            with socket.socket(*asked) as made:
                socket.send_fds(channel, [b"s"], [made.fileno()])
        except OSError:
            channel.send(b"-")


def amend(rules: Rules) -> None:
    """Changes the access to paths that are in sight. One that has its access already is left as it is."""
    for path, rule in outermost_first(rules).items():
        with suppress(FileNotFoundError, NotADirectoryError):
            is_read_only = bool(os.statvfs(path).f_flag & os.ST_RDONLY)
            if rule.deleted:
                os.unlink(path)
            elif rule.access == "none":
                if not (is_read_only and _is_blank(path)):
                    _cover(path, rule)
            elif is_read_only != (rule.access == "read"):
                linux.mount(path, path, flags=MS_BIND | MS_REC)
                _remount(path, MS_RDONLY if rule.access == "read" else 0)


def _is_blank(path: str) -> bool:
    return os.path.ismount(path) and not os.path.isfile(path)


def _cover(path: str, rule: Rule) -> None:
    if os.path.isdir(path):
        linux.mount("tmpfs", path, "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV, _mode_of(rule))
    elif rule.sealed:
        _seal(path)
    else:
        linux.mount(os.devnull, path, flags=MS_BIND)
        _remount(path, MS_RDONLY | MS_NODEV)


def _seal(path: str) -> None:
    found = os.stat(path)
    with NamedTemporaryFile(dir="/run") as stand_in:
        stand_in.truncate(found.st_size)
        os.chmod(stand_in.name, found.st_mode & stat.S_IXUSR)
        os.utime(stand_in.name, ns=(found.st_atime_ns, found.st_mtime_ns))
        linux.mount(stand_in.name, path, flags=MS_BIND)
    _remount(path, MS_RDONLY)


def _mode_of(cover: Rule) -> str:
    return "mode=0" if cover.sealed else "mode=755"


def _remount(path: str, flags: int) -> None:
    """A user namespace may not drop the flags that a mount came with."""
    kept = os.statvfs(path).f_flag & (MS_NOSUID | MS_NODEV | MS_NOEXEC)
    linux.mount("", path, flags=MS_REMOUNT | MS_BIND | kept | flags)


def _listeners(ports: list[int]) -> list[socket.socket]:
    return [socket.create_server(("127.0.0.1", port), backlog=512) for port in ports]


class _Mounter:
    """Makes a workspace's mounts from its rules, the outermost first."""

    def __init__(self) -> None:
        self._numbers = count()
        self._covers: list[str] = []

    def mount_all(self, rules: Rules) -> list[str]:
        not_copied = []
        for path, rule in outermost_first(rules).items():
            source = rule.source or path
            if rule.access == "none":
                self._hide(path, rule)
            elif not os.path.exists(READABLE + source) or os.path.realpath(path) != path:
                continue  # it has gone meanwhile, or an agent has put a link in the way
            elif rule.link:
                with suppress(OSError):  # an agent has put something else there
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    os.symlink(source, path)
            elif rule.access != "copy":
                _bind((WRITABLE if rule.access == "write" else READABLE) + source, path)
            elif not self._copy(source, path, rule):
                not_copied.append(path)
        linux.detach(STAGE)
        os.rmdir(STAGE)
        for cover in self._covers:  # last, since what shows through needs a place to be mounted
            with suppress(OSError):  # a rule has put something else there
                linux.mount("", cover, flags=MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV)
        return not_copied

    def _hide(self, path: str, rule: Rule) -> None:
        if rule.deleted:
            amend({path: rule})
        elif os.path.isdir(path):
            linux.mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, _mode_of(rule))
            self._covers.append(path)
        elif rule.sealed and os.path.exists(path):
            _seal(path)
        elif os.path.exists(path):
            _bind(f"{READABLE}/dev/null", path)  # a device that cannot be opened, since that mount allows none

    def _copy(self, source: str, path: str, rule: Rule) -> bool:
        if self._overlay(source, path, rule):
            return True
        if rule.otherwise:
            _bind(WRITABLE + rule.otherwise, path)
        elif not rule.source:
            # The kernel refuses a folder that has another disk mounted below it, as a home may. Most of it still works.
            _bind(READABLE + source, path)
            for entry in os.scandir(path):
                if entry.is_dir(follow_symlinks=False):
                    self._overlay(entry.path, entry.path, Rule("copy", changes=f"{rule.changes}/parts/{entry.name}"))
        return False

    def _overlay(self, source: str, path: str, rule: Rule) -> bool:
        lower = [READABLE + source]
        if rule.inherited and os.path.isdir(f"{READABLE}{rule.inherited}/upper"):
            lower.insert(0, f"{READABLE}{rule.inherited}/upper")
        # Where the disk cannot keep an overlay's changes (NFS, or a container's own overlay), memory does.
        for changes in (WRITABLE + rule.changes, f"{STAGE}/memory-{next(self._numbers)}"):
            with suppress(OSError):
                os.makedirs(path, exist_ok=True)
                os.makedirs(f"{changes}/upper", exist_ok=True)
                shutil.rmtree(f"{changes}/work", ignore_errors=True)
                os.mkdir(f"{changes}/work")
                layers = ":".join(map(self._plain_name, lower))
                folders = f"upperdir={self._plain_name(changes)}/upper,workdir={self._plain_name(changes)}/work"
                # Unless it is volatile, each unmount waits for the whole disk to be flushed.
                options = f"lowerdir={layers},{folders},userxattr,volatile"
                linux.mount("overlay", path, "overlay", MS_NOSUID | MS_NODEV, options)
                _give_to_the_user(f"{changes}/work")
                return True
        return False

    def _plain_name(self, path: str) -> str:
        """Kernels differ on how a comma or a colon in a layer's path is to be written."""
        link = f"{STAGE}/{next(self._numbers)}"
        os.symlink(path, link)
        return link


def _bind(source: str, path: str) -> None:
    if os.path.isdir(source):
        os.makedirs(path, exist_ok=True)
    elif not os.path.exists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
    linux.mount(source, path, flags=MS_BIND | MS_REC)


def _give_to_the_user(work: str) -> None:
    """The kernel makes an overlay's own files with mode 0, at which the user's backup or `rm -r` would fail."""
    for folder, folders, files in os.walk(work):
        for name in (*folders, *files):
            with suppress(OSError):
                os.chmod(f"{folder}/{name}", 0o700)
