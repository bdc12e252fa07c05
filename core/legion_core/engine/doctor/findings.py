"""What a check is given, what it finds, and how that reads."""

import json
import os
import shlex
import textwrap
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

from msgspec import Struct, field

from legion_core.config.load import Config
from legion_core.config.paths import user_dir
from legion_core.ledger.sessions import Folder
from legion_core.protocol.commands import CheckWork
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.evidence import CheckReport
from legion_core.supervisor.lifecycle import Lifecycle
from legion_core.system.masking import mask

CheckAlone = Callable[[Path, bool | None, CheckWork], Awaitable[CheckReport]]


class Unconfigured(Exception):
    """The configuration does not load, so a check can go no further."""


class Subject(Struct, kw_only=True):
    """A project, with or without a session."""

    cwd: Path
    loaded: Config | None = None
    fault: BadSetup | None = None  # why the configuration on disk does not load
    folder: Folder | None = None  # the present session, or the latest
    approve: bool | None = None  # as given on the command line
    supervisor: Lifecycle | None = None
    check_alone: CheckAlone | None = None  # runs the project's checks, where there is no session

    @property
    def config(self) -> Config:
        if self.loaded is None:
            raise Unconfigured
        return self.loaded


class Issue(Struct):
    text: str
    fix: str = ""  # to paste: a command, or lines for the file that `text` names
    fatal: bool = False  # whether it stops Legion from running


class Section(Struct):
    """What one part of the report has found."""

    name: str
    facts: list[str] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)

    def say(self, fact: str) -> None:
        self.facts.append(fact)

    def flag(self, text: str, fix: str = "", *, fatal: bool = False) -> None:
        self.issues.append(Issue(text, fix, fatal))

    def suggest(self, text: str, key: str, value: object) -> None:
        """An issue that a setting, such as `subagents.legion.maxDepth`, would fix."""
        for name in reversed(key.split(".")):
            value = {name: value}
        self.flag(f"{text} In {user_dir() / 'settings.json'}:", json.dumps(value)[1:-1])

    def conceal(self, secrets: Collection[str]) -> None:
        def fit(text: str) -> str:
            return mask(text, secrets).encode(errors="replace").decode()  # a file's name need not be valid Unicode

        self.facts = [fit(fact) for fact in self.facts]
        self.issues = [Issue(fit(issue.text), fit(issue.fix), issue.fatal) for issue in self.issues]


def edit(path: os.PathLike[str] | str | None) -> str:
    return f"{os.environ.get('EDITOR') or 'vi'} {shlex.quote(str(path))}" if path else ""


def render(section: Section) -> str:
    lines = list(section.facts)
    for issue in section.issues:
        lines += [f"{'Error' if issue.fatal else 'Issue'}: {issue.text}", textwrap.indent(issue.fix, "    ")]
    return "\n".join([section.name, *(textwrap.indent(line, "  ") for line in lines if line)])
