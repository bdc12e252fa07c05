"""What `grep` and `find` share: globs, and reading ripgrep's or git's output only as far as it is needed."""

import os
import re
import signal
from collections.abc import Callable
from pathlib import Path

from legion_core.protocol.errors import Refusal
from legion_core.system.files import within
from legion_core.system.process import run_program
from legion_core.system.programs import which
from legion_core.system.spawn import Child
from legion_core.system.tags import tagged
from legion_core.tools.tool import Context, fitting

TIMEOUT = 60

_LONGEST_RECORD = 1 << 16
_GLOB_PART = r"(?s)\*\*/|\*+|\[[!^]?\]?[^\]]*\]|\\.|."
_GLOB_SIGNS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


def ripgrep(folder: str, context: Context) -> list[str] | None:
    """The start of a command that searches `folder`, or None if ripgrep is not installed."""
    program = which("rg", path=context.shell.env.get("PATH"))
    if program is None:
        return None
    command = [program, "--no-config", "--hidden", "--no-messages", "--null", "--glob=!.git"]
    # Inside a repository the option would also apply ignore files above it, such as a home folder's `*`.
    in_repository = any(os.path.exists(above / ".git") for above in Path(folder, "file").parents)
    return command if in_repository else [*command, "--no-require-git"]


def _git(context: Context) -> list[str]:
    """A repository's own settings could name a program to run, and this is outside the sandbox."""
    return [which("git", context.shell.env.get("PATH")) or "git", "-c", "core.fsmonitor=false"]


async def git_grep(folder: str, target: str, context: Context) -> list[str]:
    """The start of a command that, like ripgrep, searches `target` even if that itself is ignored."""
    exclude = "--no-exclude-standard" if await ignored_by_git([target], folder, context) else "--exclude-standard"
    return [*_git(context), "grep", "--no-index", exclude, "--no-color", "--no-full-name", "--null"]


async def ignored_by_git(names: list[str], folder: str, context: Context) -> set[str]:
    """Outside a repository git fails, and so names none."""
    asked = b"".join(b"./" + os.fsencode(name) + b"\0" for name in names)
    env = tagged(context.shell.env, context.shell.tag)
    # A tracked file is never ignored, but git goes through the whole index for each name, so ask that only of the few.
    for options in (["--no-index"], []):
        if asked:
            argv = [*_git(context), "check-ignore", *options, "-z", "--stdin"]
            asked = (await run_program(argv, cwd=folder, env=env, input=asked, timeout=TIMEOUT)).stdout
    return {os.fsdecode(name.removeprefix(b"./")) for name in asked.split(b"\0") if name}


def glob_matcher(glob: str) -> Callable[[str], bool]:
    """Matches the end of a relative path, from a folder boundary; `./` ties it to the start, and `!` turns it round."""
    negated = glob.startswith("!")
    glob = glob.removeprefix("!")
    parts = ["" if glob.startswith(("./", "/")) else "(?:.*/)?"]
    depth = 0
    for part in re.findall(_GLOB_PART, glob.removeprefix("./").lstrip("/")):
        if part == "{" or (depth and part in ",}"):
            depth += {"{": 1, ",": 0, "}": -1}[part]
            parts.append({"{": "(?:", ",": "|", "}": ")"}[part])
        elif part.startswith("[") and len(part) > 2:
            inside = part[1:-1].replace("\\", "\\\\").replace("[", "\\[")
            one_of = f"[^{inside[1:]}]" if inside[0] == "!" else f"[{inside}]"
            parts.append(f"(?:{one_of}|{re.escape(part)})")  # web frameworks name folders `[id]`
        else:
            parts.append(_GLOB_SIGNS.get(part, ".*" if part.startswith("**") else re.escape(part[-1])))
    try:
        pattern = re.compile("".join(parts) + (".*" if glob.endswith("/") else ""), re.S)
    except re.error:
        raise Refusal("INVALID_PARAMS", f"{glob!r} is not a glob: check its brackets and braces.") from None
    return lambda path: bool(pattern.fullmatch(path)) != negated


def path_filter(folder: str, glob: str, context: Context) -> Callable[[str], bool]:
    """For paths relative to `folder`: whether the glob takes them and the sandbox shows them."""
    glob = glob.removeprefix(folder) or "*"
    prefix = shown_prefix(folder, context)
    # Models also write the glob from the working directory: `src/**/*.py`, with the path `src`.
    above = "" if os.path.isabs(prefix) or glob.removeprefix("!").startswith(("./", "/")) else prefix
    matches = glob_matcher(glob)
    may_hide = any(rule.access == "none" and within(path, folder) for path, rule in context.scope.rules.items())
    return lambda path: matches(above + path) and not (may_hide and context.hides(os.path.join(folder, path)))


async def stream(argv: list[str], folder: str, context: Context, ending: bytes, take: Callable[[str], bool]) -> None:
    """Gives `take` each record of the program's output, until it returns False."""
    rest = b""
    errors = bytearray()
    enough = False

    def feed(chunk: bytes) -> None:
        nonlocal rest, enough
        *records, rest = (rest + chunk).split(ending)
        rest = rest[:_LONGEST_RECORD]
        if not enough and not all(take(record.decode(errors="replace").removeprefix("./")) for record in records):
            enough = True
            child.signal(signal.SIGKILL)

    env = tagged(context.shell.env, context.shell.tag)
    child = Child(argv, cwd=folder, env=env, stdout=feed, stderr=lambda chunk: errors.extend(chunk[:2000]))
    try:
        code = await child.wait(TIMEOUT)
    except TimeoutError:
        raise Refusal("TIMEOUT", f"The search took over {TIMEOUT} seconds. Give a narrower path.") from None
    if code > 1 and errors and b"No files were searched" not in errors:
        raise Refusal("INVALID_PARAMS", errors[:2000].decode(errors="replace").strip())


def listing(lines: list[str], *, more: bool, empty: str) -> str:
    shown = fitting(lines)
    if len(shown) < len(lines):
        return "\n".join(shown) + "\n\n[There is more than fits here. Narrow the search]"
    return ("\n".join(shown) or empty) + ("\n\n[There are more. Raise limit, or narrow the search]" if more else "")


def shown_prefix(folder: str, context: Context) -> str:
    """What to put before a path under `folder`, so that a model can pass it to another tool as it is."""
    return os.path.join(folder, "").removeprefix(os.path.join(os.path.realpath(context.shell.cwd), ""))
