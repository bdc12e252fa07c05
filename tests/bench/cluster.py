"""How a plan scales with a cluster's CPUs, and what a remote agent costs the engine.

Run it with `python -m tests.bench.cluster [scaling] [cost]`, as root or under `unshare -r`.
"""

import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.cluster import rig
from tests.support.model import ScriptedModel, call, say, verdict
from tests.support.project import Project

TASKS, HOLD_SECONDS = 8, 15
AGENTS, CALLS = 12, 20


@contextmanager
def world(**cpus):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        cluster = stack.enter_context(rig.cluster(folder, **cpus))
        model = ScriptedModel()
        stack.callback(model.close)
        project = Project(folder, model)
        stack.callback(project.close)
        rig.enrol(project, maxChildrenPerNode=AGENTS)
        yield cluster, model, project


def plan_seconds(**cpus):
    with world(**cpus) as (_, model, project):
        model.part("task", [lambda turn: call("bash", command=f"sleep {HOLD_SECONDS}; touch {turn.arg}"), verdict()])
        tasks = [{"id": f"t{n}", "spec": f"<<task file{n}>>", "estimated_minutes": 30} for n in range(TASKS)]
        plan, began = project.write(project.tmp / "plan.json", tasks), time.perf_counter()
        process = project.start("plan", str(plan), "-y", "--merge", "--no-review", f"--max-workers={TASKS}")
        said = process.communicate()
        assert process.returncode == 0, said
        assert len(list(project.repo.glob("file*"))) == TASKS, said
        return time.perf_counter() - began


def scaling():
    one, four = plan_seconds(north=1), plan_seconds(north=2, south=2)
    print(f"{TASKS} tasks of {HOLD_SECONDS} s: {one:.1f} s on one CPU, {four:.1f} s on four: {one / four:.2f}x")


def usage(engine):
    """CPU seconds of the engine, its git commands and its relay; then megabytes of the engine and the relay."""
    relay = next(child for child in engine.children() if "legion_core.cluster.relay" in child.cmdline())
    own, memory = engine.cpu_times(), [process.memory_info().rss / 1e6 for process in (engine, relay)]
    return [own.user + own.system, own.children_user + own.children_system, sum(relay.cpu_times()[:2]), *memory]


def cost():
    """One agent warms everything up. Then all the agents go through each stage together, measured in between."""
    with world(north=AGENTS) as (cluster, model, project):
        marks, arrived = [], dict.fromkeys((0, CALLS, 2 * CALLS), 0)
        gates = {step: threading.Event() for step in arrived}

        def work(turn):
            if turn.step < CALLS:
                answer = call("read", path="notes.txt")
            else:
                answer = call("write", path="new.txt", content=str(turn.step)) if turn.step < 2 * CALLS else verdict()
            if turn.step not in arrived:
                return answer
            arrived[turn.step] += 1
            if arrived[turn.step] == AGENTS:
                marks.append(usage(engine))
                there = [*cluster.running("ray::Slot"), *cluster.running("legion_core.cluster.host")]
                marks[-1].append(sum(process.memory_full_info().pss for process in there) / 1e6)
                gates[turn.step].set()
            return answer.once(gates[turn.step])

        def launch_all(turn):
            marks.append([*usage(engine), 0])
            return call("subagent", tasks=[{"agent": "remote", "task": model.part("work", work)}] * AGENTS, **wait)

        wait, first = {"async": False}, model.part("first", [call("write", path="a", content="a"), verdict()])
        root = model.part("root", [call("subagent", agent="remote", task=first, **wait), launch_all, say("over")])
        process = project.start("-p", root)
        engine = psutil.Process(process.pid)
        project.finish(process)
    idle, seated, read, written = marks
    for label, before, after, count in (
        ("to start an agent", idle, seated, AGENTS),
        ("for a call that changes nothing", seated, read, AGENTS * CALLS),
        ("for a call that changes a file", read, written, AGENTS * CALLS),
    ):
        own, git, relay = ((after[n] - before[n]) / count * 1000 for n in range(3))
        print(f"CPU {label}: engine {own:.1f} ms, git {git:.1f} ms, relay {relay:.1f} ms")
    own, relay, host = ((written[n] - idle[n]) / AGENTS for n in (3, 4, 5))
    print(f"Memory for each agent: engine {own:.2f} MB, relay {relay:.2f} MB, on its host {host:.0f} MB")
    print(f"The relay itself: {idle[4]:.0f} MB")


if __name__ == "__main__":
    if why := rig.why_not():
        sys.exit(why)
    for name in sys.argv[1:] or ("scaling", "cost"):
        {"scaling": scaling, "cost": cost}[name]()
