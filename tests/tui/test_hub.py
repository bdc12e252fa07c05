"""The Team Hub, its dialogs, and what plans and personas put on the home screen."""

import json
import random
import threading
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from legion_core.protocol import board
from legion_core.protocol import commands as cmd
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Removed
from legion_core.protocol.peers import DecidePeerMessage
from legion_core.protocol.records import Question
from legion_tui.hub.graph_layout import around, network
from legion_tui.hub.screen import HubPage
from legion_tui.render import lines
from snapshots import recordings, teams
from snapshots.conftest import pinned  # noqa: F401
from snapshots.stage import perform, sees, shown, staged, until
from snapshots.test_hub import asking
from tests.tui.keys import click, enter, paste, press, sent


async def test_the_hub_reopens_on_the_last_tab_and_watches_only_what_shows():
    async with staged(recordings.busy(), "alt+g") as pilot:
        app = pilot.app
        await press(pilot, "down")
        await sees(pilot, "Orders now stream")
        await press(pilot, "tab")
        await sees(pilot, "No tasks yet")
        assert set(app.view.conversations) == {0}
        await press(pilot, "alt+g")
        assert app.screen is app.home
        await press(pilot, "alt+g")
        await sees(pilot, "No tasks yet")
        await press(pilot, "tab", "tab", "o", "alt+g")
        assert app.screen is app.home
        assert (await sent(pilot, cmd.Watch)).nodes == [0]


async def test_agents_are_steered_stopped_and_shut_down():
    async with staged(recordings.busy(), "/agents") as pilot:
        await press(pilot, "slash", *"api", "enter", "X")
        await sees(pilot, "api is no teammate")
        await press(pilot, "ctrl+o")
        assert pilot.app.screen.transcript.unfolded
        api = pilot.app.screen.agent()
        pilot.app.fake.push(replace(api, teammate="member"))
        await sees(pilot, "keeps its context")
        await press(pilot, "s", *"go", "enter", "x", "y", "X", "y")
        assert await sent(pilot, cmd.Dismiss) == cmd.Dismiss(api.key, "shutdown")
        assert await sent(pilot, cmd.Steer) == cmd.Steer(api.key, "go")
        assert await sent(pilot, cmd.Stop) == cmd.Stop(api.key)
        pilot.app.fake.push(replace(api, teammate="recovery"))
        await sees(pilot, "needs recovery")


async def test_tasks_are_followed_found_and_acted_on():
    async with staged(teams.planned(failing=True), "/tasks") as pilot:
        fake, tasks = pilot.app.fake, pilot.app.screen.board
        assert tasks.cursor == "T-004"
        await press(pilot, "r", "a", "n", "right", "x", "y")
        assert await sent(pilot, board.ActOnTask) == board.ActOnTask("T-007", "cancel")
        assert fake.sent_of(board.ActOnTask) == [board.ActOnTask("T-004", "run"), board.ActOnTask("T-007", "cancel")]
        await press(pilot, "f", "f", "x", "y")
        assert await sent(pilot, board.ActOnTask) == board.ActOnTask("T-005", "stop")
        await press(pilot, "escape", "slash", *"purge", "enter")
        assert tasks.keys == ["T-009"]
        await press(pilot, "slash", "z", "enter", *"raoxe")
        await sees(pilot, "No task matches")
        await press(pilot, "escape", "home", "o")
        assert pilot.app.screen.watched == pilot.app.view.tasks["T-001"].node


async def test_a_refused_task_stays_in_its_form_and_an_edit_sends_only_changes():
    async with staged(teams.planned(failing=True), "/tasks") as pilot:
        fake = pilot.app.fake
        fake.answers[board.NewTask] = Refusal("NOT_FOUND", "There is no task T-99.")
        await press(pilot, "n", "enter")
        await sees(pilot, "needs a title")
        await press(pilot, *"Ship", "tab")
        await paste(pilot, "one\r\ntwo")
        await press(pilot, "tab", *"T-1, T-99", "enter")
        await sees(pilot, "There is no task T-99.")
        await press(pilot, "escape")
        await sees(pilot, "esc again")
        fake.answers[board.NewTask] = "T-013"
        await press(pilot, "enter")
        await sees(pilot, "Created T-013.")
        assert fake.sent_of(board.NewTask)[-1] == board.NewTask(
            {"title": "Ship", "spec": "one\ntwo", "deps": ("T-1", "T-99")}
        )
        fake.push(board.Task(key="T-013", title="Ship", status="pending", number=13))
        await until(pilot, lambda: pilot.app.screen.board.cursor == "T-013")
        await press(pilot, "e", "up", "up", "up", *"nan", "enter")
        await sees(pilot, "Minutes takes a number")
        await press(pilot, "ctrl+u", *"7.5", "enter")
        assert await sent(pilot, board.EditTask) == board.EditTask("T-013", {"estimated_minutes": 7.5})


async def test_editing_a_tasks_commands_keeps_a_script_whole():
    script = "set -e\ncd web\n\nmake test"
    async with staged(recordings.empty(), "/tasks") as pilot:
        pilot.app.fake.push(board.Task(key="T-001", title="Ship", status="pending", verify=(script, "pytest")))
        await sees(pilot, "Ship")
        await press(pilot, "e", *["tab"] * 4, "end", *" -q", "enter")
        assert await sent(pilot, board.EditTask) == board.EditTask("T-001", {"verify": ("pytest -q", script)})


async def test_a_peers_message_is_plain_text_and_approval_is_for_the_one_shown():
    async with staged(teams.written_to()) as pilot:
        app = pilot.app
        await sees(pilot, "1 in /peer-inbox")  # not the outgoing one that is held elsewhere
        await enter(pilot, "/peer-inbox")
        await sees(pilot, "total_cents")
        await press(pilot, "a")
        app.fake.push(replace(app.view.peer_messages["m860"], key="new", sent=app.now(), text="[b]hi\x1b[2J"))
        await sees(pilot, "[b]hi␛[2J")
        await press(pilot, "y")
        assert await sent(pilot, DecidePeerMessage) == DecidePeerMessage("m860", True)
        app.fake.push(*(Removed("peer_message", key) for key in app.view.peer_messages))
        await sees(pilot, "No messages")


@pytest.mark.parametrize("record", [recordings.empty, teams.planned, teams.crowded])
async def test_any_keys_at_any_size(record):
    dice = random.Random(3)
    keys = ["up", "down", "left", "right", "pagedown", "end", "home", "v", "f", "tab", "tab", " "]
    async with staged(record(), "/tasks") as pilot:
        odd = board.Task(key="价格" * 9, title="🧱 价格\x1b[2J" * 30, status="blocked", deps=("T-001", "gone"))
        pilot.app.fake.push(odd)
        for size in ((20, 5), (60, 16), (250, 70), (77, 23)):
            await pilot.resize_terminal(*size)
            for _ in range(3):
                await press(pilot, *dice.choices(keys, k=4))
            assert isinstance(pilot.app.screen, HubPage)
            assert all(strip.cell_length == size[0] for strip in pilot.app.screen._compositor.render_strips())


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sets(st.integers(0, 20), max_size=3), min_size=1, max_size=20))
def test_no_rail_runs_through_a_task_or_along_another(needs):
    deps = {str(n): [str(dep) for dep in given if dep < n] for n, given in enumerate(needs)}
    net = network(deps)

    def stretch(key):
        column, start, end = net.places[key][0], net.feeds.get(key), net.ends.get(key)
        return (column, start.lane if start else 0), (end.column, end.lane) if end else (column, 99)

    for row in range(net.height):
        runs = sorted((stretch(key), key) for key, place in net.places.items() if place[1] == row)
        for ((_, end), key), ((start, _), following) in pairwise(runs):
            assert end < start or (end == start and key in deps[following])
    assert all(set(net.feeds[key].sources) == set(given) for key, given in deps.items() if given)
    assert "0" in (near := around(deps, "0", 5))
    assert len(near) <= 5


async def test_settings_say_where_a_value_is_from_and_keep_unknown_keys(tmp_path):
    user, project = tmp_path / ".pi/agent/teams.json", tmp_path / "shop/.pi/teams.json"
    user.parent.mkdir(parents=True)
    (tmp_path / "shop/.git").mkdir(parents=True)
    user.write_bytes(b'\xef\xbb\xbf{"mine": [1],\r\n "peers": {"extra": 2}}')
    recording = recordings.empty()
    recording.session.cwd = str(tmp_path / "shop")
    async with staged(recording, "/teams-settings") as pilot:
        await press(pilot, "enter", *"-1", "enter")
        await sees(pilot, "whole number")
        await press(pilot, "ctrl+u", "3", "enter")
        await sees(pilot, "Saved", "● 3")
        assert json.loads(user.read_text()) == {"mine": [1], "peers": {"extra": 2}, "maxConcurrent": 3}
        assert pilot.app.fake.sent_of(cmd.Reload)
        await press(pilot, "right", "up", "enter", "2")
        await sees(pilot, "until you /trust it")
        assert json.loads(project.read_text()) == {"peers": {"policy": "accept"}}
        pilot.app.options.approve = True
        await press(pilot, "enter", "2")
        await sees(pilot, "can't loosen peers")
        pilot.app.fake.answers[cmd.Reload] = Refusal("READ_ONLY", "This is a recording.")
        await press(pilot, "u")
        await sees(pilot, "This is a recording.")
        assert "accept" in project.read_text()
        del pilot.app.fake.answers[cmd.Reload]
        user.write_text("{broken")
        await press(pilot, "left", "enter", "3")
        await sees(pilot, "not valid JSON")
        assert user.read_text() == "{broken"


async def test_the_backend_setting_governs_panes(monkeypatch, tmp_path):
    (tmux := tmp_path / "tmux").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    tmux.chmod(0o755)
    monkeypatch.setenv("TMUX", "yes")
    monkeypatch.setenv("PATH", str(tmp_path))
    (file := Path.home() / ".pi/agent/teams.json").parent.mkdir(parents=True)
    file.write_text('{"backend": "headless"}')
    recording = recordings.busy()
    recording.session.cwd = str(tmp_path)
    async with staged(recording, "/legion api") as pilot:
        assert "own pane" not in shown(pilot.app)
        await press(pilot, "O")
        await sees(pilot, "Panes are turned off")
        assert not (tmp_path / "asked").exists()
        file.write_text("{}")
        await press(pilot, "O")
        await until(pilot, lambda: pilot.app.screen is pilot.app.home)
        assert (tmp_path / "asked").read_text().endswith("attach 7f3a9c21 --agent #6\n")


async def test_esc_puts_the_checkpoint_off_and_edit_opens_the_editor(monkeypatch):
    edited = []
    monkeypatch.setattr("legion_tui.alerts.edit_file", lambda app, path: not edited.append(path))
    async with staged(teams.planned()) as pilot:
        fake = pilot.app.fake
        await sees(pilot, "3/12")
        await asking(pilot)
        await sees(pilot, "Critical path", "both touch")
        question = pilot.app.view.questions[1]
        await press(pilot, "enter", "escape")
        await sees(pilot, "? Dispatch these 12 tasks?", "alt+q answer")
        await press(pilot, "alt+q")
        await sees(pilot, "Critical path")
        await press(pilot, "down", "end", "e", "enter")
        editing = Question(key=2, node=1, title="Edit the plan", choices=("done", "cancel"), file="/shop/plan.json")
        fake.push(editing, replace(question, key=3))
        await until(pilot, lambda: len(fake.sent_of(cmd.Answer)) == 2 and pilot.app.screen.is_modal)
        await press(pilot, "c", "enter")
        await until(pilot, lambda: len(fake.sent_of(cmd.Answer)) == 3)
        assert [answer.text for answer in fake.sent_of(cmd.Answer)] == ["edit", "done", "cancel"]
        assert edited == ["/shop/plan.json"]


async def test_a_round_table_follows_its_panel_and_its_clock():
    recording = teams.round_table()
    async with staged(recording, size=(110, 40)) as pilot:
        await sees(pilot, "as architect", "1 of 3", "read docs/schema.md", "forked context", "read ×3")
        slot = next(node for node in pilot.app.view.live if node.role == "product")
        recording.now += 300
        pilot.app.fake.push(replace(slot, status="settled", ended=recording.now))
        await sees(pilot, "2 of 3", "● 6m")
        await perform(pilot, "ctrl+o")
        assert "docs/privacy.md" in shown(pilot.app)


async def test_a_childs_verdict_is_a_tick_and_the_roots_json_is_left_alone():
    recording = recordings.Recording()
    child = recording.launch(1, 0, "api", "worker", "Add it")
    for node in (0, child):
        recording.reply(2, node, 'Added.\n\n{"ok": true, "reason": "tests pass"}')
    async with staged(recording.finish(3)) as pilot:
        await sees(pilot, '{"ok": true')
        await perform(pilot, "/legion api")
        await sees(pilot, "Added.", "✓ ok  tests pass")


async def test_long_results_output_and_notes_are_laid_out_off_the_loop(monkeypatch):
    threads, draw, log = set(), lines.wrap, "WORD " * 2000

    def wrap(line, width):
        if len(lines.plain(line)) > 4000:
            threads.add(threading.current_thread())
        return draw(line, width)

    monkeypatch.setattr(lines, "wrap", wrap)
    recording = recordings.Recording()
    recording.user(1, 0, log)
    recording.tell(2, 0, "result", "root.a", log)
    recording.tool(3, 0, "bash", {"command": "cat log"}, log)
    async with staged(recording.finish(4), "ctrl+o", size=(100, 400)) as pilot:
        pilot.app.home.note(log)
        await perform(pilot)
        assert shown(pilot.app).count("WORD") > 7000
    assert threads
    assert threading.main_thread() not in threads


async def test_the_persona_setup_box_names_the_personas():
    recording = recordings.Recording()
    recording.tool(1, 0, "persona_setup", {"action": "save", "agents": [{"name": "chief"}, {"name": "dba"}]}, "Saved.")
    async with staged(recording.finish(2)) as pilot:
        assert "persona_setup save chief, dba " in shown(pilot.app)


async def test_a_long_reply_is_sketched_and_then_laid_out(monkeypatch):
    monkeypatch.setattr("legion_tui.chat.entry._PATIENCE", 0)
    recording = recordings.Recording()
    recording.reply(1, 0, "| a | b |\n|---|---|\n" + "".join(f"| **row** | {n} |\n" for n in range(400)))
    async with staged(recording.finish(2)) as pilot:
        await sees(pilot, "row  399")
        assert "**" not in shown(pilot.app)


@pytest.mark.parametrize("size", [(80, 24), (150, 45)])
async def test_a_dialogs_button_is_clicked_where_it_is_drawn(size):
    async with staged(teams.planned(), asking, size=size) as pilot:
        await click(pilot, "y yes")
        assert (await sent(pilot, cmd.Answer)).text == "yes"


async def test_a_question_waits_beneath_the_screen_that_the_user_opens_first():
    async with staged(teams.planned()) as pilot:
        app = pilot.app
        await sees(pilot, "3/12")
        await asking(pilot)
        await sees(pilot, "Critical path")
        asked = app.screen
        await press(pilot, "f2")
        await until(pilot, lambda: not app.screen.is_modal)
        app.alert()
        await press(pilot, "escape")
        assert app.screen is asked
        assert not app.fake.sent_of(cmd.Answer)


async def test_typing_at_the_checkpoint_is_a_change_and_the_screen_behind_goes_on():
    async with staged(teams.planned(), size=(120, 50)) as pilot:
        app = pilot.app
        await sees(pilot, "3/12")
        await asking(pilot)
        await sees(pilot, "y/e/c/r then enter")
        app.fake.push(replace(app.view.session, title="Big export", is_named=True))
        await sees(pilot, "Big export")
        await press(pilot, *"remove T-003", "enter")
        assert await sent(pilot, cmd.Answer) == cmd.Answer(1, "remove T-003")
        assert not app.home.prompt.draft.text
