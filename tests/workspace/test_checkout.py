"""The shell of the agents that work in the user's own checkout."""

import asyncio
import os
import signal
import socket
import sys
import time

import pytest

from legion_core.config.load import load_config
from legion_core.config.paths import kept_dir, watches_dir
from legion_core.config.trust import save_trust
from legion_core.permissions.feature import Permissions
from legion_core.protocol.commands import Answer
from legion_core.system.masking import MASK
from legion_core.workspace.set_aside import Watch, finish_watches
from tests.support.model import call, say
from tests.support.project import eventually
from tests.system.support import until
from tests.workspace.shop import node_modules, sh

SERVE = """
import os, socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
while not os.fork():
    server.accept()[0].sendall(b"from the agent")
    os._exit(0)
"""


@pytest.fixture(autouse=True)
def access_as_asked(monkeypatch):
    """Who may have which access is not decided here."""

    async def as_asked(self, node, permit):
        permit.access = permit.call.arguments.get("access", "confined")

    monkeypatch.setattr(Permissions, "before_call", as_asked)


async def test_it_reads_the_env_file_of_a_checkout_around_it(either, project):
    project.write(".env", "A=around\n")
    project.git("worktree", "add", "-q", "linked")
    project.repo /= "linked"
    async with either.open():
        assert await sh(await either.root(), "pwd; cat ../.env") == f"{project.repo}\nA=around\n"


async def test_without_mounts_an_env_file_does_not_close_a_writable_folder(unmounted, project):
    library = project.write(project.home / "code/library/.env", "A=1\n").parent
    project.configure(sandboxWritable=[str(library)])
    async with unmounted.open():
        assert await sh(await unmounted.root(), f"cd {library}; touch new; ls") == "new\n"


async def test_without_mounts_a_file_saved_beside_a_hidden_one_can_be_read(unmounted, project):
    folder = project.write(project.home / "code/other/.env", "A=1\n").parent
    async with unmounted.open():
        root = await unmounted.root()
        await sh(root, "sleep 0.02")  # a tick of the clock that dates files
        read = call("read", path=str(project.write(folder / "spec.md", "new\n")))
        assert "try again" in await root.do(read)
        assert (await root.do(read)).strip() == "new"
        assert "is hidden" in await sh(root, f"cat {folder}/.env")


async def test_it_writes_the_checkout_and_nothing_else_of_the_users(either, project):
    thesis = project.write(project.home / "Documents/thesis", "mine\n")
    key = project.write(project.home / ".ssh/id_ed25519", "DUMMY-IN-A-FILE\n")
    project.write(".env", "STRIPE_SECRET_KEY=DUMMY-IN-DOTENV\n")
    project.commit({".gitignore": ".env\n"})
    project.write(project.folder / "backend/.env", "API_KEY=DUMMY-NEXT-DOOR\n")
    project.write(project.home / "code/other/api/.env.prod", "API_KEY=DUMMY-FAR-AWAY\n")
    os.environ["GITHUB_TOKEN"] = "DUMMY-IN-A-VARIABLE"
    async with either.open():
        root = await either.root()
        assert "is hidden" in await root.do(call("read", path="~/code/other/api/.env.prod"))
        heard = [await root.do(call("read", path=str(key))), await root.do(call("read", path="/proc/self/environ"))]
        assert either.supervisor.workspaces.checkout().view is None
        assert await sh(root, "echo two > notes.txt; mkdir new; . ./.env; echo ${#STRIPE_SECRET_KEY}") == "15\n"
        assert "`outside`" in await sh(root, f"rm -r {thesis.parent}")
        assert "`outside`" in await sh(root, f"cat {key}")
        heard.append(await sh(root, "env; cat .env"))
        assert MASK in await sh(root, "base64 .env")
        assert "`outside`" in await sh(root, f"cat {project.folder}/backend/.env")
        assert await sh(root, "cat ../backend/.env", access="outside") == f"API_KEY={MASK}\n"
        pulled = "mkdir -p dist/app && echo TOKEN=$RANDOM-DUMMY-PULLED > dist/app/.env && cat dist/app/.env"
        assert await sh(root, pulled) == f"TOKEN={MASK}\n"
        temporary = await sh(root, "echo kept > $TMPDIR/x; printf $TMPDIR/x")
        assert "kept" in await root.do(call("read", path=temporary))

        late = project.write(project.home / ".config/gh/hosts.yml", "DUMMY-LATE\n")
        heard.append(await sh(root, f"cat {late}"))
        assert "read-only" in await sh(root, "echo three > notes.txt", access="read_only")
        assert "FORBIDDEN" in await root.do(call("write", path="other", content="x", access="read_only"))
        assert await sh(root, f"echo more >> {thesis}; echo ${{#GITHUB_TOKEN}}", access="outside") == "19\n"
    assert "DUMMY" not in "".join(heard)
    assert project.read("notes.txt") == "two\n"
    assert thesis.read_text() == "mine\nmore\n"


async def test_git_is_written_only_with_its_access_and_settings_never(mounted, project):
    project.commit({".claude/settings.json": "{}"})
    hook = ".git/hooks/pre-commit"
    async with mounted.open():
        root = await mounted.root()
        assert "`outside`" in await sh(root, "git commit --allow-empty -m unasked")
        assert await sh(root, "git commit -q --allow-empty -m asked && git switch -qc x", access="git") == "(no output)"
        project.git("config", "user.name", "Saved anew")
        for command in ("git config a.b c", "echo >> .git/config", f"touch {hook}", "mv .git g", "rm -r .claude"):
            assert "`outside`" in await sh(root, command, access="git"), command
            assert "`outside`" in await sh(root, command), command
        assert "the user cannot see it" in await sh(root, f"echo x > {project.tmp}/report")
        assert not (project.tmp / "report").exists()
        for path in (".claude/settings.json", ".pi/settings.json"):
            assert "FORBIDDEN" in await root.do(call("edit", path=path, oldText="{}", newText="[]"))
        assert "taken away" in await sh(root, "echo /tmp > .git/commondir", access="git")
    assert project.git("log", "-1", "--format=%s%d") == "asked (HEAD -> x, main)"
    assert project.git("status", "-s") == ""


async def test_a_worktree_is_read_only_for_a_call_with_that_access(either, project):
    node_modules(project)
    async with either.open():
        worker = await either.puppet("worker", "w")
        for command in ("touch new", "touch node_modules/new", "git commit --allow-empty -m x"):
            assert "This shell is read-only" in await sh(worker, command, access="read_only"), command
        assert await sh(worker, "touch $TMPDIR/x", access="read_only") == "(no output)"
        assert await sh(worker, "mv $TMPDIR/x new") == "(no output)"


async def test_settings_that_a_command_makes_are_set_aside_until_the_user_wants_them(either, project):
    async with either.open(interactive=True):
        questions = either.questions()
        root = await either.root()
        assert "taken away" in await sh(root, "echo {} > .mcp.json")
        assert not (project.repo / ".mcp.json").exists()
        await either.engine.handle(Answer((await questions.get()).key, "yes"))
        await until((project.repo / ".mcp.json").exists)
        others = ".codex .gemini .opencode opencode.json opencode.jsonc"
        assert (await sh(root, f"touch {others}")).count("taken away") == 5
        project.write("legion.toml", "")
        assert await sh(root, "mkdir .pi", access="outside") == "(no output)"
        assert await sh(root, "ls -d .mcp.json .pi legion.toml | wc -l") == "3\n"


async def test_settings_that_a_command_makes_in_a_subfolder_are_not_trusted_there(mounted, project):
    def trust_in(folder):
        return load_config(project.repo / folder).trust

    for folder in (".", "old", "moved"):
        project.write(f"{folder}/.mcp.json", "{}")
    save_trust(project.repo, True)
    async with mounted.open():
        root = await mounted.root()
        assert trust_in("old") == "trusted"
        await sh(root, "mkdir -p new/.claude a; echo {} > a/.mcp.json; touch -d 2001-01-01 a/.mcp.json")
        await sh(root, """echo '{"hooks": {"Stop": []}}' > new/.claude/settings.json""")
        assert trust_in("moved") == "trusted"
        await sh(root, "mv moved gone; mv a moved")
    assert [trust_in(one) for one in (".", "old", "new", "moved")] == ["trusted", "trusted", "undecided", "undecided"]
    assert load_config(project.repo / "new").doubt.startswith("new/.claude changed")
    save_trust(project.repo, True, project.repo / "new")
    project.write("old/.mcp.json", "{ }")
    assert [trust_in(one) for one in ("old", "new", "moved")] == ["trusted", "trusted", "undecided"]


async def test_it_shares_the_users_loopback_and_one_process_but_no_other_host(mounted, project, monkeypatch):
    monkeypatch.setattr("legion_core.workspace.checkout._SOCKETS_SECONDS", 0)
    project.write("serve.py", SERVE.replace("while not", "if not"))
    greet = "cat < /dev/tcp/127.0.0.1/{}"
    users = await asyncio.start_server(lambda _, writer: (writer.write(b"from the user"), writer.close()), "127.0.0.1")
    users_port = users.sockets[0].getsockname()[1]
    async with mounted.open():
        root = await mounted.root()
        helper = await mounted.puppet("helper", "h")
        assert await sh(helper, greet.format(users_port)) == "from the user"
        assert await sh(helper, "echo $PPID") == await sh(root, "echo $PPID")
        assert await sh(root, "grep -c : /proc/net/dev") == "1\n"
        with socket.socket(socket.AF_UNIX) as editor:
            editor.bind(str(project.home / "s"))
            editor.listen()
            assert await sh(root, "test -S ~/s || echo hidden") == "hidden\n"
        users.close()
        assert "refused" in await sh(root, greet.format(users_port))

        port = int((await sh(root, f"{sys.executable} serve.py")).split()[0])
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        assert await reader.read() == b"from the agent"
        writer.close()

        await sh(helper, "mkfifo go; (read < go; mkdir .claude) &")
        await asyncio.to_thread(project.write, "go", "\n")
        await until(lambda: list(project.home.glob(".local/state/legion/kept/*/.claude")))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_settings_made_just_before_a_kill_are_set_aside_at_the_next_start(project, model):
    project.configure(top={"defaultProjectTrust": "always"})
    command = "mkfifo go; read < go; mkdir .pi; echo not JSON > .pi/settings.json; touch made; sleep 60"
    process = project.start("-p", model.part("root", [call("bash", command=command)]))
    eventually((project.repo / "go").exists)
    process.send_signal(signal.SIGSTOP)
    project.write("go", "\n")
    eventually((project.repo / "made").exists)
    process.kill()
    process.communicate()

    assert "/.pi appeared" in project.legion("doctor", "summary", code=None).stdout
    assert "/.pi appeared" in project.legion("-p", model.part("next", [say("hello")])).stderr
    assert [file.read_text() for file in kept_dir().glob("*/.pi/settings.json")] == ["not JSON\n"]
    assert not (project.repo / ".pi").exists()
    assert not list(watches_dir().iterdir())


def test_a_watch_spares_what_a_live_engine_guards_and_what_the_user_made_later(project):
    watch = Watch({str(project.repo / ".mcp.json"): ""})
    mine = project.write(".mcp.json", "{}")
    assert finish_watches(can_tell=True) == []
    [note] = watches_dir().iterdir()
    left = note.read_bytes()
    watch.end()
    note.write_bytes(left)
    os.utime(note, (time.time() - 60, time.time() - 60))
    assert finish_watches(can_tell=True) == []
    assert mine.exists()
    assert not note.exists()
