"""Other vendors' agents, which Legion runs over the Agent Client Protocol. Each is named as a model: `acp/codex`."""

import os

from msgspec import Struct
from msgspec.structs import replace

from legion_core.config.role import Role
from legion_core.system.programs import which

ACP = "acp"  # the provider, the `api` and the spawn mode of a guest


class Guest(Struct, frozen=True, kw_only=True):
    """A program, and what it needs of the machine. Paths are written as in `workspace/credentials.py`."""

    name: str
    command: tuple[str, ...]
    title: str = ""
    runners: tuple[str, ...] = ()  # what a card's `runner` may call it
    install: str = ""
    sign_in: str = ""
    hosts: tuple[str, ...] = ()
    chores: tuple[str, ...] = ()  # hosts that it tries by itself and does not need, which are not worth a question
    folders: tuple[str, ...] = ()  # of its state. Each agent gets empty ones, in which the next two show
    writable: tuple[str, ...] = ()  # its login, which it renews
    readable: tuple[str, ...] = ()  # its settings. They can name programs to run, so it may not change them
    # A project's settings for it could be the work that it is to judge, so a read-only one does without them.
    project_folder: str = ""
    project_ignores: str = ""  # what it puts in that folder's .gitignore; it stops if it can neither find nor make one
    adds_schema_to: tuple[str, ...] = ()  # a project's files, as it starts
    retrying: str = ""  # a pattern for the line of its stderr that says why it waits, where the protocol hears nothing
    mode: str = ""  # of its session: the one in which it asks, and does not judge calls itself
    reports_a_call: int = 1  # of its context's size, for each call of its model
    env: dict[str, str] = {}
    reading_env: dict[str, str] = {}
    trusting_env: dict[str, str] = {}  # has it leave confinement to Legion's sandbox
    asking_env: dict[str, str] = {}  # has it ask before all that it can, for when the user has rules

    @property
    def is_installed(self) -> bool:
        return which(os.path.expanduser(self.command[0])) is not None

    @property
    def missing(self) -> str:
        cure = f"Install it with `{self.install}`." if self.install else "Install it, or correct its card's `command`."
        return f"There is no `{self.command[0]}` on PATH. {cure}"


def _inside(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names.split())


KNOWN = (
    Guest(
        name="codex",
        title="Codex",
        command=("codex-acp",),
        runners=("codex", "codex-exec"),
        install="npm install -g @agentclientprotocol/codex-acp",
        sign_in="codex login",
        hosts=("chatgpt.com", "*.chatgpt.com", "api.openai.com", "auth.openai.com"),
        chores=("github.com", "api.github.com", "codeload.github.com"),
        folders=("$CODEX_HOME",),
        writable=_inside("$CODEX_HOME", "auth.json .credentials.json"),
        readable=_inside("$CODEX_HOME", "*.toml *.md hooks.json agents rules prompts skills/* packages"),
        project_folder=".codex",
        # Agents of its own would be outside the tree and the cap.
        env={"CODEX_CONFIG": '{"agents": {"enabled": false}}'},
        trusting_env={"INITIAL_AGENT_MODE": "agent-full-access"},
        asking_env={"INITIAL_AGENT_MODE": "read-only"},
    ),
    Guest(
        name="claude",
        title="Claude Code",
        command=("claude-agent-acp",),
        runners=("claude", "claude-code"),
        install="npm install -g @agentclientprotocol/claude-agent-acp",
        sign_in="claude auth login",
        hosts=("api.anthropic.com", "claude.ai", "platform.claude.com"),
        project_folder=".claude",
        reports_a_call=2,
        mode="default",
        folders=("$CLAUDE_CONFIG_DIR",),
        writable=("$CLAUDE_CONFIG_DIR/.credentials.json",),
        readable=(
            ".claude.json",
            *_inside(
                "$CLAUDE_CONFIG_DIR", ".claude.json settings.json *.md agents commands hooks plugins rules skills"
            ),
        ),
    ),
    Guest(
        name="gemini",
        title="Gemini CLI",
        command=("gemini", "--acp"),
        runners=("gemini", "gemini-cli"),
        install="npm install -g @google/gemini-cli",
        sign_in="gemini",
        hosts=("cloudcode-pa.googleapis.com", "generativelanguage.googleapis.com", "oauth2.googleapis.com"),
        chores=("play.googleapis.com",),
        project_folder=".gemini",
        mode="default",
        # In a folder that it does not trust, it reads no key from its .env and starts no MCP server.
        trusting_env={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
        folders=("$GEMINI_CLI_HOME/.gemini",),
        writable=_inside("$GEMINI_CLI_HOME/.gemini", "oauth_creds.json google_accounts.json"),
        readable=_inside(
            "$GEMINI_CLI_HOME/.gemini",
            ".env settings.json trustedFolders.json *.md commands extensions policies skills",
        ),
    ),
    Guest(
        name="opencode",
        title="OpenCode",
        command=("opencode", "acp"),
        runners=("opencode",),
        install="npm install -g opencode-ai",
        sign_in="opencode auth login",
        hosts=("opencode.ai", "*.opencode.ai", "models.dev"),
        folders=tuple(f"$XDG_{kind}_HOME/opencode" for kind in ("CONFIG", "DATA", "STATE", "CACHE")),
        writable=_inside("$XDG_DATA_HOME/opencode", "auth.json mcp-auth.json"),
        readable=(
            "$XDG_CONFIG_HOME/opencode/*",
            "$XDG_STATE_HOME/opencode/model.json",
            "$XDG_CACHE_HOME/opencode/bin/*",
        ),
        project_folder=".opencode",
        project_ignores=".gitignore bun.lock node_modules package.json package-lock.json",
        adds_schema_to=("opencode.json", "opencode.jsonc", *_inside(".opencode", "opencode.json opencode.jsonc")),
        retrying=r'.*message="stream error".* small=false .*error\.error="(.*)"',
        env={"OPENCODE_PRINT_LOGS": "1", "OPENCODE_LOG_LEVEL": "ERROR"},
        reading_env={"OPENCODE_DISABLE_PROJECT_CONFIG": "1"},
        asking_env={"OPENCODE_PERMISSION": '{"edit": "ask", "bash": "ask", "read": "ask", "webfetch": "ask"}'},
    ),
)


def named_by(runner: str) -> Guest | None:
    name = os.path.basename(runner).lower()
    return next((guest for guest in KNOWN if name in (*guest.runners, guest.command[0])), None)


def guest_of(role: Role) -> Guest:
    """Of a role that has a `command`. A known agent's needs are known however it is started, as with `npx`."""
    programs = [os.path.basename(word).partition("@")[0] for word in role.command]
    known = next((guest for guest in KNOWN if guest.command[0] in programs), Guest(name="", command=()))
    guest = replace(
        known,
        command=role.command,
        hosts=known.hosts + role.agent_hosts,
        writable=known.writable + tuple(path.removeprefix("~/") for path in role.agent_state),
    )
    return guest if guest == known else replace(guest, name=role.name.lower())


def roles_of_installed(worker: Role) -> list[Role]:
    return [
        Role(
            name=guest.name,
            description=f"{guest.title} as a worker",
            prompt=worker.prompt,
            source="bundled",
            path=worker.path,
            worktree=True,
            command=guest.command,
        )
        for guest in KNOWN
        if guest.is_installed
    ]
