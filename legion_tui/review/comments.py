"""Comments as rows: under their lines, and all together."""

from functools import lru_cache

from rich.segment import Segment

from legion_core.protocol.comments import Comment
from legion_tui.render.lines import Line, cut, hang, join, paragraph
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip, one_line, safe


def proper(comments: list[Comment]) -> list[Comment]:
    """Less an unfinished note or commit message."""
    return [comment for comment in comments if comment.text or comment.place]


def comment_rows(palette: Palette, comment: Comment, width: int, *, in_place: bool, quotes: bool = True) -> list[Line]:
    """Away from its lines, or once they have changed, it says what it was about, unless the old lines show."""
    place = comment.place
    if not in_place:
        where = str(place or "the whole change")
    else:
        where = f"lines {place.first}–{place.last}" if place and place.last > place.first else ""
    state = "" if comment.answer else "no answer yet" if comment.is_sent else "not sent yet"
    if comment.typing and not comment.is_sent:
        state = "not sent yet, and your edit is unfinished" if comment.text else "unfinished"
    facts = [where, "on lines that have since changed" if comment.is_outdated else "", state]
    quote = comment.quote if (comment.is_outdated and quotes) or not in_place else ""
    heading = (comment.by or "you", " · ".join(filter(None, facts)))
    return _laid_out(palette, width, heading, quote, comment.text or comment.typing, comment.answer, comment.is_sent)


@lru_cache(1024)  # one new comment must not cost the layout of all the others
def _laid_out(
    palette: Palette, width: int, heading: tuple[str, str], quote: str, text: str, answer: str, is_sent: bool
) -> list[Line]:
    ink = palette.info if is_sent else palette.accent
    who, facts = heading
    parts = [[Segment(clip(who, 30), ink + palette.bold)], [Segment(one_line(facts), palette.faint)] if facts else []]
    rows = [cut(join(parts, Segment("  ")), width - 2)]
    rows += quoted(palette, quote, width - 2)
    rows += paragraph(text, palette.text, width - 2)
    if answer:
        rows += hang([Segment("↳ ", palette.ok)], paragraph(answer, palette.ok, width - 4))
    return [[Segment("┃ ", ink), *row] for row in rows]


def quoted(palette: Palette, quote: str, width: int) -> list[Line]:
    lines = quote.split("\n") if quote else []
    return [cut([Segment("│ ", palette.border), Segment(safe(line[:500]), palette.muted)], width) for line in lines]


def summaries(palette: Palette, comments: list[Comment], width: int) -> list[Line]:
    """A row for each."""
    places = [clip(str(comment.place or ""), width // 2) for comment in comments[:40]]
    room = max(map(len, places), default=0) + 2
    return [
        cut([Segment(place.ljust(room), palette.faint), Segment(one_line(comment.text), palette.muted)], width)
        for place, comment in zip(places, comments, strict=False)
    ]
