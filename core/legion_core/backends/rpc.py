"""Hands that work in a process of their own, forked from one warm process."""

import asyncio
import itertools
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

from legion_core.backends.inprocess import STOPPED, LocalHands
from legion_core.backends.link import Begin, Cancel, Done, Output, Ready, Run, frames, pack, send
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import ToolCall
from legion_core.protocol.tools import ToolResult, failure
from legion_core.system import census
from legion_core.system.owner import Owner
from legion_core.system.spawn import GRACE, Child, own_python
from legion_core.system.tags import tagged
from legion_core.tools.toolbox import Hands, Workspace

PATIENCE = 5.0  # seconds between asking a child to leave and TERM
START_TIMEOUT = 30


class ForkedHands:
    def __init__(
        self,
        workspace: Workspace,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        pid: int,
        on_death: Callable[[str], None],
    ) -> None:
        self.pid: int | None = pid
        self._process = census.look_up(pid)
        self._writer = writer
        self._local = LocalHands(workspace)
        self._numbers = itertools.count()
        self._calls: dict[int, tuple[asyncio.Future[ToolResult], Callable[[str], None]]] = {}
        self._closing = False
        self.listening = asyncio.create_task(self._listen(reader, on_death))
        send(writer, Begin(pack(workspace)))

    async def run(self, call: ToolCall, on_output: Callable[[str], None], *, anywhere: bool = False) -> ToolResult:
        if self._closing:
            return failure(STOPPED)
        if call.name == "fetch":  # it touches no file, and the engine has the HTTP client loaded already
            return await self._local.run(call, on_output)
        number = next(self._numbers)
        try:
            send(self._writer, Run(number, call, anywhere))
        except UnicodeEncodeError as error:
            return failure(Refusal("INVALID_PARAMS", str(error)))
        result: asyncio.Future[ToolResult] = asyncio.get_running_loop().create_future()
        self._calls[number] = result, on_output
        try:
            return await asyncio.shield(result)
        except asyncio.CancelledError:
            if not self._closing:
                send(self._writer, Cancel(number))
                await asyncio.wait([result], timeout=2 * GRACE)
            raise
        finally:
            del self._calls[number]

    async def close(self, *, force: bool = False) -> None:
        """End of input, TERM after five seconds, KILL a second later. `force` goes straight to KILL."""
        if not self._closing:
            self._closing = True
            with suppress(OSError, RuntimeError):  # it has just died
                self._writer.write_eof()
        try:
            await self._local.close(force=force)
            if not force:
                await asyncio.wait([self.listening], timeout=PATIENCE)
                self._signal(signal.SIGTERM)
                await asyncio.wait([self.listening], timeout=GRACE)
        finally:
            self._signal(signal.SIGKILL)
        await asyncio.wait([self.listening], timeout=GRACE)

    def _signal(self, number: int) -> None:
        if self._process:
            census.send_signal(self._process, number)

    async def _listen(self, reader: asyncio.StreamReader, on_death: Callable[[str], None]) -> None:
        try:
            async for frame in frames(reader):
                if isinstance(frame, Output) and frame.number in self._calls:
                    self._calls[frame.number][1](frame.text)
                elif isinstance(frame, Done) and frame.number in self._calls:
                    self._calls[frame.number][0].set_result(frame.result)
        finally:
            expected, self._closing = self._closing, True
            self._writer.close()
            for result, _ in self._calls.values():
                if not result.done():
                    result.set_result(failure(STOPPED))
        if not expected:
            on_death(f"its process (pid {self.pid}) died")


class Forker:
    """Starts the warm process on first need, and again if it has died."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._warm: Child | None = None
        self._control: socket.socket | None = None
        self._said = b""
        self._children: set[ForkedHands] = set()
        self._starting = asyncio.Semaphore(16)  # sockets in flight are limited, and sending one must never block

    async def start(self, workspace: Workspace, on_death: Callable[[str], None]) -> Hands:
        """`on_death` is told at once, and why, if the child ends without having been closed."""
        try:
            async with self._starting, asyncio.timeout(START_TIMEOUT):
                reader, writer, pid = await self._fork()
        except OSError as error:
            why = self._said.decode(errors="replace").strip() or str(error) or "it did not answer"
            raise Refusal("START_FAILED", f"The agent's process could not start: {why}") from None
        hands = ForkedHands(workspace, reader, writer, pid, on_death)
        self._children.add(hands)
        hands.listening.add_done_callback(lambda _: self._children.discard(hands))
        return hands

    async def close(self) -> None:
        await asyncio.gather(*(hands.close() for hands in self._children))
        control, warm, self._control, self._warm = self._control, self._warm, None, None
        if control and warm:
            control.close()
            with suppress(TimeoutError):
                await warm.wait(PATIENCE)

    async def _fork(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, int]:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                self._hand_over(theirs)
            reader, writer = await asyncio.open_unix_connection(sock=ours)
        except BaseException:
            ours.close()
            raise
        try:
            first = await anext(frames(reader), None)
            if not isinstance(first, Ready):
                raise ConnectionError("it ended at once, perhaps for lack of memory")
        except BaseException:
            writer.close()
            raise
        return reader, writer, first.pid

    def _hand_over(self, link: socket.socket) -> None:
        if self._control:
            with suppress(ConnectionError):
                socket.send_fds(self._control, [b"f"], [link.fileno()])
                return
            self._control.close()
        self._owner.start_warden()
        argv, env = own_python("legion_core.backends.forker")
        self._control, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"f"], [link.fileno()])  # first, in case the process dies at once
            env = tagged(env, self._owner.tag("forker"))
            self._warm = Child(argv, cwd="/", env=env, stdin=theirs.fileno(), stdout=self._hear)

    def _hear(self, chunk: bytes) -> None:
        self._said = (self._said + chunk)[-500:]
