"""Draws the chart. Plotext does the axes, the peak and the selected agent's line.

The bands are filled in underneath: Plotext gives a cell one colour, and takes ten times as long to fill an area.
"""

from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style

from legion_tui.render.lines import Line
from legion_tui.render.palette import Palette
from legion_tui.render.text import duration, tokens
from legion_tui.tree.chart_series import round_up, stack, tick_for

GUTTER = 5  # the columns that the rate's axis takes
SHADES = "█▒▓░▚"  # tell bands apart without colour
_EIGHTHS = " ▁▂▃▄▅▆▇█"


class Figure(NamedTuple):
    """All that a drawing depends on."""

    bands: dict[str, list[float]]  # by role, from the bottom up
    line: list[float] | None
    step: float
    height: int
    palette: Palette

    @property
    def totals(self) -> list[float]:
        return [sum(column) for column in zip(*self.bands.values(), strict=True)]

    @property
    def top(self) -> float:
        """The rate at the top of the axis. It leaves a row for the peak's marker."""
        return round_up(max(self.totals) * (self.height - 1) / max(1, self.height - 2))


def draw_figure(figure: Figure, axes: list[str]) -> list[Line]:
    palette = figure.palette
    top = figure.top
    height = figure.height - 1  # less the time's axis
    columns = [stack(list(rates), top, height) for rates in zip(*figure.bands.values(), strict=True)]
    strength = 0.3 if figure.line else 0.8
    inks = [palette.fade(palette.role_colour(role), strength) for role in figure.bands]
    shades = "░" if figure.line else SHADES
    fills = {cell: _fill(palette, inks, shades, *cell) for cell in {cell for column in columns for cell in column}}
    rows = []
    for y, text in enumerate(axes):
        cells: list[tuple[str, Style | None]] = [(char, palette.faint) for char in text]
        for x, char in enumerate(text[GUTTER:] if y < height else ""):
            glyph, style = fills[columns[x][height - 1 - y]]
            if "\u2800" < char <= "\u28ff":
                under = style and not palette.ansi and (style.color if glyph >= "▅" else style.bgcolor)
                glyph = char
                style = palette.strong + Style(bgcolor=under or None)
            elif char != " ":
                glyph = char
                style = palette.accent
            cells[GUTTER + x] = (glyph, style)
        rows.append([Segment("".join(c for c, _ in run), style) for style, run in groupby(cells, itemgetter(1))])
    return rows


def _fill(
    palette: Palette, inks: list[Style], shades: str, eighths: int, lower: int | None, upper: int | None
) -> tuple[str, Style | None]:
    if lower is None:
        return " ", None
    if palette.ansi and (upper is not None or eighths >= 3):
        band = lower if upper is None or eighths >= 4 else upper
        return shades[band % len(shades)], inks[band]
    return _EIGHTHS[eighths], inks[lower] + (None if upper is None else Style(bgcolor=inks[upper].color))


def draw_axes(figure: Figure) -> list[str]:
    """Plotext's part, as plain text. Its coordinates are cells. It is slow, and safe to run in a thread."""
    from textual_plotext import Plot  # which takes longer than the rest of the full view

    totals = figure.totals
    top = figure.top
    height = figure.height - 1
    width = len(totals)
    peak = max(totals)
    ceiling = max(1, height - 1)
    plot = Plot()
    # `plot_size` would keep within the size that COLUMNS and LINES claim. PlotextPlot does the same as this.
    plot._set_size(GUTTER + width, height + 1)
    plot.theme("clear")
    plot.frame(False)
    plot.xlim(0, width - 1)
    plot.ylim(0, ceiling)
    marks = {0: 0.0, height - 1: top} | ({(height - 1) // 2: top / 2} if height > 4 else {})
    plot.yticks(list(marks), [f"{tokens(rate):>{GUTTER - 1}} " for rate in marks.values()])
    tick = tick_for(width * figure.step, width // 9)
    times = range(0, int((width - 2) * figure.step) + 1, tick)
    plot.xticks([at / figure.step for at in times], [_time(at) for at in times])
    if figure.line and (busy := [x for x, rate in enumerate(figure.line) if rate]):
        goes_on = any(totals[busy[-1] + 1 :])  # so the line falls to the floor, as the agent has stopped
        span = range(max(0, busy[0] - 1), busy[-1] + 1 + goes_on)
        plot.plot(list(span), [figure.line[x] / top * ceiling for x in span], marker="braille")
    x = totals.index(peak)
    y = min(height - 1, int(peak / top * height + 0.9))
    label = f"peak {tokens(peak)}"
    if x + len(label) + 2 <= width:
        plot.text(f"▾ {label}", x, y, alignment="left")
    else:
        plot.text(f"{label} ▾", x, y, alignment="right")
    return [row.ljust(GUTTER + width) for row in plot.uncolorize(plot.build()).split("\n")[: height + 1]]


def _time(seconds: int) -> str:
    return f"{seconds // 60}m{seconds % 60}s" if 60 < seconds < 3600 and seconds % 60 else duration(seconds)
