"""What a shell in namespaces needs so that `rm` and `ssh` work there as they do in the user's terminal."""

import asyncio
import glob
import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from legion_core.system.process import bash

SSH_CONFIG = "/etc/ssh/ssh_config"
_DEEPEST_INCLUDE = 8

_RM = """#!/bin/sh
# A dependency folder is a mount, which only Legion can take away. This asks it to, and then runs the real rm.
for word; do
  case $word in --) break ;; --recursive | -[rR]* | -[!-]*[rR]*) recursive=yes ;; esac
done
[ -z "$recursive" ] || for word; do
  [ -d "$word" ] && [ ! -L "${{word%/}}" ] && folder=$(CDPATH= cd -P -- "$word" && pwd) || continue
  for record in {records}/*; do
    IFS= read -r mounted 2>/dev/null <"$record" || continue
    case $mounted/ in "$folder"/*) echo "${{record##*/}}" >{pipe} ;; *) continue ;; esac
    while [ -e "$record" ]; do sleep 0.01; done
  done
done
exec {rm} "$@"
"""

_CONNECT = r"""#!{bash}
# ssh's way through the network gate.
exec 3<>/dev/tcp/127.0.0.1/"${{https_proxy##*:}}" || exit
printf 'CONNECT %s:%s HTTP/1.1\r\n\r\n' "$1" "$2" >&3
read -r _ status reason <&3
while read -r header <&3 && [ "$header" != $'\r' ]; do :; done
[ "$status" = 200 ] || {{ echo "$reason" >&2; exit 1; }}
cat <&3 &
exec cat >&3
"""


class Unmounter:
    """Serves a workspace's `rm`. From outside its namespaces, a folder can be removed with the mount on it."""

    def __init__(self, folder: Path, mounts: Mapping[str, Callable[[], None]], env: Mapping[str, str]) -> None:
        """`mounts` gives, for each path as a shell sees it, what takes the mount away."""
        self.bin, self._records, pipe = folder / "bin", folder / "mounts", folder / "unmount"
        self._removers = {str(number): remove for number, remove in enumerate(mounts.values())}
        self._records.mkdir()
        for number, path in enumerate(mounts):
            (self._records / str(number)).write_bytes(os.fsencode(path) + b"\n")
        paths = {"records": self._records, "pipe": pipe, "rm": shutil.which("rm", path=env.get("PATH")) or "/bin/rm"}
        _write_program(self.bin / "rm", _RM.format_map({name: shlex.quote(str(path)) for name, path in paths.items()}))
        os.mkfifo(pipe, 0o600)
        self._pipe = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._pipe, self._serve)

    def _serve(self) -> None:
        with suppress(BlockingIOError):
            for number in os.read(self._pipe, 4096).decode(errors="replace").split():
                if remove := self._removers.pop(number, None):
                    with suppress(OSError):  # the real rm will say what is wrong
                        remove()
                    (self._records / number).unlink()

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._pipe)
        os.close(self._pipe)


def write_ssh_config(folder: Path, *, gated: bool) -> Path:
    """In a user namespace root's files seem to be nobody's, and ssh refuses those. So it is given a copy."""
    text = _with_includes(SSH_CONFIG, _DEEPEST_INCLUDE)
    if gated:
        _write_program(folder / "connect", _CONNECT.format(bash=bash()))
        command = shlex.quote(str(folder / "connect")).replace("%", "%%")
        text += f"\nHost * !localhost !127.0.0.1\n  ProxyCommand {command} %h %p\n"
    (folder / "ssh_config").write_bytes(os.fsencode(text))
    return folder / "ssh_config"


def _with_includes(path: str, depth: int) -> str:
    def included(line: re.Match[str]) -> str:
        patterns = (os.path.join(os.path.dirname(SSH_CONFIG), word) for word in line[1].split())
        files = [file for pattern in patterns for file in sorted(glob.glob(pattern))] if depth else []
        return "".join(f"{_with_includes(file, depth - 1)}\nMatch all\n" for file in files)

    try:
        return re.sub(r"(?im)^[ \t]*include[ \t]+(.*)", included, os.fsdecode(Path(path).read_bytes()))
    except OSError:
        return ""


def _write_program(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(os.fsencode(text))
    path.chmod(0o755)
