import pytest

from legion_core.protocol.commands import PublishMr
from legion_core.protocol.errors import Refusal


@pytest.fixture(autouse=True)
def remote(project, monkeypatch):
    """A bare `origin`, and a `gh` that numbers its pull requests."""
    project.git("init", "-q", "--bare", "../remote.git")
    project.git("remote", "add", "origin", "../remote.git")
    script = '#!/bin/sh\n[ $1 = api ] || echo >> "$0.calls"; echo https://example.com/a/b/pull/$(grep -c "" "$0.calls")'
    project.write(project.folder / "bin/gh", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.folder}/bin", prepend=":")


async def test_publishing_pushes_the_users_commit(crew, project):
    await crew.work("w", "a=1")
    first = project.git("rev-parse", "HEAD")
    with pytest.raises(Refusal, match=rf"(?s)none of the history.*--with {first[:12]}`\.$"):
        await crew.engine.handle(PublishMr())
    assert not project.git("ls-remote", "origin")
    assert "/pull/1\nIt builds on 1 commit of main" in await crew.engine.handle(PublishMr(with_commits=(first,)))
    branch = crew.mr("w").branch
    assert project.git("log", "-1", "--format=%an", f"origin/{branch}") == "Test"
    project.git("config", "user.name", "Another commit")
    project.git("update-ref", "-d", f"refs/remotes/origin/{branch}")  # as in a clone of one branch
    assert "/pull/1" in await crew.engine.handle(PublishMr())
    theirs = project.git("commit-tree", "-p", f"origin/{branch}", "-m", "A reviewer's", "HEAD^{tree}")
    project.git("push", "-q", "origin", f"{theirs}:refs/heads/{branch}")
    with pytest.raises(Refusal, match="Someone has pushed"):
        await crew.engine.handle(PublishMr())
    assert theirs in project.git("ls-remote", "origin")
    project.git("push", "-q", "origin", f":{branch}")
    assert "/pull/2" in await crew.engine.handle(PublishMr(with_commits=(first,)))


async def test_a_commit_that_the_user_has_dropped_is_never_pushed(crew, project):
    project.git("push", "-q", "origin", "main")
    project.commit({"secret": "hunter2"})
    await crew.work("w", "a=1", "test -f secret -o -f example")
    project.git("update-ref", "refs/remotes/private/main", "HEAD")
    project.git("reset", "-q", "--hard", "HEAD^")
    with pytest.raises(Refusal, match=r"Nothing was pushed.*fails verification"):
        await crew.engine.handle(PublishMr())
    assert not project.git("ls-remote", "origin", "legion/*")
    project.commit({"example": ""})
    await crew.engine.handle(PublishMr(with_commits=(project.git("rev-parse", "HEAD"),)))
    pushed = project.git("log", "--format=", "--name-only", f"origin/{crew.mr('w').branch}")
    assert pushed.split() == ["a", "example", "notes.txt"]


async def test_only_the_commit_that_was_shown_is_published(crew, project):
    await crew.work("w", "a=1")
    with pytest.raises(Refusal, match="has changed"):
        await crew.engine.handle(PublishMr("w", "0" * 40))
    assert not project.git("ls-remote", "origin")


async def test_work_is_put_on_what_the_remote_has_and_verified_there(crew, project):
    project.git("push", "-q", "origin", "main")
    project.git("update-ref", "-d", "refs/remotes/origin/main")  # so only the remote knows what it has
    project.commit({"private": ""})
    project.git("update-ref", "refs/remotes/backup/main", "HEAD")
    await crew.work("w", "a=1", "ls; test -f a")
    offered = crew.mr("w").commit
    assert "without 1 commit of main" in await crew.engine.handle(PublishMr())
    pushed = project.git("log", "--format=", "--name-only", f"origin/{crew.mr('w').branch}")
    assert pushed.split() == ["a", "notes.txt"]
    assert crew.mr("w").commit == offered


@pytest.mark.parametrize(("change", "check"), [("a=1", "test -f a -a -f private"), ("private=theirs", "true")])
async def test_work_that_needs_unpushed_commits_goes_only_once_each_is_named(crew, project, change, check):
    project.git("push", "-q", "origin", "main")
    project.commit({"private": "mine"})
    project.commit({"more": ""})
    newer, older = project.git("rev-parse", "HEAD", "HEAD^").split()
    await crew.work("w", change, check)
    for named in [(), (newer,), (newer, older[:3]), ("",)]:
        with pytest.raises(Refusal, match=rf"(?s)UNPUSHED.*Write private.*--with {newer[:12]},{older[:12]}"):
            await crew.engine.handle(PublishMr(with_commits=named))
    assert not project.git("ls-remote", "origin", "legion/*")
    await crew.engine.handle(PublishMr(with_commits=(newer[:7], older)))
    assert project.git("rev-parse", f"origin/{crew.mr('w').branch}^") == newer
