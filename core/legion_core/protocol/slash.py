"""The one registry of slash commands. It feeds completion, help, the palette and `-p`.

The app opens a screen for those that have one; everything else goes to the engine as a Prompt.
"""

from typing import Literal

from msgspec import Struct


class Slash(Struct, frozen=True):
    name: str
    usage: str
    help: str
    words: tuple[str, ...] = ()  # fixed first arguments, for completion
    takes_agent: bool = False  # whether agent names complete its arguments
    source: Literal["app", "engine", "skill", "prompt"] = "app"  # what carries it out, as ListSlashes tells
    path: str = ""  # of a skill or a prompt template


_LEGION = ("--tree", "status", "stop", "doctor", "team")
_PERSONA = ("onboard", "quick-start", "init", "use", "status", "clear", "doctor")

SLASHES = (
    Slash("legion", "[NAME | --tree | status | stop | doctor | team]", "See and control the tree", _LEGION, True),
    Slash("mr", "[NAME]", "Review and merge the merge requests", takes_agent=True),
    Slash("inbox", "", "See all that waits for you, in every session"),
    Slash("diff", "[NAME]", "Show what agents changed in your checkout, or one agent's work", takes_agent=True),
    Slash(
        "undo",
        "[--skip-overlaps]",
        "Put the files back as they were before the last turn",
        ("--skip-overlaps", "--all"),
    ),
    Slash("redo", "[--skip-overlaps]", "Take back the last undo", ("--skip-overlaps",)),
    Slash("rewind", "[NAME]", "Go back to an earlier turn: files, conversation or both", takes_agent=True),
    Slash("fork", "", "Go on from here in a new session"),
    Slash("check", "[REF] [--review]", "Run the project's checks on your own work, and grade it", ("--review",)),
    Slash("budget", "[USD]", "Show cost by subtree, or set the cap"),
    Slash("race", "[N | a,b,c] TASK", "Give one task to several agents, and let the tests pick"),
    Slash("plan", "GOAL | FILE | -c", "Break a goal into tasks and run them; -c goes on with the last plan"),
    Slash(
        "agents",
        "[teammate-status | release | shutdown NAME]",
        "Open the Team Hub's agents, or manage a teammate",
        ("teammate-status", "release", "shutdown"),
        True,
    ),
    Slash("tasks", "", "Open the task board"),
    Slash("model", "[PROVIDER/ID]", "Choose the root's model"),
    Slash("login", "", "Sign in with ChatGPT, or add a provider's key"),
    Slash("logout", "", "Sign out of ChatGPT"),
    Slash("thinking", "[LEVEL]", "Set how hard it thinks", ("off", "minimal", "low", "medium", "high", "xhigh", "max")),
    Slash("compact", "[FOCUS]", "Summarise the older turns"),
    Slash("find", "[TEXT]", "Search the transcript"),
    Slash("history", "", "Search your earlier messages"),
    Slash("editor", "", "Write the message in $EDITOR"),
    Slash("ps", "", "See and stop what runs in the background"),
    Slash("context", "", "Show what fills the root's window, and how much was cached"),
    Slash("init", "[FOCUS]", "Have the root draft AGENTS.md"),
    Slash("name", "[NAME]", "Name this session"),
    Slash("new", "", "Start a new session"),
    Slash("resume", "[ID]", "Open another session, or go on with this one"),
    Slash("reload", "", "Reread settings, roles, skills and models"),
    Slash(
        "mcp",
        "[login | logout | reconnect NAME]",
        "Show MCP servers, or sign in to one",
        ("login", "logout", "reconnect"),
    ),
    Slash(
        "permissions",
        "[allow | ask | deny | remove RULE | mode MODE]",
        "List or change the rules for what agents may do",
        ("allow", "ask", "deny", "remove", "mode"),
    ),
    Slash("trust", "", "Trust this project's configuration"),
    Slash("theme", "[NAME]", "Choose a colour theme"),
    Slash("peer-inbox", "[approve | refuse KEY]", "Messages from other sessions", ("approve", "refuse")),
    Slash("team", "[NAME | normal]", "Show or pick a model preset", ("normal",)),
    Slash("teams-settings", "", "Edit team settings"),
    Slash("teams-backend", "[auto | headless]", "Choose whether agents may open tmux panes", ("auto", "headless")),
    Slash("persona", "onboard | quick-start | use NAME | status | clear | doctor", "Set up and use personas", _PERSONA),
    Slash("persona-list", "", "List this project's personas"),
    Slash("persona-roundtable", "QUESTION", "Put a question to several specialists"),
    Slash("generalist", "[REQUEST]", "Ask the primary generalist"),
    Slash("scout-guard", "", "Remind the root to delegate long searches"),
    Slash("no-scout-guard", "", "Turn that reminder off"),
    Slash("detach", "", "Leave, and let the work go on"),
    Slash("help", "", "Show keys and commands"),
    Slash("quit", "", "Pause the work and leave"),
)

# With `-p` and no `-c`, these are about the project's latest session, like the subcommands that they mirror.
ABOUT_A_SESSION = ("legion", "mr", "diff", "budget", "agents", "tasks", "peer-inbox", "undo", "redo", "fork")

ALIASES = {"legion-status": "legion status", "legion-stop": "legion stop"}


def split_slash(line: str) -> tuple[str, str] | None:
    """The command's name and the rest of the line, or None if the line is no command (`/etc/hosts is wrong`)."""
    if not line.startswith("/") or not line[1:2].strip():
        return None
    name, *rest = line[1:].split(maxsplit=1)
    if (name := name.lower()) in ALIASES:
        return split_slash(" ".join([f"/{ALIASES[name]}", *rest]))
    return None if "/" in name else (name, "".join(rest).strip())
