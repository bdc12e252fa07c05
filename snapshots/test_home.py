"""Pictures of the home screen, its dialogs and the overlay."""

import pytest
from msgspec.structs import replace

from legion_core.ledger.inbox import Summary
from legion_core.permissions import modes
from legion_core.permissions.decision import Action, Decision
from legion_core.permissions.wording import word_question
from legion_core.protocol import events as ev
from legion_core.protocol import messages as m
from legion_core.protocol.permissions import Shown
from legion_core.protocol.records import ROOT, BackgroundCommand, Question
from legion_tui.dialogs.pickers import session_picker
from snapshots import recordings
from snapshots.recorder import Recording
from snapshots.stage import app_for, perform, until

PROSE = """## What I found

The export path has **three** problems, and `rows()` is behind two of them ([notes](https://example.com/notes)).

| Where | Problem | Cost |
|---|---|---|
| `export.py` | Loads every order at once | 1.2 GB for the largest account |
| `app.py` | No limit on requests | 价格 🧱 |

- Stream the rows
  - in chunks of *500*
- Limit each user

> Neither change touches the schema.
"""


def talking():
    r = Recording("Why is the export slow?")
    r.user(1, ROOT, "Why is the export slow?")
    r.tool(3, ROOT, "grep", {"pattern": "orders.all", "path": "src"}, "a.py:3\nb.py:9", m.Thinking("Find the query."))
    r.tool(5, ROOT, "bash", {"command": "pytest -q"}, "F.\nFAILED test_export.py\n1 failed, 1 passed", error=True)
    r.streaming(ROOT, 7, 120, PROSE)
    r.change(6, ROOT, status="running")
    return r.finish(12)


def serving():
    r = Recording("Why is the header cut off?")
    content = [
        m.Text("Why is the header cut off? @shot.png @src/shop/page.css:10-40"),
        m.Text("", attachment="shot.png · 2000×1125"),
        m.Image("", "image/png"),
        m.Text("", attachment="src/shop/page.css:10-40 · 31 lines"),
    ]
    r.timeline.append((r.session.created + 1, ev.MessageEnd(ROOT, m.UserMessage(content))))
    r.tool(3, ROOT, "bash", {"command": "npm run dev &"}, "(no output)")
    r.reply(5, ROOT, "The header has a fixed height. The server is up, so that you can compare.")
    r.change(6, ROOT, status="running")
    for number, command in enumerate(["tsc --watch &", "npm run dev &"]):
        record = BackgroundCommand(key=command, node=ROOT, command=command, started=r.session.created + number, log="")
        r.timeline.append((r.session.created + 7, record))
    return r.finish(90)


async def queueing(pilot):
    await pilot.press(*"then lint", "tab", *"and the footer", "shift+left", "ctrl+shift+left")


def fanned_out():
    r = recordings.seeded(30)
    result = m.ToolResultMessage("fan", "subagent", [m.Text("Launched")], False, {"nodes": list(range(1, 10))})
    r.timeline.append((r.now, ev.MessageEnd(ROOT, result)))
    return r


def unconfigured():
    r = Recording()
    r.change(0, ROOT, model="")
    return r.finish(2)


def pushing(*events):
    async def push(pilot):
        pilot.app.fake.push(*events)

    return push


async def ending(pilot):
    api = next(node for node in pilot.app.view.nodes.values() if node.name == "api")
    pilot.app.fake.push(replace(api, status="settled", ok=True, ended=pilot.app.now() - 1))


async def pausing(pilot):
    view = pilot.app.view
    paused = [replace(node, status="paused") for node in view.live]
    pilot.app.fake.push(replace(view.session, paused="cost", max_cost=2), *paused)


async def freezing(pilot):
    pilot.app.connection.is_frozen = True
    pilot.app.lifecycle._pulse_changed()


async def dying(pilot):
    pilot.app.fake.close()
    await until(pilot, lambda: pilot.app.screen.is_modal)


async def sessions(pilot):
    now = pilot.app.now()
    found = [
        Summary("260101-7f3a9c", "Add account export, with rate limits", now, True, 0, 1, 1.84),
        Summary("251231-b41e07", "Move the shop to the async database driver", now - 70_000, False, 12, 0, 23.1),
        Summary("251228-09cd55", "Why is the export slow?", now - 350_000, False, 0, 0, 0.12),
    ]
    pilot.app.push_screen(session_picker(pilot.app, found))


def permission(action, decision, **arguments):
    words = word_question(action, decision, m.ToolCall("c", action.tool, arguments), "/home/dev/shop")
    choices = {"choices": tuple(words.choices), "meanings": tuple(words.choices.values())}
    return pushing(Question(key=1, node=ROOT, title=words.title, text=words.text, shown=words.shown, **choices))


async def planning(pilot):
    pilot.app.fake.push(replace(pilot.app.view.session, mode="plan"))


OUTSIDE = permission(
    Action(tool="bash", command="git push -u origin export-limits && gh pr create --fill"),
    Decision("ask", "outside", always=("Bash(git push:*)", "Bash(gh pr create:*)")),
    outside="You asked for a pull request, which needs your GitHub login",
)
LOCAL_GIT = permission(
    Action(tool="bash", command='git add -A && git commit -m "Limit exports"'),
    Decision("ask", "git", always=("LocalGit",)),
)
CHANGE = permission(
    Action(tool="write", changes=True, paths=("limits.py",), file="/home/dev/shop/src/limits.py"),
    Decision("ask"),
    path="src/limits.py",
    content='"""How often one user may export."""\n\nEXPORTS_AN_HOUR = 5\n',
)
PLAN = Question(
    key=1,
    node=ROOT,
    title="Carry out this plan?",
    choices=tuple(modes.CHOICES),
    meanings=tuple(modes.CHOICES.values()),
    default="revise",
    shown=Shown("plan", PROSE.replace("## What I found", "# Plan")),
)
QUESTION = Question(key=1, node=6, title="Write outside the workspace?", text="/home/dev/.config/shop/limits.toml")
SCENES = {
    "empty": (recordings.empty,),
    "busy": (recordings.busy,),
    "failed": (recordings.failed,),
    "talking": (talking,),
    "serving": (serving, queueing),
    "background": (serving, "ctrl+t"),
    "find": (talking, "ctrl+f", *"export", "up"),
    "history": (serving, queueing, "ctrl+s", "h", "e"),
    "crowd": (fanned_out,),
    "unfolded": (recordings.busy, "ctrl+o", "ctrl+home"),
    "merging-back": (recordings.busy, ending, "ctrl+g"),
    "paused": (recordings.busy, pausing),
    "completing": (recordings.busy, "slash", "l", "e"),
    "question": (recordings.busy, pushing(QUESTION, replace(QUESTION, key=2))),
    "outside": (talking, OUTSIDE),
    "local-git": (talking, LOCAL_GIT),
    "change": (talking, CHANGE),
    "planning": (talking, planning),
    "plan": (talking, planning, pushing(PLAN)),
    "overlay": (recordings.busy, "/legion api"),
    "overlay-failed": (recordings.failed, "/legion api", "s", "g", "o"),
    "help": (recordings.empty, "f1"),
    "palette": (recordings.busy, "ctrl+p", "m", "e"),
    "models": (recordings.empty, "/model"),
    "themes": (recordings.empty, "/theme"),
    "sessions": (recordings.empty, sessions),
    "setup": (unconfigured,),
    "setup-key": (unconfigured, "enter", "s", "k"),
    "quit": (recordings.busy, "ctrl+q"),
    "engine-died": (recordings.busy, dying),
    "engine-frozen": (recordings.busy, freezing),
}
CASES = [
    *((scene, (80, 24), "dark") for scene in SCENES),
    *((scene, (60, 16), "light") for scene in ("empty", "busy", "question", "overlay")),
    *((scene, (150, 45), "dark") for scene in ("busy", "outside", "plan")),
    *((scene, (150, 45), "dark") for scene in ("serving", "background", "find", "history")),
    ("failed", (150, 45), "light"),
    ("busy", (80, 24), "high-contrast"),
    ("busy", (80, 24), "16-colour"),
    ("quit", (80, 24), "16-colour"),
]


def staging(scene, theme):
    """The app, and what to do in it."""
    record, *steps = scene
    return app_for(record(), theme), lambda pilot: perform(pilot, *steps)


@pytest.mark.parametrize(("scene", "size", "theme"), CASES, ids=[f"{s}-{w}x{h}-{t}" for s, (w, h), t in CASES])
def test_home(snap_compare, scene, size, theme):
    app, act = staging(SCENES[scene], theme)
    assert snap_compare(app, terminal_size=size, run_before=act)


def test_roster(snap_compare, monkeypatch):
    monkeypatch.setenv("PI_LEGION_STRIP", "tree")
    app, act = staging(SCENES["busy"], "dark")
    assert snap_compare(app, run_before=act)
