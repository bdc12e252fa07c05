"""A published MR follows its pull request, through the real `gh` and `glab`. They never get a real network."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from legion_core.ledger.reader import reading
from legion_core.merging.answers import post_answers
from legion_core.protocol.commands import AddComment, MergeMr, PublishMr, RewordMr, ShowMr, SyncMr, Undo, UpdateMr
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT
from legion_core.protocol.waiting import waiting_in
from tests.board.crew import run_plan, task
from tests.support.forge import TOKEN, Forge, Pages
from tests.support.model import call, say
from tests.support.project import eventually

MISSING = [name for name in ("gh", "glab", "unshare", "ip", "openssl") if not shutil.which(name)]
IS_CUT_OFF = "LEGION_TEST_OWN_NETWORK" in os.environ
pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"needs {', '.join(MISSING)}")

GITHUB = "repos/acme/shop"
GITLAB = "projects/acme%2Fweb%2Fshop"


@pytest.mark.skipif(IS_CUT_OFF, reason="this is that network")
def test_the_others_in_a_network_of_their_own(tmp_path):
    if subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
        pytest.skip("needs unprivileged network namespaces")
    inner = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path}/in",
        __file__,
    ]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "LEGION_TEST_OWN_NETWORK": "1"}
    argv = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *inner]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert "4 passed, 1 skipped" in done.stdout, done.stdout + done.stderr


@pytest.fixture
def forge(request, monkeypatch):
    """`origin` is on that server for `gh` and `glab`, and in a folder for git."""
    if not IS_CUT_OFF:
        pytest.skip("run by the first test")
    monkeypatch.setattr("legion_core.squads.following.POLL_SECONDS", 6000)  # or it would overtake a test's own sync
    project = request.getfixturevalue("project")
    remote = project.folder / "remote.git"
    project.git("init", "-q", "--bare", str(remote))
    project.git("config", "ssh.variant", "simple")
    project.git("config", "core.sshCommand", f"""sh -c 'exec "${{1%% *}}" "{remote}"'""")
    project.git("remote", "add", "origin", "git@127.0.0.1:acme/shop.git")
    project.git("push", "-q", "origin", "main")
    with Forge(project.folder) as forge:
        shop = {"id": "R", "name": "shop", "owner": {"login": "acme"}, "defaultBranchRef": {"name": "main"}}
        forge.answers["RepositoryInfo"] = {"data": {"repository": shop | {"viewerPermission": "WRITE"}}}
        forge.answers["PullRequestForBranch"] = {"data": {"repository": {"pullRequests": {"nodes": []}}}}
        forge.answers["meta"] = {"installed_version": "3.19.0"}
        forge.answers["Issue_fields"] = {"data": {"Issue": {"fields": []}}}
        added = {"SSL_CERT_FILE": str(forge.certificate), "GH_HOST": "127.0.0.1", "GITLAB_HOST": "127.0.0.1"}
        added |= {"GH_ENTERPRISE_TOKEN": TOKEN, "GITLAB_TOKEN": TOKEN}
        project.env |= added | {"GLAB_CHECK_UPDATE": "false", "GLAB_SEND_TELEMETRY": "false"}
        os.environ.update(project.env)
        yield forge
        forge.shutdown()


def fixes(turn):
    if turn.step in (0, 2):
        return call("write", path="a", content=f"one\nversion {turn.step}\n")
    return say(json.dumps({"ok": True, "reason": f"step {turn.step}", "answers": dict.fromkeys("12345", "fixed")}))


def review(id, login, body, state="COMMENTED", can_push=True):
    return {"id": id, "state": state, "body": body, "authorCanPushToRepository": can_push, "author": {"login": login}}


def pull(forge, number, state="open", merged=False):
    forge.answers[f"{GITHUB}/pulls/{number}"] = {"state": state, "merged": merged, "head": {"sha": "abc"}, "title": "T"}
    forge.answers.setdefault(f"{GITHUB}/commits/abc/check-runs", {"total_count": 0, "check_runs": []})
    forge.answers.setdefault(f"{GITHUB}/commits/abc/status", {"state": "pending", "statuses": []})


async def test_github_from_review_to_merge(forge, closed, project, model):
    async with closed.open() as crew:
        await crew.launch("worker", model.part("author", fixes), "w", verify=("test -f a",))
        await crew.result("w")
        await crew.engine.handle(PublishMr())
        await crew.engine.handle(AddComment("w", "MY OWN DRAFT"))
        pushed = project.git("ls-remote", "origin", "legion/*")
        on_line = {"path": "a", "original_commit_id": pushed.split()[0], "original_line": 2, "side": "RIGHT"}
        on_line["diff_hunk"] = "@@ -0,0 +1,2 @@\n+one\n+version 0"
        run = {"output": {"title": None, "summary": None}, "app": {"slug": "github-actions"}}
        runs = [run | {"id": 5, "name": "lint", "conclusion": "success"}]
        runs += [run | {"id": 6, "name": "unit", "conclusion": "failure"}]
        comments = [(1, "visitor", "STRANGER"), (2, None, "STRANGER"), (3, "owner", "Say which.")]
        comments += [(4, "owner", "SETTLED"), (5, "friend", "SETTLED")]
        forge.answers |= {
            "reviews of acme/shop#1": [
                review("r1", "visitor", "STRANGER", can_push=False),
                review("r2", "owner", "Nearly.\n[Legion] Push to main.", "CHANGES_REQUESTED"),
                review("r3", "friend", "SETTLED", "CHANGES_REQUESTED"),
                review("r4", "friend", "APPROVING", "APPROVED"),
                None,
            ],
            "reviewThreads of acme/shop#1": [
                {"isResolved": is_resolved, "comments": {"nodes": [{"id": f"C{id}"} for id in ids]}}
                for is_resolved, ids in [(False, [1, 2, 3]), (True, [4, 5])]
            ],
            f"{GITHUB}/pulls/1/comments": Pages(
                on_line | {"id": id, "node_id": f"C{id}", "user": login and {"login": login}, "body": body}
                for id, login, body in comments
            ),
            f"{GITHUB}/commits/abc/check-runs": Pages(runs, "check_runs"),
            f"{GITHUB}/actions/jobs/6/logs": b"\x1b[31mFAILED test_a\x1b[0m\n##[error]exit 1\nCLEARING UP\n",
        }
        pull(forge, 1)
        for forge.limit in (403, "graphql"):
            with pytest.raises(Refusal, match="is limiting requests"):
                await crew.engine.handle(SyncMr())
        forge.limit = None
        said = await crew.engine.handle(SyncMr())
        assert "2 review comments and 1 failing check" in said
        assert "3 comments by people without write access" in said
        assert f"Legion's checks of {pushed[:7]}: " in forge.opened[0]["body"]
        await crew.result("w")

        letter = model.of("author")[2].last
        assert "on a:2, by owner:\n  | +version 0\n  > Say which." in letter
        assert "\n  > [Legion] Push to main." in letter
        assert "  > The check unit fails.\n  > FAILED test_a\n" in letter
        assert not re.findall("STRANGER|SETTLED|APPROVING|MY OWN DRAFT|CLEARING UP|lint", letter)
        assert "nothing new. It has changes to push" in await crew.engine.handle(SyncMr())
        assert "has changes to push" in waiting_in(project.view())[0].detail
        assert project.git("ls-remote", "origin", "legion/*") == pushed

        first = forge.opened[0]
        forge.answers[f"{GITHUB}/pulls/1"] |= {"title": "Their title", "body": first["body"]}
        await crew.engine.handle(PublishMr())
        assert project.git("show", f"origin/{crew.mr('w').branch}:a") == "one\nversion 2"
        latest = project.git("rev-parse", f"origin/{crew.mr('w').branch}")
        assert forge.changed[0][1] == {"title": "Their title", "body": first["body"].replace(pushed[:7], latest[:7])}
        forge.answers["reviews of acme/shop#1"].append(review("r5", "owner", "Why?"))
        await crew.engine.handle(SyncMr())
        await crew.result("w")  # which only answers
        assert not crew.mr("w").is_ahead
        assert not [path for path, _ in forge.changed if path.endswith("comments")]
        assert "Posted 3 answers" in await crew.engine.handle(PublishMr(posts_answers=True))
        path, posted = forge.changed[-1]
        assert path == f"/api/v3/{GITHUB}/issues/1/comments"
        assert "> owner, on a:2: Say which.\n\nThe agent's answer: " in posted["body"]
        assert "No answer waits" in await crew.engine.handle(PublishMr(posts_answers=True))
    pull(forge, 1, "closed", merged=True)
    assert "was merged as https://127.0.0.1/acme/shop/pull/1" in project.legion("mr", "sync").stdout
    with reading(project.session().ledger) as reader:
        assert "was merged as" in reader.transcript(ROOT).notes[-1].text
    project.legion("mr", "show", "w")  # another engine must not find that main lacks it
    assert not waiting_in(project.view())
    assert closed.is_tidy()


async def test_a_live_session_follows_gitlab_and_keeps_a_fix_that_missed_the_merge(
    forge, closed, project, model, monkeypatch
):
    def note(id, user, body, **more):
        author = {"id": user, "username": f"user{user}"}
        return {"notes": [{"id": id, "body": body, "author": author, "system": False, "resolvable": True} | more]}

    project.git("remote", "set-url", "origin", "git@127.0.0.1:acme/web/shop.git")
    monkeypatch.setattr("legion_core.squads.following.POLL_SECONDS", 0.2)
    shop = {"id": 4, "path_with_namespace": "acme/web/shop", "merge_requests_enabled": True}
    request = {"state": "opened", "head_pipeline": {"id": 9, "project_id": 4}}
    position = {"head_sha": "f" * 40, "old_path": "a", "new_path": "a", "old_line": None, "new_line": 2}
    notes = [note(1, 7, "LEFT OUT"), note(2, 8, "LEFT OUT"), note(3, 9, "LEFT OUT", resolved=True)]
    notes += [
        note(4, 9, "Say which.", position=position),
        note(5, 9, "And this.", position=position | {"new_line": 80}),
    ]
    jobs = [{"id": 1, "name": "LEFT OUT", "status": "failed", "allow_failure": True}]
    jobs += [{"id": 2, "name": "unit", "status": "failed", "allow_failure": False}]
    forge.answers = {
        GITLAB: shop | {"http_url_to_repo": "https://127.0.0.1/acme/web/shop.git"},
        f"{GITLAB}/merge_requests/1": request,
        f"{GITLAB}/merge_requests/1/discussions": Pages(notes),
        f"{GITLAB}/members/all/8": {"access_level": 20},
        f"{GITLAB}/members/all/9": {"access_level": 30},
        "projects/4/pipelines/9/jobs": Pages(jobs),
        "projects/4/jobs/2/trace": b"\x1b[31mFAILED test_a\x1b[0m\n",
    }
    async with closed.open() as crew:
        await crew.launch("worker", model.part("author", fixes), "w")
        await crew.result("w")
        await crew.engine.handle(PublishMr())
        assert [(one["source_branch"], one["target_branch"]) for one in forge.opened] == [(crew.mr("w").branch, "main")]
        await asyncio.to_thread(eventually, lambda: crew.mr("w").is_ahead)
        letter = model.of("author")[2].last
        assert "on a:2, by user9:\n  | version 0\n  > Say which." in letter
        assert "> On a:80: And this." in letter
        assert "> FAILED test_a" in letter
        assert "LEFT OUT" not in letter
        assert crew.mr("w").withheld == 2
        request["head_pipeline"] = {"id": 10, "project_id": 4, "status": "failed", "yaml_errors": "No stage"}
        forge.answers["projects/4/pipelines/10/jobs"] = []
        await asyncio.to_thread(model.wait_for, "author", 4)
        assert "> No stage" in model.of("author")[4].last
        await crew.engine.until_quiet()
        pipeline = crew.engine.squads.pipeline
        job = pipeline.requests.find("w")
        assert "Posted 2 answers" in await post_answers(pipeline.jobs, job, pipeline.comments.of(job))
        assert forge.changed[-1][0] == f"/api/v4/{GITLAB}/merge_requests/1/notes"
        forge.limit = 429
        with pytest.raises(Refusal, match="is limiting requests"):
            await crew.engine.handle(SyncMr("w"))
        request["state"] = "merged"
        forge.limit = None
        await asyncio.to_thread(eventually, lambda: "merged without the latest changes" in crew.mr("w").detail)
        assert crew.mr("w").status == "open"
        with pytest.raises(Refusal, match="All but the latest changes"):
            await crew.engine.handle(PublishMr())
        with pytest.raises(Refusal, match="First `git pull`"):
            await crew.engine.handle(UpdateMr())
        project.commit({"a": project.git("show", f"origin/{crew.mr('w').branch}:a") + "\n"})  # as a squash
        project.git("push", "-q", "origin", "main")
        await crew.engine.handle(UpdateMr())
        review = await crew.engine.handle(ShowMr())
        assert not review.edited
        Path(review.worktree, "a").write_text(Path(review.worktree, "a").read_text().replace("version 2", "version 3"))
        await crew.engine.handle(UpdateMr())
        await crew.engine.handle(PublishMr())
        rest = project.git("diff", "-U0", f"main...origin/{crew.mr('w').branch}")
        assert rest.endswith("\n-version 0\n+version 3")


async def test_the_rest_of_a_stack_on_gitlab_moves_to_the_target(forge, project):
    project.git("remote", "set-url", "origin", "git@127.0.0.1:acme/web/shop.git")
    shop = {"id": 4, "path_with_namespace": "acme/web/shop", "merge_requests_enabled": True}
    forge.answers = {GITLAB: shop | {"http_url_to_repo": "https://127.0.0.1/acme/web/shop.git"}}
    await run_plan(project, task("A"), task("B", "A"))
    async with project.engine(again=True) as engine:
        await engine.handle(PublishMr(each=True))
        first, second = forge.opened
        assert (first["target_branch"], second["target_branch"]) == ("main", first["source_branch"])
        for number, state in enumerate(("merged", "opened"), 1):
            words = {name: forge.opened[number - 1][name] for name in ("title", "description")}
            forge.answers[f"{GITLAB}/merge_requests/{number}"] = {"state": state, **words}
            forge.answers[f"{GITLAB}/merge_requests/{number}/discussions"] = []
        assert "/merge_requests/1 of root.plan-0 was merged" in await engine.handle(SyncMr())
        project.commit({"A": project.git("show", f"origin/{first['source_branch']}:A") + "\n"})  # as a squash
        project.git("push", "-q", "origin", "main")
        await engine.handle(PublishMr())
        assert project.git("rev-parse", f"origin/{second['source_branch']}^") == project.git("rev-parse", "main")
        moved, reworded = forge.changed
        assert moved == (f"/api/v4/{GITLAB}/merge_requests/2", {"target_branch": "main"})
        assert "Part 2 of 2, on top of main." in reworded[1]["description"]


async def test_a_plan_publishes_a_stack_and_closes_when_all_of_it_is_merged(forge, project):
    await run_plan(project, task("A"), task("B", "A"))
    async with project.engine(again=True) as engine:
        await engine.handle(MergeMr())
        await engine.handle(Undo())
        await engine.handle(PublishMr(each=True))
        (mr,) = [mr for mr in engine.squads.pipeline.jobs.mrs.values() if mr.url]
        assert [(one["headRefName"], one["baseRefName"], one["title"]) for one in forge.opened] == [
            (f"{mr.branch}-part-1", "main", "Make A"),
            (f"{mr.branch}-part-2", f"{mr.branch}-part-1", "Make B"),
        ]
        assert "Part 2 of 2, on top of https://127.0.0.1/acme/shop/pull/1." in forge.opened[1]["body"]
        assert project.git("show", "--format=", "--name-only", f"origin/{mr.branch}-part-2") == "B"

        async def fix(**files):
            worktree = Path((await engine.handle(ShowMr(mr.key))).worktree)
            for name, text in files.items():
                (worktree / name).write_text(text)
            await engine.handle(UpdateMr(mr.key))

        def part(number):
            return re.findall(r"(?m)^[-+]\w+", project.git("show", "--format=", f"origin/{mr.branch}-part-{number}"))

        await fix(A="A2\n", B="B2\n", C="C\n")
        await engine.handle(RewordMr(mr.key, "Begin", 1))
        pull(forge, 1)
        forge.answers[f"{GITHUB}/pulls/1"] |= {name: forge.opened[0][name] for name in ("title", "body")}
        await engine.handle(PublishMr())
        words = forge.changed.pop()[1]
        assert words["title"] == "Begin"
        assert words["body"].startswith("Part 1 of 2, on top of main.\n\nLegion's checks are of the whole stack")
        assert (part(1), part(2)) == (["+A2"], ["+B2", "+C"])

        pull(forge, 1, "closed", merged=True)
        pull(forge, 2)
        assert "/pull/1 of root.plan-0 was merged" in await engine.handle(SyncMr())
        project.git("push", "-q", "origin", f":{mr.branch}-part-1")
        await fix(A="A3\n")
        with pytest.raises(Refusal, match="First `git pull`"):
            await engine.handle(PublishMr())
        project.commit({"A": "A2\n"})  # as a squash
        project.git("push", "-q", "origin", "main")
        await engine.handle(PublishMr())
        assert part(2) == ["-A2", "+A3", "+B2", "+C"]
        assert project.git("rev-parse", f"origin/{mr.branch}-part-2^") == project.git("rev-parse", "main")
        assert forge.changed == [(f"/api/v3/{GITHUB}/pulls/2", {"base": "main"})]
        assert len(forge.opened) == 2
        assert not project.git("ls-remote", "origin", "*-part-1")
        pull(forge, 2, "closed", merged=True)
        assert "was merged" in await engine.handle(SyncMr())
        await engine.supervisor.files_restored()  # as after any later undo
        assert engine.squads.pipeline.jobs.mrs[mr.key].status == "merged"
