"""What a merge request's checks are worth: its grade, the experiment behind that, and each check and test."""

from collections import defaultdict

from rich.segment import Segment
from rich.style import Style

from legion_core.protocol.commands import Review
from legion_core.protocol.describe import plural
from legion_core.protocol.describe_mr import MEANINGS
from legion_core.protocol.evidence import CheckLine, Evidence, some
from legion_tui.render.lines import (
    NONE,
    Line,
    box,
    centre,
    hang,
    join,
    pad,
    paragraph,
    rule,
    space,
    spaced,
    spread,
    width_of,
    wrap,
)
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip, one_line
from legion_tui.state.status import grade_mark

WIDEST = 96
NARROW = 50  # below this it is a digest, for beside the diff
_MOST_TESTS = 200  # of each kind
_MOST_WITNESSES = 5  # of the tests that notice the change, and are not part of it
_COLUMN = 11
_CONTROLS = {  # for a grade: what else the checks were run on
    "proven": "without the change",
    "passed": "broken on purpose",
    "tests-changed": "with the old tests",
    "untested": "broken or left out",
}


def evidence_rows(palette: Palette, review: Review, width: int) -> list[Line]:
    evidence = review.evidence
    if evidence is None:
        return paragraph("It has no grade: nothing is known of what its checks are worth.", palette.warning, width)
    parts = [
        _headline(palette, evidence, width),
        _experiment(palette, evidence, width) if width >= NARROW else [],
        section(palette, "Checks, in a clean checkout", _checks(palette, evidence, width), width),
        _functions(palette, "Changed functions that no test notices", evidence.unreached, width),
        _functions(palette, "Changed functions that grading had no run left for", evidence.unseen, width),
        _tests(palette, evidence, width) if width >= NARROW else [],
    ]
    return spaced(parts)


def section(palette: Palette, title: str, rows: list[Line], width: int, corner: Line = NONE) -> list[Line]:
    return [rule(palette, width, [Segment(title, palette.muted)], corner), *rows] if rows else []


def _headline(palette: Palette, evidence: Evidence, width: int) -> list[Line]:
    mark = grade_mark(palette, evidence.verified)
    badge = [Segment(f" {mark.text} {evidence.grade.upper()} ", Style(bold=True, reverse=True) + mark.style)]
    sentence = one_line(evidence.sentence)
    if width < NARROW:
        return [badge, *paragraph(sentence, palette.strong, width)]
    rows = hang([*badge, space(2)], paragraph(sentence, palette.strong, width - width_of(badge) - 2))
    return rows + paragraph(MEANINGS[evidence.grade], palette.muted, width)


def _experiment(palette: Palette, evidence: Evidence, width: int) -> list[Line]:
    """Two runs side by side. The checks say something only if these differ."""
    if evidence.grade not in _CONTROLS or not evidence.checks:
        return []
    failing = len(evidence.overruled or evidence.noticing)
    fails = f"{plural(failing, 'test')} {'fails' if failing == 1 else 'fail'}" if failing else "a check fails"
    if evidence.grade == "untested":
        control = Segment("! nothing fails", palette.warning)
    elif evidence.grade == "tests-changed":
        control = Segment(f"! {plural(failing, 'test')} won't pass", palette.warning)
    else:
        control = Segment(f"✗ {fails}", palette.error)
    passes = "✓ nothing new fails" if evidence.already_failing else "✓ the checks pass"
    arrow = " ────▶ " if width >= 64 else " ▶ "
    size = (width - len(arrow)) // 2
    left = _card(palette, _CONTROLS[evidence.grade], control, size)
    right = _card(palette, "with the change", Segment(passes, palette.ok), width - size - len(arrow))
    between = [space(len(arrow)), Segment(arrow, palette.faint), space(len(arrow))]
    return [[*before, gap, *after] for before, gap, after in zip(left, between, right, strict=True)]


def _card(palette: Palette, title: str, outcome: Segment, width: int) -> list[Line]:
    edge = outcome.style or palette.border
    body = centre([Segment(outcome.text, edge + palette.bold)], width - 4)
    return box(palette, width, [body], [Segment(title, palette.text)], NONE, NONE, edge)


def _checks(palette: Palette, evidence: Evidence, width: int) -> list[Line]:
    column = min(width // 3, max((len(check.command) for check in evidence.checks), default=0))
    rows = [row for check in evidence.checks for row in _check(palette, check, column, width)]
    for wall in evidence.walls:
        rows += hang([Segment("! ", palette.warning)], paragraph(f"Sandbox: {wall}", palette.warning, width - 2))
    return rows


def _check(palette: Palette, check: CheckLine, column: int, width: int) -> list[Line]:
    mark = palette.status("failed") if check.state == "failed" else grade_mark(palette, check.state == "passed")
    command = Segment(one_line(check.command).ljust(column), palette.text)
    summary = Segment(one_line(check.summary), palette.muted if check.state == "passed" else mark.style)
    whose = "the project's" if check.project else "an agent's"
    facts = [Segment(f"  {whose} {check.seconds:5.1f} s", palette.faint)] if width >= NARROW else []
    room = width - 2 - width_of(facts)
    first, *rest = wrap([command, space(2), summary], room)
    return hang([mark, space(1)], [pad(first, room) + facts, *rest])


def _functions(palette: Palette, title: str, functions: tuple[str, ...], width: int) -> list[Line]:
    if not functions or width < NARROW:
        return []
    return section(palette, title, paragraph(one_line(some(functions)), palette.warning, width), width)


def _tests(palette: Palette, evidence: Evidence, width: int) -> list[Line]:
    """Those of the change, by file. Those that its grade rests on come first."""
    kinds = (
        (evidence.removed, Segment("− ", palette.error), "removed"),
        (evidence.changed, Segment("~ ", palette.warning), "changed"),
        (evidence.added, Segment("+ ", palette.ok), "added"),
        (evidence.flaky, Segment("? ", palette.warning), "flaky"),
        (evidence.already_failing, Segment("! ", palette.warning), "already failing"),
    )
    signs: dict[str, Segment] = {}
    counts: list[Line] = []
    for tests, sign, word in kinds:
        for test in tests[:_MOST_TESTS]:
            signs.setdefault(test, sign)
        if tests:
            counts.append([sign, Segment(f"{len(tests):,} {word}", sign.style)])
    for test in evidence.noticing[: len(signs) + _MOST_WITNESSES]:
        signs.setdefault(test, space(2))
    if not signs:
        return []
    by_file: defaultdict[str, list[Line]] = defaultdict(list)
    witnesses = {*evidence.noticing, *evidence.overruled}
    for test, sign in sorted(signs.items(), key=lambda pair: pair[0] not in witnesses):
        file, _, name = test.partition("::") if "::" in test else ("", "", test)
        label = [space(2 if file else 0), sign, Segment(one_line(name), palette.text)]
        by_file[file].append(spread(label, _outcomes(palette, evidence, test), width))
    columns: Line = []
    if evidence.noticing or evidence.overruled or evidence.already_failing:
        control = "broken" if evidence.grade == "passed" else "without"
        columns = [Segment(control.ljust(_COLUMN) + "with".ljust(_COLUMN), palette.faint)]
    rows: list[Line] = []
    for file, its_tests in sorted(by_file.items(), key=lambda pair: bool(pair[0])):
        if file or columns:
            rows.append(spread([Segment(clip(file, width), palette.muted)], NONE if rows else columns, width))
        rows += its_tests
    every = {*evidence.noticing, *(test for tests, _, _ in kinds for test in tests)}
    if more := len(every) - len(signs):
        rows.append([Segment(f"… and {more:,} more, in `legion mr show --json`", palette.faint)])
    return section(palette, "Tests", rows, width, join(counts, space(2)))


def _outcomes(palette: Palette, evidence: Evidence, test: str) -> Line:
    """Only what was seen: grading stops at its first answer, so of some tests nothing is known."""
    passes = Segment("✓ passes", palette.ok)
    if test in evidence.noticing:
        pair = [Segment("✗ fails", palette.error), passes]
    elif test in evidence.overruled:
        pair = [passes, Segment("! removed" if test in evidence.removed else "! changed", palette.warning)]
    elif test in evidence.already_failing:
        pair = [Segment("✗ fails", palette.muted), Segment("✗ fails", palette.muted)]
    else:
        return []
    return [segment for outcome in pair for segment in pad([outcome], _COLUMN)]
