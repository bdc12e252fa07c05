"""What a node is given at launch: its tools and its system prompt."""

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from legion_core.agent.prompt import join, project_instructions, template
from legion_core.config.load import Config
from legion_core.config.role import SHELL_TOOLS, WRITING_TOOLS, Role
from legion_core.config.skills import skills_prompt
from legion_core.protocol.describe import title_of
from legion_core.protocol.records import ROOT
from legion_core.supervisor.feature import Draft, Launch
from legion_core.tools.toolbox import SPECS

if TYPE_CHECKING:
    from legion_core.supervisor.supervisor import Supervisor

ROLES_DESCRIBED = 24
ASK = 'If you are blocked, ask `parent` with legion_mail (kind "question").'
ALONE = "Nobody can answer questions: decide for yourself, or say what you need in a not-ok verdict."
ALWAYS = ("legion_mail", "legion_tree")


def brief_root(supervisor: "Supervisor") -> None:
    """Work out the root's tools and prompt afresh: when the session opens, and when the user changes what they are."""
    config, options, session = supervisor.config, supervisor.options, supervisor.session
    draft = Draft(
        key=ROOT,
        id="root",
        parent=None,
        launch=Launch(role=Role(name="root", nests=True), task=""),
        depth=0,
        cap=config.settings.subagents.legion.max_depth,
        cwd=session.cwd,
        workspace=session.project,
        worktree=False,
        read_only=False,
        spawn_mode=None,
        instructions=[options.append_system_prompt or ""],
    )
    brief, tools = supervisor.tree.briefs[ROOT], tools_for(supervisor, draft, shell=True)
    if options.tools is not None:
        patterns = (*options.tools, *ALWAYS)
        tools = [name for name in dict.fromkeys([*tools, *SPECS]) if any(fnmatchcase(name, one) for one in patterns)]
    brief.tools, brief.system, brief.cap = tools, system_prompt(config, draft, tools), draft.cap
    supervisor.ledger.save(brief)


def tools_for(supervisor: "Supervisor", draft: Draft, *, shell: bool) -> list[str]:
    offered = [name for feature in supervisor.features for name in feature.offer(draft)]  # first: it may amend the role
    withheld = {*(WRITING_TOOLS if draft.read_only else ()), *(() if shell else SHELL_TOOLS)}
    return [name for name in draft.role.tools if name not in withheld] + offered


def system_prompt(config: Config, draft: Draft, tools: list[str]) -> str:
    role, is_root = draft.role, draft.parent is None
    if is_root:
        frame, context = template("root" if "subagent" in tools else "root-alone"), config.parent_context
    else:
        frame, context = "" if draft.launch.bare else _child_frame(draft), config.child_context
    return join(
        role.prompt,
        "" if is_root and role.prompt_mode == "replace" else frame,
        roles_on_offer(config, ROLES_DESCRIBED) if "subagent" in tools else "",
        f"Before you start, read: {', '.join(role.docs)}" if role.docs else "",
        skills_prompt(config.skills, None if is_root and not role.skills else role.skills) if "read" in tools else "",
        project_instructions(config.context_files) if role.inherit_project_context else "",
        context,
        *draft.instructions,
        f"Working directory: {draft.named_cwd or draft.cwd}" + (" (read-only for you)" if draft.read_only else ""),
    )


def _child_frame(draft: Draft) -> str:
    return template("child").replace("$id", draft.id).replace("$help", ALONE if draft.launch.silent else ASK)


def roles_on_offer(config: Config, most: int | None = None) -> str:
    roles = config.roles.offered()
    lines = [f"- {role.name}: {title_of(role.description) if most else role.description}" for role in roles[:most]]
    if most and len(roles) > most:
        lines.append(f'- and {len(roles) - most} more: subagent({{action: "list"}})')
    return "\n".join(["Roles that you can launch:", *lines])
