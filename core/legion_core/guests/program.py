"""A guest's process in its workspace, as a transport for the protocol's library. All that it says is outside data."""

import asyncio
import fcntl
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from msgspec import DecodeError

from legion_core.backends.confined import CHORE_SECONDS
from legion_core.backends.json_lines import JsonLines, how_it_ended
from legion_core.backends.rpc import ForkedExecutor, Forker
from legion_core.config.guests import Guest
from legion_core.llm.codec import Json
from legion_core.protocol.errors import Refusal
from legion_core.system.beat import until_beat
from legion_core.workspace.scope import Scope
from legion_core.workspace.view import View

MOST_A_MINUTE = {"bytes": 128 << 20, "messages": 200_000, "requests": 2000, "calls": 2000, "notices": 200}
MOST_NOISE = 100  # lines in a row that are no messages
NOISE_SECONDS = 10.0  # for a message to follow one. A wrapper script may well print a banner.
_CHUNK = 256 << 10 if sys.platform == "linux" else 64 << 10  # what its pipe holds
_CHUNKS = ("agent_message_chunk", "agent_thought_chunk")
_REST_SECONDS = 0.375
_SHORT_REST_SECONDS = 0.025  # when the user is reading along, or it would wait: for answers, or for room to write


class Program:
    """Its updates go straight to `on_update`, in order and without the library's cost. It fails once, with a cause."""

    def __init__(
        self,
        guest: Guest,
        on_update: Callable[[Json], None],
        is_watched: Callable[[], bool],
        on_retrying: Callable[[str], None],
    ) -> None:
        self.name = guest.title or guest.name
        self.retrying = ""  # why, if it has said nothing since
        self.pid: int | None = None
        self.heard_at = time.monotonic()
        self.is_held = False  # it waits for the user, so its silence is no fault
        self._loop = asyncio.get_running_loop()
        self.fault: asyncio.Future[str] = self._loop.create_future()
        self._on_update = on_update
        self._is_watched = is_watched
        self._on_retrying = on_retrying
        self._retry_pattern = guest.retrying
        self._retry_line = ""
        self._has_asked = False
        self._full_at = 0.0  # when its pipe was last full
        self._messages: asyncio.Queue[Json | None] = asyncio.Queue()
        self._inside: ForkedExecutor | None = None
        self._running: asyncio.Task[None] | None = None
        self._counts: Counter[str] = Counter()
        self._counting_since = self.heard_at
        self._is_streaming = False  # nothing in its last output needs an answer
        self._update: Json | None = None  # the latest of this read, to which further tokens are joined
        self._messages_read = 0
        self._noise = 0
        self._noise_timer: asyncio.TimerHandle | None = None
        source, to_it = os.pipe()
        self._from_it, sink = os.pipe()
        if sys.platform == "linux":
            with suppress(PermissionError):  # the user's pipes hold all that they may
                fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _CHUNK)
        self._theirs: tuple[int, ...] = (source, sink)
        self._lines = JsonLines(to_it, self._route, self._hear_noise)
        os.set_blocking(self._from_it, False)
        self._listen()

    async def start(self, forker: Forker, view: View, scope: Scope, argv: tuple[str, ...]) -> None:
        self._inside = await forker.start(scope, lambda why: None, self._theirs, view.waiting_process())
        self.pid = self._inside.pid
        if chore := view.chore():
            await self._inside.execute(chore, CHORE_SECONDS)
        self._running = asyncio.create_task(self._run(self._inside, argv))

    async def stop(self, *, force: bool = False) -> None:
        self.fail("was stopped.")
        if self._inside:
            await self._inside.close(force=force)

    def fail(self, why: str) -> None:
        self._end(f"{self.name} {why}")

    def catch_up(self) -> None:
        """Hears what it has said during a rest."""
        self._read()

    def count(self, what: str, amount: int = 1) -> None:
        if self.heard_at - self._counting_since > 60:
            self._counting_since = self.heard_at
            self._counts.clear()
        self._counts[what] += amount
        if self._counts[what] > MOST_A_MINUTE[what]:
            self.fail(f"flooded Legion, with more than {MOST_A_MINUTE[what]:,} {what} in a minute.")

    # As the library's transport

    async def send(self, message: Json) -> None:
        self._lines.send(message)

    async def receive(self) -> Json | None:
        return await self._messages.get()

    async def close(self) -> None:
        """The process is ended by `stop`."""

    # Reading

    async def _run(self, inside: ForkedExecutor, argv: tuple[str, ...]) -> None:
        try:
            done = await inside.host(argv, self._hear_stderr)
        except Refusal as refusal:
            self.fail(f"was lost: {refusal.message}.")
            return
        while self._read():
            pass
        self._end(how_it_ended(self.name, 128 - done.code if done.code > 128 else done.code, done.output))

    def _hear_stderr(self, latest: str) -> None:
        found = list(re.finditer(f"(?m)^{self._retry_pattern}", latest)) if self._retry_pattern else []
        if not found or found[-1][0] == self._retry_line:
            return
        self._retry_line = found[-1][0]
        self.catch_up()
        if not self.retrying:
            self.retrying = found[-1][1][:500]
            self._on_retrying(self.retrying)

    def _end(self, why: str) -> None:
        if self.fault.done():
            return
        self.fault.set_result(why)
        self._messages.put_nowait(None)
        self._lines.close()
        self._loop.remove_reader(self._from_it)
        for pipe in (self._from_it, *self._theirs):
            os.close(pipe)

    def _listen(self) -> None:
        self._loop.add_reader(self._from_it, self._wake)

    def _wake(self) -> None:
        self._loop.remove_reader(self._from_it)
        self._read_and_rest()

    def _read_and_rest(self) -> None:
        """Waking for each token, and a commit for each update, would cost more than all else that is done with them."""
        size = self._read()
        if self.fault.done():
            return
        if size > _CHUNK // 2:  # a pipe holds pages, so it may be full with that little
            self._full_at = self.heard_at
            self._listen()
        elif size and self._is_streaming:
            is_urgent = self._has_asked or self._is_watched() or self.heard_at - self._full_at < _REST_SECONDS / 4
            self._loop.call_later(_SHORT_REST_SECONDS if is_urgent else until_beat(_REST_SECONDS), self._read_and_rest)
        else:
            self._listen()

    def _read(self) -> int:
        """Its end of the pipe is open here too, so there is never an end of file: `_run` tells of its exit."""
        if self.fault.done():
            return 0
        try:
            chunk = os.read(self._from_it, _CHUNK)
        except BlockingIOError:
            return 0
        self.heard_at = time.monotonic()
        self.retrying = ""
        self.count("bytes", len(chunk))
        self._is_streaming = True
        self._messages_read = 0
        self._lines.feed(chunk)
        self._pass_on_update()
        self.count("messages", self._messages_read)
        if self._noise_timer and not self._noise:
            self._noise_timer.cancel()
        return len(chunk)

    def _route(self, message: Json) -> None:
        if "method" not in message and not isinstance(message.get("id"), int | str):
            self._hear_noise(repr(message).encode())
            return
        self._noise = 0
        self._messages_read += 1
        if self._update and _joined(self._update, message):
            return
        params = message.get("params")
        update = params.get("update") if message.get("method") == "session/update" and type(params) is dict else None
        if type(update) is dict:
            self._pass_on_update()
            self._update = update
        elif isinstance(message.get("id"), int | str):
            self._pass_on_update()
            self._is_streaming = False
            self._has_asked |= "method" in message
            self.count("requests")
            self._messages.put_nowait(message)

    def _pass_on_update(self) -> None:
        update = self._update
        self._update = None
        if update and not self.fault.done():
            try:
                self._on_update(update)
            except DecodeError as error:
                self.fail(f"broke the protocol, in an update: {error}.")

    def _hear_noise(self, line: bytes) -> None:
        self.count("messages")
        if not line.strip():
            return
        why = f"broke the protocol. It wrote: {line[:200].decode(errors='replace').strip()!r}"
        self._noise += 1
        if self._noise == 1:
            if self._noise_timer:
                self._noise_timer.cancel()
            self._noise_timer = self._loop.call_later(NOISE_SECONDS, self.fail, why)
        elif self._noise > MOST_NOISE:
            self.fail(why)


def _joined(earlier: Json, message: Json) -> bool:
    """Adds a token to the chunk before it, if that is of the same message. Nearly all that a guest says is this."""
    try:
        update = message["params"]["update"]
        kind = update["sessionUpdate"]
        is_next = kind == earlier["sessionUpdate"] and update.get("messageId") == earlier.get("messageId")
        if not (is_next and kind in _CHUNKS and message["method"] == "session/update"):
            return False
        earlier["content"]["text"] += update["content"]["text"]
    except (KeyError, TypeError):
        return False
    return True
