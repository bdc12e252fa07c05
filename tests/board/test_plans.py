import asyncio
import json
import re
import threading

import pytest

from legion_core.board import schedule
from legion_core.board.feature import Board
from legion_core.ledger.reader import reading
from legion_core.protocol.board import ActOnTask, StartPlan
from legion_core.protocol.commands import Answer, MergeMr, Prompt, RejectMr, Steer
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.records import Question
from legion_core.protocol.waiting import waiting_in
from tests.board.crew import (
    is_worker,
    job,
    plan_file,
    plan_mr,
    planning,
    reached,
    reviews,
    run_plan,
    statuses,
    task,
    workers,
)
from tests.support.model import call, never, say, verdict
from tests.support.project import KEY, eventually


def notices(engine):
    told = []
    engine.supervisor.ledger.subscribers.append(
        lambda events: told.extend(event.text for event in events if isinstance(event, Notice))
    )
    return told


def most_at_once(project):
    running, most = set(), 0
    with reading(project.session().ledger) as reader:
        history = reader.history()
    for entry in history:
        if entry.kind == "task":
            key, status = entry.text.partition(":")[0].split()
            (running.add if status.startswith("in_") else running.discard)(key)
            most = max(most, len(running))
    return most


async def test_a_goal_is_decomposed_and_a_bad_answer_goes_back(project, model):
    model.part("job", job)
    plans = [[task("A", "B")], [task("A"), task("B", "A", estimated_minutes=1), task("C", estimated_minutes=1)]]
    model.part("goal", lambda turn: say(f"Here:\n```json\n{json.dumps(plans[turn.step])}\n```"))
    async with project.engine() as engine:
        assert "Merged" in await engine.handle(Prompt("/plan --yes <<goal>> --merge --verify 'test -f A'"))
    assert "A depends on B" in model.of("goal")[1].last
    assert "write" not in model.of("goal")[0].tools
    assert [entry["id"] for entry in json.loads(project.read(".legion/tasks.json"))] == ["A", "B", "C"]
    assert project.git("log", "--format=%s").splitlines()[-2] == "Make A"  # the longest path, alone on the ramp
    assert project.git("status", "--porcelain") == ""
    assert project.git("branch") == "* main"
    assert plan_mr(project).reviewed
    assert plan_mr(project).verified
    assert most_at_once(project) == 2


async def test_every_way_that_a_task_can_end(project, model):
    model.part("idle", lambda turn: verdict(is_worker(turn) or turn.arg == "needless", "looked"))
    model.part("stuck", [verdict(False, "no password")])
    model.part("unread", lambda turn: job(turn) if is_worker(turn) else say("broken", status=400))
    model.part("mute", lambda turn: say("done") if turn.step else job(turn))
    tasks = await run_plan(
        project,
        task("needless", part="idle"),
        task("lazy", part="idle"),
        task("stuck", part="stuck", verify=["false"]),
        task("unread", part="unread"),
        task("mute", part="mute"),
        task("wrong", verify=["echo NOT-YET; false"]),
        task("after", "needless"),
        task("never", "wrong"),
        max_workers=8,
    )
    failed = dict.fromkeys(["lazy", "unread", "mute", "wrong"], "failed")
    assert statuses(project) == failed | {
        "needless": "no_changes",
        "stuck": "blocked",
        "after": "completed",
        "never": "pending",
    }
    assert tasks["stuck"].reason == "no password"
    assert "could not be reviewed" in tasks["unread"].reason
    assert sum("NOT-YET" in turn.last for turn in workers(model, arg="wrong") if turn.step) == 2
    assert len(reviews(model, "idle", "lazy")) == 3
    assert not reviews(model, arg="wrong")
    assert project.git("ls-tree", "--name-only", plan_mr(project).commit).split() == ["after", "notes.txt"]
    assert [mr.id for mr in project.view().mrs.values() if mr.status == "open"] == ["root.plan-0"]


async def test_an_unfinished_plan_is_merged_only_by_hand(project, model):
    model.part("stuck", [verdict(False, "no")])
    model.part("root", [call("legion_mr", action="merge", name="plan-0"), say("done")])
    async with planning(project, task("a"), task("b", part="stuck"), options={"merge": True}) as engine:
        await engine.until_quiet()
        await engine.squads.merge_open()
        await engine.handle(Prompt("<<root>>"))
        await engine.until_quiet()
        assert "CONSENT_REQUIRED" in model.of("root")[-1].last
        assert not (project.repo / "a").exists()
        assert plan_mr(project).unfinished == ("b (blocked): Make b",)
        await engine.handle(MergeMr("plan-0"))
    assert project.read("a") == "a"


@pytest.mark.parametrize("resolves", [True, False])
async def test_a_conflict_is_mediated(project, model, resolves):
    def clash(turn):
        if "Two changes conflict" not in turn.everything:
            return call("write", path="notes.txt", content=turn.arg) if is_worker(turn) and not turn.step else verdict()
        return call("write", path="notes.txt", content="both") if resolves and job(turn).calls else verdict(resolves)

    model.part("clash", clash)
    tasks = await run_plan(project, task("a", part="clash"), task("b", part="clash"), max_workers=2)
    assert sorted(task.status for task in tasks.values()) == ["completed", "completed" if resolves else "failed"]
    assert (project.git("show", f"{plan_mr(project).commit}:notes.txt") == "both") == resolves


async def test_two_tasks_that_break_each_other_never_both_land(project, model):
    tasks = await run_plan(
        project, task("a"), task("b"), max_workers=2, verify=("! test -f a -a -f b",), no_review=True
    )
    assert sorted(task.status for task in tasks.values()) == ["completed", "failed"]
    assert any("own command failed:\n$ ! test -f a" in turn.last for turn in workers(model))
    assert not reviews(model)
    assert not plan_mr(project).reviewed
    assert plan_mr(project).evidence == "untested"  # its command passes, but would with nothing merged


async def test_the_whole_is_verified_with_every_tasks_commands(project, model):
    async with planning(project, task("a", verify=["! test -f b"]), task("b", "a")) as engine:
        await engine.until_quiet()
        (fault,) = [line for feature in engine.supervisor.features for line in feature.failures()]
        assert "! test -f b" in fault
        assert "merge request" not in fault
        assert not plan_mr(project).verified
        model.part("fix", lambda turn: call("bash", command="rm b") if job(turn).calls else verdict())
        await engine.handle(RejectMr("plan-0", "<<fix b>>"))
        await engine.until_quiet()
    assert list(statuses(project).values()) == ["completed"] * 3
    assert plan_mr(project).evidence == "untested"


async def test_a_429_halves_the_cap_for_a_while(project, model, monkeypatch):
    monkeypatch.setattr(schedule, "THROTTLE_SECONDS", 1)
    answers = iter([say("slow down", status=429)])
    model.part("first", lambda turn: next(answers, None) or verdict())
    model.part("slow", [never()])
    async with planning(
        project, task("a", part="first"), *(task(key, "a", part="slow") for key in "bcde"), max_workers=4
    ) as engine:
        await reached(model, "slow", times=4)
        (board,) = (feature for feature in engine.supervisor.features if isinstance(feature, Board))
        until = board.plans.latest.throttled_until
    assert sum(project.nodes()[f"root.plan-0.{key}"].created >= until - 0.01 for key in "bcde") >= 2


async def test_one_task_is_stopped_cancelled_or_run_again(project, model):
    gate = threading.Event()
    model.part("held", lambda turn: job(turn).once(gate))
    async with planning(project, task("a", part="held"), task("b", part="held"), max_workers=2) as engine:
        await reached(model, "held", times=2)
        await engine.handle(ActOnTask("a", "stop"))
        await engine.handle(ActOnTask("b", "cancel"))
        await engine.until_quiet()
        assert statuses(project) == {"a": "blocked", "b": "cancelled"}
        assert plan_mr(project) is None
        with pytest.raises(Refusal, match="is over"):
            await engine.handle(Steer("b", "go"))
        gate.set()
        await engine.handle(ActOnTask("a", "run"))
        await engine.until_quiet()
    assert statuses(project) == {"a": "completed", "b": "cancelled"}
    assert plan_mr(project).status == "open"


async def test_the_checkpoint_is_a_question_and_an_edit_is_checked(project, model):
    asked = asyncio.Queue()

    async def answer(text):
        question = await asked.get()
        await engine.handle(Answer(question.key, text))
        return question

    async with project.engine(interactive=True) as engine:
        engine.supervisor.ledger.subscribers.append(
            lambda events: [asked.put_nowait(event) for event in events if isinstance(event, Question)]
        )
        await engine.handle(Prompt(f"/plan {plan_file(project, task('a'), task('b', 'a'))}"))
        (waiting,) = await asyncio.to_thread(eventually, lambda: waiting_in(project.view()))
        assert waiting.detail == "a Make a; b Make b"
        checkpoint = await answer("edit")
        assert "Critical path: a → b" in checkpoint.text
        assert [row.key for row in checkpoint.plan.graph if row.key] == ["a", "b"]
        project.write(".legion/tasks.json", [task("c", "c")])
        assert (await answer("done")).file == str(project.repo / ".legion/tasks.json")
        assert "c → c" in (await answer("edit")).text
        project.write(".legion/tasks.json", [task("c")])
        await answer("done")
        assert "Make c" in (await answer("yes")).text
        await engine.until_quiet()
        await engine.handle(Prompt("/plan .legion/tasks.json"))
        await answer("cancel")
        await engine.until_quiet()
        assert [one.kind for one in waiting_in(project.view())] == ["mr"]
        assert ".legion" not in project.git("status", "--porcelain")
        await engine.handle(Prompt("/plan -c --yes"))
        await engine.until_quiet()
    assert statuses(project) == {"c": "completed", "P2-c": "completed"}


async def test_legion_toml_counts_only_when_trusted(project, model):
    model.part("bad", lambda turn: job(turn) if is_worker(turn) else verdict(False, "wrong"))
    toml = "[swarm]\nhuman_checkpoint_after_decompose = false\n[Review]\nmax-review-redispatches = 0\n"
    project.commit({"legion.toml": f"\ufeff{toml}[budget]\nworker_timeout_minutes = 2\n"})
    assert not await run_plan(project, task("a", part="bad"), yes=False)
    async with planning(project, task("a", part="bad"), yes=False, options={"approve": True}) as engine:
        told = notices(engine)
        await engine.until_quiet()
        assert "without asking" in told[0]
        assert "warning" not in told[0]
        assert engine.supervisor.tree.assignments[project.view().tasks["a"].node].timeout == 120
    assert statuses(project) == {"a": "failed"}
    assert len(reviews(model, "bad")) == 1


async def test_a_cluster_that_cannot_be_used_is_never_a_local_run(project, model):
    project.configure({"cluster": {"address": "127.0.0.1:1"}})
    async with project.engine() as engine:

        async def unreachable(context):
            raise Refusal("START_FAILED", "The cluster does not answer.")

        engine.supervisor.features[:] = [f for f in engine.supervisor.features if type(f).__name__ != "ClusterBackend"]
        engine.supervisor.backends["cluster"] = unreachable
        await engine.handle(StartPlan(plan_file(project, task("a", estimated_minutes=9), task("b")), yes=True))
        await engine.until_quiet()
    tasks = project.view().tasks
    assert (tasks["a"].status, tasks["a"].where, tasks["b"].where) == ("failed", "cluster", "local")
    assert "does not answer" in tasks["a"].reason
    assert not model.of("job", "a")


async def test_what_is_refused_before_anything_starts(project, model):
    path = plan_file(project, task("a"))

    async def refused(cause, order, **options):
        async with project.engine(**options) as engine:
            with pytest.raises(BadSetup, match=cause):
                await engine.handle(order)

    await refused("missing.json: No such file", StartPlan("missing.json"))
    await refused("1 or more", StartPlan(path, max_workers=0))
    await refused("no plan to go on with", StartPlan())
    project.write("legion.toml", "[swarm]\nmax_workers = 'many'")
    await refused("swarm.max_workers", StartPlan(path), approve=True)
    (project.repo / ".legion").symlink_to(project.home)
    project.git("add", ".legion")
    project.git("commit", "-m", "A link")
    await refused("through a link", StartPlan(path))
    assert not model.turns
    assert not (project.home / "tasks.json").exists()


async def test_a_second_review_has_the_firsts_findings_and_the_commit_is_the_last_report(project, model):
    def fussy(turn):
        if not is_worker(turn):
            return verdict("NO-TEST" in turn.last, "NO-TEST")
        return say("Make a.\n\nAll of it.\n") + verdict() if turn.step > 1 else job(turn)

    model.part("fussy", fussy)
    await run_plan(project, task("a", part="fussy"), task("b", "a", spec=f"<<job b>> {KEY}"))
    assert "whole task" in workers(model, "fussy")[-1].last
    assert len(reviews(model, "fussy")) == 2
    assert "another agent's" in reviews(model)[0].system
    assert "<report>\nMake a.\n\nAll of it.\n</report>" in reviews(model, "fussy")[1].last
    first, second = (project.git("log", "-1", "--format=%B", plan_mr(project).commit + back) for back in ("~", ""))
    assert first == "Make a\n\nAll of it.\n\nTask: a"
    assert "<<job b>>" in second
    assert "other tasks" not in second
    assert KEY not in project.read(".legion/tasks.json")


async def test_the_inbox_names_a_plan_that_was_left_at_its_checkpoint(project):
    async with project.engine(interactive=True) as engine:
        await engine.handle(Prompt(f"/plan {plan_file(project, task('a'))}"))
        await asyncio.to_thread(eventually, lambda: waiting_in(project.view()))
        engine.end("user")
    assert [waiting.title for waiting in waiting_in(project.view())] == ["A plan waits for your approval"]


async def test_at_the_checkpoint_nothing_is_dispatched_unseen(project, model):
    asked = asyncio.Queue()
    async with project.engine(interactive=True) as engine:
        engine.supervisor.ledger.subscribers.append(
            lambda events: [asked.put_nowait(event) for event in events if isinstance(event, Question)]
        )
        await engine.handle(StartPlan(plan_file(project, task("a"))))
        first = await asked.get()
        project.write(".legion/tasks.json", [task("b")])
        await engine.handle(StartPlan())
        await engine.handle(Answer(first.key, "yes"))
        second = await asyncio.wait_for(asked.get(), 30)
        await engine.handle(Answer(second.key, "cancel"))
        await engine.until_quiet()
    assert "Make b" in second.text
    assert not statuses(project)


async def test_a_plan_shows_its_specs_and_takes_changes_in_words(project, model):
    revised = [task("a"), task("c", "a"), task("d")]
    model.part("replan", lambda turn: say(json.dumps(revised) if not turn.step else "I would rather not."))
    tasks = (task("a"), task("b", "a"), task("c", "b"))
    async with planning(project, *tasks, options={"interactive": True}, yes=False) as engine:
        asked = asyncio.Queue()
        engine.supervisor.ledger.subscribers.append(
            lambda events: [asked.put_nowait(event) for event in events if isinstance(event, Question)]
        )
        question = await asked.get()

        async def answer(words):
            await engine.handle(Answer(question.key, words))
            return await asked.get()

        assert "b  Make b\n  <<job b>>" in question.text
        question = await answer("drop T-009")
        assert "The plan is as it was. There is no task T-009." in question.text
        question = await answer("Drop B.")
        assert [(one["id"], one["deps"]) for one in json.loads(project.read(".legion/tasks.json"))][1] == ("c", ["a"])
        assert "Revised: changed c (deps); dropped b" in question.text
        assert not model.of("job")
        job = model.parts["job"]
        model.parts["job"] = model.parts["replan"]  # the planner is shown the tasks, and so their cue
        question = await answer("add one for d")
        assert [(one.key, one.revision) for one in question.plan.specs] == [("a", ""), ("c", ""), ("d", "new")]
        assert "add one for d" in model.of("job")[0].last
        question = await answer("and more")
        assert "The plan is as it was. The planner gave no plan" in question.text
        assert [one.key for one in question.plan.specs] == ["a", "c", "d"]
        model.parts["job"] = job
        await engine.handle(Answer(question.key, "yes"))
        await engine.until_quiet()
        told = next(turn for turn in model.of("job") if "write" in turn.tools).told[0]
        assert re.findall("The user then changed the plan: (.*)", told) == ["Drop B.", "add one for d"]
