"""For any mix of a real sandbox's changes, in a command or behind one, with the user's saves: undo tells them apart."""

import asyncio
import os
import random
import time

import psutil
import pytest

from legion_core.protocol.commands import Prompt, Undo
from legion_core.protocol.errors import EditsOverlap
from legion_core.workspace.snapshots import scanner
from legion_core.workspace.snapshots.places import WITNESSES, store_of
from legion_core.workspace.snapshots.records import Change
from legion_core.workspace.snapshots.testimony import Testimony as Heard  # or pytest would collect it
from legion_core.workspace.witness import TOOLS_NAME, Held, framed, written_at
from tests.support.model import launch, say, verdict
from tests.support.sandboxes import need_bubblewrap
from tests.undo.checkout import files_in
from tests.undo.test_in_a_session import prompt, sh

SEEDS = 100 if os.environ.get("LEGION_LONG_TESTS") else 3
# It runs each line that it is sent, as a command until it reads `leave`, and from then on in the background.
SERVER = """
exec 3< orders 4> answers
serve() { while read -r line <&3 && [ "$line" != leave ]; do eval "$line"; echo >&4; done; }
serve; serve > /dev/null 2>&1 &
"""
MOVES = (
    "echo agent > {a}", "echo agent >> {a}", "sed -i 1iagent {a}", "rm -rf {a}", "mv -T {a} {b}", "cp -aT {a} {b}",
    "mkdir {a}", "ln -s nowhere {a}", "chmod 700 {a}", "truncate -s 1 {a}", "(cd {a} && touch in)", "exec 5>> {a}",
)  # fmt: skip
NAMES = ("a", "b", "c", "d", "d/a", "d/e", "d/e/a")


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_undo_takes_all_that_the_sandbox_did_and_no_save_unasked(project, model, monkeypatch, seed):
    await need_bubblewrap()
    monkeypatch.setattr("legion_core.undo.feature.WARM_UP_SECONDS", 600)  # it could come between two writes
    chance = random.Random(seed)
    project.commit(dict.fromkeys(["a", "b", "d/a", "d/e/a", "mine/old"], "old\n"))
    for name in ("orders", "answers"):
        os.mkfifo(project.repo / name)
    orders, answers = (os.open(project.repo / name, os.O_RDWR) for name in ("orders", "answers"))
    expected = files_in(project.repo)
    shared = set()

    async def play():
        for _ in range(12):
            move = chance.choice(MOVES).format(a=chance.choice(NAMES), b=chance.choice(NAMES))
            os.write(orders, f"{move}\n".encode())
            await asyncio.to_thread(os.read, answers, 1)
            path = project.write(f"mine/{chance.choice(['old', 'new'])}", f"user {chance.random()}\n")
            name = bytes(path.relative_to(project.repo))
            expected[name] = files_in(project.repo)[name]

    async def share(name):
        project.write(name, "user\n")
        os.write(orders, f"echo agent >> {name}\n".encode())
        await asyncio.to_thread(os.read, answers, 1)
        shared.add(name)
        expected[name.encode()] = files_in(project.repo)[name.encode()]

    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [sh(SERVER), say("done")])))
        await play()
        await share("during")
        os.write(orders, b"leave\n")
        await engine.until_quiet()
        await play()
        await share("behind")
        with pytest.raises(EditsOverlap) as refused:
            await engine.handle(Undo())
        assert set(refused.value.files) == shared
        await engine.handle(Undo(skip_overlaps=True))
    os.close(orders)
    os.close(answers)
    assert files_in(project.repo) == expected


async def test_closing_a_file_that_has_been_replaced_is_no_save_of_the_user_s(project, model):
    await need_bubblewrap()
    script = "exec 5>> log; rm log; sleep 0.1; exec 6> log 5>&-; touch b"
    async with project.engine() as engine:
        await prompt(engine, model.part("root", [sh(script), say("done")]))
        await engine.handle(Undo())
    assert project.git("status", "--porcelain") == ""


def test_a_save_that_comes_just_after_a_scan_is_still_shared_at_the_next(tmp_path):
    began = time.time_ns()
    (tmp_path / "saved").write_text("user\n")
    (tmp_path / "session.0.log").write_bytes(framed(Held(b"saved", written_at(bytes(tmp_path / "saved")), None)))
    testimony = Heard()
    testimony.read(tmp_path, stale={})
    testimony.move_on(tmp_path, began, read={})
    assert testimony.author(tmp_path, Change("file", b"saved", None, None), None) == ("session", True)


async def test_an_edit_through_a_hard_link_is_its_author_s(project, model, monkeypatch):
    await need_bubblewrap()
    monkeypatch.setattr(scanner, "WORTH_WATCHING", 0)
    project.commit(dict.fromkeys(["a", "b", "c", "mine"], "old\n"))
    link = project.write("node_modules/x", "").with_name("mine")
    links = "ln a node_modules/a; echo new > node_modules/a; for f in b c; do ln $f l; echo new > l; rm l; done"

    def script(turn):
        if turn.step == 3:
            os.link(project.repo / "mine", link)
            link.write_text("the user's\n")
        return [sh(links), say("1"), sh("true"), sh("true"), sh("echo agent >> mine"), say("2")][turn.step]

    async with project.engine() as engine:
        await prompt(engine, model.part("root", script))
        report = (await prompt(engine, "/undo")).splitlines()[1:]
        assert report == ["  Changed: a, b, c", "Not undone, as tools make them again: node_modules."]
        assert project.git("diff") == ""
        await prompt(engine, "Again")
        with pytest.raises(EditsOverlap, match="you may have changed mine"):
            await engine.handle(Undo())


async def test_one_witness_sees_for_all_of_a_sandbox_s_processes_and_none_gets_its_files(project, model):
    await need_bubblewrap()
    project.role("forked", "spawnMode: rpc")
    look = "ls -l /proc/self/fd | grep -c -e seccomp -e witnesses -e socket"
    children = [
        launch("forked", model.part(name, [sh(f"{look} > {name}"), verdict()]), name=name) for name in ("one", "two")
    ]
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [sh("echo 0 > first"), *children, say("done")])))
        await engine.until_quiet()
        assert [project.read(name) for name in ("first", "one", "two")] == ["0\n"] * 3
        assert len(list((store_of(project.repo) / WITNESSES).iterdir())) == 1
        project.write("mine", "user\n")
        await engine.handle(Undo())
    assert project.git("status", "--porcelain") == "?? mine"


async def test_a_sandbox_whose_witness_is_killed_gets_another(project, model):
    await need_bubblewrap()
    script = [sh("echo 1 > before"), say("1"), sh("echo 2 > after"), say("2")]
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", script)))
        await engine.until_quiet()
        (tools,) = [each for each in psutil.Process().children(recursive=True) if each.name() == TOOLS_NAME.decode()]
        tools.parent().kill()
        await asyncio.to_thread(tools.wait)
        await engine.handle(Prompt("Again"))
        await engine.until_quiet()
        assert project.read("after") == "2\n"
        await engine.handle(Undo())
    assert project.git("status", "--porcelain") == "?? before"
