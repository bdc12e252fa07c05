"""Runs a hook as a command of its agent's, which is how it comes to be in that workspace on every backend."""

import json
import os
import re
from contextlib import suppress
from shlex import quote
from typing import Any

from legion_core.config.hooks import Hook
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Text, ToolCall
from legion_core.protocol.records import Node
from legion_core.supervisor.supervisor import Supervisor

_PIECE = 20_000  # characters of input in one command, which the system limits to 128 kB with its quoting
_MOST_STDOUT = 32_000  # bytes; with the next, less than a command's output is cut at
_MOST_STDERR = 10_000


class HookRunner:
    """Runs the user's hooks, and knows where each agent's commands start."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._cwds: dict[int, str] = {}

    async def cwd(self, node: Node) -> str:
        """As its own commands see it."""
        if self._supervisor.tree.assignments[node.key].workspace == self._supervisor.session.project:
            return node.cwd
        if node.key not in self._cwds:
            with suppress(ValueError):  # then the hook cannot run either, and that is reported
                self._cwds[node.key] = _between("cwd", await self._shell(node, 'printf "<cwd>%s</cwd>" "$PWD"', 60))
        return self._cwds.get(node.key, node.cwd)

    async def run(self, node: Node, hook: Hook, payload: dict[str, Any]) -> tuple[int, str, str]:
        """Its exit code, stdout and stderr. Raises ValueError, with the cause, if it did not get as far as those."""
        name = f"legion-hook-{os.urandom(8).hex()}"
        file = f'"${{TMPDIR:-/tmp}}/{name}"'
        text = json.dumps(payload)
        pieces = (text[at : at + _PIECE] for at in range(0, len(text), _PIECE))
        *earlier, last = (f"(umask 077; printf %s {quote(piece)} >> {file})" for piece in pieces)
        for piece in earlier:
            await self._shell(node, piece, hook.seconds)
        up = os.path.relpath(self._supervisor.tree.assignments[node.key].workspace, node.cwd)
        top = os.path.normpath(os.path.join(payload["cwd"], up))
        # Files, since what a hook leaves in the background would hold a pipe open.
        script = f"""trap 'rm -f {file} {file}.out {file}.err' EXIT
{last}
CLAUDE_PROJECT_DIR={quote(top)} "${{BASH:-sh}}" -c {quote(hook.command)} < {file} > {file}.out 2> {file}.err
printf '<{name}-code>%s</{name}-code><{name}-out>' "$?"
head -c {_MOST_STDOUT} {file}.out
printf '</{name}-out><{name}-err>'
head -c {_MOST_STDERR} {file}.err
printf '</{name}-err>'"""
        output = await self._shell(node, script, hook.seconds)
        return int(_between(f"{name}-code", output)), _between(f"{name}-out", output), _between(f"{name}-err", output)

    async def _shell(self, node: Node, command: str, seconds: float) -> str:
        call = ToolCall("hook", "bash", {"command": command, "timeout": seconds})
        is_planning = self._supervisor.session.mode == "plan"
        try:
            result = await self._supervisor.run_unasked(node, call, "read_only" if is_planning else "confined")
        except Refusal as refusal:
            raise ValueError(refusal.message) from None
        return "".join(block.text for block in result.content if isinstance(block, Text))


def _between(tag: str, output: str) -> str:
    if found := re.search(f"<{tag}>(.*)</{tag}>", output, re.DOTALL):
        return found[1]
    raise ValueError(output.strip()[-300:])
