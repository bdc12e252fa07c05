"""Turning requests for children into nodes. Those of one call are checked together and inserted together."""

import asyncio
import re
import time
from itertools import count
from typing import Any

from legion_core.agent.prompt import join
from legion_core.config.choice import Choice, choose_model
from legion_core.config.guests import ACP
from legion_core.config.load import Config
from legion_core.config.model import WIRE_APIS, Model
from legion_core.protocol.describe import title_of
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, Node, SpawnMode
from legion_core.supervisor.compose import system_prompt, tools_for
from legion_core.supervisor.feature import Draft, Features
from legion_core.supervisor.records import Assignment
from legion_core.supervisor.supervisor import Launch, Supervisor
from legion_core.system.memory import available_mb

NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
RESERVED = ("root", "parent", "children", "squad", "all")
MOST_AT_ONCE = 5000
LONGEST_TASK = 1_000_000


class Launcher:
    """Checks requests for children, and works out each one's name, model, tools and prompt. It saves no node."""

    def __init__(self, supervisor: Supervisor, features: Features) -> None:
        self._supervisor = supervisor
        self._tree = supervisor.tree
        self._features = features
        self._reserved: set[str] = set()  # ids of drafts that are still being checked

    async def build(self, parent: Node, launches: list[Launch]) -> list[tuple[Draft, Node, Assignment]]:
        """The caller must insert them before its next await, since their names are no longer reserved."""
        if len(launches) > MOST_AT_ONCE:
            raise Refusal("INVALID_PARAMS", f"One call launches at most {MOST_AT_ONCE} children.")
        drafts: list[Draft] = []
        numbers: dict[str, count[int]] = {}
        shared: dict[str, Any] = {}
        try:
            for launch in launches:
                drafts.append(self._draft(parent, launch, numbers))
                self._reserved.add(drafts[-1].id)
            for draft in drafts:
                draft.shared = shared
                for feature in self._features:
                    await feature.check_launch(draft)
            no_sandbox = await self._no_sandbox() if any(draft.read_only for draft in drafts) else None
            built = []
            for draft in drafts:
                built.append((draft, *self._build(parent, draft, no_sandbox)))
                if len(built) % 100 == 0:
                    await asyncio.sleep(0)  # a thousand prompts would hold the loop
        finally:
            self._reserved -= {draft.id for draft in drafts}
        return built

    async def _no_sandbox(self) -> str | None:
        found = await self._supervisor.shells.confinement()
        return found.problem if found.method == "none" else None

    def check_continue(self, node: Node, by: Node | None) -> None:
        parent = self._tree.parent(node)
        if node.teammate in ("gone", "recovery"):
            raise Refusal("NOT_FOUND", f"{node.id} was shut down. Launch a new agent.")
        if self._tree.find(node.id) is not node:
            raise Refusal("NOT_FOUND", f"A newer agent is called {node.name} now, so this one can only be read.")
        if not parent.live and parent.key != ROOT and not self._tree.assignments[node.key].silent:
            raise Refusal("FORBIDDEN", f"Its parent has ended, so nobody would hear its result. Continue {parent.id}.")
        self._check_limits(node.spawn_mode, node.depth, self._tree.assignments[node.key].exempt)
        for feature in self._features:
            feature.check_continue(node, by)

    def _draft(self, parent: Node, launch: Launch, numbers: dict[str, "count[int]"]) -> Draft:
        config = self._supervisor.config
        role = launch.role
        above = self._tree.assignments[parent.key]
        if not launch.task.strip() or len(launch.task) > LONGEST_TASK:
            raise Refusal("INVALID_PARAMS", f"`task` must say what to do, in at most {LONGEST_TASK:,} characters.")
        if role.kind != "pi":
            raise Refusal("INVALID_PARAMS", f"The role {role.name} has `kind: {role.kind}`; only `pi` can be run.")
        launch.exempt = launch.exempt or role.utility
        depth = parent.depth + 1
        cap = min(above.cap, parent.depth + max(role.max_depth, 1))
        if depth > cap and not launch.exempt:
            raise Refusal("BUDGET_EXCEEDED", f"You are at the depth cap ({above.cap}). Do this work yourself.")
        read_only = role.read_only or above.read_only
        if launch.review:
            if read_only or launch.worktree is False:
                why = f"{role.name} is read-only here" if read_only else "`worktree` is false"
                raise Refusal("INVALID_PARAMS", f"`review` is for a merge request, and {why}. Leave `review` out.")
            launch.worktree = True
        wishes = (launch.worktree, role.worktree, config.teams.worktree_isolation and not read_only)
        self._tree.last_key += 1
        return Draft(
            key=self._tree.last_key,
            id=f"{parent.id}.{self._name(parent, launch, numbers)}",
            parent=parent,
            launch=launch,
            depth=depth,
            cap=cap,
            cwd=parent.cwd,
            workspace=above.workspace,
            worktree=bool(next((wish for wish in wishes if wish is not None), False)),
            read_only=read_only,
            spawn_mode=role.spawn_mode,
        )

    def _name(self, parent: Node, launch: Launch, numbers: dict[str, "count[int]"]) -> str:
        def free(name: str) -> bool:
            holder = self._tree.children[parent.key].get(name)
            return (holder is None or holder.teammate == "gone") and f"{parent.id}.{name}" not in self._reserved

        if (name := launch.name) is None:
            stem = re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9_-]+", "-", launch.role.name.lower()))[:26] or "agent"
            numbered = (f"{stem}-{number}" for number in numbers.setdefault(stem, count()))
            # Not a shut-down child's, whose merge request may still go by it.
            return next(name for name in numbered if name not in self._tree.children[parent.key] and free(name))
        if not NAME.fullmatch(name) or name in RESERVED:
            rule = f"It must match {NAME.pattern}, and not be one of {', '.join(RESERVED)}."
            raise Refusal("INVALID_PARAMS", f"{name[:60]!r} cannot be a name. {rule} Leave it out to get one.")
        if not free(name):
            cure = "`continue` it, `shutdown` it, or pick another."
            raise Refusal("NAME_TAKEN", f"You have a child called {name}. {cure}")
        return name

    def _build(self, parent: Node, draft: Draft, no_sandbox: str | None) -> tuple[Node, Assignment]:
        supervisor = self._supervisor
        launch = draft.launch
        choice = None if launch.driver else self._choose_model(parent, draft)
        mode = self._spawn_mode(draft, choice)
        self._check_limits(mode, draft.depth, launch.exempt)
        if (no_shell := draft.read_only and no_sandbox) and "bash" in draft.role.tools:
            draft.notes.append(f"It is read-only and there is no sandbox, so it has no shell. {no_sandbox}")
        tools = tools_for(self._features, draft, shell=not no_shell) if choice else []
        preamble, system = system_prompt(supervisor, draft, tools) if choice else (None, "")
        role = draft.role
        teams = supervisor.config.teams
        node = Node(
            key=draft.key,
            id=draft.id,
            parent=parent.key,
            role=role.name,
            status="queued",
            model=choice.model.name if choice else "",
            thinking=choice.thinking if choice else None,
            context_window=(choice and choice.model.context_window) or 0,
            depth=draft.depth,
            spawn_mode=mode,
            cwd=draft.cwd,
            created=time.time(),
            task=title_of(launch.title or launch.task),
            teammate="member" if launch.name and launch.teammate else None,
        )
        assignment = Assignment(
            key=draft.key,
            task="\n\n".join([launch.task, *filter(None, [join(*draft.briefing)])]),
            preamble=preamble,
            system=system,
            tools=tools,
            cap=draft.cap,
            workspace=draft.workspace,
            worktree=draft.worktree,
            read_only=draft.read_only,
            verify=launch.verify,
            exempt=launch.exempt,
            silent=launch.silent,
            driver=launch.driver,
            max_children=launch.max_children,
            fallbacks=_reachable(choice.fallbacks, mode, draft) if choice else [],
            max_turns=role.max_turns or teams.default_max_turns or None,
            timeout=(role.timeout or teams.default_timeout or None) if choice else None,
            wait_ms=role.wait_ms,
            extensions=role.extensions,
            on_blocked=role.on_blocked,
        )
        return node, assignment

    def _choose_model(self, parent: Node, draft: Draft) -> Choice:
        above = [node for node in (parent, *self._tree.ancestors(parent)) if node.model] or [parent]
        heir = next((node for node in above if node.spawn_mode != ACP), above[0])  # a guest only if there is no other
        supervisor = self._supervisor
        inherited = (heir.model, heir.thinking)
        choice = choose_model(supervisor.config, draft.role, draft.launch.model, inherited, supervisor.preset)
        draft.notes += choice.notes
        return choice

    def _spawn_mode(self, draft: Draft, choice: Choice | None) -> SpawnMode:
        if choice is None:
            return "inprocess"
        if choice.model.api == ACP and draft.spawn_mode == "cluster":
            raise Refusal("INVALID_PARAMS", f"{choice.model.name} is signed in on this machine, so not on a cluster.")
        if choice.model.api == ACP:
            return "acp"
        if draft.spawn_mode == ACP:
            raise Refusal("INVALID_PARAMS", f"{draft.role.name} has `spawnMode: acp`, so its card needs a `command`.")
        if draft.spawn_mode == "inprocess" and draft.worktree:
            fix = "Launch it with `worktree: false`, or take `spawnMode` out of its card."
            raise Refusal("INVALID_PARAMS", f"{draft.role.name} is `inprocess`, so it cannot have a worktree. {fix}")
        return draft.spawn_mode or default_mode(choice.model.api, draft.worktree, bool(draft.role.extensions))

    def _check_limits(self, mode: SpawnMode, depth: int, exempt: bool) -> None:
        """Only a limit of 0 refuses; any other queues."""
        settings = self._supervisor.config.settings.subagents
        inprocess = settings.inprocess if mode == "inprocess" else None
        too_deep = inprocess and inprocess.max_depth is not None and depth > inprocess.max_depth
        shut = {
            "legion.maxActiveNodes": settings.legion.max_active_nodes == 0,
            "legion.maxChildrenPerNode": settings.legion.max_children_per_node == 0 and not exempt,
            "inprocess.maxActive": inprocess and inprocess.max_active == 0,
            "inprocess.maxChildrenPerNode": inprocess and inprocess.max_children_per_node == 0 and not exempt,
            "inprocess.maxDepth": too_deep and not exempt,
        }
        if name := next((name for name, closed in shut.items() if closed), None):
            raise Refusal("BUDGET_EXCEEDED", f"The user's setting {name} allows no such child. Do this work yourself.")


def memory_shortage(config: Config) -> Refusal | None:
    needed = config.settings.subagents.legion.min_free_mem_mb
    if not needed or (free := available_mb()) >= needed:
        return None
    fix = "Close other programs, launch an in-process role, or ask the user to lower subagents.legion.minFreeMemMb."
    return Refusal("INSUFFICIENT_MEMORY", f"{free:.0f} MB is available, and a process needs {needed} MB. {fix}")


def _reachable(fallbacks: list[Model], mode: SpawnMode, draft: Draft) -> list[str]:
    """A backend is never swapped after launch."""
    needed = {model.name: default_mode(model.api) for model in fallbacks}
    within_reach = ("pi", "inprocess") if mode == "pi" else () if mode == ACP else ("inprocess",)
    beyond = [model for model in fallbacks if needed[model.name] not in within_reach]
    for model in beyond:
        draft.notes.append(f"The fallback model {model.name} needs the {needed[model.name]} backend, and was left out.")
    return [model.name for model in fallbacks if model not in beyond]


def default_mode(api: str, worktree: bool = False, extensions: bool = False) -> SpawnMode:
    if api == ACP:
        return "acp"
    if extensions or api not in WIRE_APIS:
        return "pi"
    return "rpc" if worktree else "inprocess"
