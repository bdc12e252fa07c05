"""Commands that only read a ledger. They need no engine, and start none."""

import os
import time
from argparse import Namespace
from contextlib import closing
from typing import Any

from msgspec.structs import asdict

from legion_core.ledger.inbox import RECENT, Summary, latest_sessions
from legion_core.ledger.reader import reading
from legion_core.ledger.sessions import Folder
from legion_core.protocol.describe import (
    awaits_commit,
    conflict_notes,
    dollars,
    find_node,
    in_tree_order,
    node_report,
    plural,
    table,
    tree_report,
    uncommitted_notice,
)
from legion_core.protocol.describe_mr import assurance, mr_summary, publication
from legion_core.protocol.describe_task import listing
from legion_core.protocol.errors import Refusal
from legion_core.protocol.fold import View
from legion_core.protocol.records import DECIDED, Node
from legion_tui.cli.grammar import Run
from legion_tui.cli.options import folder_named, name_others, working_directory
from legion_tui.cli.output import complain, say, say_json, say_table

_PATIENCE = 3  # seconds for a live engine to answer


def sessions(arguments: Namespace) -> None:
    known, more = latest_sessions(working_directory(), None if arguments.all or arguments.json else RECENT)
    if arguments.json:
        return say_json(known)
    say_table(map(Summary.row, known), "This project has no sessions.")
    return complain(f"And {more:,} older: `legion sessions --all`.") if more else None


def status(arguments: Namespace) -> None:
    folder = folder_named(arguments.session)
    view = folder.view()
    pid = folder.engine_pid
    nodes = [find_node(view.nodes.values(), arguments.name)] if arguments.name else in_tree_order(view.nodes.values())
    is_frozen = pid is not None and _is_frozen(folder)
    if arguments.json:
        described = [_node_json(view, node) for node in nodes]
        engine = {"live": pid is not None, "frozen": is_frozen, "enginePid": pid}
        say_json({"session": folder.id, **engine, "nodes": described})
    elif arguments.name:
        say(node_report(nodes[0], time.time()))
        if mr := view.mrs.get(nodes[0].key):
            say(f"MR {mr.status_text}, {mr_summary(mr)}")
    else:
        state = f"{'not answering' if is_frozen else 'live'} (pid {pid})" if pid else "not running"
        cost = "" if view.cost is None else f" · {dollars(view.cost)}"
        say(f"session {folder.id} · {state}{cost}")
        say(tree_report(nodes))
        for node in nodes:
            say("\n".join(f"{node.id}: {note}" for note in conflict_notes(node.conflicts)))
        for mr in view.mrs.values():
            if mr.status not in DECIDED:
                say(f"MR {mr.status_text}, {mr_summary(mr)}")
        for question in view.questions.values():
            say(f"Waiting for you: {question.title} `legion attach` answers it.")
        if any(node.status == "paused" for node in nodes):
            say(f"To go on: legion {'attach' if pid else '-r'} {folder.id}" + ", then /resume" * bool(pid))
    name_others(arguments, folder, "status")
    if is_frozen:
        from legion_core.engine.client import FROZEN

        complain(FROZEN)


def _is_frozen(folder: Folder) -> bool:
    import asyncio

    from legion_core.engine.client import Client

    async def ask() -> bool:
        if not (client := await Client.connect(folder)):
            return False
        with closing(client):
            return await client.is_frozen(_PATIENCE)

    return folder.socket.exists() and asyncio.run(ask())


def _node_json(view: View, node: Node) -> dict[str, Any]:
    plain = "role status phase model depth pid host cwd ok reason task tokens cost"
    parent = None if node.parent is None else view.nodes[node.parent].id
    named = {"id": node.id, "parent": parent, "spawnMode": node.spawn_mode}
    return named | {name: getattr(node, name) for name in plain.split()}


def log(arguments: Namespace) -> None:
    with reading(folder_named(arguments.session).ledger) as reader:
        ids: dict[int | None, str] = {node.key: node.id for node in reader.records(Node)}
        history = reader.history()
    if arguments.json:
        entries = [
            {"at": e.at, "node": ids[e.node], "kind": e.kind, "text": e.text, "other": ids.get(e.other)}
            for e in history
        ]
        return say_json(entries)
    rows = []
    for entry in history:
        at = time.strftime("%b %d %H:%M:%S", time.localtime(entry.at))
        to = f"to {ids[entry.other]}: " if entry.kind == "mail" else ""
        rows.append((at, ids[entry.node], entry.kind, to + entry.text))
    return say_table(rows, "Nothing has been launched in this session.")


def stats(arguments: Namespace) -> None:
    from legion_core.engine.alone import track_records

    records, unread = track_records(working_directory())
    for why in unread:
        complain(why)
    if arguments.json:
        return say_json(records)
    rows = [record.row() for record in records]
    heading = ("Role", "Model", "Tasks", "Verified", "Sent back", "Merged", "Cost", "Per merge")
    return say_table([heading, *rows] if rows else [], "No agent has worked in a worktree in this project yet.")


def path(arguments: Namespace) -> None:
    node = find_node(folder_named(arguments.session).view().nodes.values(), arguments.name)
    if not os.path.isdir(node.cwd):
        why = "its work is merged or deleted, or has not begun"
        raise Refusal("NOT_FOUND", f"{node.id} has no working directory: {why}.")
    say(node.cwd)


def list_mrs(arguments: Namespace) -> None:
    view = folder_named(arguments.session).view()
    mrs = view.mrs.values()
    if arguments.json:
        shown = ["id", "status", "branch", "commit", "target", "title", "reviewed", "verified", "detail", "url"]
        shown += ["evidence", "unfinished"]
        described = [
            {name: getattr(mr, name) for name in shown}
            | {"needsUncommitted": awaits_commit(mr), "evidenceSentence": mr.evidence_sentence}
            for mr in mrs
        ]
        return say_json(described)
    rows = [(mr.id, mr.status_text, f"+{mr.insertions} -{mr.deletions}", f"into {mr.target}", mr.title) for mr in mrs]
    for mr, line in zip(mrs, table(rows), strict=True):
        notes = [assurance(mr), publication(mr), *conflict_notes(view.nodes[mr.key].conflicts)]
        say("\n  ".join([line, *filter(None, notes)]))
    if not rows:
        say("This session has no merge requests.")
    for notice in filter(None, map(uncommitted_notice, mrs)):
        say(notice)
    for line in () if arguments.session else other_mrs():
        complain(line)
    return None


def other_mrs() -> list[str]:
    """Commands take the latest session, which each `legion -p` replaces."""
    earlier = (summary for summary in latest_sessions(working_directory())[0][1:] if summary.open_mrs)
    return [f"An earlier session has {plural(s.open_mrs, 'MR')}: legion mr list --session {s.id}" for s in earlier]


def tasks(arguments: Namespace) -> None:
    view = folder_named(arguments.session).view()
    board = sorted(view.tasks.values(), key=lambda task: task.number)
    if not arguments.json:
        return say(listing(board, view.tasks))
    ids: dict[int | None, str] = {key: node.id for key, node in view.nodes.items()}
    described = [{"id": t.key} | asdict(t) | {"node": ids.get(t.node), "plan": ids.get(t.plan)} for t in board]
    return say_json([{name: value for name, value in t.items() if name not in ("key", "number")} for t in described])


RUN: dict[str, Run] = {"sessions": sessions, "status": status, "log": log, "path": path, "stats": stats, "tasks": tasks}
