"""The real terminal: bytes that aren't keys, and a line that goes dead."""

import os
import signal
from contextlib import suppress

from textual.drivers.linux_driver import LinuxDriver


class Terminal(LinuxDriver):
    def run_input_thread(self) -> None:
        while not self.exit_event.is_set():
            try:
                # Textual gives up on bytes that aren't UTF-8, and on a key code that is no character.
                with suppress(ValueError, OverflowError):
                    super().run_input_thread()
            except OSError:  # the terminal has gone, whether or not its hang-up signal got here
                os.kill(os.getpid(), signal.SIGHUP)
                return
