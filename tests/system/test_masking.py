import html
import json
import os
import re
import shutil
import subprocess
from urllib.parse import quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legion_core.system import capture
from legion_core.system.capture import HEAD, TAIL, Capture
from legion_core.system.masking import MASK, StreamMask, mask
from tests.system.support import KEY

KEYS = [KEY, KEY + "-longer", "sk-other-key"]


def test_a_key_that_contains_another_is_masked_whole():
    assert mask(f"a {KEY}-longer b {KEY}", KEYS) == f"a {MASK} b {MASK}"


def test_stand_ins_for_keys_are_left_alone():
    assert mask("none of ollama", ["", "none", "ollama"]) == "none of ollama"


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from([*KEYS, KEY[:9], "s", "-long", "é\n"])).map("".join), st.integers(1, 40))
def test_a_stream_is_masked_like_the_whole_however_it_is_cut(text, size):
    stream, data = StreamMask(KEYS), text.encode()
    masked = b"".join(stream.feed(data[at : at + size]) for at in range(0, len(data), size)) + stream.flush()
    assert masked.decode() == mask(text, KEYS)


def test_a_stream_holds_back_only_what_could_become_a_key():
    assert StreamMask(KEYS).feed(b"progress 50% sk-te") == b"progress 50% "


SECRET = "Zq8/Lw+3&t=Vb7'k$Rm2xP0aYc5dHn9fJs4gTu6e"
PRINTERS = [
    *("cat", "cut -c1-30", "head -c 40", "tail -c 30", "fold -w 7", "base64 -w 20", "base64 | tr +/ -_"),
    *("od", "od -c", "od -x", "od -An -tx1", "od -Ax -tx1z", "xxd", "xxd -p", "xxd -u -g1", "hexdump", "hexdump -C"),
    *('printf %q "$(cat)"', "rev", "tr a-z A-Z", "grep --color=always -e Z -e 7 -e 5"),
]
ENCODERS = {"url": quote_plus, "html": html.escape, "json": lambda text: json.dumps(json.dumps(text))}


@pytest.mark.parametrize("printer", [*PRINTERS, *ENCODERS])
@pytest.mark.parametrize("length", [14, 40])
def test_a_secret_is_masked_however_a_command_prints_it(printer, length):
    if printer not in ENCODERS and not shutil.which(printer.split()[0]):
        pytest.skip("it is not installed")

    def shown(secret):
        text = f"API_KEY={secret}\nPORT=80\n"
        if printer in ENCODERS:
            data = ENCODERS[printer](text).encode()
        else:
            data = subprocess.check_output(["bash", "-c", printer], input=text.encode())
        stream = StreamMask([secret])
        return (
            data,
            mask(data.decode(), [secret]),
            b"".join(stream.feed(bytes([byte])) for byte in data) + stream.flush(),
        )

    data, whole, streamed = shown(SECRET[:length])
    assert MASK in whole
    assert abs(len(streamed.replace(b" ", b"")) - len(whole.replace(" ", ""))) <= 2
    inner = SECRET[2 : length - 2]
    other = shown(SECRET[:2] + inner.swapcase() + SECRET[length - 2 : length])[1]
    assert whole == other, "what is left must not depend on the secret"
    assert mask(data.decode(), [KEY]) == data.decode()


def test_words_that_a_secret_shares_with_a_project_are_left_alone():
    secrets = ["big-corner-shop-api-secret"]
    assert mask("cd big-corner-shop-api; big-corner-shop-api-secret", secrets) == f"cd big-corner-shop-api; {MASK}"


def captured(folder, *chunks):
    output = Capture([KEY], str(folder))
    for chunk in chunks:
        output.feed(chunk)
    return output.finish()


def test_keys_at_both_cuts_are_masked_in_the_text_and_the_spill_file(tmp_path):
    whole = "." * (HEAD - 15) + KEY + "." * 100_000 + KEY + "." * (TAIL - 15)
    text = captured(tmp_path, *(whole[at : at + 7001].encode() for at in range(0, len(whole), 7001)))
    (spill,) = tmp_path.iterdir()
    assert KEY[:10] not in text
    assert KEY[-10:] not in text
    assert f"All of it is in {spill}" in text
    assert spill.read_text() == mask(whole, [KEY])
    assert spill.stat().st_mode & 0o777 == 0o600


def test_the_spill_file_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "SPILL_LIMIT", 100_000)
    text = captured(tmp_path, *[b"x" * 30_000] * 9, KEY.encode())
    assert "The first 100,000 bytes are in" in text
    assert text.endswith(f"x{MASK}")
    assert [file.stat().st_size for file in tmp_path.iterdir()] == [100_000]


def test_output_that_is_not_text_stays_under_the_cap(tmp_path):
    assert len(captured(tmp_path, b"\xff" * 40_000).encode()) < 50_000


def test_output_survives_a_spill_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    text = captured(tmp_path / "file/spill", b"start", b"." * 99_000, b"end")
    assert text.startswith("start")
    assert text.endswith("end")
    assert "cut here]" in text


@pytest.mark.parametrize("step", [1, 2, 7, 1000])
def test_escapes_are_dropped_however_they_are_split_and_hide_no_key(tmp_path, step):
    capture = Capture(["sk-0123456789"], str(tmp_path))
    output = b"\x1b7\x1b[2 q\x1b[1;32mok\x1b8\x1b(B\x1b[m "
    output += b"\x1b]8;;http://x\x1b\\link\x1b]8;;\a sk-01\x1b[31m23456789 \x1b]no end"
    for at in range(0, len(output), step):
        capture.feed(output[at : at + step])
    assert capture.finish() == f"ok link {MASK} \x1b]no end"


def test_a_session_s_saved_output_has_a_cap_and_the_oldest_goes_first(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "SPILL_LIMIT", 100_000)
    monkeypatch.setattr(capture, "SESSION_LIMIT", 350_000)
    for number in range(6):
        text = captured(tmp_path, b"%d" % number * 100_000)
        os.utime(re.search(r"is in (.*)\]", text)[1], (number, number))
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 350_000
    assert {file.read_text()[0] for file in tmp_path.iterdir()} == {"3", "4", "5"}
