"""Tokens a second over the whole run, stacked by role."""

import asyncio
from collections.abc import Callable

from rich.segment import Segment

from legion_tui.render.lines import Line
from legion_tui.render.text import clip, duration, money, tokens
from legion_tui.state.agents import share
from legion_tui.tree.chart_plot import GUTTER, SHADES, Figure, draw_axes, draw_figure
from legion_tui.tree.chart_series import Buckets, magnification
from legion_tui.tree.chart_tally import AT_ONCE, Run, Tally, measure, tally_of
from legion_tui.widgets.busy_pane import BusyPane
from legion_tui.widgets.pane import Move, flow


class Chart(BusyPane):
    """The figures, the plot and its legend. The selected agent's own rate is a line across it."""

    INTERVAL = 1.0

    def __init__(self, turns: asyncio.Lock, move: Callable[[Move], object]) -> None:
        """`move` moves the cursor, which is the galaxy's."""
        super().__init__(turns)
        self._move = move
        self._run: Run | None = None
        self._body: list[Line] = []
        self._drawn: tuple[Figure, list[Line]] | None = None

    def move(self, move: Move) -> None:
        self._move(move)

    async def prepare(self, width: int, height: int) -> None:
        view = self.view
        tally = tally_of(view, self.app.now())
        while tally.count(view.nodes):
            if not self.rows:
                self.redraw()  # its frame, since this may take a second
            await self.turn()
            if tally.replies is not view.spent:  # a replay has leapt, and another `prepare` follows
                return
        columns = max(8, width - GUTTER)
        self._run = run = measure(view, tally, self.app.now(), columns)
        head = flow(self._figures(), width)[:2]
        if not run.peak:
            hint = "Each role's output stacks up here."
            self._body = head + self.notice(width, height - len(head), "No tokens yet", hint)
            return
        line, legend = await self._selection(tally, run, columns)
        foot = flow(legend or self._shares(run), width)[: 1 if height < 9 else 2 if height < 16 else 3]
        room = height - len(head) - len(foot)
        plot = await self._plot(Figure(run.bands, line, run.step, room, self.palette)) if room >= 3 else []
        self._body = head + plot + foot

    async def _plot(self, figure: Figure) -> list[Line]:
        if not self._drawn or self._drawn[0] != figure:
            async with self._turns:
                axes = await asyncio.to_thread(draw_axes, figure)
            self._drawn = figure, draw_figure(figure, axes)
        return self._drawn[1]

    def title(self) -> Line:
        return self.named("Throughput" if self.size.height >= 3 else "tok/s")

    def corner(self) -> Line:
        if self.size.height >= 3:
            skipped = self._run.skipped if self._run and self.size.width > 50 else 0
            return [Segment(f"{duration(skipped)} of silence cut · tok/s" if skipped else "tok/s", self.palette.faint)]
        return flow(self._figures()[:3], 99)[0] if self._run else []

    def body(self, width: int, height: int) -> list[Line]:
        return self._body or self.notice(width, height, "", "Adding up…" if len(self.view.spent) > 10 * AT_ONCE else "")

    def _figures(self) -> list[Line]:
        if not (run := self._run):
            return []
        rate = sum(run.rates.values())
        counts = {"rate": rate, "avg": run.total / run.elapsed, "peak": max(run.peak, rate), "total": run.total}
        values = {name: tokens(count) for name, count in counts.items()} | {"cost": money(self.view.cost)}
        palette = self.palette
        return [[Segment(f"{name} ", palette.faint), Segment(value, palette.strong)] for name, value in values.items()]

    def _shares(self, run: Run) -> list[Line]:
        palette = self.palette
        shades = {role: SHADES[band % len(SHADES)] if palette.ansi else "■" for band, role in enumerate(run.bands)}
        legend = []
        for role in sorted(run.bands, key=lambda role: -run.totals[role]):
            name = [Segment(f"{shades[role]} ", palette.role(role)), Segment(clip(role, 16), palette.muted)]
            legend.append([*name, Segment(f" {share(run.totals[role], run.total)}", palette.faint)])
        return legend

    async def _selection(self, tally: Tally, run: Run, columns: int) -> tuple[list[float] | None, list[Line]]:
        """The selected agent's line, and its figures."""
        if self.selected is None or not (node := self.view.nodes.get(self.selected)):
            return None, []
        replies = tally.of(node.key) + [reply for reply in run.streaming if reply.node == node.key]
        own = Buckets(tally.start, run.step, columns)
        for first in range(0, len(replies), AT_ONCE):
            await self.turn()
            own.add(replies[first : first + AT_ONCE])
        palette = self.palette
        rates = own.rates(run.whole)
        output = sum(reply.output for reply in replies)
        factor = magnification(max(rates), run.peak)
        sign = Segment("⠒⠒ " + (f"×{factor} " if factor > 1 else ""), palette.strong)
        values = {"tok/s": tokens(run.rates.get(node.key, 0)), "tokens": tokens(output)}
        values["share"] = share(output, run.total)
        legend = [[sign, Segment(clip(node.name, 18), palette.role(node.role) + palette.bold)]]
        for unit, value in values.items():
            legend.append([Segment(value, palette.strong), Segment(f" {unit}", palette.faint)])
        return [rate * factor for rate in rates], legend
