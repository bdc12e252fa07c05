"""What an MCP server's tools are called here, and which of them a card or `mcp.json` means."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase

from legion_core.config.mcp import McpServer

LONGEST = 64  # the most that every provider takes in a tool's name
EVERYTHING = "mcp__*__*"


def full_name(server: str, tool: str) -> str:
    return re.sub(r"(?a)\W", "_", f"mcp__{server}__{tool}")


def names_for(server: str, tools: Iterable[str]) -> dict[str, str]:
    """By each tool's own name. One that is too long, or the same as another's, ends in a hash."""
    names = {tool: full_name(server, tool) for tool in tools}
    uses = Counter(names.values())
    for tool, name in names.items():
        if len(name) > LONGEST or uses[name] > 1:
            names[tool] = f"{name[: LONGEST - 9]}_{zlib.crc32(f'{server}/{tool}'.encode()):08x}"
    return names


def patterns_in(listed: Iterable[str]) -> list[str]:
    """A list's MCP entries, as globs: from `mcp__docs__search`, `mcp__docs`, `mcp:docs/search` or `mcp`."""
    patterns = []
    for entry in map(str.lower, listed):
        if found := re.fullmatch(r"mcp(?:(?:__|:)(.+?)(?:(?:__|/)(.+))?)?", entry):
            patterns.append(re.sub(r"(?a)[^\w*]", "_", f"mcp__{found[1] or '*'}__{found[2] or '*'}"))
    return patterns


def selects(patterns: Iterable[str], *names: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns for name in names)


def concerns(patterns: Iterable[str], server: str) -> bool:
    """Whether one of them could select a tool of this server."""
    stem = full_name(server, "").lower()
    return any(one.startswith(stem) or fnmatchcase(stem, f"{one.rpartition('__')[0]}__") for one in patterns)


def is_hidden(server: McpServer, tool: str) -> bool:
    """An exact name in `toolExposure` decides, then its first pattern that fits, then `exposure`."""
    rules = server.tool_exposure
    fitting = (exposure for pattern, exposure in rules.items() if fnmatchcase(tool, pattern))
    return (rules.get(tool) or next(fitting, server.exposure)) == "hidden"
