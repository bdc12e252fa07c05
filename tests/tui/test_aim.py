"""A key acts on the agent that the user sees, while the tree changes."""

import pytest
from msgspec.structs import replace
from textual import events

from legion_core.protocol import commands as cmd
from legion_core.protocol import events as ev
from snapshots.conftest import pinned  # noqa: F401
from snapshots.recordings import busy
from snapshots.stage import place_of, settled, shown, staged
from tests.tui.keys import click, enter, press, sent


def namesake_of(node):
    return replace(node, status="retired", teammate="gone"), replace(node, key=99)


async def test_what_is_meant_for_an_agent_never_reaches_its_namesake():
    async with staged(busy(), "/legion api", "s") as pilot:
        app = pilot.app
        old = app.screen.agent()
        app.fake.push(*namesake_of(old))
        await enter(pilot, "Go")
        await press(pilot, "d")
        assert await sent(pilot, cmd.Steer) == cmd.Steer(old.key, "Go")
        assert await sent(pilot, cmd.Diff) == cmd.Diff(old.key)


async def test_the_cursor_stays_on_an_agent_that_ends():
    async with staged(busy(), "f2") as pilot:
        pilot.app.fake.push(replace(pilot.app.screen.agent(), status="settled"))
        await settled(pilot)
        await press(pilot, "x")
        assert "export has already ended" in shown(pilot.app)


@pytest.mark.parametrize("wheel", [False, True])
async def test_moving_the_cursor_with_the_mouse_withdraws_the_question(wheel):
    async with staged(busy(), "f2", "x") as pilot:
        app = pilot.app
        if wheel:
            app.post_message(events.MouseScrollDown(None, *place_of(app, "Galaxy"), 0, 0, 0, False, False, False))
            await settled(pilot)
        else:
            await click(pilot, " csv ")
        assert app.screen.agent().name != "export"
        await press(pilot, "y")
        assert not app.fake.sent_of(cmd.Stop)


async def test_a_row_of_the_history_selects_an_agent_that_the_galaxy_has_yet_to_show():
    async with staged(busy(), "f2") as pilot:
        app, page = pilot.app, pilot.app.screen
        app.view.apply(replace(page.agent(), key=99, id="root.late"))
        app.view.apply(ev.Logged(app.now(), 99, "launch", "BRAND-NEW"))
        page.history.rework()
        await click(pilot, "BRAND-NEW")
        assert page.agent().name == "late"
