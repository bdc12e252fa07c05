"""A repository of a workspace's own. It borrows the user's objects, and changes nothing of theirs."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from legion_core.git.program import Git
from legion_core.git.repository import HEADS, read_line
from legion_core.git.worktree import PRIVATE

# Settings about the place and the format of the user's repository, and those that hold or lead to a login.
_LEFT_OUT = re.compile(
    r"core\.(repositoryformatversion|bare|worktree|fsmonitor|sshcommand)|lfs\.storage|.*\.(extraheader|insteadof)"
    r"|(extensions|include|includeif|credential)\..*"
)
_FROM_ANY_FILE = ("user.name", "user.email")  # an `includeIf` that gave these would not match the new folder
_OURS = {"commit.gpgsign": "false", "tag.gpgsign": "false", "gc.auto": "0", "maintenance.auto": "false"}


class Origin(Struct, frozen=True):
    """What a private repository takes from the one that it stands in for."""

    common: Path
    config: str
    refs: str

    @classmethod
    async def of(cls, git: Git, common: Path) -> "Origin":
        listed = await git("config", "--list", "--show-scope", "-z")
        refs = await git("for-each-ref", "--format=%(objectname) %(refname)")
        shared = [line + "\n" for line in refs.splitlines() if f" {HEADS}legion/" not in line]
        return cls(common, _config(listed), "".join(line for line in shared if not line.endswith(" refs/stash\n")))


def _config(listed: str) -> str:
    fields = listed.split("\0")
    settings = [("core.repositoryformatversion", "1")]
    for scope, entry in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        own = scope in ("local", "worktree") and not _LEFT_OUT.fullmatch(key)
        if own or key in (*_FROM_ANY_FILE, "extensions.objectformat"):
            settings.append((key, re.sub(r"(?<=://)[^/@]*@", "", value) if has_value else "true"))
    return "".join(_entry(key, value) for key, value in (*settings, *_OURS.items()))


def _entry(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    heading = f"{section} {_quoted(subsection)}" if subsection else section
    return f"[{heading}]\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def object_folders(objects: Path) -> list[Path]:
    """It, and all that it borrows from."""
    lines = read_line(objects / "info/alternates").splitlines()
    borrowed = [(objects / line).resolve() for line in lines if line and not line.startswith("#")]
    return [objects, *(folder for other in borrowed if other != objects for folder in object_folders(other))]


def create(folder: Path, origin: Origin, git: Git, head: str, branch: str, seen: Callable[[str], str]) -> None:
    """In an empty `folder`, for the checkout of `git`. `seen` gives the path by which the workspace knows another."""
    assert git.git_dir
    for name in ("objects/info", HEADS, "info"):
        (folder / name).mkdir(parents=True)
    files = {
        "config": origin.config,
        "packed-refs": origin.refs,
        "HEAD": f"ref: {HEADS}{branch}\n" if branch else f"{head}\n",
        "objects/info/alternates": "".join(f"{seen(str(one))}\n" for one in object_folders(origin.common / "objects")),
    }
    if branch:
        files[HEADS + branch] = f"{head}\n"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(text))
    (folder / "hooks").symlink_to(seen(str(origin.common / "hooks")))
    copied = dict.fromkeys(("shallow", "info/exclude", "info/attributes"), origin.common)
    copied |= dict.fromkeys(("index", "info/sparse-checkout"), git.git_dir)
    for name, source in copied.items():
        with suppress(FileNotFoundError):
            shutil.copy2(source / name, folder / name)


def ignore(folder: Path, names: tuple[str, ...]) -> None:
    """Legion delivers neither these folders nor a squad's contract, so git is not to list them, or clean them away."""
    patterns = [PRIVATE, *("/" + re.sub(r"[][*?\\]", r"\\\g<0>", name) for name in names)]
    with (folder / "info/exclude").open("ab") as exclude:
        exclude.write(os.fsencode("".join(f"\n{pattern}/" for pattern in patterns) + "\n"))


def follow(folder: Path, git: Git, head: str) -> None:
    """After Legion has committed or merged. The agent's own branches and stashes stay.

    An agent may have left links in `folder`, so files are made beside it and renamed in, and none is opened there.
    """
    assert git.git_dir
    draft = folder.with_name(f"{folder.name}.draft")
    with suppress(OSError):  # it has wrecked its own repository, which harms nobody else
        shutil.copy2(git.git_dir / "index", draft)
        draft.replace(folder / "index")
        draft.write_text(f"{head}\n")
        draft.replace(folder / "HEAD")
