"""Shell completion, by `argcomplete`, on the grammar's own parsers."""

import os
from argparse import Action, Namespace
from contextlib import suppress
from typing import Any, cast

import argcomplete
from argcomplete.completers import BaseCompleter, FilesCompleter

from legion_core.protocol.errors import Refusal
from legion_tui.cli.grammar import SUBCOMMANDS, parser_for
from legion_tui.cli.output import say

Offers = dict[str, str]  # each word, and what it stands for


def completion(arguments: Namespace) -> None:
    say(argcomplete.shellcode(["legion"], use_defaults=False, shell=arguments.shell))


def complete() -> None:
    """Answers the shell's script, and exits."""
    line = os.environ["COMP_LINE"]
    *_, before, _ = argcomplete.split_line(line, int(os.environ["COMP_POINT"]))
    name = before[1] if len(before) > 1 and before[1] in SUBCOMMANDS else None
    if name:
        os.environ["_ARGCOMPLETE"] = "2"  # its parser's arguments begin one word later

    def offers(action: Action, parsed_args: Namespace, prefix: str, **_: Any) -> Offers:
        if action.dest == "prompt":
            return {name: command.help for name, command in SUBCOMMANDS.items()} if len(before) == 1 else {}
        with suppress(Refusal):  # there is no session, or the configuration does not load
            found = _values(str(action.metavar), prefix, getattr(parsed_args, "session", None))
            return {word: "".join(filter(str.isprintable, text[:70])) for word, text in found.items()}
        return {}

    completer = cast(BaseCompleter, offers)  # it takes any callable
    argcomplete.autocomplete(parser_for(name), always_complete_options=False, default_completer=completer)


def _values(kind: str, prefix: str, session: str | None) -> Offers:
    if "FILE" in kind:
        return dict.fromkeys(FilesCompleter()(prefix), "")
    if kind == "NAME":
        from legion_tui.cli.options import folder_named

        nodes = folder_named(session).view().nodes.values()
        return {name: f"{node.role}, {node.status}" for node in nodes for name in (node.name, node.id)}
    if kind == "ID":
        from legion_core.ledger.inbox import latest_sessions
        from legion_tui.cli.options import working_directory

        return {one.id: one.title for one in latest_sessions(working_directory())[0]}
    if kind.startswith("PROVIDER/"):
        from legion_core.config.load import load_config
        from legion_tui.cli.options import working_directory

        return {model.name: "" for model in load_config(working_directory()).models.usable()}
    return {}
