"""A role's time limit."""

import asyncio

from legion_core.protocol.commands import Prompt
from legion_core.protocol.events import Activity
from tests.support.events import Ear
from tests.support.model import call, launch, say, verdict
from tests.support.project import eventually


async def test_the_clock_stops_while_legion_checks_the_work(project, model):
    project.role("timed", "timeout: 600")
    model.part("kid", [say("THE REPORT ") + verdict()])
    checking, checked = project.tmp / "checking", project.tmp / "checked"
    wait = f"touch {checking}; until [ -e {checked} ]; do sleep 0.01; done"
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [launch("timed", "<<kid>>", verify=[wait]), say("ok")])))
        await asyncio.to_thread(eventually, checking.exists)
        assert engine.supervisor.runs[1].link.allowance._timer is None
        checked.touch()
        await engine.until_quiet()
    assert len(model.of("kid")) == 1 and "THE REPORT" in model.of("root")[-1].last


async def test_a_continued_child_is_not_told_that_its_old_time_is_up(project, model):
    project.role("timed", "timeout: 600")
    model.part("kid", [call("bash", command="sleep 600"), verdict()])
    again = call("subagent", action="continue", name="bob", message="NEW WORK") + call("subagent", action="wait")
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", [launch("timed", "<<kid>>", name="bob"), again, say("ok")])))
        await ear.next(Activity, lambda activity: "sleep" in activity.text)
        allowance = engine.supervisor.runs[1].link.allowance
        allowance._time_is_up()  # the warning, which it does not get to read
        allowance._time_is_up()
        await engine.until_quiet()
    assert "past its timeout" in model.of("root")[1].last
    assert "NEW WORK" in model.of("kid")[-1].last and "time is up" not in model.of("kid")[-1].everything
