"""The `ls` tool."""

import asyncio
import os
from typing import Annotated

from msgspec import Meta

from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.system.process import run_program
from legion_core.system.tags import tagged
from legion_core.tools.search import GIT, TIMEOUT, listing
from legion_core.tools.tool import Context, Tool

DEFAULT_LIMIT = 500


class Ls(Arguments):
    path: str = "."
    limit: Annotated[int, Meta(ge=0)] = 0


async def ls(arguments: Ls, context: Context) -> ToolResult:
    folder = context.visible(arguments.path)
    entries = await asyncio.to_thread(_entries, folder)
    ignored = await _ignored(list(entries), folder, context)
    if len(ignored) == len(entries):  # it was asked for by name, as `node_modules` may be
        ignored = set()
    shown = [label for name, label in entries.items() if name not in ignored]
    limit = arguments.limit or DEFAULT_LIMIT
    text = listing(shown[:limit], more=len(shown) > limit, empty="[The folder is empty]")
    return answer(text + (f"\n\n[And {len(ignored)} that git ignores]" if ignored else ""))


def _entries(folder: str) -> dict[str, str]:
    with os.scandir(folder) as found:
        entries = sorted((entry for entry in found if entry.name != ".git"), key=lambda entry: entry.name.lower())
    return {entry.name: entry.name + "/" * os.path.isdir(entry) for entry in entries}


async def _ignored(names: list[str], folder: str, context: Context) -> set[str]:
    """Outside a repository git fails, and so names none."""
    asked = b"".join(b"./" + os.fsencode(name) + b"\0" for name in names)
    env = tagged(context.shell.env, context.shell.tag)
    done = await run_program([*GIT, "check-ignore", "-z", "--stdin"], cwd=folder, env=env, input=asked, timeout=TIMEOUT)
    return {os.fsdecode(name.removeprefix(b"./")) for name in done.stdout.split(b"\0") if name}


TOOL = Tool("ls", "List a folder; subfolders end in /. Respects .gitignore.", Ls, ls)
