"""Shell completion. Each shell's script only asks `legion completion SHELL --line=...`, and the grammar answers."""

import shlex
from argparse import SUPPRESS, Namespace
from contextlib import suppress
from typing import Any

from legion_core.protocol.errors import Refusal
from legion_tui.cli.grammar import MAIN, SUBCOMMANDS, flag
from legion_tui.cli.output import say

Offers = dict[str, str]  # each word, and what it stands for

FILES = 9  # the exit code that tells a script to complete a file's name, which its shell does best
_HELP = flag("-h", "--help", help="show help")

SCRIPTS = {
    "bash": f"""\
_legion() {{
  local offers word
  offers=$(legion completion bash "--line=${{COMP_LINE:0:COMP_POINT}}" 2>/dev/null)
  if (($? == {FILES})); then
    offers=$(compgen -f -- "$2")
    compopt -o filenames 2>/dev/null
  fi
  COMPREPLY=()
  while IFS= read -r word; do [[ -z $word ]] || COMPREPLY+=("$word"); done <<<"$offers"
}}
complete -F _legion legion""",
    "zsh": f"""\
#compdef legion
_legion() {{
  local -a offers
  offers=(${{(f)"$(legion completion zsh "--line=${{words[1,CURRENT-1]}} $QIPREFIX$PREFIX" 2>/dev/null)"}})
  if (($? == {FILES})); then
    compset -P '--*='
    _files
  else
    _describe -V legion offers
  fi
}}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _legion "$@"; else compdef _legion legion; fi""",
    "fish": f"""\
function _legion
  legion completion fish --line=(commandline -cp | string collect) 2>/dev/null
  test $status = {FILES}; and complete -C "_legion_file "(commandline -ct)  # as for a command that fish does not know
end
complete -c legion -f -k -a '(_legion)'""",
}


def completion(arguments: Namespace) -> int:
    if arguments.line is None:
        say(SCRIPTS[arguments.shell])
        return 0
    *before, current = _words(arguments.line)
    if (offers := offers_for(before[1:], current)) is None:
        return FILES
    for word, meaning in offers.items():
        if word.startswith(current) and word.isprintable():
            say(_spelt(arguments.shell, word, "".join(filter(str.isprintable, meaning[:70])), current))
    return 0


def _words(line: str) -> list[str]:
    """The last is the one being typed, which may be empty or lack its closing quote."""
    for closing in ("", "'", '"'):
        with suppress(ValueError):
            *before, current = shlex.split(f"{line}\0{closing}")
            return [*before, current[:-1]]
    return [""]


def _spelt(shell: str, word: str, meaning: str, current: str) -> str:
    if shell == "bash":  # for which a word begins anew after = or :
        return shlex.quote(word[max(current.rfind("="), current.rfind(":")) + 1 :])
    if shell == "zsh":
        word = word.replace(":", r"\:")
    return {"zsh": ":", "fish": "\t"}[shell].join(filter(None, [word, meaning]))


def offers_for(before: list[str], current: str) -> Offers | None:
    """What may follow these words. None stands for a file's name."""
    name = before[0] if before and before[0] in SUBCOMMANDS else None
    arguments = (*(SUBCOMMANDS[name].arguments if name else MAIN), _HELP)
    options = {each: settings for names, settings in arguments for each in names if each.startswith("-")}
    valued = {each for each, settings in options.items() if not settings.get("action", "").startswith("store_")}
    pairs = list(zip(["", *before], before, strict=False))[bool(name) :]
    session = next((word for last, word in pairs if last == "--session"), None)
    option, equals, _ = current.partition("=")
    if equals and option in valued:
        values = _values(options[option], session)
        return values and {f"{option}={word}": meaning for word, meaning in values.items()}
    if current.startswith("-"):
        return {each: settings["help"] for each, settings in options.items() if settings["help"] != SUPPRESS}
    if before and before[-1] in valued:
        return _values(options[before[-1]], session)
    if not before:
        return {name: command.help for name, command in SUBCOMMANDS.items()}
    given = sum(last not in valued and not word.startswith("-") for last, word in pairs)
    wanted = [settings for names, settings in arguments if not names[0].startswith("-")][given:]
    return _values(wanted[0], session) if wanted else {}


def _values(settings: dict[str, Any], session: str | None) -> Offers | None:
    kind = settings.get("metavar", "")
    if "FILE" in kind:
        return None
    if kind in ("NAME", "ID") or kind.startswith("PROVIDER/"):
        with suppress(Refusal):  # there is no session, or the configuration does not load
            return _look_up(kind, session)
    return dict.fromkeys(settings.get("choices", ()), "")


def _look_up(kind: str, session: str | None) -> Offers:
    from legion_tui.cli.options import folder_named, working_directory
    from legion_tui.cli.show import latest_sessions

    if kind == "NAME":
        nodes = folder_named(session).view().nodes.values()
        return {name: f"{node.role}, {node.status}" for node in nodes for name in (node.name, node.id)}
    if kind == "ID":
        return {one.id: one.title for one in latest_sessions()[0]}
    from legion_core.config.load import load_config

    return {model.name: "" for model in load_config(working_directory()).models.usable()}
