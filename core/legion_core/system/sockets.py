"""Unix sockets at paths of any length."""

import socket
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path


def at_path(path: Path, use: Callable[[socket.socket, str], None]) -> socket.socket:
    """Bind or connect from inside the folder, because a socket's address holds only about 100 bytes."""
    sock = socket.socket(socket.AF_UNIX)
    try:
        with chdir(path.parent):
            use(sock, path.name)
    except OSError:
        sock.close()
        raise
    return sock
