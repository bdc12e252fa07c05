"""Finds the changed files that belong to the tests although they lie among the source, such as golden files."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import PurePosixPath

from legion_core.evidence.kinds import Kind, kind_of
from legion_core.evidence.syntax import language_of
from legion_core.evidence.variants import Edited
from legion_core.git.repository import Repository

MOST_WORDS = 500  # to search for
_SCRIPTS = ("bash", "python", "javascript")  # that a Makefile or package.json may run as the tests
# Tests may well be all that imports a library's module, so code must also be named like a helper.
_HELPER = re.compile(r"(?i)(^|[-_.])(helper|fixture|assert|testing|mock|fake|stub|expected|check|verify|smoke)")


async def find_strays(repository: Repository, trees: tuple[str, str], changed: Collection[Edited]) -> set[str]:
    """The paths that the base's tests name, and that no source names, before or after. `trees` begins with the base."""
    words = {file.path: found for file in changed if file.old is not None and (found := _words(file.path))}
    if not any(kind_of(file.path) == "source" and file.path not in words for file in changed):
        return set()  # with no other source changed, they are what the tests test
    before, after = trees
    users = await _users(repository, before, words)
    words = {path: found for path, found in words.items() if _is_stray(path, users[path])}
    users = await _users(repository, after, words)
    return {path for path in words if "source" not in users[path]}


async def find_imported(repository: Repository, tree: str, changed: Collection[Edited]) -> set[str]:
    """Python test files that other tests import. An edit to one reaches beyond it."""
    files = [PurePosixPath(file.path) for file in changed if file.old is not None and kind_of(file.path) == "test"]
    stems = {str(file): file.stem for file in files if file.suffix == ".py" and file.stem.isidentifier()}
    if not stems:
        return set()
    pattern = f"^[[:space:]]*(from|import) .*({'|'.join(list(stems.values())[:MOST_WORDS])})"
    lines = await repository.git.ask("grep", "-hIE", "--no-color", pattern, tree, "--", "*test*.py") or ""
    words = set(re.findall(r"\w+", lines))
    return {path for path, stem in stems.items() if stem in words}


def _is_stray(path: str, users: set[Kind]) -> bool:
    is_recipe = "manifest" in users and language_of(path) in _SCRIPTS
    return "source" not in users and (is_recipe or "test" in users or "support" in users)


def _words(path: str) -> list[str]:
    """What a file that uses it would say. Data is often found by listing its folder."""
    file = PurePosixPath(path)
    if "\n" in path:
        return []
    if kind_of(path) == "data":
        return list(filter(None, [file.name, file.parent.name]))
    return [file.stem] if kind_of(path) == "source" and _HELPER.search(file.stem) else []


async def _users(repository: Repository, tree: str, words: dict[str, list[str]]) -> dict[str, set[Kind]]:
    """For each path, the kinds of the other files that have one of its words."""
    wanted = list(dict.fromkeys(word for found in words.values() for word in found))[:MOST_WORDS]
    if not wanted:
        return {}
    options = ("-IzowF", "--no-color", "--no-line-number", "--no-column")
    patterns = [part for word in wanted for part in ("-e", word)]
    found = await repository.git.ask("grep", *options, *patterns, tree) or ""
    kinds: defaultdict[str, set[Kind]] = defaultdict(set)
    for line in set(found.split("\n")):
        user, _, word = line.removeprefix(f"{tree}:").partition("\0")
        if user not in words:
            kinds[word].add(kind_of(user))
    return {path: {kind for word in words[path] for kind in kinds[word]} for path in words}
