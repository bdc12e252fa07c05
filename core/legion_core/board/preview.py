"""A plan as the user is shown it before dispatch."""

from collections.abc import Sequence
from textwrap import indent

from msgspec.structs import replace

from legion_core.board import revising, schedule
from legion_core.board.entry import Entry
from legion_core.board.settings import PlanSettings, Swarm
from legion_core.protocol.describe import duration, names, plural
from legion_core.protocol.graph import layout
from legion_core.protocol.records import Fact, GraphRow, PlanPreview, TaskSpec

LISTED = 10  # warnings or commands at a checkpoint
TITLE = 44  # characters of a title in the graph, so that a row fits a narrow dialog
SPECS_SHOWN = 100_000  # characters
_SPECS_CUT = "…\nThe rest of the specs are in .legion/tasks.json."


def _time(minutes: float) -> str:
    return f"{minutes:g}m" if minutes < 2 else duration(60 * minutes)


def _some(facts: list[Fact]) -> list[Fact]:
    more = len(facts) - LISTED
    return [*facts[:LISTED], Fact(f"… and {more:,} more")] if more > 0 else facts


def _wall_time(tasks: schedule.Graph, swarm: Swarm) -> str:
    """With the reason, if it is longer than the critical path."""
    minutes = schedule.wall_minutes(tasks, swarm)
    unramped = schedule.wall_minutes(tasks, replace(swarm, ramp_first_run=False))
    if minutes > unramped:
        return f"{_time(minutes)}, as the first task runs alone; then up to {swarm.max_workers} at once"
    if minutes > max(schedule.remaining(tasks).values()) + 1e-6:
        return f"{_time(minutes)}, with {plural(swarm.max_workers, 'task')} at once"
    return _time(minutes)


def checkpoint(
    entries: Sequence[Entry],
    settings: PlanSettings,
    verify: Sequence[str],
    warnings: Sequence[str],
    seen: Sequence[Entry] = (),
) -> PlanPreview:
    """`seen` is the plan as the user last saw it, if they have."""

    tasks = {entry.id: entry for entry in entries}
    revisions = revising.revisions(seen, entries)
    drawn = layout({key: task.deps for key, task in tasks.items()}, 24)
    path = schedule.critical_path(tasks)
    graph = [GraphRow(line) for line in drawn.lines]
    width = max(map(len, tasks))
    for key, spot in drawn.spots.items():
        task = tasks[key]
        title = task.title if len(task.title) <= TITLE else f"{task.title[: TITLE - 1]}…"
        notes = [_time(task.estimated_minutes) if task.estimated_minutes else "", task.agent]
        notes.append(f"after {names(spot.undrawn)}" if spot.undrawn else "")
        noted = " · ".join(filter(None, notes))
        graph[spot.row] = GraphRow(drawn.lines[spot.row], key.ljust(width), title, noted, revisions.get(key, ""))
    guessed = sum(not task.estimated_minutes for task in entries)
    steps = " → ".join(path if len(path) <= 12 else [*path[:6], "…", *path[-5:]])
    facts = [Fact("Revised: ", revising.summary(seen, entries))] if seen else []
    facts += [
        Fact("Critical path: ", f"{steps} ({_time(sum(schedule.minutes(tasks[key]) for key in path))})"),
        Fact("Estimated wall time: ", _wall_time(tasks, settings.swarm)),
    ]
    if guessed:
        facts.append(Fact(f"({guessed} with no estimate, taken as {schedule.ASSUMED_MINUTES}m each)"))
    commands = [Fact("Verify every task: ", command) for command in verify]
    commands += _some([Fact(f"Verify {task.id}: ", command) for task in entries for command in task.verify])
    facts += commands or [Fact("", "No command verifies this work. --verify CMD adds one.", is_caution=True)]
    if not settings.review.enabled:
        facts.append(Fact("", "No reviewer will see it.", is_caution=True))
    facts += _some([Fact("warning: ", warning, is_caution=True) for warning in warnings])
    return PlanPreview(graph, facts, _specs(entries, revisions))


def _specs(entries: Sequence[Entry], revisions: dict[str, str]) -> list[TaskSpec]:
    """Those that say more than their titles."""
    specs = []
    room = SPECS_SHOWN
    for task in entries:
        files = f"Files: {names(task.files_touched)}" if task.files_touched else ""
        spec = "\n".join(filter(None, [task.spec.strip(), files, task.acceptance and f"Done when: {task.acceptance}"]))
        if spec != task.title:
            shown = spec if len(spec) <= room else spec[:room] + _SPECS_CUT
            specs.append(TaskSpec(task.id, task.title, shown, revisions.get(task.id, "")))
            if (room := room - len(spec)) < 0:
                break
    return specs


def preview_text(preview: PlanPreview) -> str:
    longest = max(len(row.title) for row in preview.graph)
    graph = (f"{row.rails}  {row.key}  {row.title:<{longest}}  {row.notes}".rstrip() for row in preview.graph)
    specs = (f"\n{task.key}  {task.title}\n{indent(task.spec, '  ')}" for task in preview.specs)
    return "\n".join([*graph, *specs, "", *(fact.label + fact.value for fact in preview.facts)])
