"""Matches the paths of `Read` and `Edit` rules, which are written as in a `.gitignore`."""

import os
import re
import sys
from collections.abc import Callable
from functools import cache, lru_cache

from msgspec import Struct

from legion_core.config.permissions import Rule
from legion_core.system.files import within


class Place(Struct, frozen=True):
    """The folders that rules start from. An agent in a worktree is judged as if it were in the project."""

    project: str
    cwd: str  # the session's
    home: str


def covers(rule: Rule, path: str, place: Place) -> bool:
    """`path` is absolute. A rule for a folder covers all that is in it."""
    for folder, pattern in anchored(rule, place):
        if (relative := _below(folder, path)) and _matcher(_folded(pattern))(relative):
            return True
    return False


@lru_cache  # every rule asks the same, and `relpath` is slow
def _below(folder: str, path: str) -> str:
    return _folded(os.path.relpath(path, folder)) if within(path, folder) and path != folder else ""


@cache
def anchored(rule: Rule, place: Place) -> list[tuple[str, str]]:
    """Each folder that the rule starts from, with the pattern from there. Links on the way count both ways."""
    pattern = rule.pattern
    if pattern.startswith("//"):
        starts = [("/", pattern[1:])]
    elif pattern.startswith("~/"):
        starts = [(place.home, pattern[1:])]
    elif pattern.startswith("../"):
        starts = [("/", os.path.normpath(os.path.join(place.cwd, pattern)))]
    elif rule.effect == "allow":
        starts = [(rule.anchor if pattern.startswith("/") else place.cwd, "/" + pattern.removeprefix("./").lstrip("/"))]
    elif pattern.startswith("/"):
        starts = [(rule.anchor, pattern), ("/", pattern)]  # people often mean an absolute path by this
    else:
        starts = [(folder, pattern.removeprefix("./")) for folder in dict.fromkeys([place.cwd, place.project])]
    return [*starts, *((os.path.realpath(folder), rest) for folder, rest in starts if os.path.islink(folder))]


def _folded(text: str) -> str:
    return text.lower() if sys.platform == "darwin" else text


@cache
def _matcher(pattern: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines([re.sub("^#", r"\\#", pattern)]).match_file
