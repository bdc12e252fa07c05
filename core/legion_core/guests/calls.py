"""A guest's calls, as it reports them, and as the calls of Legion's own tools that screens and rules know."""

import json
import os
import re
import shlex
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from legion_core.llm.codec import Json
from legion_core.protocol.messages import Text, ToolCall
from legion_core.protocol.tools import ToolResult
from legion_core.tools.change import diff
from legion_core.tools.tool import MAX_BYTES, cut

SERVER = "legion"  # the name under which a guest has Legion's tools
_TOOLS = {"read": "read", "edit": "edit", "delete": "edit", "move": "edit", "search": "grep"}
_PATH_KEYS = ("path", "filePath", "filepath", "file_path")


class _Location(Struct):
    path: str


class _Content(Struct, rename="camel"):
    type: str = ""
    content: Json = {}
    path: str = ""
    old_text: str | None = None
    new_text: str | None = None


class Report(Struct, rename="camel"):
    """What has been said of one call."""

    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    content: list[_Content] | None = None
    locations: list[_Location] | None = None
    raw_input: Any = None
    raw_output: Any = None


class ForeignCall:
    """One call, from its first report to its last. `cwd` is as the guest knows it."""

    def __init__(self, name: str, cwd: str) -> None:
        self.report = Report(name)
        self.recorded: ToolCall | None = None
        self._cwd = cwd
        self._id = f"guest-{os.urandom(6).hex()}"  # its own ids may begin again in a new process
        self._diffs: list[_Content] = []
        self._printed = ""

    def update(self, update: Json) -> None:
        """Raises ValidationError."""
        news = msgspec.convert(update, Report)
        for name in Report.__struct_fields__:
            if (value := getattr(news, name)) is not None:
                setattr(self.report, name, value)
        self._diffs = [part for part in news.content or () if part.type == "diff"] or self._diffs
        match update.get("_meta"):
            case {"terminal_output_delta": {"data": str(data)}} | {"terminal_output": {"data": str(data)}}:
                self._printed = (self._printed + data)[-MAX_BYTES:]
            case {"gemini-cli": {"mcp": {"server_name": str(server), "tool_name": str(tool)}}}:
                self.report.raw_input = {"server": server, "tool": tool}  # as Codex names it

    @property
    def has_ended(self) -> bool:
        return self.report.status in ("completed", "failed")

    @property
    def _input(self) -> Json:
        return self.report.raw_input if isinstance(self.report.raw_input, dict) else {}

    def is_one_of(self, tools: Collection[str]) -> bool:
        """Whether it calls one of Legion's tools, which is judged and recorded when it arrives."""
        if self._input.get("server") == SERVER and "command" not in self._input:
            return self._input.get("tool") in list(tools)
        named = re.match(rf"(?:mcp__)?{SERVER}(?:__|_|: |\.|/)(\w+)", self.report.title or "")
        return bool(named and self.report.kind in (None, "other") and named[1] in tools)

    def as_calls(self) -> list[ToolCall]:
        """One for each file that it touches."""
        report = self.report
        given = self._input
        if report.kind == "execute" and "server" not in given:
            return [ToolCall(self._id, "bash", {"command": _command(given.get("command") or report.title)})]
        if report.kind == "fetch" and isinstance(url := given.get("url"), str):
            return [ToolCall(self._id, "fetch", {"url": url})]
        if tool := _TOOLS.get(report.kind or ""):
            more = {"pattern": str(given.get("pattern") or report.title or "")} if tool == "grep" else {}
            return [ToolCall(self._id, tool, more | {"path": path}) for path in self._paths() or ["."]]
        name = f"mcp__{given['server']}__{given.get('tool')}" if "server" in given else report.title or "tool"
        return [ToolCall(self._id, name[:60], given)]

    def _paths(self) -> list[str]:
        paths = [part.path for part in (*self._diffs, *(self.report.locations or ()))]
        paths += [path for key in _PATH_KEYS if isinstance(path := self._input.get(key), str)]
        return list(dict.fromkeys(self._shortened(path) for path in paths if path))

    def _shortened(self, path: str) -> str:
        return path.removeprefix(f"{self._cwd}/")

    def output(self) -> str:
        parts = (part.content.get("text") for part in self.report.content or ())
        raw = self.report.raw_output
        said = "\n".join(part for part in parts if isinstance(part, str)) or self._printed
        return cut(said or (raw if isinstance(raw, str) else json.dumps(raw) if raw else ""))

    def result(self) -> ToolResult:
        patch = "".join(diff(self._shortened(one.path), one.old_text or "", one.new_text or "") for one in self._diffs)
        output = self.output()
        details = {"diff": patch} if patch else None
        return ToolResult([Text(output)] if output else [], self.report.status == "failed", details)


def _command(given: object) -> str:
    """Without the `bash -lc` round it, which no rule of the user's would name."""
    command = shlex.join(map(str, given)) if isinstance(given, list) else str(given or "")
    if wrapped := re.fullmatch(r"(?:/usr)?(?:/bin/)?(?:ba|z)?sh -l?c '([^']*)'", command):
        return wrapped[1]
    return command
