"""Fuzzy matching, quick enough for a hundred thousand paths."""

import re
from collections.abc import Sequence
from heapq import nsmallest

from rich.segment import Segment
from rich.style import Style

from legion_tui.lines import Line

_LONGEST_QUERY = 80


def _scattered(query: str) -> re.Pattern[str]:
    """The query's letters in order. Each is taken at its first chance, so that nothing backtracks."""
    return re.compile("".join(f"[^{letter}]*+({letter})" for letter in map(re.escape, query[:_LONGEST_QUERY])))


def rank(query: str, candidates: Sequence[str], most: int = 50) -> list[int]:
    """The indexes of the best matches: whole, then at the start of a name, then anywhere, then scattered."""
    if not (query := query.lower()):
        return list(range(min(most, len(candidates))))
    lowered = [candidate.lower() for candidate in candidates]

    def score(index: int) -> tuple[bool, bool, int]:
        text = lowered[index]
        return text != query, not (text.startswith(query) or text.startswith(query, text.rfind("/") + 1)), len(text)

    found = nsmallest(most, [index for index, text in enumerate(lowered) if query in text][:5000], key=score)
    if len(found) < most:
        match = _scattered(query).match
        loose = [index for index, text in enumerate(lowered) if match(text) and query not in text]
        found += nsmallest(most - len(found), loose, key=lambda index: len(lowered[index]))
    return found


def lit(text: str, query: str, style: Style, matched: Style) -> Line:
    """`text`, with the letters that the query matches in another style."""
    query, lowered = query.lower(), text.lower()
    if (start := lowered.find(query)) >= 0:
        places = set(range(start, start + len(query)))
    else:
        found = _scattered(query).match(lowered)
        places = {start for start, _ in found.regs[1:]} if found else set()
    return list(Segment.simplify(Segment(letter, matched if n in places else style) for n, letter in enumerate(text)))
