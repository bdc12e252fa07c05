"""An agent's git works on a repository of its own, which keeps up with what Legion commits."""

import shutil

import pytest

from tests.support.model import launch


async def ask(puppet, command):
    """What the command printed, and nothing else that the agent heard."""
    heard = await puppet.run(f"echo @@; {{ {command}; }} 2>&1; echo @@")
    return heard.split("@@")[1].strip()


async def test_it_follows_checkpoints_and_merged_children_and_keeps_the_agents_stash(crew, project):
    lead = await crew.puppet("centurion", "lead")
    await lead.freeze("true")
    await lead.run("echo aside > notes.txt; git stash -q; echo 1 > own")
    assert "?? own" in await ask(lead, "git status -s")
    await lead.do(launch("worker", "<<write side=1>>", name="side", worktree=True))
    assert await ask(lead, "git status -s own; git ls-tree --name-only HEAD own") == "own"
    assert "Merged" in await lead.mr("merge", "side")
    assert await ask(lead, "git rev-parse HEAD") == project.git("rev-parse", crew.job("lead").branch)
    assert await ask(lead, "git status -s own side; git show HEAD:side") == "1"
    assert await ask(lead, "git stash pop -q; cat notes.txt") == "aside"


async def test_what_the_agent_commits_is_delivered_as_files_and_the_users_repository_is_untouched(crew, project):
    config = project.read(".git/config")
    author = await crew.puppet("worker", "w")
    script = "git switch -qc mine && git mv notes.txt moved && git commit -qm Mine && git tag v1 && git config a.b c"
    assert await ask(author, f"{script} && touch loose && git log --format=%s -1") == "Mine"
    await crew.finish(author, "w")
    await crew.merge("w")
    assert project.git("ls-files").split() == ["loose", "moved"]
    assert "Mine" not in project.git("log", "--all", "--format=%s")
    assert not project.git("tag")
    assert project.read(".git/config") == config
    assert crew.is_tidy()


def submodule(project):
    library = project.folder / "library"
    project.git("clone", "-q", ".", str(library))
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    project.git("commit", "-qm", "Add the library")
    return "git -C lib log --format=%s | grep notes.txt && git submodule status | grep '^ '"


def lfs(project):
    if not shutil.which("git-lfs"):
        pytest.skip("git-lfs is not on PATH")
    project.git("lfs", "install", "--local")
    project.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "big\n"})
    return "rm old.bin && git restore old.bin && grep -x big old.bin"


def sparse(project):
    project.commit({"in/a": "", "out/a": ""})
    project.git("sparse-checkout", "set", "--sparse-index", "in")
    return "test ! -e out && git sparse-checkout list | grep -x in"


def shallow(project):
    project.commit({"second": ""})
    origin = project.repo.rename(project.folder / "origin")
    project.repo.mkdir()
    project.git("clone", "-q", "--depth=1", origin.as_uri(), ".")
    return "git rev-list --count origin/main | grep -x 1"


def sha256(project):
    shutil.rmtree(project.repo / ".git")
    project.git("init", "-q", "-b", "main", "--object-format=sha256")
    project.commit({"notes.txt": "one\n"})
    return "git rev-parse --show-object-format | grep sha256"


@pytest.mark.parametrize("kind", [submodule, lfs, sparse, shallow, sha256])
async def test_it_works_in_repositories_as_people_have_them(closed, project, kind):
    check = kind(project)
    async with closed.open() as crew:
        author = await crew.puppet("worker", "w", verify=(check, 'test -z "$(git status -s)"'))
        assert await ask(author, f"({check}) >/dev/null && git status -s && echo fine") == "fine"
        script = "echo new > new.bin && git add . && git stash -q && git stash pop -q && git commit -qam Mine"
        assert await ask(author, f"{script} && git show --format= --name-only") == "new.bin"
        assert "is open" in await crew.finish(author, "w")
        await crew.merge("w")
    assert project.git("show", "--format=", "--name-only") == "new.bin"
    assert project.read("new.bin") == "new\n"
    assert crew.is_tidy()
