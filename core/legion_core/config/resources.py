"""Where skills and prompt templates are looked for."""

import os
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from pathlib import Path

from legion_core.config.layers import Layer

FilesIn = Callable[[str], Iterable[str]]


def resource_files(
    layer: Layer, kind: str, files_in: FilesIn, warnings: list[str], shared: Iterable[Path] = ()
) -> list[list[str]]:
    """The files in a layer's `skills` or `prompts` folder, the places that it lists, its packages and `shared`."""
    folder, listed = layer.file.parent, getattr(layer.settings, kind)
    signed = [entry for entry in listed if entry.startswith(("!", "+", "-"))]

    def within(place: str | Path) -> list[str]:
        return kept(files_in(os.path.normpath(folder / os.path.expanduser(place))), signed, folder)

    groups = [within(entry.removeprefix("+")) for entry in (kind, *listed) if not entry.startswith(("!", "-"))]
    if layer.settings.packages:
        from legion_core.config.packages import package_files

        groups += package_files(layer, kind, files_in, warnings)
    return groups + [within(place) for place in shared]


def kept(files: Iterable[str], patterns: Iterable[str], root: Path) -> list[str]:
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

    return list(filter(stays, files))
