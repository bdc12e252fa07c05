"""Enforces rules with Landlock, which needs no namespace and no privilege."""

import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

from legion_core.system.files import within
from legion_core.workspace import linux
from legion_core.workspace.rules import WRITE, PathAccess, Rules, access_to

OLDEST = 3  # the first version that can forbid truncating a file: Linux 6.2
SIGNALS = 6  # the version that can keep a process from signalling others
SOCKETS = 9  # and from their sockets

_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_GET_VERSION = _PATH_BENEATH = 1
_EXECUTE = 1
_WRITE_FILE = 2
_READ_FILE = 4
_READ_DIR = 8
_TRUNCATE = 1 << 14
_CONNECT = 1 << 16
_EVERY_FILE_RIGHT = (1 << 15) - 1
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _CONNECT
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")


def version() -> int:
    """0 if there is no Landlock."""
    if sys.platform == "linux":
        with suppress(OSError):
            return linux.call("syscall", _CREATE_RULESET, None, 0, _GET_VERSION)
    return 0


def restrict(rules: Rules) -> None:
    """Confines this process, which must have one thread, and all that it starts."""
    everything = _EVERY_FILE_RIGHT | (_CONNECT if version() >= SOCKETS else 0)
    scoped = _ABSTRACT_SOCKETS_AND_SIGNALS if version() >= SIGNALS else 0
    handled = struct.pack("QQQ", everything, 0, scoped)
    ruleset = linux.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    _allow(ruleset, "/", _READ_DIR)
    for device in _DEVICES:
        _allow(ruleset, f"/dev/{device}", everything)
    for path, access in _grants("/", rules):
        writing = everything if rules.get(path, WRITE).sockets else everything & ~_CONNECT
        _allow(ruleset, path, writing if access == "write" else _EXECUTE | _READ_FILE)
    linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _grants(path: str, rules: Rules) -> Iterator[tuple[str, PathAccess]]:
    """Landlock can only grant. So a folder that holds something stricter is granted entry by entry."""
    access = access_to(path, rules)
    below = {other: rule.access for other, rule in rules.items() if other != path and within(other, path)}
    stricter = {"none", "read", "copy"} if access == "write" else {"none"}
    names = {os.path.relpath(other, path).partition("/")[0] for other in below}
    if access != "none" and stricter.isdisjoint(below.values()):
        yield path, access
    elif access != "none":
        with suppress(OSError):
            yield from ((os.path.join(path, name), access) for name in os.listdir(path) if name not in names)
    for name in names:
        yield from _grants(os.path.join(path, name), rules)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)  # a link would grant what it leads to
    except OSError:
        return
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        rights &= _FOR_FILES
    linux.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    os.close(descriptor)
