"""What both the pi backend and doctor know of setting Pi up."""

import os

FOR_EVERY_CHILD = "PI_LEGION_CHILD_EXTENSIONS"
INSTALL_PI = "npm install -g @earendil-works/pi-coding-agent"
NEEDS_NODE = "needs Node 22.19 or later"


def extensions_for_every_child() -> list[str]:
    listed = os.environ.get(FOR_EVERY_CHILD, "").replace(",", os.pathsep).split(os.pathsep)
    return list(filter(None, map(str.strip, listed)))


def locate(name: str, card: str, project: str) -> tuple[str, bool]:
    """An extension's path, and whether it is the project's. Never in a worktree, where an agent may have written it."""
    if _is_pis(name):
        return name, False
    path = os.path.expanduser(name)
    beside = os.path.normpath(os.path.join(os.path.dirname(card), path))
    if os.path.isabs(path) or (card and os.path.exists(beside)):
        return beside, False
    return os.path.normpath(os.path.join(project, path)), True


def is_missing(name: str, card: str, project: str) -> bool:
    return not (_is_pis(name) or os.path.exists(locate(name, card, project)[0]))


def _is_pis(name: str) -> bool:
    """npm:, git:, builtin: and the like are Pi's to resolve."""
    return ":" in name.partition("/")[0]
