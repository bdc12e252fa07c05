"""From flags to the session that they mean, and the options to open it with."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from legion_core.ledger import sessions
from legion_core.ledger.sessions import Folder
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.options import Options
from legion_tui.cli.output import at_terminal, say, say_table


def working_directory() -> Path:
    try:
        cwd = os.getcwd()
        cwd.encode()
    except FileNotFoundError:
        raise BadSetup("The working directory has been deleted. Change to one that exists.") from None
    except UnicodeEncodeError:
        raise BadSetup("The working directory's name is not UTF-8. Rename it, or work elsewhere.") from None
    return Path(cwd)


def folder_named(wanted: str | None) -> Folder:
    return sessions.find(working_directory(), wanted)


def name_others(arguments: Namespace, folder: Folder, command: str) -> None:
    """A command that names no session takes the latest, though the work may be in another."""
    from legion_tui.cli.output import complain

    for other in () if arguments.session else sessions.folders(working_directory()):
        if other.id != folder.id and other.engine_pid:
            complain(f"That is session {folder.id}. Another is live: legion {command} --session {other.id}")


def options_from(arguments: Namespace, *, interactive: bool) -> Options:
    given = vars(arguments)
    resumed = given.get("continue") or given.get("resume") is not None
    # An engine in this process takes its orders by no socket, so here is where an agent's are refused.
    commands = given.get("mode") == "rpc" or " ".join(given.get("prompt", ())).lstrip().startswith("/")
    allow = tuple(given.get("allow") or ())
    if allow or arguments.merge or arguments.approve or arguments.max_cost is not None or resumed or commands:
        from legion_core.engine.guard import refuse_agents

        refuse_agents(os.getpid(), "That order")
    tools = given.get("tools")
    return Options(
        cwd=str(working_directory()),
        session=folder_named(arguments.resume or _pick(arguments, interactive)).id if resumed else None,
        model=arguments.model,
        provider=arguments.provider,
        thinking=arguments.thinking,
        tools=None if tools is None else _tool_names(tools),
        append_system_prompt="\n\n".join(map(_text_or_file, given.get("append_system_prompt") or ())) or None,
        keep=not given.get("no_session"),
        team=arguments.team,
        approve=arguments.approve,
        allow=allow,
        permission_mode=given.get("permission_mode"),
        merge=arguments.merge,
        max_cost=arguments.max_cost,
        timeout_minutes=arguments.timeout,
        interactive=interactive,
    )


def _tool_names(listed: str) -> list[str]:
    return [name.strip().lower() if "__" not in name else name.strip() for name in listed.split(",") if name.strip()]


def _text_or_file(value: str) -> str:
    is_file = os.path.exists(value) and not os.path.isdir(value)  # or a pipe, as from <(command)
    return Path(value).read_text(encoding="utf-8-sig", errors="replace") if is_file else value


def _pick(arguments: Namespace, interactive: bool) -> str | None:
    """`-r` with no id asks which, if there is a choice and someone to ask. None is the latest."""
    if arguments.resume != "" or not interactive or not at_terminal():
        return None
    from legion_core.ledger.inbox import latest_sessions

    if len(known := latest_sessions(working_directory())[0]) < 2:
        return None
    say_table([(number, *summary.row()) for number, summary in enumerate(known, 1)], "")
    say("Which one? [1]")
    if not (typed := sys.stdin.readline()):
        raise Refusal("CANCELLED", "No session was chosen.")
    answer = typed.strip() or "1"
    return known[int(answer) - 1].id if answer.isdecimal() and 0 < int(answer) <= len(known) else answer
