"""What Legion adds to the real Codex's CPU, and how long a race takes. Linux, as root, in five minutes:

    npm install -g @agentclientprotocol/codex-acp@2.14.1
    python -m tests.bench.guests [cpu] [race] [PROJECT]

cpu: Codex does the same work alone, under a client that only reads its lines, and as Legion's worker, sandboxed and
unwatched. Each step is some words and a command. CPU is that of every process, ended ones too, from the launch to
Codex's last request. Legion's is all but Codex's and its commands': the engine, git, the sandbox and the MCP relay.
What a session pays once, to start and to load its code, is given apart: it is all up to the end of an earlier guest.
What the sandbox costs inside Codex's processes shows only beside the run alone, whose time varies by a tenth.
It needs a quiet machine, since Legion runs agents at a low priority.

race: four workers add a function and a test, with 7 to 10 s of the model's time each, and a reviewer picks at once. It
is timed beside the slowest of them launched alone with a review. Its checks are all from the last author's last word to
the result, with the twelve runs of one's tests on another's code. PROJECT is a Python project's clone with a .venv and
pytest, in which it leaves branches. Without one, it makes a tiny project.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from tests.cluster.rig import only_loopback
from tests.guests.codex import model_for_codex, tool
from tests.support.model import ScriptedModel, call, launch, say, verdict
from tests.support.project import Project

NOTE = "echo more >> notes.txt; tail notes.txt"
TASK = ("git status; ls", "grep -rn def .", "cat tests/*.py", NOTE, f"{sys.executable} -m pytest -q")
# Its commands, the words before each, and the seconds between words.
WORKLOADS = {
    "A task of 30 steps at 60 tokens a second, with 6 runs of one test": (TASK * 6, 100, 1 / 60),
    "100 instant steps": ((NOTE,) * 100, 60, 0),
}
FIRST_WORD_SECONDS = 0.7
SETTLE_SECONDS = 2  # for the first guest's processes to be reaped, which moves their CPU to Legion's account
WARM_UP = "Only look round."
ONE_TEST = {"tests/test_one.py": "def test_one():\n    assert 1\n"}
ATTEMPTS = {"a": 7, "b": 8, "c": 9, "d": 10}  # seconds


@contextmanager
def scratch_project():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(ScriptedModel()) as model,
        closing(Project(Path(folder).resolve(), model)) as project,
    ):
        yield project


def cpu_of(process):
    """With its children that have ended. Its own is read to the nanosecond, from its POSIX clock."""
    times = process.cpu_times()
    return time.clock_gettime(~process.pid << 3 | 2) + times.children_user + times.children_system


def cpu_so_far():
    """Legion's and Codex's."""
    everyone = psutil.Process().children(recursive=True)
    codex = set()
    spent = {"legion": 0.0, "codex": 0.0}
    for process in everyone:  # parents come first
        with suppress(psutil.Error, OSError):
            words = " ".join(process.cmdline())
            if "bin/codex-acp" in words or (process.ppid() in codex and "relay.py" not in words):
                codex.add(process.pid)
            spent["codex" if process.pid in codex else "legion"] += cpu_of(process)
    return spent


def alone(project, marks):
    env = project.env | {"INITIAL_AGENT_MODE": "agent-full-access"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["codex-acp"], cwd=project.repo, env=env, text=True, **pipes) as agent:

        def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=agent.stdin, flush=True)
            return next(line for line in map(json.loads, agent.stdout) if line.get("id") == method)["result"]

        ask("initialize", protocolVersion=1)
        session = ask("session/new", cwd=str(project.repo), mcpServers=[])["sessionId"]
        ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Work."}])


def under_legion(project, marks):
    async def delegate(turn):
        await asyncio.sleep(SETTLE_SECONDS)
        marks["launch"] = cpu_so_far()
        return launch("codex", "Work.")

    project.start("-p", project.model.part("root", [launch("codex", WARM_UP), delegate, say("Done.")])).communicate()


def run_codex(client, commands, words, pause):
    """The CPU so far: at the end of the session's first guest, at the launch, and at Codex's last request."""
    marks = {}

    def script(step, body):
        is_first = WARM_UP in json.dumps(body)
        if step == (1 if is_first else len(commands)):
            marks.setdefault("session" if is_first else "last", cpu_so_far())
            return verdict()
        if is_first:
            return tool("exec_command", cmd="ls")
        time.sleep(FIRST_WORD_SECONDS if pause else 0)
        return tool("exec_command", cmd=commands[step]) + say("word " * words)

    with scratch_project() as project, model_for_codex(project, script, pause) as port:
        project.commit(ONE_TEST)
        project.configure(sandboxNetwork=[f"localhost:{port}"])
        project.legion("-p", project.model.part("hello", [say("Hello.")]))  # which fills its caches
        client(project, marks)
    return marks


def cpu():
    for name, workload in WORKLOADS.items():
        own = run_codex(alone, *workload)["last"]["codex"]
        marks = run_codex(under_legion, *workload)
        added = marks["last"]["legion"] - marks["launch"]["legion"]
        once = marks["session"]["legion"]
        print(f"{name}: Codex takes {own:.2f} s alone, and {marks['last']['codex']:.2f} s under Legion")
        print(f"  Legion adds {added:.3f} s: {added / own:.1%}")
        print(f"  and {once:.3f} s once a session, with which it is {(once + added) / own:.1%}")


def run_attempts(clone, **how):
    """The seconds from the launch to the last author's last reply, and from that to the result."""
    marks = {}

    async def author(turn):
        if "write" not in turn.tools:
            return say(json.dumps({"ok": True, "reason": "plainest", "pick": "a"}))
        await asyncio.sleep(ATTEMPTS[turn.model] / 4)
        number = ATTEMPTS[turn.model]
        test = f"from twice import twice\n\n\ndef test_{number}():\n    assert twice({number}) == {2 * number}\n"
        marks["written"] = time.perf_counter()
        return [
            call("bash", command="git log -1; ls"),
            call("write", path="twice.py", content=f"def twice(n{number}):\n    return 2 * n{number}\n"),
            call("write", path="tests/test_twice.py", content=test),
            say("Add twice\n") + verdict(),
        ][turn.step]

    def root(turn):
        marks["result" if turn.step else "launch"] = time.perf_counter()
        return say(turn.last) if turn.step else launch("worker", "<<author>>", **how)

    with scratch_project() as project:
        if clone:
            project.repo = clone
        else:
            project.commit(ONE_TEST)
            how["verify"] = [f"{sys.executable} -m pytest -q"]
        project.models([{"id": name} for name in ("main", *ATTEMPTS)])
        project.model.part("author", author)
        result = project.legion("-p", project.model.part("root", root)).stdout
    assert "proven" in result, result
    return marks["written"] - marks["launch"], marks["result"] - marks["written"]


def race(clone):
    attempt, checks = run_attempts(clone, model="test/d", review=True)
    slowest, choosing = run_attempts(clone, attempts=[f"test/{name}" for name in ATTEMPTS])
    print(f"The slowest attempt alone takes {attempt:.1f} s, and its checks {checks:.1f} s")
    print(f"  the race takes {slowest:.1f} s, {slowest / attempt:.2f} times that, and its checks {choosing:.1f} s")
    print(f"  allowing it only one attempt's checks, {(slowest + choosing - checks) / attempt:.2f} times")


if __name__ == "__main__":
    wanted = [word for word in sys.argv[1:] if word in ("cpu", "race")] or ["cpu", "race"]
    clones = [Path(word).resolve() for word in sys.argv[1:] if word not in wanted]
    with only_loopback():
        if "cpu" in wanted:
            cpu()
        if "race" in wanted:
            race(clones[0] if clones else None)
