"""A checkout's refs, stash and index: reading them, and putting them back."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from legion_core.git.program import LEGION, Git, GitError, git_program
from legion_core.git.repository import read_line
from legion_core.workspace.snapshots.journal import Journal
from legion_core.workspace.snapshots.records import Change, Entry, Kind
from legion_core.workspace.snapshots.stamps import stamp_at

HEAD = b"HEAD"  # its value is a commit and a branch, either of which may be empty
STASH = b"refs/stash"  # its value has a line for each stash, latest first
# Remote-tracking refs, and those of other tools, record what happened elsewhere, which no undo takes back.
_KEPT_REFS = ("refs/heads", "refs/tags", "refs/notes", "refs/bisect")
# What an entry of the index may be besides its content, as a last word on its line, and how git is told so.
_INTENDED = b"intended"
_MARKS = {
    b"skipped": ("update-index", "--skip-worktree", "-z", "--stdin"),
    b"assumed": ("update-index", "--assume-unchanged", "-z", "--stdin"),
    _INTENDED: ("--literal-pathspecs", "add", "-Nf", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"),
}
_PATHS_AT_ONCE = 500
_OURS = b"refs/heads/legion/"
_SETTINGS = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", "-c", "log.showSignature=false")


def git_folders(top: Path) -> tuple[Path, Path]:
    """The checkout's own git directory, and the one that all of the repository's checkouts share."""
    own = top / ".git"
    if own.is_file():
        own = top / read_line(own).removeprefix("gitdir: ")
    return own, own / read_line(own / "commondir")


class GitState:
    """Runs git from the store's thread. Outside a repository every query comes back empty."""

    def __init__(self, top: Path, env: dict[str, str]) -> None:
        self._top = top
        self._env = Git(top, env).env | LEGION | {"GIT_CEILING_DIRECTORIES": str(top.parent)}

    def _run(self, *args: str | bytes, input: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
        argv = [git_program(self._env.get("PATH")), *_SETTINGS, *args]
        if not os.path.lexists(self._top / ".git"):
            return subprocess.CompletedProcess(argv, 128, b"", b"This is no longer a repository.")
        # In a session of its own, so that Ctrl+C cannot leave one of git's locks behind.
        return subprocess.run(
            argv, cwd=self._top, env=self._env, input=input, capture_output=True, start_new_session=True
        )

    def _ask(self, *args: str | bytes, input: bytes = b"") -> bytes:
        return self._run(*args, input=input).stdout

    def _do(self, *args: str | bytes, input: bytes = b"") -> None:
        done = self._run(*args, input=input)
        if done.returncode:
            raise GitError(done.stderr.decode(errors="replace").strip())

    # What the scanner asks

    def tracked(self) -> list[bytes]:
        return self._ask("ls-files", "-z").split(b"\0")[:-1]

    def ignores(self, folder: bytes) -> bool:
        return bool(self._ask("check-ignore", "-z", "--stdin", input=b"./" + folder + b"/\0"))

    # What a merge asks

    def differences(self, old: bytes, new: bytes) -> dict[bytes, tuple[bytes, bytes]]:
        """Each path's blob in the one commit and in the other."""
        fields = self._ask("diff-tree", "-r", "-z", old, new).split(b"\0")
        words = (about.split() for about in fields[::2])
        return {path: (about[2], about[3]) for about, path in zip(words, fields[1::2], strict=False)}

    def hashes(self, paths: list[bytes]) -> dict[bytes, bytes]:
        """The blobs that these files would be, after git's filters."""
        found: dict[bytes, bytes] = {}
        for start in range(0, len(paths), _PATHS_AT_ONCE):
            some = paths[start : start + _PATHS_AT_ONCE]
            found.update(zip(some, self._ask("hash-object", "--", *some).split(), strict=False))
        return found

    def blob(self, name: bytes) -> bytes:
        return self._ask("cat-file", "blob", name)

    def contains(self, tip: bytes, commit: bytes) -> bool:
        return self._run("merge-base", "--is-ancestor", commit, tip).returncode == 0

    def is_locked(self) -> bool:
        return (git_folders(self._top)[0] / "index.lock").exists()

    # Snapshots

    def refresh(self, journal: Journal) -> list[Change]:
        """What has changed since the journal last saw it. Git runs only if its files have been written."""
        own, common = git_folders(self._top)
        if not own.is_dir():
            return []
        watched: dict[Kind, list[str]] = {"ref": list(_ref_files(own, common)), "staged": [f"{own}/index"]}
        changes = []
        for kind, files in watched.items():
            stamp = stamp_at(files)
            earlier = journal.fact(f"stamp of {kind}")
            if stamp and stamp == earlier:
                continue
            values = self._refs() if kind == "ref" else self._staged()
            if values is None:
                continue
            found = _update(journal, kind, values)
            journal.set_fact(f"stamp of {kind}", stamp)
            if earlier is not None:
                changes += found
        return changes

    def written_at(self, kind: Kind) -> float:
        """When a ref, or else the index, was last written."""
        own, common = git_folders(self._top)
        files = _ref_files(own, common) if kind == "ref" else [f"{own}/index"]
        return max((os.stat(file).st_ctime for file in files if os.path.exists(file)), default=0)

    def _refs(self) -> dict[bytes, bytes] | None:
        form = "--format=%(objectname) %(refname) %(HEAD)"
        listed = self._run("for-each-ref", form, *_KEPT_REFS, STASH)
        if listed.returncode:
            return None
        refs = {}
        for line in listed.stdout.splitlines():
            commit, name, mark = line.split(b" ", 2)
            if mark == b"*":
                refs[HEAD] = commit + b" " + name
            if not name.startswith(_OURS):
                refs[name] = commit
        if HEAD not in refs:
            commit = self._ask("rev-parse", "--quiet", "--verify", "HEAD").strip()
            refs[HEAD] = commit + b" " + self._ask("symbolic-ref", "--quiet", "HEAD").strip()
        if STASH in refs:
            refs[STASH] = self._ask("log", "--walk-reflogs", "--format=%H %gs", STASH, "--")
        return refs

    def _staged(self) -> dict[bytes, bytes] | None:
        """A path that is in conflict has a line for each side."""
        listed = self._run("ls-files", "--stage", "-v", "-z")
        if listed.returncode:
            return None
        intended = self._intended()
        staged: dict[bytes, bytes] = {}
        for line in listed.stdout.split(b"\0")[:-1]:
            value, _, path = line[2:].partition(b"\t")
            if line[0] in b"Ss":
                value += b" skipped"
            if line[0] in b"hs":
                value += b" assumed"
            if path in intended:
                value += b" " + _INTENDED
            staged[path] = staged.get(path, b"") + value + b"\n"
        return staged

    def _intended(self) -> set[bytes]:
        """The paths of `git add -N`, which a listing shows as empty files. An index of version 2 can hold none."""
        with suppress(FileNotFoundError), open(git_folders(self._top)[0] / "index", "rb") as index:
            if index.read(8) != b"DIRC\0\0\0\2":
                added = self._ask("diff-files", "--name-only", "--diff-filter=A", "--ignore-submodules", "-z")
                return set(added.split(b"\0"))
        return set()

    # Undoing

    def is_pushed(self, change: Change, *, by_anyone: bool) -> bool:
        """Whether this takes a commit off a branch after it has gone to a remote. What was pulled came from there."""
        if not change.path.startswith(b"refs/heads/") or not change.before or not change.after:
            return False
        leaving = ("rev-list", "--count", "--ignore-missing", change.before.content, b"^" + change.after.content)
        if by_anyone:
            remote = self._ask("rev-parse", "--remotes")
        else:
            remote = self._ask("log", "--walk-reflogs", "--remotes", "--grep-reflog=^update by push", "--format=%H")
        unpushed = self._ask(*leaving, "--stdin", input=b"".join(b"^" + tip + b"\n" for tip in remote.split()))
        return unpushed != self._ask(*leaving)

    def lacks_objects(self, changes: list[Change]) -> bool:
        """Whether git has since deleted something that these would refer to."""
        wanted = []
        for change in changes:
            for line in change.after.content.splitlines() if change.after else ():
                words = line.split(b" ")
                if words[0] != b"160000":  # a submodule's commit is not in this repository
                    wanted.append(words[1] if change.kind == "staged" else words[0])
        return b" missing" in self._ask("cat-file", "--batch-check", input=b"\n".join(filter(None, wanted)))

    def write(self, changes: list[Change]) -> None:
        self._write_index([change for change in changes if change.kind == "staged"])
        refs = {change.path: change for change in changes if change.kind == "ref"}
        head = refs.pop(HEAD, None)
        stash = refs.pop(STASH, None)
        if refs:
            self._do("update-ref", "-m", "legion: undo", "--stdin", input=b"".join(map(_ref_order, refs.values())))
        if head and head.after:
            commit, branch = head.after.content.split(b" ")
            if branch:
                self._do("symbolic-ref", "HEAD", branch)
            else:
                self._do("update-ref", "-m", "legion: undo", "--no-deref", "HEAD", commit)
        if stash:
            self._do("update-ref", "-d", STASH)
            for line in reversed(stash.after.content.splitlines() if stash.after else []):
                commit, _, message = line.partition(b" ")
                self._do("update-ref", "--create-reflog", "-m", message or b"stash", STASH, commit)

    def _write_index(self, changes: list[Change]) -> None:
        removed = []
        added = []
        for change in changes:
            if change.before:
                removed.append(b"0 %s\t%s\0" % (change.before.content.split(b" ")[1], change.path))
            if change.after and _INTENDED not in change.after.content:
                sides = (b" ".join(line.split()[:3]) for line in change.after.content.splitlines())
                added += [b"%s\t%s\0" % (side, change.path) for side in sides]
        if changes:
            self._do("update-index", "-z", "--index-info", input=b"".join(removed + added))

    def mark(self, changes: list[Change]) -> None:
        """After the files are written, since git intends to add only one that is there."""
        staged = {change.path: change.after.content for change in changes if change.kind == "staged" and change.after}
        for mark, command in _MARKS.items():
            paths = [path for path, value in staged.items() if mark in value]
            if mark == _INTENDED:
                paths = [path for path in paths if os.path.lexists(self._top / os.fsdecode(path))]
            if paths:
                self._do(*command, input=b"\0".join(paths) + b"\0")


def _ref_order(change: Change) -> bytes:
    """Git refuses it if the ref has moved meanwhile."""
    if change.after is None:
        assert change.before
        return b"delete %s %s\n" % (change.path, change.before.content)
    if change.before is None:
        return b"create %s %s\n" % (change.path, change.after.content)
    return b"update %s %s %s\n" % (change.path, change.after.content, change.before.content)


def _ref_files(own: Path, common: Path) -> Iterator[str]:
    """Git writes a ref by renaming a file, which shows in the status of its folder."""
    yield from (f"{own}/HEAD", f"{own}/reftable")
    yield from (f"{common}/{name}" for name in ("packed-refs", "reftable", "logs/refs/stash"))
    for name in _KEPT_REFS:
        for folder, inner, _ in os.walk(f"{common}/{name}"):
            yield folder
            if folder.endswith("refs/heads") and "legion" in inner:
                inner.remove("legion")


def _update(journal: Journal, kind: Kind, values: dict[bytes, bytes]) -> list[Change]:
    earlier = journal.git_values(kind)
    changes = []
    for name in sorted({name for name, _ in earlier.items() ^ values.items()}):
        journal.set_git_value(kind, name, values.get(name))
        before = Entry(0, earlier[name]) if name in earlier else None
        after = Entry(0, values[name]) if name in values else None
        changes.append(Change(kind, name, before, after))
    return changes
