"""The snapshot store, on real files and real git."""

import errno
import os
import stat
import sys
import time

import pytest

from legion_core.git.repository import Repository
from legion_core.git.status import status_of
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal
from legion_core.workspace.snapshots import leases, scanner, selection
from legion_core.workspace.snapshots.git_state import GitState
from legion_core.workspace.snapshots.objects import Objects
from legion_core.workspace.snapshots.places import DAY, unused_stores
from legion_core.workspace.snapshots.records import Call, Turn
from legion_core.workspace.snapshots.store import Store
from legion_core.workspace.snapshots.writing import Writer
from tests.undo.checkout import SESSION


def full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("setup", "command"),
    [
        ("echo '* text eol=crlf ident' > .gitattributes; printf 'a\\r\\n$Id$\\n' > f", "rm f"),
        ("git init -q inner; cd inner; echo a > a; git add a; git commit -qm a", "rm -rf inner"),
        ("mkdir build; echo source > build/x; git add build; echo build > .gitignore", "rm -r build"),
        ("mkdir dist; echo 'nothing ignores it' > dist/x", "rm -r dist"),
        (
            "echo '{\"target\": \"es5\"}' > tsconfig.json; echo 'build: ; true' > Makefile; git add .\n"
            "for d in build dist target vendor plan.a; do mkdir $d; echo mine > $d/x; echo $d >> .gitignore; done",
            "rm -r build dist target vendor plan.a",
        ),
        ("touch composer.json; mkdir -p vendor/composer; touch vendor/composer/installed.json", "rm -r vendor"),
        ("mkdir -p a/empty; echo x > a/x; chmod 555 a", "chmod 755 a; rm -r a"),
        ("head -c 700000 /dev/urandom > big", "echo more >> big"),
        ("ln long twin", "echo more >> twin"),
        ("", "ln -f long price.txt"),
        ("", "ln long twin; echo more >> twin"),
        ("mkdir -p a/b; echo x > a/b/x", "mv a c; echo y > c/b/x; ln -s c a"),
        (
            "git gc -q",
            "rm long; git commit -qa --amend -m less; git reflog expire --expire=now --all; git gc -q --prune=now",
        ),
    ],
)
def test_files_come_back_exactly_and_go_again(checkout, setup, command):
    checkout.sh(setup)
    before = checkout.files()
    checkout.agent(command)
    after = checkout.files()
    checkout.store.prune()
    checkout.history.undo()
    assert checkout.files() == before
    checkout.history.redo()
    assert checkout.files() == after


def test_hard_links_are_still_one_file(checkout):
    checkout.sh("ln long ../outside")
    checkout.agent("echo more > long")
    checkout.history.undo()
    assert checkout.read("../outside").startswith("1\n2\n")


@pytest.mark.parametrize("where", ["shop", "worktree"])
def test_an_edit_through_a_hard_link_is_undone_with_no_witness(checkout, where):
    checkout.sh("git worktree add -q ../worktree")
    history = checkout.store.history(checkout.top.with_name(where))
    turn = checkout.new_turn()
    number = history.begin(Call(turn, turn))
    checkout.sh(f"cd ..; ln {where}/price.txt link; echo 11 > link; rm link")
    history.end(number)
    history.rest()
    history.undo(unsure_too=True)
    assert checkout.read(f"../{where}/price.txt") == "10\n"


def test_a_file_tool_s_edit_through_a_link_in_a_build_folder_is_undone(checkout):
    checkout.agent("mkdir node_modules; ln price.txt node_modules/price")
    with checkout.call(path=b"node_modules/price"):
        checkout.sh("echo 11 > node_modules/price")
    checkout.history.undo()
    assert checkout.read("price.txt") == "10\n"


def test_dependencies_and_build_output_are_not_kept(checkout, monkeypatch):
    checkout.sh("printf 'target\\ndist' > .gitignore; touch pom.xml; echo 'cp a dist/a' > Makefile; git add .")
    checkout.agent(
        "for d in node_modules env target dist __pycache__; do mkdir $d; echo x > $d/x; done; touch env/pyvenv.cfg"
    )
    with pytest.raises(Refusal, match=r"nothing to undo.* dist, env, node_modules, target\.$"):
        checkout.history.undo()
    checkout.sh("git add -f dist")
    monkeypatch.setattr(GitState, "ignores", None)  # a process for each build folder, at each turn
    checkout.history.snapshot(everything=True)
    checkout.agent("rm -r dist")
    checkout.history.undo()
    assert checkout.read("dist/x") == "x\n"


def test_a_snapshot_writes_nothing_in_the_repository_and_is_private(checkout):
    listing = "find .git -type f -printf '%p %T@\\n' | sort"
    before = checkout.sh(listing)
    checkout.agent("echo secret > .env")
    checkout.history.undo()
    assert checkout.sh(listing) == before
    assert stat.S_IMODE(checkout.store.folder.stat().st_mode) == 0o700


def test_a_snapshot_runs_no_git_that_an_agent_wrote(checkout):
    checkout.sh("mkdir bin; printf '#!/bin/sh\\ntouch ../ran' > bin/git; chmod +x bin/git")
    checkout.env["PATH"] = f"bin:{checkout.env['PATH']}"
    checkout.restart()
    checkout.history.snapshot()
    assert not (checkout.top.parent / "ran").exists()


def test_the_users_edits_between_calls_and_afterwards_stay(checkout):
    turn = checkout.new_turn()
    checkout.agent("sed -i 's/^1$/agent/' long", turn)
    checkout.sh("sed -i 's/^10$/between/' long; echo mine > mine")
    checkout.agent("sed -i 's/^5$/again/' long", turn)
    checkout.sh("echo afterwards >> long")
    patch = checkout.history.patch(checkout.history.changes(SESSION))
    assert [line for line in patch.splitlines() if line[0] in "+-"][2:] == ["-1", "+agent", "-5", "+again"]
    checkout.history.undo()
    assert checkout.read("long") == checkout.sh("seq 20 | sed 's/^10$/between/'; echo afterwards")
    assert checkout.read("mine") == "mine\n"


def test_what_the_user_saves_during_a_file_tools_call_is_theirs(checkout):
    with checkout.call(path=b"new/file"):
        checkout.sh("mkdir new; echo agent > new/file; echo mine > price.txt")
    checkout.history.undo()
    assert not (checkout.top / "new").exists()
    assert checkout.read("price.txt") == "mine\n"


def test_an_overlap_is_named_and_changes_nothing_unless_it_is_skipped(checkout):
    checkout.agent("echo 12 > price.txt; rm long")
    checkout.sh("echo 13 > price.txt")
    before = checkout.files()
    with pytest.raises(Refusal, match=r"overlap in price\.txt"):
        checkout.history.undo()
    assert checkout.files() == before
    assert checkout.history.undo(skip_overlaps=True).notes == ["Left as you edited them: price.txt."]
    assert checkout.sh("cat price.txt; wc -l < long").split() == ["13", "20"]


@pytest.mark.parametrize(
    "command",
    [
        "git commit -qam work; git tag v1",
        "git reset -q --hard; git stash clear; git branch -qD side",
        "git stash -q; git switch -q side",
        "git switch -qc new; git commit -qam work; git switch -q --detach side",
        "git commit -qam work; git merge side || true",
        "git notes add -m seen; git commit -qam work; git bisect start HEAD HEAD~1",
    ],
)
def test_refs_the_stash_and_the_index_come_back(checkout, command):
    checkout.sh("git switch -qc side; echo 11 > price.txt; git commit -qam side; git switch -q main")
    checkout.sh("for n in 1 2; do echo $n >> long; git stash -q; done; echo 12 > price.txt; git add .; echo x >> long")
    before = checkout.files(), checkout.git_state()
    checkout.agent(command)
    after = checkout.files(), checkout.git_state()
    checkout.history.undo()
    assert (checkout.files(), checkout.git_state()) == before
    assert not (checkout.top / ".git/MERGE_HEAD").exists()
    checkout.history.redo()
    assert (checkout.files(), checkout.git_state()) == after


def land(checkout, *, killed, then):
    """A merge, around an uncommitted edit, of which the engine sees nothing until `then` has happened too."""
    checkout.sh("git switch -qc side; sed -i 1s/1/x/ long; mkdir d; echo new > d/new; git add .; git commit -qm side")
    old, new = checkout.sh("git switch -q main; echo mine >> long; git rev-parse main side").encode().split()
    before = checkout.files(), checkout.git_state()
    turn = Turn("session", -1, 1, "the merge", is_merge=True)
    number = checkout.history.begin(Call(turn, turn, merged=(old, new)))
    if killed:
        os.utime(checkout.store.folder / "leases" / checkout.store.lease.name, (0, 0))
        checkout.restart()
        checkout.sh("touch .git/index.lock")
        with pytest.raises(Refusal, match="A merge is changing"):
            checkout.history.undo()
    checkout.sh(f"rm -f .git/index.lock; git merge -q --autostash side; {then}")
    if not killed:
        checkout.history.end(number)
    return before


@pytest.mark.parametrize("killed", [False, True])
def test_a_merge_is_undone_whole_whenever_git_wrote_it(checkout, killed):
    before = land(checkout, killed=killed, then="git status")
    checkout.history.undo()
    assert (checkout.files(), checkout.git_state()) == before


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(
    ("then", "why"),
    [
        ("echo mine >> d/new", "you may have changed d/new"),
        ("echo more >> long", "you may have changed long"),
        ("git commit -q --allow-empty -m mine", "main has moved"),
    ],
)
def test_what_the_user_did_as_a_merge_landed_stops_its_undo(checkout, killed, then, why):
    land(checkout, killed=killed, then=then)
    with pytest.raises(Refusal, match=why):
        checkout.history.undo()


def test_the_index_keeps_what_was_skipped_assumed_or_only_intended(checkout):
    checkout.sh("git switch -qc side; mkdir far; echo 1 > far/away; git add .; git commit -qm side")
    checkout.sh("git sparse-checkout set near; git update-index --assume-unchanged long; echo 1 > new; git add -N new")
    before = checkout.git_state(), checkout.sh("git ls-files -v")
    checkout.agent("git rm -qf new long; git switch -q main")
    checkout.history.undo()
    assert (checkout.git_state(), checkout.sh("git ls-files -v")) == before


@pytest.mark.parametrize(
    ("since", "why"),
    [
        ("git commit -q --allow-empty -m mine", "main has moved"),
        ("git init -q --bare ../far; git remote add origin ../far; git push -q origin main", "main has been pushed"),
    ],
)
def test_a_branch_that_was_moved_or_pushed_stays(checkout, since, why):
    checkout.agent("echo 12 > price.txt; git commit -qam work")
    checkout.sh(since)
    head = checkout.sh("git rev-parse HEAD")
    assert why in checkout.history.undo().notes[0]
    assert checkout.sh("git rev-parse HEAD") == head
    assert checkout.read("price.txt") == "10\n"


def test_after_a_kill_later_edits_are_the_users(checkout, monkeypatch):
    monkeypatch.setattr(leases, "AFTERLIFE", 0.001)
    turn = checkout.new_turn()
    checkout.history.begin(Call(turn, turn, grace=60))
    checkout.sh("echo 0 > price.txt")
    checkout.store.lease.renew()
    checkout.restart()
    time.sleep(0.02)  # a file's times go by the kernel's tick
    checkout.sh("echo mine > long")
    checkout.history.undo()
    assert checkout.sh("cat price.txt long") == "10\nmine\n"


def test_sessions_share_the_history_and_do_not_undo_under_each_other(checkout):
    other = Store(checkout.top, checkout.env)
    with checkout.call():
        checkout.sh("echo 0 > price.txt")
        with pytest.raises(Refusal, match="right now"):
            other.history(checkout.top).undo()
    other.history(checkout.top).undo()
    other.close()
    assert checkout.read("price.txt") == "10\n"


@pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")
def test_a_change_is_found_after_the_watcher_overflows(checkout):
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        events = int(limit.read())
    if events > 100_000:
        pytest.skip("the queue is too long to fill quickly")
    with checkout.call():
        for number in range(events + 1):
            os.utime(checkout.top / ("long", "price.txt")[number % 2])
        checkout.sh("echo x > late")
    assert [each.change.name for each in checkout.history.changes(SESSION)] == ["late"]


def test_a_full_disk_stops_the_call_and_loses_no_change(checkout, monkeypatch):
    checkout.history.snapshot()
    checkout.sh("echo mine > price.txt")
    with monkeypatch.context() as patch:
        patch.setattr(Objects, "add", full)
        with pytest.raises(Refusal, match="No space left"):
            checkout.agent("echo 0 > price.txt")
    checkout.agent("echo 0 > price.txt")
    checkout.history.undo()
    assert checkout.read("price.txt") == "mine\n"


def test_an_undo_that_cannot_be_written_is_called_off(checkout, monkeypatch):
    checkout.agent("echo new > a; echo 0 > price.txt")
    before = checkout.files()
    fill = Writer._fill
    faults = iter([full])
    monkeypatch.setattr(Writer, "_fill", lambda *given, **more: next(faults, fill)(*given, **more))
    with pytest.raises(Refusal, match="called off"):
        checkout.history.undo()
    assert checkout.files() == before
    checkout.history.undo()
    assert checkout.read("price.txt") == "10\n"


@pytest.mark.skipif(os.getuid() == 0, reason="root can read every file")
def test_an_unreadable_file_stops_the_next_call_but_not_undo(checkout):
    checkout.agent("chmod 0 price.txt")
    with pytest.raises(Refusal, match=r"price\.txt cannot be read"):
        checkout.agent("rm long")
    checkout.history.undo()
    assert checkout.read("price.txt") == "10\n"


@pytest.mark.skipif(os.getuid() == 0, reason="root can read every file")
def test_another_users_unreadable_file_is_guarded_and_stops_nothing(checkout, monkeypatch):
    checkout.sh("echo from a container > dump.rdb; chmod 0 dump.rdb")
    monkeypatch.setattr(os, "getuid", lambda: 0)
    checkout.agent("echo 12 > price.txt")
    assert [path.name for path in checkout.history.unkept("session")] == ["dump.rdb"]
    checkout.history.undo()
    assert checkout.read("price.txt") == "10\n"


def test_what_is_too_large_is_listed_and_a_file_outlasts_deletion(checkout, monkeypatch):
    monkeypatch.setattr(selection, "MAX_FILE", 1000)
    monkeypatch.setattr(selection, "MAX_FOLDER_FILES", 5)
    checkout.sh("seq 1000 > model.bin; seq 1000 > log; mkdir data; touch data/{1..9}")
    unkept = checkout.history.unkept("session", time.monotonic())
    assert sorted(path.name for path in unkept) == [
        "data",
        "log",
        "model.bin",
    ]
    checkout.agent("rm -r model.bin data; seq 2000 > log")
    assert checkout.history.undo().notes == ["Left as they are, since no copy was kept: data, log."]
    assert checkout.read("model.bin") == checkout.sh("seq 1000")


@pytest.mark.parametrize(("limits", "left"), [({}, 4), ({"most": 0}, 1), ({"days": 0}, 0)])
def test_pruning_gives_the_disk_back(checkout, limits, left):
    for _ in range(4):
        checkout.agent("head -c 100000 /dev/urandom > noise")
    freed = checkout.store.prune(**limits)
    assert len(checkout.history.changes(SESSION)) == left
    assert freed // 100_000 == max(3 - left, 0)
    for _ in range(left):
        checkout.history.undo()


def test_a_store_is_pruned_when_due_and_dropped_once_nobody_uses_it(checkout, monkeypatch):
    store = checkout.store
    checkout.agent("echo 12 > price.txt")
    later = time.time() + 15 * DAY
    store.prune_if_due()
    assert checkout.history.changes(SESSION)
    monkeypatch.setattr(time, "time", lambda: later)
    store.prune_if_due()
    assert not checkout.history.changes(SESSION)
    assert unused_stores() == []
    checkout.restart()
    assert unused_stores() == [store.folder]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a watcher")
def test_a_fresh_checkout_reads_only_the_files_in_which_it_differs_from_a_pristine_one(checkout, monkeypatch):
    make = "mkdir -p same/deep gone linked/deep; echo same > same/deep/file; echo old > edited; touch gone/file"
    checkout.sh(f"for name in one two; do mkdir ../$name; cd ../$name; {make}; touch linked/deep/file; done")
    checkout.sh("cd ../two; echo newer > edited; rm -r gone linked; ln -s same linked; mkdir -p a/b; echo new > a/b/c")
    first = checkout.store.history(checkout.top.with_name("one"))
    pristine = first.keep_as_pristine()
    checkout.sh("echo later > ../one/same/deep/file")
    first.snapshot()
    checkout.store.prune()
    read = []
    add = Objects.add
    monkeypatch.setattr(Objects, "add", lambda self, file: read.append(file) or add(self, file))
    history = checkout.store.history(checkout.top.with_name("two"))
    assert history.start_from(pristine, [b"edited", b"gone/file", b"linked", b"linked/deep/file", b"a/b/c"])
    turn = checkout.new_turn()
    number = history.begin(Call(turn, turn, grace=60))
    assert len(read) == 2
    checkout.sh("cd ../two; echo broken > same/deep/file; rm -r a edited linked")
    history.end(number)
    history.undo()
    assert checkout.sh("cd ../two; ls").split() == ["a", "edited", "linked", "same"]
    assert checkout.sh("cd ../two; cat a/b/c edited linked/deep/file").split() == ["new", "newer", "same"]
    checkout.sh("rm -r ../one")
    checkout.store.prune()
    assert not history.start_from(pristine, [])


def test_calls_that_wait_together_share_a_snapshot_and_lose_nothing(checkout, monkeypatch):
    history = checkout.history
    scans = []
    scan = scanner.Scanner.scan
    monkeypatch.setattr(scanner.Scanner, "scan", lambda self, **how: scans.append(how) or scan(self, **how))
    turn = checkout.new_turn()
    checkout.sh("echo mine > users")
    asked = time.monotonic()
    numbers = [history.begin(Call(turn, turn, grace=60), asked) for _ in range(3)]
    checkout.sh("touch one two")
    asked = time.monotonic()
    history.end(numbers[0], asked)
    history.end(numbers[1], asked)
    assert len(scans) == 2
    checkout.sh("touch late")
    history.end(numbers[2], time.monotonic())
    history.undo()
    assert [name for name in ("users", "one", "two", "late") if (checkout.top / name).exists()] == ["users"]


EDITS = [
    "true",
    "echo 11 > price.txt; mkdir -p a/b node_modules/x; echo 1 > a/b/c; echo 1 > 'a/*'; echo 1 > node_modules/x/y",
    "echo 2 > node_modules/x/y; echo 1 > ':!a'; chmod +x long",
    "mv a moved; ln -s moved a; echo 10 > price.txt",
    "rm long a; mkdir long; printf 'x\\r\\n' > long/x; echo log > out.log",
    "echo '*.log' > .gitignore; echo '* text' > .gitattributes",
    "ln price.txt linked; echo 12 > linked; echo more > other.log; printf 'y\\r\\n' > long/y",
    "ln ':!a' ../link; echo 2 > ../link; rm ../link",
    "rm -r long moved .gitignore; echo file > long",
]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere git always scans")
@pytest.mark.parametrize("commits", [False, True])
async def test_a_checkpoint_looks_only_where_snapshots_point_and_misses_nothing(checkout, monkeypatch, commits):
    def status(git, *paths, **options):
        looks.append(paths)
        return status_of(git, *paths, **options)

    async def touched(top):
        paths = checkout.store.history(top).touched()
        return None if paths is None else list(map(os.fsdecode, paths))

    repository = await Repository.open(checkout.top, checkout.env, checkout.env)
    worktree = Worktree(repository, checkout.top.with_name("work"), "work", touched)
    await worktree.create("main")
    looks = []
    monkeypatch.setattr("legion_core.git.worktree.status_of", status)
    for edit in EDITS:
        checkout.sh(f"cd ../work; {edit}")
        scanned = await Worktree(repository, worktree.path).snapshot()
        assert ((await worktree.checkpoint("Work")).tree if commits else await worktree.snapshot()) == scanned, edit
    scans = {step for step, paths in enumerate(looks[1::2]) if not paths}
    assert scans - {6} == {0, 5, 8}, "git scans at first, and where the rules change or have only just changed"
