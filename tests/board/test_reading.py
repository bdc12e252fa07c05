import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legion_core.board.entry import check_plan
from legion_core.board.reading import read_file, read_plan
from legion_core.board.slash import parse
from legion_core.protocol.board import StartPlan
from legion_core.protocol.errors import BadSetup, Refusal

TASKS = [
    {"id": "T-001", "title": "Add the model", "spec": "Write it.", "deps": [], "estimated_minutes": 5},
    {"id": "T-002", "title": "Add the view", "spec": "Draw it.", "deps": ["T-001"], "files_touched": ["a.py"]},
]
JSON = json.dumps(TASKS, indent=2)
GRAPH = [("T-001", "Add the model", ()), ("T-002", "Add the view", ("T-001",))]


def graph(outline):
    return [(entry.id, entry.title, entry.deps) for entry in outline.entries]


@pytest.mark.parametrize(
    "text",
    [
        JSON,
        "\ufeff" + JSON.replace("\n", "\r\n"),
        f"```json\n{JSON}\n```",
        f'# Export\n\nMy thinking [1]:\n\n1. It is small.\n\n```\n{JSON}\n```\n{{"ok": true, "reason": "planned"}}',
        json.dumps({"title": "Export", "Tasks": TASKS}),
        JSON.replace('"deps"', '"Depends On"').replace('"spec"', '"description"').replace("5", '"5 min"'),
        '[{"title": "Add the model", "deps": null}, {"title": "Add the view", "deps": [1]}]',
        '[{"title": "Add the model", "deps": "none"}, {"title": "Add the view", "deps": "t-001"}]',
        "1. Add the model\n2. Add the view (after 1)\n",
        "\ufeff# Export\r\n\r\n1) Add the model\r\n\r\n2) Add the view\r\n   Depends on: 1\r\n",
        "1. **Add the model** — write it\n1. **Add the view**: draw it. Depends on task 1.\n",
        "## Task 1: Add the model\n1. first\n2. second\n## Task 2: Add the view\n- **Dependencies:** Task 1 (model)",
        "### T-001 — Add the model\nDeps: none\n### T-002 — Add the view\n**Depends on**:\n- T-001\n",
        "**1. Add the model**\n\n**2. Add the view**\nAfter: Add the model",
        "- [ ] 1. Add the model\n- [ ] 2. Add the view (depends on #1)",
        "```markdown\n1. Add the model\n2. Add the view [deps: T-001]\n```\n",
        '1. Add the model\n   ```\n3. no task\n[{"id": 1, "title": "A book"}]\n   ```\n2. Add the view (after 1)',
    ],
)
def test_plans_as_they_are_written(tmp_path, text):
    (tmp_path / "plan").write_bytes(text.encode())
    assert graph(read_file(tmp_path / "plan")) == GRAPH


def test_markdown_fields_leave_the_spec_and_other_text_is_kept():
    outline = read_plan(
        "# Export\nUse no new library.\n\n1. Model\n2. View\n3. Wire up\n   Join them.\n   - Depends on: 1-2\n"
        "   - Files: `a.py`, `b c.py`\n   - Estimate: 1h 30m\n   - Verify: `make test`\n   - Verify: The page loads\n"
        "\n## Notes\nBe brief."
    )
    last = outline.entries[-1]
    assert last.spec == "Wire up\nJoin them.\n- Verify: The page loads"
    assert (last.deps, last.files_touched) == (("T-001", "T-002"), ("a.py", "b c.py"))
    assert (last.estimated_minutes, last.verify) == (90, ("make test",))
    assert outline.title == "Export"
    assert "no new library" in outline.context
    assert "Be brief" in outline.context


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no tasks"),
        ("[]", "no tasks"),
        ("Some prose.", "no tasks"),
        (JSON[:-30], "not valid JSON: line"),
        (f"1. Here it is\n```json\n{JSON.replace('5', '5,')}\n```", "not valid JSON: line"),
        (f"{JSON}\n{JSON}", "2 lists"),
        (JSON[1:], "task at line 5 is in no list"),
        ('[{"id": "T-009"}]', "T-009 has neither"),
        ('[{"title": "a"}, 7]', "number 2 must be an object"),
        ('[{"id": "A", "title": "a", "estimated_minutes": -1}]', "A.estimated_minutes should"),
        ('[{"id": "A", "title": "a", "estimated_minutes": NaN}]', "A.estimated_minutes should"),
        ('[{"id": "A", "title": {"x": 1}}]', "A.title should be text"),
        ('[{"id": "A", "title": {}, "deps": [{}]}, {"id": "B"}]', r"A.title .*; A.deps\[0\] .*\nB has neither"),
        ('[{"title": "a", "deps": [], "after": [2]}]', "deps twice"),
        ('[{"a":' * 100_000, "not valid JSON"),
        (json.dumps([{"title": "a"}] * 5001), "at most 5,000"),
        ('[{"id": "a", "title": "a"}, {"id": "A", "title": "b"}]', "id a, A"),
        ("1. a (after " + "1-9999," * 20_000 + "1)", "too many deps"),
        ("1. a (after 7)", "T-001 depends on 7"),
        ("1. a (after 1)", "T-001 → T-001"),
        ("1. a (after 2)\n2. b (after 1)\n3. c", "T-001 → T-002 → T-001"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_plan_is_refused_by_name(text, cause):
    with pytest.raises(Refusal, match=cause):
        check_plan(read_plan(text).entries)


def test_an_unknown_key_is_warned_of():
    assert "'waits_on'" in read_plan('[{"title": "a", "waits_on": [2]}]').warnings[0]


def test_only_unordered_tasks_that_share_a_file_are_warned_of():
    text = "1. a\nFiles: x, y\n2. b (after 1)\n3. c (after 2)\nFiles: x\n4. d\nFiles: ./y"
    assert check_plan(read_plan(text).entries) == ["T-001, T-004 change y in no fixed order, and may conflict."]


PIECES = [
    "1. ",
    "2) ",
    "## ",
    "\n",
    "```",
    "**",
    "Deps: ",
    "Estimate: ",
    "[",
    "{",
    '"spec":',
    '"a"',
    "}",
    "]",
    "1",
    ".",
]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_any_text_is_read_or_refused(text):
    with suppress(Refusal):
        assert all(entry.title and entry.spec for entry in read_plan(text).entries)


def test_the_slash_commands_flags_leave_the_goal_as_typed():
    order, merge = parse("""--max-workers=3 --verify "make test" Don't break  gcc -c --verify 'a b' --merge --yes""")
    assert (order, merge) == (StartPlan("Don't break  gcc -c", True, 3, ("make test", "a b")), True)
    assert parse("-c --no-review") == (StartPlan(no_review=True), False)
    for line in ("", "--yes", "--fast goal", "--max-workers x goal"):
        with pytest.raises(BadSetup):
            parse(line)


@pytest.mark.parametrize(
    ("written", "commands"),
    [
        ("Verify: Run `a` and `b`.", ("a", "b")),
        ("Verify: `pytest` passes", ("pytest",)),
        ("Verify: `pytest -q` prints `3 passed`", ("pytest -q",)),
        ("Verify: make test", ("make test",)),
        ("Verify: The `Row` class has an id", ()),
        ("Verify: `Row` has an id", ()),
        ("Verify: tests pass", ()),
        ("**Verify:**\n\n- `a`\n- `b`", ("a", "b")),
        ("Verify:\n\n   ```sh\n   make test\n   ```", ("make test",)),
        ("Verify:\n```\ncd web\nmake test\n```", ("set -e\ncd web\nmake test",)),
        ("Verify:\n```console\n$ make test\nall passed\n```", ("make test",)),
        ("Verify:\n```python\nassert rows\n```", ()),
    ],
)
def test_a_verify_command_is_told_from_a_sentence(written, commands):
    (entry,) = read_plan(f"1. Model\n{written}\n").entries
    assert entry.verify == commands
    assert (entry.spec == "Model") == bool(commands)


def test_what_is_said_beside_a_file_or_a_command_reaches_the_worker():
    said = ["- `a.py` (new): holds the Row class", "Verify: `make` passes and the page shows a button"]
    text = ["1. Model", "Files:", said[0], "- `b.py`", said[1], "Acceptance: `f` gives `1`", "Estimate: 10-15 min"]
    (entry,) = read_plan("\n".join(text)).entries
    assert (entry.spec.splitlines()[1:], entry.files_touched, entry.verify) == (said, ("a.py", "b.py"), ("make",))
    assert (entry.acceptance, entry.estimated_minutes) == ("`f` gives `1`", 15)


def test_a_task_that_is_commented_out_is_not_run():
    entries = read_plan("1. A\n<!--\n2. Drop it\n-->\n3. C\n```html\n<!-- kept\n```\n4. D").entries
    assert [entry.spec for entry in entries] == ["A", "C\n```html\n<!-- kept\n```", "D"]


def test_any_line_of_a_command_can_fail_it():
    (entry,) = read_plan(json.dumps([{"title": "a", "verify": "false\ntrue"}])).entries
    assert entry.verify == ("set -e\nfalse\ntrue",)
    assert read_plan(json.dumps([{"title": "a", "verify": entry.verify}])).entries[0].verify == entry.verify
