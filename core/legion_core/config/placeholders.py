"""The arguments of a template or a skill, and the placeholders that stand for them."""

import re

# A quote counts only where an argument begins, and only if it is closed: `doesn't` is one plain word.
_ARGUMENT = r"""(?s)(["'])((?:\\\1|(?!\1).)*+)\1(\S*)|\S+"""
_PLACEHOLDER = r"""(?x)
    \$\{(?P<which>\d{1,9}|@|ARGUMENTS)(?::-(?P<default>[^}]*))?\}
  | \$\{@:(?P<start>\d{1,9})(?::(?P<count>\d{1,9}))?\}
  | \$ARGUMENTS\[(?P<index>\d{1,9})\]
  | \$(?P<all>@|ARGUMENTS)
  | \$(?P<number>\d{1,9})(?![.,]?\d)
"""
_COMMAND = r"(?<!\S)!`[^`\n]+`"
RUN_THEM = "Each !`command` above stands for its output: run it first."


def fill(body: str, typed: str, *, claude: bool) -> tuple[str, str]:
    """`body` with the arguments in it, and what is left to add after it. `claude`: it was written for Claude Code."""
    words = re.finditer(_ARGUMENT, typed)
    arguments = [word[2].replace("\\" + word[1], word[1]) + word[3] if word[1] else word[0] for word in words]
    found = list(re.finditer(_PLACEHOLDER, body))
    numbers = {int(digits) for one in found if (digits := one["number"] or one["which"] or "").isdigit()}
    first = 0 if claude and 0 in numbers else 1  # Claude Code once counted from 1, and now does from 0

    def is_amount(match: re.Match[str]) -> bool:
        """`$150` is an argument only in a text that also has `$149`."""
        number = int(match["number"] or 1)
        return number < first or (number > 2 and number - 1 not in numbers)

    def value(match: re.Match[str]) -> str:
        if is_amount(match):
            return match[0]
        if match["start"]:
            start = max(int(match["start"]) - 1, 0)
            return " ".join(arguments[start:][: int(match["count"]) if match["count"] else None])
        which = match["index"] or match["number"] or match["which"] or match["all"]
        if not which.isdigit():
            return (typed if claude else " ".join(arguments)) or match["default"] or ""
        place = int(which) if match["index"] else int(which) - first
        return "".join(arguments[place : place + 1]) or match["default"] or ""

    filled = re.sub(_PLACEHOLDER, value, body)
    if claude and re.search(_COMMAND, body):  # the agent runs them, so that the sandbox and the user's rules hold
        filled += f"\n\n{RUN_THEM}"
    return filled, typed if all(map(is_amount, found)) else ""
