"""The `find` tool."""

import os
from typing import Annotated

from msgspec import Meta

from legion_core.protocol.errors import Refusal
from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.tools.search import git_grep, listing, path_filter, ripgrep, shown_prefix, stream
from legion_core.tools.tool import MAX_LINES, Context, Tool

DEFAULT_LIMIT = 1000


class Find(Arguments):
    pattern: Annotated[str, Meta(description="e.g. *.py or src/**/test_*")]
    path: str = "."
    limit: Annotated[int, Meta(ge=0)] = 0


async def find(arguments: Find, context: Context) -> ToolResult:
    folder = context.visible(arguments.path)
    if not os.path.isdir(folder):
        raise Refusal("NOT_FOUND", f"There is no folder {folder}.")
    wanted = path_filter(folder, arguments.pattern, context)
    prefix = shown_prefix(folder, context)
    limit = min(arguments.limit or DEFAULT_LIMIT, MAX_LINES + 1)
    found: list[str] = []

    def take(path: str) -> bool:
        if wanted(path):
            found.append(prefix + path)
        return len(found) <= limit

    if rg := ripgrep(folder, context):
        argv = [*rg, "--files"]
    else:
        # `git ls-files` needs a repository, but the files that lack an impossible match can be listed anywhere.
        argv = [*await git_grep(folder, ".", context), "--files-without-match", "--extended-regexp", "-e", "a^"]
    await stream(argv, folder, context, b"\0", take)
    return answer(listing(sorted(found)[:limit], more=len(found) > limit, empty="No files found"))


TOOL = Tool("find", "Find files by glob, at any depth. Respects .gitignore.", Find, find)
