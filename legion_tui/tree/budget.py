"""Cost by subtree, and the cap."""

from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult

from legion_core.protocol.commands import Prompt
from legion_core.protocol.records import ROOT, Node
from legion_tui.render.lines import Hints, Line, space
from legion_tui.render.palette import Palette
from legion_tui.render.text import fit, money, tokens
from legion_tui.state.agents import Children, share, subtotals
from legion_tui.state.status import NEAR
from legion_tui.tree.outline import Outline, OutlinePage
from legion_tui.widgets.pane import Rows, flow

_TOTAL = 9  # cells


def bar(palette: Palette, part: float, width: int, style: Style, track: str) -> Line:
    halves = max(part > 0, round(min(1, part) * width * 2))
    filled = "━" * (halves // 2) + "╸" * (halves % 2)
    return [Segment(filled, style), Segment(track * (width - len(filled)), palette.border)]


class Costs(Outline):
    """Each agent with all that is under it, the dearest first."""

    TITLE = "Cost by subtree"
    nothing = ("No agents yet", "What each squad costs will show here.")

    def __init__(self) -> None:
        super().__init__()
        self.cursor = ROOT
        self._costs: dict[int, float] = {}
        self._tokens: dict[int, float] = {}
        self._priced: dict[int, float] = {}

    def branches(self) -> Children:
        nodes = self.view.nodes
        children = self.view.children
        if not nodes:
            return {}
        self._costs = subtotals(children, lambda key: nodes[key].cost or 0)
        self._tokens = subtotals(children, lambda key: nodes[key].tokens)
        self._priced = subtotals(children, lambda key: nodes[key].cost is not None)
        ranks = {key: (-cost, -self._tokens[key]) for key, cost in self._costs.items()}
        return {key: sorted(keys, key=lambda child: ranks[child]) for key, keys in children.items()}

    def headings(self, width: int) -> Line:
        words = fit("total", _TOTAL, right=True) + _figures(width, "own", "tokens", "share")
        return [Segment(words, self.palette.faint)]

    def columns(self, node: Node, width: int) -> Line:
        palette = self.palette
        key = node.key
        weights = self._costs if self._costs[ROOT] else self._tokens  # with no prices, tokens are the measure
        total = fit(money(self._costs[key] if self._priced[key] else None), _TOTAL, right=True)
        figures = _figures(width, money(node.cost), tokens(self._tokens[key]), share(weights[key], weights[ROOT]))
        part = weights[key] / (weights[ROOT] or 1)
        room = max(0, width - _TOTAL - len(figures))
        return [
            Segment(total, palette.strong if self.view.children.get(key) else palette.text),
            Segment(figures, palette.muted),
            *bar(palette, part, room, palette.role(node.role), " "),
        ]


def _figures(width: int, own: str, used: str, part: str) -> str:
    cells = [*([(own, 10), (used, 8)] if width >= 48 else []), (part, 7)]
    return "".join(fit(text, size, right=True) for text, size in cells) + "  "


class BudgetScreen(OutlinePage):
    """`/budget`: how much of the cap is spent, over who spent it."""

    BINDINGS = [("c", "cap"), ("enter,space", "fold")]
    subject = "budget"

    def __init__(self) -> None:
        super().__init__()
        self.pane = Costs()

    def panes(self) -> ComposeResult:
        yield from (Rows(self._gauge), self.pane)

    def hints(self) -> Hints:
        looks = [("↑↓", "move"), ("enter", "fold"), ("o", "open")]
        keys = [("c", "set the cap"), *looks, ("x", "stop")] if self.app.options.interactive else looks
        return [*keys, ("esc", "back")]

    def _gauge(self, width: int) -> list[Line]:
        palette = self.palette
        view = self.view
        width = width - 2
        spent = view.cost or 0
        cap = view.session.max_cost if view.session else 0
        part = spent / cap if cap else 0
        style = palette.error if part >= 1 else palette.warning if part >= NEAR else palette.ok
        unpriced = sum(node.unpriced for node in view.nodes.values())
        said = money(view.cost if unpriced else spent)
        facts = [[Segment(said, palette.strong), Segment(f" of {money(cap)}" if cap else " spent", palette.muted)]]
        if not cap:
            facts.append([Segment("There is no cap.", palette.warning)])
        elif part >= 1:
            facts.append([Segment("The cap is reached: c raises it.", style)])
        else:
            facts += [[Segment(share(spent, cap), style)], [Segment(f"{money(cap - spent)} left", palette.faint)]]
        if unpriced:
            facts.append([Segment(f"{tokens(unpriced)} tokens have no known price", palette.warning)])
        rows = [*flow(facts, width), bar(palette, part, width, style, "─")]
        air: list[Line] = [[]] if self.app.size.height > 20 else []
        return air + [[space(1), *row] for row in rows] + air

    def action_cap(self) -> None:
        self.ask("Cap in $ (0 for none)", lambda text: self.app.do(Prompt(f"/budget {text}")) if text else None)
