"""Pi's loop, stepped by the engine. The other end of this is legion_agents/pi/extension.js.

Pi stops and asks for three things: the `context` of each model call, `leave` for each tool call, and the `result` of
each of Legion's file and shell tools. So it does nothing unless one of the methods here is being awaited.
"""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Literal

import msgspec

from legion_core.agent.context import AgentContext
from legion_core.backends.pi_process import PiProcess
from legion_core.llm.codec import Json, dumps
from legion_core.llm.failures import from_error, from_response
from legion_core.llm.gateway import Gateway
from legion_core.llm.request import Listener, ModelError, Renew, Request
from legion_core.protocol import messages as m
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import ToolUpdate
from legion_core.protocol.pi_events import delta_from
from legion_core.protocol.pi_messages import for_pi, message_from, result_for, result_from
from legion_core.protocol.tools import ToolResult, ToolSpec, failure

PATIENCE = 60  # seconds for Pi to start, or to give up a run
NOT_BEGUN = "Not run: a pause or an extension ended the turn before this call. Make it again if it is still needed."


class PiSession:
    """`wanted` names the tools of the user's extensions that the agent may have (None: all), less the `denied`."""

    def __init__(
        self, process: PiProcess, context: AgentContext, wanted: tuple[str, ...] | None, denied: tuple[str, ...]
    ) -> None:
        self.process = process
        self._context = context
        self._wanted = wanted
        self._denied = denied
        self.extension_tools: list[str] = []
        self.window = 0
        self._setup: Json | None = None
        self._running = self._echo_due = False
        self._ids = count()
        self._added: list[m.Message] = []  # by extensions, and not yet recorded
        self._ended: dict[str, Json] = {}  # the calls of the last reply that Pi has finished with

    async def set_up(self, request: Request) -> bool:
        """Give Pi the model, prompt and tools of this request. True if it had others, in which case its run ends."""
        own = self._is_own(request)
        setup = {
            "provider": request.model.provider,
            "model": request.model.id,
            "thinking": request.thinking,
            "system": request.system,
            "tools": request.tools,
            "wanted": self._wanted if own else (),
            "denied": [name.lower() for name in self._denied],
        }
        if setup == self._setup:
            return False
        self._setup = None
        await self._end_run()
        records = await self._command({"type": "prompt", "message": f"/legion-setup {dumps(setup).decode()}"})
        said = next((record["statusText"] for record in records if "statusText" in record), None)
        outcome: Json = json.loads(said) if said else {"error": "This pi did not load Legion's extension."}
        if "error" in outcome:
            raise ModelError("exhausted", outcome["error"])
        self._setup = setup
        self.window = outcome.get("window") or 0
        self.extension_tools = outcome["tools"] if own else self.extension_tools
        return True

    async def reply(self, request: Request, listener: Listener, gateway: Gateway, renew: Renew) -> m.AssistantMessage:
        """One model call. Pi retries it as its own settings say, but never sooner than `gateway` allows."""
        await self.set_up(request)
        asked = prompted = retried = False
        error = "Pi ended its run without calling the model."
        while self._running or not (asked or prompted):
            if not self._running:
                await self._start_run(request)
                prompted = True
            match record := await self._next():
                case {"want": "context"}:
                    request = await renew() if asked else request
                    while await gateway.clearance(request.model, listener):
                        request = await renew()
                    if await self.set_up(request):  # another model was chosen during the wait
                        asked = prompted = False
                        continue
                    if self._is_own(request):
                        self._record_added()
                    asked = True
                    self._ended.clear()
                    listener.started()
                    self._answer(record, list(map(for_pi, request.messages)))
                case {"want": "notice", "status": status, "headers": headers}:
                    failed = from_response(status, {name.title(): value for name, value in headers.items()}, b"")
                    gateway.share_limit(request.model, await gateway.credentials(request.model), failed)
                    self._answer(record, True)
                case {"want": _}:  # for a call that the engine has dealt with
                    self._answer(record, False)
                case {"type": "message_update", "assistantMessageEvent": update} if delta := delta_from(update):
                    listener.streamed(delta)
                case {"type": "message_end", "message": {"role": "assistant"} as raw} if asked or prompted:
                    if raw["stopReason"] in ("stop", "length", "toolUse"):
                        return _priced(raw, request)
                    if (usage := _priced(raw | {"content": []}, request).usage).total_tokens:
                        listener.spend(usage)
                    error = self.process.masked(raw.get("errorMessage") or f"The reply was {raw['stopReason']}.")
                case {"type": "auto_retry_start"}:
                    retried = True
                    listener.retrying(record["attempt"], record["delayMs"] / 1000, f"{request.model.name}: {error}")
                case {"type": "response", "id": "run"} if record.get("data", {}).get("disposition") != "started":
                    self._running = False
                    error = self.process.masked(record.get("error") or "An extension took the prompt for itself.")
        raise ModelError(_kind_of(error, retried), f"{request.model.name}: {error}")

    async def call(self, call: m.ToolCall, run: Callable[[m.ToolCall], Awaitable[ToolResult]]) -> ToolResult:
        """Take a call through Pi, whose extensions may block it or change it. `run` runs Legion's own tools."""
        while call.id not in self._ended and self._running:
            match record := await self._next():
                case {"want": "leave", "id": call_id, "name": name, "nested": nested}:
                    own = (nested or call_id == call.id) and any(name == tool.name for tool in self._file_tools())
                    # Pi asks about all the calls of a reply at once if none of them is Legion's.
                    self._answer(record, own or name in self.extension_tools)
                case {"want": "result", "id": call_id, "name": name, "arguments": arguments}:
                    self._answer(record, result_for(await run(m.ToolCall(call_id, name, arguments))))
                case {"want": _}:
                    self.abort()
                case {"type": "tool_execution_update", "partialResult": dict(partial)} if (
                    record["toolCallId"] == call.id
                ):
                    with suppress(msgspec.ValidationError):
                        content = result_from(partial, False).content
                        texts = [block.text for block in content if isinstance(block, m.Text)]
                        text = self.process.masked("\n".join(texts))
                        self._context.emit(ToolUpdate(self._context.key, call.id, text))
        if (end := self._ended.pop(call.id, None)) is None:
            return failure(NOT_BEGUN)
        try:
            if usage := end["result"].get("usage"):
                self._context.spend(msgspec.convert(usage, m.Usage))
            return result_from(end["result"], end["isError"])
        except msgspec.ValidationError as error:
            return failure(Refusal("TOOL_FAILED", f"An extension gave a result that cannot be read: {error}"))

    async def settle(self) -> bool:
        """Wait for Pi to end its run. True if, instead, an extension has given the model more to answer."""
        more = False
        while self._running:
            if "want" in await self._next():
                more = bool(self._added)
                await self._end_run()
        if more:
            self._record_added()
        return more

    def abort(self) -> None:
        self._running = False
        self.process.dismiss_dialogs()
        self.process.send({"type": "abort"})

    def _file_tools(self) -> list[ToolSpec]:
        return [tool for tool in self._context.request().tools if not self._context.is_tree_tool(tool.name)]

    def _is_own(self, request: Request) -> bool:
        """Whether it is for the agent's conversation, and not for a summary of that."""
        return request.messages is self._context.messages

    def _record_added(self) -> None:
        while self._added:
            self._context.record(self._added.pop(0))

    async def _start_run(self, request: Request) -> None:
        """The prompt is only for extensions to see. The space keeps it from being taken for one of their commands."""
        await self._end_run()
        told = (one for one in reversed(request.messages) if isinstance(one, m.UserMessage | m.CustomMessage))
        text = next(filter(None, map(m.text_of, told)), "Go on.")
        self._running = self._echo_due = True
        self.process.send({"type": "prompt", "id": "run", "message": f" {text}" if text.startswith("/") else text})

    async def _end_run(self) -> None:
        """Also one that an extension has started by itself."""
        self._running = False
        await self._command({"type": "abort"})

    async def _command(self, command: Json) -> list[Json]:
        """Returns what came before its response."""
        name = str(next(self._ids))
        records = list[Json]()
        self.process.send(command | {"id": name})
        try:
            async with asyncio.timeout(PATIENCE):
                while (record := await self._next()).get("id") != name or record["type"] != "response":
                    records.append(record)
                    if "want" in record:
                        self.process.respond(record["request"], {"cancelled": True})
        except TimeoutError:
            raise Refusal("PI_FAILED", f"pi gave no answer in {PATIENCE} s.") from None
        return records

    async def _next(self) -> Json:
        match record := await self.process.receive():
            case {"type": "extension_ui_request", "placeholder": question}:
                return {**json.loads(question), "type": "want", "request": record}
            case {"type": "agent_settled"}:
                self._running = False
            case {"type": "tool_execution_end"}:
                self._ended[record["toolCallId"]] = record
            case {"type": "message_end", "message": {"role": "user"}} if self._echo_due:
                self._echo_due = False
            case {"type": "message_end", "message": {"role": "user" | "custom"} as raw}:
                with suppress(msgspec.ValidationError):
                    self._added.append(message_from(raw))
        return record

    def _answer(self, want: Json, value: object) -> None:
        self.process.respond(want["request"], {"value": dumps(value).decode()})


def _kind_of(error: str, retried: bool) -> Literal["refused", "overflow", "exhausted"]:
    """Pi gives only words, with any status near their start. It does not retry a spent quota or subscription."""
    found = re.match(r"\D{0,40}\b([45]\d\d)\b", error)
    kind = from_error(error, int(found[1]) if found else None).kind
    spent = kind == "exhausted" or (found and kind == "transient") or "usage limit" in error.lower()
    return "overflow" if kind == "overflow" else "exhausted" if retried or spent else "refused"


def _priced(raw: Json, request: Request) -> m.AssistantMessage:
    """Pi says that a model costs nothing when it knows no price."""
    try:
        reply = msgspec.convert(raw, m.AssistantMessage, strict=False)
    except msgspec.ValidationError as error:
        raise ModelError("refused", f"{request.model.name}: Pi's reply cannot be read: {error}") from None
    reply.usage.priced = reply.usage.cost.total > 0 or request.model.price is not None
    return reply
