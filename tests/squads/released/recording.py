"""A session as an earlier release left it when it was killed: one verified merge request, and one squad at work.

`session.tar.xz` was written by commit 9cbcad4. To record another, install that release in a virtualenv, and run:

    python -m tests.squads.released.recording VIRTUALENV/bin/legion

The archive holds the repository and the session's folder, with the ledger as SQL, and a mark where their path was.
"""

import io
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from legion_core.ledger.sessions import Folder
from tests.squads.crew import contract_of
from tests.support.model import ScriptedModel, call, launch, never, say, verdict
from tests.support.project import Project, eventually

ARCHIVE = Path(__file__).with_name("session.tar.xz")
FOLDER, SHELF = b"@FOLDER@", b"@SHELF@"  # the test's folder, and the one that holds the project's sessions
PRAGMAS = ("application_id", "user_version", "journal_mode")
BLOB = re.compile(r"(?<=[,(])X'([0-9A-F]*)'")


def cast(model, member_goes_on):
    """The member has edited two files when it asks for `member_goes_on`."""
    worker = launch("worker", "<<lone>>", name="w", verify=["grep -x 1 a"])
    model.part("root", [worker, launch("centurion", "<<lead>>", name="lead"), say("Over.")])
    model.part("lone", [call("write", path="a", content="1\n"), verdict(True, "Add a")])
    edits = call("write", path="b", content="2\n") + call("bash", command="echo two >> notes.txt")
    model.part("member", [edits, member_goes_on, verdict()])
    model.part("review", [verdict()])
    lead = [
        call("write", path=".pi-legion/contract.md", content=contract_of("grep -x 2 b", "grep -x two notes.txt")),
        call("legion_phase", to="implementing"),
        launch("worker", "<<member>>", name="member"),
        call("legion_phase", to="reviewing"),
        launch("reviewer", "<<review>>"),
        call("legion_phase", to="verifying"),
        verdict(True, "Add b"),
    ]
    model.part("lead", lead)


def run_and_kill(project, legion):
    cast(project.model, never())
    process = subprocess.Popen([legion, "-p", "<<root>>"], cwd=project.repo, env=project.env, stdin=subprocess.DEVNULL)
    project.model.wait_for("member", step=1)
    process.kill()
    process.wait()
    eventually(lambda: not project.processes())


def _dump(ledger):
    """With each blob as text, so that the paths in it can be replaced."""
    with closing(sqlite3.connect(ledger)) as db:
        lines = [f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};" for name in PRAGMAS]
        lines += db.iterdump()
    return BLOB.sub(_as_text, "\n".join(lines)).encode()


def _as_text(blob):
    text = bytes.fromhex(blob[1]).decode().replace("'", "''")
    return f"CAST('{text}' AS BLOB)"


def pack(project, virtualenv):
    (session,) = project.home.glob(".local/state/legion/sessions/*/*")
    (session / "legion.sql").write_bytes(_dump(session / "legion.db"))
    for unwanted in (*session.glob("legion.db*"), *project.repo.glob(".git/hooks/*.sample")):
        unwanted.unlink()
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for top, name in ((project.repo, "project"), (session, f"sessions/{session.name}")):
            for path in sorted(top.rglob("*")):
                entry = tarfile.TarInfo(f"{name}/{path.relative_to(top)}")
                entry.mode = path.stat().st_mode & 0o777
                if path.is_dir():
                    entry.type = tarfile.DIRTYPE
                    archive.addfile(entry)
                elif path.is_file():
                    data = path.read_bytes().replace(bytes(session.parent), SHELF)
                    data = data.replace(bytes(project.folder), FOLDER)
                    data = data.replace(bytes(virtualenv), b"/opt/legion")  # the root's prompt names its skills' files
                    entry.size = len(data)
                    archive.addfile(entry, io.BytesIO(data))


def unpack(project):
    """In place of the project's own repository."""
    shelf = Folder.new(project.repo).path.parent
    places = {"project": project.repo, "sessions": shelf}
    shutil.rmtree(project.repo)
    with tarfile.open(ARCHIVE) as archive:
        for entry in archive:
            top, _, rest = entry.name.partition("/")
            path = places[top] / rest
            (path if entry.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if entry.isfile():
                data = archive.extractfile(entry).read()
                path.write_bytes(data.replace(SHELF, bytes(shelf)).replace(FOLDER, bytes(project.folder)))
            path.chmod(entry.mode)
    (dump,) = shelf.glob("*/legion.sql")
    with closing(sqlite3.connect(dump.with_name("legion.db"))) as db:
        db.executescript(dump.read_text())
    dump.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(ScriptedModel()) as scripted:
        recorded = Project(Path(scratch).resolve(), scripted)
        run_and_kill(recorded, sys.argv[1])
        pack(recorded, Path(sys.argv[1]).parents[1])
