"""Questions, pickers, set-up, and the ways out."""

import json
import socket

import pytest
from msgspec.structs import replace

from legion_core.protocol import commands as cmd
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.records import Question
from legion_tui.dialogs.field import Field
from legion_tui.widgets.line_input import LineInput
from snapshots import recordings
from snapshots.conftest import pinned  # noqa: F401
from snapshots.fake import FakeConnection
from snapshots.stage import Opener, app_for, sees, shown, staged, until
from snapshots.test_home import PLAN, unconfigured
from tests.tui.keys import enter, paste, press, sent

TRUST = Question(key=1, node=0, title="Trust this project?")


async def test_questions_ring_queue_and_default_to_no(monkeypatch):
    async with staged(recordings.busy()) as pilot:
        app, rings = pilot.app, []
        monkeypatch.setattr(app, "bell", lambda: rings.append(1))
        app.fake.push(TRUST, replace(TRUST, key=2, title="Second?"), Question(key=3, node=2, title="Name?", choices=()))
        for title, keys in (("Trust this", ["y", "enter"]), ("Second?", ["enter"]), ("Name?", [*"ok", "enter"])):
            await sees(pilot, title)
            await press(pilot, *keys)
        await until(pilot, lambda: len(app.fake.sent_of(cmd.Answer)) == 3)
        assert app.fake.sent_of(cmd.Answer) == [cmd.Answer(1, "yes"), cmd.Answer(2, "no"), cmd.Answer(3, "ok")]
        assert rings == [1]


async def test_typing_never_answers_a_question(monkeypatch):
    monkeypatch.setattr("legion_tui.dialogs.dialog.REACTION", 600)
    monkeypatch.setattr("legion_tui.alerts.TYPING", 600)
    async with staged(recordings.empty()) as pilot:
        app = pilot.app
        await press(pilot, *"sa")
        app.fake.push(TRUST)
        await sees(pilot, "1 question")
        assert app.screen is app.home
        monkeypatch.setattr("legion_tui.alerts.TYPING", 0)
        await sees(pilot, "Trust this project?")
        await press(pilot, "y", "enter")
        assert app.home.prompt.draft.text == "say"
        assert not app.fake.sent_of(cmd.Answer)


@pytest.mark.parametrize("message", ["yes please", "Say y"])
async def test_a_message_typed_over_an_open_question_goes_to_the_input(message):
    async with staged(recordings.empty()) as pilot:
        pilot.app.fake.push(TRUST)
        await sees(pilot, "Trust this project?")
        await press(pilot, *message, "enter")
        assert pilot.app.home.prompt.draft.text == message and not pilot.app.fake.sent_of(cmd.Answer)
        await press(pilot, "enter")
        await until(pilot, lambda: pilot.app.fake.sent_of(cmd.Answer) == [cmd.Answer(1, "no")])


@pytest.mark.parametrize("typed,answer", [("", "suggested"), ("mine", "mine")])
async def test_typing_replaces_a_suggestion(typed, answer):
    answers = []
    async with staged(recordings.empty()) as pilot:
        pilot.app.push_screen(Field("Address", "Where?", answers.append, LineInput(placeholder="suggested")))
        await sees(pilot, "suggested")
        await press(pilot, *typed, "enter")
        await until(pilot, lambda: answers)
    assert answers == [answer]


async def test_a_narrow_screen_still_says_what_a_merge_request_lacks():
    async with staged(recordings.busy(), size=(80, 24)) as pilot:
        mr = next(mr for mr in pilot.app.view.mrs.values() if mr.status == "open")
        pilot.app.fake.push(replace(mr, reviewed=False, verified=False, evidence=None))
        await sees(pilot, "! not")
        assert "! not verified  ! not reviewed" in shown(pilot.app)


async def test_the_theme_picker_previews_and_escape_undoes_it():
    async with staged(recordings.empty(), "/theme") as pilot:
        await press(pilot, *"lig")
        assert pilot.app.theme == "light"
        await press(pilot, "escape")
        assert pilot.app.theme == "dark"
        await enter(pilot, "/theme Light")
        assert await sent(pilot, cmd.Prompt) == cmd.Prompt("/theme light")
        await enter(pilot, "/theme nope")
        await sees(pilot, "There is no theme called nope")
        assert pilot.app.theme == "light"


async def test_a_theme_that_was_edited_is_shown_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path))
    (tmp_path / "legion-themes").mkdir()
    async with staged(recordings.empty()) as pilot:
        for colour in ("#101010", "#202020"):
            (tmp_path / "legion-themes/mine.json").write_text(json.dumps({"background": colour}))
            await enter(pilot, "/theme mine")
            assert pilot.app.screen.styles.background.hex == colour


async def test_any_model_may_be_typed_and_saved():
    async with staged(recordings.empty(), "/model") as pilot:
        await sees(pilot, "openai/gpt-5")
        await press(pilot, *"groq/new", "ctrl+s")
        assert await sent(pilot, cmd.SetModel) == cmd.SetModel("groq/new", save=True)


async def test_the_palette_runs_a_command_or_begins_one_that_needs_more():
    async with staged(recordings.empty(), "ctrl+p") as pilot:
        await enter(pilot, "thinking")
        await sees(pilot, "for hard problems")
        await enter(pilot, "low")
        assert await sent(pilot, cmd.SetModel) == cmd.SetModel(thinking="low")
        await press(pilot, "ctrl+p")
        await enter(pilot, "plan")
        await until(pilot, lambda: pilot.app.home.prompt.draft.text == "/plan ")


async def test_setup_refuses_a_bad_address_where_it_can_be_corrected(tmp_path, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path))
    async with staged(unconfigured()) as pilot:
        await sees(pilot, "Set up a model")
        await enter(pilot, "local server")
        await press(pilot, "ctrl+u", *"ftp://x", "enter")
        await sees(pilot, "is not a server's address")
        with socket.socket() as silent:  # bound, so that no other program has the port, but not listening
            silent.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{silent.getsockname()[1]}"
            await press(pilot, "ctrl+u", *address, "enter")
            await sees(pilot, f"http://{address}/v1 lists no models")


async def test_setup_saves_a_key_without_showing_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path))
    async with staged(unconfigured()) as pilot:
        await sees(pilot, "Set up a model")
        await enter(pilot, "openai")
        await press(pilot, "enter")
        await sees(pilot, "A key is one word")
        await paste(pilot, "sk-secret\n")
        assert "sk-secret" not in shown(pilot.app)
        await press(pilot, "enter", "ctrl+u", *"some-model", "enter")
        assert await sent(pilot, cmd.SetModel) == cmd.SetModel("openai/some-model")
        assert pilot.app.fake.sent[-2] == cmd.Reload()
    assert json.loads((tmp_path / "auth.json").read_text())["openai"]["key"] == "sk-secret"
    assert json.loads((tmp_path / "settings.json").read_text())["defaultModel"] == "some-model"


@pytest.mark.parametrize(
    ("record", "keys", "pauses", "farewell"),
    [
        (recordings.empty, ["ctrl+q"], False, ""),
        (recordings.failed, ["ctrl+d"], False, "1 MR to review"),
        (recordings.busy, ["ctrl+q", "y"], True, "Paused"),
        (recordings.busy, ["ctrl+q", "d"], False, "Detached"),
        (recordings.busy, ["ctrl+q", "n", *"/detach", "enter"], False, "Detached"),
    ],
)
async def test_leaving(record, keys, pauses, farewell):
    async with staged(record()) as pilot:
        await press(pilot, *keys)
        await until(pilot, lambda: pilot.app.return_value == 0)
    assert bool(pilot.app.fake.sent_of(cmd.Pause)) == pauses
    assert pilot.app.lifecycle.farewell.partition(".")[0].partition(":")[0] == farewell


async def test_a_dead_engine_is_resumed_and_the_draft_kept(monkeypatch):
    opened = []

    def opening(options):
        opened.append(options.session)
        return Opener(FakeConnection(recordings.failed()))

    monkeypatch.setattr("legion_core.engine.opening.Opening", opening)
    async with staged(recordings.busy()) as pilot:
        await press(pilot, *"half")
        pilot.app.fake.close()
        await sees(pilot, "The engine died")
        assert pilot.app.home.prompt.busy_since is None
        await press(pilot, "enter")
        await sees(pilot, "The export squad failed", "❯ half")
        assert opened == ["7f3a9c21"]


async def test_a_session_that_will_not_open(monkeypatch):
    class Refusing(Opener):
        async def connect(self):
            raise BadSetup("It is not a session.")

    monkeypatch.setattr("legion_core.engine.opening.Opening", Refusing)
    async with staged(recordings.busy()) as pilot:
        await enter(pilot, "/resume nope")
        await sees(pilot, "✗ It is not a session.", "5 live")
    app = app_for(recordings.empty())
    app.connection.opener = Refusing(None)
    await app.run_async(headless=True)
    assert isinstance(app.failure, BadSetup)


async def test_shift_tab_asks_for_the_next_mode_and_typing_revises_a_plan():
    async with staged(recordings.empty()) as pilot:
        app = pilot.app
        app.fake.push(replace(app.view.session, mode="ask"))
        await sees(pilot, "ask mode")
        await press(pilot, "shift+tab")
        await until(pilot, lambda: app.fake.sent_of(cmd.SetMode))
        assert app.fake.sent_of(cmd.SetMode) == [cmd.SetMode("plan")]
        app.fake.push(PLAN)
        await sees(pilot, "Carry out this plan?")
        await press(pilot, *"add")
        await until(pilot, lambda: app.fake.sent_of(cmd.Answer))
        assert app.fake.sent_of(cmd.Answer) == [cmd.Answer(PLAN.key, "revise")]
        assert app.home.prompt.draft.text == "add"
