"""Writing a file so that a reader, or a crash, sees either all of the old or all of the new."""

import os
import stat
import sys
from contextlib import suppress

StrPath = str | os.PathLike[str]


def write_atomic(path: StrPath, data: bytes | str, *, mode: int = 0o666, durable: bool = False) -> None:
    """Keeps an existing file's mode, owner and extended attributes, and follows a link.

    `mode`, less the umask, is for a new file. `durable` also waits for the disk, which only a power cut calls for.
    """
    target = os.path.realpath(path) if os.path.islink(path) else os.fspath(path)
    try:
        old = os.stat(target)
    except FileNotFoundError:
        old = None
    draft = os.path.join(os.path.dirname(target), f".legion-{os.urandom(6).hex()}.tmp")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            if old:
                copy_attributes(target, descriptor)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            if durable:
                os.fsync(descriptor)
        os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def copy_attributes(source: str | bytes, descriptor: int) -> None:
    """Gives a new file the owner and the extended attributes of the one that it will replace, as far as it may."""
    old = os.stat(source)
    with suppress(OSError):  # only root may give a file away
        os.fchown(descriptor, old.st_uid, old.st_gid)
    if sys.platform == "linux":
        with suppress(OSError):  # the file system has none
            for name in os.listxattr(source):
                with suppress(PermissionError):
                    os.setxattr(descriptor, name, os.getxattr(source, name))


def modified(path: StrPath) -> float:
    """0 for what is not there."""
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


def entries(folder: StrPath) -> list[os.DirEntry[str]]:
    """By name. Nothing if it can't be listed."""
    try:
        with os.scandir(folder) as found:
            return sorted(found, key=lambda entry: entry.name)
    except OSError:
        return []


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it. Both are resolved already."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")
