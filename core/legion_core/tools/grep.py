"""The `grep` tool."""

import os
import re
from typing import Annotated

from msgspec import Meta

from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.system.masking import mask
from legion_core.tools.search import git_grep, listing, path_filter, ripgrep, shown_prefix, stream
from legion_core.tools.tool import MAX_LINES, Context, Tool, open_file

DEFAULT_LIMIT = 100
LONGEST_LINE = 500
# ripgrep puts ":" after the number of a matching line and "-" after another's; git gives only a match a column.
_RECORD = r"(?s)(?P<path>[^\0]+)\0(?P<line>\d+)(?:(?P<hit>:|\0\d+\0)|[-\0])(?P<text>.*)"


class Grep(Arguments):
    pattern: str
    path: str = "."
    glob: Annotated[str, Meta(description="Only these files, e.g. *.py")] = ""
    ignore_case: bool = False
    literal: bool = False
    context: Annotated[int, Meta(ge=0, description="Lines around each match")] = 0
    limit: Annotated[int, Meta(ge=0, description=f"Default {DEFAULT_LIMIT} matches")] = 0


async def grep(arguments: Grep, context: Context) -> ToolResult:
    folder = context.visible(arguments.path)
    target = "."
    if not os.path.isdir(folder):
        open_file(folder).close()
        folder, target = os.path.split(folder)
    wanted = path_filter(folder, arguments.glob, context)
    prefix = shown_prefix(folder, context)
    limit = arguments.limit or DEFAULT_LIMIT
    found: list[tuple[str, int, str]] = []
    hits: list[tuple[str, int]] = []

    def take(record: str) -> bool:
        if (parts := re.match(_RECORD, record)) and wanted(path := parts["path"]):
            line = int(parts["line"])
            sign = ":" if parts["hit"] else "-"
            if parts["hit"]:
                hits.append((path, line))
            if len(hits) > limit:
                return False
            text = mask(parts["text"].removesuffix("\r"), context.shell.secrets)
            text = text if len(text) <= LONGEST_LINE else text[:LONGEST_LINE] + " [cut]"
            # Every line has its path, by which those of a protected file are withheld.
            found.append((path, line, f"{prefix}{path}{sign}{line}{sign} {text}"))
        return len(found) <= MAX_LINES

    await stream(await _command(arguments, folder, target, context), folder, context, b"\n", take)
    return answer(listing([text for *_, text in sorted(found)], more=len(hits) > limit, empty="No matches found"))


async def _command(arguments: Grep, folder: str, target: str, context: Context) -> list[str]:
    options = ["--line-number", f"--context={min(arguments.context, MAX_LINES)}", "-e", arguments.pattern]
    options += ["--ignore-case"] if arguments.ignore_case else []
    options += ["--fixed-strings"] if arguments.literal else []
    if not (rg := ripgrep(folder, context)):
        options += [] if arguments.literal else ["--perl-regexp"]
        return [*await git_grep(folder, target, context), "-I", "--column", *options, "--", f":(literal){target}"]
    # `--glob` would bring ignored files back. A file type does not, and spares ripgrep the files that cannot match.
    if simple := re.fullmatch(r"(?:[\w./*-]*/)?(\*\.[\w.{},]+)", arguments.glob):
        options += [f"--type-add=wanted:{simple[1]}", "--type=wanted"]
    return [*rg, "--crlf", "--with-filename", "--no-heading", *options, "--", f"./{target}".removesuffix("/.")]


TOOL = Tool("grep", "Search file contents by regex, giving path:line: text. Respects .gitignore.", Grep, grep)
