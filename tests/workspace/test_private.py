"""What a workspace keeps from its agents, and from the user."""

import asyncio
import os
import pwd
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from legion_core.protocol.commands import Answer
from legion_core.workspace import landlock, programs, seatbelt
from legion_core.workspace.rules import NONE, READ, WRITE
from tests.support.model import call
from tests.system.support import until
from tests.workspace.shop import needs, node_modules, sh

CONNECT = f"{sys.executable} -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"


async def question(crew):
    return next(iter((await until(lambda: crew.supervisor.questions.open)).values()))[0]


@pytest.mark.parametrize("role", ["worker", "scout"])
async def test_credentials_are_hidden_from_the_shell_and_the_file_tools(either, project, role):
    node_modules(project)
    for name in (".ssh/id_ed25519", ".aws/credentials", ".config/gh/hosts.yml", project.repo / ".env"):
        project.write(project.home / name, "DUMMY\n")
    os.environ.update(GITHUB_TOKEN="DUMMY", DATABASE_URL="postgres://me:DUMMY@db/x", PASSED_TOKEN="passed")
    project.configure(passEnv=["PASSED_TOKEN"], sandboxReadable=["~/.aws"] if role == "worker" else [])
    async with either.open():
        agent = await either.puppet(role, "a")
        heard = [await agent.do(call("read", path=path)) for path in (".env", "~/.ssh/id_ed25519")]
        assert "`.worktreeinclude`" in heard[0] or role == "scout"
        heard.append(await agent.do(call("grep", pattern="DUMM.", path="~/.config")))
        heard.append(await sh(agent, f"env; cat .env {project.repo}/.env $LEGION_PROJECT/.env ~/.config/gh/*"))
        heard.append(await sh(agent, "grep -aohs DUMM. /proc/[0-9]*/environ"))
        assert "`sandboxReadable`" in await sh(agent, "cat ~/.ssh/id_ed25519")
        assert "`passEnv`" in await sh(agent, 'test -n "$GITHUB_TOKEN"')
        assert "`.worktreeinclude`" in await sh(agent, "cat .env")
        assert ("DUMMY" in await sh(agent, "cat ~/.aws/credentials")) == (role == "worker")
    assert "DUMMY" not in "".join(heard)
    assert "PASSED_TOKEN=passed" in "".join(heard)


async def test_nothing_of_the_users_can_be_changed_or_signalled(either, project):
    files = [project.write(folder / "mine", "x") for folder in (project.home / ".cache", project.home, project.tmp)]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as mine:
        async with either.open():
            worker = await either.puppet("worker", "w")
            await sh(worker, f"rm -f {' '.join(map(str, files))} $LEGION_PROJECT/notes.txt; kill {mine.pid}")
            assert await sh(worker, "echo kept > $TMPDIR/x; touch ${XDG_CACHE_HOME:-~/.cache}/x") == "(no output)"
            assert "kept" in await worker.do(call("read", path=(await sh(worker, "echo $TMPDIR/x")).strip()))
            assert "`sandboxWritable`" in await sh(worker, "touch /usr/legion-test ~/new")
            assert "ledger" not in await sh(worker, f"head -c 15 {either.supervisor.folder.ledger} && echo led''ger")
        survived = mine.poll() is None
    assert survived or landlock.version() < landlock.SIGNALS
    assert all(file.exists() for file in [*files, project.repo / "notes.txt"])
    assert not (project.home / ".cache/x").exists()


async def test_the_accounts_home_counts_where_home_names_another(mounted, project, monkeypatch):
    account = project.repo.parent / "account"
    project.write(account / ".ssh/id", "key")
    project.write(account / ".gradle/kept", "downloaded")
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: SimpleNamespace(pw_dir=str(account)))
    async with mounted.open():
        worker = await mounted.puppet("worker", "w")
        said = await sh(worker, f"cd {account}; touch .gradle/new; ls .gradle .ssh")
    assert said.split() == [".gradle:", "kept", "new", ".ssh:"]
    assert not (account / ".gradle/new").exists()


async def test_the_users_sockets_are_out_of_reach(either, project, monkeypatch):
    monkeypatch.chdir(project.home)
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind("agent.sock")
        agent.listen()
        async with either.open():
            if (await either.supervisor.shells.confinement()).method == "landlock" and landlock.version() < 9:
                pytest.skip("needs a newer Landlock")
            worker = await either.puppet("worker", "w")
            assert "Error" in await sh(worker, f"cd ~ && {CONNECT} agent.sock")
            own = "from socket import *; s = socket(AF_UNIX); s.bind('s'); s.listen(); socket(AF_UNIX).connect('s')"
            assert await sh(worker, f'cd $TMPDIR && {sys.executable} -c "{own}"') == "(no output)"


async def test_a_read_only_agent_changes_nothing_and_shares_nothing(either, project):
    async with either.open():
        first, second = await either.puppet("scout", "a"), await either.puppet("scout", "b")
        assert "read-only" in await sh(first, "touch $TMPDIR/x; touch notes.txt new || git commit --allow-empty -m x")
        assert await sh(second, "ls $TMPDIR; git status -s") == "(no output)"


async def test_each_has_its_own_loopback_and_a_server_lasts(mounted):
    with socket.create_server(("127.0.0.1", 0)) as users:
        port = users.getsockname()[1]
        serve = f"import os, socket, time; s = socket.create_server(('127.0.0.1', {port})); os.fork() or time.sleep(99)"
        reach = f": > /dev/tcp/127.0.0.1/{port}"
        async with mounted.open():
            first, second = await mounted.puppet("worker", "a"), await mounted.puppet("worker", "b")
            assert "Still running" in await sh(first, f'{sys.executable} -c "{serve}"')
            assert await sh(first, reach) == "(no output)"
            assert f"add `localhost:{port}` to `sandboxNetwork`" in await sh(second, reach)
            assert await sh(first, "pkill -f 'pyth[o]n'; kill -9 1; echo alive") == "alive\n"


@pytest.mark.parametrize("network", ["listed", "open"])
async def test_the_users_server_is_reached_once_allowed(mounted, project, network):
    with socket.create_server(("127.0.0.1", 0)) as users:
        port = users.getsockname()[1]
        project.configure(sandboxNetwork="open" if network == "open" else [f"localhost:{port}"])
        async with mounted.open():
            await sh(await mounted.puppet("worker", "w"), f"echo hello > /dev/tcp/127.0.0.1/{port}")
            assert await asyncio.to_thread(lambda: users.accept()[0].recv(5)) == b"hello"


@pytest.fixture
async def users_proxy():
    """Stands for the network: it answers for every host itself."""

    async def answer(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        if request.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\nSSH-2.0-Dummy\r\n")
            await reader.readline()
        else:
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nreached")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        os.environ.update(http_proxy=address, https_proxy=address, no_proxy="127.0.0.1")
        yield


@needs("curl")
@pytest.mark.parametrize("answer", ["now", "no"])
async def test_another_host_is_asked_about_once_and_the_wait_is_not_timed(either, users_proxy, answer):
    async with either.open(interactive=True):
        worker = await either.puppet("worker", "w")
        asking = asyncio.create_task(sh(worker, "curl -fsS http://docs.invalid/", timeout=0.5))
        asked = await question(either)
        assert not (await asyncio.wait([asking], timeout=0.7))[0]
        await either.engine.handle(Answer(asked.key, answer))
        heard = [await asking, await sh(worker, "curl -fsS http://docs.invalid/")]
    assert "docs.invalid" in asked.title
    assert all(("reached" if answer == "now" else "gate refused docs.invalid") in text for text in heard)


@needs("ssh")
async def test_ssh_reads_its_system_settings_and_passes_the_gate(mounted, project, users_proxy):
    project.configure(sandboxNetwork=["git.invalid"])
    async with mounted.open():
        worker = await mounted.puppet("worker", "w")
        assert "remote software version Dummy" in await sh(worker, "ssh -v -o BatchMode=yes git.invalid")
        assert (
            await sh(worker, f"test -O {programs.SSH_CONFIG} && ! grep -i '^ *include' {programs.SSH_CONFIG}")
            == "(no output)"
        )


async def test_checks_are_less_nice_than_agents_and_nicer_than_the_user(either):
    async with either.open():
        worker = await either.puppet("worker", "w", verify=("echo niceness $(nice); false",))
        assert int(await sh(worker, "echo two > notes.txt; nice")) == min(os.nice(0) + 10, 19)
        assert f"niceness {min(os.nice(0) + 5, 19)}\n" in await either.finish(worker, "w")


@pytest.mark.skipif(not os.path.exists("/proc/self/autogroup"), reason="this kernel does not group by session")
async def test_a_command_is_nice_although_another_has_just_begun(mounted):
    async with mounted.open():
        worker = await mounted.puppet("worker", "w")
        await sh(worker, "true")
        waiting = "until grep 'nice [1-9]' /proc/self/autogroup; do sleep 0.02; done"
        assert f"nice {min(os.nice(0) + 10, 19)}" in await sh(worker, waiting)


async def test_without_private_ports_verifications_take_turns(unmounted, project):
    shared = project.folder / "shared"
    shared.mkdir()
    project.configure(sandboxWritable=[str(shared)], verifyConcurrency=4)
    check = f"mkdir {shared}/port && sleep 0.1 && rmdir {shared}/port"
    async with unmounted.open():
        await asyncio.gather(*(unmounted.work(name, f"{name}.txt=x", check) for name in "abc"))
        assert all(unmounted.node(name).ok for name in "abc")


async def test_with_no_sandbox_a_run_without_a_user_refuses_with_the_cure(unconfined, project):
    async with unconfined.open():
        worker = await unconfined.puppet("worker", "w", verify=(f"touch {project.home}/ran",))
        heard = await sh(worker, f"touch {project.home}/ran")
        await worker.write("notes.txt", "two\n")
        assert "There is no sandbox" in await unconfined.finish(worker, "w")
    assert "apt install bubblewrap" in heard
    assert not (project.home / "ran").exists()


async def test_with_no_sandbox_the_user_is_asked_once(unconfined):
    async with unconfined.open(interactive=True):
        first, second = await unconfined.puppet("worker", "a"), await unconfined.puppet("worker", "b")
        asking = asyncio.create_task(sh(first, "echo one"))
        await unconfined.engine.handle(Answer((await question(unconfined)).key, "yes"))
        assert (await asking, await sh(second, "echo two")) == ("one\n", "two\n")


def test_the_macos_profile_puts_specific_rules_after_general_ones():
    rules = {"/t/state/tree": WRITE, "/t/state": NONE, "/t": WRITE, '/t/a/my "repo"': READ}
    in_order = [
        "(deny file-write*)",
        "(deny network-outbound)",
        '(allow network-outbound (remote ip "localhost:*"))',
        '(allow file-write* (subpath "/t"))',
        '(deny file-read-data (subpath "/t/state"))',
        '(allow file-write* (subpath "/t/state/tree"))',
        r'(deny file-write* (subpath "/t/a/my \"repo\""))',
        '(deny file-write-unlink (literal "/t/a"))',
    ]
    assert [line for line in seatbelt.profile(rules, open_network=False).splitlines() if line in in_order] == in_order


async def test_env_files_anywhere_and_logins_made_meanwhile_are_hidden(either, project):
    project.commit({".gitignore": "local/\nnode_modules/\n"})
    project.write("local/deploy/prod/.env", "HOST=DUMMY\n")
    project.write("node_modules/app/.env", "PASSWORD=DUMMY\n")
    project.write("node_modules/left/.env", "HOST=packaged\n")
    project.write(project.home / ".config/other", "")
    netrc = project.write(project.home / ".netrc", "DUMMY\n")
    show = "grep -rhs DUMM. $LEGION_PROJECT/{local,node_modules} node_modules ~/.config/gh ~/.netrc"
    async with either.open():
        agents = [await either.puppet("worker", "w"), await either.puppet("scout", "s")]
        heard = [await sh(agent, show) for agent in agents]
        project.write(project.home / ".config/gh/hosts.yml", "DUMMY\n")
        project.write(project.home / "new", "DUMMY\n").replace(netrc)
        project.write("local/later/.env", "HOST=DUMMY\n")
        project.write("node_modules/later/.env", "TOKEN=DUMMY\n")
        heard += [await agent.do(call("read", path="~/.config/gh/hosts.yml")) for agent in agents]
        heard += [await sh(agent, show) for agent in agents]
        assert await sh(agents[0], "cat node_modules/left/.env && rm -r node_modules/app") == "HOST=packaged\n"
    assert "DUMMY" not in "".join(heard)
    assert (project.repo / "node_modules/app/.env").exists()


async def test_without_mounts_tmp_is_shared_and_gos_cache_lasts(unmounted, project, monkeypatch):
    shared = project.write(project.folder / "shared/mine", "").parent
    monkeypatch.setattr("legion_core.workspace.unmounted.SHARED_TMP", str(shared))
    async with unmounted.open():
        first = await unmounted.puppet("worker", "a")
        second = await unmounted.puppet("worker", "b")
        assert await sh(first, f"mkdir {shared}/suite && echo built > $GOCACHE/entry") == "(no output)"
        assert await sh(second, "cat $GOCACHE/entry") == "built\n"
