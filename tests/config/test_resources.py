from pathlib import Path

import pytest

from legion_core.config.skills import expand_skill, skills_prompt
from legion_core.config.templates import expand_template
from legion_core.protocol.errors import Refusal


def skill(description, more=""):
    return f"---\ndescription: {description}\n{more}\n---\nSteps\n"


def test_skills_are_found_in_every_place_and_the_project_wins(home):
    home.put("skills/group/pdf/SKILL.md", skill("user's"))
    home.put("skills/group/pdf/examples/SKILL.md", skill("part of pdf"))
    home.put("skills/team-lead/SKILL.md", skill("replaces a bundled one"))
    home.put("skills/bare/SKILL.md", "No description")
    home.put("skills/unwanted/SKILL.md", skill("left out"))
    home.put("more/one.md", skill("a file"))
    home.put("settings.json", {"skills": ["more/one.md", "!unwanted"]})
    home.put(home.top / "home/.agents/skills/shared/SKILL.md", skill("shared"))
    home.project(".agents/skills/pdf/SKILL.md", skill("project's"))
    config = home.load(approve=True)
    found = {skill.name: skill.description for skill in config.skills}
    assert set(found) == {"bare", "pdf", "team-lead", "one", "shared", "create-agent", "subagent-teams"}
    assert (found["pdf"], found["team-lead"]) == ("project's", "replaces a bundled one")
    assert found["bare"] == "No description"
    assert not config.warnings
    assert [Path(path).parent.name for path in config.notes.unused] == ["unwanted", "pdf", "team-lead"]


def test_a_hidden_skill_is_listed_only_by_name_and_still_expands(home):
    path = home.put("skills/deploy/SKILL.md", skill("Ships it: fast", "disable-model-invocation: true"))
    skills = home.load().skills
    assert not skills[0].listed
    assert f"deploy: Ships it: fast ({path})" in skills_prompt(skills, home.top / "index")
    assert expand_skill(skills, "/skill:deploy\nto staging") == (
        f'<skill name="deploy" location="{path}">\nReferences are relative to {path.parent}.\n\nSteps\n</skill>'
        "\n\nto staging"
    )
    assert expand_skill(skills, "/deploy") == expand_skill(skills, "/skill:deploy")
    assert expand_skill(skills, "/none") is None
    path.unlink()
    for line in ("/skill:deploy", "/skill:none"):
        with pytest.raises(Refusal, match="deploy"):
            expand_skill(skills, line)


@pytest.mark.parametrize(
    ("body", "arguments", "expanded"),
    [
        ("$2|$1|$3|$0", "a 'b c'", "b c|a||$0"),
        ("Costs $150, $1.50 or $5.", "src/till.py", "Costs $150, $1.50 or $5.\n\nsrc/till.py"),
        ("Pay $20 for $1.", "tea", "Pay $20 for tea."),
        ("Tidy up.", "'a b'  c", "Tidy up.\n\n'a b'  c"),
        ("$@ and $ARGUMENTS", "a $1", "a $1 and a $1"),
        ("${1:-all} ${@:-none}", "", "all none"),
        ("${@:2} / ${@:2:1}", "a b c", "b c / b"),
        ("$1|$2|$3", 'doesn\'t "the \\"fast\\" path" "open', 'doesn\'t|the "fast" path|"open'),
    ],
)
def test_templates(home, body, arguments, expanded):
    home.put("prompts/go.md", f"---\nargument-hint: [focus] [more]\n---\n{body}")
    templates = home.load().templates
    assert (templates[0].argument_hint, templates[0].description) == ("[focus] [more]", body)
    assert expand_template(templates, f"/go {arguments}") == expanded
    assert expand_template(templates, "/gone") is None


def test_one_bad_mcp_server_is_skipped_and_a_project_can_switch_one(home):
    good = {"files": {"command": "~/serve", "args": ["~/x"]}, "docs": {"url": "http://127.0.0.1:9/mcp"}}
    bad = {"a b": {"command": "x"}, "sse": {"type": "sse", "url": "http://x"}, "empty": {}, "args": {"args": "x"}}
    home.put("mcp.json", {"mcpServers": good | bad})
    home.project(".pi/mcp.json", {"mcpServers": {"docs": {"enabled": False}}})
    config = home.load()
    assert list(config.mcp_servers) == ["files", "docs"]
    assert len(config.warnings) == 4
    assert config.mcp_servers["files"].args == (f"{home.top}/home/x",)
    assert list(home.load(approve=True).mcp_servers) == ["files"]


def test_skills_and_templates_come_from_installed_packages(home):
    def package(folder, name, **manifest):
        home.put(f"{folder}/package.json", manifest)
        home.put(f"{folder}/skills/{name}/SKILL.md", skill(name))
        home.put(f"{folder}/prompts/{name}.md", name)

    package("npm/node_modules/@org/kit", "from-npm")
    package("git/example.com/org/kit", "from-git")
    package("git/example.com/org/other", "from-ssh")
    package("local", "undeclared", pi={"skills": ["./more/*", "!more/left"]})
    for name in ("declared", "left"):
        home.put(f"local/more/{name}/SKILL.md", skill(name))
    package("narrow", "kept")
    home.put("narrow/skills/dropped/SKILL.md", skill("dropped"))
    package("npm/node_modules/pi-subagents", "for-other-tools")
    home.put("broken/package.json", "{")
    sources = ["npm:@org/kit@1.0.0", "https://example.com/org/kit.git@v1", "git:git@example.com:org/other", "./local"]
    sources += [{"source": "narrow", "skills": ["skills/kept"], "prompts": []}, "npm:pi-subagents", "npm:absent"]
    home.put("settings.json", {"packages": [*sources, "./broken"]})
    home.project(".pi/settings.json", {"packages": ["npm:kit"]})
    package(home.repo / ".pi/npm/node_modules/kit", "of-project")

    config, everywhere = home.load(), {"from-npm", "from-git", "from-ssh"}
    bundled = {"create-agent", "team-lead", "subagent-teams"}
    assert {skill.name for skill in config.skills} == everywhere | bundled | {"declared", "kept"}
    assert {template.name for template in config.templates} == everywhere
    assert len(config.warnings) == 1
    assert "broken/package.json" in config.warnings[0]
    assert "of-project" in {skill.name for skill in home.load(approve=True).skills}


def test_a_lone_file_is_a_skill_if_it_has_a_description_and_patterns_reach_the_shared_folder(home):
    home.put("skills/lone.md", skill("a file"))
    home.put("skills/notes.md", "Not a skill")
    for name in ("kept", "dropped"):
        home.put(home.top / f"home/.agents/skills/{name}/SKILL.md", skill(name))
    home.put("settings.json", {"skills": ["!dropped", "!agent"]})
    config = home.load()
    assert [skill.name for skill in config.skills][:-3] == ["lone", "kept"]
    assert not config.warnings


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ({"mcpServers": {"a": {"command": "x", "toolExposure": {"delete_*": "hiden"}}}}, "hiden"),
        ({"mcpServers": {"a": {"url": "http://127.0.0.1:9", "auth": {"provider": "p"}}}}, "Authorization"),
        ({"mcpServers": []}, "mcpServers"),
        ({"a": {"command": "x", "args": ["${NO_SUCH_VARIABLE}"]}}, "NO_SUCH_VARIABLE"),
        ({"a": {"command": "x", "disabled": True}}, None),
        ({"mcpServers": {"only-others-have-it": {"enabled": False}}}, None),
    ],
)
def test_an_mcp_entry_is_never_misread_in_silence(home, content, named):
    home.put("mcp.json", content)
    config = home.load()
    assert not config.mcp_servers
    assert [named in warning for warning in config.warnings] == ([True] if named else [])


def test_every_template_can_be_typed_or_is_named_as_skipped(home):
    home.put("prompts/Fix Bug.md", "Fix $1")
    home.put("prompts/plan.md", "Mine")
    config = home.load()
    assert expand_template(config.templates, "/fix-bug it") == "Fix it"
    assert len(config.templates) == 1
    assert "/plan is Legion's own" in config.warnings[0]
