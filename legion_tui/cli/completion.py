"""Completion scripts for bash, zsh and fish, made from the grammar."""

import re
from argparse import Namespace
from collections.abc import Iterator
from shlex import quote
from typing import NamedTuple

from legion_tui.cli.grammar import MAIN, SUBCOMMANDS, Argument, flag
from legion_tui.cli.output import say

_HELP, _VERSION = flag("-h", "--help", help="show help"), flag("-v", "--version", help="print the version")


class Word(NamedTuple):
    """An option, or with no `flags` a positional argument."""

    flags: tuple[str, ...]
    help: str
    takes_value: bool
    choices: str
    file: bool


def _word(argument: Argument) -> Word:
    names, settings = argument
    return Word(
        flags=names if names[0].startswith("-") else (),
        help=settings.get("help", ""),
        takes_value=not settings.get("action", "").startswith("store_"),
        choices=" ".join(settings.get("choices", ())),
        file="FILE" in settings.get("metavar", ""),
    )


def _commands() -> Iterator[tuple[str, list[Word], Word | None]]:
    """Each command's options and first positional argument. The last, with no name, is `legion` itself."""
    every = {name: command.arguments for name, command in SUBCOMMANDS.items()} | {"": (*MAIN, _VERSION)}
    for name, arguments in every.items():
        words = list(map(_word, (*arguments, _HELP)))
        yield name, [word for word in words if word.flags], next((word for word in words if not word.flags), None)


def bash() -> str:
    def offer(word: Word | None) -> str:
        return "files=1" if word and word.file else f"words={quote(word.choices if word else '')}"

    values, cases = [], []
    for name, options, first in _commands():
        for option in (option for option in options if option.takes_value):
            values.append(f"    {'|'.join(f'{name}:{each}' for each in option.flags)}) {offer(option)} flags= ;;")
        flags = quote(" ".join(each for option in options for each in option.flags))
        start = f"((COMP_CWORD == 2)) && {offer(first)}" if name else "((COMP_CWORD == 1)) && words=$commands"
        cases.append(f"    {name}:*) flags={flags}; {start} ;;")
    branches = "\n".join(values + cases)
    return f"""\
_legion() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} commands={quote(" ".join(SUBCOMMANDS))} command= words= flags= files= line
  ((COMP_CWORD > 1)) && [[ " $commands " == *" ${{COMP_WORDS[1]}} "* ]] && command=${{COMP_WORDS[1]}}
  case "$command:${{COMP_WORDS[COMP_CWORD - 1]}}" in
{branches}
  esac
  [[ $current == -* ]] && words=$flags files=
  COMPREPLY=()
  while IFS= read -r line; do COMPREPLY+=("$line"); done < <(compgen ${{files:+-f}} -W "$words" -- "$current")
  [[ -z $files ]] || compopt -o filenames 2>/dev/null
  return 0
}}
complete -F _legion legion
"""


def zsh() -> str:
    def action(word: Word) -> str:
        return "_files" if word.file else f"({word.choices})" if word.choices else " "

    cases = []
    for name, options, first in _commands():
        specs = [
            f"{each}[{re.sub(r'[][:]', '', option.help)}]" + f":value:{action(option)}" * option.takes_value
            for option in options
            for each in option.flags
        ]
        specs += [f"1:argument:{action(first)}"] if name and first else ["1:command:_legion_commands"] * (not name)
        shift = "shift words; ((CURRENT--)); " * bool(name)
        pattern = f"{name}:1" if name else "*"
        cases.append(f"    {pattern}) {shift}_arguments {' '.join(map(quote, [*specs, '*:argument: ']))} ;;")
    commands = " ".join(quote(f"{name}:{command.help}") for name, command in SUBCOMMANDS.items())
    branches = "\n".join(cases)
    return f"""\
#compdef legion
_legion_commands() {{
  local -a commands=({commands})
  _describe command commands
}}
_legion() {{
  case "$words[2]:$((CURRENT > 2))" in
{branches}
  esac
}}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _legion "$@"; else compdef _legion legion; fi
"""


def fish() -> str:
    def values(word: Word) -> str:
        return " -F" if word.file else f" -a {quote(word.choices)}" * bool(word.choices)

    lines = ["complete -c legion -f"]
    for name, command in SUBCOMMANDS.items():
        lines.append(f"complete -c legion -n '__fish_is_first_arg' -a {name} -d {quote(command.help)}")
    for name, options, first in _commands():
        seen = f"__fish_seen_subcommand_from {name or ' '.join(SUBCOMMANDS)}"
        start = f"complete -c legion -n {quote(seen if name else f'not {seen}')}"
        if first and values(first):
            lines.append(f"{start} -n '__fish_is_nth_token 2'{values(first)}")
        for option in options:
            flags = " ".join(f"-l {each[2:]}" if each[1] == "-" else f"-s {each[1]}" for each in option.flags)
            needs = (" -r" if option.file else " -x") * option.takes_value
            lines.append(f"{start} {flags}{needs}{values(option)} -d {quote(option.help)}")
    return "\n".join(lines)


def completion(arguments: Namespace) -> None:
    say({"bash": bash, "zsh": zsh, "fish": fish}[arguments.shell]())
