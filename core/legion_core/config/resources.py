"""Where skills and prompt templates are looked for: folders, listed places and Pi's packages."""

import os
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from pathlib import Path

from msgspec import Struct

from legion_core.config.files import read_json
from legion_core.config.layers import Layer
from legion_core.config.notes import Notes
from legion_core.config.settings import Package
from legion_core.config.validation import validate
from legion_core.protocol.errors import BadSetup

# Legion takes the place of these, and their skills teach tools of the same names with other parameters.
_REPLACED = r"subagent|^pi-(legion|teams|persona)$"
_GIT_ADDRESS = r"(?:git:\s*)?(?:\w+://)?(?:[^@/]+@)?([^:/]+)(?::\d+)?[:/]([^@#]+?)(?:\.git)?/?([@#].*)?"
FilesIn = Callable[[str], Iterable[str]]


class Group(Struct):
    """The files of one place."""

    place: str
    files: list[str]
    claude: bool = False  # they were written for Claude Code
    plugin: str = ""  # the name of its plugin that they come with


def resource_groups(
    layer: Layer, kind: str, files_in: FilesIn, notes: Notes, shared: Iterable[Path] = ()
) -> list[Group]:
    """The files in a layer's `skills` or `prompts` folder, the places that it lists, its packages and `shared`."""
    folder = layer.file.parent
    listed = getattr(layer.settings, kind)
    signed = [entry for entry in listed if entry.startswith(("!", "+", "-"))]

    def within(written: str | Path) -> Group:
        place = os.path.normpath(folder / os.path.expanduser(written))
        if written in listed and not os.path.exists(place):
            notes.unused[place] = f"{layer.file} lists it under `{kind}`, but it does not exist"
        return Group(place, kept(files_in(place), signed, folder, notes))

    groups = [within(entry.removeprefix("+")) for entry in (kind, *listed) if not entry.startswith(("!", "-"))]
    return [*groups, *_package_groups(layer, kind, files_in, notes), *map(within, shared)]


def kept(files: Iterable[str], patterns: Iterable[str], root: Path, notes: Notes) -> list[str]:
    """Plain patterns choose files; with none, all stay. `!` leaves some out, `+` brings one back, `-` beats that."""
    globs: dict[str, list[str]] = {"": [], "!": [], "+": [], "-": []}
    for pattern in patterns:
        sign = pattern[:1] if pattern[:1] in globs else ""
        glob = pattern.removeprefix(sign)
        globs[sign] += [os.path.normpath(root / os.path.expanduser(glob)).removeprefix(str(root)), f"*/{glob}"]

    def fits(path: str, sign: str) -> bool:
        path = path.removeprefix(str(root))  # the folders above it are not to be matched
        return any(fnmatch(path, glob) or fnmatch(path, f"{glob}/*") for glob in globs[sign])

    def stays(path: str) -> bool:
        plainly = (fits(path, "") or not globs[""]) and not fits(path, "!")
        return (plainly or fits(path, "+")) and not fits(path, "-")

    if not any(globs.values()):
        return list(files)
    verdicts = {path: stays(path) for path in files}
    notes.unused |= {path: "a pattern leaves it out" for path, stay in verdicts.items() if not stay}
    return [path for path, stay in verdicts.items() if stay]


def _package_groups(layer: Layer, kind: str, files_in: FilesIn, notes: Notes) -> list[Group]:
    """Those that Pi has installed. Legion installs none."""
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
    from glob import iglob

    found = iglob(pattern.removeprefix("+"), root_dir=root, recursive=True)
    return sorted(os.path.normpath(root / place) for place in found)
