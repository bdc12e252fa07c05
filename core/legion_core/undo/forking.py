"""Makes a new session from the root's conversation."""

import copy
import shutil
import time
from pathlib import Path

from msgspec.structs import replace

from legion_core.ledger.ledger import Ledger
from legion_core.ledger.sessions import Folder
from legion_core.protocol.commands import Forked
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Message
from legion_core.protocol.records import ROOT, Record
from legion_core.supervisor.records import Letter
from legion_core.supervisor.supervisor import Supervisor
from legion_core.undo.turns import as_typed, request_at

CHILDREN_STAY = "This session is a fork. The agents launched so far, and their merge requests, stay in the original."


async def fork(supervisor: Supervisor, position: int | None) -> Forked:
    """Its children, its tasks and its spending stay behind. Both sessions work in the same checkout."""
    text = "" if position is None else as_typed(await request_at(supervisor, supervisor.tree.root, position))
    messages = (await supervisor.ledger.read(lambda reader: reader.messages(ROOT)))[:position]
    if position is None and not messages:
        raise Refusal("NOT_FOUND", "There is no conversation to fork yet.")
    folder = Folder.new(Path(supervisor.session.cwd))
    records = _records(supervisor, folder, position)
    folder.create()
    try:
        await _write(folder, records, messages)
    except BaseException:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise
    if supervisor.options.keep:
        folder.mark_used()
    return Forked(folder.id, text)


def _records(supervisor: Supervisor, folder: Folder, position: int | None) -> list[Record]:
    now = time.time()
    old = supervisor.session
    session = replace(old, key=folder.id, created=now, paused=None, last_seen=None, is_attended=False)
    session.title = old.title if old.forked_from else f"{old.title} (fork)"
    session.forked_from = old.forked_from | {old.key: now}
    root = replace(supervisor.tree.root, status="settled", created=now, pid=None, ok=None, reason="")
    root = replace(root, tokens=0, output=0, cost=None, unpriced=0, started=None, active=None, ended=None)
    assignment = copy.deepcopy(supervisor.tree.assignments[ROOT])
    assignment.cut = True  # the original finishes the calls that are under way
    if position is not None:
        assignment.go_back(position)
    records: list[Record] = [session, root, assignment]
    if any(node.key != ROOT for node in supervisor.tree.nodes.values()):
        records.append(Letter(key=1, to=ROOT, kind="shell", text=CHILDREN_STAY, urgency="quiet"))
    return records


async def _write(folder: Folder, records: list[Record], messages: list[Message]) -> None:
    ledger = Ledger(folder.ledger)
    try:
        for record in records:
            ledger.save(record)
        for message in messages:
            ledger.append(ROOT, message)
        await ledger.flush()
    finally:
        await ledger.close()
