import os
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from legion_core.system import sandbox
from legion_core.system.process import run_shell
from legion_core.system.sandbox import Confinement, access_to, rules_of, sandbox_problem, seatbelt_profile
from tests.system.support import alive, until


@pytest.fixture
async def confined(tmp_path, shell):
    """A worktree inside the hidden state folder, and the user's repository, all under the writable temporary folder."""
    if problem := await sandbox_problem():
        pytest.skip(problem)
    repo, state = tmp_path / "projects/repo", tmp_path / "state"
    tree = state / "session/my tree"
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost", "-C", repo]
    repo.mkdir(parents=True)
    for command in (["init"], ["commit", "--allow-empty", "-m", "Start"], ["worktree", "add", "--detach", tree]):
        subprocess.run([*git, *command], check=True, capture_output=True, env=shell.env)
    (state / "session/ledger").write_text("private")
    (tmp_path / "single").write_text("private")
    confinement = Confinement((str(tree),), (str(repo), str(tree / ".git")), (str(state), str(tmp_path / "single")))
    env = shell.env | {"BASE": str(tmp_path), "TMPDIR": str(tmp_path)}
    return replace(shell, cwd=str(tree), env=env, confinement=confinement, spill_dir=str(state / "session/spill"))


async def test_the_worktree_and_the_scratch_folders_can_be_written(confined):
    command = (
        "touch new ~/.cache/x ~/.npm/x $TMPDIR/x && rm $(mktemp /tmp/legion.XXXXXX) && git status --short >/dev/stdout"
    )
    finished = await run_shell(command, confined, 20)
    assert (finished.code, finished.output) == (0, "?? new\n")


@pytest.mark.parametrize(
    "command",
    ["touch $BASE/projects/repo/x", "echo x > .git", "touch ../x", "touch ../spill/x", "touch x && git add x"],
)
async def test_a_blocked_write_says_why(confined, command):
    finished = await run_shell(command, confined, 20)
    assert finished.code != 0 and "sandboxWritable" in finished.output
    assert "sandboxWritable" not in (await run_shell(f"({command}); true", confined, 20)).output


@pytest.mark.parametrize("command", ["rm .git", "mv $BASE/projects $BASE/moved", "cat ../ledger", "cat $BASE/single"])
async def test_protected_paths_cannot_be_moved_and_hidden_ones_cannot_be_read(confined, command):
    finished = await run_shell(command, confined, 20)
    assert finished.code != 0 and "private\n" not in finished.output + "\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_it_holds_for_root_too(confined):
    command = f"grep CapEff /proc/self/status; cat /proc/{os.getpid()}/root$BASE/single"
    finished = await run_shell(command, confined, 20)
    assert "0000000000000000" in finished.output and "Permission denied" in finished.output


async def test_a_read_only_shell_cannot_write_its_own_folder_even_in_tmp(confined, tmp_path):
    for cwd in (confined.cwd, str(tmp_path / "projects/repo")):
        reader = replace(confined, cwd=cwd, confinement=Confinement(hidden=confined.confinement.hidden))
        assert (await run_shell("test -e .git && ! touch x", reader, 20)).code == 0


async def test_the_spill_file_can_be_read(confined):
    await run_shell("seq 50000", confined, 20)
    assert (await run_shell("tail -n1 ../spill/*", confined, 20)).output == "50000\n"


async def test_a_background_process_lasts_until_it_is_killed_or_swept(confined, owner):
    first, second = map(int, (await run_shell("sleep 600 & echo $!; sleep 600 & echo $!", confined, 20)).output.split())
    assert (await run_shell(f"kill {first}", confined, 20)).code == 0
    await until(lambda: not alive(first))
    assert alive(second) and await owner.sweep("agent") and not alive(second)


async def test_python_makes_a_venv_and_uses_shared_memory(confined):
    Path(confined.cwd, "job.py").write_text("import multiprocessing, pty; multiprocessing.Lock(); pty.openpty()")
    command = f"'{sys.executable}' -m venv --without-pip venv && venv/bin/python job.py"
    assert (await run_shell(command, confined, 60)).code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
async def test_a_missing_or_broken_sandbox_says_how_to_get_one(monkeypatch, tmp_path):
    program = tmp_path / "bwrap"
    monkeypatch.setattr(sandbox, "_bwrap", lambda: str(program))
    monkeypatch.setattr(sandbox, "_probed", {})
    assert "apt install bubblewrap" in await sandbox_problem()
    program.write_text("#!/bin/sh\necho 'setting up uid map: Permission denied' >&2; exit 1")
    program.chmod(0o755)
    assert "not installed" in await sandbox_problem()
    monkeypatch.setattr(sandbox, "_probed", {})
    problem = await sandbox_problem()
    assert "uid map" in problem and "user namespaces" in problem


RULES = rules_of(
    Confinement(("/t/state/tree",), ('/t/a/my "repo"', "/t/state/tree/.git"), ("/t/state",)),
    visible=["/t/state/spill"],
    scratch=["/t", "/t/state/cache"],
)


def test_the_most_specific_path_wins():
    expected = {
        "/elsewhere": "read",
        "/t/x": "write",
        "/t/states": "write",
        '/t/a/my "repo"/x': "read",
        "/t/state/cache/x": "none",
        "/t/state/spill/x": "read",
        "/t/state/tree/.gitignore": "write",
        "/t/state/tree/.git": "read",
    }
    assert {path: access_to(path, RULES) for path in expected} == expected


def test_the_macos_profile_puts_specific_rules_after_general_ones():
    lines = seatbelt_profile(RULES).splitlines()
    in_order = [
        "(deny file-write*)",
        '(allow file-write* (subpath "/t"))',
        '(deny file-read-data (subpath "/t/state"))',
        '(deny network-outbound (remote unix-socket (subpath "/t/state")))',
        '(allow file-write* (subpath "/t/state/tree"))',
        '(deny file-write* (subpath "/t/state/tree/.git"))',
        '(deny file-write-unlink (literal "/t/a"))',
    ]
    assert [line for line in lines if line in in_order] == in_order
    assert r'(deny file-write* (subpath "/t/a/my \"repo\""))' in lines


def test_the_note_names_every_folder_that_is_open_and_no_other(tmp_path):
    folders = [tmp_path / name for name in "abcde"]
    for folder in folders:
        folder.mkdir()
    note = sandbox.blocked_write_note("EROFS: EPERM:", Confinement((f"{tmp_path}/absent", *map(str, folders))))
    assert str(folders[-1]) in note and "absent" not in note
