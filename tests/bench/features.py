"""The CPU that each feature takes through each interface, small and ten times larger.

The repositories hold Python's own library.

python -m tests.bench.features [turns change requests rules sessions] [SIZE ...]
"""

import asyncio
import json
import os
import pty
import resource
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from itertools import count, cycle, islice
from pathlib import Path

import psutil

from legion_core.protocol import commands as cmd
from legion_core.protocol.records import ROOT
from tests.bench.scale import scratch, watching_loop
from tests.bench.stage import Terminal
from tests.servers.test_acp import editing
from tests.support.model import call, say, verdict
from tests.support.project import LEGION

CHECK = "test -f notes.txt"


def cpu(project):
    """Of all that runs in the project, and all that has ended."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = ended.ru_utime + ended.ru_stime
    for process in project.processes():
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
    return seconds


@contextmanager
def timed(project, what):
    notes = []
    before = cpu(project) + time.process_time() * what.startswith("engine")
    began = time.perf_counter()
    yield notes
    wall = time.perf_counter() - began
    after = time.process_time() * what.startswith("engine") + cpu(project)
    print(f"  {what:<40}{(after - before) * 1000:>7.0f} ms of CPU{wall * 1000:>8.0f} ms", *notes, flush=True)


def commands(project, *lines):
    for line in lines:
        with timed(project, f"legion {line}"):
            project.legion(*line.split(), code=None if line.startswith(("check", "doctor")) else 0)


async def ask(project, engine, what, command):
    """In this process, where the hold on the engine's loop can be seen."""
    with timed(project, f"engine: {what}") as notes:
        async with watching_loop() as holds:
            answer = await engine.handle(command)
            await engine.until_quiet()
        notes.append(f"  loop held {max(holds) * 1000:.0f} ms")
    return answer


def rpc(project, *requests):
    process = project.start("--mode", "rpc", "-c", stdin=subprocess.PIPE)
    for request in ("get_state", *requests):
        body = {"type": "prompt", "message": request} if request.startswith("/") else {"type": request}
        with timed(project, f"rpc: {request}"):
            print(json.dumps(body), file=process.stdin, flush=True)
            answer = next(line for line in process.stdout if '"type":"response"' in line[:60])
        assert json.loads(answer)["success"], answer
    project.finish(process)


async def acp(project, *prompts):
    async with editing(project) as editor:
        editor.session = project.session().id
        editor.answers = ["not now"] * 1000
        with timed(project, "acp: session/list"):
            await editor.agent.list_sessions(cwd=str(project.repo))
        with timed(project, "acp: session/load"):
            await editor.agent.load_session(cwd=str(project.repo), session_id=editor.session, mcp_servers=[])
        for prompt in prompts:
            with timed(project, f"acp: {prompt}"):
                await editor.prompt(prompt)


def app(project, *steps):
    """Each step is what is typed, and what then shows."""
    ours, theirs = pty.openpty()
    env = project.env | {"TERM": "xterm-256color"}
    process = subprocess.Popen([*LEGION, "-c"], cwd=project.repo, env=env, preexec_fn=lambda: os.login_tty(theirs))
    terminal = Terminal(ours, process.pid, None)
    terminal.resize()
    terminal.read(60, "test/main")
    for keys, sign in steps:
        terminal.read(1)
        with timed(project, f"app: {keys.strip()}"):
            terminal.press(keys, sign, 60)
        terminal.press("\x1b", None, 0.2)
    project.legion("pause")
    process.kill()
    process.wait()
    os.close(ours)
    os.close(theirs)


def fill(project, files):
    """Returns their paths."""
    library = Path(sysconfig.get_path("stdlib"))
    sources = [path for path in sorted(library.rglob("*.py")) if "site-packages" not in path.parts]
    paths = []
    for number, source in enumerate(islice(cycle(sources), files)):
        paths.append(f"src/p{number // len(sources)}/{source.relative_to(library)}")
        project.write(paths[-1], f"# {number}\n{source.read_text(errors='replace')}")
    project.git("add", "-A")
    project.git("-c", "gc.auto=0", "commit", "-qm", "Many files")
    project.git("gc", "-q")
    project.configure({"scoutGuard": {"enabled": False}}, verify=[CHECK], maxChildrenPerNode=4)
    project.models([{"id": "main", "contextWindow": 20_000_000}])
    return paths


def obey(model, answers):
    """The root makes the next of these calls at each message."""
    model.part("", lambda turn: next(answers) if turn.messages[-1]["role"] == "user" else say("Done."))


async def turns(number):
    """Each reads and edits a file, of ten times as many."""
    with scratch() as (project, model):
        paths = fill(project, number * 10)

        def edit(n):
            change = {"oldText": f"# {n}\n", "newText": f"# {n} changed\n"}
            return call("read", path=paths[n], limit=30) + call("edit", path=paths[n], edits=[change])

        obey(model, map(edit, count()))
        async with project.engine() as engine:
            for n in range(number):
                await engine.handle(cmd.Prompt(f"Question {n}"))
                await engine.until_quiet()
                model.forget()
            await ask(project, engine, "a turn (with the model's CPU)", cmd.Prompt("One more"))
            await ask(project, engine, "@src/ (the same)", cmd.Prompt("Look at @src/"))
            await ask(project, engine, "/context", cmd.Prompt("/context"))
            listed = await ask(project, engine, "/rewind, its list", cmd.ListTurns())
            await ask(project, engine, "/diff", cmd.Changes())
            await ask(project, engine, "/undo", cmd.Undo())
            await ask(project, engine, "/redo", cmd.Undo(redo=True))
            await ask(project, engine, "/rewind to the start", cmd.Rewind(ROOT, listed[0].position))
            await ask(project, engine, "/redo of that", cmd.Undo(redo=True))
            await ask(project, engine, "/fork", cmd.Fork())
        commands(project, "diff", "undo", "redo", "export root", "export root -o ../page.html", "check", "doctor", "gc")
        rpc(project, "get_messages", "get_entries", "get_fork_messages", "get_session_stats", "/undo", "/redo", "/diff")
        await acp(project, "/undo", "/redo", "/diff", "/context")
        app(project, ("/find Question 7\r", " of "), ("/rewind\r", "Look at"), ("/diff\r", "changed"))


async def change(number):
    """One command changes that many files, in the checkout and then in a worktree."""
    with scratch() as (project, model):
        fill(project, number)
        sweep = call(
            "bash", command="find src -name '*.py' | xargs sed -i '1s/$/ changed/; s/return False/return not True/'"
        )
        model.part("writer", [sweep, verdict()])
        obey(model, iter([sweep, call("subagent", agent="worker", task="<<writer>>", **{"async": False})]))
        async with project.engine() as engine:
            await ask(project, engine, "the command", cmd.Prompt("Go"))
            await ask(project, engine, "/diff", cmd.Changes())
            await ask(project, engine, "/check", cmd.CheckWork())
            await ask(project, engine, "/undo", cmd.Undo())
            await ask(project, engine, "a worker, to its MR", cmd.Prompt("Go"))
            await ask(project, engine, "/mr show", cmd.ShowMr())
        app(project, ("/mr\r", "changed"))
        commands(project, "mr show", "try worker-0 true", "mr merge", "undo", "redo")


async def requests(number):
    """That many are open, each for a file of its own."""
    with scratch() as (project, model):
        paths = fill(project, 300)
        model.part("writer", [lambda turn: call("bash", command=f"echo added >> {paths[int(turn.arg)]}"), verdict()])
        tasks = [{"agent": "worker", "task": f"<<writer {n}>>"} for n in range(number)]
        obey(model, iter([call("subagent", tasks=tasks, **{"async": False})]))
        async with project.engine() as engine:
            await ask(project, engine, "the workers, to their MRs", cmd.Prompt("Go"))
            await ask(project, engine, "/mr", cmd.Prompt("/mr"))
            await ask(project, engine, "/mr show", cmd.ShowMr("worker-3"))
        commands(project, "mr list", "mr show worker-3", "try worker-3 true", "inbox", "stats", "doctor", "gc")
        rpc(project, "/mr")
        await acp(project, "/mr")
        app(project, ("/inbox\r", "worker-1"), ("/mr worker-3\r", "added"))
        commands(project, "mr merge worker-3")
        async with project.engine(again=True) as engine:
            await ask(project, engine, "/mr merge --all", cmd.MergeAll())
        commands(project, "undo", "gc")


async def rules(number):
    """That many of each: permission rules of four kinds, skills, commands, roles and rules files."""
    with scratch() as (project, model):
        paths = fill(project, 3000)
        claude = project.home / ".claude"
        deny = [rule for n in range(number) for rule in (f"Read(**/secret{n}/**)", f"Edit(**/*.lock{n})")]
        allow = [f"Bash(tool{n} run:*)" for n in range(number)]
        asked = [f"Bash(git * origin{n})" for n in range(number)]
        project.write(claude / "settings.json", {"permissions": {"deny": deny, "allow": allow, "ask": asked}})
        for n in range(number):
            text = f"---\nname: name{n}\ndescription: Use this for work of kind {n}\n---\n{'Be careful. ' * 300}"
            for path in (f"skills/name{n}/SKILL.md", f"commands/do{n}.md", f"agents/name{n}.md"):
                project.write(claude / path, text)
            project.write(claude / f"rules/rule{n}.md", f"---\npaths: ['src/**/kind{n}/*.py']\n---\nBe careful.")
        calls = {
            "bash": call("bash", command="git status | head -3 && ls"),
            "bash again": call("bash", command="git log -1 | cat"),
            "read": call("read", path=paths[5]),
            "write": call("write", path="new.txt", content="new"),
            "grep": call("grep", pattern="import os"),
            "find": call("find", pattern="**/*.py"),
        }
        obey(model, cycle(calls.values()))
        async with project.engine() as engine:
            for name in calls:
                await ask(project, engine, name, cmd.Prompt("Go"))
            await ask(project, engine, "/context", cmd.Prompt("/context"))
            await ask(project, engine, "/reload", cmd.Reload())
        commands(project, "-p go", "agents", "doctor")
        rpc(project, "get_commands", "/permissions")
        await acp(project)
        app(project, ("/do7", "kind 7"))


async def sessions(number):
    """Each has changed a file, and has a merge request open."""
    with scratch() as (project, model):
        fill(project, 100)
        model.part("writer", [call("write", path="new.txt", content="new"), verdict()])
        worker = call("subagent", agent="worker", task="<<writer>>", **{"async": False})
        obey(model, (call("write", path=f"{n}.txt", content="new") + worker for n in count()))
        for _ in range(number):
            async with project.engine() as engine:
                await engine.handle(cmd.Prompt("Go"))
                await engine.until_quiet()
        commands(project, "inbox", "inbox", "sessions", "stats", "diff", "undo", "redo", "gc", "gc", "doctor", "-p go")
        await acp(project)
        app(project, ("/inbox\r", "worker-0"), ("/resume\r", "Go"))


SIZES = {turns: (100, 1000), change: (500, 5000), requests: (20, 200), rules: (50, 500), sessions: (20, 200)}

if __name__ == "__main__":
    chosen = [measure for measure in SIZES if measure.__name__ in sys.argv] or SIZES
    for measure in chosen:
        for size in [int(word) for word in sys.argv[1:] if word.isdigit()] or SIZES[measure]:
            print(f"{measure.__name__}: {size:,}", flush=True)
            asyncio.run(measure(size))
