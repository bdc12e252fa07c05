"""No orphans: finds and ends what an agent, or a whole engine, has started."""

import asyncio
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from legion_core.system import census
from legion_core.system.census import Process
from legion_core.system.spawn import GRACE, own_python
from legion_core.system.tags import carries, make_tag
from legion_core.system.tags import tagged as tagged

_PATIENCE = 4  # seconds after which a process that will not die (on a dead disk, or another user's) is given up
# It tries again since the sweep cannot start while Legion is being installed anew.
_WARDEN = 'trap "" HUP INT TERM; read -r goodbye || for wait in 1 2 4 8 16 32; do "$@" && break; sleep $wait; done'


class Owner:
    """One for each engine. Start a process with `tagged(env, owner.tag(name))`, and `sweep(name)` will find it."""

    def __init__(self) -> None:
        self.token = os.urandom(8).hex()
        engine = census.look_up(os.getpid())
        self._since = engine.started if engine else 0
        self._session = os.getsid(0)
        self._warden: subprocess.Popen[bytes] | None = None
        self._next_scan: asyncio.Task[list[Process]] | None = None
        self._scanning = asyncio.Lock()

    def tag(self, name: str) -> str:
        return make_tag(self.token, name)

    def start_warden(self) -> None:
        """A shell that waits on a pipe, and becomes a sweep if the pipe closes without a goodbye."""
        if self._warden is not None and self._warden.poll() is None:
            return
        sweep, env = own_python(__name__, self.token, str(self._since), str(self._session))
        self._warden = subprocess.Popen(
            ["/bin/sh", "-c", _WARDEN, "legion-warden", *sweep],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=env,
            start_new_session=True,
        )

    async def sweep(self, name: str | None = None, *, force: bool = False) -> bool:
        """TERM, a second's grace, KILL, for what `name` started (None: everyone). True once a scan finds none left."""
        seen: set[tuple[int, float]] = set()
        began = None
        pause = 0.005

        def wanted(process: Process) -> bool:
            return process.identity in seen or carries(process.tags, process.mark, self.token, name)

        while found := family(await self._scan(), wanted, since=self._since, spared_session=self._session):
            began = began or time.monotonic()
            waited = time.monotonic() - began
            if waited > _PATIENCE:
                return False
            for process in found:
                if force or waited >= GRACE:
                    census.send_signal(process, signal.SIGKILL)
                elif process.identity not in seen:
                    census.send_signal(process, signal.SIGTERM)
                seen.add(process.identity)
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.1)
        return True

    async def find(self, name: str) -> list[Process]:
        """What `sweep(name)` would end."""

        def wanted(process: Process) -> bool:
            return carries(process.tags, process.mark, self.token, name)

        return family(await self._scan(), wanted, since=self._since, spared_session=self._session)

    async def close(self) -> None:
        await self.sweep()
        warden = self._warden
        self._warden = None
        if warden is not None and warden.stdin is not None:
            with suppress(BrokenPipeError), warden.stdin:
                warden.stdin.write(b"goodbye\n")
            await asyncio.to_thread(warden.wait)

    async def _scan(self) -> list[Process]:
        """Callers share the next scan, never one under way: that may have missed what they have just started."""
        if self._next_scan is None:
            self._next_scan = asyncio.create_task(self._scan_in_turn())
        return await asyncio.shield(self._next_scan)

    async def _scan_in_turn(self) -> list[Process]:
        async with self._scanning:
            self._next_scan = None
            return await asyncio.to_thread(census.everyone, self._since)


def family(
    processes: list[Process], wanted: Callable[[Process], bool], *, since: float, spared_session: int
) -> list[Process]:
    """The wanted processes, their descendants, and the rest of any session that one of them, or nobody, leads.

    Never this process, one older than `since`, or one that merely shares the engine's session (the user's terminal).
    """
    candidates = [process for process in processes if process.started >= since and process.pid != os.getpid()]
    pending = [process for process in candidates if wanted(process)]
    if not pending:
        return []
    alive = {process.pid for process in processes}
    children = defaultdict(list)
    sessions = defaultdict(list)
    for process in candidates:
        children[process.parent].append(process)
        if process.session not in (0, spared_session):
            sessions[process.session].append(process)
    found = {}
    while pending:
        process = pending.pop()
        found[process.pid] = process
        pending += children.pop(process.pid, [])
        if process.session == process.pid or process.session not in alive:
            pending += sessions.pop(process.session, [])
    return list(found.values())


def started_by_agent(pid: int, token: str | None = None) -> bool:
    """Whether it or an ancestor carries the tag of the engine with that token (None: of any engine)."""
    while pid > 0 and (process := census.look_up(pid)):
        if carries(process.tags, process.mark, token):
            return True
        pid = process.parent
    return False


def peer_pid(sock: socket.socket) -> int | None:
    """The process at the other end of a Unix socket. A transport's `get_extra_info("socket")` will do."""
    try:
        if sys.platform == "linux":
            credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        else:
            credentials = sock.getsockopt(0, 2, struct.calcsize("i"))  # SOL_LOCAL, LOCAL_PEERPID
    except OSError:
        return None
    return int(struct.unpack_from("i", credentials)[0]) or None


def _sweep_for_dead_engine(token: str, since: str, session: str) -> None:
    owner = Owner()
    owner.token = token
    owner._since = float(since)
    owner._session = int(session)
    asyncio.run(owner.sweep())


if __name__ == "__main__":
    _sweep_for_dead_engine(*sys.argv[1:])
