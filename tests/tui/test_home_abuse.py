"""Hostile text, any size, any keys."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.segment import Segment

from legion_core.protocol import events as ev
from legion_core.protocol import messages as m
from legion_core.protocol.records import ROOT, Question
from legion_tui.chat.markdown import markdown
from legion_tui.input.draft import Draft
from legion_tui.render.fuzzy import Finder, rank
from legion_tui.render.lines import plain, width_of, wrap
from legion_tui.render.palette import Palette
from legion_tui.render.text import fit
from legion_tui.render.theme import load_theme
from snapshots import recordings
from snapshots.conftest import pinned  # noqa: F401
from snapshots.stage import sees, shown, staged
from tests.tui.keys import paste, press

NASTY = "a[/bold] [@click=app.quit]b \x1b]2;TITLE\x07\x9b2J\r\u202e &#x202e;&#27; 价格 🧱 e\u0301\t\ud800"
PIECES = [*NASTY.split(" "), *"\n\n\n  ", "```py\n", "- ", "1. ", "> ", "# ", "|a|b|\n|-|-|\n|", "**", "`", "[x](", ")"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
PALETTE = Palette(load_theme("dark"))
quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def harmless(text):
    return not set(text) & set("\x1b\x07\x9b\r\t\u202e\ud800")


@quick
@given(TEXTS, st.integers(20, 90))
def test_markdown_is_harmless_and_fits(text, width):
    for row in markdown(text, PALETTE, width):
        assert harmless(plain(row))
        assert "\n" not in plain(row)
        assert width_of(row) <= width or ">" in text or "- " in text or "1." in text  # nesting may outgrow a row


@quick
@given(TEXTS, st.integers(1, 40))
def test_fit_is_exact(text, width):
    assert width_of([Segment(fit(text, width))]) == width


@quick
@given(st.text("ab 价🧱", max_size=80), st.integers(2, 20))
def test_wrapping_loses_only_spaces(text, width):
    rows = wrap([Segment(text)], width)
    assert max(map(width_of, rows)) <= width
    assert "".join(map(plain, rows)).replace(" ", "") == text.replace(" ", "")
    draft = Draft()
    draft.set(text)
    starts = draft.starts(width)
    assert starts == sorted(set(starts))


def test_deleting_takes_a_letter_with_its_marks():
    draft = Draft()
    draft.set("cafe\u0301")
    draft.press("backspace")
    assert draft.text == "caf"


async def test_a_note_that_came_as_thinking_shows_whole_and_reasoning_stays_folded():
    async with staged(recordings.busy()) as pilot:
        blocks = [
            m.Thinking("Hm. " * 50 + "FOLDED" + " Hm." * 50),
            m.Thinking("First.\n\nNOW-THE-TESTS\n\nLast.", progress=True),
        ]
        pilot.app.fake.push(ev.Transcript(ROOT, [m.AssistantMessage(blocks, "", "", "", m.Usage(), "stop")]))
        await sees(pilot, "NOW-THE-TESTS")
        assert "FOLDED" not in shown(pilot.app)


@pytest.mark.parametrize("text", [NASTY, "x" * 10_000_000, "e" + "\u0301" * 1_000_000], ids=["nasty", "long", "marks"])
async def test_outside_text_is_shown_as_text_everywhere(text):
    recording = recordings.busy()
    async with staged(recording, size=(150, 60)) as pilot:
        app = pilot.app
        calls = [m.ToolCall(name, name, dict.fromkeys(("path", "command"), text)) for name in ("edit", "bash", text)]
        diff = {"diff": f"@@ -1 +1 @@\n+{text}"}
        messages = [
            m.UserMessage([m.Text(text)]),
            m.AssistantMessage([m.Thinking(text), m.Text(text), *calls], "", "", "", m.Usage(), "error", text),
            *(m.ToolResultMessage(call.id, call.name, [m.Text(text)], False, diff) for call in calls),
            m.CustomMessage("result", [m.Text(text)], True, {"from": text}),
            m.UserMessage([m.Text("THE-END")]),
        ]
        nodes = [replace(node, id=f"root.{text[:99]}", role=text[:99], task=text, model=text) for node in app.view.live]
        app.fake.push(*nodes, replace(app.view.session, branch=text), ev.Transcript(ROOT, messages))
        await sees(pilot, "THE-END")
        assert text is not NASTY or "a[/bold] [@click=app.quit]b" in shown(app)
        await paste(pilot, text)
        for keys in (["ctrl+home"], ["ctrl+o"], ["ctrl+end"], ["pageup", "enter"]):
            await press(pilot, *keys)
            assert harmless(shown(app))
        app.fake.push(Question(key=1, node=nodes[0].key, title=text, text=text, choices=(text, "no")))
        await sees(pilot, "enter choose")
        assert harmless(shown(app))


KEYS = [
    *"/@!ms xyn价",
    *"enter tab escape escape up down left right home end backspace delete pageup pagedown".split(),  # noqa: SIM905
    *(f"ctrl+{key}" for key in ("o", "p", "j", "w", "u", "k", "y", "g", "x", "home", "end")),
    "f1",
]


@pytest.mark.parametrize("seed", range(3))
async def test_no_keys_or_size_crash_it(seed):
    chance = random.Random(seed)
    async with staged(recordings.busy(), *["/legion api"][:seed]) as pilot:
        pilot.app.exit = lambda *_: setattr(pilot.app.lifecycle, "leaving", False)
        for size in ((1, 1), (60, 16), (7, 3), (250, 70), (20, 5), (3, 40), (40, 9), (80, 24)):
            await pilot.resize_terminal(*size)
            await press(pilot, *chance.choices(KEYS, k=40))
        assert pilot.app.failure is None
        assert shown(pilot.app).strip()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("abC/]^", max_size=6), max_size=12), st.lists(st.text("abc/]^", max_size=3), max_size=6))
def test_what_was_sought_before_never_changes_what_is_found(paths, queries):
    finder = Finder(paths)
    for query in (word[:end] for word in queries for end in range(len(word) + 1)):
        assert finder.best(query, 2) == rank(query, paths, 2)


def test_a_name_comes_before_a_folder_and_that_before_scattered_letters():
    paths = ["a/p/p.py", "mapping/x.py", "src/deep/App.py", "notes.txt", "app"]
    assert [paths[index] for index in rank("app", paths)] == ["app", "src/deep/App.py", "mapping/x.py", "a/p/p.py"]


def test_wrapped_code_goes_on_further_in_than_its_line():
    rows = markdown("```python\n    total = price(order) + postage(order)\n```", Palette(load_theme("dark")), 30)
    assert [plain(row).rstrip() for row in rows] == ["     total = price(order) +", "       postage(order)"]


@pytest.mark.parametrize("text", [f"![{'*a ' * 700}deep{' a*' * 700}](x)", "> " * 30 + "deep", "- " * 12 + "deep"])
def test_markdown_that_nests_too_far_is_shown_as_it_was_written(text):
    assert "deep" in "".join(map(plain, markdown(text, PALETTE, 80)))


async def test_a_foreign_tools_details_may_be_of_any_shape():
    async with staged(recordings.empty()) as pilot:
        for number, nodes in enumerate((7, None, [{"id": 1}])):
            result = m.ToolResultMessage(
                str(number), f"graph{number}", [m.Text("done")], is_error=False, details={"nodes": nodes}
            )
            pilot.app.fake.push(ev.MessageEnd(ROOT, result))
        await sees(pilot, "graph0", "graph1", "graph2")


def test_underscores_in_a_name_are_not_bold():
    (row,) = markdown("Fix Result.__repr__ and __init__.py", PALETTE, 80)
    assert plain(row) == "Fix Result.__repr__ and __init__.py"
