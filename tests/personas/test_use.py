"""Direct use, and the commands that only tell."""

import pytest

from legion_core.engine.engine import open_engine
from legion_core.ledger.sessions import Folder
from legion_core.protocol.commands import ListSlashes, Prompt
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.options import Options
from tests.support.model import launch, say


async def test_a_persona_changes_the_prompt_survives_resume_and_clears(project, model, cards):
    model.part("", [say("yes")])
    for again, line in ((False, "/lawyer first"), (True, "second")):
        async with project.engine(again) as engine:
            await engine.handle(Prompt(line))
            await engine.until_quiet()
        turn = model.turns[-1]
        assert "You are the lawyer" in turn.system
        assert "SHARED-BASELINE" in turn.system
        assert "read: notes.txt\n" in turn.system
        assert "outside.md" not in turn.system
        assert {"persona_consult", "write", "subagent"} <= set(turn.tools)
        assert "persona_roundtable" not in turn.tools
    async with project.engine(again=True) as engine:
        assert "lawyer (specialist)" in await engine.handle(Prompt("/persona status"))
        await engine.handle(Prompt("/persona clear"))
        await engine.handle(Prompt("third"))
        await engine.until_quiet()
    turn = model.turns[-1]
    assert "first" in turn.everything
    assert "SHARED-BASELINE" not in turn.system
    assert "persona_consult" not in turn.tools
    assert list(project.nodes()) == ["root"]


async def test_a_name_that_collides_goes_through_use(project, cards):
    project.role("budget", "role: specialist", cards)
    async with project.engine() as engine:
        assert [slash.name for slash in await engine.handle(ListSlashes())].count("budget") == 1
        listed = await engine.handle(Prompt("/persona-list"))
        assert "/persona use budget (specialist)" in listed
        assert "/chief (generalist, primary)" in listed
        await engine.handle(Prompt("/budget"))
        assert engine.supervisor.session.persona is None
        await engine.handle(Prompt("/persona use Budget"))
        assert engine.supervisor.session.persona == "budget"
        (cards / "budget.md").unlink()
        await engine.handle(Prompt("/reload"))
        assert engine.supervisor.session.persona is None
        with pytest.raises(Refusal, match="chief, banker, lawyer"):
            await engine.handle(Prompt("/persona use budget"))


async def test_launched_as_a_role_it_has_the_baseline(project, model, cards):
    await project.play([launch("banker", model.part("kid", [say("hi")])), say("done")])
    assert "SHARED-BASELINE" in model.of("kid")[0].system


async def test_in_a_worktree_its_docs_are_named_from_there(project, model, cards):
    model.part("root", [launch("lawyer", model.part("kid", [say("hi")]), worktree=True), say("done")])
    below = project.write("web/index.html", "").parent
    async with open_engine(Folder.new(below), Options(cwd=str(below))) as engine:
        await engine.start()
        await engine.handle(Prompt("/lawyer <<root>>"))
        await engine.until_quiet()
    assert "read: ../notes.txt\n" in model.of("root")[0].system
    assert "read: ../notes.txt\n" in model.of("kid")[0].system
    assert model.of("kid")[0].system.endswith("/web (your own copy)")


async def test_without_personas_the_way_on_is_named(project, cards):
    async with project.engine(approve=False) as engine:
        with pytest.raises(BadSetup, match=r"No persona setup was found.*/trust"):
            await engine.handle(Prompt("/generalist hello"))


async def test_the_doctor(project, cards):
    project.role("lawyer", "role: specialist", cards)
    async with project.engine() as engine:
        assert (await engine.handle(Prompt("/persona doctor"))).endswith("No problems.")
        project.role("deputy", "role: generalist\nskills: flying\ndocs: gone.md, /etc\ntools: laser\nmodel: a/b", cards)
        project.write(".pi/persona.json", {"backend": "steam"})
        report = await engine.handle(Prompt("/persona doctor"))
    for fault in ("primary: true", "flying", "gone.md does not", "/etc is outside", "laser", "a/b", "steam"):
        assert fault in report


def test_a_bad_backend_in_the_environment_stops_the_start(project, cards):
    project.env["PI_PERSONA_BACKEND"] = "steam"
    assert "`native` or `legacy`" in project.legion("-p", "hello", code=2).stderr
