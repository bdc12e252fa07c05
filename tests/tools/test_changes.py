import asyncio
import errno
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legion_core.protocol.messages import ToolCall
from legion_core.system.masking import MASK
from legion_core.tools.change import MAX_DIFF, MAX_FILE, diff
from legion_core.tools.edit import Replacement, apply_edits
from legion_core.tools.toolbox import written_path
from tests.system.support import KEY, use


def edits(*texts):
    return [{"oldText": old, "newText": new} for old, new in zip(texts[::2], texts[1::2], strict=True)]


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\nc", edits("a\nb", "x\ny\nz"), b"\xef\xbb\xbfx\r\ny\r\nz\r\nc"),
        (b"a\nb\n", edits("a\r\nb", "x\r\ny"), b"x\ny\n"),
        (b"a\r\nb\nc\r\nd\n", edits("a\nb\nc\n", "a\nnew\nb\nc\n"), b"a\r\nnew\r\nb\nc\r\nd\n"),
        (b"a\r\nb", edits("\nb", ""), b"a"),
        (b"a\r\nb", edits("b", "b\nc"), b"a\r\nb\r\nc"),
        (b"caf\xe9 a\x0c\rz", edits(" a", " \\1"), b"caf\xe9 \\1\x0c\rz"),
        (b"a b", edits("b", "a", "a", "b"), b"b a"),
    ],
)
async def test_an_edit_keeps_every_other_byte_and_the_mode(ok, work, before, change, after):
    file = work / "f"
    file.write_bytes(before)
    file.chmod(0o750)
    await ok("edit", path="f", edits=change)
    assert file.read_bytes() == after
    assert file.stat().st_mode & 0o777 == 0o750


NOISE = st.text("ab\r\n", max_size=12)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(NOISE, st.lists(st.sampled_from(["a", "\n", "\r\n"])).map("".join), NOISE)
def test_any_mix_of_endings_is_matched_and_left_alone(before, middle, after):
    edit = Replacement(old_text=f"<{middle}>".replace("\r", ""), new_text="new")
    assert apply_edits(f"{before}<{middle}>{after}", [edit]) == f"{before}new{after}"


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (edits("one", "1", "absent", ""), "edits[1].oldText is not in the file"),
        (edits("two\nthree", ""), "Line 2 is like it"),
        (edits("t", ""), "matches 2 times, first at lines 2 and 3"),
        (edits("aa", ""), "matches 2 times"),
        (edits("one\ntw", "", "two", ""), "overlap"),
        (edits("", "x"), "empty"),
        ([], "INVALID_PARAMS"),
        ([{"oldText": "one"}], "newText"),
        ("rubbish", "INVALID_PARAMS"),
    ],
)
async def test_a_bad_edit_changes_nothing_and_says_why(refused, work, change, why):
    (work / "f").write_text("one\ntwo\n  three aaa")
    assert why in await refused("edit", path="f", edits=change)
    assert (work / "f").read_text() == "one\ntwo\n  three aaa"


@pytest.mark.parametrize(("there", "asked"), [("it’s", "it's"), ('"a" - b', "“a” – b"), ("cafe\u0301", "café")])
async def test_a_near_miss_of_characters_that_look_alike_is_pointed_to(refused, work, there, asked):
    (work / "f").write_text(f"one\n{there}\n")
    assert "Line 2 is like it: check the quotes" in await refused("edit", path="f", edits=edits(asked, "x"))


@pytest.mark.parametrize(
    "arguments",
    [
        {"oldText": "a", "newText": "b"},
        {"old_string": "a", "new_string": "b"},
        {"edits": {"oldText": "a", "newText": "b"}},
        {"edits": '[{"old_text": "a", "new_text": "b"}]'},
        {"edits": edits("a", "b"), "oldText": "a", "newText": "b"},
    ],
)
async def test_edits_as_models_send_them(ok, work, arguments):
    (work / "f").write_text("a")
    await ok("edit", path="f", **arguments)
    assert (work / "f").read_text() == "b"


async def test_write_makes_folders_and_keeps_an_old_files_style(ok, work):
    await ok("write", path="a/b/f", content="")
    assert (work / "a/b/f").read_bytes() == b""
    await ok("write", path="a/b/f", content="\ufeffa\r\n")
    await ok("write", path="a/b/f", content="x\ny\n")
    assert (work / "a/b/f").read_bytes() == b"\xef\xbb\xbfx\r\ny\r\n"


@pytest.mark.parametrize(
    "path", ["../out", "door/out", "link", ".git", ".git/hooks/x", "sub/.GIT/config", "../my wörk2/f"]
)
async def test_writes_stay_in_the_workspace_and_out_of_git(refused, work, tmp_path, path):
    (work / "door").symlink_to(tmp_path)
    (work / "link").symlink_to(tmp_path / "out")
    before = set(tmp_path.rglob("*"))
    assert (await refused("write", path=path, content="x")).startswith("OUTSIDE_WORKSPACE")
    assert (await refused("edit", path=path, edits=edits("a", "b"))).startswith("OUTSIDE_WORKSPACE")
    assert set(tmp_path.rglob("*")) == before


async def test_the_user_may_allow_a_write_elsewhere_but_not_in_git(executor, work):
    call = ToolCall("1", "write", {"file_path": "../out", "content": "x"})
    assert not (await executor.run(call, print, access="outside")).is_error
    assert written_path(call, str(work)) == work.parent / "out"
    assert (work.parent / "out").read_text() == "x"
    call = ToolCall("1", "write", {"path": "../.git/config", "content": "x"})
    assert (await executor.run(call, print, access="outside")).is_error


@pytest.mark.parametrize(("name", "path"), [("read", "f"), ("write", 3), ("edit", "\0"), ("edit", None)])
def test_other_calls_write_no_path(name, path):
    assert written_path(ToolCall("1", name, {"path": path}), "/") is None


async def test_what_cannot_be_written_says_why(refused, work):
    os.mkfifo(work / "pipe")
    (work / "huge").touch()
    os.truncate(work / "huge", MAX_FILE + 1)
    for path, why in [("pipe", "a pipe"), ("huge", "TOO_LARGE"), ("", "folder"), ("new/", "folder"), ("huge/f", "IO_")]:
        assert why in await refused("write", path=path, content="x")
    assert "INVALID_PARAMS" in await refused("write", path="f", content="\ud800")
    assert "NOT_FOUND" in await refused("edit", path="no/f", edits=edits("a", "b"))


async def test_a_full_disk_keeps_the_old_file(refused, work, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (work / "f").write_text("old")
    monkeypatch.setattr(os, "replace", full)
    assert "No space left" in await refused("write", path="f", content="new")
    assert [file.read_text() for file in work.iterdir()] == ["old"]


async def test_a_key_is_masked_in_the_diff_and_never_replaced_by_its_mask(executor, ok, refused, work):
    (work / "f").write_text(f"KEY={KEY}\nA=1\n")
    result = await use(executor, "edit", path="f", edits=edits("A=1", "A=2"))
    assert result.details["diff"] == f"--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n KEY={MASK}\n-A=1\n+A=2\n"
    assert "real key" in await refused("write", path="f", content=await ok("read", path="f") + "B=1\n")


def test_a_diff_has_true_line_numbers_and_a_bound():
    old = "".join(f"{number}\n" for number in range(1, 30_000))
    hunks = [line for line in diff("f", old, old.replace("\n500\n", "\nx\ny\n")).split("\n") if "@@" in line]
    assert hunks == ["@@ -497,7 +497,8 @@"]
    assert len(diff("f", "", old)) < MAX_DIFF + 100
    assert len(diff("f", old, old.replace("1", "2"))) < MAX_DIFF + 100


async def test_edits_of_a_large_file_at_once_all_land(ok, work):
    (work / "f").write_text("".join(f"<{number}>\n" for number in range(20)) + "." * 100_000)
    await asyncio.gather(*(ok("edit", path="f", edits=edits(f"<{number}>", "done")) for number in range(20)))
    assert (work / "f").read_text().count("done") == 20


async def test_bytes_that_read_cannot_show_are_not_written_over(ok, refused, work):
    (work / "old.txt").write_bytes(b"caf\xe9\nold\n")
    seen = await ok("read", path="old.txt")
    assert "not UTF-8" in await refused("write", path="old.txt", content=seen.replace("old", "new"))
    assert (work / "old.txt").read_bytes() == b"caf\xe9\nold\n"
    await ok("write", path="old.txt", content="café\n")


_TEXT = st.text("ab\n\n", max_size=60)


@settings(derandomize=True, deadline=None)
@given(_TEXT, _TEXT, _TEXT, _TEXT)
def test_a_diff_turns_the_old_lines_into_the_new(above, old, new, below):
    old, new = (above * 200 + middle + below + "\n" for middle in (old, new))
    before, after, at = old.split("\n"), [], 0
    for line in diff("f", old, new).splitlines()[2:]:
        if line.startswith("@@"):
            start = int(line.split()[1][1:].partition(",")[0]) - 1
            after, at = after + before[at:start], start
            continue
        assert line[0] == "+" or line[1:] == before[at]
        after, at = after + [line[1:]] * (line[0] != "-"), at + (line[0] != "+")
    assert "\n".join(after + before[at:]) == new


@pytest.mark.parametrize("new", ["b", "longer than it was"])
async def test_an_edit_keeps_hard_links(ok, work, new):
    (work / "f").write_text("<aaa>")
    os.link(work / "f", work / "twin")
    await ok("edit", path="f", edits=edits("aaa", new))
    assert (work / "twin").read_text() == f"<{new}>"


async def test_an_edit_keeps_extended_attributes(ok, work):
    (work / "f").write_text("a")
    try:
        os.setxattr(work / "f", "user.origin", b"here")
    except (AttributeError, OSError):
        pytest.skip("Python cannot set extended attributes here")
    await ok("edit", path="f", edits=edits("a", "b"))
    assert os.getxattr(work / "f", "user.origin") == b"here"


@pytest.mark.parametrize(
    ("encoding", "new", "why"), [("latin-1", "naïve", "two encodings"), ("utf-16", "yy", "UTF-16")]
)
async def test_an_edit_never_mixes_encodings(refused, work, encoding, new, why):
    (work / "f").write_text("café x", encoding)
    assert why in await refused("edit", path="f", edits=edits("x", new))
    assert (work / "f").read_text(encoding) == "café x"
