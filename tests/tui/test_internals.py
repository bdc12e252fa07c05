"""Textual's private names are used in one module, and are still what it takes them for."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import textual
from textual import events
from textual.app import App

from legion_tui.dialogs.picker import Picker
from legion_tui.widgets import internals
from snapshots import recordings
from snapshots.conftest import pinned  # noqa: F401
from snapshots.stage import app_for, staged

PACKAGE = Path(internals.__file__).parents[1]


def private_names(path):
    """Those that a file imports from Textual, and those that it uses though no file of Legion's defines them."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and re.match(r"textual.*\._", node.module):
            yield node.module
        elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
            yield node.attr
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and re.match("_[a-z]", node.name):
            yield node.name


def test_no_other_module_uses_or_shadows_a_private_name():
    bases = "app dom message_pump screen widget drivers/linux_driver driver".split()  # noqa: SIM905
    source = "".join((Path(textual.__file__).parent / f"{base}.py").read_text() for base in bases)
    theirs = set(re.findall(r"(?:self\.|    def )(_[a-z]\w*)", source))
    found = {
        (path.name, name)
        for path in PACKAGE.rglob("*.py")
        if path.name != "internals.py" and "textual" in path.read_text()
        for name in private_names(path)
        if name in theirs or name.startswith("textual")
    }
    assert found == set()


@pytest.mark.parametrize(
    ("name", "required"),
    [("_check_bindings", ["key"]), ("_refresh_truecolor_filter", ["theme"]), ("_close_messages_no_wait", [])],
)
def test_a_private_method_takes_what_it_is_given(name, required):
    parameters = list(inspect.signature(getattr(App, name)).parameters.values())[1:]
    assert [each.name for each in parameters if each.default is each.empty] == required


def test_a_screen_still_asks_whether_to_mount_its_extras():
    source = inspect.getsource(internals.screen.Screen)
    assert "app._disable_tooltips" in source
    assert "app._disable_notifications" in source


async def test_the_first_picker_finds_its_styles_parsed():
    async with staged(recordings.empty()) as pilot:
        pilot.app.learn_styles(*Picker("", [], str).every_part())
        known = set(pilot.app.stylesheet.source)
        await pilot.app.push_screen(Picker("Model", [], str))
        assert set(pilot.app.stylesheet.source) == known


def test_the_parser_and_the_cache_are_there():
    assert [event.key for event in internals.XTermParser().feed("a\x1b[A")] == ["a", "up"]
    internals.forget_drawn_rows()


async def test_a_crash_is_kept_for_later_and_prints_no_variables(capfd):
    app = app_for(recordings.empty())
    app.follow = lambda *_: 1 / 0

    async def crash(pilot):
        app.post_message(events.Key("f1", None))

    await app.run_async(headless=True, auto_pilot=crash)
    assert isinstance(app.failure, ZeroDivisionError)
    assert "Traceback" not in capfd.readouterr().err


def test_a_screen_still_takes_its_pace_from_the_constant():
    assert "UPDATE_PERIOD" in inspect.getsource(internals.screen.Screen)
