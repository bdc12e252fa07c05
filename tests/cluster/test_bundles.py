import os
import subprocess

import pytest

from legion_core.cluster import notes, places, wire
from legion_core.config.settings import LegionSettings
from legion_core.git import bundles
from legion_core.git.repository import Repository
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal

REF = "refs/legion/bundle-1"


class Pair:
    """The user's repository, and a host's copy of it in which anything can be forged."""

    def __init__(self, project, repository):
        self.project, self.repository, self.base = project, repository, project.git("rev-parse", "HEAD")
        self.host, self.path = project.folder / "host", project.tmp / "bundle"
        project.git("clone", "-q", ".", str(self.host))

    def git(self, *arguments, input=b""):
        done = subprocess.run(["git", *arguments], cwd=self.host, input=input, capture_output=True, check=True)
        return done.stdout

    def put(self, kind, data):
        return self.git("hash-object", "-w", "--literally", "-t", kind, "--stdin", input=data).decode().strip()

    def commit(self, name=b"new.txt", mode=b"100644", target=None, parent=None):
        entry = b"%s %s\0%s" % (mode, name, bytes.fromhex(target or self.put("blob", b"new\n")))
        return self.git("commit-tree", "-p", parent or self.base, "-m", "m", self.put("tree", entry)).decode().strip()

    def offer(self, commit, refs=(REF,), objects=None):
        header = f"# v2 git bundle\n-{self.base}\n" + "".join(f"{commit} {ref}\n" for ref in refs) + "\n"
        objects = objects or self.git("rev-list", "--objects", commit, f"^{self.base}")
        self.path.write_bytes(header.encode() + self.git("pack-objects", "-q", "--stdout", input=objects))

    async def accept(self):
        return await bundles.accept(self.repository, self.path, REF, self.base)

    def state(self):
        return sorted(str(path) for path in (self.project.repo / ".git").rglob("*") if path.is_file())


async def repository_at(folder):
    return await Repository.open(folder, os.environ, os.environ)


@pytest.fixture
async def pair(project):
    return Pair(project, await repository_at(project.repo))


async def test_only_what_the_commit_reaches_is_let_in(pair):
    commit, stowaway = pair.commit(), pair.put("blob", b"a stowaway")
    pair.offer(commit, objects=pair.git("rev-list", "--objects", commit, f"^{pair.base}") + f"{stowaway}\n".encode())
    assert (await pair.accept()).id == commit
    assert pair.project.git("show", f"{commit}:new.txt") == "new"
    assert await pair.repository.git.ask("cat-file", "-e", stowaway) is None
    assert pair.project.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def cut_short(pair):
    pair.offer(pair.commit())
    pair.path.write_bytes(pair.path.read_bytes()[:-30])


HOSTILE = {
    "another ref": lambda pair: pair.offer(pair.commit(), ["refs/heads/main"]),
    "a second ref": lambda pair: pair.offer(pair.commit(), [REF, "refs/tags/v1"]),
    "a .git folder": lambda pair: pair.offer(pair.commit(b".GIT")),
    "a way up": lambda pair: pair.offer(pair.commit(b"..")),
    "a linked .gitmodules": lambda pair: pair.offer(pair.commit(b".gitmodules", b"120000")),
    "a submodule": lambda pair: pair.offer(pair.commit(b"inner", b"160000", pair.base)),
    "more history": lambda pair: pair.offer(pair.commit(b"b", parent=pair.commit())),
    "a missing tree": lambda pair: pair.offer(commit := pair.commit(), objects=f"{commit}\n".encode()),
    "no commit": lambda pair: pair.offer(blob := pair.put("blob", b"x"), objects=f"{blob}\n".encode()),
    "no bundle": lambda pair: pair.path.write_bytes(b"gitdir: /\n\n"),
    "cut short": cut_short,
}


@pytest.mark.parametrize("forge", HOSTILE.values(), ids=HOSTILE)
async def test_a_hostile_bundle_leaves_no_trace(pair, forge):
    forge(pair)
    before = pair.state()
    with pytest.raises(bundles.BadBundle):
        await pair.accept()
    assert pair.state() == before


@pytest.mark.parametrize("kind", ["shallow", "sha256"])
async def test_there_and_back(project, kind):
    project.commit({"notes.txt": "two\n"})
    folder, path = project.folder / kind, project.tmp / "bundle"
    if kind == "shallow":
        project.git("clone", "-q", "--depth=1", project.repo.as_uri(), str(folder))
    else:
        project.git("init", "-q", "--object-format=sha256", str(folder))
        project.git("-C", str(folder), "commit", "-q", "--allow-empty", "-m", "First")
    ours = await repository_at(folder)
    head, _ = await ours.head()
    order = wire.Open(
        **dict.fromkeys(("place", "cache"), kind),
        **dict.fromkeys(("secret_names", "install"), ()),
        base=head.id,
        ignored=b"",
        settings=LegionSettings(),
        subfolder=".",
        read_only=False,
        object_format="sha256" if kind == "sha256" else "sha1",
        shallow=(folder / ".git/shallow").read_text() if kind == "shallow" else "",
    )
    cache = await places.open_cache(order, os.environ)
    assert await bundles.create(ours.git, path, REF, head.id, ["f" * len(head.id)])  # a tip that is unknown here
    await places.take(cache, path, head.id)
    assert not await bundles.create(ours.git, path, REF, head.id, await places.tips(cache))

    checkout = Worktree(cache, project.tmp / "work")
    await checkout.create(head.id)
    (checkout.path / "new.txt").write_text("new\n")
    theirs = await checkout.checkpoint("Work")
    await bundles.create(cache.git, path, REF, theirs.id, [head.id])
    assert await bundles.accept(ours, path, REF, head.id) == theirs


async def test_a_comment_on_lfs_is_no_use_of_it(project):
    commit = project.commit({".gitattributes": "# *.psd filter=lfs\n*.txt text\n"})
    assert await bundles.check_portable((await repository_at(project.repo)).git, commit) is None


@pytest.mark.parametrize("name", ["../escape", "/tmp/escape", "link/escape", "a/.git/config", "a\0b"])
def test_notes_stay_in_their_folder(tmp_path, name):
    checkout, outside = tmp_path.resolve() / "work", tmp_path / "outside"
    (checkout / ".pi-legion").mkdir(parents=True)
    outside.mkdir()
    (outside / "secret").write_text("secret")
    (checkout / ".pi-legion/link").symlink_to(outside)
    (checkout / ".pi-legion/file").symlink_to(outside / "secret")
    with pytest.raises(Refusal):
        notes.update_notes(checkout, {}, {name: b"x"})
    assert notes.read_notes(checkout) == {}
    assert os.listdir(outside) == ["secret"]
