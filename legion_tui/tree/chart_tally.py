"""A run's output so far, added up as it arrives, on a clock that cuts long silences short."""

from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from legion_core.protocol.events import Spent
from legion_core.protocol.fold import View
from legion_core.protocol.records import Node
from legion_tui.state.status import current_rates
from legion_tui.tree.chart_series import FINEST, Buckets, step_for

AT_ONCE = 2000  # replies that are bucketed in one turn of the loop
SILENCE = 300  # seconds; or a session that is continued the next day would be two slivers
_COLUMNS = 2048


class Tally:
    """Each role's replies in columns finer than any chart's, so that a new size or scale need not count them again."""

    def __init__(self, replies: list[Spent], start: float) -> None:
        self.replies = replies
        self.start = start
        self.totals = Counter[str]()  # by role
        self._counted = 0
        self.latest = start  # when the last reply ended
        self._step = FINEST
        self._roles: dict[str, Buckets] = {}
        self._places: dict[int, array[int]] = defaultdict(lambda: array("L"))  # of each node's replies
        self._cuts = [0]  # the places from which more time is left out
        self._skipped = [0.0]  # and how many seconds by then

    def skipped(self, until: float) -> float:
        """The seconds that are left out, if nothing more is said until then."""
        return self._skipped[-1] + max(0, until - self.latest - SILENCE)

    def count(self, nodes: Mapping[int, Node]) -> bool:
        """Some more of the replies. Says whether any are left."""
        news = self.replies[self._counted : self._counted + AT_ONCE]
        by_role = defaultdict(list)
        for place, reply in enumerate(news, self._counted):
            if reply.began > self.latest + SILENCE:
                self._skipped.append(self.skipped(reply.began))
                self._cuts.append(place)
            if reply.at > self.latest:
                self.latest = reply.at
            by_role[_role(nodes, reply)].append(_earlier(reply, self._skipped[-1]))
            self._places[reply.node].append(place)
        self._counted += len(news)
        if (reach := self.latest - self._skipped[-1] - self.start) > self._step * _COLUMNS:
            self._step = 2 * reach / _COLUMNS
            self._roles = self.bands(self._step, _COLUMNS)
        for role, replies in by_role.items():
            self._roles.setdefault(role, Buckets(self.start, self._step, _COLUMNS)).add(replies)
            self.totals[role] += sum(reply.output for reply in replies)
        return self._counted < len(self.replies)

    def bands(self, step: float, columns: int) -> dict[str, Buckets]:
        return {role: fine.rescaled(step, columns) for role, fine in self._roles.items()}

    def of(self, node: int) -> list[Spent]:
        cuts = ((place, bisect_right(self._cuts, place) - 1) for place in self._places[node])
        return [_earlier(self.replies[place], self._skipped[cut]) for place, cut in cuts]


_TALLIES = WeakKeyDictionary[View, Tally]()  # they outlast the screen, so that a long run is added up once


def tally_of(view: View, now: float) -> Tally:
    if view not in _TALLIES or _TALLIES[view].replies is not view.spent:
        _TALLIES[view] = Tally(view.spent, view.session.created if view.session else now)
    return _TALLIES[view]


def _role(nodes: Mapping[int, Node], reply: Spent) -> str:
    return nodes[reply.node].role if reply.node in nodes else ""


def _earlier(reply: Spent, seconds: float) -> Spent:
    return Spent(reply.node, reply.began - seconds, reply.at - seconds, reply.output) if seconds else reply


class Run(NamedTuple):
    """The output so far, in a chart's columns."""

    bands: dict[str, list[float]]  # by role, in the order that they first appeared
    streaming: list[Spent]
    step: float
    whole: int  # how many columns are complete
    elapsed: float
    skipped: float
    rates: dict[int, float]  # by node
    totals: Counter[str]  # by role
    peak: float

    @property
    def total(self) -> int:
        return self.totals.total()


def measure(view: View, tally: Tally, now: float, columns: int) -> Run:
    working = bool(view.streaming) or any(node.status == "running" for node in view.nodes.values())
    end = now if working else tally.latest
    skipped = tally.skipped(min([end, *(reply.began for reply in view.streaming.values())]))
    streaming = [_earlier(reply, skipped) for reply in view.streaming.values()]
    elapsed = max(1, end - skipped - tally.start)
    step = step_for(elapsed, columns) if working else max(FINEST, elapsed / columns)
    buckets = defaultdict(lambda: Buckets(tally.start, step, columns), tally.bands(step, columns))
    totals = tally.totals.copy()
    for reply in streaming:
        role = _role(view.nodes, reply)
        buckets[role].add([reply])
        totals[role] += reply.output
    whole = int(elapsed / step) if working else columns
    roles = dict.fromkeys(node.role for node in view.nodes.values())
    bands = {role: buckets[role].rates(whole) for role in roles if role in buckets}
    peak = max(map(sum, zip(*bands.values(), strict=True)), default=0)
    return Run(bands, streaming, step, whole, elapsed, skipped, current_rates(view, now), totals, peak)
