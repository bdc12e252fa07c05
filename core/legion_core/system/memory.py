"""How much memory a new process could have."""

import sys
from collections.abc import Iterator
from pathlib import Path

# By cgroup version: the files of the limit and the usage, and the line of memory.stat for cache that can be dropped.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_V2 = ("memory.max", "memory.current", "inactive_file")


def available_mb() -> int:
    if sys.platform == "linux":
        return linux_available(Path("/")) >> 20
    import psutil

    return int(psutil.virtual_memory().available) >> 20


def linux_available(root: Path) -> int:
    """Bytes: the least that the machine, this process's cgroup and each cgroup above it have left."""
    machine = _figure(root / "proc/meminfo", "MemAvailable:") * 1024
    return max(0, min([machine, *_room_in_cgroups(root)]))


def _room_in_cgroups(root: Path) -> Iterator[int]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limit, usage, cache = _V1 if controllers else _V2
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            try:
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                yield room + _figure(folder / "memory.stat", cache)
            except (OSError, ValueError):
                continue  # no limit here ("max"), or a level that a container does not show


def _figure(file: Path, label: str) -> int:
    words = file.read_text().split()
    return int(words[words.index(label) + 1])
