"""`legion plan`, as the real command."""

import os
import pty
import re
import signal

import pytest

from tests.board.crew import is_worker, job, plan_file, statuses, task
from tests.support.model import call, never, say, verdict
from tests.support.project import eventually


def test_the_checkpoint_on_a_terminal_with_an_editor(project, model):
    ours, theirs = pty.openpty()
    project.env["EDITOR"] = "perl -pi -e s/Make/Bake/"
    process = project.start("plan", plan_file(project, task("a")), "--merge", stdin=theirs)
    os.write(ours, b"what\ne\ny\n")
    done = project.finish(process)
    os.close(ours), os.close(theirs)
    assert "Make a" in done.stderr
    assert "[1/1] a completed" in done.stderr
    assert done.stdout.splitlines()[-2:] == ["a  completed    Bake a", "1 completed"]
    assert project.read("a") == "a"


def test_a_failure_is_explained_and_c_tries_it_again(project, model):
    model.part("stuck", [verdict(False, "no password")])
    path = plan_file(project, task("a", part="stuck"), task("b", "a"))
    done = project.legion("plan", path, "--yes", "--merge", code=1)
    assert "no password" in done.stdout
    assert "waits for a (blocked)" in done.stdout
    model.part("stuck", [verdict()])
    project.legion("plan", "-c", "--merge")
    listed = [(task["id"], task["status"], task["deps"]) for task in project.json("tasks")]
    assert listed == [("a", "no_changes", []), ("b", "completed", ["a"])]
    assert project.read("b") == "b"


def test_a_planner_that_gives_no_plan(project, model):
    done = project.legion("plan", model.part("goal", [say("I cannot.")]), "--yes", code=2)
    assert "I cannot." in done.stderr
    assert len(model.turns) == 3


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_c_goes_on_after_a_crash_or_a_pause(project, model, number, code):
    model.part("held", lambda turn: job(turn) if is_worker(turn) else never())
    process = project.start("plan", plan_file(project, task("a", part="held"), task("b", "a")), "--yes")
    model.wait_for("held", times=2)
    process.send_signal(number)
    project.finish(process, code)
    eventually(lambda: not project.processes())
    assert statuses(project) == {"a": "in_review", "b": "pending"}
    model.part("held", job)
    project.legion("plan", "-c", "--merge")
    assert project.git("log", "--format=%s").splitlines()[:-1] == ["Make b", "Make a"]
    assert len(project.nodes()) == 6
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_a_conflict_shows_in_the_progress_and_a_closed_pipe_stops_nothing(project, model):
    def clash(turn):
        return call("write", path="notes.txt", content=turn.last) if job(turn).calls else verdict()

    def mediated(turn):
        return call("write", path="notes.txt", content="both") if job(turn).calls else verdict()

    model.part("clash", lambda turn: (mediated if "<incoming>" in turn.everything else clash)(turn))
    path, (reader, writer) = plan_file(project, task("a", part="clash"), task("b", part="clash")), os.pipe()
    os.close(reader)
    done = project.legion("plan", path, "--yes", "--merge", "--max-workers", "2", stdout=writer, code=None)
    os.close(writer)
    assert re.search(r"\[1/2\] [ab] conflicts +Make [ab]: \S+ mediates", done.stderr)
    log = project.session().log
    assert project.read("notes.txt") == "both"
    assert not (log.exists() and "Traceback" in log.read_text())


def test_the_checkpoint_shows_the_projects_checks(project):
    project.configure(verify=["test -f notes.txt"])
    shown = project.legion("plan", plan_file(project, task("a")), code=1).stdout
    assert "Verify every task: test -f notes.txt" in shown
