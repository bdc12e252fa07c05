"""Works out a workspace's rules: what of the machine is private, shared, visible or hidden."""

import os
import pwd
import stat
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from legion_core.system.files import within
from legion_core.workspace.rules import NONE, READ, WRITE, PathAccess, Rule, Rules, access_to, outermost_first

USERS_CHECKOUT = "/run/legion/project"  # with mounts, since the workspace's files are at the project's own path
_NOT_A_PLACE_TO_SEE = ("TMPDIR", "TMP", "TEMP", "PWD", "OLDPWD", "XDG_RUNTIME_DIR")


class Scratch(Struct, frozen=True):
    """The folder that holds all of a workspace but its files. Only `open` can be written by its own path."""

    path: Path

    @property
    def open(self) -> Path:
        return self.path / "open"

    @property
    def shown(self) -> Path:
        """What Legion writes for commands to read or run."""
        return self.path / "shown"

    @property
    def git(self) -> Path:
        """Holds a private repository for the checkout, and one for each submodule."""
        return self.path / "git"

    @property
    def hooks(self) -> Path:
        """For where there are no mounts: the user's git hooks, repointed."""
        return self.path / "hooks"

    def changes(self, name: str) -> str:
        return str(self.path / "changes" / digest(name))

    def copy(self, name: str, source: str = "", inherited: "Scratch | None" = None) -> Rule:
        return Rule("copy", source, self.changes(name), inherited.changes(name) if inherited else "")

    def temporary(self, name: str) -> str:
        """Not in `open`, where a command could put a link in its place before the next mount."""
        folder = self.path / f"tmp-{digest(name)}"
        folder.mkdir(exist_ok=True)
        return str(folder)

    def put(self, name: str, content: bytes) -> Path:
        """Makes a file that commands may change. It gets a new folder, since they may have left links in `open`."""
        file = Path(tempfile.mkdtemp(dir=self.open), name)
        with file.open("xb") as stream:
            stream.write(content)
        return file

    @property
    def short_temporary(self) -> Path:
        """For where there are no mounts. A socket's path holds about 100 bytes, and `open` may be longer than that."""
        return Path(resolved("/tmp"), f"legion-{os.getuid()}-{digest(str(self.path))}")


def digest(name: str) -> str:
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def resolved(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


def in_accounts_home(*names: str) -> list[str]:
    """Java and ssh look there, whatever `HOME` says."""
    with suppress(KeyError):  # a container may have no name for its user
        return [os.path.join(pwd.getpwuid(os.getuid()).pw_dir, name) for name in names]
    return []


def private_machine(
    env: Mapping[str, str], scratch: Scratch, needed: Iterable[str], inherited: Scratch | None
) -> Rules:
    """With mounts: temporary folders and a home of its own. What is `needed`, or named in `env`, shows through."""
    rules = temporary_folders(env, scratch, needed)
    home = resolved(env.get("HOME") or "/")
    caches = [*_cache_folders(env), *in_accounts_home(".gradle", ".m2")]
    for folder in sorted({home, *map(resolved, caches)}, key=len):
        if folder != "/" and os.path.isdir(folder) and access_to(folder, rules) != "copy":
            rules[folder] = scratch.copy(folder, inherited=inherited)
    return rules


def temporary_folders(
    env: Mapping[str, str], scratch: Scratch, needed: Iterable[str], *, showing: bool = False
) -> Rules:
    """Its own. They start empty but for what is `needed` or named in `env`; or else `showing` all of the user's."""
    temporary = {resolved(path) for path in ("/tmp", "/var/tmp", env.get("TMPDIR") or "/tmp")}
    rules = {path: Rule("write", scratch.temporary(path)) for path in temporary if os.path.isdir(path)}
    if runtime := env.get("XDG_RUNTIME_DIR"):
        rules[resolved(runtime)] = Rule("write", scratch.temporary(runtime))
    emptied = {"/run", *rules}
    shown = _in_sight({*needed, *_named_in(env), "/etc/resolv.conf"}, env.get("PWD", "/"))
    for path, rule in outermost_first(shown).items():
        covering = max((folder for folder in {*emptied, *rules} if within(path, folder)), key=len, default="")
        if covering in emptied and path not in emptied and _is_file_or_folder(path):
            rules[path] = rule
    for path in temporary & rules.keys() if showing else ():
        rules[path] = Rule("copy", changes=scratch.changes(path), otherwise=rules[path].source)
    return rules


def _named_in(env: Mapping[str, str]) -> Iterator[str]:
    """Each path in a variable."""
    for name, value in env.items():
        for path in value.split(os.pathsep) if name not in _NOT_A_PLACE_TO_SEE else ():
            if os.path.isabs(path):
                yield path


def _in_sight(paths: Iterable[str], cwd: str) -> Rules:
    """Each of `paths` where it really is, and the links by which they and `cwd` are reached."""
    real = {path: resolved(path) for path in paths}
    installations = [os.path.dirname(path) for path in real.values() if os.path.basename(path) == "bin"]
    rules = {path: Rule("read", path) for path in (*real.values(), *installations)}
    for path in (cwd, *(path for path in real if real[path] != path)):
        rules |= {link: Rule("read", resolved(link), link=True) for link in _links_on_the_way(path)}
    return rules


def _links_on_the_way(path: str) -> Iterator[str]:
    for step in filter(os.path.islink, (Path(path), *Path(path).parents)):
        link = os.path.join(resolved(str(step.parent)), step.name)
        yield link
        if os.path.exists(link):  # or it may lead round in a circle
            yield from _links_on_the_way(os.path.join(os.path.dirname(link), os.readlink(link)))


def _cache_folders(env: Mapping[str, str]) -> Iterator[str]:
    """Those that the user has moved out of their home."""
    for name, value in env.items():
        is_cache = "CACHE" in name.upper() or name.upper().endswith(("_HOME", "STORE_DIR", "GOPATH", "CCACHE_DIR"))
        if is_cache and os.path.isabs(value) and os.access(value, os.W_OK) and name != "JAVA_HOME":
            yield value


def _is_file_or_folder(path: str) -> bool:
    return os.path.isfile(path) or os.path.isdir(path)


def python_installation() -> list[str]:
    """Legion's own files, which hold the skills that agents read."""
    return [sys.base_prefix, sys.prefix, *filter(os.path.isabs, sys.path)]


def hide(rules: Rules, paths: Iterable[str]) -> None:
    rules.update(dict.fromkeys(map(resolved, paths), NONE))


def sockets_in_sight(rules: Rules, accesses: Collection[PathAccess]) -> list[str]:
    """A read-only mount does not keep a program from a socket. These are the user's, where `rules` give `accesses`."""
    found = []
    with suppress(OSError):
        lines = Path("/proc/net/unix").read_bytes().splitlines()[1:]
        for path in sorted({os.fsdecode(line.split(None, 7)[-1]) for line in lines if b" /" in line}):
            with suppress(OSError):
                if stat.S_ISSOCK(os.stat(path).st_mode) and access_to(resolved(path), rules) in accesses:
                    found.append(resolved(path))
    return found


def open_up(rules: Rules, readable: Iterable[str], writable: Iterable[str]) -> None:
    """The user's own exceptions. They open no credential but those that they name."""
    for path in map(resolved, readable):
        rules[path] = READ
    for path in map(resolved, writable):
        for below in [other for other, rule in rules.items() if within(other, path) and rule.access == "copy"]:
            if not rules[below].source:
                del rules[below]
        rules[path] = WRITE
