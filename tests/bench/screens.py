"""Key to paint, bytes a second and CPU of the full-screen views, on a real pseudo-terminal.

Run it from the repository's top: python -m tests.bench.screens [AGENTS ...]
"""

import fcntl
import gc
import os
import pty
import random
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import contextmanager
from functools import cache

import psutil

from legion_core.protocol.records import ROOT
from legion_tui import completion
from legion_tui.completion import MOST_FILES
from snapshots.recorder import START, Recording
from snapshots.recordings import AREAS, seeded

COLUMNS, ROWS = 150, 45
NOW = 600  # seconds of history before the app opens
GROWING = 250  # when in a seeded session agents arrive fastest
KEYS, WATCH = 200, 10
DOWN, PAGE_DOWN, F2, CTRL_R = b"\x1b[B", b"\x1b[6~", b"\x1bOQ", b"\x12"
PATCH_LINES = 20_000


def session(agents):
    """`agents` workers, all streaming, in squads of eight. Also gives their names in the cursor's order."""
    r, names = Recording("Benchmark"), []

    def squad(parent, count):
        shares = [1] * count if count <= 8 else [(count + n) // 7 for n in range(7)]
        for share in shares:
            names.append(f"n{len(names):04}x")
            role = "centurion" if share > 1 else r.random.choice(["worker", "worker", "scout", "reviewer"])
            key = r.launch(5 + len(names) / 100, parent, names[-1], role, "Port the queries")
            squad(key, share) if share > 1 else r.work(key, 20, NOW + 120, r.random.uniform(15, 80))

    r.work(ROOT, 0, 40)
    squad(ROOT, agents)
    code = (f"+    total = price(order, {n}) * 2  # line-{n}-\n" for n in range(PATCH_LINES))
    patch = f"diff --git a/a.py b/a.py\n@@ -0,0 +1,{PATCH_LINES} @@\n{''.join(code)}"
    if agents:
        r.open_mr(30, 1, f"root.{names[0]}", "Big", patch)
    return r.finish(NOW + 120), names


@cache
def paths(_):
    kinds = ("models", "views", "tests", "migrations", "templates")
    return [f"src/lib{n % 97}/{kinds[n % 5]}/{AREAS[n % 14]}_{kinds[n // 5 % 5]}_{n}.py" for n in range(MOST_FILES)]


def serve(agents, growing):
    """The app, fed in real time. With no agents nothing happens at all."""
    from legion_core.protocol.options import Options
    from legion_tui.app import LegionApp
    from legion_tui.player import Player

    recording, now = (seeded(agents), GROWING) if growing else (session(agents)[0], NOW)
    player = Player(recording.timeline, recording.reviews.get)
    player.position, player.playing = min(player.end, START + now), agents > 0
    completion._list_files = paths
    gc.freeze()
    LegionApp(Options(cwd=".", keep=False), player, now=lambda: player.position).run()


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process = descriptor, psutil.Process(process.pid)

    def read(self, seconds, until=None):
        got, end = b"", time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0 and not (until and until.encode() in got):
            if select.select([self.descriptor], [], [], left)[0]:
                got += os.read(self.descriptor, 1 << 16)
        if until and until.encode() not in got:
            raise TimeoutError(f"{until} never showed")
        return got

    def press(self, key, sign):
        """Milliseconds until what the key should show has been written."""
        began = time.perf_counter()
        os.write(self.descriptor, key)
        self.read(10, sign)
        return (time.perf_counter() - began) * 1000

    def keys(self, presses):
        took = []
        for key, sign in presses:
            self.read(random.uniform(0.03, 0.09))
            took.append(self.press(key, sign))
        p95 = statistics.quantiles(took, n=20)[-1]
        return f"key to paint: median {statistics.median(took):.1f} ms, p95 {p95:.1f} ms, worst {max(took):.1f} ms"

    def watch(self):
        self.read(2)
        cpu, written = sum(self.process.cpu_times()[:2]), len(self.read(WATCH))
        return f"{written / WATCH:,.0f} bytes/s, {(sum(self.process.cpu_times()[:2]) - cpu) / WATCH:.1%} of a core"


@contextmanager
def opened(agents, mode="--steady"):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
        command = [sys.executable, "-m", "tests.bench.screens", mode, str(agents)]
        process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
        try:
            terminal = Terminal(ours, process)
            terminal.read(30, "shop")
            terminal.read(1)
            yield terminal
        finally:
            process.kill()
            process.wait()
            os.close(ours)
            os.close(theirs)


def measure(agents):
    names = session(agents)[1]
    with opened(agents) as terminal:
        print(f"{agents} streaming: the full view opens in {terminal.press(F2, 'peak'):.0f} ms")
        print(f"  untouched: {terminal.watch()}")
        lap = [*names[1:], "root", names[0]]
        print(f"  {terminal.keys((DOWN, lap[n % len(lap)]) for n in range(KEYS))}")


def mention():
    """Typing after `@`, among as many paths as completion takes."""
    with opened(0) as terminal:
        typed = []
        for word in ("lib7/views/api", "cartmodl", "zzqx", "srcbillingtest") * 5:
            typed += [(letter.encode(), f"@{word[: n + 1]}") for n, letter in enumerate(word)]
            typed.append((b"\x15@", "@src"))
        terminal.press(b"@", "choose")
        print(f"Among {MOST_FILES:,} paths, {terminal.keys(typed)}")


def main():
    random.seed(1)
    for agents in [int(count) for count in sys.argv[1:]] or [30, 300, 1000]:
        measure(agents)
    with opened(300, "--growing") as terminal:
        terminal.press(F2, "peak")
        print(f"While a tree grows to 300: {terminal.watch()}")
    with opened(0) as terminal:
        terminal.press(F2, "peak")
        print(f"Nothing live, in the full view: {terminal.watch()}")
    mention()
    with opened(30) as terminal:
        print(f"A diff of {PATCH_LINES:,} lines opens in {terminal.press(CTRL_R, 'line-0-'):.0f} ms")
        page = ROWS - 9
        print(f"  paging, {terminal.keys((PAGE_DOWN, f'line-{(n + 2) * page - 2}-') for n in range(KEYS))}")


if __name__ == "__main__":
    if sys.argv[1:2] in (["--steady"], ["--growing"]):
        serve(int(sys.argv[2]), sys.argv[1] == "--growing")
    else:
        main()
