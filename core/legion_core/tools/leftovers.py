"""What commands have left running in the background."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from legion_core.system import census
from legion_core.system.owner import Owner
from legion_core.tools.tool import open_file

POLL = 1.0  # seconds


class Leftovers(Protocol):
    """Those of one machine. A command's `name` and `log` may come from a sandbox."""

    async def is_running(self, name: str) -> bool: ...

    async def ended(self, name: str) -> None: ...

    async def read(self, log: str, most: int) -> str:
        """Its last lines."""

    async def stop(self, name: str) -> bool:
        """Whether all of it has ended."""


class LocalLeftovers:
    """Only a command's processes can be named, and only a file in `logs`."""

    def __init__(self, owner: Owner, logs: Path) -> None:
        self._owner = owner
        self._logs = logs

    async def is_running(self, name: str) -> bool:
        return name.startswith("command-") and bool(await self._owner.find(name))

    async def ended(self, name: str) -> None:
        while processes := await self._owner.find(name):  # they may have started others
            await asyncio.sleep(POLL)
            while any(map(census.is_running, processes)):
                await asyncio.sleep(POLL)

    async def read(self, log: str, most: int) -> str:
        with suppress(OSError), open_file(str(self._logs / os.path.basename(log))) as file:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - most))
            text = file.read(most).decode(errors="replace")
            return text.split("\n", 1)[-1] if start else text
        return ""

    async def stop(self, name: str) -> bool:
        return await self._owner.sweep(name)
