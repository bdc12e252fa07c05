"""Takes agents' changes back, and makes them again."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from legion_core.protocol.describe import names
from legion_core.protocol.errors import EditsOverlap, Refusal
from legion_core.workspace.snapshots.git_state import GitState
from legion_core.workspace.snapshots.journal import FAULTS, Journal
from legion_core.workspace.snapshots.objects import Objects
from legion_core.workspace.snapshots.planning import Plan, plan
from legion_core.workspace.snapshots.recorder import Recorder
from legion_core.workspace.snapshots.records import Change, Recorded, Restore, printable
from legion_core.workspace.snapshots.writing import Writer


class Restorer:
    """An undo or a redo is planned and written down before a file changes. Its caller holds the checkout's lock."""

    def __init__(self, top: Path, journal: Journal, objects: Objects, git: GitState, recorder: Recorder) -> None:
        self._top = top
        self._journal = journal
        self._objects = objects
        self._git = git
        self._recorder = recorder

    def undo(
        self, recorded: list[Recorded] | None = None, *, skip_overlaps: bool = False, unsure_too: bool = False
    ) -> Restore:
        """Takes back these changes, or else the latest step's. If the user's edits overlap, or may, nothing changes."""
        resumed = self._get_ready()
        if resumed and not resumed.redoes and recorded is None:
            return resumed
        recorded = self._journal.latest_step() if recorded is None else recorded
        notes = self._on_rebuilt(since=recorded[0].at if recorded else 0)
        if not recorded:
            why = "There is nothing to undo: no change by an agent is on record here."
            raise Refusal("NOTHING_TO_UNDO", " ".join([why, *notes]))
        restore = replace(_undo_of(recorded), notes=notes)
        return self._take_back(restore, _changes_of(recorded, unsure_too), skip_overlaps)

    def _on_rebuilt(self, since: float) -> list[str]:
        folders = sorted(printable(path) for path, at in self._journal.rebuilt().items() if at >= since)
        return [f"Not undone, as tools make them again: {names(folders)}."] if folders else []

    def check_undo(self, recorded: list[Recorded], *, skip_overlaps: bool, unsure_too: bool) -> None:
        """Refuses as `undo` would, and changes nothing."""
        self._recorder.snapshot()
        self._plan(_undo_of(recorded), _changes_of(recorded, unsure_too), skip_overlaps)

    def redo(self, *, skip_overlaps: bool = False) -> Restore:
        resumed = self._get_ready()
        if resumed and resumed.redoes:
            return resumed
        latest = self._journal.latest_undo()
        if latest is None:
            raise Refusal("NOTHING_TO_REDO", "There is nothing to redo.")
        number, undo = latest
        redoing = Restore(undo.step, [], redoes=number, has_merge=undo.has_merge)
        return self._take_back(redoing, undo.changes, skip_overlaps)

    def _get_ready(self) -> Restore | None:
        self._recorder.snapshot(everything=True)
        calls = self._journal.calls()
        if any(call.turn.is_merge for _, _, call in calls):
            cure = "Let it finish. If no git is running there, delete .git/index.lock."
            raise Refusal("UNDO_REFUSED", f"A merge is changing these files right now. {cure}")
        if calls:
            cure = "Let it finish, or stop it with Esc or `legion stop`."
            raise Refusal("UNDO_REFUSED", f"An agent is changing these files right now. {cure}")
        return self.resume()

    def _take_back(self, restore: Restore, changes: list[Change], skip_overlaps: bool) -> Restore:
        self._plan(restore, changes, skip_overlaps)
        self._journal.set_pending(restore)
        return self._carry_out(restore, restore.changes)

    def _plan(self, restore: Restore, changes: list[Change], skip_overlaps: bool) -> None:
        """Fills in what `restore` will write, and its notes."""
        planned = plan(self._journal, self._objects, (change.reversed() for change in reversed(changes)))
        doubted = {change.key for change in changes if change.is_unsure}
        if unsure := sorted({_name_of(change) for change in planned.changes if change.key in doubted}):
            if not skip_overlaps:
                when = "as the merge landed" if restore.has_merge else "while an agent's command ran"
                what = f"you may have changed {names(unsure)} yourself {when}"
                cure = "Undo with --skip-overlaps to leave that as it is, or with --all to take it back too."
                raise EditsOverlap(f"Nothing was changed: {what}. {cure}", unsure, is_unsure=True)
            restore.notes.append(f"Left, since you may have changed them: {names(unsure)}.")
            sure = (change.reversed() for change in reversed(changes) if change.key not in doubted)
            planned = plan(self._journal, self._objects, sure)
        restore.changes = planned.changes
        if reason := self._why_git_stays(restore, planned):
            if restore.has_merge and not skip_overlaps:
                cure = "the undo. Merge it again" if restore.redoes else "the merge. Take it back with `git revert`"
                raise Refusal("UNDO_REFUSED", f"Nothing was changed: {reason} since {cure}.")
            restore.changes = [change for change in planned.changes if change.is_working_file]
            restore.notes.append(f"Commits, branches and the index stay as they are: {reason} since.")
        if overlaps := [printable(path) for kind, path in planned.overlaps if kind == "file"]:
            if not skip_overlaps:
                cure = "Take those edits out, or add --skip-overlaps to leave those files as they are."
                raise EditsOverlap(f"Nothing was changed: later edits overlap in {names(overlaps)}. {cure}", overlaps)
            restore.notes.append(f"Left as you edited them: {names(overlaps)}.")
        if planned.unkept:
            restore.notes.append(f"Left as they are, since no copy was kept: {names(map(printable, planned.unkept))}.")

    def _why_git_stays(self, restore: Restore, planned: Plan) -> str:
        if moved := [path for kind, path in planned.overlaps if kind == "ref"]:
            ref = max(moved)
            return f"{_short(ref)} has {'moved' if self._journal.entry('ref', ref) else 'been renamed or deleted'}"
        changes = [change for change in planned.changes if change.kind != "file"]
        for change in changes:
            if change.kind == "ref" and self._git.is_pushed(change, by_anyone=restore.has_merge):
                return f"{_short(change.path)} has been pushed"
        if changes and self._git.lacks_objects(changes):
            return "git has deleted what they held"
        return ""

    def resume(self) -> Restore | None:
        """Finishes an undo or a redo that a crash cut off."""
        restore = self._journal.pending()
        if restore is None:
            return None
        planned = plan(self._journal, self._objects, restore.changes, resuming=True)
        if planned.overlaps:
            restore.notes.append(f"Left as you edited them: {names(printable(path) for _, path in planned.overlaps)}.")
        return self._carry_out(restore, planned.changes)

    def _carry_out(self, restore: Restore, changes: list[Change]) -> Restore:
        try:
            saved = self._write(changes)
        except (*FAULTS, Refusal) as error:
            self._recorder.snapshot(everything=True, restored=changes)
            back = plan(self._journal, self._objects, (change.reversed() for change in restore.changes), resuming=True)
            with suppress(*FAULTS, Refusal):
                self._write(back.changes)
            self._journal.set_pending(None)
            why = error.message if isinstance(error, Refusal) else str(error)
            raise Refusal("UNDO_FAILED", f"It could not be written, and was called off: {why}") from None
        if saved:
            restore.notes.append(f"Left as you just saved them: {names(change.name for change in saved)}.")
        with self._journal.transaction():
            self._journal.finish(restore)
        self._recorder.snapshot(restored=changes)
        return restore

    def _write(self, changes: list[Change]) -> list[Change]:
        self._git.write([change for change in changes if change.kind != "file"])
        files = [change for change in changes if change.kind == "file"]
        saved = Writer(self._top, self._objects, self._recorder.seen_at).write(files)
        self._git.mark(changes)
        return saved


def _changes_of(recorded: list[Recorded], unsure_too: bool) -> list[Change]:
    return [replace(each.change, is_unsure=False) if unsure_too else each.change for each in recorded]


def _undo_of(recorded: list[Recorded]) -> Restore:
    has_merge = any(each.step.is_merge for each in recorded)
    return Restore(recorded[0].step, [], undoes=[each.id for each in recorded], has_merge=has_merge)


def _name_of(change: Change) -> str:
    return {"file": change.name, "ref": _short(change.path), "staged": "the index"}[change.kind]


def _short(ref: bytes) -> str:
    return printable(ref.removeprefix(b"refs/").removeprefix(b"heads/"))
