"""What the user does with a merge request before deciding: comments and their answers, drops, and a try."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from legion_core.engine.trying import marked
from legion_core.git.reverting import reverted
from legion_core.merging.comments import moved
from legion_core.merging.jobs import drops_notice
from legion_core.protocol.commands import (
    AddComment,
    DropFromMr,
    EditComment,
    Prompt,
    RejectMr,
    RestoreToMr,
    ReviewMr,
    RewordMr,
    ShowMr,
    UpdateMr,
)
from legion_core.protocol.comments import Cut, Place
from legion_core.protocol.describe_mr import mr_listing
from legion_core.protocol.errors import Refusal
from legion_core.protocol.patch_lines import read_patch
from legion_core.protocol.verdicts import split_verdict
from tests.board.crew import is_worker, planning, task
from tests.support.model import call, say, verdict
from tests.support.project import eventually
from tests.workspace.shop import node_modules

LINES = "".join(f"line {n}\n" for n in range(1, 41))


def answering(answers):
    return say(json.dumps({"ok": True, "reason": "done", "answers": answers}))


def patch_between(folder, old, new):
    (folder / "a").write_bytes(old)
    (folder / "b").write_bytes(new)
    text = subprocess.run(["git", "diff", "--no-index", "a", "b"], cwd=folder, capture_output=True).stdout
    patch = read_patch(text.decode(errors="replace"))
    patch.files[0].path = "f"
    return patch


@pytest.mark.parametrize(
    "old,new,before,after,has_changed",
    [
        ("line 1\n", "top\ntop\nline 1\n", (20, 22), (22, 24), False),
        ("line 30\n", "", (20, 22), (20, 22), False),
        ("line 19\n", "", (20, 20), (19, 19), False),
        ("line 20\nline 21\n", "x\ny\n", (21, 21), (21, 21), True),
        ("line 20\nline 21\n", "x\n", (21, 22), (20, 21), True),
        ("line 20\n", "", (20, 20), (19, 19), True),
        ("line 20\n", "line 20\nmore\n", (20, 21), (20, 22), True),
    ],
)
def test_a_place_follows_its_lines(tmp_path, old, new, before, after, has_changed):
    patch = patch_between(tmp_path, LINES.encode(), LINES.replace(old, new, 1).encode())
    assert moved(Place("f", *before), patch) == (Place("f", *after), has_changed)


@pytest.mark.parametrize("seed", range(8))
def test_every_line_can_be_taken_back_byte_for_byte(tmp_path, seed):
    draw = random.Random(seed)
    old = [b"%d \xff\r\n" % n for n in range(30)] + [b"no end"] * draw.randrange(2)
    new = [draw.choice([line, line, line, b"", b"new\x0c\n", b"new\n" + line]) for line in old] + [b"tail"]
    old, new = b"".join(old), b"".join(new)
    rows = patch_between(tmp_path, old, new).rows
    added = tuple(row.new for row in rows if row.kind == "+")
    removed = tuple(row.old for row in rows if row.kind == "-")
    assert reverted(old, new, rows, Cut("f", added, removed)) == old
    assert reverted(old, new, rows, Cut("f")) == new


def test_answers_are_read_from_the_verdict_and_never_from_prose():
    text = 'Comment 2: fixed.\n{"ok": true, "answers": {"#1": " yes ", "Comment 3": "no", "x": "?", "4": [1]}}'
    assert split_verdict(text)[1].answers == {1: "yes", 3: "no"}
    assert split_verdict('{"ok": true, "answers": ["a"]}')[1].answers == {}


async def test_comments_outlast_a_restart_and_come_back_answered_beside_what_is_new(closed, project):
    project.commit({"code.txt": LINES})
    async with closed.open() as crew:
        worker = await crew.puppet("worker", "w")
        await worker.write("code.txt", LINES.replace("line 5\n", "five\n").replace("line 30\n", "thirty\n"))
        await crew.finish(worker, "w")
        assert (await crew.engine.handle(ShowMr("w"))).since is None
        await crew.engine.handle(AddComment("w", "Shout it.\nAll of it.", Place("code.txt", 5, 5)))
        await crew.engine.handle(AddComment("w", "Why?", Place("code.txt", 29, 30)))
        await crew.engine.handle(AddComment("w", "Never mind.", Place("code.txt", 5, 5, is_removed=True)))
        await crew.engine.handle(EditComment("w", 3, ""))
        with pytest.raises(Refusal, match="There is no code"):
            await crew.engine.handle(AddComment("w", "Lost", Place("code.txt", 99, 99)))
    assert "2 comments not sent" in project.legion("inbox").stdout
    project.commit({"other.txt": "the target moves on\n"})
    async with closed.open(again=True) as crew:
        assert "with 2 comments" in await crew.engine.handle(RejectMr("w"))
        told = (await worker.turn()).everything
        assert "Comment 1, on code.txt:5:\n  | five\n  Shout it.\n  All of it." in told
        assert "Never mind" not in told
        assert "w sent back → main" in mr_listing(project.view().mrs.values())
        (news,) = [one.text for one in crew.supervisor.inboxes.letters(crew.supervisor.tree.root) if "back" in one.text]
        assert news.startswith("[Legion] The user sent the work of root.w back to it:\nComment 1, on code.txt:5:")
        await worker.run("sed -i 's/five/FIVE/; 1i top' code.txt")
        assert "have no answer: 2" in await worker.do(answering({"1": "Shouted."}))
        worker.say(answering({"2": "It reads better."}))
        await crew.result("w")
        review = await crew.engine.handle(ShowMr("w"))
        pipeline = crew.engine.squads.pipeline
        project.model.part("", [verdict()])
        await pipeline.reviews.review_offer(pipeline.jobs.all[review.mr.key])
        shown = project.model.turns[-1].everything
        assert "<answers>\nComment 1: Shouted.\nComment 2: It reads better." in shown
        assert "Shout it." in shown
        assert "Answer each comment" not in shown
    assert [(str(one.place), one.is_outdated, one.answer) for one in review.comments] == [
        ("code.txt:6", True, "Shouted."),
        ("code.txt:30-31", False, "It reads better."),
    ]
    assert re.findall(r"(?m)^[-+]\w+", review.since) == ["+top", "-five", "+FIVE"]


async def test_a_drop_is_checked_kept_and_can_be_put_back(crew, project, model):
    project.commit({"code.txt": LINES, "old.txt": LINES.upper(), "gone.txt": "kept\n"})
    project.write("code.txt", LINES.replace("line 17\n", "the user's own\n"))
    worker = await crew.puppet("worker", "w", verify=("test -f needed",))
    edits = "sed -i 's/line 5$/five/; s/line 30/thirty/' code.txt; mv old.txt new.txt; rm gone.txt"
    await worker.run(rf"{edits}; echo x > needed; printf '\0\1' > blob")
    await crew.finish(worker, "w")
    whole = await crew.engine.handle(ShowMr("w"))

    with pytest.raises(Refusal, match="Nothing is dropped"):
        await crew.engine.handle(DropFromMr("w", (Cut("needed"),)))
    review = await crew.engine.handle(ShowMr("w"))
    assert (review.mr.commit, review.edited) == (whole.mr.commit, ())
    assert project.git("-C", review.worktree, "status", "-s") == ""

    Path(review.worktree, "needed").rename(Path(review.worktree, "moved"))
    with pytest.raises(Refusal, match="not taken in"):
        await crew.engine.handle(UpdateMr("w"))
    said = await crew.engine.handle(RestoreToMr("w", discards_edits=True))
    assert "moved" in Path(said.splitlines()[-1]).read_text()
    assert (await crew.engine.handle(ShowMr("w"))).edited == ()
    assert project.git("-C", review.worktree, "status", "-s") == ""

    cuts = (Cut("code.txt", (30,), (30,)), Cut("new.txt"), Cut("gone.txt"), Cut("blob"))
    said = await crew.engine.handle(DropFromMr("w", cuts, whole.mr.commit))
    review = await crew.engine.handle(ShowMr("w"))
    assert re.findall(r"(?m)^[-+]\w+", review.patch) == ["-line", "+five", "+x"]
    assert "+thirty" in Path(said.splitlines()[-1]).read_text()
    assert "+thirty" in drops_notice(crew.job("w"))
    assert review.message.endswith("Left out in review: part of code.txt, new.txt, gone.txt, blob.\n")
    assert review.since is None
    with pytest.raises(Refusal, match="has changed"):
        await crew.engine.handle(DropFromMr("w", cuts, whole.mr.commit))

    await crew.engine.handle(RestoreToMr("w"))
    review = await crew.engine.handle(ShowMr("w"))
    assert (review.patch, review.message) == (whole.patch, whole.message)

    await crew.engine.handle(RewordMr("w", "My own words"))
    model.part("judge", [verdict(False, "It has no test")])
    crew.engine.squads.pipeline.jobs.all[review.mr.key].goal = "<<judge>>"
    assert "is not approved" in await crew.engine.handle(ReviewMr("w"))
    review = await crew.engine.handle(ShowMr("w"))
    assert (review.mr.title, review.mr.status) == ("My own words", "open")
    assert "It has no test" in review.verdict


async def test_a_plan_takes_a_drop_and_answers_comments(project, model):
    def mend(turn):
        if is_worker(turn) and not turn.step:
            return call("write", path="a", content="mended")
        return answering({"1": "Mended." if is_worker(turn) else "A reviewer has no say."})

    model.part("mend", mend)
    async with planning(project, task("a"), task("b")) as engine:
        await engine.until_quiet()
        await engine.handle(DropFromMr("plan-0", (Cut("b"),)))
        await engine.handle(AddComment("plan-0", "<<mend>>", Place("a", 1, 1)))
        await engine.handle(ShowMr("plan-0"))
        await engine.handle(RejectMr("plan-0"))
        await engine.until_quiet()
        review = await engine.handle(ShowMr("plan-0"))
    assert [comment.answer for comment in review.comments] == ["Mended."]
    assert [file.path for file in read_patch(review.patch).files] == ["a"]
    assert "+mended" in review.since
    assert "taken out b" in model.of("mend")[0].everything
    project.legion("mr", "merge", "plan-0")
    assert project.git("ls-files") == "a\nnotes.txt"


async def test_what_the_user_does_to_a_plan_becomes_part_of_its_tasks_commits(project):
    async with planning(project, task("a"), task("b", "a")) as engine:
        await engine.until_quiet()
        await engine.handle(DropFromMr("plan-0", (Cut("b"),)))
        await engine.handle(RestoreToMr("plan-0"))
        await engine.handle(RewordMr("plan-0", "Begin", 1))
        project.write(Path((await engine.handle(ShowMr("plan-0"))).worktree, "a"), "edited\n")
        await engine.handle(UpdateMr("plan-0"))
        with pytest.raises(Refusal, match="has no commit 3"):
            await engine.handle(RewordMr("plan-0", "End", 3))
    project.legion("mr", "merge", "plan-0")
    assert project.git("log", "-2", "--format=%s", "--name-only").split("\n") == [
        "Make b",
        "",
        "b",
        "Begin",
        "",
        "a",
    ]
    assert project.git("show", "HEAD^:a") == "edited"


async def test_a_race_takes_a_drop_and_answers_comments(crew, project, model):
    def racer(turn):
        if "write" not in turn.tools:
            return say(json.dumps({"ok": True, "reason": "plainest", "pick": "a"}))
        if not turn.step:
            return call("bash", command="echo one > a; echo litter > b")
        return call("write", path="a", content="two\n") if turn.step == 2 else answering({"1": "Counted."})

    await crew.engine.handle(Prompt(f"/race 2 {model.part('racer', racer)}"))
    await crew.engine.until_quiet()
    with pytest.raises(Refusal, match="an attempt in a race"):
        await crew.engine.handle(ShowMr("race-0.b"))
    await crew.engine.handle(DropFromMr("race-0", (Cut("b"),)))
    await crew.engine.handle(AddComment("race-0", "Count on", Place("a", 1, 1)))
    await crew.engine.handle(ShowMr("race-0"))
    await crew.engine.handle(RejectMr("race-0"))
    await crew.engine.until_quiet()
    review = await crew.engine.handle(ShowMr("race-0"))
    assert [comment.answer for comment in review.comments] == ["Counted."]
    assert re.findall(r"(?m)^[-+]\w+", review.patch) == ["+two"]
    assert re.findall(r"(?m)^[-+]\w+", review.since) == ["-one", "+two"]


SERVER = """
import http.server
class Page(http.server.SimpleHTTPRequestHandler):
    def log_message(*_): pass
server = http.server.HTTPServer(("127.0.0.1", 0), Page)
print(server.server_port, flush=True)
open("notes.txt", "a").write("scribble")
server.handle_request()
input()
raise SystemExit(7)
"""


async def test_a_try_serves_the_users_browser_and_leaves_only_a_patch_of_their_edits(closed, project):
    async with closed.open() as crew:
        await crew.work("w", "page.txt=hello")
    checkouts = project.git("worktree", "list")
    trying = project.start("try", "w", sys.executable, "-c", SERVER, stdin=subprocess.PIPE)
    address = f"http://127.0.0.1:{int(trying.stdout.readline())}/page.txt"
    pages = []

    def browse():
        try:
            pages.append(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read())
        except OSError:
            return False
        return True

    eventually(browse)
    assert "1 comment to send" in project.legion("mr", "comment", "w", "page.txt:1", "-m", "Louder").stdout
    said = project.finish(trying, code=7, input="\n").stderr
    assert pages == [b"hello\n"]
    assert "+scribble" in Path(said.rpartition(" in ")[2].strip().rstrip(".")).read_text()
    assert (project.git("status", "-s"), project.git("worktree", "list")) == ("", checkouts)
    assert len(project.json("sessions")) == 1


@pytest.mark.parametrize(
    ("shell", "file", "setting"),
    [
        ("bash", ".bashrc", "PROMPT_COMMAND='PS1=mine:'"),
        ("zsh", ".zshrc", "precmd() { PS1=mine: }"),
    ],
)
def test_a_try_marks_the_users_own_prompt(tmp_path, shell, file, setting):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / file).write_text(setting)
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path), "LEGION_TRY": "root.w"}
    keys, terminal = os.openpty()
    with subprocess.Popen(
        marked(shell), env=env, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        os.write(keys, b'true\necho "<$PS1>"; exit\n')
        assert b"<(try w) mine:>" in process.communicate(timeout=20)[0]
    os.close(keys)
    os.close(terminal)


async def test_a_try_at_a_terminal_takes_keys_in_a_project_with_dependencies(closed, project):
    node_modules(project)
    async with closed.open() as crew:
        await crew.work("w", "page.txt=hello")
    keys, terminal = os.openpty()
    trying = project.start("try", "w", "read word; exit ${#word}", stdin=terminal, stdout=terminal)
    os.write(keys, b"seven!!\n")
    project.finish(trying, code=7)
    os.close(keys)
    os.close(terminal)
