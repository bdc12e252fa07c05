"""Textual's own widgets have the keys of the home screen's input, in order, and show outside text as text."""

import pytest
from textual import events

from legion_tui.dialogs.field import Field
from legion_tui.dialogs.picker import Picker
from legion_tui.render.menu import Item
from snapshots import recordings, teams
from snapshots.conftest import pinned  # noqa: F401
from snapshots.stage import sees, shown, staged
from tests.tui.keys import paste, press

EDITS = [
    ([*"one two", "alt+backspace"], "one "),
    (["ctrl+a", "ctrl+y"], "twoone "),
    (["ctrl+b", "shift+backspace", "ctrl+f", "\u200c"], "to\u200cone "),
    (["alt+a", "x"], "x"),
    (["alt+z"], "to\u200cone "),
    (["alt+shift+z"], "x"),
    ([*" yy", "alt+b", "alt+d", "f2", "ctrl+r"], "x "),
]


@pytest.mark.parametrize("opener", [("slash",), ("ctrl+p",)], ids=["bar", "picker"])
async def test_keys_that_are_typed_ahead_edit_as_they_do_at_home(opener):
    async with staged(teams.planned(), "/tasks") as pilot:
        for keys, text in EDITS:
            await press(pilot, *opener, *keys)
            opener = ()
            assert pilot.app.focused.text == text
            pilot.app.post_message(events.AppBlur())
        await paste(pilot, "[b]\x1b]0;t\x07")
        await sees(pilot, "x [b]␛]0;t␇")


async def test_a_line_keeps_pasted_breaks_and_a_picker_draws_only_the_rows_that_show(monkeypatch):
    answers = []
    async with staged(recordings.empty()) as pilot:
        pilot.app.push_screen(Field("[b]Name", "", answers.append))
        await paste(pilot, "a\nb\n")
        await sees(pilot, "[b]Name", "❯ a⏎b")
        await press(pilot, "enter")
        picker = Picker("Many", [Item(f"[i]{n}") for n in range(3000)], answers.append, at="[i]2000")
        drawn = set()
        row = picker.row
        monkeypatch.setattr(picker, "row", lambda index, width: drawn.add(index) or row(index, width))
        pilot.app.push_screen(picker)
        await sees(pilot, "▌ [i]2000")
        assert len(drawn) < 50
        await press(pilot, *"299", "down", "enter")
        assert answers == ["a\nb", "[i]1299"]
        assert "Many" not in shown(pilot.app)
