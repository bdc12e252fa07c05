"""Pictures of the Team Hub, its dialogs, a plan on the home screen, and the personas' boxes."""

from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import replace

from legion_core.board.entry import entry_of
from legion_core.board.preview import checkpoint, preview_text
from legion_core.board.settings import PlanSettings
from legion_core.protocol.records import Question
from snapshots import recordings, teams
from snapshots.test_home import staging


async def asking(pilot, is_revised=False):
    entries = [
        entry_of({"id": key, "title": task.title, "deps": task.deps, "estimated_minutes": task.estimated_minutes}, key)
        for key, task in pilot.app.view.tasks.items()
    ]
    seen = [*entries[:2], *entries[3:], replace(entries[0], id="T-013")] if is_revised else []
    entries[0] = replace(entries[0], spec="One class, with a field for each column. Dates are ISO strings.")
    entries[1] = replace(entries[1], spec="Quote as RFC 4180 says.\nStream the rows.", acceptance="a million rows fit")
    plan = checkpoint(entries, PlanSettings(), ["pytest -q"], ["T-004 and T-005 both touch src/shop/export.py"], seen)
    choices = {"choices": ("yes", "edit", "cancel"), "default": "cancel", "plan": plan, "can_wait": True}
    pilot.app.fake.push(Question(key=1, node=1, title="Dispatch these 12 tasks?", text=preview_text(plan), **choices))


async def revising(pilot):
    pilot.app.screen.choose(3)


async def putting_off(pilot):
    pilot.app.screen.action_cancel()


async def configured(pilot):
    file = Path.home() / ".pi/agent/teams.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text('{"maxConcurrent": 8, "backend": "headless", "peers": {"enabled": true}}')


failing = partial(teams.planned, failing=True)
SCENES = {
    "agents-empty": (recordings.empty, "/agents"),
    "agents-busy": (recordings.busy, "/agents", "down"),
    "agents-failed": (recordings.failed, "/agents", "down", "down", "down"),
    "tasks-empty": (recordings.empty, "/tasks"),
    "tasks-busy": (teams.planned, "/tasks"),
    "tasks-failed": (failing, "/tasks"),
    "graph": (teams.planned, "/tasks", "v"),
    "tasks-crowd": (teams.crowded, "/tasks", "up"),
    "form": (failing, "/tasks", "e", "tab"),
    "inbox-empty": (recordings.empty, "/peer-inbox"),
    "inbox": (teams.written_to, "/peer-inbox"),
    "settings": (recordings.empty, configured, "/teams-settings"),
    "plan": (teams.planned,),
    "checkpoint": (teams.planned, asking),
    "checkpoint-revised": (teams.planned, partial(asking, is_revised=True)),
    "checkpoint-revise": (teams.planned, asking, revising),
    "checkpoint-put-off": (teams.planned, asking, putting_off),
    "round-table": (teams.round_table,),
    "round-table-done": (partial(teams.round_table, "done"),),
    "round-table-failed": (partial(teams.round_table, "failed"),),
}
CASES = [
    *((scene, (80, 24), "dark") for scene in SCENES),
    *((scene, (60, 16), "light") for scene in ("agents-busy", "tasks-busy", "checkpoint")),
    ("checkpoint", (150, 45), "dark"),
    ("agents-busy", (150, 45), "dark"),
    ("tasks-failed", (150, 45), "light"),
]


@pytest.mark.parametrize(("scene", "size", "theme"), CASES, ids=[f"{s}-{w}x{h}-{t}" for s, (w, h), t in CASES])
def test_hub(snap_compare, scene, size, theme):
    app, act = staging(SCENES[scene], theme)
    assert snap_compare(app, terminal_size=size, run_before=act)
