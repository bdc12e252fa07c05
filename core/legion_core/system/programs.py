"""Finding a program. `shutil.which` would search the working directory, and load every compression library."""

import os


def which(name: str, path: str | None = None) -> str | None:
    """`path` stands in for PATH. A relative folder there is passed over: it would lead to an agent's files."""
    if "/" in name:
        return name if _is_program(name) else None
    if path is None:
        path = os.environ.get("PATH", os.defpath)
    folders = filter(os.path.isabs, path.split(os.pathsep))
    return next(filter(_is_program, (os.path.join(folder, name) for folder in folders)), None)


def _is_program(file: str) -> bool:
    return os.access(file, os.X_OK) and not os.path.isdir(file)
