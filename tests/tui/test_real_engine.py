"""The app on a real engine, over its socket."""

import re
import socket
from contextlib import asynccontextmanager

from legion_core.engine.client import Client
from legion_core.protocol.options import Options
from legion_tui.app import LegionApp
from legion_tui.state.recall import said_before
from legion_tui.state.status import root_is_busy
from snapshots.stage import Opener, perform, sees, shown, until
from tests.support.model import call, launch, never, say, verdict
from tests.tui.keys import click, enter, paste, press


@asynccontextmanager
async def opened(project, script, again=False, **options):
    """With the root told to play its part."""
    options["interactive"] = True
    async with project.engine(again=again, **options) as engine:
        ours, theirs = socket.socketpair()
        await engine.server.adopt(theirs)
        app = LegionApp(Options(cwd=str(project.repo), **options), Opener(await Client.over(ours)), None)
        async with app.run_test(size=(120, 30)) as pilot:
            await perform(pilot)
            await paste(pilot, project.model.part("root", script))
            await press(pilot, "enter")
            yield pilot


async def test_esc_esc_rewinds_a_turn_and_asks_about_the_users_own_edit(project, monkeypatch):
    monkeypatch.setattr("legion_tui.dialogs.dialog.REACTION", 0)
    async with opened(project, [call("bash", command="echo two > notes.txt; echo a > a"), say("Changed.")]) as pilot:
        await sees(pilot, "Changed.")
        await enter(pilot, "/budget 5")
        await sees(pilot, "$5")
        project.write("notes.txt", "mine\n")
        await press(pilot, "escape", "escape")
        await sees(pilot, "2 files", "+ two")
        await press(pilot, "enter")
        await click(pilot, "Files and conversation")
        await click(pilot, "Leave those files")
        await sees(pilot, "Rewound the files and conversation", "Left as you edited them: notes.txt")
        await until(pilot, lambda: "Changed." not in shown(pilot.app))
        assert "/budget 5" not in shown(pilot.app)
        assert "Rewound" in shown(pilot.app)
        assert pilot.app.home.prompt.draft.text == "<<root>>"
    assert project.git("status", "--porcelain") == "M notes.txt"


async def test_commands_and_what_is_being_typed_in_a_review_are_there_for_the_next_app(project, model):
    author = launch("worker", model.part("author", [call("write", path="a", content="one\n"), verdict()]))
    async with opened(project, [author, say("Ready.")]) as pilot:
        await sees(pilot, "Ready.")
        await until(pilot, lambda: not root_is_busy(pilot.app.view))
        await enter(pilot, "/budget 7")
        await sees(pilot, "$7")
        await perform(pilot, "/mr")
        await sees(pilot, "+ one")
        await press(pilot, "r", "N", "o", "escape", "J", "c", "W", "h")
        await until(pilot, lambda: "Wh" in [one.typing for one in pilot.app.screen_stack[-2].review.comments])
    async with opened(project, [say("Again.")], again=True) as pilot:
        await sees(pilot, "Again.", "! 1 comment not sent")
        assert re.findall(r"Ready\.|/budget 7|Again\.", shown(pilot.app)) == ["Ready.", "/budget 7", "Again."]
        assert "/budget 7" in said_before(str(project.repo))
        await pilot.press("up", "up")
        assert pilot.app.home.prompt.draft.text == "/budget 7"
        pilot.app.home.prompt.clear()
        await perform(pilot, "/mr")
        await sees(pilot, "1 unfinished comment", "an unsent note")
        await pilot.press("}", "c", "y", "enter")
        await sees(pilot, "1 comment to send")
        await press(pilot, "r", "w", "enter")
        await until(pilot, lambda: len(model.of("author")) > 2)
    assert "]\nNow\n\nComment 1, on a:1:\n  | +one\n  Why" in model.of("author")[2].everything


async def test_the_hub_by_mouse_and_a_teammate_released_and_shut_down(project, model):
    ada = launch("helper", model.part("ada", [say("A wall stands.") + verdict()]), name="ada")
    bob = launch("helper", model.part("bob", [never()]), wait=False, name="bob")
    async with opened(project, [ada, bob, say("Both are hired.")]) as pilot:
        app = pilot.app
        await sees(pilot, "Both are hired.")
        await perform(pilot, "alt+g")
        await click(pilot, "Tasks")
        await sees(pilot, "No tasks yet")
        await press(pilot, "n")
        await enter(pilot, "Paint")
        await sees(pilot, "Created T-001")
        await click(pilot, "Inbox")
        await sees(pilot, "No messages")
        await click(pilot, "Agents")
        await click(pilot, "─ ada")
        await sees(pilot, "A wall stands.", "r release")
        await press(pilot, "r", "y")
        await sees(pilot, "○ released", "starts with a fresh context")
        await click(pilot, "─ bob")
        await until(pilot, lambda: app.screen.agent().name == "bob")
        await press(pilot, "r")
        assert "Stop it, or wait" in shown(app)
        await press(pilot, "X", "y")
        await sees(pilot, "■ shut down", "its name is free", "0 live")
        await press(pilot, "X")
        assert "is shut down already" in shown(app)
    assert {key: node.teammate for key, node in project.nodes().items()} == {
        "root": None,
        "root.ada": "released",
        "root.bob": "gone",
    }


async def test_leaving_a_session_that_is_not_kept_asks_first(project, model):
    busy = launch("helper", model.part("busy", [never()]), wait=False)
    async with opened(project, [busy, say("It has begun.")], keep=False) as pilot:
        app = pilot.app
        await sees(pilot, "It has begun.", "1 live")
        for leave in ("/detach", "/new"):
            await perform(pilot, leave)
            assert "not kept" in shown(app)
            await press(pilot, "escape")
        await press(pilot, "ctrl+q")
        await sees(pilot, "That stops 1 agent")
        assert "Detach" not in shown(app)
        await press(pilot, "n")
        assert not app.lifecycle.leaving
        await press(pilot, "ctrl+q", "y")
        await until(pilot, lambda: app.return_code is not None)
    assert (app.return_code, app.lifecycle.farewell) == (0, "")


async def test_the_history_keeps_a_failure_once_its_agent_is_continued(project, model):
    ada = launch("helper", model.part("ada", [verdict(False, "no bricks"), never()]), name="ada")
    async with opened(project, [ada, say("It failed.")]) as pilot:
        await sees(pilot, "It failed.")
        await perform(pilot, "/legion ada", "s")
        await enter(pilot, "Again")
        await sees(pilot, "back at work")
        await perform(pilot, "f2")
        await sees(pilot, "continued", "─✗ ada")
