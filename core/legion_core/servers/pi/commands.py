"""Pi's RPC commands, each carried out on the root."""

import asyncio
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from legion_core.engine.local import Local
from legion_core.protocol import commands as cmd
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import CompactionSummary, Image, Level, UserMessage, text_of
from legion_core.protocol.pi_messages import Json, entries, entry_id
from legion_core.protocol.records import Node
from legion_core.servers.page import page, save
from legion_core.servers.pi import reports
from legion_core.servers.pi.rpc_stream import NOTHING, RpcStream, queues

T = TypeVar("T")
_REQUIRED: Any = object()

LASTING = ("set_steering_mode", "set_follow_up_mode", "set_auto_compaction", "set_auto_retry")  # past a session's end
NO_TREE = "get_tree is unsupported. A session has one branch, which get_entries lists."


def field(command: Json, name: str, shape: type[T] | Any, default: T = _REQUIRED) -> T:
    if command.get(name) is None and default is not _REQUIRED:
        return default
    try:
        value: T = msgspec.convert(command.get(name), shape)
    except msgspec.ValidationError as error:
        raise Refusal("INVALID_PARAMS", f"`{name}` of {command['type']}: {error}.") from None
    return value


class Commands:
    """Carries out the commands that stay in one session."""

    def __init__(self, engine: Local, stream: RpcStream) -> None:
        self.stream = stream
        self.lasting: dict[str, Json] = {}
        self._engine = engine
        self._send = engine.send
        self._shells: set[asyncio.Task[Any]] = set()

    async def obey(self, command: Json) -> None:
        name = command["type"]
        is_message = name == "prompt" and not str(command.get("message")).startswith(("/", "!"))
        starts_run = is_message and not _busy((await self._send(cmd.ShowRoot())).node)
        with self.stream.holding() if starts_run else nullcontext():
            self.stream.respond(command, await self._carry_out(command))
        await self.stream.learn_model()
        if name in LASTING:
            self.lasting[name] = command

    async def follow(self, earlier: "Commands") -> None:
        self.lasting = earlier.lasting
        for command in self.lasting.values():
            await self._carry_out(command)

    async def _carry_out(self, command: Json) -> object:
        """Returns the response's data."""
        match command["type"]:
            case "prompt":
                return await self._prompt(command)
            case "steer" | "follow_up":
                return await self._say(command, follow_up=command["type"] == "follow_up")
            case "abort":
                await self._abort()
            case "clear_queue":
                root = await self._send(cmd.ShowRoot())
                await self._send(cmd.ClearQueue())
                return queues(root.steering, root.follow_ups)
            case "set_steering_mode":
                await self._send(cmd.Configure(steering_singly=_singly(command)))
            case "set_follow_up_mode":
                await self._send(cmd.Configure(follow_ups_singly=_singly(command)))
            case "get_state":
                return await self._state()
            case "get_messages":
                return await self._messages()
            case "get_tree":
                raise Refusal("UNSUPPORTED", NO_TREE)
            case "get_fork_messages":
                return await self._fork_messages()
            case "get_entries":
                return await self._entries(command)
            case "get_last_assistant_text":
                return {"text": reports.last_answer(await self._send(cmd.ReadMessages()))}
            case "get_session_stats":
                return reports.statistics(self.stream, await self._send(cmd.ReadMessages()), await self._model())
            case "export_html":
                return await self._export_html(command)
            case "get_commands":
                project = self.stream.session.project
                return {"commands": [reports.command_object(slash, project) for slash in await self.stream.slashes()]}
            case "set_session_name":
                name = await self._send(cmd.Rename(field(command, "name", str, "")))
                self.stream.write([{"type": "session_info_changed", "name": name}])
            case "get_available_models":
                return {"models": list(map(reports.model_object, await self._send(cmd.DescribeModels(all=True))))}
            case "set_model":
                provider: str = field(command, "provider", str)
                await self._send(cmd.SetModel(f"{provider}/{field(command, 'modelId', str)}"))
                return await self._model()
            case "cycle_model":
                return await self._cycle_model()
            case "get_available_thinking_levels":
                return {"levels": await self._levels()}
            case "set_thinking_level":
                await self._send(cmd.SetModel(thinking=field(command, "level", Level)))
            case "cycle_thinking_level":
                return await self._cycle_thinking_level()
            case "compact":
                return await self._compact(command)
            case "set_auto_compaction":
                await self._send(cmd.Configure(auto_compaction=field(command, "enabled", bool)))
            case "set_auto_retry":
                await self._send(cmd.Configure(auto_retry=field(command, "enabled", bool)))
            case "abort_retry":
                if self.stream.narrator.attempt:
                    await self._abort()
            case "bash":
                return await self._bash(command)
            case "abort_bash":
                for task in self._shells:
                    task.cancel()
            case unknown:
                raise Refusal("NOT_FOUND", f"Unknown command: {unknown}")
        return NOTHING

    async def _model(self) -> Json | None:
        return next(map(reports.model_object, await self._send(cmd.DescribeModels())), None)

    async def _levels(self) -> list[Level]:
        return [level for model in await self._send(cmd.DescribeModels()) for level in model.levels] or ["off"]

    # Prompting

    async def _prompt(self, command: Json) -> Json:
        behaviour = field(command, "streamingBehavior", Literal["steer", "followUp"], "")
        in_turn = (await self._send(cmd.ShowRoot())).in_turn
        if in_turn and not behaviour and not field(command, "message", str, "").startswith("/"):
            raise Refusal("BUSY", 'The agent is already processing. Set streamingBehavior to "steer" or "followUp".')
        return await self._say(command, follow_up=behaviour == "followUp")

    async def _say(self, command: Json, *, follow_up: bool) -> Json:
        images = field(command, "images", tuple[Image, ...], ())
        prompt = cmd.Prompt(field(command, "message", str), images, follow_up, typed="")  # a program's @ names no file
        before = (await self._send(cmd.ShowRoot())).node
        if text := await self._send(prompt):
            self.stream.write([self.stream.notice(text)])
            return {"disposition": "handled", "text": text}
        after = (await self._send(cmd.ShowRoot())).node
        if not _busy(after) and after.ended == before.ended:
            return {"disposition": "handled"}
        return {"disposition": "queued" if _busy(before) or command["type"] != "prompt" else "started"}

    async def _abort(self) -> None:
        """As Esc in the app: the root's children work on, and what is queued starts a new run."""
        narrator = self.stream.narrator
        await self._send(cmd.Interrupt())
        await self.stream.until(lambda root: not (root.in_turn and root.interrupted))
        await self._send(cmd.Flush())  # after which the narrator has heard of it
        await self.stream.until(lambda root: not (root.in_turn and narrator.aborted))
        await self._send(cmd.Flush())
        if not (await self._send(cmd.ShowRoot())).in_turn:
            self.stream.write(list(narrator.settle(aborted=True)))

    # State

    async def _state(self) -> Json:
        root = await self._send(cmd.ShowRoot())
        state = {
            "model": await self._model(),
            "thinkingLevel": root.node.thinking or "off",
            "isStreaming": self.stream.narrator.unsettled or root.in_turn,
            "isCompacting": self.stream.narrator.compacting is not None,
            "steeringMode": "one-at-a-time" if root.steering_singly else "all",
            "followUpMode": "one-at-a-time" if root.follow_ups_singly else "all",
            "sessionId": self.stream.session.key,
            "sessionName": root.title or None,
            "autoCompactionEnabled": root.auto_compaction,
            "messageCount": root.messages,
            "pendingMessageCount": len(root.steering + root.follow_ups),
        }
        return {name: value for name, value in state.items() if value is not None}

    async def _messages(self) -> Json:
        messages = await self._send(cmd.ReadMessages())
        del messages[: (await self._send(cmd.ShowRoot())).context_from]
        summaries = [message for message in messages if isinstance(message, CompactionSummary)]
        return {"messages": [*summaries[-1:], *(m for m in messages if not isinstance(m, CompactionSummary))]}

    async def _fork_messages(self) -> Json:
        messages = enumerate(await self._send(cmd.ReadMessages()))
        said = [(position, message) for position, message in messages if isinstance(message, UserMessage)]
        return {"messages": [{"entryId": entry_id(position), "text": text_of(message)} for position, message in said]}

    async def _entries(self, command: Json) -> Json:
        messages = await self._send(cmd.ReadMessages())
        chain = list(entries(messages, (await self._send(cmd.ShowRoot())).context_from))
        ids = [entry["id"] for entry in chain]
        since = field(command, "since", str, "")
        if since and since not in ids:
            raise Refusal("NOT_FOUND", f"Entry not found: {since}")
        return {"entries": chain[ids.index(since) + 1 if since else 0 :], "leafId": ids[-1] if ids else None}

    async def _export_html(self, command: Json) -> Json:
        messages = await self._send(cmd.ReadMessages())
        session = self.stream.session
        named = field(command, "outputPath", str, "") or f"legion-session-{session.key}.html"
        path = Path(session.cwd, os.path.expanduser(named))
        try:
            await asyncio.to_thread(lambda: save(path, page(session.title or session.key, messages)))
        except (OSError, ValueError) as error:
            raise Refusal("IO_ERROR", f"The page could not be written: {error}") from None
        return {"path": str(path)}

    # Models

    async def _cycle_model(self) -> Json | None:
        scoped = await self._send(cmd.DescribeModels(enabled=True))
        names = [f"{model.provider}/{model.id}" for model in scoped or await self._send(cmd.DescribeModels(all=True))]
        if len(names) < 2:
            return None
        root = (await self._send(cmd.ShowRoot())).node
        await self._send(cmd.SetModel(_after(root.model, names)))
        model = await self._model()
        return {"model": model, "thinkingLevel": self.stream.root.thinking or "off", "isScoped": bool(scoped)}

    async def _cycle_thinking_level(self) -> Json | None:
        if len(levels := await self._levels()) < 2:
            return None
        level = _after((await self._send(cmd.ShowRoot())).node.thinking or "off", levels)
        await self._send(cmd.SetModel(thinking=level))
        return {"level": level}

    # Summaries

    async def _compact(self, command: Json) -> Json:
        before = (await self._send(cmd.ShowRoot())).messages
        nothing = await self._send(cmd.Compact(field(command, "customInstructions", str, "")))
        root = await self.stream.until(lambda root: not root.in_turn)
        for message in reversed((await self._send(cmd.ReadMessages()))[before:]):
            if isinstance(message, CompactionSummary):
                kept = entry_id(root.context_from)
                return {"summary": message.summary, "firstKeptEntryId": kept, "tokensBefore": message.tokens_before}
        raise Refusal("NOT_FOUND", nothing or root.node.reason or "There is nothing to summarise yet.")

    # The user's own shell

    async def _bash(self, command: Json) -> Json:
        order = cmd.RunShell(field(command, "command", str), field(command, "excludeFromContext", bool, False))

        async def run() -> Json:
            done = await self._send(order)
            name = {"id": command["id"]} if "id" in command else {}
            self.stream.write([{"type": "bash_execution_update", **name, "delta": done.output}])
            return {"output": done.output, "exitCode": done.code, "cancelled": False, "truncated": done.truncated}

        self._shells.add(task := self._engine.spawn(run()))
        await asyncio.wait([task])
        self._shells.discard(task)
        return {"output": "", "cancelled": True, "truncated": False} if task.cancelled() else task.result()


def _busy(root: Node) -> bool:
    return root.status in ("running", "waiting")


def _singly(command: Json) -> bool:
    mode: str = field(command, "mode", Literal["all", "one-at-a-time"])
    return mode == "one-at-a-time"


def _after(present: T, choices: list[T]) -> T:
    return choices[(choices.index(present) + 1) % len(choices)] if present in choices else choices[0]
