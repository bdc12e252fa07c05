"""A tool call and its result, as one entry. `BOXES` says how each tool is shown."""

import json
from collections.abc import Callable
from typing import Any

from rich.segment import Segment

from legion_core.protocol.describe import plural
from legion_core.protocol.events import ToolUpdate
from legion_core.protocol.fold import View
from legion_core.protocol.messages import ToolCall, ToolResultMessage, text_of
from legion_core.protocol.records import Node
from legion_tui.chat.entry import GUTTER, LONG, DrawContext, Entry, excerpt, folded, more
from legion_tui.render.lines import MARGIN, Line, cut, hang, space, spread
from legion_tui.render.text import MAX_CHARACTERS, one_line
from legion_tui.state.status import doing

_FOLDED_DIFF = 12  # rows
_FOLDED_AGENTS = 6
_LONGEST_CODE = 1000


class Call(Entry):
    """It changes in place as the call runs and ends."""

    tight = True

    def __init__(self, call: ToolCall) -> None:
        self.name = call.name
        self.arguments = call.arguments
        self.result: ToolResultMessage | None = None
        self.update: ToolUpdate | None = None
        self.running = False
        self.now = 0  # in whole seconds, while it runs
        self.agent_rows: list[int | None] = []

    @property
    def output(self) -> str:
        if "printed" in self.details:  # by a call that the user broke off. The rest is advice for the model
            return str(self.details["printed"])
        return text_of(self.result) if self.result else self.update.text if self.update else ""

    @property
    def details(self) -> dict[str, Any]:
        source = self.result or self.update
        return (source.details if source else None) or {}

    @property
    def failed(self) -> bool:
        return bool(self.result and self.result.is_error)

    def texts(self) -> tuple[str, ...]:
        if diff := self.details.get("diff"):
            return self.argument("path"), str(diff)
        return *(value for value in self.arguments.values() if isinstance(value, str)), self.output

    def argument(self, *names: str) -> str:
        """Those that were given. A model may send a value of any type."""
        return " ".join(str(self.arguments[name]) for name in names if self.arguments.get(name))

    def nodes(self, view: View) -> list[Node]:
        """A Pi extension's tool may have details of any shape."""
        keys = self.details["nodes"] if isinstance(self.details.get("nodes"), list) else []
        return [view.nodes[key] for key in keys if isinstance(key, int) and key in view.nodes]

    def state(self, view: View) -> object:
        agents = [(node, view.activity.get(node.key)) for node in self.nodes(view)]
        return self.result, self.update, self.running, agents

    def is_slow(self, context: DrawContext) -> bool:
        """Code is, since its lexer may have to be loaded."""
        if BOXES.get(self.name) is launched:  # it reads the view
            return False
        return "diff" in self.details or (context.unfolded and len(self.output) + len(str(self.arguments)) > LONG)

    def sketch(self, context: DrawContext) -> list[Line]:
        return [head(self, context, self.argument("path", "command"), [])]

    def node_at(self, row: int) -> int | None:
        return self.agent_rows[row] if row < len(self.agent_rows) else None

    def draw(self, context: DrawContext) -> list[Line]:
        return BOXES.get(self.name, any_tool)(self, context)


Box = Callable[[Call, DrawContext], list[Line]]


def head(call: Call, context: DrawContext, subject: str | Line, outcome: Line | None = None) -> Line:
    """As in `▸ read src/export.py        120 lines`."""
    palette = context.palette
    glyph = Segment("▾ " if context.unfolded else "▸ ", palette.faint)
    if call.failed or call.running:
        glyph = Segment("✗ ", palette.error) if call.failed else Segment("● ", palette.info)
    if isinstance(subject, str):
        subject = [Segment(one_line(subject), palette.text)]
    if outcome is None:
        lines = call.output.rstrip().count("\n") + 1
        outcome = [Segment(plural(lines, "line"), palette.faint)] if lines > 1 and not call.failed else []
    name = Segment(f"{one_line(call.name, 60)} ", palette.muted)
    return spread([glyph, name, *subject], cut(outcome, context.width * 2 // 5), context.width)


def output(call: Call, context: DrawContext) -> list[Line]:
    """When folded, only a failure or the progress of a running call shows."""
    if not call.output.strip() or not (context.unfolded or call.failed or call.running):
        return []
    style = context.palette.error if call.failed else context.palette.muted
    shows_end = call.running or call.name == "bash"
    return _barred(context, excerpt(context, call.output, style, context.inner - 2, 3, end=shows_end))


def _barred(context: DrawContext, rows: list[Line]) -> list[Line]:
    bar = [space(GUTTER), Segment("│ ", context.palette.border), MARGIN]
    return hang(bar, rows, bar)


def titled(*names: str) -> Box:
    """A box whose subject is these arguments."""
    return lambda call, context: [head(call, context, call.argument(*names)), *output(call, context)]


def any_tool(call: Call, context: DrawContext) -> list[Line]:
    given = []
    if context.unfolded and call.arguments:
        text = json.dumps(call.arguments, indent=2, ensure_ascii=False)
        given = _barred(context, excerpt(context, text, context.palette.faint, context.inner - 2, 0))
    return [head(call, context, call.argument(*call.arguments)), *given, *output(call, context)]


def shell(call: Call, context: DrawContext) -> list[Line]:
    command = call.argument("command")
    long = "\n" in command.strip() or len(command) > context.width - 20
    return [head(call, context, command), *(_code(command, "bash", context) if long else []), *output(call, context)]


def written(call: Call, context: DrawContext) -> list[Line]:
    if call.details.get("diff") or call.failed:
        return edited(call, context)
    path = call.argument("path")
    content = call.argument("content")
    size = [Segment(f"+{len(content.splitlines())}", context.palette.ok)] if content else []
    return [head(call, context, path, size), *_code(content, path.rpartition(".")[2], context)]


def _code(text: str, language: str, context: DrawContext) -> list[Line]:
    if not context.unfolded or not text:
        return []
    from legion_tui.chat.code import code_rows

    lines = text[:MAX_CHARACTERS].rstrip().split("\n")
    rows = code_rows("\n".join(lines[:_LONGEST_CODE]), language, context.palette, context.inner)
    return hang([space(GUTTER)], rows + _cut_short(context, len(lines) - _LONGEST_CODE))


def _cut_short(context: DrawContext, lines: int) -> list[Line]:
    return [[Segment(f"… {plural(lines, 'more line')}", context.palette.faint)]] if lines > 0 else []


def edited(call: Call, context: DrawContext) -> list[Line]:
    if not call.details.get("diff"):
        return titled("path")(call, context)
    from legion_tui.chat.code import diff_lines, diff_rows, language_of

    path = call.argument("path")
    lines = diff_lines(str(call.details["diff"]))
    added, removed = (sum(sign == wanted for sign, _, _ in lines) for wanted in "+-")
    size = [Segment(f"+{added}", context.palette.ok), Segment(f" −{removed}" if removed else "", context.palette.error)]
    keep = _LONGEST_CODE if context.unfolded else _FOLDED_DIFF + (len(lines) == _FOLDED_DIFF + 1)
    rows = diff_rows(lines[:keep], language_of(path), context.palette, context.inner)
    if len(lines) > keep:
        rows += _cut_short(context, len(lines) - keep) if context.unfolded else [more(context, len(lines) - keep)]
    return [head(call, context, path, size), *hang([space(GUTTER)], folded(context, rows, 2 * _FOLDED_DIFF))]


def launched(call: Call, context: DrawContext) -> list[Line]:
    """Each agent of the call as it is now, not as it was then."""
    palette = context.palette
    nodes = call.nodes(context.view)
    if not nodes:
        return titled("action", "name", "agent", "task")(call, context)

    def who(node: Node) -> Line:
        name = Segment(one_line(node.name), palette.role(node.role) + palette.bold)
        return [name, Segment(" · ", palette.faint), Segment(one_line(node.task, 300), palette.text)]

    action = [Segment(f"{one_line(action)} ", palette.muted)] if (action := call.argument("action")) else []
    if len(nodes) == 1:
        call.agent_rows = [nodes[0].key]
        first = head(call, context, action + who(nodes[0]), doing(context.view, palette, nodes[0]))
        return [first, *output(call, context)]
    shown = nodes if context.unfolded or len(nodes) <= _FOLDED_AGENTS + 1 else nodes[:_FOLDED_AGENTS]
    call.agent_rows = [None, *(node.key for node in shown)]
    ended = [Segment(f"{sum(not node.live for node in nodes)} of {len(nodes)} ended", palette.faint)]
    rows = [head(call, context, [*action, Segment(plural(len(nodes), "agent"), palette.text)], ended)]
    for node in shown:
        branch = Segment("  ╰ " if node is nodes[-1] else "  ├ ", palette.border)
        work = cut(doing(context.view, palette, node), context.width * 2 // 5)
        rows.append(spread([branch, *who(node)], work, context.width))
    if hidden := len(nodes) - len(shown):
        rows.append([Segment("  ╰ ", palette.border), Segment(f"{hidden} more · ctrl+o", palette.faint)])
    return rows + output(call, context)


def _persona_setup(call: Call, context: DrawContext) -> list[Line]:
    agents = call.arguments.get("agents")
    names = [str(agent.get("name")) for agent in agents if isinstance(agent, dict)] if isinstance(agents, list) else []
    return [head(call, context, f"{call.argument('action')} {', '.join(names)}"), *output(call, context)]


BOXES: dict[str, Box] = {
    "read": titled("path"),
    "ls": titled("path"),
    "grep": titled("pattern", "path", "glob"),
    "find": titled("pattern", "path"),
    "fetch": titled("url"),
    "bash": shell,
    "write": written,
    "edit": edited,
    "legion_phase": titled("to"),
    "legion_mail": titled("to", "subject"),
    "legion_mr": titled("action", "name"),
    "legion_task": titled("action", "id", "title"),
    "legion_peer": titled("action", "to", "text"),
    "persona_setup": _persona_setup,
    "subagent": launched,
    "vexillatio": launched,
}
