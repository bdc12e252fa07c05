"""Where each agent sits in the galaxy: an orbit for each depth, and a wedge by leaf count.

Distances are in braille dots, two across and four down a cell, which makes them about square.
"""

from functools import lru_cache
from itertools import pairwise
from math import cos, dist, sin, tau
from typing import NamedTuple

from legion_core.protocol.records import ROOT
from legion_tui.state.agents import Children, subtotals

Place = tuple[float, float]  # a share of a full turn, and a share of the radius
Point = tuple[float, float]
Dot = tuple[int, int]

_FIRST = -0.13  # the root's first child keeps this bearing, up and to the right, whoever else arrives
_TWIST = 0.05  # turns between the centre and the rim, which bends spokes into arms
_GOLDEN = 0.618034
_ELBOW_ROOM = 6  # with less of the rim than this each, leaves spread across their orbit
SLACK = 4  # nobody moves until someone is this far out of place
STRIDE = 7  # and then nobody moves further than this in a frame


class Sky(NamedTuple):
    """The ellipse that fits a pane of so many cells."""

    width: int
    height: int

    @property
    def radii(self) -> tuple[float, float]:
        margin = 3 if self.height < 12 else 7  # room for the outermost stars
        across, down = max(1, self.width - margin), max(1, self.height * 2 - margin * 0.7)
        return min(across, down * 1.9), min(down, across * 1.05)

    @property
    def rim(self) -> float:
        return tau * sum(self.radii) / 2

    def points(self, places: list[Place]) -> list[Point]:
        a, b = self.radii
        evenly = (a * a - b * b) / (a * a + b * b) / 4  # equal turns then cover nearly equal lengths of the ellipse
        x, y = self.width // 2 * 2 + 1, (self.height - 1) // 2 * 4 + 2
        points = []
        for turn, radius in places:
            angle = (turn + _TWIST * radius) * tau
            angle += evenly * sin(2 * angle)
            points.append((x + a * radius * cos(angle), y + b * radius * sin(angle)))
        return points


class Layout(NamedTuple):
    places: dict[int, Place]  # each key followed by its subtree
    orbits: list[float]
    room: float  # how much of the rim each leaf has


def lay_out(children: Children, sky: Sky) -> Layout:
    leaves = subtotals(children, lambda key: not children.get(key))
    order = list(reversed(leaves))
    depths = {ROOT: 0}
    starts = {ROOT: -leaves[order[1]] / 2 if len(order) > 1 else 0}
    for key in order:
        start = starts[key]
        for child in children.get(key, ()):
            depths[child] = depths[key] + 1
            starts[child] = start
            start += leaves[child]
    deepest = max(1, *depths.values())
    room = sky.rim / leaves[ROOT]
    band = max(0, 1 - room / _ELBOW_ROOM) ** 2
    gap = 1 / (deepest + band / 2 + (0.3 if deepest == 1 else 0))
    places = {}
    for key in order:
        stray = 0 if children.get(key) else band * (key * _GOLDEN % 1 - 0.5)
        places[key] = (_FIRST + (starts[key] + leaves[key] / 2) / leaves[ROOT], (depths[key] + stray) * gap)
    places[ROOT] = (0, 0)
    return Layout(places, [depth * gap for depth in range(1, deepest + 1)], room)


def glide(shown: dict[int, Place], goal: dict[int, Place], sky: Sky, moving: bool) -> tuple[dict[int, Place], bool]:
    """The next frame, and whether another must follow. Newcomers appear in place, and the others slide to make room."""
    places = {key: shown.get(key, place) for key, place in goal.items()}
    reach = max(sky.radii)
    furthest = reach * max(
        dist(((places[key][0] - turn) * tau * max(radius, places[key][1]), places[key][1]), (0, radius))
        for key, (turn, radius) in goal.items()
    )
    if furthest <= SLACK and not moving:
        return places, False
    if furthest <= STRIDE:
        return goal, False
    return {key: _between(place, goal[key], STRIDE / furthest) for key, place in places.items()}, True


def _between(one: Place, other: Place, share: float) -> Place:
    return one[0] + (other[0] - one[0]) * share, one[1] + (other[1] - one[1]) * share


@lru_cache(4096)
def arm(sky: Sky, parent: Place, child: Place) -> dict[int, int]:
    """The curve from a parent to a child, which leaves and arrives heading outwards."""
    turn, near = parent
    end, far = child
    turn = turn if near else end
    steps = 2 + int(max(sky.radii) * (abs(far - near) + abs(end - turn) * tau * far))
    shares = [step / steps for step in range(steps + 1)]
    path = sky.points([(turn + (end - turn) * t * t * (3 - 2 * t), near + (far - near) * t) for t in shares])
    # A star is drawn in the middle of its cell, so the ends are eased there.
    (ax, ay), (bx, by) = ((x // 2 * 2 + 1 - x, y // 4 * 4 + 2 - y) for x, y in (path[0], path[-1]))
    eased = zip(shares, path, strict=True)
    return braille(sky, _thin([(int(x + ax + (bx - ax) * t), int(y + ay + (by - ay) * t)) for t, (x, y) in eased]))


@lru_cache(32)
def orbit(sky: Sky, radius: float) -> dict[int, int]:
    steps = max(8, int(sky.rim * radius / 3.5))
    return braille(sky, [(int(x), int(y)) for x, y in sky.points([(step / steps, radius) for step in range(steps)])])


def _thin(path: list[Dot]) -> list[Dot]:
    """Drops each dot whose neighbours touch without it, so that a curve is one dot thick."""
    kept = path[:1]
    for dot, (x, y) in pairwise(path[1:]):
        if abs(x - kept[-1][0]) > 1 or abs(y - kept[-1][1]) > 1:
            kept.append(dot)
    return kept + path[-1:]


_BITS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))


def braille(sky: Sky, dots: list[Dot]) -> dict[int, int]:
    """The raised dots of each cell that has any. Cells are numbered along the rows."""
    cells: dict[int, int] = {}
    across, down = sky.width * 2, sky.height * 4
    for x, y in dots:
        if 0 <= x < across and 0 <= y < down:
            cell = (y >> 2) * sky.width + (x >> 1)
            cells[cell] = cells.get(cell, 0) | _BITS[x & 1][y & 3]
    return cells
