"""What the Hub and the input need from a real engine."""

import json

import pytest

from legion_core.protocol.commands import Prompt
from legion_core.protocol.errors import BadSetup
from snapshots import recordings
from snapshots.stage import staged, until
from tests.support.model import say
from tests.tui.keys import press


async def test_teams_backend_is_saved_and_says_when_a_project_overrides_it(project):
    file = project.write(project.user / "teams.json", {"mine": 1})
    async with project.engine(approve=True) as engine:
        assert "is auto" in await engine.handle(Prompt("/teams-backend"))
        assert "is headless" in await engine.handle(Prompt("/teams-backend Headless"))
        assert json.loads(file.read_text()) == {"mine": 1, "backend": "headless"}
        project.write(".pi/teams.json", {"backend": "headless"})
        assert "overrides it" in await engine.handle(Prompt("/teams-backend auto"))
        with pytest.raises(BadSetup, match="auto, or"):
            await engine.handle(Prompt("/teams-backend screen"))


async def test_the_up_key_reaches_earlier_sessions(project):
    await project.play([say("Hello")])
    async with staged(recordings.empty()) as pilot:
        pilot.app.options.cwd = str(project.repo)
        await press(pilot, "up")
        await until(pilot, lambda: pilot.app.home.prompt.draft.text)
        assert pilot.app.home.prompt.draft.text == "<<root>>"
