import base64
import io
import os
import re

import pytest
from PIL import Image as Pictures

from legion_core.system.masking import MASK
from legion_core.tools.tool import MAX_BYTES
from tests.system.support import KEY, use


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"a\nb\n", "a\nb\n"),
        (b"\xef\xbb\xbfa\r\nb", "a\nb"),
        (b"caf\xe9", "caf\ufffd"),
        (b"", "[The file is empty]"),
        (b"\0\1\2", "f is a binary file of 3 bytes, not an image or UTF-8 text."),
    ],
)
async def test_files_as_people_save_them(ok, work, data, text):
    (work / "f").write_bytes(data)
    assert await ok("read", path="f") == text


@pytest.mark.parametrize("width", [5, 300])
async def test_following_the_notes_reads_every_line_once(ok, work, width):
    lines = [f"{number:é>{width}}" for number in range(4500)]
    (work / "f").write_text("\n".join(lines))
    seen, offset = [], 1
    while offset:
        page = await ok("read", path="f", offset=offset)
        text, _, note = page.partition("\n\n")
        assert len(page.encode()) <= 50_000
        assert text.count("\n") < 2000
        seen += text.split("\n")
        offset = note and re.search(r"offset=(\d+)", note)[1]
    assert seen == lines


async def test_offset_and_limit(ok, refused, work):
    (work / "f").write_text("a\nb\nc\nd")
    assert (
        await ok("read", file_path="@f", offset="2", limit=2.0) == "b\nc\n\n[Lines 2-3 of 4. Use offset=4 to continue]"
    )
    assert await ok("read", path="f", offset=0, limit=None) == "a\nb\nc\nd"
    assert "has 4 lines" in await refused("read", path="f", offset=9)
    assert "from 1" in await refused("read", path="f", offset=-2)


async def test_a_long_line_is_cut_after_it_is_masked(ok, work):
    (work / "f").write_text("." * (MAX_BYTES - 15) + KEY + "." * 500_000 + "\nnext")
    text = await ok("read", path="f")
    assert MASK in text
    assert KEY[:10] not in text
    assert "offset=2" in text
    assert await ok("read", path="f", offset=2) == "next"


async def test_an_image_is_scaled_to_fit_whatever_its_name(executor, refused, work):
    Pictures.new("RGB", (8000, 40)).save(work / "f", "png")
    image = (await use(executor, "read", path="f")).content[1]
    assert (image.mime_type, Pictures.open(io.BytesIO(base64.b64decode(image.data))).size) == ("image/png", (2000, 10))
    os.truncate(work / "f", 10)
    assert "damaged" in await refused("read", path="f")


@pytest.mark.parametrize(
    ("path", "why"),
    [("pipe", "a pipe"), ("/dev/zero", "a device"), (".", "a folder"), ("no", "NOT_FOUND"), ("\0", "NUL")],
)
async def test_what_is_not_a_file_is_refused_at_once(refused, work, path, why):
    os.mkfifo(work / "pipe")
    assert why in await refused("read", path=path)
