"""`/persona doctor`: what can be checked without calling a model."""

from collections.abc import Callable, Collection

from legion_core.config.choice import choose_model
from legion_core.config.role import Role
from legion_core.personas.roster import BACKENDS, Roster
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.programs import which


def examine(supervisor: Supervisor, roster: Roster, commands: Collection[str]) -> str:
    """`commands` are the slash commands that lead straight to a persona."""
    config = roster.config
    root = supervisor.tree.root
    cards = roster.home / ".pi/agents"
    problems = [warning for warning, file in config.notes.files.items() if file.is_relative_to(cards)]
    lines: list[str] = []

    def attempt(check: Callable[[], str], about: str = "") -> str:
        try:
            return check()
        except Refusal as refusal:
            problems.append(about + refusal.message)
            return "?"

    def model_of(role: Role) -> str:
        if not root.model:
            return "no model yet"
        return choose_model(config, role, None, (root.model, root.thinking), supervisor.preset).model.name

    lines.append(f"Backend: {attempt(lambda: _backend(roster))}")
    lines.append(f"Primary generalist: {attempt(lambda: roster.primary().name)}")
    lines.append(f"Baseline: {'yes' if config.roles.baseline else 'none'}")
    for role in filter(None, [config.roles.baseline, *roster.personas]):
        problems += [f"{role.name}: {problem}" for problem in (*roster.bad_docs(role), *roster.lacks(role))]
    for persona in roster.personas:
        role = roster.consulted(persona)
        model = attempt(lambda: model_of(role), f"{role.name}: ")  # noqa: B023 (called at once)
        route = "" if role.name.lower() in commands else f" · no command of its own: /persona use {role.name}"
        lines.append(f"{role.name}: {role.persona} · {model} · {names((*role.tools, *role.other_tools))}{route}")
    if roster.personas and not root.model:
        problems.append("No model is configured.")
    if roster.personas and not roster.specialists:
        lines.append("There is no specialist, so there can be no round-table.")
    return "\n".join([*lines, *([f"Problem: {problem}" for problem in problems] or ["No problems."])])


def _backend(roster: Roster) -> str:
    name, source = roster.backend()
    if name == "legacy" and not which("pi"):
        raise Refusal("START_FAILED", f"The backend is legacy, from {source}, but `pi` is not on PATH.")
    return f"{name} ({BACKENDS[name]}), from {source}"
