"""Consent, trust and the cap are the user's to give, not an agent's."""

from contextlib import suppress
from typing import cast

from msgspec.structs import replace

from legion_core.ledger.sessions import every_folder
from legion_core.protocol.commands import Command, R, ShowMr
from legion_core.protocol.errors import Refusal
from legion_core.system.owner import started_by_agent


def vetted(command: Command[R], pid: int | None) -> Command[R]:
    """The command as that process may give it. An agent may read a merge request, but the user has not seen it then."""
    if command.user_only:
        refuse_agents(pid, "That order")
    if isinstance(command, ShowMr):
        try:
            refuse_agents(pid, "A look")
        except Refusal:
            return cast(Command[R], replace(command, seen=False))
    return command


def refuse_agents(pid: int | None, what: str) -> None:
    """Only agents of this user's own sessions count, so that a Legion under test in an agent's shell still works."""
    if pid is None:
        raise Refusal("FORBIDDEN", f"{what} is the user's to give, and the system will not say who is asking.")
    if not started_by_agent(pid):
        return
    for folder in every_folder():
        with suppress(FileNotFoundError):
            if started_by_agent(pid, folder.owner.read_text()):
                raise Refusal("FORBIDDEN", f"{what} is the user's to give, and this process was started by an agent.")
