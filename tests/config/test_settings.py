import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from legion_core.config.load import load_config
from legion_core.config.paths import project_root, state_dir, user_dir
from legion_core.config.settings import write_setting
from legion_core.config.trust import save_trust
from legion_core.protocol.errors import BadSetup


def test_an_empty_home_gives_the_defaults(home):
    config = home.load()
    legion = config.settings.subagents.legion
    assert (legion.max_depth, legion.max_cost_usd, legion.sandbox) == (4, 50, "on")
    assert (config.trust, config.warnings, config.models.default()) == ("nothing", [], None)


def test_folders_follow_the_environment(home, monkeypatch):
    assert user_dir() == home.user
    monkeypatch.setenv("PI_CODING_AGENT_DIR", "~/other")
    monkeypatch.setenv("LEGION_HOME", str(home.top / "state"))
    assert (user_dir(), state_dir()) == (home.top / "home/other", home.top / "state")
    assert project_root(home.repo / "a/b") == home.repo


def test_a_project_overrides_key_by_key_but_not_the_sandbox(home):
    home.subagents(legion={"maxReworks": 1, "phaseTimeouts": {"planning": 5}, "passEnv": ["A"]})
    legion = {"phaseTimeouts": {"verifying": 6}, "sandbox": "off", "passEnv": ["B"], "sandboxWritable": ["/"]}
    home.project(".pi/settings.json", {"subagents": {"legion": legion, "cluster": {"address": "elsewhere:1"}}})
    config = home.load(approve=True)
    legion = config.settings.subagents.legion
    assert (legion.max_reworks, legion.phase_timeouts.planning, legion.phase_timeouts.verifying) == (1, 5, 6)
    assert (legion.sandbox, legion.pass_env, legion.sandbox_writable) == ("on", ("A",), ())
    assert config.settings.subagents.cluster.address is None
    assert len(config.warnings) == 4


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('{"subagents": {"legion": {"maxCostUsd": "ten"}}}', "subagents.legion.maxCostUsd"),
        ('{"subagents": {"legion": {"maxCostUsd": null}}}', "maxCostUsd"),
        ('{"subagents": {"legion": {"maxCostUsd": Infinity}}}', "line 1, column 41"),
        ('{"subagents": {"legion": {"maxActiveNodes": -1}}}', "maxActiveNodes"),
        ('{"subagents": {"legion": {"maxDepth": true}}}', "maxDepth"),
        ('{"subagents": {"agentOverrides": {"scout": {"max_turns": "few"}}}}', "agentOverrides.scout.max_turns should"),
        ('{"subagents": {"teams": {"t": {"members": [{"model": "a/b"}]}}}}', "teams.t.members[0]"),
        ('{"subagents": {"teams": {"t": {"members": "scout"}}}}', "members"),
        ('{"subagents": {"modelScope": {"enforce": true}}}', "allow"),
        ('{"subagents": {"childContext": "@gone.md"}}', "gone.md"),
        ('\r\n{\r\n"a": 1\r\n"b": 2}', "line 4"),
        ('{"shellPath": "~/no-such-shell"}', "shellPath"),
        ('{"defaultThinkingLevel": "hgih"}', "'xhigh' or 'max' (not 'hgih')"),
        (
            '{"theme": 1, "skills": ' + "[" * 900 + "]" * 900 + "}",
            "nested too deeply" if sys.version_info < (3, 12) else "skills",
        ),
        ("[]", "object"),
        ("[" * 100_000, "not valid JSON"),
        ("{}".encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_setting_names_its_file_and_key(home, content, named):
    file = home.put("settings.json", content)
    with pytest.raises(BadSetup) as error:
        home.load()
    assert str(file) in str(error.value)
    assert named in str(error.value)


def test_unknown_keys_are_listed_and_a_bom_is_no_matter(home):
    subagents = {"legion": {"maxDept": 1, "usagePollMs": 1}, "rpc": {"approve": True}, "x": {"y": 1}}
    subagents["agentOverrides"] = {"scout": {"colour": "red", "thinking": "low"}}
    home.put("settings.json", "\ufeff" + json.dumps({"editor": 1, "subagents": subagents}) + "\r\n")
    assert home.load().unknown_keys == [
        "editor",
        "subagents.legion.maxDept",
        "subagents.x",
        "subagents.agentOverrides.scout.colour",
    ]


def test_every_cap_only_tightens(home, monkeypatch):
    home.subagents(legion={"maxDepth": 9})
    home.put("teams.json", {"maxConcurrent": 3})
    legion = home.load().settings.subagents.legion
    assert (legion.max_depth, legion.max_active_nodes) == (4, 3)
    monkeypatch.setenv("PI_SUBAGENT_MAX_DEPTH", "2")
    assert home.load().settings.subagents.legion.max_depth == 2
    monkeypatch.setenv("PI_SUBAGENT_MAX_DEPTH", "two")
    with pytest.raises(BadSetup, match="PI_SUBAGENT_MAX_DEPTH"):
        home.load()


def test_writing_keeps_other_keys_the_mode_and_a_link(home):
    real = home.put("dotfiles/settings.json", {"odd": [1, {"é": None}], "theme": "a"})
    real.chmod(0o640)
    link = home.user / "settings.json"
    link.symlink_to(real)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write_setting(link, ("deep", str(n)), n), range(12)))
    write_setting(link, ("theme",), None)
    assert json.loads(real.read_text()) == {"odd": [1, {"é": None}], "deep": {str(n): n for n in range(12)}}
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("content", ["{broken", '{"a": 1}'])
def test_writing_never_destroys_what_it_cannot_understand(home, content):
    file = home.put("settings.json", content)
    with pytest.raises(BadSetup):
        write_setting(file, ("a", "b"), 1)
    assert file.read_text() == content


def test_nothing_of_an_untrusted_project_is_read(home):
    for broken in (".pi/settings.json", ".pi/teams.json", ".pi/mcp.json"):
        home.project(broken, '{"defaultProjectTrust": "always"')
    for text in (".pi/agents/a.md", ".claude/agents/b.md", ".pi/prompts/p.md", ".pi/subagents-child-context.md"):
        home.project(text, "Text")
    home.project(".agents/skills/s/SKILL.md", "---\ndescription: d\n---\n")
    home.project("AGENTS.md", "Rules")
    config = home.load()
    assert (config.trust, config.project_dir, len(config.untrusted)) == ("undecided", None, 3)
    assert {role.source for role in config.roles.offered()} == {"bundled"}
    assert len(config.skills) == 3
    assert not (config.templates)
    assert not (config.child_context)
    assert ["deny rule" in warning for warning in config.warnings] == [True]  # what it forbids holds regardless
    assert config.context_files == [(home.repo / "AGENTS.md", "Rules")]


def test_the_nearest_decision_holds_and_a_flag_beats_it(home):
    home.project("legion.toml", "")
    (home.repo / "sub").mkdir()
    home.put("settings.json", {"defaultProjectTrust": "always"})
    assert home.load().trust == "trusted"
    save_trust(home.top, False)
    assert (home.load().trust, home.load(approve=True).trust) == ("declined", "trusted")
    save_trust(home.repo, True)
    assert (load_config(home.repo / "sub").trust, home.load(approve=False).trust) == ("trusted", "declined")


def test_the_users_own_folder_and_folders_above_the_repository_are_no_project(home):
    assert load_config(home.top / "home").trust == "nothing"
    home.put(home.top / ".pi/settings.json", {})
    assert home.load().trust == "nothing"


def test_context_files_come_from_the_top_down_and_never_from_a_link_to_a_key(home):
    home.put("AGENTS.md", "user")
    home.project("AGENTS.md", "\ufeffroot\r\n")
    home.project("CLAUDE.md", "shadowed")
    home.project("a/CLAUDE.md", "inner")
    (home.repo / "a/b").mkdir()
    (home.repo / "a/b/AGENTS.md").symlink_to(home.put("auth.json", {}))
    config = load_config(home.repo / "a/b")
    assert [text for _, text in config.context_files] == ["user", "root\n", "inner"]
    assert "a/b/AGENTS.md" in config.warnings[0]


def test_parent_and_child_context(home):
    home.put("subagents-parent-context.md", "by convention\n")
    home.put("child.md", "from a file")
    home.subagents(childContext="@child.md", teams={"t": {"parentContext": False, "childContext": "team's"}})
    assert (home.load().parent_context, home.load().child_context) == ("by convention", "from a file")
    home.project(".pi/subagents-child-context.md", "project's")
    assert home.load(approve=True).child_context == "project's"
    config = home.load(approve=True, team="t")
    assert (config.parent_context, config.child_context) == ("", "team's")


def test_trusting_a_project_replaces_a_refusal_inside_it(home):
    inner = home.project("sub/.pi/settings.json", {}).parent.parent
    save_trust(inner, False)
    save_trust(home.repo, True, inner)
    assert load_config(inner).trust == "trusted"


def test_the_proxy_is_the_users_alone_and_yields_to_the_variables(home, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": os.environ["HOME"], "HTTP_PROXY": "http://127.0.0.1:1"})
    home.project(".pi/settings.json", {"httpProxy": "http://127.0.0.1:2"})
    assert "httpProxy is ignored" in home.load(approve=True).warnings[0]
    assert "HTTPS_PROXY" not in os.environ
    home.put("settings.json", {"httpProxy": "http://127.0.0.1:3"})
    home.load(approve=True)
    assert (os.environ["HTTP_PROXY"], os.environ["HTTPS_PROXY"]) == ("http://127.0.0.1:1", "http://127.0.0.1:3")


def test_a_proxy_that_is_no_address_is_refused_and_not_quoted(home):
    home.put("settings.json", {"httpProxy": "me:hush/hush@127.0.0.1:3"})
    with pytest.raises(BadSetup, match="httpProxy has a bad host or port") as refused:
        home.load()
    assert "hush" not in str(refused.value)


def test_a_projects_shell_and_appended_prompt_need_trust(home):
    home.put("APPEND_SYSTEM.md", "user's")
    home.subagents(parentContext="context")
    home.project(".pi/APPEND_SYSTEM.md", "project's")
    home.project(".pi/settings.json", {"shellPath": "sh", "shellCommandPrefix": "set -e"})
    found = [
        (config.settings.shell_path, config.settings.shell_command_prefix, config.parent_context)
        for config in (home.load(), home.load(approve=True))
    ]
    assert found == [(None, None, "user's\n\ncontext"), (shutil.which("sh"), "set -e", "project's\n\ncontext")]


def test_images_can_be_blocked(home):
    home.models()
    assert home.load().models.find("mock/big").images
    home.put("settings.json", {"images": {"blockImages": True}})
    assert not home.load().models.find("mock/big").images


async def test_a_commands_value_is_masked_unless_it_is_a_path(home):
    secrets = home.load().secrets
    for command in (f"!echo {home.repo}", "!echo hush-hush-hush"):
        await secrets.resolve(command, "a value")
    assert secrets.values == {"hush-hush-hush"}


def test_letter_case_is_no_matter_and_gives_a_project_no_more_say(home):
    home.put("settings.json", {"Subagents": {"legion": {"maxCostUSD": 2, "max_depth": 3.0}, "defaultThinking": "Low"}})
    legion = {"sandbox": "off", "Sandbox": "OFF", "pass_env": ["KEY"], "MaxDepth": 2}
    home.project(".pi/settings.json", {"subagents": {"Legion": legion}})
    home.put("teams.json", {"teams": {"t": {"Model": "a/b", "thinking": "High"}}, "Peers": {"Policy": "Refuse"}})
    home.project(".pi/teams.json", {"peers": {"POLICY": "accept"}})
    assert home.load().settings.subagents.legion.max_depth == 3
    config = home.load(approve=True)
    legion = config.settings.subagents.legion
    assert (legion.max_cost_usd, legion.max_depth, legion.sandbox, legion.pass_env) == (2, 2, "on", ())
    assert (config.settings.subagents.default_thinking, config.teams.presets["t"].thinking) == ("low", "high")
    assert (config.unknown_keys, config.teams.peers.policy) == ([], "refuse")
