"""The keys that the manual and the help name are those that are bound."""

import re
from pathlib import Path

import pytest

from legion_tui import routes
from legion_tui.chat.overlay import OverlayScreen
from legion_tui.dialogs.help import KEYS, REVIEW_KEYS
from legion_tui.home.screen import HomeScreen
from legion_tui.hub.agents_tab import AgentsTab
from legion_tui.hub.inbox_tab import InboxTab
from legion_tui.hub.tasks_tab import TasksTab
from legion_tui.input.prompt import NEWLINES
from legion_tui.review.request_page import RequestPage
from legion_tui.review.screen import ReviewScreen
from legion_tui.review.working_page import WorkingPage
from legion_tui.tree.screen import LegionScreen
from snapshots import recordings, teams
from snapshots.conftest import pinned  # noqa: F401
from snapshots.stage import perform, replay_for, shown

DOCS = Path(__file__).parents[2] / "docs"
SPELLINGS = {
    "esc": "escape",
    "↑": "up",
    "↓": "down",
    "alt+↑": "alt+up",
    "←": "left",
    "→": "right",
    "pgup": "pageup",
    "pgdn": "pagedown",
}
SIGNS = {
    "slash": "/",
    "left_square_bracket": "[",
    "right_square_bracket": "]",
    "left_curly_bracket": "{",
    "right_curly_bracket": "}",
    "question_mark": "?",
}
KEY = re.compile(r"`([^`\s]+)`|\b(Enter|Esc|Tab|Space|PageUp|PageDown|F\d)\b|([↑↓←→])")
ANYWHERE = set(routes.KEYS)
INPUT = {
    "enter",
    "?",
    "tab",
    "up",
    "down",
    "ctrl+v",
    "alt+z",
    "alt+a",
    "shift+←→",
    *NEWLINES,
}  # the input takes these before any binding


def spelt(key):
    if key.endswith("+↑↓"):
        return {key[:-2] + "up", key[:-2] + "down"}
    key = key if len(key) == 1 else key.lower()
    return {SPELLINGS.get(key, key)}


def bindings(page, inherited=True):
    """Each as the set of its keys."""
    bases = [base for base in page.__mro__ if base.__module__.startswith("legion_tui")]
    pairs = [pair for base in bases[: None if inherited else 1] for pair in vars(base).get("BINDINGS", ())]
    return [{SIGNS.get(key, key) for key in keys.split(",")} for keys, _ in pairs]


def named(file, heading, row=""):
    """In the first column of the heading's table, or in the last of one row. `y` answers a question."""
    section = (DOCS / file).read_text("utf-8").partition(f"## {heading}")[2].partition("\n#")[0]
    table = re.search(r"(?m)(^\|.*\n)+", section)[0]
    rows = [line.strip("|").split("|") for line in table.splitlines()[2:]]
    text = " ".join(cells[-1 if row else 0] for cells in rows if row in ("", cells[0].strip()))
    return {key for found in KEY.findall(text) for key in spelt("".join(found))} - {"y"}


def in_help():
    return {key for group in KEYS.values() for keys, _ in group for word in keys.split() for key in spelt(word)}


def test_the_home_screens_table_is_true_and_with_the_help_whole():
    listed = named("screens.md", "Home")
    bound = [keys for keys in bindings(HomeScreen) if "q" not in keys]
    assert listed - set().union(*bound, ANYWHERE, INPUT) == set()
    assert [keys for keys in (*bound, *({key} for key in ANYWHERE)) if not keys & (listed | in_help())] == []


@pytest.mark.parametrize(
    ("page", "place"),
    [
        (OverlayScreen, ("screens.md", "Their keys", "One agent")),
        (AgentsTab, ("screens.md", "Their keys", "Agents")),
        (TasksTab, ("screens.md", "Their keys", "Tasks")),
        (InboxTab, ("screens.md", "Their keys", "Inbox")),
        (LegionScreen, ("screens.md", "Their keys", "Full view")),
        (ReviewScreen, ("review.md", "Keys")),
    ],
)
def test_each_screens_table_is_true_and_whole(page, place):
    listed = named(*place)
    assert listed - set().union(*bindings(page)) == set()
    assert [keys for keys in bindings(page, inherited=False) if not keys & listed] == []


def test_the_reviews_help_and_table_have_each_of_its_keys():
    helped = {key for group in REVIEW_KEYS.values() for keys, _ in group for key in keys.split()} - {"↑↓"}
    own = {key for page in (RequestPage, WorkingPage, ReviewScreen) for keys in bindings(page, False) for key in keys}
    assert helped <= set().union(*bindings(ReviewScreen))
    assert own - helped == {"?", "shift+tab", "shift+up", "shift+down"}
    assert own <= named("review.md", "Keys")


def test_the_help_names_only_keys_that_work():
    assert in_help() - set().union(*bindings(HomeScreen), ANYWHERE, INPUT) == {"/", "@", "!", "y", "drag", "click"}


@pytest.mark.parametrize(
    ("record", "lines"),
    [
        (recordings.busy, ("/legion api", "/mr", "/budget", "/agents", "f2", "/legion --tree")),
        (teams.planned, ("/tasks",)),
    ],
)
async def test_a_replay_lists_no_key_that_would_change_something(record, lines):
    acts = {
        "steer",
        "continue",
        "stop",
        "merge",
        "reject",
        "comment",
        "try",
        "publish",
        "set the cap",
        "new",
        "accept",
        "run",
        "settings",
    }
    async with replay_for(record()).run_test(size=(120, 30)) as pilot:
        await perform(pilot, "9")
        assert "ctrl+g" not in shown(pilot.app)
        for line in lines:
            await perform(pilot, line)
            assert pilot.app.screen is not pilot.app.home
            assert not acts & {does for _, does in pilot.app.screen.hints()}, line
