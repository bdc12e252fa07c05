"""What an agent is launched as."""

from typing import Literal

from msgspec import Struct

from legion_core.protocol.messages import Level
from legion_core.protocol.records import SpawnMode as SpawnMode

# Each is a module of legion_core.tools. A role has an `extra` one only if its card lists it.
TOOLS: dict[str, Literal["reads", "writes", "runs", "extra"]] = {
    "read": "reads",
    "bash": "runs",
    "edit": "writes",
    "write": "writes",
    "grep": "reads",
    "find": "reads",
    "ls": "reads",
    "fetch": "extra",
}
FILE_AND_SHELL_TOOLS = tuple(name for name, kind in TOOLS.items() if kind != "extra")
READING_TOOLS = tuple(name for name, kind in TOOLS.items() if kind == "reads")
WRITING_TOOLS = frozenset(name for name, kind in TOOLS.items() if kind == "writes")
SHELL_TOOLS = frozenset(name for name, kind in TOOLS.items() if kind == "runs")

PromptMode = Literal["append", "replace"]
OnBlocked = Literal["forward", "notify", "auto-approve"]
Source = Literal["bundled", "extra", "user", "project"]


class Role(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A prompt, tools and limits: a card, with the settings' overrides applied."""

    name: str
    description: str = ""
    prompt: str = ""
    source: Source = "user"
    path: str = ""  # of its card
    aliases: tuple[str, ...] = ()
    tools: tuple[str, ...] = FILE_AND_SHELL_TOOLS  # Legion's own file, shell and fetch tools
    other_tools: tuple[str, ...] = ()  # every other name, as written: an MCP server's, a Pi extension's or nobody's
    restricted_tools: tuple[str, ...] = ()  # forms such as `Bash(git diff:*)`, which grant nothing
    denied_tools: tuple[str, ...] = ()  # already taken out of `tools` and `other_tools`
    tools_stated: bool = False
    model: str | None = None
    model_from_card: bool = True  # false once an override or a team member's entry has set `model`
    thinking: Level | None = None
    fallback_models: tuple[str, ...] = ()
    prompt_mode: PromptMode = "append"
    inherit_project_context: bool = True
    skills: tuple[str, ...] = ()
    docs: tuple[str, ...] = ()
    spawn_mode: SpawnMode | None = None
    command: tuple[str, ...] = ()  # of another vendor's agent, which then does the work
    agent_hosts: tuple[str, ...] = ()
    agent_state: tuple[str, ...] = ()
    kind: str = "pi"
    worktree: bool | None = None  # None: not stated, like `background`
    background: bool | None = None
    nests: bool = False
    max_depth: int = 1  # counts the role itself
    utility: bool = False
    read_only: bool = False
    read_only_stated: bool = False  # whether it stays read-only whatever tools an override gives it
    disabled: bool = False
    wait_ms: int | None = None
    max_turns: int | None = None  # None: not stated; 0: no limit
    timeout: float | None = None  # seconds, likewise
    on_blocked: OnBlocked = "forward"
    extensions: tuple[str, ...] = ()
    persona: Literal["generalist", "specialist"] | None = None
    primary: bool = False

    @property
    def dropped_tools(self) -> tuple[str, ...]:
        """The tools that its card lists and that it doesn't get."""
        unknown = () if self.extensions else (name for name in self.other_tools if not name.lower().startswith("mcp"))
        return (*self.restricted_tools, *unknown)
