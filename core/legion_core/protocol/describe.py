"""Nodes in words, the same for a model, a slash command and the shell."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import ToolCall
from legion_core.protocol.records import DECIDED, ForeseenConflict, MergeRequest, Node, NodeName

LISTED = 40


def names(items: Iterable[str], most: int = LISTED) -> str:
    listed = list(items)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more or "none"


def title_of(text: str) -> str:
    """The start of a task, on one line."""
    words = " ".join(text[:400].split())
    return words if len(words) <= 200 else f"{words[:199]}…"


def find_node(nodes: Iterable[Node], name: NodeName) -> Node:
    """A path names the newest node that had it. Any tail of a path will do, if only one ends so."""
    if isinstance(name, int):
        if found := next((node for node in nodes if node.key == name), None):
            return found
        raise Refusal("NOT_FOUND", f"No agent has the key {name}.")
    newest = {node.id: node for node in nodes}
    name = name.strip().lower().replace("/", ".")
    if name in newest:
        return newest[name]
    matches = [node for path, node in newest.items() if path.endswith(f".{name}")]
    if len(matches) > 1:
        meant = names(node.id for node in matches)
        raise Refusal("INVALID_PARAMS", f"{name} could be any of {meant}. Give the whole id.")
    if not matches:
        raise Refusal("NOT_FOUND", f"No agent is called {name}. There are: {names(newest)}.")
    return matches[0]


def in_tree_order(nodes: Iterable[Node]) -> list[Node]:
    """Each parent, then its children from the oldest on."""
    places: dict[int | None, tuple[int, ...]] = {}
    by_age = sorted(nodes, key=lambda node: node.key)
    for node in by_age:
        places[node.key] = (*places.get(node.parent, ()), node.key)
    return sorted(by_age, key=lambda node: places[node.key])


def found_fault(node: Node) -> bool:
    """A reviewer that objects has done its job, and has not failed."""
    return node.role == "reviewer" and node.status == "settled" and node.ok is False


def conflict_notes(conflicts: Iterable[ForeseenConflict]) -> list[str]:
    return [f"Will conflict with {one.other.removeprefix('root.')}, in {names(one.files)}." for one in conflicts]


def tree_line(node: Node) -> str:
    state = f"status={node.status} phase={node.phase or '-'}"
    return f"{node.id} role={node.role} {state} model={node.model or '-'} depth={node.depth}"


def listing(nodes: list[Node], describe: Callable[[Node], str], most: int, between: str = "\n") -> str:
    """For a model, whose context a large tree would fill. Live nodes are chosen first, and then the newest."""
    chosen = {node.key for node in sorted(nodes, key=lambda node: (node.live, node.key))[-most:]}
    left_out = Counter(node.status for node in nodes if node.key not in chosen)
    rest = ", ".join(f"{count} {status}" for status, count in left_out.items())
    lines = [describe(node) for node in nodes if node.key in chosen]
    return between.join([*lines, f"Not listed: {rest}."] if rest else lines)


def tree_report(nodes: Iterable[Node]) -> str:
    ordered = in_tree_order(nodes)
    tally = ", ".join(f"{count} {status}" for status, count in Counter(node.status for node in ordered).items())
    rows: list[Sequence[object]] = [("Agent", "Role", "Status", "Model", "Depth")]
    for node in ordered:
        state = ", ".join(filter(None, [node.status, node.phase]))
        rows.append((node.id, node.role, state, node.model, node.depth))
    return "\n".join([*table(rows), tally])


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def plural(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def dollars(cost: float | None) -> str:
    return "–" if cost is None else f"${cost:,.2f}"


def duration(seconds: float) -> str:
    whole = max(0, int(seconds))
    if whole < 120:
        return f"{whole}s"
    return f"{whole // 60}m" if whole < 7200 else f"{whole // 3600}h{whole % 3600 // 60:02}m"


def node_report(node: Node, now: float, doing: str = "", stale_seconds: float = 90) -> str:
    lines = [" · ".join(filter(None, [node.id, node.role, node.status, node.phase, node.model]))]
    if node.status in ("starting", "running", "waiting"):
        quiet = now - (node.active or node.created)
        patience = " (a model can think for minutes)" if node.status == "running" and quiet > stale_seconds else ""
        lines.append(f"alive · quiet {int(quiet)}s{patience}" + (f" · {doing}" if doing else ""))
    elif not node.live:
        verdict = "found a fault" if found_fault(node) else {True: "ok", False: "not ok", None: "no verdict"}[node.ok]
        lines.append(f"{verdict}: {node.reason}" if node.reason else verdict)
    lines += conflict_notes(node.conflicts)
    if node.teammate:
        lines.append(f"teammate: {TEAMMATE_STATES[node.teammate]}")
    if node.task:
        lines.append(f"task: {node.task}")
    host = f" on {node.host}" if node.host else ""
    pid = f" (pid {node.pid})" if node.pid else ""
    spent = f"{plural(node.turns, 'turn')} · {node.tokens:,} tokens · cost {dollars(node.cost)}"
    return "\n".join([*lines, f"{node.spawn_mode}{host}{pid} · {spent} · {node.cwd}"])


TEAMMATE_STATES = {
    "member": "keeps its context",
    "released": "released, so its next task starts fresh",
    "recovery": "needs recovery: its processes are not proved gone. Shut it down again.",
    "gone": "shut down",
}

_TELLING = ("command", "pattern", "path", "url", "action", "name", "agent", "to", "consultant")


def call_title(call: ToolCall) -> str:
    """As in `edit src/export.py`."""
    words = [value for name in _TELLING if isinstance(value := call.arguments.get(name), str)]
    return title_of(" ".join([call.name, *words[:2]]))


def awaits_commit(mr: MergeRequest) -> bool:
    """Whether to say that it needs the user's uncommitted work."""
    return mr.needs_uncommitted and mr.status not in DECIDED


def cures_for_uncommitted(mr: MergeRequest) -> str:
    return f"Commit that work and then merge, or put the change into your files with `legion mr apply {mr.id}`."


def uncommitted_notice(mr: MergeRequest) -> str:
    """For the user. Empty unless it needs their uncommitted work."""
    return f"{mr.id} needs your uncommitted work. {cures_for_uncommitted(mr)}" if awaits_commit(mr) else ""
