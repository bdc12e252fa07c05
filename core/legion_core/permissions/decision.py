"""The one decision about a call: run it, and with what access; ask the user first; or refuse it."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from glob import iglob
from itertools import islice
from typing import Literal

from msgspec import Struct, field

from legion_core.config.permissions import LOCAL_GIT, Rule
from legion_core.config.rule_paths import Place, covers
from legion_core.permissions import commands
from legion_core.permissions.git_commands import git_command
from legion_core.permissions.script import UNKNOWN, Part, Script
from legion_core.protocol.permissions import Mode
from legion_core.protocol.tools import Access
from legion_core.system.files import within

PLAN_MODE = "The user has turned plan mode on, so nothing may change. Go on reading, and end with your plan."
GIT_ALONE = (
    "Nothing was run. Local git (add, commit, switch, stash) must be alone in its call. "
    "Send the rest in another, and git push, pull or fetch in one of its own, with `outside`."
)
SCRATCH = (
    "Nothing was written. Make a scratch file with bash, whose /tmp is your own. "
    "If the user wants a file at this very path, make it with bash and `outside`."
)
# They may stand beside git in a command that can write to `.git`, since no argument makes them write or run anything.
_READERS = ("cd", "echo", "cat", "head", "tail", "grep", "wc", "ls", "pwd", "true", "false", "sleep", "cut", "tr")
_MOST_FOLDERS = 12  # that a command enters, and its paths are tried from
_MOST_MATCHES = 2000  # of one pattern in a command


class Action(Struct, kw_only=True):
    """A call, as far as rules care about it."""

    tool: str
    changes: bool = False  # whether it is no command, and changes something
    command: str = ""
    script: Script = field(default_factory=Script)
    aliases: dict[str, str] = field(default_factory=dict)  # git's
    cwd: str = "/"
    paths: tuple[str, ...] = ()  # the one that it names, as written and with links followed
    file: str = ""  # where that is on this machine
    host: str = ""
    role: str = ""  # that it launches
    is_internal: bool = False  # it is a call of Legion's own, such as mail, which reaches nothing beyond the session
    outside: bool = False  # it wants the user's full rights
    is_scratch: bool = False  # it makes a new file in the machine's temporary folder
    protected: str = ""  # the name of the folder or file that configures agents, if it edits one
    in_checkout: bool = True  # its agent works in the user's checkout


class Decision(Struct, frozen=True):
    verdict: Literal["run", "ask", "refuse"]
    access: Access = "confined"
    why: str = ""  # for the model if it is refused, and for the user if they are asked
    always: tuple[str, ...] = ()  # the allow rules that would spare the user this question


def decide(action: Action, rules: Sequence[Rule], mode: Mode, place: Place) -> Decision:
    """`deny` comes first, then plan mode, then `ask`, and only then `allow`."""
    denying = [rule for rule in rules if rule.effect == "deny" and not rule.problem]
    if refusal := _denial(action, denying, place):
        return Decision("refuse", why=refusal)
    if mode == "plan" and (action.changes or action.outside):
        return Decision("refuse", why=PLAN_MODE)
    allowing = [rule for rule in rules if rule.effect == "allow" and not rule.problem]
    access = "read_only" if mode == "plan" and action.tool == "bash" else _access_needed(action, allowing, place)
    if access is None:
        return Decision("refuse", why=GIT_ALONE)
    for rule in rules:
        if rule.effect != "allow" and rule.problem and _may_cover(rule, action):
            return Decision("ask", access, f"The {rule.effect} rule {rule.text} in {rule.source} cannot be read.")
        if rule.effect == "ask" and (applies(rule, action, place) or _may_apply(rule, action)):
            return Decision("ask", access, f"The rule {rule.text} says to ask.")
    if action.tool == "fetch" and _is_allowed(action, allowing, place):
        return Decision("run", "outside")  # past the question about its host
    is_shown = mode == "ask" and (action.changes or action.tool == "bash")
    if not is_shown and access in ("confined", "read_only"):
        return Decision("run", access)
    if _is_allowed(action, allowing, place):
        return Decision("run", access)
    if action.is_scratch:
        return Decision("refuse", why=SCRATCH)
    if access == "git" and not is_shown:
        if any(names_tool(rule, LOCAL_GIT) for rule in allowing):
            return Decision("run", access)
        return Decision("ask", access, always=(LOCAL_GIT,))
    # A rule also lets a command outside, so a question about less than that offers none.
    return Decision("ask", access, always=_rules_like(action, allowing, place) if access == "outside" else ())


def names_tool(rule: Rule, tool: str) -> bool:
    return any(fnmatchcase(tool.lower(), pattern) for pattern in rule.tools)


def applies(rule: Rule, action: Action, place: Place) -> bool:
    """For `deny` and `ask`: whether any part of the call is what the rule names."""
    if rule.kind == "path":
        return any(covers(rule, path, place) for path in _paths_at_stake(rule, action, place))
    if not names_tool(rule, action.tool):
        return False
    if rule.kind == "command":
        return rule.pattern == action.command.strip() or commands.stops(rule, action.script, action.aliases)
    if rule.kind == "domain":
        return _is_domain(rule.pattern, action.host)
    if rule.kind == "agent":
        return fnmatchcase(action.role.lower(), rule.pattern.lower())
    return True


def _may_cover(broken: Rule, action: Action) -> bool:
    """A rule for paths also binds commands, and one for reading also binds edits."""
    if action.is_internal:
        return False
    if "read" in broken.tools and action.tool in ("edit", "write"):
        return True
    is_for_paths = "read" in broken.tools or "write" in broken.tools
    return names_tool(broken, action.tool) or (is_for_paths and action.tool == "bash")


def _may_apply(rule: Rule, action: Action) -> bool:
    return rule.kind == "command" and commands.may_stop(rule, action.script, action.aliases)


def _denial(action: Action, denying: list[Rule], place: Place) -> str:
    for rule in denying:
        if applies(rule, action, place):
            return f"The user's rule {rule.text} forbids this. Do not try another way round it."
    for rule in denying:
        if _may_apply(rule, action):
            cure = "Write out each command, with no variable or pipe that names it."
            return f"Legion cannot tell whether this runs what the user's rule {rule.text} forbids. {cure}"
    return ""


def _paths_at_stake(rule: Rule, action: Action, place: Place) -> Sequence[str]:
    """What may not be read may not be edited either. Of a command, only the paths that it spells out are known."""
    if action.tool != "bash":
        is_read_first = "read" in rule.tools and rule.effect == "deny" and action.tool in ("edit", "write")
        return action.paths if names_tool(rule, action.tool) or is_read_first else ()
    script = action.script
    words = list(script.writes) if "write" in rule.tools else []
    named: list[str] = []
    if "read" in rule.tools:
        words += [*script.reads, *script.writes]
        readers = [part for part in (*script.parts, *script.inner) if part.words[0] not in ("echo", "printf")]
        named = [word for part in readers for word in part.words[1:] if UNKNOWN not in word]
    folders = _folders_entered(action, place)
    paths = [_absolute(word, folder, place) for word in set(words) for folder in folders]
    for pattern in {_absolute(word, folder, place) for word in set(named) for folder in folders}:
        paths += [pattern] if os.path.lexists(pattern) else islice(iglob(pattern), _MOST_MATCHES)
    return [*paths, *map(os.path.realpath, paths)]


def _folders_entered(action: Action, place: Place) -> list[str]:
    folders = [action.cwd]
    for part in action.script.parts:
        if part.words[0] in ("cd", "pushd"):
            folders.append(_folder(part.words[-1] if len(part.words) > 1 else "~", folders[-1], place))
    return list(dict.fromkeys(folders))[:_MOST_FOLDERS]


def _absolute(word: str, cwd: str, place: Place) -> str:
    word = re.sub(r"^~(?=/|$)", lambda _: place.home, word.replace(UNKNOWN, "?"))
    return os.path.normpath(os.path.join(cwd, word))


def _is_domain(pattern: str, host: str) -> bool:
    domain = pattern.removeprefix("domain:").strip().rstrip(".").lower()
    if domain == "*":
        return True
    start = r".+\." if domain.startswith("*.") else ""
    rest = "[^.]*".join(map(re.escape, domain.removeprefix("*.").split("*")))
    return bool(re.fullmatch(start + rest, host.rstrip(".").lower()))


def _access_needed(action: Action, allowing: list[Rule], place: Place) -> Access | None:
    """None for local git beside something else, which must not be given the run of `.git`."""
    if action.outside:
        return "outside"
    if not action.in_checkout or not _changes_repository(action, place):
        return "confined"
    others = [part for part in action.script.parts if not _may_stand_by_git(part, action)]
    writes_to_git = any(re.search(rf"(?i)\.git(/|$)|[{UNKNOWN}*?[]", path) for path in action.script.writes)
    if action.script.plain and not writes_to_git and all(_has_rule(part, allowing) for part in others):
        return "git"
    return "git" if _is_allowed(action, allowing, place) else None


def _changes_repository(action: Action, place: Place) -> bool:
    """Git in a scratch folder, or in a clone that the command makes, needs nothing."""
    cwd = action.cwd
    for part in map(commands.unwrapped, action.script.parts):
        git = git_command(part, action.aliases)
        if part.words[0] == "cd":
            cwd = _folder(part.words[1] if len(part.words) > 1 else "~", cwd, place)
        elif git and git.words[:1] in (["init"], ["clone"]):
            return False
        elif git and git.reach == "local" and within(_folder(git.folder, cwd, place), place.project):
            return True
    return False


def _folder(word: str, cwd: str, place: Place) -> str:
    return "/" if UNKNOWN in word else _absolute(word, cwd, place)


def _may_stand_by_git(part: Part, action: Action) -> bool:
    part = commands.unwrapped(part)
    if part.words[0] == "git" and (git := git_command(part, action.aliases)):
        return git.reach != "other"
    enters_git = part.words[0] == "cd" and any(re.search(rf"(?i)\.git\b|[{UNKNOWN}*?[]", word) for word in part.words)
    return part.words[0] in _READERS and not part.variables and not enters_git


def _has_rule(part: Part, allowing: list[Rule]) -> bool:
    return any(rule.kind == "command" and commands.allows(rule, part) for rule in allowing)


def _is_allowed(action: Action, allowing: list[Rule], place: Place) -> bool:
    """Every part of the call must be covered."""
    rules = [rule for rule in allowing if names_tool(rule, action.tool)]
    if action.tool == "bash":
        if any(rule.kind is None or rule.pattern == action.command.strip() for rule in rules):
            return True
        return _parts_without_rule(action, rules, place) == []
    if action.paths:
        # A bare `Edit` is about the project, as in Claude Code. A file elsewhere, or a protected one, must be named.
        if any(rule.kind is None for rule in rules) and not action.outside:
            return True
        naming = [rule for rule in rules if rule.kind and action.protected in rule.pattern]
        return all(any(covers(rule, path, place) for rule in naming) for path in action.paths)
    return any(applies(rule, action, place) for rule in rules)


def _parts_without_rule(action: Action, allowing: list[Rule], place: Place) -> list[Part] | None:
    """None if it does more than run its parts, so that no rules for them could cover it."""
    script = action.script
    if not script.plain or script.reads or script.writes or not script.parts:
        return None
    staying = [["cd", folder] for folder in (".", action.cwd, place.project)]
    needing = [part for part in script.parts if not commands.is_inert(part) and part.words not in staying]
    return [part for part in needing or script.parts if not _has_rule(part, allowing)]


def _rules_like(action: Action, allowing: list[Rule], place: Place) -> tuple[str, ...]:
    if action.paths:
        return tuple("Edit(/" + re.sub(r"([*?[\]\\])", r"\\\1", path) + ")" for path in dict.fromkeys(action.paths))
    texts = [commands.rule_like(part) for part in _parts_without_rule(action, allowing, place) or ()]
    return () if None in texts else tuple(dict.fromkeys(filter(None, texts)))
