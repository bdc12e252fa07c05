"""A command's output, rid of terminal escapes, masked and capped while it is read."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from legion_core.system.masking import StreamMask

HEAD = 12_000
TAIL = 36_000  # with the head and the notes that are added, under 50 KB
SPILL_LIMIT = 16 << 20
SESSION_LIMIT = 256 << 20  # of all saved output in one folder
_PLAIN = os.O_NOFOLLOW | os.O_NONBLOCK  # agents can write in that folder, and might put a link or a pipe there

# Colours and cursor moves; titles and links; the short ones. Compiled on first use, since most output has none.
_ESCAPE = rb"\x1b(?:\[[ -?]{0,64}[@-~]|\][^\a\x1b\n]{0,2000}(?:\a|\x1b\\)|[ -/]?[0-Z\\^-~])"
_UNFINISHED = rb"\x1b(?:\[[ -?]{0,64}|\][^\a\x1b\n]{0,2000}\x1b?|[ -/])?\Z"


class Capture:
    """Keeps the head and the tail. Once there is more than that, everything also goes to a file in `spill_dir`."""

    def __init__(self, secrets: Iterable[str], spill_dir: str) -> None:
        self._mask = StreamMask(secrets)
        self._escape = b""  # the start of one, which the next chunk may finish
        self._unread = b""  # the latest of a flood, of which only the end is worth masking
        self._kept = bytearray()
        self.total = 0
        self._spill_dir = spill_dir
        self.spill: str | None = None
        self._spilled = 0
        self._can_spill = True

    def feed(self, chunk: bytes) -> None:
        chunk = self._escape + chunk
        self._escape = b""
        if b"\x1b" in chunk:  # before masking, or a colour inside a key would hide it
            if unfinished := re.compile(_UNFINISHED).search(chunk, max(len(chunk) - 2100, 0)):
                chunk = chunk[: unfinished.start()]
                self._escape = unfinished[0]
            chunk = re.sub(_ESCAPE, b"", chunk)
        if self._spilled < SPILL_LIMIT:
            self._keep(self._mask.feed(chunk))
        else:
            flood = self._unread + chunk
            self._unread = flood[-2 * TAIL :]
            self.total += len(flood) - len(self._unread)

    def recent(self) -> str:
        if self._unread:
            self._keep(self._mask.feed(self._unread))
            self._unread = b""
        return self._kept[-4000:].decode(errors="replace")

    def finish(self) -> str:
        self._keep(self._mask.flush(self._unread + self._escape))
        # Cut as text, since a byte that is not UTF-8 grows to three.
        text = self._kept.decode(errors="replace").encode()
        if self.total == len(self._kept) and len(text) <= HEAD + TAIL:
            return text.decode()
        if self.spill is None:
            self._write(bytes(self._kept))
        note = f"{self.total:,} bytes of output, cut here"
        if self._spilled:
            part = "All of it is" if self._spilled == self.total else f"The first {self._spilled:,} bytes are"
            note += f". {part} in {self.spill}"
        return f"{text[:HEAD].decode(errors='ignore')}\n[{note}]\n{text[-TAIL:].decode(errors='ignore')}"

    def _keep(self, data: bytes) -> None:
        self.total += len(data)
        self._kept += data
        if len(self._kept) > HEAD + TAIL:
            self._write(data if self.spill else bytes(self._kept))
            del self._kept[HEAD:-TAIL]

    def _write(self, data: bytes) -> None:
        self.spill = self.spill or os.path.join(self._spill_dir, f"output-{os.urandom(4).hex()}.log")
        if not self._can_spill:
            return
        self._can_spill = False
        with suppress(OSError):  # a full disk loses the middle of the output, not the command
            if not self._spilled:
                os.makedirs(self._spill_dir, 0o700, exist_ok=True)
                _make_room(self._spill_dir)
            with open(self.spill, "ab", opener=lambda path, flags: os.open(path, flags | _PLAIN, 0o600)) as file:
                count = file.write(data[: SPILL_LIMIT - self._spilled])
            self._spilled += count
            self._can_spill = self._spilled < SPILL_LIMIT


class Log(Capture):
    """Writes to `spill` as the output comes. When the file is full it starts again, since the latest matters most."""

    def begin(self, so_far: str) -> str:
        self._write(so_far.encode())
        assert self.spill
        return self.spill

    def _keep(self, data: bytes) -> None:
        if self.spill and self._spilled + len(data) >= SPILL_LIMIT:
            with suppress(OSError):
                os.unlink(self.spill)
            self._spilled = 0
        self._can_spill = True
        self._write(data)


def _make_room(folder: str) -> None:
    """Deletes the oldest output, so that one more file of the largest size stays within the limit."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:  # another process may be doing the same
        room = SESSION_LIMIT - SPILL_LIMIT
        for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime, reverse=True):
            room -= entry.stat().st_size
            if room < 0:
                os.unlink(entry)
