"""Believable sessions, the same on every run."""

from functools import partial

from legion_core.protocol.comments import Comment, Place
from legion_core.protocol.messages import Thinking
from legion_core.protocol.races import Attempt, Race, Score
from legion_core.protocol.records import ROOT, ForeseenConflict
from snapshots import texts
from snapshots.recorder import Recording

AREAS = "api auth billing cart search orders mail admin reports catalog stock media tax refunds".split()  # noqa: SIM905
SEEDED_AT = 600
TASKS = {
    "centurion": "Move {} to the async database driver",
    "worker": "Port the {} queries and their tests",
    "scout": "Map the {} code path",
    "reviewer": "Review the {} changes",
    "planner": "Plan the {} migration",
}


def empty():
    return Recording().finish(2)


def busy():
    """Two squads: one has delivered a merge request, and the other, with a squad of its own, is still at work."""
    r = Recording("Add account export, with rate limits")
    export, limits = _delegate(r)
    _deliver_limits(r, limits)
    r.tell(331, ROOT, "result", "root.limits", "limits is done. Its merge request is open: 4 files, +40 −2.")
    r.reply(336, ROOT, "Rate limits are reviewed and verified: see `/mr`. The export squad is still at work.")

    r.work(export, 32, 95)
    r.phase(96, export, "implementing")
    api = r.launch(100, export, "api", "worker", "Add GET /account/export, streaming a ZIP")
    formats = r.launch(104, export, "formats", "centurion", "CSV and JSON writers for orders and addresses")
    r.work(api, 101, 505, 60)
    r.tool(508, api, "read", {"path": "src/shop/export.py"}, "import csv\n", "The query loads every order at once.")
    r.tool(520, api, "edit", {"path": "src/shop/export.py"}, "Edited src/shop/export.py", diff=texts.EDIT)
    r.streaming(
        api, 522, 930, "Orders now stream in chunks of 500, so memory stays flat. Next I'll cover an account with"
    )

    r.phase(105, formats, "planning")
    r.work(formats, 105, 150)
    r.phase(152, formats, "implementing")
    csv = r.launch(156, formats, "csv", "worker", "Write the CSV writer, with RFC 4180 quoting")
    json = r.launch(158, formats, "json", "worker", "Write the JSON writer")
    r.work(csv, 157, 538, 55)
    r.work(json, 160, 395, 50)
    r.log(262, csv, "mail", "Dates are ISO 8601, in UTC", json)
    r.tell(262, json, "mail", "root.export.formats.csv", "Dates are ISO 8601, in UTC")
    r.end(398, json, "The JSON writer streams, with 9 tests")
    r.work(formats, 399, 430)
    r.log(431, formats, "mail", "writers.dump(rows, out) is ready to call", export)
    r.work(export, 432, 470)
    tests = r.launch(472, export, "tests", "worker", "Cover empty and very large accounts")
    r.work(tests, 473, 526, 70)
    r.tool(528, tests, "bash", {"command": "pytest -q tests/test_export.py"}, None)
    for lead in (export, formats):
        r.change(473, lead, status="waiting")
    r.doing(528, tests, "bash pytest -q tests/test_export.py")
    r.doing(539, csv, "edit src/shop/writers.py")
    return r.finish(540)


def failed():
    """Nothing is live: one squad failed, a worker was stopped, and the merge request broke a test when merged."""
    r = Recording("Add account export, with rate limits")
    export, limits = _delegate(r)
    detail = "python -m pytest -q failed on the merged tree"
    _deliver_limits(r, limits, log=texts.FAILING_LOG, status="failed", detail=detail)
    r.work(export, 32, 95)
    r.phase(96, export, "implementing")
    api = r.launch(100, export, "api", "worker", "Add GET /account/export, streaming a ZIP")
    csv = r.launch(104, export, "csv", "worker", "Write the CSV writer")
    r.work(api, 101, 230, 60)
    r.work(csv, 105, 260)
    r.tool(232, api, "bash", {"command": "pytest -q"}, "ModuleNotFoundError: No module named 'zipstream'", error=True)
    r.reply(238, api, "The archive library is missing, so I will", error="529 overloaded, after 5 attempts")
    r.end(240, api, "529 overloaded, after 5 attempts", "failed")
    r.end(262, csv, "Stopped by the user", "retired")
    r.phase(350, export, "failed")
    r.end(351, export, "The endpoint was never finished", "failed")
    r.tell(351, ROOT, "result", "root.export", "export failed: the endpoint was never finished.")
    r.reply(356, ROOT, "The export squad failed. Its worktree is kept, so", error="529 overloaded, after 5 attempts")
    return r.finish(380)


def seeded(count, seed=7):
    """A tree of `count` nodes, the root among them, in which most are still live."""
    r = Recording("Move the shop to the async database driver", seed)
    r.user(1, ROOT, r.session.title)
    r.session.max_cost = max(50, count)
    r.work(ROOT, 1, 30)
    _squad(r, ROOT, count - 1, 1, 20)
    return r.finish(SEEDED_AT)


def _squad(r, parent, count, depth, at):
    """Launches `count` agents in all, some of them through centurions."""
    members = count if count <= 8 or depth == 4 else min(r.random.randint(6, 8), count // 3)
    leads = 0 if members == count else min(members - 1, max(2, (count - members) // 3))
    weights = [r.random.uniform(1, 2.5) for _ in range(leads)]
    sizes = [int((count - members) * weight / sum(weights)) for weight in weights] + [0] * (members - leads)
    sizes[0] += count - members - sum(sizes)
    r.random.shuffle(sizes)
    for index, (size, area) in enumerate(zip(sizes, r.random.choices(AREAS, k=members), strict=True)):
        at += r.random.uniform(4, 36)
        role = "centurion" if size else r.random.choices(["worker", "scout", "reviewer", "planner"], [6, 2, 2, 1])[0]
        name = AREAS[(parent + index) % len(AREAS)] if size else f"{role}-{index}"
        key = r.launch(at := min(at, SEEDED_AT - 70), parent, name, role, TASKS[role].format(name if size else area))
        if size:
            r.phase(at, key, "implementing")
            r.work(key, at, at + 60)
            r.change(at + 60, key, status="waiting")
            _squad(r, key, size, depth + 1, at)
        else:
            _member(r, key, at, SEEDED_AT if count < 3 else at + r.random.uniform(120, 800))


def _member(r, key, at, ends):
    pace = r.random.uniform(15, 80)
    since = min(SEEDED_AT - 1, r.work(key, at, min(ends, SEEDED_AT), pace))
    if ends >= SEEDED_AT:
        r.streaming(key, since, int((SEEDED_AT - since) * pace))
    elif r.random.random() < 0.08:
        r.end(ends, key, "3 tests still fail", "failed")
    else:
        r.end(ends, key, "Done, with tests")


def _delegate(r):
    r.user(1, ROOT, "Add account export, with tests, and rate-limit the API")
    thought = Thinking("The export and the limiter touch different files, so two squads can work at once.")
    r.tool(5, ROOT, "read", {"path": "src/shop/app.py"}, "from flask import Flask\n", thought)
    scout = r.launch(8.2, ROOT, "scout-0", "scout", "Map the account and order models")
    r.tool(8, ROOT, "subagent", {"agent": "scout", "task": "Map the models"}, "Launched scout-0", nodes=[scout])
    r.tool(14, scout, "grep", {"pattern": "class Order"}, "src/shop/orders.py:9", "Looking for the models.")
    r.end(26, scout, "Orders hang off Account; there is no export code yet")
    r.tool(27, ROOT, "edit", {"path": "src/shop/export.py"}, "Edited src/shop/export.py", diff=texts.EDIT)
    leads = []
    for at, name, task, before in (
        (30, "export", "Account export", [texts.PLAN]),
        (33, "limits", "Rate limits for each user", []),
    ):
        key = r.launch(at + 0.2, ROOT, name, "centurion", task)
        arguments = {"agent": "centurion", "name": name, "task": task}
        r.tool(at, ROOT, "subagent", arguments, f"Launched {name}", *before, nodes=[key])
        r.phase(at + 1, key, "planning")
        leads.append(key)
    return leads


def _deliver_limits(r, lead, log=texts.LOG, **fields):
    r.work(lead, 35, 80)
    r.phase(82, lead, "implementing")
    bucket = r.launch(85, lead, "bucket", "worker", "Write the token bucket and wire it in")
    r.work(bucket, 86, 235, 65)
    r.end(238, bucket, "The limiter is in, with a boundary test")
    r.phase(246, lead, "reviewing")
    reviewer = r.launch(248, lead, "reviewer-0", "reviewer", "Review the rate limiter against the contract")
    r.work(reviewer, 249, 308, 75)
    r.end(310, reviewer, texts.VERDICT)
    r.phase(314, lead, "verifying")
    r.phase(326, lead, "done")
    r.end(330, lead, "Reviewed and verified")
    r.open_mr(
        330, lead, "root.limits", texts.MESSAGE, texts.PATCH, texts.CONTRACT, texts.VERDICT, log, texts.PROVEN, **fields
    )
    r.reviews["root.limits"].findings = texts.FINDINGS


def graded():
    """Three merge requests, each with another grade. Two will conflict, and a reviewer has found a fault."""
    r = Recording("Rate limits, refunds and a fix to the tax")
    r.user(1, ROOT, r.session.title)
    _deliver_limits(r, r.launch(33, ROOT, "limits", "centurion", "Rate limits for each user"))
    for at, name, other, title, evidence in (
        (340, "tax", "refunds", "Round tax half to even", texts.TESTS_CHANGED),
        (350, "refunds", "tax", "Refund an order", texts.UNTESTED),
    ):
        key = r.launch(at - 300, ROOT, name, "worker", title)
        r.end(at, key, "Done")
        r.open_mr(at, key, f"root.{name}", title, texts.PATCH, log=texts.LOG, graded=evidence)
        r.change(351, key, conflicts=(ForeseenConflict(f"root.{other}", ("src/shop/orders.py",)),))
    reviewer = r.launch(352, ROOT, "reviewer-0", "reviewer", "Review the refunds")
    r.change(358, reviewer, status="settled", ok=False, reason="An order can be refunded twice", ended=r.now + 358)
    return r.finish(360)


def raced():
    """Four attempts at one task: one is dropped, and one fails another's tests."""
    r = Recording("Round tax half to even")
    key = r.launch(5, ROOT, "tax", "race", r.session.title)
    r.end(300, key, "Done")
    r.open_mr(300, key, "root.tax", r.session.title, texts.PATCH, log=texts.LOG, graded=texts.PROVEN, reviewed=True)
    whole = {"a": Score(3), "b": Score(2), "c": Score(4)}
    lacking = whole | {"a": Score(2, ("tests/test_tax.py::test_negative_amounts",))}
    attempts = [
        Attempt("a", "worker", "anthropic/claude-sonnet-4-5", 2, "", "proven", (), whole, 31, 4, 212, 0.41),
        Attempt("b", "worker", "openai/gpt-5", 3, "", "proven", (), whole, 18, 4, 174, 0.22),
        Attempt("c", "codex", None, 4, "", "proven", (), lacking, 44, 9, 251, None),
        Attempt("d", "worker", "ollama/qwen3", 5, "Verification failed: 1 new failure: test_total", seconds=96, cost=0),
    ]
    r.reviews["root.tax"].race = Race(r.session.title, attempts, "b", "the reviewer chose it among a, b.")
    return r.finish(320)


def gathered():
    """A merge request of several commits, as a plan's is, with a comment and a note that were left unfinished."""
    recording = busy()
    review = recording.reviews["root.limits"]
    first = "T-001: Count each key's requests\n\nA sliding window, kept in memory.\n"
    review.commits = (first, "T-002: Answer 429 over the limit\n")
    review.comments = [
        Comment(key=1, mr=review.mr.key, text="", typing="Why not in the", place=Place("src/shop/app.py", 4, 4)),
        Comment(key=2, mr=review.mr.key, text="", typing="Nearly there, but", token="note"),
    ]
    return recording


def returned():
    """Work that went back with comments, and is open again."""
    recording = busy()
    review = recording.reviews["root.limits"]
    review.since = texts.SINCE
    review.dropped = ("README.md",)
    limits = "src/shop/limits.py"
    sent = partial(Comment, mr=review.mr.key, is_sent=True)
    review.comments = [
        sent(
            key=1,
            place=Place(limits, 14, 14),
            quote="+        now = time.time()",
            is_outdated=True,
            text="The clock can go back.",
            answer="It uses the monotonic clock now.",
        ),
        sent(
            key=2,
            place=Place("src/shop/app.py", 7, 7),
            quote="+def create_app(config: dict, per_minute: int = 60) -> Flask:",
            text="Should this come from `config`?",
            answer="Left as it is: the tests pass it in, and no setting has been asked for.",
        ),
        Comment(key=3, mr=review.mr.key, place=Place(limits, 18, 20), text="Round up, or it says 0.\nTest that too."),
    ]
    return recording


def needs_uncommitted():
    """The one merge request passes only with the user's uncommitted work."""
    r = Recording("Add account export, with rate limits")
    _, limits = _delegate(r)
    _deliver_limits(r, limits, needs_uncommitted=True)
    return r.finish(340)
