"""Reaches the project's other open sessions, which work in the same checkout."""

import asyncio
from contextlib import closing, suppress
from pathlib import Path

from legion_core.ledger.sessions import Folder, folders
from legion_core.protocol.commands import Command
from legion_core.protocol.errors import Refusal
from legion_core.supervisor.supervisor import Supervisor

PATIENCE = 2  # seconds. One that is busy still carries the command out.


async def tell_neighbours(supervisor: Supervisor, command: Command[None]) -> None:
    sessions = await asyncio.to_thread(folders, Path(supervisor.session.project))
    others = [folder for folder in sessions if folder.id != supervisor.folder.id]
    await asyncio.gather(*(_tell(folder, command) for folder in others))


async def _tell(folder: Folder, command: Command[None]) -> None:
    from legion_core.engine.client import Client

    with suppress(Refusal, OSError):
        async with asyncio.timeout(PATIENCE):
            if client := await Client.connect(folder):
                with closing(client):
                    await client.send(command)
