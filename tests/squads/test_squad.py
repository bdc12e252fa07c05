import json
import shutil
from pathlib import Path

import msgspec
import pytest

from legion_core.protocol.commands import Diff, RejectMr, ShowMr, Steer, Stop
from legion_core.protocol.errors import Refusal
from tests.squads.crew import Puppet, contract_of
from tests.support.model import call, launch, never, say, verdict


async def test_a_squad_delivers_exactly_what_was_reviewed_and_verified(crew, project, model):
    lead = await crew.puppet("centurion", "lead", verify=("test -f notes.txt",))
    assert "succeed now: failed" in await lead.move("implementing")
    assert "PHASE_REFUSED" in await lead.do(launch("worker", "<<write a=1>>"))
    await lead.freeze("grep -x two notes.txt", "touch junk")
    await lead.write(".pi-legion/contract.md", contract_of("true"))
    await lead.do(launch("worker", "<<write notes.txt=two>>"))
    assert "grep -x two" in model.of("write")[0].everything
    assert "+two" in await crew.engine.handle(Diff("worker-0"))
    await lead.move("reviewing")
    await lead.do(launch("reviewer", "<<approve>>", model="test/other"))
    (shown,) = model.of("approve")
    assert shown.model == "main"
    assert "+two" in shown.everything
    assert "grep -x two" in shown.everything
    assert "now done" in await lead.move("verifying")
    await lead.write("late.txt", "x")
    lead.say(say("Count to two\n\nOne was too few.\n") + verdict())
    assert "not delivered" in await crew.result("lead")

    review = await crew.engine.handle(ShowMr())
    assert review.mr.reviewed
    assert review.mr.verified
    assert "it is right" in review.verdict
    assert review.log.index("test -f notes.txt") < review.log.index("grep -x two")
    assert "is kept" in await crew.merge("lead")
    assert project.git("show", "--name-only", "--format=%B") == "Count to two\n\nOne was too few.\n\n\nnotes.txt"
    assert await crew.engine.squads.tidy() == []
    assert Path(crew.node("lead").cwd, "late.txt").exists()


async def test_an_objection_stands_until_the_files_change(crew, model):
    model.part("mute", [say("Looks fine.")])
    lead = await crew.puppet("centurion", "lead")
    await lead.freeze("true")
    await lead.move("reviewing")
    await lead.do(launch("reviewer", "<<mute>>"))
    assert len(model.of("mute")) == 2
    assert "No reviewer" in await lead.move("verifying")
    await lead.do(launch("reviewer", "<<object>>"))
    await lead.do(launch("reviewer", "<<approve>>", name="second"))
    assert "it is wrong" in await lead.move("verifying")
    await lead.write("new.txt", "fixed\n")
    assert "No reviewer" in await lead.move("verifying")
    await lead.do(call("subagent", action="continue", name="second", message="Again."))
    await lead.do(call("subagent", action="wait", all=True))
    assert "+fixed" in model.of("approve")[-1].last
    assert "now done" in await lead.move("verifying")


async def test_reruns_and_reworks_run_out_and_start_again_when_it_is_sent_back(closed, project):
    project.configure(maxReworks=1)
    async with closed.open() as crew:
        lead = await crew.puppet("centurion", "lead")
        await lead.freeze("echo changed > notes.txt", "touch never")
        assert "changed tracked files: notes.txt" in await lead.review_and_verify()
        heard = [await lead.move("verifying") for _ in range(3)]
        assert [text.partition(":")[0] for text in heard] == ["VERIFY_FAILED", "VERIFY_FAILED", "PHASE_REFUSED"]
        await lead.move("planning", note="The check is wrong.")
        assert "The check is wrong" in next(iter(crew.supervisor.inboxes.letters(crew.node("root")))).text
        await lead.freeze("false")
        assert "maxReworks" in await lead.move("planning")
        lead.say(verdict(True))
        assert crew.node("lead").cwd in await crew.result("lead")
        assert crew.node("lead").ok is False
        assert len(crew.engine.squads.pipeline.failures()) == 1

        await crew.engine.handle(RejectMr("lead", "Try again."))
        assert "Try again" in await lead.hear()
        assert crew.node("lead").phase == "implementing"
        assert "now planning" in await lead.move("planning")
        await crew.engine.handle(Stop("lead"))
        assert crew.node("lead").phase == "aborted"
        assert not crew.engine.squads.pipeline.failures()


@pytest.mark.parametrize("ok,requests", [(True, 3), (False, 1)])
async def test_a_lead_that_ends_early_fails_until_that_is_withdrawn(crew, model, ok, requests):
    await crew.launch("centurion", model.part("hasty", [verdict(ok)]), "lead")
    await crew.result("lead")
    assert (len(model.of("hasty")), crew.node("lead").phase, crew.node("lead").ok) == (requests, "failed", False)
    assert crew.engine.squads.pipeline.failures()
    assert await crew.engine.squads.tidy() == []
    await crew.engine.handle(Stop("lead"))
    assert not crew.engine.squads.pipeline.failures()


async def test_a_live_member_owns_its_files_and_holds_up_review_and_merges(crew, model):
    lead = await crew.puppet("centurion", "lead")
    await lead.freeze("true", more="```legion-owners\napi: api/**\n```")
    await lead.write("base.txt", "x")
    await lead.do(launch("worker", "<<write side.txt=1>>", name="side", worktree=True, verify=["test -f base.txt"]))
    api = Puppet(model, "api")
    await lead.do(launch("worker", api.cue, wait=False, name="api"))
    assert "FORBIDDEN" in await lead.write("api/a.py", "")
    assert "FORBIDDEN" not in await api.write("api/a.py", "")
    assert "Still live: api" in await lead.move("reviewing")
    assert "TARGET_BUSY" in await lead.mr("merge", "side")
    await lead.do(call("subagent", action="stop", name="api"))
    assert "FORBIDDEN" not in await lead.write("api/a.py", "")
    assert "root.lead.side" in await lead.move("reviewing")
    assert "Merged" in await lead.mr("merge")
    assert "now reviewing" in await lead.move("reviewing")
    assert Path(crew.node("lead").cwd, "side.txt").exists()


async def test_writers_work_only_while_implementing_and_a_misnamed_owner_is_pointed_out(crew, project):
    lead = await crew.puppet("centurion", "lead")
    await lead.freeze("true", more="```legion-owners\ndocs: README.md\n```")
    assert "owners are named docs" in await lead.do(launch("worker", "<<write a=1>>", name="readme"))
    assert "owners are named" not in await lead.do(launch("worker", "<<write b=1>>", name="docs"))
    await lead.move("reviewing")
    for order in (launch("worker", "<<write c=1>>"), call("subagent", action="continue", name="docs", message="More")):
        assert "Move to implementing first" in await lead.do(order)
    project.role("reviewer")
    crew.supervisor.reload()
    assert "its verdict would not count" in await lead.do(launch("reviewer", "<<approve>>"))


async def test_giving_up_needs_a_note_and_stops_the_members(crew, model):
    lead = await crew.puppet("centurion", "lead")
    await lead.do(launch("scout", model.part("slow", [never()]), wait=False))
    assert "needs a `note`" in await lead.move("failed")
    assert "No API" in await lead.move("failed", note="No API.")
    assert crew.node("scout-0").status == "retired"


async def test_a_slow_phase_mails_the_parent_and_stops_nothing(closed, project, model):
    project.configure(phaseTimeouts={"planning": 1})
    async with closed.open() as crew:
        root = await crew.root()
        heard = await root.do(launch("centurion", model.part("slow", [never()])))
        assert heard.count("past that phase's timeout") == 1
        assert crew.node("centurion-0").live


async def test_a_deleted_worktree_is_made_again_from_its_checkpoint(crew):
    lead = await crew.puppet("centurion", "lead")
    await lead.freeze("test -f kept.txt")
    await lead.write("kept.txt", "x")
    await lead.move("reviewing")
    shutil.rmtree(crew.node("lead").cwd)
    assert "was deleted" in await lead.do(launch("reviewer", "<<approve>>"))
    assert "now done" in await lead.move("verifying")
    lead.say(verdict())
    await crew.result("lead")
    shutil.rmtree(crew.node("lead").cwd)
    await crew.merge("lead")
    assert crew.is_tidy()


async def test_bootstrap_prepares_each_checkout_and_its_failure_is_rolled_back(closed, project):
    project.commit({".gitignore": "env\n"})
    project.configure(worktreeBootstrap='test ! -f "$LEGION_PROJECT/broken" && mkdir env')
    async with closed.open() as crew:
        await crew.work("w", "a=1", "test -d env && test -f b")
        await crew.engine.handle(Steer("w", "Once more."))
        Path(crew.node("w").cwd, "b").touch()
        await crew.result("w")
        await crew.merge("w")
        project.write("broken", "")
        await crew.launch("worker", "<<approve>>", "late")
        await crew.result("late")
        (project.repo / "broken").unlink()
        assert "worktreeBootstrap failed" in crew.node("late").reason
        assert crew.is_tidy()


async def test_launch_commands_run_in_place_with_a_limit_and_leave_no_process(closed, project):
    project.configure(verifyCommandTimeoutMs=300)
    async with closed.open() as crew:
        await crew.launch("helper", "<<approve>>", "h", verify=("cat notes.txt; setsid sleep 600 & sleep 600",))
        result = await crew.result("h")
        assert "one\n[failed: it ran out of time (verifyCommandTimeoutMs)]" in result
        assert crew.node("h").ok is False
        assert "sleep" not in project.programs()


async def test_launches_that_cannot_work_are_refused(closed, project):
    project.configure(maxDepth=1)
    shutil.rmtree(project.repo / ".git")
    async with closed.open() as crew:
        with pytest.raises(Refusal, match="BUDGET_EXCEEDED"):
            await crew.launch("centurion", "x", "lead")
        with pytest.raises(Refusal, match="needs a git repository"):
            await crew.launch("worker", "x", "w")


async def test_the_tools_are_cheap_to_offer(crew):
    for tool in crew.engine.squads.tools.values():
        assert len(json.dumps(msgspec.to_builtins(tool.spec), separators=(",", ":"))) < 700


async def test_bytecode_is_not_delivered_and_a_writer_is_told_its_checks(project, model):
    model.part("kid", [call("bash", command="mkdir -p a/__pycache__; touch a/m.py a/__pycache__/m.pyc"), verdict()])
    await project.play([launch("worker", "<<kid>>", verify=["test -f a/m.py"]), say("ok")])
    (mr,) = project.view().mrs.values()
    assert project.git("diff", "--name-only", mr.base, mr.commit) == "a/m.py"
    assert "test -f a/m.py" in model.of("kid")[0].last


async def test_a_bootstrap_that_leaves_files_for_every_mr_fails_the_launch_by_name(project):
    project.configure(worktreeBootstrap="mkdir env; touch env/python")
    turn = await project.play([launch("worker", "<<kid>>"), say("ok")])
    assert "worktreeBootstrap made env/" in turn.last
    assert project.git("branch") == "* main"


async def test_the_diff_of_an_agent_in_the_users_checkout_has_its_new_files(project, model):
    model.part(
        "kid",
        [call("write", path="new.txt", content="fresh\n") + call("bash", command="echo 2 >> notes.txt"), verdict()],
    )
    await project.play([launch("helper", "<<kid>>"), say("ok")])
    patch = project.legion("diff", "helper-0").stdout
    assert "+fresh" in patch
    assert "+2" in patch
    assert project.git("status", "--porcelain").splitlines() == ["M notes.txt", "?? new.txt"]
