"""Reaches the project's other sessions, which work in the same checkout."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path

from legion_core.ledger.sessions import Folder, folders
from legion_core.protocol.commands import Command
from legion_core.protocol.errors import Refusal
from legion_core.supervisor.supervisor import Supervisor

PATIENCE = 2  # seconds. One that is busy still carries the command out.

Visit = Callable[[Folder, Path], Awaitable[object]]  # opens a closed session for a moment, in which it catches up


async def tell_neighbours(supervisor: Supervisor, visit: Visit, command: Command[None], concerned: set[str]) -> None:
    """Those that are open get the command, and the `concerned` that are closed get a visit."""
    project = Path(supervisor.session.project)
    others = [folder for folder in await asyncio.to_thread(folders, project) if folder.id != supervisor.folder.id]
    await asyncio.gather(*(_tell(folder, command) for folder in others))
    for folder in others:
        if folder.id in concerned and folder.engine_pid is None:
            with suppress(Refusal):  # it catches up when it is next opened
                await visit(folder, project)


async def _tell(folder: Folder, command: Command[None]) -> None:
    from legion_core.engine.client import Client

    with suppress(Refusal, OSError):
        async with asyncio.timeout(PATIENCE):
            if client := await Client.connect(folder):
                with closing(client):
                    await client.send(command)
