"""What differs between a working tree and its index."""

from msgspec import Struct, field

from legion_core.git.program import Git


class Status(Struct):
    head: str = ""
    branch: str = ""
    written: list[str] = field(default_factory=list)  # changed or new
    deleted: list[str] = field(default_factory=list)
    staged: list[str] = field(default_factory=list)
    repositories: list[str] = field(default_factory=list)  # nested ones, and submodules that left their commit

    @property
    def paths(self) -> list[str]:
        return sorted({*self.written, *self.deleted, *self.staged, *self.repositories})


async def status_of(git: Git, *, untracked: bool = True, env: dict[str, str] | None = None) -> Status:
    # Looking for edits in a submodule would run git there, under whatever configuration an agent has put in it.
    options = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules=dirty")
    return parse_status(await git("status", *options, "-uall" if untracked else "-uno", env=env))


def parse_status(text: str) -> Status:
    status = Status()
    for line in text.split("\0"):
        if line.startswith("# branch.oid "):
            status.head = line.split()[2]
        elif line.startswith("# branch.head "):
            status.branch = line.split(" ", 2)[2]
        elif line.startswith("? "):
            (status.repositories if line.endswith("/") else status.written).append(line[2:].rstrip("/"))
        elif line.startswith("u "):
            status.written.append(line.split(" ", 10)[10])
        elif line.startswith("1 "):
            _, (staged, edited), _, _, _, mode, _, _, path = line.split(" ", 8)  # type: ignore[str-unpack]
            if mode == "160000":
                status.repositories.append(path)
            elif edited != ".":
                (status.deleted if edited == "D" else status.written).append(path)
            if staged != ".":
                status.staged.append(path)
    return status
