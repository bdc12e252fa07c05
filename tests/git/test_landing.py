import asyncio
import shutil
import subprocess

import pytest

from legion_core.git import publishing, reading
from legion_core.git.backup import Backup
from legion_core.git.committer import Committer
from legion_core.git.landing import fast_forward, holder_of
from legion_core.git.repository import Repository
from legion_core.protocol.errors import Refusal
from tests.git.scratch import Scratch, put


async def land(scratch, change, branch="master"):
    repository = await scratch.open()
    tip = await repository.tip(branch)
    merged = await repository.merge(tip, await repository.find(change.id + "^"), change)
    committer = await Committer.of(repository, None, 20)
    commit = await committer.commit(merged.tree, tip.id, "Reprice\n\n# Why\n")
    return await fast_forward(repository, await holder_of(repository, branch), branch, tip.id, commit.id)


def linked(scratch):
    scratch.git("worktree", "add", "-q", str(scratch.folder / "linked"))
    scratch.top = scratch.folder / "linked"


def lfs(scratch):
    if not shutil.which("git-lfs"):
        pytest.skip("git-lfs is not on PATH")
    scratch.git("lfs", "install", "--local")
    scratch.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "big\n"})


def reftable(scratch):
    scratch.git("init", "-q", "--ref-format=reftable", str(scratch.folder / "probe"), check=False)
    if not (scratch.folder / "probe").exists():
        pytest.skip("this git has no reftable")
    scratch.__init__(scratch.folder, "table", "--ref-format=reftable")


KINDS = {
    "reftable": reftable,
    "plain": lambda scratch: None,
    "sha256": lambda scratch: scratch.__init__(scratch.folder, "long", "--object-format=sha256"),
    "detached": lambda scratch: scratch.git("switch", "-q", "--detach"),
    "shallow": lambda scratch: (scratch.commit({"second": ""}), scratch.clone("--depth=1")),
    "partial": lambda scratch: scratch.clone("--filter=blob:none", "--sparse"),
    "sparse": lambda scratch: scratch.git("sparse-checkout", "set", "--sparse-index", "src"),
    "linked": linked,
    "submodule": Scratch.add_submodule,
    "lfs": lfs,
    "autocrlf": lambda scratch: scratch.git("config", "core.autocrlf", "true"),
    "no identity": lambda scratch: put(scratch.folder, {"home/.gitconfig": "[user]\nuseConfigOnly = true\n"}),
}


@pytest.mark.parametrize("kind", KINDS)
async def test_work_lands_in_repositories_as_people_have_them(scratch, kind):
    KINDS[kind](scratch)
    repository = await scratch.open()
    base, branch = await repository.head()
    change = await scratch.change({"price.txt": "12\n", "new.bin": "data\n", "docs/new.md": "new\n"})
    size = await reading.size(repository, base.tree, change.tree)
    assert size.files == ("docs/new.md", "new.bin", "price.txt")
    assert size.deletions == 1
    assert "+12" in await reading.patch(repository, base.tree, change.tree)
    assert await reading.log(repository, base.id, change.id) == [reading.Entry(change, "Work")]
    assert await land(scratch, change, branch)
    assert scratch.git("rev-parse", "HEAD^", "HEAD^{tree}").split() == [base.id, change.tree]
    assert scratch.read("new.bin") == "data\n"
    assert not scratch.git("status", "--porcelain")
    assert ("git-lfs" in scratch.git("show", "HEAD:new.bin")) == (kind == "lfs")
    assert not (scratch.folder / "worktrees/a/dev").exists()


async def test_a_start_from_a_subfolder_or_a_hook_finds_the_repository(scratch):
    env = scratch.env | {"GIT_DIR": "nowhere", "GIT_INDEX_FILE": "nowhere"}
    repository = await Repository.open(scratch.top / "src", env, env)
    assert repository.top == scratch.top


async def test_a_commit_that_the_user_dropped_does_not_come_back(scratch):
    scratch.commit({"secret": "x"})
    change = await scratch.change({"price.txt": "12\n"})
    scratch.git("reset", "-q", "--hard", "HEAD^")
    await land(scratch, change)
    assert scratch.read("price.txt") == "12\n"
    assert not (scratch.top / "secret").exists()


async def test_a_huge_file_does_not_crowd_out_a_patch_which_is_cut_at_its_limit(scratch, monkeypatch):
    monkeypatch.setattr(reading, "MAX_PATCH", 1000)
    repository = await scratch.open()
    base, _ = await repository.head()
    change = await scratch.change({"a.csv": "1\n" * 600, "bé.py": "seen\n", "c": "2\n" * 400, "d": "unseen\n"})
    patch = await reading.patch(repository, base.tree, change.tree)
    assert "b/bé.py" in patch
    assert "+seen" in patch
    assert "+unseen" not in patch
    assert "cut here" in patch


async def test_a_conflict_names_its_files(scratch):
    repository = await scratch.open()
    base, _ = await repository.head()
    change = await scratch.change({"price.txt": "12\n"})
    scratch.commit({"price.txt": "11\n"})
    merged = await repository.merge(await repository.tip("master"), base, change)
    assert merged.conflicts == ("price.txt",)
    assert "Merge conflict in price.txt" in merged.account
    assert await repository.unresolved(merged.tree, merged.conflicts) == ["price.txt"]


@pytest.mark.parametrize("mine", ["price.txt", "new.txt", "kept.local"])
async def test_the_users_files_in_the_way_refuse_the_merge(scratch, mine):
    change = await scratch.change({"price.txt": "12\n", "new.txt": "", "kept.local": "", ".gitignore": ""})
    scratch.git("config", "merge.autoStash", "true")
    put(scratch.top, {mine: "mine\n"})
    with pytest.raises(Refusal, match=mine):
        await land(scratch, change)
    assert scratch.read(mine) == "mine\n"
    assert scratch.git("rev-list", "--count", "HEAD") == "1"


async def test_other_edits_survive_and_a_lock_is_left_alone(scratch):
    change = await scratch.change({"price.txt": "12\n"})
    put(scratch.top, {"src/shop.py": "staged\n", "docs/guide.md": "edited\n"})
    scratch.git("add", "src")
    scratch.git("config", "branch.master.mergeOptions", "--squash")
    put(scratch.top, {".git/index.lock": ""})
    with pytest.raises(Refusal, match=r"index\.lock"):
        await land(scratch, change)
    (scratch.top / ".git/index.lock").unlink()
    assert await land(scratch, change)
    assert scratch.git("status", "--porcelain").splitlines() == ["M docs/guide.md", "M  src/shop.py"]


async def test_a_rebase_in_progress_refuses_the_merge(scratch):
    scratch.commit({"second": ""})
    change = await scratch.change({"price.txt": "12\n"})
    scratch.git("rebase", "--exec", "false", "HEAD^", check=False)
    assert (await (await scratch.open()).head())[1] == "master"
    with pytest.raises(Refusal, match="rebase"):
        await land(scratch, change)


async def test_the_branch_is_followed_wherever_it_is_checked_out(scratch):
    first, second = await scratch.change({"one": ""}), await scratch.change({"two": ""}, "b")
    scratch.git("switch", "-qc", "other")
    await land(scratch, first)
    assert not (scratch.top / "one").exists()
    scratch.git("worktree", "add", "-q", str(scratch.folder / "there"), "master")
    await land(scratch, second)
    assert {"one", "two"} <= {path.name for path in (scratch.folder / "there").iterdir()}
    with pytest.raises(Refusal, match="detached"):
        await holder_of(await scratch.open(), None)


async def test_a_target_that_moved_is_not_touched(scratch):
    old = scratch.commit({"second": ""})
    change = await scratch.change({"price.txt": "12\n"})
    scratch.git("reset", "-q", "--hard", "HEAD^")
    repository = await scratch.open()
    assert not await fast_forward(repository, repository.git, "master", old, change.id)
    scratch.git("reset", "-q", "--hard", old)
    scratch.git("switch", "-qc", "other")
    assert not await fast_forward(repository, repository.git, "master", old, change.id)
    assert scratch.read("price.txt") == "10\n"


async def test_a_branch_that_is_switched_to_as_it_lands_does_not_keep_it(scratch, monkeypatch):
    old = scratch.commit({"second": ""})
    change = await scratch.change({"price.txt": "12\n"})
    put(scratch.top, {"second": "mine"})
    take = Backup.take

    async def switching(*arguments):
        monkeypatch.undo()
        scratch.git("switch", "-qc", "other")
        await take(*arguments)

    monkeypatch.setattr(Backup, "take", switching)
    assert not await land(scratch, change)
    assert scratch.git("rev-parse", "other", "master").split() == [old, old]
    assert scratch.git("status", "-s").split() == ["M", "second"]


async def test_the_users_hooks_are_found_and_none_runs_outside_a_workspace(scratch):
    trap = f"#!/bin/sh\ntouch '{scratch.folder}/ran'\n"
    scratch.commit({"hooks/commit-msg": trap})
    assert (await Committer.of(await scratch.open(), None, 20)).hooks is None
    scratch.git("config", "core.hooksPath", "hooks")
    assert (await Committer.of(await scratch.open(), None, 20)).hooks == str(scratch.top / "hooks")
    await land(scratch, await scratch.change({"price.txt": "12\n", "hooks/post-merge": trap}))
    assert scratch.git("log", "-1", "--format=%an%n%B") == "Test\nReprice\n\n# Why"
    assert not (scratch.folder / "ran").exists()


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not on PATH")
async def test_only_the_users_commit_is_signed(scratch):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", scratch.folder / "key"], check=True)
    for key, value in {"gpg.format": "ssh", "user.signingKey": scratch.folder / "key", "commit.gpgSign": "on"}.items():
        scratch.git("config", key, str(value))
    change = await scratch.change({"price.txt": "12\n"})
    await land(scratch, change)
    assert "gpgsig" in scratch.git("cat-file", "commit", "HEAD")
    assert "gpgsig" not in scratch.git("cat-file", "commit", change.id)


async def test_publishing_pushes_and_passes_text_as_text(scratch):
    with pytest.raises(Refusal, match="no remote"):
        await publishing.remote_of(await scratch.open(), "master")
    scratch.clone()
    script = f"#!/bin/sh\nprintf '%s\\n' \"$@\" > '{scratch.folder}/args'\necho https://example.com/a/b/pull/7\n"
    put(scratch.folder, {"bin/gh": script})
    scratch.env["PATH"] = f"{scratch.folder}/bin:{scratch.env['PATH']}"
    repository, change = await scratch.open(), await scratch.change({"price.txt": "12\n"})
    await publishing.push(repository, await publishing.remote_of(repository, "master"), change.id, "legion/s/a", [], {})
    assert change.id in scratch.git("ls-remote", "origin", "legion/s/a")
    url = await publishing.open_request(repository, "origin", "legion/s/a", "master", "--web $(x)\n\nWhy")
    assert url.endswith("/pull/7")
    assert "--title=--web $(x)\n" in (scratch.folder / "args").read_text()


@pytest.mark.parametrize(
    ("origin", "upstream", "program", "head"),
    [
        ("git@github.com:me/gitlab-tools.git", None, "gh", "--head=b"),
        ("git@github.com:me/shop.git", "https://github.com/org/shop", "gh", "--head=me:b"),
        ("ssh://git@gitlab.com:22/me/sub/shop.git", "git@gitlab.com:org/shop.git", "glab", "--head=me/sub/shop"),
        ("https://code.example.com/me/shop.git", "../mirror.git", "glab", "--source-branch=b"),
    ],
)
async def test_a_pull_request_is_opened_by_the_program_that_knows_the_host(scratch, origin, upstream, program, head):
    """The remotes are only names here: nothing is pushed, and both programs are scripts."""
    opens = f"#!/bin/sh\nprintf '%s\\n' \"$@\" > '{scratch.folder}/args'\necho https://example.com/a/b/pull/7\n"
    put(scratch.folder, {"bin/gh": "#!/bin/sh\nexit 1", "bin/glab": "#!/bin/sh\nexit 1", f"bin/{program}": opens})
    scratch.env["PATH"] = f"{scratch.folder}/bin:{scratch.env['PATH']}"
    scratch.git("remote", "add", "origin", origin)
    if upstream:
        scratch.git("remote", "add", "upstream", upstream)
    await publishing.open_request(await scratch.open(), "origin", "b", "master", "Title\n\nWhy")
    arguments = (scratch.folder / "args").read_text().splitlines()
    assert next(word for word in arguments if word.startswith(("--head", "--source"))) == head


@pytest.mark.parametrize("kind", ["plain", "reftable"])
async def test_an_unfinished_revert_refuses_the_merge(scratch, kind):
    KINDS[kind](scratch)
    change = await scratch.change({"new.txt": ""})
    scratch.git("revert", "--no-commit", scratch.commit({"price.txt": "11\n"}))
    with pytest.raises(Refusal, match="a revert in progress"):
        await land(scratch, change)


async def test_a_branch_waits_for_a_reftable_that_is_locked(scratch):
    reftable(scratch)
    repository, lock = await scratch.open(), scratch.top / ".git/reftable/tables.list.lock"
    lock.touch()
    asyncio.get_running_loop().call_later(0.3, lock.unlink)
    await repository.set_branch("other", "HEAD")
    assert await repository.tip("other")


@pytest.mark.parametrize("lock", ["HEAD.lock", "refs/heads/master.lock"])
async def test_a_locked_branch_refuses_the_merge_before_any_file_changes(scratch, lock):
    change = await scratch.change({"price.txt": "12\n"})
    put(scratch.top, {f".git/{lock}": ""})
    with pytest.raises(Refusal, match=lock):
        await land(scratch, change)
    assert scratch.read("price.txt") == "10\n"
    assert (scratch.top / ".git" / lock).exists()


@pytest.mark.parametrize(
    ("folder", "mine"),
    [("vendor/lib", "price.txt"), ("vendor", "lib/price.txt"), ("docs", "new.txt"), ("docs", "a.local")],
)
async def test_a_file_never_replaces_a_folder_that_holds_the_users_work(scratch, folder, mine):
    scratch.add_submodule()
    worktree = await scratch.worktree()
    shutil.rmtree(worktree.path / folder)
    put(worktree.path, {folder: "a file now\n"})
    put(scratch.top / folder, {mine: "mine\n"})
    with pytest.raises(Refusal, match=folder):
        await land(scratch, await worktree.checkpoint("Work"))
    assert scratch.read(f"{folder}/{mine}") == "mine\n"
