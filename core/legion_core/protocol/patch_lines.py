"""A git patch, read into files and numbered lines."""

import re
from bisect import bisect_right
from codecs import escape_decode
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from legion_core.protocol.comments import Cut

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@ ?")
_NOTES = ("Binary files", "GIT binary patch", "old mode", "new mode", "rename from", "copy from")
_STATUSES = {"new file": "added", "deleted file": "deleted", "rename to": "renamed", "copy to": "copied"}
_ODD_MODES = {"100755": "executable", "120000": "symbolic link", "160000": "submodule"}
_REACH = 20  # rows that are searched for a line's counterpart, each way


class File(Struct):
    path: str
    start: int  # its first row
    status: str = ""
    added: int = 0
    removed: int = 0
    old_path: str = ""  # if it was renamed


class Row(NamedTuple):
    kind: str  # one of `+`, `-` and a space; or `file`, `hunk`, `note` or `gap`
    text: str
    old: int = 0
    new: int = 0


class Patch(Struct):
    """Its files, and the rows of them all in one list."""

    files: list[File] = []
    rows: list[Row] = []
    digits: int = 1  # of the highest line number

    def span_of(self, file: int) -> range:
        end = self.files[file + 1].start if file + 1 < len(self.files) else len(self.rows)
        return range(self.files[file].start, end)

    def rows_of(self, file: int) -> list[Row]:
        span = self.span_of(file)
        return self.rows[span.start : span.stop]

    def file_at(self, row: int) -> int:
        return max(0, bisect_right(self.files, row, key=lambda file: file.start) - 1)

    def file_named(self, path: str) -> int | None:
        return next((index for index, file in enumerate(self.files) if file.path == path), None)

    def hunk_at(self, row: int) -> range:
        span = self.span_of(self.file_at(row))
        start = next((at for at in range(row, span.start, -1) if self.rows[at].kind == "hunk"), span.start + 1)
        end = next((at for at in range(row + 1, span.stop) if self.rows[at].kind == "hunk"), span.stop)
        return range(start, end)

    def cuts(self, rows: Iterable[int]) -> tuple[Cut, ...]:
        """What takes these rows out of the change. A file's heading stands for all of it."""
        cuts = []
        for file, group in groupby(sorted(rows), self.file_at):
            chosen = [self.rows[row] for row in group]
            added = tuple(row.new for row in chosen if row.kind == "+")
            removed = tuple(row.old for row in chosen if row.kind == "-")
            found = self.files[file]
            is_all = (len(added), len(removed)) == (found.added, found.removed) and not found.old_path
            if chosen[0].kind == "file" or is_all:
                cuts.append(Cut(found.path))
            elif added or removed:
                cuts.append(Cut(found.path, added, removed))
        return tuple(cuts)


def read_patch(text: str) -> Patch:
    """Anything in a hunk that is not a line of it is kept as a note, so that nothing goes unseen."""
    files: list[File] = []
    rows: list[Row] = []
    old = new = highest = 0
    in_hunk = False
    for line in text.removesuffix("\n").split("\n") if text else ():
        sign = line[:1]
        if in_hunk and sign in "+- ":
            rows.append(Row(sign or " ", line[1:], 0 if sign == "+" else old, 0 if sign == "-" else new))
            old += sign != "+"
            new += sign != "-"
            files[-1].added += sign == "+"
            files[-1].removed += sign == "-"
            highest = max(highest, old, new)
        elif line.startswith("diff --git "):
            rows += [Row("gap", "")] if rows else []
            files.append(File(_named(line[11:]), len(rows)))
            rows.append(Row("file", ""))
            in_hunk = False
        elif files and (hunk := _HUNK.match(line)):
            old, new = map(int, hunk.groups())
            in_hunk = True
            if max(old, new) > 1:
                rows.append(Row("hunk", line[hunk.end() :]))
        elif in_hunk or not files or _read_header(line, files[-1]):
            rows.append(Row("note", line.removeprefix("\\ ")))
    return Patch(files, rows, len(str(highest)))


def _read_header(line: str, file: File) -> bool:
    """Says whether the line is worth showing."""
    if line.startswith("rename from "):
        file.old_path = _unquoted(line.removeprefix("rename from "))
    for start, status in _STATUSES.items():
        if line.startswith(start):
            file.status = status
            if start.endswith(" to"):
                file.path = _unquoted(line[len(start) + 1 :])
            elif mode := _ODD_MODES.get(line[-6:]):
                file.status += f", {mode}"
    return line.startswith(_NOTES)


def _named(pair: str) -> str:
    """From `a/x b/x`. The halves differ only for a rename or a copy, whose later lines give the name."""
    return _unquoted(pair[len(pair) // 2 + 1 :]).removeprefix("b/")


def _unquoted(path: str) -> str:
    if not re.fullmatch(r'"([^\\]|\\[0-3][0-7]{2}|\\[abtnvfr"\\])*"', path):
        return path
    return escape_decode(path[1:-1].encode(errors="replace"))[0].decode(errors="replace")


def _alike(one: str, other: str) -> int:
    """How far two texts agree, back to the end of a word."""
    same = next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
    while same and one[same - 1].isalnum() and (one[same : same + 1].isalnum() or other[same : same + 1].isalnum()):
        same -= 1
    return same


def changed_span(rows: list[Row], index: int) -> tuple[int, int] | None:
    """The part of a line that differs from its counterpart, where some lines were replaced by as many others."""
    first = max(0, index - _REACH)
    kinds = "".join(row.kind if row.kind in "+-" else " " for row in rows[first : index + _REACH])
    for match in re.finditer(r"(-+)(\++)", kinds):
        if match.start() <= index - first < match.end() and (size := len(match[1])) == len(match[2]):
            own = rows[index].text
            other = rows[index + (size if rows[index].kind == "-" else -size)].text
            if max(len(own), len(other)) > 2000:
                return None
            start = _alike(own, other)
            end = len(own) - _alike(own[start:][::-1], other[start:][::-1])
            alike = len((own[:start] + own[end:]).strip())
            return (start, end) if start < end and alike * 4 >= len(own.strip()) else None
    return None
