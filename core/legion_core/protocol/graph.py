"""A dependency graph as box-drawing text: a row for each task, layer after layer, with rails down to its dependents.

    ●      T-001
    │
    ├─●    T-002, after T-001
    ● │    T-003, after T-001
    │ │
    ●─╯    T-004, after both

The caller writes each task's label to the right of its row, and may put a sign of its own in place of the dot.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import chain

from msgspec import Struct

DOT = "●"

# By whether the rail goes on below the row, and whether the row's line leaves it to the left and to the right.
_JOINTS = {
    (True, False, True): "├",
    (True, True, False): "┤",
    (True, True, True): "┼",
    (False, False, True): "╰",
    (False, True, False): "╯",
    (False, True, True): "┴",
}


class Spot(Struct, frozen=True):
    row: int
    column: int
    undrawn: tuple[str, ...] = ()  # deps for whose rails there was no room; its label should name them


class Layout(Struct, frozen=True):
    lines: list[str]  # each `width` cells long
    spots: dict[str, Spot]  # in the order of their rows
    width: int


def dependents(deps: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {key: [] for key in deps}
    for key, needs in deps.items():
        for dep in needs:
            if dep in found:
                found[dep].append(key)
    return found


def layers(deps: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Each task comes one layer after its last dep. Unknown deps are passed over; a cycle raises CycleError."""
    place = {key: index for index, key in enumerate(deps)}
    waiting = dict.fromkeys(deps, 0)
    later = dependents(deps)
    for key in chain.from_iterable(later.values()):
        waiting[key] += 1
    found = []
    layer = [key for key in deps if not waiting[key]]
    while layer:
        found.append(sorted(layer, key=place.__getitem__))
        layer = []
        for key in chain.from_iterable(map(later.__getitem__, found[-1])):
            waiting[key] -= 1
            if not waiting[key]:
                layer.append(key)
    if stuck := {key: deps[key] for key in deps if waiting[key]}:
        TopologicalSorter(stuck).prepare()  # it names the cycle, but is too slow to sort thousands on the event loop
    return found


def layout(deps: Mapping[str, Sequence[str]], widest: int = 40) -> Layout:
    """`deps` has each task's deps by its id. No line is longer than `widest`."""
    needs = {key: [dep for dep in dict.fromkeys(given) if dep in deps] for key, given in deps.items()}
    waiting = Counter(dep for given in needs.values() for dep in given)
    room = max((widest + 1) // 2 - 1, 0)  # one lane is kept free, so that there is always a place for a dot
    rails: dict[str, int] = {}  # the lane of each task that still has dependents below
    lines: list[str] = []
    spots = {}
    for depth, layer in enumerate(layers(needs)):
        if depth:
            lines.append("".join(_passing(rails)))
        for key in layer:
            waiting.subtract(needs[key])
            joined = {rails[dep]: waiting[dep] > 0 for dep in needs[key] if dep in rails}
            undrawn = tuple(dep for dep in needs[key] if dep not in rails)
            rails = {dep: lane for dep, lane in rails.items() if waiting[dep]}
            lane = _lane_for(joined, set(rails.values()))
            spots[key] = Spot(len(lines), 2 * lane, undrawn)
            lines.append(_row(rails, joined, lane))
            if waiting[key] and len(rails) < room:
                rails[key] = lane
    width = max(map(len, lines), default=0)
    return Layout([line.ljust(width) for line in lines], spots, width)


def _lane_for(joined: dict[int, bool], taken: set[int]) -> int:
    """Below a dep whose rail ends here, so that a chain is a straight line; otherwise the first free lane."""
    ending = [lane for lane, goes_on in joined.items() if not goes_on]
    return min(ending or set(range(len(taken) + 1)) - taken)


def _passing(rails: dict[str, int], last: int = 0) -> list[str]:
    cells = [" "] * (2 * max([last, *rails.values()]) + 1)
    for lane in rails.values():
        cells[2 * lane] = "│"
    return cells


def _row(rails: dict[str, int], joined: dict[int, bool], lane: int) -> str:
    """The line from a task's deps to its dot passes behind the rails that it only crosses."""
    first = min([lane, *joined])
    last = max([lane, *joined])
    cells = _passing(rails, last)
    cells[2 * first : 2 * last] = ["─" if cell == " " else cell for cell in cells[2 * first : 2 * last]]
    for other, goes_on in joined.items():
        if other != lane:
            cells[2 * other] = _JOINTS[goes_on, other > first, other < last]
    cells[2 * lane] = DOT
    return "".join(cells)
