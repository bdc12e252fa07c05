"""A real Ray cluster on this machine, in a network namespace that has only loopback.

The calling thread joins that namespace, and so does all that it starts from then on: the model, the engine, the relay.
Each worker is a machine of its own, with its own name, processes, home and /var/tmp, and cannot see `hidden`.
"""

import ctypes
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from legion_core.workspace.view import AGENTS_NICENESS
from tests.support.project import eventually

PORT = 6379
ADDRESS = f"127.0.0.1:{PORT}"
TOKEN = "0123456789abcdef" * 4
CLONE_NEWNET = 0x40000000
OWN_MACHINE = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
LESS_NICE = ["nice", "-n", f"-{AGENTS_NICENESS}"]  # so that agents end at the usual priority, where that is allowed
SMALL = ["--node-ip-address=127.0.0.1", "--object-store-memory=80000000", "--disable-usage-stats", "--block"]
SMALL += ["--include-log-monitor=false", "--no-monitor"]
SMALL += ["--dashboard-agent-listen-port=0"]  # the machines share their ports
SLOW = 150  # seconds for what takes a few on a quiet machine
IMPATIENT = {"RAY_gcs_rpc_server_reconnect_timeout_s": "10"}  # Ray waits a minute for a lost head
RAY = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": TOKEN,
    "RAY_USAGE_STATS_ENABLED": "0",
    **IMPATIENT,
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill actors for what other tests use
    "RAY_enable_worker_prestart": "0",  # each test is a new job, whose spare workers would serve no other
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",  # never
    "RAY_worker_niceness": "0",  # beside other tests, a nice process would hardly get to run
    "RAY_raylet_start_wait_time_s": str(SLOW),
    # A dead worker refuses each check at once, and is soon given up. A slow one has a minute to answer each.
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "3",
    "RAY_health_check_timeout_ms": "60000",
}


def why_not():
    if find_spec("ray") is None:
        return "Ray is not installed"
    if missing := [name for name in ("unshare", "ip", "bwrap", "git") if not shutil.which(name)]:
        return f"{missing[0]} is not on PATH"
    if subprocess.run([*OWN_MACHINE, "--net", "true"], capture_output=True).returncode:
        return "`unshare -n` is not allowed; run the tests as root, or under `unshare -r`"
    return None


@contextmanager
def only_loopback():
    def enter(namespace):
        assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0

    command = ["unshare", "-n", "sh", "-c", "ip link set lo up && echo up && read -r _"]
    with (
        open("/proc/thread-self/ns/net") as outside,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
    ):
        assert holder.stdout.readline() == b"up\n"
        with open(f"/proc/{holder.pid}/ns/net") as inside:
            enter(inside)
        try:
            assert [name for _, name in socket.if_nameindex()] == ["lo"]
            yield
        finally:
            enter(outside)


def kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


class Machine:
    def __init__(self, folder, name):
        self.name, self.folder, self.process = name, folder / name, None
        self.home, self.log = self.folder / "home", self.folder / "log"
        for inner in ("home", "var", "ray"):
            (self.folder / inner).mkdir(parents=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "LANG": "C.UTF-8", **RAY}

    def start(self, *arguments, wrapper=()):
        command = [*wrapper, sys.executable, "-m", "ray.scripts.scripts", "start", *arguments, *SMALL]
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(command, env=self.env | {"PYTHONUNBUFFERED": "1"}, cwd="/", **streams)

    def wait(self):
        eventually(lambda: "Ray runtime started" in self.log.read_text() or self.process.poll() is not None, SLOW)
        assert self.process.poll() is None, self.log.read_text()

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True) if self.process.poll() is None else []

    def running(self, words, program=None):
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] * (words in " ".join(process.cmdline()) and program in (None, process.name()))
        return found

    def kill(self):
        if self.process:
            kill([self.process, *self.processes()])
            self.process.wait()

    def places(self):
        return list((self.folder / "var/legion-cluster").glob("*"))

    def packs(self):
        return set(self.home.glob(".local/state/legion/cache/cluster/*/objects/pack/*.pack"))


class Rig:
    def __init__(self, folder, hidden, stack):
        self._folder, self._hidden, self._stack = folder, hidden, stack
        self.workers = {}
        self.head = self.start_head("head", PORT)

    def start_head(self, name, port, **env):
        head = self._machine(name)
        head.env |= env
        ports = [f"--port={port}", "--min-worker-port=0", "--max-worker-port=0"]
        head.start("--head", *ports, "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={head.folder}/ray")
        head.wait()
        return head

    def _machine(self, name):
        machine = Machine(self._folder, name)
        self._stack.callback(machine.kill)
        return machine

    def join(self, **cpus):
        for name, count in cpus.items():
            worker = self.workers[name] = self._machine(name)
            worker.env["WORKER_PASSWORD"] = "known-only-to-the-worker"
            steps = [
                ["hostname", name],
                ["mount", "--bind", f"{worker.folder}/var", "/var/tmp"],
                ["mount", "--bind", f"{worker.folder}/ray", f"{self.head.folder}/ray"],
                ["mount", "-t", "tmpfs", "none", str(self._hidden)],
            ]
            script = " && ".join([*map(shlex.join, steps), '"$@"; exit'])  # the shell stays, to reap orphans
            first = 20000 + 1000 * len(self.workers)
            ports = [f"--min-worker-port={first}", f"--max-worker-port={first + 999}"]
            wrapper = [*LESS_NICE, *OWN_MACHINE, "sh", "-c", script, "sh"]
            worker.start(f"--address={ADDRESS}", f"--num-cpus={count}", *ports, wrapper=wrapper)
        for name in cpus:
            self.workers[name].wait()

    def running(self, words, program=None):
        return [process for worker in self.workers.values() for process in worker.running(words, program)]

    def environments(self):
        found = []
        for process in self.running(""):
            with suppress(psutil.Error):
                found.append(process.environ())
        return found


@contextmanager
def cluster(hidden, **cpus):
    """A head with no CPU, and a worker of each name."""
    with ExitStack() as stack:
        stack.enter_context(only_loopback())
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # short, since it holds sockets
        rig = Rig(Path(folder), hidden, stack)
        rig.join(**cpus)
        yield rig


def enrol(project, address=ADDRESS, **legion):
    """Gives a project the cluster, and the role `remote`."""
    project.configure({"cluster": {"address": address}}, **legion)
    project.role("remote", "spawnMode: cluster")
    project.write(project.home / ".ray/auth_token", TOKEN)
