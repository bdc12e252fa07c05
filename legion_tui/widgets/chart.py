"""Tokens a second over the whole run, stacked by role."""

from collections import Counter, defaultdict
from collections.abc import Callable

from rich.segment import Segment
from textual.timer import Timer

from legion_core.protocol.events import Spent
from legion_tui.lines import Line
from legion_tui.text import clip, money, tokens
from legion_tui.widgets.agents import share
from legion_tui.widgets.chart_plot import GUTTER, SHADES, Figure, draw_figure
from legion_tui.widgets.chart_series import Buckets, step_for
from legion_tui.widgets.pane import Move, Pane, flow

_AT_ONCE = 5000  # replies bucketed in one go, so that keys are never kept waiting


class Chart(Pane):
    INTERVAL = 1.0

    def __init__(self, move: Callable[[Move], object]) -> None:
        """`move` moves the cursor, which is the galaxy's."""
        super().__init__(id="chart")
        self.selected: int | None = None
        self._move = move
        self._counted, self._source = 0, list[Spent]()
        self._streaming: list[Spent] = []
        self._scale = (0.0, 0.0, 0)  # start, step and columns
        self._buckets: dict[str, Buckets] = {}
        self._bands: dict[str, list[float]] = {}
        self._outputs: Counter[int] = Counter()  # by node
        self._rates: dict[int, float] = {}
        self.counting: Timer | None = None
        self._whole = 0  # how many columns are complete
        self._elapsed = self._peak = 0.0
        self._body: list[Line] = []
        self._drawn: tuple[Figure, list[Line]] | None = None

    def move(self, move: Move) -> None:
        self._move(move)

    def take_in(self) -> None:
        view, now = self.view, self.app.now()
        working = bool(view.streaming) or any(node.status == "running" for node in view.nodes.values())
        start = view.session.created if view.session else now
        self._elapsed = max(1, (now if working else view.spent[-1].at if view.spent else start) - start)
        self._rates = view.rates(now) if working else {}
        columns = max(8, self.size.width - 4 - GUTTER)
        scale = (start, step_for(self._elapsed, columns), columns)
        if scale != self._scale or view.spent is not self._source:
            self._scale, self._source, self._counted = scale, view.spent, 0
            self._buckets, self._outputs = defaultdict(lambda: Buckets(*scale)), Counter()
        roles = {key: node.role for key, node in view.nodes.items()}
        for reply in view.spent[self._counted : self._counted + _AT_ONCE]:
            self._buckets[roles.get(reply.node, "")].add(reply)
            self._outputs[reply.node] += reply.output
        self._counted = min(len(view.spent), self._counted + _AT_ONCE)
        if self._counted < len(view.spent):
            self.counting = self.counting or self.set_timer(0.02, self._go_on)
            return
        self._streaming, streaming = list(view.streaming.values()), defaultdict(list)
        for reply in self._streaming:
            streaming[roles.get(reply.node, "")].append(reply)
        present = [role for role in dict.fromkeys(roles.values()) if role in self._buckets or role in streaming]
        self._whole = int(self._elapsed / scale[1]) if working else columns
        self._bands = {role: self._buckets[role].rates(streaming[role], self._whole) for role in present}
        self._peak = max((sum(column) for column in zip(*self._bands.values(), strict=True)), default=0)

    def _go_on(self) -> None:
        self.counting = None
        self.take_in()
        if not self.counting:
            self.redraw()

    def title(self) -> Line:
        return self.named("Throughput" if self.size.height >= 3 else "tok/s")

    def corner(self) -> Line:
        if self.size.height >= 3:
            return [Segment("tok/s", self.palette.faint)]
        return flow(self._figures()[:3], 99)[0]

    def body(self, width: int, height: int) -> list[Line]:
        if self._scale[2] != max(8, width - GUTTER):
            self.take_in()
        if not self.counting:
            self._body = self._assemble(width, height)
        return list(self._body)

    def _assemble(self, width: int, height: int) -> list[Line]:
        head = flow(self._figures(), width)[:2]
        if not self._peak:
            return head + self.notice(width, height - len(head), "No tokens yet", "Each role's output stacks up here.")
        foot = flow(self._selection() or self._shares(), width)[: 1 if height < 9 else 2 if height < 16 else 3]
        if (room := height - len(head) - len(foot)) < 3:
            return head + foot
        figure = Figure(self._bands, self._line(), self._scale[1], room, self.palette)
        if not self._drawn or self._drawn[0] != figure:
            self._drawn = figure, draw_figure(figure)
        return head + self._drawn[1] + foot

    def _output(self) -> Counter[int]:
        return self._outputs + Counter({reply.node: reply.output for reply in self._streaming})

    def _figure(self, name: str, value: str) -> Line:
        return [Segment(f"{name} ", self.palette.faint), Segment(value, self.palette.strong)]

    def _figures(self) -> list[Line]:
        total = self._outputs.total() + sum(reply.output for reply in self._streaming)
        rate = sum(self._rates.values())
        rates = {"rate": rate, "avg": total / max(1, self._elapsed), "peak": max(self._peak, rate)}
        values = {name: tokens(rate) for name, rate in rates.items()}
        values |= {"total": tokens(total), "cost": money(self.view.cost)}
        return [self._figure(name, value) for name, value in values.items()]

    def _shares(self) -> list[Line]:
        palette, sums = self.palette, {role: sum(rates) for role, rates in self._bands.items()}
        shades = {role: SHADES[band % len(SHADES)] if palette.ansi else "■" for band, role in enumerate(sums)}
        return [
            [
                Segment(f"{shades[role]} ", palette.role(role)),
                Segment(clip(role, 16), palette.muted),
                Segment(f" {share(sums[role], sum(sums.values()))}", palette.faint),
            ]
            for role in sorted(sums, key=lambda role: -sums[role])
        ]

    def _selection(self) -> list[Line]:
        if self.selected is None or not (node := self.view.nodes.get(self.selected)):
            return []
        output = self._output()
        name = Segment(clip(node.name, 18), self.palette.role(node.role) + self.palette.bold)
        values = {"tok/s": tokens(self._rates.get(node.key, 0)), "tokens": tokens(output[node.key])}
        values["share"] = share(output[node.key], output.total())
        figures = [
            [Segment(value, self.palette.strong), Segment(f" {unit}", self.palette.faint)]
            for unit, value in values.items()
        ]
        return [[Segment("⠒⠒ ", self.palette.strong), name], *figures]

    def _line(self) -> list[float] | None:
        if (key := self.selected) is None:
            return None
        replies = [reply for reply in self._source[: self._counted] if reply.node == key]
        return Buckets(*self._scale).rates(replies + [r for r in self._streaming if r.node == key], self._whole)
