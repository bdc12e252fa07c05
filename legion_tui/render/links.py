"""Makes the addresses in a row, and the paths of files that exist, into links that a terminal can open."""

import os
import re
import time
from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import quote

from rich.style import Style

from legion_tui.render.lines import Line, last_mark, plain, restyled

_TARGET = re.compile(r"(?P<url>https?://[!#-&(-;=?-_a-~\w]+)…?|(?<![\w./~…-])[\w.~-]*[./][\w./@+-]*\w…?")
_MOST_ROWS = 20  # that one link may be wrapped over
_RECHECK = 5  # seconds after which a file is looked for again


def linked(rows: Sequence[Line], index: int, cwd: str) -> Line:
    """Row `index`. A link that was wrapped leads to the whole address from each of its rows."""
    row = rows[index]
    first = last = index
    while first > 0 and _goes_on(rows[first]) and index - first <= _MOST_ROWS:
        first -= 1
    while last + 1 < len(rows) and _goes_on(rows[last + 1]) and last - first <= _MOST_ROWS:
        last += 1
    if last - first > _MOST_ROWS:
        return row
    texts = [plain(each)[_margin(each) :].rstrip() for each in rows[first : last + 1]]
    margin = _margin(row)
    shift = margin - sum(map(len, texts[: index - first]))
    limit = margin + len(texts[index - first])
    for start, end, style in _links("".join(texts), cwd, int(time.monotonic() / _RECHECK)):
        row = restyled(row, max(margin, start + shift), min(limit, end + shift), style)
    return row


def _goes_on(row: Line) -> bool:
    """Whether it begins in the middle of a word."""
    return last_mark(row)[1] == ""


def _margin(row: Line) -> int:
    """How many of its characters are decoration."""
    marks = [index for index, segment in enumerate(row) if segment.control]
    return len(plain(row[: marks[-1]])) if marks else 0


@lru_cache(512)
def _links(text: str, cwd: str, period: int) -> list[tuple[int, int, Style]]:
    links = []
    for found in _TARGET.finditer(text):
        word = found[0]
        if word.endswith("…"):  # it was cut, and would lead somewhere else
            continue
        if found["url"]:
            word = word.rstrip(".,;:!?*]" if word.count(")") <= word.count("(") else ".,;:!?*])")
            links.append((found.start(), found.start() + len(word), _style(quote(word, "%/:?#[]@!$&()*+,;=~"))))
        elif os.path.exists(path := os.path.join(cwd, os.path.expanduser(word))):
            # With the host, a terminal at the far end of SSH does not open a file of its own by that name.
            links.append((*found.span(), _style(f"file://{os.uname().nodename}{quote(os.path.normpath(path))}")))
    return links


@lru_cache(512)
def _style(address: str) -> Style:
    """One for each address, since a terminal joins the parts of a link by the id that this draws."""
    return Style(link=address)
