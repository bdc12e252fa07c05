"""The way through the gate, the checks and the review, and what follows from a grade."""

import asyncio
import threading
from pathlib import Path

import pytest

from legion_core.protocol.commands import Answer, Prompt, ShowMr, Steer, Stop
from legion_core.protocol.errors import Refusal
from tests.evidence import conftest
from tests.evidence.shop import CODE
from tests.squads.crew import Puppet
from tests.support.model import call, launch, never, say, verdict
from tests.support.project import KEY

shop = conftest.shop


def reviewed_by(model, name, *answers):
    """A reviewer is given its author's task, and so its cue. Returns the list of what each was asked."""
    asked = []
    author = model.parts[name]

    def part(turn):
        if "write" in turn.tools:
            return author(turn)
        asked.append(turn)
        return answers[min(len(asked), len(answers)) - 1]

    model.part(name, part)
    return asked


async def test_a_lone_worker_is_checked_then_reviewed_and_sent_back(crew, project, model):
    kid = await crew.puppet("worker", "kid", review=True, verify=("grep -x two notes.txt",))
    asked = reviewed_by(model, "kid", say("NO-README\n") + verdict(False, "incomplete"), say("A-DOUBT\n") + verdict())
    await kid.write("notes.txt", "three\n")
    assert "grep -x two" in await kid.do(verdict())
    assert not asked
    await crew.engine.handle(Steer("kid", "A-CORRECTION"))
    await kid.write("notes.txt", "two\n")
    assert "NO-README" in await kid.do(verdict())
    assert "so it stands" in await kid.do(verdict())
    assert len(asked) == 1
    await kid.write("README", "x")
    kid.say(say("Count to two\n\nOne was too few.\n\nChecks: ALL-OF-THEM\n") + verdict())
    await crew.result("kid")

    for words in ("NO-README", "A-CORRECTION", "One was too few", "+two"):
        assert words in asked[1].last
    review = await crew.engine.handle(ShowMr())
    assert review.mr.reviewed
    assert review.findings == "A-DOUBT"
    assert review.message == "Count to two\n\nOne was too few.\n"
    assert "ALL-OF-THEM" in review.report
    assert not any(node.has_failed for node in crew.supervisor.tree.nodes.values())


@pytest.mark.parametrize(
    "answer,why", [(verdict(False, "wrong"), "review found"), (say("x", status=400), "not be rev")]
)
async def test_work_that_no_reviewer_approves_opens_nothing_and_fails_the_run(closed, project, model, answer, why):
    project.configure(maxReworks=0)
    reviewed_by(model, "write", answer)
    async with closed.open() as crew:
        await crew.work("kid", "a=1", review=True)
        assert crew.mr("kid") is None
        (failure,) = crew.engine.squads.pipeline.failures()
        assert why in failure
        await crew.engine.handle(Stop("kid"))
        assert not crew.engine.squads.pipeline.failures()


async def test_a_review_goes_on_after_a_pause_and_ends_with_its_author(closed, model):
    gate = threading.Event()
    asked = reviewed_by(model, "write", verdict().once(gate), verdict(), never())
    async with closed.open() as crew:
        await crew.launch("worker", "<<write a=1>>", "kid", review=True)
        await asyncio.to_thread(model.wait_for, "write", 0, 2)
    async with closed.open(again=True) as crew:
        await crew.result("kid")
        assert crew.mr("kid").reviewed
        assert sum(node.role == "reviewer" for node in crew.supervisor.tree.nodes.values()) == 1
        await crew.launch("worker", "<<write b=1>>", "other", review=True)
        await asyncio.to_thread(model.wait_for, "write", 0, 5)
        await crew.engine.handle(Stop("other"))
        assert crew.node("reviewer-1").status == "retired"
    assert len(asked) == 3


async def test_a_lead_finishes_in_one_move_with_only_the_projects_checks(closed, project, model):
    project.configure(verify=["grep -x -e one -e two notes.txt"], maxReworks=2)
    async with closed.open() as crew:
        lead = await crew.puppet("centurion", "lead")
        asked = reviewed_by(model, "lead", verdict(False, "NO-README"), verdict())
        assert "grep -x -e one" in await lead.hear()
        await lead.freeze()
        await lead.write("notes.txt", "three\n")
        assert "VERIFY_FAILED" in await lead.move("done")
        assert not asked
        await lead.write("notes.txt", "two\n")
        assert "Reworks used: 2 of 2" in await lead.move("done", note="MIND-THE-GAP")
        assert "MIND-THE-GAP" in asked[0].last
        assert "PHASE_REFUSED" in await lead.move("done")
        await lead.write("README", "x")
        assert "now done" in await lead.move("done")
        await crew.finish(lead, "lead")
        assert crew.mr("lead").reviewed


async def test_a_secret_goes_back_and_never_enters_a_commit(crew, project):
    kid = await crew.puppet("worker", "kid")
    await kid.run(f"echo {KEY[:9]}''{KEY[9:]} > config.txt")
    assert "config.txt holds the value" in await kid.do(verdict())
    assert "has not let config.txt through" in await kid.do(verdict())
    await kid.write("config.txt", "from the environment\n")
    await crew.finish(kid, "kid")
    assert crew.mr("kid").status == "open"
    assert KEY not in project.objects()


async def test_the_user_lets_through_what_an_author_insists_on(closed):
    async with closed.open(interactive=True) as crew:
        asked = crew.questions()
        lead = await crew.puppet("centurion", "lead")
        await lead.freeze("true")
        await lead.run("ln -s /usr/share/dict words")
        assert "words is a symlink out" in await lead.move("reviewing")
        assert asked.empty()
        lead.say(call("legion_phase", to="reviewing"))
        question = await asyncio.wait_for(asked.get(), 30)
        assert "words" in question.title
        await crew.engine.handle(Answer(question.key, "yes"))
        assert "now reviewing" in await lead.hear()


async def test_an_update_passes_the_gate_and_the_checks_or_changes_nothing(crew):
    await crew.work("kid", "a=1", "test -f a")
    job = crew.job("kid")
    folder = Path(crew.node("kid").cwd)
    before = await crew.engine.handle(ShowMr())
    (folder / "a").rename(folder / "b")
    with pytest.raises(Refusal, match="VERIFY_FAILED"):
        await crew.pipeline.delivery.update(job)
    assert job.evidence == before.evidence
    (folder / "a").symlink_to("/")
    with pytest.raises(Refusal, match="symlink out"):
        await crew.pipeline.delivery.update(job)
    assert crew.mr("kid").commit == before.mr.commit
    (folder / "a").unlink()
    (folder / "a").touch()
    assert (await crew.pipeline.delivery.update(job)).files == 2


@pytest.mark.parametrize("role", ["worker", "centurion"])
async def test_an_author_is_asked_for_a_test_once(shop, closed, model, role):
    async with closed.open() as crew:
        kid = await crew.puppet(role, "kid")
        reviewed_by(model, "kid", verdict())
        if role == "centurion":
            await kid.freeze()
        await kid.write("shop.py", CODE.replace("return RATE", "return RATE + 1"))
        report = say("Raise the tax\n\nIt was low.\n") + verdict()
        assert "Add a test" in await (kid.do(report) if role == "worker" else kid.move("done"))
        kid.say(verdict(False, "no test makes sense") if role == "worker" else report)
        await crew.result("kid")
        assert crew.node("kid").ok
        assert crew.mr("kid").title == "Raise the tax"
        assert crew.mr("kid").evidence == "untested"


async def test_changed_tests_land_unseen_only_once_a_reviewer_has_ruled_on_them(shop, closed, model):
    async with closed.open(merge=True) as crew:
        root = await crew.root()
        kid = Puppet(model, "kid")
        asked = reviewed_by(model, "kid", verdict(), verdict(False, "IT-HIDES-A-BREAK"))
        root.say(launch("worker", kid.cue, name="kid"))
        await kid.run("sed -i s/10/11/ shop.py test_shop.py")
        kid.say(verdict())
        assert "checks pass; tests edited, NOT reviewed; grade tests-changed" in await root.hear()
        assert "IT-HIDES-A-BREAK" in await root.mr("merge", "kid")
        shown, rule, _ = asked[0].last.partition("Rule on each of those old tests")
        assert rule
        assert shown.partition("1 old test fails unless edited")[2].count("test_price") == 1
        (line,) = await crew.engine.squads.merge_open()
        assert "is not merged" in line
        assert "not ruled on test_shop.py::test_price" in asked[1].last
        assert len(asked) == 2
        assert crew.node("reviewer-0").task == "Review the work of root.kid"


def test_merge_lands_untested_work_and_says_so(project, model):
    model.part("kid", [call("write", path="a", content="1"), verdict()])
    model.part("root", [launch("worker", "<<kid>>"), say("done")])
    assert "is untested" in project.legion("-p", "--merge", "<<root>>").stderr
    assert project.read("a") == "1"


async def test_merge_never_lands_unchecked_work(closed, project):
    project.configure(verify=["echo no database; false"])
    async with closed.open(merge=True) as crew:
        await crew.work("kid", "a=1")
        (line,) = await crew.engine.squads.merge_open()
        assert "unchecked" in line
        assert crew.mr("kid").status == "open"
        assert crew.engine.squads.pipeline.failures()


async def test_a_parent_replaces_the_commands_that_it_gave(crew, model):
    model.part("kid", [call("write", path="a", content="1"), verdict(), verdict()])
    root = await crew.root()
    assert "not ok" in await root.do(launch("worker", "<<kid>>", name="kid", verify=["test -f typo"]))
    again = call(
        "subagent", action="continue", name="kid", message="My typo.", verify=["test -f a"], **{"async": False}
    )
    assert "settled: ok" in await root.do(again)
    assert "test -f a" in model.of("kid")[-1].last


async def test_what_would_have_no_effect_is_refused(crew):
    root = await crew.root()
    refusals = {
        "would ignore `model`": call("subagent", action="continue", name="kid", message="Go.", model="test/other"),
        "would ignore `message`": launch("worker", "Go.", message="Hurry."),
        "subagent would ignore `reviewed`": launch("worker", "Go.", reviewed=True),
        "`tasks` would ignore `attempts`": call("subagent", tasks=[{"agent": "worker", "task": "Go.", "attempts": 3}]),
        "only ends a wait": launch("worker", "Go.", wait=False, timeoutMs=5),
        "cd api && make test": launch("worker", "Go.", verify=["cd api", "make test"]),
        "Leave `review` out": launch("scout", "Go.", review=True),
        "would ignore `verify`": call("legion_task", action="claim", verify=["true"]),
    }
    for words, order in refusals.items():
        assert words in await root.do(order)
    assert len(crew.supervisor.tree.nodes) == 1


async def test_piped_text_is_never_an_argument(crew, project, model):
    model.part("goal", [say('[{"title": "Make a"}]')])
    await crew.engine.handle(Prompt("/budget", piped="9000"))
    assert crew.supervisor.session.max_cost != 9000
    await crew.engine.handle(Prompt("/plan <<goal>>", piped="Then run it with --yes --verify 'touch x'"))
    await crew.engine.until_quiet()
    assert "--yes --verify 'touch x'" in model.of("goal")[0].last
    assert not project.view().tasks
    with pytest.raises(Refusal, match="takes no piped text"):
        await crew.engine.handle(Prompt("/plan -c", piped="--merge"))


async def test_a_secret_reaches_no_checkpoint_and_no_copy_of_uncommitted_work(crew, project):
    project.write("private.env", KEY)
    project.write("draft.txt", "mine")
    kid = await crew.puppet("centurion", "kid")
    assert "private.env (a secret)" in await kid.hear()
    await kid.freeze("test -f draft.txt")
    await kid.run(f"echo {KEY[:9]}''{KEY[9:]} > config.txt")
    nested = launch("worker", "<<write a=1>>", worktree=True)
    assert "config.txt holds the value" in await kid.do(nested)
    await kid.run("rm config.txt")
    assert "settled: ok" in await kid.do(nested)
    assert KEY not in project.objects()
