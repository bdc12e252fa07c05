"""Moves an agent's transcript to a tmux pane of its own, where the `backend` setting allows it."""

import asyncio
import os
import sys
from pathlib import Path

from legion_core.protocol.errors import Refusal
from legion_core.protocol.options import Options
from legion_core.protocol.records import Node, Session

_PASSED_ON = ("HOME", "LEGION_HOME", "PI_CODING_AGENT_DIR", "XDG_STATE_HOME", "NO_COLOR", "COLORTERM")
_COLUMNS = 60  # the least that the screens are designed for
_ROWS = 16


async def obstacle(options: Options, session: Session | None) -> str:
    """Why no pane can be opened; empty if one can."""
    if not options.interactive:  # the pane would attach, and so start an engine on the session
        return "A replay has no panes."
    if not os.environ.get("TMUX") or not session:
        return "A pane of its own needs Legion to be running inside tmux."
    try:
        backend = await asyncio.to_thread(_backend, session.cwd, options.approve)
    except Refusal as refusal:
        return refusal.message
    return "Panes are turned off. `/teams-backend auto` turns them on." if backend == "headless" else ""


def _backend(cwd: str, approve: bool | None) -> str:
    from legion_core.config.load import load_config

    return load_config(Path(cwd), approve=approve).teams.backend


def split_for(width: int, height: int) -> str:
    """tmux's flag: side by side, unless one above the other leaves each half more of the room that it needs."""
    return "-h" if width > 2 * _COLUMNS or width / _COLUMNS > height / _ROWS else "-v"


async def open_pane(options: Options, session: Session | None, node: Node, width: int, height: int) -> str:
    """Why it could not; empty if it did."""
    if (fault := await obstacle(options, session)) or not session:
        return fault
    # A new pane has the tmux server's environment, which may not say where Legion's files are, or how to draw.
    places = [f"{name}={os.environ[name]}" for name in _PASSED_ON if name in os.environ]
    legion = ["env", *places, sys.executable, "-Pm", "legion_tui.cli", "attach", session.key, "--agent", f"#{node.key}"]
    split = ["tmux", "split-window", split_for(width, height)]
    try:
        tmux = await asyncio.create_subprocess_exec(*split, *legion, cwd=session.cwd, stderr=asyncio.subprocess.PIPE)
    except OSError as error:
        return f"tmux could not be run: {error.strerror}."
    _, complaint = await tmux.communicate()
    return f"tmux could not open a pane: {complaint.decode(errors='replace')}" if tmux.returncode else ""
