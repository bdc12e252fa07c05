"""What each agent has read in the user's checkout, so that `write` replaces no text that would then be forgotten."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec import Struct

from legion_core.git.program import Git
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import ToolCall, ToolResultMessage
from legion_core.protocol.records import Node
from legion_core.supervisor.supervisor import Supervisor
from legion_core.tools.change import MAX_FILE, rewrites
from legion_core.tools.tool import open_file
from legion_core.tools.toolbox import named_path

_WHOLE = 1 << 62  # lines
_QUICK = 200_000  # bytes that are hashed on the event loop


class Reading(Struct):
    """One version of a file, and how many of its lines an agent has had, counted from the first."""

    digest: bytes
    lines: int = 0


class Readings:
    """It is not stored: after a restart an agent reads a file again."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._read: dict[tuple[int, Path], Reading] = {}
        self._under_way: dict[int, tuple[str, Reading]] = {}  # each node's read that may add lines, with its call's id

    @asynccontextmanager
    async def around_read(self, node: Node, call: ToolCall) -> AsyncIterator[None]:
        """The version is taken first, so that one which the user saves meanwhile never counts as read."""
        path = named_path(call, node.cwd)
        if path and (digest := await _digest(path)):
            reading = self._read.get((node.key, path))
            if reading is None or reading.digest != digest:
                reading = self._read[node.key, path] = Reading(digest)
            offset = str(call.arguments.get("offset") or 1)
            if offset.isdecimal() and int(offset) <= reading.lines + 1:
                self._under_way[node.key] = call.id, reading
        yield

    def forget(self, node: Node) -> None:
        """Its conversation has gone back, and what it read may have gone with it."""
        self._read = {key: reading for key, reading in self._read.items() if key[0] != node.key}

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        call_id, reading = self._under_way.pop(node.key, ("", None))
        if reading and call_id == result.tool_call_id and not result.is_error:
            reading.lines = max(reading.lines, (result.details or {}).get("last_line", _WHOLE))

    @asynccontextmanager
    async def around_write(self, node: Node, call: ToolCall, path: Path) -> AsyncIterator[None]:
        digest = await _digest(path)
        reading = self._read.get((node.key, path))
        is_known = digest is None or reading == Reading(digest, _WHOLE)
        if call.name == "write" and not is_known and not await self._is_safe(node, path):
            raise Refusal("UNREAD_FILE", _why(call.arguments.get("path") or path, reading, digest))
        is_here = node.spawn_mode != "pi" and (node.spawn_mode == "inprocess" or self._supervisor.shells.confines)
        rewrites.set([] if is_here else None)
        async with self._supervisor.snapshots.keeping(node, path, rewrites=rewrites.get()):
            yield
        rewrites.set(None)
        written = await _digest(path)
        if written and written != digest and (is_known or call.name == "write"):
            self._read[node.key, path] = Reading(written, _WHOLE)

    async def _is_safe(self, node: Node, path: Path) -> bool:
        """Whether git holds it as it is, or the session's agents made all of it."""
        snapshots = self._supervisor.snapshots
        if (snapshots.project / ".git").exists():
            git = Git(path.parent, self._supervisor.shells.env | {"GIT_LITERAL_PATHSPECS": "1"})
            # Not `git status`, which passes over a file that is marked assume-unchanged or skip-worktree.
            staged, present = await asyncio.gather(
                git.ask("ls-files", "--stage", "--", path.name), git.ask("hash-object", "--", path.name)
            )
            if staged and present == staged.split(" ")[1]:
                return True
        name = os.fsencode(path.relative_to(snapshots.project))
        session = self._supervisor.session.key
        return await snapshots.use(snapshots.project, lambda history: history.is_made_by(session, name))


def _why(name: object, reading: Reading | None, digest: bytes | None) -> str:
    if reading is None:
        fault = "has text that you have not read and git does not hold"
    elif reading.digest != digest:
        fault = "has changed since you read it"
    else:
        fault = "has lines that you have not read and git does not hold"
    return f"{name} {fault}, so nothing was written. Read it, and keep what the user put there; or use edit."


async def _digest(path: Path) -> bytes | None:
    """None where there is no text to lose, or the tool will refuse the file anyway."""

    def take() -> bytes:
        with open_file(str(path)) as file:
            return hashlib.sha256(file.read()).digest()

    try:
        size = path.stat().st_size
        if not 0 < size <= MAX_FILE:
            return None
        return take() if size <= _QUICK else await asyncio.to_thread(take)
    except (OSError, Refusal):
        return None
