"""The home screen, driven by keys, against a recorded engine."""

import asyncio

import pytest
from msgspec.structs import replace

from legion_core.protocol import commands as cmd
from legion_core.protocol import events as ev
from legion_core.protocol import messages as m
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT
from legion_core.supervisor import results
from legion_core.supervisor.supervisor import Outcome
from snapshots import recordings
from snapshots.conftest import pinned  # noqa: F401
from snapshots.stage import app_for, drawn, place_of, sees, shown, staged, until
from tests.tui.keys import enter, paste, press, sent


async def test_a_line_sent_before_the_engine_is_up_waits_for_it():
    app, up = app_for(recordings.empty()), asyncio.Event()

    async def connect():
        await up.wait()
        return app.fake

    app.connection.opener.connect = connect
    async with app.run_test() as pilot:
        await enter(pilot, "first")
        await enter(pilot, "second")
        await sees(pilot, "❯ first", "❯ second")
        assert not app.fake.sent
        up.set()
        await until(pilot, lambda: len(app.fake.sent_of(cmd.Prompt)) == 2)
        assert app.fake.sent[:4] == [cmd.Attach(), cmd.Watch([ROOT]), cmd.Prompt("first"), cmd.Prompt("second")]


async def test_a_message_shows_once_and_a_refused_one_returns_to_the_input():
    async with staged(recordings.empty()) as pilot:
        app = pilot.app
        await enter(pilot, "hello")
        app.fake.push(ev.MessageEnd(ROOT, m.UserMessage([m.Text("hello")])))
        await until(pilot, lambda: app.view.conversations[ROOT].messages)
        await drawn(pilot)
        assert shown(app).count("hello") == 1
        app.fake.answers[cmd.Prompt] = Refusal("NO", "No model is set.")
        await enter(pilot, "again")
        await sees(pilot, "✗ No model is set.", "│ ❯ again")


@pytest.mark.parametrize("line", ["/legion status", "/legion stop api", "!ls", "@api hurry", "/model x/y", "/budget 9"])
async def test_a_line_without_a_screen_goes_to_the_engine_and_its_answer_survives_a_new_transcript(line):
    async with staged(recordings.busy()) as pilot:
        pilot.app.fake.answers[cmd.Prompt] = "THE-ANSWER"
        await enter(pilot, line)
        assert await sent(pilot, cmd.Prompt) == cmd.Prompt(line)
        await sees(pilot, "THE-ANSWER")
        messages = [*pilot.app.view.conversations[ROOT].messages, m.UserMessage([m.Text("LATER")])]
        pilot.app.fake.push(ev.Transcript(ROOT, messages))
        await sees(pilot, "LATER")
        assert shown(pilot.app).index("THE-ANSWER") < shown(pilot.app).index("LATER")


async def test_newlines_long_pastes_and_history():
    async with staged(recordings.busy()) as pilot:
        log = "\n".join(f"line\t{n}" for n in range(500))
        await press(pilot, "a", "ctrl+j")
        await paste(pilot, log.replace("\n", "\r"))
        await sees(pilot, "[paste 1: 500 lines]")
        await press(pilot, "enter")
        assert (await sent(pilot, cmd.Prompt)).text == f"a\n{log}"
        draft = pilot.app.home.prompt.draft
        await press(pilot, "x", "up", "down")
        assert draft.text == "x"
        await press(pilot, "up", "up")
        assert draft.text.startswith("Add account export")


async def test_completion_of_commands_agents_and_files(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/export.py").touch()
    recording = recordings.busy()
    recording.session.cwd = str(tmp_path)
    async with staged(recording) as pilot:
        draft = pilot.app.home.prompt.draft
        await press(pilot, *"/lgion", "tab", *"sto", "tab", *"frm", "tab")
        assert draft.text == "/legion stop formats "
        await press(pilot, "ctrl+c", *"see @sexpy")
        await sees(pilot, "@src/export.py")
        await press(pilot, "enter")
        assert draft.text == "see @src/export.py "
        await press(pilot, *f"@../{tmp_path.name}/src/ex", "tab")
        assert draft.text == f"see @src/export.py @../{tmp_path.name}/src/export.py "
        await press(pilot, "ctrl+c")
        await enter(pilot, "/legion stop a")
        assert await sent(pilot, cmd.Prompt) == cmd.Prompt("/legion stop a")


async def test_only_a_chord_then_y_merges_and_consent_is_to_the_commit_shown():
    async with staged(recordings.busy()) as pilot:
        app = pilot.app
        await press(pilot, *"yes my y", "ctrl+g", "e", "y")
        assert not app.fake.sent_of(cmd.MergeMr)
        mr = next(iter(app.view.mrs.values()))
        await press(pilot, "ctrl+g")
        app.fake.push(replace(mr, commit="another"))
        await until(pilot, lambda: app.view.mrs[mr.key].commit == "another")
        await press(pilot, "y")
        merge = await sent(pilot, cmd.MergeMr)
        assert (merge.name, merge.commit) == (mr.key, mr.commit)


async def test_it_follows_the_end_until_scrolled_and_lays_out_only_what_shows():
    async with staged(recordings.empty()) as pilot:
        app = pilot.app
        app.fake.push(ev.Transcript(ROOT, [m.UserMessage([m.Text(f"message {n}.")]) for n in range(5000)]))
        await sees(pilot, "message 4999.")
        assert sum(bool(entry._cache[1]) for entry in app.home.transcript.feed.settled) < 30
        await press(pilot, "pageup")
        before = shown(app)
        app.fake.push(ev.MessageEnd(ROOT, m.UserMessage([m.Text("NEWEST")])))
        await until(pilot, lambda: len(app.view.conversations[ROOT].messages) > 5000)
        await drawn(pilot)
        assert shown(app) == before
        await press(pilot, "escape")
        await sees(pilot, "NEWEST")
        assert not app.fake.sent_of(cmd.Interrupt)
        await press(pilot, "escape")
        assert await sent(pilot, cmd.Interrupt)


async def test_dragging_copies_and_clicking_unfolds_or_opens():
    async with staged(recordings.busy(), size=(120, 50)) as pilot:
        app = pilot.app
        x, y = place_of(app, "def test_export")
        await pilot.mouse_down(offset=(x, y))
        await pilot.hover(offset=(x + 10, y + 1))
        await pilot.mouse_up(offset=(x + 10, y + 1))
        assert app.clipboard == "def test_export_holds_every_order(client, account):\n    archive"
        await pilot.click(offset=place_of(app, "read src/shop/app.py"))
        await sees(pilot, "from flask import Flask")
        await pilot.click(offset=place_of(app, "▶ api"))
        await sees(pilot, "Orders now stream")


async def test_the_overlay_watches_only_while_open_and_steers_and_stops():
    async with staged(recordings.busy(), "/legion api") as pilot:
        fake, key = pilot.app.fake, pilot.app.screen.watched
        await sees(pilot, "Orders now stream", "inprocess")
        assert fake.sent_of(cmd.Watch)[-1] == cmd.Watch([ROOT, key])
        await press(pilot, "s", *"xy q", "enter", "x", "n")
        assert await sent(pilot, cmd.Steer) == cmd.Steer(6, "xy q")
        assert not fake.sent_of(cmd.Stop)
        await press(pilot, "x", "y", "escape")
        assert await sent(pilot, cmd.Stop) == cmd.Stop(6)
        await until(pilot, lambda: fake.sent_of(cmd.Watch)[-1] == cmd.Watch([ROOT]))


async def test_one_line_says_what_was_missed():
    recording = recordings.busy()
    recording.session.last_seen = recording.now - 240
    async with staged(recording, size=(120, 30)) as pilot:
        await sees(pilot, "While you were away (4m)")
        assert "3 agents finished, 1 MR opened" in shown(pilot.app)


async def test_nothing_ticks_while_nothing_is_at_work():
    async with staged(recordings.failed()) as pilot:
        assert pilot.app._timer is None
        assert pilot.app.home._spinner is None


async def test_a_letter_shows_without_what_was_put_round_it_and_an_old_one_shows_whole():
    async with staged(recordings.empty(), "ctrl+o", size=(100, 50)) as pilot:
        root = pilot.app.view.nodes[ROOT]
        done = Outcome(True, "It passes", 'Done.\n```json\n{"ok": true, "reason": "It passes"}\n```')
        letters = [
            ("result", *results.notice(replace(root, status="settled"), done, True)),
            ("result", *results.notice(replace(root, status="retired"), Outcome(False, "By the user", ""), True)),
            ("mail", m.Envelope("[Mail from root.a, question] ", "question"), "[Legion] Which?"),
            ("peer", m.Envelope("[Peer]\n", "untrusted message", words="Hello"), "> Hello\n[Beware]"),
            ("result", None, '[root.old settled: ok]\nOld words {"ok": true}'),
        ]
        for kind, envelope, text in letters:
            content = [m.Text(envelope.heading + text if envelope else text)]
            pilot.app.fake.push(ev.MessageEnd(ROOT, m.CustomMessage(kind, content, True, None, envelope)))
        await sees(pilot, "Old words")
        rows = [row.strip(" ┃") for row in shown(pilot.app).splitlines() if "┃" in row]
    assert [row for row in rows if row] == [
        *("result  ✓ ok", "It passes", "Done."),
        *("result  ■ stopped", "By the user"),
        *("question", "[Legion] Which?"),
        *("untrusted message", "Hello"),
        *("result", "[root.old settled: ok]", 'Old words {"ok": true}'),
    ]
