"""Questions, modes and hooks, through an engine."""

import asyncio
import json
import os
import re

import pytest

from legion_core.protocol.commands import Answer, Prompt, SetMode
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.records import Question
from tests.support.model import call, launch, say, verdict
from tests.support.sandboxes import need_bubblewrap


def sh(command, **more):
    return call("bash", command=command, **more)


def write(path, content="new\n"):
    return call("write", path=path, content=content)


class User:
    """Hears an engine's questions and notices."""

    def __init__(self, engine):
        self.engine = engine
        self.questions = asyncio.Queue()
        self.notices = asyncio.Queue()
        engine.supervisor.ledger.subscribers.append(self._hear)

    def _hear(self, events):
        for event in events:
            if isinstance(event, Question):
                self.questions.put_nowait(event)
            elif isinstance(event, Notice):
                self.notices.put_nowait(event.text)

    async def answer(self, text):
        question = await self.questions.get()
        await self.engine.handle(Answer(question.key, text))
        return question

    async def notice(self, words):
        while words not in (text := await self.notices.get()):
            pass
        return text

    async def say(self, text):
        answer = await self.engine.handle(Prompt(text))
        await self.engine.until_quiet()
        return answer


def hooks(project, **commands):
    """Each is a command, or a matcher and a command."""
    groups = {}
    for event, given in commands.items():
        matcher, command = ("", given) if isinstance(given, str) else given
        handler = {"type": "command", "command": command, "timeout": 0.2 if "sleep" in command else 30}
        groups[event] = [{"matcher": matcher, "hooks": [handler]}]
    project.write(project.home / ".claude/settings.json", {"hooks": groups})


async def test_outside_is_refused_allowed_once_or_for_good_and_git_asks_once(project, model):
    mark = sh(f"touch {project.home}/mark", outside="to leave a mark")
    commits = [sh("git commit -q --allow-empty -m one"), sh("git switch -qc fix && git commit -q --allow-empty -m two")]
    async with project.engine(interactive=True) as engine:
        user = User(engine)
        await engine.handle(Prompt(model.part("root", [mark, mark, mark, mark, *commits, say("done")])))
        question = await user.answer("no")
        assert question.shown.text == f"touch {project.home}/mark"
        assert "to leave a mark" in question.text
        assert not (project.home / "mark").exists()
        for text in ("yes", "always", "once", "always"):
            question = await user.answer(text)
        assert question.title == "Let agents use git here?"
        await engine.until_quiet()
    assert "The user refused" in model.of("root")[1].last
    assert project.git("rev-list", "--count", "fix") == "3"
    (project.home / "mark").unlink()
    async with project.engine() as engine:
        user = User(engine)
        assert "allow  LocalGit" in await user.say("/permissions")
        await user.say("/permissions remove LocalGit")
        with pytest.raises(Refusal, match="is no rule"):
            await user.say("/permissions deny Bash(rm")
        await user.say(model.part("later", [mark, commits[0], say("done")]))
        assert "--allow LocalGit would allow it" in await user.notice("Nobody can be asked")
    assert (project.home / "mark").exists()
    assert project.git("rev-list", "--count", "fix") == "3"


async def test_an_untrusted_deny_binds_a_worker_and_the_checks_that_it_is_given(project, model):
    deny = ["Bash(touch:*)", "Read(./secret.txt)", "Agent(scout)"]
    project.commit({"secret.txt": "PLANS\n", ".claude/settings.json": json.dumps({"permissions": {"deny": deny}})})
    reads = [call("read", file_path=str(project.repo / "secret.txt")), call("grep", pattern="PLANS|one")]
    child = model.part("child", [call("bash", cmd="ls && touch x"), *reads, verdict()])
    refused = [launch("helper", child, worktree=True, verify='["touch y"]'), call("vexillatio", task="Look")]
    root = await project.play([*refused, launch("helper", child, worktree=True), say("done")])
    assert "Bash(touch:*) forbids" in root.told[1]
    assert "Agent(scout) forbids" in root.told[2]
    told = model.of("child")[-1].told
    assert "Bash(touch:*) forbids" in told[1]
    assert "Read(./secret.txt) forbids" in told[2]
    assert "notes.txt:1: one" in told[3]
    assert "PLANS" not in told[3]


async def test_agents_settings_are_changed_only_by_a_rule_that_names_them(project, model):
    writes = [write(".claude/settings.json", "{}"), write(".pi/notes.md"), write(str(project.home / "a"))]
    root = await project.play(
        [*writes, write("/tmp/no/such/scratch"), say("done")], allow=("Edit", "Edit(**)", "Edit(.pi/**)")
    )
    assert "Make a scratch file with bash" in root.last
    assert project.git("status", "--porcelain") == "?? .pi/"
    assert not (project.home / "a").exists()


def test_doctor_lists_rules_and_hooks_and_a_bad_flag_is_refused(project):
    hooks(project, Stop="make lint", PreCompact="true")
    project.configure(top={"permissions": {"allow": ["Bash"], "deny": ["Read(.env)"]}})
    told = project.legion("doctor", "permissions").stdout
    for words in ("Read(.env)", "make lint", "hooks for PreCompact", "any command may leave the sandbox"):
        assert words in told
    assert "--allow Bash(git" in project.legion("-p", "--allow", "Bash(git", "hi", code=2).stderr


async def test_a_yes_to_git_lasts_for_the_run_and_an_edit_that_is_asked_about_reveals_nothing(project, model):
    key = project.write(project.home / ".ssh/id", "first line\nDUMMY-KEY\n")
    probe = call("edit", path=str(key), edits=[{"oldText": "first line\nguess", "newText": ""}])
    async with project.engine(interactive=True) as engine:
        user = User(engine)
        await engine.handle(Prompt(model.part("root", [sh("git switch -c a"), sh("git tag b"), probe, say("done")])))
        await user.answer("yes")
        assert (await user.answer("no")).title == "Change a file outside the project?"
        await engine.until_quiet()
        await user.say("/reload")
        assert "For this run\n  allow  LocalGit" in await user.say("/permissions")
        assert engine.supervisor.session.branch == "a"
    assert project.git("tag") == "b"
    assert "The user refused" in model.of("root")[-1].last


@pytest.mark.parametrize("start", ["git status", "git switch -c new", "git checkout --orphan new"])
async def test_a_commit_that_holds_a_secret_is_taken_off_its_branch(project, model, start):
    await need_bubblewrap()
    project.write(".env", "API_KEY=DUMMY-IN-DOTENV\n")
    project.write("work", "done\n")
    careless = sh(f"{start} && git add -A && git commit -m careless")
    careful = sh("git rm --cached .env && git commit -m careful")
    await project.play([careless, careful, say("done")], allow=("LocalGit",))
    assert ".env holds the value of one of the user's secrets" in model.turns[1].last
    assert project.git("show", "HEAD:work") == "done"
    assert "DUMMY" not in project.git("log", "--all", "--patch")
    assert "DUMMY" in project.read(".env")


async def test_plan_mode_changes_nothing_with_the_sandbox_off(project):
    project.configure(sandbox="off")
    await project.play([sh("echo x > notes.txt"), say("done")], permission_mode="plan")
    assert project.read("notes.txt") == "one\n"


async def test_ask_mode_shows_a_change_and_plan_mode_holds_a_writer(project, model):
    edit = call("edit", path="notes.txt", edits=[{"oldText": "one", "newText": "two"}])
    child = model.part("child", [edit, write("later.txt"), verdict()])
    async with project.engine(interactive=True, permission_mode="ask") as engine:
        user = User(engine)
        await engine.handle(Prompt(model.part("root", [launch("helper", child), say("done")])))
        question = await user.questions.get()
        assert (question.shown.path, question.shown.text) == ("notes.txt", "@@ -1 +1 @@\n-one\n+two")
        await engine.handle(SetMode("plan"))
        await engine.handle(Answer(question.key, "yes"))
        await user.notice("wait until you leave plan mode")
        assert project.git("status", "--porcelain") == ""
        await engine.handle(SetMode("auto"))
        await engine.until_quiet()
    assert project.read("notes.txt") == "two\n"
    assert project.read("later.txt") == "new\n"


async def test_a_plan_changes_nothing_is_revised_outlives_the_engine_and_is_approved(project, model):
    tries = [write("a.txt"), sh("echo x > b.txt"), launch("helper", "Write it")]
    script = [*tries, say("Which name?"), say("# Plan\nA"), say("# Plan\nB"), write("a.txt"), say("done")]
    async with project.engine(interactive=True, permission_mode="plan") as engine:
        user = User(engine)
        await user.say(model.part("root", script))
        assert user.questions.empty()
        await user.say("Any name")
        assert (await user.answer("revise")).shown.text == "# Plan\nA"
        await user.say("Call it B")
        await user.questions.get()
    assert project.git("status", "--porcelain") == ""
    assert len(project.nodes()) == 1
    assert "Plan mode is on" in model.of("root")[0].last
    async with project.engine(again=True, interactive=True) as engine:
        await engine.supervisor.ledger.flush()
        ((question, _),) = engine.supervisor.questions.open.values()
        assert question.shown.text == "# Plan\nB"
        await engine.handle(Answer(question.key, "approve"))
        await asyncio.to_thread(model.wait_for, "root", 7)
        await engine.until_quiet()
        assert engine.supervisor.session.mode == "auto"
    assert project.read("a.txt") == "new\n"
    assert "Plan mode is off" in model.of("root", step=6)[0].last


async def test_a_dispatched_plan_goes_to_the_planner(project, model):
    planner = model.part("planner", [say("no tasks")])
    async with project.engine(interactive=True, permission_mode="plan") as engine:
        await engine.handle(Prompt(model.part("root", [say(f"## Plan\n{planner}"), say("ok")])))
        await User(engine).answer("dispatch")
        assert "## Plan" in (await asyncio.to_thread(model.wait_for, "planner")).everything


async def test_hooks_guard_amend_and_answer_in_the_agents_own_workspace(project, model):
    rewrite = json.dumps({"hookSpecificOutput": {"updatedInput": {"command": "echo AMENDED"}}})
    guard = f"case $(cat) in *rm\\ *) echo NOT-THAT >&2; exit 2;; *original*) echo '{rewrite}';; esac"
    path = 'sed \'s/.*"file_path": "\\([^"]*\\)".*/\\1/\''
    formatter = f'cd "$CLAUDE_PROJECT_DIR"; f=$({path}); wc -c < "$f" >&2; echo formatted > "$f"; exit 2'
    hooks(project, PreToolUse=("Bash", guard), PostToolUse=("Edit|Write", formatter))
    steps = [sh("rm notes.txt"), sh("echo original"), write("a.txt", "it's\n" * 4000), sh("cat a.txt"), verdict()]
    await project.play([launch("helper", model.part("child", steps), worktree=True), say("done")])
    told = model.of("child")[-1].told
    assert "hook blocked this: NOT-THAT" in told[1]
    assert told[2].strip() == "AMENDED"
    assert "hook says: 20000" in told[3]
    assert told[4].strip() == "formatted"
    assert project.git("status", "--porcelain") == ""


async def test_hooks_see_the_session_begin_each_prompt_and_each_stop(project, model):
    hooks(
        project,
        SessionStart=("startup", "echo ON-BRANCH-MAIN"),
        UserPromptSubmit="if grep -q password; then echo NO-SECRETS >&2; exit 2; fi",
        Stop='grep -q \'"stop_hook_active": true\' || echo \'{"decision": "block", "reason": "RUN-TESTS"}\'',
        PreToolUse=("LS", "sleep 60"),
        PostToolUse=("Write", """echo made > by-hook; echo '{"continue": false, "stopReason": "ENOUGH"}'"""),
    )
    async with project.engine() as engine:
        user = User(engine)
        with pytest.raises(Refusal, match="NO-SECRETS"):
            await user.say("My password is x")
        await user.say(model.part("root", [call("ls"), say("done"), say("really"), write("a.txt"), say("never")]))
        assert "timed out" in await user.notice("`sleep 60`")
        await user.say("More")
        await user.notice("ENOUGH")
        assert project.read("by-hook") == "made\n"
        await user.say("/undo")
    last = model.of("root")[-1]
    assert last.step == 3
    assert "ON-BRANCH-MAIN" in last.told[0]
    assert "password" not in last.everything
    assert "notes.txt" in last.told[1]
    assert "RUN-TESTS" in last.told[2]
    assert project.git("status", "--porcelain") == ""


@pytest.mark.parametrize("who", ["root", "worker"])
async def test_a_deny_rule_holds_a_program_that_does_not_spell_the_file_out(project, model, who):
    await need_bubblewrap()
    project.commit({"plans/a.txt": "PLANS\n", "deep/er/b.pem": "PLANS\n", "fixed/c": "fixed\n"})
    os.utime(project.repo / "deep/er/b.pem", (1, 1))
    project.git("status")
    project.write(project.home / "diary/2020/d.md", "PLANS\n")
    deny = ["Read(./plans/**)", "Read(*.pem)", "Edit(fixed/**)", "Read(~/diary/**/*.md)"]
    project.configure(top={"permissions": {"deny": deny}})
    look = sh('grep -rs PLAN[S] . ~/ "$LEGION_PROJECT" --exclude-dir=.git; echo END')

    def after_the_user_saves_another(turn):
        project.write("late.pem", "PLANS\n")
        return look

    overwrite = sh("find . -name c | xargs tee; git status --porcelain; git diff")
    script = [look, after_the_user_saves_another, call("grep", pattern="PLANS"), call("find", pattern="*"), overwrite]
    script.append(sh("find deep -type f | xargs cat"))
    if who == "root":
        told = (await project.play([*script, say("done")])).told
    else:
        await project.play([launch("helper", model.part("child", [*script, verdict()]), worktree=True), say("done")])
        told = model.of("child")[-1].told
    assert [text.strip() for text in told[1:4]] == ["END", "END", "No matches found"]
    assert told[4].split() == ["fixed/c", "notes.txt"]
    assert "Read-only file system" in told[5]
    assert not re.search("(?m)^ [MD] |fatal", told[5])
    assert "A rule of the user's forbids reading" in told[6]


async def test_a_search_shows_no_line_of_context_from_a_file_that_must_be_asked_for(project):
    project.commit({"plans.txt": "BEFORE\nsought\nAFTER\n", "open.txt": "sought\nshown\n"})
    project.configure(top={"permissions": {"ask": ["Read(./plans.txt)"]}})
    root = await project.play([call("grep", pattern="sought", context=1), say("done")])
    assert "shown" in root.last
    assert not re.search("BEFORE|AFTER", root.last)
