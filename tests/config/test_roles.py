import os

import pytest

from legion_core.config import cache, card
from legion_core.config.paths import cache_dir
from legion_core.protocol.errors import Refusal


@pytest.fixture(autouse=True)
def no_other_vendors_agents(monkeypatch):
    monkeypatch.setattr("legion_core.config.roles.roles_of_installed", lambda worker: [])


def names(config):
    return [role.name for role in config.roles.offered()]


def test_the_bundled_roles(home):
    roles = home.load().roles

    def having(field):
        return {role.name for role in roles.offered() if getattr(role, field)}

    assert having("read_only") == {"scout", "researcher", "planner", "reviewer", "advisor", "designer"}
    assert having("worktree") == {"centurion", "worker", "prototype"}
    assert (having("nests"), having("utility")) == ({"centurion"}, {"scout"})
    assert (roles.get("Explore").name, roles.get("centurion").max_depth) == ("scout", 4)
    assert [role.name for role in roles.offered() if "fetch" in role.tools] == ["researcher"]
    for role in roles.offered():
        assert len(role.description) < 80
        assert len(role.prompt.encode()) < (4096 if role.nests else 900)


def test_later_folders_win_by_name(home, monkeypatch):
    monkeypatch.setenv("PI_LEGION_EXTRA_AGENT_DIRS", f"{home.top}/none:{home.top}/extra")
    folders = [home.top / "extra", home.user / "agents/nested", home.repo / ".pi/agents"]
    for folder, source in zip(folders, ["extra", "user", "project"], strict=True):
        path = home.put(folder / "Reviewer.MD", "Mine")
        role = home.load(approve=True).roles.get("reviewer")
        assert (role.name, role.path, role.source) == ("reviewer", str(path), source)


def test_what_is_not_a_card_is_passed_over(home):
    for name in ("_draft.md", "README.md", "notes.txt", ".hidden.md", "_old/a.md", "x.chain.md"):
        home.put(f"agents/{name}", "Text")
    (home.user / "agents/loop").symlink_to(home.user / "agents")
    assert len(names(home.load())) == 10
    assert not home.load().warnings
    os.mkfifo(home.user / "agents/pipe.md")
    (home.user / "agents/gone.md").symlink_to("nowhere")
    assert len(names(home.load())) == 10
    assert home.load().warnings


def test_a_name_beats_an_alias(home):
    home.card("oracle", "aliases: advisor, sage")
    roles = home.load().roles
    assert (roles.get("advisor").name, roles.get("SAGE").name) == ("advisor", "oracle")


def test_overrides_then_the_roster(home, monkeypatch):
    home.card("looker", "tools: read\nmodel: a/card:low")
    overrides = {"Looker": {"model": "a/override", "thinking": "high", "tools": ["read", "edit"]}, "ghost": {}}
    teams = {"lean": {"members": ["explore", {"agent": "looker", "thinking": False}, "nobody"]}}
    home.subagents(agentOverrides=overrides, teams=teams, team="unknown")
    config = home.load()
    role = config.roles.get("looker")
    assert (role.model, role.thinking, role.read_only) == ("a/override", "high", False)
    assert len(names(config)) == 11
    assert "'unknown'" in config.warnings[0]
    assert "ghost" in config.warnings[1]

    monkeypatch.setenv("PI_SUBAGENTS_TEAM", "lean")
    config = home.load()
    assert (config.team, names(config), config.roles.get("looker").thinking) == ("lean", ["scout", "looker"], "off")
    assert "nobody" in config.warnings[-1]
    with pytest.raises(Refusal, match=r"UNKNOWN_AGENT.*scout, looker"):
        config.roles.get("reviewer")
    assert config.roles.get("reviewer", any_roster=True).read_only


def test_switched_off_roles_are_gone_except_to_the_engine(home):
    home.subagents(disableBuiltins=True, agentOverrides={"advisor": {"disabled": False}})
    home.card("reviewer", "enabled: false")
    config = home.load()
    assert names(config) == ["advisor"]
    assert config.roles.get("reviewer", any_roster=True).source == "bundled"
    with pytest.raises(Refusal):
        config.roles.get("scout", any_roster=True)


def test_personas_are_project_roles(home):
    home.card("stranger", "role: generalist")
    home.project(".pi/agents/guide.md", "---\nrole: generalist\n---\nGuide")
    home.project(".pi/agents/tax.md", "---\nrole: specialist\ndocs: [docs/tax.md]\n---\nTax")
    home.project(".pi/agents/_baseline.md", "---\ndocs: README.md\n---\nShared")
    roles = home.load(approve=True).roles
    assert [(role.name, role.primary) for role in roles.personas()] == [("guide", True), ("tax", False)]
    assert (roles.baseline.prompt, roles.baseline.docs, roles.baseline.tools_stated) == (
        "Shared",
        ("README.md",),
        False,
    )
    assert home.load().roles.baseline is None


@pytest.fixture
def parsed(monkeypatch):
    """The paths of the cards that were parsed rather than remembered."""
    paths, read_card = [], card.read_card
    monkeypatch.setattr(cache, "_TICK_NS", 0)
    monkeypatch.setattr(card, "read_card", lambda content, path: paths.append(path) or read_card(content, path))
    return paths


def test_only_changed_cards_are_parsed_again(home, parsed):
    path = home.card("a", "tools: read")
    home.card("bad", "thinking: hard")
    home.subagents(disableBuiltins=True)
    first = home.load()
    parsed.clear()
    second = home.load()
    assert not parsed
    assert (second.roles.offered(), second.warnings) == (first.roles.offered(), first.warnings)
    home.card("a", "tools: read, bash")
    home.subagents()
    assert len(names(home.load())) == 11
    assert parsed == [str(path)]
    assert home.load().roles.get("a").tools == ("read", "bash")


def test_a_damaged_or_unwritable_cache_changes_nothing(home, parsed, monkeypatch):
    expected = home.load().roles.offered()
    for file in cache_dir().iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert home.load().roles.offered() == expected
    monkeypatch.setenv("LEGION_HOME", str(home.put("a-file", "")))
    assert home.load().roles.offered() == expected


def test_a_team_that_lists_no_members_keeps_every_role(home):
    home.subagents(team="t", teams={"t": {"childContext": "Rules"}})
    config = home.load()
    assert config.roles.get("worker")
    assert config.child_context == "Rules"
