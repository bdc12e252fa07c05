"""The strip above the input: a lane for each live agent, on an axis of time. The rule on top is the root's lane."""

import os

from rich.cells import cell_len
from rich.segment import Segment
from textual import events

from legion_core.protocol.fold import View
from legion_core.protocol.records import ROOT, Node
from legion_tui.render.lines import Line, cut, space, width_of
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip, duration, fit, one_line, tokens
from legion_tui.state.status import current_rates, doing
from legion_tui.widgets.canvas import Canvas

LINGER = 4  # seconds for which an ended lane is seen merging back
_SPANS = [60 * minutes for minutes in (1, 2, 4, 6, 10, 15, 20, 30, 45, 60, 120, 240, 480, 720)]
_LEAD_IN = 6  # cells of the axis that lie under its caption
_SHORTEST_AXIS = 13
_QUIET = 90  # seconds of silence after which a running agent's age stands out
_TRACKS = {"running": "━", "waiting": "─"}
# A track that is crossed, or left, by a line that goes down.
_CROSSED = {"━": "┿", "─": "┼", "┄": "┼", "╰": "├", "┬": "┼", "┯": "┿", "╯": "┤", " ": "│"}
_FORKED = {"━": "┯", "─": "┬", "┄": "┬", "╰": "├"}


def choose_lanes(view: View, now: float, most: int) -> list[Node]:
    """The shallowest and oldest, with each child under its parent."""
    nodes = [n for n in view.nodes.values() if n.key != ROOT and (n.live or now - (n.ended or 0) < LINGER)]
    chosen = sorted(nodes, key=lambda node: (node.depth, node.created, node.key))[:most]

    def path(node: Node) -> list[int]:
        return [*path(view.nodes[node.parent]), node.key] if node.parent in view.nodes and node.parent else [node.key]

    return sorted(chosen, key=path)


def draw_tracks(palette: Palette, lanes: list[Node], now: float, width: int) -> list[Line]:
    """The root's rule, then a row for each lane. Now is the last column."""
    age = now - min(node.created for node in lanes)
    span = next((span for span in _SPANS if span >= age), age)
    grid = [[Segment("─", palette.border)] * width, *([space(1)] * width for _ in lanes)]
    starts = {ROOT: (0, _LEAD_IN - 2)}

    def link(x: int, top: int, bottom: int, lane: Segment) -> None:
        for y in range(top, bottom):
            glyph, style, _ = grid[y][x]
            grid[y][x] = Segment((_FORKED if y == top else _CROSSED).get(glyph, glyph), style or lane.style)
        grid[bottom][x] = lane

    for y, node in enumerate(lanes, 1):
        colour = palette.role_colour(node.role)
        style = palette.fade(colour, 0.85 if node.status == "running" else 0.6)
        above, fork = starts.get(node.parent or ROOT, starts[ROOT])
        x = _LEAD_IN + round((1 - (now - node.created) / span) * (width - 3 - _LEAD_IN))
        x = min(max(x, fork + 2), width - 3)
        x = next((other for row, other in starts.values() if row > above and fork < other <= x < other + 4), x)
        starts[node.key] = (y, x)
        grid[y][x:] = [Segment(_TRACKS.get(node.status, "┄" if node.live else "─"), style)] * (width - x)
        link(x, above, y, Segment("╰", style))
        if node.live:
            head = {"running": "▶", "waiting": "▷"}.get(node.status)
            grid[y][-1] = Segment(head, palette.role(node.role)) if head else palette.mark(node)
        else:
            link(width - 2, above, y, Segment("╯", style))
            grid[y][-1] = palette.mark(node)
    caption = f"−{duration(span).replace('h00m', 'h')} "[:_LEAD_IN]
    grid[0][: len(caption)] = [Segment(letter, palette.faint) for letter in caption]
    return [list(Segment.simplify(row)) for row in grid]


def draw_roster(palette: Palette, lanes: list[Node]) -> list[Line]:
    """Like `draw_tracks`, as a plain tree."""
    width = 2 * max(node.depth for node in lanes) + 1
    rows: list[Line] = [[Segment("─" * width, palette.border)]]
    for index, node in enumerate(lanes):
        stems = ""
        for depth in range(1, node.depth + 1):
            goes_on = next((later.depth for later in lanes[index + 1 :] if later.depth <= depth), 0) == depth
            stems += ("├─" if goes_on else "╰─") if depth == node.depth else "│ " if goes_on else "  "
        rows.append([Segment(stems.ljust(width - 1, "─"), palette.border), palette.mark(node)])
    return rows


def draw_labels(view: View, palette: Palette, lanes: list[Node], now: float, room: int) -> list[Line]:
    """`name  role · task clock / lifetime · quiet age`, in columns whose widths don't change as the clocks run."""
    names = min(max(cell_len(clip(node.name, 24)) for node in lanes), max(6, room - 30))
    roles = max(cell_len(clip(node.role, 12)) for node in lanes)
    hours = (now - min(node.created for node in lanes)) / 3600
    digits = 3 if hours < 1 else 5 if hours < 10 else 6
    labels = []
    for node in lanes:
        until = now if node.live else node.ended or now
        quiet = until - view.last_active(node)
        spans = (until - (node.started or until), until - node.created, quiet)
        task, life, silence = (fit(duration(seconds), digits, right=True) for seconds in spans)
        name = Segment(f" {fit(node.name, names)}  ", palette.role(node.role) + palette.bold)
        clocks = Segment(f"{fit(node.role, roles)} · {task} / {life} · ", palette.faint)
        ink = palette.warning if quiet >= _QUIET and node.status == "running" else palette.faint
        labels.append([name, clocks, Segment(silence, ink)])
    return labels


class Railway(Canvas):
    """Shows while any agent is live. A click on a lane opens its agent."""

    FITS = True
    _shown: tuple[int, ...] = ()

    def draw(self, width: int, height: int) -> list[Line]:
        view = self.view
        palette = self.palette
        now = self.app.now()
        gap: list[Line] = [[]] if height >= 24 else []
        if not (live := len(view.live)):
            self._shown = ()
            return gap
        lanes = choose_lanes(view, now, max(1, min(4 if width >= 80 else 3, height - 11)))
        self._shown = tuple(node.key for node in lanes)
        width -= 2
        labels = draw_labels(view, palette, lanes, now, width - _SHORTEST_AXIS)
        spare = width - width_of(labels[0])
        if os.environ.get("PI_LEGION_STRIP") == "tree":
            tracks = draw_roster(palette, lanes)
        else:
            detail = min(spare - _SHORTEST_AXIS, max(22, spare // 2), 64)
            tracks = draw_tracks(palette, lanes, now, max(_SHORTEST_AXIS, spare - (detail if detail >= 15 else 0)))
        detail = spare - width_of(tracks[0]) - 2
        hidden = live - sum(node.live for node in lanes)
        rows = [tracks[0] + self._caption(live, hidden, width - width_of(tracks[0]))]
        for track, label, node in zip(tracks[1:], labels, lanes, strict=True):
            work = doing(view, palette, node)
            if width_of(work) + 12 < detail:
                work += [Segment(f" · {one_line(node.task, 200)}", palette.faint)]
            rows.append(track + label + ([space(2), *cut(work, detail)] if detail > 8 else []))
        return gap + [[space(1), *cut(row, width)] for row in rows]

    def _caption(self, live: int, hidden: int, width: int) -> Line:
        palette = self.palette
        dot = Segment(" · ", self.palette.faint)
        rate = sum(current_rates(self.view, self.app.now()).values())
        left = [space(1), Segment(f"{live} live", palette.strong), dot, Segment(f"{tokens(rate)} tok/s", palette.muted)]
        left += [dot, Segment(f"+{hidden} more ", palette.muted)] if hidden else [space(1)]
        hints = (" /legion stop [name|all] ", " /legion stop ") if self.app.options.interactive else ()
        hint = next((hint for hint in hints if width_of(left) + len(hint) + 4 <= width), "")
        line = Segment("─" * (width - width_of(left) - len(hint) - 2), palette.border)
        return [*left, line, Segment(hint, palette.faint), Segment("──", palette.border)]

    def on_click(self, event: events.Click) -> None:
        lane = event.y - (len(self.rows) - len(self._shown))
        if 0 <= lane < len(self._shown):
            self.app.open_overlay(self._shown[lane])
