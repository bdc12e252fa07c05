"""Instructions for agents: `AGENTS.md`, Claude Code's counterparts of it, and the files that they import."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from legion_core.config import frontmatter
from legion_core.config.files import list_folder, markdown_below, read_text, why
from legion_core.config.notes import Notes
from legion_core.protocol.errors import BadSetup
from legion_core.system.files import modified, within

NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "agents.md", "CLAUDE.md", "CLAUDE.MD", "claude.md")
DEEPER_NAMES = tuple(name for name in NAMES if not name.islower())  # `docs/agents.md` is a page about agents
LOCAL = "CLAUDE.local.md"
DEEPEST_IMPORT = 5
LARGEST_IMPORT = 200_000

_PROSE = (".md", ".mdc", ".txt")
_CODE = r"(?ms)^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`|<!--.*?(?:-->|\Z)"
_IMPORT = r"(?<![^\s(*_])@((?:\\ |[^\s#])+)"

Text = tuple[Path, str]


class _RuleKeys(Struct, frozen=True):
    paths: str | tuple[str, ...] = ()


class ScopedRule(Struct):
    """A file of `.claude/rules` that holds only for some of the project's files."""

    globs: list[str]
    base: Path  # what they are relative to
    texts: list[Text]  # its own, and those that it imports

    def covers(self, path: Path) -> bool:
        from pathspec import GitIgnoreSpec

        inside = path.is_relative_to(self.base)
        return inside and GitIgnoreSpec.from_lines(self.globs).match_file(path.relative_to(self.base))


class CurrentInstructions:
    """The instructions that an agent starts with, read again once a file of them has changed, as by `/init`."""

    def __init__(self, texts: list[Text], root: Path, read: Callable[[], list[Text]]) -> None:
        self._texts = texts
        self._root = root
        self._read = read
        self._stamp = self._times()

    def _times(self) -> list[float]:
        return [modified(str(file)) for file in (self._root / "AGENTS.md", *(file for file, _ in self._texts))]

    def now(self) -> list[Text]:
        if self._times() != self._stamp:
            self._texts = self._read()
            self._stamp = self._times()
        return self._texts


class Instructions:
    """Reads files of instructions, each once. They load even from an untrusted project, so it limits their reach."""

    def __init__(self, root: Path, notes: Notes, *, trusted: bool) -> None:
        self.scoped: list[ScopedRule] = []
        self.need_trust: list[Path] = []  # the project's files that reach outside it
        self._root = root
        self._notes = notes
        self._trusted = trusted
        self._seen: set[str] = set()  # real paths

    def at_start(self, users: list[Path], cwd: Path, claude_folders: list[Path]) -> list[Text]:
        """The user's own, then from the top of the disk down to `cwd`. Of `.claude` folders, only those given."""
        texts: list[Text] = []
        for folder in users:
            texts += self._in_folder(folder, own=True)
            if folder in claude_folders:
                texts += self._rules_in(folder, self._root, own=True)
        for folder in (*reversed(cwd.parents), cwd):
            texts += self._in_folder(folder)
            if (claude := folder / ".claude") in claude_folders and claude not in users:
                texts += self._in_folder(claude)
                texts += self._rules_in(claude, folder, own=False)
        return texts

    def in_deeper(self, folder: Path) -> list[Text]:
        listed = {entry.name for entry in list_folder(folder)}  # exact, where a disk ignores letter case
        return self._in_folder(folder, [name for name in DEEPER_NAMES if name in listed])

    def _in_folder(self, folder: Path, names: Iterable[str] = NAMES, *, own: bool = False) -> list[Text]:
        """`own`: it is one of the user's folders of configuration."""
        present = [path for name in names if os.path.lexists(path := os.path.join(folder, name))]
        chosen = present[:1]
        if os.path.lexists(local := os.path.join(folder, LOCAL)):
            chosen.append(local)
        texts = [text for path in chosen for text in self._read(Path(path), folder, own)]
        for path in present[1:]:
            same_entry = os.path.samestat(os.lstat(path), os.lstat(present[0]))  # where a disk ignores letter case
            if not same_entry and Path(path) not in dict(texts):
                self._notes.unused[path] = f"{os.path.basename(present[0])} beside it is read in its place"
        return texts

    def _rules_in(self, claude: Path, base: Path, *, own: bool) -> Iterator[Text]:
        for file in markdown_below(list_folder(claude / "rules")):
            if not (texts := self._read(Path(file), claude, own)):
                continue
            try:
                keys, body = frontmatter.read(texts[0][1], _RuleKeys)
            except (ValueError, BadSetup) as error:
                self._notes.skip(file, why(error))
                continue
            texts[0] = (Path(file), body)
            written = re.split(r",(?![^{]*\})", keys.paths) if isinstance(keys.paths, str) else keys.paths
            if globs := [glob for one in written for glob in _without_braces(one.strip().removeprefix("./"))]:
                self.scoped.append(ScopedRule(globs, base, texts))
            else:
                yield from texts

    def _read(self, path: Path, folder: Path, own: bool, importers: tuple[Path, ...] = ()) -> list[Text]:
        """A file, and then what it imports. `folder` holds the file that the imports began with."""
        target = os.path.realpath(path)
        if target in self._seen:
            return []
        try:
            if not own or importers:
                self._check_reach(target, folder, own, (*importers, path)[0])
            text = read_text(path, LARGEST_IMPORT) if importers else read_text(path)
        except (OSError, ValueError) as error:
            self._notes.skip(path, why(error), f"{path}, which {importers[-1]} imports" if importers else "")
            return []
        self._seen.add(target)
        texts = [(path, text)]
        for imported in self._imports(path, text):
            if len(importers) < DEEPEST_IMPORT:
                texts += self._read(imported, folder, own, (*importers, path))
            else:
                self._notes.skip(imported, f"it is more than {DEEPEST_IMPORT} imports deep")
        return texts

    def _check_reach(self, target: str, folder: Path, own: bool, first: Path) -> None:
        """A link or an import could otherwise send the user's keys to a model."""
        of_project = folder.is_relative_to(self._root) and not own
        bounds = os.path.realpath(self._root if of_project else folder)
        inside = within(target, bounds)
        if not (inside or own or self._trusted):
            if of_project and first not in self.need_trust:
                self.need_trust.append(first)
            raise ValueError(f"it lies outside {bounds}, and the project is not trusted")
        hidden = "/." in target.removeprefix(bounds)
        if not target.lower().endswith(_PROSE) and (hidden or not inside or not of_project):
            raise ValueError("it may hold secrets: a hidden file, or one outside the project, must be .md or .txt")

    def _imports(self, path: Path, text: str) -> Iterator[Path]:
        if "@" not in text:
            return
        for written in re.findall(_IMPORT, re.sub(_CODE, " ", text)):
            name = os.path.expanduser(written.replace("\\ ", " ").rstrip(".,;:!?)*_"))
            # A link's imports are written for where it points, or for where it is.
            folders = (os.path.dirname(os.path.realpath(path)), path.parent)
            places = [os.path.normpath(os.path.join(folder, name)) for folder in folders]
            if found := next(filter(os.path.isfile, places), None):
                yield Path(found)
            elif name.lower().endswith(".md"):  # anything else may be a person, a package or a decorator
                self._notes.unused[places[0]] = f"{path} imports it, but it does not exist"


def _without_braces(glob: str) -> list[str]:
    """`*.{ts,tsx}` as `*.ts` and `*.tsx`, up to a hundred of them."""
    globs = [glob] if glob else []
    while globs and len(globs) < 100 and (braces := re.search(r"\{([^{}]*)\}", globs[0])):
        globs = [one.replace(braces[0], option, 1) for one in globs for option in braces[1].split(",")]
    return globs
