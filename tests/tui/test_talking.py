"""Editing the message, what goes with it, links, search, and what runs in the background."""

import os
from contextlib import nullcontext

import pytest
from PIL import Image, ImageGrab
from rich.style import Style
from textual import events

from legion_core.protocol import commands as cmd
from legion_core.protocol import events as ev
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT
from legion_tui.input.completion import _with_folders
from legion_tui.input.draft import Draft
from legion_tui.render.lines import paragraph, plain
from legion_tui.render.links import linked
from legion_tui.widgets.terminal import Input
from snapshots import recordings
from snapshots.conftest import pinned  # noqa: F401
from snapshots.stage import sees, shown, staged, until
from snapshots.test_home import serving
from tests.tui.keys import enter, paste, press, sent


@pytest.mark.parametrize(
    ("keys", "left"),
    [
        ("alt+z", "one "),
        ("alt+z ctrl+underscore", ""),
        ("alt+z alt+z alt+shift+z", "one "),
        ("alt+z x alt+shift+z", "one x"),
        ("backspace backspace alt+z", "one two"),
        ("ctrl+shift+left x", "one x"),
        ("shift+left shift+left left x", "one txwo"),
        ("alt+a backspace x ctrl+y", "xone two"),
        ("shift+home x alt+z", "one two"),
    ],
)
def test_undo_and_selection(keys, left):
    draft = Draft()
    for key in [*"one two", *keys.split()]:
        draft.press(key, key if len(key) == 1 else "")
    assert draft.text == left


def heard(*reads):
    reader = Input()
    messages = [message for text in (*reads, "") for message in reader.feed(text)]
    return [message.text if isinstance(message, events.Paste) else message.key for message in messages]


def test_a_paste_that_is_not_marked_is_one_event_and_sends_nothing():
    log = "a line\tof a log\r" * 2000
    assert heard(log[:4095], log[4095:-1], "\r") == [log]
    assert heard("x" * 200 + "\r") == ["x" * 200, "enter"]
    assert heard("x" * 200 + "\x1b[Ay") == ["x" * 200, "up", "y"]
    assert heard("one\rtwo") == ["one\rtwo"]
    assert heard("xy\r") == ["x", "y", "enter"]


def test_control_keys_are_those_of_a_latin_layout_and_letters_are_not():
    assert heard("\x1b[1089;5u", "\x1b[27;5;969~", "\x1b[1087;3u", "н") == ["ctrl+c", "ctrl+v", "alt+g", "н"]


LONG = "https://example.com/" + "a" * 50


@pytest.mark.parametrize(
    ("text", "links"),
    [
        (f"(see {LONG}).", {LONG: LONG}),
        ("<https://a.org/Ü_(b)>, or", {"https://a.org/%C3%9C_(b)": "https://a.org/Ü_(b)"}),
        ("in a.py:3, not b.py, and/or", {"FILE/a.py": "a.py"}),
        ("https://a.org/cut… a.py…", {}),
    ],
)
def test_addresses_and_files_that_exist_are_links(tmp_path, text, links):
    (tmp_path / "a.py").touch()
    rows = paragraph(text, Style(), 30)
    found = {}
    for index, row in enumerate(rows):
        assert plain(linked(rows, index, str(tmp_path))) == plain(row)
        for part, style, _ in linked(rows, index, str(tmp_path)):
            if style and style.link:
                found[style.link] = found.get(style.link, "") + part
    here = f"file://{os.uname().nodename}{tmp_path}"
    assert {link.replace(here, "FILE"): text for link, text in found.items()} == links


def test_folders_are_completed_too():
    assert _with_folders(["a/b/c.py", "d"]) == ["a/", "a/b/", "a/b/c.py", "d"]


async def test_images_are_named_pastes_name_nothing_and_a_refused_message_comes_back(tmp_path, monkeypatch):
    Image.new("RGB", (2, 2)).save(tmp_path / "a b.png")
    monkeypatch.setattr(ImageGrab, "grabclipboard", lambda: Image.new("RGB", (3, 3)))
    async with staged(recordings.empty()) as pilot:
        draft = pilot.app.home.prompt.draft
        await paste(pilot, f"{tmp_path}/a\\ b.png ")
        await press(pilot, "ctrl+v")
        await until(pilot, lambda: "clipboard" in draft.text)
        named, copied = draft.text.split('" @')
        assert named == f'@"{tmp_path}/a b.png'
        assert Image.open(copied.strip()).size == (3, 3)

        pilot.app.fake.answers[cmd.Prompt] = Refusal("INVALID_PARAMS", "@gone.py: There is no such file.")
        await press(pilot, "ctrl+c", *"@gone.py :3 ")
        await paste(pilot, "@theirs.py\n" * 20)
        await press(pilot, "enter")
        await sees(pilot, "no such file")
        assert (await sent(pilot, cmd.Prompt)).typed.split() == ["@gone.py:3"]
        assert draft.text == "@gone.py:3 " + ("@theirs.py\n" * 20).strip()


async def test_the_editor_the_queue_and_the_history(monkeypatch):
    async with staged(serving()) as pilot:
        app = pilot.app
        draft = app.home.prompt.draft
        app.suspend = nullcontext  # there is no terminal to hand over
        monkeypatch.setenv("VISUAL", 'sh -c \'printf " and lint\\r\\n" >> "$0"\'')
        await press(pilot, *"test", "alt+e")
        assert draft.text == "test and lint"
        monkeypatch.setenv("VISUAL", "false")
        await press(pilot, "alt+e")
        await sees(pilot, "`false` failed")

        await press(pilot, "tab")
        assert await sent(pilot, cmd.Prompt) == cmd.Prompt("test and lint", follow_up=True)
        await sees(pilot, "queued")
        app.fake.answers[cmd.ClearQueue] = ["test and lint"]
        await press(pilot, "x", "alt+up")
        await until(pilot, lambda: draft.text == "test and lint\n\nx")
        assert "queued" not in shown(app)

        await press(pilot, "ctrl+s", *"OFF header")
        await sees(pilot, "1 of 2")
        await press(pilot, "enter")
        assert draft.text.startswith("Why is the header cut off?")
        await press(pilot, "alt+z", "shift+left", "ctrl+x")
        assert (draft.text, app.clipboard) == ("test and lint\n\n", "x")

        await press(pilot, "tab")
        await sees(pilot, "queued")
        await press(pilot, "escape")
        await sent(pilot, cmd.Interrupt)
        assert await sent(pilot, cmd.ClearQueue) == cmd.ClearQueue(only_follow_ups=True)
        assert draft.text == "test and lint"


async def test_a_search_opens_what_is_folded_and_leaves_the_draft_alone():
    recording = recordings.Recording()
    recording.tool(1, ROOT, "bash", {"command": "make"}, "noise\n" * 90 + "Needle one\n" + "noise\n" * 90)
    recording.reply(2, ROOT, "filler\n\n" * 40 + "needle two")
    async with staged(recording.finish(3)) as pilot:
        await press(pilot, *"mine", "ctrl+f", *"needle")
        await sees(pilot, "2 of 2", "needle two")
        await press(pilot, "up")
        await sees(pilot, "1 of 2", "Needle one")
        await press(pilot, "s")
        await sees(pilot, "no match")
        await press(pilot, "escape")
        await enter(pilot, "!")
        assert (await sent(pilot, cmd.Prompt)).text == "mine!"
        assert not pilot.app.fake.sent_of(cmd.Interrupt)


async def test_a_background_command_shows_its_output_and_is_stopped_after_a_yes():
    async with staged(serving()) as pilot:
        await sees(pilot, "& npm run dev  ready on http://localhost:5173/")
        await press(pilot, "ctrl+t")
        await sees(pilot, "│ building 100%")
        await press(pilot, "down")
        await sees(pilot, "│ Found 0 errors")
        await press(pilot, "x", "n", "x", "y")
        await sent(pilot, cmd.StopBackground)
        assert pilot.app.fake.sent_of(cmd.StopBackground) == [cmd.StopBackground("tsc --watch &")]
        pilot.app.fake.push(*(ev.Removed("background", key) for key in pilot.app.view.background))
        await sees(pilot, "Nothing is running in the background")
        await press(pilot, "escape")
        assert "ctrl+t" not in shown(pilot.app)
