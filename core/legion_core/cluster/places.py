"""A host's disk: a folder for each agent while it is there, and a lasting cache of each repository."""

import asyncio
import os
import stat
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from legion_core.cluster.wire import PLACES, Open
from legion_core.config.paths import cache_dir
from legion_core.git.program import Git
from legion_core.git.repository import Repository
from legion_core.protocol.errors import Refusal
from legion_core.system import lock
from legion_core.system.files import write_atomic

TIPS = 64
CLAIM_SECONDS = 20  # the same agent's last process on this host may still be leaving


async def claim(place: str) -> tuple[Path, lock.Lock]:
    """An empty folder. Those of processes that were killed are deleted on the way."""
    places = Path(PLACES)
    places.mkdir(0o700, exist_ok=True)
    found = places.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise Refusal("START_FAILED", f"{places} must be a folder that only the user who runs Ray can open.")
    folder = places.resolve() / place
    for _ in range(CLAIM_SECONDS * 10):
        await asyncio.to_thread(_clear_abandoned, folder.parent)
        with suppress(FileExistsError, FileNotFoundError):  # another may take it for abandoned before it is locked
            folder.mkdir()
            if held := lock.acquire(folder / "lock"):
                return folder, held
        await asyncio.sleep(0.1)
    raise Refusal("START_FAILED", f"{folder} is in use by another process.")


def _clear_abandoned(places: Path) -> None:
    for folder in places.iterdir():
        with suppress(OSError):
            if held := lock.acquire(folder / "lock"):
                with held:
                    delete(vacate(folder))


def vacate(folder: Path) -> Path:
    """Frees its name at once, since deleting what a build has left can take long."""
    return folder.rename(folder.with_name(f"gone-{os.urandom(8).hex()}"))


def delete(folder: Path) -> None:
    # Build tools leave read-only folders.
    subprocess.run(["chmod", "-R", "u+rwx", folder], stderr=subprocess.DEVNULL)
    subprocess.run(["rm", "-rf", folder], stderr=subprocess.DEVNULL)


async def open_cache(order: Open, env: Mapping[str, str]) -> Repository:
    """A bare repository, of which every checkout on this host is a worktree."""
    folder = (cache_dir() / "cluster" / f"{order.cache}.git").resolve()
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    cache = Repository(Git(folder, env), folder, folder, env)
    async with cache.alone():
        await cache.git("init", "--quiet", "--bare", "--template=", f"--object-format={order.object_format}")
        if order.shallow:
            write_atomic(folder / "shallow", order.shallow)
        (folder / "info").mkdir(exist_ok=True)
        write_atomic(folder / "info/exclude", order.ignored)
        await cache.git("config", "core.excludesFile", os.devnull)  # this machine's rules would hold work back
        await cache.git("worktree", "prune")
    return cache


async def tips(cache: Repository) -> list[str]:
    """The newest first."""
    return (await cache.git("for-each-ref", "--sort=-committerdate", "--format=%(objectname)", "refs/tips")).split()


async def take(cache: Repository, bundle: Path, commit: str) -> None:
    await cache.git("bundle", "unbundle", str(bundle))
    bundle.unlink()
    async with cache.alone():
        old = "".join(f"delete refs/tips/{tip}\n" for tip in (await tips(cache))[TIPS - 1 :] if tip != commit)
        await cache.git("update-ref", "--stdin", input=f"update refs/tips/{commit} {commit}\n{old}")
        # Each bundle adds a pack, and repacking a large repository holds up a launch.
        limits = ("-c", "gc.auto=6700", "-c", "gc.autoPackLimit=500", "-c", "gc.autoDetach=false")
        await cache.git.ask(*limits, "gc", "--auto")
