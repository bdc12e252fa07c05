"""Pictures of the full view, the tree, review, diff, budget and replay."""

from functools import partial

import pytest
from msgspec.structs import replace

from legion_core.protocol.commands import UpdateMr
from legion_core.protocol.errors import Refusal
from snapshots import texts
from snapshots.recordings import busy, empty, failed, gathered, graded, needs_uncommitted, raced, returned, seeded
from snapshots.stage import app_for, perform, replay_for

SMALL, USUAL, WIDE, TALL = (60, 16), (80, 24), (150, 45), (72, 44)
STATES = {"empty": empty, "busy": busy, "failed": failed}
SCREENS = {
    "wide": ((140, 30), "/legion"),
    "stacked": (USUAL, "/legion"),
    "portrait": (TALL, "/legion"),
    "tree": (USUAL, "/legion --tree"),
    "review": (USUAL, "/mr"),
    "diff": (USUAL, "/diff limits"),
    "budget": (USUAL, "/budget"),
}


async def failing_edit(pilot):
    message = "Your edits are not taken in.\nVerification failed: 1 new failure"
    pilot.app.fake.answers[UpdateMr] = Refusal("VERIFY_FAILED", message, f"$ pytest -q\n{texts.LOG * 5}")


def answered():
    recording = returned()
    review = recording.reviews["root.limits"]
    review.comments[1].by = "maria"
    review.comments[1].pull = "https://forge.example/pull/7"
    return recording


async def published(pilot):
    pilot.app.fake.push(replace(pilot.app.screen.mr, url="https://forge.example/pull/7"))


SCENES = {
    **{f"{name}-{state}": (STATES[state], "dark", *SCREENS[name]) for name in SCREENS for state in STATES},
    **{f"galaxy-{count}": (partial(seeded, count), "dark", WIDE, "/legion") for count in (3, 30, 300, 1000)},
    "selected": (partial(seeded, 30), "light", USUAL, "/legion", "down", "enter"),
    "folded": (busy, "light", SMALL, "/legion", "x"),
    "folded-chart": (busy, "16-colour", SMALL, "/legion", "tab"),
    "tree-search": (busy, "light", SMALL, "/legion --tree", "slash", "s", "v"),
    "review-wide": (busy, "light", (120, 30), "/mr", "m"),
    "review-contract": (busy, "dark", SMALL, "/mr", "tab", "tab", "tab"),
    "review-uncommitted": (needs_uncommitted, "dark", USUAL, "/mr", "a"),
    "home-uncommitted": (needs_uncommitted, "dark", USUAL),
    "evidence": (busy, "dark", USUAL, "/mr", "e"),
    "evidence-changed": (graded, "light", (124, 32), "/mr tax", "e"),
    "evidence-untested": (graded, "16-colour", SMALL, "/mr refunds", "e"),
    "race": (raced, "dark", USUAL, "/mr", "tab"),
    "review-all": (graded, "dark", USUAL, "/mr", "M"),
    "tree-graded": (graded, "dark", (124, 14), "/legion --tree"),
    "rewind": (busy, "dark", USUAL, "/rewind"),
    "rewind-wide": (busy, "light", (124, 24), "/rewind", "up", "enter"),
    "changes": (busy, "dark", USUAL, "/diff", "tab"),
    "review-comments": (returned, "dark", WIDE, "/mr", "right_curly_bracket"),
    "review-new": (returned, "dark", USUAL, "/mr", "s"),
    "review-answers": (returned, "light", USUAL, "/mr", "tab", "tab"),
    "review-commenting": (busy, "dark", USUAL, "/mr", "J", "J", "v", "j", "c", "W", "h", "y"),
    "review-dropping": (busy, "16-colour", USUAL, "/mr", "J", "v", "d", "J", "v", "j"),
    "review-send-back": (returned, "dark", USUAL, "/mr", "r"),
    "review-unfinished": (gathered, "dark", USUAL, "/mr"),
    "review-commits": (gathered, "dark", USUAL, "/mr", "e", "tab"),
    "review-reword": (gathered, "dark", USUAL, "/mr", "w", "1"),
    "review-publish": (gathered, "dark", USUAL, "/mr", "p"),
    "review-post": (answered, "dark", USUAL, "/mr", published, "p"),
    "review-failed-edit": (busy, "dark", USUAL, "/mr", failing_edit, "u"),
    "review-keys": (busy, "dark", USUAL, "/mr", "question_mark"),
    "review-log": (failed, "dark", SMALL, "/mr", "shift+tab"),
}


@pytest.mark.parametrize("scene", SCENES)
def test_view(snap_compare, scene):
    record, theme, size, *steps = SCENES[scene]
    assert snap_compare(app_for(record(), theme), terminal_size=size, run_before=lambda pilot: perform(pilot, *steps))


@pytest.mark.parametrize(("state", "steps"), [("empty", []), ("busy", ["4", "f2"]), ("failed", ["9"])], ids=STATES)
def test_replay(snap_compare, state, steps):
    assert snap_compare(replay_for(STATES[state]()), run_before=lambda pilot: perform(pilot, *steps))
