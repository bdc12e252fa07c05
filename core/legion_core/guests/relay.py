"""The MCP server that a guest starts: it joins its own input and output to the engine's socket.

Every agent can start a program, and not all can use HTTP. It runs in a sandbox, with the standard library alone.
"""

import _socket  # `socket` would take as long to load as Python does
import os
import select
import sys


def main() -> None:
    folder, name = os.path.split(sys.argv[1])
    os.chdir(folder)  # a socket's address is short
    engine = _socket.socket(_socket.AF_UNIX)
    engine.connect(name)
    engine.sendall(os.environ["LEGION_RELAY"].encode() + b"\n")
    while True:
        source = select.select([0, engine.fileno()], [], [])[0][0]
        chunk = os.read(source, 1 << 16)
        if not chunk:
            return
        if source == 0:
            engine.sendall(chunk)
        else:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
