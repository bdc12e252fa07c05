"""Tasks, and scripted workers and reviewers for them."""

import asyncio
from contextlib import asynccontextmanager

from legion_core.protocol.board import StartPlan
from tests.support.model import call, verdict


def task(key, *deps, part="job", **more):
    return {"id": key, "title": f"Make {key}", "spec": f"<<{part} {key}>>", "deps": list(deps)} | more


def is_worker(turn):
    return "write" in turn.tools


def job(turn):
    """The worker writes a file named after its task; the reviewer approves."""
    return call("write", path=turn.arg, content=turn.arg) if is_worker(turn) and not turn.step else verdict()


def workers(model, part="job", arg=None):
    return [turn for turn in model.of(part, arg) if is_worker(turn)]


def reviews(model, part="job", arg=None):
    return [turn for turn in model.of(part, arg) if not is_worker(turn)]


def reached(model, part, step=0, times=1):
    return asyncio.to_thread(model.wait_for, part, step, times)


def plan_file(project, *tasks):
    project.model.parts.setdefault("job", job)
    return str(project.write(project.folder / "plan.json", list(tasks)))


def statuses(project):
    return {key: task.status for key, task in project.view().tasks.items()}


@asynccontextmanager
async def planning(project, *tasks, options=None, **flags):
    async with project.engine(**options or {}) as engine:
        await engine.handle(StartPlan(plan_file(project, *tasks), **{"yes": True} | flags))
        yield engine


async def run_plan(project, *tasks, **flags):
    """Returns the board."""
    async with planning(project, *tasks, **flags) as engine:
        await engine.until_quiet()
    return project.view().tasks


async def go_on(project, **flags):
    async with project.engine(again=True) as engine:
        await engine.handle(StartPlan(**flags))
        await engine.until_quiet()
    return project.view().tasks


def plan_mr(project):
    return next((mr for mr in project.view().mrs.values() if mr.into == 0), None)
