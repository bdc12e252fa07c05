"""Reads the real terminal.

Textual's own reader wakes ten times a second, crashes on bytes that aren't UTF-8, and spins on a line that has died.
In a paste it takes what follows an escape for keys, so that a coloured log would press Enter.
"""

import os
import re
import select
import signal
from codecs import getincrementaldecoder
from collections.abc import Iterator
from contextlib import suppress
from threading import Event

from textual.constants import ESCAPE_DELAY
from textual.drivers.linux_driver import LinuxDriver
from textual.events import Key, Paste
from textual.message import Message

from legion_tui.widgets.internals import XTermParser

_PASTE_START = "\x1b[200~"
_PASTE_END = "\x1b[201~"
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")  # all but tabs and line ends
_LINES = re.compile(r"\S[ \t]*[\r\n]\s*\S")  # nor does anybody type on after Enter within one read
BURST = 128  # characters in one read. Nobody types so many, so they are a paste that the terminal did not mark
# Each letter, and the one that its key has on a US keyboard: Russian, then Ukrainian and Belarusian, then Greek.
_LATIN = str.maketrans(
    "йцукенгшщзфывапролдячсмить" "іў" "ςερτυθιοπασδφγηξκλζχψωβνμ",
    "qwertyuiopasdfghjklzxcvbnm" "so" "wertyuiopasdfghjklzxcvbnm",
)  # fmt: skip


def _on_any_layout(message: Message) -> Message:
    """`ctrl+с` in Cyrillic is `ctrl+c`."""
    if isinstance(message, Key) and message.key.startswith(("ctrl+", "alt+")) and not message.key.isascii():
        return Key(message.key.lower().translate(_LATIN), None)
    return message


class Input:
    """Turns what the terminal sends into keys, clicks and pastes."""

    def __init__(self) -> None:
        self._parser = XTermParser()
        self._pasted: list[str] | None = None
        self._burst: list[str] = []

    def feed(self, text: str) -> Iterator[Message]:
        """No text means that time has passed."""
        if not text:
            yield from self._end_burst()
            yield from map(_on_any_layout, self._parser.tick())
        while text:
            if self._pasted is None:
                keys, begun, text = text.partition(_PASTE_START)
                self._pasted = [] if begun else None
                yield from self._unmarked(keys)
                if begun:
                    yield from self._end_burst()
                continue
            self._pasted.append(text)
            if _PASTE_END not in "".join(self._pasted[-len(_PASTE_END) :]):  # it may have come in pieces
                return
            pasted, _, text = "".join(self._pasted).partition(_PASTE_END)
            self._pasted = None
            yield Paste(pasted)

    def _unmarked(self, text: str) -> Iterator[Message]:
        """A burst lasts until a pause, or a key that is no text."""
        plain = _CONTROL.split(text, 1)[0]
        if self._burst or len(plain) >= BURST or _LINES.search(plain):
            self._burst.append(plain)
            text = text.removeprefix(plain)
        if text:
            yield from self._end_burst()
            yield from self._keys(text)

    def _end_burst(self) -> Iterator[Message]:
        """One line and Enter is a message that a program has typed, and is sent. More lines never are."""
        text = "".join(self._burst)
        self._burst = []
        if text.endswith("\r") and text.count("\r") == 1:
            yield Paste(text[:-1])
            yield Key("enter", "\r")
        elif text:
            yield Paste(text)

    def _keys(self, text: str) -> Iterator[Message]:
        text = text.replace("\x1b\r", "\n")  # alt+enter, which Textual would take for enter
        try:
            yield from map(_on_any_layout, self._parser.feed(text))
        except (ValueError, OverflowError):  # a key code that is no character
            self._parser = XTermParser()


class Selectable(Event):
    """An event that `select` can wait for."""

    def __init__(self) -> None:
        super().__init__()
        self._heard, self._told = os.pipe()

    def fileno(self) -> int:
        return self._heard

    def set(self) -> None:
        super().set()
        os.write(self._told, b".")

    def clear(self) -> None:
        super().clear()
        os.read(self._heard, 1)


class Terminal(LinuxDriver):
    exit_event: Selectable

    def start_application_mode(self) -> None:
        if not isinstance(self.exit_event, Selectable):
            self.exit_event = Selectable()
        super().start_application_mode()  # type: ignore[no-untyped-call]

    def run_input_thread(self) -> None:
        parser = Input()
        decode = getincrementaldecoder("utf-8")("replace").decode
        patience: float | None = None  # only a pause tells Esc from the start of a longer key
        while not self.exit_event.is_set():
            ready, _, _ = select.select([self.fileno, self.exit_event], [], [], patience)
            text = decode(self._read()) if self.fileno in ready else ""
            patience = ESCAPE_DELAY + 0.005 if text else None
            for message in parser.feed(text):
                self.process_message(message)

    def _read(self) -> bytes:
        with suppress(OSError):
            if data := os.read(self.fileno, 1 << 16):
                return data
        os.kill(os.getpid(), signal.SIGHUP)  # the terminal has gone, and its hang-up did not get here
        return b""
