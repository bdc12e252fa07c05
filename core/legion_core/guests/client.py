"""The client's side of the Agent Client Protocol, for one session."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any, Literal, TypeVar

from msgspec import Struct, ValidationError, convert

from legion_core.config.guests import Guest
from legion_core.guests.program import Program
from legion_core.guests.sdk import PROTOCOL_VERSION, Connection, RequestError
from legion_core.llm.codec import Json
from legion_core.protocol.errors import Refusal

M = TypeVar("M", bound=Struct)
START_SECONDS = 90.0  # for each answer before its first prompt; `npx` may be fetching it
_ABOUT = {"name": "legion", "version": version("legion-tui")}
_AUTH_REQUIRED = -32000
_QUOTA_EXCEEDED = -32003


# What Legion reads of the protocol's messages, under the protocol's names.


class InitializeResponse(Struct, rename="camel"):
    protocol_version: int
    agent_capabilities: Any = None  # the protocol has a malformed one read as absent


class NewSessionResponse(Struct, rename="camel"):
    session_id: str


class PromptResponse(Struct, rename="camel"):
    stop_reason: Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
    usage: Any = None


class PermissionOption(Struct, rename="camel"):
    option_id: str
    kind: str


class RequestPermissionRequest(Struct, rename="camel"):
    tool_call: Json
    options: list[PermissionOption]


class Client:
    """Each method raises Refusal, with the cause. `permits` is asked about each call that the agent asks about."""

    def __init__(self, guest: Guest, program: Program, permits: Callable[[Json], Awaitable[bool]]) -> None:
        self.session = ""
        self.takes_images = False
        self._guest = guest
        self._program = program
        self._permits = permits
        self._reopen = ""  # the method by which it goes on in a session, if it can
        self._connection = Connection(self._answer, program)

    async def initialize(self) -> None:
        can: Json = {"session": {"notices": {}}}  # or its warnings would come as part of its answer
        hello = {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": can, "clientInfo": _ABOUT}
        answer = self._read(InitializeResponse, await self._ask_at_start("initialize", hello))
        if answer.protocol_version != PROTOCOL_VERSION:
            raise self._failure(f"speaks version {answer.protocol_version} of the protocol, not {PROTOCOL_VERSION}.")
        match answer.agent_capabilities:
            case {"sessionCapabilities": {"resume": {}}}:
                self._reopen = "session/resume"
            case {"loadSession": True}:
                self._reopen = "session/load"
        match answer.agent_capabilities:
            case {"promptCapabilities": {"image": True}}:
                self.takes_images = True

    async def open(self, earlier: str, cwd: str, servers: list[Json], model: str) -> None:
        """Goes on in the `earlier` session, if it can. Else `session` is a new one."""
        place = {"cwd": cwd, "mcpServers": servers}
        if earlier and self._reopen:
            with suppress(Refusal):
                opened = await self._ask_at_start(self._reopen, place | {"sessionId": earlier})
                self.session = earlier
        if not self.session:
            opened = await self._ask_at_start("session/new", place)
            self.session = self._read(NewSessionResponse, opened).session_id
        if self._guest.mode:
            await self._ask_at_start("session/set_mode", {"sessionId": self.session, "modeId": self._guest.mode})
        if model:
            await self._set_model(model, opened)

    async def _set_model(self, model: str, opened: object) -> None:
        """Gemini CLI has only the protocol's earlier method."""
        try:
            if isinstance(opened, dict) and "models" in opened and "configOptions" not in opened:
                await self._ask_at_start("session/set_model", {"sessionId": self.session, "modelId": model})
            else:
                choice = {"sessionId": self.session, "configId": "model", "value": model}
                await self._ask_at_start("session/set_config_option", choice)
        except Refusal as refusal:
            raise Refusal("MODEL_NOT_FOUND", f"Its model could not be set to {model}: {refusal.message}") from None

    async def prompt(self, blocks: list[Json]) -> tuple[str, Json]:
        """Why it stopped, and its tokens if it counts them."""
        answer = await self._ask("session/prompt", {"sessionId": self.session, "prompt": blocks})
        end = self._read(PromptResponse, answer)
        return end.stop_reason, end.usage if isinstance(end.usage, dict) else {}

    async def cancel(self) -> None:
        with suppress(ConnectionError):
            await self._connection.send_notification("session/cancel", {"sessionId": self.session})

    async def close(self) -> None:
        await self._connection.close()

    async def _ask_at_start(self, method: str, params: Json) -> Any:
        try:
            async with asyncio.timeout(START_SECONDS):
                return await self._ask(method, params)
        except TimeoutError:
            self._program.fail(f"was silent: it gave no answer to {method} in {START_SECONDS:g} s.")
            raise Refusal("AGENT_FAILED", self._program.fault.result()) from None

    async def _ask(self, method: str, params: Json) -> Any:
        try:
            return await self._connection.send_request(method, params)
        except ConnectionError:
            self._program.fail("broke the protocol.")
            raise Refusal("AGENT_FAILED", self._program.fault.result()) from None
        except RequestError as error:
            raise self._failure(self._cause(error)) from None

    def _cause(self, error: RequestError) -> str:
        said = f"{error} {json.dumps(error.data) if error.data else ''}"[:1000].strip()
        if error.code == _AUTH_REQUIRED:
            cure = f"Run `{self._guest.sign_in}`" if self._guest.sign_in else "Sign in with its own program"
            return f"is not signed in ({said}). {cure}, or name its key's variable in subagents.legion.passEnv."
        return f"has reached its usage limit: {said}" if error.code == _QUOTA_EXCEEDED else f"failed: {said}"

    def _read(self, shape: type[M], answer: Any) -> M:
        try:
            return convert(answer, shape)
        except ValidationError:
            why = f"broke the protocol. This is no {shape.__name__}: {json.dumps(answer)[:200]}"
            raise self._failure(why) from None

    def _failure(self, why: str) -> Refusal:
        return Refusal("AGENT_FAILED", f"{self._program.name} {why}")

    async def _answer(self, method: str, params: Any, is_notification: bool) -> Json:
        """It is offered no files and no terminal: it has its own, in its workspace."""
        if method != "session/request_permission":
            raise RequestError.method_not_found(method)
        try:
            request = convert(params, RequestPermissionRequest)
        except ValidationError as error:
            raise RequestError.invalid_params({"details": str(error)}) from None
        # Never "always": the next call must come to Legion's rules too.
        wanted = "allow_once" if await self._permits(request.tool_call) else "reject_once"
        chosen = next((option.option_id for option in request.options if option.kind == wanted), None)
        return {"outcome": {"outcome": "cancelled"} if chosen is None else {"outcome": "selected", "optionId": chosen}}
