"""What the word at the cursor could become: a command, its argument, an agent or a file."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from legion_core.protocol.fold import View
from legion_core.protocol.mentions import mention_of
from legion_core.protocol.records import ROOT
from legion_core.protocol.slash import Slash
from legion_core.system.programs import which
from legion_tui.render.fuzzy import Finder, rank
from legion_tui.render.menu import Item
from legion_tui.render.theme import theme_files
from legion_tui.state.status import status_word

MOST_FILES = 100_000
MOST_BESIDE = 5000  # in a folder outside the project, which is read at each key
_MENTION = re.compile(r"(?:^|\s)@(\S*)\Z")


class Completion(Struct):
    start: int  # where the word begins
    query: str
    items: list[Item]


def slash_items(slashes: Sequence[Slash]) -> list[Item]:
    return [Item(f"/{slash.name}", slash.help, slash.usage) for slash in slashes]


def mention(before: str) -> str | None:
    """What follows the `@`, if the cursor is in such a word."""
    found = _MENTION.search(before[-500:])
    return found[1] if found else None


def complete(before: str, view: View, slashes: Sequence[Slash], files: Finder) -> Completion | None:
    """`before` is the line up to the cursor."""
    if (query := mention(before)) is not None:
        start = len(before) - len(query) - 1
        agents = _best(query, agent_items(view)) if start == 0 else []  # only a line's first word addresses an agent
        is_outside = query.startswith(("~/", "/", "../"))
        paths = _beside(query, view) if is_outside else [files.candidates[index] for index in files.best(query)]
        items = [Item(f"@{agent.value}", agent.detail) for agent in agents]
        items += [Item(mention_of(path)) for path in paths]
    elif not before.startswith("/") or "\n" in before:
        return None
    elif " " not in before:
        start = 0
        query = before[1:]
        items = [slash_items(slashes)[index] for index in rank(query, [slash.name for slash in slashes], len(slashes))]
    else:
        name, *earlier, query = before[1:].split(" ")
        slash = next((slash for slash in slashes if slash.name == name), None)
        start = len(before) - len(query)
        items = _best(query, _arguments(slash, earlier, view)) if slash else []
    return Completion(start, query, items) if items else None


def _beside(query: str, view: View) -> list[str]:
    """What begins so, in the folder that it names."""
    folder, start = os.path.split(query)
    try:
        with os.scandir(os.path.join(view.session.cwd if view.session else ".", os.path.expanduser(folder))) as entries:
            found = [entry for entry in islice(entries, MOST_BESIDE) if entry.name.startswith(start)]
    except (OSError, ValueError):
        return []
    shown = [entry for entry in found if start or not entry.name.startswith(".")]
    return sorted(os.path.join(folder, entry.name) + ("/" if entry.is_dir() else "") for entry in shown)


def _best(query: str, items: list[Item]) -> list[Item]:
    return [items[index] for index in rank(query, [item.value for item in items])]


def _arguments(slash: Slash, earlier: list[str], view: View) -> list[Item]:
    words = tuple(theme_files()) if slash.name == "theme" else slash.words
    agents = agent_items(view) if slash.takes_agent else []
    if not earlier:
        return [*map(Item, words), *agents]
    return agents if len(earlier) == 1 and earlier[0] in words else []


def agent_items(view: View) -> list[Item]:
    """The live ones first, each by its short name if that is its alone."""
    nodes = {node.id: node for node in view.nodes.values() if node.key != ROOT}.values()
    uses = Counter(node.name for node in nodes)
    return [
        Item(node.name if uses[node.name] == 1 else node.id, f"{node.role} · {status_word(node)} · {node.task[:200]}")
        for node in sorted(nodes, key=lambda node: not node.live)
    ]


async def list_files(cwd: str, known: Finder) -> Finder:
    """The files that git doesn't ignore; outside a repository, those that aren't hidden. Their folders too."""
    paths = await asyncio.to_thread(lambda: _with_folders(_list_files(cwd)))
    return known if paths == known.candidates else await asyncio.to_thread(Finder, paths)


def _with_folders(files: list[str]) -> list[str]:
    deepest = {file[: file.rfind("/") + 1] for file in files}
    folders = {folder[: slash.end()] for folder in deepest for slash in re.finditer("/", folder)}
    return sorted(folders.union(files))


def _list_files(cwd: str) -> list[str]:
    import subprocess

    git = which("git") or "git"
    command = [git, "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=5)
        return sorted(listed.stdout.decode(errors="replace").split("\0")[:-1][:MOST_FILES])
    paths: list[str] = []
    for folder, folders, names in islice(os.walk(cwd), 2000):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "node_modules"]
        paths += (os.path.relpath(os.path.join(folder, name), cwd) for name in names if not name.startswith("."))
    return sorted(paths[:MOST_FILES])
