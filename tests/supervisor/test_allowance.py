"""A role's time limit, and the waits that count towards neither it nor a command's."""

import asyncio
import threading

import psutil

from legion_core.protocol.commands import Answer, Prompt
from legion_core.protocol.events import Activity
from legion_core.protocol.records import Question
from tests.support.events import Ear
from tests.support.model import call, launch, never, say, verdict
from tests.support.project import eventually, still
from tests.support.sandboxes import need_bubblewrap

SECONDS = 1  # a command's timeout, which a test outwaits


async def test_the_clock_stops_while_legion_checks_the_work(project, model):
    project.role("timed", "timeout: 600")
    model.part("kid", [say("THE REPORT ") + verdict()])
    checking, checked = project.repo / "checking", project.repo / "checked"
    wait = f"touch {checking}; until [ -e {checked} ]; do sleep 0.01; done"
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [launch("timed", "<<kid>>", verify=[wait]), say("ok")])))
        await asyncio.to_thread(eventually, checking.exists)
        assert engine.supervisor.runs[1].context.allowance._timer is None
        checked.touch()
        await engine.until_quiet()
    assert len(model.of("kid")) == 1
    assert "THE REPORT" in model.of("root")[-1].last


async def test_a_continued_child_is_not_told_that_its_old_time_is_up(project, model):
    project.role("timed", "timeout: 600")
    model.part("kid", [call("bash", command="sleep 600"), verdict()])
    again = call("subagent", action="continue", name="bob", message="NEW WORK") + call("subagent", action="wait")
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", [launch("timed", "<<kid>>", name="bob"), again, say("ok")])))
        await ear.next(Activity, lambda activity: "sleep" in activity.text)
        allowance = engine.supervisor.runs[1].context.allowance
        allowance._time_is_up()  # the warning, which it does not get to read
        allowance._time_is_up()
        await engine.until_quiet()
    assert "past its timeout" in model.of("root")[1].last
    assert "NEW WORK" in model.of("kid")[-1].last
    assert "time is up" not in model.of("kid")[-1].everything


async def test_a_held_clock_keeps_the_time_that_was_left(project, model):
    project.role("timed", "timeout: 600")
    model.part("kid", [never()])
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [launch("timed", "<<kid>>"), say("ok")])))
        await asyncio.to_thread(model.wait_for, "kid")
        allowance = engine.supervisor.runs[1].context.allowance
        due = allowance._timer.when()
        allowance.hold(True)
        await asyncio.sleep(0.1)
        allowance.hold(True)
        allowance.hold(False)
        assert allowance._timer.when() - due > 0.09
        assert allowance._timer.when() - due < 5


async def test_no_clock_runs_while_the_user_is_asked_about_a_host(project, model):
    await need_bubblewrap()
    project.role("timed", "timeout: 600\nworktree: true")
    ask = "exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf 'CONNECT far.invalid:443 HTTP/1.1\\r\\n\\r\\n' >&3"
    model.part("kid", [call("bash", command=f"{ask}; head -1 <&3", timeout=SECONDS), verdict()])
    async with project.engine(interactive=True) as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", [launch("timed", "<<kid>>"), say("ok")])))
        question = await ear.next(Question)
        context = engine.supervisor.runs[1].context
        await asyncio.sleep(SECONDS + 0.1)
        assert context.doing == "waiting for your answer about a host"
        assert context.allowance._timer is None
        await engine.handle(Answer(question.key, "no"))
        await engine.until_quiet()
    assert "403" in model.of("kid")[-1].last
    assert "timed out" not in model.of("kid")[-1].last


async def test_no_clock_runs_while_a_command_is_suspended_for_memory(project, model):
    shared = project.write(project.folder / "shared/file", "").parent
    project.configure(sandboxWritable=[str(shared)], minFreeMemMb=1)
    project.role("timed", "timeout: 600\nworktree: true")
    wait = f"until [ -e {shared}/go ]; do sleep 0.01; done; echo finished"
    second_may_start, last_word = threading.Event(), threading.Event()
    model.part("old", [call("bash", command=f"touch {shared}/old; {wait}"), verdict()])
    young = call("bash", command=f"touch {shared}/young; {wait}", timeout=SECONDS)
    model.part("young", [young.once(second_may_start), verdict().once(last_word)])
    tasks = [{"agent": "timed", "name": name, "task": f"<<{name}>>"} for name in ("old", "young")]
    async with project.engine() as engine:
        ear, supervisor = Ear(engine), engine.supervisor
        supervisor.workspaces.machine.memory._available = lambda: 0 if (shared / "young").exists() else 1000
        await engine.handle(Prompt(model.part("root", [call("subagent", tasks=tasks), say("ok")])))
        await asyncio.to_thread(eventually, (shared / "old").exists)
        second_may_start.set()
        await ear.next(Activity, lambda activity: activity.text == "waiting for free memory")
        allowance = supervisor.runs[supervisor.tree.find("root.young").key].context.allowance
        await asyncio.sleep(SECONDS + 0.1)
        assert allowance._timer is None
        assert psutil.STATUS_STOPPED in still(psutil.Process.status, project.processes()).values()
        (shared / "go").touch()
        assert (await asyncio.to_thread(model.wait_for, "young", 1)).last.strip() == "finished"
        assert allowance._timer is not None
        last_word.set()
        await engine.until_quiet()
