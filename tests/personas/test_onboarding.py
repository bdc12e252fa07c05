"""Setting personas up."""

import asyncio

import pytest

from legion_core.protocol.commands import Answer, Prompt
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.records import Question
from tests.support.model import call, say

AGENTS = [
    {"name": "chief", "role": "generalist", "description": 'All: "of it" # really', "prompt": "Lead.\n---\nWell."},
    {"name": "tax", "role": "specialist", "description": "Tax", "prompt": "Count.", "docs": ["notes.txt"]},
]
CREATE = call("persona_setup", action="create", agents=AGENTS, baseline={"prompt": "SHARED"})


def created(project):
    return sorted(project.git("ls-files", "--others").splitlines())


async def line(engine, text):
    answer = await engine.handle(Prompt(text))
    await engine.until_quiet()
    return answer


async def test_it_shows_asks_creates_and_ends_with_the_generalist(project, model):
    model.part("", [CREATE, CREATE, say("ready")])
    questions = asyncio.Queue()
    async with project.engine(interactive=True) as engine:
        engine.supervisor.ledger.subscribers.append(
            lambda events: [questions.put_nowait(event) for event in events if isinstance(event, Question)]
        )
        await engine.handle(Prompt("/persona onboard --out 'set up/team.yaml'"))
        for answer in ("no", "yes"):
            question = await questions.get()
            assert all(word in question.text for word in ("trusts", "tax.md", "Count."))
            assert not created(project)
            await engine.handle(Answer(question.key, answer))
        await engine.until_quiet()
        assert 'chief (generalist): All: "of it" # really' in await line(engine, "/persona status")
        assert "Create: nothing" in await line(engine, "/persona init --plan --from 'set up/team.yaml'")
        assert "tax" in await line(engine, "/tax")
    assert created(project) == [
        ".pi/agents/_baseline.md",
        ".pi/agents/chief.md",
        ".pi/agents/tax.md",
        "set up/team.yaml",
    ]
    manifest = project.read("set up/team.yaml")
    assert "agents:\n- name: chief\n" in manifest
    assert "  prompt: |-\n    Lead.\n" in manifest
    assert "{}" not in manifest
    first, last = model.turns[0], model.turns[-1]
    assert "persona_setup" in first.tools
    assert "persona_setup" not in last.tools
    assert "SHARED\n\nLead.\n---\nWell." in last.system
    assert not (project.user / "trust.json").exists()


async def test_it_is_left_and_resumed_in_another_session_and_finished_without_an_app(project, model):
    model.part("", [call("persona_setup", action="save", notes="A BAKERY", agents=AGENTS[:1]), say("And?")])
    async with project.engine() as engine:
        await line(engine, "/persona onboard")
    async with project.engine(again=True) as engine:
        await line(engine, "bread")
        assert "set aside" in await line(engine, "/persona clear")
        await line(engine, "something else")
    assert ["persona_setup" in turn.tools for turn in model.turns[-2:]] == [True, False]
    model.part("", [CREATE, say("saved")])
    async with project.engine() as engine:
        await line(engine, "/persona init")
    assert "A BAKERY" in model.turns[-1].told[0]
    assert "name: chief" in model.turns[-1].told[0]
    assert "--yes" in model.turns[-1].last
    assert not created(project)
    async with project.engine() as engine:
        assert "active persona is chief" in await line(engine, "/persona init --yes")
    assert "init-data/personas.yaml" in created(project)


async def test_quick_start_needs_no_model_and_never_overwrites(project):
    (project.user / "models.json").unlink()
    project.write(project.user / "settings.json", {})
    async with project.engine() as engine:
        with pytest.raises(BadSetup, match="quick-start"):
            await line(engine, "/persona onboard")
        assert "active persona is generalist" in await line(engine, "/persona quick-start")
        project.write(".pi/agents/_baseline.md", "MINE")
        assert "Created nothing" in await line(engine, "/persona quick-start")
    assert project.read(".pi/agents/_baseline.md") == "MINE"


@pytest.mark.parametrize("command", ["quick-start", "onboard"])
async def test_unseen_configuration_is_not_trusted_along_the_way(project, command):
    async with project.engine() as engine:
        project.write(".pi/mcp.json", {})
        with pytest.raises(BadSetup, match="not trusted"):
            await line(engine, f"/persona {command}")
        assert engine.supervisor.config.project_dir is None
        assert created(project) == [".pi/mcp.json"]


async def test_a_manifest_as_people_save_it(project):
    text = "\ufeffversion: 1\nproject:\n  name: x\nbaseline:\n  skills:\n"
    text += "docs:\n  files:\n    a/b.md: B\n    notes.txt: NEW\n"
    text += (
        "agents:\n  - name: boss\n    role: generalist\n    description: Boss\n    docs: a/\n    model: test/other\n"
    )
    project.write("m.yaml", text.replace("\n", "\r\n"))
    async with project.engine() as engine:
        assert "Add --yes" in await line(engine, "/persona init --from m.yaml")
        assert created(project) == ["m.yaml"]
        assert "Kept as they were: notes.txt" in await line(engine, "/persona init --from m.yaml --yes")
    assert (project.read("a/b.md"), project.read("notes.txt")) == ("B", "one\n")
    assert "model: test/other" in project.read(".pi/agents/boss.md")


async def test_a_manifest_in_json_keeps_its_emoji(project):
    project.write("m.json", {"agents": [AGENTS[0] | {"description": "Bakes 🍞", "prompt": "Sell 🍞"}]})
    async with project.engine() as engine:
        await line(engine, "/persona init --from m.json --yes")
    assert project.read(".pi/agents/chief.md").count("🍞") == 2


async def test_bad_manifests_are_refused_by_name(project):
    chief, tax = AGENTS
    cases = {
        "cannot be a persona's name": {"agents": [chief | {"name": "../x"}]},
        "reviewer is taken": {"agents": [chief, tax | {"name": "reviewer"}]},
        "Two personas": {"agents": [chief, chief]},
        "must be a generalist": {"agents": [tax]},
        "inside the project": {"agents": [chief | {"docs": ["../x"]}]},
        "cannot create .pi/APPEND.md": {"agents": [chief], "docs": {"files": {".pi/APPEND.md": "x"}}},
        "cannot create legion.toml": {"agents": [chief], "docs": {"files": {"legion.toml": "x"}}},
        r"agents\[0\].role is missing; agents\[0\].description is missing": {"agents": [{"name": "x"}]},
        "do not exist: gone.md": {"agents": [chief | {"docs": "notes.txt, gone.md"}]},
        "no skill juggling; there is no tool hammer": {"agents": [chief | {"skills": "juggling", "tools": "hammer"}]},
        "promt is not a known key": {"agents": [chief | {"promt": "Lead."}]},
        "not a persona manifest": "- 1",
        "Cannot read": "a: [",
        "Cannot read .* surrogate": {"agents": [chief | {"prompt": "half \ud83c of one"}]},
    }
    async with project.engine() as engine:
        for fault, manifest in cases.items():
            project.write("m.yaml", manifest)
            with pytest.raises(BadSetup, match=fault):
                await line(engine, "/persona init --yes --from m.yaml")
        with pytest.raises(BadSetup, match="not a persona manifest"):
            await line(engine, "/persona onboard --out notes.txt")
    assert created(project) == ["m.yaml"]


async def test_a_fault_in_a_draft_is_told_at_once_and_a_named_manifest_joins_it(project, model):
    draft = [AGENTS[1] | {"name": "reviewer"}]
    model.part("", [call("persona_setup", action="save", notes="A BAKERY", agents=draft), say("And?")])
    project.write("m.yaml", {"agents": AGENTS[:1]})
    async with project.engine() as engine:
        await line(engine, "/persona onboard")
        assert "reviewer is taken" in model.turns[-1].last
        await line(engine, "/persona onboard --out m.yaml")
    assert all(word in model.turns[-1].last for word in ("A BAKERY", "name: reviewer", "name: chief"))
