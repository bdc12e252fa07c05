"""Fuzzy matching, quick enough for a hundred thousand paths."""

import re
from collections.abc import Sequence
from itertools import compress, count, islice, repeat
from operator import contains

from rich.segment import Segment
from rich.style import Style

from legion_tui.render.lines import Line

_LONGEST_QUERY = 80
_CONSIDERED = 3000  # of the candidates that hold the query whole


def _scattered(query: str, letter: str = "{}") -> re.Pattern[str]:
    """The query's letters in order. Each is taken at its first chance, so that nothing backtracks."""
    return re.compile("".join(f"[^{each}]*+{letter.format(each)}" for each in map(re.escape, query[:_LONGEST_QUERY])))


class Finder:
    """Keeps its candidates shortest first, so that a search can stop as soon as it has enough."""

    def __init__(self, candidates: Sequence[str]) -> None:
        self.candidates = candidates
        self._indexes = sorted(range(len(candidates)), key=lambda index: len(candidates[index]))
        self._texts = [candidates[index].lower() for index in self._indexes]
        self._narrowed = "", self._indexes, self._texts  # a query, less what it ruled out for longer ones

    def best(self, query: str, most: int = 50) -> list[int]:
        """The indexes of the best matches: whole, then at the start of a name, then anywhere, then scattered."""
        if not (query := query.lower()):
            return list(range(min(most, len(self.candidates))))
        earlier, indexes, texts = self._narrowed
        if not query.startswith(earlier):
            indexes, texts = self._indexes, self._texts

        def score(at: int) -> tuple[bool, bool]:
            text = texts[at]
            return text != query, not (text.startswith(query) or text.startswith(query, text.rfind("/") + 1))

        found = sorted(islice(compress(count(), map(contains, texts, repeat(query))), _CONSIDERED), key=score)[:most]
        if len(found) < most:
            matches = compress(count(), map(_scattered(query).match, texts))
            loose = list(islice((at for at in matches if query not in texts[at]), most - len(found)))
            found += loose
            end = loose[-1] + 1 if len(found) == most else len(texts)
            kept = sorted(at for at in found if at < end)
            left = [indexes[at] for at in kept] + indexes[end:]
            self._narrowed = query, left, [texts[at] for at in kept] + texts[end:]
        return [indexes[at] for at in found]


def rank(query: str, candidates: Sequence[str], most: int = 50) -> list[int]:
    return Finder(candidates).best(query, most)


def lit(text: str, query: str, style: Style, matched: Style) -> Line:
    """`text`, with the letters that the query matches in another style."""
    query = query.lower()
    lowered = text.lower()
    if (start := lowered.find(query)) >= 0:
        places = set(range(start, start + len(query)))
    else:
        found = _scattered(query, "({})").match(lowered)
        places = {start for start, _ in found.regs[1:]} if found else set()
    return list(Segment.simplify(Segment(letter, matched if n in places else style) for n, letter in enumerate(text)))
