"""A scratch home and repository in which to run Legion: as the real command, or as an engine inside the test."""

import json
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress

import psutil

from legion_core.engine.engine import open_engine
from legion_core.ledger import sessions
from legion_core.protocol.commands import Prompt
from legion_core.protocol.options import Options

KEY = "sk-test-0123456789abcdef"
LEGION = [sys.executable, "-P", "-m", "legion_tui.cli"]
_FIRST_REPOSITORY = {}


def eventually(condition, seconds=30):
    """For what has no event to wait on, such as another process's death."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


def still(ask, processes):
    """What `ask` gives for each of them, but for those that end meanwhile."""
    answers = {}
    for process in processes:
        with suppress(psutil.Error):
            answers[process] = ask(process)
    return answers


def running(argv, processes):
    return [process for process, words in still(psutil.Process.cmdline, processes).items() if words == argv]


class Project:
    """The models are test/main (the default), test/other and test/priced ($1 a call). `helper` writes in place."""

    def __init__(self, folder, model, name="project"):
        self.model, self.folder = model, folder
        self.home, self.repo, self.tmp = folder / "home", folder / name, folder / "tmp"
        self.user = self.home / ".pi/agent"
        for path in (self.user, self.repo, self.tmp):
            path.mkdir(parents=True)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "PI_OFFLINE": "1",
            "TEST_KEY": KEY,
        }
        price = {"input": 2000, "output": 0, "cacheRead": 0, "cacheWrite": 0}
        self.models([{"id": "main"}, {"id": "other"}, {"id": "priced", "cost": price}])
        self.configure()
        self.role("helper")
        self.write(self.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
        self._strangers = set(psutil.pids())
        self._begin_repository()

    def _begin_repository(self):
        """Git makes the first. A copy of that takes a third of the time."""
        if not _FIRST_REPOSITORY:
            self.git("init", "-q", "-b", "main")
            self.commit({"notes.txt": "one\n"})
            for path in sorted(self.repo.rglob("*")):
                if path.suffix != ".sample":
                    _FIRST_REPOSITORY[path.relative_to(self.repo)] = None if path.is_dir() else path.read_bytes()
        for path, content in _FIRST_REPOSITORY.items():
            if content is None:
                (self.repo / path).mkdir(exist_ok=True)
            elif not (self.repo / path).exists():
                (self.repo / path).write_bytes(content)

    def write(self, path, content):
        path = self.repo / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def read(self, path):
        return (self.repo / path).read_text()

    def models(self, models):
        provider = {"baseUrl": self.model.url, "api": "openai-completions", "apiKey": "$TEST_KEY", "models": models}
        self.write(self.user / "models.json", {"providers": {"test": provider}})

    def configure(self, subagents=None, top=None, **legion):
        """Keyword arguments are the keys under `subagents.legion`."""
        settings = {"defaultProvider": "test", "defaultModel": "main", "retry": {"baseDelayMs": 5}} | (top or {})
        settings["subagents"] = (subagents or {}) | {"legion": {"minFreeMemMb": 0} | legion}
        self.write(self.user / "settings.json", settings)

    def role(self, name, front="", folder=None):
        card = f"---\ndescription: The {name}\n{front}\n---\nYou are the {name}.\n"
        self.write((folder or self.user / "agents") / f"{name}.md", card)

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.repo, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def objects(self):
        """All that the repository holds, whether or not a ref leads to it."""
        argv = ["git", "cat-file", "--batch-all-objects", "--batch"]
        return subprocess.check_output(argv, cwd=self.repo, env=self.env).decode(errors="replace")

    def commit(self, files):
        for path, content in files.items():
            self.write(path, content)
        self.git("add", "--", *files)
        self.git("commit", "-qm", f"Write {', '.join(files)}")
        return self.git("rev-parse", "HEAD")

    # As the real command

    def start(self, *arguments, **popen):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.repo}
        return subprocess.Popen([*LEGION, *arguments], env=self.env, text=True, start_new_session=True, **pipes | popen)

    def finish(self, process, code=0, input=None):
        """`code=None` takes any exit code."""
        out, err = process.communicate(input, timeout=100)
        assert not self.model.faults, self.model.faults[0]
        assert "Traceback" not in err, err
        assert code in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def legion(self, *arguments, code=0, **popen):
        return self.finish(self.start(*arguments, **popen), code)

    def json(self, *arguments):
        return json.loads(self.legion(*arguments, "--json").stdout)

    def processes(self):
        found = []
        for pid in set(psutil.pids()) - self._strangers:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.environ().get("HOME") == str(self.home) and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def programs(self):
        return set(still(psutil.Process.name, self.processes()).values())

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()

    # Inside the test, which is several times quicker. The `project` fixture has put `env` in the test's own process.

    def session(self):
        return sessions.find(self.repo)

    def view(self):
        return self.session().view()

    def nodes(self):
        return {node.id: node for node in self.view().nodes.values()}

    @asynccontextmanager
    async def engine(self, again=False, **options):
        """A started engine. `again` opens the latest session."""
        folder = self.session() if again else sessions.Folder.new(self.repo)
        options.setdefault("cwd", str(self.repo))
        async with open_engine(folder, Options(session=folder.id if again else None, **options)) as engine:
            await engine.start()
            yield engine
        assert not self.model.faults, self.model.faults[0]
        assert not (folder.log.exists() and "Traceback" in folder.log.read_text()), folder.log.read_text()

    async def play(self, script, **options):
        """Have the root play a part until all is quiet. Returns its last Turn."""
        async with self.engine(**options) as engine:
            await engine.handle(Prompt(self.model.part("root", script)))
            await engine.until_quiet()
        return self.model.of("root")[-1]
