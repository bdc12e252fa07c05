"""The board as a graph, flowing from left to right. The way to and from the selected task is lit."""

from itertools import accumulate

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events

from legion_core.protocol.board import DONE
from legion_core.protocol.describe import plural
from legion_tui.hub.graph_layout import Junction, Network, around, network
from legion_tui.hub.tasks import TaskList
from legion_tui.render.lines import Line, cut, plain, space, width_of, wrap
from legion_tui.render.text import clip, one_line
from legion_tui.state.agents import quiet
from legion_tui.state.board import mark, stage
from legion_tui.widgets.pane import Move, Pane

# By whether a line leaves the cell upwards, downwards, to the left and to the right.
_JOINTS = dict(zip(range(16), " ───│╭╮┬│╰╯┴│├┤┼", strict=True))
_TITLED = 14  # the fewest cells for a task with its title
_USUAL = 18
_WIDEST = 30
_WHOLE = 60  # more tasks are a tangle, so only the nearest are drawn
_NEAR = 14


class Plot:
    """A window on the picture. What falls outside it is dropped."""

    def __init__(self, left: int, top: int, width: int, height: int) -> None:
        self.left = left
        self.top = top
        self.xs = range(left, left + width)
        self.ys = range(top, top + height)
        self.cells = [[space(1)] * width for _ in range(height)]

    def put(self, x: int, y: int, cell: Segment) -> None:
        if x in self.xs and y in self.ys:
            self.cells[y - self.top][x - self.left] = cell

    def run(self, start: int, end: int, y: int, style: Style) -> None:
        start, end = max(start, self.left) - self.left, min(end, self.xs.stop) - self.left
        if y in self.ys and start < end:
            self.cells[y - self.top][start:end] = [Segment("─", style)] * (end - start)

    def write(self, x: int, y: int, line: Line) -> None:
        start, end = max(x, self.left), min(x + width_of(line), self.xs.stop)
        if y in self.ys and start < end:
            _, part = Segment.divide(line, [start - x, end - x])
            row = self.cells[y - self.top]
            cells = end - start
            # A segment takes the first of its cells, and those that are left over hold nothing.
            row[start - self.left : end - self.left] = [*filter(None, part), *[Segment("")] * cells][:cells]


class TaskGraph(Pane):
    """Draws the part of the network that fits, around the list's cursor."""

    TITLE = "Dependencies"
    active = False

    def __init__(self, tasks: TaskList) -> None:
        super().__init__()
        self._tasks = tasks
        self._deps: dict[str, tuple[str, ...]] = {}
        self._net = network({})
        self._left = self._top = 0
        self._hits: list[tuple[range, range, str]] = []
        self._beyond = ""
        self._centre: str | None = None

    @property
    def whole(self) -> bool:
        return len(self.view.tasks) <= _WHOLE

    @property
    def net(self) -> Network:
        deps = {key: task.deps for key, task in self.view.tasks.items()}
        centre = None if self.whole else (self._tasks.chosen or self.view.tasks[next(iter(deps))]).key
        if (deps, centre) != (self._deps, self._centre):
            self._deps = deps
            self._centre = centre
            self._net = network(around(deps, centre, _NEAR) if centre else deps)
        return self._net

    def corner(self) -> Line:
        net = self._net
        size = f"{plural(len(net.columns), 'step')} · up to {max(map(len, net.columns), default=0):,} at once"
        if self._centre:
            size = f"{len(net.places)} of {len(self._deps):,} · nearest to {clip(self._centre, 16)}"
        return [Segment(size, self.palette.faint)]

    def foot(self, width: int) -> Line:
        return [Segment(f"more {self._beyond}", self.palette.faint)] if self._beyond else []

    def body(self, width: int, height: int) -> list[Line]:
        net = self.net
        if not net.columns:
            return []
        self._measure(net, width, height)
        wide = self._xs[-1] + self._cell
        tall = (net.height - 1) * self._pitch + self._tall
        column, row = net.places.get(self._tasks.cursor or "", (0, 0))
        self._left = _scrolled(self._left, self._xs[column] - 1, self._cell, wide, width)
        self._top = _scrolled(self._top, row * self._pitch, self._tall, tall, height)
        hidden = (self._left > 0, self._top > 0, self._top + height < tall, self._left + width < wide)
        self._beyond = "".join(arrow for arrow, more in zip("←↑↓→", hidden, strict=True) if more)
        plot = Plot(self._left, self._top, width, height)
        self._wire(net, plot)
        self._hits = []
        for column, keys in enumerate(net.columns):
            if self._left - self._cell < self._xs[column] < self._left + width:
                for key in keys:
                    if self._top - self._tall < self._y(key) < self._top + height:
                        self._label(plot, key, self._xs[column], self._y(key))
        return [list(Segment.simplify(row)) for row in plot.cells]

    def _measure(self, net: Network, width: int, height: int) -> None:
        """A title goes under its id if the rows allow, and the columns are as wide as will fit."""
        self._ids = min(16, max(map(cell_len, net.places)))
        gutters = [2 * lanes + 3 if lanes else 0 for lanes in net.lanes]
        fitting = min(_WIDEST, (width - 1 - sum(gutters)) // len(gutters))
        least = max(_TITLED if self.active else 0, self._ids + 5)  # under the list, the whole matters more than titles
        self._cell = fitting if fitting >= least else max(_USUAL, least)
        self._pitch = max(1, min(4, (height + 1) // net.height))
        titled = self._cell >= _TITLED and 2 * net.height <= height
        self._tall = max(2, self._pitch - 1) if titled else 1
        if not titled:
            self._pitch = min(2, self._pitch)
            self._cell = self._cell if fitting >= least else self._ids + 5
        self._xs = [1 + x - self._cell for x in accumulate(gutter + self._cell for gutter in gutters)]

    def _y(self, key: str) -> int:
        return self._net.places[key][1] * self._pitch

    def _x(self, junction: Junction) -> int:
        return self._xs[junction.column - 1] + self._cell + 2 * junction.lane

    def _wire(self, net: Network, plot: Plot) -> None:
        """Rails first, so that a junction passes in front of those that it only crosses."""
        palette = self.palette
        chosen = self._tasks.cursor or ""
        board = self.view.tasks
        dim = quiet(palette)
        passed = palette.fade(palette.theme.ok, 0.45)
        lit = palette.accent
        edges = [(j, [chosen], j.targets) for j in net.junctions if chosen in j.sources]
        edges += [(feed, list(feed.sources), [chosen])] if (feed := net.feeds.get(chosen)) else []

        def ink(*keys: str) -> Style:
            return passed if all(board[key].status in DONE for key in keys) else dim

        for key, end in net.ends.items():
            if self._y(key) in plot.ys:
                plot.run(self._xs[net.places[key][0]], self._x(end), self._y(key), ink(key))
        near = [j for j in net.junctions if self._x(j) < plot.xs.stop and self._xs[j.column] > plot.left]
        for junction in near:
            self._feed(plot, junction, junction.targets, ink(*junction.sources))
        for junction, sources, targets in edges:
            self._feed(plot, junction, targets, lit)
            for key in sources:
                plot.run(self._xs[net.places[key][0]], self._x(junction), self._y(key), lit)
        spans = {id(j): [self._y(key) for key in (*sources, *targets)] for j, sources, targets in edges}
        for junction in near:
            if (x := self._x(junction)) in plot.xs:
                ends = spans.get(id(junction), [-1])
                self._join(plot, junction, x, ink(*junction.sources), range(min(ends), max(ends) + 1))

    def _feed(self, plot: Plot, junction: Junction, targets: list[str], style: Style) -> None:
        tip = self._xs[junction.column] - 2
        for y in filter(plot.ys.__contains__, map(self._y, targets)):
            plot.run(self._x(junction), tip, y, style)
            plot.put(tip, y, Segment("▸", style))

    def _join(self, plot: Plot, junction: Junction, x: int, style: Style, lit: range) -> None:
        top, bottom = junction.top * self._pitch, junction.bottom * self._pitch
        left = {self._y(key) for key in junction.sources}
        through = (key for key in junction.sources if self._net.ends[key] is not junction)
        right = {self._y(key) for key in (*junction.targets, *through)}
        for y in range(max(top, plot.top), min(bottom + 1, plot.ys.stop)):
            glyph = _JOINTS[8 * (y > top) + 4 * (y < bottom) + 2 * (y in left) + (y in right)]
            plot.put(x, y, Segment(glyph, self.palette.accent if y in lit else style))

    def _label(self, plot: Plot, key: str, x: int, y: int) -> None:
        palette = self.palette
        board = self.view.tasks
        chosen = key == self._tasks.cursor
        word = stage(board[key], board)
        sign = mark(palette, word)
        calm = word in ("done", "no changes", "waiting", "cancelled")
        name = [space(1), sign, Segment(f" {clip(key, self._ids)} ", palette.muted if calm else sign.style)]
        if chosen:
            name = [Segment(plain(name), palette.cursor)]
        ink = palette.strong if chosen else palette.muted if calm else palette.text
        title = [Segment(one_line(board[key].title, 100), ink)]
        if self._tall > 1:
            indent = 2 if self._cell > _TITLED else 0
            rows = wrap(title, self._cell - indent)
            room = self._cell - indent
            rest = " ".join(plain(row).strip() for row in rows[self._tall - 2 :])
            rows[self._tall - 2 :] = [cut([Segment(rest, title[0].style)], room)]
            for down, row in enumerate(rows, 1):
                plot.write(x + indent, y + down, row)
        elif (room := self._cell - width_of(name)) > 6:
            name += [space(chosen), *cut(title, room - chosen), space(1)]
        plot.write(x - 1, y, name)
        self._hits.append((range(x, x + self._cell), range(y, y + self._tall), key))

    def neighbour(self, move: Move) -> str | None:
        """Left and right follow the nearest edge; up and down stay in the column."""
        net = self.net
        key = self._tasks.cursor or ""
        if key not in net.places:
            return None
        column, row = net.places[key]
        if move in ("left", "right"):
            linked = self._deps[key] if move == "left" else [each for each, deps in self._deps.items() if key in deps]
            places = {each: net.places[each] for each in linked if each in net.places}
            return min(places, key=lambda k: (abs(places[k][0] - column), abs(places[k][1] - row)), default=None)
        if move in ("home", "end"):
            return net.columns[0 if move == "home" else -1][0]
        keys = net.columns[column]
        step = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10}[move]
        return keys[max(0, min(len(keys) - 1, keys.index(key) + step))]

    def move(self, move: Move) -> None:
        if key := self.neighbour(move):
            self._tasks.select(key)

    def on_click(self, event: events.Click) -> None:
        x, y = event.x - 2 + self._left, event.y - 1 + self._top
        for key in [key for xs, ys, key in self._hits if x in xs and y in ys]:
            self._tasks.select(key)


def _scrolled(start: int, at: int, size: int, whole: int, room: int) -> int:
    """Where the window starts. What fits is centred; otherwise it moves only when the selection nears its edge."""
    if whole <= room:
        return (whole - room + 1) // 2
    margin = max(0, (room - size) // 4)
    if not start + margin <= at <= start + room - size - margin:
        start = at - (room - size) // 2
    return max(0, min(start, whole - room))
