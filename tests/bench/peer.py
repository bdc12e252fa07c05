"""Legion beside Pi with pi-subagents, on the same scripted work. Linux only.

    npm install --prefix DIR --ignore-scripts --legacy-peer-deps \\
        @earendil-works/pi-coding-agent@1.11.0 pi-subagents@0.88.1
    python -m tests.bench.peer DIR [start echo prompt agents processes thousand]

The two take turns, after a warm-up each, and each figure is the median of five. It measures the `legion` on PATH.
"""

import ctypes
import json
import os
import pty
import resource
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import termios
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tests.support.model import ScriptedModel, call, say, verdict
from tests.support.project import Project, eventually

ROUNDS = 5
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Legion:
    def __init__(self, project):
        self.project, self.program = project, shutil.which("legion")
        project.configure(maxActiveNodes=1000, maxChildrenPerNode=1000)
        project.role("forked", "spawnMode: rpc")

    def start(self, *words, **popen):
        popen = {"stdin": subprocess.DEVNULL, **QUIET} | popen
        return subprocess.Popen([self.program, *words], cwd=self.project.repo, env=self.project.env, **popen)

    def delegation(self, tasks, role="general-purpose"):
        return call("subagent", tasks=[{"agent": role, "task": task} for task in tasks], **{"async": False})

    def as_children(self, tasks, **role):
        return [self.start("-p", self.project.model.part("root", [self.delegation(tasks, **role), say("Done")])).wait]

    def as_processes(self, tasks):
        return self.as_children(tasks, role="forked")


class Pi(Legion):
    modules = Path()

    def __init__(self, project):
        self.project, self.program = project, self.modules / ".bin/pi"
        project.configure(top={"packages": [str(self.modules / "pi-subagents")], "enableInstallTelemetry": False})
        project.env |= {"NODE_COMPILE_CACHE": str(self.modules / ".cache"), "PI_SUBAGENTS_TEMP_ROOT": str(project.tmp)}

    def delegation(self, tasks):
        """Its in-process mode, which is its fastest."""
        jobs = [{"key": f"job{n}", "agent": "delegate", "task": task, "async": False} for n, task in enumerate(tasks)]
        self.project.write(
            "jobs.js", f"const done = await runs.all({json.dumps(jobs)}); return done.map(d => d.output);"
        )
        return call("subagent", workflow="./jobs.js", options={"globalConcurrencyLimit": len(jobs)}, **{"async": False})

    def as_processes(self, tasks):
        def drive(task):
            with self.start("--mode", "rpc", "--no-extensions", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pi:
                os.write(pi.stdin.fileno(), json.dumps({"type": "prompt", "message": task}).encode() + b"\n")
                any(b'"agent_settled"' in line for line in pi.stdout)
                pi.communicate()

        threads = [threading.Thread(target=drive, args=[task]) for task in tasks]
        for thread in threads:
            thread.start()
        return [thread.join for thread in threads]


@contextmanager
def set_up(product):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(ScriptedModel()) as model,
        closing(Project(Path(folder), model)) as project,
    ):
        runner = product(project)
        runner.start("-p", model.part("hello", [say("Hello")])).wait()
        yield runner, project, model
        assert not model.faults, model.faults[0]


def spent_cpu():
    """By every process that has ended, orphans too: this one adopts them."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def start(product):
    with set_up(product) as (runner, _, model):
        began, process = time.perf_counter(), runner.start("-p", "<<hello>>")
        model.wait_for("hello", times=2)
        took = time.perf_counter() - began
        process.wait()
    return {"to the first request, s": took}


def echo(product):
    with set_up(product) as (runner, project, _):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(ours, (45, 150))
        project.env["TERM"], shown = "xterm-256color", b""
        began = time.perf_counter()
        runner.start(stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True)
        while "¤".encode() not in shown:
            if not termios.tcgetattr(ours)[3] & termios.ECHO:
                os.write(ours, "¤".encode())
            while select.select([ours], [], [], 0.005)[0] and "¤".encode() not in shown:
                shown += os.read(ours, 1 << 16)
        return {"to a prompt that echoes a key, s": time.perf_counter() - began}


def prompt(product):
    with set_up(product) as (runner, _, model):
        for wait in runner.as_children([model.part("leaf", [verdict()])]):
            wait()
        first = {who: model.of(who)[0].body for who in ("leaf", "root")}
    compact = json.JSONEncoder(separators=(",", ":")).encode
    return {f"{who}, bytes": len(compact([body["messages"], body["tools"]])) for who, body in first.items()}


def agents(product, how="as_children", count=30, calls=10):
    """Each reads, counts and edits a file of its own. Memory is the PSS of all processes, once all have done so."""
    weighed = threading.Event()

    def work(turn):
        path, edits = (
            f"{turn.arg}.txt",
            [{"oldText": f"pass {turn.step // 3}", "newText": f"pass {turn.step // 3 + 1}"}],
        )
        steps = call("read", path=path), call("bash", command=f"wc {path}"), call("edit", path=path, edits=edits)
        return steps[turn.step % 3] if turn.step < calls else verdict().once(weighed)

    with set_up(product) as (runner, project, model):
        model.part("work", work)
        for number in range(count):
            project.write(f"{number}.txt", "pass 0\n" + "    total = total + price * quantity\n" * 200)
        cpu, began = spent_cpu(), time.perf_counter()
        waits = getattr(runner, how)([f"<<work {number}>>" for number in range(count)])
        model.wait_for("work", step=calls, times=count, seconds=600)
        wall = time.perf_counter() - began
        memory = sum(process.memory_full_info().pss for process in project.processes()) / 2**20
        began = time.perf_counter()
        weighed.set()
        for wait in waits:
            wait()
        wall += time.perf_counter() - began
        eventually(lambda: not project.processes())
        assert all(project.read(f"{number}.txt").startswith(f"pass {calls // 3}\n") for number in range(count))
        return {"CPU, s": spent_cpu() - cpu, "wall time, s": wall, "memory, MB": memory}


def processes(product):
    return agents(product, "as_processes")


def thousand(product):
    few, many = (agents(product, count=count, calls=3) for count in (100, 1000))
    return {"memory, MB": many["memory, MB"], "CPU, times that of 100": many["CPU, s"] / few["CPU, s"]}


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    Pi.modules = Path(sys.argv[1]).resolve() / "node_modules"
    for measure in (start, echo, prompt, agents, processes, thousand):
        if measure.__name__ in (sys.argv[2:] or [measure.__name__]):
            products = [Legion] if measure is thousand else [Legion, Pi]
            rounds = [[measure(product) for product in products] for _ in range(ROUNDS)]
            for figure in rounds[0][0]:
                ours, *theirs = (statistics.median(one[figure] for one in side) for side in zip(*rounds, strict=True))
                versus = "".join(f"{peer:>10.5g} for Pi {peer / ours:>6.1f}x" for peer in theirs)
                print(f"{measure.__name__:<10}{figure:<34}{ours:>10.5g}{versus}", flush=True)
