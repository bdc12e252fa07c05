"""Lets a command remove or rename a dependency folder, which the kernel would refuse since it is a mount.

Each such call is held while the folder is made an ordinary one. Only the engine can take the mount away.
"""

import asyncio
import errno
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from legion_core.workspace import seccomp

PIPE = "/run/legion/unmount"  # takes the paths of mounts, each ended by a NUL
_PATIENCE = 10  # seconds
_AT_REMOVEDIR = 0x200
# Each call's paths: which argument has the descriptor to start from, and which the name.
_CALLS: dict[int, list[tuple[int | None, int]]]
if seccomp.MACHINE == "x86_64":
    _UNLINKAT = 263
    _CALLS = {84: [(None, 0)], 263: [(0, 1)], 82: [(None, 0), (None, 1)], 264: [(0, 1), (2, 3)], 316: [(0, 1), (2, 3)]}
else:
    _UNLINKAT = 35
    _CALLS = {35: [(0, 1)], 38: [(0, 1), (2, 3)], 276: [(0, 1), (2, 3)]}


class Unmounter:
    """The engine's part. From outside a workspace's namespaces, a folder can be removed with the mount on it."""

    def __init__(self, pipe: Path, unmount: Callable[[str], None]) -> None:
        self._unmount = unmount
        os.mkfifo(pipe, 0o600)
        self._pipe = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._pipe, self._serve)

    def _serve(self) -> None:
        with suppress(OSError):  # the command's own call will fail, and say so
            for path in os.read(self._pipe, 1 << 16).split(b"\0")[:-1]:
                self._unmount(os.fsdecode(path))

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._pipe)
        os.close(self._pipe)


def stand_by(folders: Collection[str]) -> None:
    """For this thread and all that it starts, for as long as this process lives."""
    listeners: SimpleQueue[int] = SimpleQueue()
    names = {os.fsencode(os.path.basename(folder)) for folder in folders}
    threading.Thread(target=_listen, args=(listeners, names), daemon=True).start()  # first, so that it is not held
    steps = [step for number in _CALLS.keys() - {_UNLINKAT} for step in seccomp.on_call(number)]
    steps += seccomp.on_flags(_UNLINKAT, 2, _AT_REMOVEDIR)
    for uninterrupted in (True, False):
        with suppress(OSError):
            listeners.put(seccomp.install(steps, foreign=seccomp.ALLOW, uninterrupted=uninterrupted))
            return


def _listen(listeners: SimpleQueue[int], names: set[bytes]) -> None:
    listener = listeners.get()
    while True:
        with suppress(OSError):  # the caller has been killed
            notice = seccomp.receive(listener)
            error = 0
            with suppress(OSError, OverflowError):  # the call will fail by itself
                error = _make_way(notice, names)
            seccomp.answer(listener, notice, error)


def _make_way(notice: seccomp.Notice, names: set[bytes]) -> int:
    """Returns the error with which the call is to fail, if any."""
    for place, (start, name) in enumerate(_CALLS[notice.number]):
        with open(f"/proc/{notice.thread}/mem", "rb", buffering=0) as memory:
            given = os.pread(memory.fileno(), 4096, notice.arguments[name]).partition(b"\0")[0].rstrip(b"/")
        if os.path.basename(given) not in names:
            continue
        descriptor = seccomp.AT_FDCWD if start is None else seccomp.as_descriptor(notice.arguments[start])
        folder = "cwd" if descriptor == seccomp.AT_FDCWD else f"fd/{descriptor}"
        path = os.path.join(f"/proc/{notice.thread}/{folder}", os.fsdecode(given))
        if not os.path.ismount(path) or os.statvfs(os.path.dirname(path)).f_flag & os.ST_RDONLY:
            continue
        if not os.listdir(path):
            _unmount(Path(path).resolve())
        elif place == 0 and len(_CALLS[notice.number]) == 2:
            _replace_with_copy(Path(path).resolve())
        else:
            return errno.ENOTEMPTY
    return 0


def _replace_with_copy(mount: Path) -> None:
    """The copy ignores itself, since it is nobody's work under whatever name."""
    copy = mount.with_name(f".legion-copy-{mount.name}")
    copy.mkdir()
    try:
        (copy / ".gitignore").write_text("*\n")
        if not subprocess.run(["cp", "-a", "--reflink=auto", f"{mount}/.", copy], capture_output=True).returncode:
            _unmount(mount)
            copy.rename(mount)
    finally:
        shutil.rmtree(copy, ignore_errors=True)


def _unmount(mount: Path) -> None:
    with open(PIPE, "wb") as pipe:
        pipe.write(bytes(mount) + b"\0")
    deadline = time.monotonic() + _PATIENCE
    while (mount.is_mount() or not mount.exists()) and time.monotonic() < deadline:
        time.sleep(0.002)
