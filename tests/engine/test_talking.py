"""What goes with a message, what an interrupted command leaves, and what runs in the background."""

import asyncio
import base64
import io
import os
import re
import time
from pathlib import Path

import pytest
from PIL import Image as Pictures

from legion_core.engine.attachments import attach
from legion_core.protocol.commands import Interrupt, Prompt, ReadBackground, StopBackground
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import text_of
from legion_core.protocol.records import ROOT, BackgroundCommand
from legion_core.system import capture, census
from tests.engine.test_conversation import type_in
from tests.support.events import Ear
from tests.support.model import call, launch, say, verdict
from tests.support.project import KEY, eventually

PEM = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "QUJD" * 16


@pytest.fixture
def folder(tmp_path, monkeypatch):
    files = {
        "src/a.py": b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\n",
        "my notes.txt": "wide".encode("utf-16"),
        "big.log": b"line\n" * 60_000,
        "a.bin": b"\0\1",
        "fake.png": b"no picture",
        ".env": b"A=1",
        "deploy": PEM.encode(),
        "home/.aws/config": b"x",
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    (tmp_path / "innocent").symlink_to(".env")
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("see (@src/a.py), and @src/a.py.", ['<file path="src/a.py">\none\ntwo\nthree\n</file>']),
        ("@src/a.py:2-9?", ['<file path="src/a.py" lines="2-3">\ntwo\nthree\n</file>']),
        ("@big.log:59999", ['<file path="big.log" lines="59999-59999">\nline\n</file>']),
        ('@"my notes.txt":1', ['<file path="my notes.txt" lines="1-1">\nwide\n</file>']),
        ("@src/", ['<folder path="src/">\na.py\n</folder>']),
        ("@alice me@src/a.py @pytest.fixture @types/node @@ -1 @@ @/ `@.env`\n```\n@gone.py\n```", []),
    ],
)
def test_what_a_mention_sends(folder, typed, sent):
    assert [block.text for block in attach(typed, str(folder), [])] == sent


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("gone.py", "no such file"),
        ("src/gone", "no such file"),
        ("big.log", "over 256 kB"),
        ("src/a.py:9", "ends at line 3"),
        ("src/a.py:3-2", "lower number"),
        ("a.bin", "binary"),
        ("fake.png", "damaged"),
        ("pipe", "a pipe"),
        (".env", "secrets"),
        ("innocent", "secrets"),
        ("~/.aws/config", "secrets"),
        ("deploy:2", "private key"),
    ],
)
def test_what_cannot_be_sent_is_named(folder, name, why):
    with pytest.raises(Refusal, match=f"not sent.\n@{re.escape(name)}: .*{why}"):
        attach(f"@src/a.py and @{name}", str(folder), [])


def test_a_photograph_is_turned_upright_scaled_and_rid_of_its_metadata(folder):
    exif = Pictures.Exif()
    exif[0x0112] = 6  # its orientation: on its side
    Pictures.new("RGB", (3000, 300)).save(folder / "a.JPG", exif=exif)
    label, image = attach("@a.JPG", str(folder), [])
    sent = Pictures.open(io.BytesIO(base64.b64decode(image.data)))
    assert (label.attachment, image.mime_type) == ("a.JPG · 200×2000", "image/jpeg")
    assert (sent.size, dict(sent.getexif())) == ((200, 2000), {})


async def test_a_file_costs_no_call_and_the_situation_is_told_only_when_it_is_news(project, model):
    model.part("", [say("ok")])
    async with project.engine() as engine:
        await type_in(engine, "hello", "again")
        project.write("new.txt", f"WORTH-READING {KEY}")
        await engine.handle(Prompt("and", piped="@notes.txt @gone.txt"))
        await engine.until_quiet()
        await type_in(engine, "read @new.txt")
        assert text_of(engine.supervisor.runs[ROOT].context.messages[-2]) == "read @new.txt"
        report = await type_in(engine, "/context")
        assert await type_in(engine, "/name  Price   list", "/name") == "This session is called “Price list”."
        assert engine.supervisor.session.is_named
        await type_in(engine, "/init tests only")
        assert text_of(engine.supervisor.runs[ROOT].context.messages[-2]) == "Draft AGENTS.md.\n\ntests only"
    first, second, third, fourth, init = model.turns
    assert re.fullmatch(rf"\w+ {time.strftime('%Y')}-.*; branch main; uncommitted: nothing", *second.situations)
    assert fourth.situations[1:] == [second.situations[0].replace("nothing", "new.txt (untracked)")]
    assert fourth.messages[: len(first.messages)] == first.messages
    assert "<file" not in third.last
    assert "WORTH-READING [masked key]" in fourth.last
    assert all(part in report for part in ("System prompt", "Attachments", "Your messages", "Cached: 0%"))
    assert re.fullmatch(r"(?s)Draft AGENTS.md.\s+tests only\s*Write an AGENTS.md.*", init.last)


async def test_a_deny_rule_holds_for_a_mention_and_a_paste_names_no_file(project, model):
    model.part("", [say("ok")])
    project.configure(top={"permissions": {"deny": ["Read(./notes.txt)"]}})
    async with project.engine() as engine:
        with pytest.raises(Refusal, match=r"@notes.txt: The deny rule Read"):
            await engine.handle(Prompt("see @notes.txt"))
        await engine.handle(Prompt("see @notes.txt", typed="see"))
        await engine.until_quiet()
    assert [turn.last for turn in model.turns] == ["see @notes.txt\n"]


async def test_a_file_goes_to_a_teammate_too(project, model):
    model.part("pat", [verdict(True, "FIRST"), verdict(True, "SECOND")])
    async with project.engine() as engine:
        await type_in(
            engine, model.part("root", [launch("helper", "<<pat>>", name="pat"), say("ok")]), "@pat @notes.txt"
        )
    assert '<file path="notes.txt">\none\n' in model.of("pat")[-1].last


async def test_esc_keeps_all_that_a_command_had_printed(project, model):
    command = "echo FIRST-$((6*7)); seq 3000; touch begun; sleep 600"
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [call("bash", command=command), say("ok")])))
        await asyncio.to_thread(eventually, (project.repo / "begun").exists)
        await engine.handle(Interrupt())
        await type_in(engine, "why?")
        own = asyncio.create_task(engine.handle(Prompt("!echo MINE-$((6*7)); touch mine; sleep 600")))
        await asyncio.to_thread(eventually, (project.repo / "mine").exists)
        await engine.handle(Interrupt())
        assert await own == "MINE-42\nInterrupted."
        await type_in(engine, "and mine?")
    assert re.search(r"(?s)Interrupted.*FIRST-42\n1\n.*\n3000\n", model.turns[1].last)
    assert "MINE-42" in model.turns[-1].last


async def test_a_background_command_is_shown_read_and_stopped(project, model):
    command = f"mkfifo go; setsid sh -c 'read x < go; echo LATER {KEY}; exec sleep 600' & echo begun"

    def read_log(turn):
        return call("read", path=re.search(r"output in (\S+)\]", turn.everything)[1])

    async with project.engine() as engine:
        ear = Ear(engine)
        await type_in(engine, model.part("root", [call("bash", command=command), say("ok"), read_log, say("ok")]))
        record = await ear.next(BackgroundCommand)
        assert KEY not in record.command
        (project.repo / "go").write_text("\n")
        await asyncio.to_thread(eventually, lambda: "LATER" in Path(record.log).read_text())
        assert await engine.handle(ReadBackground(record.key)) == "begun\nLATER [masked key]\n"
        await type_in(engine, "what now?")
        assert "LATER [masked key]" in model.turns[-1].last
        processes = await engine.supervisor.owner.find(record.key)
        await engine.handle(StopBackground(record.key))
        assert list(map(census.is_running, processes)) == [False]
        assert await type_in(engine, "/ps") == "Nothing is running in the background."
        await type_in(engine, "and now?")
    assert "was stopped by the user" in model.turns[-1].last


async def test_an_agent_stops_its_background_command_as_it_was_told_to(project, model):
    def stop(turn):
        return call("bash", command=re.search(r"`(kill .*?)`", turn.last)[1])

    async with project.engine() as engine:
        ear = Ear(engine)
        await type_in(engine, model.part("root", [call("bash", command="sleep 600 & sleep 601 &"), stop, say("ok")]))
        assert model.turns[-1].last.startswith("(no output)")
        processes = await engine.supervisor.owner.find((await ear.next(BackgroundCommand)).key)
        await asyncio.to_thread(eventually, lambda: not any(map(census.is_running, processes)))


def test_a_full_log_keeps_the_latest(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "SPILL_LIMIT", 10)
    log = capture.Log([], str(tmp_path))
    path = Path(log.begin("12345"))
    log.feed(b"678")
    assert path.read_text() == "12345678"
    log.feed(b"\x1b[1mlast")
    assert path.read_text() == "last"
