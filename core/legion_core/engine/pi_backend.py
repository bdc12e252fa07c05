"""The pi backend: which agents load Pi extensions, and how a Pi is started for one."""

import os
from functools import partial
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from legion_core.agent.context import Driver
from legion_core.backends.pi_setup import extensions_for_every_child, locate
from legion_core.config.trust import decide_trust
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.records import Node, Record
from legion_core.supervisor.feature import Draft, Feature
from legion_core.supervisor.node_context import NodeContext
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.tags import tagged


class ExtensionTools(Record, tag="pi-tools", kw_only=True):
    """Which of its extensions' tools a node is offered. Keyed like the node."""

    key: int
    wanted: tuple[str, ...] | None = ()  # None: all
    denied: tuple[str, ...] = ()


class PiBackend(Feature):
    """Runs an agent through a real Pi, for its extensions or for a provider that only Pi speaks."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._tools = {record.key: record for record in self.ledger.load(ExtensionTools)}

    async def check_launch(self, draft: Draft) -> None:
        role = draft.role
        if draft.spawn_mode not in (None, "pi"):
            if role.extensions:
                draft.notes.append(f"Its Pi extensions are not loaded, since its spawnMode is {draft.spawn_mode}.")
        elif named := [*role.extensions, *extensions_for_every_child()]:
            draft.launch.role = replace(role, extensions=tuple(dict.fromkeys(self._find(n, role.path) for n in named)))

    def _find(self, name: str, card: str) -> str:
        default = self.config.settings.default_project_trust
        path, is_the_projects = locate(name, card, self.session.project)
        # It gets the keys.
        trust = decide_trust(Path(self.options.cwd), self.options.approve, default)
        if is_the_projects and (trust != "trusted" or self.config.doubtful):
            why = f"The Pi extension {name} is not beside its card, and the project is not trusted to supply it."
            raise Refusal("FORBIDDEN", f"{why} The user can give its whole path, or run /trust.")
        return path

    def launched(self, node: Node, draft: Draft) -> None:
        """No sandbox holds an extension's tools, so a read-only agent has only those that a read-only card names."""
        role = draft.role
        if node.spawn_mode == "pi" and role.extensions and draft.read_only <= role.read_only:
            wanted = role.other_tools if role.tools_stated or draft.read_only else None
            self._tools[node.key] = ExtensionTools(key=node.key, wanted=wanted, denied=role.denied_tools)
            self.ledger.save(self._tools[node.key])

    async def start(self, context: NodeContext) -> Driver:
        from legion_core.backends.pi import PiAgent
        from legion_core.backends.pi_process import PiProcess
        from legion_core.backends.pi_session import PiSession

        node = context.node
        owner = self.supervisor.owner
        executor = await context.executor()
        dialogs = partial(self._converse, context)
        env = tagged(os.environ, owner.tag(str(node.key)))
        secrets = self.config.secret_values
        owner.start_warden()
        in_checkout = context.assignment.workspace == self.session.project  # a worktree's files are an agent's
        approve = self.config.settings.subagents.rpc.approve and in_checkout and not self.config.untrusted
        process = PiProcess(context.model, context.assignment.extensions, node.cwd, env, secrets, dialogs, approve)
        tools = self._tools.get(node.key) or ExtensionTools(key=node.key)
        session = PiSession(process, context, tools.wanted, tools.denied)
        try:
            await session.set_up(context.request())
        except BaseException:
            await process.close(force=True)
            await owner.sweep(str(node.key), force=True)
            raise
        process.on_death = context.fail
        node.context_window = node.context_window or session.window
        return PiAgent(session, context, executor, self.supervisor.gateway, self.config.settings.compaction)

    async def _converse(self, context: NodeContext, request: dict[str, Any]) -> dict[str, Any] | None:
        from legion_core.backends.pi_dialogs import converse

        async def ask(title: str, text: str, choices: tuple[str, ...], default: str) -> str:
            title = self.supervisor.masked(f"{context.node.id}: {title}")
            text = self.supervisor.masked(text)
            return await self.supervisor.questions.ask(context.node.key, title, text, choices, default)

        def tell(text: str, level: Literal["info", "warning"]) -> None:
            self.ledger.emit(Notice(self.supervisor.masked(f"{context.node.id}: {text}"), level))

        return await converse(request, context.assignment.on_blocked, ask, tell)
