"""Runs a check of the user's work with no session: in an engine of its own, which leaves no trace."""

from pathlib import Path

from legion_core.engine.engine import open_engine
from legion_core.ledger.sessions import Folder
from legion_core.protocol.commands import CheckWork
from legion_core.protocol.evidence import CheckReport
from legion_core.protocol.options import Options


async def check_alone(cwd: Path, approve: bool | None, command: CheckWork) -> CheckReport:
    options = Options(cwd=str(cwd), approve=approve, keep=False, resume=False)
    async with open_engine(Folder.new(cwd), options) as engine:
        await engine.start()
        return await engine.handle(command)
