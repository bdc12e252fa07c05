"""Every subcommand and flag, as data: the parser, `--help`, shell completion and the docs are all made from it."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

Argument = tuple[tuple[str, ...], dict[str, Any]]
Run = Callable[[argparse.Namespace], int | None]  # carries a subcommand out, and gives its exit code


class Subcommand:
    def __init__(self, help: str, *arguments: Argument) -> None:
        self.help = help
        self.arguments = arguments


def argument(*names: str, **settings: Any) -> Argument:
    return names, settings


def flag(*names: str, help: str) -> Argument:
    return argument(*names, action="store_true", help=help)


def amount(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text.lstrip("$"))) < float("inf"):
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more, such as 20 or 7.50")


LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
FILES = ("settings", "models", "mcp", "teams", "card", "skill", "template", "personas", "plan", "task", "theme")
SECTIONS = (
    "summary", "files", "extensions", "models", "spawn", "cluster", "memory", "tools", "permissions", "storage",
    "runtime", "checks", "errors", "next",
)  # fmt: skip

JSON = flag("--json", help="print JSON")
SESSION = argument("--session", metavar="ID", help="the session (default: the project's latest)")
NAME = argument("name", metavar="NAME", help="an agent's id, or a short name")
ANY_NAME = argument("name", metavar="NAME", nargs="?", help="an agent's id, or a short name")
ID = argument("session", metavar="ID", nargs="?", help="the session (default: the project's latest)")
TRUST = (
    argument("--approve", action="store_const", const=True, help="trust the project's configuration for this run"),
    argument(
        "--no-approve",
        action="store_const",
        const=False,
        dest="approve",
        help="ignore the project's configuration for this run",
    ),
)
ENGINE = (
    argument("--model", metavar="PROVIDER/ID[:LEVEL]", help="the root's model"),
    argument(
        "--agent", dest="model", type="acp/{}".format, metavar="NAME", help="another agent as the root, such as codex"
    ),
    argument("--provider", metavar="PROVIDER", help="the provider, if --model does not name it"),
    argument("--thinking", choices=LEVELS, metavar="LEVEL", help=", ".join(LEVELS)),
    argument("--team", metavar="TEAM", help="a roster team"),
    *TRUST,
    argument("--allow", metavar="RULE", action="append", help="a permission rule, such as 'Bash(git push:*)'"),
    argument("--permission-mode", choices=("auto", "ask", "plan"), help="the mode to start in"),
    flag("--merge", help="consent, beforehand, to merging into your branch"),
    argument("--max-cost", type=amount, metavar="USD", help="pause the tree at this cost (0: no cap)"),
    argument("--timeout", type=amount, metavar="MINUTES", help="pause the tree after this long"),
)
RUN = (
    flag("-c", "--continue", help="go on with the project's latest session"),
    argument("-r", "--resume", metavar="ID", nargs="?", const="", help="go on with a chosen session"),
    *ENGINE,
)
MAIN = (
    argument("prompt", metavar="PROMPT", nargs="*", help="the first message, or a /command"),
    flag("-p", "--print", help="no screen: print the answer, and exit when all work has ended"),
    argument(
        "--mode",
        choices=("text", "json", "rpc"),
        default="text",
        help="plain text, Pi's JSON events, or its RPC protocol",
    ),
    *RUN,
    argument("--tools", metavar="A,B", help="the root's tools, besides legion_mail and legion_tree"),
    argument("--append-system-prompt", metavar="TEXT|FILE", action="append", help="add to the root's prompt"),
    flag("--no-session", help="keep no record, unless there is unmerged work"),
    flag("-v", "--version", help="print the version"),
)
UNSURE_TOO = flag("--all", help="also take back the files that you may have saved during a command")
MR_ACTIONS = {
    "list": "this session's merge requests",
    "show": "its evidence, comments and diff",
    "comment": "on FILE[:LINES], or on all of it, with -m",
    "reject": "send it back with your comments and -m; with neither, reject it",
    "drop": "take FILE[:LINE] out, and check the rest",
    "restore": "put back the last drop",
    "update": "take in your edits to its worktree, and check them",
    "reword": "give it the commit message in -m",
    "review": "have a new reviewer judge it",
    "pick": "offer another of a race's attempts",
    "merge": "check it on your branch, and commit it there",
    "apply": "write it to your files, with no commit",
    "publish": "push it, and open or update its pull request",
    "sync": "give its pull request's comments and failing checks to its author",
}
SKIP_OVERLAPS = flag("--skip-overlaps", help="leave the files in which your later edits overlap, and do the rest")

SUBCOMMANDS = {
    "demo": Subcommand(
        "watch a goal become a verified merge; needs no key", flag("--headless", help="no screen, at full speed")
    ),
    "attach": Subcommand(
        "open the app on a session, and resume nothing",
        ID,
        argument("--agent", metavar="NAME", help="open on this agent"),
    ),
    "acp": Subcommand("serve an editor, on the Agent Client Protocol", *ENGINE),
    "replay": Subcommand("play a session back", ID),
    "inbox": Subcommand(
        "show all that waits for you, in every session",
        flag("--all", help="in every project"),
        argument("--dismiss", metavar="ID", help="hide that session's failures, blocked tasks and pause"),
        JSON,
    ),
    "sessions": Subcommand("list the project's sessions", flag("--all", help="the older ones too"), JSON),
    "status": Subcommand("show the tree, or one agent", ANY_NAME, SESSION, JSON),
    "log": Subcommand("show launches, phases, mail, ends and merges", SESSION, JSON),
    "stop": Subcommand(
        "stop an agent and its subtree, or all work",
        ANY_NAME,
        flag("--force", help="skip the grace period"),
        SESSION,
    ),
    "pause": Subcommand("pause the tree; `legion -c` resumes it", SESSION),
    "diff": Subcommand(
        "show what agents changed in your checkout, or one agent's work so far",
        ANY_NAME,
        flag("--turn", help="only the latest turn"),
        SESSION,
    ),
    "undo": Subcommand("put the files back as they were before the last turn", SKIP_OVERLAPS, UNSURE_TOO),
    "redo": Subcommand("take back the last undo", SKIP_OVERLAPS),
    "path": Subcommand("print an agent's working directory", NAME, SESSION),
    "mr": Subcommand(
        "list, read, comment on, change and decide merge requests",
        argument("action", choices=MR_ACTIONS, nargs="?", default="list"),
        argument("name", metavar="NAME", nargs="?", help="its agent; NAME@COMMIT takes only that commit"),
        argument("what", metavar="WHAT", nargs="?", help="FILE[:LINES], a race's attempt, or a plan's commit"),
        flag("--all", help="with merge: every one that is open for your branch"),
        flag("--each", help="with publish: a pull request for each of a plan's tasks"),
        flag("--answers", help="with publish: also post its answers to reviewers"),
        argument(
            "--with",
            dest="with_commits",
            metavar="COMMIT,…",
            default="",
            help="with publish: your unpushed commits that may go too",
        ),
        argument("-m", "--message", default="", help="a comment, a commit message, or a note that sends the work back"),
        SESSION,
        JSON,
    ),
    "try": Subcommand(
        "open your shell, or run a command, in a ready copy of a merge request",
        argument("name", metavar="NAME", nargs="?", help="its agent"),
        argument("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="what to run in place of a shell"),
        SESSION,
    ),
    "check": Subcommand(
        "run the project's checks on your own work, and grade it",
        argument("ref", metavar="REF", nargs="?", help="a branch to check, or a commit to check your work since"),
        flag("--review", help="have a reviewer read it too"),
        *TRUST,
        JSON,
    ),
    "plan": Subcommand(
        "break a goal into tasks and run them to one merge request",
        argument("goal", metavar="GOAL|FILE", nargs="*", help="a goal, or a file of tasks"),
        flag("-y", "--yes", help="dispatch without asking"),
        argument("--max-workers", type=int, metavar="N", help="how many tasks run at once; turns the ramp off"),
        argument("--verify", metavar="CMD", action="append", default=[], help="a check for every task; repeatable"),
        flag("--no-review", help="merge tasks without a reviewer"),
        *RUN,
    ),
    "stats": Subcommand("show how each role and model has done in this project", JSON),
    "tasks": Subcommand("list the task board", SESSION, JSON),
    "agents": Subcommand("list the roles", *TRUST, JSON),
    "models": Subcommand("list the usable models", *TRUST, JSON),
    "login": Subcommand(
        "sign in, to use your ChatGPT plan",
        flag("--other-account", help="not the account or workspace that signed in before"),
    ),
    "logout": Subcommand("sign out of ChatGPT"),
    "schema": Subcommand(
        "print the JSON Schema of a kind of file that you write",
        argument("kind", metavar="KIND", nargs="?", default="settings", choices=FILES, help=", ".join(FILES)),
    ),
    "doctor": Subcommand(
        "check the set-up, and say how to fix it",
        argument("section", metavar="SECTION", nargs="?", type=str.lower, choices=SECTIONS, help=", ".join(SECTIONS)),
        *TRUST,
        JSON,
    ),
    "export": Subcommand(
        "write an agent's transcript as a Pi session file, or as a web page",
        NAME,
        argument(
            "-o", "--output", metavar="FILE", help="a name that ends in .html gets the page (default: standard output)"
        ),
        flag("--rewound", help="the conversation as it was before its latest rewind"),
        SESSION,
    ),
    "gc": Subcommand(
        "remove merged worktrees and old spill files",
        argument("--delete", metavar="ID", help="delete this session, its transcripts and its unmerged work"),
    ),
    "completion": Subcommand("print a shell's completion script", argument("shell", choices=("bash", "zsh", "fish"))),
}


def parse(words: list[str]) -> tuple[str | None, argparse.Namespace]:
    """The subcommand, if there is one, and the arguments."""
    name = words[0] if words and words[0] in SUBCOMMANDS else None
    words = words[bool(name) :]
    # The options after the command to `try` are its own. And argparse forgets a `--` between its two passes.
    if name == "try" or "--" in words:
        return name, parser_for(name).parse_args(words)
    return name, parser_for(name).parse_intermixed_args(words)  # so that options may follow a prompt


def parser_for(name: str | None) -> argparse.ArgumentParser:
    """Only the parser that is needed is built."""
    # Each argument is checked with a formatter, and one that is told no width imports `shutil` to find it.
    parser = argparse.ArgumentParser(formatter_class=partial(argparse.HelpFormatter, width=80), allow_abbrev=False)
    for names, settings in SUBCOMMANDS[name].arguments if name else MAIN:
        parser.add_argument(*names, **settings)
    if name:
        parser.prog = f"legion {name}"
        parser.description = SUBCOMMANDS[name].help
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        if name == "mr":
            parser.epilog = "\n".join(["actions:", *(f"  {action:<10}{does}" for action, does in MR_ACTIONS.items())])
    else:
        listing = "\n".join(f"  {name:<12}{command.help}" for name, command in SUBCOMMANDS.items())
        parser.prog = "legion"
        parser.usage = "legion [options] [PROMPT]\n       legion COMMAND [--help]"
        parser.description = "Run trees of coding agents that deliver reviewed, verified merge requests."
        parser.epilog = f"commands:\n{listing}"
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
    return parser
