"""Markdown files that begin with YAML: role cards, skills and prompt templates.

Each top-level key is read by itself, and only if it is wanted. So a description with a stray colon spoils nothing,
nor does a key meant for another program, and `yaml` (25 ms to import) is needed only for a value that isn't plain.
Every scalar is read as text, so `off` stays `off`.
"""

import re
from collections.abc import Container
from typing import TypeVar

from msgspec import Struct

from legion_core.config.fields import plain_key, spellings
from legion_core.config.files import read_text, why
from legion_core.config.validation import validate
from legion_core.protocol.errors import BadSetup, Refusal

S = TypeVar("S", bound=Struct)

MAX_FRONT_MATTER = 64 << 10

_KEY = r"""["']?([A-Za-z_][\w.-]*)["']?[ \t]*:(.*)"""
_BLANK = ("", "~", "null")
_PROSE = ("description", "argumenthint", "whentouse")


def read(text: str, kind: type[S]) -> tuple[S, str]:
    """The front matter and the body. Raises ValueError or BadSetup."""
    wanted = spellings(kind)
    block, body = _split(text.split("\n"), wanted)
    if sum(map(len, block)) > MAX_FRONT_MATTER:
        raise ValueError(f"its front matter is longer than {MAX_FRONT_MATTER >> 10} KB")
    by_field: dict[str, tuple[str, object]] = {}
    for key, lines in _entries(block, wanted):
        if name := wanted.get(plain_key(key)):
            value = _value(key, lines)
            if by_field.setdefault(name, (key, value))[1] != value:
                raise ValueError(f"`{key}` is given twice")
    # A key with no value is as good as left out, but `tools:` lists no tools.
    values = {key: value for name, (key, value) in by_field.items() if value not in _BLANK or name == "tools"}
    return validate(values, kind).value, "\n".join(body).strip()


def body_of(path: str, kind: type[Struct]) -> str:
    """A file's body, as it is now."""
    try:
        return read(read_text(path), kind)[1]
    except (OSError, ValueError, BadSetup) as error:
        raise Refusal("NOT_FOUND", f"Cannot read {path}: {why(error)}") from None


def other_keys(text: str, kind: type[Struct]) -> list[str]:
    """The keys of the front matter that `kind` has no use for."""
    wanted = spellings(kind)
    block, _ = _split(text.split("\n"), wanted)
    return [key for key, _ in _entries(block, wanted) if plain_key(key) not in wanted]


def _split(lines: list[str], wanted: Container[str]) -> tuple[list[str], list[str]]:
    start = next((n for n, line in enumerate(lines) if line.strip() == "---"), None)
    if start is None:
        return [], lines
    fences = (lines[start].rstrip(), "---", "...")
    end = next((n for n in range(start + 1, len(lines)) if lines[n].rstrip() in fences), None)
    above = lines[:start]
    block = lines[start + 1 : end]
    if any(line.strip() for line in above):
        # Below a heading, `---` may be just a rule, or part of an example.
        keys = (plain_key(match[1]) for line in block if (match := re.match(_KEY, line)))
        if any(line.startswith("```") for line in above) or not any(key in wanted for key in keys):
            return [], lines
    if end is None:
        raise ValueError("its front matter has no closing `---`")
    return block, above + lines[end + 1 :]


def _entries(block: list[str], wanted: Container[str]) -> list[tuple[str, list[str]]]:
    """Each top-level key, with the text after its colon and the lines that continue it."""
    entries: list[tuple[str, list[str]]] = []
    margin = ""
    for line in block:
        idle = not line.strip() or line.lstrip().startswith("#")
        if not entries and not idle:
            margin = line[: len(line) - len(line.lstrip())]
        line = line.removeprefix(margin)
        opens_value = line.startswith(("'", '"')) and entries and entries[-1][1] == [""]
        if opens_value and plain_key(entries[-1][0]) in _PROSE:
            entries[-1][1].append(f" {line}")
        elif match := re.match(_KEY, line):
            entries.append((match[1], [match[2].strip()]))
        elif not idle and (not entries or (line[0].isalpha() and plain_key(re.split("[ =]", line)[0]) in wanted)):
            raise ValueError(f"the line `{line[:40]}` in its front matter is not `key: value`")
        elif entries and not line.startswith("#"):
            entries[-1][1].append(line)
    return entries


def _value(key: str, lines: list[str]) -> object:
    first = lines[0]
    prose = plain_key(key) in _PROSE
    if prose and not "".join(lines).lstrip().startswith(("'", '"', "|", ">")):
        return " ".join(line.strip() for line in lines if line.strip())
    if not any(line.strip() for line in lines[1:]) and not first.startswith(tuple("'\"[{|>&!#")):
        return first.partition(" #")[0].strip()
    import yaml

    text = "key: " + "\n".join(lines).expandtabs(2)
    try:
        if "&" in text and any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):
            raise ValueError(f"the value of `{key}` has a YAML alias, which could make it endless")
        return yaml.load(text, yaml.BaseLoader)["key"]
    except (yaml.YAMLError, RecursionError):
        if prose:
            words = " ".join(" ".join(lines).lstrip("|>- ").split())
            return words[1:-1] if words[:1] in "'\"" and words[:1] == words[-1:] else words
        raise ValueError(f"the value of `{key}` is not valid YAML") from None
