"""What the views of the tree have in common: its order, and how an agent is put into words."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from rich.segment import Segment
from rich.style import Style

from legion_core.protocol.describe import conflict_notes
from legion_core.protocol.fold import View
from legion_core.protocol.records import DECIDED, ROOT, Node
from legion_tui.render.lines import Line
from legion_tui.render.palette import Palette
from legion_tui.render.text import one_line
from legion_tui.state import status

Children = Mapping[int, Sequence[int]]


def walk(children: Children) -> list[int]:
    """Every key from the root down, each followed by its subtree."""
    order = []
    stack = [ROOT]
    while stack:
        order.append(key := stack.pop())
        stack.extend(reversed(children.get(key, ())))
    return order


def subtotals(children: Children, own: Callable[[int], float]) -> dict[int, float]:
    """For each key, the sum of `own` over its subtree."""
    totals: dict[int, float] = {}
    for key in reversed(walk(children)):
        totals[key] = own(key) + sum(totals[child] for child in children.get(key, ()))
    return totals


def first_child(view: View) -> int:
    """Where a cursor starts: the first live child, or else the first child, or else the root."""
    children = view.children.get(ROOT, [])
    return next((key for key in children if view.nodes[key].live), children[0] if children else ROOT)


def state(view: View, palette: Palette, node: Node) -> Line:
    """A squad's phase, or anyone else's status, in the home screen's words."""
    if node.phase or node.status not in ("running", "waiting"):
        return status.doing(view, palette, node)
    mark = palette.mark(node)
    return [Segment(f"{mark.text} {node.status}", mark.style)]


def occupation(view: View, palette: Palette, node: Node, style: Style) -> Line:
    """Its tool call while it is live and its outcome once it has ended; failing those, its task.
    A foreseen conflict comes before all of those, and so does the grade of work that waits to be merged."""
    if node.conflicts:
        return [Segment(one_line(f"! {' '.join(conflict_notes(node.conflicts))}"), palette.warning)]
    if (mr := view.mrs.get(node.key)) and not node.live and mr.status not in DECIDED:
        return status.grade_line(palette, mr)
    activity = view.activity.get(node.key)
    return [Segment(one_line((activity and activity.text if node.live else node.reason) or node.task, 300), style)]


@lru_cache(1024)
def ink(palette: Palette, role: str, strength: float) -> Style:
    """A role's colour, faded."""
    return palette.fade(palette.role_colour(role), strength)


def quiet(palette: Palette) -> Style:
    """For lines that should recede, even where there is no colour."""
    return palette.border + Style(dim=True) if palette.ansi else palette.border


def share(part: float, whole: float) -> str:
    return "<1%" if 0 < part < whole / 200 else f"{part / (whole or 1):.0%}"


def stopwatch(seconds: float) -> str:
    """`4:07`, `1:04:07`."""
    minutes, rest = divmod(max(0, int(seconds)), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
