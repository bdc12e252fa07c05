"""An agent's transcript as a file: a Pi session, or a web page."""

import sys
from argparse import Namespace
from pathlib import Path
from shlex import quote

from legion_core.ledger.reader import reading
from legion_core.protocol.describe import find_node, plural
from legion_core.protocol.describe_mr import mr_summary
from legion_core.protocol.errors import Refusal
from legion_core.protocol.pi_messages import session_file
from legion_core.protocol.records import MergeRequest, Node, Session
from legion_core.servers.page import page, save
from legion_tui.cli.options import folder_named
from legion_tui.cli.output import complain, put, say


def export(arguments: Namespace) -> None:
    with reading(folder_named(arguments.session).ledger) as reader:
        session = reader.records(Session)[0]
        node = find_node(reader.records(Node), arguments.name)
        context_from = 0 if arguments.rewound else reader.context_from(node.key)
        delivered = [mr for mr in reader.records(MergeRequest) if node.key in (mr.key, mr.into)]
        messages = reader.before_rewind(node.key) if arguments.rewound else reader.messages(node.key)
        if not messages:
            raise Refusal("NOT_FOUND", f"{node.id} has {'not been rewound' if arguments.rewound else 'no transcript'}.")
    name = arguments.output or "-"
    wrote = f"Wrote {plural(len(messages), 'message')} of {node.id}"
    if name.lower().endswith((".html", ".htm")):
        mrs = [f"{mr.status_text}, {mr_summary(mr)}" for mr in delivered]
        save(Path(name), page(f"{node.id}: {node.task or session.title}", messages, mrs))
        return complain(f"{wrote} to {name}.")
    data = session_file(session, node, messages, context_from)
    if name == "-":
        say(data.decode()) if sys.stdout.isatty() else put(data)
        return None
    save(Path(name), data)
    return complain(f"{wrote}. `pi --session {quote(name)}` opens them.")
