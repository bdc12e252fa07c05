"""Sets the demo up in a scratch folder, with a home, settings and a repository of its own."""

import asyncio
import json
import os
import re
import shutil
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from legion_core.demo import story, tally
from legion_core.protocol.errors import BadSetup
from legion_core.system.programs import which
from legion_core.workspace.confinement import probe

# What the terminal and the interpreter need. Keys, proxies, and Pi's and git's variables are all left out.
_KEPT = re.compile(
    r"TERM|TERM_PROGRAM(_VERSION)?|TERMINFO(_DIRS)?|COLORTERM|NO_COLOR|COLUMNS|LINES|TMUX(_PANE)?|TEXTUAL\w*"
    r"|LANG|LANGUAGE|LC_\w+|TZ|TZDIR|EDITOR|VISUAL"
    r"|PYTHONPATH|PYTHONHOME|LD_LIBRARY_PATH|DYLD_\w+|DEVELOPER_DIR|LEGION_OWNER"
)

LEGION_SETTINGS = {"minFreeMemMb": 0, "verify": [story.CHECK]}


@contextmanager
def staged(*, paced: bool) -> Iterator[Path]:
    """Moves this process into the demo for good, and gives the project's folder. On the way out all of it goes."""
    if not which("git"):
        raise BadSetup("The demo needs git, which is not on PATH. Install it, and try again.")
    scratch = Path(tempfile.mkdtemp(prefix="legion-demo-")).resolve()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        env = environment(scratch, os.environ)
        os.environ.clear()
        os.environ.update(env)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            descriptor = listener.fileno()
            told = [str(scratch), str(descriptor), "paced" if paced else "quick"]
            command = [sys.executable, "-P", "-m", "legion_core.demo.server", *told]
            quiet = subprocess.DEVNULL
            server = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=quiet,
                stderr=quiet,
                pass_fds=[descriptor],
                start_new_session=True,
            )
        stack.callback(server.communicate)
        _write_files(scratch, port)
        os.chdir(scratch / "tally")
        yield scratch / "tally"


def environment(scratch: Path, outer: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in outer.items() if _KEPT.fullmatch(name)} | {
        "HOME": str(scratch / "home"),
        "LEGION_HOME": str(scratch / "state"),
        "TMPDIR": str(scratch / "tmp"),
        "PATH": f"{scratch / 'bin'}{os.pathsep}{outer.get('PATH', os.defpath)}",
        "PYTHONUSERBASE": site.getuserbase(),  # Legion itself may be installed under the real home
        "GIT_CONFIG_NOSYSTEM": "1",
        "NO_PROXY": "*",  # macOS has proxy settings outside the environment
    }


def _write_files(scratch: Path, port: int) -> None:
    free = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
    model = {"id": "scripted", "contextWindow": 200_000, "cost": free}
    provider = {"baseUrl": f"http://127.0.0.1:{port}/v1", "api": "openai-completions", "models": [model]}
    legion = dict(LEGION_SETTINGS)
    if asyncio.run(probe()).method == "none":  # its commands are its own script's, so there is nothing to ask
        legion["sandbox"] = "off"
    settings = {"defaultProvider": "demo", "defaultModel": "scripted", "subagents": {"legion": legion}}
    files = {
        "home/.pi/agent/models.json": json.dumps({"providers": {"demo": provider | {"apiKey": "no-key-is-needed"}}}),
        "home/.pi/agent/settings.json": json.dumps(settings),
        "home/.gitconfig": "[user]\nname = Legion demo\nemail = demo@localhost\n",
    }
    for name, text in (files | {f"tally/{name}": text for name, text in tally.START.items()}).items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(text, encoding="utf-8")
    for name in ("bin", "tmp"):
        (scratch / name).mkdir()
    (scratch / "bin/python").symlink_to(os.path.realpath(getattr(sys, "_base_executable", sys.executable)))
    for arguments in (("init", "--template=", "-b", "main"), ("add", "."), ("commit", "-m", "Add up spending")):
        done = subprocess.run(["git", *arguments], cwd=scratch / "tally", capture_output=True, text=True)
        if done.returncode:
            raise BadSetup(f"The demo's `git {arguments[0]}` failed: {done.stderr.strip()}")
