"""A child process on the event loop, for the price of a vfork.

The loop's own subprocesses count a process as running for as long as anything holds its pipes, and can cost a thread
each (asyncio on Python 3.11) or a fork of the whole engine (libuv, depending on its version).
"""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from legion_core.system import census
from legion_core.system.files import StrPath
from legion_core.system.tags import VARIABLE, marking

GRACE = 1.0  # seconds between TERM and KILL
Sink = Callable[[bytes], object]

_NICENESS_TURN = 0.1  # seconds: on the whole machine, Linux lets only one session become nicer in each
_CHUNK = 1 << 16
_LARGEST_PIPE = 1 << 20
_BARE = ("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", VARIABLE)


def bare(env: Mapping[str, str]) -> dict[str, str]:
    """Only what any program needs in order to start, and its tag."""
    return {name: value for name, value in env.items() if name in _BARE}


def own_python(module: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command and the environment, free of keys, that run one of Legion's own modules."""
    env = bare(os.environ) | {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
    return [sys.executable, "-P", "-m", module, *arguments], env


def _signal_groups(groups: set[int], number: int) -> bool:
    reached = False
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
            reached = True
    return reached


class Child:
    """A process in a session of its own, so with no terminal. With no `stderr`, errors go to `stdout`, in order."""

    def __init__(
        self,
        argv: Sequence[StrPath],
        *,
        cwd: StrPath | None,
        env: Mapping[str, str],
        stdout: Sink,
        stderr: Sink | None = None,
        stdin: bytes | int | None = None,
        pass_fds: tuple[int, ...] = (),
        lasting: bool = False,
    ) -> None:
        """`lasting`: the sinks also get what its background processes write after it has exited."""
        self._lasting = lasting
        self._loop = asyncio.get_running_loop()
        self._exited = asyncio.Event()
        self._sinks: dict[int, Sink] = {}
        self._feeding: int | None = None
        self._deadline: asyncio.Timeout | None = None
        self._seconds_left: float | None = None  # while its clock is held
        theirs: list[int] = []
        try:
            for sink in (stdout, stderr) if stderr else (stdout,):
                ours, other = os.pipe()
                self._sinks[ours] = sink
                theirs.append(other)
            output = theirs[0]
            errors = theirs[-1]
            source = stdin
            if source is None:  # DEVNULL is opened to write too, which waits for a sandbox's witness
                source = os.open(os.devnull, os.O_RDONLY)
                theirs.append(source)
            elif isinstance(source, bytes):
                source, self._feeding = os.pipe()
                theirs.append(source)
            with marking(env):
                self._popen = subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env=env,
                    stdin=source,
                    stdout=output,
                    stderr=errors,
                    pass_fds=pass_fds,
                    start_new_session=True,
                )
        except BaseException:
            theirs += self._sinks if self._feeding is None else [*self._sinks, self._feeding]
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self.pid = self._popen.pid
        self._groups = {self.pid}
        self._nice_session()
        for pipe in self._sinks:
            os.set_blocking(pipe, False)
            self._loop.add_reader(pipe, self._read, pipe)
        if self._feeding is not None and isinstance(stdin, bytes):
            os.set_blocking(self._feeding, False)
            self._loop.add_writer(self._feeding, self._feed, self._feeding, [memoryview(stdin)])
        self._watch()

    async def wait(self, timeout: float | None = None) -> int:
        """Its exit code, or minus its signal. A timeout (TimeoutError) or a cancellation ends all of its session."""
        try:
            async with asyncio.timeout(timeout) as self._deadline:
                await self._exited.wait()
        except (TimeoutError, asyncio.CancelledError):
            await self._end()
            raise
        return self._popen.returncode

    def signal(self, number: int) -> bool:
        """Signals its process group. False if nobody is left in it."""
        return _signal_groups(self._groups, number)

    def has_survivors(self) -> bool:
        """Once it has exited: whether anything still holds its output, or is in its process group."""
        return bool(self._sinks) or self.signal(0)

    def hold_clock(self, held: bool) -> None:
        """While it is held, no time counts towards the timeout of the `wait` that is under way."""
        if self._deadline is None or self._deadline.expired() or self._exited.is_set():
            return
        if held and (when := self._deadline.when()) is not None:
            self._seconds_left = when - self._loop.time()
            self._deadline.reschedule(None)
        elif not held and self._seconds_left is not None:
            self._deadline.reschedule(self._loop.time() + self._seconds_left)
            self._seconds_left = None

    def suspend(self, suspended: bool) -> None:
        """Stops all of its session, or lets it go on."""
        self._groups |= census.groups_in(self.pid)
        self.signal(signal.SIGSTOP if suspended else signal.SIGCONT)

    async def _end(self) -> None:
        self._deadline = None
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        try:
            others = await asyncio.to_thread(census.groups_in, self.pid) - self._groups  # such as `timeout` makes
            _signal_groups(others, signal.SIGTERM)
            self._groups |= others
            with suppress(TimeoutError):
                async with asyncio.timeout(GRACE):
                    await self._exited.wait()
                    while self.signal(0):
                        await asyncio.sleep(0.02)
        finally:  # a second cancellation cuts the grace short, but never the killing
            self.signal(signal.SIGKILL)
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE):
                await self._exited.wait()

    def _nice_session(self) -> None:
        """Linux may share the processor between sessions first, and then a new one is not as nice as its parent."""
        if sys.platform != "linux" or (niceness := os.nice(0)) <= 0 or self._exited.is_set():
            return
        with suppress(OSError), open(f"/proc/{self.pid}/autogroup", "wb", buffering=0) as autogroup:
            try:
                os.write(autogroup.fileno(), b"%d" % niceness)
            except BlockingIOError:
                self._loop.call_later(_NICENESS_TURN, self._nice_session)

    def _watch(self) -> None:
        def reap(handle: int) -> None:
            self._loop.remove_reader(handle)
            os.close(handle)
            self._popen.wait()
            self._finish()

        def wait_in_thread() -> None:
            self._popen.wait()
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._finish)

        if sys.platform == "linux":
            with suppress(AttributeError, OSError):  # a Python may lack the call, or a container forbid it
                handle = os.pidfd_open(self.pid)
                self._loop.add_reader(handle, reap, handle)
                return
        threading.Thread(target=wait_in_thread, daemon=True).start()

    def _finish(self) -> None:
        self._exited.set()
        self._stop_feeding()
        for pipe in list(self._sinks):
            left = _LARGEST_PIPE
            while left > 0 and (count := self._read(pipe)):
                left -= count
        # What a background process writes from now on is read and dropped: a closed pipe would kill it.
        if not self._lasting:
            self._sinks = dict.fromkeys(self._sinks, len)

    def _read(self, pipe: int) -> int:
        try:
            chunk = os.read(pipe, _CHUNK)
        except BlockingIOError:
            return 0
        if chunk:
            self._sinks[pipe](chunk)
        else:
            self._loop.remove_reader(pipe)
            os.close(pipe)
            del self._sinks[pipe]
        return len(chunk)

    def _feed(self, pipe: int, rest: list[memoryview]) -> None:
        try:
            rest[0] = rest[0][os.write(pipe, rest[0]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            rest[0] = rest[0][:0]
        if not rest[0]:
            self._stop_feeding()

    def _stop_feeding(self) -> None:
        if self._feeding is not None:
            self._loop.remove_writer(self._feeding)
            os.close(self._feeding)
            self._feeding = None
