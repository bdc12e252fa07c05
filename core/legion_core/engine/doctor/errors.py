"""What has gone wrong in a session: its failed tool calls and agents."""

import asyncio
import shlex
import textwrap
from collections import Counter
from contextlib import suppress

from legion_core.engine.doctor.findings import Section, Subject
from legion_core.ledger.reader import Unwritten, reading
from legion_core.ledger.sessions import Folder
from legion_core.protocol.describe import plural
from legion_core.protocol.messages import ToolResultMessage, text_of
from legion_core.protocol.records import Node

LAST = 5
ROOM = 50_000  # characters for all of those, since a model may be the reader. The very last is shown whatever its size.

# The section that explains each code that comes of the set-up rather than of a model's mistake.
SECTION_FOR = {"MODEL_NOT_FOUND": "models", "INSUFFICIENT_MEMORY": "memory", "START_FAILED": "spawn"}


def code_of(result: ToolResultMessage) -> str:
    """A failure with no code, such as a command's, is counted under its tool."""
    return str((result.details or {}).get("refusal", result.tool_name))


async def errors(subject: Subject, section: Section) -> None:
    if subject.supervisor:
        await subject.supervisor.ledger.flush_within(1)
    with suppress(Unwritten):
        if subject.folder:
            return await asyncio.to_thread(_read, subject.folder, section)
    return section.say("There is no session yet.")


def _read(folder: Folder, section: Section) -> None:
    with reading(folder.ledger) as reader:
        nodes = {node.key: node for node in reader.records(Node)}
        failures = reader.failed_calls()
    tally = Counter(code_of(result) for _, result in failures)
    section.say(f"{plural(len(failures), 'failed tool call')} in session {folder.id}")
    for code, number in tally.most_common():
        section.say(f"  {number:,} {code}")
    last = [(nodes[key].id, result.tool_name, text_of(result).strip()) for key, result in failures[-LAST:]]
    shown = [f"{who}, {tool}:\n{textwrap.indent(text, '  ')}" for who, tool, text in last]
    while len(shown) > 1 and sum(map(len, shown)) > ROOM:
        del shown[0]
    section.facts += shown
    for code, name in SECTION_FOR.items():
        if tally[code]:
            section.flag(f"{plural(tally[code], 'call')} failed with {code}.", f"legion doctor {name}")
    for node in [node for node in nodes.values() if node.status == "failed"][-LAST:]:
        section.flag(f"{node.id} failed: {node.reason}", f"legion status {node.id} --session {folder.id}")
    if folder.log.exists() and folder.log.stat().st_size:
        section.flag("The engine has logged faults of its own.", f"less {shlex.quote(str(folder.log))}")
