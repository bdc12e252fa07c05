import os
import shutil
import subprocess

import pytest

from legion_core.system.masking import MASK
from legion_core.tools.search import glob_matcher
from legion_core.workspace.rules import NONE, WRITE
from tests.system.support import KEY

FILES = {
    ".gitignore": "*.log\nbuild/\n",
    ".hidden.py": "needle\n",
    "a.py": "one\r\nNeedle(\r\nthree\r\n",
    "empty.py": "",
    "src/é b.py": "needle 12\n-v\n",
    "src/c.txt": "needle\n",
    "src/x.log": "needle\n",
    "build/out.py": "needle\n",
}


@pytest.fixture(autouse=True, params=["rg", "git"])
def repository(request, work, shell, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in {request.param, "git"}:
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    subprocess.run(["git", "init", "-q", "--template=", work], check=True, env=shell.env)
    shell.env["PATH"] = str(tmp_path / "bin")
    (tmp_path / ".gitignore").write_text("*\n")  # above the repository, so it does not count
    for name, text in FILES.items():
        (work / name).parent.mkdir(exist_ok=True)
        (work / name).write_text(text)


async def test_grep(ok):
    assert await ok("grep", pattern="needle") == ".hidden.py:1: needle\nsrc/c.txt:1: needle\nsrc/é b.py:1: needle 12"
    assert await ok("grep", pattern=r"\d+", path="src") == "src/é b.py:1: needle 12"
    assert await ok("grep", pattern="needle", path="src") == "src/c.txt:1: needle\nsrc/é b.py:1: needle 12"
    assert await ok("grep", pattern="-v") == "src/é b.py:2: -v"
    assert await ok("grep", pattern="needle", glob="src/*.{txt,log}") == "src/c.txt:1: needle"
    found = await ok("grep", pattern="needle(", literal=True, ignoreCase=True, context=1, path="a.py")
    assert found == "a.py-1- one\na.py:2: Needle(\na.py-3- three"
    assert await ok("grep", pattern="repositoryformatversion") == "No matches found"
    assert await ok("grep", pattern="needle", glob="*.rs") == "No matches found"


async def test_what_is_ignored_is_searched_when_it_is_named(ok):
    assert await ok("grep", pattern="needle", path="src/x.log") == "src/x.log:1: needle"
    assert await ok("grep", pattern="needle", path="build") == "build/out.py:1: needle"
    assert await ok("find", pattern="*", path="build") == "build/out.py"
    assert await ok("ls", path="build") == "out.py"


async def test_bad_searches_say_why(refused, work):
    os.mkfifo(work / "pipe")
    assert "INVALID_PARAMS" in await refused("grep", pattern="(")
    assert "a pipe" in await refused("grep", pattern="a", path="pipe")
    assert "not a glob" in await refused("find", pattern="{a,b")
    for tool in ("grep", "find", "ls"):
        assert "NOT_FOUND" in await refused(tool, pattern="a", path="no")


async def test_grep_is_capped_and_masks_before_it_cuts(ok, work):
    (work / "many").write_text(f"hit{'.' * 482}{KEY}{'.' * 200_000}\n" + f"hit{'.' * 99}\n" * 5000)
    text = await ok("grep", pattern="hit", limit=3)
    assert text.count("many:") == 3
    assert "Raise limit" in text
    assert MASK in text
    assert KEY[:10] not in text
    assert len((await ok("grep", pattern="hit", limit=99_999)).encode()) <= 50_000


async def test_find(ok, work):
    assert await ok("find", pattern="*.py") == ".hidden.py\na.py\nempty.py\nsrc/é b.py"
    assert await ok("find", pattern=f"{work}/src/*") == "src/c.txt\nsrc/é b.py"
    assert await ok("find", pattern="*.log") == "No files found"
    for pattern in ("src/**/*.txt", "./*.txt", f"{work}/src/*.txt", "!src/*.py"):
        assert await ok("find", pattern=pattern, path="src") == "src/c.txt"
    assert "Raise limit" in await ok("find", pattern="**/*", limit=2)


async def test_ls(ok, work):
    assert await ok("ls") == ".gitignore\n.hidden.py\na.py\nempty.py\nsrc/\n\n[And 1 that git ignores]"
    assert (await ok("ls", path="src", limit=1)).startswith("c.txt\n\n[There are more")
    (work / "new").mkdir()
    assert "empty" in await ok("ls", path="new")


async def test_hidden_folders_stay_hidden_but_for_the_workspace_and_the_spill(ok, refused, workspace, work, tmp_path):
    (tmp_path / ".gitignore").unlink()
    (tmp_path / "spill").mkdir()
    for name in ("ledger", "spill/output"):
        (tmp_path / name).write_text("needle")
    (work / "link").symlink_to(tmp_path / "ledger")
    workspace.rules = {str(tmp_path): NONE, str(work): WRITE, str(work / "src"): NONE, str(tmp_path / "spill"): WRITE}
    for tool, path in [("read", "../ledger"), ("read", "link"), ("grep", ".."), ("find", ".."), ("ls", "src")]:
        assert (await refused(tool, pattern="needle", path=path)).startswith("OUTSIDE_WORKSPACE")
    assert await ok("read", path="../spill/output") == "needle"
    assert await ok("grep", pattern="needle") == ".hidden.py:1: needle"
    assert await ok("find", pattern="*.txt") == "No files found"


def test_globs():
    paths = ["a.py", "src/a.py", "src/x/b.ts", "lib/src/[id].ts"]
    expected = {
        "*.py": paths[:2],
        "./*.py": paths[:1],
        "!*.py": paths[2:],
        "src/*": [paths[1], paths[3]],
        "./src/**": paths[1:3],
        "x/": [paths[2]],
        "**/?.{ts,p[xy]}": paths[:3],
        "[!a].*": [paths[2]],
        r"\[id\].ts": paths[3:],
        "src/[id].ts": paths[3:],
    }
    assert {glob: list(filter(glob_matcher(glob), paths)) for glob in expected} == expected
