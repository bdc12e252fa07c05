"""What a shell in namespaces needs so that `ssh` works there as it does in the user's terminal."""

import glob
import os
import re
import shlex
from pathlib import Path

from legion_core.system.process import bash

SSH_CONFIG = "/etc/ssh/ssh_config"
_DEEPEST_INCLUDE = 8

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
