"""The demo's model: it streams the script over the OpenAI chat-completions wire."""

import asyncio
import json
import re
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from legion_core.demo.root import root_line
from legion_core.demo.script import Line, Turn, next_line, verdict
from legion_core.demo.story import PARTS

THINKING = 0.5  # seconds before a reply begins
PROSE = 110  # characters a second
CODE = 380
PIECE = 40  # characters of a call's arguments in one chunk
CHARACTERS_A_TOKEN = 4

NO_PART = verdict("The demo's script has no part for me. A real model would do this task.", "not in the script", False)


def reply_to(turn: Turn) -> Line:
    if "You are the root agent" in turn.system:
        return root_line(turn)
    reviews = "You are an independent reviewer" in turn.system  # Legion gives a reviewer its author's task
    part = next((part for part in PARTS if part.task in turn.told[0] and (part.role == "reviewer") == reviews), None)
    return next_line(part, turn) if part else NO_PART


def deltas(line: Line, serial: int) -> Iterator[tuple[dict[str, Any], float]]:
    """Each chunk of a reply, and how long it takes to write at a watchable pace."""
    for word in re.findall(r"\s*\S+", line.text):
        yield {"content": word}, len(word) / PROSE
    for index, (name, arguments) in enumerate(line.calls):
        id = f"aside_{serial}_{index}" if line.number is None else f"line{line.number}_{serial}_{index}"
        yield {"tool_calls": [{"index": index, "id": id, "type": "function", "function": {"name": name}}]}, 0
        text = json.dumps(arguments)
        for start in range(0, len(text), PIECE):
            function = {"arguments": text[start : start + PIECE]}
            yield {"tool_calls": [{"index": index, "function": function}]}, PIECE / CODE


def application(*, paced: bool) -> web.Application:
    async def complete(request: web.Request) -> web.StreamResponse:
        body = await request.read()
        turn = Turn(json.loads(body)["messages"])
        line = reply_to(turn)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        async def send(choice: dict[str, Any], **more: Any) -> None:
            await response.write(f"data: {json.dumps({'choices': [{'index': 0, **choice}], **more})}\n\n".encode())

        await response.prepare(request)
        await asyncio.sleep(THINKING * paced)
        for delta, seconds in deltas(line, len(turn.said)):
            await send({"delta": delta})
            await asyncio.sleep(seconds * paced)
        written = len(line.text) + sum(len(json.dumps(arguments)) for _, arguments in line.calls)
        usage = {"prompt_tokens": len(body) // CHARACTERS_A_TOKEN, "completion_tokens": written // CHARACTERS_A_TOKEN}
        await send({"delta": {}, "finish_reason": "tool_calls" if line.calls else "stop"}, usage=usage)
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", complete)
    return app
