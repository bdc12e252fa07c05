import os
import subprocess
import sys
import threading

import pytest

from legion_core.system.files import within, write_atomic
from legion_core.system.lock import acquire, folder_lock, holder
from legion_core.system.memory import available_mb, linux_available


def test_an_atomic_write_keeps_the_mode_and_a_link(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    write_atomic(file, "old", mode=0o600)
    assert file.stat().st_mode & 0o777 == 0o600
    file.chmod(0o751)
    link.symlink_to(file)
    write_atomic(link, b"new", durable=True)
    assert link.is_symlink()
    assert file.read_text() == "new"
    assert file.stat().st_mode & 0o777 == 0o751


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(UnicodeEncodeError):
        write_atomic(tmp_path / "file", "\ud800")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_within_goes_by_whole_names():
    assert within("/a/b", "/a")
    assert within("/a", "/a")
    assert within("/a", "/")
    assert not within("/ab", "/a")


def test_a_lock_is_seen_by_its_own_process(tmp_path):
    path = tmp_path / "lock"
    assert holder(path) is None
    assert holder(tmp_path / "no/lock") is None
    with acquire(path):
        path.read_text()  # this would drop a POSIX record lock
        assert holder(path) == holder(path) == os.getpid()
        assert acquire(path) is None
    assert holder(path) is None


def test_a_lock_dies_with_its_process(tmp_path):
    code = "import sys; from legion_core.system.lock import *; acquire(sys.argv[1]); print(flush=True); input()"
    path = tmp_path / "lock"
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert holder(path) == other.pid
        assert acquire(path) is None
        other.kill()
    assert holder(path) is None
    acquire(path).release()


def test_probing_never_makes_an_acquire_fail(tmp_path):
    path, done, seen = tmp_path / "lock", threading.Event(), set()

    def probe():
        while not done.wait(0.0001):
            seen.add(holder(path))

    prober = threading.Thread(target=probe)
    prober.start()
    try:
        for _ in range(1000):
            acquire(path).release()
    finally:
        done.set()
        prober.join()
    assert seen <= {None, os.getpid()}


def test_a_folder_lock_gives_up_with_the_cause(tmp_path):
    with folder_lock(tmp_path), pytest.raises(BlockingIOError, match="Locked"), folder_lock(tmp_path, 0):
        pass


V1, V2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"


@pytest.mark.parametrize(
    ("files", "left"),
    [
        ({}, 1024_000),
        ({"proc/self/cgroup": "0::/a/b", V2 + "a/b/memory.max": "max"}, 1024_000),
        (
            {
                "proc/self/cgroup": "0::/a/b",
                V2 + "a/memory.max": "900",
                V2 + "a/memory.current": "700",
                V2 + "a/memory.stat": "anon 5\ninactive_file 50",
            },
            250,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/outside-view",
                V1 + "memory.limit_in_bytes": "900",
                V1 + "memory.usage_in_bytes": "800",
                V1 + "memory.stat": "inactive_file 1\ntotal_inactive_file 20",
            },
            120,
        ),
    ],
)
def test_memory_is_the_least_that_the_machine_and_its_cgroups_have_left(tmp_path, files, left):
    for name, text in {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable: 1000 kB", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert linux_available(tmp_path) == left


def test_this_machine_has_memory():
    assert available_mb() > 0
