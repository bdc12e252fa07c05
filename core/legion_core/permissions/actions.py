"""Reads an agent's call into the actions that rules are about."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from legion_core.config.role import TOOLS, WRITING_TOOLS
from legion_core.config.rule_paths import Place
from legion_core.permissions.decision import Action
from legion_core.permissions.git_commands import git_command
from legion_core.permissions.script import read_script
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.schemas import as_typed
from legion_core.protocol.tools import Permit
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.files import within
from legion_core.system.process import run_program
from legion_core.tools.toolbox import arguments_of, named_path
from legion_core.workspace.protected import protected_name

_CHECKS = {"verify": {"type": "array", "items": {"type": "string"}}}
_TASKS = {"tasks": {"type": "array", "items": {"type": "object", "properties": _CHECKS}}}
_WITH_CHECKS = {"type": "object", "properties": _CHECKS | _TASKS}


class Caller:
    """An agent as rules see it: wherever it works, its paths are read as the project's."""

    def __init__(self, supervisor: Supervisor, node: Node, alias: str = "") -> None:
        session = supervisor.session
        assignment = supervisor.tree.assignments[node.key]
        self._supervisor = supervisor
        self._node = node
        self._workspace = assignment.workspace
        self._alias = alias or session.project
        self._in_checkout = assignment.workspace == session.project and not assignment.read_only
        self.place = Place(session.project, session.cwd, str(Path.home()))
        self.cwd = self._in_project(node.cwd)

    def _in_project(self, path: str) -> str:
        top = next((top for top in (self._workspace, self._alias) if within(path, top)), None)
        return self.place.project + path.removeprefix(top) if top else path

    async def actions(self, permit: Permit) -> list[Action]:
        """The call itself, and then the commands that it would have Legion run."""
        call = permit.call
        arguments = arguments_of(call)
        if call.name == "bash":
            is_outside = self._in_checkout and bool(_text(arguments, "outside").strip())
            return [await self._command(_text(arguments, "command"), outside=is_outside, in_checkout=self._in_checkout)]
        if call.name == "fetch":
            return [Action(tool="fetch", host=_host(_text(arguments, "url")))]
        if call.name in TOOLS:
            return [self._file_action(permit)]
        if (reach := self._supervisor.reach_of(call)) != "session":
            return [Action(tool=call.name, changes=reach == "changes")]
        decides_mr = call.name == "legion_mr" and arguments.get("action") in ("merge", "reject")
        writes_files = call.name == "persona_setup"
        # These have their own ways to the user's consent, so only plan mode has a say in them.
        changes = (decides_mr or writes_files) and self._supervisor.session.mode == "plan"
        checks = [await self._command(command, outside=False, in_checkout=False) for command in _checks(arguments)]
        return [Action(tool=call.name, changes=changes, is_internal=True), *checks]

    def _file_action(self, permit: Permit) -> Action:
        call = permit.call
        written = _text(arguments_of(call), "path").replace("\0", "") or "."
        resolved = str(named_path(call, self._node.cwd, self._alias, self._workspace) or self._node.cwd)
        paths = (self.path_of(written), self._in_project(resolved))
        changes = call.name in WRITING_TOOLS
        is_elsewhere = not within(resolved, self._workspace) and ".git" not in Path(resolved).parts
        leaves = changes and is_elsewhere and self._node.key == ROOT
        place = self.place
        protected = protected_name(resolved, place.project, place.cwd) if changes and self._in_checkout else ""
        return Action(
            tool=call.name,
            changes=changes,
            paths=tuple(dict.fromkeys(paths)),
            file=resolved,
            outside=bool(protected) or leaves,
            is_scratch=leaves and self._is_scratch(resolved),
            protected=protected,
        )

    def _is_scratch(self, resolved: str) -> bool:
        is_temporary = within(resolved, os.path.realpath("/tmp")) and not within(resolved, self.place.home)
        return is_temporary and self._supervisor.shells.confines and not os.path.lexists(resolved)

    def path_of(self, written: str) -> str:
        return self._in_project(os.path.normpath(os.path.join(self._node.cwd, os.path.expanduser(written))))

    async def _command(self, command: str, *, outside: bool, in_checkout: bool) -> Action:
        script = read_script(command)
        gits = (git_command(part, {}) for part in (*script.parts, *script.inner))
        aliases = await self._git_aliases() if any(git and git.may_be_alias for git in gits) else {}
        return Action(
            tool="bash",
            command=command,
            script=script,
            aliases=aliases,
            cwd=self.cwd,
            outside=outside,
            in_checkout=in_checkout,
        )

    async def _git_aliases(self) -> dict[str, str]:
        argv = ["git", "config", "--null", "--get-regexp", r"^alias\."]
        try:
            done = await run_program(argv, cwd=self.place.project, env=self._supervisor.shells.env, timeout=10)
        except OSError:
            return {}
        return dict(re.findall(r"alias\.([^\n\0]+)\n([^\0]*)", done.stdout.decode(errors="replace")))


def _text(arguments: dict[str, Any], name: str) -> str:
    value = arguments.get(name)
    return value if isinstance(value, str) else ""


def _host(url: str) -> str:
    url = url.strip()
    try:
        return urlsplit(url if "://" in url else f"//{url}").hostname or ""
    except ValueError:
        return ""


def _checks(arguments: dict[str, Any]) -> list[str]:
    """The `verify` commands of a launch or a task, even where a model sent a list as JSON text."""
    typed = as_typed(arguments, _WITH_CHECKS, _WITH_CHECKS)
    tasks = typed.get("tasks")
    holders = [typed, *(tasks if isinstance(tasks, list) else ())]
    lists = [holder.get("verify") for holder in holders if isinstance(holder, dict)]
    return [check for checks in lists if isinstance(checks, list) for check in checks if isinstance(check, str)]
