"""Reads the real terminal.

Textual's own reader wakes ten times a second, crashes on bytes that aren't UTF-8, and spins on a line that has died.
"""

import os
import select
import signal
from codecs import getincrementaldecoder
from contextlib import suppress
from threading import Event

from textual._xterm_parser import XTermParser
from textual.constants import ESCAPE_DELAY
from textual.drivers.linux_driver import LinuxDriver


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
        parser, decode = XTermParser(), getincrementaldecoder("utf-8")("replace").decode
        patience: float | None = None  # only a pause tells Esc from the start of a longer key
        while not self.exit_event.is_set():
            ready, _, _ = select.select([self.fileno, self.exit_event], [], [], patience)
            text = decode(self._read()) if self.fileno in ready else ""
            text = text.replace("\x1b\r", "\n")  # alt+enter, which Textual would take for enter
            patience = ESCAPE_DELAY + 0.005 if text else None
            try:
                for message in parser.feed(text) if text else parser.tick():
                    self.process_message(message)
            except (ValueError, OverflowError):  # a key code that is no character
                parser = XTermParser()

    def _read(self) -> bytes:
        with suppress(OSError):
            if data := os.read(self.fileno, 1 << 16):
                return data
        os.kill(os.getpid(), signal.SIGHUP)  # the terminal has gone, and its hang-up did not get here
        return b""
