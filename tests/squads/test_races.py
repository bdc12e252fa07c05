"""One task for several authors: the tests narrow them down, one reviewer decides, and the user may overrule it."""

import asyncio
import json
import threading

import pytest

from legion_core.protocol.commands import Prompt, RejectMr, ShowMr
from legion_core.protocol.races import Attempt, Score
from legion_core.squads.races.judging import finalists
from tests.evidence import conftest
from tests.evidence.shop import CODE
from tests.support.model import call, launch, say, verdict

shop = conftest.shop


def attempt(name, grade="proven", size=1, overruled=(), **failed):
    scores = {author: Score(1, tuple(failed.get(author, ()))) for author in "abc"}
    return Attempt(name, "worker", grade=grade, scores=scores, insertions=size, overruled=overruled)


@pytest.mark.parametrize(
    "attempts,best",
    [
        ([attempt("a", b=["t"]), attempt("b", size=9), attempt("c", b=["t"], a=["u"])], "b"),
        ([attempt("a", size=5), attempt("b"), attempt("c", "untested")], "bac"),
        ([attempt("a", b=["t"]), attempt("b", a=["t"], size=0)], "ba"),  # the tests contradict each other
        ([attempt("a", "tests-changed", overruled=("old",)), attempt("b", size=9)], "b"),
        ([attempt("a", "unchecked"), attempt("b", c=["t"])], "ab"),
        ([Attempt("a", "worker", grade="proven"), attempt("b", c=["t"])], "ab"),  # a met no test at all
        ([Attempt("a", "worker", dropped="it failed")], ""),
    ],
)
def test_the_tests_put_out_only_an_attempt_that_another_beats(attempts, best):
    assert "".join(one.name for one in finalists(attempts)) == best


def author(turn, body, claim):
    code = f"{CODE}\n\ndef twice(n):\n    return {body}\n"
    test = f"import shop\n\n\ndef test_twice():\n    assert shop.{claim}\n"
    steps = [call("write", path="shop.py", content=code), call("write", path="test_twice.py", content=test)]
    return steps[turn.step] if turn.step < 2 else say(f"Double by {body}\n") + verdict()


async def test_a_race_from_its_launch_to_its_merge(closed, shop, model):
    shop.models([{"id": name} for name in ("main", "sum", "product", "square", "quitter")])
    work = {"sum": ("n + n", "twice(2) == 4"), "product": ("n * 2", "twice(5) == 10"), "square": ("n * n", "twice(2)")}
    judging = threading.Event()
    reviews = []

    def racer(turn):
        if "write" not in turn.tools:
            reviews.append(turn.last)
            return say(json.dumps({"ok": True, "reason": "plainest", "pick": "B"})).once(judging)
        if "A-NOTE" in turn.last:
            return call("write", path="NOTE", content=turn.model)
        return author(turn, *work[turn.model]) if turn.model in work else verdict(False, "TOO-HARD")

    entrants = ["test/sum", "test/product", "test/square", "test/quitter"]
    cue = model.part("racer", racer)
    root = model.part("root", [launch("worker", cue, name="double", attempts=entrants), say("Done."), say("Again.")])
    async with closed.open() as crew:
        await crew.engine.handle(Prompt(root))
        await asyncio.to_thread(model.wait_for, "racer", times=5)
    judging.set()
    async with closed.open(again=True) as crew:  # it goes on with the same reviewer, and runs no test again
        await crew.engine.until_quiet()
        assert [node.role for node in crew.supervisor.tree.nodes.values()].count("reviewer") == 1
        review = await crew.engine.handle(ShowMr())
    assert '<attempt name="a">' in reviews[0]
    assert '<attempt name="c">' not in reviews[0]
    assert (review.mr.id, review.mr.evidence, review.mr.reviewed) == ("root.double", "proven", True)
    assert review.mr.title == "Double by n * 2"
    assert review.race.attempt("c").scores["b"] == Score(0, ("test_twice.py::test_twice",))
    assert "b won: the reviewer chose it among a, b." in model.of("root")[1].last
    assert "d was dropped: TOO-HARD" in shop.legion("mr", "show", "double").stdout

    assert "a, b, c" in shop.legion("mr", "pick", "double", "d", code=1).stderr
    assert "now holds attempt a" in shop.legion("mr", "pick", "double", "a").stdout
    async with closed.open(again=True) as crew:
        assert not crew.mr("double").reviewed
        await crew.engine.handle(RejectMr("double", "A-NOTE"))
        await crew.engine.until_quiet()
        await crew.merge("double")
        assert crew.is_tidy()
    assert "n + n" in shop.read("shop.py")
    assert shop.read("NOTE") == "sum"
    assert shop.git("log", "--format=%s", "-2").splitlines()[0] == "Double by n + n"
    assert shop.git("rev-list", "--count", "HEAD") == "3"
    stats = {row["model"]: (row["verified"], row["sentBack"], row["merged"]) for row in shop.json("stats")}
    assert stats == dict(zip(entrants, [(1, 1, 1), (1, 0, 0), (1, 0, 0), (0, 0, 0)], strict=True))


async def test_a_winner_that_the_reviewer_faults_is_mended_and_reviewed_again(crew, project, model):
    answers = [verdict(True), say("A-FAULT\n") + verdict(False, "wrong")]

    def racer(turn):
        if "write" not in turn.tools:
            return answers.pop()
        if turn.step == 0 or "A-FAULT" in turn.last:
            return call("write", path="notes.txt", content=f"{turn.step}\n")
        return verdict()

    assert "Launched root.race-0" in await crew.engine.handle(Prompt(f"/race 2 {model.part('racer', racer)}"))
    await crew.result("race-0")
    assert not answers
    assert crew.mr("race-0").reviewed
    await crew.merge("race-0")
    assert project.read("notes.txt") == "2\n"


def test_a_race_that_nobody_wins_says_why_each_lost(project, model):
    cue = model.part("racer", lambda turn: verdict(False, f"{turn.model} gave up"))
    said = project.legion("-p", f"/race test/main,test/other {cue}", code=1).stderr
    assert "a was dropped: main gave up" in said
    assert "b was dropped: other gave up" in said


async def test_a_race_that_cannot_be_run_is_refused_whole(closed, project):
    project.role("absent", "spawnMode: acp\ncommand: [no-such-agent]")
    faults = {9: "2 to 8", ("worker", "nosuch"): "'nosuch' is no role", ("worker", "scout"): "scout cannot write"}
    faults["worker", "absent"] = "There is no `no-such-agent` on PATH"
    async with closed.open() as crew:
        root = await crew.root()
        for attempts, why in faults.items():
            assert why in await root.do(launch("worker", "x", attempts=attempts))
        assert len(crew.supervisor.tree.nodes) == 1
