"""Pastes, the mouse, and what copying gives."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.segment import Segment
from textual import events

from legion_core.protocol import commands as cmd
from legion_core.protocol import events as ev
from legion_core.protocol import messages as m
from legion_core.protocol.records import ROOT
from legion_tui.chat.selection import copied
from legion_tui.input.draft import Draft
from legion_tui.render.lines import hang, plain, space, wrap
from legion_tui.render.text import safe
from legion_tui.widgets.terminal import Input
from snapshots import recordings
from snapshots.conftest import pinned  # noqa: F401
from snapshots.stage import drawn, perform, place_of, sees, shown, staged, until
from tests.tui.keys import click, enter, paste, press

COMMAND = "curl --silent --location https://example.com/a/very/long/address/that/has/no/spaces/in/it/at/all | tar -xz"
PROSE = "Run this first, and then wait until it has unpacked every file of the archive. 然后重新启动服务并检查日志。"


def replying(text):
    recording = recordings.Recording()
    recording.reply(1, ROOT, text)
    return recording.finish(2)


@pytest.mark.parametrize("size", [1, 4, 1000])
def test_nothing_in_a_paste_is_taken_for_a_key(size):
    log, reader = "\x1b[31mFAILED\x1b[0m\rtest_a\r\x1b", Input()
    rest = f"{log}\x1b[201~b"
    pieces = ["a\x1b[200~", *(rest[at : at + size] for at in range(0, len(rest), size))]
    heard = [event for piece in pieces for event in reader.feed(piece)]
    assert [event.text if isinstance(event, events.Paste) else event.key for event in heard] == ["a", log, "b"]


@pytest.mark.parametrize(
    ("keys", "left"), [("left x", "a xPASTE"), ("ctrl+w ctrl+y", "a PASTE"), ("left delete", "a"), ("backspace", "a")]
)
def test_a_pastes_tag_is_one_character_to_every_key(keys, left):
    draft, log = Draft(), "\n".join("abcdefghijklmnop")
    draft.set("a ")
    draft.paste(log)
    for key in keys.split():
        draft.press(key, key if len(key) == 1 else "")
    assert draft.take() == [left.replace("PASTE", log)]


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("ab  价。🧱", max_size=80), st.integers(4, 20))
def test_copying_undoes_wrapping(text, width):
    rows = hang([space(2)], wrap([Segment(text.strip())], width))
    assert copied((row, 0, 99) for row in rows) == text.strip()


def test_ideographs_fill_their_row_and_punctuation_starts_none():
    assert [*map(plain, wrap([Segment("See 这是中文，很长")], 12))] == ["See 这是中", "文，很长"]
    assert safe("⚠\ufe0f") == "⚠"


async def test_a_drag_a_double_click_and_ctrl_x_copy_the_text_as_it_was_written():
    reply = f"{PROSE}\n\n```make\n{COMMAND}\n\tdone\n```"
    async with staged(replying(reply), size=(60, 24)) as pilot:
        app = pilot.app
        await pilot.mouse_down(offset=(0, place_of(app, "Run this")[1]))
        await pilot.hover(offset=(50, place_of(app, "done")[1]))
        await pilot.mouse_up(offset=(50, place_of(app, "done")[1]))
        assert app.clipboard == f"{PROSE}\n\n{COMMAND}\n    done"
        await pilot.double_click(offset=place_of(app, "ocation"))
        assert app.clipboard == "--location"
        await press(pilot, "ctrl+x")
        assert app.clipboard == reply


async def test_the_input_the_header_and_a_picker_by_mouse():
    async with staged(recordings.busy()) as pilot:
        app, draft = pilot.app, pilot.app.home.prompt.draft
        await paste(pilot, "\x1b[1mone\x1b[0m zwei")
        await click(pilot, "zwei")
        await press(pilot, "x")
        assert draft.text == "one xzwei"
        await press(pilot, "ctrl+c", *"/th")
        await click(pilot, "/theme")
        assert draft.text == "/theme "
        await press(pilot, "enter")
        await sees(pilot, "Type to filter")
        app.post_message(events.MouseScrollDown(None, *place_of(app, "Type to filter"), 0, 0, 0, False, False, False))
        await until(pilot, lambda: app.theme == "high-contrast")
        await perform(pilot, "escape")
        await click(pilot, "1 MR")
        await sees(pilot, "m merge")
        await perform(pilot, "escape")
        app.fake.push(replace(app.view.session, paused="cost"))
        await click(pilot, "Paused")
        await sees(pilot, "Cost by subtree")


async def test_an_answer_stands_above_what_its_command_set_off_unless_it_is_late():
    recording = recordings.empty()
    async with staged(recording) as pilot:
        app, answers = pilot.app, asyncio.Queue()
        usual = app.fake.send
        app.fake.send = lambda command: answers.get() if isinstance(command, cmd.Prompt) else usual(command)
        for name, seconds, first in (("a", 0, "Stopped a."), ("b", 60, "result b")):
            await enter(pilot, f"/legion stop {name} --force")
            app.fake.push(ev.MessageEnd(ROOT, m.CustomMessage("mail", [m.Text(f"result {name}")], True, None)))
            await sees(pilot, f"result {name}")
            recording.now += seconds
            answers.put_nowait(f"Stopped {name}.")
            await sees(pilot, f"Stopped {name}.")
            assert min(f"Stopped {name}.", f"result {name}", key=shown(app).index) == first
            assert shown(app).count(f"stop {name}") == 1


async def test_a_plan_stays_in_the_transcript_and_ends_the_welcome():
    async with staged(recordings.empty()) as pilot:
        await perform(pilot, lambda pilot: enter(pilot, "/plan Add export"), lambda pilot: enter(pilot, "/skill:x y"))
        assert "❯ /plan Add export" in shown(pilot.app)
        assert "waiting" not in shown(pilot.app)
        assert "skill" not in shown(pilot.app)
        pilot.app.fake.push(replace(pilot.app.view.nodes[ROOT], key=1, id="root.plan", parent=ROOT, depth=1))
        await until(pilot, lambda: "Say what you want built" not in shown(pilot.app))


async def test_a_fold_counts_the_rows_of_a_long_line():
    recording = recordings.Recording()
    recording.user(1, ROOT, "x" * 96 * 50)
    async with staged(recording.finish(2)) as pilot:
        assert "… 38 more lines" in shown(pilot.app)


async def test_words_typed_as_the_engine_dies_go_to_the_input():
    async with staged(recordings.busy()) as pilot:
        pilot.app.fake.close()
        await sees(pilot, "The engine died")
        await press(pilot, *"no way", "enter")
        assert (pilot.app.home.prompt.draft.text, pilot.app.lifecycle.leaving) == ("no way", False)
        assert "no way" in plain(pilot.app.home.prompt.rows[1])


async def test_diff_alone_shows_the_session_or_the_turn_and_a_screens_key_returns_to_it():
    async with staged(recordings.busy(), "/diff") as pilot:
        await perform(pilot, "tab")
        assert [command.turn for command in pilot.app.fake.sent_of(cmd.Changes)] == ["all", "latest"]
        await perform(pilot, "escape", "ctrl+r", "/legion api", "ctrl+r")
        assert [type(page).__name__ for page in pilot.app.screen_stack] == ["HomeScreen", "ReviewScreen"]


async def test_the_hubs_transcript_names_a_way_back_that_works():
    async with staged(recordings.busy(), "/agents", "home", "pageup", size=(80, 24)) as pilot:
        assert "ctrl+end latest" in shown(pilot.app)
        await press(pilot, "ctrl+end")
        assert "latest" not in shown(pilot.app)
        await press(pilot, "pageup")
        await click(pilot, "latest")
        await drawn(pilot)
        assert "latest" not in shown(pilot.app)


def test_the_history_loses_neither_the_new_message_nor_an_edit():
    draft, history = Draft(), ["first", "second"]
    draft.insert("unsent")
    draft.recall(history, 1)
    draft.insert(", edited")
    for step in (1, -1):
        draft.recall(history, step)
    assert draft.text == "second, edited"
    draft.recall(history, 1)
    assert draft.take() == ["unsent", "second, edited", "first"]


def test_a_paste_that_quotes_a_tag_is_sent_as_it_is():
    draft = Draft()
    draft.paste("secret\n" * 20)
    screen = f"{draft.text}\n" * 20
    draft.take()
    draft.paste(screen)
    assert draft.take() == [screen.strip()]
