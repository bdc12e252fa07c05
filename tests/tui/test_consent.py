"""No key or click answers what it was not meant for."""

import pytest
from msgspec.structs import replace
from textual import events

from legion_core.protocol import commands as cmd
from legion_core.protocol.events import Removed
from legion_core.protocol.records import Question
from snapshots import recordings, teams
from snapshots.conftest import pinned  # noqa: F401
from snapshots.stage import drawn, place_of, sees, staged, until
from tests.tui.keys import click, press, sent

TRUST = Question(key=1, node=0, title="Trust this project?")


def slow_to_react(monkeypatch, seconds=600):
    monkeypatch.setattr("legion_tui.dialogs.dialog.REACTION", seconds)


async def test_a_second_key_or_click_does_not_answer_the_next_question(monkeypatch):
    async with staged(recordings.empty()) as pilot:
        fake = pilot.app.fake
        fake.push(TRUST, replace(TRUST, key=2, title="Second?"))
        await click(pilot, "n  no")
        await sees(pilot, "Second?")
        slow_to_react(monkeypatch)
        await click(pilot, "y  yes")
        await press(pilot, "enter", "escape", "y", "enter")
        assert fake.sent_of(cmd.Answer) == [cmd.Answer(1, "no")]
        assert pilot.app.home.prompt.draft.text == "y"
        slow_to_react(monkeypatch, 0)
        await press(pilot, "y", "enter")
        await until(pilot, lambda: cmd.Answer(2, "yes") in fake.sent)


async def test_a_middle_click_a_right_click_and_a_drag_choose_nothing():
    async with staged(recordings.empty()) as pilot:
        pilot.app.fake.push(TRUST)
        await sees(pilot, "y  yes")
        await drawn(pilot)
        x, y = place_of(pilot.app, "y  yes")
        for button, start in ((2, y), (3, y), (1, y - 2)):
            for kind, row in ((events.MouseDown, start), (events.MouseUp, y)):
                pilot.app.post_message(kind(None, x, row, 0, 0, button, False, False, False))
            await drawn(pilot)
            assert not pilot.app.fake.sent_of(cmd.Answer)


async def test_correcting_a_message_over_a_question_does_not_answer_it():
    async with staged(teams.planned()) as pilot:
        pilot.app.fake.push(TRUST)
        await sees(pilot, "y/n then enter")
        prompt = pilot.app.home.prompt
        for keys, text in (
            ([*"okat", "backspace", "y", "enter"], "okay"),
            ([*"/compa", "tab", "enter"], "/compact "),
            ([*"go", "left", "right", "right", "enter"], "go"),
            ([*"a", "ctrl+j", "y", "escape"], "a\ny"),
        ):
            await press(pilot, *keys)
            assert (prompt.draft.text, pilot.app.fake.sent_of(cmd.Answer)) == (text, [])
            prompt.clear()
        await press(pilot, "y", "backspace", "enter")
        assert (await sent(pilot, cmd.Answer)).text == "no"


async def test_a_question_with_no_default_points_at_no_choice():
    async with staged(recordings.empty()) as pilot:
        pilot.app.fake.push(replace(TRUST, choices=("Allow", "Ask again", "Block"), default=""))
        await sees(pilot, "Allow")
        await press(pilot, "enter")
        assert not pilot.app.fake.sent_of(cmd.Answer)
        await press(pilot, "up", "enter")
        assert (await sent(pilot, cmd.Answer)).text == "Block"


async def test_the_enter_that_ends_a_message_does_not_resume_a_dead_engine(monkeypatch):
    slow_to_react(monkeypatch)
    monkeypatch.setattr("legion_tui.lifecycle.Lifecycle.switch", lambda *_: pytest.fail("It was resumed."))
    async with staged(recordings.busy()) as pilot:
        await press(pilot, *"go o", "f2")
        pilot.app.fake.close()
        await sees(pilot, "The engine died")
        await press(pilot, "n", "enter", "enter")
        assert (pilot.app.home.prompt.draft.text, pilot.app.lifecycle.leaving) == ("go on", False)


async def test_a_click_withdraws_a_question_that_y_would_answer():
    async with staged(recordings.busy(), "ctrl+g") as pilot:
        await click(pilot, "tok/s")
        await press(pilot, *"yes")
        assert (pilot.app.home.prompt.draft.text, pilot.app.fake.sent_of(cmd.MergeMr)) == ("yes", [])


async def test_an_answer_that_is_being_typed_outlasts_its_question(monkeypatch):
    monkeypatch.setattr("legion_tui.alerts.TYPING", 0)
    async with staged(recordings.busy(), "/mr") as pilot:
        app = pilot.app
        app.fake.push(replace(TRUST, title="Which name?", choices=(), default=""))
        await sees(pilot, "Which name?")
        await press(pilot, *"use ")
        app.fake.push(Removed("question", 1))
        await press(pilot)
        await press(pilot, *"my own", "enter")
        assert not app.fake.sent_of(cmd.MergeMr)
        assert not app.fake.sent_of(cmd.Answer)
        await press(pilot, "escape", "up")
        assert app.home.prompt.draft.text == "use my own"


async def test_a_stop_is_not_for_a_new_agent_that_has_taken_the_name():
    async with staged(recordings.busy(), "/legion api", "x") as pilot:
        old = pilot.app.screen.agent()
        pilot.app.fake.push(replace(old, status="settled"), replace(old, key=99))
        await press(pilot)
        await press(pilot, "y")
        assert await sent(pilot, cmd.Stop) == cmd.Stop(old.key)
