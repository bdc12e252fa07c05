"""What the user said in the project's other sessions. Their ledgers hold it already, with keys masked."""

from contextlib import suppress
from pathlib import Path

from legion_core.ledger.reader import reading
from legion_core.ledger.sessions import folders
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.events import Noted
from legion_core.protocol.messages import UserMessage, text_of
from legion_core.protocol.records import ROOT

SESSIONS = 20  # the latest
MESSAGES = 2000  # the latest of each session


def said_before(cwd: str) -> list[str]:
    """The latest last. A ledger that can't be read is passed over."""
    said: list[str] = []
    for folder in reversed([folder for folder in folders(Path(cwd)) if folder.last_used()][:SESSIONS]):
        with suppress(BadSetup), reading(folder.ledger) as reader:
            messages = reader.messages(ROOT, reader.lengths().get(ROOT, 0) - MESSAGES)
            told = [(one.timestamp / 1000, text_of(one)) for one in messages if isinstance(one, UserMessage)]
            commands = [(note.at, note.asked) for note in reader.records(Noted) if note.asked]
            said += [line for _, line in sorted(told + commands, key=lambda one: one[0])]
    return said
