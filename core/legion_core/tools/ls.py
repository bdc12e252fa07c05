"""The `ls` tool."""

import asyncio
import os
from typing import Annotated

from msgspec import Meta

from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.tools.search import ignored_by_git, listing
from legion_core.tools.tool import Context, Tool

DEFAULT_LIMIT = 500


class Ls(Arguments):
    path: str = "."
    limit: Annotated[int, Meta(ge=0)] = 0


async def ls(arguments: Ls, context: Context) -> ToolResult:
    folder = context.visible(arguments.path)
    entries = await asyncio.to_thread(_entries, folder)
    ignored = await ignored_by_git(list(entries), folder, context)
    if len(ignored) == len(entries):  # it was asked for by name, as `node_modules` may be
        ignored = set()
    shown = [label for name, label in entries.items() if name not in ignored]
    limit = arguments.limit or DEFAULT_LIMIT
    text = listing(shown[:limit], more=len(shown) > limit, empty="[The folder is empty]")
    return answer(text + (f"\n\n[And {len(ignored)} that git ignores]" if ignored else ""))


def _entries(folder: str) -> dict[str, str]:
    with os.scandir(folder) as found:
        entries = sorted((entry for entry in found if entry.name != ".git"), key=lambda entry: entry.name.lower())
    return {entry.name: f"{entry.name}/" if os.path.isdir(entry) else entry.name for entry in entries}


TOOL = Tool("ls", "List a folder; subfolders end in /. Respects .gitignore.", Ls, ls)
