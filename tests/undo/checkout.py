"""A folder with a snapshot store, and no engine."""

import math
import os
import stat
import subprocess
from contextlib import contextmanager
from itertools import count

from legion_core.git.program import LEGION
from legion_core.workspace.snapshots.records import Call, Turn
from legion_core.workspace.snapshots.store import Store

SESSION = {"session": math.inf}


class Checkout:
    def __init__(self, top):
        top.mkdir()
        self.top = top
        self.env = {"PATH": os.environ["PATH"], "HOME": str(top.parent), "GIT_CONFIG_NOSYSTEM": "1"} | LEGION
        self._store = None
        self._numbers = count()

    @property
    def store(self):
        self._store = self._store or Store(self.top, self.env)
        return self._store

    @property
    def history(self):
        return self.store.history(self.top)

    def restart(self):
        """Nothing is written as a store closes, so this is what a kill leaves."""
        self.store.close()
        self._store = None

    def sh(self, command):
        done = subprocess.run(["bash", "-ec", command], cwd=self.top, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def new_turn(self):
        return Turn("session", 0, next(self._numbers), "Do it")

    @contextmanager
    def call(self, turn=None, path=None):
        turn = turn or self.new_turn()
        number = self.history.begin(Call(turn, turn, path, grace=math.inf))
        yield
        self.history.end(number)

    def agent(self, command, turn=None):
        with self.call(turn):
            self.sh(command)

    def read(self, path):
        return (self.top / path).read_text()

    def files(self):
        return files_in(self.top)

    def git_state(self):
        return self.sh(
            "git status --porcelain -b; git for-each-ref; git rev-parse HEAD; git stash list; git ls-files -s"
        )


def files_in(top):
    """Each path's mode and bytes, outside the checkout's own `.git`."""
    found = {}
    for folder, inner, names in os.walk(bytes(top)):
        if folder == bytes(top) and b".git" in inner:
            inner.remove(b".git")
        for name in inner + names:
            path = os.path.join(folder, name)
            found[os.path.relpath(path, bytes(top))] = _state_of(path)
    return found


def _state_of(path):
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return mode, os.readlink(path)
    if not stat.S_ISREG(mode):
        return mode, None
    with open(path, "rb") as file:
        return mode, file.read()
