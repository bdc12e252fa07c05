"""Refuses what a model gives that would have no effect, since it would go on believing that it had."""

import re
import shlex
from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import fields

from legion_core.protocol.errors import Refusal
from legion_core.protocol.tools import Arguments

_SETTING_UP = ("cd", "pushd", "export", "source", ".", "set", "unset")
_ASSIGNMENT = r"[A-Za-z_]\w*=[^`]*"


def refuse_ignored(given: Arguments, action: str, used: Collection[str]) -> None:
    """`used` has the names that a model sees. Some models fill every field, so a blank one counts as left out."""
    values = {field.encode_name: getattr(given, field.name) for field in fields(given)}
    del values["action"]
    _refuse_unused(values, action, used)


def refuse_unknown(given: object, schema: dict[str, Any], what: str) -> None:
    """Parsing drops a name that is misspelt, or is another program's, without a word."""
    if isinstance(given, list) and "items" in schema:
        for item in given:
            refuse_unknown(item, schema["items"], f"An item of {what}")
    elif isinstance(given, dict) and "properties" in schema:
        _refuse_unused(given, what, schema["properties"])
        for name, part in schema["properties"].items():
            refuse_unknown(given.get(name), part, f"`{name}`")


def _refuse_unused(values: dict[str, Any], action: str, used: Collection[str]) -> None:
    if ignored := [name for name, value in values.items() if value and name not in used]:
        takes = f"It takes {_quoted(used)}." if used else "It takes no arguments."
        raise Refusal("INVALID_PARAMS", f"{action} would ignore {_quoted(ignored)}, so nothing was done. {takes}")


def _quoted(names: Collection[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def refuse_idle_commands(commands: Sequence[str]) -> None:
    """Each verify command has a shell of its own, so one that only prepares the shell prepares nothing."""
    for place, command in enumerate(commands):
        if _only_sets_up(command):
            check = next((later for later in commands[place:] if not _only_sets_up(later)), "YOUR-CHECK")
            why = f"Each verify command runs in a shell of its own, so `{command}` would have no effect."
            cure = f"Put it in front of each command that needs it: {command.rstrip('; &')} && {check}"
            raise Refusal("INVALID_PARAMS", f"{why} {cure}")


def _only_sets_up(command: str) -> bool:
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=";&|")
    lexer.whitespace_split = True
    lexer.commenters = ""  # a comment would hide the lines after it
    steps: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word and not word.strip(";&|"):
                steps.append([])
            else:
                steps[-1].append(word)
    except ValueError:
        return False  # the shell will say what is wrong with it
    steps = [words for words in steps if words]
    return bool(steps) and all(words[0] in _SETTING_UP or all(map(_is_assignment, words)) for words in steps)


def _is_assignment(word: str) -> bool:
    return bool(re.fullmatch(_ASSIGNMENT, word)) and "$(" not in word
