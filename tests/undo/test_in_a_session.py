"""Undo through an engine, and the guard on `write`."""

import asyncio

import pytest

from legion_core.protocol.commands import ApplyMr, MergeMr, Prompt, Rewind, ShowMr, Undo
from legion_core.protocol.errors import EditsOverlap, Refusal
from legion_core.protocol.records import ROOT
from legion_core.undo.commands import carry_out_alone
from tests.support.model import call, launch, say, verdict
from tests.support.project import eventually
from tests.support.sandboxes import need_bubblewrap


def sh(command):
    return call("bash", command=command)


def write(content, path="notes.txt"):
    return call("write", path=path, content=content)


async def prompt(engine, text):
    answer = await engine.handle(Prompt(text))
    await engine.until_quiet()
    return answer


async def test_each_turn_is_undone_with_its_childrens_work_and_the_root_is_told(project, model):
    child = model.part("child", [sh("echo child > made"), verdict()])
    script = [write("two\n"), launch("helper", child), say("1"), sh("rm notes.txt"), say("2"), say("3"), say("4")]
    async with project.engine() as engine:
        for text in (model.part("root", script), "Delete it", "Change nothing"):
            await prompt(engine, text)
        assert await prompt(engine, "/undo") == 'Undid the turn "Delete it".\n  Put back: notes.txt'
        assert project.read("notes.txt") == "two\n"
        await prompt(engine, "/undo")
        assert project.git("status", "--porcelain") == ""
        with pytest.raises(Refusal, match="nothing to undo"):
            await prompt(engine, "/undo")
        await prompt(engine, "/redo")
        assert project.read("made") == "child\n"
        await prompt(engine, "And now?")
    assert "The user ran /undo" in model.of("root")[-1].last


@pytest.mark.parametrize("since", ["nothing", "a commit"])
async def test_a_merge_is_undone_while_it_is_the_tip(project, model, since):
    head = project.git("rev-parse", "HEAD")
    child = model.part("child", [write("two\n"), verdict()])
    async with project.engine() as engine:
        await prompt(engine, model.part("root", [launch("helper", child, worktree=True, name="kid"), *[say("ok")] * 3]))
        snapshots = engine.supervisor.snapshots
        kid = engine.supervisor.tree.find("kid")
        assert "-one\n+two\n" in await snapshots.patch(kid, await snapshots.changes(kid))
        await engine.handle(MergeMr("kid"))
        await engine.until_quiet()
        if since == "a commit":
            head = project.commit({"mine": "mine\n"})
            with pytest.raises(Refusal, match="main has moved since the merge"):
                await prompt(engine, "/undo")
        else:
            assert "Undid the merge of kid" in await prompt(engine, "/undo")
    assert project.git("rev-parse", "HEAD") == head
    assert project.git("status", "--porcelain") == ""


async def test_an_undo_of_a_lock_file_says_that_the_install_stays(project, model):
    async with project.engine() as engine:
        await prompt(engine, model.part("root", [write("six\n", "uv.lock"), say("done")]))
        assert (await prompt(engine, "/undo")).endswith("Install again, to match uv.lock.")


def test_a_command_that_was_cut_off_by_a_kill_is_undone_with_no_engine(project, model):
    project.write("draft", "a day's work\n")
    process = project.start("-p", model.part("root", [sh("rm draft; echo x > began; sleep 60")]))
    eventually((project.repo / "began").exists)
    process.kill()
    process.communicate()
    assert "Put back: draft" in project.legion("undo").stdout
    assert project.git("status", "--porcelain") == "?? draft"


READ = call("read", path="notes.txt")


@pytest.mark.parametrize(
    ("mine", "calls", "why"),
    [
        (None, [], "Wrote"),
        ("a\nb\n", [], "you have not read"),
        ("a\nb\n", [READ], "Wrote"),
        ("a\nb\n", [call("read", path="notes.txt", limit=1)], "lines that you have not read"),
        ("a\nb\n", [call("read", path="notes.txt", limit=1), call("read", path="notes.txt", offset=2)], "Wrote"),
        ("a\nb\n", [READ, sh("echo more >> notes.txt")], "changed since you read it"),
        ("a\nb\n", [READ, call("edit", path="notes.txt", oldText="a", newText="c")], "Wrote"),
        ("a\nb\n", [call("edit", path="notes.txt", oldText="a", newText="c")], "you have not read"),
    ],
)
async def test_write_replaces_only_what_was_read_or_git_holds(project, mine, calls, why):
    if mine:
        project.write("notes.txt", mine)
    last = await project.play([*calls, write("new\n"), say("done")])
    assert why in last.last
    assert (project.read("notes.txt") == "new\n") == (why == "Wrote")


async def test_write_replaces_what_the_agent_made_itself(project):
    await project.play([sh("echo a > made"), write("b\n", "made"), write("c\n", "made"), say("done")])
    assert project.read("made") == "c\n"


async def test_a_file_that_is_not_kept_is_changed_only_with_the_users_word(project, monkeypatch):
    monkeypatch.setattr("legion_core.workspace.snapshots.selection.MAX_FILE", 2)
    last = await project.play([write("two\n"), say("done")])
    assert "too large to keep" in last.last
    assert project.read("notes.txt") == "one\n"


async def test_a_command_cannot_lose_what_is_too_large_to_keep(project, model, monkeypatch):
    await need_bubblewrap()
    monkeypatch.setattr("legion_core.workspace.snapshots.selection.MAX_FILE", 1000)
    monkeypatch.setattr("legion_core.workspace.snapshots.selection.MAX_FOLDER_FILES", 2)
    large = ["model.bin", "data/a", "data/b", "data/c"]

    def after_the_user_adds_them(turn):
        for name in large:
            project.write(name, "x" * 2000)
        return sh("echo > model.bin; rm model.bin; mv model.bin other; rm -r data; git clean -fd")

    script = [sh("seq 1000 > own"), sh("rm own"), after_the_user_adds_them, say("done")]
    last = await project.play(script)
    assert "is too large to keep for undo" in last.last
    assert "Sandbox" not in last.told[2]
    assert [project.read(name) for name in large] == ["x" * 2000] * 4


async def test_an_applied_change_and_a_merge_go_back_by_undo_and_by_rewind(project, model):
    head = project.git("rev-parse", "HEAD")
    child = model.part("child", [write("two\n"), verdict()])
    other = model.part("other", [write("new\n", "new.txt"), verdict()])
    launches = [launch("helper", task, worktree=True, name=name) for name, task in {"a": child, "b": other}.items()]
    async with project.engine() as engine:
        await prompt(engine, model.part("root", [*launches, say("ok")]))
        await engine.handle(ApplyMr("a"))
        assert "Undid the applied change of a" in await prompt(engine, "/undo")
        assert project.read("notes.txt") == "one\n"
        await engine.handle(MergeMr("b"))
        await engine.until_quiet()
        assert "main is at" in (await engine.handle(Rewind(ROOT, 0))).report
        assert project.git("rev-parse", "HEAD") == head
        assert project.git("status", "--porcelain") == ""
        await prompt(engine, "/redo")
    assert project.git("show", "HEAD:new.txt") == "new"


@pytest.mark.parametrize(("accept", "status"), [(MergeMr, "merged"), (ApplyMr, "applied")])
async def test_a_merge_request_opens_again_with_an_undo_and_closes_with_a_redo(project, model, accept, status):
    child = model.part("child", [write("two\n"), verdict()])
    async with project.engine() as engine:
        await prompt(engine, model.part("root", [launch("helper", child, worktree=True, name="kid"), say("ok")]))
        await engine.handle(accept("kid"))
        assert "root.kid is open again" in await prompt(engine, "/undo")
        assert f"root.kid is {status} again" in await prompt(engine, "/redo")
        assert project.git("branch", "--list", "legion/*") == ""
    carry_out_alone(project.repo, Undo())  # as another session would
    async with project.engine(again=True) as engine:
        review = await engine.handle(ShowMr("kid"))
        assert review.mr.status == "open"
        assert "-one\n+two\n" in review.patch
        assert project.read("notes.txt") == "one\n"
        assert "as the new commit" in await engine.handle(MergeMr("kid"))
    assert project.git("show", "HEAD:notes.txt") == "two"
    assert project.git("status", "--porcelain") == ""
    assert project.git("branch", "--list", "legion/*") == ""


WAYS = """
sed -i s/a/b/ sed; echo more >> appended; mv folder moved; echo new > moved/new; rm gone; ln -s sed link; chmod +x mode
echo through > pointer; mkdir -p deep/er; (cd deep/er; echo new > ../new); cp -a moved copied; git init -q nested
"""


def until(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


async def test_what_the_user_saves_during_a_command_stays_and_background_work_goes(project, model):
    await need_bubblewrap()
    project.commit(dict.fromkeys(["sed", "appended", "folder/in", "gone", "mode", "target", "late"], "a\n"))
    (project.repo / "pointer").symlink_to("target")
    behind = f"({until('later')}; rm late; echo made > behind) &"
    command = f"{WAYS} exec 3> log; touch began; {until('go')}; echo end >&3; {behind}"
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [sh(command), say("done")])))
        await asyncio.to_thread(eventually, (project.repo / "began").exists)
        project.write("notes.txt", "mine\n")
        project.write("go", "")
        await engine.until_quiet()
        project.write("later", "")
        await asyncio.to_thread(eventually, lambda: (project.repo / "behind").exists() and project.read("behind"))
        assert "Put back: folder/in, gone, late" in await prompt(engine, "/undo")
    assert project.git("status", "--porcelain").split() == [
        "M",
        "notes.txt",
        "??",
        "go",
        "??",
        "later",
        "??",
        "pointer",
    ]


async def test_a_file_that_both_wrote_during_a_command_needs_the_users_word(project, model):
    await need_bubblewrap()
    command = f"touch began; {until('go')}; sed -i s/e/E/ notes.txt"
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [sh(command), say("done")])))
        await asyncio.to_thread(eventually, (project.repo / "began").exists)
        project.write("notes.txt", "mine\n")
        project.write("go", "")
        await engine.until_quiet()
        with pytest.raises(EditsOverlap, match=r"you may have changed notes\.txt"):
            await prompt(engine, "/undo")
        await prompt(engine, "/undo --skip-overlaps")
        assert project.read("notes.txt") == "minE\n"
        assert not (project.repo / "began").exists()


async def test_a_save_while_a_command_has_the_file_open_needs_the_users_word(project, model):
    await need_bubblewrap()
    own = "(echo x >> /dev/stdout; mv log moved) > log"
    command = f"exec 3>> notes.txt 4> renamed; {own}; touch began; {until('go')}"
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [sh(command), say("done")])))
        await asyncio.to_thread(eventually, (project.repo / "began").exists)
        project.write("notes.txt", "mine\n")
        project.write("draft", "mine\n").rename(project.repo / "renamed")
        project.write("go", "")
        await engine.until_quiet()
        with pytest.raises(EditsOverlap) as refused:
            await prompt(engine, "/undo")
    assert refused.value.files == ["notes.txt", "renamed"]


async def test_a_save_in_the_moment_of_an_edit_needs_the_users_word(project, model, monkeypatch):
    monkeypatch.setattr("legion_core.tools.change.diff", lambda *_: str(project.write("notes.txt", "mine\n")))
    await project.play([write("two\n"), say("done")])
    assert "you may have changed notes.txt" in project.legion("undo", code=1).stderr


@pytest.mark.parametrize("sandbox", ["on", "off"])
async def test_what_no_witness_saw_needs_the_users_word(project, model, monkeypatch, sandbox):
    if sandbox == "on":
        await need_bubblewrap()
    else:
        monkeypatch.setattr("legion_core.supervisor.snapshots.GRACE", -1)
    project.configure(sandbox=sandbox)
    async with project.engine(allow=("Bash",)) as engine:
        command = call("bash", command="echo two > notes.txt", outside="to try")
        await prompt(engine, model.part("root", [command, say("done")]))
        with pytest.raises(EditsOverlap, match="--all"):
            await prompt(engine, "/undo")
        await prompt(engine, "/undo --all")
        await prompt(engine, "/redo")
        await engine.handle(Rewind("root", 0, unsure_too=True))
    assert project.read("notes.txt") == "one\n"


async def test_an_agents_commit_is_undone_and_one_that_the_user_made_during_a_command_is_not(project, model):
    await need_bubblewrap()
    script = [
        sh(f"git status; touch began; {until('.git/go')}"),
        say("1"),
        sh("git add began; git commit -m its"),
        say("2"),
    ]
    async with project.engine(allow=("LocalGit",)) as engine:
        await engine.handle(Prompt(model.part("root", script)))
        await asyncio.to_thread(eventually, (project.repo / "began").exists)
        project.write("notes.txt", "mine\n")
        project.git("commit", "-am", "mine")
        project.write(".git/go", "")
        await engine.until_quiet()
        await prompt(engine, "Commit")
        assert "main is at" in await prompt(engine, "/undo")
        await prompt(engine, "/undo")
    assert project.git("log", "-1", "--format=%s") == "mine"
    assert project.git("status", "--porcelain") == ""
