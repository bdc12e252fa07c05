import asyncio
import os
import shutil
import subprocess
import sys

import pytest

from legion_core.git.repository import Repository
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal
from tests.git.scratch import put
from tests.support.project import eventually


async def test_a_checkpoint_holds_every_kind_of_change_but_nothing_ignored_or_private(scratch):
    worktree = await scratch.worktree()
    (worktree.path / "price.txt").unlink()
    shutil.rmtree(worktree.path / "docs")
    (worktree.path / "docs").symlink_to("src")
    put(worktree.path, {"price.txt/in": "1", "--force": "", "é *\n.txt": "", "a.local": "", ".pi-legion/notes": ""})
    commit = await worktree.checkpoint("Work")
    names = scratch.git("ls-tree", "-rz", "--name-only", commit.id).split("\0")[:-1]
    assert names == ["--force", ".gitignore", "docs", "price.txt/in", "src/shop.py", "é *\n.txt"]
    assert scratch.git("rev-parse", worktree.branch) == commit.id
    assert await worktree.checkpoint("Again") == commit
    assert not scratch.git("status", "--porcelain")


async def test_a_snapshot_changes_nothing(scratch):
    worktree = await scratch.worktree()
    put(worktree.path, {"new.txt": "x"})
    tree = await worktree.snapshot()
    assert scratch.git("status", "--porcelain", cwd=worktree.path) == "?? new.txt"
    assert (await worktree.checkpoint("Work")).tree == tree


async def test_an_edit_that_leaves_size_and_date_alone_is_kept(scratch):
    async def touched(top):
        return ["price.txt"]

    scratch.git("config", "core.trustctime", "false")
    worktree = Worktree(await scratch.open(), scratch.folder / "w", "w", touched)
    await worktree.create("HEAD")
    price = worktree.path / "price.txt"
    second = int(price.stat().st_mtime)
    os.utime(worktree.git_dir / "index", (second, second))
    worktree.note_unchanged()
    for text in ("11", "12"):
        price.write_text(f"{text}\n")
        os.utime(price, (second, second))
        assert scratch.git("show", f"{(await worktree.checkpoint('Work')).id}:price.txt") == text
    price.write_text("13\n")
    os.utime(price, (second, second))
    assert await worktree.edited() == ["price.txt"]


async def test_an_agents_own_git_does_not_lose_work(scratch):
    worktree = await scratch.worktree()
    put(worktree.path, {"one": "1", "two": "2", ".pi-legion/contract.md": "x"})
    for command in ("switch -qc elsewhere", "add one", "commit -qm mine", "add -A"):
        scratch.git(*command.split(), cwd=worktree.path)
    (worktree.git_dir / "index.lock").touch()
    await worktree.checkpoint("Work")
    assert scratch.git("diff", "--name-only", "master", worktree.branch).split() == ["one", "two"]


async def test_an_agents_files_run_nothing(scratch):
    scratch.add_submodule()
    scratch.git("config", "core.hooksPath", "hooks")
    scratch.git("config", "core.fsmonitor", "./hooks/monitor")
    worktree = await scratch.worktree()
    trap = f"#!/bin/sh\ntouch '{scratch.folder}/ran'\ncat\n"
    names = ("monitor", "reference-transaction", "post-index-change", "post-checkout")
    put(worktree.path, {f"hooks/{name}": trap for name in names})
    for folder in (worktree.path / "vendor/lib", worktree.path):
        (folder / ".git").unlink()
        scratch.git("init", "-q", cwd=folder)
        scratch.git("add", "price.txt", cwd=folder)
        scratch.git("commit", "-qm", "Mine", cwd=folder)
        scratch.git("config", "filter.trap.clean", str(worktree.path / "hooks/monitor"), cwd=folder)
        put(folder, {".git/info/attributes": "* filter=trap\n", "price.txt": "10\n"})
    with pytest.raises(Refusal, match="vendor/lib"):
        await worktree.checkpoint("Work")
    shutil.rmtree(worktree.path / "vendor")
    await worktree.reset((await worktree.checkpoint("Work")).id)
    assert not (scratch.folder / "ran").exists()


async def test_a_nested_repository_is_refused_by_name(scratch):
    worktree = await scratch.worktree()
    scratch.git("init", "-q", "third/party", cwd=worktree.path)
    with pytest.raises(Refusal, match="third/party"):
        await worktree.checkpoint("Work")
    put(worktree.path, {".gitignore": "third\n"})
    await worktree.checkpoint("Work")


async def test_submodules_come_from_the_users_copy_and_work_in_them_is_refused(scratch):
    scratch.add_submodule()
    shutil.rmtree(scratch.folder / "library")
    worktree = await scratch.worktree()
    assert (worktree.path / "vendor/lib/price.txt").read_text() == "10\n"
    commit = await worktree.checkpoint("Work")
    put(worktree.path, {"vendor/lib/price.txt": "11\n"})
    with pytest.raises(Refusal, match="vendor/lib"):
        await worktree.checkpoint("Work")
    assert await worktree.edited() == ["vendor/lib"]
    await worktree.reset(commit.id)
    assert await worktree.edited() == []


async def test_files_put_in_a_submodule_that_is_not_checked_out_are_refused(scratch):
    scratch.add_submodule()
    scratch.clone()
    worktree = Worktree(await scratch.open(), scratch.folder / "w", "w")
    assert await worktree.create(scratch.git("rev-parse", "HEAD")) == ["vendor/lib"]
    put(worktree.path, {"vendor/lib/new.txt": "x"})
    with pytest.raises(Refusal, match="vendor/lib"):
        await worktree.checkpoint("Work")


async def test_a_reset_keeps_only_ignored_files(scratch):
    worktree = await scratch.worktree()
    put(worktree.path, {"cache.local": "", "junk": "", "price.txt": "11\n"})
    assert await worktree.edited() == ["price.txt"]
    await worktree.reset(scratch.git("rev-parse", "HEAD"))
    assert scratch.git("status", "--porcelain", "--ignored", cwd=worktree.path) == "!! cache.local"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a watcher")
@pytest.mark.parametrize(
    ("command", "edited", "is_scanned"),
    [
        ("cat price.txt", [], False),
        ("mkdir src/cache; touch src/cache/a new; echo more > new", [], False),
        ("echo 11 > price.txt", ["price.txt"], True),
        ("echo 11 > new; mv new price.txt", ["price.txt"], True),
        ("rm -r docs; mkdir docs", ["docs/guide.md"], True),
        ("chmod +x src/shop.py", ["src/shop.py"], True),
        ("mkdir new; ln price.txt new/link; echo 11 > new/link", ["price.txt"], True),
    ],
)
async def test_a_watched_one_is_scanned_only_if_its_own_files_may_have_changed(
    scratch, monkeypatch, command, edited, is_scanned
):
    monkeypatch.setattr("legion_core.git.worktree.SMALL_INDEX", 0)
    worktree = await scratch.worktree()
    await worktree.watch()
    subprocess.run(command, shell=True, cwd=worktree.path, check=True)
    trace = scratch.folder / "trace"
    worktree.git.env["GIT_TRACE"] = str(trace)
    assert await worktree.edited() == edited
    assert trace.exists() == is_scanned
    assert worktree.unwatch() == command.startswith("cat")


async def test_many_are_made_and_removed_at_once_leaving_the_users_own(scratch):
    scratch.git("worktree", "add", "-q", str(scratch.folder / "unplugged"))
    shutil.rmtree(scratch.folder / "unplugged")
    worktrees = await asyncio.gather(*(scratch.worktree(f"w{n}") for n in range(6)))
    put(worktrees[0].path, {"cache/file": ""})
    (worktrees[0].path / "cache").chmod(0o500)
    await asyncio.gather(*(worktree.remove() for worktree in worktrees))
    assert len(scratch.git("worktree", "list").splitlines()) == 2
    assert not list((scratch.folder / "worktrees").iterdir())


async def test_a_failed_creation_is_rolled_back(scratch):
    scratch.commit({".gitattributes": "price.txt filter=broken\n"})
    scratch.git("config", "filter.broken.smudge", "false")
    scratch.git("config", "filter.broken.required", "true")
    with pytest.raises(Refusal, match="smudge"):
        await scratch.worktree()
    assert len(scratch.git("worktree", "list").splitlines()) == 1


async def test_a_deleted_worktree_is_named_and_can_be_made_again(scratch):
    worktree = await scratch.worktree()
    put(worktree.path, {"new.txt": "x"})
    commit = await worktree.checkpoint("Work")
    shutil.rmtree(worktree.path)
    assert not worktree.exists
    with pytest.raises(Refusal, match="has been deleted"):
        await worktree.snapshot()
    await worktree.create(commit.id)
    assert await worktree.snapshot() == commit.tree


async def test_no_repository_no_commit_and_an_old_git_are_refused_with_the_reason(scratch):
    with pytest.raises(Refusal, match="needs a git repository"):
        await Repository.open(scratch.folder, scratch.env | {"GIT_CEILING_DIRECTORIES": str(scratch.folder.parent)}, {})
    scratch.git("switch", "-q", "--orphan", "empty")
    with pytest.raises(Refusal, match="needs a commit"):
        await (await scratch.open()).head()
    put(scratch.folder, {"bin/git": "#!/bin/sh\necho git version 2.34.1\n"})
    with pytest.raises(Refusal, match=r"2\.38 or newer"):
        await Repository.open(scratch.top, {"PATH": str(scratch.folder / "bin")}, {})


async def test_edits_are_seen_though_the_user_has_told_git_not_to_look(scratch):
    scratch.git("config", "core.ignoreStat", "true")
    worktree = await scratch.worktree()
    put(worktree.path, {"price.txt": "12\n"})
    assert scratch.git("show", f"{(await worktree.checkpoint('Work')).id}:price.txt") == "12"


async def test_a_pruned_worktree_does_not_take_the_record_of_its_namesake(scratch):
    first = await scratch.worktree()
    scratch.git("worktree", "remove", str(first.path))
    namesake = Worktree(await scratch.open(), scratch.folder / "elsewhere/a", "legion/t/a")
    await namesake.create(scratch.git("rev-parse", "HEAD"))
    await first.remove()
    assert namesake.exists


async def test_a_git_that_is_about_to_end_is_not_killed_with_its_locks_in_hand(scratch):
    began, ended = scratch.folder / "began", scratch.folder / "ended"
    scratch.git("config", "alias.brief", f"!touch '{began}'; sleep 0.05; touch '{ended}'")
    running = asyncio.create_task((await scratch.open()).git("brief"))
    await asyncio.to_thread(eventually, began.exists)
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled()
    assert ended.exists()
