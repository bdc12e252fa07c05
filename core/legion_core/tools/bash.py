"""The `bash` tool."""

from typing import Annotated

from msgspec import Meta

from legion_core.protocol.messages import Text
from legion_core.protocol.tools import Arguments, ToolResult
from legion_core.system.process import run_shell
from legion_core.tools.tool import Context, Tool

DEFAULT_TIMEOUT = 600
MAX_TIMEOUT = 24 * 3600


class Bash(Arguments):
    command: str
    timeout: Annotated[float, Meta(ge=0, description=f"Seconds, default {DEFAULT_TIMEOUT}")] = 0


class CheckoutBash(Bash):
    """As it is offered in the user's checkout. The engine reads `outside`, and decides on the call's access."""

    outside: Annotated[str, Meta(description="Why it must leave the sandbox; asks the user")] = ""


async def bash(arguments: Bash, context: Context) -> ToolResult:
    timeout = min(arguments.timeout or DEFAULT_TIMEOUT, MAX_TIMEOUT)
    finished = await run_shell(arguments.command, context.shell, timeout, context.on_output)
    text = finished.output or "(no output)"
    if finished.code:
        ending = f"timed out after {timeout:g} seconds" if finished.timed_out else f"exited with code {finished.code}"
        text = f"{finished.output.rstrip()}\n\nCommand {ending}".lstrip("\n")
    if not (left := finished.background):
        return ToolResult([Text(text)], finished.code != 0)
    stop = f"`kill -TERM -- -{left.group}` stops its process group"
    text = f"{text.rstrip()}\n[Still running in the background; {stop}. Read its later output in {left.log}]"
    details = {"background": {"name": left.name, "log": left.log, "command": arguments.command[:500]}}
    return ToolResult([Text(text)], finished.code != 0, details)


TOOL = Tool(
    "bash",
    "Run a command in a new shell in the working directory, with no stdin. Gives stdout + stderr; past 50 KB, both "
    "ends and the rest's path. Background jobs run on; a subagent's end with it.",
    Bash,
    bash,
)
