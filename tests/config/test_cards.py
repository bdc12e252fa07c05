import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legion_core.config.card import read_card
from legion_core.config.role import FILE_AND_SHELL_TOOLS
from legion_core.protocol.errors import BadSetup


def card(keys):
    return read_card(f"---\n{keys}\n---\nBody", "/cards/auditor.md")


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff---\r\ndescription: Audits it\r\ntools: read, grep\r\n---\r\nBody\r\n",
        "\n\n--- \nDescription : 'Audits it'\nTOOLS:Read Grep  # no more\n---  \nBody",
        "# Auditor\n\nNotes.\n\n---\ndescription: Audits it\ntools: [read, 'grep']\n---\nBody",
        "---\n  description: Audits it\n  tools:\n    - read\n    - grep\n---\nBody",
        "---\n# why\ndescription: >-\n  Audits\n  it\ntools:\n- read\n# - bash\n- grep\nhooks: {[\n---\nBody",
        '---\ndescription: Audits it. As in: this #1\n<example>\nuser: "hi\ntools: read,\n  grep\n---\nBody',
        "---\ndescription: Audits it\ntools:\n\tread: yes\n\tgrep: True\n\tbash: off\nmodel:\n---\nBody\n---\nMore",
    ],
)
def test_cards_as_people_save_them(home, content):
    home.put("agents/auditor.md", content)
    role = home.load().roles.get("Auditor")
    assert role.description.startswith("Audits it")
    assert "Body" in role.prompt
    assert role.tools == ("read", "grep")
    assert role.read_only


@pytest.mark.parametrize("content", ["# Audits it\n\n---\n\nBody\n\n---\n", "Audits it\n```\n---\ntools: x\n---\n```"])
def test_a_card_needs_no_front_matter(content):
    role = read_card(content, "/cards/auditor.md")
    assert (role.name, role.description, role.prompt) == ("auditor", "Audits it", content.strip())
    assert role.tools == FILE_AND_SHELL_TOOLS
    assert not role.tools_stated


@pytest.mark.parametrize(
    ("keys", "tools", "read_only"),
    [
        ("tools: Read, Glob, MultiEdit, WebFetch, LS", "read find edit fetch ls", False),
        ("tools: Read, Bash(git diff:*), Bash (git log, bash)", "read", True),
        ("tools: Bash(*)", "bash", False),
        ("tools: '*'\ndisallowedTools: Write, Edit, Bash(rm:*)", "read grep find ls", True),
        ("tools: {write: false, edit: false}", "read bash grep find ls", False),
        ("tools: read, write, bash\nacceptance:\n  role: read-only", "read bash", True),
        ("tools:", "", True),
        ("tools: []", "", True),
        ("tools: none", "", True),
    ],
)
def test_tools(keys, tools, read_only):
    role = card(keys)
    assert (" ".join(role.tools), role.read_only) == (tools, read_only)


def test_other_programs_tools_are_kept_by_name():
    role = card("tools: read, TodoWrite, mcp__docs__search, Bash(ls:*), legion_mail, contact_supervisor")
    assert role.other_tools == ("TodoWrite", "mcp__docs__search")
    assert role.dropped_tools == ("Bash(ls:*)", "TodoWrite")


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ("thinking: off", "thinking", "off"),
        ("thinking: False", "thinking", "off"),
        ("model: a/b:high\nthinking: low", "thinking", "high"),
        ("model: ollama/qwen3:8b", "model", "ollama/qwen3:8b"),
        ("fallbackModels: a/b, c/d", "fallback_models", ("a/b", "c/d")),
        ("prompt_mode: Replace", "prompt_mode", "replace"),
        ("isolation: worktree", "worktree", True),
        ("run_in_background: no", "background", False),
        ("enabled: false", "disabled", True),
        ("maxSubagentDepth: 0", "max_depth", 1),
        ("maxTurns: 7", "max_turns", 7),
        ("timeout: 1.5", "timeout", 1.5),
        ("extensions: a.ts\nsubagentOnlyExtensions: [b.ts]", "extensions", ("a.ts", "b.ts")),
        ("role: Senior engineer", "persona", None),
        ("kind: claude", "kind", "claude"),
    ],
)
def test_keys(keys, field, value):
    assert getattr(card(keys), field) == value


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("---\nrunner:\n  type: external-cli\n  command: aider\n---\n", "another program (aider)"),
        ("---\ntools: read\nBody", "no closing"),
        ("---\ndescription: d\ntools read\n---\n", "tools read"),
        ("---\ntools: [read\n---\n", "`tools`"),
        ("---\ntools: read\ntools: bash\n---\n", "twice"),
        ("---\nmax_turns: -1\n---\n", "max_turns should be greater than or equal to 0"),
        ("---\nthinking: hard\n---\n", "thinking should be 'off'"),
        ("---\nacceptanceRole: redonly\n---\n", "read-only"),
        ("---\n- a list\n---\n", "key: value"),
        ("---\ntools: " + "[" * 70_000 + "\n---\n", "64 KB"),
        ("---\nrole: &a [*a]\n---\n", "alias"),
        (" \n", "empty"),
        (b"\xff\xfe-\x00", "UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_card_is_named_and_the_rest_load(home, content, reason):
    path = home.put("agents/bad.md", content)
    home.card("good")
    config = home.load()
    (warning,) = config.warnings
    assert str(path) in warning
    assert reason in warning
    assert [role.name for role in config.roles.offered() if role.source == "user"] == ["good"]


KEYS = ["name", "description", "tools", "model", "thinking", "acceptance", "runner", "timeout", "skills", "role"]
PIECES = ["[", "]", "{", "}", ": ", ", ", "\n  ", "\n- ", "'", "*a", "&a ", "!x ", "? ", "role", "type", "bash", "1"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.sampled_from(KEYS), st.lists(st.sampled_from(PIECES), max_size=8))
def test_any_card_is_read_or_refused_with_a_reason(key, pieces):
    with contextlib.suppress(ValueError, BadSetup):
        role = card(f"acceptanceRole: read-only\n{key}: {''.join(pieces)}")
        assert role.read_only
        assert not {"write", "edit"} & set(role.tools)
