"""Where a project's sessions are kept."""

import os
import time
from pathlib import Path
from typing import Self

from msgspec import Struct

from legion_core.config.paths import project_root, spaceless_dir, state_dir
from legion_core.ledger.reader import reading
from legion_core.ledger.shelves import shelf_of, shelves_dir
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.fold import View
from legion_core.protocol.options import Options
from legion_core.system import lock
from legion_core.system.files import modified


class Folder(Struct, frozen=True):
    """A session's private folder."""

    path: Path

    @classmethod
    def new(cls, cwd: Path) -> Self:
        return cls(_shelf(cwd) / f"{time.strftime('%y%m%d')}-{os.urandom(3).hex()}")

    def create(self) -> None:
        try:
            for folder in (state_dir(), self.path.parent.parent, self.path.parent, self.path):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            cure = "LEGION_HOME names another place."
            raise BadSetup(f"Cannot create {error.filename}: {error.strerror}. {cure}") from None

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def ledger(self) -> Path:
        return self.path / "legion.db"

    @property
    def lock(self) -> Path:
        return self.path / "engine.lock"

    @property
    def socket(self) -> Path:
        return self.path / "engine.sock"

    @property
    def log(self) -> Path:
        return self.path / "engine.log"

    @property
    def owner(self) -> Path:
        """Holds the token that marks the processes of its latest engine."""
        return self.path / "owner"

    @property
    def detached(self) -> Path:
        """Exists while an app's engine runs with no app attached."""
        return self.path / "detached"

    @property
    def spill(self) -> Path:
        return self.path / "spill"

    @property
    def output(self) -> Path:
        """Commands' long output. Unlike the rest of `spill`, it is written from inside workspaces."""
        return self.spill / "output"

    @property
    def worktrees(self) -> Path:
        """Resolved, since it is a link to another place if the state folder's path has a space."""
        return (self.path / "worktrees").resolve()

    def make_worktrees(self) -> Path:
        link = self.path / "worktrees"
        if " " in str(state_dir().resolve()) and not os.path.lexists(link):
            spaceless_dir().mkdir(0o700, exist_ok=True)
            found = spaceless_dir().lstat()
            if found.st_uid != os.getuid() or found.st_mode & 0o077:
                raise BadSetup(f"{spaceless_dir()} must be a folder that only you can open.")
            link.symlink_to(spaceless_dir() / self.id / "worktrees")
        self.worktrees.mkdir(0o700, parents=True, exist_ok=True)
        return self.worktrees

    @property
    def places(self) -> list[Path]:
        """All that deleting the session must delete."""
        return list(dict.fromkeys([self.worktrees.parent, self.path.resolve()]))

    @property
    def engine_pid(self) -> int | None:
        return lock.holder(self.lock)

    def mark_used(self) -> None:
        """Make this the project's latest session."""
        (self.path / "used").touch()

    def last_used(self) -> float:
        """0 until it has been given work."""
        return modified(f"{self.path}/used")

    def view(self) -> View:
        """Its present state, without history. With no engine, unfinished nodes are paused whatever they last said."""
        view = View()
        live = self.engine_pid is not None
        with reading(self.ledger) as reader:
            for record in reader.public_records():
                view.apply(record)
        for node in view.nodes.values():
            if node.live and not live:
                node.status = "paused"
                node.pid = None
        if not live:
            view.questions.clear()  # whoever asked will ask again
        return view


def _shelf(cwd: Path) -> Path:
    return shelf_of(project_root(cwd))


def folders(cwd: Path) -> list[Folder]:
    """The project's sessions, latest first."""
    return sorted(map(Folder, _shelf(cwd).glob("*/")), key=Folder.last_used, reverse=True)


def every_folder() -> list[Folder]:
    return [Folder(path) for path in shelves_dir().glob("*/*/")]


def find(cwd: Path, wanted: str | None = None) -> Folder:
    """The session whose id is, begins or ends with `wanted`; by default the latest."""
    known = folders(cwd)
    if wanted:
        known = [folder for folder in known if folder.id.startswith(wanted) or folder.id.endswith(wanted)]
        if len(known) != 1:
            ids = ", ".join(folder.id for folder in known)
            found = f"matches {ids}" if known else "is not a session of this project"
            raise BadSetup(f"{wanted} {found}. `legion sessions` lists them.")
    if not known:
        raise BadSetup(f"There is no session in {project_root(cwd)} yet. Run `legion` there to start one.")
    return known[0]


def folder_for(options: Options) -> Folder:
    cwd = Path(options.cwd)
    return find(cwd, options.session) if options.session else Folder.new(cwd)
