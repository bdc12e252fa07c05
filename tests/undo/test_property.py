"""For any sequence of agents' changes, the user's edits, undos, redos and kills: files come back, and edits stay."""

import os
import random
import shutil
import time
from contextlib import suppress

import pytest

from legion_core.protocol.errors import Refusal
from legion_core.workspace.snapshots import leases, scanner
from legion_core.workspace.snapshots.records import Call
from legion_core.workspace.snapshots.writing import Writer
from tests.undo.checkout import Checkout

NAMES = [b"a", b"b", b"-rf", b"caf\xe9", b"new\nline", b"sp ace *", "é".encode(), b".gitignore", b".GIT"]
CONTENTS = [b"", b"one\r\ntwo\r\n", b"\0\xff\xfe", b"\xef\xbb\xbfno end", b"".join(b"%d\n" % n for n in range(30))]
SEEDS = 400 if os.environ.get("LEGION_LONG_TESTS") else 16


class Killed(BaseException):
    pass


class Game:
    """Plays random moves. Each of the user's edits adds a line of its own, which no undo or redo may take away."""

    def __init__(self, checkout, seed, monkeypatch):
        self.checkout = checkout
        self.random = random.Random(seed)
        self.monkeypatch = monkeypatch
        self.top = bytes(checkout.top)
        self.edits = 0
        self.turns = []  # the files before and after each, and how many edits the user had made by then
        self.undone = []

    def any_path(self):
        paths = sorted(self.checkout.files())
        return self.top + b"/" + self.random.choice(paths) if paths else self.new_path()

    def new_path(self):
        folders = [path for path, (_, content) in sorted(self.checkout.files().items()) if content is None]
        return os.path.join(self.top, self.random.choice([b"", *folders]), self.random.choice(NAMES))

    def remove(self, path):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.unlink(path)

    def mutate(self):
        kind = self.random.choice(["write", "write", "prepend", "folder", "link", "remove", "rename", "chmod"])
        old = self.any_path()
        new = self.new_path()
        if kind in ("write", "folder", "link"):
            self.remove(new)
        with suppress(OSError):
            match kind:
                case "write":
                    _put(new, self.random.choice(CONTENTS))
                case "prepend" if not os.path.islink(old):
                    _put(old, b"agent\n" + _get(old))
                case "folder":
                    os.mkdir(new, self.random.choice([0o755, 0o700]))
                case "link":
                    os.symlink(self.random.choice([b"a", b"/nowhere", b"."]), new)
                case "remove":
                    self.remove(old)
                case "rename":
                    os.rename(old, new)
                case "chmod" if not os.path.islink(old):
                    os.chmod(old, self.random.choice([0o700, 0o755, 0o770]))

    def agent(self, killed=False):
        before = self.checkout.files()
        turn = self.checkout.new_turn()
        number = self.checkout.history.begin(Call(turn, turn, grace=60))
        for _ in range(self.random.randint(1, 5)):
            self.mutate()
        if killed:
            self.checkout.store.lease.renew()
            self.checkout.restart()
            time.sleep(0.012)  # past the kernel's tick, by which a file's times go
        else:
            self.checkout.history.end(number)
        if self.checkout.files() != before:
            self.turns.append((before, self.checkout.files(), self.edits))

    def user(self):
        path = self.random.choice([self.any_path, self.new_path])()
        if not os.path.islink(path) and not os.path.isdir(path):
            self.checkout.history.snapshot()  # after a kill, an edit to the same file would hide the agent's
            self.edits += 1
            _put(path, (_get(path) if os.path.exists(path) else b"") + b"\nuser %d.\n" % self.edits)

    def lines_of_user(self, since):
        text = b"".join(content or b"" for _, content in self.checkout.files().values())
        return {number for number in range(since + 1, self.edits + 1) if b"user %d." % number in text}

    def restore(self, work, source, target, killed):
        """`work` goes back over the last of `source`, and puts its opposite on `target`."""
        if not source:
            with pytest.raises(Refusal, match="NOTHING_TO"):
                work()
            return
        wanted, left, edits = source[-1]
        present = self.checkout.files()
        lines = self.lines_of_user(edits)
        try:
            self.with_kill(work) if killed else work()
        except Refusal as refusal:
            assert "overlap" in refusal.message
            assert present != left
            assert self.checkout.files() == present
            return
        source.pop()
        if target is self.undone or self.checkout.files() != present:  # an empty redo leaves nothing to undo
            target.append((present, self.checkout.files(), self.edits))
        assert self.lines_of_user(edits) == lines
        if present == left:
            assert self.checkout.files() == wanted

    def with_kill(self, work):
        steps = iter(range(self.random.randint(0, 6)))

        def dying(method):
            def step(*arguments):
                if next(steps, None) is None:
                    raise Killed
                method(*arguments)

            return step

        try:
            with self.monkeypatch.context() as patch:
                patch.setattr(Writer, "_make", dying(Writer._make))
                patch.setattr(Writer, "_clear", dying(Writer._clear))
                work()
        except Killed:
            self.checkout.restart()
            work()

    def play(self):
        move = self.random.choice(["agent", "agent", "user", "undo", "undo", "redo", "prune"])
        killed = self.random.random() < 0.25
        match move:
            case "agent":
                self.agent(killed)
            case "user":
                self.user()
            case "undo":
                self.restore(lambda: self.checkout.history.undo(), self.turns, self.undone, killed)
            case "redo":
                self.restore(lambda: self.checkout.history.redo(), self.undone, self.turns, killed)
            case "prune":
                self.checkout.store.prune()


def _get(path):
    with open(path, "rb") as file:
        return file.read()


def _put(path, data):
    with open(path, "wb") as file:
        file.write(data)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_undo_gives_back_the_files_and_loses_no_edit(tmp_path, monkeypatch, seed):
    monkeypatch.setenv("LEGION_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(scanner, "WORTH_WATCHING", 0 if seed % 2 else 1000)
    monkeypatch.setattr(leases, "AFTERLIFE", 0.001)
    game = Game(Checkout(tmp_path / "folder"), seed, monkeypatch)
    for _ in range(8):
        game.mutate()
    for _ in range(30):
        game.play()
    game.checkout.store.close()
