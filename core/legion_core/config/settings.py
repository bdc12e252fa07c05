"""What `settings.json` holds."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import field
from msgspec.structs import asdict, replace

from legion_core.config.card import Card
from legion_core.config.fields import About, Amount, Count, Positive, Section, address_problem
from legion_core.config.files import editing
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.messages import Level

HARD_MAX_DEPTH = 4
DEFAULT_CAP = 50  # dollars

Texts = tuple[str, ...]
Context = str | bool | None  # text, `@path`, or false for none


class ProviderRetry(Section, frozen=True):
    timeout_ms: Annotated[Count | None, About("How long a provider may send nothing; 5 minutes if unset")] = None
    max_retries: Annotated[Count | None, About("Accepted, and not needed")] = None
    max_retry_delay_ms: Annotated[Count | None, About("The longest `Retry-After` that is waited for")] = None


class RetrySettings(Section, frozen=True):
    enabled: Annotated[bool | None, About("`false` makes a failed request fail at once")] = None
    max_retries: Annotated[Count | None, About("Retries of one request; unset, the limit is one of time")] = None
    base_delay_ms: Annotated[Count | None, About("The first wait, which then doubles; 1 s if unset")] = None
    max_agent_delay_ms: Annotated[Count | None, About("The longest wait; a minute if unset")] = None
    provider: ProviderRetry = ProviderRetry()


class CompactionTokens(Section, frozen=True):
    reserve_tokens: Annotated[Count | None, About("The room that is kept free")] = None
    keep_recent_tokens: Annotated[Count | None, About("The recent turns that stay whole")] = None


class CompactionSettings(Section, frozen=True):
    enabled: Annotated[bool, About("Summarise older turns near the context window")] = True
    reserve_tokens: Annotated[Count, About("The room that is kept free")] = 16384
    keep_recent_tokens: Annotated[Count, About("The recent turns that stay whole")] = 20000
    model_overrides: Annotated[dict[str, CompactionTokens], About("Those two, by `provider/id`")] = {}

    def for_model(self, name: str) -> "CompactionSettings":
        """These settings, with the overrides for the model `provider/id` applied."""
        own = asdict(self.model_overrides.get(name, CompactionTokens()))
        return replace(self, **{key: tokens for key, tokens in own.items() if tokens is not None})


class PhaseTimeouts(Section, frozen=True):
    planning: Annotated[Count, About("Milliseconds until a squad's parent is told; nothing is stopped")] = 900_000
    implementing: Annotated[Count, About("The same, for the work")] = 3_600_000
    reviewing: Annotated[Count, About("The same, for the review")] = 1_800_000
    verifying: Annotated[Count, About("The same, for the checks")] = 900_000


class Storage(Section, frozen=True):
    spill_days: Annotated[Amount, About("Days for which saved output is kept; 0 is for ever")] = 14
    event_days: Annotated[Amount, About("Days for which events are kept; 0 is for ever")] = 30
    max_events: Annotated[Count, About("Events that are kept; 0 is all")] = 200_000


class LegionSettings(Section, frozen=True):
    """The tree's limits, checks and sandbox."""

    max_depth: Annotated[Count, About("Depth of the tree; never more than 4")] = HARD_MAX_DEPTH
    max_children_per_node: Annotated[Count, About("An agent's launches past this are queued; 0 refuses them")] = 8
    max_active_nodes: Annotated[Count, About("The same, for the whole tree")] = 30
    phase_timeouts: PhaseTimeouts = PhaseTimeouts()
    verify: Annotated[Texts | None, About("The project's checks. Unset, they are found; `[]` is none")] = None
    verify_command_timeout_ms: Annotated[Positive, About("The time that one verify command has")] = 600_000
    verify_concurrency: Annotated[Positive, About("Verifications at once")] = 2
    mail_rate_per_5_min: Annotated[Count, About("Mail that one agent may send")] = 10
    orphan_stale_ms: Annotated[Count, About("Silence after which an agent is shown as quiet")] = 90_000
    usage_poll_ms: Annotated[Count | None, About("Accepted, and not needed")] = None
    max_cost_usd: Annotated[Amount, About("The tree pauses at this cost; 0 is no cap")] = DEFAULT_CAP
    max_unpriced_tokens: Annotated[Count, About("The same, for models with no known price")] = 100_000_000
    max_reworks: Annotated[Count, About("Moves back that a squad may make")] = 3
    min_free_mem_mb: Annotated[Count, About("Memory needed to start a process, or a second command")] = 1024
    worktree_bootstrap: Annotated[str | None, About("The install, in place of the lock file's")] = None
    notify_command: Annotated[str | None, About("Run when a question or a merge request waits for you")] = None
    sandbox: Annotated[Literal["on", "off"], About("`off` gives every role an unconfined shell")] = "on"
    sandbox_writable: Annotated[Texts, About("More paths that workspaces share, and may write")] = ()
    sandbox_readable: Annotated[Texts, About("Hidden paths that workspaces may read")] = ()
    sandbox_network: Annotated[Texts | Literal["open"], About('More hosts and `localhost:PORT`s, or `"open"`')] = ()
    pass_env: Annotated[Texts, About("Secret variables that commands may see")] = ()
    storage: Storage = Storage()


class InprocessLimits(Section, frozen=True):
    max_depth: Annotated[Count | None, About("A further limit on the depth of in-process agents")] = None
    max_children_per_node: Annotated[Count | None, About("The same, on one agent's in-process children")] = None
    max_active: Annotated[Count | None, About("The same, on all that are active")] = None


class ScoutGuard(Section, frozen=True):
    enabled: Annotated[bool, About("Remind the root to delegate")] = True
    threshold: Annotated[Positive, About("Reads in a row before the reminder")] = 8
    cooldown_ms: Annotated[Count, About("The least time between two reminders")] = 120_000


class ClusterSettings(Section, frozen=True):
    address: Annotated[str | None, About("A Ray cluster")] = None


class RpcSettings(Section, frozen=True):
    approve: Annotated[bool, About("A Pi that works in your checkout trusts the project, if Legion does")] = False


class RoleScope(Section, frozen=True):
    enforce: Annotated[bool | None, About("Unset, it is as in the scope that holds it")] = None
    allow: Annotated[Texts, About("The models that this role may use")] = ()


class ModelScope(Section, frozen=True):
    enforce: Annotated[bool, About("Refuse a child any model that `allow` doesn't match")] = False
    strict: Annotated[bool, About("Accepted: an enforced scope is always strict")] = False
    allow: Annotated[Texts, About("Models, in which `*` matches anything; `inherit` is the parent's")] = ()
    agents: Annotated[dict[str, RoleScope], About("A narrower `allow`, by role")] = {}


class Member(Card, frozen=True, kw_only=True):
    agent: Annotated[str, About("The name of the role")]


class RosterTeam(Section, frozen=True):
    description: Annotated[str, About("What the team is for")] = ""
    members: Annotated[tuple[str | Member, ...] | None, About("Its roles; unset, all of them")] = None
    parent_context: Annotated[Context, About("In place of the general one")] = None
    child_context: Annotated[Context, About("In place of the general one")] = None


class SubagentSettings(Section, frozen=True):
    """All that concerns the agents below the root."""

    legion: LegionSettings = LegionSettings()
    inprocess: InprocessLimits = InprocessLimits()
    scout_guard: ScoutGuard = ScoutGuard()
    cluster: ClusterSettings = ClusterSettings()
    rpc: RpcSettings = RpcSettings()
    model_scope: ModelScope = field(default_factory=ModelScope)
    team: Annotated[str | None, About("The roster team in force")] = None
    teams: Annotated[dict[str, RosterTeam], About("Roster teams, by name")] = {}
    agent_overrides: Annotated[dict[str, Card], About("A card's keys, by role")] = {}
    default_model: Annotated[str | None, About("The model of a child whose role names none")] = None
    default_thinking: Annotated[Level | None, About("Its thinking level")] = None
    disable_builtins: Annotated[bool, About("Hide the bundled roles")] = False
    parent_context: Annotated[Context, About("Text or `@path` for the root's prompt, or `false`")] = None
    child_context: Annotated[Context, About("The same, for each child's")] = None


class ImageSettings(Section, frozen=True):
    block_images: Annotated[bool, About("Send no images to models")] = False


class Package(Section, frozen=True):
    """What an entry in the settings keeps of a package, or what the package's own manifest declares."""

    source: Annotated[str, About("`npm:NAME`, a git address or a path")] = ""
    skills: Annotated[Texts | None, About("Patterns of its skills; unset, all of them")] = None
    prompts: Annotated[Texts | None, About("Patterns of its templates; unset, all of them")] = None


class Settings(Section, frozen=True):
    """The user's or a project's `settings.json`."""

    default_provider: Annotated[str | None, About("The provider of the root's model")] = None
    default_model: Annotated[str | None, About("The root's model; unset, the first usable one")] = None
    default_thinking_level: Annotated[Level | None, About("The root's thinking level; unset, `medium`")] = None
    model_thinking_levels: Annotated[dict[str, Level], About("The same, by `provider/id`")] = {}
    enabled_models: Annotated[Texts, About("Patterns of the models to start with and cycle through")] = ()
    default_tools: Annotated[Texts | None, About("The root's file and shell tools; or `+name`, `-name`")] = None
    thinking_budgets: Annotated[dict[str, Count], About("Tokens by level, for models that take a budget")] = {}
    http_idle_timeout_ms: Annotated[Count | Literal["disabled"] | None, About("As `retry.provider.timeoutMs`")] = None
    http_proxy: Annotated[str | None, About("Stands in for an unset `HTTP_PROXY` and `HTTPS_PROXY`")] = None
    shell_path: Annotated[str | None, About("The shell, in place of `bash`")] = None
    shell_command_prefix: Annotated[str | None, About("Run before each command, in the same shell")] = None
    images: ImageSettings = ImageSettings()
    default_project_trust: Annotated[Literal["ask", "always", "never"], About("`ask`, `always` or `never`")] = "ask"
    theme: Annotated[str | None, About("The colour theme")] = None
    retry: Annotated[RetrySettings, About("[Retries and time limits](providers.md#failures)")] = RetrySettings()
    compaction: CompactionSettings = field(default_factory=CompactionSettings)
    skills: Annotated[Texts, About("More files and folders of skills")] = ()
    prompts: Annotated[Texts, About("More files and folders of prompt templates")] = ()
    packages: Annotated[tuple[str | Package, ...], About("Pi's packages, for their skills and templates")] = ()
    # config/permissions.py and hooks.py read these two entry by entry, as they do in Claude Code's files.
    permissions: Annotated[Any, About("Lists of rules, under `allow`, `ask` and `deny`")] = None
    hooks: Annotated[Any, About("Commands to run at events, in Claude Code's format")] = None
    subagents: SubagentSettings = field(default_factory=SubagentSettings)

    def __post_init__(self) -> None:
        proxy = (self.http_proxy or "").strip()
        if proxy and (problem := address_problem(proxy if "://" in proxy else f"http://{proxy}")):
            raise ValueError(f"httpProxy {problem}")


def write_setting(path: Path, keys: tuple[str, ...], value: object) -> None:
    """Set one value in a JSON file, or remove it if `value` is None. Every other key is kept."""
    with editing(path) as data:
        for depth, key in enumerate(keys[:-1], 1):
            data = data.setdefault(key, {})
            if not isinstance(data, dict):
                raise BadSetup(f"{path}: {'.'.join(keys[:depth])} must be an object")
        if value is None:
            data.pop(keys[-1], None)
        else:
            data[keys[-1]] = value
