"""What the workspace of another vendor's agent has, and no other: that agent's login, settings and state."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from legion_core.config.guests import Guest
from legion_core.system.files import within
from legion_core.workspace.confinement import Method
from legion_core.workspace.credentials import existing, folder_of
from legion_core.workspace.layout import resolved
from legion_core.workspace.protected import Protected
from legion_core.workspace.rules import READ, WRITE, Rule, Rules

_SCHEMA = b'"$schema"'
_LARGEST_SETTINGS = 1 << 20


class GuestHome:
    """Its state is its own, in `store`, so it sees no other conversation, and can plant nothing for a later one."""

    def __init__(self, guest: Guest, store: Path) -> None:
        self.guest = guest
        self._store = store

    def rules(self, env: Mapping[str, str], method: Method) -> Rules:
        shown = dict.fromkeys(existing(self.guest.readable, env), READ)
        shown |= dict.fromkeys(existing(self.guest.writable, env), WRITE)
        rules: Rules = {}
        for pattern in self.guest.folders:
            users = Path(folder_of(pattern, env))
            own = self._store / pattern.removeprefix("$")
            for folder in (users, own):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            if method == "landlock":
                rules[resolved(str(own))] = WRITE
                _link(own, users, list(shown))
            else:  # with Seatbelt, its login in the keychain may depend on the folder's name
                rules[resolved(str(users))] = Rule("write", str(own)) if method == "bubblewrap" else WRITE
        for path, rule in shown.items():
            rules[resolved(path)] = rule
            if method == "bubblewrap" and os.path.islink(path):  # as into a repository of dotfiles
                link = os.path.join(resolved(os.path.dirname(path)), os.path.basename(path))
                rules[link] = Rule("read", resolved(path), link=True)
        return rules

    def furnish(self, protected: Protected) -> None:
        """Makes the file that it would make in the project's settings, which are read-only to it."""
        ignores = self.guest.project_ignores.split()
        folders = [resolved(path) for path in protected.settings if Path(path).name == self.guest.project_folder]
        for folder in folders:
            if ignores and within(folder, protected.project):
                with suppress(OSError), open(f"{folder}/.gitignore", "x") as file:
                    file.writelines(f"{name}\n" for name in ignores)

    def variables(self, method: Method) -> dict[str, str]:
        """Landlock can neither put one folder in another's place, nor protect a file in a writable one."""
        names = [pattern[1:].partition("/")[0] for pattern in self.guest.folders]
        return {name: str(self._store / name) for name in names} if method == "landlock" else {}

    def program_files(self) -> list[str]:
        """They must be in sight, wherever they lie."""
        return [path for word in self.guest.command if os.path.isabs(path := os.path.expanduser(word))]


@contextmanager
def settings_kept(guest: Guest, cwd: Path, top: Path) -> Iterator[None]:
    """Around its start. A file is held open, so wherever a link leads, it is given back only what it held."""
    folders = [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(top)]
    with ExitStack() as stack:
        for path in filter(Path.is_file, (folder / name for folder in folders for name in guest.adds_schema_to)):
            with suppress(OSError):
                file = stack.enter_context(path.open("r+b", buffering=0))
                held = file.read(_LARGEST_SETTINGS)
                if _SCHEMA not in held and len(held) < _LARGEST_SETTINGS:
                    stack.callback(_take_schema_out, file, held)
        yield


def _take_schema_out(file: BinaryIO, held: bytes) -> None:
    file.seek(0)
    if _SCHEMA in file.read(_LARGEST_SETTINGS):
        file.seek(0)
        file.write(held)
        file.truncate()


def _link(own: Path, users: Path, paths: list[str]) -> None:
    for path in (Path(path) for path in paths if Path(path).is_relative_to(users)):
        link = own / path.relative_to(users)
        if link.parent.resolve().is_relative_to(own.resolve()):  # the agent may have put a link of its own in the way
            with suppress(FileExistsError):
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(path)
