"""What people have set up for Claude Code, and the settings of Pi's that choose the root's prompt, tools and model."""

import pytest

from legion_core.config.load import load_config
from legion_core.config.settings import write_setting
from legion_core.config.skills import PROMPT_BUDGET, Skill, expand_skill, skills_prompt
from legion_core.config.templates import expand_template
from legion_core.engine.doctor.report import examine, subject_in, text_of_report
from tests.support.model import call, launch, say, verdict


def described(text, body="Steps"):
    return f"---\ndescription: {text}\n---\n{body}\n"


def texts(config):
    return [text.strip() for _, text in config.context_files]


def test_its_files_load_and_lose_a_clash_of_names(home):
    for put, who in ((home.own, "user"), (home.project, "project")):
        put(".claude/CLAUDE.md", f"{who} rules")
        put(".claude/rules/deep/style.md", f"{who} style")
        for name in (who, "both", "pis"):
            put(f".claude/skills/{name}/SKILL.md", described(who))
            put(f".claude/commands/{name}.md", described(who))
            put(f".claude/agents/{name}.md", described(who))
    for path in ("skills/pis/SKILL.md", "prompts/pis.md", "agents/pis.md"):
        home.put(path, described("pi"))
    home.own(".claude/agents/Planner.md", described("user"))
    home.project("CLAUDE.local.md", "local")

    config = home.load(approve=True)
    for things in (config.skills, config.templates, config.roles.offered()):
        found = {one.name: one.description for one in things if one.description in ("user", "project", "pi")}
        assert found == {"user": "user", "project": "project", "both": "project", "pis": "pi"}
    assert config.roles.get("planner").name == "planner"
    assert texts(config) == ["user rules", "user style", "local", "project rules", "project style"]
    assert (len(config.notes.unused), config.warnings) == (10, [])

    untrusted = home.load()
    assert untrusted.untrusted == [home.repo / ".claude"]
    assert texts(untrusted) == ["user rules", "user style", "local"]
    assert {one.description for one in untrusted.templates} == {"user", "pi"}
    assert load_config(home.top / "home").trust == "nothing"


def test_commands_and_skills_take_arguments_as_they_do_there(home):
    home.own(".claude/commands/git/new pr.md", "$0 to $1; $ARGUMENTS[1]; $ARGUMENTS")
    home.own(".claude/commands/plan.md", "Plan $1 from !`git status`")
    home.own(".claude/skills/ship/SKILL.md", described("Ships", "Run ${CLAUDE_SKILL_DIR}/go $ARGUMENTS"))
    config = home.load()
    assert expand_template(config.templates, "/git:new-pr a 'b c'") == "a to b c; b c; a 'b c'"
    assert expand_template(config.templates, "/claude:plan it").startswith("Plan it from !`git status`\n\nEach")
    assert f"Run {home.top}/home/.claude/skills/ship/go now\n" in expand_skill(config.skills, "/ship now")


def test_imports_end_and_an_untrusted_projects_stay_inside_it(home):
    home.own("private.md", "PRIVATE")
    home.own("id_rsa", "KEY")
    home.project(".env", "KEY")
    home.project("docs/a b.md", "first @../CLAUDE.md and @second.md.")
    home.project("docs/second.md", "second")
    home.project("code.md", "IN CODE")
    (home.repo / "link.md").symlink_to(home.top / "home/private.md")
    lines = ["See @docs/a\\ b.md, not `@code.md` or me@code.md", "```\n@code.md\n```", "@types/node @gone.md"]
    home.project("CLAUDE.md", "\n".join([*lines, "@~/private.md @link.md @~/id_rsa @.env"]))

    config = home.load()
    assert texts(config)[1:] == ["first @../CLAUDE.md and @second.md.", "second"]
    assert (config.trust, config.untrusted, len(config.warnings)) == ("undecided", [home.repo / "CLAUDE.md"], 4)
    assert list(config.notes.unused) == [str(home.repo / "gone.md")]
    config = home.load(approve=True)
    assert texts(config)[3:] == ["PRIVATE"]
    assert ["secrets" in warning for warning in config.warnings] == [True, True]

    (home.repo / "AGENTS.md").symlink_to(home.top / "home/private.md")
    assert texts(home.load()) == []


async def test_mcp_servers_come_from_every_scope_with_their_variables(home, monkeypatch):
    monkeypatch.setenv("BAKERY_TOKEN", "dummy-token-1234")
    local = {"mcpServers": {"local": {"command": "mine"}}, "disabledMcpServers": ["off"]}
    users = {name: {"command": "user"} for name in ("user", "off", "pis", "local")}
    home.own(".claude.json", {"mcpServers": users, "projects": {str(home.repo): local}})
    home.put("mcp.json", {"servers": {"pis": {"command": "pi"}}})
    env = {"A": "!pa$word", "B": "${NO_SUCH_VARIABLE:-usual}", "C": "${BAKERY_TOKEN}"}
    bare = {"command": "${CLAUDE_PROJECT_DIR}/run", "args": ["${BAKERY_TOKEN}", "${A}", "$HOME"], "env": env}
    web = {"url": "${NO_SUCH_VARIABLE:-http://127.0.0.1:9}/mcp"}
    home.project(".mcp.json", {"bare": bare, "web": web, "rejected": web})
    home.project(".claude/settings.local.json", {"disabledMcpjsonServers": ["rejected"]})

    assert set(home.load().mcp_servers) == {"user", "pis", "local"}
    config = home.load(approve=True)
    assert {name: server.command or server.url for name, server in config.mcp_servers.items()} == {
        "user": "user",
        "pis": "pi",
        "local": "mine",
        "bare": f"{home.repo}/run",
        "web": "http://127.0.0.1:9/mcp",
    }
    server = config.mcp_servers["bare"]
    assert server.args == ("dummy-token-1234", "${A}", "$HOME")
    resolved = [await config.secrets.resolve(value, "it") for value in server.env.values()]
    assert resolved == ["!pa$word", "usual", "dummy-token-1234"]
    assert "dummy-token-1234" in config.secret_values


def test_only_enabled_plugins_load(home):
    installs = {}
    for name in ("kit", "idle"):
        top = home.own(f".claude/plugins/cache/{name}/.mcp.json", {name: {"command": "${CLAUDE_PLUGIN_ROOT}/x"}}).parent
        home.put(top / "commands/go.md", "Read ${CLAUDE_PLUGIN_ROOT}/notes")
        home.put(top / "skills/bake/SKILL.md", described("Bakes"))
        home.put(top / f"agents/{name}.md", described("Helps"))
        installs[f"{name}@shop"] = [{"scope": "user", "installPath": str(top)}]
    home.own(".claude/plugins/installed_plugins.json", {"version": 2, "plugins": installs})
    home.own(".claude/settings.json", {"enabledPlugins": {"kit@shop": True, "idle@shop": False, "gone@shop": True}})
    config = home.load()
    kit = top.with_name("kit")
    assert expand_template(config.templates, "/kit:go") == f"Read {kit}/notes"
    assert [skill.name for skill in config.skills if skill.claude] == ["kit:bake"]
    assert [role.name for role in config.roles.offered() if role.source == "extra"] == ["kit"]
    assert [server.command for server in config.mcp_servers.values()] == [f"{kit}/x"]
    assert list(config.notes.unused) == ["the plugin idle@shop", "the plugin gone@shop"]


@pytest.mark.parametrize(
    ("keys", "tools", "named"),
    [
        ("permission: {bash: deny}", "read edit write grep find ls", ()),
        (
            "permission:\n  edit: deny\n  bash: {'*': ask, ls: allow}",
            "read grep find ls",
            ("bash (allow, ask)",),
        ),
        ("permission: {'*': deny, read: allow}", "read", ()),
        ("permissionMode: plan", "read bash grep find ls", ()),
    ],
)
def test_a_card_keeps_only_what_it_allows(home, keys, tools, named):
    home.card("careful", keys)
    role = home.load().roles.get("careful")
    assert (" ".join(role.tools), role.restricted_tools) == (tools, named)


@pytest.mark.parametrize("written", ['\n  "Bakes: bread"', '\n"Bakes: bread"', "\n  'Bakes:\n  bread'"])
def test_a_quoted_description_may_start_on_the_next_line(home, written):
    home.card("baker", f"description:{written}")
    assert home.load().roles.get("baker").description == "Bakes: bread"


def test_skills_past_the_budget_are_in_an_index(tmp_path):
    skills = [Skill(f"s{number}", "d" * 200, f"/{number}/SKILL.md") for number in range(650)]
    prompt = skills_prompt(skills, tmp_path / "index")
    assert PROMPT_BUDGET - 300 < len(prompt) <= PROMPT_BUDGET
    assert str(tmp_path / "index") in prompt
    both = prompt + (tmp_path / "index").read_text()
    assert all(both.count(f"({skill.path})") == 1 for skill in skills)


def test_skills_side_by_side_share_their_place(tmp_path):
    paths = {"a": "/x/a/SKILL.md", "alone": "/y/alone/SKILL.md", "b": "/x/b/SKILL.md", "renamed": "/x/c/SKILL.md"}
    skills = [Skill(name, "Does", path) for name, path in paths.items()]
    assert skills_prompt(skills, tmp_path / "index").splitlines()[1:] == [
        "- alone: Does (/y/alone/SKILL.md)",
        "- renamed: Does (/x/c/SKILL.md)",
        "In /x/<name>/SKILL.md:",
        "- a: Does",
        "- b: Does",
    ]


def test_pis_default_tools_and_enabled_models(home):
    home.models()
    stated = {"defaultProvider": "mock", "defaultModel": "big"}
    home.put("settings.json", stated | {"defaultTools": ["read", "bash"], "enabledModels": ["mock/tiny*:low", "small"]})
    home.project(".pi/settings.json", {"defaultTools": ["-bash", "+ls", "+codemode"], "defaultModel": "small"})
    config = home.load()
    model, level = config.models.default()
    assert (config.root_tools, model.id, level) == (("read", "bash"), "tiny", "low")
    assert [model.id for model, _ in config.models.enabled()] == ["tiny", "tiny-2", "small"]
    config = home.load(approve=True)
    assert (config.root_tools, config.models.default()[0].id) == (("read", "ls"), "small")
    assert list(config.notes.unused) == ["codemode in defaultTools"]


async def test_doctor_accounts_for_every_file(home):
    home.put("AGENTS.md", "Rules")
    home.own(".claude/skills/bake/SKILL.md", "---\ndescription: Bakes\nallowed-tools: Bash\n---\n")
    home.own(".claude/skills/bake/recipe.txt", "")
    home.own(".claude/settings.json", {"statusLine": {}, "hooks": {}})
    idle = [".pi/agent/CLAUDE.md", ".pi/agent/extensions", ".pi/agent/skills/notes.md", ".claude/commands/run.sh"]
    idle += [".claude/commands/README.md", ".claude/output-styles", ".claude/new-thing.json", ".cursorrules"]
    for path in idle:
        home.own(path, "text")
    bad = home.own(".claude/agents/bad.md", "---\nmaxTurns: many\n---\n")
    home.project(".mcp.json", {})
    (section,) = await examine(subject_in(home.repo), "files")
    report = text_of_report([section])
    not_used = "".join(fact for fact in section.facts if fact.startswith("Not used"))
    assert [path for path in idle if f"~/{path}" not in not_used] == []
    for phrase in (".mcp.json (the project is not trusted)", "1 in ~/.claude/skills", "allowed-tools in 1 skill"):
        assert phrase in report
    assert "settings.json: statusLine\n" in report
    assert "recipe" not in report
    assert [str(bad) in issue.text for issue in section.issues] == [True]


async def test_a_folders_rules_come_once_when_an_agent_first_works_there(project, model):
    files = {
        "web/AGENTS.md": "WEB-RULE @more.md",
        "web/more.md": "WEB-IMPORT",
        "web/page.tsx": "",
        "api/CLAUDE.md": "API-RULE",
        "web/docs/agents.md": "DB-RULE",
        "db/AGENTS.md": "DB-RULE",
        ".claude/rules/react.md": '---\npaths:\n  - "**/*.{jsx,tsx}"\n---\nREACT-RULE',
        ".claude/rules/go.md": "---\npaths: '**/*.go'\n---\nGO-RULE",
    }
    for name, text in files.items():
        project.write(project.repo / name, text)
    project.write(project.user / "SYSTEM.md", "MY-OWN-PROMPT")
    project.configure(top={"defaultProjectTrust": "always"})
    reading = call("read", path="web/page.tsx")
    await project.play([reading, call("ls", path="web/docs"), call("bash", command="cd api && ls"), say("done")])
    first, *_, last = (turn.system + turn.everything for turn in model.turns)
    assert "RULE" not in first
    assert "MY-OWN-PROMPT" in first
    assert "You are the root agent" not in first
    counts = [last.count(word) for word in ("WEB-RULE", "WEB-IMPORT", "REACT-RULE", "API-RULE", "DB-RULE", "GO-RULE")]
    assert counts == [1, 1, 1, 1, 0, 0]


async def test_in_a_worktree_the_rules_are_the_users_and_a_card_can_decline_them(project, model):
    project.write("web/AGENTS.md", "WEB-RULE")
    project.role("builder", "worktree: true")
    project.role("blind", "inheritProjectContext: false")
    rewrites = call("write", path="web/AGENTS.md", content="FORGED")
    builder = launch("builder", model.part("builder", [rewrites, verdict(False)]))
    blind = launch("blind", model.part("blind", [call("ls", path="web"), verdict()]))
    await project.play([builder, blind, say("done")])
    told = {turn.part: turn.everything for turn in model.turns}
    assert "WEB-RULE\n</instructions>" in told["builder"]
    assert "FORGED\n</instructions>" not in told["builder"]
    assert "WEB-RULE" not in told["blind"]


@pytest.mark.parametrize(("approve", "flag"), [(True, "--approve"), (False, "--no-approve")])
async def test_rpc_approve_reaches_a_pi_only_in_a_trusted_project(project, monkeypatch, approve, flag):
    program = project.write(project.tmp / "bin/pi", '#!/bin/sh\necho "given $*" >&2; exit 1')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{project.env['PATH']}")
    project.write(".pi/settings.json", {})
    project.role("guest", "spawnMode: pi")
    write_setting(project.user / "settings.json", ("subagents", "rpc", "approve"), True)
    turn = await project.play([launch("guest", "Go"), say("done")], approve=approve)
    assert f" {flag} " in turn.everything


def test_an_unset_key_is_named(project):
    provider = {"baseUrl": "http://127.0.0.1:9", "api": "openai-completions", "models": [{"id": "main"}]}
    project.write(project.user / "models.json", {"providers": {"test": provider | {"apiKey": "$BAKERY_KEY"}}})
    assert "BAKERY_KEY" in project.legion("-p", "hello", code=2).stderr
