"""What differs between a working tree and its index."""

import asyncio

from msgspec import Struct, field

from legion_core.git.program import Git

_LONG = 100_000  # characters, past which parsing would hold up the engine


class Status(Struct):
    head: str = ""
    branch: str = ""
    written: list[str] = field(default_factory=list)  # changed or new
    deleted: list[str] = field(default_factory=list)
    staged: list[str] = field(default_factory=list)
    repositories: list[str] = field(default_factory=list)  # nested ones, and submodules that left their commit
    untracked: list[str] = field(default_factory=list)  # those of the above that are new; a folder ends with a slash
    blobs: dict[str, str] = field(default_factory=dict)  # in the index, of the plain files whose content alone differs

    @property
    def paths(self) -> list[str]:
        return sorted({*self.written, *self.deleted, *self.staged, *self.repositories})


async def status_of(git: Git, *paths: str, untracked: bool = True, env: dict[str, str] | None = None) -> Status:
    # Looking for edits in a submodule would run git there, under whatever configuration an agent has put in it.
    options = ("--ignore-submodules=dirty", "-uall" if untracked else "-uno")
    return await read_status(git, *options, "--", *paths, env={"GIT_LITERAL_PATHSPECS": "1", **(env or {})})


async def read_status(git: Git, *options: str, env: dict[str, str] | None = None) -> Status:
    """With `-unormal` an untracked folder is not entered, and so counts among `repositories`."""
    form = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames")
    text = await git("status", *form, *options, env=env)
    status = await asyncio.to_thread(parse_status, text) if len(text) > _LONG else parse_status(text)
    if status.blobs:
        # A file that was committed before the line-ending or LFS rule that covers it looks changed in every checkout.
        done = await git.attempt("hash-object", "--no-filters", "--stdin-paths", input="\n".join(status.blobs) + "\n")
        hashes = zip(status.blobs.items(), done.stdout.decode().split(), strict=False)
        untouched = {path for (path, blob), now in hashes if blob == now}
        status.written = [path for path in status.written if path not in untouched]
    return status


def parse_status(text: str) -> Status:
    status = Status()
    for line in text.split("\0"):
        if line.startswith("# branch.oid "):
            status.head = line.split()[2]
        elif line.startswith("# branch.head "):
            status.branch = line.split(" ", 2)[2]
        elif line.startswith("? "):
            status.untracked.append(line[2:])
            (status.repositories if line.endswith("/") else status.written).append(line[2:].rstrip("/"))
        elif line.startswith("u "):
            status.written.append(line.split(" ", 10)[10])
        elif line.startswith("1 "):
            _, (staged, edited), _, _, was, mode, _, blob, path = line.split(" ", 8)  # type: ignore[str-unpack]
            if mode == "160000":
                status.repositories.append(path)
            elif edited != ".":
                (status.deleted if edited == "D" else status.written).append(path)
            if edited == "M" and mode == was and mode.startswith("100") and path.isprintable() and path[0] != '"':
                status.blobs[path] = blob
            if staged != ".":
                status.staged.append(path)
    return status
