"""Opening a session: in the app, with no screen, or for another program."""

import gc
import sys
from argparse import Namespace
from pathlib import Path

import msgspec

from legion_core.ledger import sessions
from legion_core.protocol.commands import Prompt, ShowMr
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.options import Options
from legion_core.protocol.slash import ABOUT_A_SESSION, split_slash
from legion_tui import __version__
from legion_tui.cli.grammar import SUBCOMMANDS, Run
from legion_tui.cli.options import folder_named, options_from, working_directory
from legion_tui.cli.output import at_terminal, say

LONGEST_PIPED = 4 * 2**20


def start(arguments: Namespace) -> int:
    prompt = " ".join(arguments.prompt)
    if arguments.mode == "rpc":
        if prompt:
            raise BadSetup("--mode rpc reads its prompts from stdin. For one given here, use --mode json.")
        from legion_tui.cli.pi import rpc_mode

        return rpc_mode(options_from(arguments, interactive=True))
    if arguments.print or arguments.mode == "json":
        return _without_screen(options_from(arguments, interactive=False), prompt, arguments.mode)
    _refuse_misplaced_command(arguments.prompt)
    _require_terminal('-p "PROMPT"')
    options = options_from(arguments, interactive=True)
    if not (flags := _for_a_new_engine(options)):
        options.session = options.session or _detached(Path(options.cwd))
    elif options.session and folder_named(options.session).engine_pid:
        cure = f"Leave that out, or run `legion pause --session {options.session}` first."
        raise BadSetup(f"Session {options.session} is running, so it cannot take {', '.join(flags)}. {cure}")
    return open_app(options, prompt or None)


def _for_a_new_engine(options: Options) -> list[str]:
    """The flags that were given, and that a running engine cannot take on."""
    given = {
        "--merge": options.merge,
        "--timeout": options.timeout_minutes,
        "--team": options.team,
        "--tools": options.tools is not None,
        "--provider": options.provider and not options.model,
        "--append-system-prompt": options.append_system_prompt,
        "--approve" if options.approve else "--no-approve": options.approve is not None,
        "--no-session": not options.keep,
    }
    return [flag for flag, value in given.items() if value]


def _refuse_misplaced_command(words: list[str]) -> None:
    """A slip of the fingers should not become a paid request."""
    if words and words[0] in SUBCOMMANDS:
        raise BadSetup(f"The command comes first, and its options after it: legion {' '.join(words)} ...")
    if words and words[0].isalpha() and len(words) < 3:
        from difflib import get_close_matches

        if close := get_close_matches(words[0], [*SUBCOMMANDS, "help", "version"], n=2, cutoff=0.8):
            meant = " or ".join(f"`legion {word if word in SUBCOMMANDS else f'--{word}'}`" for word in close)
            raise BadSetup(f"Did you mean {meant}? To say that to the model, type it in the app.")


def _without_screen(options: Options, prompt: str, mode: str) -> int:
    piped = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(LONGEST_PIPED + 1)
    if len(piped) > LONGEST_PIPED:
        raise BadSetup(f"Piped input is limited to {LONGEST_PIPED >> 20} MB. Save it, and name the file in the prompt.")
    from legion_tui.cli.headless import Printer, run_headless

    command = Prompt(prompt, piped=piped.decode("utf-8-sig", "replace").strip())
    if not (prompt.strip() or command.piped or options.session):
        raise BadSetup('-p needs a prompt, as in `legion -p "Fix the failing test"`, or -c to go on with a session.')
    if _is_about_a_session(prompt) and not options.session:
        from legion_tui.cli.act import send

        answer = send(folder_named(None), command)
        say(answer if mode == "text" else msgspec.json.encode({"type": "legion_output", "text": answer}).decode())
        return 0
    given = command if prompt.strip() or command.piped else None
    if mode == "json":
        from legion_tui.cli.pi import json_mode

        return json_mode(options, given)
    return run_headless(options, given, Printer)


def _is_about_a_session(prompt: str) -> bool:
    """Such a command would find nothing in a new one."""
    name, rest = split_slash(prompt.strip()) or ("", "")
    match name, rest.split():
        case "legion", ["doctor", "errors", *_]:
            return True
        case "legion", ["doctor" | "team", *_]:
            return False
    return name in ABOUT_A_SESSION


def _detached(cwd: Path) -> str | None:
    return next((folder.id for folder in sessions.folders(cwd) if folder.detached.exists() and folder.engine_pid), None)


def _require_terminal(instead: str) -> None:
    if not at_terminal():
        raise BadSetup(f"The app needs a terminal. Without one, use `legion {instead}`.")


def open_app(options: Options, prompt: str | None = None, agent: str | None = None) -> int:
    from legion_core.engine.opening import Opening

    opening = Opening(options)
    gc.disable()  # the imports make only objects that live for ever; `show` turns it on again
    from legion_tui.app import LegionApp, show

    return show(LegionApp(options, opening, Opening, prompt, agent))


def attach(arguments: Namespace) -> int:
    _require_terminal("status")
    cwd = working_directory()
    live = next((folder.id for folder in sessions.folders(cwd) if folder.engine_pid), None)
    folder = folder_named(arguments.session or live)
    options = Options(cwd=str(cwd), session=folder.id, resume=False, interactive=True)
    return open_app(options, agent=arguments.agent)


def replay(arguments: Namespace) -> int:
    _require_terminal("log")
    from legion_core.ledger.reader import reading
    from legion_tui.cli.act import send
    from legion_tui.replay.app import run

    folder = folder_named(arguments.session)
    with reading(folder.ledger) as reader:
        timeline = reader.timeline()
    return run(timeline, lambda name: send(folder, ShowMr(name)))


def acp(arguments: Namespace) -> None:
    if not all(Path(stream).is_fifo() or Path(stream).is_socket() for stream in ("/dev/stdin", "/dev/stdout")):
        raise BadSetup("An editor runs this, and speaks to it through pipes. Name it there as a custom agent.")
    options = options_from(arguments, interactive=True)
    from legion_core.servers.acp.agent import serve

    serve(options, __version__)


RUN: dict[str, Run] = {"attach": attach, "replay": replay, "acp": acp}
