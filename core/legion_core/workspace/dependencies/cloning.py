"""Dependencies where there are no mounts: copies, with every path into the project repointed to the worktree."""

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

from legion_core.system.files import entries, write_atomic
from legion_core.workspace.dependencies.copying import copy_folder
from legion_core.workspace.dependencies.project_files import (
    holds,
    is_behind_link,
    make_folder,
    matching,
    read_text,
    real,
)
from legion_core.workspace.dependencies.python_envs import HOME_MARKERS, Environment, path_hash
from legion_core.workspace.dependencies.survey import Dependencies
from legion_core.workspace.dependencies.tool_caches import PNPM_STORE

_SCRIPT_FOLDERS = ("bin", ".bin")
# By the end of the name. Poetry lists absolute paths in a RECORD, and an uninstall would delete those.
_HOLD_PATHS = (
    "pyvenv.cfg",
    ".pth",
    ".egg-link",
    "_editable.py",
    "_editable_loader.py",
    "direct_url.json",
    "RECORD",
    ".modules.yaml",
)
_HOLD_PATHS_BY_START = ("_editable_impl_", "__editable__", ".pnpm-workspace-state")
_LARGEST_SCRIPT = 5_000_000
_LONGEST_SHEBANG = 127
_UNMOVED = ("LEGION_PROJECT", "HOME")


class Moves:
    """Where each folder now is. It repoints the paths in a text or a link."""

    def __init__(self, places: Mapping[Path, Path]) -> None:
        self.places = {str(old): str(new) for old, new in places.items()}
        self.places |= {f"file://{quote(bytes(old))}": f"file://{quote(bytes(new))}" for old, new in places.items()}
        olds = "|".join(map(re.escape, sorted(self.places, key=len, reverse=True)))
        # Whole paths only, though one may follow a compiler's flag.
        self.pattern = re.compile(rf"(?:(?<![\w.-])|(?<=-[ILF]))(?:{olds})(?![\w.+@~-])")

    def text(self, text: str) -> str:
        return self.pattern.sub(lambda found: self.places[found[0]], text)

    def link(self, link: Path, original: Path, place: Path) -> None:
        """`link` is a copy of `original`, and will be at `place`."""
        target = os.readlink(link)
        wanted = self.text(os.path.normpath(original.parent / target))
        if wanted != os.path.normpath(place.parent / target):
            link.unlink()
            link.symlink_to(wanted)


async def clone(
    dependencies: Dependencies,
    project: Path,
    worktree: Path,
    scratch: Path,
    env: Mapping[str, str],
    withheld: Sequence[str] = (),
) -> dict[str, str]:
    """Copies the dependency folders that the worktree lacks, and returns the whole environment for its commands."""
    env = {**env, **dependencies.env}
    make_folder(scratch, "envs")
    venvs = {each: _new_prefix(each, project, worktree, scratch) for each in _copyable(dependencies, project)}
    copies = {project / path: worktree / path for path in dependencies.folders if not is_behind_link(worktree, path)}
    copies |= {Path(venv.prefix): prefix for venv, prefix in venvs.items()}
    places = {project: worktree, **copies}
    places |= _other_spellings(places, dependencies, env)
    if store := dependencies.env.get(PNPM_STORE[0]):
        places[Path(store)] = scratch / "caches/pnpm"
    moves = Moves({worktree: worktree, scratch: scratch, **places})
    secrets = [project / name for name in withheld]
    for source, target in copies.items():
        await copy_folder(source, target, env, secrets, partial(_repoint_folder, moves, source, target))
    await asyncio.to_thread(_repoint_links, moves, dependencies, project, worktree)

    moved = {name: value if name in _UNMOVED else moves.text(value) for name, value in env.items()}
    fixed = [each for each in dependencies.environments if each.variable and each not in venvs]
    if paths := [moves.text(path) for environment in fixed for path in environment.import_paths]:
        moved["PYTHONPATH"] = ":".join(dict.fromkeys(filter(None, [*moved.get("PYTHONPATH", "").split(":"), *paths])))
    moved["POETRY_VIRTUALENVS_PATH"] = str(scratch / "envs")
    dedicated = [venv for venv in dependencies.environments if venv.dedicated]
    if len(dedicated) == 1 and dedicated[0] in venvs:  # Poetry and Pipenv use the one that is activated
        moved.setdefault("VIRTUAL_ENV", str(venvs[dedicated[0]]))
    return moved


def clone_hooks(hooks: Path, copy: Path, project: Path, worktree: Path) -> bool:
    """Says whether any names the project's path, as pre-commit's does, and so whether `copy` has been made."""
    moves = Moves({project: worktree, hooks.parent: hooks.parent})
    texts = {entry.name: read_text(Path(entry)) for entry in entries(hooks) if not entry.name.endswith(".sample")}
    moved = {name: new for name, text in texts.items() if "\0" not in text and (new := moves.text(text)) != text}
    if not moved and not copy.exists():
        return False
    copy.mkdir(parents=True, exist_ok=True)  # a workspace that is open may read this very folder, and no successor
    for old in entries(copy):
        os.unlink(old)
    for name in texts.keys() - moved.keys():
        (copy / name).symlink_to(hooks / name)
    for name, text in moved.items():
        (copy / name).write_bytes(os.fsencode(_with_usable_shebang(text)))
        shutil.copymode(hooks / name, copy / name)
    return True


def _copyable(dependencies: Dependencies, project: Path) -> list[Environment]:
    """One that merely comes first on PATH is read where it is, unless the project has no other to install into."""
    needs_one = holds(project, HOME_MARKERS) and not any(each.dedicated for each in dependencies.environments)
    outside = [each for each in dependencies.environments if each.variable and each.kind == "venv"]
    return [each for each in outside if each.dedicated or needs_one]


def _new_prefix(venv: Environment, project: Path, worktree: Path, scratch: Path) -> Path:
    """Poetry finds an environment by the hash of the project's path in its name."""
    prefix = Path(venv.prefix)
    old_hash = path_hash(project / venv.home)
    if old_hash in prefix.name:
        return scratch / "envs" / prefix.name.replace(old_hash, path_hash(real(worktree / venv.home)))
    return scratch / "envs" / f"{prefix.name}-{path_hash(prefix)}"


def _other_spellings(places: dict[Path, Path], dependencies: Dependencies, env: Mapping[str, str]) -> dict[Path, Path]:
    """The user may reach the project, or a virtualenv, through a link."""
    seen = [path for name in ("PWD", "VIRTUAL_ENV", "PATH", "PYTHONPATH") for path in env.get(name, "").split(":")]
    seen += [path for environment in dependencies.environments for path in environment.import_paths]
    folders = {folder for path in seen if os.path.isabs(path) for folder in (Path(path), *Path(path).parents)}
    return {folder: places[real(folder)] for folder in folders if real(folder) in places}


def _repoint_links(moves: Moves, dependencies: Dependencies, project: Path, worktree: Path) -> None:
    for path in dependencies.files:
        link = worktree / path
        if link.is_symlink() and not is_behind_link(worktree, path):
            moves.link(link, project / path, link)


def _repoint_folder(moves: Moves, source: Path, target: Path, copy: Path) -> None:
    waiting = [copy]
    while waiting:
        folder = waiting.pop()
        has_scripts = folder.name in _SCRIPT_FOLDERS
        for entry in entries(folder):
            if entry.is_symlink():
                path = Path(entry).relative_to(copy)
                moves.link(copy / path, source / path, target / path)
            elif entry.is_dir():
                waiting.append(Path(entry))
            elif has_scripts or entry.name.endswith(_HOLD_PATHS) or entry.name.startswith(_HOLD_PATHS_BY_START):
                _repoint_file(moves, Path(entry))


def _repoint_file(moves: Moves, file: Path) -> None:
    if not file.is_file() or file.stat().st_size > _LARGEST_SCRIPT:
        return
    old = os.fsdecode(file.read_bytes())
    if "\0" in old or (new := moves.text(old)) == old:
        return
    write_atomic(file, os.fsencode(_with_usable_shebang(new)))
    for compiled in matching(file.parent, f"__pycache__/{file.stem}.*.pyc"):
        compiled.unlink()


def _with_usable_shebang(script: str) -> str:
    """The kernel cuts a long first line, and splits it at a space. This is pip's way around both."""
    found = re.match(r"#!(/.*/bin/python[\d.]*)( .*)?\n", script)
    if not found or (len(found[0]) <= _LONGEST_SHEBANG and " " not in found[1]):
        return script
    command = shlex.quote(found[1]) + (found[2] or "")
    return f"#!/bin/sh\n'''exec' {command} \"$0\" \"$@\"\n' '''\n{script[found.end() :]}"
