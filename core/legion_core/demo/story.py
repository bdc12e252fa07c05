"""What the agents below the root say and do. `report` leads a squad, and `budgets` leads another inside it."""

from legion_core.demo import tally
from legion_core.demo.script import Call, Line, Part, call, say, verdict

TESTS = "python -m unittest"
CHECK = f"{TESTS} -v"  # the project's; it names each test

# The subjects of mail to the root
VACUOUS = "Totals are in, with tests that now run"
REWORKED = "Budgets are in, after one rework"
UNVERIFIED = "Verification failed"


def read(path: str) -> Call:
    return call("read", path=path)


def write(path: str, content: str) -> Call:
    return call("write", path=path, content=content)


def edit(path: str, *changes: tuple[str, str]) -> Call:
    return call("edit", path=path, edits=[{"oldText": old, "newText": new} for old, new in changes])


def test(module: str = "") -> Call:
    return call("bash", command=f"{TESTS} tests.test_{module}" if module else TESTS)


def phase(to: str, note: str = "") -> Call:
    return call("legion_phase", to=to, **{"note": note} if note else {})


def launch(*parts: Part) -> Call:
    tasks: list[dict[str, object]] = []
    for part in parts:
        given = {"agent": part.role, "task": part.task, "name": part.name, "review": part.review}
        tasks.append({key: value for key, value in given.items() if value})
    return "subagent", (tasks[0] if len(tasks) == 1 else {"tasks": tasks}) | {"async": False}


def tell_root(subject: str, body: str) -> Call:
    return call("legion_mail", to="parent", kind="report", urgency="action-needed", subject=subject, body=body)


def contract(goal: str, interfaces: str, owners: str) -> Call:
    text = f"# {goal}\n\n{interfaces}\n\n```legion-verify\n{CHECK}\n```\n```legion-owners\n{owners}\n```\n"
    return write(".pi-legion/contract.md", text)


def reviewer(task: str, look: Line, finding: Line) -> Part:
    return Part("reviewer", None, task, [look, finding])


def encore(note: str) -> list[Line]:
    """The script cannot do what a note asks, so it records the note, and takes that through review and verification."""
    quoted = "'" + f"- {note}".replace("'", "'\\''") + "'"
    return [
        say(
            "A real model would now do as you ask. I am a script, so I'll put your note in `TODO.md`. "
            "Even that has to be reviewed and verified again.",
            call("bash", command=f"printf '%s\\n' {quoted} >> TODO.md"),
            phase("reviewing"),
            launch(REVIEW_NOTE),
        ),
        say("", phase("verifying")),
    ]


REVIEW_NOTE = reviewer(
    "Review the note in TODO.md.",
    say("", read("TODO.md")),
    verdict("The note is recorded, and the code is as it was.", "only TODO.md is new since the last review"),
)

SCOUT_CODE = Part(
    "scout",
    None,
    "How does tally store entries and money, and where do its commands live?",
    [
        say("Starting with the data.", read("tally/entries.py"), read("tally/money.py"), read("tally/__main__.py")),
        verdict(
            "Money is whole cents (`tally/money.py:6`), and a refund is negative. Commands are in `tally/__main__.py`.",
            "found the data model",
        ),
    ],
)

SCOUT_TESTS = Part(
    "scout",
    None,
    "How is tally tested?",
    [
        say("Looking for tests.", call("ls", path="tests"), read("README.md")),
        verdict(f"With `{TESTS}`, and no dependencies. Only `money.py` has tests so far.", "found the test command"),
    ],
)

# The inner squad, whose reviewer finds a bug.

LIMITS = Part(
    "worker",
    "limits",
    "Write tally/limits.py, which parses a budget file, and its tests.",
    [
        say(
            "One `category = amount` a line. `overspend` should know what it will be given.",
            write("tally/limits.py", tally.LIMITS),
            call("legion_mail", to="overspend", subject="Limits are sparse", body="No budget means no key, not 0."),
        ),
        say("", write("tests/test_limits.py", tally.TEST_LIMITS), test("limits")),
        verdict("Parse budget files\n\n`parse` gives cents by category. Its test passes.", "budget files are parsed"),
    ],
)

OVERSPEND = Part(
    "worker",
    "overspend",
    "Write tally/overspend.py, which compares totals with limits, and its tests.",
    [
        say("Spending exactly the budget is not overspending.", write("tally/overspend.py", tally.OVERSPEND)),
        say("", write("tests/test_overspend.py", tally.TEST_OVERSPEND), test("overspend")),
        verdict("Find overspent categories\n\nOne with no limit is never over. Its test passes.", "overspend is found"),
    ],
)

REVIEW_BUDGETS = reviewer(
    "Review the budget code. Money must be exact.",
    say("The tests use only round amounts. Checking how the rest are converted.", read("tally/limits.py")),
    verdict(
        "`tally/limits.py:8` goes through a float: `int(float('19.99') * 100)` is **1998**. A 19.99 subscription "
        "would be over its 19.99 budget every month. Use `money.to_cents`, and test it.",
        "a budget of 19.99 is read as 19.98",
        ok=False,
    ),
)

REVIEW_BUDGETS_AGAIN = reviewer(
    "Review the budget code again: the float is gone.",
    say("", call("grep", pattern="float\\(|to_cents", path="tally")),
    verdict("No float is left, and the new test would catch one.", "amounts are exact"),
)

BUDGETS = Part(
    "centurion",
    "budgets",
    "Give tally budgets: read limits from a file, and find the categories that are over.",
    [
        say(
            "Two parts that share no files.",
            contract(
                "Budgets",
                "- `limits.parse(text)`: cents by category\n- `overspend.overspent(totals, limits)`: cents over",
                "limits: tally/limits.py\noverspend: tally/overspend.py",
            ),
            phase("implementing"),
            launch(LIMITS, OVERSPEND),
        ),
        say("Both are in.", phase("reviewing"), launch(REVIEW_BUDGETS), expects="settled: not ok"),
        say(
            "The reviewer is right, and passing tests hid it. It's a small fix, so I'll make it myself.",
            phase("implementing", "19.99 is read as 19.98"),
            edit(
                "tally/limits.py",
                ('a line."""\n', 'a line."""\n\nfrom tally.money import to_cents\n'),
                ("int(float(amount) * 100)", "to_cents(amount)"),
            ),
            edit("tests/test_limits.py", ("    def test_blank", tally.TEST_EXACT_LIMITS + "    def test_blank")),
        ),
        say("", phase("reviewing"), launch(REVIEW_BUDGETS_AGAIN)),
        say("", phase("verifying")),
        verdict("Add budgets\n\nLimits are read as exact cents, and compared with totals.", "reviewed and verified"),
    ],
    encore=encore,
)

# The outer squad. One member writes tests that never run, and the whole passes in its worktree but not in a fresh one.

TOTALS = Part(
    "worker",
    "totals",
    "Write tally/totals.py, which adds up one month by category, and its tests.",
    [
        say("First, what an entry looks like.", read("tally/entries.py")),
        say(
            "Refunds are negative, so a plain sum nets them off. The year has to match as well as the month, "
            "or last March would be counted in this one.",
            write("tally/totals.py", tally.TOTALS),
        ),
        say("The tests cover a refund, the month's last day and the same month a year before.",
            write("tests/test_totals.py", tally.TEST_TOTALS)),
        say("", test()),
        verdict("Total a month by category\n\nLargest first, less refunds. Two tests pass.", "totals are done"),
    ],
    review=True,
    if_untested=[
        say(
            "Legion broke my function on purpose, and the suite still passed. My tests' names lack `test_`, "
            "so `unittest` never ran them.",
            edit("tests/test_totals.py", ("def one_month", "def test_one_month"), ("def a_month", "def test_a_month")),
        ),
        say("", test("totals")),
    ],
)  # fmt: skip

REVIEW_TOTALS = reviewer(
    TOTALS.task,
    say("", read("tally/totals.py")),
    verdict("The year is matched as well as the month, and refunds are netted off.", "the totals are right"),
)

CHART = Part(
    "worker",
    "chart",
    "Write tally/chart.py, which draws totals as a bar chart, and its tests.",
    [
        say(
            "A refund can take a category below zero, and a bar can't go there. That isn't my decision.",
            call(
                "legion_mail",
                to="parent",
                kind="question",
                subject="Negative totals?",
                body="Should a category that is a net refund be hidden, or shown?",
            ),
        ),
        say("Shown, with no bar. The longest bar sets the scale.", write("tally/chart.py", tally.CHART)),
        say("Now the tests, with that case among them.", write("tests/test_chart.py", tally.TEST_CHART), test("chart")),
        verdict("Draw totals as bars\n\nA net refund has no bar. Three tests pass.", "the chart is done"),
    ],
)

REVIEW_REPORT = reviewer(
    "Review the report command, from its arguments to its output.",
    say("Following a report from the command line down.", read("tally/__main__.py"), read("tally/chart.py")),
    verdict("The parts fit the contract. An empty month and a net refund are both handled.", "meets the contract"),
)

REVIEW_REPORT_AGAIN = reviewer(
    "Review the report again: .gitignore has changed.",
    say("", read(".gitignore")),
    verdict(
        "Only the examples are let in. A real statement is still ignored.\n\n"
        "Not blocking: a month written as `2025-3` gives an empty report, where an error would be kinder.",
        "meets the contract, and real statements stay out of git",
    ),
)

REPORT = Part(
    "centurion",
    "report",
    "Add `tally report MONTH FILE [--budget FILE]`: a bar for each category, flagged if it is over budget.",
    [
        say(
            "The contract comes first, so that the parts can be built at once.",
            contract(
                "A monthly report",
                "Money is whole cents.\n\n- `totals.by_category(entries, month)`: cents, largest first\n"
                "- `chart.draw(totals, over)`: lines of text\n- `--budget FILE` flags what is over",
                "totals: tally/totals.py\nchart: tally/chart.py",
            ),
            phase("implementing"),
        ),
        say("Budgets are a feature of their own, so they get their own squad.", launch(TOTALS, CHART, BUDGETS)),
        say(
            "All three are done. The totals come first.",
            call("legion_mr", action="merge", name="totals"),
            tell_root(VACUOUS, "The suite passed with the totals broken on purpose: their tests had never run."),
        ),
        say(
            "Now I'll merge the budgets and wire up the command.",
            call("legion_mr", action="merge", name="budgets"),
            tell_root(REWORKED, "Their reviewer found that a budget of 19.99 was read as 19.98."),
            edit(
                "tally/__main__.py",
                ("\nfrom tally import entries, money\n", tally.REPORT_IMPORTS),
                ("def main(", tally.REPORT_FUNCTION + "def main("),
                ("    args = parser", tally.REPORT_ARGUMENTS + "    args = parser"),
            ),
            edit("README.md", ("spending.csv\n", f"spending.csv\n    python -m tally {tally.TRY_IT}\n")),
        ),
        say(
            "And a test from end to end, on an example month.",
            write("examples/march.csv", tally.SPENDING),
            write("examples/budget.txt", tally.BUDGET),
            write("tests/test_report.py", tally.TEST_REPORT),
            test(),
        ),
        say("Everything passes here.", phase("reviewing"), launch(REVIEW_REPORT)),
        say("Approved. Now Legion runs the tests in a fresh checkout.", phase("verifying"), expects="VERIFY_FAILED"),
        say(
            "It passed here and failed there: `examples/march.csv` is missing. `.gitignore` hides every CSV, "
            "so that file would never have reached anyone else.",
            tell_root(UNVERIFIED, "A test reads a file that git ignores. I'm fixing it."),
            phase("implementing", "the example was git-ignored"),
            edit(".gitignore", ("*.csv\n", "*.csv\n!examples/*.csv\n")),
        ),
        say("The files changed, so the review no longer counts.", phase("reviewing"), launch(REVIEW_REPORT_AGAIN)),
        say("", phase("verifying")),
        verdict(
            "Add a monthly report with budgets\n\n`tally report` charts a month's spending by category, and with\n"
            "`--budget` flags what is over. Example CSVs are no longer ignored,\nsince a test reads one.",
            "reviewed and verified",
        ),
    ],
    answer="Show it, with its amount and no bar. A report must add up.",
    encore=encore,
)

PARTS = (
    *(SCOUT_CODE, SCOUT_TESTS, REPORT, TOTALS, REVIEW_TOTALS, CHART, REVIEW_REPORT, REVIEW_REPORT_AGAIN, REVIEW_NOTE),
    *(BUDGETS, LIMITS, OVERSPEND, REVIEW_BUDGETS, REVIEW_BUDGETS_AGAIN),
)
