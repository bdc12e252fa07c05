"""Executors with a process of their own, forked from one warm process."""

import asyncio
import signal
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress

from legion_core.backends import orders
from legion_core.backends.channel import Caller, Lost
from legion_core.backends.inprocess import STOPPED, LocalExecutor
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import ToolCall
from legion_core.protocol.tools import Access, ToolResult, failure
from legion_core.system import census, packing
from legion_core.system.owner import Owner
from legion_core.system.process import Finished
from legion_core.system.spawn import GRACE, Child, own_python
from legion_core.system.tags import tagged
from legion_core.workspace.scope import Scope, WitnessedSandbox

LAST_WORDS = 0.5  # seconds for a warm process that has failed to say why
PATIENCE = 5.0  # seconds between asking a child to leave and TERM
START_TIMEOUT = 30


class ForkedExecutor:
    """An agent's tools, run by a child of the fork server."""

    def __init__(self, scope: Scope, child: Caller, pid: int, on_death: Callable[[str], None]) -> None:
        self.pid: int | None = pid
        self.listening = child.listening
        self._child = child
        self._process = census.look_up(pid)
        self._local = LocalExecutor(scope)
        self._closing = False
        self._on_death = on_death
        self._secrets = scope.shell.secrets
        self._told: set[str] = set()
        self.listening.add_done_callback(self._ended)

    async def run(
        self,
        call: ToolCall,
        on_output: Callable[[str], None],
        *,
        access: Access = "confined",
        whose: orders.Whose | None = None,
    ) -> ToolResult:
        if self._closing:
            return failure(STOPPED)
        if call.name == "fetch":  # it touches no file, and the engine has the HTTP client loaded already
            return await self._local.run(call, on_output)
        self._tell_secrets()
        try:
            result: ToolResult = await self._child.ask(orders.Run(call, access, whose), ToolResult, on_output)
        except Lost:
            return failure(STOPPED)
        except Refusal as refusal:
            return failure(STOPPED if refusal.code == "STOPPED" else refusal)
        return result

    async def execute(self, command: str, seconds: float) -> Finished:
        return await self._until_finished(orders.Execute(command, seconds))

    async def host(self, argv: tuple[str, ...], on_stderr: Callable[[str], None]) -> Finished:
        return await self._until_finished(orders.Host(argv), on_stderr)

    async def _until_finished(
        self, order: orders.Execute | orders.Host, on_output: Callable[[str], None] | None = None
    ) -> Finished:
        self._tell_secrets()
        try:
            done: Finished = await self._child.ask(order, Finished, on_output)
        except Lost:
            raise Refusal("STOPPED", "the process that ran it was killed") from None
        return done

    def _tell_secrets(self) -> None:
        if new := self._secrets - self._told:
            self._told |= new
            self._child.tell(orders.Mask(new))

    def hold(self, tag: str, *, clocks: bool, processes: bool) -> None:
        self._child.tell(orders.Hold(tag, clocks, processes))

    def hold_background(self, suspended: bool) -> None:
        self._child.tell(orders.HoldBackground(suspended))

    async def close(self, *, force: bool = False) -> None:
        """It is asked to leave, gets TERM after five seconds, and KILL a second later. `force` is KILL at once."""
        self._closing = True
        self._child.dismiss()
        try:
            await self._local.close(force=force)
            if not force:
                await asyncio.wait([self.listening], timeout=PATIENCE)
                self._signal(signal.SIGTERM)
                await asyncio.wait([self.listening], timeout=GRACE)
        finally:
            self._signal(signal.SIGKILL)
        await asyncio.wait([self.listening], timeout=GRACE)

    def _ended(self, listening: asyncio.Task[None]) -> None:
        if not (self._closing or listening.cancelled()):
            self._on_death(f"its process (pid {self.pid}) died")

    def _signal(self, number: int) -> None:
        if self._process:
            census.send_signal(self._process, number)


class Forker:
    """Starts the warm process on first need, and again if it has died."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._warm: Child | None = None
        self._control: socket.socket | None = None
        self._said = b""
        self._children: set[ForkedExecutor] = set()
        self._witnesses: dict[WitnessedSandbox, socket.socket] = {}
        self._watched: Counter[WitnessedSandbox] = Counter()  # how many children each has, or is about to have
        self._starting = asyncio.Semaphore(16)  # sockets in flight are limited, and sending one must never block

    async def start(
        self,
        scope: Scope,
        on_death: Callable[[str], None],
        pipes: tuple[int, ...] = (),
        waiting: socket.socket | None = None,
    ) -> ForkedExecutor:
        """`on_death` is told at once, and why, if the child ends without having been closed. `pipes`: for `host`.

        A process that is `waiting` in the scope's sandbox saves a fork.
        """
        with ExitStack() as stack, waiting or nullcontext():
            sandbox = None
            if scope.witness:
                sandbox = WitnessedSandbox(scope.namespaces_of, scope.root, scope.witness)
                self._watched[sandbox] += 1
                stack.callback(self._release_witness, sandbox)
            try:
                async with self._starting, asyncio.timeout(START_TIMEOUT):
                    child, pid = await self._fork(scope, sandbox, pipes, waiting)
            except OSError as error:
                if self._warm and isinstance(error, ConnectionError):
                    with suppress(TimeoutError):
                        await self._warm.wait(LAST_WORDS)
                why = self._said.decode(errors="replace").strip() or str(error) or "it did not answer"
                raise Refusal("START_FAILED", f"The agent's process could not start: {why}") from None
            executor = ForkedExecutor(scope, child, pid, on_death)
            self._children.add(executor)
            stack.callback(self._children.discard, executor)
            at_its_end = stack.pop_all()
        executor.listening.add_done_callback(lambda _: at_its_end.close())
        return executor

    async def close(self) -> None:
        await asyncio.gather(*(executor.close() for executor in self._children))
        control = self._control
        warm = self._warm
        self._control = None
        self._warm = None
        if control and warm:
            control.close()
            with suppress(TimeoutError):
                await warm.wait(PATIENCE)

    async def _fork(
        self, scope: Scope, sandbox: WitnessedSandbox | None, pipes: tuple[int, ...], waiting: socket.socket | None
    ) -> tuple[Caller, int]:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                if sandbox:
                    self._hand_to_witness(sandbox, theirs, pipes)
                elif waiting:
                    socket.send_fds(waiting, [orders.SERVE_TOOLS], [theirs.fileno(), *pipes])
                else:
                    self._hand_over(orders.SERVE_TOOLS, theirs, pipes)
            ours.setblocking(False)
            await asyncio.get_running_loop().sock_sendall(ours, packing.framed(scope))
            child = Caller("the agent's process", *await asyncio.open_unix_connection(sock=ours))
        except BaseException:
            ours.close()
            raise
        try:
            return child, await child.ask(orders.Begin(), int)
        except Lost:
            raise ConnectionError("it ended at once, perhaps for lack of memory") from None
        except BaseException:
            child.hang_up()
            raise

    def fork_for_mounts(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            self._hand_over(orders.MAKE_MOUNTS, theirs)
        return ours

    def _hand_over(self, purpose: bytes, channel: socket.socket, pipes: tuple[int, ...] = ()) -> None:
        with suppress(ConnectionError):
            socket.send_fds(self.warm_up(), [purpose], [channel.fileno(), *pipes])
            return
        if self._control:
            self._control.close()
        self._control = None
        with suppress(ConnectionError):  # if it dies at once again, the channel closes, and its last words say why
            socket.send_fds(self.warm_up(), [purpose], [channel.fileno(), *pipes])

    def _hand_to_witness(self, sandbox: WitnessedSandbox, channel: socket.socket, pipes: tuple[int, ...]) -> None:
        """One is started if the sandbox has none, or it has died."""
        descriptors = [channel.fileno(), *pipes]
        if sandbox in self._witnesses:
            with suppress(ConnectionError):
                socket.send_fds(self._witnesses[sandbox], [orders.SERVE_TOOLS], descriptors)
                return
            self._witnesses.pop(sandbox).close()
        ours, theirs = socket.socketpair()
        self._witnesses[sandbox] = ours
        with theirs:
            ours.sendall(packing.framed(sandbox))
            socket.send_fds(ours, [orders.SERVE_TOOLS], descriptors)
            self._hand_over(orders.BEAR_WITNESS, theirs)

    def _release_witness(self, sandbox: WitnessedSandbox) -> None:
        self._watched[sandbox] -= 1
        if not self._watched[sandbox]:
            del self._watched[sandbox]
            if requests := self._witnesses.pop(sandbox, None):
                requests.close()

    def warm_up(self) -> socket.socket:
        """Starts the warm process, if there is none, and gives the socket to it."""
        if self._control is None:
            self._owner.start_warden()
            argv, env = own_python("legion_core.backends.forker")
            self._control, theirs = socket.socketpair()
            with theirs:
                env = tagged(env, self._owner.tag("forker"))
                self._warm = Child(argv, cwd="/", env=env, stdin=theirs.fileno(), stdout=self._hear)
        return self._control

    def _hear(self, chunk: bytes) -> None:
        self._said = (self._said + chunk)[-500:]
