"""`/permissions`: lists the rules, and adds or removes one."""

from itertools import groupby
from pathlib import Path

from legion_core.config import permissions
from legion_core.config.permissions import Rule
from legion_core.permissions.modes import Modes
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.permissions import EFFECTS, MODE_MEANINGS, MODES, Effect
from legion_core.supervisor.supervisor import Supervisor

USAGE = "/permissions allow | ask | deny | remove RULE, with a rule such as Bash(git push:*) or Read(./.env)"


def carry_out(supervisor: Supervisor, modes: Modes, line: str) -> str:
    word, _, rest = line.partition(" ")
    word = word.lower()
    rest = rest.strip()
    if len(rest) > 1 and rest[0] == rest[-1] and rest[0] in "'\"":
        rest = rest[1:-1]
    if not word:
        return _listing(supervisor)
    if word == "mode":
        mode = next((mode for mode in MODES if mode == rest.lower()), None)
        if mode is None:
            raise BadSetup(f"The modes are: {', '.join(MODES)}.")
        return modes.switch(mode)
    if word == "remove" and rest:
        return _remove(supervisor, rest)
    effect = next((effect for effect in EFFECTS if effect == word), None)
    if effect is None or not rest:
        raise BadSetup(f"Use {USAGE}.")
    add_rules(supervisor, effect, (rest,))
    return f"Saved for this project: {effect} {rest}"


def add_rules(supervisor: Supervisor, effect: Effect, texts: tuple[str, ...]) -> None:
    config = supervisor.config
    source = str(permissions.saved_file())
    rules = [permissions.parse_rule(effect, text, source, str(config.root)) for text in texts]
    for rule in rules:
        if rule.problem:
            raise BadSetup(f"{rule.text} is no rule: {rule.problem}.")
    permissions.save_rules(config.root, effect, texts)
    config.rules += [rule for rule in rules if rule not in config.rules]


def _remove(supervisor: Supervisor, text: str) -> str:
    config = supervisor.config
    options = supervisor.options
    found = [rule for rule in config.rules if rule.text == text]
    if not found:
        raise Refusal("NOT_FOUND", f"There is no rule {text}. /permissions lists them.")
    for rule in found:
        if rule.source != permissions.THIS_RUN:
            permissions.remove_rule(config.root, rule)
        else:
            options.allow = tuple(flag for flag in options.allow if flag.strip() != text)
        config.rules.remove(rule)
    return "\n".join(f"Removed: {rule.effect} {rule.text} ({_source(rule, config.root)})" for rule in found)


def _listing(supervisor: Supervisor) -> str:
    mode = supervisor.session.mode
    lines = [f"The mode is {mode}: {MODE_MEANINGS[mode]}."]
    in_order = sorted(supervisor.config.rules, key=lambda rule: rule.source)
    for source, rules in groupby(in_order, lambda rule: _source(rule, supervisor.config.root)):
        lines += ["", source, *map(_row, rules)]
    if not supervisor.config.rules:
        lines.append("There are no rules.")
    return "\n".join([*lines, "", USAGE])


def _row(rule: Rule) -> str:
    row = f"  {rule.effect:<5}  {rule.text}"
    return f"{row}  (cannot be used: {rule.problem})" if rule.problem else row


def _source(rule: Rule, project: Path) -> str:
    if rule.source == str(permissions.saved_file()):
        return "Your answers in this project"
    if rule.source == permissions.THIS_RUN:
        return "For this run"
    return rule.source.removeprefix(f"{project}/").replace(f"{Path.home()}/", "~/", 1)
