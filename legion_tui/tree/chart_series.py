"""Output tokens, bucketed into the columns of the chart."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from math import ceil, floor, log, log10

from legion_core.protocol.events import Spent

FINEST = 0.25  # seconds
_GROWTH = 1.125
_TICKS = (5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400)


def step_for(seconds: float, columns: int) -> float:
    """Seconds a column. It grows in jumps, so that between them only the newest columns change."""
    return FINEST * _GROWTH ** ceil(log(max(1, seconds / columns / FINEST), _GROWTH))


def round_up(value: float) -> float:
    """To a number that reads well on an axis, and so does its half."""
    unit = 10.0 ** floor(log10(max(value, 10)))
    return unit * next(size for size in (1, 1.2, 1.4, 1.6, 2, 2.4, 2.8, 3.2, 4, 5, 6, 7, 8, 10) if size * unit >= value)


def magnification(peak: float, top: float) -> int:
    """A round factor that lifts one agent's line off the floor of a crowd's chart."""
    factors = (unit * 10**power for power in range(4, -1, -1) for unit in (5, 2, 1))
    return next((factor for factor in factors if factor >= 5 and 0 < factor * peak <= top * 0.6), 1)


def tick_for(seconds: float, most: int) -> int:
    """A round time between ticks."""
    least = seconds / max(1, most)
    return next((tick for tick in _TICKS if tick >= least), ceil(least / 86400) * 86400)


class Buckets:
    """Tokens a second in each column. A reply is spread over the time it streamed, at a cost that ignores how long."""

    def __init__(self, start: float, step: float, columns: int) -> None:
        self.start = start
        self.step = step
        self.columns = columns
        self._changes = [0.0] * (columns + 2)  # how each column's rate differs from that of the one before

    def add(self, replies: Iterable[Spent]) -> None:
        start = self.start
        step = self.step
        columns = self.columns
        changes = self._changes
        # A reply that came all at once counts as a second's work, rather than as a spike of any height.
        shortest = min(columns, 1 / step)
        for reply in replies:
            begin, end = (reply.began - start) / step, (reply.at - start) / step
            if not 0 <= begin <= end - shortest or end > columns:
                end = min(columns, max(shortest, end))
                begin = max(0, min(begin, end - shortest))
            rate = reply.output / (end - begin) / step
            first = int(begin)
            last = int(end)
            changes[first] += rate * (first + 1 - begin)
            changes[first + 1] += rate * (begin - first)
            changes[last] -= rate * (last + 1 - end)
            changes[last + 1] -= rate * (end - last)

    def rescaled(self, step: float, columns: int) -> "Buckets":
        """The same tokens in other columns."""
        rates = [*accumulate(self._changes[: self.columns]), 0]
        before = [0, *accumulate(rates)]
        edges = (min(self.columns, column * step / self.step) for column in range(columns + 1))
        sums = [(before[int(edge)] + rates[int(edge)] * (edge % 1)) * self.step / step for edge in edges]
        other = Buckets(self.start, step, columns)
        other._changes[:columns] = [b - a for a, b in pairwise([0, *(b - a for a, b in pairwise(sums))])]
        return other

    def rates(self, whole: int) -> list[float]:
        """Columns from `whole` on are left empty, since one that is in progress would read as a dip."""
        rates = accumulate(self._changes[: self.columns])
        return [max(0, round(rate, 3)) if column < whole else 0 for column, rate in enumerate(rates)]


def stack(rates: list[float], top: float, height: int) -> list[tuple[int, int | None, int | None]]:
    """One column of stacked bands, from the bottom cell up.

    A cell can show two colours: it is given as how many eighths the lower band fills, that band, and the one above.
    """
    edges = [round(total / top * height * 8) for total in accumulate(rates)]
    eighths: list[int] = []
    for band, edge in enumerate(edges):
        eighths += [band] * (edge - len(eighths))
    if not eighths and (most := max(rates, default=0)) > 0:
        eighths = [rates.index(most)]
    cells: list[tuple[int, int | None, int | None]] = []
    for start in range(0, min(len(eighths), height * 8), 8):
        cell = eighths[start : start + 8]
        if len(cell) < 8 or cell[0] == cell[-1]:
            cells.append((len(cell), max(cell, key=cell.count), None))
        else:
            lower, upper = sorted(sorted(set(cell), key=cell.count)[-2:])
            cells.append((sum(band < upper for band in cell), lower, upper))
    return cells + [(0, None, None)] * (height - len(cells))
