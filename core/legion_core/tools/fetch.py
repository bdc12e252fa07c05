"""The `fetch` tool."""

from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.system.masking import mask
from legion_core.tools.tool import Context, Tool, cut, fitting


class Fetch(Arguments):
    url: str


async def fetch(arguments: Fetch, context: Context) -> ToolResult:
    from legion_core.tools.web import page_text  # aiohttp must stay out of the processes that never fetch

    text = mask(await page_text(arguments.url), context.shell.secrets)
    lines = text.split("\n")
    shown = fitting(lines)
    if len(shown) == len(lines):
        return answer(text or "[The page has no text]")
    start = cut("\n".join(lines[: len(shown) + 1]))
    return answer(f"{start}\n\n[The page is cut here: it has {len(text):,} characters]")


TOOL = Tool("fetch", "Get the text of a public web page (http or https), up to 50 KB.", Fetch, fetch)
