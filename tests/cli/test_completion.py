import os
import shlex
import shutil
import subprocess

import pytest

from legion_tui.cli.completion import SCRIPTS, offers_for
from legion_tui.cli.grammar import SUBCOMMANDS
from tests.support.model import launch, say, verdict
from tests.support.project import LEGION


def offered(line):
    *before, current = line.split(" ")
    offers = offers_for(before, current)
    return offers if offers is None else sorted(word for word in offers if word.startswith(current))


async def test_what_is_offered(project, model, monkeypatch):
    monkeypatch.chdir(project.repo)
    assert offered("status ") == offered("attach ") == []
    await project.play([launch("helper", model.part("kid", [verdict()]), name="kid"), say("ok")])
    expected = {
        "": sorted(SUBCOMMANDS),
        "--max": ["--max-cost"],
        "--thinking m": ["max", "medium", "minimal"],
        "--mode=j": ["--mode=json"],
        "--model test/o": ["test/other"],
        "-p do": [],
        "-p log --me": ["--merge"],
        "-r ": [project.session().id],
        "doctor --json s": ["spawn", "storage", "summary"],
        "mr -m note me": ["merge"],
        "mr merge ": ["kid", "root", "root.kid"],
        "diff kid ": [],
        "diff --session nope ": [],
        "completion --": ["--help"],
        "plan -y no": None,
        "export root -o no": None,
    }
    assert {line: offered(line) for line in expected} == expected


# Each prints what the shell would offer for the line in $LINE, whose last word is $WORD.
ASK = {
    "bash": 'COMP_LINE=$LINE COMP_POINT=${#LINE}; _legion legion "$WORD"; printf "%s\\n" "${COMPREPLY[@]}"',
    "zsh": "_describe() { print -l -- ${offers%%:*} }; _files() { print -l -- $WORD* }; compset() { : }\n"
    "words=(${(z)LINE}); CURRENT=$#words PREFIX=$WORD; $_comps[legion]",
    "fish": "complete -C $LINE",
}


@pytest.mark.parametrize("shell", SCRIPTS)
def test_each_shell_asks_and_is_answered(shell, project):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not on PATH")
    project.write(project.tmp / "legion", f'#!/bin/sh\nexec {shlex.join(LEGION)} "$@"\n').chmod(0o755)
    before = "typeset -A _comps; compdef() { _comps[$2]=$1 }" * (shell == "zsh")
    offers = {"legion 'a b' --max": "--max-cost", "legion plan no": "notes.txt"}
    for line, offer in (offers | {"legion plan ~/.gitc": "~/.gitconfig"} if shell == "fish" else offers).items():
        env = project.env | {"PATH": f"{project.tmp}:{os.environ['PATH']}", "LINE": line, "WORD": line.split()[-1]}
        command = [shell, *["--no-config"] * (shell == "fish"), "-c", "\n".join([before, SCRIPTS[shell], ASK[shell]])]
        done = subprocess.run(command, cwd=project.repo, env=env, capture_output=True, text=True)
        assert (done.stderr, done.stdout.split("\t")[0].strip()) == ("", offer)
