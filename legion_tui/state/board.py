"""How tasks stand, as every screen says it."""

from collections import Counter
from collections.abc import Collection, Mapping

from rich.segment import Segment

from legion_core.protocol.board import Task
from legion_core.protocol.describe_task import waits_for
from legion_core.protocol.fold import View
from legion_tui.render.lines import Line, join, space, width_of
from legion_tui.render.palette import Palette
from legion_tui.render.text import duration, one_line

# Each stage's glyph and the name of its style, in the order of a progress bar.
STAGES = {
    "done": ("✓", "ok"),
    "no changes": ("✓", "ok"),
    "to accept": ("◆", "accent"),
    "in review": ("◇", "info"),
    "running": ("●", "info"),
    "failed": ("✗", "error"),
    "blocked": ("!", "warning"),
    "ready": ("○", "muted"),
    "waiting": ("◌", "faint"),
    "cancelled": ("■", "faint"),
}
TROUBLES = ("failed", "blocked")
_WORDS = {"completed": "done", "no_changes": "no changes", "in_progress": "running"}
_AHEAD = ("ready", "waiting", "cancelled")


def stage(task: Task, board: Mapping[str, Task]) -> str:
    """Its status, telling apart what could start from what can't, and a plan's review from the user's."""
    if task.status == "pending":
        return "waiting" if waits_for(task, board) else "ready"
    if task.status == "in_review":
        return "in review" if task.plan else "to accept"
    return _WORDS.get(task.status, task.status)


def next_step(task: Task, board: Mapping[str, Task]) -> list[str]:
    """What a task that stands still is waiting for."""
    if task.status in TROUBLES:
        return ["It waits for you: e edits its spec, r runs it again, and x gives it up."]
    if task.status == "pending":
        return [f"It waits for {key} ({stage(board[key], board)})." for key in waits_for(task, board)[:3]]
    return []


def mark(palette: Palette, stage: str) -> Segment:
    glyph, style = STAGES[stage]
    return Segment(glyph, getattr(palette, style))


def estimate(minutes: float) -> str:
    return duration(minutes * 60) if minutes else ""


def holder(view: View, palette: Palette, task: Task) -> Line:
    """The agent that has it or last did, or the one for which it is kept."""
    if node := view.nodes.get(-1 if task.node is None else task.node):
        return [Segment(one_line(node.name), palette.role(node.role))]
    return [Segment(f"for {one_line(task.assignee.rpartition('.')[2])}", palette.faint)] if task.assignee else []


def progress(palette: Palette, tasks: Collection[Task], board: Mapping[str, Task], width: int) -> Line:
    """As in `━━━━━━───── 4/12  ● 2 running  ✗ 1 failed`, with less of it in less room."""
    counts = Counter(stage(task, board) for task in tasks)
    total = [Segment(f"{counts['done'] + counts['no changes']:,}", palette.strong)]
    total += [Segment(f"/{len(tasks):,}", palette.faint)]
    news = [(mark(palette, word), word) for word in list(STAGES)[2:] if counts[word] and word not in _AHEAD]
    for wordy in (True, False):
        notes = ([Segment(f"{sign.text} {counts[word]}" + f" {word}" * wordy, sign.style)] for sign, word in news)
        figures = join([total, *notes], space(2))
        if (room := min(24, width - width_of(figures) - 1)) >= 10:
            break
    return [*_bar(palette, counts, room), space(1), *figures] if room >= 5 else figures


def _bar(palette: Palette, counts: Counter[str], width: int) -> Line:
    bar: Line = []
    passed = used = 0
    for word in STAGES:
        if counts[word] and word not in _AHEAD:
            passed += counts[word]
            end = min(width, max(used + 1, width * passed // counts.total()))  # one failure in 1,000 still shows
            bar.append(Segment("━" * (end - used), mark(palette, word).style))
            used = end
    return [*bar, Segment("─" * (width - used), palette.border)]
