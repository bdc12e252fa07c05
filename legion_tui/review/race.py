"""A race's table of attempts against tests."""

from rich.segment import Segment
from rich.style import Style

from legion_core.protocol.evidence import VERIFIED
from legion_core.protocol.races import Attempt, Race, race_notes, race_table
from legion_tui.render.lines import Line, cut, paragraph, spaced
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip, one_line
from legion_tui.review.evidence import section

_GAP = 2
_SHORTEST_AUTHOR = 8


def race_rows(palette: Palette, race: Race, width: int) -> list[Line]:
    won = paragraph(f"Attempt {race.winner} won: {race.why}", palette.strong, width)
    notes = [row for note in race_notes(race) for row in paragraph(one_line(note), palette.muted, width)]
    return spaced([won, _table(palette, race, width), section(palette, "What failed", notes, width)])


def _table(palette: Palette, race: Race, width: int) -> list[Line]:
    heading, *rows = race_table(race)
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    if _total(widths) > width:
        heading[3 : 3 + len(race.suites)] = (f"{name}'s" for name in race.suites)
        for row in rows:
            row[1] = row[1].rpartition("/")[2]  # the model says more than its provider
        widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    widths[1] = max(widths[1] - max(_total(widths) - width, 0), _SHORTEST_AUTHOR)

    def line(mark: str, cells: list[str], styles: list[Style]) -> Line:
        texts = (clip(cell, room).ljust(room + _GAP) for cell, room in zip(cells, widths, strict=True))
        segments = [Segment(mark, palette.ok), *map(Segment, texts, styles)]
        segments[-1] = Segment(segments[-1].text.rstrip(), segments[-1].style)
        return cut(segments, width)

    lines = [line("  ", heading, [palette.faint] * len(heading))]
    for attempt, cells in zip(race.attempts, rows, strict=True):
        lines.append(line("✓ " if attempt.name == race.winner else "  ", cells, _styles(palette, race, attempt)))
    return lines


def _total(widths: list[int]) -> int:
    return sum(widths) + _GAP * len(widths)


def _styles(palette: Palette, race: Race, attempt: Attempt) -> list[Style]:
    name = palette.strong if attempt.name == race.winner else palette.text
    grade = palette.error if attempt.dropped else palette.ok if attempt.grade in VERIFIED else palette.warning
    scores = []
    for author in race.suites:
        score = attempt.scores.get(author)
        scores.append(palette.faint if score is None else palette.error if score.failed else palette.ok)
    return [name, name, grade, *scores, palette.muted, palette.muted, palette.muted]
