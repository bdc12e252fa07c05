"""The real command, as a user or a script runs it."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.support.model import call, launch, never, say, verdict
from tests.support.project import eventually


def test_a_progress_line_says_when_a_verdict_is_not_ok(project, model):
    model.part("kid", [verdict(False, "no tests")])
    model.part("root", [launch("helper", "<<kid>>"), say("The answer")])
    assert "[root.helper-0] settled, not ok: no tests" in project.legion("-p", "<<root>>").stderr


def test_print_puts_the_answer_on_stdout_and_progress_on_stderr(project, model):
    model.part("kid", [verdict(True, "found it")])
    model.part("root", [launch("helper", "<<kid>>", wait=False), say("Waiting."), say("The answer")])
    model.parts["kid"][0].gate = model.reached("root", step=1)
    project.write("extra.md", "\ufeffEXTRA RULE")
    process = project.start("--append-system-prompt", "extra.md", "<<root>>", "-p", "now", stdin=subprocess.PIPE)
    done = project.finish(process, input="piped text\n")
    assert done.stdout == "The answer\n"
    assert "[root.helper-0] settled: found it" in done.stderr
    assert model.turns[0].last == "<<root>> now\n\npiped text\n"
    assert "EXTRA RULE" in model.turns[0].system

    status = project.json("status")
    assert (status["live"], status["enginePid"]) == (False, None)
    assert [(n["id"], n["parent"], n["ok"], n["tokens"], n["cost"]) for n in status["nodes"]] == [
        ("root", None, None, 1650, None),
        ("root.helper-0", "root", True, 550, None),
    ]
    assert [entry["kind"] for entry in project.json("log")] == ["launch", "end"]
    assert "<<root>> now" in project.legion("sessions").stdout
    assert project.legion("path", "helper-0").stdout == f"{project.repo}\n"
    assert project.legion("-p", "/legion-status").stdout.splitlines() == [
        "Agent          Role    Status   Model      Depth",
        "root           root    settled  test/main  0",
        "root.helper-0  helper  settled  test/main  1",
        "2 settled",
    ]
    assert "root.helper-0" in project.legion("status", "ghost", code=1).stderr


@pytest.mark.parametrize(
    "words,named",
    [
        (["-p"], "needs a prompt"),
        (["Fix", "the", "test"], "needs a terminal"),
        (["stauts"], "`legion status`"),
        (["help"], "`legion --help`"),
        (["--approve", "agents"], "comes first"),
        (["-p", "/legion-stop"], "no session"),
        (["-p", "/login"], "`legion login`"),
        (["-c", "-p"], "no session"),
        (["status"], "no session"),
        (["--model", "test/absent", "-p", "hi"], "test/other"),
        (["--max-cost", "-1", "-p", "hi"], "--max-cost"),
        (["-p", "/quit"], "only in the app"),
        (["-p", "/diff team-a"], "no session"),
        (["-p", "/legion doctor errors"], "no session"),
        (["--mode", "json", "/legion status"], "no session"),
        (["--mode", "rpc", "hi"], "--mode json"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_session(project, words, named):
    assert named in project.legion(*words, code=2).stderr
    assert not list(project.home.rglob("legion.db"))


def test_flags_limit_the_root_s_tools_and_add_to_its_prompt(project, model):
    reader, writer = os.pipe()
    os.write(writer, b"PIPED RULE"), os.close(writer)
    flags = "--tools", "Read, grep,reed", "--append-system-prompt", f"/dev/fd/{reader}"
    done = project.legion(*flags, "-p", model.part("root", [say("ok")]), pass_fds=[reader])
    os.close(reader)
    assert "PIPED RULE" in model.turns[0].system
    assert model.turns[0].tools == ["read", "grep", "legion_mail", "legion_tree"]
    assert "reed" in done.stderr


def test_without_a_repository_only_worktrees_are_refused(project, model):
    shutil.rmtree(project.repo / ".git")
    model.part("kid", [verdict()])
    project.legion("-p", model.part("root", [launch("worker", "<<kid>>"), launch("helper", "<<kid>>"), say("ok")]))
    told = model.turns[-1].told
    assert "git" in told[1]
    assert "settled" not in told[1]
    assert "settled: ok" in told[2]


def test_a_failed_root_exits_1_and_continue_tries_again(project, model):
    model.part("root", lambda turn: say("Fine") if len(model.turns) > 1 else say("bad key", status=401))
    done = project.legion("-p", "<<root>>", code=1)
    assert "bad key" in done.stderr
    assert not done.stdout
    assert project.legion("-c", "-p").stdout == "Fine\n"


@pytest.mark.parametrize("how,code", [(signal.SIGINT, 130), ("pause", 3), ("timeout", 3)])
def test_a_pause_ends_every_process_and_continue_goes_on(project, model, how, code):
    model.part("kid", [call("bash", command="echo once >> ran; setsid sleep 600 & sleep 600"), verdict()])
    model.part("root", [launch("helper", "<<kid>>"), say("Finished")])
    process = project.start(*(["--timeout", "0.03"] if how == "timeout" else []), "-p", "<<root>>")
    eventually((project.repo / "ran").exists)
    if how == "pause":
        assert "legion attach" in project.legion("-c", "-p", code=2).stderr
        ours, theirs = os.openpty()
        joining = project.legion("-c", "--timeout", "5", "--merge", stdin=theirs, stdout=theirs, code=2)
        os.close(ours), os.close(theirs)
        assert "cannot take --merge, --timeout" in joining.stderr
        project.legion("pause")
    elif how != "timeout":
        process.send_signal(how)
    assert "legion -c" in project.finish(process, code).stderr
    assert not project.processes()
    assert {node.status for node in project.nodes().values()} == {"paused"}
    assert project.legion("-c", "-p").stdout == "Finished\n"
    assert project.read("ran") == "once\n"
    assert "outcome unknown" in model.of("kid")[-1].last


def test_stopping_a_paused_agent_resumes_nobody(project, model):
    model.part("kid", [never()])
    process = project.start("-p", model.part("root", [launch("helper", "<<kid>>"), say("Finished")]))
    model.wait_for("kid")
    process.kill()
    process.communicate()
    assert f"To go on: legion -r {project.session().id}" in project.legion("status").stdout
    assert project.legion("stop").stdout == "Stopped the root, root.helper-0.\n"
    assert len(model.turns) == 2
    assert [node.status for node in project.nodes().values()] == ["settled", "retired"]
    project.legion("-c", "-p", "And now?")
    assert "".join(model.turns[-1].told).count("retired") == 1


def test_a_hang_up_does_not_stop_the_work(project, model):
    model.part("root", [call("bash", command="kill -HUP $PPID"), say("Finished")])
    assert project.legion("-p", "<<root>>").stdout == "Finished\n"


def test_a_models_escapes_never_reach_a_terminal(project, model):
    ours, theirs = os.openpty()
    project.legion("-p", model.part("root", [say("a\x1b]0;title\x07b\x9bc")]), stdout=theirs)
    shown = os.read(ours, 1000)
    os.close(ours), os.close(theirs)
    assert shown == b"a\\x1b]0;title\\x07b\\x9bc\r\n"


@pytest.mark.parametrize("piped", ["!touch ran", "/trust", "![logo](x) `touch ran`"])
def test_piped_text_is_never_a_command(project, model, piped):
    model.part("", [say("ok")])
    project.finish(project.start("-p", stdin=subprocess.PIPE), input=piped)
    assert model.turns[0].last == f"{piped}\n"
    assert not (project.repo / "ran").exists()


def test_a_closed_stderr_stops_nothing(project, model):
    model.part("kid", [verdict()])
    model.part("root", [launch("helper", "<<kid>>"), say("Finished")])
    assert project.legion("-p", "<<root>>", preexec_fn=lambda: os.close(2)).stdout == "Finished\n"


def test_output_that_nobody_takes_cuts_no_work_short(project, model):
    reader, writer = os.pipe()
    os.close(reader)
    model.part("kid", [call("write", path="new.txt", content="new"), verdict()])
    done = project.legion("-p", model.part("root", [launch("worker", "<<kid>>"), say("ok")]), stdout=writer, code=141)
    assert "Open merge request" in done.stderr
    assert "error" not in done.stderr
    assert not project.legion("--help", stdout=writer, code=141).stderr
    os.close(writer)
    assert not project.legion("status", preexec_fn=lambda: os.close(1)).stderr
    with open(os.devnull) as unwritable:
        assert project.legion("status", stdout=unwritable, code=1).stderr.count("\n") == 1


async def test_sessions_lists_the_latest_and_path_only_what_exists(project, model):
    model.part("kid", [call("write", path="new.txt", content="new"), verdict()])
    await project.play([launch("worker", "<<kid>>"), say("ok")])
    shutil.rmtree(project.nodes()["root.worker-0"].cwd)
    assert "no working directory" in project.legion("path", "worker-0", code=1).stderr
    first = project.session().path
    for number in range(22):
        shutil.copytree(first, first.with_name(f"copy-{number}"), symlinks=True)
    ours, theirs = os.openpty()
    os.write(ours, b"\x04")  # ctrl+d, when asked which
    assert "No session was chosen" in project.legion("-r", stdin=theirs, stdout=theirs, code=1).stderr
    os.close(ours), os.close(theirs)
    listed = project.legion("sessions")
    assert listed.stdout.count("\n") == 20
    assert "3 older" in listed.stderr
    assert project.legion("sessions", "--all").stdout.count("\n") == len(project.json("sessions")) == 23


def test_a_prompt_may_begin_with_a_dash(project, model):
    model.part("", [say("ok")])
    project.legion("-p", "--", "--merge", "is what?")
    assert model.turns[0].last == "--merge is what?\n"


def test_the_time_limit_bounds_a_command_too(project):
    assert "time limit" in project.legion("--timeout", "0.002", "-p", "!sleep 600", code=3).stderr


def test_a_pause_names_the_limit_that_was_reached_and_offers_only_what_works(project, model):
    project.configure(maxUnpricedTokens=100)
    model.part("root", [call("ls")])
    assert "To go on: raise subagents.legion.maxUnpricedTokens" in project.legion("-p", "<<root>>", code=3).stderr
    assert "To go on" not in project.legion("--no-session", "-p", "<<root>>", code=3).stderr


def test_an_earlier_session_s_merge_request_can_still_be_found_and_merged(project, model):
    model.part("kid", [call("write", path="new.txt", content="new"), verdict()])
    hint = project.legion("-p", model.part("root", [launch("worker", "<<kid>>"), say("ok")])).stderr.splitlines()[-1]
    first = project.session().id
    project.legion("-p", model.part("other", [say("hi")]))
    assert f"--session {first}" in project.legion("mr", "show", code=1).stderr
    assert f"--session {first}" in project.legion("mr", "list").stderr
    project.legion(*hint.split()[1:])
    assert project.read("new.txt") == "new"


def test_print_gives_the_whole_reason_why_a_child_failed(project, model):
    model.part("kid", [say("word " * 50 + "THE CURE", status=400)])
    assert "THE CURE" in project.legion("-p", model.part("root", [launch("helper", "<<kid>>"), say("ok")])).stderr
