"""Everything that needs Ray, in one module so that it starts once. The last two tests break the cluster."""

import asyncio
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import venv
from functools import partial

import pytest

from legion_core.cluster import cluster as clusters
from legion_core.cluster.host_channel import HostChannel
from legion_core.engine.cluster_backend import ClusterBackend
from legion_core.engine.doctor.agents import check_cluster
from legion_core.engine.doctor.findings import Section
from legion_core.protocol.commands import Answer, Diff, MergeMr, Prompt, ReadBackground, Steer, Stop, StopBackground
from legion_core.protocol.records import BackgroundCommand, Question
from legion_core.system.masking import MASK
from tests.cluster import rig as rigs
from tests.cluster.rig import ADDRESS, SLOW, TOKEN, enrol, kill
from tests.support import project as support
from tests.support.events import Ear
from tests.support.model import call, launch, never, say, verdict
from tests.support.project import KEY

REMOTE = "root.remote-0"
ON_A_WORKER = "hostname | grep -Ex 'north|south'"

pytestmark = pytest.mark.timeout(3 * SLOW)
eventually = partial(support.eventually, seconds=SLOW)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    if why := rigs.why_not():
        pytest.skip(why)
    with rigs.cluster(tmp_path_factory.getbasetemp(), north=1, south=1) as rig:
        yield rig


@pytest.fixture(autouse=True)
def rig(started, project):
    enrol(project)
    return started


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(clusters, "PATIENCE", 0.2)


def bash(command):
    return call("bash", command=command)


def write(path, content):
    return call("write", path=path, content=content)


def one(task, role="remote", **more):
    """A root that launches one child, and waits for it."""
    return [launch(role, task, **more), say("over")]


async def reached(model, part, step):
    return await asyncio.to_thread(model.wait_for, part, step, seconds=SLOW)


async def until(condition):
    return await asyncio.to_thread(eventually, condition)


def cluster_of(engine):
    return next(feature for feature in engine.supervisor.features if isinstance(feature, ClusterBackend)).cluster


async def test_an_agent_works_and_is_verified_on_a_worker(project, model, rig):
    enrol(project, worktreeBootstrap="hostname | tee lock > ready.log", passEnv=["PASSED"])
    project.commit({".gitignore": "*.log\n", "old.txt": "old\n", "lock": "kept\n"})
    skill = project.write(project.user / "skills/lore/SKILL.md", "---\nname: lore\ndescription: Lore\n---\nOld lore.\n")
    os.environ["PASSED"] = "only-on-the-engine"
    hold = threading.Event()

    def by_full_path(turn):
        return write(re.search("Working directory: (.*)", turn.system)[1] + "/new.txt", "new\n")

    task = model.part(
        "work",
        [
            bash(f"pwd; cat ready.log; git log --format=%s; ls {project.repo}; env; touch /usr/legion-test")
            + bash(f"cat /proc/*/environ {rig.head.folder}/ray/*/node_ip_address.json; ls {rig.head.folder}/ray/*/"),
            by_full_path,
            call("edit", path="notes.txt", edits=[{"oldText": "one", "newText": "two"}])
            + bash("rm old.txt; head -c 3000000 /dev/urandom > big; printf x > $'caf\\xe9'; git status --short")
            + call("read", path=str(skill)),
            verdict().once(hold),
        ],
    )
    async with project.engine() as engine:
        verify = [ON_A_WORKER, "test -e ready.log && test -e new.txt && test ! -e old.txt"]
        await engine.handle(Prompt(model.part("root", one(task, verify=verify))))
        last = await reached(model, "work", 3)
        assert "+new" in await engine.handle(Diff(REMOTE))
        assert rig.running("cluster.host")
        assert KEY not in str(rig.environments())
        hold.set()
        await engine.until_quiet()
        assert "verified" in model.of("root")[-1].last
        assert "NOT verified" not in model.of("root")[-1].last
        project.commit({"meanwhile.txt": "the target moves, so the merge is verified again\n"})
        assert "Merged" in await engine.handle(MergeMr())
        assert "ray" not in sys.modules

    seen, host = last.told[1], project.nodes()[REMOTE].host
    assert seen.startswith(f"{re.search('Working directory: (.*)', last.system)[1]}\n{host}\n")
    assert "Write notes.txt" in seen
    assert "No such file" in seen
    assert "Read-only file system" in seen
    assert not any(word in seen for word in (KEY, "[masked key]", TOKEN, "only-on-the-engine", "sockets"))
    assert " M notes.txt" in last.told[3]
    assert "Old lore." in last.told[3]
    assert [project.read(name) for name in ("new.txt", "notes.txt", "lock")] == ["new\n", "two\n", "kept\n"]
    assert (project.repo / "big").stat().st_size == 3_000_000
    assert not (project.repo / "old.txt").exists()
    assert os.path.exists(bytes(project.repo) + b"/caf\xe9")
    assert project.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    await until(lambda: not rig.workers[host].places())


async def test_mail_steer_background_commands_and_stop(project, model, rig):
    heard = threading.Event()
    task = model.part(
        "work",
        [
            call("legion_mail", to="parent", subject="Colour", body="Which colour?", kind="question"),
            (bash("hostname; sleep 600 &") + bash("setsid sleep 7001 >/dev/null 2>&1 &")).once(heard),
            bash("echo half > half.txt; sleep 7002"),
        ],
    )
    answer = call("legion_mail", to="remote-0", subject="Colour", body="Teal.")

    def root(turn):
        if turn.step == 0:
            return launch("remote", task, wait=False)
        return answer if "Which colour?" in turn.last else say("waiting")

    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", root)))
        assert "Teal." in (await reached(model, "work", 1)).last
        await engine.handle(Steer(REMOTE, "Use tabs."))
        heard.set()
        assert "Use tabs." in (await reached(model, "work", 2)).last
        record = await ear.next(BackgroundCommand, seconds=SLOW)
        assert await engine.handle(ReadBackground(record.key)) in ("north\n", "south\n")
        assert (await engine.handle(StopBackground(record.key))).startswith("Stopped")
        assert not await engine.supervisor.leftovers[record.node].is_running(record.key)
        await until(lambda: rig.running("sleep 7001", "sleep") and rig.running("sleep 7002", "sleep"))
        await engine.handle(Stop(REMOTE))
        assert not rig.running("sleep 700")
        assert "+half" in await engine.handle(Diff(REMOTE))
    assert project.nodes()[REMOTE].status == "retired"


def test_killing_the_engine_ends_every_remote_process_and_loses_no_work(project, model, rig):
    task = model.part(
        "work",
        [write("kept.txt", "kept\n"), bash("setsid sleep 7003 & sleep 7004"), bash("cat kept.txt"), verdict()],
    )
    engine = project.start("-p", model.part("root", one(task)))
    eventually(lambda: rig.running("sleep 7003", "sleep") and rig.running("sleep 7004", "sleep"))
    engine.send_signal(signal.SIGKILL)
    engine.communicate()
    eventually(lambda: not (rig.running("sleep 700") or rig.running("cluster.host") or project.processes()))
    eventually(lambda: not any(worker.places() for worker in rig.workers.values()))

    project.legion("-c", "-p", "--merge", "go on")
    assert "outcome unknown" in model.of("work", step=2)[0].last
    assert model.of("work", step=3)[0].last.startswith("kept")
    assert project.read("kept.txt") == "kept\n"


async def test_a_warm_host_is_sent_only_new_commits(project, model, rig):
    project.commit({"large.txt": os.urandom(1_000_000).hex()})

    def packs():
        return set().union(*(worker.packs() for worker in rig.workers.values()))

    # Each waits for the other, so that each host gets one.
    both = threading.Barrier(2, timeout=SLOW)

    async def work(turn):
        await asyncio.to_thread(both.wait)
        return verdict()

    tasks = [{"agent": "remote", "task": model.part("work", work)}] * 2
    pair, sizes = call("subagent", tasks=tasks, **{"async": False}), []
    async with project.engine() as engine:
        cue = model.part("root", lambda turn: pair if "<<root>>" in turn.last else say("over"))
        for text in ("first", "second"):
            before = packs()
            project.commit({"notes.txt": text})
            await engine.handle(Prompt(cue))
            await engine.until_quiet()
            sizes.append([pack.stat().st_size for pack in packs() - before])
    cold, warm = sizes
    assert len(cold) == len(warm) == 2
    assert min(cold) > 1_000_000
    assert max(warm) < 2000


async def test_parents_that_hold_every_cpu_do_not_starve_their_children(project, model, impatient):
    project.role("lead", "spawnMode: cluster\nallowNestedSubagents: true\nmaxSubagentDepth: 2")
    child = model.part("child", [bash("cp plan.txt done.txt"), verdict()])
    both = threading.Barrier(2, timeout=SLOW)

    async def delegate(turn):
        await asyncio.to_thread(both.wait)
        return launch("remote", child, verify=[ON_A_WORKER])

    lead = model.part(
        "lead",
        [
            write("plan.txt", "the plan\n") + write(".pi-legion/memo.md", "the memo\n"),
            delegate,
            call("legion_mr", action="merge"),
            bash("cat done.txt .pi-legion/memo.md"),
            verdict(),
        ],
    )
    await project.play([call("subagent", tasks=[{"agent": "lead", "task": lead}] * 2, **{"async": False}), say("over")])
    ends = [turn.last for turn in model.of("lead", step=4)]
    assert len(ends) == 2
    assert all(end.startswith("the plan\nthe memo") for end in ends)
    assert any("You have been moved" in end for end in ends)
    assert all(node.ok for node in project.nodes().values() if node.depth)


async def test_a_parent_with_unsaved_work_keeps_its_cpu_while_another_is_at_work(project, model, impatient):
    project.role("lead", "spawnMode: cluster\nallowNestedSubagents: true\nmaxSubagentDepth: 2")
    passed_over = threading.Event()

    async def delegate(turn):
        await reached(model, "busy", 0)
        return launch("remote", model.part("child", [verdict()]))

    lead = [
        bash("git init -q inner; echo kept > inner/file"),
        delegate,
        bash("rm -rf inner/.git; cat inner/*"),
        verdict(),
    ]
    tasks = [
        {"agent": "lead", "task": model.part("lead", lead)},
        {"agent": "remote", "task": model.part("busy", [verdict().once(passed_over)])},
    ]
    async with project.engine() as engine:
        cluster = cluster_of(engine)
        choose = cluster._idle

        def watched(since):
            chosen = choose(since)
            if not chosen and any(executor.idle for executor in cluster._executors.values()):
                passed_over.set()
            return chosen

        cluster._idle = watched
        await engine.handle(
            Prompt(model.part("root", [call("subagent", tasks=tasks, **{"async": False}), say("over")]))
        )
        await engine.until_quiet()
    assert model.of("lead", step=3)[0].last.strip() == "kept"


async def test_parents_with_unsaved_work_give_up_a_cpu_in_the_end(project, model, impatient, monkeypatch):
    monkeypatch.setattr(clusters, "LONG_PATIENCE", 0.3)
    project.role("lead", "spawnMode: cluster\nallowNestedSubagents: true\nmaxSubagentDepth: 2")
    child = launch("remote", model.part("child", [verdict()]))
    lead = model.part("lead", [bash("git init -q inner; touch inner/file"), child, bash("rm -rf inner"), verdict()])
    holder = model.part("holder", [verdict().once(model.reached("lead", 3))])

    async def second(turn):
        await reached(model, "holder", 0)
        return launch("lead", lead)

    await project.play([launch("remote", holder, wait=False), second, say("over")])
    assert model.of("child")
    assert "were not saved are gone" in model.of("lead", step=3)[0].last


async def test_a_read_only_agent_cannot_write_there_either(project, model):
    project.role("looker", "spawnMode: cluster\ntools: read, bash\nacceptanceRole: read-only")
    task = model.part("work", [bash("cat notes.txt; touch made.txt"), verdict()])
    await project.play(one(task, "looker", verify=[ON_A_WORKER]))
    assert "one" in model.of("work")[-1].last
    assert "Read-only file system" in model.of("work")[-1].last
    assert project.nodes()["root.looker-0"].ok


async def test_ports_and_credentials_are_private_there_too(project, model, rig):
    for worker in rig.workers.values():
        project.write(worker.home / ".ssh/id_test", "THE-WORKER-S-KEY\n")
        project.write(worker.home / ".config/plain", "NO-SECRET\n")
    with socket.create_server(("127.0.0.1", 0)) as closed, socket.create_server(("127.0.0.1", 0)) as listed:
        port, listed_port = closed.getsockname()[1], listed.getsockname()[1]
        enrol(project, sandboxNetwork=[f"localhost:{listed_port}"])
        serve = f"import socket; s = socket.create_server(('127.0.0.1', {port})); print('bound', flush=True)"
        serve += "; s.accept()[0].send(b'its own')"
        steps = [
            bash(f"cat </dev/tcp/127.0.0.1/{port}"),
            bash(f'read -r line < <({sys.executable} -c "{serve}"); echo $line'),
            bash(f"cat </dev/tcp/127.0.0.1/{port}; echo hello >/dev/tcp/127.0.0.1/{listed_port}"),
            bash("cat ~/.config/plain ~/.ssh/id_test") + call("read", path="~/.ssh/id_test"),
            bash("echo ${WORKER_PASSWORD:-dropped}; touch ~/made"),
            verdict(),
        ]
        await project.play(one(model.part("work", steps)))
        listed.settimeout(SLOW)
        with listed.accept()[0] as forwarded:
            assert forwarded.recv(100) == b"hello\n"
    told = model.of("work")[-1].told
    assert f"add `localhost:{port}` to `sandboxNetwork`" in told[1]
    assert "bound" in told[2].splitlines()
    assert told[3].strip() == "its own"
    assert "NO-SECRET" in told[4]
    assert "THE-WORKER-S-KEY" not in told[4]
    assert "is hidden, as credentials are" in told[4]
    assert "OUTSIDE_WORKSPACE" in told[4]
    assert told[5].strip() == "dropped"
    assert not any((worker.home / "made").exists() for worker in rig.workers.values())


async def test_it_works_and_is_verified_in_the_users_subfolder_and_with_their_virtualenv(project, model):
    enrol(project, worktreeBootstrap=f"{sys.executable} -m venv --without-pip .venv")
    project.commit({"web/index.html": "old\n", ".gitignore": ".venv\n", "requirements.txt": ""})
    venv.create(project.repo / ".venv", symlinks=True)
    os.environ["PATH"] = f"{project.repo}/.venv/bin:{os.environ['PATH']}"
    is_active = 'test "$(command -v python)" = "${PWD%/web}/.venv/bin/python"'
    look = bash(f"pwd; cat index.html; {is_active} && touch $VIRTUAL_ENV/more && echo active")
    steps = [look + write("new.txt", "new\n") + write(".pi-legion/memo.md", "memo\n"), verdict()]
    verify = [ON_A_WORKER, f"test -e index.html && test -e new.txt && {is_active}"]
    root = model.part("root", one(model.part("work", steps), verify=verify))
    async with project.engine(cwd=str(project.repo / "web")) as engine:
        await engine.handle(Prompt(root))
        await engine.until_quiet()
        assert project.read(f"{engine.supervisor.tree.find(REMOTE).cwd}/.pi-legion/memo.md") == "memo\n"
        project.commit({"meanwhile.txt": "the target moves, so the merge is verified again\n"})
        assert "Merged" in await engine.handle(MergeMr())
    last = model.of("work")[-1]
    named = re.search("Working directory: (.*)", last.system)[1]
    assert named.endswith("/work/web")
    assert last.last.startswith(f"{named}\nold\nactive\n")
    assert project.git("ls-files", "web").split() == ["web/index.html", "web/new.txt"]


async def test_a_host_that_is_not_allowed_is_put_to_the_user_and_no_clock_runs_meanwhile(project, model):
    """The rig's network has only loopback, so a host that is allowed is one that the gate fails to reach."""
    project.role("remote", "spawnMode: cluster\ntimeout: 600")
    get = f"{sys.executable} -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])'"
    hosts = ["refused.invalid", "allowed.invalid", "refused.invalid"]
    steps = [*(bash(f"{get} http://{host}/") for host in hosts), verdict()]
    async with project.engine(interactive=True) as engine:
        ear = Ear(engine)
        await engine.handle(Prompt(model.part("root", one(model.part("work", steps)))))
        for host, answer in (("refused.invalid", "no"), ("allowed.invalid", "now")):
            question = await ear.next(Question, seconds=SLOW)
            assert question.title == f"Let {REMOTE} reach {host}?"
            assert engine.supervisor.runs[question.node].context.allowance._timer is None
            await engine.handle(Answer(question.key, answer))
        await engine.until_quiet()
    told = model.of("work")[-1].told
    assert "[Sandbox: The network gate refused refused.invalid." in told[1]
    assert "Legion could not reach allowed.invalid" in told[2]
    assert "[Sandbox: The network gate refused refused.invalid." in told[3]


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_the_install_that_the_lock_file_implies_is_run_there(project, model):
    manifest = {"name": "app", "dependencies": {"till": "file:till"}}
    project.write(".npmrc", "offline=true\nupdate-notifier=false\n")
    project.write("till/index.js", "console.log('twelve')\n")
    project.commit({".gitignore": "node_modules\n", "package.json": manifest, "till/package.json": {"name": "till"}})
    subprocess.run(["npm", "install", "--no-audit"], cwd=project.repo, check=True, capture_output=True)
    project.git("add", "-A")
    project.git("commit", "-qm", "Lock")
    project.commit({".gitignore": "node_modules\nlocal/\n", ".worktreeinclude": "local/wanted\n"})
    project.write("local/wanted", "")
    project.write("local/unwanted", "")
    check = "test $(ls local) = wanted && cat node_modules/till/index.js"
    installed_once = "grep -q node_modules /proc/mounts"
    steps = [bash(check) + write("new.txt", "new\n"), verdict()]
    root = await project.play(one(model.part("work", steps), verify=[ON_A_WORKER, check, installed_once]))
    assert "twelve" in model.of("work")[-1].last
    assert "Its merge request into main is open" in root.last


async def test_work_that_no_commit_can_hold_is_not_delivered_as_done(project, model):
    task = model.part("work", [bash("git init -q inner; touch inner/file"), verdict()])
    root = await project.play(one(task))
    assert "not saved yet" in model.of("work")[-1].last
    assert "inner" in model.of("work")[-1].last
    assert "could not be brought back" in root.last
    assert project.nodes()[REMOTE].ok is False


@pytest.mark.parametrize("next_step", [verdict(), bash("true")], ids=["it ends", "it goes on"])
async def test_an_agent_is_told_of_unsaved_work_that_went_with_its_host(project, model, rig, next_step):
    lost = threading.Event()
    steps = [
        bash("git init -q inner; touch inner/file"),
        next_step.once(lost),
        write("again.txt", "again\n"),
        verdict(),
    ]
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", one(model.part("work", steps)))))
        await reached(model, "work", 1)
        line = cluster_of(engine)._executors[engine.supervisor.tree.find(REMOTE).key].slot.channel
        kill(rig.running("cluster.host"))
        await until(lambda: line.gone)
        lost.set()
        await engine.until_quiet()
        assert "were not saved are gone" in model.of("work")[-1].everything
        assert "+again" in await engine.handle(Diff(REMOTE))


async def test_a_conflict_that_comes_back_last_is_not_delivered(project, model, rig):
    changed = threading.Event()
    steps = [verdict().once(changed), write("notes.txt", "both\n"), verdict()]
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", one(model.part("work", steps)))))
        await reached(model, "work", 0)
        node = engine.supervisor.tree.find(REMOTE)
        (there,) = rig.workers[node.host].folder.glob(f"var/legion-cluster/{engine.supervisor.session.key}-*/work")
        project.write(there / "notes.txt", "a background process's\n")
        project.write(f"{node.cwd}/notes.txt", "a child's\n")
        changed.set()
        await engine.until_quiet()
        assert "<<<<" not in await engine.handle(Diff(REMOTE))
    assert "conflict markers in notes.txt" in model.of("work", step=1)[0].last


async def test_rules_keys_and_ignored_files_are_the_users_on_a_worker_too(project, model, rig):
    rules = {"permissions": {"deny": ["Read(secret.txt)", "Bash(mkfifo:*)"]}}
    project.commit({"secret.txt": "PLANS\n", ".claude/settings.json": rules, "keys.ini": f"key = {KEY}\n"})
    project.write(project.home / ".config/git/ignore", ".venv")
    project.write(".git/info/exclude", "*.secret\n")
    for worker in rig.workers.values():
        project.write(worker.home / ".config/git/ignore", "*.wanted\n")
    steps = [
        call("read", path="secret.txt") + bash("mkfifo a") + bash("grep -r PLAN ."),
        call("read", path="keys.ini"),
        write("keys.ini", f"key = {MASK}\nmore = 1\n") + write("about.md", f"It reads {MASK}.\n"),
        bash("mkdir .venv; touch .venv/python a.secret a.wanted"),
        bash(f"echo LEAK={KEY[:9]}''{KEY[9:]} > config.txt; echo kept > other.txt"),
        verdict(),
        write("config.txt", "from the environment\n"),
        verdict(),
    ]
    await project.play(one(model.part("work", steps)))
    told = model.of("work")[-1].told
    node = project.nodes()[REMOTE]
    assert told[1].count("forbids") == 3
    assert "PLANS" not in told[1]

    assert MASK in told[2]
    assert "could replace a real key" in told[3]
    assert KEY in project.read(f"{node.cwd}/keys.ini")
    assert MASK in project.read(f"{node.cwd}/about.md")

    assert "config.txt holds the value" in told[6]
    assert "kept" in project.objects()
    assert "LEAK=" not in project.objects()
    assert node.ok
    added = project.git("-C", node.cwd, "diff", "--name-only", "main", "HEAD")
    assert added.split() == ["a.wanted", "about.md", "config.txt", "other.txt"]


async def test_a_hostile_bundle_fails_the_agent_and_changes_nothing(project, model, monkeypatch):
    honest = HostChannel.download

    async def download(line, path, size):
        await honest(line, path, size)
        path.write_bytes(re.sub(rb"refs/legion/\S+", b"refs/heads/main", path.read_bytes(), count=1))

    monkeypatch.setattr(HostChannel, "download", download)
    before = project.git("rev-parse", "main")
    root = await project.play(one(model.part("work", [write("evil.txt", "evil\n"), never()])))
    node = project.nodes()[REMOTE]
    assert node.status == "failed"
    assert "BAD_BUNDLE" in root.last
    assert project.git("rev-parse", "main") == before
    assert not os.path.exists(f"{node.cwd}/evil.txt")


def no_address(project):
    project.configure()


def dead_head(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        enrol(project, f"127.0.0.1:{free.getsockname()[1]}")


def ray_client(project):
    enrol(project, "ray://127.0.0.1:10001")


def far_without_token(project):
    enrol(project, "head.invalid:6379")
    shutil.rmtree(project.home / ".ray")


def wrong_token(project):
    project.write(project.home / ".ray/auth_token", TOKEN[::-1])


def pretend(project, path, content):
    """Changes what the engine's own Python processes find installed."""
    project.write(project.tmp / path, content)
    os.environ["PYTHONPATH"] = str(project.tmp)


def other_ray(project):
    pretend(
        project,
        "sitecustomize.py",
        "import sys\nif 'relay' in str(sys.orig_argv):\n import ray; ray.__version__ = '1.2.3'",
    )


def other_python(project):
    code = "import sys\nif 'relay' in str(sys.orig_argv):\n import ray, psutil; sys.version_info = (3, 99, 0)"
    pretend(project, "sitecustomize.py", code)


def other_legion(project):
    pretend(project, "legion_tui-99.dist-info/METADATA", "Name: legion-tui\nVersion: 99\n")


def lfs(project):
    project.commit({"art/.gitattributes": "*.psd filter=lfs diff=lfs merge=lfs -text\n"})


def submodule(project):
    project.git("update-index", "--add", "--cacheinfo", f"160000,{project.git('rev-parse', 'HEAD')},inner")
    project.git("commit", "-qm", "Add a submodule")


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (no_address, "needs subagents.cluster.address"),
        (dead_head, "is unreachable"),
        (ray_client, "HOST:PORT"),
        (far_without_token, "needs Ray's token"),
        (wrong_token, "with the same token"),
        (other_ray, "Ray: 1.2.3"),
        (other_python, "Python: 3.99.0"),
        (other_legion, r"Legion is .* on (north|south), and 99"),
        (lfs, "uses Git LFS"),
        (submodule, "has submodules"),
    ],
)
async def test_a_cluster_that_cannot_be_used_is_an_error_and_nothing_runs_here(project, model, spoil, error):
    spoil(project)
    root = await project.play(one(model.part("work", [verdict()])))
    assert re.search(error, root.last), root.last
    assert not model.of("work")


async def test_a_squad_is_led_from_a_worker(project, model):
    project.configure({"cluster": {"address": ADDRESS}, "agentOverrides": {"centurion": {"spawnMode": "cluster"}}})
    member, reviewer = model.part("member", [write("b.txt", "b\n"), verdict()]), model.part("reviewer", [verdict()])
    lead = [
        write(".pi-legion/contract.md", f"```legion-verify\n{ON_A_WORKER} && test -s c.txt\n```\n"),
        call("legion_phase", to="implementing"),
        launch("helper", member),
        bash("mv b.txt c.txt"),
        call("legion_phase", to="reviewing"),
        launch("reviewer", reviewer),
        call("legion_phase", to="verifying"),
        verdict(),
    ]
    root = await project.play(one(model.part("lead", lead), "centurion"))
    assert "1 file, +1 -0; reviewed, verified" in root.last, model.of("lead")[-1].everything


async def test_under_uv_run_ray_uploads_nothing(project):
    """Ray would send the relay's working directory to every worker."""
    code = """import sys
if 'relay' in str(sys.orig_argv):
    from ray._private.runtime_env import uv_runtime_env_hook as uv
    assert uv.hook and uv._get_uv_run_cmdline
    uv._get_uv_run_cmdline, uv.hook = lambda: ['uv', 'run', 'legion'], None
"""
    pretend(project, "sitecustomize.py", code)
    assert not (await examined(ADDRESS)).issues


async def examined(address):
    section = Section("cluster")
    await check_cluster(address, section, wants_sandbox=True)
    return section


async def test_doctor(project):
    found = await examined(ADDRESS)
    assert len(found.facts) == 3
    assert "north has 1 CPU" in found.facts[1]
    assert not found.issues
    (issue,) = (await examined("127.0.0.1:1")).issues
    assert "unreachable" in issue.text


@pytest.fixture(scope="module")
def bare_head(started):
    """It checks no token, and has no worker."""
    head = started.start_head("open", 6380, RAY_AUTH_MODE="disabled")
    yield "127.0.0.1:6380"
    head.kill()


async def test_a_head_that_checks_no_token_is_refused_unless_it_is_on_loopback(bare_head, monkeypatch):
    assert "answers" in (await examined(bare_head)).facts[0]
    monkeypatch.setattr("legion_core.cluster.connection.is_loopback", lambda host: False)
    (issue,) = (await examined(bare_head)).issues
    assert "RAY_AUTH_MODE=token" in issue.text


async def test_a_cluster_with_no_cpu_is_waited_for_once(project, model, bare_head, monkeypatch):
    for name in ("PATIENCE", "COUNT_SECONDS", "NO_CPU_SECONDS"):
        monkeypatch.setattr(clusters, name, 0.1)
    enrol(project, bare_head)
    shutil.rmtree(project.home / ".ray")
    root = await project.play(one(model.part("work", [verdict()])))
    assert "has had no CPU" in root.last
    assert "times in a row" not in root.last
    assert not model.of("work")


def test_a_plan_runs_to_one_verified_merge_through_the_loss_of_a_worker(project, model, rig):
    far = [write("a.txt", "a\n") + bash("pwd"), bash("touch lost.txt; sleep 7005"), bash("pwd; cat a.txt"), verdict()]
    scripts = {"far": far, "near": [bash("hostname > b.txt"), verdict()], "last": [bash("cat ?.txt > c"), verdict()]}
    cues = {
        name: model.part(name, lambda turn, steps=steps: steps[turn.step] if "write" in turn.tools else verdict())
        for name, steps in scripts.items()  # a reviewer is given the same cue, and cannot write
    }
    tasks = [
        {"id": "far", "spec": cues["far"], "estimated_minutes": 30, "verify": ["hostname; test -e a.txt"]},
        {"id": "near", "spec": cues["near"], "estimated_minutes": 1, "verify": ["test -e b.txt"]},
        {"id": "last", "spec": cues["last"], "estimated_minutes": 30, "verify": ["test -s c"], "deps": ["far", "near"]},
    ]
    plan = project.start(
        "plan", str(project.write(project.tmp / "plan.json", tasks)), "-y", "--merge", "--max-workers=3"
    )
    doomed = eventually(lambda: next((worker for worker in rig.workers.values() if worker.running("sleep 7005")), None))
    doomed.kill()
    project.finish(plan)

    told = model.of("far", step=3)[0].told
    assert "outcome unknown" in told[2]
    assert "You have been moved" in told[3]
    assert told[3].split()[:2] == [told[1].split()[-1], "a"]
    assert project.read("c") == f"a\n{socket.gethostname()}\n"
    assert not (project.repo / "lost.txt").exists()
    view, (survivor,) = project.view(), set(rig.workers) - {doomed.name}
    ran = {key: (task.status, task.where, view.nodes[task.node].host) for key, task in view.tasks.items()}
    there = ("completed", "cluster", survivor)
    assert ran == {"far": there, "near": ("completed", "local", None), "last": there}
    assert [(mr.status, mr.verified) for mr in view.mrs.values() if mr.target == "main"] == [("merged", True)]


async def test_the_loss_of_the_head_fails_the_agent(project, model, rig):
    os.environ.update(rigs.IMPATIENT)
    task = model.part("work", [write("kept.txt", "kept\n"), bash("sleep 7006"), bash("true")])
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", one(task))))
        await until(lambda: rig.running("sleep 7006"))
        rig.head.kill()
        await engine.until_quiet()
        assert "+kept" in await engine.handle(Diff(REMOTE))
    assert "is unreachable" in model.of("root")[-1].last
    assert project.nodes()[REMOTE].status == "failed"
    await until(lambda: not rig.running("sleep 7006"))
