import asyncio
import random

import pytest

from legion_core.protocol.commands import Answer, Prompt
from legion_core.protocol.records import Question
from tests.support.events import Ear
from tests.support.model import call, launch, say, verdict


def mail(to, body="hello", **more):
    return call("legion_mail", to=to, subject="subject", body=body, **more)


def pair(first, second):
    tasks = [{"agent": "helper", "name": name, "task": f"<<{name}>>"} for name in (first, second)]
    return call("subagent", tasks=tasks, **{"async": False})


async def test_info_waits_until_the_reader_would_end(project, model):
    model.part("ann", [mail("bob", "BY THE WAY").once(model.reached("bob")), verdict()])
    model.part("bob", [call("ls").once(model.reached("ann", step=1)), verdict(True, "first"), verdict(True, "again")])
    turn = await project.play([pair("ann", "bob"), say("ok")])
    assert ["BY THE WAY" in told for told in model.of("bob")[-1].told] == [False, False, True]
    assert "give it again" in model.of("bob")[-1].last
    assert "again" in turn.last


async def test_a_question_that_is_read_and_ignored_frees_its_sender(project, model):
    model.part("kid", [mail("parent", kind="question"), verdict()])
    await project.play([launch("helper", "<<kid>>"), call("subagent", action="wait"), say("ok")])
    assert "not answered" in model.of("kid")[-1].last


async def test_a_question_that_is_passed_up_waits_for_the_user(project, model):
    project.role("lead", "allowNestedSubagents: true\nmaxSubagentDepth: 2")
    model.part("kid", [mail("parent", kind="question"), verdict()])
    passing_on = [launch("helper", "<<kid>>", name="kid"), mail("parent", "WHICH?", kind="question")]
    model.part("lead", [*passing_on, mail("kid", "RED"), verdict()])
    async with project.engine(interactive=True) as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", [launch("lead", "<<lead>>"), say("You choose.")])))
        question = await ear.next(Question, lambda asked: asked.title == "subject")
        assert question.text == "WHICH?\n\nThe root says: You choose."
        await engine.handle(Answer(question.key, "red"))
        await engine.until_quiet()
    assert "The user answers: red" in model.of("lead", step=2)[0].last
    assert "RED" in model.of("kid", step=1)[0].last
    assert "The user answered root.lead-0: red" in model.of("root")[-1].everything


async def test_two_who_ask_each_other_both_go_on(project, model):
    model.part("ann", [mail("bob", kind="question").once(model.reached("bob")), verdict()])
    model.part("bob", [mail("ann", kind="question").once(model.reached("ann")), verdict()])
    assert (await project.play([pair("ann", "bob"), say("ok")])).last.count("settled: ok") == 2


async def test_a_question_to_a_queued_sibling_does_not_hold_up_its_start(project, model):
    project.configure(maxChildrenPerNode=1)
    model.part("ann", [mail("bob", "WHICH?", kind="question"), verdict()])
    model.part("bob", [verdict()])
    await project.play([pair("ann", "bob"), say("ok")])
    assert "when it starts" in model.of("ann")[-1].last
    assert "WHICH?" in model.of("bob")[0].last


async def test_one_bad_recipient_sends_nothing(project, model):
    model.part("kid", [mail(["parent", "ghost"], "SECRET"), verdict()])
    turn = await project.play([launch("helper", "<<kid>>"), say("ok")])
    assert model.of("kid")[-1].last.startswith("RECIPIENT_NOT_FOUND")
    assert "SECRET" not in turn.everything


async def test_mail_across_squads_names_whom_to_relay_through(project, model):
    project.role("boss", "allowNestedSubagents: true\nmaxSubagentDepth: 2")
    model.part("low", [verdict()])
    model.part("boss", [launch("helper", "<<low>>", name="low"), verdict()])
    turn = await project.play([launch("boss", "<<boss>>"), mail("low"), call("legion_tree", scope="tree"), say("ok")])
    assert turn.told[2].startswith("FORBIDDEN")
    assert "through root.boss-0." in turn.told[2]
    assert turn.last.splitlines()[2] == "root.boss-0.low role=helper status=settled phase=- model=test/main depth=2"


async def test_size_and_rate_are_limited(project, model):
    project.configure(mailRatePer5Min=2)
    model.part(
        "kid", [mail("parent", "é" * 20_000), mail("parent", "x" * 5000), mail("parent"), mail("parent"), verdict()]
    )
    await project.play([launch("helper", "<<kid>>"), say("ok")])
    told = model.of("kid")[-1].told
    assert told[1].startswith("BODY_TOO_LARGE")
    assert "write a file" in told[2]
    assert told[4].startswith("RATE_LIMITED")


async def test_an_ended_child_wakes_only_for_its_parents_urgent_mail(project, model):
    model.part("kid", [verdict()])
    urgent = mail("kid", "NOW", urgency="action-needed") + call("subagent", action="wait")
    turn = await project.play([launch("helper", "<<kid>>", name="kid"), mail("kid", "LATER"), urgent, say("ok")])
    assert "Held for root.kid" in turn.told[2]
    assert "settled" in turn.last
    assert len(model.of("kid")) == 2
    assert all(word in model.of("kid")[1].last for word in ("LATER", "NOW"))


@pytest.mark.parametrize("seed", range(8))
async def test_any_mix_of_mail_and_limits_ends_with_each_letter_read_once_at_most(project, model, seed):
    chance, names = random.Random(seed), ["a", "b", "c", "d"]
    project.configure(maxActiveNodes=chance.randint(1, 3), maxChildrenPerNode=chance.randint(1, 4))
    manners = [{}, {"kind": "question"}, {"urgency": "action-needed"}]
    for name in names:
        others = ["parent", "squad", *(other for other in names if other != name)]
        letters = [mail(chance.choice(others), f"[{name}{n}]", **chance.choice(manners)) for n in range(4)]
        model.part(name, [*letters, verdict()])
    tasks = [{"agent": "helper", "name": name, "task": f"<<{name}>>"} for name in names]
    async with project.engine() as engine, asyncio.timeout(60):
        await engine.handle(Prompt(model.part("root", [call("subagent", tasks=tasks), say("ok")])))
        await engine.until_quiet()
        assert not engine.supervisor.admission.active
        held = {node.name: engine.supervisor.inboxes.letters(node) for node in engine.supervisor.tree.nodes.values()}
    assert all(node.status == "settled" for node in project.nodes().values())
    for reader in ["root", *names]:
        got = model.of(reader)[-1].everything + "".join(letter.text for letter in held[reader])
        for name in names:
            for n, sent in enumerate(model.parts[name][:4]):
                to = sent.calls[0][1]["to"]
                addressed = reader != name and to in ("squad", "parent" if reader == "root" else reader)
                assert got.count(f"[{name}{n}]") == addressed


async def test_unread_info_does_not_hold_an_asker_whose_question_was_passed_over(project, model):
    project.configure(sandbox="off")  # which would hide the ledger
    both = mail("parent", "FYI") + mail("parent", kind="question")
    model.part("kid", [both.once(model.reached("root", step=1)), verdict()])
    until_asked = call(
        "bash", command=f"until grep -qa 'waits for your' {project.home}/.local/state/legion/*/*/*/*wal; do :; done"
    )
    await project.play([launch("helper", "<<kid>>", wait=False), until_asked, say("ok")])
    assert "not answered" in model.of("kid")[-1].last


async def test_mail_from_before_a_question_is_not_its_answer(project, model):
    model.part("kid", [mail("parent", kind="question").once(model.reached("root", step=2)), verdict()])
    early, wait = mail("kid", "OLD").once(model.reached("kid")), call("subagent", action="wait")
    await project.play(
        [launch("helper", "<<kid>>", wait=False, name="kid"), early, wait, mail("kid", "NEW"), say("ok")]
    )
    assert "NEW" in model.of("kid", step=1)[0].last


async def test_the_sender_hears_of_mail_that_came_too_late(project, model):
    checking = "touch checking; until [ -e sent ]; do sleep 0.01; done"
    late = (
        call("bash", command="until [ -e checking ]; do sleep 0.01; done")
        + mail("bob")
        + call("write", path="sent", content="")
    )
    model.part("ann", [late, verdict().once(model.reached("root", step=2))])
    model.part("bob", [verdict()])
    ann = launch("helper", "<<ann>>", name="ann", wait=False)
    await project.play([ann, launch("helper", "<<bob>>", name="bob", verify=[checking]), say("ok")])
    assert "root.bob ended before it read your mail" in model.of("ann")[-1].everything


async def test_any_tail_of_an_id_is_an_address(project, model):
    project.role("lead", "allowNestedSubagents: true\nmaxSubagentDepth: 2")
    model.part("kid", [verdict()])
    mail = call("legion_mail", to="ann.bob", subject="s", body="b")
    model.part("lead", [launch("helper", "<<kid>>", name="bob"), mail, verdict()])
    await project.play([launch("lead", "<<lead>>", name="ann"), say("ok")])
    assert model.of("lead")[-1].last.startswith("Held for root.ann.bob")


async def test_an_answer_is_read_even_if_the_tree_pauses_as_it_comes(project, model):
    model.part("kid", [mail("parent", kind="question"), verdict()])
    answer = mail("kid", "THE ANSWER") + call("subagent", action="wait")
    await project.play([launch("helper", "<<kid>>", name="kid"), answer, say("ok")], model="test/priced", max_cost=3)
    assert len(model.of("kid")) == 1
    async with project.engine(again=True, max_cost=0) as engine:
        await engine.until_quiet()
    assert "THE ANSWER" in model.of("kid")[1].last


async def test_a_child_may_answer_its_parents_question_in_its_result(project, model):
    model.part("kid", [verdict(), verdict(True, "THE ANSWER")])
    turn = await project.play([launch("helper", "<<kid>>", name="kid"), mail("kid", kind="question"), say("ok")])
    assert "THE ANSWER" in turn.last
    assert "not answered" not in turn.last
