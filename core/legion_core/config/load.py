"""All of a session's configuration, read in one go."""

import os
from pathlib import Path

from msgspec import Struct

import legion_agents
from legion_core.config.catalog import Catalog
from legion_core.config.context import prompt_file, side_context
from legion_core.config.exposure import doubtful
from legion_core.config.files import list_folder
from legion_core.config.hooks import Hooks, load_hooks
from legion_core.config.instructions import CurrentInstructions, Instructions, ScopedRule
from legion_core.config.layers import Layer, combine, read_layer, read_project_layer, root_tools
from legion_core.config.mcp import Declared, McpServer, declared_in, load_servers
from legion_core.config.notes import Notes
from legion_core.config.paths import claude_dir, claude_state_file, project_folders, user_dir
from legion_core.config.permissions import Rule, SettingsFile, load_rules, project_settings, user_settings
from legion_core.config.resources import FilesIn, Group, resource_groups
from legion_core.config.role import Source
from legion_core.config.roles import Roles, load_roles
from legion_core.config.secrets import Secrets
from legion_core.config.settings import Settings
from legion_core.config.skills import Skill, load_skills, skill_files
from legion_core.config.teams import TeamsFile, load_teams
from legion_core.config.templates import Template, load_templates, template_files
from legion_core.config.trust import Trust, decide_trust
from legion_core.protocol.describe import names
from legion_core.system.masking import proxy_logins

BUNDLED = Path(legion_agents.__file__).parent


class Config(Struct, kw_only=True):
    """Everything that the user and a trusted project have set up."""

    settings: Settings
    root: Path  # the repository's, or the working directory outside one
    project_dir: Path | None  # the project's `.pi` folder; None unless it exists and is trusted
    trust: Trust
    untrusted: list[Path]  # the project's configuration that was left unread
    doubtful: list[Path]  # what an agent may have changed, for which a trusted project must be trusted again
    models: Catalog
    roles: Roles
    team: str | None  # the roster team in force
    teams: TeamsFile
    context_files: list[tuple[Path, str]]
    instructions: CurrentInstructions  # the same files, as they are when a child is launched
    scoped_rules: list[ScopedRule]
    may_reach_out: bool  # whether the project's instructions may link to, or import, what lies outside it
    system_prompt: str  # in place of Legion's own for the root
    root_tools: tuple[str, ...]
    claude_settings: list[SettingsFile]  # Claude Code's settings files: the user's, then a trusted project's
    parent_context: str
    child_context: str
    skills: list[Skill]
    templates: list[Template]
    mcp_servers: dict[str, McpServer]
    mcp_files: dict[str, Path]  # where each is declared
    rules: list[Rule]
    hooks: Hooks
    secrets: Secrets  # resolves `$NAME` and `!command` values
    secret_names: set[str]  # the variables that hold any provider's key
    secret_values: set[str]  # every provider's key; this same set grows when a `!command` has run
    notes: Notes
    unknown_keys: list[str]

    @property
    def warnings(self) -> list[str]:
        return self.notes.warnings

    @property
    def doubt(self) -> str:
        """Why a project that was trusted is so no longer, if it is not."""
        if not self.doubtful:
            return ""
        paths = names(str(path.relative_to(self.root)) for path in self.doubtful)
        return f"{paths} changed after you trusted this project, and an agent may have done it. "

    @property
    def untrusted_names(self) -> str:
        return names(str(path.relative_to(self.root)) for path in self.untrusted)


class _Project(Struct):
    """Where a project keeps configuration of its own."""

    pi: Path | None = None
    plan_file: Path | None = None
    shared_skills: tuple[Path, ...] = ()  # these three have the nearest first
    claude: tuple[Path, ...] = ()
    mcp_files: tuple[Path, ...] = ()
    granting: tuple[Path, ...] = ()  # settings files with hooks or allow rules

    def places(self) -> list[Path]:
        """Those that need trust. Claude Code's settings need none if all they do is forbid."""
        claude = [top for top in self.claude if any(not one.name.startswith("settings.") for one in list_folder(top))]
        granting = [file for file in self.granting if file.parent not in claude]
        return list(filter(None, [self.pi, *claude, *granting, *self.mcp_files, self.plan_file, *self.shared_skills]))

    def entrances(self) -> list[Path]:
        """The same, each as the entry that it has in the folder that it configures."""
        inner = (*self.granting, *self.shared_skills)
        return list(dict.fromkeys(place.parent if place in inner else place for place in self.places()))


class _Claude(Struct):
    """What is set up for Claude Code."""

    folders: list[Path] = []  # the project's, then the user's
    settings: list[SettingsFile] = []
    plugins: dict[str, Path] = {}
    servers: list[Declared] = []

    def groups(self, kind: str, files_in: FilesIn) -> list[Group]:
        places = [*(("", folder) for folder in self.folders), *self.plugins.items()]
        return [Group(str(top / kind), list(files_in(str(top / kind))), True, plugin) for plugin, top in places]


def load_config(cwd: Path, *, approve: bool | None = None, team: str | None = None) -> Config:
    """`approve` decides trust for this run; `team` names a roster team. Raises BadSetup."""
    cwd = Path(os.path.abspath(cwd))
    user = user_dir()
    notes = Notes()
    secrets = Secrets()
    layers = [read_layer(user / "settings.json", notes)]
    folders = project_folders(cwd)
    found = _find_project(folders, user)
    users_files = user_settings()
    projects_files = project_settings(folders, users_files)
    found.granting = tuple(file.path for file in projects_files if file.needs_trust and file.path.parent != found.pi)
    trust: Trust = "undecided"
    changed: list[Path] = []
    with notes.checking(user / "trust.json"):
        trust = decide_trust(cwd, approve, layers[0].settings.default_project_trust)
        if trust == "trusted" and not approve and (changed := doubtful(found.entrances())):
            trust = "undecided"
    project = found if trust == "trusted" else _Project()
    if project.pi:
        layers.append(read_project_layer(project.pi / "settings.json", notes))

    teams = load_teams(user / "teams.json", project.pi and project.pi / "teams.json", notes)
    settings = combine(layers, teams.max_concurrent, notes)
    models = Catalog(user, settings, secrets, notes)
    notes.raise_errors()
    team = _roster_name(settings, team, notes.warnings)
    roster = settings.subagents.teams[team] if team else None
    for_root = prompt_file("APPEND_SYSTEM.md", layers), side_context("parent", layers, team)
    trusted_files = [*users_files, *projects_files] if trust == "trusted" else users_files
    claude = _find_claude(folders, project, trusted_files, notes)
    instructions = Instructions(folders[-1], notes, trusted=trust == "trusted")
    places = ([user, claude_dir()], cwd, claude.folders)
    context_files = instructions.at_start(*places)

    def read_again() -> list[tuple[Path, str]]:
        return Instructions(folders[-1], Notes(), trusted=trust == "trusted").at_start(*places)

    untrusted = [] if trust == "trusted" else [*found.places(), *instructions.need_trust]
    templates = [group for layer in layers[::-1] for group in resource_groups(layer, "prompts", template_files, notes)]
    in_pi = [Declared(file, declared_in(file, notes)) for file in (one.file.with_name("mcp.json") for one in layers)]
    mcp_servers, mcp_files = load_servers([*claude.servers, *in_pi], secrets, notes)
    _export_proxy(settings, secrets)
    untrusted_files = [] if trust == "trusted" else projects_files
    roles = load_roles(_role_folders(user, project, claude), settings.subagents, roster, notes)
    models.add_guests([*roles.every(), *roles.offered()])
    return Config(
        settings=settings,
        root=folders[-1],
        project_dir=project.pi,
        trust=trust if untrusted or found.places() else "nothing",
        untrusted=untrusted,
        doubtful=changed,
        models=models,
        roles=roles,
        team=team,
        teams=teams,
        context_files=context_files,
        instructions=CurrentInstructions(context_files, cwd, read_again),
        scoped_rules=instructions.scoped,
        may_reach_out=trust == "trusted",
        system_prompt=prompt_file("SYSTEM.md", layers),
        root_tools=root_tools(layers, notes),
        claude_settings=claude.settings,
        parent_context="\n\n".join(filter(None, for_root)),
        child_context=side_context("child", layers, team),
        skills=load_skills([*_skill_groups(layers, project, notes), *claude.groups("skills", skill_files)], notes),
        templates=load_templates([*templates, *claude.groups("commands", template_files)], notes),
        mcp_servers=mcp_servers,
        mcp_files=mcp_files,
        rules=load_rules(trusted_files, untrusted_files, folders[-1], notes),
        hooks=load_hooks(trusted_files, notes),
        secrets=secrets,
        secret_names=secrets.names,
        secret_values=secrets.values,
        notes=notes,
        unknown_keys=list(dict.fromkeys(key for layer in layers for key in layer.unknown_keys)),
    )


def _export_proxy(settings: Settings, secrets: Secrets) -> None:
    """As in Pi, `httpProxy` stands in for the proxy variables, which HTTP clients and commands know already."""
    if proxy := (settings.http_proxy or "").strip():
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            os.environ.setdefault(name, proxy)
    secrets.values |= proxy_logins(os.environ)


def _find_project(folders: list[Path], user: Path) -> _Project:
    def existing(name: str) -> list[Path]:
        return [folder / name for folder in folders if os.path.exists(folder / name)]

    # In the home folder, these are the user's own and not a project's.
    at_home = (Path.home() / name for name in (".pi/agent", ".agents/skills", ".claude", ".mcp.json"))
    own = (user, claude_dir(), *at_home)
    pi = next(iter(existing(".pi")), None)
    if pi and (pi == user or all(Path(entry) in own for entry in list_folder(pi))):
        pi = None
    return _Project(
        pi=pi,
        plan_file=next(iter(existing("legion.toml")), None),
        shared_skills=tuple(folder for folder in existing(".agents/skills") if folder not in own),
        claude=tuple(folder for folder in existing(".claude") if folder not in own),
        mcp_files=tuple(file for file in existing(".mcp.json") if file not in own),
    )


def _find_claude(folders: list[Path], project: _Project, files: list[SettingsFile], notes: Notes) -> _Claude:
    users = (claude_dir(), claude_state_file(), Path.home() / ".mcp.json")
    if not (project.claude or project.mcp_files or any(map(os.path.exists, users))):
        return _Claude()
    from legion_core.config.claude import ClaudeCode

    places = [*project.claude, claude_dir()]
    settings = [file for file in files if file.path.parent in places]
    found = ClaudeCode(folders, settings, notes)
    plugins = found.plugins()
    return _Claude(places, settings, plugins, found.servers(plugins, list(project.mcp_files)))


def _roster_name(settings: Settings, asked: str | None, warnings: list[str]) -> str | None:
    name = asked or os.environ.get("PI_SUBAGENTS_TEAM") or settings.subagents.team
    teams = settings.subagents.teams
    known = next((known for known in teams if name and known.lower() == name.lower()), None)
    if name and known is None:
        warnings.append(f"No team is named {name!r}, so every role is on offer. Teams: {', '.join(teams) or 'none'}.")
    return known


def _role_folders(user: Path, project: _Project, claude: _Claude) -> list[tuple[Source, Path]]:
    """In rising precedence. Claude Code's come first: a `planner` written for it could not do what Legion's must."""
    extra = filter(None, os.environ.get("PI_LEGION_EXTRA_AGENT_DIRS", "").split(os.pathsep))
    folders: list[tuple[Source, Path]] = [("extra", plugin / "agents") for plugin in claude.plugins.values()]
    folders += [("project" if top in project.claude else "user", top / "agents") for top in reversed(claude.folders)]
    folders.append(("bundled", BUNDLED / "roles"))
    folders += [("extra", Path(os.path.abspath(os.path.expanduser(folder)))) for folder in extra]
    folders.append(("user", user / "agents"))
    if project.pi:
        folders.append(("project", project.pi / "agents"))
    return folders


def _skill_groups(layers: list[Layer], project: _Project, notes: Notes) -> list[Group]:
    """The project's, then the user's, then the bundled ones."""

    def all_in(folder: Path) -> Group:
        return Group(str(folder), list(skill_files(str(folder))))

    user, *of_project = layers
    groups = [group for layer in of_project for group in resource_groups(layer, "skills", skill_files, notes)]
    groups += map(all_in, project.shared_skills)
    groups += resource_groups(user, "skills", skill_files, notes, shared=[Path.home() / ".agents/skills"])
    return [*groups, all_in(BUNDLED / "skills")]
