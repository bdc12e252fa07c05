"""Copying into a worktree so that a crash leaves a whole copy or none."""

import asyncio
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from legion_core.protocol.errors import Refusal
from legion_core.system.files import entries
from legion_core.system.process import run_program
from legion_core.workspace.dependencies.project_files import is_behind_link
from legion_core.workspace.dependencies.survey import Dependencies

# Both share the blocks where the disk can, and copy them where it cannot.
_CP = ("/bin/cp", "-cRp") if sys.platform == "darwin" else ("cp", "-RP", "--preserve=mode,timestamps", "--reflink=auto")


async def copy_files(dependencies: Dependencies, project: Path, worktree: Path) -> None:
    """Overwrites nothing, and writes through no link."""
    if dependencies.files:
        await asyncio.to_thread(_copy_missing, project, worktree, dependencies.files)


def _copy_missing(project: Path, worktree: Path, paths: Iterable[str]) -> None:
    """What the user has deleted meanwhile, or may not read, is left out."""
    with _naming_faults(project), _draft(worktree / "files") as draft:
        for path in paths:
            source = project / path
            target = worktree / path
            if os.path.lexists(target) or is_behind_link(worktree, path):
                continue
            if source.is_symlink():
                draft.symlink_to(source.readlink())
            elif not os.access(source, os.R_OK):
                continue
            elif source.is_dir():
                shutil.copytree(source, draft, symlinks=True)
            elif source.is_file():
                shutil.copy2(source, draft)
            else:
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(target)


async def copy_folder(
    source: Path,
    target: Path,
    env: Mapping[str, str],
    without: Iterable[Path],
    finish: Callable[[Path], None] | None = None,
) -> None:
    """Does nothing if `target` is there, unless as an empty folder. `finish` may alter the copy before it is moved."""
    if os.path.islink(target) or os.path.isfile(target) or entries(target):
        return
    with _naming_faults(source):
        draft = await asyncio.to_thread(_start_draft, target)
        try:
            done = await run_program([*_CP, source, draft], cwd=None, env=env)
            if done.code:
                raise OSError(done.stderr.decode(errors="replace").partition("\n")[0])
            _ignore_all_in(draft)
            for file in without:
                if file.is_relative_to(source):
                    (draft / file.relative_to(source)).unlink(missing_ok=True)
            if finish:
                await asyncio.to_thread(finish, draft)
            draft.rename(target)
        finally:
            await asyncio.to_thread(_discard, draft.parent)


@contextmanager
def _naming_faults(source: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cure = "Check that it is readable and that the disk has room, then retry."
        raise Refusal("START_FAILED", f"Could not copy from {source} into the workspace: {error}. {cure}") from None


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    draft = _start_draft(target)
    try:
        yield draft
    finally:
        _discard(draft.parent)


def _start_draft(target: Path) -> Path:
    """A free path beside `target`, in a folder that ignores itself, so that git never delivers half a copy."""
    folder = target.with_name(f".legion-copy-{target.name}")
    _discard(folder)
    folder.mkdir(parents=True)
    (folder / ".gitignore").write_text("*\n")
    return folder / "copy"


def _discard(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder / "copy", ignore_errors=True)  # before the file that hides it from git
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def _ignore_all_in(copy: Path) -> None:
    """A copied dependency folder is nobody's work, although the project may not ignore it."""
    with suppress(FileExistsError, PermissionError), (copy / ".gitignore").open("x") as patterns:
        patterns.write("*\n")
