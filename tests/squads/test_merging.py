import asyncio
from pathlib import Path

import pytest

from legion_core.evidence.spares import spares_dir
from legion_core.git import worktree
from legion_core.merging.queue import Order
from legion_core.protocol.commands import MergeMr, PublishMr, RejectMr, ShowMr, Steer
from legion_core.protocol.errors import Refusal
from tests.squads.crew import mediation
from tests.support.model import call, launch, say, verdict
from tests.support.project import eventually


async def test_only_the_user_consents_and_to_one_commit(crew, project):
    root = await crew.root()
    assert "NOT reviewed, NOT verified" in await root.do(launch("worker", "<<write a=1>>", name="w"))
    assert "CONSENT_REQUIRED" in await root.mr("merge", "w")
    assert "root.w open" in await root.mr("list")
    assert "+1" in await root.mr("show")
    assert "NOT_FOUND" in await root.mr("merge", "nobody")
    with pytest.raises(Refusal, match="has changed"):
        await crew.merge("w", commit="0" * 40)
    project.write("a", "mine")
    with pytest.raises(Refusal, match="MERGE_REFUSED"):
        await crew.merge("w")
    assert crew.mr("w").status == "open"
    assert project.read("a") == "mine"
    (project.repo / "a").unlink()
    await crew.merge("w", commit=crew.mr("w").commit)
    assert "The user merged root.w" in await root.mr("merge", "w")
    assert crew.is_tidy()
    assert project.git("log", "--format=%an").split() == ["Test", "Test"]


async def test_what_merges_is_what_the_user_was_shown(crew, project):
    author = await crew.puppet("worker", "w")

    async def deliver(text):
        await author.write("a", text)
        author.say(verdict())
        await crew.result("w")

    await deliver("seen")
    seen = (await crew.engine.handle(ShowMr())).mr.commit
    await crew.engine.handle(Steer("w", "More."))
    assert "report the whole change again" in await author.hear()
    await deliver("unseen")
    for command in (MergeMr("w"), MergeMr(), PublishMr()):
        with pytest.raises(Refusal, match=f"has changed.*not {seen[:12]}"):
            await crew.engine.handle(command)
    now = (await crew.engine.handle(ShowMr())).mr.commit
    for name, why in (f"w@{seen[:7]}", "has changed"), ("w@", "After the @"):
        with pytest.raises(Refusal, match=why):
            await crew.merge(name)
    await crew.merge(f"w@{now[:12]}")
    assert project.read("a") == "unseen"


async def test_a_merge_with_no_name_does_not_take_another_mr_for_the_one_shown(crew, project):
    await crew.work("x", "a=1")
    await crew.engine.handle(ShowMr())
    crew.pipeline.requests.reject("x", "", crew.node("root"))
    await crew.work("y", "b=1")
    with pytest.raises(Refusal, match="was withdrawn"):
        await crew.merge(None)
    await crew.merge("y")
    assert project.read("b") == "1\n"


async def test_in_a_large_repository_the_verification_checkout_is_made_while_the_agent_works(crew, monkeypatch):
    monkeypatch.setattr(worktree, "LARGE_INDEX", 0)
    author = await crew.puppet("worker", "w", verify=("test -f a -a ! -f notes.txt", "ls -di ."))
    (made_ahead,) = await asyncio.to_thread(eventually, lambda: list(spares_dir().glob("*/clean-*/files")))
    made_ahead = made_ahead.stat().st_ino
    await author.do(call("bash", command="mv notes.txt a"))
    author.say(verdict())
    await crew.result("w")
    assert f"{made_ahead} ." in crew.job("w").log
    await crew.merge("w")
    await crew.launch("worker", "<<approve>>", "idle", verify=("true",))
    await crew.result("idle")
    assert crew.mr("w").verified
    assert crew.is_tidy()


async def test_work_that_breaks_an_earlier_merge_is_sent_back_with_that_merge_in_it(crew, project):
    await crew.work("first", "a=1", "test ! -f b || grep fixed b")
    second = await crew.puppet("worker", "second")
    await second.write("b", "broken")
    second.say(verdict())
    await crew.result("second")
    await crew.merge("first")
    for text in ("still broken", "fixed"):
        with pytest.raises(Refusal, match="VERIFY_FAILED"):
            await crew.merge("second")
        assert crew.mr("second").status == "failed"
        assert crew.engine.squads.pipeline.failures()
        assert not (project.repo / "b").exists()
        await crew.engine.handle(RejectMr("second", "Fix it."))
        assert "grep fixed b" in await second.hear()
        assert Path(crew.node("second").cwd, "a").exists()
        await second.write("b", text)
        second.say(verdict())
        await crew.result("second")
    await crew.merge("second")
    assert project.git("show", "--format=", "--name-only") == "b"
    assert crew.is_tidy()


async def test_a_mediated_conflict_needs_fresh_consent(crew, project, model):
    await crew.work("x", "notes.txt=x", "grep x notes.txt")
    await crew.work("y", "notes.txt=y", "grep y notes.txt")
    await crew.merge("x")
    agreed, left = crew.mr("y").commit, mediation(model, None, "x\ny\n")
    with pytest.raises(Refusal, match="CONSENT_REQUIRED"):
        await crew.merge("y", commit=agreed)
    review = await crew.engine.handle(ShowMr("y"))
    assert not left
    assert review.mr.commit != agreed
    assert review.mr.reviewed
    assert "grep x" in review.log
    assert project.read("notes.txt") == "x\n"
    assert "+y" in review.patch
    assert not crew.node("mediator-1").teammate
    briefed = crew.engine.supervisor.tree.assignments[crew.node("mediator-1").key].task
    assert review.message.strip() in briefed
    assert "grep x notes.txt" in briefed
    assert "grep y notes.txt" in briefed
    assert "a mediator resolved" in await crew.merge("y", commit=review.mr.commit)
    assert project.read("notes.txt") == "x\ny\n"
    assert crew.is_tidy()


async def test_a_bootstrap_adds_nothing_to_a_merge_and_may_trip_over_a_conflict(closed, project, model):
    project.commit({"lock": "old\n"})
    project.configure(worktreeBootstrap="echo new > lock; ! grep ======= notes.txt")
    async with closed.open(merge=True) as crew:
        await crew.work("w", "notes.txt=theirs")
        project.commit({"notes.txt": "mine\n"})
        mediation(model, "both\n")
        await crew.merge("w")
    assert (project.read("notes.txt"), project.read("lock")) == ("both\n", "old\n")


async def test_a_conflict_that_stands_goes_back_to_its_author_with_markers(crew, project, model):
    author = await crew.puppet("worker", "w")
    await author.write("notes.txt", "theirs\n")
    author.say(verdict())
    await crew.result("w")
    project.commit({"notes.txt": "mine\n"})
    mediation(model, "a\n", "b\n", approve=False)
    model.parts["w"], own = model.parts["write"], model.parts["w"]
    with pytest.raises(Refusal, match=r"(?s)CONFLICT.*notes\.txt.*did not approve"):
        await crew.merge("w")
    assert crew.mr("w").status == "conflict"
    assert project.read("notes.txt") == "mine\n"
    model.parts["w"] = own
    await crew.engine.handle(RejectMr("w", "Resolve it."))
    assert "First resolve" in await author.hear()
    author.say(verdict())
    assert "still conflict markers" in await crew.result("w")
    await crew.engine.handle(Steer("w", "Really."))
    await author.hear()
    await author.write("notes.txt", "both\n")
    author.say(verdict())
    await crew.result("w")
    await crew.merge("w")
    assert project.read("notes.txt") == "both\n"
    assert crew.is_tidy()


@pytest.mark.parametrize("had_it", [False, True])
async def test_a_target_that_moves_during_the_merge_is_verified_again(crew, project, had_it):
    await crew.work("w", "a=1", "test -f a")
    project.commit({"b": ""} | ({"a": "1\n"} if had_it else {}))
    runs, run_here = [], crew.pipeline.verification.run_here

    async def runner(job, commit, commands):
        runs.append(commit.tree)
        if len(runs) == 1:
            project.git("reset", "-q", "--hard", "HEAD^")
            project.commit({"c": ""})
        return await run_here(job, commit, commands)

    crew.pipeline.verification.run_here = runner
    await crew.merge("w")
    assert len(runs) == 2
    assert project.git("rev-parse", "HEAD^{tree}") == runs[1]


async def test_failed_signing_fails_the_mr_until_it_is_merged_again_with_the_clients_ssh_agent(crew, project):
    await crew.work("w", "a=1")
    signer = """#!/bin/sh
        cat >/dev/null
        printf 'agent %s\\n' "$SSH_AUTH_SOCK" >&2
        test "$SSH_AUTH_SOCK" = new && echo '[GNUPG:] SIG_CREATED ' >&2 && echo signature
    """
    project.write(project.folder / "signer", signer).chmod(0o755)
    project.git("config", "gpg.program", str(project.folder / "signer"))
    project.git("config", "commit.gpgsign", "true")
    with pytest.raises(Refusal, match="COMMIT_FAILED"):
        await crew.merge("w", ssh_auth_sock="old")
    assert crew.mr("w").status == "failed"
    assert "refused by signing" in crew.mr("w").detail
    await crew.merge("w", ssh_auth_sock="new")
    assert "gpgsig signature" in project.git("cat-file", "commit", "HEAD")
    assert crew.is_tidy()


async def test_an_agent_that_ran_commands_and_changed_nothing_ends_well_and_can_go_on(crew, project):
    author = await crew.puppet("worker", "w")
    await author.do(call("bash", command="git branch scratch"))
    author.say(verdict())
    assert "changed no file" in await crew.result("w")
    assert crew.is_tidy()
    await crew.engine.handle(Steer("w", "More."))
    await author.hear()
    assert "scratch" not in await author.do(call("bash", command="git branch; cp notes.txt a"))
    author.say(verdict())
    await crew.result("w")
    await crew.merge("w")
    assert project.read("a") == "one\n"


async def test_no_change_and_no_verdict_open_no_mr(crew, model):
    await crew.launch("worker", "<<approve>>", "idle")
    assert "changed no file" in await crew.result("idle")
    assert crew.is_tidy()
    await crew.launch("worker", model.part("mute", [call("write", path="a", content=""), say("Done.")]), "mute")
    assert "no verdict" in await crew.result("mute")
    assert not crew.pipeline.jobs.mrs
    assert await crew.engine.squads.tidy() == []


async def test_rejected_work_is_kept_and_merged_work_can_be_continued(crew, project):
    author = await crew.puppet("worker", "w")
    for name in ("a", "b"):
        await author.write(name, "")
        author.say(verdict())
        await crew.result("w")
        await (crew.merge("w") if name == "a" else crew.engine.handle(RejectMr()))
        if name == "a":
            await crew.engine.handle(Steer("w", "More."))
            await author.hear()
    with pytest.raises(Refusal, match="was rejected"):
        await crew.merge("w")
    assert crew.mr("w").files == 1
    assert await crew.engine.squads.tidy() == []
    assert project.git("ls-tree", "--name-only", crew.mr("w").branch).split() == ["a", "b", "notes.txt"]


class Gatherer:
    """The driver of a node that has no model."""

    pid = None

    def __init__(self):
        self.started, self.finish = asyncio.Event(), asyncio.Event()

    async def start(self, context):
        return self

    async def turn(self):
        self.started.set()
        await self.finish.wait()

    async def close(self, force=False):
        pass


async def test_a_gathering_node_delivers_one_commit_for_each_child(crew, project):
    driver = Gatherer()
    crew.supervisor.backends["gather"] = driver.start
    project.role("gatherer", "allowNestedSubagents: true\nmaxSubagentDepth: 2")
    crew.supervisor.reload()
    await crew.launch("gatherer", "Gather", "plan", driver="gather", worktree=True)
    await driver.started.wait()
    for name in "abc":
        await crew.work(name, f"{name}=1", f"test -f {name}", parent="plan")
        crew.job(name).goal = "<<approve>> Judge it."
        assert (await crew.pipeline.reviews.review_offer(crew.job(name))).ok
        crew.job(name).message = f"Make {name}\n\nWhy.\n"
        await crew.pipeline.merging.merge(crew.job(name), Order(tries=0))
        assert crew.mr(name).reviewed
    driver.finish.set()
    await crew.result("plan")
    project.commit({"mine": ""})
    project.write(".git/hooks/commit-msg", '#!/bin/sh\necho Hooked >> "$1"').chmod(0o755)
    assert "as new commits up to" in await crew.merge("plan")
    assert project.git("log", "-3", "--format=%an %s", "--name-only").split() == [
        word for name in "cba" for word in ("Test", "Make", name, name)
    ]
    assert project.git("log", "--format=%b").count("Hooked") == 3
    assert crew.job("plan").log.count("[passed]") == 3
    assert crew.is_tidy()
