"""The live boxes of a consult and of a round-table."""

from rich.segment import Segment

from legion_core.protocol.describe import plural
from legion_core.protocol.fold import View
from legion_core.protocol.personas import ROUNDS, Consult, Roundtable, box_of
from legion_core.protocol.records import Node
from legion_tui.chat.entry import GUTTER, DrawContext, excerpt, folded
from legion_tui.chat.markdown import markdown
from legion_tui.chat.tools import Call, titled
from legion_tui.render.lines import Line, box, cut, hang, join, pad, space, spread, width_of, wrap
from legion_tui.render.text import bounded, clip, duration, fit, money, one_line, tokens
from legion_tui.state.status import doing

_WIDEST = 116
_FOLDED_ANSWER = 8


class PersonaCall(Call):
    """Its box follows the agents that it started, so it is drawn from the view."""

    tight = False

    def nodes(self, view: View) -> list[Node]:
        details = self.details
        keys = [details.get("node"), *(slot["node"] for slot in details.get("panel", ())), details.get("synthesis")]
        return [view.nodes[key] for key in keys if key in view.nodes]

    def state(self, view: View) -> object:
        return super().state(view), self.now

    def is_slow(self, context: DrawContext) -> bool:
        return False

    def draw(self, context: DrawContext) -> list[Line]:
        return _box(self, context)


def _box(call: Call, context: DrawContext) -> list[Line]:
    """A call that was refused or interrupted has no box, and shows like any other."""
    call.agent_rows = []
    if not (found := box_of(call.details)) or not (nodes := call.nodes(context.view)):
        return titled("consultant", "question", "query")(call, context)
    palette = context.palette
    width = max(12, min(context.inner, _WIDEST))
    if isinstance(found, Consult):
        name = Segment(one_line(found.consultant), palette.role(found.consultant) + palette.bold)
        title = [Segment("consult ", palette.muted), name]
        rows = _consult(found, nodes[0], context, width - 4)
        call.agent_rows = [nodes[0].key]
        facts = ["fresh context" if found.context == "fresh" else "forked context"]
    else:
        title = [Segment("round-table", palette.strong)]
        facts = [plural(len(found.panel), "specialist")]
        clickable = _roundtable(found, context, width - 4)
        rows = [row for row, _ in clickable]
        call.agent_rows = [None, *(key for _, key in clickable)]
    if call.result:
        rows += [[Segment("─" * (width - 4), palette.border)], *_outcome(call, context, width - 4)]
    live = not call.result and any(node.live for node in nodes)
    until = call.now if live and call.running else max(node.ended or context.view.last_active(node) for node in nodes)
    sign = palette.status("failed" if call.failed else "settled" if call.result else "running" if live else "waiting")
    corner = [sign, Segment(f" {duration(until - min(node.created for node in nodes))}", palette.muted)]
    edge = palette.fade(palette.theme.info, 0.5) if live else palette.border
    return hang([space(GUTTER)], box(palette, width, rows, title, corner, _spent(facts, nodes, context), edge))


def _spent(facts: list[str], nodes: list[Node], context: DrawContext) -> Line:
    costs = [node.cost for node in nodes if node.cost is not None]
    facts += [plural(sum(node.turns for node in nodes), "turn"), f"{tokens(sum(n.tokens for n in nodes))} tokens"]
    return [Segment(" · ".join([*facts, money(sum(costs))] if costs else facts), context.palette.faint)]


def _outcome(call: Call, context: DrawContext, width: int) -> list[Line]:
    if call.failed:
        return excerpt(context, call.output, context.palette.error, width, 3)
    return folded(context, markdown(bounded(call.output), context.palette, width), _FOLDED_ANSWER)


def _consult(consult: Consult, node: Node, context: DrawContext, width: int) -> list[Line]:
    palette = context.palette
    rows = excerpt(context, consult.question, palette.strong, width, 3)
    given = {"summary": consult.summary, "limits": consult.constraints, "expects": consult.expected_output}
    for label, text in (given | {"read": ", ".join(consult.sources)}).items() if context.unfolded else ():
        if text.strip():
            rows += hang([Segment(fit(label, 9), palette.faint)], excerpt(context, text, palette.muted, width - 9, 0))
    used = [[Segment(f"{one_line(name)} ×{count}", palette.faint)] for name, count in consult.tools.items()]
    used += [[Segment(plural(consult.tool_errors, "error"), palette.warning)]] if consult.tool_errors else []
    tools = join(used, Segment(" · ", palette.faint))
    if node.live:
        return [*rows, spread(_activity(node, context), cut(tools, width // 2), width)]
    return rows + (wrap(tools, width) if tools else [])


def _activity(node: Node, context: DrawContext) -> Line:
    at_work = [context.palette.mark(node), space(1)] if node.status in ("running", "waiting") else []
    return at_work + doing(context.view, context.palette, node)


def _rounds(table: Roundtable, context: DrawContext, width: int) -> Line:
    palette = context.palette
    present = list(ROUNDS).index(table.round) + (table.state == "done")
    steps = []
    for index, name in enumerate(ROUNDS):
        here = "failed" if table.state == "failed" else "running"
        sign = palette.status("settled" if index < present else here if index == present else "queued")
        ink = palette.text if index == present else palette.muted if index < present else palette.faint
        steps.append([sign, Segment(f" {name}", ink)])
    line = join(steps, Segment(" ── " if width > 50 else "  ", palette.border))
    if table.state != "running":
        return line
    panel = [context.view.nodes[slot.node] for slot in table.panel if slot.node in context.view.nodes]
    heard = "" if table.round == "synthesis" else f"{sum(not node.live for node in panel)} of {len(panel)}"
    notes = (" · ".join(filter(None, (ROUNDS[table.round], heard))), heard)
    note = next((note for note in notes if width_of(line) + len(note) + 2 <= width), "")
    return spread(line, [Segment(note, palette.faint)], width)


def _roundtable(table: Roundtable, context: DrawContext, width: int) -> list[tuple[Line, int | None]]:
    """Each row, with the agent that a click on it opens."""
    palette = context.palette
    nodes = context.view.nodes
    head = [*excerpt(context, table.query, palette.strong, width, 2), _rounds(table, context, width)]
    rows: list[tuple[Line, int | None]] = [(row, None) for row in (*head, [])]
    panel = [(slot.name, slot.reason, nodes.get(slot.node)) for slot in table.panel]
    panel.append((table.moderator, "Sums up", nodes.get(table.synthesis or -1)))
    names = max(width_of([Segment(clip(name, 18))]) for name, _, _ in panel) + 2
    states = [_activity(node, context) if node else [Segment("◌ last", palette.faint)] for _, _, node in panel]
    column = min(26, width // 3) if table.state == "running" else max(map(width_of, states))
    room = max(4, width - names - column - 2)
    for (name, reason, node), status in zip(panel, states, strict=True):
        if node or table.state == "running":
            said = [Segment(one_line(reason), palette.muted)]
            who = [Segment(fit(clip(name, 18), names), palette.role(name) + palette.bold)]
            first, *others = hang(who, wrap(said, room) if context.unfolded else [cut(said, room)])
            first = [*pad(first, names + room), space(2), *cut(status, column)]
            rows += [(row, node.key if node else None) for row in (first, *others)]
    return rows
