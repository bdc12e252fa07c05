"""What a node is given at launch: its tools and its system prompt."""

from typing import TYPE_CHECKING

from legion_core.agent.prompt import join, project_instructions, template
from legion_core.config.load import Config
from legion_core.config.skills import skills_prompt
from legion_core.protocol.describe import title_of
from legion_core.supervisor.feature import Draft

if TYPE_CHECKING:
    from legion_core.supervisor.supervisor import Supervisor

ROLES_DESCRIBED = 24


def tools_for(supervisor: "Supervisor", draft: Draft, *, shell: bool) -> list[str]:
    offered = [name for feature in supervisor.features for name in feature.offer(draft)]  # first: it may amend the role
    withheld = ({"write", "edit"} if draft.read_only else set()) | (set() if shell else {"bash"})
    return [name for name in draft.role.tools if name not in withheld] + offered


def system_prompt(config: Config, draft: Draft, tools: list[str]) -> str:
    role, is_root = draft.role, draft.parent is None
    if is_root:
        frame, context = template("root" if "subagent" in tools else "root-alone"), config.parent_context
    else:
        frame, context = "" if draft.launch.bare else template("child").replace("$id", draft.id), config.child_context
    skills = [skill for skill in config.skills if is_root or skill.name in role.skills]
    return join(
        role.prompt,
        "" if is_root and role.prompt_mode == "replace" else frame,
        roles_on_offer(config, ROLES_DESCRIBED) if "subagent" in tools else "",
        f"Before you start, read: {', '.join(role.docs)}" if role.docs else "",
        skills_prompt(skills) if "read" in tools else "",
        project_instructions(config.context_files) if role.inherit_project_context else "",
        context,
        *draft.instructions,
        f"Working directory: {draft.cwd}" + (" (read-only for you)" if draft.read_only else ""),
    )


def roles_on_offer(config: Config, most: int | None = None) -> str:
    roles = config.roles.offered()
    lines = [f"- {role.name}: {title_of(role.description) if most else role.description}" for role in roles[:most]]
    if most and len(roles) > most:
        lines.append(f'- and {len(roles) - most} more: subagent({{action: "list"}})')
    return "\n".join(["Roles that you can launch:", *lines])
