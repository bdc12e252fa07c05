"""A workspace's own mounts, processes and loopback, held open by bubblewrap."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

import msgspec

from legion_core.protocol.errors import Refusal
from legion_core.system import packing
from legion_core.system.process import bash
from legion_core.system.spawn import GRACE, Child
from legion_core.workspace.mounts import READABLE, STAGE, WRITABLE, Made, Plan
from legion_core.workspace.rules import Rules

START_SECONDS = 30
MOST_PORTS = 250  # the kernel passes no more sockets at once

# Process 1, which no command can signal, and which reaps orphans. When its input closes, as it does if the engine is
# killed, it exits, and the kernel ends every process in the namespace.
_HOLDER = "trap '' HUP INT TERM; echo ready; read -r goodbye"

Fork = Callable[[], socket.socket]  # starts a process that does `mounts.make`, and gives the socket to it


def command(program: str, *, open_network: bool, writable_root: bool = False, script: str = _HOLDER) -> list[str]:
    private = ["--unshare-user", "--unshare-pid", "--unshare-ipc", *([] if open_network else ["--unshare-net"])]
    machine = ["--bind" if writable_root else "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    stage = ["--tmpfs", "/run", "--tmpfs", STAGE, "--dev-bind", "/", WRITABLE, "--ro-bind", "/", READABLE]
    holder = ["--cap-drop", "ALL", "--as-pid-1", "--chdir", "/", "--", bash(), "-c", script]
    return [program, *private, *machine, *stage, *holder]


class Namespaces:
    """They last from `open` until `close`, or until the engine dies."""

    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        self.pid = 0  # of process 1, as the machine knows it
        self._said = b""
        self._mounter: socket.socket | None = None
        self._socket_maker: socket.socket | None = None
        self._making_socket = asyncio.Lock()
        self._ready = asyncio.Event()
        theirs, self._input = os.pipe()
        self._info, told = os.pipe()
        try:
            argv = [argv[0], "--info-fd", str(told), *argv[1:]]
            self._bubblewrap = Child(argv, cwd="/", env=env, stdout=self._hear, stdin=theirs, pass_fds=(told,))
        except OSError:
            os.close(self._input)
            os.close(self._info)
            raise
        finally:
            os.close(theirs)
            os.close(told)
        self._ended = asyncio.create_task(self._bubblewrap.wait())
        self._ended.add_done_callback(lambda _: self._ready.set())

    def _hear(self, chunk: bytes) -> None:
        self._said += chunk
        if self._said.endswith(b"ready\n"):
            self._ready.set()

    @property
    def alive(self) -> bool:
        return not self._ended.done()

    async def open(self) -> None:
        """Raises OSError, with bubblewrap's own words."""
        async with asyncio.timeout(START_SECONDS):
            await self._ready.wait()
        if not self.alive:
            raise OSError(self._said.decode(errors="replace").strip() or "it ended at once")
        self.pid = msgspec.json.decode(os.read(self._info, 1 << 16))["child-pid"]

    async def mount(self, fork: Fork, rules: Rules, ports: list[int]) -> tuple[list[str], list[socket.socket]]:
        """Returns the "copy" paths that could not be made so, and a listening socket for each port."""
        self._mounter = fork()
        made, listeners = await _carry_out(self._mounter, Plan(self.pid, rules, ports))
        return made.not_copied, listeners

    def take_mounter(self) -> socket.socket | None:
        """The socket to the process that made the mounts, which waits to be given a scope. It is given out once."""
        mounter = self._mounter
        self._mounter = None
        return mounter

    async def amend(self, fork: Fork, rules: Rules) -> None:
        with fork() as link:
            await _carry_out(link, Plan(self.pid, rules, [], amending=True))

    async def make_socket(self, fork: Fork, family: int, kind: int, protocol: int) -> socket.socket:
        """One in its network. The process that makes them stays for the next, until `rest`."""
        async with self._making_socket:
            try:
                if self._socket_maker is None:
                    self._socket_maker = fork()
                    await _carry_out(self._socket_maker, Plan(self.pid, {}, [], amending=True))
                self._socket_maker.send(bytes([family, kind, protocol]))
                _, made = await _answer(self._socket_maker)
            except BaseException as error:
                self._dismiss_socket_maker()
                raise OSError(error.message) if isinstance(error, Refusal) else error from None
        if not made:
            raise OSError("no socket could be made in the sandbox")
        return made[0]

    def rest(self) -> None:
        if not self._making_socket.locked():
            self._dismiss_socket_maker()

    def _dismiss_socket_maker(self) -> None:
        if self._socket_maker:
            self._socket_maker.close()
        self._socket_maker = None

    def has_orphans(self) -> bool:
        """Whether anything runs that a command left behind."""
        try:
            with open(f"/proc/{self.pid}/task/{self.pid}/children", "rb", buffering=0) as children:
                return bool(children.read())
        except OSError:
            return self.alive

    async def close(self) -> None:
        self.rest()
        if mounter := self.take_mounter():
            mounter.close()
        os.close(self._input)
        os.close(self._info)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended, 3 * GRACE)


async def _carry_out(link: socket.socket, plan: Plan) -> tuple[Made, list[socket.socket]]:
    link.setblocking(False)
    await asyncio.get_running_loop().sock_sendall(link, packing.framed(plan))
    answer, listeners = await _answer(link)
    made = packing.unpack(answer, Made) if answer else Made(error="its process ended at once")
    if made.error:
        cure = "Check sandboxWritable and sandboxReadable, and run `legion doctor spawn`."
        raise Refusal("START_FAILED", f"The sandbox could not be made: {made.error}. {cure}")
    return made, listeners


async def _answer(link: socket.socket) -> tuple[bytes, list[socket.socket]]:
    loop = asyncio.get_running_loop()
    answered = asyncio.Event()
    loop.add_reader(link.fileno(), answered.set)
    try:
        async with asyncio.timeout(START_SECONDS):
            await answered.wait()
    finally:
        loop.remove_reader(link.fileno())
    answer, descriptors, *_ = socket.recv_fds(link, 1 << 16, MOST_PORTS, socket.MSG_CMSG_CLOEXEC)
    return answer, [socket.socket(fileno=descriptor) for descriptor in descriptors]
