"""The skills and prompt templates of the packages that Pi has installed. Legion installs none."""

import os
import re
from glob import glob
from pathlib import Path

from legion_core.config.files import read_json
from legion_core.config.layers import Layer
from legion_core.config.notes import Notes
from legion_core.config.patterns import FilesIn, Group, kept
from legion_core.config.settings import Package
from legion_core.config.validation import validate
from legion_core.protocol.errors import BadSetup

# Legion takes the place of these, and their skills teach tools of the same names with other parameters.
_REPLACED = r"subagent|^pi-(legion|teams|persona)$"
_GIT_ADDRESS = r"(?:git:\s*)?(?:\w+://)?(?:[^@/]+@)?([^:/]+)(?::\d+)?[:/]([^@#]+?)(?:\.git)?/?([@#].*)?"


def package_groups(layer: Layer, kind: str, files_in: FilesIn, notes: Notes) -> list[Group]:
    """`kind` is `skills` or `prompts`."""
    groups = []
    for written in layer.settings.packages:
        entry = Package(written) if isinstance(written, str) else written
        root = _installed(entry.source.strip(), layer.file.parent)
        if not entry.source or re.search(_REPLACED, root.name):
            notes.unused[f"the package {root.name}"] = "Legion takes its place"
            continue
        if not root.exists():
            notes.unused[f"the package {root.name}"] = "Pi has not installed it, and Legion installs none"
        try:
            manifest = read_json(root / "package.json").get("pi", {kind: [kind]})
            declared = getattr(validate(manifest, Package, root / "package.json", "pi").value, kind) or ()
        except BadSetup as error:
            notes.skip(root / "package.json", error.message, "a package")
            continue
        if isinstance(manifest, dict) and manifest.get("extensions"):
            notes.unused[f"the extensions of the package {root.name}"] = "only a role that lists them loads them, in Pi"
        wanted = getattr(entry, kind)
        places = [place for one in declared if not one.startswith(("!", "-")) for place in _places(one, root)]
        for place in places if wanted != () else ():
            files = kept(files_in(place), declared, root, notes)
            groups.append(Group(place, kept(files, wanted or (), root, notes)))
    return groups


def _installed(source: str, folder: Path) -> Path:
    if npm := re.match(r"npm:\s*(@?[^@]+)", source):
        return folder / "npm/node_modules" / npm[1]
    git = re.fullmatch(_GIT_ADDRESS, source)
    if git and (source.startswith("git:") or "://" in source):
        return folder / "git" / git[1] / git[2]
    return Path(os.path.normpath(folder / os.path.expanduser(source)))


def _places(pattern: str, root: Path) -> list[str]:
    found = glob(pattern.removeprefix("+"), root_dir=root, recursive=True)
    return sorted(os.path.normpath(root / place) for place in found)
