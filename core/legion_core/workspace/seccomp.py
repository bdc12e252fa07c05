"""Holds some system calls of a process, and of all that it starts, until a listener has answered."""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress
from typing import NamedTuple

from legion_core.workspace import linux

MACHINE = os.uname().machine
ARCH, _SECCOMP = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}.get(MACHINE, (0, 0))
AT_FDCWD = -100

Step = tuple[int, int, int, int]  # of a BPF program
_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_ANY = 0x45
_RETURN = 0x06
ALLOW = 0x7FFF0000
HOLD = 0x7FC00000
FAIL = 0x50000  # goes with an error's number
_SET_FILTER = 1
_LISTENING = 4 | 8  # and no slower speculation
_UNINTERRUPTED = 32  # by a signal, once the listener has taken the call up
_RESTARTED = 64  # if one comes sooner. Without this a handler that lacks SA_RESTART makes the call fail with EINTR.
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_SET_FLAGS = 0x40082104
_CONTINUE = _WAKE_ON_SAME_CPU = 1
_NOTICE = struct.Struct("QIIiIQ6Q")


class Notice(NamedTuple):
    """Of a call that is held."""

    key: int
    thread: int
    number: int
    arch: int
    arguments: list[int]


def on_call(number: int, action: int = HOLD) -> list[Step]:
    return [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, action)]


def on_flags(number: int, argument: int, flags: int) -> list[Step]:
    """Holds the call if that argument has any of them."""
    test = [(_LOAD, 0, 0, 16 + 8 * argument), (_IF_ANY, 0, 1, flags), (_RETURN, 0, 0, HOLD), (_RETURN, 0, 0, ALLOW)]
    return [(_IF_EQUAL, 0, len(test), number), *test]


def install(steps: list[Step], *, foreign: int, uninterrupted: bool = True) -> int:
    """On this thread. Returns the listener's descriptor. `foreign` is for a 32-bit program's calls.

    Raises OSError under another listener, and if `uninterrupted`, before Linux 5.19.
    """
    if not ARCH:
        raise OSError(f"{MACHINE}'s system calls are not known")
    opening = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, ARCH), (_RETURN, 0, 0, foreign), (_LOAD, 0, 0, 0)]
    steps = [*opening, *steps, (_RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    flags = _LISTENING | _UNINTERRUPTED if uninterrupted else _LISTENING
    if can_restart():
        flags |= _RESTARTED
    listener = linux.call("syscall", _SECCOMP, _SET_FILTER, flags, program)
    with suppress(OSError):  # before Linux 6.6
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_CPU)
    return listener


def can_restart() -> bool:
    """Since Linux 7.4. The kernel checks the flags before it finds that there is no program."""
    try:
        linux.call("syscall", _SECCOMP, _SET_FILTER, _LISTENING | _RESTARTED, 0)
    except OSError as error:
        return error.errno == errno.EFAULT
    return False


def receive(listener: int) -> Notice:
    key, thread, _, number, arch, _, *arguments = _NOTICE.unpack(fcntl.ioctl(listener, _RECEIVE, bytes(_NOTICE.size)))
    return Notice(key, thread, number, arch, arguments)


def answer(listener: int, notice: Notice, error: int = 0) -> None:
    """With no `error`, the call goes on."""
    fcntl.ioctl(listener, _SEND, struct.pack("QqiI", notice.key, 0, -error, 0 if error else _CONTINUE))


def as_descriptor(argument: int) -> int:
    return ctypes.c_int(argument).value
