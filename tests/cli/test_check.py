import shlex
import shutil
import subprocess

import pytest

from legion_tui.cli import completion
from legion_tui.cli.grammar import SUBCOMMANDS


def test_agents_lists_what_a_role_really_gets(project):
    project.role("finder", "tools: Read, Glob, lens_hover, mcp__docs\nmodel: test/other:high")
    project.role("theirs", folder=project.repo / ".pi/agents")
    roles = {role["name"]: role for role in project.json("agents", "--approve")}
    assert roles["finder"] == {
        "name": "finder",
        "description": "The finder",
        "tools": ["read", "find", "mcp__docs"],
        "model": "test/other",
        "thinking": "high",
        "source": "user",
        "path": str(project.user / "agents/finder.md"),
    }
    assert roles["theirs"]["source"] == "project"
    untrusted = project.legion("agents")
    assert "finder" in untrusted.stdout and "theirs" not in untrusted.stdout and "not trusted" in untrusted.stderr


def test_models_are_listed_even_when_the_default_is_wrong(project):
    assert [model["name"] for model in project.json("models") if model["default"]] == ["test/main"]
    project.configure(top={"defaultModel": "typo"})
    listed = project.legion("models")
    assert "test/priced" in listed.stdout and "typo" in listed.stderr


def complete(shell, line, folder):
    words = shlex.join(line.split(" "))
    ask = {
        "bash": f"COMP_WORDS=({words}); COMP_CWORD={line.count(' ')}; _legion; printf '%s\\n' \"${{COMPREPLY[@]}}\"",
        "fish": f"complete -C {shlex.quote(line)}",
    }
    script = f"{getattr(completion, shell)()}\n{ask[shell]}"
    done = subprocess.run([shell, "-c", script], cwd=folder, capture_output=True, text=True, check=True)
    assert not done.stderr
    return sorted(offer.partition("\t")[0] for offer in done.stdout.splitlines() if offer)


@pytest.mark.parametrize("shell", ["bash", "fish"])
def test_completion(shell, project):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not on PATH")
    expected = {
        "legion ": sorted(SUBCOMMANDS),
        "legion --max": ["--max-cost"],
        "legion --thinking m": ["max", "medium", "minimal"],
        "legion --model ": [],
        "legion -p do": [],
        "legion doctor s": ["spawn", "storage", "summary"],
        "legion mr merge ": [],
        "legion mr merge --j": ["--json"],
        "legion plan --max-": ["--max-cost", "--max-workers"],
        "legion plan no": ["notes.txt"],
        "legion export root -o no": ["notes.txt"],
    }
    assert {line: complete(shell, line, project.repo) for line in expected} == expected


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not on PATH")
def test_the_zsh_script_registers_itself(project):
    script = f"autoload compinit; compinit -uD\n{project.legion('completion', 'zsh').stdout}\necho $_comps[legion]"
    assert subprocess.run(["zsh", "-fc", script], capture_output=True, text=True).stdout == "_legion\n"
