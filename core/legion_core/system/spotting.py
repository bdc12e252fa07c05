"""Finds secrets in output: whole or in part, and in the forms in which ordinary commands print them."""

import re
import struct
from binascii import b2a_base64
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import compress

PART = 16  # characters. A shorter part of a secret is left alone.
WORDY_PART = 24  # for lower-case words, which may be a project's name too
SHORTEST = 8  # local servers are given stand-ins such as "none" or "ollama", and masking those would garble code

Span = tuple[int, int]

_FILLER = b" \t\r\n\0\\'\"+"  # what wrapping, quoting, columns and UTF-16 add. Secrets and output both lose it.
_IS_KEPT = bytes(byte not in _FILLER for byte in range(256))
_ARMOUR = rb"-----[A-Z ]+-----"
_ESCAPE = rb"%([0-9A-Fa-f]{2})|\\x([0-9A-Fa-f]{2})|\\u([0-9A-Fa-f]{4})|\\[nrt]|&(amp|lt|gt|quot|#x?[0-9]{2});"
_ESCAPE += rb"|\x1b\[[0-9;]*[mK]"  # colour, as `grep` puts around a match
_ENTITIES = {b"amp": b"&", b"lt": b"<", b"gt": b">"}
_DUMP_ROW = rb"0(?<![^\n]0)[0-9a-f]{5,7}(?::((?: [0-9A-Fa-f]{2,8})+).*| (.{0,300}?)(?:  [|>].*[|<])?(?![^\n]))"
# An escape or a row that the end of a chunk has cut.
_TORN = rb"(?:0(?<![^\n]0)(?:[0-9a-f]{5,7}[: ].*|[0-9a-f]{0,7})|%\w?|\\(?:[ux]\w{0,3})?|&[\w#]{0,4}|\x1b[\[0-9;]*)\Z"
_TAIL = 400  # bytes in which a few rows of a dump fit


def in_base64(data: bytes) -> set[bytes]:
    """How it shows within base64, as in a header or a manifest, at each of the three places where it may start."""
    parts = [data[start : start + (len(data) - start) // 3 * 3] for start in range(3)]
    return {b2a_base64(part, newline=False) for part in parts}


def _forms(secret: bytes) -> Iterator[bytes]:
    secret = re.sub(_ARMOUR, b"", secret) if secret.startswith(b"-----") else secret
    yield from (secret, secret[::-1])
    if len(re.findall(rb"\d\D", secret)) > 1:  # words in another case may well be names in the project
        yield from (secret.lower(), secret.upper())
    for encoded in in_base64(secret):
        yield encoded
        yield encoded.replace(b"+", b"-").replace(b"/", b"_")
    yield secret.hex().encode()
    yield secret.hex().upper().encode()
    for start in range(2):  # `od` and `hexdump` print words, each with its second byte first
        words = struct.unpack_from(f"<{(len(secret) - start) // 2}H", secret, start)
        yield b"%04x" * len(words) % words
        yield b"%06o" * len(words) % words


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if digits := escape[1] or escape[2]:
        return bytes([int(digits, 16)])
    return chr(int(escape[3], 16)).encode(errors="replace") if escape[3] else _ENTITIES.get(escape[4], b"")


def _cells(row: re.Match[bytes]) -> bytes:
    return row[1] or row[2]


class _Reading:
    """Some output with one kind of encoding undone, and no filler."""

    def __init__(self, data: bytes, matches: list[re.Match[bytes]], decode: Callable[[re.Match[bytes]], bytes]) -> None:
        self._parts: list[tuple[bytes, int, int | None]] = []  # each with its start, and its end if it was decoded
        done = 0
        for match in matches:
            self._parts += [(data[done : match.start()], done, None), (decode(match), *match.span())]
            done = match.end()
        self._parts.append((data[done:], done, None))
        self._decoded = b"".join(part for part, _, _ in self._parts)
        self.text = self._decoded.translate(None, _FILLER)

    @cached_property
    def _origins(self) -> tuple[list[int], list[int]]:
        starts: list[int] = []
        ends: list[int] = []
        for part, start, end in self._parts:
            starts += (start for _ in part) if end else range(start, start + len(part))
            ends += (end for _ in part) if end else range(start + 1, start + len(part) + 1)
        kept = self._decoded.translate(_IS_KEPT)
        return list(compress(starts, kept)), list(compress(ends, kept))

    def origin(self, start: int, end: int) -> Span:
        """Where that part of `text` was in the output."""
        return self._origins[0][start], self._origins[1][end - 1]


def _readings(data: bytes) -> Iterator[_Reading]:
    yield _Reading(data, [], _cells)
    if any(mark in data for mark in b"%\\&\x1b") and (escapes := list(re.finditer(_ESCAPE, data))):
        yield _Reading(data, escapes, _unescaped)
    if (data.startswith(b"0") or b"\n0" in data) and (rows := list(re.finditer(_DUMP_ROW, data))):
        yield _Reading(data, rows, _cells)


def _eights(data: bytes) -> memoryview:
    return memoryview(data)[: len(data) & ~7].cast("Q")


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _places(needles: Collection[bytes], data: bytes) -> Iterator[Span]:
    for needle in filter(data.__contains__, needles):
        yield from (match.span() for match in re.finditer(re.escape(needle), data))


class Spotter:
    """Any 16 bytes hold 8 that start at a multiple of 8. So output is looked up 8 bytes at a time, at a cost that is
    the same for any number of secrets, and only a hit is looked at closely."""

    def __init__(self, secrets: Collection[bytes]) -> None:
        forms = {form.translate(None, _FILLER) for secret in secrets for form in _forms(secret)}
        self._forms = {form for form in forms if len(form) >= SHORTEST}
        self._short = [form for form in self._forms if len(form) < PART]
        self._with_filler = [secret for secret in secrets if secret not in forms]
        self._all = b"\n".join([b"", *self._forms, b""])
        self._eights = {eight for start in range(8) for eight in _eights(self._all[start:])}

    @cached_property
    def _parts(self) -> set[bytes]:
        return {form[start : start + PART] for form in self._forms for start in range(len(form) - PART + 1)}

    def spans(self, data: bytes) -> list[Span]:
        """In order, and apart from each other."""
        found = list(_places(self._with_filler, data))
        for reading in _readings(data):
            found += [reading.origin(*span) for span in self._spans_in(reading.text)]
        return _joined(found)

    def _spans_in(self, text: bytes) -> Iterator[Span]:
        yield from _places(self._short, text)
        eights = _eights(text)
        if self._eights.isdisjoint(eights):
            return
        hits = compress(range(0, len(text), 8), map(self._eights.__contains__, eights))
        starts = (start for hit in hits for start in range(max(hit - 8, 0), hit + 1))
        for start, end in _joined([(at, at + PART) for at in starts if text[at : at + PART] in self._parts]):
            part = text[start:end]
            if len(part) >= WORDY_PART or re.search(rb"[^a-z_./:-]", part) or part in self._forms:
                yield start, end

    def unfinished(self, data: bytes) -> int:
        """Where an ending begins that more output could turn into a secret."""
        tail = data[-_TAIL:]
        torn = re.search(_TORN, tail)
        cut = torn.start() if torn else len(tail)
        for reading in _readings(tail[:cut]):
            text = reading.text
            if length := self._open_ending(text, ends_line=tail.endswith(b"\n")):
                cut = min(cut, reading.origin(len(text) - length, len(text))[0])
        return len(data) - len(tail) + cut

    def _open_ending(self, text: bytes, *, ends_line: bool) -> int:
        """Its length. A finished line may be a server's last for hours, so it waits only if a secret starts in it."""
        found = 0
        for length in range(1, min(len(text), WORDY_PART) + 1):
            ending = text[-length:]
            if ending not in self._all:
                break
            if not ends_line or (length >= 4 and b"\n" + ending in self._all and ending not in self._forms):
                found = length
        return found
