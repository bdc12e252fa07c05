"""What `settings.json` holds."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from legion_core.config.files import editing
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.messages import Level

HARD_MAX_DEPTH = 4

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0)]
Context = str | bool | None  # text, `@path`, or false for none


class Section(Struct, rename="camel", frozen=True):
    """A JSON object whose keys are the fields' names in camel case."""


class ProviderRetry(Section, frozen=True):
    timeout_ms: Count | None = None
    max_retries: Count | None = None
    max_retry_delay_ms: Count | None = None


class RetrySettings(Section, frozen=True):
    enabled: bool | None = None
    max_retries: Count | None = None
    base_delay_ms: Count | None = None
    max_agent_delay_ms: Count | None = None
    provider: ProviderRetry = ProviderRetry()


class CompactionTokens(Section, frozen=True):
    reserve_tokens: Count | None = None
    keep_recent_tokens: Count | None = None


class CompactionSettings(Section, frozen=True):
    enabled: bool = True
    reserve_tokens: Count = 16384
    keep_recent_tokens: Count = 20000
    model_overrides: dict[str, CompactionTokens] = field(default_factory=dict)

    def for_model(self, name: str) -> "CompactionSettings":
        """These settings, with the overrides for the model `provider/id` applied."""
        own = self.model_overrides.get(name, CompactionTokens())
        return CompactionSettings(
            self.enabled,
            self.reserve_tokens if own.reserve_tokens is None else own.reserve_tokens,
            self.keep_recent_tokens if own.keep_recent_tokens is None else own.keep_recent_tokens,
        )


class PhaseTimeouts(Section, frozen=True):
    """Milliseconds."""

    planning: Count = 900_000
    implementing: Count = 3_600_000
    reviewing: Count = 1_800_000
    verifying: Count = 900_000


class Storage(Section, frozen=True):
    spill_days: Amount = 14
    event_days: Amount = 30
    max_events: Count = 200_000


class LegionSettings(Section, frozen=True):
    max_depth: Count = HARD_MAX_DEPTH  # `load_config` applies the hard cap and PI_SUBAGENT_MAX_DEPTH
    max_children_per_node: Count = 8
    max_active_nodes: Count = 30  # `load_config` applies `maxConcurrent` from teams.json
    phase_timeouts: PhaseTimeouts = PhaseTimeouts()
    verify: tuple[str, ...] | None = None  # the project's checks; None: they are found in its files
    verify_command_timeout_ms: Positive = 600_000
    verify_concurrency: Positive = 2
    mail_rate_per_5_min: Count = field(default=10, name="mailRatePer5Min")
    orphan_stale_ms: Count = 90_000
    usage_poll_ms: Count | None = None  # accepted, and not needed
    max_cost_usd: Amount = 50  # 0: no cap, like `max_unpriced_tokens`
    max_unpriced_tokens: Count = 100_000_000
    max_reworks: Count = 3
    min_free_mem_mb: Count = 1024
    worktree_bootstrap: str | None = None
    notify_command: str | None = None
    sandbox: Literal["on", "off"] = "on"
    sandbox_writable: tuple[str, ...] = ()
    sandbox_readable: tuple[str, ...] = ()
    sandbox_network: tuple[str, ...] | Literal["open"] = ()
    pass_env: tuple[str, ...] = ()
    storage: Storage = Storage()


class InprocessLimits(Section, frozen=True):
    max_depth: Count | None = None
    max_children_per_node: Count | None = None
    max_active: Count | None = None


class ScoutGuard(Section, frozen=True):
    enabled: bool = True
    threshold: Positive = 8
    cooldown_ms: Count = 120_000


class ClusterSettings(Section, frozen=True):
    address: str | None = None


class RpcSettings(Section, frozen=True):
    approve: bool = False  # accepted, and not needed


class RoleScope(Section, frozen=True):
    enforce: bool | None = None  # None: as the scope that holds it
    allow: tuple[str, ...] = ()


class ModelScope(Section, frozen=True):
    enforce: bool = False
    strict: bool = False  # accepted: an enforced scope is always strict
    allow: tuple[str, ...] = ()
    agents: dict[str, RoleScope] = field(default_factory=dict)


class RosterTeam(Section, frozen=True):
    description: str = ""
    members: tuple[str | dict[str, Any], ...] | None = None  # names, or `agent` with a card's keys; None: every role
    parent_context: Context = None
    child_context: Context = None


class SubagentSettings(Section, frozen=True):
    legion: LegionSettings = LegionSettings()
    inprocess: InprocessLimits = InprocessLimits()
    scout_guard: ScoutGuard = ScoutGuard()
    cluster: ClusterSettings = ClusterSettings()
    rpc: RpcSettings = RpcSettings()
    model_scope: ModelScope = field(default_factory=ModelScope)
    team: str | None = None
    teams: dict[str, RosterTeam] = field(default_factory=dict)
    agent_overrides: dict[str, dict[str, Any]] = field(default_factory=dict)  # a card's keys, by role
    default_model: str | None = None
    default_thinking: Level | None = None
    disable_builtins: bool = False
    parent_context: Context = None
    child_context: Context = None


class ImageSettings(Section, frozen=True):
    block_images: bool = False


class Settings(Section, frozen=True):
    default_provider: str | None = None
    default_model: str | None = None
    default_thinking_level: Level | None = None
    model_thinking_levels: dict[str, Level] = field(default_factory=dict)
    thinking_budgets: dict[str, Count] = field(default_factory=dict)
    http_idle_timeout_ms: Count | Literal["disabled"] | None = None  # `load_config` puts it in `retry`
    http_proxy: str | None = None
    shell_path: str | None = None  # `load_config` makes it the path of a program
    shell_command_prefix: str | None = None
    images: ImageSettings = ImageSettings()
    default_project_trust: Literal["ask", "always", "never"] = "ask"
    theme: str | None = None
    retry: RetrySettings = RetrySettings()
    compaction: CompactionSettings = field(default_factory=CompactionSettings)
    skills: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()
    packages: tuple[str | dict[str, Any], ...] = ()
    subagents: SubagentSettings = field(default_factory=SubagentSettings)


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
