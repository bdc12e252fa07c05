import asyncio
import os
from contextlib import nullcontext

import msgspec
import pytest
from msgspec.structs import replace

from legion_core.engine.frames import Reply, refusing
from legion_core.protocol import commands as cmd
from legion_core.protocol.comments import Cut, Place
from legion_core.protocol.errors import Refusal, UnpushedCommits
from snapshots import texts
from snapshots.conftest import pinned  # noqa: F401
from snapshots.recorder import Recording
from snapshots.recordings import busy, gathered, graded, needs_uncommitted, returned
from snapshots.stage import perform, sees, shown, staged, until
from tests.tui.keys import press


def with_patches(*patches):
    r = Recording()
    for index, patch in enumerate(patches):
        key = r.launch(1, 0, f"w{index}", "worker", "Work")
        mr = r.open_mr(2, key, f"root.w{index}", f"Title {index}", patch)
        if index == 0 and len(patches) > 1:
            r.merge(3, mr)
    return r.finish(9)


def adding(*lines):
    return "diff --git a/a.py b/a.py\n@@ -0,0 +1 @@\n" + "".join(f"+{line}\n" for line in lines)


async def test_only_m_then_y_merges_and_it_names_the_commit_shown(monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", "/run/agent.sock")
    recording = busy()
    mr = recording.reviews["root.limits"].mr
    async with staged(recording, "/mr", "y", "m", "enter", "m", "m", "y", "m") as pilot:
        app = pilot.app
        assert "Merge limits into main?" in shown(app)
        assert mr.commit[:7] in shown(app)
        assert not app.fake.sent_of(cmd.MergeMr)
        app.fake.answers[cmd.MergeMr] = Refusal("DIRTY", "Your edits to app.py are in the way.")
        await press(pilot, "y")
        await sees(pilot, "Your edits to app.py are in the way.")
        assert app.fake.sent_of(cmd.MergeMr) == [cmd.MergeMr(mr.key, mr.commit, "/run/agent.sock")]
        app.fake.push(replace(mr, status="merged"))
        await sees(pilot, "merged")
        await press(pilot, "m")
        assert "already merged" in shown(app)


async def test_only_a_then_y_applies_and_it_names_the_commit_shown():
    recording = needs_uncommitted()
    mr = recording.reviews["root.limits"].mr
    async with staged(recording, "/mr", "a", "n", "y", "a") as pilot:
        app = pilot.app
        assert "Needs your uncommitted work" in shown(app)
        assert not app.fake.sent_of(cmd.ApplyMr)
        await press(pilot, "y")
        await until(pilot, lambda: app.fake.sent_of(cmd.ApplyMr))
        assert app.fake.sent_of(cmd.ApplyMr) == [cmd.ApplyMr(mr.key, mr.commit)]
        app.fake.push(replace(mr, status="applied"))
        await sees(pilot, "applied")
        assert "Needs your" not in shown(app)


async def test_a_request_that_changes_withdraws_the_question_until_it_shows():
    recording = with_patches(adding("harmless"))
    async with staged(recording, "/mr", "m") as pilot:
        app, review, arrived = pilot.app, recording.reviews["root.w0"], asyncio.Event()
        recording.reviews["root.w0"] = moved = replace(
            review, mr=replace(review.mr, commit="f" * 40), patch=adding("NEW")
        )
        send = app.fake.send

        async def slow(command):
            await arrived.wait()
            return await send(command)

        app.fake.send = slow
        app.fake.push(moved.mr)
        await sees(pilot, "has changed")
        await press(pilot, "y", "m", "y")
        arrived.set()
        await sees(pilot, "NEW")
        assert not app.fake.sent_of(cmd.MergeMr)
        await press(pilot, "m", "y")
        assert [merge.commit for merge in app.fake.sent_of(cmd.MergeMr)] == ["f" * 40]


async def test_a_new_commit_never_takes_the_place_of_the_one_being_read_unsaid():
    recording = with_patches(adding("harmless"))
    async with staged(recording, "/mr") as pilot:
        review = recording.reviews["root.w0"]
        recording.reviews["root.w0"] = replace(review, mr=replace(review.mr, commit="f" * 40), patch=adding("NEW"))
        pilot.app.fake.push(replace(review.mr, status="conflict"))
        await sees(pilot, "NEW")
        assert "has changed" in shown(pilot.app)


async def test_m_before_the_diff_has_come_consents_to_nothing_and_works_once_it_has():
    async with staged(busy()) as pilot:
        app, arrived, send = pilot.app, asyncio.Event(), pilot.app.fake.send

        async def slow(command):
            await arrived.wait()
            return await send(command)

        app.fake.send = slow
        await press(pilot, "ctrl+r", "m", "y", "m")
        assert "No merge request is showing yet" in shown(app)
        arrived.set()
        await sees(pilot, "import Flask", "Press it again")
        assert not app.fake.sent_of(cmd.MergeMr)
        app.fake.answers[cmd.MergeMr] = "It is in main now."
        await press(pilot, "m", "y")
        await sees(pilot, "It is in main now.")
        await perform(pilot, "escape")
        assert app.screen is app.home
        assert shown(app).count("It is in main now.") == 1


async def test_reject_publish_and_the_papers():
    async with staged(busy(), "/mr", "r", "escape", "r", *"no", "enter", "p", "y", size=(80, 30)) as pilot:
        app = pilot.app
        assert app.fake.sent_of(cmd.RejectMr) == [cmd.RejectMr(3, "no")]
        assert [publish.name for publish in app.fake.sent_of(cmd.PublishMr)] == [3]
        for sign in (
            "PROVEN",
            "could starve the rest",
            "ruff check src",
            texts.VERDICT[:30],
            "64 passed",
            "import Flask",
        ):
            await press(pilot, "tab")
            await sees(pilot, sign)


async def test_it_opens_on_the_first_open_request_and_reaches_the_others():
    async with staged(with_patches(adding("ZERO"), adding("ONE"), adding("TWO")), "/mr", size=(120, 24)) as pilot:
        await sees(pilot, "ONE", "not reviewed", "not verified")
        await pilot.press("]")
        await sees(pilot, "TWO", "Title 2")
        await pilot.click("Requests", (4, 1))
        await sees(pilot, "ZERO")
        await perform(pilot, "escape", "/mr w2")
        await sees(pilot, "TWO")
        await perform(pilot, "escape", "/mr nobody", "m", "y")
        assert "There is no such merge request." in shown(pilot.app)
        assert not pilot.app.fake.sent_of(cmd.MergeMr)


async def test_all_of_a_long_wide_diff_can_be_read_and_only_what_shows_is_coloured():
    lines = [f"x = {number}" for number in range(20_000)] + ["y = '\x1b[8m" + "-" * 110 + "FAR-END'"]
    async with staged(with_patches(adding(*lines)), "/diff w0", "end") as pilot:
        assert "x = 19999" in shown(pilot.app)
        assert "␛[8m" in shown(pilot.app)
        await press(pilot, "right", "right", "right", "right")
        assert "FAR-END" in shown(pilot.app)
        assert len(pilot.app.screen.patch._colours) < 300


async def test_a_diff_goes_by_file_refreshes_and_shows_a_refusal():
    async with staged(busy(), "/diff limits", "n", "n", "n", "n") as pilot:
        app = pilot.app
        assert "4/4 docs/api.md" in shown(app)
        app.fake.answers[cmd.Diff] = Refusal("NOT_FOUND", "It has no worktree.")
        await press(pilot, "r")
        await until(pilot, lambda: "It has no worktree." in shown(app))


async def test_the_evidence_names_each_test_and_holds_the_findings_and_unfinished_tasks_as_text():
    recording = graded()
    review = recording.reviews["root.tax"]
    review.evidence = replace(review.evidence, removed=("[red]gone[/]\x1b[2J",), walls=("No network.",))
    review.verdict, review.findings = "ok", "A small doubt"
    review.mr.unfinished = ("T-002 (blocked): Rounding",)
    async with staged(recording, "/mr tax", "e", size=(100, 40)) as pilot:
        await sees(pilot, "TESTS-CHANGED", "~ test_half_cents", "! test_bounce", "[red]gone[/]␛[2J", "No network.")
        await sees(pilot, "A small doubt", "1 task unfinished", "T-002 (blocked)", "Will conflict with refunds")


async def test_merging_all_consents_to_the_commits_that_were_listed():
    recording = graded()
    listed = {name: review.mr.commit for name, review in recording.reviews.items()}
    async with staged(recording, "/mr", "M", "enter", "M") as pilot:
        fake = pilot.app.fake
        await sees(pilot, "Merge 3 merge requests?", "untested: no check notices")
        assert not fake.sent_of(cmd.MergeAll)
        fake.answers[cmd.MergeAll] = [cmd.MergeOutcome(name, name != "root.tax", f"About {name}.") for name in listed]
        fake.push(replace(recording.reviews["root.tax"].mr, commit="f" * 40))
        await press(pilot, "y")
        await sees(pilot, "Not merged: root.tax")
        assert [merge.commits for merge in fake.sent_of(cmd.MergeAll)] == [listed]


async def test_edits_are_named_and_can_be_discarded_if_they_fail():
    recording = busy()
    recording.reviews["root.limits"].edited = ("app.py",)
    async with staged(recording, "/mr") as pilot:
        await sees(pilot, "Your edits to app.py", "u update")
        output = "".join(f"line {n}\n" for n in range(200))
        pilot.app.fake.answers[cmd.UpdateMr] = Refusal("VERIFY_FAILED", "Not taken in.", f"$ make\n{output}THE CAUSE")
        await press(pilot, "u")
        await sees(pilot, "It fails the checks", "Not taken in.", "THE CAUSE")
        await press(pilot, "escape", "z", "y")
        await until(pilot, lambda: pilot.app.fake.sent_of(cmd.RestoreToMr) == [cmd.RestoreToMr(3, discards_edits=True)])
        assert pilot.app.fake.sent_of(cmd.UpdateMr) == [cmd.UpdateMr(3)]


async def test_the_users_own_commits_are_published_only_once_they_are_shown_and_agreed_to():
    async with staged(busy(), "/mr") as pilot:
        fake = pilot.app.fake
        refusal = UnpushedCommits("Any words, even --with deadbee", {"abc1234": "Try"})
        with pytest.raises(UnpushedCommits) as sent:
            msgspec.json.decode(refusing(1, refusal), type=Reply).unwrap(str)
        fake.answers[cmd.PublishMr] = sent.value
        await press(pilot, "p", "y")
        await sees(pilot, "Push your own commits too?", "abc1234 Try")
        fake.answers[cmd.PublishMr] = "It is published."
        await press(pilot, "y")
        await sees(pilot, "It is published.")
        assert [publish.with_commits for publish in fake.sent_of(cmd.PublishMr)] == [(), ("abc1234",)]


async def test_a_reviewer_that_found_a_fault_is_not_counted_as_failed():
    async with staged(graded(), "/legion --tree", size=(80, 24)) as pilot:
        assert "! found a fault" in shown(pilot.app)
        await perform(pilot, "escape", "/agents")
        await sees(pilot, "6 done")
        assert "✓ proven: 3 new tests" in shown(pilot.app)
        assert "! Will conflict with refunds" in shown(pilot.app)
        assert "failed" not in shown(pilot.app)


async def test_comments_go_with_their_places():
    recording = returned()
    review = recording.reviews["root.limits"]
    mr = review.mr
    async with staged(recording, "/mr", "J", "J") as pilot:
        fake = pilot.app.fake
        fake.answers[cmd.AddComment] = review.comments
        fake.answers[cmd.EditComment] = review.comments[:2]
        await press(pilot, "c", "N", "o", "ctrl+j", "!", "enter", "v", "j", "c", "?", "enter")
        await until(pilot, lambda: len(fake.sent_of(cmd.AddComment)) == 2)
        removed, both = fake.sent_of(cmd.AddComment)
        assert (removed.text, removed.place, removed.commit) == ("No\n!", Place("src/shop/app.py", 6, 6, True), mr.base)
        assert (both.place, both.commit) == (Place("src/shop/app.py", 7, 7), mr.commit)
        assert [line[0] for line in both.quote.splitlines()] == ["-", "+"]
        await pilot.press("g", "{", "x", "y")
        await until(pilot, lambda: "to send" not in shown(pilot.app))
        assert fake.sent_of(cmd.EditComment) == [cmd.EditComment(mr.key, 3, "")]


async def test_a_comment_on_the_last_line_comes_into_sight():
    async with staged(with_patches(adding(*range(99))), "/mr", "G") as pilot:
        place = pilot.app.screen.patch.place()
        comment = replace(returned().reviews["root.limits"].comments[-1], place=place, text="Why 98?")
        pilot.app.fake.answers[cmd.AddComment] = pilot.app.fake.answers[cmd.KeepTyping] = [comment]
        await press(pilot, "c", "W", "enter")
        await sees(pilot, "Why 98?")


async def test_a_selection_passes_over_comments():
    async with staged(returned(), "/mr", "right_curly_bracket", "k", "v", "j") as pilot:
        patch = pilot.app.screen.patch
        assert len(patch.selection) == 2
        assert pilot.app.screen.own_comment() is None


async def test_a_plan_is_published_whole_or_task_by_task_and_each_commit_can_be_reworded():
    async with staged(gathered(), "/mr", "p", "2", "w", "2", "!", "enter", "R", "y") as pilot:
        fake = pilot.app.fake
        await until(pilot, lambda: fake.sent_of(cmd.ReviewMr))
        assert [publish.each for publish in fake.sent_of(cmd.PublishMr)] == [True]
        assert fake.sent_of(cmd.RewordMr) == [cmd.RewordMr(3, "T-002: Answer 429 over the limit!", 2)]
        fake.push(replace(pilot.app.screen.mr, url="https://forge.example/pull/2", stack=2))
        await press(pilot, "p")
        await sees(pilot, "Push it to its pull requests?")


async def test_what_is_marked_is_dropped_together_and_is_never_merged():
    recording = busy()
    mr = recording.reviews["root.limits"].mr
    async with staged(recording, "/mr", "J", "v", "d", "n", "d", "n", "D", "D", "m", "y") as pilot:
        await press(pilot, "escape", "u")
        await until(pilot, lambda: pilot.app.fake.sent_of(cmd.DropFromMr))
        cuts = (Cut("src/shop/app.py", added=(4,)), Cut("src/shop/limits.py"))
        assert pilot.app.fake.sent_of(cmd.DropFromMr) == [cmd.DropFromMr(mr.key, cuts, mr.commit)]
        assert not pilot.app.fake.sent_of(cmd.MergeMr)


async def test_marks_are_not_left_behind_unasked():
    async with staged(busy(), "/mr", "J", "d", "escape", "n") as pilot:
        review = pilot.app.screen
        assert review.whole.dropping
        await press(pilot, "escape", "y")
        assert pilot.app.screen is not review


async def test_a_comment_typed_where_no_box_opened_presses_no_keys():
    async with staged(busy(), "/mr", "e", "c", *"my doubt") as pilot:
        assert "acts on a line" in shown(pilot.app)
        assert not pilot.app.fake.sent_of(cmd.MergeMr)


async def test_the_editor_opens_at_the_line_and_never_through_a_link(tmp_path, monkeypatch):
    recording = busy()
    recording.reviews["root.limits"].worktree = str(tmp_path)
    (tmp_path / "src/shop").mkdir(parents=True)
    (tmp_path / "src/shop/app.py").write_text("")
    os.utime(tmp_path / "src/shop/app.py", (0, 0))
    (tmp_path / "src/shop/limits.py").symlink_to("app.py")
    (tmp_path / "vim").write_text('#!/bin/sh\necho "$1" >> "$2"')
    (tmp_path / "vim").chmod(0o755)
    monkeypatch.setenv("VISUAL", str(tmp_path / "vim"))
    async with staged(recording, "/mr", "J") as pilot:
        monkeypatch.setattr(pilot.app, "suspend", nullcontext)
        await press(pilot, "o")
        await until(pilot, lambda: pilot.app.fake.sent_of(cmd.UpdateMr))
        await press(pilot, "n", "o")
        assert "is a link" in shown(pilot.app)
    assert (tmp_path / "src/shop/app.py").read_text() == "+4\n"


async def test_news_is_news_until_it_is_read_and_no_try_lacks_a_change_that_is_being_checked():
    async with staged(returned(), "/mr", size=(120, 40)) as pilot:
        await sees(pilot, "changed since you looked", "r send back")
        await press(pilot, "s", "s")
        await until(pilot, lambda: "since you looked" not in shown(pilot.app))
        screen = pilot.app.screen
        pilot.app.checks[screen.mr.branch] = asyncio.Future()
        pilot.app.marks[screen.mr.commit] = {5}
        await press(pilot, "escape")
        await perform(pilot, "/mr")
        screen = pilot.app.screen
        await until(pilot, lambda: screen.whole.dropping == {5})
        screen.whole.dropping.clear()
        await press(pilot, "t")
        await sees(pilot, "Try it without that?")
        await press(pilot, "n", "r", "x", "enter")
        await sees(pilot, "It goes once")
        assert pilot.app.fake.sent_of(cmd.KeepTyping)[-1].text == "x"
        assert not pilot.app.fake.sent_of(cmd.RejectMr)
        pilot.app.checks.pop(screen.mr.branch).set_result(True)
        await until(pilot, lambda: pilot.app.fake.sent_of(cmd.RejectMr) == [cmd.RejectMr(screen.mr.key, "x")])
