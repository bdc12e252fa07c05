"""`kill -9` at random moments of a nested run with several squads. LEGION_TEST_KILLS=200 runs it for longer."""

import os
import random
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.model import call, launch, say, verdict
from tests.support.project import Project, eventually
from tests.system.support import alive

KILLS = int(os.environ.get("LEGION_TEST_KILLS", "10"))
NAMESPACES = ("user", "mnt", "pid", "net", "ipc")
SQUADS = ("left", "inner", "right")
LONE = ("one", "two")  # reviewed by the engine, and left for `--merge` to land as a batch


def in_order(steps):
    """Plays `steps(arg)` as a careful model would: a write whose outcome is unknown is made again, a command never."""

    def play(turn):
        script, place = steps(turn.arg), 0
        for told in turn.told[1:]:
            assert "REFUSED" not in told, told
            assert "failed" not in told.split("\n")[0], told
            again = script[place].calls and script[place].calls[0][0] == "write" and "outcome unknown" in told
            place = place if again else min(place + 1, len(script) - 1)
        return script[place]

    return play


def lead(name):
    contract = f"# {name}\n```legion-verify\ngrep -qx {name} {name}.txt\n```\n"
    nested = [launch("centurion", "<<lead inner>>", name="inner"), call("legion_mr", action="merge", name="inner")]
    return [
        call("write", path=".pi-legion/contract.md", content=contract),
        call("legion_phase", to="implementing"),
        launch("worker", f"<<worker {name}>>"),
        *(nested if name == "left" else []),
        call("legion_phase", to="reviewing"),
        launch("reviewer", "<<reviewer>>"),
        call("legion_phase", to="verifying"),
        say(f"Add {name}\n") + verdict(True, f"LED-{name}"),
    ]


def worker(name):
    return [
        call("bash", command=f"echo {name} >> $SHARED/ran; setsid sleep 600 >/dev/null 2>&1 & sleep 0.1"),
        call("write", path=f"{name}.txt", content=f"{name}\n"),
        call("legion_mail", to="parent", subject="progress", body=f"MAIL-{name}"),
        verdict(True, f"WROTE-{name}"),
    ]


def lone(turn):
    """Its reviewer is given its task, and so its cue."""
    if "write" not in turn.tools:
        return verdict()
    return in_order(lambda name: [call("write", path=f"{name}.txt", content=name), verdict()])(turn)


def root(_):
    tasks = [{"agent": "centurion", "name": name, "task": f"<<lead {name}>>"} for name in ("left", "right")]
    for name in LONE:
        checks = [f"test -f {name}.txt"]
        tasks.append({"agent": "worker", "name": name, "task": f"<<lone {name}>>", "review": True, "verify": checks})
    merges = [call("legion_mr", action="merge", name=name) for name in ("left", "right")]
    return [call("subagent", tasks=tasks, **{"async": False}), *merges, say("ALL MERGED")]


def wait_a_while(process, model, chance, *, first):
    """For a few more requests, or none, so that start-up and recovery are hit too. False if it ended by itself."""
    requests = chance.randint(1 if first else 0, 6)
    target = len(model.turns) + requests
    eventually(lambda: len(model.turns) >= target or process.poll() is not None, 60)
    with suppress(subprocess.TimeoutExpired):
        process.wait(chance.uniform(0, 0.12 if requests else 0.6))
        return False
    return True


def from_proc(pids, read, name):
    """What `read` gives for that file of each process that is still there."""
    found = []
    for pid in pids:
        with suppress(OSError, psutil.Error):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found.append(read(Path(f"/proc/{pid}/{name}")))
    return found


def namespaces_of(pids):
    return {link for kind in NAMESPACES for link in from_proc(pids, os.readlink, f"ns/{kind}")}


def mounts_in(folder):
    """In any process's namespace."""
    tables = from_proc(psutil.pids(), Path.read_bytes, "mountinfo")
    return [line for table in tables for line in table.splitlines() if bytes(folder) + b"/" in line]


def kill_and_see_all_go(process, project):
    process.send_signal(signal.SIGSTOP)  # so that it starts nothing while its descendants are listed
    started = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    pids = [child.pid for child in started]
    with ExitStack() as stack:
        # Held open, or the kernel could give a namespace's number to another test's.
        held = [file for kind in NAMESPACES for file in from_proc(pids, Path.open, f"ns/{kind}")]
        made = {os.readlink(f"/proc/self/fd/{stack.enter_context(file).fileno()}") for file in held}
        made -= namespaces_of([os.getpid()])
        process.kill()
        process.wait()
        eventually(lambda: not (project.processes() or any(map(alive, pids))), seconds=5)
        eventually(lambda: made.isdisjoint(namespaces_of(psutil.pids())), seconds=5)
    assert not mounts_in(project.folder)


@pytest.mark.timeout(60 + 20 * KILLS)
def test_nothing_is_lost_doubled_or_left_behind(model, tmp_path, monkeypatch):
    chance, kills = random.Random(1), 0
    for name, steps in {"root": root, "lead": lead, "worker": worker, "reviewer": lambda _: [verdict()]}.items():
        model.part(name, in_order(steps))
    model.part("lone", lone)
    while kills < KILLS:
        model.forget()
        with closing(Project(tmp_path.resolve() / str(kills), model)) as project:
            monkeypatch.setenv("LEGION_HOME", str(project.home / ".local/state/legion"))
            project.env["LEGION_HOME"] = os.environ["LEGION_HOME"]
            project.env["SHARED"] = str(project.folder / "shared")
            project.write(project.folder / "shared/ran", "")
            project.configure(sandboxWritable=[project.env["SHARED"]])
            kills += crash_until_done(project, model, chance, KILLS - kills)
            check(project, model)


def crash_until_done(project, model, chance, most):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for kills in range(most):
        process = project.start("--merge", "-p", *(["-c"] if kills else ["<<root>>"]), **quiet)
        if not wait_a_while(process, model, chance, first=not kills):
            return kills
        kill_and_see_all_go(process, project)
    return most


def check(project, model):
    assert project.legion("--merge", "-c", "-p").stdout == "ALL MERGED\n"
    assert project.git("ls-files").split() == ["inner.txt", "left.txt", "notes.txt", "one.txt", "right.txt", "two.txt"]
    assert project.git("rev-list", "--count", "HEAD") == "5"
    assert not project.git("status", "--porcelain")
    assert project.git("branch") == "* main"
    assert len(project.git("worktree", "list").splitlines()) == 1
    ran = Counter(Path(project.env["SHARED"], "ran").read_text().split())
    for name in SQUADS:
        was_cut_off = "outcome unknown" in model.of("worker", name)[-1].told[1]
        assert ran[name] in ((0, 1) if was_cut_off else (1,))
        heard, parent = (
            model.of("lead", name)[-1].everything,
            model.of(*["lead", "left"] if name == "inner" else ["root"]),
        )
        assert heard.count(f"MAIL-{name}") == heard.count(f"WROTE-{name}") == 1
        assert parent[-1].everything.count(f"LED-{name}") == 1
    assert len(project.view().nodes) == 14
    for mr in project.view().mrs.values():
        assert (mr.status, mr.evidence, mr.reviewed) == ("merged", "proven", True)
    assert not project.processes()
    assert not mounts_in(project.folder)
    assert not list(project.session().worktrees.glob("*"))
    assert not list(project.session().worktrees.with_name("workspaces").glob("*"))
    eventually(lambda: not list(Path(project.env["LEGION_HOME"]).glob("trash/*")))
