"""The demo's project, a spending tracker called tally: the files it starts with, and those that the agents write."""

START = {
    ".gitignore": "__pycache__/\n\n# Nobody's bank statement belongs in git.\n*.csv\n",
    "README.md": """\
# tally

Where did the money go? Keep a CSV of `date,category,amount`, and ask:

    python -m tally total spending.csv

Test it with `python -m unittest`.
""",
    "tally/__init__.py": "",
    "tally/money.py": '''\
"""Money is a whole number of cents, and never a float."""

from decimal import Decimal


def to_cents(text):
    return int(Decimal(text) * 100)


def show(cents):
    return f"{Decimal(cents) / 100:,.2f}"
''',
    "tally/entries.py": '''\
"""Reads a spending file. A refund is a negative amount."""

import csv
from collections import namedtuple
from datetime import date

from tally.money import to_cents

Entry = namedtuple("Entry", "day category cents")


def load(path):
    with open(path, newline="", encoding="utf-8") as file:
        return [
            Entry(date.fromisoformat(row["date"]), row["category"], to_cents(row["amount"]))
            for row in csv.DictReader(file)
        ]
''',
    "tally/__main__.py": """\
import argparse

from tally import entries, money


def total(args):
    print(money.show(sum(entry.cents for entry in entries.load(args.file))))


def main(argv=None):
    parser = argparse.ArgumentParser("tally")
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("total", help="add everything up")
    command.add_argument("file")
    command.set_defaults(run=total)
    args = parser.parse_args(argv)
    args.run(args)


if __name__ == "__main__":
    main()
""",
    "tests/__init__.py": "",
    "tests/test_money.py": """\
import unittest

from tally.money import show, to_cents


class Money(unittest.TestCase):
    def test_cents_are_exact(self):
        self.assertEqual(to_cents("19.99"), 1999)

    def test_thousands_are_grouped(self):
        self.assertEqual(show(123450), "1,234.50")
""",
}

TOTALS = '''\
"""What a month cost."""

from collections import Counter


def by_category(entries, month):
    """Cents for each category, largest first. `month` is like 2025-03."""
    totals = Counter()
    for entry in entries:
        if f"{entry.day:%Y-%m}" == month:
            totals[entry.category] += entry.cents
    return dict(totals.most_common())
'''

# The names lack `test_`, so none of these runs.
TEST_TOTALS = """\
import unittest
from datetime import date

from tally.entries import Entry
from tally.totals import by_category

ENTRIES = [
    Entry(date(2025, 3, 1), "books", 2500),
    Entry(date(2025, 3, 9), "books", -1000),
    Entry(date(2025, 3, 31), "food", 4000),
    Entry(date(2024, 3, 5), "food", 9900),
]


class Totals(unittest.TestCase):
    def one_month_largest_first_less_refunds(self):
        totals = by_category(ENTRIES, "2025-03")
        self.assertEqual(list(totals.items()), [("food", 4000), ("books", 1500)])

    def a_month_with_no_spending(self):
        self.assertEqual(by_category(ENTRIES, "2025-04"), {})
"""

CHART = '''\
"""Totals as a bar chart."""

from tally.money import show

WIDTH = 20


def draw(totals, over):
    """One line for each category. `over` has the cents by which some passed their budget."""
    most = max([1, *totals.values()])
    lines = []
    for category, cents in totals.items():
        bar = "#" * round(WIDTH * max(cents, 0) / most)
        note = f"over by {show(over[category])}" if category in over else ""
        lines.append(f"{category:<11}{show(cents):>8}  {bar:<{WIDTH}}  {note}".rstrip())
    return lines
'''

TEST_CHART = """\
import unittest

from tally.chart import draw


class Chart(unittest.TestCase):
    def test_bars_are_to_scale(self):
        lines = draw({"food": 4000, "books": 1000}, {})
        self.assertEqual([line.count("#") for line in lines], [20, 5])

    def test_a_net_refund_has_no_bar(self):
        self.assertEqual(draw({"shoes": -500}, {})[0].split(), ["shoes", "-5.00"])

    def test_overspending_is_flagged(self):
        self.assertIn("over by 2.50", draw({"food": 4000}, {"food": 250})[0])
"""

LIMITS = '''\
"""Reads a budget file: one `category = amount` a line."""


def parse(text):
    limits = {}
    for line in filter(str.strip, text.splitlines()):
        category, amount = line.split("=")
        limits[category.strip()] = int(float(amount) * 100)
    return limits
'''

TEST_LIMITS = """\
import unittest

from tally.limits import parse


class Limits(unittest.TestCase):
    def test_blank_lines_are_skipped(self):
        self.assertEqual(parse("food = 300\\n\\nfun=40"), {"food": 30000, "fun": 4000})
"""

TEST_EXACT_LIMITS = """\
    def test_cents_are_exact(self):
        self.assertEqual(parse("music = 19.99"), {"music": 1999})

"""

OVERSPEND = '''\
def overspent(totals, limits):
    """Cents over the limit, for each category that has one and passed it."""
    return {
        category: cents - limits[category]
        for category, cents in totals.items()
        if category in limits and cents > limits[category]
    }
'''

TEST_OVERSPEND = """\
import unittest

from tally.overspend import overspent


class Overspend(unittest.TestCase):
    def test_only_what_passed_its_limit(self):
        totals = {"food": 350, "fun": 40, "rent": 900}
        self.assertEqual(overspent(totals, {"food": 300, "fun": 40}), {"food": 50})
"""

REPORT_IMPORTS = """\
from pathlib import Path

from tally import chart, entries, limits, money, overspend, totals
"""

REPORT_FUNCTION = """\
def report(args):
    spent = totals.by_category(entries.load(args.file), args.month)
    budget = limits.parse(args.budget.read_text("utf-8")) if args.budget else {}
    lines = chart.draw(spent, overspend.overspent(spent, budget))
    print("\\n".join(lines) or f"Nothing was spent in {args.month}.")


"""

REPORT_ARGUMENTS = """\
    command = commands.add_parser("report", help="chart one month, by category")
    command.add_argument("month", help="such as 2025-03")
    command.add_argument("file")
    command.add_argument("--budget", type=Path)
    command.set_defaults(run=report)
"""

SPENDING = """\
date,category,amount
2025-03-02,groceries,164.20
2025-03-03,transport,89.00
2025-03-08,eating out,142.50
2025-03-15,music,19.99
2025-03-21,groceries,121.35
"""

BUDGET = "groceries = 300\neating out = 120\nmusic = 19.99\n"

TRY_IT = "report 2025-03 examples/march.csv --budget examples/budget.txt"

TEST_REPORT = f"""\
import subprocess
import sys
import unittest

REPORT = "{TRY_IT}"


class Report(unittest.TestCase):
    def test_only_eating_out_is_over(self):
        out = subprocess.check_output([sys.executable, "-m", "tally", *REPORT.split()], text=True)
        self.assertRegex(out, "eating out .* over by 22.50")
        self.assertEqual(out.count("over by"), 1)
"""
