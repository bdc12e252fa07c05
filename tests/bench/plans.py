"""How close a plan comes to its critical path, and how long a large one takes to check and draw.

Run it with `python -m tests.bench.plans [SECONDS_A_TASK]`.
"""

import asyncio
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from legion_core.board.entry import check_plan
from legion_core.board.preview import checkpoint
from legion_core.board.reading import read_plan
from legion_core.board.settings import PlanSettings
from tests.board.crew import job, plan_file, task
from tests.support.model import ScriptedModel
from tests.support.project import Project


def layered(width, depth):
    """Each task waits for two of the layer before."""
    rows = [[f"T-{row * width + place + 1:03}" for place in range(width)] for row in range(depth)]
    pick = random.Random(1)
    return [
        task(key, *(pick.sample(rows[row - 1], 2) if row else ()), files_touched=[f"{pick.randrange(50)}.py"])
        for row, keys in enumerate(rows)
        for key in keys
    ]


def check_and_draw():
    source, began = json.dumps(layered(25, 40)), time.perf_counter()
    entries = read_plan(source).entries
    checkpoint(entries, PlanSettings(), (), check_plan(entries))
    print(f"1,000 tasks read, checked and drawn in {time.perf_counter() - began:.2f} s")


def dispatch(seconds, width, depth):
    async def timed(turn):
        if (answer := job(turn)).calls:
            await asyncio.sleep(seconds)
        return answer

    with tempfile.TemporaryDirectory() as folder:
        model = ScriptedModel()
        model.part("job", timed)
        project = Project(Path(folder).resolve(), model)
        path, began = plan_file(project, *layered(width, depth)), time.perf_counter()
        process = project.start("plan", path, "--yes", "--max-workers", "50")
        _, progress = process.communicate()
        took = time.perf_counter() - began
        model.close()
    assert process.returncode == 0, progress
    print(
        f"{depth} layers of {width} tasks, {seconds:g} s each: {took:.1f} s, {took / (depth * seconds):.2f} times the"
        f" critical path (load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)"
    )


if __name__ == "__main__":
    check_and_draw()
    for shape in ((10, 5), (5, 10)):
        dispatch(float(sys.argv[1]) if sys.argv[1:] else 5, *shape)
