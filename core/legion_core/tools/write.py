"""The `write` tool."""

from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.tools.change import BOM, change
from legion_core.tools.tool import Context, Tool


class Write(Arguments):
    path: str
    content: str


async def write(arguments: Write, context: Context) -> ToolResult:
    content = arguments.content
    diff = await change(arguments.path, context, lambda old: in_style_of(old, content), size=len(content), create=True)
    return answer(f"Wrote {arguments.path}", diff=diff)


def in_style_of(old: str, new: str) -> str:
    """`new` with the BOM and the usual line ending of `old`, neither of which `read` shows."""
    if old.startswith(BOM):
        new = BOM + new.removeprefix(BOM)
    if "\n" in old:
        new = new.replace("\r\n", "\n")
    return new.replace("\n", "\r\n") if old.count("\r\n") * 2 > old.count("\n") else new


TOOL = Tool(
    "write", "Create or overwrite a file, making its folders. To change part of a file, use edit.", Write, write
)
