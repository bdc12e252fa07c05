"""What a confined shell may see and change, and the bubblewrap or sandbox-exec command that enforces it."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Literal

from msgspec import Struct

from legion_core.system.files import within
from legion_core.system.spawn import Child

Access = Literal["write", "read", "none"]
Rules = dict[str, Access]  # by resolved path, outermost first; the most specific one that covers a path decides

# Under HOME. Only what is downloaded or built: a tool's own `bin` and settings would run outside the sandbox later.
_CACHES = (
    ".yarn/berry/cache",
    ".local/share/pnpm/store",
    ".bun/install/cache",
    ".m2/repository",
    ".gradle/caches",
    ".gradle/daemon",
    ".gradle/native",
    ".gradle/wrapper",
    ".nuget/packages",
    ".ccache",
    "Library/Caches",
    "Library/pnpm/store",
)
_probed: dict[str, str | None] = {}


class Confinement(Struct):
    """Beyond these, all is read-only but the temporary and cache folders."""

    writable: tuple[str, ...] = ()
    readonly: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()


def rules_of(confinement: Confinement, *, visible: Iterable[str], scratch: Iterable[str] = ()) -> Rules:
    """`visible` paths are read-only wherever they lie, unless made writable. `scratch` is writable unless forbidden."""
    rules: Rules = {}
    levels: list[tuple[Iterable[str], Access]] = [
        (confinement.hidden, "none"),
        (confinement.readonly, "read"),
        (confinement.writable, "write"),
    ]
    for paths, access in levels:
        for path in paths:
            rules[os.path.realpath(os.path.expanduser(path))] = access
    for path in map(os.path.realpath, visible):
        if access_to(path, rules) != "write":
            rules[path] = "read"
    for path in map(os.path.realpath, scratch):
        if access_to(path, rules) != "none":
            rules.setdefault(path, "write")
    return dict(sorted(rules.items(), key=lambda rule: len(rule[0])))


def access_to(path: str, rules: Rules) -> Access:
    covering = [folder for folder in rules if within(path, folder)]
    return rules[max(covering, key=len)] if covering else "read"


def confine(
    argv: list[str], confinement: Confinement, *, cwd: str, env: Mapping[str, str], spill_dir: str
) -> list[str]:
    os.makedirs(spill_dir, 0o700, exist_ok=True)
    rules = rules_of(confinement, visible=(cwd, spill_dir), scratch=_scratch_folders(env))
    return _wrap(argv, rules, cwd)


def bubblewrap_options(rules: Rules) -> list[str]:
    # Process ids are shared, so that one command can stop the server that another started. The user namespace and the
    # dropped capabilities are what keep /proc/<pid>/root and /proc/<pid>/environ of outside processes closed.
    everything = ["--bind" if rules.get("/") == "write" else "--ro-bind", "/", "/"]
    options = ["--unshare-user-try", "--cap-drop", "ALL", *everything, "--dev", "/dev", "--proc", "/proc"]
    covers = []
    for path, access in _pinned(rules).items():
        if path == "/" or not os.path.exists(path):
            continue
        if access == "write":
            options += ["--dev-bind" if within(path, "/dev") else "--bind", path, path]
        elif access == "read":
            options += ["--ro-bind", path, path]
        elif os.path.isdir(path):
            options += ["--tmpfs", path]
            covers += ["--remount-ro", path]  # last, since what shows through needs a place to be mounted
        else:
            options += ["--ro-bind", "/dev/null", path]
    return options + covers


def seatbelt_profile(rules: Rules) -> str:
    """For macOS. The last rule that matches decides, so the outermost paths come first."""
    lines = [
        "(version 1)",
        "(allow default)",
        "(deny file-write*)",
        '(allow file-write* (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx")'
        ' (literal "/dev/dtracehelper") (subpath "/dev/fd") (regex #"^/dev/ttys?[0-9]*$"))',
    ]
    for path, access in rules.items():
        place = f"(subpath {_quoted(path)})"
        see, write = "deny" if access == "none" else "allow", "allow" if access == "write" else "deny"
        # Metadata stays readable, or no path could be resolved through a hidden folder to a worktree inside it.
        lines += [
            f"({see} file-read-data {place})",
            f"({write} file-write* {place})",
            f"({see} network-outbound (remote unix-socket {place}))",
        ]
    lines += [f"(deny file-write-unlink (literal {_quoted(path)}))" for path in _pinned(rules)]
    return "\n".join(lines)


BLOCKED = "[Legion's sandbox lets this shell write only to"


def is_blocked_write(output: str) -> bool:
    signs = ("operation not permitted", "eperm:") if sys.platform == "darwin" else ("read-only file system", "erofs:")
    return any(sign in output.lower() for sign in signs)


def blocked_write_note(output: str, confinement: Confinement) -> str:
    """What to add to a command's output if the sandbox seems to have refused it a write."""
    if not is_blocked_write(output):
        return ""
    places = ", ".join([*filter(os.path.exists, confinement.writable), "TMPDIR and ~/.cache"])
    return (
        f"\n{BLOCKED} {places}. Git's own files are read-only: Legion makes the "
        "commits. If this blocks your task, say so: the user can add a path to `sandboxWritable`.]"
    )


async def sandbox_problem() -> str | None:
    """None if the sandbox works here; otherwise why not, and how to get one."""
    if "problem" not in _probed:
        _probed["problem"] = await _probe()
    return _probed["problem"]


async def _probe() -> str | None:
    said: list[bytes] = []
    try:
        child = Child(_wrap(["/bin/sh", "-c", ":"], {}, "/"), cwd="/", env={}, stdout=said.append)
        if await child.wait(10) == 0:
            return None
    except FileNotFoundError:
        if sys.platform != "darwin":
            return "bubblewrap is not installed. Install it, with `apt install bubblewrap` or `dnf install bubblewrap`."
    except OSError as error:
        said.append(repr(error).encode())
    why = b"".join(said).decode(errors="replace").strip()
    if sys.platform == "darwin":
        return f"sandbox-exec does not work here ({why}). Start Legion outside any other sandbox."
    return (
        f"bubblewrap does not work here ({why}). It needs user namespaces: on Ubuntu, give bwrap an AppArmor profile "
        "that allows `userns`; in a container, use a seccomp profile that allows them."
    )


def _wrap(argv: list[str], rules: Rules, cwd: str) -> list[str]:
    if sys.platform == "darwin":
        return ["/usr/bin/sandbox-exec", "-p", seatbelt_profile(rules), *argv]
    return [_bwrap(), *bubblewrap_options(rules), "--chdir", os.path.realpath(cwd), "--", *argv]


@cache
def _bwrap() -> str:
    return shutil.which("bwrap") or "/nonexistent/bwrap"


def _pinned(rules: Rules) -> Rules:
    """Adds each writable folder above a protected path. Renaming one would move that path out of its protection."""
    pinned = dict(rules)
    for path, access in rules.items():
        while access != "write" and (path := os.path.dirname(path)) != "/":
            if path not in pinned and access_to(path, rules) == "write":
                pinned[path] = "write"
    return dict(sorted(pinned.items(), key=lambda rule: len(rule[0])))


def _scratch_folders(env: Mapping[str, str]) -> Iterator[str]:
    folders = ["/tmp", "/var/tmp", env.get("TMPDIR", "")]
    if sys.platform == "darwin":
        folders.append("/var/folders")  # each user's temporary and cache folders, whatever TMPDIR says
    if home := env.get("HOME"):
        cargo, go = env.get("CARGO_HOME") or f"{home}/.cargo", env.get("GOPATH") or f"{home}/go"
        first_use = [env.get("XDG_CACHE_HOME") or f"{home}/.cache", env.get("npm_config_cache") or f"{home}/.npm"]
        first_use += [f"{cargo}/registry", f"{cargo}/git", f"{go}/pkg"]
        for folder in filter(os.path.isabs, first_use):
            with suppress(OSError):  # from inside, with their parents read-only, they could not be made
                os.mkdir(folder)
        folders += [*first_use, f"{cargo}/.package-cache", *(f"{home}/{name}" for name in _CACHES)]
    return (folder for folder in folders if os.path.isabs(folder) and os.path.exists(folder))


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'
