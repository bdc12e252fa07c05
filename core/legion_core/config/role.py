"""What an agent is launched as."""

from typing import Literal

from msgspec import Struct

from legion_core.protocol.messages import Level

FILE_AND_SHELL_TOOLS = ("read", "bash", "edit", "write", "grep", "find", "ls")

SpawnMode = Literal["inprocess", "rpc", "pi", "cluster"]
Source = Literal["bundled", "extra", "user", "project"]


class Role(Struct, kw_only=True, omit_defaults=True, gc=False):
    name: str
    description: str = ""
    prompt: str = ""
    source: Source = "user"
    path: str = ""  # of its card
    aliases: tuple[str, ...] = ()
    tools: tuple[str, ...] = FILE_AND_SHELL_TOOLS  # Legion's own file, shell and fetch tools
    other_tools: tuple[str, ...] = ()  # those of MCP servers or Pi extensions, as written
    dropped_tools: tuple[str, ...] = ()  # restricted forms, and other programs' tools: for doctor
    tools_stated: bool = False
    model: str | None = None
    model_from_card: bool = True  # false once an override or a team member's entry has set `model`
    thinking: Level | None = None
    fallback_models: tuple[str, ...] = ()
    prompt_mode: Literal["append", "replace"] = "append"
    inherit_project_context: bool = True
    skills: tuple[str, ...] = ()
    docs: tuple[str, ...] = ()
    spawn_mode: SpawnMode | None = None
    kind: str = "pi"
    worktree: bool | None = None  # None: not stated, like `background`
    background: bool | None = None
    nests: bool = False
    max_depth: int = 1  # counts the role itself
    utility: bool = False
    read_only: bool = False
    disabled: bool = False
    wait_ms: int | None = None
    max_turns: int | None = None
    timeout: float | None = None  # seconds
    on_blocked: Literal["forward", "notify", "auto-approve"] = "forward"
    extensions: tuple[str, ...] = ()
    persona: Literal["generalist", "specialist"] | None = None
    primary: bool = False
