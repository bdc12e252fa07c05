"""How long each screen takes to open and holds the app's loop; then key to paint, bytes a second and CPU.

Run it from the repository's top: python -m tests.bench.screens [SCREEN ...]
"""

import compileall
import random
import statistics
import sys
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from legion_core.protocol import events as ev
from legion_core.protocol.peers import PeerMessage
from legion_core.protocol.records import ROOT
from legion_tui.render.text import duration
from snapshots import texts
from snapshots.recorder import START, Recording
from snapshots.recordings import empty, seeded
from snapshots.teams import crowded
from tests.bench.stage import ROWS, opened

AHEAD = 180  # seconds of a recording that are still to come when the app opens
GROWING = 250  # when in a seeded session agents arrive fastest
KEYS, WATCH = 100, 5
ESC, TAB, ENTER, F1, F2, CTRL_O, CTRL_P, CTRL_R = "\x1b", "\t", "\r", "\x1bOP", "\x1bOQ", "\x0f", "\x10", "\x12"
UP, DOWN, RIGHT, HOME, END, PAGE_UP, PAGE_DOWN = (f"\x1b[{code}" for code in ("A", "B", "C", "H", "F", "5~", "6~"))
CTRL_HOME, CTRL_END, CTRL_U = "\x1b[1;5H", "\x1b[1;5F", "\x15"
AT_HOME = b"f2\x1b"  # among its keys


class Size(NamedTuple):
    agents: int  # all of them streaming
    seconds: int
    messages: int  # the root's, and as many of its first child's
    mail: int
    tasks: int  # and as many peers' messages
    patch: int  # lines
    files: int
    models: int


SMALL = Size(30, 600, 40, 20, 12, 200, 500, 12)
LARGE = Size(1000, 12_000, 5000, 100_000, 1000, 20_000, 100_000, 3000)  # a million events

# What opens it, what then shows, and the keys to try.
TOUR = {
    "home": ("hello", "hello", [CTRL_U, PAGE_UP, PAGE_UP, CTRL_HOME, CTRL_O, CTRL_END, CTRL_O]),
    "completion": ("@", "choose", [*"cartmodl", CTRL_U, *"/le", CTRL_U]),
    "full view": (F2, "peak", [DOWN, ENTER, END, ENTER, "z", TAB, TAB, HOME, END, TAB, "z"]),
    "tree": ("/legion --tree\r", "Agents", [DOWN, PAGE_DOWN, END, HOME, " ", " ", "/", *"work", ENTER]),
    "overlay": ("/legion n0000x\r", "Answer", [PAGE_UP, HOME, CTRL_O, END, "s", *"hi", ESC]),
    "hub: agents": ("/agents\r", "Inbox", [DOWN, UP, DOWN, END, "/", *"work", ENTER, ESC]),
    "hub: tasks": ("/tasks\r", "module", [DOWN, RIGHT, END, "f", "f", "v", DOWN, "v", "n", ESC]),
    "hub: inbox": ("/peer-inbox\r", "billing", [DOWN, PAGE_DOWN, END]),
    "settings": ("/teams-settings\r", "backend", [DOWN, RIGHT]),
    "review": (CTRL_R, "line-0-", [PAGE_DOWN, END, RIGHT, TAB, TAB, TAB, TAB, TAB]),
    "diff": ("/diff n0000x\r", "line-0-", [PAGE_DOWN, END]),
    "budget": ("/budget\r", "subtree", [DOWN, END, HOME]),
    "models": ("/model\r", "model-1", [DOWN, PAGE_DOWN, *"mk2"]),
    "themes": ("/theme\r", "contrast", [DOWN, DOWN]),
    "commands": (CTRL_P, "/budget", [DOWN, *"leg"]),
    "help": (F1, "Help", [PAGE_DOWN, END]),
}
SEEKS = ["9", "4", ",", ".", "0", "8", " ", "+" * 7, "-" * 7]
REPLAY = {
    "replay: home": ("9", "again", SEEKS),
    "replay: full view": (F2, "peak", SEEKS),
}


def session(size):
    """Workers in squads of eight."""
    r, names, end = Recording("Benchmark"), [], size.seconds + AHEAD

    def squad(parent, count):
        shares = [1] * count if count <= 8 else [(count + n) // 7 for n in range(7)]
        for share in shares:
            names.append(f"n{len(names):04}x")
            role = "centurion" if share > 1 else r.random.choice(["worker", "worker", "scout", "reviewer"])
            key = r.launch(5 + len(names) / 100, parent, names[-1], role, "Port the queries")
            squad(key, share - 1) if share > 1 else r.work(key, 20, end, r.random.uniform(15, 80))

    squad(ROOT, size.agents)
    for key in (ROOT, 1):
        for n in range(size.messages // 4):
            at = 20 + n * 4 * (size.seconds - 30) / size.messages
            r.user(at, key, f"Question {n}")
            r.tool(at + 1, key, "edit", {"path": "src/shop/export.py"}, "Edited", diff=texts.EDIT)
            r.reply(at + 2, key, f"{texts.PLAN}\n\nAnswer {n}")
    for n in range(size.mail):
        r.log(20 + n * (end - 20) / size.mail, 1 + n % size.agents, "mail", f"Mail {n}", ROOT)
    peer = PeerMessage(key="", direction="in", status="delivered", text=texts.PLAN, peer="p", peer_title="Prices",
                       peer_cwd="/home/dev/billing", sent=START, expires=START + end)  # fmt: skip
    for n, (_, task) in enumerate(crowded(size.tasks).timeline[2:]):
        r.emit(20, task)
        r.emit(20, replace(peer, key=f"m{n}"))
    code = (f"+    total = price(order, {n}) * 2  # line-{n}-\n" for n in range(size.patch))
    patch = f"diff --git a/a.py b/a.py\n@@ -0,0 +1,{size.patch} @@\n{''.join(code)}"
    r.open_mr(30, 1, f"root.{names[0]}", "Big", patch, texts.CONTRACT, texts.VERDICT, texts.LOG * (size.patch // 20))
    r.emit(end, ev.Logged(START + end, ROOT, "pause", ""))
    return r.finish(end)


def visit(terminal, opener, sign, keys):
    """Opens a screen, tries its keys, resizes it and leaves."""
    terminal.held()
    took = terminal.press(opener, sign)
    terminal.read(0.3)
    for key in keys:
        terminal.press(key, None, 0.2 if key == ESC else 0.07)
    for size in ((200, 50), ()):
        terminal.resize(*size)
        shown = terminal.read(0.25)
    while AT_HOME not in shown:
        terminal.press(ESC, None, 0)
        shown = terminal.read(0.3)
    return f"{took:6.0f} ms {terminal.held():5.0f} ms"


def key_to_paint(terminal, presses):
    took = []
    for key, sign in presses:
        terminal.read(random.uniform(0.02, 0.06))
        took.append(terminal.press(key, sign))
    p95 = statistics.quantiles(took, n=20)[-1]
    return f"key to paint: median {statistics.median(took):.1f} ms, p95 {p95:.1f} ms, worst {max(took):.1f} ms"


def untouched(terminal):
    terminal.read(1.5)
    cpu, written = terminal.cpu(), len(terminal.read(WATCH))
    return f"{written / WATCH:,.0f} bytes/s, {(terminal.cpu() - cpu) / WATCH:.1%} of a core"


def measure(size, wanted):
    print(f"\n{size.agents:,} agents, {duration(size.seconds)}, {size.messages:,} messages")
    print(f"  {'':18}{'opens in':>9} {'longest hold':>8}")
    for replay, tour in ((False, TOUR), (True, REPLAY)):
        with opened(partial(session, size), size.seconds, size.models, size.files, replay) as terminal:
            took = terminal.press("", "Answer")
            terminal.read(60 if size is LARGE and not replay else 1)  # it came at once, as no engine would send it
            if not replay:
                print(f"  {'attach':18}{took:6.0f} ms {terminal.held():5.0f} ms")
            for name in (name for name in tour if name in wanted or not wanted):
                print(f"  {name:18}{visit(terminal, *tour[name])}", flush=True)
            if not replay and not wanted:
                steady(terminal, size)


def steady(terminal, size):
    terminal.press(F2, "peak")
    print(f"  The full view, untouched: {untouched(terminal)}")
    lap = [*(f"n{n:04}x" for n in range(1, size.agents)), "root", "n0000x"]
    print(f"  The full view, {key_to_paint(terminal, ((DOWN, lap[n % len(lap)]) for n in range(KEYS)))}")
    terminal.press(ESC, "Answer")
    if size is LARGE:
        terminal.press(CTRL_R, "line-0-")
        pages = ((PAGE_DOWN, f"line-{(n + 2) * (ROWS - 9) - 2}-") for n in range(KEYS))
        print(f"  Paging through {size.patch:,} lines of a diff, {key_to_paint(terminal, pages)}")
        terminal.press(ESC, "Answer")
        typed = []
        for word in ("@lib7/views/api", "@cartmodl", "@zzqx", "@srcbillingtest") * 2:
            typed += [(letter, word[: n + 1]) for n, letter in enumerate(word)] + [(CTRL_U, "❯")]
        print(f"  Typing an @file among {size.files:,} paths, {key_to_paint(terminal, typed)}")
        filtering(terminal, size)


def filtering(terminal, size):
    terminal.press("/model\r", "model-1")
    typed = []
    for word in ("maker7/model-1", "mk2ml33", "zzqx", "200k") * 3:
        typed += [(letter, word[: n + 1]) for n, letter in enumerate(word)] + [(CTRL_U, "ype to filter")]
    print(f"  Filtering {size.models:,} models, {key_to_paint(terminal, typed)}")
    terminal.press(ESC, "Answer")


def main(wanted):
    if unknown := set(wanted) - {*TOUR, *REPLAY}:
        sys.exit(f"No such screen: {', '.join(unknown)}. There are: {', '.join([*TOUR, *REPLAY])}.")
    random.seed(1)
    for package in ("legion_tui", "core"):
        compileall.compile_dir(package, quiet=1)  # as an install does
    for size in (SMALL, LARGE):
        measure(size, wanted)
    if not wanted:
        for name, record in (("While a tree grows to 300", partial(seeded, 300)), ("With nothing live", empty)):
            with opened(record, GROWING) as terminal:
                terminal.press("", "shop")
                terminal.press(F2, "peak")
                print(f"{name}, the full view: {untouched(terminal)}, longest hold {terminal.held():.0f} ms")


if __name__ == "__main__":
    main(sys.argv[1:])
