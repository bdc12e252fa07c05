"""The `legion` command."""

import os
import signal
import sys
from importlib import import_module

from legion_tui import __version__
from legion_tui.cli.grammar import SUBCOMMANDS, parser_for


def main() -> int:
    while (spare := os.open(os.devnull, os.O_RDWR)) < 3:  # else a socket would take the place of a closed stream
        pass
    os.close(spare)
    # Bytes that are not UTF-8 cannot be stored or sent, so they are replaced at the door.
    words = [os.fsencode(word).decode(errors="replace") for word in sys.argv[1:]]
    name = words[0] if words and words[0] in SUBCOMMANDS else None
    arguments = parser_for(name).parse_intermixed_args(words[1:] if name else words)
    if name is None and arguments.version:
        print(f"legion {__version__}")
        return 0

    from legion_core.protocol.errors import Refusal
    from legion_tui.cli.output import complain

    module, _, function = (SUBCOMMANDS[name].run if name else "start:start").partition(":")
    try:
        code = int(getattr(import_module(f"legion_tui.cli.{module}"), function)(arguments) or 0)
        sys.stdout.flush()
    except Refusal as refusal:
        complain(f"legion: {refusal.message}")
        return refusal.exit_code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `legion log | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        complain(f"legion: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
        return 1
    return code
