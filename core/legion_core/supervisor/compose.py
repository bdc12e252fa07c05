"""What a node is given at launch: its tools and its system prompt."""

import time
from fnmatch import fnmatchcase

from legion_core.agent.prompt import join, project_instructions, template
from legion_core.config.load import Config
from legion_core.config.role import SHELL_TOOLS, WRITING_TOOLS, Role
from legion_core.config.skills import skill_named, skills_prompt
from legion_core.protocol.describe import title_of
from legion_core.protocol.records import ROOT, Node
from legion_core.supervisor.feature import Draft, Features
from legion_core.supervisor.records import Assignment
from legion_core.supervisor.supervisor import Launch, Supervisor
from legion_core.system.masking import mask
from legion_core.tools.toolbox import SPECS

ROLES_DESCRIBED = 24
ASK = 'If you are blocked, ask `parent` with legion_mail (kind "question").'
ALONE = "Nobody can answer questions: decide for yourself, or say what you need in a not-ok verdict."
ALWAYS = ("legion_mail", "legion_tree")


def create_root(supervisor: Supervisor) -> None:
    session = supervisor.session
    root = Node(
        key=ROOT,
        id="root",
        parent=None,
        role="root",
        status="settled",
        model="",
        depth=0,
        spawn_mode="inprocess",
        cwd=session.cwd,
        created=time.time(),
    )
    supervisor.tree.insert(root, Assignment(key=ROOT, task="", system="", tools=[], cap=0, workspace=session.project))


def compose_root(supervisor: Supervisor, features: Features) -> None:
    config = supervisor.config
    draft = Draft(
        key=ROOT,
        id="root",
        parent=None,
        launch=Launch(role=Role(name="root", nests=True, tools=config.root_tools), task=""),
        depth=0,
        cap=config.settings.subagents.legion.max_depth,
        cwd=supervisor.session.cwd,
        workspace=supervisor.session.project,
        worktree=False,
        read_only=False,
        spawn_mode=None,
        instructions=[supervisor.options.append_system_prompt or ""],
    )
    assignment = supervisor.tree.assignments[ROOT]
    tools = tools_for(features, draft, shell=True)
    if supervisor.options.tools is not None:
        patterns = (*supervisor.options.tools, *ALWAYS)
        tools = [name for name in dict.fromkeys([*tools, *SPECS]) if any(fnmatchcase(name, one) for one in patterns)]
    assignment.tools = tools
    assignment.cap = draft.cap
    assignment.preamble, assignment.system = system_prompt(supervisor, draft, tools)
    supervisor.ledger.save(assignment)


def tools_for(features: Features, draft: Draft, *, shell: bool) -> list[str]:
    offered = [name for feature in features for name in feature.offer(draft)]  # first: it may amend the role
    withheld = {*(WRITING_TOOLS if draft.read_only else ()), *(() if shell else SHELL_TOOLS)}
    return [name for name in draft.role.tools if name not in withheld] + offered


def system_prompt(supervisor: Supervisor, draft: Draft, tools: list[str]) -> tuple[int, str]:
    """A preamble's key, and the node's own ending. What agents share comes first, where a provider can cache it."""
    config = supervisor.config
    role = draft.role
    is_root = draft.parent is None
    framed = role.prompt_mode != "replace" if is_root else not draft.launch.bare
    root_frame = config.system_prompt or template("root" if "subagent" in tools else "root-alone")
    files = config.context_files if is_root else config.instructions.now()  # the root's must stay as it was cached
    preamble = join(
        role.prompt,
        root_frame if is_root and framed else "",
        roles_on_offer(config, ROLES_DESCRIBED) if "subagent" in tools else "",
        f"Before you start, read: {', '.join(role.docs)}" if role.docs else "",
        _skills(supervisor, draft) if "read" in tools else "",
        mask(project_instructions(files), config.secret_values) if role.inherit_project_context else "",
        config.parent_context if is_root else config.child_context,
    )
    return supervisor.preambles.key(preamble), join(
        _child_frame(draft) if framed and not is_root else "",
        *draft.instructions,
        f"Working directory: {draft.named_cwd or draft.cwd}" + (" (read-only for you)" if draft.read_only else ""),
    )


def _skills(supervisor: Supervisor, draft: Draft) -> str:
    """Those that its card names. The root, if it is no persona, has all that a model may pick."""
    skills = supervisor.config.skills
    if draft.parent is None and not draft.role.skills:
        project = f"{supervisor.config.root}/"  # its own skills have first claim on the prompt's budget
        shown = sorted((one for one in skills if one.listed), key=lambda one: not one.path.startswith(project))
    else:
        shown = [skill for name in draft.role.skills if (skill := skill_named(skills, name))]
    return skills_prompt(shown, supervisor.folder.spill / f"skills-{draft.key}.txt")


def _child_frame(draft: Draft) -> str:
    return template("child").replace("$id", draft.id).replace("$help", ALONE if draft.launch.silent else ASK)


def roles_on_offer(config: Config, most: int | None = None) -> str:
    roles = config.roles.offered()
    lines = [f"- {role.name}: {title_of(role.description) if most else role.description}" for role in roles[:most]]
    if most and len(roles) > most:
        lines.append(f'- and {len(roles) - most} more: subagent({{action: "list"}})')
    return "\n".join(["Roles that you can launch:", *lines])
